"""What an actor is told, and the tools that all of them agree on."""

import asyncio
import logging
import os
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orjson
import uvloop

from chaos.journal import Journal

TWIN_SESSION = "twins"
RETRY_SAFE = "read"
NEEDS_APPROVAL = "transfer"
FORBIDDEN = "wipe"
RAISES = "break"
TOOLS = ("pay", "slow", RETRY_SAFE, NEEDS_APPROVAL, FORBIDDEN, RAISES)
POLICY = f"""
rules:
  - {{tool: "*", decision: allow}}
  - {{tool: {NEEDS_APPROVAL}, decision: ask}}
  - {{tool: {FORBIDDEN}, decision: deny}}
"""


@dataclass(frozen=True)
class Role:
    name: str
    directory: str
    seed: int
    sessions: list[str]
    rate: float = 0
    """A caller's calls a second."""
    chats: bool = False
    urls: list[str] = field(default_factory=list)
    tokens: dict[str, str] = field(default_factory=dict)
    focused: list[str] = field(default_factory=list)
    sse: bool = False

    def told(self, signal: str) -> bool:
        """Whether the conductor has made the file of this name."""
        return Path(self.directory, signal).exists()

    async def until_told(self, signal: str) -> None:
        while not self.told(signal):
            await asyncio.sleep(0.1)


def play(actor: Callable[[Role, Journal], Coroutine[Any, Any, None]]) -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(message)s")
    role = Role(**orjson.loads(os.environ["CHAOS_ROLE"]))
    uvloop.run(actor(role, Journal(Path(role.directory), role.name)))
