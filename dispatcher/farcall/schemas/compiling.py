"""JSON Schemas from untrusted clients: compiled once, never fetched, and bounded in what they can cost."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from math import inf
from typing import Any, NamedTuple, Self

import jsonschema_rs
import orjson
from pydantic import ValidationError

from farcall.base.allowance import Allowances
from farcall.base.cache import Cache
from farcall.base.errors import InvalidTool
from farcall.model.tools import ToolDeclaration
from farcall.model.values import BadValue, canonical, clip, freeze, place
from farcall.schemas import patterns
from farcall.schemas.cost import Cost

MAX_SCHEMA_BYTES = 128 * 1024
MAX_SCHEMA_DEPTH = 64
MAX_STEPS = 5_000_000
"""The limit for one validation. A step is about one subschema applied to one value."""
_MAX_STEPS_TO_LIST = 20_000
"""The library builds every error before it yields the first, at many times the cost of a yes or no."""
_MAX_BYTES_TO_LIST = 64 * 1024 * 1024
_MAX_PROBLEMS = 8
_PATTERN_SECONDS = 0.5
"""Of CPU, to compile the patterns of a new schema."""
_COMPILED_IN_PLACE_BYTES = 4096
_REPETITION = re.compile(rb"\{(?:\d{0,9},)?(\d{1,9}),?\}")


class Schema:
    """A compiled schema. Get one from `compile_schema` or `SchemaText`."""

    __slots__ = ("_cost", "_validator", "costly", "digest")

    def __init__(self, digest: str, encoded: bytes, pattern_seconds: float) -> None:
        self.digest = digest
        """Equal for schemas that differ only in key order or the spelling of numbers."""
        schema = orjson.loads(encoded)
        self._cost = Cost(schema, pattern_seconds)
        self.costly = self._cost.needs_metering or self._cost.has_guarded_patterns
        """Whether checking a value can take much longer than reading it."""
        try:
            self._validator = jsonschema_rs.validator_for(
                schema,
                offline=True,
                validate_formats=False,
                pattern_options=patterns.LINEAR,
                keywords={patterns.KEYWORD: patterns.Keyword} if self._cost.has_guarded_patterns else None,
            )
        except jsonschema_rs.ValidationError as error:
            raise InvalidTool(f"not a valid JSON Schema: {'; '.join(islice(_causes([error]), 3))}") from None
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise InvalidTool(f"not a valid JSON Schema: {clip(str(error), 300)}") from None

    def problem(self, value: Any) -> str | None:
        """None if the value fits. Otherwise, short text that says where it does not, and why."""
        cost = self._cost
        try:
            if cost.needs_metering and cost.steps(value, MAX_STEPS) > MAX_STEPS:
                return "The value is too large or too deeply nested to check against this schema."
            if not cost.has_guarded_patterns:
                return None if self._validator.is_valid(value) else self._describe(value)
            with patterns.Allowance() as allowance:
                problem = None if self._validator.is_valid(value) else self._describe(value)
            return allowance.problem or problem
        except (TypeError, ValueError) as error:
            return f"The value is not JSON: {clip(str(error), 200)}"

    def _describe(self, value: Any) -> str:
        errors: Iterable[jsonschema_rs.ValidationError] = ()
        # Each error holds a copy of the part of the value that it is about.
        limit = min(_MAX_STEPS_TO_LIST, _MAX_BYTES_TO_LIST // len(orjson.dumps(value)))
        if self._cost.steps(value, limit) <= limit:
            errors = self._validator.iter_errors(value)
        elif not self._cost.has_unions:  # A union's one error holds all those of its branches.
            try:
                self._validator.validate(value)
            except jsonschema_rs.ValidationError as error:
                errors = [error]
        causes = list(islice(_causes(errors), _MAX_PROBLEMS + 1))
        if len(causes) > _MAX_PROBLEMS:
            causes[-1] = "and more"
        return "; ".join(causes) or "The value does not fit the schema, and is too large to say where."


def _causes(errors: Iterable[jsonschema_rs.ValidationError]) -> Iterator[str]:
    for error in errors:
        path, message = error.instance_path, error.message
        kind = error.kind
        if isinstance(kind, kind.AnyOf | kind.OneOfNotValid) and kind.context:
            # "Not valid under any of the schemas" gives a model nothing to act on.
            nearest = min(kind.context, key=lambda branch: _distance(branch, len(path)))
            if _distance(nearest, len(path))[0] == 0:
                yield from _causes(nearest)
                continue
            message = ", or ".join(dict.fromkeys(clip(b[0].message, 100) for b in kind.context[:6] if b))
        yield f"{place('', path)}: {clip(message, 240)}" if path else clip(message, 240)


def _distance(branch: list[jsonschema_rs.ValidationError], depth: int) -> tuple[int, int]:
    """How unlikely it is that a union's branch was meant: first by a wrong type or tag, then by errors."""
    wrong = sum(
        (error.kind.name in ("type", "enum") and len(error.instance_path) == depth)
        or (error.kind.name == "const" and len(error.instance_path) <= depth + 1)
        for error in branch[:50]
    )
    return wrong, len(branch)


_cache: Cache[Schema] = Cache(128 * 1024 * 1024)


def cached_schema(digest: str) -> Schema | None:
    """The schema with this digest, if this process has compiled it lately."""
    return _cache.get(digest)


class SchemaText(NamedTuple):
    """The form of a schema to keep. Compiled, it can take 160 times as much, so only this module's cache holds that."""

    digest: str
    json: bytes

    @classmethod
    def of(cls, schema: dict[str, Any]) -> Self:
        if not isinstance(schema, dict):
            raise InvalidTool("a schema must be a JSON object")
        try:
            copy, encoded = freeze(
                schema,
                max_bytes=MAX_SCHEMA_BYTES,
                max_depth=MAX_SCHEMA_DEPTH,
                root="schema",
                round_integers=True,
            )
        except BadValue as error:
            raise InvalidTool(str(error)) from None
        return cls(hashlib.sha256(canonical(copy)).hexdigest()[:16], encoded)

    def compile(self, pattern_seconds: float = inf) -> Schema:
        """A schema that has been accepted has no time limit, or a slow moment would make its tool fail."""
        return _cache.get(self.digest) or _cache.put(
            self.digest, Schema(self.digest, self.json, pattern_seconds), _compiled_bytes(self.json)
        )

    async def compile_for(self, session: str, allowances: Allowances) -> Schema:
        """One that is long or has patterns is compiled in a thread, at the session's cost."""
        if schema := _cache.get(self.digest):
            return schema
        if len(self.json) <= _COMPILED_IN_PLACE_BYTES and b'"pattern' not in self.json:
            return self.compile()
        return await allowances.aside(session, self.compile)


def compile_schema(schema: dict[str, Any]) -> Schema:
    """Raises `InvalidTool` if the schema is invalid, refers outside itself, or could hang a validation."""
    return SchemaText.of(schema).compile(_PATTERN_SECONDS)


def _compiled_bytes(encoded: bytes) -> int:
    """An estimate, far above the text: `{}` takes a node of the graph, and `.{1,1000}` is a thousand copies."""
    repetitions = sum(int(each) for each in _REPETITION.findall(encoded))
    of_patterns = 10_000 * encoded.count(b'"pattern') + 1500 * min(repetitions, 10_000)
    of_parts = 900 * encoded.count(b"{") + 200 * (encoded.count(b"[") + encoded.count(b","))
    return 4000 + 8 * len(encoded) + of_parts + of_patterns


def check_input_schema(schema: dict[str, Any]) -> Schema:
    """As `compile_schema`, for a schema that arguments must be able to fit."""
    compiled = compile_schema(schema)
    if not compiled._cost.admits_objects:
        raise InvalidTool('arguments are an object, so the schema must describe one: {"type": "object", …}')
    return compiled


def check_declaration(raw: dict[str, Any]) -> ToolDeclaration:
    """A declaration whose fields and schemas are all usable. Raises `InvalidTool`, naming the field."""
    name = raw.get("name") if isinstance(raw, dict) else None
    subject = f"Tool {clip(name, 128)!a}" if isinstance(name, str) else "A tool"
    try:
        declared = ToolDeclaration.model_validate(raw)
    except ValidationError as error:
        causes = [
            f"{place('', detail['loc']) or 'declaration'}: "
            + ("unknown field" if detail["type"] == "extra_forbidden" else detail["msg"])
            for detail in error.errors()[:_MAX_PROBLEMS]
        ]
        raise InvalidTool(f"{subject}: {'; '.join(causes)}") from None
    field = "input_schema"
    try:
        check_input_schema(declared.input_schema)
        field = "output_schema"
        if declared.output_schema is not None:
            compile_schema(declared.output_schema)
    except InvalidTool as error:
        raise InvalidTool(f"{subject}: {field}: {error}") from None
    return declared
