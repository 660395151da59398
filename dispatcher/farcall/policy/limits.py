"""A rule's `limit`: as it is written, and what it charges a call. `farcall.budgets` keeps the count."""

from collections.abc import Mapping
from decimal import ROUND_CEILING, Context, Decimal
from hashlib import sha256
from math import isfinite
from typing import Annotated, Any, Self

import orjson
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from farcall.model.authorization import Charge, LimitBy
from farcall.policy.conditions import compile_condition, read_condition
from farcall.policy.fields import Section, Text, read_seconds

MOST_PER_CALL = 16
"""Of one policy. It bounds the work of the script that starts a call."""
_TOO_LARGE = 10**13
"""Lua's JSON keeps integers of up to 14 digits."""
_LONGEST_PERIOD = 366 * 86400
_SMALLEST = Decimal("1e-9")
_EXACT = Context(prec=28, rounding=ROUND_CEILING)
"""Not the thread's context, which the host application may have changed."""
_MATCHED_ON = ("tool", "caller", "effect", "resource", "purpose", "exact", "when")


def _exact(number: float) -> Decimal:
    """The decimal that was meant. A float holds 15 digits, and any more are the noise of its arithmetic."""
    return Decimal(f"{abs(number):.15g}")


def _text(amount: Decimal) -> str:
    """Rounded up to nine places."""
    return f"{_EXACT.normalize(_EXACT.quantize(amount, _SMALLEST)):f}"


def _amount(source: str) -> str:
    if "resource" in read_condition(source).variables:
        raise ValueError("names `resource`, but a call has one amount; use `resources`")
    return source


def _maximum(value: Any) -> Any:
    if type(value) not in (int, float) or not 0 <= value < _TOO_LARGE:
        raise ValueError("must be a number from 0 to below 10^13")
    if Decimal(_text(_exact(value))) != Decimal(repr(value)):
        raise ValueError("may have at most 15 digits, and at most 9 after the point")
    return value


def _period(seconds: float) -> float:
    if not 0.001 <= seconds <= _LONGEST_PERIOD:
        raise ValueError("must be from 1ms to 366d")
    return seconds


class LimitSpec(Section):
    calls: Annotated[int, Field(strict=True, ge=0, lt=_TOO_LARGE)] | None = None
    sum: Annotated[Text, AfterValidator(_amount)] | None = None
    max: Annotated[int | float, BeforeValidator(_maximum)] | None = None
    per: Annotated[float, Field(strict=True), BeforeValidator(read_seconds), AfterValidator(_period)]
    by: LimitBy = "session"

    @model_validator(mode="after")
    def _counts_one_thing(self) -> Self:
        given = [name for name in ("calls", "sum", "max") if getattr(self, name) is not None]
        if given not in (["calls"], ["sum", "max"]):
            raise ValueError("needs either `calls`, or both `sum` and `max`")
        return self


class Limit:
    """A limit that is ready to charge calls."""

    def __init__(self, spec: LimitSpec, rule_id: str, rule: Mapping[str, Any]) -> None:
        """`rule` has the fields of its rule, as they were written."""
        self.rule = rule_id
        self.by = spec.by
        self.sum = spec.sum
        self.expression = None if spec.sum is None else compile_condition(spec.sum)
        self.max = _text(_exact(spec.calls or spec.max or 0))
        self.per_ms = round(spec.per * 1000)
        self.reason = rule["reason"] or ""
        # Nothing here depends on the rule's place in the policy, or on its maximum.
        matched = [sorted(set(each)) if type(each) is tuple else each for each in map(rule.get, _MATCHED_ON)]
        identity = [rule["id"], spec.sum is None] if rule["id"] else [matched, spec.sum, self.per_ms]
        self.budget = sha256(orjson.dumps([identity, spec.by])).hexdigest()[:16]
        self.terms = (matched, spec.sum, self.per_ms, spec.by, self.max)
        """Equal for two limits that stop the same calls."""

    def charge(self, amount: object = 1) -> Charge | None:
        """None if that is not a number, or is negative."""
        if isinstance(amount, bool) or not isinstance(amount, int | float):
            return None
        if amount < 0 or (isinstance(amount, float) and not isfinite(amount)):
            return None
        counted = _text(_exact(min(amount, _TOO_LARGE)))
        return Charge(self.rule, counted, self.max, self.per_ms, self.by, self.sum, self.budget, self.reason)
