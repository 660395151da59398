"""Messages, runs and the feed."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, Required, TypedDict, cast

import orjson

from farcall.model.threads import chat_name
from farcall.store.redis.connections import Argument
from farcall.store.scripts import Runner, Script

_SEND_MESSAGE = Script(__name__, "send_message", creates=True)
_SET_CONTEXT = Script(__name__, "set_context")
_CANCEL_RUN = Script(__name__, "cancel_run")
_READ_STEP = Script(__name__, "read_step")
_READ_FEED = Script(__name__, "read_feed")
_READ_MESSAGES = Script(__name__, "read_messages")
_READ_THREADS = Script(__name__, "read_threads")
_SET_TITLE = Script(__name__, "set_title")
_DELETE_THREAD = Script(__name__, "delete_thread")
_DRAIN_WAKEUPS = Script(__name__, "drain_wakeups")
_TAKE_RUN = Script(__name__, "take_run")
_WRITE_RUN = Script(__name__, "write_run")

Write = Literal[
    "renew",
    "trim",
    "text",
    "reasoning",
    "tool",
    "note",
    "discard",
    "open_step",
    "tokens",
    "keep",
    "announce",
    "close_step",
    "close_staged_step",
    "park",
    "release",
    "complete",
    "finish",
]
Cancellation = Literal["requested", "withdrew_approval", "unknown_run"]
StreamEntry = tuple[bytes, bytes]
"""Its id, and its JSON."""


class NewMessage(TypedDict, total=False):
    """A field with no value is left out: null is truthy in Lua."""

    run_id: Required[str]
    session: Required[str]
    thread: str
    user: Required[str]
    agent: str
    key: str
    request: str
    """With `key`: the digest of what was asked, to tell a repeat from a conflict."""
    interrupt: Literal[True]
    client: str
    message_id: str
    opening: str
    """The thread's title, if this is its first message."""
    files: list[dict[str, Any]]
    """Their parts. If absent, those of the message that it replaces."""
    replaces: str
    regenerate: Literal[True]
    """Send again the user's message of the turn of `replaces`, or of the last turn."""


class Sent(NamedTuple):
    answer: Literal[
        "accepted",
        "key_conflict",
        "unknown_agent",
        "unknown_message",
        "too_old",
        "id_taken",
        "too_many_runs",
        "too_many_threads",
        "too_much_stored",
    ]
    names: list[str]
    """What follows the answer in the script's reply."""


async def send_message(
    on: Runner, new: NewMessage, text: bytes, context: bytes, files: Sequence[bytes], *, lost: bool
) -> Sent:
    inputs = (orjson.dumps(new), text, context, "1" if lost else "", *files)
    reply = await on.run(_SEND_MESSAGE, on.layout.partition(new["session"]), *inputs)
    answer, *names = (each.decode() for each in reply)
    return Sent(answer, names)


async def set_context(on: Runner, session: str, run_id: str, user: str, context: bytes) -> None:
    await on.run(_SET_CONTEXT, on.layout.partition(session), run_id, session, user, context)


async def cancel_run(on: Runner, session: str, run_id: str, by: str) -> Cancellation:
    answer = await on.run(_CANCEL_RUN, on.layout.partition(session), run_id, session, by)
    return cast(Cancellation, answer.decode())


async def read_step(on: Runner, session: str, run_id: str) -> list[bytes]:
    return list(await on.run(_READ_STEP, on.layout.partition(session), run_id, session))


class StoredSnapshot(NamedTuple):
    cursor: bytes
    newest: list[StreamEntry]
    more: int
    runs: list[bytes]
    draft: bytes


async def read_feed(
    on: Runner, session: str, thread: str, after: str, limit: int
) -> list[StreamEntry] | StoredSnapshot:
    partition = on.layout.partition(session)
    answer, *rest = await on.run(_READ_FEED, partition, chat_name(session, thread), after, limit)
    return StoredSnapshot(*rest) if answer == b"snapshot" else list(rest[0])


class StoredPage(NamedTuple):
    entries: list[StreamEntry]
    more: int
    draft: bytes


async def read_messages(
    on: Runner, session: str, thread: str, which: Literal["after", "before", "one"], start: str, limit: int
) -> StoredPage:
    inputs = (chat_name(session, thread), which, start, limit)
    return StoredPage(*await on.run(_READ_MESSAGES, on.layout.partition(session), *inputs))


class StoredThreads(NamedTuple):
    threads: list[bytes]
    cursor: bytes
    more: int


async def read_threads(on: Runner, session: str, before: str, limit: int) -> StoredThreads:
    return StoredThreads(*await on.run(_READ_THREADS, on.layout.partition(session), session, before, limit))


async def set_title(on: Runner, session: str, thread: str, title: str) -> bool:
    """False if there is no such thread."""
    answer = await on.run(_SET_TITLE, on.layout.partition(session), session, thread, title)
    return bool(answer == b"set")


async def delete_thread(on: Runner, session: str, thread: str, by: str, deleted_ms: bytes = b"") -> bytes:
    """Returns when it was deleted."""
    return bytes(await on.run(_DELETE_THREAD, on.layout.partition(session), session, thread, by, deleted_ms))


async def drain_wakeups(
    on: Runner,
    partition: int,
    process: str,
    limit: int,
    share: int,
    barred: Iterable[str],
    agents: Iterable[str],
) -> list[str]:
    due = await on.run(_DRAIN_WAKEUPS, partition, process, limit, share, " ".join(barred), *agents)
    return [each.decode() for each in due]


class Taken(NamedTuple):
    run: bytes
    context: bytes
    step: list[bytes]
    """Its fields and values."""
    history_length: int
    lease_ms: int
    effects: list[bytes]


async def take_run(
    on: Runner, partition: int, run_id: str, token: str, process: str, alive: str
) -> Taken | None:
    answer, *rest = await on.run(_TAKE_RUN, partition, run_id, token, process, alive)
    return Taken(*rest) if answer == b"taken" else None


async def write_run(
    on: Runner,
    partition: int,
    run_id: str,
    token: str,
    number: int,
    answered: int,
    write: Write,
    *inputs: Argument,
) -> bool:
    """False once this worker no longer has the lease."""
    return bool(
        await on.run(_WRITE_RUN, partition, run_id, token, number, answered, write, *inputs) == b"written"
    )
