"""farcall and a device in this process, so that each example needs only a model."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from farcall import Dispatcher
from farcall.testing import MemoryStack

SESSION = "example"
QUESTION = "Where am I?"
OPENAI_MODEL = os.environ.get("MODEL", "gpt-4o")
ANTHROPIC_MODEL = os.environ.get("MODEL", "claude-sonnet-4-5")


def get_location(arguments, call):
    print("[device] get_location runs")
    return {"city": "Lisbon"}


@asynccontextmanager
async def rehearsal() -> AsyncIterator[Dispatcher]:
    """In production, this is `Dispatcher(redis_url)`, and the device connects through a gateway."""
    async with MemoryStack("rules: [{tool: get_location, decision: allow}]", session=SESSION) as stack:
        await stack.client({"get_location": get_location})
        yield stack.dispatcher
