"""The facts of one function: a line for each parameter, so that a new optional one is an addition."""

import inspect
from collections.abc import Callable, Iterator
from inspect import Parameter
from typing import Any, Unpack, get_args, get_origin, get_overloads, get_type_hints

from tests.surface.readers.annotations import Types, value_text

_STARS = {Parameter.VAR_POSITIONAL: "*", Parameter.VAR_KEYWORD: "**"}


def parameters_of(function: Callable[..., Any], *, bound: bool) -> list[Parameter]:
    hints = get_type_hints(function, include_extras=True)
    parameters = []
    for each in list(inspect.signature(function).parameters.values())[bound:]:
        hint = hints.get(each.name, Any)
        if get_origin(hint) is Unpack:
            options = get_args(hint)[0]
            for name, kind in get_type_hints(options, include_extras=True).items():
                default = Parameter.empty if name in options.__required_keys__ else ...
                parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=kind))
        else:
            parameters.append(each.replace(annotation=hint))
    return parameters


def parameter_facts(name: str, parameters: list[Parameter], types: Types) -> Iterator[str]:
    required = []
    for position, each in enumerate(parameters, 1):
        label = {
            Parameter.POSITIONAL_ONLY: f"#{position}",
            Parameter.POSITIONAL_OR_KEYWORD: f"#{position} {each.name}",
            Parameter.KEYWORD_ONLY: each.name,
        }.get(each.kind) or _STARS[each.kind]
        optional = each.default is not Parameter.empty
        if not optional and each.kind not in _STARS:
            required.append(label)
        default = f" = {value_text(each.default)}" if optional else ""
        yield from types.facts(f"{name}({label})", each.annotation, default)
    yield f"{name}() requires {', '.join(sorted(required)) or 'nothing'}"


def function_facts(name: str, function: Callable[..., Any], types: Types, *, bound: bool) -> Iterator[str]:
    for form in get_overloads(function) or [function]:
        yield from parameter_facts(name, parameters_of(form, bound=bound), types)
        verb = "awaits" if inspect.iscoroutinefunction(form) else "returns"
        yield from types.facts(
            f"{name}() {verb}", get_type_hints(form, include_extras=True).get("return", Any)
        )
