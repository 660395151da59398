"""Starting, leasing and reading executions."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from farcall.store.redis.connections import Argument
from farcall.store.scripts import Runner, Script

_START = Script(__name__, "start_execution", creates=True)
_READ = Script(__name__, "read_execution")
_PAUSE = Script(__name__, "pause_execution")
_ANSWER = Script(__name__, "answer_execution")
_TAKE = Script(__name__, "take_execution")
_WRITE = Script(__name__, "write_execution")

Write = Literal[
    "renew", "read", "trace", "answer", "unmade", "cache", "service", "wait", "park", "release", "finish"
]


class InRun(NamedTuple):
    """An execution's slot in the open step of a run. The run is woken when the execution ends."""

    run: str = ""
    slot: str = ""
    fence: str = ""


class Started(NamedTuple):
    answer: Literal["accepted", "no_worker", "too_many", "too_much_stored", "fenced"]
    about: str = ""
    """The execution's id, or the setting that is exceeded."""
    wait_ms: int = 0


async def start_execution(
    on: Runner,
    new_id: str,
    session: str,
    script: str,
    *,
    thread: str,
    timeout_ms: int,
    owner: str,
    cached: str,
    user: str,
    place: InRun,
) -> Started:
    inputs = (new_id, session, script, timeout_ms, owner, cached, user, thread, *place)
    reply = await on.run(_START, on.layout.partition(session), *inputs)
    return Started(*(each.decode() for each in reply[:2]), *reply[2:])


async def read_execution(
    on: Runner, session: str, execution_id: str, status: str, message: str, brief: bool
) -> dict[str, bytes]:
    """Empty if the session has no such execution."""
    inputs = (execution_id, session, status, message, "1" if brief else "")
    pairs = await on.run(_READ, on.layout.partition(session), *inputs)
    return {name.decode(): value for name, value in zip(pairs[::2], pairs[1::2], strict=True)}


async def pause_execution(
    on: Runner, session: str, execution_id: str, pause: str, questions: Sequence[str]
) -> list[str]:
    won = await on.run(_PAUSE, on.layout.partition(session), execution_id, pause, *questions)
    return [each.decode() for each in won]


async def answer_execution(on: Runner, session: str, execution_id: str, number: str, answer: bytes) -> None:
    await on.run(_ANSWER, on.layout.partition(session), execution_id, number, answer)


class Taken(NamedTuple):
    id: bytes
    script: bytes
    started_ms: bytes
    lease_ms: int
    fields: list[bytes]
    trace: bytes


async def take_execution(
    on: Runner,
    partition: int,
    process: str,
    fence: str,
    barred: Sequence[str] = (),
    served: Sequence[str] = (),
) -> Taken | None:
    reply = await on.run(_TAKE, partition, process, fence, len(barred), *barred, *served)
    return Taken(*reply) if reply else None


class Leased(NamedTuple):
    now_ms: int
    entries: list[bytes]
    journal_length: int


async def write_execution(
    on: Runner, partition: int, execution_id: str, fence: str, seen: int, write: Write, *inputs: Argument
) -> Leased | None:
    """None once this worker no longer has the lease."""
    answer, *rest = await on.run(_WRITE, partition, execution_id, fence, seen, write, *inputs)
    return Leased(int(rest[0]), *rest[1:]) if answer == b"held" else None
