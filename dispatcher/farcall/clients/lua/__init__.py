"""A call, from the side of the client that runs it; and that client's arrival and departure."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, cast

import orjson

from farcall.budgets.lua import Ledgers, Unpaid
from farcall.calls.lua import Large
from farcall.calls.results import Ending
from farcall.model.outcome import Progress
from farcall.store.scripts import Runner, Script

_ATTACH = Script(__name__, "attach")
_DESCRIBE = Script(__name__, "describe")
_DETACH = Script(__name__, "detach")
_CLAIM = Script(__name__, "claim")
_CONFIRM = Script(__name__, "confirm")
_INSPECT = Script(__name__, "inspect")
_PROGRESS = Script(__name__, "progress")
_FINISH = Script(__name__, "finish")
_INTERRUPT = Script(__name__, "interrupt")
_KEEP_REQUEST_CLIENT = Script(__name__, "keep_request_client")

Verdict = Literal["accepted", "duplicate", "late", "held", "stale_claim", "unknown_call"]


class Place(NamedTuple):
    """Identifies a client instance."""

    partition: int
    group: str
    instance: str


class Attached(NamedTuple):
    client_id: str
    since: str
    open_calls: int


class CheckTools(NamedTuple):
    session_tools: int


async def attach(
    on: Runner,
    at: Place,
    me: Mapping[str, object],
    facts: bytes,
    since: str,
    tools: Mapping[str, tuple[str, bytes]],
) -> Attached | CheckTools | Literal["replaced", "too_many_clients", "too_much_stored"]:
    stored = orjson.dumps({**me, "group": at.group, "instance": at.instance})
    declared = (part for name, tool in tools.items() for part in (name, *tool))
    answer, *rest = await on.run(_ATTACH, at.partition, stored, facts, since, *declared)
    if answer == b"attached":
        return Attached(rest[0].decode(), rest[1].decode(), rest[2])
    return CheckTools(*rest) if rest else cast(Any, answer.decode())


async def describe(on: Runner, at: Place, connection: str, facts: bytes, digest: str, focused: bool) -> bool:
    """False if Redis no longer has this connection as the client's."""
    return bool(
        await on.run(_DESCRIBE, *at, connection, facts, digest, "1" if focused else "") == b"accepted"
    )


async def detach(on: Runner, at: Place, connection: str) -> None:
    await on.run(_DETACH, *at, connection)


class Start(NamedTuple):
    order: bytes
    durability: bytes
    asked: int = 0
    """1 if the call waited for a person."""
    started_ms: int = 0
    ledgers: Ledgers = ()


async def claim(
    on: Runner, at: Place, call_id: str, nonce: str, ticket: int | str, has_turn: bool
) -> Start | Unpaid | Large | str:
    """A refusal is `moved`, or the reason that the client is given."""
    inputs = (call_id, at.group, at.instance, nonce, ticket, "1" if has_turn else "")
    answer, *rest = await on.run(_CLAIM, at.partition, *inputs)
    if answer == b"large":
        return Large(rest[0].decode(), rest[1])
    if answer == b"start":
        return Start(*rest)
    return Unpaid(*rest) if answer == b"unpaid" else str((rest or [answer])[0].decode())


async def confirm(on: Runner, at: Place, call_id: str, nonce: str) -> bytes | None:
    return cast(bytes | None, await on.run(_CONFIRM, at.partition, call_id, at.instance, nonce))


class ToReview(NamedTuple):
    """A call that the client could take, and all that it is judged on."""

    record: bytes
    payload: bytes
    policy_stamp: bytes
    labels: bytes
    thread_labels: bytes
    client: list[bytes]
    """The fields and values of its key."""
    tool: tuple[bytes, bytes]
    """The client's fingerprint and declaration."""
    consents_stamp: bytes
    consents: bytes
    approvals: list[bytes]


async def inspect(on: Runner, at: Place, call_id: str, has_turn: bool) -> Start | ToReview | Large | None:
    answer, *rest = await on.run(
        _INSPECT, at.partition, call_id, at.group, at.instance, "1" if has_turn else ""
    )
    if answer == b"large":
        return Large(rest[0].decode(), rest[1])
    return Start(*rest) if answer == b"start" else ToReview(*rest) if answer == b"review" else None


async def progress(on: Runner, at: Place, call_id: str, nonce: str, report: Progress) -> None:
    await on.run(_PROGRESS, at.partition, call_id, at.group, nonce, orjson.dumps(report))


class SchemaToCheck(NamedTuple):
    digest: bytes
    schema: bytes


class Staged(NamedTuple):
    """Stands for a large result. Until its outcome is staged, the name is empty and the size is the result's."""

    name: str
    size: int


class Template(NamedTuple):
    """An outcome with a NUL for its result and one for its attachments. Empty if the script needs the result itself."""

    kind: Literal["list", "string"]
    text: bytes


async def finish(
    on: Runner, at: Place, call_id: str, nonce: str, checked: str, ending: Ending, large: Staged | None = None
) -> Verdict | SchemaToCheck | Template:
    staged = f"{large.name} {large.size}" if large else ""
    answer = await on.run(
        _FINISH, at.partition, call_id, at.group, at.instance, nonce, checked, *ending, staged
    )
    if isinstance(answer, bytes):
        return cast(Verdict, answer.decode())
    if answer[0] == b"stage":
        return Template(answer[1].decode(), answer[2])
    return SchemaToCheck(*answer)


async def interrupt(on: Runner, at: Place, call_id: str, nonce: str) -> Verdict:
    return cast(
        Verdict, (await on.run(_INTERRUPT, at.partition, call_id, at.group, at.instance, nonce)).decode()
    )


async def keep_request_client(
    on: Runner, session: str, client_id: str, record: str = "", lifetime_ms: int = 0, user: str = ""
) -> bytes | None:
    """With no `record`, read the one that is kept."""
    inputs = (session, client_id, record, lifetime_ms, user)
    return cast(bytes | None, await on.run(_KEEP_REQUEST_CLIENT, on.layout.partition(session), *inputs))
