"""HTTP routes for an operator. The console uses these and no others.

A token that names a tenant or a session sees and changes only that one. One with neither is the deployment's
operator's. Its lists cover every tenant, and the sessions and users that it names are those of `?tenant=`.
"""

from dataclasses import replace
from typing import Annotated, Literal

import orjson
from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import BaseModel, Field

from farcall import BudgetPage, Decision, Event
from farcall.backend.ops import (
    CallReport,
    CallSummary,
    Processes,
    RunSummary,
    Search,
    Session,
    ThreadSummary,
    WebhookStatus,
)
from farcall.backend.support import REASONS
from farcall_gateway._services import Services
from farcall_gateway.auth.identity import Forbidden, require, require_deployment, require_within
from farcall_gateway.http.approval_routes import Approvals, NewAnswer, take_answer
from farcall_gateway.http.call_routes import Cancellation
from farcall_gateway.http.errors import ERRORS
from farcall_gateway.http.requests import Admitted, Shared, StrictBody, Who, read_model, takes

_RECENT_SECONDS = 900
_RECENT_PER_PARTITION = 1000
_EVENT_FIELDS = [name for name in Event.__dataclass_fields__ if name not in ("arguments", "result")]

Limit = Annotated[int, Query(ge=1, le=1000)]
Name = Annotated[str | None, Query(max_length=256)]
Names = Annotated[tuple[str, ...], Query(max_length=32)]
Cursor = Annotated[str | None, Query(max_length=256, description="The last page's.")]


async def _may_read(who: Who) -> None:
    require(who, "ops:read")


async def _may_write(who: Who) -> None:
    require(who, "ops:write")


async def _chosen(
    who: Who,
    services: Shared,
    tenant: Annotated[
        str | None, Query(description="Only the deployment's operator may name another's.")
    ] = None,
) -> Services:
    if tenant in (None, who.tenant):
        return services
    require_deployment(who)
    return services.of(tenant)


Chosen = Annotated[Services, Depends(_chosen)]
"""Bound to the token's tenant, or to the one that the deployment's operator names."""


async def _sought(
    q: Annotated[
        str | None,
        Query(max_length=256, description="A call's id, or a session, user, tool, rule, caller or reason."),
    ] = None,
    session: Name = None,
    user: Name = None,
    tool: Name = None,
    rule: Name = None,
    state: Names = (),
) -> Search:
    return Search(text=q, session=session or None, user=user, tool=tool, rule=rule, states=state)


Sought = Annotated[Search, Depends(_sought)]

MAY_READ, MAY_WRITE = [Depends(_may_read)], [Depends(_may_write)]
_reading = APIRouter(dependencies=MAY_READ)
_writing = APIRouter(dependencies=MAY_WRITE)


class Operator(BaseModel):
    user: str
    tenant: str | None
    session: str | None
    scopes: list[str]
    roles: list[str]
    namespace: str | None
    """Not told to a tenant."""
    reasons: dict[str, str]
    """What each reason code of an outcome means."""


class Pulse(BaseModel):
    now_ms: int
    last_loss_ms: int
    approvals: int


class Paged(BaseModel):
    cursor: str | None = Field(description="Pass it for the next page. Null on the last.")


class Counted(Paged):
    total: int = Field(description="How many match, on all pages.")


class OpenCalls(Counted):
    calls: list[CallSummary]


class OpenRuns(Counted):
    runs: list[RunSummary]


class OpenApprovals(Approvals, Counted):
    pass


class Sessions(Counted):
    sessions: list[Session]


class SessionThreads(Paged):
    threads: list[ThreadSummary]


class Events(BaseModel):
    events: list[dict[str, str | int]]
    cursor: str
    gap: bool
    more: bool
    """Whether to read on at once. For one tenant or session, even an empty page may have more after it."""
    since_ms: int | None
    """With no cursor given, when the events begin."""
    now_ms: int


class FoundEvents(Paged):
    events: list[dict[str, str | int]]
    now_ms: int = Field(description="When the search began.")


class Revocation(StrictBody):
    """Give one of the two."""

    user: str | None = None
    session: str | None = None


class Erasure(BaseModel):
    erased_calls: int


@_reading.get("/me", include_in_schema=False)
async def operator(who: Who, services: Chosen) -> Operator:
    return Operator(
        user=who.user,
        tenant=who.tenant,
        session=who.session,
        scopes=list(who.scopes),
        roles=list(who.roles),
        namespace=None if who.tenant else services.dispatcher.settings.namespace,
        reasons={reason: meaning for reason, (_, meaning) in REASONS.items()},
    )


@_reading.get("/pulse", include_in_schema=False)
async def pulse(who: Who, services: Chosen) -> Pulse:
    """It is answered only once every partition that the token sees has answered."""
    ops = services.backend.ops
    approvals = await ops.count_approvals(who.session)
    return Pulse(now_ms=await ops.now_ms(), last_loss_ms=ops.last_loss_ms(), approvals=approvals)


@_reading.get("/events", response_model=Events)
async def read_events(
    who: Who, services: Chosen, cursor: str | None = None, limit: Annotated[int, Query(ge=1, le=5000)] = 1000
) -> Response:
    """The events after `cursor`, or else recent ones. Empty fields, arguments and results are left out."""
    ops = services.backend.ops
    start = cursor or await ops.recent_cursor(_RECENT_SECONDS, _RECENT_PER_PARTITION)
    page = await ops.events(start, limit, who.session)
    body = {
        "events": _brief(page.events),
        "cursor": page.cursor,
        "gap": page.gap and bool(cursor),
        "more": page.more,
        "since_ms": None if cursor else int(start.partition("-")[0]),
        "now_ms": await ops.now_ms(),
    }
    return Response(orjson.dumps(body), media_type="application/json")


@_reading.get("/events/search")
async def search_events(
    who: Who,
    services: Chosen,
    search: Sought,
    types: Annotated[tuple[str, ...], Query(alias="type", max_length=32)] = (),
    since_ms: Annotated[int, Query(ge=0, le=10**15)] = 0,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> FoundEvents:
    """Matching events, newest first. A page may be short or empty, and have more after it.

    The `call_ended` of an `unknown` call has `late`, if its handler has reported a status since.
    """
    ops = services.backend.ops
    now_ms = await ops.now_ms()
    found = await ops.search_events(replace(search, types=types), cursor, limit, who.session, since_ms)
    events, late = _brief(found.events), await ops.late_statuses(found.events)
    for event in events:
        if event["type"] == "call_ended" and (status := late.get(str(event["call_id"]))):
            event["late"] = status
    return FoundEvents(events=events, cursor=found.cursor, now_ms=now_ms)


def _brief(events: list[Event]) -> list[dict[str, str | int]]:
    return [{name: value for name in _EVENT_FIELDS if (value := getattr(each, name))} for each in events]


@_reading.get("/calls")
async def list_open_calls(
    who: Who, services: Chosen, search: Sought, cursor: Cursor = None, limit: Limit = 200
) -> OpenCalls:
    """Open calls, oldest first, each with why it waits."""
    page = await services.backend.ops.open_calls(search, cursor, limit, who.session)
    return OpenCalls(calls=page.items, cursor=page.cursor, total=page.total)


@_reading.get("/calls/{call_id}")
async def explain_call(call_id: str, who: Who, services: Chosen) -> CallReport:
    report = await services.backend.ops.report(call_id, who.session)
    return report.without_payloads()


@_reading.get("/runs")
async def list_open_runs(
    who: Who, services: Chosen, search: Sought, cursor: Cursor = None, limit: Limit = 200
) -> OpenRuns:
    """Open runs, oldest first, each with why it waits. Its agent counts as a run's caller."""
    page = await services.backend.ops.open_runs(search, cursor, limit, who.session)
    return OpenRuns(runs=page.items, cursor=page.cursor, total=page.total)


@_reading.get("/sessions")
async def list_sessions(
    who: Who, services: Chosen, q: Name = None, cursor: Cursor = None, limit: Limit = 200
) -> Sessions:
    """Those with a client, an open call or an open run, and with `q` in their id.

    A whole id also finds an idle session, and a user's id finds that user's.
    """
    ops = services.backend.ops
    if who.session:
        own = await ops.session(who.session)
        found = [own] if not q or q in own.id or q in own.users else []
        return Sessions(sessions=found, cursor=None, total=len(found))
    page = await ops.sessions(q or "", cursor, limit)
    return Sessions(sessions=page.items, cursor=page.cursor, total=page.total)


@_reading.get("/sessions/{session}")
async def show_session(session: str, who: Who, services: Chosen) -> Session:
    require_within(who, session)
    return await services.backend.ops.session(session)


@_reading.get("/sessions/{session}/threads")
async def list_session_threads(
    session: str,
    who: Who,
    services: Chosen,
    cursor: Cursor = None,
    limit: Annotated[int, Query(ge=1, le=100)] = 100,
) -> SessionThreads:
    """The one with the latest message first. Nothing that was said is shown, not even a title."""
    require_within(who, session)
    threads, following = await services.backend.ops.threads(session, cursor, limit)
    return SessionThreads(threads=threads, cursor=following)


@_reading.get("/budgets")
async def list_budgets(
    who: Who,
    services: Chosen,
    by: Literal["session", "user", "tenant"] | None = None,
    owner: Annotated[str | None, Query(description="With `by`, one session's or user's id.")] = None,
    cursor: str | None = None,
    limit: Limit = 200,
) -> BudgetPage:
    """What is used under the rules' limits. A page may be short, and still have a `cursor` for the next."""
    if who.session:
        require_within(who, (owner or who.session) if by in (None, "session") else None)
        by, owner = "session", who.session
    return await services.dispatcher.budgets(by=by, owner=owner, cursor=cursor, limit=limit)


@_reading.get("/processes")
async def list_processes(who: Who, services: Chosen) -> Processes:
    require_deployment(who)
    return await services.backend.ops.processes()


@_reading.get("/webhooks")
async def show_webhooks(who: Who, services: Chosen) -> WebhookStatus:
    """How the deliveries stand, for the whole namespace."""
    require_deployment(who)
    return await services.backend.ops.webhooks()


@_reading.get("/approvals")
async def list_all_approvals(
    who: Who,
    services: Chosen,
    search: Sought,
    cursor: Cursor = None,
    limit: Annotated[int, Query(ge=0, le=200)] = 50,
) -> OpenApprovals:
    """Open approvals, that of the oldest call first. With `limit=0`, only how many there are."""
    page = await services.backend.ops.approvals(search, cursor, limit or 1, who.session)
    return OpenApprovals(
        approvals=page.items[:limit], cursor=page.cursor if limit else None, total=page.total
    )


@_writing.post("/calls/{call_id}/cancel")
async def cancel_any_call(call_id: str, who: Who, services: Chosen) -> Cancellation:
    return Cancellation(cancelled=await services.backend.ops.cancel(call_id, who.user, who.session))


@_writing.post("/sessions/{session}/runs/{run_id}/cancel", status_code=204)
async def cancel_any_run(session: str, run_id: str, who: Who, services: Chosen) -> None:
    """Stop a run, and cancel its open calls."""
    require_within(who, session)
    await services.dispatcher.chat.cancel(session, run_id, by=who.user)


@_writing.post(
    "/approvals/{approval_id}", responses={409: {"model": Decision}}, openapi_extra=takes(NewAnswer)
)
async def decide_any(
    approval_id: str, access: Admitted, services: Chosen, request: Request, response: Response
) -> Decision:
    """Answer an approval. It needs `approve` too, and a token of the approval's own tenant."""
    if services.dispatcher.tenant_id != access.identity.tenant:
        raise Forbidden("Only a tenant's own people answer its approvals.")
    decision = await take_answer(services, access, request, approval_id, access.identity.session)
    response.status_code = 200 if decision else 409
    return decision


@_writing.post("/sessions/{session}/disconnect", status_code=204)
async def disconnect_session(session: str, who: Who, services: Chosen) -> None:
    """End the session's open calls and runs, send its clients away, and revoke its tokens."""
    require_within(who, session)
    await services.dispatcher.disconnect(session, by=who.user)


@_writing.post("/revoke-tokens", status_code=204, openapi_extra=takes(Revocation))
async def revoke_tokens(who: Who, services: Chosen, request: Request) -> None:
    """Refuse all tokens issued so far for a user or a session, and end their connections and requests."""
    asked = await read_model(request, Revocation)
    require_within(who, asked.session)  # A user's tokens are for any session.
    await services.dispatcher.revoke_tokens(user=asked.user, session=asked.session, by=who.user)


@_writing.delete("/sessions/{session}")
async def erase_session(session: str, who: Who, services: Chosen) -> Erasure:
    """Disconnect the session, and remove its content."""
    require_within(who, session)
    return Erasure(erased_calls=await services.dispatcher.erase(session, by=who.user))


router = APIRouter(prefix="/v1/ops", tags=["operations"], responses=ERRORS)
router.include_router(_reading)
router.include_router(_writing)
