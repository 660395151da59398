"""In a cluster, one shard can lose writes that the others keep. This restores its policy and consents."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from redis import exceptions
from redis.asyncio.connection import AbstractConnection

from farcall._keys import Layout
from farcall._redis.connections import BROKEN, Argument, ask
from farcall._redis.endpoint import Endpoint
from farcall._redis.server import Server
from farcall._scripts import SCRIPTS

_Copy = tuple[bytes, bytes, bytes, int | str]


async def repair(
    layout: Layout,
    endpoints: Sequence[Endpoint],
    partition: int,
    connection: AbstractConnection,
    server: Server,
) -> None:
    """Copy what is newer on the other shards. It runs before a pipe sends anything, so before any claim.

    A finished update is on every partition, so one partition speaks for each shard. Raises if none answers.
    """
    upkeep = layout.key("upkeep", partition)
    # The script is refused while the slot migrates, when the plain commands might be answered.
    _, repaired = await ask(connection, _read(layout, partition, b"policy"), ("HGET", upkeep, "repaired"))
    shards = {each.master: number for number, each in enumerate(endpoints)}
    shards.pop(endpoints[partition].master, None)
    if not shards or repaired == server.history.encode():
        return

    own = await _versions(layout, partition, connection)
    answers = await asyncio.gather(*(_newer(layout, each, endpoints[each], own) for each in shards.values()))
    if all(each is None for each in answers):
        raise exceptions.ConnectionError("no other shard can say whether this one's policy is up to date")
    copy = ("EVALSHA", SCRIPTS["copy"].sha, 1, layout.prefixes[partition])
    await ask(connection, *((*copy, *each) for copies in answers for each in copies or ()))
    if server.history and None not in answers:
        with suppress(exceptions.OutOfMemoryError):  # It only saves the next connection this work.
            await ask(connection, ("HSET", upkeep, "repaired", server.history))


async def _newer(
    layout: Layout, partition: int, endpoint: Endpoint, own: dict[bytes, float]
) -> list[_Copy] | None:
    try:
        async with endpoint.connect() as connection:
            versions = await _versions(layout, partition, connection)
            names = [name for name, version in versions.items() if version > own.get(name, 0)]
            # This shard's own pipes may not have connected yet.
            load = ("SCRIPT", "LOAD", SCRIPTS["read_document"].source)
            _, *documents = await ask(connection, load, *(_read(layout, partition, name) for name in names))
    except BROKEN:
        return None
    return [
        (name, stamp, body, max(left_ms, 0) or "")
        for name, (stamp, body, left_ms) in zip(names, documents, strict=True)
        if stamp
    ]


async def _versions(layout: Layout, partition: int, connection: AbstractConnection) -> dict[bytes, float]:
    changed, stamp = await ask(
        connection,
        ("ZRANGE", layout.key("changed", partition), 0, -1, "WITHSCORES"),
        ("GET", layout.key("stamp", partition, name="policy")),
    )
    versions = dict(zip(changed[::2], map(float, changed[1::2]), strict=True))
    return versions | {b"policy": float((stamp or b"0").partition(b":")[0])}


def _read(layout: Layout, partition: int, name: bytes) -> tuple[Argument, ...]:
    return "EVALSHA", SCRIPTS["read_document"].sha, 1, layout.prefixes[partition], name
