"""One gateway's part in delivering webhooks.

It follows the event streams of its share of the partitions, queues a delivery for each event that is wanted, and
sends those that are due. A call's own scripts do none of this. A delivery lasts as long as its event.
"""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple, NoReturn

from farcall.audit.events import read_event
from farcall.base.errors import FarcallError
from farcall.store.link import Link
from farcall.store.store import Store
from farcall.webhooks import lua
from farcall.webhooks.messages import URGENT, Message, write_message
from farcall.webhooks.shares import Share
from farcall_common.log import Logger
from farcall_common.tasks import Tasks, together, wait_at_most

log = Logger("farcall")

SLOTS = 32
"""Attempts that a gateway has open at once."""
RETRY_SLOTS = 16
"""How many of those may be retries, so that events that always fail leave room for new ones."""
_FAILURES_OF_A_DEAD_RECEIVER = 64
_READS_PER_SECOND = 16
"""Of the streams, by all idle gateways together."""
_REVISIT_INTERVAL = 60
_LONGEST_BACKOFF = 300
_PAUSE = 1.0
_CLOSING_GRACE = 2.0


class Failure(NamedTuple):
    cause: str
    """It is stored and logged, so it holds nothing of the URL or the response's body."""
    retry_after: float = 0


Send = Callable[[Message], Awaitable[Failure | None]]


def backoff(failures: int, retry_after: float) -> float:
    """Seconds until the next attempt, after this many earlier failures."""
    doubled = min(2.0 ** min(failures, 16), _LONGEST_BACKOFF) * random.uniform(0.75, 1)
    return max(doubled, min(retry_after, _LONGEST_BACKOFF))


@dataclass(slots=True)
class _Queue:
    """What this process last heard of a partition's queue. Times are on its monotonic clock."""

    position: bytes = b""
    visited: float = -inf
    due: float = inf
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    def hear(self, due_in_ms: int) -> None:
        self.due = inf if due_in_ms < 0 else time.monotonic() + due_in_ms / 1000
        self.changed.set()


class Outbox:
    """Make it once the store is open. `send` must return within `timeout` seconds."""

    def __init__(
        self, store: Store, send: Send, *, types: Collection[str], arguments: bool, timeout: float
    ) -> None:
        self._store, self._send, self._arguments = store, send, arguments
        self._priorities = {each: 0 if each in URGENT else 1 for each in types}
        self._share = Share(store)
        self._lease_ms = round(timeout * 1000) + self._share.lease_ms
        self._first = f"{store.known[0].now_ms() - 1}-0"
        """Where a partition with no position begins: one that never had webhooks, or whose data Redis has lost."""
        self._queues = [_Queue() for _ in store.layout.partitions]
        self._slots = asyncio.Semaphore(SLOTS)
        self._retries = 0
        self._failures_in_a_row = 0
        self._loops, self._attempts = Tasks(), Tasks()

    async def open(self) -> None:
        """From when this returns, no event is missed, whatever becomes of this process."""
        store = self._store
        await together(map(self._queue, store.layout.partitions))
        await self._renew_share()
        store.inbox.on_resync.append(self._revisit)
        self._loops.spawn(self._keep_share())
        for link in set(store.links):
            self._loops.spawn(self._follow(link))
        for partition in store.layout.partitions:
            self._loops.spawn(self._serve(partition))

    async def close(self) -> None:
        """An attempt that does not end in time is repeated when its lease ends."""
        self._store.inbox.on_resync.remove(self._revisit)
        await self._loops.close()
        self._store.last_writes.spawn(self._share.leave())
        await self._attempts.close(grace=_CLOSING_GRACE)

    def _revisit(self, partitions: Iterable[int]) -> None:
        for partition in partitions:
            self._queues[partition].visited = -inf

    # Sharing the partitions.

    async def _keep_share(self) -> NoReturn:
        while True:
            await asyncio.sleep(self._share.lease_ms / 2500)
            await self._renew_share()

    async def _renew_share(self) -> None:
        before = self._share.partitions
        try:
            await self._share.renew()
        except FarcallError:
            self._share.take_all()
        self._revisit(self._share.partitions - before)

    # From events to deliveries.

    async def _follow(self, link: Link) -> NoReturn:
        links, partitions = len(set(self._store.links)), len(self._queues)
        while True:
            try:
                if await self._read([each for each in link.partitions if each in self._share.partitions]):
                    continue
            except Exception as error:
                await _pause_after(error)
            readers = max(links, min(self._share.senders, partitions))
            await asyncio.sleep(min(max(0.2, readers / _READS_PER_SECOND), 1))

    async def _read(self, partitions: list[int]) -> bool:
        """True if there is more to read. With no news, it costs one command."""
        if not partitions:
            return False
        store, stale = self._store, time.monotonic() - _REVISIT_INTERVAL
        await together(self._queue(each) for each in partitions if self._queues[each].visited < stale)
        streams = {store.layout.key("events", each).encode(): each for each in partitions}
        positions = [self._queues[each].position for each in partitions]
        news = await store.command(partitions[0], "XREAD", "COUNT", 1, "STREAMS", *streams, *positions)
        return any(await together(self._queue(streams[stream]) for stream, _ in news or ()))

    async def _queue(self, partition: int) -> bool:
        """True if there is more to read. It also learns the state of the queue, and keeps its keys from expiring."""
        queue = self._queues[partition]
        queued = await lua.queue(self._store, partition, self._first, self._priorities)
        queue.position, queue.visited = queued.position, time.monotonic()
        queue.hear(queued.due_in_ms)
        if queued.lost:
            log.error("webhooks_lost", partition=partition, count=queued.lost)
        if queued.gap:
            log.error("webhook_gap", partition=partition)
        return bool(queued.more)

    # Sending.

    async def _serve(self, partition: int) -> NoReturn:
        """The partitions wait for a slot in turn, so that none waits for another's backlog."""
        queue = self._queues[partition]
        while True:
            queue.changed.clear()
            wait = queue.due - time.monotonic() if partition in self._share.partitions else inf
            if wait <= 0 and self._store.reaches(partition):
                try:
                    if await self._take(partition):
                        continue
                except Exception as error:
                    await _pause_after(error)
                queue.changed.clear()
            await wait_at_most(queue.changed, None if wait == inf else wait if wait > 0 else _PAUSE)

    async def _take(self, partition: int) -> bool:
        """False if what is due must wait for a retry's slot."""
        await self._slots.acquire()
        may_retry, lease = self._retries < RETRY_SLOTS, None
        self._retries += may_retry  # Held while Redis answers, since other partitions ask meanwhile.
        try:
            lease, due_in_ms, lost = await lua.take(
                self._store, partition, self._lease_ms, may_retry=may_retry
            )
        finally:
            self._retries -= may_retry
            if not lease:
                self._slots.release()
        self._queues[partition].hear(due_in_ms)
        if lost:
            log.error("webhooks_lost", partition=partition, count=1)
        if lease:
            self._retries += lease.is_retry
            self._attempts.spawn(self._attempt(partition, lease))
        return bool(lease or lost or due_in_ms)

    async def _attempt(self, partition: int, lease: lua.Lease) -> None:
        try:
            failure = await self._deliver(partition, lease)
            self._failures_in_a_row = self._failures_in_a_row + 1 if failure else 0
            cause, wait = (
                (failure.cause, backoff(lease.failures, failure.retry_after)) if failure else ("", 0)
            )
            due_in_ms = await lua.settle(self._store, partition, lease, cause, round(wait * 1000))
            self._queues[partition].hear(due_in_ms)
            # A receiver that refuses everything at once must not keep this process and Redis busy.
            if self._failures_in_a_row > _FAILURES_OF_A_DEAD_RECEIVER:
                await asyncio.sleep(_PAUSE)
        finally:
            self._retries -= lease.is_retry
            self._slots.release()
            if lease.is_retry:
                for queue in self._queues:
                    queue.changed.set()

    async def _deliver(self, partition: int, lease: lua.Lease) -> Failure | None:
        *_, entry_id, kind = lease.name.split()
        try:
            event = read_event(partition, entry_id, lease.event)
            message = await write_message(
                self._store, partition, event, kind.decode(), arguments=self._arguments
            )
        except FarcallError:
            raise
        except Exception:
            log.exception("webhook_unreadable", event_id=f"{partition}/{entry_id.decode()}")
            return Failure("the event could not be read")
        failure = await self._send(message)
        if failure:
            attempt = lease.failures + 1
            log.warning(
                "webhook_failed", id=message.id, type=message.type, attempt=attempt, cause=failure.cause
            )
        return failure


async def _pause_after(error: Exception) -> None:
    """The store logs Redis's outages itself."""
    if not isinstance(error, FarcallError):
        log.error("webhook_work_failed", exc_info=error)
    await asyncio.sleep(_PAUSE)
