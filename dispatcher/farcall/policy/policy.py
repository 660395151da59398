"""A whole policy: immutable, safe to share between threads, and fast to evaluate."""

import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import inf
from time import perf_counter, thread_time
from types import MappingProxyType
from typing import Any, Literal, Self

from farcall.base.cache import Cache
from farcall.base.stopwatch import Stopwatch
from farcall.model.authorization import CallRequest, Ruling
from farcall.model.tools import Effect, Tool, ToolDeclaration
from farcall.policy import formats, syntax
from farcall.policy.catalogue import CatalogueEntry, overlay
from farcall.policy.deadline import Deadline
from farcall.policy.decision import Matcher, decide
from farcall.policy.question import Question
from farcall.policy.rules import Rule

_BRIEF_SECONDS = 0.002

_Plan = tuple[list[Rule], Ruling | None]
"""The rules that can apply to a kind of call; and its ruling, if nothing else about it matters."""
_plans: Cache[_Plan] = Cache(16 * 1024 * 1024)


@dataclass(frozen=True, slots=True)
class RuleTrace:
    """How one rule bore on a call."""

    rule: str
    decision: Literal["allow", "ask", "deny", "limit"]
    """`limit` for a rule that has only that."""
    result: Literal["matched", "skipped", "failed"]
    why: str
    """For the policy's author. Unlike a ruling's message, it may quote arguments."""


@dataclass(frozen=True, slots=True)
class Explanation:
    """A ruling, and every rule's part in it, in the policy's order."""

    ruling: Ruling
    rules: tuple[RuleTrace, ...]


class Policy:
    """The server's catalogue and rules. Make one with `load`, `parse` or `from_dict`.

    Each of those raises `InvalidPolicy`, with the place and the cause of every mistake.
    """

    _most_work = 0
    _cpu_seconds = 1.0

    def __init__(self, spec: formats.PolicySpec, notes: tuple[str, ...] = ()) -> None:
        self._spec = spec
        self.notes = notes
        """What the author should know but is not a mistake, such as handlers that were skipped."""
        self._catalogue: Mapping[str, CatalogueEntry] = MappingProxyType({t.name: t for t in spec.tools})
        self._authorizers: tuple[str, ...] = spec.authorizers

        spec = spec.expanded()
        self._tracks_untrusted = spec.track_untrusted
        self._rules = [Rule(rule, index) for index, rule in enumerate(spec.rules)]
        self._reads_named = any(rule.condition and rule.condition.reads_named for rule in self._rules)
        parts = [part for rule in self._rules for part in rule.parts(spec.rules[rule.index])]
        self._limits = [rule.limit for rule in self._rules if rule.limit]
        self._with_wildcards = [rule for rule in parts if rule.tools.wildcards]
        self._by_tool: dict[str, list[Rule]] = defaultdict(list)
        for rule in parts:
            for name in rule.tools.literals:
                self._by_tool[name].append(rule)
        self._identity = object()
        """Stands for it in `_plans`, which must not keep it alive."""

    @classmethod
    def parse(cls, text: str | bytes, *, source: str = "policy") -> Self:
        """Read JSON or YAML in any of the supported formats. `source` names it in messages."""
        return cls(*formats.merge([syntax.read_text(text, source)]))

    @classmethod
    def load(cls, path: str | os.PathLike[str], *more: str | os.PathLike[str]) -> Self:
        """Read one file, or several as one policy."""
        return cls(*formats.merge([syntax.read_file(each) for each in (path, *more)]))

    @classmethod
    def from_dict(cls, mapping: Mapping[str, Any]) -> Self:
        """Read what a policy file would hold. Later changes to the mapping have no effect."""
        return cls(*formats.merge([syntax.read_mapping(mapping)]))

    @classmethod
    def _from_document(cls, document: bytes) -> Self:
        """Read `document` back."""
        return cls(formats.restore(document))

    @cached_property
    def document(self) -> bytes:
        """The policy as JSON in farcall's own format, whatever it was read from."""
        return self._spec.model_dump_json(exclude_defaults=True).encode()

    @property
    def rule_ids(self) -> tuple[str, ...]:
        return tuple(rule.id for rule in self._rules)

    def __repr__(self) -> str:
        return f"<Policy: {len(self._rules)} rules, {len(self._catalogue)} tools>"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self)._from_document, (self.document,)

    def _tool(self, name: str, declared: ToolDeclaration | None) -> Tool | None:
        """The catalogue's entry laid over the declaration. None if neither gives an input schema."""
        return overlay(self._catalogue.get(name), declared)

    def evaluate(self, request: CallRequest) -> Ruling:
        """Decide one call. It never raises: what cannot be evaluated, or not in a second of CPU time, is denied."""
        rules, settled = self._plan(request.tool, request.caller, request.effect)
        if settled:
            return settled
        work = Stopwatch()
        with work:
            return decide(
                rules,
                Question.of(request),
                Deadline(work.so_far, self._cpu_seconds, most_work=self._most_work),
            )

    def _evaluate_briefly(self, question: Question) -> Ruling | None:
        """What `evaluate` gives, or None if finding that out would hold up an event loop."""
        rules, settled = self._plan(question.tool, question.caller, question.effect)
        if settled:
            return settled
        deadline = Deadline(perf_counter, _BRIEF_SECONDS, brief=True, most_work=self._most_work / 10)
        ruling = decide(rules, question, deadline)
        return None if deadline.passed else ruling

    def _may_allow(self, tool: str, effect: Effect | None, caller: str) -> bool:
        """False if every call of this tool by this caller would be denied, whatever its arguments."""
        rules, settled = self._plan(tool, caller, effect)
        if settled is not None:
            return settled.decision != "deny"
        return any(rule.lets_through for rule in rules)

    def explain(self, request: CallRequest) -> Explanation:
        """What `evaluate` decides, and why each rule did or did not match."""
        matcher = Matcher(
            Question.of(request), Deadline(thread_time, self._cpu_seconds, most_work=self._most_work)
        )
        traces = []
        for rule in self._rules:
            result: Literal["matched", "skipped", "failed"] = "skipped"
            why = rule.mismatch(request.tool, request.caller, request.effect)
            if why is None:
                match = matcher.match(rule)
                result = "matched" if match.applies else "failed" if match.failed else "skipped"
                why = match.why
                if match.applies and rule.effects and request.effect is None:
                    why += " (it names an effect, and the tool states none)"
                if match.applies and rule.purposes and not request.purpose:
                    why += " (it names a purpose, and the call states none)"
            traces.append(RuleTrace(rule.id, rule.decision, result, why))
        return Explanation(self.evaluate(request), tuple(traces))

    def _plan(self, tool: str, caller: str, effect: Effect | None) -> _Plan:
        key = self._identity, tool, caller, effect
        if (plan := _plans.get(key)) is None:
            plan = self._make_plan(tool, caller, effect)
            _plans.put(key, plan, 500 + 4 * (len(tool) + len(caller)) + 8 * len(plan[0]))
        return plan

    def _make_plan(self, tool: str, caller: str, effect: Effect | None) -> _Plan:
        candidates = {*self._by_tool.get(tool, ()), *self._with_wildcards}
        rules = [rule for rule in candidates if rule.mismatch(tool, caller, effect) is None]
        rules.sort(key=lambda rule: rule.index)
        for rule in rules:
            if rule.unconditional and rule.decision == "deny":
                return rules, rule.ruling
        if all(rule.unconditional for rule in rules):
            request = CallRequest("", tool, caller=caller, effect=effect)
            return rules, decide(rules, Question.of(request), Deadline(perf_counter, inf))
        return rules, None


class _NoPolicy(Policy):
    def _make_plan(self, tool: str, caller: str, effect: Effect | None) -> _Plan:
        message = "No policy has been applied, so every call is denied. Run `farcall policy apply FILE`."
        return [], Ruling("deny", reason="no_policy", message=message)


NO_POLICY: Policy = _NoPolicy(formats.PolicySpec())
"""What is in force until a policy is applied."""
