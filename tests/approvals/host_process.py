"""A host whose guarded `send` has its effect, which is a line of output, and never returns."""

import asyncio

from farcall import Dispatcher

dispatcher = Dispatcher()


@dispatcher.guarded()
async def send(to: str, amount: int = 0) -> str:
    print("effect")
    await asyncio.sleep(600)
    return "sent"


async def main():
    async with dispatcher:
        print("ready")
        await asyncio.sleep(600)


if __name__ == "__main__":
    asyncio.run(main())
