"""Decides what a call needs next. The same code runs at submission and before the start."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import orjson

from farcall.base.allowance import Allowances
from farcall.base.cache import cached
from farcall.calls import limits, lua, thread_grants
from farcall.documents.documents import Consents
from farcall.documents.policies import PolicyInForce
from farcall.model.authorization import Ask, CallRequest, Charge, Ruling
from farcall.model.editing import in_common, includes
from farcall.model.outcome import ReceiptRule
from farcall.model.records import ApprovalRecord, CallRecord, Judgement
from farcall.model.tenants import scoped, split
from farcall.model.threads import UNTRUSTED, session_labels, thread_labels
from farcall.model.tools import Consent, Tool
from farcall.model.values import clip
from farcall.policy import Policy
from farcall.policy.pace import paced
from farcall.policy.question import Question
from farcall.policy.tenants import THE_REST, tightening
from farcall.schemas.compiling import SchemaText
from farcall.sessions.views import Member
from farcall.store.keys import new_approval_id
from farcall.store.store import Store

_MOST_EDITS = 10
"""Each edit can have the other approvers asked again, and they can edit in turn."""
_MOST_LABELS = 250
"""Past this, a client's own consent categories add no more. Every open call's record holds its session's labels."""


@dataclass(slots=True)
class Case:
    """A call, and the current policy inputs that it is judged on."""

    call: CallRecord
    partition: int
    arguments: dict[str, Any]
    tool: Tool
    member: Member | None
    in_force: PolicyInForce
    labels: str
    """The session's, as they are stored."""
    thread_labels: str = ""
    """A named thread's own."""
    consents: Consents | None = None
    grants: Sequence[ApprovalRecord] = ()

    @property
    def user(self) -> str | None:
        """For whom the tool would run."""
        if "hosted" in self.call:
            return self.call.get("user")
        return self.member.user if self.member else self.call.get("only_user")

    def question(self) -> Question:
        call = self.call
        resources = tuple(orjson.loads(call["resources"])) if "resources" in call else None
        effect, purpose = call.get("effect"), call.get("purpose")
        return Question(
            call["tool"], call["caller"], effect, purpose, resources, self.arguments, self.request
        )

    def request(self) -> CallRequest:
        call, question = self.call, self.question()
        client = None if "hosted" in call else self.member
        tenant, session = split(call["session"])
        entry = self.in_force.policy._catalogue.get(question.tool)
        return CallRequest(
            tenant=tenant,
            session=session,
            tool=question.tool,
            arguments=question.arguments,
            caller=question.caller,
            effect=question.effect,
            resources=question.resources,
            purpose=question.purpose,
            user=self.user,
            roles=client.roles if client else (),
            client=client.id if client else None,
            context=client.context if client else {},
            labels=session_labels(self.labels),
            thread=call.get("thread", ""),
            thread_labels=thread_labels(self.labels, call.get("thread", ""), self.thread_labels),
            execution=call.get("execution"),
            execution_context=orjson.loads(call["context"]) if "context" in call else {},
            client_effect="hosted" not in call and not (entry and entry.effect),
            named=tuple(call.get("named", ())),
        )


async def judge(case: Case, store: Store) -> Judgement:
    judgement, asks = await apply_rules(case, store.allowances)
    if "reason" in judgement:
        return judgement
    if case.tool.labels or case.call.get("own_labels"):
        judgement["labels"] = " ".join((*case.tool.labels, *case.call.get("own_labels", "").split()))
        if UNTRUSTED in judgement["labels"].split() and (reads := _resources_to_show(case.call)):
            judgement["reads"] = reads
    consent = case.tool.consent
    if not (consent or asks):
        return _allow(judgement, case)
    user = case.user
    # With no user there is nobody to ask. `inputs` stays unset, so the call is judged again when a client connects.
    if consent and user is not None and not _has_consent(case, consent, user):
        return await _ask(judgement, _consent_request(case, consent, user), case, asks, store)
    unmet = [ask for ask in asks if not any(_meets(grant, ask, user) for grant in case.grants)]
    standing = await _thread_grants(case, unmet, store) if unmet else {}
    if unmet := [ask for ask in unmet if ask not in standing]:
        # The strictest demand first, since its answer may satisfy the others too.
        ask = max(unmet, key=lambda each: (each.role is not None, each.other_user))
        judgement["rule"] = ask.rule
        return await _ask(judgement, _approval_request(case, ask, asks), case, asks, store)
    if standing and case.member:
        judgement["thread_grants"] = " ".join(standing.values())
    return _allow(judgement, case)


async def _ask(
    judgement: Judgement, approval: ApprovalRecord, case: Case, asks: Sequence[Ask], store: Store
) -> Judgement:
    """Nobody is asked about a call that a limit is sure to deny."""
    if debits := judgement.get("debits"):
        editable = bool(asks and in_common(each.editable for each in asks))
        if denial := await limits.hopeless(store, case.call, debits, amounts_may_change=editable):
            return judgement | denial
    judgement["approval"] = approval
    return judgement


async def apply_rules(case: Case, allowances: Allowances) -> tuple[Judgement, tuple[Ask, ...]]:
    """A denial, or else the rules that the call passed and every approval that it needs, given or not."""
    call, in_force, question = case.call, case.in_force, case.question()
    ruling = in_force.policy._evaluate_briefly(question) or await allowances.aside(
        call["session"], in_force.policy.evaluate, case.request()
    )
    judgement: Judgement = {"rule": ruling.rule, "policy": in_force.version}
    if ruling.decision == "deny":
        changed = call.get("policy", in_force.version) != in_force.version
        return _deny(judgement, "policy_changed" if changed else ruling.reason, ruling.message)
    if refusal := _unmet_precondition(case):
        return _deny(judgement, *refusal)

    asks, tenants_rules = ruling.asks, []
    if own := in_force.tenant:
        tenant = split(call["session"])[0]
        tightened = own.policy._evaluate_briefly(question) or await allowances.aside(
            call["session"], partial(paced, own.policy.evaluate), case.request()
        )
        tenants_rules = [ReceiptRule(each, "tenant", own.version) for each in _rules_of(tightened)]
        if tightened.decision == "deny":
            judgement["rule"] = scoped(tenant, tightened.rule)
            judgement["rules"] = orjson.dumps(
                tenants_rules or [ReceiptRule("", "tenant", own.version)]
            ).decode()
            return _deny(judgement, tightened.reason, tightened.message)
        # An edit runs a person's own arguments as the caller, so only the operator can offer one.
        asks += tuple(replace(each, rule=scoped(tenant, each.rule), tighten=True) for each in tightened.asks)
    authorizers_asks = tuple(Ask(**each) for each in orjson.loads(call["asks"])) if "asks" in call else ()
    if "own_policy" in call:
        policy = _own_policy(call["own_policy"])
        added = policy._evaluate_briefly(question) or await allowances.aside(
            call["session"], policy.evaluate, case.request()
        )
        if added.decision == "deny":
            judgement["rule"] = added.rule
            return _deny(judgement, added.reason, added.message)
        authorizers_asks += added.asks
    asks += authorizers_asks
    if tenants_rules or len(ruling.asks) > 1 or ruling.charges or authorizers_asks:
        names = (*_rules_of(ruling), *(each.rule for each in authorizers_asks))
        operators_rules = [ReceiptRule(each, "operator", in_force.version) for each in names]
        judgement["rules"] = orjson.dumps(operators_rules + tenants_rules).decode()

    if "hosted" in call and case.user is None and (case.tool.consent or any(ask.other_user for ask in asks)):
        return _deny(judgement, "user_unknown", "")
    if ruling.charges or (own and tightened.charges):
        charges: list[tuple[Charge, int | None]] = [(each, None) for each in ruling.charges]
        charges += [(each, own.version) for each in tightened.charges] if own else []
        judgement |= limits.debits_for(call, charges, case.user, placed="hosted" in call or bool(case.member))
    return judgement, asks


def _compiled_bytes(document: str) -> int:
    return 30 * len(document)


@cached(1024 * 1024, _compiled_bytes)
def _own_policy(document: str) -> Policy:
    return tightening(document.encode())


def _resources_to_show(call: CallRecord) -> str:
    """Nothing for a call whose arguments the chat leaves out."""
    if "hosted" in call or call.get("shown") == "redacted":
        return ""
    return clip(", ".join(orjson.loads(call.get("resources", "[]"))), 200)


def _rules_of(ruling: Ruling) -> list[str]:
    deciding = [each.rule for each in ruling.asks] or ([] if ruling.rule in ("", THE_REST) else [ruling.rule])
    return list(dict.fromkeys((*deciding, *(each.rule for each in ruling.charges))))


def _deny(judgement: Judgement, reason: str, message: str) -> tuple[Judgement, tuple[Ask, ...]]:
    judgement["reason"], judgement["message"] = reason, message
    return judgement, ()


def _unmet_precondition(case: Case) -> tuple[str, str] | None:
    call, policy = case.call, case.in_force.policy
    entry = policy._catalogue.get(call["tool"])
    if call.get("entry") != (entry.fingerprint if entry else None):
        return "policy_changed", "The catalogue changed this tool while the call waited."
    if case.tool.consent and "hosted" not in call:
        has = set(session_labels(case.labels))
        operators = (*entry.labels, *(entry.consent.categories if entry.consent else ())) if entry else ()
        new = set(case.tool.consent.categories).difference(has, operators, [UNTRUSTED])
        if new and len(has) + len(new) > _MOST_LABELS:
            return "no_rule", f"This tool's consent would give the session over {_MOST_LABELS} labels."
    host = case.member if "hosted" in call else None
    if host and not call.get("mapped") and call["tool"] in host.context.get("mapped", ()):
        return "authorizer_missing", "This function has a resource mapper, which the caller does not have."
    agents = host.context.get("agents", {}).get(call["tool"]) if host else None
    if agents and not ("in_run" in call and call["caller"] in agents):
        return "no_rule", "This tool is only for the runs of the agent that has it."
    for name in policy._authorizers:
        if name not in orjson.loads(call.get("authorizers", "[]")):
            return (
                "authorizer_missing",
                f"Policy requires the authorizer {name!r}, which the caller does not have.",
            )
    return None


def _allow(judgement: Judgement, case: Case) -> Judgement:
    """Record the policy inputs. The text must equal what `policy_inputs` in `lua/lib/starting.lua` builds."""
    member, consents_stamp = case.member, ""
    if member is None:
        return judgement
    if case.tool.consent and case.consents and case.user is not None:
        judgement["consent_user"], consents_stamp = case.user, case.consents.stamp
    judgement["inputs"] = (
        f"{case.in_force.stamp}|{case.labels}|{member.facts_digest}|{member.toolset.digest}|{consents_stamp}"
    )
    if "thread" in case.call:
        judgement["inputs"] += f"|{case.thread_labels}"
    if "secret" in case.call and not case.grants and "thread_grants" not in judgement:
        judgement["direct"] = 1
    return judgement


def _has_consent(case: Case, consent: Consent, user: str) -> bool:
    consents = case.consents or Consents()
    if consent.categories and all(each in consents.allowed for each in consent.categories):
        return True
    return any(
        grant["kind"] == "consent"
        and grant["by"] == user
        and set(consent.categories) <= set(grant["categories"].split())
        and not consents.revoked_after(grant["consents_version"], consent.categories)
        for grant in case.grants
    )


def _meets(grant: ApprovalRecord, ask: Ask, user: str | None) -> bool:
    return (
        grant["kind"] == "approval"
        and grant.get("user", user) == user
        and _qualifies(grant["by"], grant["roles"], ask, user)
        # A rule that would not have let this person make their edit asks about it separately.
        and ("edited_digest" not in grant or includes(ask.editable, orjson.loads(grant["editable"])))
    )


def _qualifies(by: str, roles: str, ask: Ask, user: str | None) -> bool:
    return (ask.role is None or ask.role in orjson.loads(roles)) and not (ask.other_user and by == user)


async def _thread_grants(case: Case, asks: Sequence[Ask], store: Store) -> dict[Ask, str]:
    """The id of a thread grant for each ask that has one. Only a rule that offers them costs a read."""
    call, user, offering = case.call, case.user, [each for each in asks if each.for_thread]
    if not offering or user is None:
        return {}
    grants = await lua.read_thread_grants(store, case.partition, call["session"], call.get("thread", ""))
    return {
        ask: grant["id"]
        for ask in offering
        for grant in grants
        if thread_grants.covers(grant, call, ask.rule, user)
        and _qualifies(grant["by"], grant["roles"], ask, user)
    }


def _consent_request(case: Case, consent: Consent, user: str) -> ApprovalRecord:
    return {
        "id": new_approval_id(case.partition),
        "kind": "consent",
        "message": consent.message,
        "categories": " ".join(consent.categories),
        "user": user,
    }


def _approval_request(case: Case, ask: Ask, all_asks: Sequence[Ask]) -> ApprovalRecord:
    request: ApprovalRecord = {
        "id": new_approval_id(case.partition),
        "kind": "approval",
        "rule": ask.rule,
        "message": ask.message,
        "other_user": ask.other_user,
    }
    if ask.role is not None:
        request["role"] = ask.role
    if case.user is not None:
        request["user"] = case.user
        if ask.for_thread and (
            offer := thread_grants.offer(case.call, ask.rule, case.user, case.in_force.stamp)
        ):
            request["offer"] = offer
    offered = not all(each.tighten for each in all_asks) and case.call.get("edits", 0) < _MOST_EDITS
    if offered and (editable := in_common(each.editable for each in all_asks)):
        request["editable"] = orjson.dumps(editable).decode()
        request["schema"] = SchemaText.of(case.tool.input_schema).json.decode()
    return request
