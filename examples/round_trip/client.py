"""The device's side: offers a tool to the agents of one session.

export FARCALL_TOKEN=$(farcall token --user ana --session ana)
python examples/round_trip/client.py http://127.0.0.1:8000
"""

import os
import sys
from pathlib import Path

from farcall_client import Client

client = Client(sys.argv[1], token=os.environ["FARCALL_TOKEN"])
shared = Path.cwd()


@client.tool(effect="read", retry_safe=True)
def list_folder(path: str = ".") -> list[str]:
    """List the names in a folder of the user's workspace."""
    folder = (shared / path).resolve()
    if not folder.is_relative_to(shared):
        raise PermissionError("That folder is outside the workspace.")
    return sorted(each.name for each in folder.iterdir())


@client.on_connected
def greet() -> None:
    print(f"Offering list_folder in {shared}. Ctrl-C stops.", flush=True)


client.run()
