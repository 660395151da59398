"""From a caller's request to a stored call: check it against the tool, judge it, submit it."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import asdict

import msgspec
import orjson

from farcall.base.errors import (
    FarcallError,
    Fenced,
    KeyConflict,
    Overloaded,
    StateLost,
    Unavailable,
    too_much_stored,
)
from farcall.calls import lua
from farcall.calls.authorizers import authorize, map_resources
from farcall.calls.judge import Case, judge
from farcall.calls.labels import find_named
from farcall.calls.lua import Existing, Refused, Stored, Submitted
from farcall.calls.request import FROZEN_IN_PLACE_BYTES, Request
from farcall.documents.documents import Documents
from farcall.model.authorization import Ask, Authorizer, ResourceMapper
from farcall.model.digest import call_digest
from farcall.model.records import CallRecord, Judgement
from farcall.model.tenants import split
from farcall.model.threads import repeat_digest
from farcall.model.values import BadValue
from farcall.sessions.views import Aim, Target, View, Views
from farcall.store.memory import Seen
from farcall.store.store import Store

_CHECKED_IN_PLACE_BYTES = 1024
_RUN_TIMEOUT = 60
_MOVED = Refused("moved")
_NO_VIEW = lua.judged_on()
_NO_KEY = nullcontext()
_REPEAT = Ask(
    "repeat", "This may repeat a call from an answer that was taken back. That call was not undone."
)
_LOST: Judgement = {"reason": "state_lost"}


class Accepted(msgspec.Struct, frozen=True):
    call_id: str
    outcome: bytes | None = None
    """Set if the call ended as it was submitted."""
    status: str | None = None
    """Set if the key named an earlier call: its status, or empty while it is open."""


class Submitter:
    def __init__(
        self,
        store: Store,
        views: Views,
        documents: Documents,
        authorizers: Mapping[str, Authorizer],
        mappers: dict[str, ResourceMapper],
    ) -> None:
        self._store = store
        self._views = views
        self._documents = documents
        self._authorizers = authorizers
        self._mappers = mappers

    async def submit(self, request: Request) -> Accepted:
        """Judge on the cached view, and have Redis check that it is current. If it is not, judge on a fresh view.

        The fresh view is not checked, since the policy inputs are checked again when the call starts.
        """
        session = request.call["session"]
        # Authorizers and mappers run only once, so they must not be given a view that may be stale.
        runs_host_code = self._authorizers or request.call["tool"] in self._mappers
        view = None if runs_host_code else self._views.cached(session)
        reply = await self._attempt(request, view, cached=True) if view else _MOVED
        if reply == _MOVED:
            reply = await self._attempt(request, await self._views.fresh(session), cached=False)
        return self._accepted(request, reply)

    async def record_lost(self, request: Request) -> Accepted:
        """Give the outcome `unknown` to a call that Redis has accepted and then lost."""
        accepted = self._accepted(request, await self._send(request, request.call.copy(), _LOST, _NO_VIEW))
        request.loss = self._store.known[request.partition].loss
        return Accepted(accepted.call_id, status=accepted.status or "")

    def _accepted(self, request: Request, reply: Submitted) -> Accepted:
        if isinstance(reply, Stored):
            self._remember_key(request, request.call["id"])
            return Accepted(request.call["id"], reply.outcome)
        if isinstance(reply, Existing):
            self._remember_key(request, reply.call_id, reply.key_since_ms)
            return Accepted(reply.call_id, status=reply.status)
        raise _refusal(request.call["session"], reply)

    async def withdraw(self, request: Request) -> None:
        """Cancel the call that the request made, or that its key names. The pipe sends this after the submission."""
        call = request.call
        key, digest = call.get("key", ""), call.get("request", "")
        await lua.cancel(
            self._store, request.partition, call["id"], by=call["caller"], key=key, request=digest
        )

    async def _attempt(self, request: Request, view: View, *, cached: bool) -> Submitted:
        call = request.call.copy()
        target = view.target(call["tool"], Aim.of(call))
        if target is None:
            judgement: Judgement = {"reason": "unknown_tool", "message": _unknown_tool(call, view)}
        else:
            try:
                judgement = await self._judge(request, call, view, target)
            except BadValue as problem:
                judgement = {"reason": problem.reason, "message": str(problem)}
        on = lua.judged_on(view.stamp, cached, target.member.address if target and target.member else "")
        return await self._send(
            request, call, judgement, on, target.output.json if target and target.output else b""
        )

    async def _send(
        self, request: Request, call: CallRecord, judgement: Judgement, on: str, schema: bytes = b""
    ) -> Submitted:
        store, partition = self._store, request.partition
        known, pipe = store.known[partition], store.links[partition].pipe
        breaks = pipe.breaks
        key = call.get("key")
        use = f"{call['id']} {call['request']}".encode() if key else b""
        if key and (seen := store.memory.get("key", key)) and seen.stored:
            call["used"], call["used_ms"] = seen.value.decode(), seen.at_ms
        while True:
            if judgement is not _LOST:
                call["submitted_ms"] = request.call["submitted_ms"] = known.now_ms()
            elif known.loss != request.loss:
                call.pop(
                    "submitted_ms", None
                )  # Its record is gone because of the loss, not because of its age.
            try:
                async with store.turn(call["session"], len(request.json)):
                    with store.sending_key("key", key, partition, use) if key else _NO_KEY:
                        reply = await lua.submit(store, partition, call, judgement, schema, request.json, on)
            except StateLost:  # It was sent before a loss of writes, so it may have run.
                judgement, on = _LOST, _NO_VIEW
                call.pop("submitted_ms", None)
                continue
            except Unavailable as error:
                error.call_id = call["id"]
                raise
            if not (isinstance(reply, Refused) and reply.reason == "too_late"):
                return reply
            if judgement is _LOST or pipe.breaks != breaks:
                message = "Redis no longer has this call, and may have run it before its retention passed."
                raise StateLost(message, call_id=call["id"])
            known.set_clock(reply.ms)  # It was sent only once, so it has not run.

    def _remember_key(self, request: Request, call_id: str, since_ms: int = 0) -> None:
        call = request.call
        if "key" in call:
            value = f"{call_id} {call['request']}".encode()
            self._store.memory.keep(
                "key", call["key"], Seen(request.partition, value, since_ms or call["submitted_ms"])
            )

    async def _judge(self, request: Request, call: CallRecord, view: View, target: Target) -> Judgement:
        if request.problem:
            raise request.problem
        allowances = self._store.allowances
        schema = await target.input.compile_for(call["session"], allowances)
        if target.output:  # One that cannot be compiled must stop the call before it runs.
            await target.output.compile_for(call["session"], allowances)
        if schema.costly and len(request.json) > _CHECKED_IN_PLACE_BYTES:
            problem = await allowances.aside(call["session"], schema.problem, request.arguments)
        else:
            problem = schema.problem(request.arguments)
        if problem:
            return {"reason": "arguments_off_schema", "message": problem}
        # A resource mapper is the host's code, which may expect the event loop.
        if len(request.json) > FROZEN_IN_PLACE_BYTES and call["tool"] not in self._mappers:
            await allowances.aside(call["session"], self._freeze, request, call, view, target)
        else:
            self._freeze(request, call, view, target)
        if (request.user_messages or request.origin) and view.in_force.reads_named:
            await find_named(self._store, request, call)
        case = Case(
            call, request.partition, request.arguments, target.tool, target.member, view.in_force, view.labels
        )
        if "thread" in call:
            case.thread_labels = await self._views.own_labels(call["session"], call["thread"], view)
        if target.tool.consent and case.user is not None:
            case.consents = await self._documents.consents(
                split(call["session"])[0], case.user, request.partition
            )
        if not self._authorizers:
            return await judge(case, self._store)

        call["authorizers"] = orjson.dumps(list(self._authorizers)).decode()
        if "hosted" not in call and case.user is not None:
            call["only_user"] = case.user  # Authorizers run once, so their verdict is for this user only.
        judgement = await judge(case, self._store)
        if "reason" in judgement:
            return judgement
        verdict = await authorize(self._authorizers, case.request())
        if isinstance(verdict, dict):
            verdict["policy"] = view.in_force.version
            return verdict
        if not verdict:
            return judgement
        call["asks"] = orjson.dumps([*orjson.loads(call.get("asks", "[]")), *map(asdict, verdict)]).decode()
        return await judge(case, self._store)

    def _freeze(self, request: Request, call: CallRecord, view: View, target: Target) -> None:
        """Copy the tool's current definition into the call, and compute the call's digest."""
        tool, name = target.tool, call["tool"]
        resources = None
        if entry := view.in_force.policy._catalogue.get(name):
            call["entry"], resources = entry.fingerprint, entry.resources_of(request.arguments)
        if mapper := self._mappers.get(name):
            call["mapped"] = True
            resources = tuple(dict.fromkeys((*(resources or ()), *map_resources(mapper, name, request.json))))
        if resources is not None:
            call["resources"] = orjson.dumps(resources).decode()
        if tool.runs_on == "host":
            call["hosted"] = 1
            call.pop("only_user", None)
        else:
            call.pop("user", None)
        if target.member:
            call["match"] = target.member.tools[name][0]
        if target.output:
            call["schema"] = target.output.digest
        if tool.labels:
            mark = "#" if "thread" in call else ""
            request.labels = (*view.labels.split(), *(mark + each for each in tool.labels))
            request.added_labels = tool.labels
        # A retry-safe tool that states an effect may be safe only under one call id.
        if request.origin and tool.effect != "read" and (tool.effect or not tool.retry_safe):
            call["same"] = repeat_digest(name, request.arguments)
            if request.origin.would_repeat(name, call["same"]):
                call["asks"] = orjson.dumps([*orjson.loads(call.get("asks", "[]")), asdict(_REPEAT)]).decode()
        if tool.effect:
            call["effect"] = tool.effect
        if tool.retry_safe:
            call["secret"] = request.secret
        if "run_ms" not in call:
            call["run_ms"] = round((tool.timeout or _RUN_TIMEOUT) * 1000)
        call["nonce"] = request.nonce
        call["digest"] = call_digest(
            session=split(call["session"])[1],
            call_id=call["id"],
            tool=name,
            effect=tool.effect,
            resources=resources or (),
            purpose=call.get("purpose"),
            client=call.get("target"),
            arguments=request.arguments,
            nonce=call["nonce"],
        )


def _refusal(session: str, refused: Refused) -> FarcallError:
    if refused.reason == "fenced":
        return Fenced("The run was cancelled, or another worker has it.")
    if refused.reason == "key_conflict":
        message = "This key was used in this session for a call with another tool, caller or arguments."
        return KeyConflict(message, call_id=refused.about)
    if refused.reason == "too_much_stored":
        return too_much_stored(session, refused.about, refused.ms)
    what = "calls" if refused.reason == "too_many_calls" else "bytes of arguments"
    return Overloaded(f"Session {session} has reached its limit of open {what}.", retry_after=1)


def _unknown_tool(call: CallRecord, view: View) -> str:
    if "target" in call:
        return f"This session has no client {call['target']!r} with a tool {call['tool']!r}."
    names = [
        tool.name
        for tool in view.tools(call.get("only_user"))
        if view.in_force.may_allow(tool.name, tool.effect, call["caller"])
    ]
    others = f"These are available: {', '.join(names[:50])}." if names else "No tool is available now."
    return f"There is no tool {call['tool']!r}. {others}"
