"""From the rules that can apply to a call to its ruling. Evaluating and explaining share this one path."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from farcall.model.authorization import Charge, Ruling
from farcall.policy.conditions import TOO_SLOW, Condition, ConditionFailed, Facts
from farcall.policy.deadline import Deadline
from farcall.policy.limits import MOST_PER_CALL, Limit
from farcall.policy.patterns import readings
from farcall.policy.question import Question
from farcall.policy.rules import Rule


@dataclass(frozen=True, slots=True)
class Match:
    """How one rule bears on one call."""

    applies: bool
    why: str
    failed: bool = False
    covered: Sequence[str] | None = None
    """The resources that it would let through. None for the whole call."""


_APPLIES = Match(True, "it matches")
_FALSE = Match(False, "its condition is false")
_OTHER_PURPOSE = Match(False, "it names another purpose")
_NO_PURPOSE = Match(False, "it allows a purpose, and the call states none")
_OTHER_RESOURCE = Match(False, "it names none of the call's resources")
_NO_RESOURCES = Match(False, "it allows a resource, and nothing says what this tool's resources are")
_UNSTATED = Match(True, "it names a resource, and nothing says what this tool's resources are")
_SUSPECT = Match(False, "its `*` would have to stand for a separator, another address or `..`")


class Matcher:
    """Matches rules against one call, keeping what is costly to work out from one rule to the next."""

    __slots__ = ("_deadline", "_facts", "_question", "_readings")

    def __init__(self, question: Question, deadline: Deadline) -> None:
        self._deadline = deadline
        self._question = question
        self._facts: Facts | None = None
        self._readings: dict[str, set[str]] = {}

    def match(self, rule: Rule) -> Match:
        """For a rule whose tool, caller and effect are known to fit."""
        question = self._question
        if rule.purposes is not None:
            if not question.purpose:
                if rule.decision == "allow":
                    return _NO_PURPOSE
            elif not rule.purposes.match(question.purpose):
                return _OTHER_PURPOSE
        try:
            if rule.resources is None and not rule.tests_each_resource:
                return _APPLIES if self._holds(rule) else _FALSE
            if question.resources is not None:
                return self._match_resources(rule, question.resources)
            if rule.decision == "allow":
                return _NO_RESOURCES
            return _UNSTATED if self._holds(rule) else _FALSE
        except ConditionFailed as failure:
            return Match(False, f"its condition failed: {failure}", failed=True)

    def _match_resources(self, rule: Rule, resources: Sequence[str]) -> Match:
        patterns = rule.resources
        named = covered = resources
        if patterns is not None:
            named = covered = [resource for resource in self._in_time(resources) if patterns.covers(resource)]
            if rule.wide_resources is not None:
                named = [resource for resource in self._in_time(resources) if self._may_mean(rule, resource)]
        if not named:
            return _SUSPECT if patterns and any(map(patterns.match, resources)) else _OTHER_RESOURCE
        if rule.tests_each_resource:
            passed = {resource for resource in named if self._holds(rule, resource)}
            if not passed:
                return _FALSE
            covered = [resource for resource in covered if resource in passed]
        elif not self._holds(rule):
            return _FALSE
        if len(covered) == len(resources) or rule.decision == "deny":
            return _APPLIES
        return Match(True, f"it covers {len(covered)} of {len(resources)} resources", covered=covered)

    def _in_time(self, resources: Iterable[str]) -> Iterator[str]:
        for resource in resources:
            if self._deadline.has_passed():
                raise ConditionFailed(TOO_SLOW)
            yield resource

    def _may_mean(self, rule: Rule, resource: str) -> bool:
        assert rule.resources is not None and rule.wide_resources is not None
        if rule.resources.match(resource):
            return True
        if resource not in self._readings:
            self._readings[resource] = readings(resource)
        return any(map(rule.wide_resources.match, self._in_time(self._readings[resource])))

    def _holds(self, rule: Rule, resource: str | None = None) -> bool:
        return rule.condition is None or self._facts_for(rule.condition).satisfy(rule.condition, resource)

    def charge(self, limit: Limit) -> Charge | None:
        """None if the call has no usable amount."""
        if limit.expression is None:
            return limit.charge()
        try:
            return limit.charge(self._facts_for(limit.expression).value(limit.expression))
        except ConditionFailed:
            return None

    def _facts_for(self, condition: Condition) -> Facts:
        if self._deadline.has_passed():
            raise ConditionFailed(TOO_SLOW)
        if self._facts is None:
            self._facts = Facts(self._question, self._deadline, condition.new_context())
        return self._facts


def _too_slow(rule_id: str) -> Ruling:
    message = (
        f"The policy rule {rule_id} took too long to evaluate for this call, so it is denied. "
        "A call with fewer or smaller arguments may pass."
    )
    return Ruling("deny", rule_id, "condition_failed", message)


def _with_charges(ruling: Ruling, limits: Sequence[Limit], matcher: Matcher, deadline: Deadline) -> Ruling:
    if len(limits) > MOST_PER_CALL:
        message = f"More than {MOST_PER_CALL} of the policy's limits match this call, so it is denied."
        return Ruling("deny", limits[MOST_PER_CALL].rule, "condition_failed", message)
    charges = []
    for limit in limits:
        if charge := matcher.charge(limit):
            charges.append(charge)
        elif deadline.passed:
            return _too_slow(limit.rule)
        else:
            message = (
                f"The policy rule {limit.rule} limits the total of {limit.sum}, which for this call is "
                "missing, negative or not a number."
            )
            return Ruling("deny", limit.rule, "invalid_amount", message)
    return replace(ruling, charges=tuple(charges))


def decide(rules: Sequence[Rule], question: Question, deadline: Deadline) -> Ruling:
    """Deny beats a failed condition, which beats ask, which beats allow. Order picks the rule to name."""
    matcher = Matcher(question, deadline)
    failed = allowed = None
    asking: list[Rule] = []
    covered: set[str] = set()
    limits: tuple[Limit, ...] = ()
    whole = False
    for rule in rules:
        match = matcher.match(rule)
        if not match.applies:
            if match.failed:
                failed = failed or rule
            if deadline.passed:
                return _too_slow(rule.id)
            continue
        if rule.decision == "deny":
            return rule.ruling
        if rule.decision == "limit" and rule.limit:
            limits += (rule.limit,)
            continue
        if rule.decision == "ask":
            asking.append(rule)
        else:
            allowed = allowed or rule
        if not rule.lets_through:
            continue
        if match.covered is None:
            whole = True
        else:
            covered.update(match.covered)

    if failed is not None:
        message = (
            f"The condition of the policy rule {failed.id} could not be evaluated for this call, so it is "
            "denied. An argument that the rule reads may be missing or of another type."
        )
        return Ruling("deny", failed.id, "condition_failed", message)
    resources = question.resources or ()
    decisive = asking[0] if asking else allowed
    if decisive and (whole or (resources and covered.issuperset(resources))):
        ruling = decisive.ruling
        if len(asking) > 1:
            ruling = Ruling("ask", decisive.id, asks=tuple(rule.ruling.asks[0] for rule in asking))
        return _with_charges(ruling, limits, matcher, deadline) if limits else ruling

    message = f"No policy rule allows this call to {question.tool}."
    if resources and any(r.lets_through and (r.resources or r.tests_each_resource) for r in rules):
        position = next(n for n, resource in enumerate(resources, 1) if resource not in covered)
        message += f" Every resource must be allowed; number {position} of {len(resources)} is not."
    return Ruling("deny", reason="no_rule", message=message)
