"""What the models of every policy format share."""

import re
from collections.abc import Callable
from difflib import get_close_matches
from typing import Annotated, Any, ClassVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationInfo,
    field_validator,
)

from farcall.model.tools import MAX_TIMEOUT
from farcall.schemas.compiling import SchemaText, check_input_schema, compile_schema

WRITTEN = object()
"""The validation context of what a person wrote, as opposed to a model built in Python."""
STORED = object()
"""That of a policy that has been accepted. Its schemas have no time limit, or a slow moment would refuse it."""


class Section(BaseModel):
    """A mapping in a policy file. An unknown key is a mistake, and so is a key with no value."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    may_be_null: ClassVar[bool] = False

    @field_validator("*", mode="before")
    @classmethod
    def _has_value(cls, value: Any, info: ValidationInfo) -> Any:
        # Read as absent, an empty `when:` would turn a narrow rule into a wide one.
        if value is None and info.context in (WRITTEN, STORED) and not cls.may_be_null:
            raise ValueError("has no value; give it one, or remove the key")
        return value


def suggestion(word: str, choices: Any) -> str:
    """Text to append to a message about `word`: the nearest choice, or else all of them."""
    by_lower = {choice.lower(): choice for choice in choices}
    if near := get_close_matches(word[:100].lower(), by_lower, n=1):
        return f"; did you mean `{by_lower[near[0]]}`?"
    return f"; expected one of: {', '.join(list(by_lower.values())[:20])}"


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


OneOrMany = BeforeValidator(_listed)


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("is empty")
    return text


Text = Annotated[str, Field(strict=True, max_length=2000), AfterValidator(_not_blank)]
Flag = Annotated[bool, Field(strict=True)]
ArgumentPath = Annotated[str, StringConstraints(pattern=r"^[^.,\s\[\]*]+(\.[^.,\s\[\]*]+)*$", max_length=200)]

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_SPAN = r"([0-9]{1,12}(?:\.[0-9]{1,9})?) ?(ms|s|m|h|d) ?"


def read_seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not re.fullmatch(f"(?:{_SPAN})+", value):
        raise ValueError("must be a number of seconds, or a duration such as 500ms, 30s or 1m30s")
    return sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_SPAN, value))


Seconds = Annotated[float, Field(strict=True, ge=0.001, le=MAX_TIMEOUT), BeforeValidator(read_seconds)]


def _passes(check: Callable[[dict[str, Any]], object]) -> AfterValidator:
    def usable(schema: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        if info.context is STORED:
            SchemaText.of(schema).compile()
        else:
            check(schema)
        return schema

    return AfterValidator(usable)


OutputSchema = Annotated[dict[str, Any], _passes(compile_schema)]
InputSchema = Annotated[dict[str, Any], _passes(check_input_schema)]
