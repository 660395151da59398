"""A partition's queue of deliveries. Each script says in how many milliseconds the next is due, or -1."""

from collections.abc import Mapping
from typing import NamedTuple

import orjson

from farcall.store.scripts import Runner, Script

_QUEUE = Script(__name__, "queue_webhooks")
_TAKE = Script(__name__, "take_webhook")
_SETTLE = Script(__name__, "settle_webhook")


class Queued(NamedTuple):
    position: bytes
    due_in_ms: int
    lost: int
    gap: int
    more: int


async def queue(on: Runner, partition: int, first: str, priorities: Mapping[str, int]) -> Queued:
    return Queued(*await on.run(_QUEUE, partition, first, orjson.dumps(priorities)))


class Lease(NamedTuple):
    name: bytes
    until_ms: bytes
    failures: int
    is_retry: int
    event: list[bytes]


class Taken(NamedTuple):
    lease: Lease | None
    due_in_ms: int
    lost: bool


async def take(on: Runner, partition: int, lease_ms: int, *, may_retry: bool) -> Taken:
    answer, due_in_ms, *lease = await on.run(_TAKE, partition, lease_ms, "1" if may_retry else "")
    return Taken(Lease(*lease) if lease else None, due_in_ms, answer == b"lost")


async def settle(on: Runner, partition: int, lease: Lease, failure: str = "", wait_ms: int = 0) -> int:
    return int(await on.run(_SETTLE, partition, lease.name, lease.until_ms, failure, wait_ms))
