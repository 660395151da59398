"""An agent for worker processes. Its tools count their runs in a file."""

import asyncio
import os
from pathlib import Path

from farcall_workers import Agent, ServerTool


async def ship() -> str:
    """Hangs the first time."""
    return await _once("ship")


async def quote() -> str:
    """Hangs the first time."""
    return await _once("quote")


async def _once(name):
    ledger = Path(os.environ["FARCALL_TEST_LEDGER"]) / name
    first = not ledger.exists()
    with ledger.open("a") as file:
        file.write("x")
    if first:
        await asyncio.Future()
    return "again"


agent = Agent("openai-chat:gpt-4o", tools=[ship, ServerTool(quote, retry_safe=True)])
