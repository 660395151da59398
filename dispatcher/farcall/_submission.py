"""From a caller's request to a stored call: freeze it, check it, judge it, submit it."""

import re
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from hashlib import sha256
from secrets import token_hex
from typing import Any, NamedTuple, TypedDict

import orjson

from farcall._authorization import Authorizer, ResourceMapper
from farcall._authorizers import authorize, map_resources
from farcall._digest import call_digest
from farcall._documents import Documents
from farcall._errors import Fenced, InvalidRequest, KeyConflict, Overloaded, Unavailable
from farcall._judge import Case, judge
from farcall._keys import HOSTS, check_session, new_call_id
from farcall._node import Node
from farcall._records import CallRecord, Judgement
from farcall._tools import MAX_TIMEOUT, TOOL_NAME
from farcall._values import BadValue, canonical, freeze
from farcall._views import Target, View, Views

Arguments = Mapping[str, Any] | str | bytes | None

_CHECKED_IN_PLACE_BYTES = 1024
_RUN_TIMEOUT = 60
_APPROVAL_TIMEOUT = 600
_TOOL_NAME = re.compile(TOOL_NAME)


class CallOptions(TypedDict, total=False):
    """What `call` and `submit` take besides the session, the tool and its arguments."""

    key: str | None
    """Makes the call idempotent within its session."""
    run_timeout: float | None
    """Seconds from when the call is queued. The default is the tool's own, or 60."""
    approval_timeout: float | None
    """Seconds to wait for each person. The default is 600."""
    client: str | None
    """The only client that may run it."""
    caller: str | None
    """Who calls, in place of the dispatcher's `caller`."""
    purpose: str | None
    """Why, for policy and approvers."""
    user: str | None
    """For whom a guarded function runs. A client's tool runs for that client's user."""


def check_text(name: str, value: object, longest: int = 256) -> str:
    if not (isinstance(value, str) and 0 < len(value) <= longest and value.isprintable()):
        raise InvalidRequest(f"`{name}` must be 1 to {longest} printable characters, but got {value!r:.60}.")
    return value


def milliseconds(name: str, seconds: object) -> int:
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 < seconds <= MAX_TIMEOUT:
        raise InvalidRequest(
            f"`{name}` must be over 0 and at most {MAX_TIMEOUT} seconds, but got {seconds!r:.60}."
        )
    return max(1, round(seconds * 1000))


class Request:
    """A call before Redis has it. Making one freezes the arguments, and does no I/O."""

    __slots__ = ("arguments", "call", "json", "partition", "problem")

    def __init__(
        self, node: Node, session: str, tool: str, arguments: Arguments, caller: str, options: CallOptions
    ) -> None:
        if not options.keys() <= CallOptions.__optional_keys__:
            raise TypeError(f"Unknown options: {sorted(options.keys() - CallOptions.__optional_keys__)}.")
        if not isinstance(tool, str):
            raise InvalidRequest(f"A tool's name is a string, but got {tool!r:.60}.")
        self.partition = node.layout.partition(check_session(session))
        self.call: CallRecord = {
            "id": new_call_id(self.partition),
            "session": session,
            "pool": session,
            # A model can write anything as a name. No tool has a "?" in its own, so this ends as `invalid`.
            "tool": tool if _TOOL_NAME.fullmatch(tool) else re.sub(r"[^ -~]", "?", tool[:127]) + "?",
            "caller": caller,
            "approval_ms": _APPROVAL_TIMEOUT * 1000,
        }
        self.problem: BadValue | None = None
        try:
            limits = node.settings
            self.arguments, self.json = freeze(
                arguments, max_bytes=limits.argument_bytes, max_depth=limits.depth
            )
        except BadValue as problem:
            self.problem, self.arguments, self.json = problem, {}, b""
        if options:
            self._take(options)

    def _take(self, options: CallOptions) -> None:
        call = self.call
        if (timeout := options.get("run_timeout")) is not None:
            call["run_ms"] = milliseconds("run_timeout", timeout)
        if (timeout := options.get("approval_timeout")) is not None:
            call["approval_ms"] = milliseconds("approval_timeout", timeout)
        if (text := options.get("caller")) is not None:
            call["caller"] = check_text("caller", text)
        if (text := options.get("client")) is not None:
            call["target"] = check_text("client", text)
        if (text := options.get("purpose")) is not None:
            call["purpose"] = check_text("purpose", text)
        if (text := options.get("user")) is not None:
            call["user"] = check_text("user", text)
        if (text := options.get("key")) is not None:
            call["key"] = key_digest(call["session"], text)
            asked = [call.get(name) for name in ("tool", "caller", "target", "purpose", "user")]
            call["request"] = _short_digest([*asked, str(self.problem) if self.problem else self.arguments])


def key_digest(session: str, key: str) -> str:
    return _short_digest([session, check_text("key", key, 1024)])


def _short_digest(value: list[Any]) -> str:
    return sha256(canonical(value)).hexdigest()[:32]


class Accepted(NamedTuple):
    call_id: str
    outcome: bytes | None = None
    """Set if the call ended as it was submitted."""
    status: str | None = None
    """Set if the key named an earlier call: its status, or empty while it is open."""


class Submitter:
    def __init__(
        self,
        node: Node,
        views: Views,
        documents: Documents,
        authorizers: Mapping[str, Authorizer],
        mappers: dict[str, ResourceMapper],
    ) -> None:
        self._node = node
        self._views = views
        self._documents = documents
        self._authorizers = authorizers
        self._mappers = mappers

    async def submit(self, request: Request) -> Accepted:
        """Try the cached view, which Redis checks. Then a new one, which needs no check: the start has its own."""
        session = request.call["session"]
        # The host's code runs once, so it must not be shown a view that may be out of date.
        runs_host_code = self._authorizers or request.call["tool"] in self._mappers
        view = None if runs_host_code else self._views.cached(session)
        reply = await self._attempt(request, view, view.stamp) if view else [b"moved"]
        if reply[0] == b"moved":
            reply = await self._attempt(request, await self._views.fresh(session), "")
        match reply:
            case [b"accepted", *outcome]:
                return Accepted(request.call["id"], outcome[0] if outcome else None)
            case [b"existing", call_id, status]:
                return Accepted(call_id.decode(), status=status.decode())
            case [b"too_much_stored", setting, wait_ms]:
                raise Overloaded(
                    f"Session {session} has reached its limit of `{setting.decode()}`.",
                    retry_after=max(1, int(wait_ms)) / 1000,
                )
            case [b"fenced"]:
                raise Fenced("The run was cancelled, or another worker has it.")
            case [b"key_conflict", call_id]:
                raise KeyConflict(
                    "This key was used in this session for a call with another tool, caller or arguments.",
                    call_id=call_id.decode(),
                )
        what = "calls" if reply[0] == b"too_many_calls" else "bytes of arguments"
        raise Overloaded(f"Session {session} has reached its limit of open {what}.", retry_after=1)

    async def withdraw(self, request: Request) -> None:
        """Cancel whichever call the request made or named. It follows the submission down the same pipe."""
        call = request.call
        inputs = (call["id"], "", call["caller"], call.get("key", ""), call.get("request", ""))
        await self._node.run("cancel", request.partition, *inputs)

    async def _attempt(self, request: Request, view: View, check: str) -> list[bytes]:
        call = request.call.copy()
        target = view.target(call["tool"], call.get("target"))
        if target is None:
            judgement: Judgement = {"reason": "unknown_tool", "message": _unknown_tool(call, view)}
        else:
            try:
                judgement = await self._judge(request, call, view, target)
            except BadValue as problem:
                judgement = {"reason": problem.reason, "message": str(problem)}
        try:
            reply: list[bytes] = await self._node.run(
                "submit",
                request.partition,
                orjson.dumps(call),
                orjson.dumps(judgement),
                check,
                target.member.holder if target and target.member else "",
                request.json,
                target.output.json if target and target.output else "",
            )
        except Unavailable as error:
            error.call_id = call["id"]
            raise
        return reply

    async def _judge(self, request: Request, call: CallRecord, view: View, target: Target) -> Judgement:
        if request.problem:
            raise request.problem
        if target.input.costly and len(request.json) > _CHECKED_IN_PLACE_BYTES:
            check = partial(target.input.problem, request.arguments)
            problem = await self._node.allowances.aside(call["session"], check)
        else:
            problem = target.input.problem(request.arguments)
        if problem:
            return {"reason": "arguments_off_schema", "message": problem}
        self._freeze(request, call, view, target)
        case = Case(
            call, request.partition, request.arguments, target.tool, target.member, view.in_force, view.labels
        )
        if target.tool.consent and case.user is not None:
            case.consents = await self._documents.consents(case.user, request.partition)
        if not self._authorizers:
            return judge(case)

        call["authorizers"] = orjson.dumps(list(self._authorizers)).decode()
        judgement = judge(case)
        if "reason" in judgement:
            return judgement
        verdict = await authorize(self._authorizers, case.request())
        if isinstance(verdict, dict):
            verdict["policy"] = view.in_force.version
            return verdict
        if not verdict:
            return judgement
        call["asks"] = orjson.dumps([*orjson.loads(call.get("asks", "[]")), *map(asdict, verdict)]).decode()
        return judge(case)

    def _freeze(self, request: Request, call: CallRecord, view: View, target: Target) -> None:
        """Fix the tool's definition in the call, and digest it."""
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
            call["pool"] = HOSTS
        else:
            call.pop("user", None)
        if target.member:
            call["match"] = target.member.tools[name][0]
        if target.output:
            call["schema"] = target.output.digest
        if tool.effect:
            call["effect"] = tool.effect
        random = token_hex(28)
        if tool.retry_safe:
            call["secret"] = random[32:]
        if "run_ms" not in call:
            call["run_ms"] = round((tool.timeout or _RUN_TIMEOUT) * 1000)
        call["nonce"] = random[:32]
        call["digest"] = call_digest(
            session=call["session"],
            call_id=call["id"],
            tool=name,
            effect=tool.effect,
            resources=resources or (),
            purpose=call.get("purpose"),
            client=call.get("target"),
            arguments=request.arguments,
            nonce=call["nonce"],
        )


def _unknown_tool(call: CallRecord, view: View) -> str:
    if "target" in call:
        return f"This session has no client {call['target']!r} with a tool {call['tool']!r}."
    policy = view.in_force.policy
    names = [tool.name for tool in view.tools() if policy._may_allow(tool.name, tool.effect, call["caller"])]
    others = f"These are available: {', '.join(names[:50])}." if names else "No tool is available now."
    return f"There is no tool {call['tool']!r}. {others}"
