"""An operator's routes for a tenant as a whole: its policy, limits, usage and users."""

from dataclasses import replace
from datetime import date
from functools import partial
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Depends, Query, Request
from pydantic import BaseModel, ConfigDict, Field

from farcall import CallRequest, Effect, Explanation, InvalidRequest, TenantLimits, Usage
from farcall.backend.ops import Trial
from farcall.backend.support import BadValue, freeze, read_tenant_policy, whole
from farcall_gateway._limits import CHANGE_FRAMES
from farcall_gateway._services import Services
from farcall_gateway.auth.identity import Forbidden, require_deployment, require_within
from farcall_gateway.http.errors import ERRORS
from farcall_gateway.http.ops_routes import MAY_READ, MAY_WRITE, Chosen, Erasure
from farcall_gateway.http.requests import Admitted, StrictBody, Who, read_model, takes

_POLICY_BODY_BYTES = 128 * 1024
"""Twice what a tenant's policy may have, for comments and escapes."""

# Not in the path, where clients and proxies would change an id such as `a//b` or `..`.
User = Annotated[str, Query(description="The user's id.")]


async def _spans_sessions(who: Who) -> None:
    require_within(who, None)


router = APIRouter(
    prefix="/v1/ops", tags=["operations"], responses=ERRORS, dependencies=[Depends(_spans_sessions)]
)


class PolicyInForce(BaseModel):
    version: int | None = None
    policy: dict[str, Any] | None = None
    rule_ids: tuple[str, ...] = ()


class NewPolicy(StrictBody):
    policy: dict[str, Any] | str = Field(description="An object, or the text of a YAML or JSON file.")
    replaces: int = Field(ge=0, lt=2**53, description="The version in force, or 0 if there is none.")


class AppliedPolicy(BaseModel):
    version: int


class PastPolicy(BaseModel):
    version: int
    by: str
    at_ms: int
    policy: dict[str, Any]


class PolicyHistory(BaseModel):
    versions: list[PastPolicy]


class TrialCall(BaseModel):
    model_config = ConfigDict(extra="forbid")

    tool: str = Field(min_length=1, max_length=256)
    arguments: dict[str, Any] | str = Field(default={}, description="An object, or its JSON.")
    session: str = Field(
        default="",
        description="Its labels count, and its client gives the effect, user, roles and context that are not given.",
    )
    thread: str = Field(default="", max_length=128)
    caller: str = Field(default="agent", max_length=256)
    effect: Effect | None = Field(default=None, description="As a client declares it. The catalogue wins.")
    purpose: str | None = Field(default=None, max_length=2000)
    user: str | None = Field(default=None, max_length=256)
    roles: tuple[str, ...] = Field(default=(), max_length=100)
    labels: tuple[str, ...] = Field(default=(), max_length=100)
    user_messages: tuple[str, ...] = Field(default=(), max_length=100, description="What the user wrote.")


class Usages(BaseModel):
    usage: list[Usage]


class UserSessions(BaseModel):
    sessions: list[str]


def _require_named(services: Services) -> None:
    if services.dispatcher.tenant_id is None:
        raise InvalidRequest("Name a tenant with `?tenant=`.")


def _admit_compiling(services: Services) -> str:
    """The whole tenant pays for compiling its policies, whichever of its operators asks."""
    name = whole(services.dispatcher.tenant_id)
    services.limits.admit(name, CHANGE_FRAMES)
    return name


@router.get("/policy", dependencies=MAY_READ)
async def show_policy(services: Chosen) -> PolicyInForce:
    """A tenant's own policy. With no tenant, the operator's."""
    _admit_compiling(services)
    if in_force := await services.dispatcher.policy():
        version, policy = in_force
        return PolicyInForce(version=version, policy=orjson.loads(policy.document), rule_ids=policy.rule_ids)
    return PolicyInForce()


@router.get("/policy/history", dependencies=MAY_READ)
async def show_policy_history(
    services: Chosen, limit: Annotated[int, Query(ge=1, le=50)] = 10
) -> PolicyHistory:
    """That policy's versions, newest first."""
    _admit_compiling(services)
    return PolicyHistory(
        versions=[
            PastPolicy(
                version=each.version, by=each.by, at_ms=each.at_ms, policy=orjson.loads(each.policy.document)
            )
            for each in await services.dispatcher.policy_history(limit=limit)
        ]
    )


@router.post("/policy/explain", dependencies=MAY_READ, openapi_extra=takes(TrialCall))
async def explain_policy(who: Who, services: Chosen, request: Request) -> Trial:
    """What the policies in force would decide about a call, and why. Nothing runs."""
    call, limits = await read_model(request, TrialCall, _POLICY_BODY_BYTES), services.settings
    read = partial(freeze, call.arguments, max_bytes=limits.argument_bytes, max_depth=limits.depth)
    facts = call.model_dump(exclude={"arguments", "user_messages"})
    try:
        arguments, _ = await services.limits.allowances.aside(_admit_compiling(services), read)
        asked = CallRequest(**facts, arguments=arguments, thread_labels=call.labels)
        trial = await services.backend.ops.try_call(asked, call.user_messages)
    except BadValue as problem:
        raise InvalidRequest(str(problem)) from None
    if who.tenant:  # Of the operator's policy, a tenant learns only what a real call would tell it.
        return replace(trial, operator=Explanation(trial.operator.ruling, ()))
    return trial


@router.put("/policy", dependencies=MAY_WRITE, openapi_extra=takes(NewPolicy))
async def apply_policy(access: Admitted, services: Chosen, request: Request) -> AppliedPolicy:
    """Replace a tenant's own policy."""
    if services.dispatcher.tenant_id is None:
        raise Forbidden("The operator's policy cannot be applied over HTTP. Name a tenant with `?tenant=`.")
    new = await read_model(request, NewPolicy, _POLICY_BODY_BYTES)
    policy = await services.limits.allowances.aside(
        _admit_compiling(services), read_tenant_policy, new.policy
    )
    await access.confirm()
    version = await services.dispatcher.apply_policy(policy, by=access.identity.user, replaces=new.replaces)
    return AppliedPolicy(version=version)


@router.get("/limits", dependencies=MAY_READ)
async def show_limits(services: Chosen) -> TenantLimits:
    _require_named(services)
    return await services.dispatcher.limits()


@router.put("/limits", dependencies=MAY_WRITE, openapi_extra=takes(TenantLimits))
async def set_limits(who: Who, services: Chosen, request: Request) -> TenantLimits:
    """Replace all of a tenant's limits. Only the deployment's operator may."""
    require_deployment(who)
    _require_named(services)
    limits = await read_model(request, TenantLimits)
    await services.dispatcher.set_limits(limits, by=who.user)
    return limits


@router.get("/usage", dependencies=MAY_READ)
async def show_usage(services: Chosen, first: date | None = None, last: date | None = None) -> Usages:
    """By day in UTC, both days included, and today by default. With no tenant, that of each named one."""
    return Usages(usage=await services.dispatcher.usage(first, last))


@router.get("/user/sessions", dependencies=MAY_READ)
async def list_user_sessions(user: User, services: Chosen) -> UserSessions:
    """The latest first."""
    return UserSessions(sessions=await services.dispatcher.sessions(user))


@router.delete("/user", dependencies=MAY_WRITE)
async def erase_user(user: User, who: Who, services: Chosen) -> Erasure:
    """Revoke the user's tokens and consents, and erase their sessions, shared ones too. Safe to repeat."""
    return Erasure(erased_calls=await services.dispatcher.erase_user(user, by=who.user))


@router.delete("/tenant", dependencies=MAY_WRITE)
async def erase_tenant(who: Who, services: Chosen) -> Erasure:
    """Revoke a tenant's tokens, and erase all that it has. Only the deployment's operator may. Safe to repeat."""
    require_deployment(who)
    _require_named(services)
    return Erasure(erased_calls=await services.dispatcher.erase_tenant(by=who.user))
