"""Trying a call against the policy, for the console, `policy explain` and `policy test`.

Nothing runs, and none of the host's code is asked. Only `with_session` and `try_in_force` read Redis.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from farcall.budgets.charges import NoRoom, read_debits
from farcall.calls.limits import debits_for
from farcall.documents.policies import PolicyInForce
from farcall.model.authorization import CallRequest, Charge
from farcall.model.records import CallRecord
from farcall.model.tenants import scoped, whole
from farcall.model.threads import session_labels, thread_labels
from farcall.model.tools import Effect, ToolDeclaration
from farcall.model.values import BadValue
from farcall.policy.named import named_in
from farcall.policy.pace import paced
from farcall.policy.policy import Explanation, Policy, RuleTrace
from farcall.policy.tenants import THE_REST
from farcall.schemas.compiling import SchemaText
from farcall.sessions.views import Aim, Views
from farcall.store.keys import stored_session
from farcall.store.store import Store

RunsOn = Literal["client", "host"]


@dataclass(frozen=True, slots=True)
class Result:
    decision: Literal["allow", "ask", "deny", "invalid"]
    rules: tuple[str, ...] = ()
    """Those that decide it: one, or all that ask."""
    reason: str = ""
    message: str = ""
    traces: tuple[RuleTrace, ...] = ()
    """The part of each rule that names the tool."""
    untested: tuple[str, ...] = ()
    """What else a real call would have to pass."""
    explanations: tuple[Explanation, ...] = ()
    """The operator's policy's, and then the tenant's if it has one."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Trial:
    """A `Result` under the policies in force, with the facts that it rests on."""

    decision: Literal["allow", "ask", "deny", "invalid"]
    message: str
    """Why it is denied or invalid."""
    operator: Explanation
    operator_version: int
    tenant: Explanation | None
    """That of the tenant's own policy, if it has one."""
    tenant_version: int | None
    effect: Effect | None
    resources: tuple[str, ...] | None
    user: str | None
    labels: tuple[str, ...]
    notes: list[str]
    """What else a real call would meet."""


def together(policy: Policy, tenants: Policy | None = None) -> PolicyInForce:
    """`tenants` is a tenant's `tightening` policy."""
    return PolicyInForce(0, policy, "", PolicyInForce(0, tenants, "") if tenants else None)


def labels_added(in_force: PolicyInForce, tool: str) -> tuple[str, ...]:
    """Those that a call adds, if its client declares none."""
    found = in_force.tool(tool, ToolDeclaration(name=tool))
    return found.labels if found else ()


def with_effect(policy: Policy, request: CallRequest) -> CallRequest:
    """The request's own effect is the client's word, or a guarded function's."""
    entry = policy._catalogue.get(request.tool)
    stated = entry.effect if entry else None
    by_client = not (stated or (entry and entry.host))
    return replace(request, effect=stated or request.effect, client_effect=by_client)


def schema_problem(policy: Policy, request: CallRequest) -> str | None:
    """Why the catalogue's input schema would make the call invalid, before any rule saw it."""
    entry = policy._catalogue.get(request.tool)
    schema = entry.input_schema if entry else None
    return SchemaText.of(schema).compile().problem(request.arguments) if schema else None


def with_resources(policy: Policy, request: CallRequest, user_messages: Sequence[str] = ()) -> CallRequest:
    """The request's own resources are a mapper's. Raises `BadValue` if the call would be invalid."""
    entry, resources = policy._catalogue.get(request.tool), request.resources
    if entry and (listed := entry.resources_of(request.arguments)) is not None:
        resources = tuple(dict.fromkeys((*listed, *(resources or ()))))
    return replace(request, resources=resources, named=named_in(user_messages, resources, request.arguments))


async def with_session(views: Views, request: CallRequest) -> tuple[CallRequest, RunsOn | None]:
    """Fill in what the request leaves unset from its session and the client that would run the tool.

    Also returns where it would run. With `None` the session has no such tool, and a real call would end `invalid`.
    """
    session = stored_session(request.tenant, request.session)
    view = await views.fresh(session)
    own = await views.own_labels(session, request.thread, view) if request.thread else ""
    request = replace(
        request,
        labels=(*request.labels, *session_labels(view.labels)),
        thread_labels=(*request.thread_labels, *thread_labels(view.labels, request.thread, own)),
    )
    target = view.target(request.tool, Aim(request.client, request.user))
    if target is None:
        return request, None
    request = replace(request, effect=request.effect or target.tool.effect)
    if target.tool.runs_on == "host":
        return request, "host"
    if not (client := target.member):
        return request, "client"
    roles, context = request.roles or client.roles, request.context or client.context
    return replace(request, user=client.user, client=client.id, roles=roles, context=context), "client"


async def try_in_force(
    store: Store, views: Views, request: CallRequest, user_messages: Sequence[str]
) -> Trial:
    """With an empty session, only the request and the catalogue give the facts. Raises as `try_call` does."""
    notes, runs_on, session = [], None, request.session or "session"
    in_force = (await views.fresh(stored_session(request.tenant, session))).in_force
    if request.session:
        request, runs_on = await with_session(views, request)
        if not runs_on:
            notes.append("No client of this session offers the tool, so a real call would end as invalid.")
    attempt = partial(paced, try_call) if in_force.tenant else try_call
    request, result = await store.allowances.aside(
        whole(request.tenant), attempt, in_force, replace(request, session=session), user_messages, runs_on
    )
    if result.decision in ("allow", "ask"):
        if (entry := in_force.policy._catalogue.get(request.tool)) and entry.consent:
            notes.append("The user must also consent.")
        if in_force.policy._authorizers:  # A tenant is not told their names.
            notes.append("Authorizers must also agree. They were not asked.")
        if any(each.ruling.charges for each in result.explanations):
            notes.append("Its budgets must also have room. What has been spent was not looked up.")
    return Trial(
        decision=result.decision,
        message=result.message,
        operator=result.explanations[0],
        operator_version=in_force.version,
        tenant=result.explanations[1] if in_force.tenant else None,
        tenant_version=in_force.tenant.version if in_force.tenant else None,
        effect=request.effect,
        resources=request.resources,
        user=request.user,
        labels=request.thread_labels,
        notes=notes,
    )


def try_call(
    in_force: PolicyInForce,
    request: CallRequest,
    user_messages: Sequence[str] = (),
    runs_on: RunsOn | None = None,
) -> tuple[CallRequest, Result]:
    """The request with the catalogue's facts, and its result. An `invalid` one still has `explanations`.

    Raises `BadValue` if the arguments give no resources to judge.
    """
    request = with_effect(in_force.policy, request)
    if runs_on == "host":
        request = replace(request, client_effect=False)
    mismatch = schema_problem(in_force.policy, request)
    try:
        request = with_resources(in_force.policy, request, user_messages)
    except BadValue:
        if mismatch:  # A real call meets the schema first.
            raise BadValue("malformed_arguments", mismatch) from None
        raise
    result = decide(in_force, request)
    return request, Result(
        "invalid", message=mismatch, explanations=result.explanations
    ) if mismatch else result


def decide(in_force: PolicyInForce, request: CallRequest) -> Result:
    """Of a request that has all its facts, with nothing spent of any budget."""
    operators = _by(in_force.policy, request, None)
    if not in_force.tenant:
        return operators
    own = _by(in_force.tenant.policy, request, request.tenant)
    result = max(operators, own, key=lambda each: ("allow", "ask", "deny").index(each.decision))
    return replace(
        result,
        rules=operators.rules + own.rules if operators.decision == own.decision == "ask" else result.rules,
        traces=operators.traces + own.traces,
        untested=operators.untested + own.untested,
        explanations=operators.explanations + own.explanations,
    )


def _by(policy: Policy, request: CallRequest, tenant: str | None) -> Result:
    explanation = policy.explain(request)
    ruling = explanation.ruling
    rules = [each.rule for each in ruling.asks] or filter(None, [ruling.rule])
    traces = [
        replace(trace, rule=scoped(tenant, trace.rule))
        for rule, trace in zip(policy._rules, explanation.rules, strict=True)
        if rule.tools.match(request.tool) and rule.id != THE_REST
    ]
    untested = [f"The authorizer {name} is not asked." for name in policy._authorizers]
    names = tuple(scoped(tenant, each) for each in rules)
    result = Result(
        ruling.decision, names, ruling.reason, ruling.message, tuple(traces), tuple(untested), (explanation,)
    )
    for charge in ruling.charges:
        rule = scoped(tenant, charge.rule)
        if refusal := _never_fits(charge, request):
            return replace(result, decision="deny", rules=(rule,), reason=refusal[0], message=refusal[1])
        remark = f"What has been spent under {rule} is not looked up."
        result = replace(result, untested=(*result.untested, remark))
    return result


def _never_fits(charge: Charge, request: CallRequest) -> tuple[str, str] | None:
    """The reason and the message, if a limit denies the call however little has been spent."""
    call: CallRecord = {"id": "", "session": "session", "tool": request.tool, "caller": request.caller}
    denial = debits_for(call, [(charge, None)], request.user, placed=True)
    if "reason" not in denial:
        [owed] = read_debits(denial["debits"])
        if owed.amount <= owed.max:
            return None
        denial = NoRoom(owed, None, 0).denial()
    return denial["reason"], denial["message"]
