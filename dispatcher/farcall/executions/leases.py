"""Executions, from the workers' side: the lease and fencing token under which a script runs."""

import asyncio
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict
from secrets import token_hex
from typing import Any, NoReturn

import orjson

from farcall.base.errors import Fenced, Overloaded, ResourceMapperError
from farcall.calls.calls import Calls
from farcall.calls.request import CallOptions, make_request
from farcall.executions import lua
from farcall.executions.naming import tool_at
from farcall.executions.records import Ending, Script, ScriptCall, Trace
from farcall.executions.renewal import not_made, renew_until
from farcall.model.authorization import Ask
from farcall.model.lifecycle import Status
from farcall.model.threads import UNTRUSTED
from farcall.sessions.views import Aim, View
from farcall.store.redis.connections import Argument

_COPIED = re.compile(rb'(\{"n":\d+,"at":\d+,)"copy":"(\w+)"\}')
_RELEASED = "The execution has ended, or another worker has it."
_MADE = (b"call:", b"service:", b"answered:")


class HeldExecution:
    """An execution whose lease this worker owns. Once the lease is lost, every write and call raises `Fenced`."""

    def __init__(self, calls: Calls, partition: int, fence: str, taken: lua.Taken) -> None:
        execution_id, script, started_ms, lease_ms, fields, trace = taken
        self.id: str = execution_id.decode()
        self.script = Script.model_validate_json(script)
        self.started_ms = self.now_ms = int(started_ms)
        """`now_ms` is Redis's clock at the last write."""
        self.made = {int(each.partition(b":")[2]) for each in fields if each.startswith(_MADE)}
        """The requests that an earlier lease owner made."""
        self.answered = sum(each.startswith(b"answered:") for each in fields)
        """How many entries the journal had when this lease began."""
        self.trace = Trace.model_validate_json(trace)
        self.news = asyncio.Event()
        """Set when the journal may have grown."""
        self.lost = asyncio.Event()
        self.entries = 0
        """How many of the journal's entries have been read."""
        self.partition = partition
        self._calls = calls
        self._fence = fence
        self._tracks_untrusted = bool(self.script.owner and self.script.owner.tracks_untrusted)
        self._lease = lease_ms / 1000

    async def hold(self) -> NoReturn:
        """Keep the lease until cancelled, or raise `Fenced`."""
        await renew_until(self.lost, self._lease, lambda: self._write("renew"))
        raise Fenced(_RELEASED)

    # Each of these returns the journal's entries that have not been read.

    async def read(self) -> list[bytes]:
        return await self._write("read")

    async def wait(self, progress: bytes) -> list[bytes]:
        """Tell followers that the script can do no more until it has an answer."""
        return await self._write("wait", progress)

    async def park(self, timer_ms: int | None) -> list[bytes]:
        """Release the lease until an answer comes or the timer is due, unless an answer has come already."""
        return await self._write("park", timer_ms or "")

    # The script's requests. Each is safe to make again in a replay.

    async def record(self, trace: Trace) -> None:
        """Store the trace before a batch of requests is made, so that a replay is checked against every request."""
        await self._write("trace", trace.model_dump_json())
        self.trace = trace

    async def view(self) -> View:
        return await self._calls.view(self.script.session)

    async def call(self, number: int, view: View, path: str, arguments: str) -> None:
        """Call the tool at `api.<path>`. Its outcome goes to the journal in the step that ends it."""
        script = self.script
        own = script.owner.tools if script.owner else {}

        def runs_on(name: str) -> str | None:
            if target := view.target(name, Aim(user=script.only_user)):
                return target.tool.runs_on
            return "client" if name in own else None

        tool = tool_at(path, runs_on)
        options: CallOptions = {
            "key": f"{self.id}/{number}",
            "client": script.owner.id if script.owner and tool in own else None,
            "thread": script.thread,
            "run_timeout": script.run_timeout,
            "approval_timeout": script.approval_timeout,
        }
        request = await make_request(
            self._calls.store, script.session, tool, arguments, script.caller, options, script.user
        )
        call = request.call
        call["execution"], call["slot"], call["fence"] = self.id, str(number), self._fence
        if script.only_user:
            request.keep_to(script.only_user, script.sender)
        if script.origin:
            request.made_by(script.origin, shown=runs_on(tool) == "client")
        if script.context:
            call["context"] = orjson.dumps(script.context).decode()
        if (stated := own.get(tool)) and stated.ask:
            call["asks"] = orjson.dumps([asdict(Ask("tool_metadata", stated.ask))]).decode()
        labels, entry = stated.labels if stated else (), view.in_force.policy._catalogue.get(tool)
        if self._tracks_untrusted and not (entry and entry.trusted):
            labels += (UNTRUSTED,)
        if labels:
            call["own_labels"] = " ".join(labels)
        if script.owner and script.owner.policy:
            call["own_policy"] = script.owner.policy
        try:
            await self._calls.submit(request)
        except (Overloaded, ResourceMapperError) as error:
            await self._not_made(number, call["tool"], *not_made(error))

    async def _not_made(self, number: int, tool: str, status: Status, reason: str, message: str) -> None:
        """Record a call that could not be submitted, so that it looks like any other call that did not start."""
        listed = ScriptCall(call_id=None, tool=tool, status=status)
        outcome = dict(listed) | {"started": "no", "reason": reason, "message": message}
        await self._write("unmade", number, listed.model_dump_json(), b'"outcome":' + orjson.dumps(outcome))

    async def ask_service(self, number: int, request: dict[str, Any]) -> None:
        script, name = self.script, f"{request['type']}.{request['operation']}"
        await self._calls.labels.add_for_input(
            script.session, script.origin, "service", name, by=script.caller, untrusted=self._tracks_untrusted
        )
        await self._write("service", number, orjson.dumps(request))

    async def use_cache(
        self, number: int, view: View, operation: str, name: str, value: str, ttl_ms: int
    ) -> None:
        tracks = self._tracks_untrusted or view.in_force.tracks_untrusted
        await self._write("cache", number, operation, name, value, ttl_ms, int(tracks))

    async def fire_timer(self, number: int) -> None:
        await self._write("answer", number, b'"value":null')

    async def refuse(self, number: int, message: str) -> None:
        await self._write("answer", number, b'"error":' + orjson.dumps(message))

    # Each of these ends the lease, and so raises `Fenced`.

    async def release(self) -> None:
        """Have another worker go on with it now."""
        await self._write("release")

    async def finish(self, ending: Ending, progress: bytes = b"[]") -> None:
        await self._write("finish", ending.status, orjson.dumps(dict(ending)), progress)

    async def _write(self, write: lua.Write, *inputs: Argument) -> list[bytes]:
        entries: list[bytes] = []
        leased = await self._write_once(self.entries, write, *inputs)
        while leased.entries:
            entries += [await self._with_outcome(each) for each in leased.entries]
            if self.entries + len(entries) >= leased.journal_length:
                break
            leased = await self._write_once(self.entries + len(entries), "read")
        self.now_ms, self.entries = leased.now_ms, self.entries + len(entries)
        return entries

    async def _with_outcome(self, entry: bytes) -> bytes:
        """The journal has only the call's id for a large outcome."""
        if not (copied := _COPIED.fullmatch(entry)):
            return entry
        if outcome := await self._calls.outcome_copy(self.partition, copied[2].decode()):
            return b'%b"outcome":%b}' % (copied[1], outcome)
        raise Fenced(_RELEASED)

    async def _write_once(self, seen: int, write: lua.Write, *inputs: Argument) -> lua.Leased:
        store, partition = self._calls.store, self.partition
        head = (partition, self.id, self._fence, seen)
        leased = await lua.write_execution(store, *head, write, *inputs)
        if leased and leased.entries:
            # The script is about to act on these entries. If a failover lost one, a call that "did not start" could
            # start, and a replay could diverge from the calls that were already made.
            confirmations = store.confirmations
            if confirming := confirmations.needed_for(partition, leased.entries) or confirmations.needed(
                partition
            ):
                leased = await lua.write_execution(confirming, *head, "read")
        if leased is None:
            raise Fenced(_RELEASED)
        return leased


class ExecutionLeases:
    """One worker's access to executions. `on_due` is told in which partition one needs a worker."""

    def __init__(self, calls: Calls, on_due: Callable[[int], None]) -> None:
        self._calls = calls
        self._store = store = calls.store
        self._on_due = on_due
        self._held: set[HeldExecution] = set()
        self.close = store.inbox.listen(
            {b"execution_due": self._due, b"execution_news": self._news, b"execution_ended": self._ended}
        )

    @property
    def partitions(self) -> range:
        return self._store.layout.partitions

    async def enlist(self, partition: int) -> None:
        """Register this process as a script worker. Call it, or `take`, every few seconds."""
        await lua.take_execution(self._store, partition, self._store.id, "")

    async def take(
        self, partition: int, barred: Sequence[str] = (), served: Sequence[str] = ()
    ) -> HeldExecution | None:
        """An execution that needs a worker, of a session that is not `barred`. The caller must `forget` it.

        The sessions in `served`, which has the latest first, wait behind all others.
        """
        fence = token_hex(12)
        taken = await lua.take_execution(self._store, partition, self._store.id, fence, barred, served)
        if not taken:
            return None
        held = HeldExecution(self._calls, partition, fence, taken)
        self._held.add(held)
        return held

    def forget(self, held: HeldExecution) -> None:
        self._held.remove(held)

    def _due(self, _: str, execution_id: str, __: bytes) -> None:
        if (partition := self._store.layout.partition_of_id(execution_id)) is not None:
            self._on_due(partition)

    def _news(self, _: str, execution_id: str, __: bytes) -> None:
        for held in self._held:
            if held.id == execution_id:
                held.news.set()

    def _ended(self, _: str, execution_id: str, __: bytes) -> None:
        for held in self._held:
            if held.id == execution_id:
                held.lost.set()
