"""Runs, from the workers' side: wake-ups, and the lease and fencing token under which a run is advanced."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from secrets import token_hex
from typing import Any, Literal, NoReturn, Unpack

import orjson

from farcall.base.errors import FarcallError, Fenced
from farcall.calls.calls import Calls
from farcall.calls.request import Arguments, CallOptions, make_request, shown_as
from farcall.executions.executions import ExecutionStore, confirmation_for
from farcall.executions.lua import InRun
from farcall.executions.records import Execution, Script, reported_execution
from farcall.executions.renewal import renew_until
from farcall.model.approvals import SourceKind
from farcall.model.chat_events import ClientCall, ToolOutcome
from farcall.model.outcome import Outcome
from farcall.model.tenants import split, whole
from farcall.model.threads import Origin, chat_name, repeat_digest
from farcall.runs import lua
from farcall.runs.history import Entry, oldest_kept, read_history
from farcall.runs.past_calls import PastCall, repeats_of
from farcall.store.durability import Confirming
from farcall.store.keys import LARGE_VALUE_BYTES
from farcall.store.redis.connections import Argument
from farcall.store.staging import staged

_FENCED = "The run was cancelled, or another worker has it."
_SCRIPT_ENDED = b'{"ending":'


class HeldRun:
    """A run whose lease this worker owns. Once the lease is lost, every write and call raises `Fenced`.

    A step is open from `open_step` to `close_step`. Its kept values, calls and outcomes last that long, and each lease
    owner reads them once, when it takes the run.
    """

    def __init__(
        self, calls: Calls, partition: int, token: str, lost: asyncio.Event, taken: lua.Taken
    ) -> None:
        record, context, step, self._history_length, lease_ms, effects = taken
        run = orjson.loads(record)
        self.id: str = run["id"]
        self.stored_session: str = run["session"]
        self.tenant, self.session = split(self.stored_session)
        self.thread: str = run.get("thread", "")
        self.agent: str = run["agent"]
        self.user: str = run["user"]
        self.sender: str | None = run.get("client")
        """The client that sent its message."""
        self.step = int(run["step"])
        """How many steps have been opened."""
        self.cancelled = "cancelled" in run
        self.context: dict[str, Any] = orjson.loads(context)
        self.history: list[Entry] = []
        self.taken_back = [PastCall.read(each) for each in effects]
        """The calls that may have had an effect in the messages that this run replaces."""
        repeats = repeats_of(self.taken_back, edited=run.get("replaces") == "edited")
        self.origin = Origin(run_id=self.id, thread=self.thread, repeats=repeats)
        self.token = token
        self._results_head = f"results:{run['turn']} ".encode() if "turn" in run else b"results "
        self._step: dict[str, bytes] = {k.decode(): v for k, v in zip(step[::2], step[1::2], strict=True)}
        self._calls = calls
        self._store = calls.store
        self._partition = partition
        self._lost = lost
        self._lease = lease_ms / 1000
        self._writes = count(1)
        self._answered = 0
        self._labelled: set[tuple[SourceKind, str]] = set()
        self._writing = asyncio.Lock()

    @property
    def fence(self) -> str:
        """The fencing token for this step's calls. Redis refuses a call unless the run has the same one."""
        return f"{self.token}:{self.step}"

    async def load(self) -> None:
        """Read what is too large for a script. The write at the end proves that nobody changed it meanwhile."""
        chat = chat_name(self.stored_session, self.thread)
        history = await read_history(self._store, self._partition, chat, self._history_length)
        for field in [each for each in self._step if each.startswith("copy:")]:
            outcome = await self._calls.outcome_copy(self._partition, field.removeprefix("copy:"))
            # The step has ended, or Redis has lost a write. Going on would tell the model that the call never ran.
            if not outcome:
                raise Fenced(_FENCED)
            self._step[f"outcome:{self._step[field].decode()}"] = outcome
        await self._write("trim", oldest := oldest_kept(history))
        self.history = history[oldest:]

    async def hold(self) -> NoReturn:
        """Keep the lease until cancelled, or raise `Fenced`."""
        await renew_until(self._lost, self._lease, lambda: self._write("renew"))
        raise Fenced(_FENCED)

    # The model's text.

    async def add_text(self, text: str) -> None:
        await self._write("text", text)

    async def add_reasoning(self, text: str) -> None:
        await self._write("reasoning", text)

    async def discard_text(self) -> None:
        await self._write("discard")

    async def count_tokens(self, input_tokens: int, output_tokens: int) -> None:
        await self._write("tokens", input_tokens, output_tokens)

    # What else the model is told.

    async def add_note(self, kind: Literal["taken_back", "late"], body: bytes) -> None:
        await self._write("note", kind, body)
        self.history.append(Entry(kind, body))

    async def add_late_results(self) -> None:
        """Move to the history the results that have come since the model was last asked."""
        chat = chat_name(self.stored_session, self.thread)
        key = self._store.layout.key("late_results", self._partition, chat=chat)
        for each in await self._store.command(self._partition, "LRANGE", key, 0, -1):
            await self.add_note("late", each)

    async def label_for(self, kind: SourceKind, name: str = "") -> None:
        """Label the thread, as policy says, for something that the model is about to get by no call."""
        if (kind, name) not in self._labelled:
            await self._calls.labels.add_for_input(
                self.stored_session, self.origin, kind, name, by=self.agent
            )
            self._labelled.add((kind, name))

    def redact(self, tools: Sequence[str]) -> None:
        """Leave the arguments and results of the tools with these patterns out of the chat."""
        self.origin = self.origin.model_copy(update={"redacted": tuple(tools)})

    def same_as(self, tool: str, arguments: dict[str, Any]) -> PastCall | None:
        """The latest of the calls that were taken back with this tool and these arguments, if any."""
        digest = repeat_digest(tool, arguments)
        return next(
            (each for each in reversed(self.taken_back) if digest in (each.same, each.same_before)), None
        )

    async def record_tool(
        self,
        slot: str,
        tool: str,
        arguments: dict[str, Any] | None,
        outcome: ToolOutcome | None,
        *,
        shown: bool,
        has_effect: bool = False,
        reuses: PastCall | None = None,
    ) -> None:
        """Record a slot that makes no call: as running, or with its outcome. Safe to repeat."""
        if not (shown or has_effect):
            return
        call: dict[str, Any] = {"id": f"t{self.id[1:]}_{self.step}_{slot}", "tool": tool, "state": "running"}
        if shown:
            call["shown"] = shown_as(tool, self.origin)
        if has_effect and arguments is not None:
            call["same"] = repeat_digest(tool, arguments)
        if outcome:
            message = outcome.message[:2000].encode(errors="replace").decode()
            call |= {"state": outcome.status, "reason": outcome.reason, "message": message}
            call |= {"omitted": True} if outcome.omitted else {}
        if reuses:
            call |= {"reused": True} | ({"earlier_id": reuses.id} if reuses.id.startswith("c_") else {})
            if reuses.edited:
                call["edited"], arguments = True, reuses.arguments
        payloads = (arguments, outcome.result if outcome else None)
        await self._write("tool", *map(orjson.dumps, (call, *payloads)))

    # The open step.

    @property
    def plan(self) -> bytes | None:
        """What the open step was opened with, if one is open."""
        return self._step.get("plan")

    async def open_step(self, response: bytes, plan: bytes) -> None:
        """Save a response that calls tools. The text streamed so far becomes a message."""
        await self._write("open_step", response, plan)
        self.history.append(Entry("response", response))
        self.step += 1
        self._step = {"plan": plan}

    async def close_step(self, results: bytes) -> None:
        if not (len(results) > LARGE_VALUE_BYTES and await self._close_staged(results)):
            await self._write("close_step", results)
        self.history.append(Entry("results", results))
        self._step = {}

    async def _close_staged(self, results: bytes) -> bool:
        async with staged(self._store, self._partition, "list", self._results_head + results) as name:
            if name:
                await self._write("close_staged_step", name, len(results))
            return bool(name)

    def kept(self, name: str) -> bytes | None:
        return self._step.get(f"kept:{name}")

    async def keep(self, name: str, value: bytes, *, durably: bool = False) -> None:
        """With `durably`, it is as safe as a claim under the namespace's durability when this returns."""
        await self._write("keep", f"kept:{name}", value)
        if durably and (confirming := self._store.confirmations.needed(self._partition)):
            # This repeats the last write's number, so it changes nothing, but is refused if a failover lost a write.
            head = (self._partition, self.id, self.token, self._answered, self._answered)
            if not await lua.write_run(confirming, *head, "renew"):
                raise Fenced(_FENCED)
        self._step[f"kept:{name}"] = value

    def call_id(self, slot: str) -> str | None:
        return found.decode() if (found := self._step.get(f"call:{slot}")) else None

    def has_ended(self, slot: str) -> bool:
        return f"outcome:{slot}" in self._step

    def outcome(self, slot: str) -> Outcome | Execution | None:
        """How the slot's call or script ended, if it had when the run was taken or as it was submitted."""
        found = self._step.get(f"outcome:{slot}")
        if found and found.startswith(_SCRIPT_ENDED):
            return reported_execution(self._step[f"call:{slot}"].decode(), found)
        return Outcome.from_json(found) if found else None

    async def submit(
        self,
        slot: str,
        tool: str,
        arguments: Arguments,
        *,
        shown: bool = True,
        **options: Unpack[CallOptions],
    ) -> str:
        """Make the step's one call for `slot`, as the agent and for the run's user. Returns its id."""
        if known := self.call_id(slot):
            return known
        request = await make_request(
            self._store, self.stored_session, tool, arguments, self.agent, options, self.user
        )
        request.call["run"], request.call["slot"], request.call["fence"] = self.id, slot, self.fence
        request.keep_to(self.user, self.sender)
        request.made_by(self.origin, shown=shown)
        accepted = await self._calls.submit(request)
        self._step[f"call:{slot}"] = accepted.call_id.encode()
        if accepted.outcome:
            self._step[f"outcome:{slot}"] = accepted.outcome
        return accepted.call_id

    async def start_script(self, slot: str, script: Script, *, timeout: float) -> None:
        """Start the step's one execution for `slot`. The run waits for it as for a call."""
        place = InRun(self.id, slot, self.fence)
        execution_id = await ExecutionStore(self._store, self.tenant).start(
            script, timeout=timeout, place=place
        )
        self._step[f"call:{slot}"] = execution_id.encode()

    async def announce_calls(self, calls: Sequence[ClientCall]) -> None:
        """Show calls in the thread's feed, once for each step."""
        shown = [each.model_dump() for each in calls]
        event = {"type": "calls", "run_id": self.id, "step": self.step, "calls": shown}
        await self._write("announce", "announced:", orjson.dumps(event))

    # Each of these ends the lease.

    async def park(self) -> None:
        """Have the run woken once all its calls have ended."""
        await self._write("park")

    async def release(self) -> None:
        """Have another worker go on with it now."""
        await self._write("release")

    async def complete(self, response: bytes, message: str = "") -> None:
        await self._write("complete", response, message)

    async def fail(self, reason: str, message: str) -> None:
        await self._write("finish", "failed", reason, message)

    async def end_cancelled(self) -> None:
        await self._write("finish", "cancelled", "cancelled", "")

    async def _write(self, write: lua.Write, *inputs: Argument) -> None:
        # One at a time: if a later write overtook one that is being retried, Redis would drop the retry as a duplicate.
        async with self._writing:
            number = next(self._writes)
            head = (self._store, self._partition, self.id, self.token, number, self._answered)
            # It retries, since giving up the lease would lose its server tools' results.
            if not await self._store.retry(partial(lua.write_run, *head, write, *inputs)):
                raise Fenced(_FENCED)
            self._answered = number


class RunLeases:
    """One worker's access to the runs of its agents. `on_wakeup` is told which partition to drain."""

    def __init__(self, calls: Calls, agents: Collection[str], on_wakeup: Callable[[int], None]) -> None:
        self._calls = calls
        self._store = store = calls.store
        self._agents = agents
        self._on_wakeup = on_wakeup
        self._lost: dict[str, asyncio.Event] = {}
        self._held: dict[str, str] = {}
        self.close = store.inbox.listen({b"wakeup": self._woken, b"fenced": self._fenced})

    @property
    def partitions(self) -> range:
        return self._store.layout.partitions

    async def drain(
        self, partition: int, limit: int, share: int = 1, barred: Collection[str] = ()
    ) -> list[str]:
        """Runs that need a worker. Each is redelivered until it is taken. Call this at least every few seconds.

        Each id is scoped by its tenant. Tenants take turns: a named one gets at most `share`, or none if `barred`.
        """
        store = self._store
        return await lua.drain_wakeups(
            store, partition, store.id, limit, share, map(whole, barred), self._agents
        )

    async def take(self, run_id: str) -> HeldRun | None:
        """The run, unless it needs no worker now. The caller must `forget` it."""
        partition, token = self._store.layout.partition_of_id(run_id), token_hex(12)
        if partition is None:
            return None
        lost = self._lost[token] = asyncio.Event()  # The notification can overtake the reply.
        held, alive = None, self._held.get(run_id, "")
        try:
            inputs = (partition, run_id, token, self._store.id, alive)
            taken = await lua.take_run(self._store, *inputs)
            if taken and (confirming := self._confirmation(partition, taken.step)):
                taken = await lua.take_run(confirming, *inputs)
            if taken:
                run = HeldRun(self._calls, partition, token, lost, taken)
                try:
                    await run.load()
                    held = run
                except Fenced:
                    pass
                except asyncio.CancelledError:
                    if self._store.is_open:
                        self._store.last_writes.spawn(_release(run))
                    raise
        finally:
            if held is None:
                del self._lost[token]
            else:
                self._held[run_id] = token
        return held

    def _confirmation(self, partition: int, step: list[bytes]) -> Confirming | None:
        """The runner that must confirm the step as durable before the model is told that a call did not start."""
        scripts = (reported_execution("", each) for each in step if each.startswith(_SCRIPT_ENDED))
        needed = [
            self._store.confirmations.needed_for(partition, step),
            *(confirmation_for(self._store, partition, each) for each in scripts),
        ]
        return max(filter(None, needed), key=lambda each: each.needs, default=None)

    def forget(self, run: HeldRun) -> None:
        del self._lost[run.token]
        if self._held.get(run.id) == run.token:
            del self._held[run.id]

    def _woken(self, _: str, run_id: str, __: bytes) -> None:
        if (partition := self._store.layout.partition_of_id(run_id)) is not None:
            self._on_wakeup(partition)

    def _fenced(self, _: str, token: str, __: bytes) -> None:
        if lost := self._lost.get(token):
            lost.set()


async def _release(run: HeldRun) -> None:
    with suppress(FarcallError):  # The lease expires.
        await run.release()
