"""One rule: as it is written, and as it is matched."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, TypeAdapter, ValidationError, WrapValidator, model_validator

from farcall.model.authorization import Ask, Ruling
from farcall.model.tools import Effect
from farcall.policy.conditions import compile_condition, read_condition
from farcall.policy.fields import ArgumentPath, Flag, OneOrMany, Section, Text
from farcall.policy.limits import Limit, LimitSpec
from farcall.policy.patterns import Patterns, fold


def _compiles(source: str) -> str:
    read_condition(source)
    return source


def _trimmed(text: str) -> str:
    # Each would make a deny that looks right and never matches. U+200D joins emoji.
    if text != text.strip() or not text.replace("\u200d", "").isprintable():
        raise ValueError("has a space at one end, or a character that does not print")
    if text[0] in "\u2018\u201c\u201e":
        raise ValueError("starts with a curly quote; use straight ones")
    return text


def _can_name_a_tool(pattern: str) -> str:
    # A deny for "a, b" or "delete_?" would never match, and nobody would notice.
    if odd := re.search(r"[^A-Za-z0-9_.:/*-]", pattern):
        raise ValueError(
            f"has {odd[0]!a}, which no tool's name has; `*` is the only wildcard, and several go in a list"
        )
    return pattern


Name = Annotated[Text, AfterValidator(_trimmed)]
Names = Annotated[tuple[Name, ...], Field(min_length=1), OneOrMany]
_PATHS: TypeAdapter[tuple[str, ...]] = TypeAdapter(
    Annotated[tuple[ArgumentPath, ...], Field(min_length=1, max_length=32), OneOrMany]
)


def _editable(value: Any, _: object) -> bool | tuple[str, ...]:
    """A union's own errors would name each of its branches."""
    try:
        return value if isinstance(value, bool) else _PATHS.validate_python(value)
    except ValidationError:
        raise ValueError("must be true, false, or 1 to 32 argument paths such as `message.subject`") from None


class Approver(Section):
    role: Name | None = None
    other_user: Flag = False


class RuleSpec(Section):
    id: Annotated[Name, Field(max_length=128)] | None = None
    tool: Annotated[
        tuple[Annotated[Text, AfterValidator(_can_name_a_tool)], ...], Field(min_length=1), OneOrMany
    ]
    caller: Names | None = None
    effect: Annotated[tuple[Effect, ...], Field(min_length=1), OneOrMany] | None = None
    resource: Names | None = None
    purpose: Names | None = None
    exact: Flag = False
    when: Annotated[Text, AfterValidator(_compiles)] | None = None
    decision: Literal["allow", "ask", "deny"] | None = None
    limit: LimitSpec | None = None
    reason: Text | None = None
    approver: Approver | None = None
    editable: Annotated[bool | tuple[str, ...], WrapValidator(_editable)] = False
    for_thread: Flag = False
    tighten: Flag = False

    @model_validator(mode="after")
    def _decides_or_limits(self) -> Self:
        if not (self.decision or self.limit):
            raise ValueError("needs a `decision`, a `limit`, or both")
        if self.limit and self.decision == "deny":
            raise ValueError(
                "has a `limit`, but denies every call; to deny only past it, leave out `decision`"
            )
        return self

    @model_validator(mode="after")
    def _only_ask_has_an_approver(self) -> Self:
        asking = {
            "an `approver`": self.approver,
            "`editable`": self.editable,
            "`for_thread`": self.for_thread,
            "`tighten`": self.tighten,
        }
        for name, value in asking.items():
            if value and self.decision != "ask":
                decision = f"`{self.decision}`" if self.decision else "left out"
                raise ValueError(f"has {name}, but its decision is {decision}: nobody would be asked")
        if self.tighten and self.editable:
            raise ValueError("has `tighten`, so the other rules that ask say what is `editable`")
        return self


class Rule:
    """A rule ready to match, with its rulings made ahead of any call."""

    def __init__(self, spec: RuleSpec, index: int) -> None:
        def patterns(texts: tuple[str, ...] | None) -> Patterns | None:
            return None if texts is None else Patterns(texts, exact=spec.exact)

        self.index = index
        self.id = spec.id or f"rules[{index}]"
        self.decision: Literal["allow", "ask", "deny", "limit"] = spec.decision or "limit"
        self.limit = Limit(spec.limit, self.id, dict(spec)) if spec.limit else None
        self.lets_through = spec.decision in ("allow", "ask") and not spec.tighten
        self.tools = Patterns(spec.tool, exact=spec.exact)
        self.callers = patterns(spec.caller)
        self.effects = spec.effect
        self.purposes = patterns(spec.purpose)
        self.resources = patterns(spec.resource)
        self.wide_resources = None
        if spec.resource and spec.decision != "allow" and not spec.exact:
            self.wide_resources = Patterns(map(fold, spec.resource))
        self.condition = None if spec.when is None else compile_condition(spec.when)
        self.tests_each_resource = self.condition is not None and "resource" in self.condition.variables
        self.unconditional = not (
            spec.purpose or spec.resource or spec.when or (spec.limit and spec.limit.sum)
        )

        if spec.decision == "deny":
            message = spec.reason or f"The policy rule {self.id} denies this call."
            self.ruling = Ruling("deny", self.id, "rule_denied", message)
        elif spec.decision == "ask":
            approver = spec.approver or Approver()
            ask = Ask(
                self.id,
                spec.reason or "",
                approver.role,
                approver.other_user,
                spec.editable or spec.tighten,
                spec.for_thread,
                spec.tighten,
            )
            self.ruling = Ruling("ask", self.id, asks=(ask,))
        else:
            self.ruling = Ruling("allow", self.id)

    def parts(self, spec: RuleSpec) -> list["Rule"]:
        """Its decision and its limit, to be matched apart: a limit matches as widely as a `deny` does."""
        if not (spec.limit and spec.decision):
            return [self]
        return [self, Rule(spec.model_copy(update={"decision": None, "reason": None}), self.index)]

    def mismatch(self, tool: str, caller: str, effect: Effect | None) -> str | None:
        """Why the rule cannot apply to any such call, or None if it can."""
        if not self.tools.match(tool):
            return "it names another tool"
        if self.callers is not None and not self.callers.match(caller):
            return "it names another caller"
        if self.effects is not None and effect not in self.effects:
            if effect is not None:
                return "it names another effect"
            if self.decision == "allow":
                return "it allows an effect, and the tool states none"
        return None
