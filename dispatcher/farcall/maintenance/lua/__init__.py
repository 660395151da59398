"""Upkeep, and recovery from a loss of writes."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from farcall.store.losses import Loss, Writer
from farcall.store.memory import Kind, Seen
from farcall.store.scripts import Runner, Script

_HEARTBEAT = Script(__name__, "heartbeat")
_MARK_REACHED = Script(__name__, "mark_reached")
_KEEP_INBOX = Script(__name__, "keep_inbox")
_FIND_DUE = Script(__name__, "find_due")
_SWEEP = Script(__name__, "sweep")
_MIGRATE = Script(__name__, "migrate")
_READ_WRITER = Script(__name__, "read_writer")
_WRITE_WRITER = Script(__name__, "write_writer")
_FENCE = Script(__name__, "fence")
_RESTORE = Script(__name__, "restore")


class SweeperLease(NamedTuple):
    outage_ms: int
    """When the last outage ended."""
    event_retention_ms: int
    live: list[bytes] | None
    """The processes that hold clients and have a heartbeat. It is unknown for a while after an outage."""


class Heartbeat(NamedTuple):
    now_ms: int
    reached_ms: int
    """The time of a write that the server has."""
    gateway_timeout_ms: int
    durability: bytes
    policy_stamp: bytes
    key_retention_ms: int
    chat_retention_ms: int
    lease: SweeperLease | None = None
    """Set if this process is the shard's sweeper."""


async def heartbeat(on: Runner, partition: int, process: str, holds_clients: bool) -> Heartbeat:
    beat = Heartbeat(*await on.run(_HEARTBEAT, partition, process, "1" if holds_clients else ""))
    return beat._replace(lease=SweeperLease(*beat.lease)) if beat.lease else beat


async def mark_reached(on: Runner, partition: int, now_ms: int) -> None:
    await on.run(_MARK_REACHED, partition, now_ms)


async def keep_inbox(on: Runner, partition: int, process: str, first_unread: str) -> bool:
    """True if it had to be created."""
    return bool(await on.run(_KEEP_INBOX, partition, process, first_unread) == b"created")


async def find_due(on: Runner, partitions: Sequence[int], by_ms: int) -> list[int]:
    found = await on.run(_FIND_DUE, partitions[0], by_ms, *(on.layout.prefixes[each] for each in partitions))
    return [partitions[position] for position in found]


class Swept(NamedTuple):
    more: int
    """1 if it left work that is due."""
    suspects: int
    """1 if a process with clients may be dead."""
    unspread: list[bytes]
    """Documents that some partition may lack."""
    budgets: int
    """How many budgets and holds are due."""


async def sweep(on: Runner, partition: int, as_of_ms: int, lease: SweeperLease, *, full: bool) -> Swept:
    live = ("", "") if lease.live is None else (b" ".join(lease.live), as_of_ms)
    return Swept(*await on.run(_SWEEP, partition, *live, lease.outage_ms, "1" if full else ""))


async def migrate(on: Runner, partition: int, keys: Iterable[tuple[bytes, bytes]]) -> None:
    await on.run(_MIGRATE, partition, *(part for key in keys for part in key))


class WriterRecord(NamedTuple):
    writer: bytes
    change: bytes
    """The id of the last change of writer."""
    loss: bytes
    """The id of the last possible loss of writes."""
    survivors: bytes
    """`Loss.survivors` of the last change. Empty if it lost nothing."""
    kept_then_ms: int
    """The newest write that the partition had at that change."""
    kept_ms: int
    now_ms: int
    fencing: int
    hold_ms: int
    """How much longer processes must wait for one another's restores before they use the partition."""
    durability: bytes


async def read_writer(on: Runner, partition: int) -> WriterRecord:
    return WriterRecord(*await on.run(_READ_WRITER, partition))


async def write_writer(
    on: Runner, partition: int, expected: WriterRecord, writer: Writer, *, changed: bool, loss: Loss | None
) -> bool:
    """False if the record is no longer as `expected`."""
    inputs = (expected.writer, expected.change, writer.stored(), "1" if changed else "", *(loss or ("", "")))
    return bool(await on.run(_WRITE_WRITER, partition, *inputs) == b"written")


async def fence(on: Runner, partition: int) -> bool:
    """True if there is more to do."""
    return bool(await on.run(_FENCE, partition) == b"more")


class Restored(NamedTuple):
    written: int
    """How many documents, revocations and deletions were written back."""
    unerased: list[str]
    """The sessions whose erasure was lost."""


async def restore(
    on: Runner, partition: int, kind: Kind, entries: Iterable[tuple[str, Seen]], hold_ms: int
) -> Restored:
    inputs = (part for name, seen in entries for part in (kind, name, seen.value, seen.at_ms))
    written, *unerased = await on.run(_RESTORE, partition, hold_ms, *inputs)
    return Restored(written, [each.decode() for each in unerased])
