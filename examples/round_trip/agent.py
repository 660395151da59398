"""The agent's side: awaits a tool of client.py. It finds Redis by FARCALL_REDIS_URL.

python examples/round_trip/agent.py ana
"""

import asyncio
import sys

from farcall import Dispatcher


async def main(session: str) -> None:
    async with Dispatcher() as dispatcher:
        await dispatcher.wait_for_client(session, tool="list_folder", timeout=60)
        for tool in await dispatcher.tools(session):
            print(f"{tool.name}: {tool.description}")

        # The second call is a model's mistake. That is an outcome too, with text for the model.
        for arguments in ({"path": "."}, {"path": 7}):
            outcome = await dispatcher.call(session, "list_folder", arguments)
            print(f"\n{arguments} {outcome.status}, started: {outcome.started}")
            print(outcome.for_model())


asyncio.run(main(sys.argv[1]))
