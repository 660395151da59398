"""HTTP routes for an approver: approvals, grants and remembered consent."""

from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from farcall import Approval, Decision, InvalidRequest, RememberedConsent, ThreadGrant
from farcall.backend.support import split
from farcall_gateway._services import Services
from farcall_gateway.auth.access import Access
from farcall_gateway.auth.approvers import approver_of
from farcall_gateway.auth.identity import Forbidden, require
from farcall_gateway.http.errors import ERRORS
from farcall_gateway.http.requests import (
    Admitted,
    Shared,
    StrictBody,
    Who,
    call_body_bytes,
    call_body_values,
    read_model,
    takes,
)

router = APIRouter(prefix="/v1", tags=["approvals"], responses=ERRORS)

_REFUSED: dict[int | str, dict[str, Any]] = {
    409: {"model": Decision, "description": "Refused: see `reason`."}
}


class NewAnswer(StrictBody):
    approved: bool
    digest: str
    reason: str = ""
    remember: bool = False
    expires_in: float | None = Field(default=None, description="Seconds after which the grant lapses.")
    arguments: dict[str, Any] | None = Field(default=None, description="With a yes: run these instead.")
    for_thread: bool = Field(default=False, description="With a yes: also allow such calls in this thread.")


class Approvals(BaseModel):
    approvals: list[Approval]


class ThreadGrants(BaseModel):
    grants: list[ThreadGrant]


class Consents(BaseModel):
    consents: list[RememberedConsent]


@router.get("/sessions/{session}/approvals")
async def list_approvals(session: str, who: Who, services: Shared) -> Approvals:
    """The open approvals that this person can answer."""
    require(who, "approve", session)
    everyone = await services.dispatcher.approvals(session)
    return Approvals(approvals=[each for each in everyone if each.answerable_by(who.user, tuple(who.roles))])


@router.post(
    "/sessions/{session}/approvals/{approval_id}", responses=_REFUSED, openapi_extra=takes(NewAnswer)
)
async def decide(
    session: str, approval_id: str, access: Admitted, services: Shared, request: Request, response: Response
) -> Decision:
    """Answer an approval, also with a link's or an inbox's token. Safe to repeat."""
    decision = await take_answer(services, access, request, approval_id, session)
    response.status_code = 200 if decision else 409
    return decision


@router.delete("/sessions/{session}/approvals/{approval_id}/grant", responses=_REFUSED)
async def revoke_grant(
    session: str, approval_id: str, who: Who, services: Shared, response: Response
) -> Decision:
    """Take back a yes whose call has not started, or one for a whole thread."""
    require(who, "approve", session)
    decision = await services.dispatcher.revoke_grant(approval_id, by=who.user, session=session)
    response.status_code = 200 if decision else 409
    return decision


@router.get("/sessions/{session}/thread-grants")
async def list_thread_grants(
    session: str, who: Who, services: Shared, thread: str | None = None
) -> ThreadGrants:
    """What is allowed for the rest of a thread, or of each thread, as far as it concerns this person."""
    require(who, "approve", session)
    grants = await services.dispatcher.thread_grants(session, thread=thread)
    return ThreadGrants(grants=[each for each in grants if each.concerns(who.user, tuple(who.roles))])


@router.get("/consents")
async def list_consents(who: Who, services: Shared) -> Consents:
    require(who, "approve")
    return Consents(consents=await services.dispatcher.consents(who.user))


@router.delete("/consents")
async def revoke_consent(who: Who, services: Shared, category: str | None = None) -> Consents:
    """Withdraw one category, or all of them."""
    require(who, "approve")
    await services.dispatcher.revoke_consent(who.user, category)
    return Consents(consents=await services.dispatcher.consents(who.user))


async def take_answer(
    services: Services, access: Access, request: Request, approval_id: str, session: str | None
) -> Decision:
    """Decide an approval of this session, or of any. An answer that is turned away is audited."""
    who = access.identity
    try:
        await _check_reach(access, approval_id, session)
        answer = await read_model(request, NewAnswer, call_body_bytes(services), call_body_values(services))
        if who.approval is not None and (answer.remember or answer.for_thread):
            raise Forbidden("The token is for one approval, so it cannot allow later calls.")
    except Forbidden:
        await services.backend.audit_refusal("forbidden", approval_id, who.user, None)
        raise
    except InvalidRequest:
        await services.backend.audit_refusal("malformed_answer", approval_id, who.user, session)
        raise
    # Not `model_dump`, which would hide a number that `read_float` has flagged.
    return await access.decide(approval_id, **dict(answer))


async def _check_reach(access: Access, approval_id: str, session: str | None) -> None:
    who = access.identity
    if session is None or (who.session is not None and who.approval is None):
        require(who, "approve", session)
        return
    approver = approver_of(who, approval_id, session)
    record = await access.reach(approval_id)
    if not (record and approver.reaches(record) and split(record["session"])[1] == session):
        raise Forbidden("That session has no such approval for this token.")
