"""A call, from its caller's side."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Required, TypedDict

import msgspec
import orjson

from farcall.model.records import CallRecord, Judgement, ThreadGrantRecord, write_call
from farcall.store.scripts import Runner, Script

_SUBMIT = Script(__name__, "submit", creates=True)
_REVIEW = Script(__name__, "review")
_WAIT = Script(__name__, "wait")
_CANCEL = Script(__name__, "cancel")
_MARK_READ = Script(__name__, "mark_read")
_READ_THREAD_GRANTS = Script(__name__, "read_thread_grants")
_LABEL = Script(__name__, "label")
_READ_USER_MESSAGES = Script(__name__, "read_user_messages")


class Stored(msgspec.Struct, frozen=True):
    outcome: bytes | None = None
    """Set if the call has already ended."""


class Existing(NamedTuple):
    """The idempotency key, or the slot in a run's step, already has a call."""

    call_id: str
    status: str
    """Empty while it is open."""
    key_since_ms: int = 0


class Refused(NamedTuple):
    reason: Literal[
        "moved",
        "fenced",
        "key_conflict",
        "too_late",
        "too_many_calls",
        "too_many_bytes",
        "too_much_stored",
        "too_many_labels",
    ]
    about: str = ""
    """The conflicting call, or the setting that is exceeded."""
    ms: int = 0
    """For `too_late`, Redis's clock. For `too_much_stored`, how long to wait."""


Submitted = Stored | Existing | Refused

_OPEN = Stored()
_NO_CLIENT = "\0" * 4


def judged_on(view: str = "", cached: bool = False, client: str = "") -> str:
    """The stamp of the view that a call was judged on, and the address of the member that it was judged for."""
    return f"{view}\0{'1' if cached else ''}\0{client or _NO_CLIENT}\0"


async def submit(
    on: Runner,
    partition: int,
    call: CallRecord,
    judgement: Judgement,
    schema: bytes,
    arguments: bytes,
    view: str,
) -> Submitted:
    record, payload = write_call(call, judgement, schema, arguments)
    reply = await on.run(_SUBMIT, partition, call["id"], record, payload, view)
    if reply == b"accepted":
        return _OPEN
    answer, *rest = reply
    if answer == b"ended":
        return Stored(*rest)
    if answer == b"existing":
        return Existing(rest[0].decode(), rest[1].decode(), *rest[2:])
    return Refused(answer.decode(), *(each.decode() for each in rest[:1]), *rest[1:])


async def review(
    on: Runner,
    partition: int,
    call_id: str,
    approvals: str,
    judgement: Judgement,
    judged: str = "",
    *,
    claiming: bool = False,
) -> None:
    """`judged` is the client instance that the judgement was made for, if any."""
    go_on_to = "" if claiming else judged
    await on.run(_REVIEW, partition, call_id, approvals, orjson.dumps(judgement), go_on_to, judged)


class Open(NamedTuple):
    progress: bytes
    approval_id: str
    has_no_client: bool
    state: str


class Large(NamedTuple):
    """A script's answer in place of a large value, which must be read in its session's turn."""

    session: str
    size: int


async def wait(
    on: Runner, partition: int, call_id: str, within: str, process: str
) -> bytes | Large | Open | None:
    """The outcome, or None if there is no such call."""
    match await on.run(_WAIT, partition, call_id, within, process):
        case [b"ended", bytes(outcome)]:
            return outcome
        case [b"large", session, size]:
            return Large(session.decode(), size)
        case [b"open", progress, approval_id, has_no_client, state]:
            return Open(progress, approval_id.decode(), bool(has_no_client), state.decode())
    return None


class Cancellation(NamedTuple):
    answer: Literal["cancelled", "requested", "ended", "unknown_call"]
    outcome: bytes = b""


async def cancel(
    on: Runner, partition: int, call_id: str, *, by: str, within: str = "", key: str = "", request: str = ""
) -> Cancellation:
    answer, *outcome = await on.run(_CANCEL, partition, call_id, within, by, key, request)
    return Cancellation(answer.decode(), *outcome)


class Read(NamedTuple):
    call_id: str
    session: str
    outcome_bytes: int


async def mark_read(on: Runner, partition: int, reads: Sequence[Read]) -> None:
    await on.run(_MARK_READ, partition, *(part for read in reads for part in read))


async def read_thread_grants(
    on: Runner, partition: int, session: str, thread: str | None
) -> list[ThreadGrantRecord]:
    """Those in force in a thread, or with None in all the session's, oldest first."""
    found = await on.run(_READ_THREAD_GRANTS, partition, session, *([] if thread is None else [thread]))
    return [orjson.loads(each) for each in found]


class NewLabels(TypedDict, total=False):
    session: Required[str]
    labels: Required[str]
    """With spaces between. There is only one with `everywhere` or `most`."""
    source: Required[dict[str, str]]
    by: Required[str]
    thread: str
    everywhere: Literal[True]
    in_run: str
    """The run whose model is given what they are about."""
    most: int
    """Refuse a new label, other than `untrusted`, if the session has so many or has stored too much."""
    user: str
    """Whose erasure must find the session."""


async def label(on: Runner, partition: int, new: NewLabels) -> list[tuple[str, str]] | Refused:
    """The session's name and its stored labels, and then a named thread's."""
    answer, *stored = await on.run(_LABEL, partition, orjson.dumps(new))
    if answer != b"labelled":
        return Refused(answer.decode(), *(each.decode() for each in stored[:1]), *stored[1:])
    parts = stored[0].decode().split("\t")
    return list(zip(parts[::2], parts[1::2], strict=True))


async def read_user_messages(on: Runner, partition: int, chat: str, user: str, most_bytes: int) -> list[str]:
    """Oldest first."""
    found = await on.run(_READ_USER_MESSAGES, partition, chat, user, most_bytes)
    return [orjson.loads(each)["text"] for each in reversed(found)]
