"""Reading the audit trail of all partitions from one cursor."""

import asyncio
import re
from dataclasses import dataclass
from math import inf
from typing import Any

from farcall.audit import lua
from farcall.base.errors import InvalidRequest
from farcall.model.tenants import EVERYONE, is_within, scoped
from farcall.store.store import Store

Position = tuple[int, int]

PAGE_PAYLOAD_BYTES = 16 * 1024 * 1024
"""A page ends once the arguments and results that were read for it come to this."""

_EVENTS_AT_ONCE = 500
"""From all partitions together, since Redis may run their scripts with nothing between them."""
_POSITION = re.compile(r"(\d{1,19})-(\d{1,19})")


@dataclass(frozen=True, slots=True, kw_only=True)
class Event:
    """One entry of an event stream. A field that does not apply is empty."""

    id: str
    """The partition, a slash, and the entry's id in that partition's stream."""
    type: str
    at_ms: int
    session: str
    call_id: str
    tool: str
    caller: str
    effect: str
    purpose: str
    previous: str
    state: str
    reason: str
    rule: str
    policy_version: int | None
    digest: str
    client: str
    user: str
    approval_id: str
    by: str
    detail: str
    arguments: str
    result: str
    tenant: str
    thread: str


def read_event(partition: int, entry_id: bytes, pairs: list[bytes]) -> Event:
    stored = {name.decode(): value.decode() for name, value in zip(pairs[::2], pairs[1::2], strict=True)}
    fields: dict[str, Any] = {name: stored.get(name, "") for name in Event.__dataclass_fields__}
    fields["id"] = f"{partition}/{entry_id.decode()}"
    fields["at_ms"] = int(fields["at_ms"])
    fields["policy_version"] = int(fields["policy_version"]) if fields["policy_version"] else None
    return Event(**fields)


def payload_bytes(pairs: list[bytes]) -> int:
    return sum(map(len, pairs[39:42:2]))  # The arguments and the result: see `lua/lib/events.lua`.


@dataclass(frozen=True, slots=True, kw_only=True)
class EventPage:
    """Events in order of time. Those of one session are always in the order in which they happened."""

    events: list[Event]
    cursor: str
    """Where the next page begins."""
    gap: bool
    """Whether retention removed events that the given cursor had not reached."""
    more: bool = False
    """Whether to read on at once."""


def _position(text: str) -> Position:
    match = _POSITION.fullmatch(text)
    if not match:
        raise InvalidRequest("This is not an event cursor. Pass one that an earlier page gave.")
    return int(match[1]), int(match[2])


def is_about(event: Event, within: str) -> bool:
    return is_within(scoped(event.tenant, event.session), within)


async def read_events(
    store: Store, cursor: str | None, limit: int, within: str = EVERYONE, most_skipped: float = inf
) -> EventPage:
    """It stops early once it has passed over `most_skipped` events that are not `within`."""
    if not 1 <= limit <= 100_000:
        raise InvalidRequest(f"`limit` must be from 1 to 100,000, but got {limit!r}.")
    partitions = store.layout.partitions
    if cursor is None:
        positions = [(0, 0) for _ in partitions]
    elif cursor == "now":
        positions = await asyncio.gather(*(_newest(store, each) for each in partitions))
        if within:  # The other partitions' positions would show how busy other tenants are.
            positions = [
                at if n == store.layout.partition(within) else (0, 0) for n, at in enumerate(positions)
            ]
    else:
        positions = [_position(each) for each in str(cursor).split(",")]
    if len(positions) != len(partitions):
        raise InvalidRequest("This cursor belongs to a namespace with another number of partitions.")

    events: list[Event] = []
    unread = [store.layout.partition(within)] if within else list(partitions)
    gap, room = False, PAGE_PAYLOAD_BYTES
    while unread and len(events) < limit and most_skipped > 0 and room > 0:
        count = max(16, (_EVENTS_AT_ONCE if within else min(2 * limit, _EVENTS_AT_ONCE)) // len(unread))
        pages = await asyncio.gather(*(_after(store, each, positions[each], count) for each in unread))
        found, full = [], []
        for partition, ((entries, more), trimmed) in zip(unread, pages, strict=True):
            gap = gap or (trimmed > positions[partition] and cursor not in (None, "now"))
            positions[partition] = max(positions[partition], trimmed)
            found += [
                (_position(entry_id.decode()), partition, entry_id, pairs) for entry_id, pairs in entries
            ]
            if more:
                full.append(found[-1][:2])
        # A partition that filled its page may have more that come before what another returned.
        found.sort()
        store.charge_tenant(within, len(found))
        taken = 0
        for position, partition, entry_id, pairs in found:
            if len(events) == limit or room <= 0 or (full and (position, partition) > min(full)):
                break
            positions[partition], taken = max(positions[partition], position), taken + 1
            room -= payload_bytes(pairs)
            if is_about(event := read_event(partition, entry_id, pairs), within):
                events.append(event)
            else:
                most_skipped -= 1
        unread = sorted({each[1] for each in found[taken:]} | {partition for _, partition in full})
    cursor = ",".join(f"{time}-{sequence}" for time, sequence in positions)
    return EventPage(events=events, cursor=cursor, gap=gap, more=bool(unread))


async def _after(store: Store, partition: int, position: Position, count: int) -> tuple[lua.Batch, Position]:
    start = f"{position[0]}-{position[1] + 1}"
    # In this order, a trim between the two reads shows as a gap, and is never missed.
    batch, trimmed = await asyncio.gather(
        lua.read_events(store, partition, "XRANGE", start, "+", count),
        store.command(partition, "HGET", store.layout.key("upkeep", partition), "trimmed"),
    )
    return batch, _position(trimmed.decode()) if trimmed else (0, 0)


async def _newest(store: Store, partition: int) -> Position:
    newest = await store.command(
        partition, "XREVRANGE", store.layout.key("events", partition), "+", "-", "COUNT", 1
    )
    return _position(newest[0][0].decode()) if newest else (0, 0)
