"""Mistakes in a policy, each with its place, in words for the person who wrote it."""

import re
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from farcall.base.errors import InvalidPolicy
from farcall.base.visible import visible
from farcall.model.values import clip, place
from farcall.policy.fields import WRITTEN, suggestion
from farcall.policy.syntax import Document, Path

MAX_SHOWN = 20

Model = TypeVar("Model", bound=BaseModel)

_EXPECTED = {
    "model_type": "a mapping of keys to values",
    "dict_type": "a mapping of keys to values",
    "tuple_type": "a list",
    "list_type": "a list",
    "bool_type": "true or false",
    "float_type": "a number",
}


class Mistakes:
    """Gathers mistakes, so that one run shows them all."""

    def __init__(self, context: object = WRITTEN) -> None:
        self._context = context
        self.found: list[str] = []

    def add(self, document: Document, path: Path, cause: str) -> None:
        subject = place("", path)
        self.found.append(f"{document.where(path)}: {subject + ': ' if subject else ''}{cause}")

    def validate(self, model: type[Model], value: Any, document: Document, path: Path = ()) -> Model | None:
        """The value as a `model`, or None with its mistakes recorded."""
        try:
            return model.model_validate(value, context=self._context)
        except ValidationError as error:
            details = error.errors(include_url=False)
        for detail in details[: MAX_SHOWN + 1]:
            # A list whose items were refused is reported as empty too.
            if detail["type"] != "too_short" or not detail["input"]:
                self.add(document, path + _as_written(value, detail["loc"]), _cause(model, detail))
        return None

    def raise_any(self) -> None:
        if self.found:
            # Keys and values are quoted from the file, and the message goes to a terminal.
            lines = [visible(clip(line, 600)) for line in self.found[:MAX_SHOWN]]
            if len(self.found) > MAX_SHOWN:
                lines.append("…and more.")
            raise InvalidPolicy("\n".join(lines))


def _as_written(value: Any, path: Path) -> Path:
    """The path without the index that a lone value got when it was read as a list of one."""
    for depth, step in enumerate(path):
        if isinstance(step, int) and not isinstance(value, list):
            return path[:depth]
        value = value[step] if isinstance(step, int) else value.get(step) if isinstance(value, dict) else None
    return path


def _model_in(annotation: Any) -> Any:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)


def _cause(model: Any, detail: ErrorDetails) -> str:
    kind, given, context = detail["type"], detail["input"], detail.get("ctx", {})
    shown = {list: "a list", dict: "a mapping", type(None): "nothing"}.get(type(given))
    shown = shown or (str(given).lower() if isinstance(given, bool) else clip(repr(given), 60))
    if kind == "extra_forbidden":
        for step in detail["loc"][:-1]:
            if isinstance(step, str):
                model = _model_in(model.model_fields[step].annotation)
        return f"unknown key{suggestion(str(detail['loc'][-1]), model.model_fields)}"
    if kind == "missing":
        return "is required"
    if kind == "value_error":
        return str(context["error"])
    if kind == "literal_error":
        return (
            f"cannot be {shown}{suggestion(str(given), re.findall(r'''[^' ,]+(?=')''', context['expected']))}"
        )
    if kind == "string_type":
        hint = "; put it in quotes" if isinstance(given, int | float) else ""
        return f"must be text, not {shown}{hint}"
    if kind == "string_pattern_mismatch":
        return f"{shown} is not a valid name; it must match {context['pattern']}"
    if kind == "too_short":
        return "is an empty list, which would match nothing"
    if kind in _EXPECTED:
        return f"must be {_EXPECTED[kind]}, not {shown}"
    return re.sub(r"^\w+ should", "must", detail["msg"]).removesuffix(" after validation")
