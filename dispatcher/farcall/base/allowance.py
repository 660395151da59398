"""Per-session rate limits within one process.

Work is paid for in time: a frame costs `1 / rate` seconds, and a session may run two seconds into debt. A session
with no debt has no entry, so an idle client costs nothing.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from math import inf
from time import monotonic
from typing import TypeVar

from farcall.base.stopwatch import Stopwatch
from farcall.base.turns import Turns
from farcall_common.fair_threads import FairThreads

Value = TypeVar("Value")

BURST = 2.0
PAUSE_AT = 1.0
"""A session that is this much further in debt has ignored its refusals, and is made to wait."""
_RESUME_AT = 0.75
_QUIET = 0.1
"""A session that owes less than this is served even while the whole process is past its rate."""
_GAP = 0.03
"""Enough for a quiet call to go all its way."""
_GAPLESS_BYTES = 1024 * 1024
_PROCESSOR_SHARE = 0.25
_TRANSFERRED_BYTES_PER_SECOND = 32 * 1024 * 1024
_READS = 4
_THREADS = 4
"""Few, since each competes with the event loop for the interpreter."""


class Allowances:
    def __init__(self, session_rate: float = inf, total_rate: float = inf) -> None:
        self._session_cost = 1 / session_rate
        self._total_cost = 1 / total_rate
        self._paid_at: dict[str, float] = {}
        self._total_paid_at = 0.0
        self._sweep_at = 1024
        self._turns = Turns(1)
        self.declaring = Turns(1)
        """A session's clients have their tools checked one after another."""
        self._reading = Turns(_READS)
        self._threads = FairThreads(_THREADS, 1, "farcall-aside")

    def excess(self, session: str) -> float:
        """Seconds until the session is within its rate again. Negative while it is."""
        paid_at = self._paid_at.get(session)
        if paid_at is None:
            return -BURST
        now = monotonic()
        if paid_at <= now:
            del self._paid_at[session]
        elif paid_at > now + _QUIET and self._total_paid_at > paid_at:
            paid_at = self._total_paid_at
        return paid_at - now - BURST

    def charge(self, session: str, frames: float = 1) -> None:
        now = monotonic()
        self._owe(session, frames * self._session_cost, now)
        # Quiet sessions are never refused, so they must not be able to run up a debt that lasts.
        total = max(self._total_paid_at, now) + frames * self._total_cost
        self._total_paid_at = min(total, now + BURST + 2 * PAUSE_AT)

    def charge_time(self, session: str, work: Stopwatch) -> None:
        self._owe(session, work.seconds / _PROCESSOR_SHARE, monotonic())

    async def pause(self, session: str) -> None:
        """Yield to other sessions, and sleep if this one is more than `PAUSE_AT` over its limit."""
        excess = self.excess(session)
        await asyncio.sleep(excess - _RESUME_AT if excess > PAUSE_AT else 0)

    async def rest(self, session: str, seconds: float = _GAP) -> None:
        """Leave a gap in the work of a session that is in debt, so that another's call meets only one piece of it."""
        if self._session_cost and (owed := self._paid_at.get(session, 0) - monotonic()) > _QUIET:
            await asyncio.sleep(min(owed, seconds))

    async def gap(self, size: int) -> None:
        """Between two steps of work on a very large value, neither of which can be interrupted."""
        if size > _GAPLESS_BYTES:
            await asyncio.sleep(_GAP)

    @asynccontextmanager
    async def reading(self, session: str) -> AsyncIterator[None]:
        """For a read that is charged once its size is known. A burst of them would all be admitted before that."""
        async with self._reading.of(session):
            if self.excess(session) > PAUSE_AT:
                await self.pause(session)
            yield

    async def aside(self, session: str, work: Callable[..., Value], *arguments: object) -> Value:
        """Run slow work in a thread, one job at a time for each session, and charge the session its CPU time."""
        spent = Stopwatch()

        def timed() -> Value:
            with spent:
                return work(*arguments)

        async with self._turns.of(session):
            await self.rest(session, 2 * _QUIET)  # Parsing holds the interpreter, even in a thread.
            try:
                return await self._threads.run(session, timed)
            finally:
                self.charge_time(session, spent)

    @asynccontextmanager
    async def transfer(self, session: str, size: int) -> AsyncIterator[None]:
        """Around the write or read of a large value in Redis. It takes turns with the session's work in threads."""
        async with self._turns.of(session):
            await self.rest(session, 2 * _QUIET)
            try:
                yield
            finally:
                self._owe(session, size / _TRANSFERRED_BYTES_PER_SECOND, monotonic())

    def close(self) -> None:
        self._threads.close()

    def _owe(self, session: str, seconds: float, now: float) -> None:
        self._paid_at[session] = max(self._paid_at.get(session, now), now) + seconds
        if len(self._paid_at) > self._sweep_at:
            self._paid_at = {each: at for each, at in self._paid_at.items() if at > now}
            self._sweep_at = 1024 + 2 * len(self._paid_at)
