"""The server's catalogue entry for a tool, and how it overrides a client's declaration."""

import hashlib
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from farcall.model.tools import Consent, Effect, Label, Tool, ToolDeclaration, ToolName
from farcall.model.values import BadValue, canonical, place
from farcall.policy.fields import (
    ArgumentPath,
    Flag,
    InputSchema,
    OneOrMany,
    OutputSchema,
    Seconds,
    Section,
    suggestion,
)
from farcall.schemas.compiling import SchemaText

MAX_RESOURCES = 1000
MAX_RESOURCE_LENGTH = 4096


class CatalogueEntry(Section):
    """What the server says of a tool. A field that is None is left to the tool's declaration."""

    name: ToolName
    description: Annotated[str, Field(max_length=16_384)] | None = None
    input_schema: InputSchema | None = None
    output_schema: OutputSchema | None = None
    effect: Effect | None = None
    retry_safe: Flag | None = None
    timeout: Seconds | None = None
    consent: Consent | None = None
    labels: Annotated[tuple[Label, ...], Field(max_length=16), OneOrMany] = ()
    resources: Annotated[tuple[ArgumentPath, ...], Field(max_length=32), OneOrMany] | None = None
    """The arguments that name what the tool touches, as dotted paths."""
    trusted: Flag = False
    """No attacker can write any part of its results, errors or progress."""
    host: Flag = False
    """The name is reserved for a guarded host function."""

    @model_validator(mode="after")
    def _resources_are_arguments(self) -> Self:
        # A misspelt `bcc` would always be absent, and the real one would go unchecked.
        schema = self.input_schema or {}
        known = schema.get("properties")
        if known and not schema.keys() & {"$ref", "allOf", "anyOf", "oneOf", "if", "patternProperties"}:
            for path in self.resources or ():
                if path not in known and path.partition(".")[0] not in known:
                    raise ValueError(f"the resource `{path}` is not in input_schema{suggestion(path, known)}")
        return self

    @cached_property
    def fingerprint(self) -> str:
        """Changes when what a call froze of this entry changes: not for new wording, consent or labels."""
        schemas = [
            None if schema is None else SchemaText.of(schema).digest
            for schema in (self.input_schema, self.output_schema)
        ]
        frozen = [self.effect, self.resources, schemas, self.retry_safe, self.host]
        return hashlib.sha256(canonical(frozen)).hexdigest()[:16]

    def resources_of(self, arguments: Mapping[str, Any]) -> tuple[str, ...] | None:
        """The distinct resources that these arguments name, or None if the entry does not say where they are.

        Strings are kept whole: whether "a, b" is one resource or two is the handler's business, so it is
        the patterns that refuse to let such a string through a wildcard.
        """
        if self.resources is None:
            return None
        found: dict[str, None] = {}
        for path in self.resources:
            for resource in _strings_at(arguments, path, ()):
                found[resource] = None
                if len(found) > MAX_RESOURCES:
                    raise BadValue(
                        "arguments_too_large", f"arguments must name at most {MAX_RESOURCES} resources."
                    )
        return tuple(found)


def _strings_at(value: Any, path: str, at: tuple[str | int, ...]) -> Iterator[str]:
    # Models that must fill every field send null for one that they mean to leave out.
    if value is None:
        return
    if isinstance(value, list | tuple):
        for index, item in enumerate(value):
            if item is None or isinstance(item, list | tuple):
                raise _not_a_resource((*at, index), "an object" if path else "a string")
            yield from _strings_at(item, path, (*at, index))
    elif not path:
        if not isinstance(value, str):
            raise _not_a_resource(
                at, "a string" if isinstance(at[-1], int) else "a string or a list of strings"
            )
        if len(value) > MAX_RESOURCE_LENGTH:
            raise _not_a_resource(at, f"at most {MAX_RESOURCE_LENGTH} characters")
        yield value
    elif isinstance(value, Mapping):
        key, _, rest = path.partition(".")
        yield from _strings_at(value.get(key), rest, (*at, key))
        if rest:  # The key may itself have a dot in it.
            yield from _strings_at(value.get(path), "", (*at, path))
    else:
        raise _not_a_resource(at, "an object")


def _not_a_resource(at: tuple[str | int, ...], expected: str) -> BadValue:
    return BadValue("malformed_arguments", f"{place('arguments', at)} must be {expected}.")


def overlay(entry: CatalogueEntry | None, declared: ToolDeclaration | None) -> Tool | None:
    """The tool that callers see. Nothing in the declaration loosens the entry."""
    if declared is None:
        if entry is None or entry.input_schema is None:
            return None
        declared = ToolDeclaration(name=entry.name)
    timeout = None if declared.timeout_ms is None else declared.timeout_ms / 1000
    categories = declared.consent.categories if declared.consent else ()
    if entry is None:
        return Tool(
            name=declared.name,
            description=declared.description,
            input_schema=declared.input_schema,
            output_schema=declared.output_schema,
            effect=declared.effect,
            retry_safe=declared.retry_safe,
            timeout=timeout,
            consent=declared.consent,
            labels=tuple(dict.fromkeys(categories)),
        )

    consent = entry.consent or declared.consent
    # An entry's consent with no categories is asked every time. Adding the client's would let it be remembered.
    if entry.consent and entry.consent.categories:
        categories = tuple(dict.fromkeys(entry.consent.categories + categories))
        consent = entry.consent.model_copy(update={"categories": categories})
    retry_safe = entry.retry_safe
    if retry_safe is None:
        retry_safe = declared.retry_safe and entry.effect in (None, "read")
    return Tool(
        name=entry.name,
        description=declared.description if entry.description is None else entry.description,
        input_schema=declared.input_schema if entry.input_schema is None else entry.input_schema,
        output_schema=declared.output_schema if entry.output_schema is None else entry.output_schema,
        effect=entry.effect or declared.effect,
        retry_safe=retry_safe,
        timeout=entry.timeout or timeout,
        consent=consent,
        labels=tuple(dict.fromkeys(entry.labels + categories)),
        runs_on="host" if entry.host else "client",
    )
