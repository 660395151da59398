from farcall_cli import main

main()
