"""The facts of one class: its kind, bases, constructor, fields, attributes and methods."""

import ast
import dataclasses
import enum
import inspect
import textwrap
from collections.abc import Iterator
from functools import cached_property
from inspect import Parameter
from typing import Any, get_type_hints, is_typeddict

from pydantic import BaseModel
from pydantic_settings import BaseSettings

from tests.surface.readers.annotations import Types, is_ours, name_of, value_text
from tests.surface.readers.signatures import function_facts, parameter_facts, parameters_of

_PROTOCOLS = {
    f"__{name}__"
    for name in ("aenter", "aiter", "await", "bool", "call", "contains", "enter", "getitem", "iter", "len")
}


def class_facts(kind: type, types: Types, exported: set[Any]) -> Iterator[str]:
    name = name_of(kind)
    for base in kind.__mro__[1:]:
        # Another library's own ancestry is not ours to keep.
        direct = any(base in each.__bases__ for each in kind.__mro__ if is_ours(each))
        if base in exported or (direct and not is_ours(base) and base.__name__ not in ("object", "Generic")):
            yield f"{name} is a {name_of(base)}"
    if issubclass(kind, enum.Enum):
        yield from (f"{name}.{each.name} = {value_text(each)}" for each in kind)
        return
    if dataclasses.is_dataclass(kind):
        yield f"{name} is a dataclass"
    if issubclass(kind, tuple):
        yield f"{name} unpacks as {', '.join(kind._fields)}"
    if is_typeddict(kind):
        yield f"{name} requires {', '.join(sorted(kind.__required_keys__)) or 'nothing'}"
    elif kind in exported and not issubclass(kind, BaseSettings):  # Settings have a snapshot of their own.
        yield from _constructor_facts(name, kind, types, exported)
    yield from _member_facts(name, kind, types)


def _constructor_facts(name: str, kind: type, types: Types, exported: set[Any]) -> Iterator[str]:
    if issubclass(kind, BaseModel):
        parameters = [
            Parameter(
                field_name,
                Parameter.KEYWORD_ONLY,
                default=Parameter.empty
                if field.is_required()
                else field.get_default(call_default_factory=True),
                annotation=field.annotation,
            )
            for field_name, field in kind.model_fields.items()
        ]
    elif dataclasses.is_dataclass(kind) or issubclass(kind, tuple):
        hints = get_type_hints(kind, include_extras=True)
        parameters = [
            p.replace(annotation=hints[p.name]) for p in inspect.signature(kind).parameters.values()
        ]
    elif is_ours(kind.__init__):
        parameters = parameters_of(kind.__init__, bound=True)
    else:
        return
    needed = (each.annotation for each in parameters if each.default is Parameter.empty)
    if any(isinstance(each, type) and is_ours(each) and each not in exported for each in needed):
        yield f"{name} is made only by farcall"
    else:
        yield from parameter_facts(name, parameters, types)


def _member_facts(name: str, kind: type, types: Types) -> Iterator[str]:
    lineage = [each for each in reversed(kind.__mro__) if is_ours(each)]
    members = {key: value for each in lineage for key, value in vars(each).items()}
    if issubclass(kind, BaseModel):
        annotated = {key: field.annotation for key, field in kind.model_fields.items()}
        members = {key: value for key, value in members.items() if not key.startswith("model_")}
    else:
        annotated = get_type_hints(kind, include_extras=True)
    if issubclass(kind, BaseSettings):
        annotated = {}
    for key, hint in annotated.items():
        if _is_public(key):
            constant = key in members and not dataclasses.is_dataclass(kind) and not issubclass(kind, tuple)
            yield from types.facts(
                f"{name}.{key}", hint, f" = {value_text(members[key])}" if constant else ""
            )

    for key, member in members.items():
        if not _is_public(key) or key in annotated:
            continue
        if isinstance(member, property | cached_property):
            getter = member.fget if isinstance(member, property) else member.func
            yield from types.facts(f"{name}.{key}", get_type_hints(getter).get("return", Any))
            if getattr(member, "fset", None):
                yield f"{name}.{key} can be set"
        elif isinstance(member, classmethod | staticmethod):
            yield f"{name}.{key}() needs no instance"
            bound = isinstance(member, classmethod)
            yield from function_facts(f"{name}.{key}", member.__func__, types, bound=bound)
        elif inspect.isfunction(member):
            yield from function_facts(f"{name}.{key}", member, types, bound=True)
        elif not inspect.ismemberdescriptor(member):
            yield f"{name}.{key} = {value_text(member)}"

    for key in _assigned(members) - annotated.keys():
        if _is_public(key) and not isinstance(members.get(key), property):
            yield f"{name}.{key} is an attribute"


def _is_public(key: str) -> bool:
    return not key.startswith("_") or key in _PROTOCOLS


def _assigned(members: dict[str, Any]) -> set[str]:
    """What any method assigns to `self`. Generated methods have no source."""
    found = set()
    for method in members.values():
        if inspect.isfunction(method) and inspect.unwrap(method).__code__.co_filename.endswith(".py"):
            if not is_ours(method) or hasattr(method, "__wrapped__"):
                continue
            for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(method)))):
                match node:
                    case ast.Attribute(value=ast.Name(id="self"), ctx=ast.Store()):
                        found.add(node.attr)
    return found
