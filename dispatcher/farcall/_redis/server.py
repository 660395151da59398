"""What a server says about itself. Managed services hide CONFIG, and fakeredis has no INFO."""

import re
from dataclasses import dataclass
from typing import Any, Self

from redis.asyncio.connection import AbstractConnection

from farcall._redis.connections import ask_all

_SETTINGS = (
    "appendonly",
    "appendfsync",
    "no-appendfsync-on-rewrite",
    "save",
    "maxmemory",
    "maxmemory-policy",
)
READ_SETTINGS = ("CONFIG", "GET", *_SETTINGS)


@dataclass(frozen=True, slots=True)
class Server:
    """A text is empty, and a field is absent, where the server would not say."""

    product: str
    version: str
    mode: str
    role: str
    info: dict[str, str]
    settings: dict[str, str]

    @classmethod
    async def read(cls, connection: AbstractConnection) -> Self:
        greeting, report, settings = await ask_all(connection, [("HELLO", 2), ("INFO",), READ_SETTINGS])
        hello = as_dict(greeting)
        lines = report.decode(errors="replace").splitlines() if isinstance(report, bytes) else []
        info = dict(line.split(":", 1) for line in lines if ":" in line)
        return cls(
            product=hello.get("server", "redis"),
            version=hello.get("version") or info.get("redis_version", ""),
            mode=hello.get("mode", ""),
            role=hello.get("role", ""),
            info=info,
            settings=as_dict(settings),
        )

    @property
    def history(self) -> str:
        """Changes with every restart and promotion, which are when writes can be lost."""
        return self.info.get("master_replid", "")

    def is_before(self, major: int, minor: int) -> bool:
        known = re.match(r"(\d+)\.(\d+)", self.version)
        return known is not None and (int(known[1]), int(known[2])) < (major, minor)


def as_dict(reply: Any) -> dict[str, str]:
    """The text fields of a map. A refusal has none."""
    pairs = zip(reply[::2], reply[1::2], strict=True) if isinstance(reply, list) else ()
    return {name.decode(): value.decode() for name, value in pairs if isinstance(value, bytes)}


def syncs_every_write(settings: dict[str, str]) -> bool:
    """Whether a server with these settings replies to a write only once it is on disk."""
    wanted = {"appendonly": "yes", "appendfsync": "always", "no-appendfsync-on-rewrite": "no"}
    return wanted.items() <= settings.items()
