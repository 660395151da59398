"""Waiting for outcomes. All of a process's waits share its inbox."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import orjson

from farcall.base.errors import FarcallError, Overloaded, Parked, StateLost, Unavailable, UnknownCall
from farcall.calls import lua
from farcall.model.outcome import Progress
from farcall.store.durability import Confirming
from farcall.store.scripts import Runner
from farcall.store.store import Store
from farcall_common.log import Logger

log = Logger("farcall")

OnProgress = Callable[[Progress], object]

_RECHECK_BATCH = 256
_MARK_INTERVAL = 0.2


class Waiter:
    """One wait. It receives notifications from its creation, since one can arrive before the script's reply."""

    __slots__ = (
        "accepted",
        "call_id",
        "ended",
        "on_progress",
        "parks",
        "partition",
        "report",
        "report_number",
    )

    def __init__(self, call_id: str, partition: int, on_progress: OnProgress | None, parks: bool) -> None:
        self.call_id = call_id
        self.partition = partition
        self.on_progress = on_progress
        self.parks = parks
        """Whether it ends with `Parked` once the call waits for a person or an absent device."""
        self.ended: asyncio.Future[bytes | FarcallError] = asyncio.get_running_loop().create_future()
        self.accepted = False
        """Whether Redis has confirmed the call, so that not finding it means that it was lost."""
        self.report: dict[str, Any] = {}
        """The latest report of progress."""
        self.report_number = 0

    def end(self, outcome: bytes | FarcallError) -> None:
        if not self.ended.done():
            self.ended.set_result(outcome)

    def park(self, waits_for: str) -> None:
        self.end(Parked(f"The call waits for {waits_for}, and stays open.", call_id=self.call_id))

    def hear(self, numbered: bytes) -> None:
        number, report = orjson.loads(numbered)
        if number > self.report_number:
            self.report_number, self.report = number, report
            self.pass_on()

    def pass_on(self) -> None:
        if self.on_progress and self.report_number:
            try:
                self.on_progress(Progress(**self.report))
            except Exception as error:
                log.error("on_progress_failed", call_id=self.call_id, error=type(error).__name__)

    async def outcome(self) -> bytes:
        self.accepted = True
        ended = await self.ended
        if isinstance(ended, FarcallError):
            raise ended
        return ended


class Waiters:
    def __init__(self, store: Store, on_approval: Callable[[str], None]) -> None:
        self._store = store
        self._on_approval = on_approval
        self._waiting: dict[str, list[Waiter]] = {}
        self._read: dict[int, list[lua.Read]] = defaultdict(list)
        store.inbox.listen(
            {b"outcome": self._on_outcome, b"progress": self._on_progress, b"approval": self._on_asked}
        )
        store.inbox.on_resync.append(self._recheck_soon)
        # These reads queue in the pipe during an outage, and fail their waits only after `redis_timeout`.
        store.inbox.on_lost.append(self._recheck_soon)

    def add(self, call_id: str, partition: int, on_progress: OnProgress | None, parks: bool) -> Waiter:
        waiter = Waiter(call_id, partition, on_progress, parks)
        self._waiting.setdefault(call_id, []).append(waiter)
        return waiter

    def remove(self, waiter: Waiter) -> None:
        others = self._waiting[waiter.call_id]
        others.remove(waiter)
        if not others:
            del self._waiting[waiter.call_id]

    async def wait(
        self, call_id: str, partition: int, within: str, on_progress: OnProgress | None, parks: bool
    ) -> bytes:
        # It passes on no progress until its session is checked.
        waiter = self.add(call_id, partition, None, parks)
        try:
            reply = await self._look_up(self._store, partition, call_id, within, self._store.id)
            if reply is None:
                raise unknown_call(call_id)
            waiter.on_progress = on_progress
            waiter.pass_on()  # A report may have overtaken the reply.
            self._settle(waiter, reply)
            return await waiter.outcome()
        except FarcallError as error:
            raise failed_wait(error, call_id) from None
        finally:
            self.remove(waiter)

    def look(self, waiter: Waiter) -> None:
        """Read the state of a call that Redis has accepted, without waiting for a notification."""
        waiter.accepted = True
        self._store.tasks.spawn(self._recheck_one(waiter.call_id))

    async def read(self, call_id: str, partition: int, within: str) -> bytes | lua.Open:
        """The outcome, or the call's state while it is open."""
        reply = await self._look_up(self._store, partition, call_id, within, "")
        if isinstance(reply, bytes) and (
            confirming := self._store.confirmations.needed_for(partition, [reply])
        ):
            reply = await self._look_up(confirming, partition, call_id, within, "")
        if reply is None:
            raise unknown_call(call_id)
        return reply

    async def _look_up(
        self, on: Runner, partition: int, call_id: str, within: str, process: str
    ) -> bytes | lua.Open | None:
        store = self._store
        while isinstance(reply := await lua.wait(on, partition, call_id, within, process), lua.Large):
            key = store.layout.key("outcome", partition, call_id=call_id)
            async with store.allowances.transfer(reply.session, reply.size):
                outcome: bytes | None = await store.command(partition, "LINDEX", key, 0)
                await store.allowances.gap(reply.size)
            if outcome:
                return outcome
        return reply

    def mark_read(self, partition: int, read: lua.Read) -> None:
        """Let Redis drop the outcome after `outcome_retention`. A mark that is lost only keeps it longer."""
        self._read[partition].append(read)

    async def write_marks(self) -> None:
        read, self._read = self._read, defaultdict(list)
        writes = (
            lua.mark_read(self._store, partition, ids[start : start + _RECHECK_BATCH])
            for partition, ids in read.items()
            for start in range(0, len(ids), _RECHECK_BATCH)
        )
        await asyncio.gather(*writes, return_exceptions=True)

    async def write_marks_regularly(self) -> NoReturn:
        while True:
            await asyncio.sleep(_MARK_INTERVAL)
            if self._read:
                self._store.tasks.spawn(self.write_marks())

    async def recheck_regularly(self) -> NoReturn:
        """Notifications can be lost, so reread each call that has been awaited for a whole interval."""
        while True:
            earlier = list(self._waiting)
            await asyncio.sleep(self._store.settings.recheck_interval)
            await self._recheck(earlier)

    def end(self, waiter: Waiter, outcome: bytes) -> None:
        """End a wait. A "did not start" outcome is first confirmed as durable, where that is needed."""
        # The first `started` is the outcome's own, so the result need not be searched.
        unstarted = outcome.startswith(b'"started":"no"', outcome.find(b'"started":'))
        if unstarted and (confirming := self._store.confirmations.needed_for(waiter.partition, [outcome])):
            self._store.tasks.spawn(self._end_confirmed(waiter, confirming))
        else:
            waiter.end(outcome)

    async def _end_confirmed(self, waiter: Waiter, confirming: Confirming) -> None:
        try:
            reply = await self._look_up(confirming, waiter.partition, waiter.call_id, "", self._store.id)
        except FarcallError as error:
            waiter.end(failed_wait(error, waiter.call_id))
        else:
            if isinstance(reply, bytes):
                waiter.end(reply)
            else:
                self._settle(waiter, reply)

    def fail_all(self, error: Callable[[str], FarcallError]) -> None:
        for call_id, waiters in self._waiting.items():
            for waiter in waiters:
                waiter.end(error(call_id))

    def _settle(self, waiter: Waiter, reply: bytes | lua.Open | None) -> None:
        if reply is None:
            message = "Redis has lost a call that it accepted. The tool may have run."
            waiter.end(StateLost(message, call_id=waiter.call_id))
        elif isinstance(reply, bytes):
            self.end(waiter, reply)
        else:
            if reply.progress:
                waiter.hear(reply.progress)
            if reply.approval_id:
                self._on_approval(reply.approval_id)
            if waiter.parks and (reply.approval_id or reply.has_no_client):
                waiter.park("a person" if reply.approval_id else "its device")

    def _recheck_soon(self, partitions: Iterable[int]) -> None:
        affected = [call_id for call_id, each in self._waiting.items() if each[0].partition in partitions]
        self._store.tasks.spawn(self._recheck(affected))

    async def _recheck(self, call_ids: list[str]) -> None:
        for start in range(0, len(call_ids), _RECHECK_BATCH):
            batch = call_ids[start : start + _RECHECK_BATCH]
            await asyncio.gather(*(self._recheck_one(each) for each in batch if each in self._waiting))

    async def _recheck_one(self, call_id: str) -> None:
        waiters = [each for each in self._waiting.get(call_id, ()) if each.accepted]
        if not waiters:
            return
        try:
            reply = await self._look_up(self._store, waiters[0].partition, call_id, "", self._store.id)
        except FarcallError as error:
            for waiter in waiters:
                waiter.end(failed_wait(error, call_id))
        else:
            for waiter in waiters:
                self._settle(waiter, reply)

    def _on_outcome(self, _: str, call_id: str, outcome: bytes) -> None:
        """The notification leaves out a large outcome."""
        for waiter in self._waiting.get(call_id, ()):
            if outcome:
                self.end(waiter, outcome)
            else:
                waiter.accepted = True
        if not outcome:
            self._store.tasks.spawn(self._recheck_one(call_id))

    def _on_asked(self, _: str, call_id: str, __: bytes) -> None:
        for waiter in self._waiting.get(call_id, ()):
            if waiter.parks:
                waiter.park("a person")

    def _on_progress(self, _: str, call_id: str, progress: bytes) -> None:
        for waiter in self._waiting.get(call_id, ()):
            waiter.hear(progress)


def failed_wait(error: FarcallError, call_id: str) -> FarcallError:
    """The error to give a waiter. `Overloaded` would mean that nothing was stored, but the call may be running."""
    if isinstance(error, Overloaded):
        error = Unavailable(str(error), retry_after=error.retry_after)
    error.call_id = call_id
    return error


def unknown_call(call_id: object) -> UnknownCall:
    return UnknownCall(
        f"There is no call {call_id!r:.60}, or its outcome is past retention.", call_id=str(call_id)[:64]
    )
