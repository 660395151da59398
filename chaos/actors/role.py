"""What an actor is told, and the tools and tenants that all of them agree on."""

import asyncio
from dataclasses import dataclass, field
from pathlib import Path
from zlib import crc32

USER = "ana"
TENANTS = ("", "acme", "globex")
"""The first is the default one."""
TWINS = "/twins"
"""A *place* is a tenant, a slash and a session."""
PARTITIONS = 16
RUN_TIMEOUT = 30
"""Longer than a lease, and short enough that a run need not wait long for the calls whose result Redis has lost."""

CHAT = "chat"
RETRY_SAFE = "read"
NEEDS_APPROVAL = "transfer"
FORBIDDEN = "wipe"
RAISES = "break"
BUDGETED = {"spend": "session", "give": "user"}
"""Each tool, and who has a budget for it."""
LARGE = "L"
"""How the mark of a result begins, if it comes with an attachment that is large enough to be staged."""
TOOLS = ("pay", "slow", RETRY_SAFE, NEEDS_APPROVAL, FORBIDDEN, RAISES, *BUDGETED)


def attached_to(mark: str) -> list[bytes]:
    return [mark.encode() * 5000] if mark.startswith(LARGE) else []


def place_of(tenant: str | None, session: str) -> str:
    return f"{tenant or ''}/{session}"


def tenant_of(place: str) -> str | None:
    return place.partition("/")[0] or None


def session_of(place: str) -> str:
    return place.partition("/")[2]


def partition_of(place: str) -> int:
    """As docs/storage.md gives it."""
    return crc32((tenant_of(place) or session_of(place)).encode()) % PARTITIONS


@dataclass(frozen=True)
class Role:
    name: str
    directory: str
    seed: int
    places: list[str]
    mutant: str | None = None
    routes: dict[str, int] = field(default_factory=dict)
    """The port of this process's own proxy, for each of Redis's."""
    rate: float = 0
    """The most calls that a caller makes in a second."""
    chats: float = 0
    number: int = 0
    """Among those of its kind."""
    urls: list[str] = field(default_factory=list)
    tokens: dict[str, str] = field(default_factory=dict)
    focused: list[str] = field(default_factory=list)
    port: int = 0
    """The receiver's, as is `secret`."""
    secret: str = ""

    def told(self, signal: str) -> bool:
        """Whether the conductor has made the file of this name."""
        return Path(self.directory, signal).exists()

    async def until_told(self, signal: str) -> None:
        while not self.told(signal):
            await asyncio.sleep(0.1)
