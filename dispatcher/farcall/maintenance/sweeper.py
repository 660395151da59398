"""One process for each shard does what is due there: deadlines, leases, dead gateways and old events."""

import asyncio
from collections.abc import Sequence

from farcall.budgets.paying import sweep_budgets
from farcall.documents.documents import Documents
from farcall.maintenance import lua
from farcall.maintenance.indexer import Indexer
from farcall.store.store import Store

_FULL_SWEEP_MS = 10_000
_REST = 0.01
"""Between the rounds of a backlog, which one session can keep up for ever by reconnecting."""


class Sweeper:
    """It lasts as long as this process has the shard's lease."""

    _now_ms: int
    _lease: lua.SweeperLease

    def __init__(self, store: Store, documents: Documents) -> None:
        self._store = store
        self._documents = documents
        self.indexer = Indexer(store)
        self._live: set[bytes] | None = None
        self._fully_swept_ms: dict[int, int] = {}
        """A partition that is missing here gets a full sweep next, whether or not it has anything due."""

    def hear(self, now_ms: int, lease: lua.SweeperLease) -> None:
        live = None if lease.live is None else set(lease.live)
        if live is not None and (self._live is None or self._live - live):
            self._fully_swept_ms.clear()  # A gateway may have died.
        self._now_ms, self._lease, self._live = now_ms, lease, live

    async def sweep(self, partitions: Sequence[int]) -> None:
        """They must share a link."""
        now_ms, interval_ms = self._now_ms, min(_FULL_SWEEP_MS, self._lease.event_retention_ms // 4)
        full = {each for each in partitions if abs(now_ms - self._fully_swept_ms.get(each, 0)) >= interval_ms}
        self._fully_swept_ms |= dict.fromkeys(full, now_ms)
        due = {*full, *await lua.find_due(self._store, partitions, now_ms)}
        while due:
            # One script at a time, so that calls pass between them, and no partition waits for another's backlog.
            for partition in sorted(due):
                if not await self._sweep(partition, partition in full):
                    due.remove(partition)
            if due:
                await asyncio.sleep(_REST)
            if due and self._now_ms != now_ms:
                now_ms = self._now_ms
                due.update(await lua.find_due(self._store, partitions, now_ms))

    async def _sweep(self, partition: int, full: bool) -> bool:
        """True if more is due."""
        swept = await lua.sweep(self._store, partition, self._now_ms, self._lease, full=full)
        if swept.suspects:
            self._fully_swept_ms.pop(partition, None)
        for name in swept.unspread:
            self._documents.finish_spreading(name.decode())
        more_budgets = bool(swept.budgets) and await sweep_budgets(self._store, partition)
        return bool(swept.more) or more_budgets
