"""One lease on an execution: replay its journal in a sandbox, make its new requests, and go on until it pauses.

A worker keeps a checkpoint of a script that it pauses, and then replays only what came after. The journal alone is
enough without one.
"""

from collections import Counter, deque
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any, NamedTuple, NoReturn, Self, TypeVar

import orjson

from farcall import Progress, Settings
from farcall.backend.clients import View
from farcall.backend.support import Cache, too_deep
from farcall.backend.work import Ending, HeldExecution, Service, Trace
from farcall_common.tasks import together, wait_at_most
from farcall_workers.sandbox.sandbox import Image, Report, Request, Sandbox, ScriptEnd, Stopped, Timer

Limit = TypeVar("Limit", int, float)

_LINGER = 0.1
"""An answer that comes within this many seconds finds the script still in its sandbox, and needs no replay."""
_BATCH_CHARACTERS = 16 * 1024 * 1024
"""Requests that have waited for the rest of their batch are made once their payloads pass this."""
_DIVERGED = "A replay of the script took another path than the one whose calls were made, so it cannot go on."
_OVERFLOW = "The script's results passed 64 MiB in all, or its session has stored too much."
_CACHED_BYTES = 256 * 1024
_CACHE_KEY_CHARACTERS = 1024
_CACHE_OPERATIONS = ("get", "has", "set", "delete", "clear")
_SERVICES: dict[str, Service] = {
    "llm.call": "llm",
    "llm.extract": "llm",
    "llm.classify": "llm",
    "approval.request": "approval",
    "embedding.embed": "embedding",
}


def _lower(limit: Limit, asked: Limit | None) -> Limit:
    return limit if asked is None else min(limit, asked)


@dataclass
class _Tally:
    """What a script has done since its start."""

    requests: int = 0
    numbers: set[int] = field(default_factory=set)
    digest: Any = field(default_factory=sha256)
    services: Counter[Service] = field(default_factory=Counter)
    logs: list[str] = field(default_factory=list)
    printed: int = 0
    reports: int = 0
    progress: deque[tuple[int, Progress]] = field(default_factory=lambda: deque(maxlen=100))

    def copy(self) -> Self:
        grown = ("numbers", "digest", "services", "logs", "progress")
        return replace(self, **{name: getattr(self, name).copy() for name in grown})


class Checkpoint(NamedTuple):
    image: Image
    tally: _Tally
    timer: Timer | None
    entries: int
    last_entry: bytes
    """The head of the last entry that the script was given, which says what it answered and when."""

    @property
    def size(self) -> int:
        tally = self.tally
        lists = 100 * (tally.requests + len(tally.logs)) + 4000 * len(tally.progress)
        return self.image.length + tally.printed + lists


class Replay:
    """Each replay counts from the start of the script, so the limits apply to the whole execution."""

    def __init__(
        self, held: HeldExecution, sandbox: Sandbox, settings: Settings, checkpoints: Cache[Checkpoint]
    ) -> None:
        self._held, self._script, self._sandbox, self._settings = held, held.script, sandbox, settings
        self._cpu = _lower(settings.script_cpu, held.script.cpu)
        self._memory = _lower(settings.script_memory_bytes, held.script.memory_bytes)
        self._most_calls = _lower(settings.script_calls, held.script.calls)
        self._checkpoints = checkpoints
        self._tally = _Tally()
        self._last_entry = b""

    async def run(self) -> None:
        """Always raises: `Fenced` once the execution has paused or ended, or is another worker's."""
        try:
            await self._advance()
        except _Ended as ended:
            fields = ended.fields
        except Stopped as stopped:
            fields = {"status": stopped.status, "message": stopped.message or self._limit(stopped.status)}
        self._checkpoints.drop(self._held.id)
        used = {"logs": self._tally.logs, "memory_bytes": self._sandbox.memory_bytes}
        await self._held.finish(Ending(**fields, **used), self._progress_json())

    async def _advance(self) -> NoReturn:
        if not await self._resume():
            await self._start()
        while True:
            timer = await self._follow()
            self._sandbox.step(self._whole(await self._answers(timer)))

    async def _start(self) -> None:
        held, script = self._held, self._script
        setup = {
            "code": script.code,
            "seed": script.seed,
            "now": held.started_ms,
            "cpu": self._cpu,
            "memory": self._memory,
            "calls": self._most_calls,
            "output": self._settings.script_output_bytes,
        }
        self._sandbox.start(setup, self._whole(await held.read()))

    async def _resume(self) -> bool:
        """Go on from a checkpoint, unless Redis has lost any of what led to it."""
        held, kept = self._held, self._checkpoints.get(self._held.id)
        if not kept or kept.entries > held.answered or not kept.tally.numbers <= held.made:
            return False
        held.entries = max(kept.entries - 1, 0)
        entries = await held.read()
        last = entries.pop(0) if kept.entries and entries else b""
        behind = bool(entries) and kept.tally.requests < held.trace.requests
        if not last.startswith(kept.last_entry) or not (
            behind or held.trace.digest in ("", kept.tally.digest.hexdigest())
        ):
            held.entries = 0
            return False
        self._tally, self._last_entry = kept.tally.copy(), kept.last_entry
        await self._sandbox.restore(kept.image, self._memory)
        self._sandbox.step(self._whole(entries or await self._answers(kept.timer)))
        return True

    async def _pause(self, timer: Timer | None) -> list[bytes]:
        """The checkpoint comes first, since the execution can be taken again as soon as it is parked."""
        held, image = self._held, await self._sandbox.save()
        kept = Checkpoint(image, self._tally.copy(), timer, held.entries, self._last_entry)
        self._checkpoints.put(held.id, kept, kept.size)
        return await held.park(timer.at if timer else None)

    async def _follow(self) -> Timer | None:
        """Read the sandbox's reports, and make the new requests in them. Returns the next timer."""
        held, characters = self._held, 0
        batch: list[Request] = []
        while True:
            report = await self._sandbox.report()
            self._count(report)
            last, behind = not self._sandbox.answering, self._tally.requests < held.trace.requests
            # A replay that ran out of memory reports that, and not a divergence.
            if last and behind and not (report.ending and report.ending.status == "memory_exceeded"):
                raise Stopped("failed", _DIVERGED)
            if report.ending:
                raise self._ended(report.ending)
            for request in report.requests:
                if request.n not in held.made:
                    batch.append(request)
                    characters += len(request.payload)
            if batch and not behind and (last or characters > _BATCH_CHARACTERS):
                await self._make(batch)
                batch, characters = [], 0
            if last:
                return report.timer

    def _whole(self, entries: list[bytes]) -> list[bytes]:
        if any(each.endswith(b',"overflow":true}') for each in entries):
            raise Stopped("memory_exceeded", _OVERFLOW)
        if entries:
            self._last_entry = entries[-1][:100]
        return entries

    def _count(self, report: Report) -> None:
        self._tally.reports += report.skipped
        for each in report.progress:
            self._tally.reports += 1
            self._tally.progress.append((self._tally.reports, Progress(each.fraction, 1, each.message)))
        for request in report.requests:
            self._retrace(request)
        # The journal also has the timers that fired.
        if max(self._tally.requests, self._held.entries) > self._most_calls:
            raise Stopped("calls_exceeded")
        for request in report.requests:
            if service := _SERVICES.get(request.name):  # also where it is called as the tool that provides it
                self._tally.services[service] += 1
        if self._script.llm_calls is not None and self._tally.services["llm"] > self._script.llm_calls:
            raise Stopped("llm_calls_exceeded")
        for line in report.logs:
            self._print(line)
            self._tally.logs.append(line)

    def _retrace(self, request: Request) -> None:
        """Detect divergence. Answers match requests by number, so a replay that renumbered them would repeat a call."""
        self._tally.requests += 1
        self._tally.numbers.add(request.n)
        self._tally.digest.update(
            orjson.dumps([request.n, request.kind, request.name, request.key, request.payload])
        )
        trace = self._held.trace
        if self._tally.requests == trace.requests and self._tally.digest.hexdigest() != trace.digest:
            raise Stopped("failed", _DIVERGED)

    def _print(self, text: str) -> None:
        self._tally.printed += len(text.encode()) + 1
        if self._tally.printed > self._settings.script_output_bytes:
            raise Stopped("output_exceeded")

    def _ended(self, end: ScriptEnd) -> Exception:
        if end.status == "memory_exceeded":
            # The engine throws null when it has no room even for an error, but so may a script.
            if end.message == "null" and self._sandbox.memory_bytes < self._memory / 2:
                return _Ended({"status": "failed", "message": end.message})
            return Stopped(end.status)
        self._print(end.result)
        result = self._value(end.result)
        return _Ended({"status": end.status, "result": result, "message": end.message, "error": end.error})

    def _value(self, text: str) -> Any:
        try:
            value = orjson.loads(text)
        except orjson.JSONDecodeError as error:
            raise Stopped("failed", f"The script gave a value that cannot be sent: {error}") from None
        if too_deep(value, self._settings.depth):
            raise Stopped("failed", f"The script gave a value that nests over {self._settings.depth} deep.")
        return value

    def _limit(self, status: str) -> str:
        return {
            "timeout": f"The script used its {self._cpu:g} s of CPU time.",
            "memory_exceeded": f"The script needed more than its {self._memory} bytes of memory.",
            "output_exceeded": f"The result and the logs passed {self._settings.script_output_bytes} bytes.",
            "calls_exceeded": f"The script wanted more than its {self._most_calls} calls.",
            "llm_calls_exceeded": f"The script wanted more than its {self._script.llm_calls} calls to the LLM.",
        }[status]

    async def _make(self, requests: list[Request]) -> None:
        trace = Trace(
            requests=self._tally.requests,
            digest=self._tally.digest.hexdigest(),
            services=self._tally.services,
        )
        await self._held.record(trace)
        view = await self._held.view()
        await together(self._one(each, view) for each in requests)

    async def _one(self, request: Request, view: View) -> None:
        held, owner = self._held, self._script.owner
        number, name, payload = request.n, request.name, request.payload
        if request.kind == "cache":
            if len(payload.encode()) > _CACHED_BYTES or len(request.key) > _CACHE_KEY_CHARACTERS:
                limits = f"{_CACHE_KEY_CHARACTERS} characters, and a value {_CACHED_BYTES} bytes"
                return await held.refuse(number, f"A key in the cache may have {limits}.")
            if name not in _CACHE_OPERATIONS:
                return await held.refuse(number, "The cache has no such operation.")
            value = orjson.dumps(self._value(payload)).decode()
            return await held.use_cache(number, view, name, request.key, value, round(request.ttl * 1000))
        if request.kind == "service":
            service, _, operation = name.partition(".")
            if owner and _SERVICES.get(name) in owner.services:
                if len(payload.encode()) > self._settings.argument_bytes:
                    return await held.refuse(
                        number, f"A request may have {self._settings.argument_bytes} bytes."
                    )
                asked = {"type": service, "operation": operation, "payload": self._value(payload)}
                return await held.ask_service(number, asked)
            if view.target(name) is None:  # Any other client provides a service as a tool of its name.
                return await held.refuse(number, f"No client provides the service {name[:60]}.")
        return await held.call(number, view, name, payload)

    async def _answers(self, timer: Timer | None) -> list[bytes]:
        """The journal's next entries. If they are slow to come, the execution pauses."""
        held = self._held
        held.news.clear()
        entries = await held.wait(self._progress_json())
        while not entries:
            remaining = (timer.at - held.now_ms) / 1000 if timer else float("inf")
            if timer and remaining <= 0:
                await held.fire_timer(timer.n)
                timer = None
            elif not await wait_at_most(held.news, min(remaining, _LINGER)) and remaining > _LINGER:
                return await self._pause(timer)
            held.news.clear()
            entries = await held.read()
        return entries

    def _progress_json(self) -> bytes:
        return orjson.dumps(list(self._tally.progress))


class _Ended(Exception):
    """The script returned or threw."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self.fields = fields
