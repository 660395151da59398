"""A device that offers one tool, asks the agent a question, and prints the answer as it comes."""

import asyncio
import os
import sys

from farcall_client import Client
from farcall_gateway import mint_token

# In an application, the server mints the token: a device never has the secret.
token = mint_token(os.environ["FARCALL_SECRET"], user="ana", session="shopping", scopes=["tools", "chat"])
client = Client(os.environ.get("GATEWAY_URL", "http://127.0.0.1:8000"), token)


@client.tool(effect="read", retry_safe=True)
def get_city() -> str:
    """The city that this device is in."""
    return "Oslo"


async def main(question: str) -> None:
    async with client:
        async for text in client.chat.stream(await client.chat.send(question)):
            print(text, end="", flush=True)
        print()


if __name__ == "__main__":
    asyncio.run(main(" ".join(sys.argv[1:]) or "When is the shop near me open?"))
