"""HTTP routes for an agent in any language: list tools, call, wait and cancel."""

import asyncio
from dataclasses import asdict, replace
from typing import Annotated, Any, Literal

import orjson
from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from farcall import (
    Consent,
    Effect,
    FarcallError,
    InvalidRequest,
    Outcome,
    OutcomeGone,
    Progress,
    Receipt,
    Started,
    Status,
    UnknownCall,
)
from farcall.backend.clients import StillOpen, WireAttachment, failed_wait
from farcall.backend.support import BadValue
from farcall.backend.tools import Bridge
from farcall_common.tasks import running
from farcall_gateway._services import Services
from farcall_gateway.auth.access import Access
from farcall_gateway.auth.identity import payer, require
from farcall_gateway.http.errors import ERRORS
from farcall_gateway.http.requests import (
    Shared,
    StrictBody,
    Who,
    call_body_bytes,
    call_body_values,
    hang_up,
    read_model,
    takes,
)

router = APIRouter(prefix="/v1/sessions/{session}", tags=["calls"], responses=ERRORS)

_LONGEST_WAIT = 300
_TRANSIT = 30
"""Seconds for which a request may have been on its way, or have waited for Redis."""

WaitingFor = Literal["approval", "client", "result"]
_WAITING_FOR: dict[str, WaitingFor] = {
    "awaiting_approval": "approval",
    "queued": "client",
    "running": "result",
}


class NewCall(StrictBody):
    tool: str
    arguments: Any = Field(default=None, description="An object, or the text that a model wrote.")
    key: str | None = Field(default=None, description="Makes it safe to repeat. Or send `Idempotency-Key`.")
    unanswered_for: float | None = Field(
        default=None, ge=0, description="Seconds since this `key` was first sent and got no answer."
    )
    run_timeout: float | None = None
    approval_timeout: float | None = None
    client: str | None = None
    purpose: str | None = None
    thread: str | None = None
    user: str | None = Field(default=None, description="Only this user's clients may run it.")
    user_messages: list[str] | None = Field(
        default=None,
        description="What the user has written in the thread, so that policy can tell what they named.",
    )
    has_read: list[Annotated[str, Field(max_length=256)]] = Field(
        default=[],
        max_length=1000,
        description="The tools whose results are in the conversation. The thread first gets their labels.",
    )
    portable: bool = Field(default=False, description="The names are those of `GET /tools?portable=true`.")
    wait: float = Field(default=30, ge=0, le=_LONGEST_WAIT, description="Seconds to wait for the outcome.")


class CallKey(StrictBody):
    key: str


class NewLabel(StrictBody):
    name: str
    thread: str | None = Field(
        default=None, description="Null for all threads, and empty for the default one."
    )
    source: str = Field(default="", description="For `untrusted`: what approvers are told was read.")


class Labels(BaseModel):
    labels: list[str] = Field(description="The thread's, or else the session's.")


class FoundCall(BaseModel):
    call_id: str | None


class ListedTool(BaseModel):
    name: str
    description: str
    input_schema: dict[str, Any]
    output_schema: dict[str, Any] | None
    effect: Effect | None
    retry_safe: bool
    timeout: float | None
    consent: Consent | None
    runs_on: Literal["client", "host"]
    connected: bool


class Tools(BaseModel):
    tools: list[ListedTool]


class EndedCall(BaseModel):
    call_id: str
    session: str
    tenant: str | None
    tool: str
    status: Status
    started: Started
    reason: str
    message: str
    edited_arguments: dict[str, Any] | None
    result: Any
    attachments: list[WireAttachment]
    receipt: Receipt
    for_model: str


class OpenCall(BaseModel):
    """The call has not ended. Wait again."""

    call_id: str
    status: Literal["open"] = "open"
    waiting_for: WaitingFor | None = Field(
        default=None,
        description="A person's answer, a client to take it, or its handler. Null if the token's access has ended.",
    )
    approval_id: str | None = Field(default=None, description="The open approval or consent request.")
    progress: Progress | None = None


class Cancellation(BaseModel):
    cancelled: bool = Field(
        description="Whether the call is now sure never to start. Its outcome says the rest."
    )


_CALL: dict[int | str, dict[str, Any]] = {200: {"model": EndedCall}, 202: {"model": OpenCall}}


@router.get("/tools")
async def list_tools(session: str, who: Who, services: Shared, portable: bool = False) -> Tools:
    """With `portable`, names, descriptions and input schemas are in the form that every model provider takes."""
    require(who, "call", session)
    tools = await services.dispatcher.tools(session, caller=who.user)
    if portable:
        shown = await Bridge(services.dispatcher, {}).portable(session, tools)
        tools = [
            replace(tool, name=each.name, description=each.description, input_schema=each.schema)
            for tool, each in zip(tools, shown, strict=True)
        ]
    return Tools(tools=[ListedTool(**asdict(tool)) for tool in tools])


@router.post("/calls", responses=_CALL, openapi_extra=takes(NewCall))
async def make_call(session: str, who: Who, services: Shared, request: Request) -> Response:
    """Make a call as the token's `sub`. Closing the request does not cancel it."""
    require(who, "call", session)
    new = await read_model(request, NewCall, call_body_bytes(services), call_body_values(services))
    key = request.headers.get("idempotency-key") if new.key is None else new.key
    if new.unanswered_for is not None:
        if key is None:
            raise InvalidRequest("`unanswered_for` needs a `key`.")
        await services.backend.check_resend(session, key, new.unanswered_for + _TRANSIT)
    if new.has_read:
        await services.backend.label_for_history(session, new.thread, new.has_read, by=who.user)
    tool, arguments = new.tool, new.arguments
    if new.portable:
        try:
            declared, arguments = await Bridge(services.dispatcher, {}).declared(session, tool, arguments)
        except BadValue as problem:
            raise InvalidRequest(str(problem)) from None
        tool = declared or await services.backend.departed_tool(session, tool, key)
    call_id = await services.backend.submit_as(
        who.user,
        session,
        tool,
        arguments,
        key=key,
        run_timeout=new.run_timeout,
        approval_timeout=new.approval_timeout,
        client=new.client,
        purpose=new.purpose,
        thread=new.thread,
        user=new.user,
        user_messages=new.user_messages,
    )
    try:
        return await _answer(services, request, session, call_id, new.wait)
    except UnknownCall:
        raise OutcomeGone(
            "This key's call has ended, and its outcome is past retention.", call_id=call_id
        ) from None


@router.post("/calls/find", openapi_extra=takes(CallKey))
async def find_call(session: str, who: Who, services: Shared, request: Request) -> FoundCall:
    """The call that was made with a key, if any. It never makes one."""
    require(who, "call", session)
    asked = await read_model(request, CallKey)
    return FoundCall(call_id=await services.dispatcher.find(session, asked.key))


@router.post("/labels", openapi_extra=takes(NewLabel))
async def add_label(session: str, who: Who, services: Shared, request: Request) -> Labels:
    """Once it answers, no call starts that was judged without the label. Safe to repeat."""
    require(who, "call", session)
    new = await read_model(request, NewLabel)
    await services.dispatcher.label(session, new.name, thread=new.thread, source=new.source, by=who.user)
    return Labels(labels=await services.dispatcher.labels(session, thread=new.thread))


@router.get("/calls/{call_id}", responses=_CALL)
async def wait_for_call(
    session: str,
    call_id: str,
    who: Who,
    services: Shared,
    request: Request,
    wait: Annotated[float, Query(ge=0, le=_LONGEST_WAIT)] = 0,
) -> Response:
    require(who, "call", session)
    return await _answer(services, request, session, call_id, wait)


@router.post("/calls/{call_id}/cancel")
async def cancel_call(session: str, call_id: str, who: Who, services: Shared) -> Cancellation:
    require(who, "call", session)
    return Cancellation(cancelled=await services.dispatcher.cancel(call_id, session=session, by=who.user))


async def _answer(services: Services, request: Request, session: str, call_id: str, wait: float) -> Response:
    access: Access = request.state.access
    # With no time to wait, the read below is the only one: a large outcome is not read twice.
    outcome = services.dispatcher.wait(call_id, session=session) if wait else asyncio.sleep(0)
    async with (
        running(outcome) as waiting,
        running(services.draining.wait()) as draining,
        # Stop when the caller hangs up: once read, the outcome would no longer be kept for its retry.
        running(hang_up(request.receive)) as hung_up,
    ):
        ends = (waiting, draining, hung_up, access.ended)
        await asyncio.wait(ends, timeout=wait, return_when=asyncio.FIRST_COMPLETED)
        found: Outcome | StillOpen | None
        try:
            found = waiting.result() if waiting.done() else None
            # However short the wait, one read is finished, so that an unknown call is never reported as open.
            if not (found or hung_up.done() or access.ended.done()):
                found = await services.backend.look(session, call_id)
        except FarcallError as error:
            raise failed_wait(error, call_id) from None
    # Let other sessions in between parsing the outcome and encoding it.
    await services.limits.allowances.rest(payer(access.identity))
    try:
        await access.verify()
    except FarcallError:
        # Answer 202, not 401: the call exists, and after a 401 its caller would make it again with a new token.
        found = None
    if isinstance(found, Outcome):
        body = orjson.dumps(found.to_dict() | {"for_model": found.for_model()})
        return Response(body, media_type="application/json")
    answer = OpenCall(call_id=call_id)
    if found:
        answer.waiting_for = _WAITING_FOR[found.state]
        answer.approval_id, answer.progress = found.approval_id, found.progress
    return Response(answer.model_dump_json(), 202, media_type="application/json")
