"""What a caller asks for, checked and frozen before anything is sent."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from hashlib import sha256
from os import urandom
from typing import Any, Literal, TypedDict

import orjson

from farcall.base.errors import InvalidRequest
from farcall.model.records import CallRecord
from farcall.model.threads import Origin, check_thread
from farcall.model.tools import MAX_TIMEOUT, TOOL_NAME
from farcall.model.values import BadValue, canonical, freeze
from farcall.store.keys import new_call_id
from farcall.store.store import Store

Arguments = Mapping[str, Any] | str | bytes | None

FROZEN_IN_PLACE_BYTES = 16 * 1024
_APPROVAL_TIMEOUT = 600
_TOOL_NAME = re.compile(TOOL_NAME)


class SharedOptions(TypedDict, total=False):
    """The options that many calls can share, as an adapter's do."""

    run_timeout: float | None
    """Seconds from when the call is queued, or starts if a person approved it. The default is the tool's own, or 60."""
    approval_timeout: float | None
    """Seconds to wait for each person. The default is 600."""
    client: str | None
    """The only client that may run it."""
    caller: str | None
    """Who calls, in place of the dispatcher's `caller`."""
    purpose: str | None
    """Why, for policy and approvers."""
    user: str | None
    """For whom it runs. Only this user's clients may run it, and policy judges it for them while none is there."""
    thread: str | None
    """The conversation that it belongs to, whose labels it is judged on and adds to."""
    user_messages: Sequence[str] | None
    """What the user has written in it, oldest first, so that policy can tell what they named. It is not stored."""


class CallOptions(SharedOptions, total=False):
    """What `call` and `submit` take besides the session, the tool and its arguments."""

    key: str | None
    """Makes the call idempotent within its session."""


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
    """A call before Redis has it. Making one freezes the arguments, and does no I/O. `session` is a stored name."""

    __slots__ = (
        "added_labels",
        "arguments",
        "call",
        "json",
        "labels",
        "loss",
        "nonce",
        "origin",
        "partition",
        "problem",
        "secret",
        "user_messages",
    )

    def __init__(
        self,
        store: Store,
        session: str,
        tool: str,
        arguments: Arguments,
        caller: str,
        options: CallOptions,
        acting_user: str | None = None,
    ) -> None:
        """A guarded function runs for `acting_user`, if given. Unlike the option `user`, it rules out no client."""
        if not options.keys() <= CallOptions.__optional_keys__:
            raise TypeError(f"Unknown options: {sorted(options.keys() - CallOptions.__optional_keys__)}.")
        if not isinstance(tool, str):
            raise InvalidRequest(f"A tool's name is a string, but got {tool!r:.60}.")
        self.partition = store.layout.partition(session)
        random = urandom(40)  # One system call for all three.
        self.nonce, self.secret = random[12:28].hex(), random[28:].hex()
        self.call: CallRecord = {
            "id": new_call_id(self.partition, random[:12]),
            "session": session,
            # A model can write anything as a name. No tool has a "?" in its own, so this ends as `invalid`.
            "tool": tool if _TOOL_NAME.fullmatch(tool) else re.sub(r'[^ -~]|["\\]', "?", tool[:127]) + "?",
            "caller": caller,
            "approval_ms": _APPROVAL_TIMEOUT * 1000,
        }
        self.labels: tuple[str, ...] = ()
        """Set when judged, if the tool adds labels: the session's stored labels once the call starts."""
        self.added_labels: tuple[str, ...] = ()
        self.user_messages: Sequence[str] = ()
        self.origin: Origin | None = None
        self.loss = store.known[self.partition].loss
        self.problem: BadValue | None = None
        try:
            limits = store.settings
            self.arguments, self.json = freeze(
                arguments, max_bytes=limits.argument_bytes, max_depth=limits.depth
            )
        except BadValue as problem:
            self.problem, self.arguments, self.json = problem, {}, b""
        if acting_user is not None:
            self.call["user"] = check_text("user", acting_user)
        if options:
            self._take(options)

    def keep_to(self, user: str, sender: str | None) -> None:
        """Unless the call names a client, only this user's may run it, and `sender` is offered it first."""
        if "target" not in self.call:
            self.call["only_user"] = user
            if sender:
                self.call["sender"] = sender

    def made_by(self, origin: Origin, *, shown: bool) -> None:
        """Tie the call to its run's thread. Unless it is `shown`, it gets no part in a message."""
        call, self.origin = self.call, origin
        call["in_run"] = origin.run_id
        if shown:
            call["shown"] = shown_as(call["tool"], origin)
        if origin.thread:
            call["thread"] = origin.thread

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
            call["only_user"] = check_text("user", text)
            call.setdefault("user", text)
        if "thread" in options and (text := check_thread(options["thread"])):
            call["thread"] = text
        if (messages := options.get("user_messages")) is not None:
            if not (isinstance(messages, list | tuple) and all(isinstance(each, str) for each in messages)):
                raise InvalidRequest("`user_messages` must be a list of strings.")
            self.user_messages = tuple(messages)
        if (text := options.get("key")) is not None:
            call["key"] = key_digest(call["session"], text)
            asked = [call.get(name) for name in ("tool", "caller", "target", "purpose", "user")]
            asked += [call["thread"]] if "thread" in call else []
            asked += [[call["only_user"]]] if call.get("only_user") not in (None, call.get("user")) else []
            call["request"] = _short_digest([*asked, str(self.problem) if self.problem else self.arguments])


async def make_request(
    store: Store,
    session: str,
    tool: str,
    arguments: Arguments,
    caller: str,
    options: CallOptions,
    acting_user: str | None,
) -> Request:
    """For a process that many sessions share: long arguments are frozen in a thread. Nobody else may change them."""
    make = partial(Request, store, session, tool, arguments, caller, options, acting_user)
    return await store.allowances.aside(session, make) if _is_long(arguments) else make()


def _is_long(arguments: Arguments) -> bool:
    try:
        text = arguments if isinstance(arguments, str | bytes) else orjson.dumps(arguments)
    except orjson.JSONEncodeError:  # Only `freeze` can say what is wrong, and it may have far to go.
        return True
    return len(text) > FROZEN_IN_PLACE_BYTES


def shown_as(tool: str, origin: Origin) -> Literal["whole", "redacted"]:
    return "redacted" if any(fnmatchcase(tool, each) for each in origin.redacted) else "whole"


def key_digest(session: str, key: str) -> str:
    return _short_digest([session, check_text("key", key, 1024)])


def _short_digest(value: list[Any]) -> str:
    return sha256(canonical(value)).hexdigest()[:32]
