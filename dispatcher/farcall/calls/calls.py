"""Making a call, waiting for it and cancelling it: the way in for the dispatcher, runs and executions."""

import asyncio
from typing import NamedTuple, Protocol

import orjson

from farcall.base.errors import OutcomeGone, StateLost, UnknownCall
from farcall.base.termination import is_terminating, watch_for_sigterm
from farcall.calls import lua
from farcall.calls.labels import Labels
from farcall.calls.request import Request, key_digest
from farcall.calls.submission import Accepted, Submitter
from farcall.calls.waiting import OnProgress, Waiters, unknown_call
from farcall.model.outcome import Outcome, Progress
from farcall.model.records import read_call
from farcall.model.tenants import EVERYONE, is_within, scoped
from farcall.model.threads import chat_name
from farcall.sessions.views import View, Views
from farcall.store.store import Store


class GuardedFunctions(Protocol):
    """This process's guarded functions. They must be declared to Redis before a call is judged."""

    @property
    def synced(self) -> bool: ...

    async def sync(self) -> None: ...


class StillOpen(NamedTuple):
    state: str
    approval_id: str | None
    progress: Progress | None


class Calls:
    """A call whose session is not `within` counts as unknown."""

    def __init__(
        self,
        store: Store,
        views: Views,
        submitter: Submitter,
        waiters: Waiters,
        functions: GuardedFunctions,
        *,
        has_hook: bool,
    ) -> None:
        self.store = store
        self.labels = Labels(store, views)
        self._views = views
        self._submitter = submitter
        self._waiters = waiters
        self._functions = functions
        self.has_hook = has_hook

    async def view(self, session: str) -> View:
        """What a call would be judged on now."""
        if not self._functions.synced:
            await self._functions.sync()
        return await self._views.fresh(session)

    async def submit(self, request: Request) -> Accepted:
        """Return once Redis has the call."""
        call = request.call
        if self.has_hook:
            call["waiters"] = self.store.id  # so that the approval hook hears of its approvals
        if not self._functions.synced:
            await self._functions.sync()
        if not self.store.settings.tracing:
            return await self._submitter.submit(request)

        from farcall.base import tracing

        with tracing.submitting(call["session"], call["tool"]) as span:
            if traceparent := tracing.traceparent(span):
                call["trace"] = traceparent
            accepted = await self._submitter.submit(request)
            span.set_attribute("farcall.call_id", accepted.call_id)
            return accepted

    async def call(self, request: Request, on_progress: OnProgress | None, park: bool) -> Outcome:
        """Submit and wait. Cancelling the task cancels the call, but after SIGTERM a keyed one is left for a repeat."""
        store, waiters = self.store, self._waiters
        request.call["waiters"] = store.id
        if keyed := "key" in request.call:
            watch_for_sigterm()
        waiter = waiters.add(request.call["id"], request.partition, on_progress, park)
        try:
            accepted = await self.submit(request)
            while True:
                try:
                    if accepted.status is not None:
                        stored = await waiters.wait(
                            accepted.call_id, request.partition, EVERYONE, on_progress, park
                        )
                        return self._read(Outcome.from_json(stored), stored)
                    if accepted.outcome:
                        waiters.end(waiter, accepted.outcome)
                    elif park:
                        waiters.look(waiter)
                    return self._hand_over(request, await waiter.outcome())
                except StateLost:
                    pass
                except UnknownCall:
                    if request.loss == store.known[request.partition].loss:
                        ended = accepted.status or "unknown"
                        message = f"This call has ended ({ended}), and its outcome is past retention."
                        raise OutcomeGone(message, call_id=accepted.call_id) from None
                accepted = await self._submitter.record_lost(request)
        except asyncio.CancelledError:
            if store.is_open and not (keyed and is_terminating()):
                store.last_writes.spawn(self._submitter.withdraw(request))
            raise
        finally:
            waiters.remove(waiter)

    def _hand_over(self, request: Request, stored: bytes) -> Outcome:
        outcome, call = Outcome.from_json(stored), request.call
        if "key" in call or outcome.receipt.approver or not outcome.started:
            self._waiters.mark_read(request.partition, lua.Read(call["id"], call["session"], len(stored)))
        if request.labels and outcome.started:
            self._views.remember_more_labels(call["session"], request.labels)
            if "thread" in call:
                name = chat_name(call["session"], call["thread"])
                self._views.remember_more_labels(name, request.added_labels)
        return outcome

    async def wait(self, call_id: str, within: str, on_progress: OnProgress | None) -> Outcome:
        stored = await self._waiters.wait(call_id, self.partition(call_id), within, on_progress, False)
        outcome = Outcome.from_json(stored)
        # A host waits for an approved call to learn when to resume, so the parked run has yet to read it.
        return outcome if outcome.receipt.approver else self._read(outcome, stored)

    async def outcome(self, call_id: str, within: str) -> Outcome | None:
        found = await self.look(call_id, within)
        return found if isinstance(found, Outcome) else None

    async def look(self, call_id: str, within: str) -> Outcome | StillOpen:
        found = await self._waiters.read(call_id, self.partition(call_id), within)
        if isinstance(found, bytes):
            return self._read(Outcome.from_json(found), found)
        progress = Progress(**orjson.loads(found.progress)[1]) if found.progress else None
        return StillOpen(found.state, found.approval_id or None, progress)

    def _read(self, outcome: Outcome, stored: bytes) -> Outcome:
        read = lua.Read(outcome.call_id, scoped(outcome.tenant, outcome.session), len(stored))
        self._waiters.mark_read(self.partition(outcome.call_id), read)
        return outcome

    async def late_result(self, call_id: str, within: str) -> Outcome | None:
        stored = await self._get("late", call_id)
        late = Outcome.from_json(stored) if stored else None
        return late if late and is_within(scoped(late.tenant, late.session), within) else None

    async def outcome_copy(self, partition: int, call_id: str) -> bytes | None:
        """The copy of a large outcome that the call's run or execution keeps."""
        key = self.store.layout.key("outcome_copy", partition, call_id=call_id)
        stored: bytes | None = await self.store.command(partition, "LINDEX", key, 0)
        return stored

    async def cancel(self, call_id: str, within: str, by: str) -> bool:
        """True if the call is now sure never to start."""
        partition = self.partition(call_id)
        async with self.store.call_turns.of((partition, within)):
            reply = await lua.cancel(self.store, partition, call_id, within=within, by=by)
        if confirming := self.store.confirmations.needed_for(partition, [reply.outcome]):
            reply = await lua.cancel(confirming, partition, call_id, within=within, by=by)
        if reply.answer == "unknown_call":
            raise unknown_call(call_id)
        return reply.answer == "cancelled"

    async def find(self, session: str, key: str) -> str | None:
        """The id of the call that was made with this key, if any."""
        partition = self.store.layout.partition(session)
        name = self.store.layout.key("key", partition, digest=key_digest(session, key))
        stored: bytes | None = await self.store.command(partition, "GET", name)
        return stored.split()[0].decode() if stored else None

    async def tool_of_key(self, session: str, key: str) -> str | None:
        """The tool of the call that was made with this key, if any. The session may no longer have it."""
        if not (call_id := await self.find(session, key)):
            return None
        if tool := read_call(call_id, await self._get("call", call_id)).get("tool"):
            return str(tool)
        outcome = await self.outcome(call_id, session)
        return outcome.tool if outcome else None

    def partition(self, call_id: str) -> int:
        partition = self.store.layout.partition_of_id(call_id)
        if partition is None:
            raise unknown_call(call_id)
        return partition

    async def _get(self, kind: str, call_id: str) -> bytes | None:
        partition = self.partition(call_id)
        key = self.store.layout.key(kind, partition, call_id=call_id)
        stored: bytes | None = await self.store.command(partition, "GET", key)
        return stored
