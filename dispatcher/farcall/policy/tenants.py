"""A tenant's policy is judged beside the operator's, and a call must pass both. So it can only tighten."""

from collections.abc import Mapping
from typing import Any

from farcall.base.errors import InvalidPolicy
from farcall.policy import formats
from farcall.policy.conditions import from_tenant, tenants_cost
from farcall.policy.cost import MOST_WORK
from farcall.policy.pace import paced
from farcall.policy.policy import Policy
from farcall.policy.rules import RuleSpec

MOST_BYTES = 64 * 1024
_MOST_REGEX_SECONDS = 0.25
THE_REST = "(the rest)"
_ALLOW_THE_REST = RuleSpec.model_validate({"id": THE_REST, "tool": "*", "decision": "allow"})


class _TenantPolicy(Policy):
    _most_work = MOST_WORK
    _cpu_seconds = 0.5


def read_tenant_policy(given: str | Mapping[str, Any]) -> Policy:
    """It refuses a costly condition before compiling it. Run it in a thread."""
    token = from_tenant.set(True)
    try:
        return paced(Policy.parse if isinstance(given, str) else Policy.from_dict, given)
    finally:
        from_tenant.reset(token)


def check_tenant_policy(policy: Policy) -> None:
    if policy._catalogue or policy._authorizers:
        raise InvalidPolicy(
            "A tenant's policy has only `rules` and `presets`. `tools` and `authorizers` are the operator's."
        )
    if len(policy.document) > MOST_BYTES:
        raise InvalidPolicy(f"A tenant's policy may have {MOST_BYTES} bytes, but has {len(policy.document)}.")
    conditions = [(rule.id, rule.condition) for rule in policy._rules]
    conditions += [(limit.rule, limit.expression) for limit in policy._limits]
    for rule_id, condition in conditions:
        try:
            if condition:
                tenants_cost(condition.source)
        except ValueError as error:
            raise InvalidPolicy(f"The rule {rule_id} {error}.") from None
    if sum(each.regex_seconds for _, each in conditions if each) > _MOST_REGEX_SECONDS:
        raise InvalidPolicy(
            "The policy's regular expressions take too long to compile. "
            "Use fewer, or write `[a-z0-9_]` for a repeated `\\w`."
        )


def tightening(document: bytes) -> Policy:
    """A policy with no `allow` rule leaves all that it does not name to the operator's."""
    spec = formats.restore(document)
    if all(rule.decision != "allow" for rule in spec.rules):
        spec = spec.model_copy(update={"rules": (*spec.rules, _ALLOW_THE_REST)})
    return _TenantPolicy(spec)
