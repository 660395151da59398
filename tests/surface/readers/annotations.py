"""Python's types and defaults as text that is the same on every version."""

import enum
from collections.abc import Iterator
from itertools import takewhile
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Literal, ParamSpec, TypeVar, Union, get_args, get_origin

from tests.surface.readers.product import PACKAGES


def is_ours(thing: Any) -> bool:
    return str(getattr(thing, "__module__", "")).partition(".")[0] in PACKAGES


def name_of(kind: Any) -> str:
    """Without its private modules. Another library's class has only its package before it."""
    modules = kind.__module__.split(".")
    if is_ours(kind):
        return ".".join([*takewhile(lambda part: not part.startswith("_"), modules), kind.__name__])
    if modules[0] in ("builtins", "collections", "typing", "typing_extensions"):
        return kind.__name__
    return f"{modules[0]}.{kind.__name__}"


def value_text(value: Any) -> str:
    if isinstance(value, enum.Enum):
        return value_text(value.value)
    if isinstance(value, float) and value.is_integer():
        return repr(int(value))
    if isinstance(value, set | frozenset):
        return f"{{{', '.join(sorted(map(value_text, value)))}}}"
    if isinstance(value, str | bytes | int | float | tuple | list | dict | NoneType):
        return repr(value)
    return "..."


class Types:
    """Writes types, and remembers the classes of farcall's that they name."""

    def __init__(self) -> None:
        self.named: set[type] = set()

    def facts(self, subject: str, annotation: Any, after: str = "") -> Iterator[str]:
        """Each choice of a literal or a tagged union is a fact of its own, so that a new one is an addition."""
        choices: list[str] = []
        yield f"{subject}: {self._text(annotation, choices)}{after}"
        yield from (f"{subject} may be {choice}" for choice in choices)

    def _text(self, kind: Any, choices: list[str]) -> str:
        origin, arguments = get_origin(kind), get_args(kind)

        def each(kinds: Any) -> list[str]:
            return [self._text(one, choices) for one in kinds]

        if kind is None or kind is NoneType:
            return "None"
        if kind is ...:
            return "..."
        if isinstance(kind, list):
            return f"[{', '.join(each(kind))}]"
        if isinstance(kind, TypeVar | ParamSpec):
            return "T"
        if origin is Annotated and any(getattr(note, "discriminator", None) for note in arguments[1:]):
            choices += each(get_args(arguments[0]))
            return "choice"
        if origin in (Annotated, ClassVar):
            return self._text(arguments[0], choices)
        if origin is Literal:
            choices += map(value_text, arguments)
            return "choice"
        if origin in (Union, UnionType):
            return " | ".join(sorted(set(each(arguments)), key=lambda text: (text == "None", text)))
        if origin is not None:
            # Python 3.13 fills in a generator's defaults.
            arguments = arguments[:1] if origin.__name__ == "AsyncGenerator" else arguments
            return f"{self._text(origin, choices)}[{', '.join(each(arguments))}]"
        if hasattr(kind, "__value__"):  # A `type` alias.
            return self._text(kind.__value__, choices)
        if isinstance(kind, type) and is_ours(kind):
            self.named.add(kind)
        return name_of(kind)
