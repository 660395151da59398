"""HTTP routes for an approver who is elsewhere: what they can answer in any session, and what became of it.

A request that waits reads Redis again each second. Notifications are by session, and an inbox spans a tenant.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from farcall import Approval, FarcallError
from farcall.backend.approvers import ApprovalRecord, Scan, Standing
from farcall_common.tasks import running
from farcall_gateway._services import Services
from farcall_gateway.auth.access import Access
from farcall_gateway.auth.approvers import approver_of
from farcall_gateway.auth.identity import Forbidden, Identity, payer
from farcall_gateway.http.errors import ERRORS
from farcall_gateway.http.requests import Admitted, Shared, Who, hang_up

router = APIRouter(prefix="/v1/approvals", tags=["approvals"], responses=ERRORS)

_RECHECK_SECONDS = 1.0
_BYTES_PER_FRAME = 16 * 1024
_UNCHANGED: dict[int | str, dict[str, Any]] = {204: {"description": "It still has that `version`."}}
_NO_STORE = {"cache-control": "no-store"}

Version = Annotated[str | None, Query(max_length=64, description="Of the answer that you already have.")]
Wait = Annotated[float, Query(ge=0, le=300, description="Seconds to wait for another `version`.")]
Versioned = TypeVar("Versioned", Scan, Standing)


class UnknownApproval(FarcallError):
    code = "unknown_approval"

    def __init__(self) -> None:
        super().__init__("There is no such approval for this token, or it is erased or past retention.")


class Viewer(BaseModel):
    """What the token says."""

    user: str
    roles: list[str]
    tenant: str | None
    session: str | None
    approval: str | None


class Inbox(BaseModel):
    approvals: list[Approval]
    cursor: str | None = Field(description="Pass it to read on. Null at the end.")
    more: bool = Field(description="Whether to read on. Even an empty page may have more after it.")
    version: str
    viewer: Viewer


class ApprovalReport(Standing):
    approval: Approval | None = Field(description="Only while it is open.")


@router.get("", response_model=Inbox, responses=_UNCHANGED)
async def read_inbox(
    who: Who,
    access: Admitted,
    services: Shared,
    request: Request,
    cursor: str | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    version: Version = None,
    wait: Wait = 0,
) -> Response:
    """The open approvals that this token can answer, oldest first."""
    approver, backend = approver_of(who), services.backend

    async def scan() -> Scan:
        if who.approval is not None:
            return Scan.of(await _visible(access, who.approval))
        found = await backend.approvals.scan(backend.within(who.session), approver, cursor, limit)
        services.limits.allowances.charge(payer(who), found.cost)
        return found

    if (changed := await _await_change(services, access, request, scan, version, wait)) is None:
        return Response(status_code=204, headers=_NO_STORE)
    approvals, cursor = await backend.approvals.page(changed)
    viewer = Viewer(
        user=who.user, roles=list(who.roles), tenant=who.tenant, session=who.session, approval=who.approval
    )
    inbox = Inbox(
        approvals=approvals, cursor=cursor, more=cursor is not None, version=changed.version, viewer=viewer
    )
    return _json(services, who, inbox)


@router.get("/{approval_id}", response_model=ApprovalReport, responses=_UNCHANGED)
async def read_approval(
    approval_id: str,
    who: Who,
    access: Admitted,
    services: Shared,
    request: Request,
    version: Version = None,
    wait: Wait = 0,
) -> Response:
    """An approval, or once it has closed, who decided and how its call stands. Never the call's result."""

    async def read() -> Standing:
        record = await _visible(access, approval_id)
        if not (record and (standing := await services.backend.approvals.standing(record))):
            raise UnknownApproval
        return standing

    if (changed := await _await_change(services, access, request, read, version, wait)) is None:
        return Response(status_code=204, headers=_NO_STORE)
    approval = await services.backend.approval(approval_id) if changed.state == "open" else None
    return _json(services, who, ApprovalReport(**dict(changed), approval=approval))


async def _visible(access: Access, approval_id: str) -> ApprovalRecord | None:
    """Whoever was sent a link is told why they cannot answer. Anyone else learns nothing."""
    who = access.identity
    approver = approver_of(who, approval_id)
    record = await access.reach(approval_id)
    if record and who.approval is not None and (obstacle := approver.obstacle(record)):
        raise Forbidden(obstacle)
    return record if record and approver.sees(record) else None


async def _await_change(
    services: Services,
    access: Access,
    request: Request,
    read: Callable[[], Awaitable[Versioned]],
    version: str | None,
    wait: float,
) -> Versioned | None:
    """The first read with another version. None only straight after a read that still had this one."""
    clock = asyncio.get_running_loop().time
    deadline, found = clock() + wait, await read()
    async with running(services.draining.wait()) as draining, running(hang_up(request.receive)) as hung_up:
        while found.version == version:
            if (left := deadline - clock()) <= 0 or draining.done() or hung_up.done():
                return None
            ends: list[asyncio.Future[Any]] = [draining, hung_up, access.ended]
            await asyncio.wait(ends, timeout=min(left, _RECHECK_SECONDS), return_when=asyncio.FIRST_COMPLETED)
            await access.verify()
            services.limits.admit(payer(access.identity))
            found = await read()
    return found


def _json(services: Services, who: Identity, answer: BaseModel) -> Response:
    body = answer.model_dump_json().encode()
    services.limits.allowances.charge(payer(who), len(body) // _BYTES_PER_FRAME)
    return Response(body, headers=_NO_STORE, media_type="application/json")
