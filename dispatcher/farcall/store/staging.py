"""Writes a large value to a key of its own, from which a script moves it into place.

Lua copies and hashes every byte that a script is given, joins or reads, while Redis serves nobody else.
A plain command holds Redis for under half as long.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from secrets import token_hex
from typing import Literal

from farcall.base.errors import FarcallError, Unavailable
from farcall.store import lua
from farcall.store.store import Store

_LIFETIME_MS = 600_000


@asynccontextmanager
async def staged(
    store: Store, partition: int, kind: Literal["list", "string"], value: bytes
) -> AsyncIterator[str]:
    """Yields a name for `find_staged`. It is empty if Redis refused the value, as it does when it is full."""
    name = token_hex(12)
    key = store.layout.key(f"staged_{kind}", partition, name=name)
    await store.allowances.gap(len(value))
    try:
        try:
            if kind == "list":
                await lua.reserve_staged(store, partition, name, _LIFETIME_MS)
                await store.command(partition, "LSET", key, 0, value)
            else:
                await store.command(partition, "SET", key, value, "PX", _LIFETIME_MS)
        except Unavailable:
            raise
        except FarcallError:
            name = ""
        await store.allowances.gap(len(value))
        yield name
    finally:
        if store.is_open:
            store.last_writes.spawn(_remove(store, partition, key))


async def _remove(store: Store, partition: int, key: str) -> None:
    with suppress(FarcallError):  # It expires.
        await store.command(partition, "UNLINK", key)
