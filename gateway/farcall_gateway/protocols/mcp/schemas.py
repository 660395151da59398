"""A tool's schemas in forms that the stock clients take.

Those clients check each result against the output schema. Their validators differ from ours, and from each other,
on formats, patterns, ids and drafts. A mismatch fails the whole tool list, or a result after the tool has run.
So they get only a result's shape: a looser schema that admits every value that the declared one does.
"""

import re
from typing import Any

import jsonschema_rs
import orjson
from mcp.shared.inbound import X_MCP_HEADER_KEY, find_invalid_x_mcp_header

from farcall.backend.support import follow_pointer, subschemas

Schema = dict[str, Any]

_DRAFT = re.compile(r"https?://json-schema\.org/(?:draft[-/](04|06|07|2019-09|2020-12)/)?schema#?")
# The clients' validators recurse once for each level, and the TypeScript one for each branch too.
_DEPTH, _BRANCHES = 24, 64
_GROWTH = 8
"""How many times larger than the declared schema a shape may become, as references are written out."""
_INHERITED = re.compile(
    r"constructor|hasOwnProperty|isPrototypeOf|propertyIsEnumerable|to(Locale)?String|valueOf"
    r"|__(proto|(define|lookup)[GS]etter)__"
)
"""Properties that every JavaScript object inherits. The TypeScript client mistakes them for a result's own."""
UNREADABLE_KEY = "constructor"
"""The TypeScript SDK 1, on zod 3, refuses a structured result or a whole list's `properties` with this key."""


def input_schema(declared: Schema, *, legacy: bool) -> Schema:
    """Clients refuse the whole list if one schema lacks `type: object`, or has a boolean as a property's schema."""
    schema: Schema = declared | {"type": "object"}
    if "properties" in schema:
        schema["properties"] = {
            name: {} if each is True else {"not": {}} if each is False else each
            for name, each in schema["properties"].items()
        }
    if find_invalid_x_mcp_header(schema):  # Clients would drop the tool.
        schema = orjson.loads(orjson.dumps(schema))
        _remove_headers(schema)
    if legacy and UNREADABLE_KEY in schema.get("properties", ()):
        moved = {f"^{UNREADABLE_KEY}$": schema["properties"].pop(UNREADABLE_KEY)}
        schema["patternProperties"] = schema.get("patternProperties", {}) | moved
    return schema


def _remove_headers(schema: Schema) -> None:
    schema.pop(X_MCP_HEADER_KEY, None)
    for _, each in subschemas(schema):
        _remove_headers(each)


def output_schema(declared: Schema | None, *, legacy: bool) -> Schema | None:
    # Under any other `$schema`, we may not have enforced even `type`.
    draft = declared and _DRAFT.fullmatch(declared.get("$schema", "http://json-schema.org/schema"))
    if not declared or not draft:
        return None
    shape = _Shaper(declared, draft[1] or "2020-12").shape(declared, 0)
    if legacy and shape.get("type") != "object":  # Before 2026-07-28, only an object can be structured.
        return None
    # What a reference finds under an unknown keyword was never checked against a metaschema.
    return shape if shape and jsonschema_rs.meta.is_valid(shape) else None


class _Shaper:
    """Copies the keywords that mean the same to every validator. Leaving one out only ever admits more."""

    def __init__(self, root: Schema, draft: str) -> None:
        self._root = root
        self._draft = draft
        self._room = _GROWTH * len(orjson.dumps(root))
        self._entered = {id(root)}

    def shape(self, schema: Any, depth: int) -> Schema:
        if not isinstance(schema, dict) or depth > _DEPTH or self._room < 0 or self._is_embedded(schema):
            return {}
        shape = {word: schema[word] for word in ("title", "description") if word in schema}
        if "$ref" in schema:  # Older drafts ignore whatever stands beside it.
            self._room -= len(orjson.dumps([shape, schema["$ref"]]))
            return self._follow(schema["$ref"], depth) | shape
        if "type" in schema:
            shape["type"] = schema["type"]
        if isinstance(required := schema.get("required"), list):
            shape["required"] = [name for name in required if not _INHERITED.fullmatch(str(name))]
        if "const" in schema and self._draft != "04" and _is_simple(schema["const"]):
            shape["const"] = schema["const"]
        if isinstance(values := schema.get("enum"), list):
            self._room -= len(values)
            if values and all(map(_is_simple, values)):
                shape["enum"] = values
        self._room -= len(orjson.dumps(shape))
        return shape | self._parts(schema, depth + 1)

    def _parts(self, schema: Schema, depth: int) -> Schema:
        parts: Schema = {}
        if isinstance(named := schema.get("properties"), dict):
            self._room -= sum(len(name) + 1 for name in named)
            parts["properties"] = {
                name: self.shape(each, depth)
                for name, each in named.items()
                if not _INHERITED.fullmatch(name)
            }
        # Only a map keeps `additionalProperties`, so a client with an older list accepts a result's new property.
        elif "patternProperties" not in schema and (
            rest := self.shape(schema.get("additionalProperties"), depth)
        ):
            parts["additionalProperties"] = rest
        # Drafts differ on which items `items` covers when it stands beside `prefixItems`.
        if "prefixItems" not in schema and isinstance(schema.get("items"), dict):
            parts["items"] = self.shape(schema["items"], depth)
        # Two branches of a `oneOf` may have the same shape.
        lists = {"allOf": schema.get("allOf"), "anyOf": schema.get("anyOf") or schema.get("oneOf")}
        if self._draft == "2020-12":
            lists["prefixItems"] = schema.get("prefixItems")
        for word, each in lists.items():
            if isinstance(each, list) and 0 < len(each) <= _BRANCHES:
                parts[word] = [self.shape(branch, depth) for branch in each]
        return parts

    def _follow(self, reference: Any, depth: int) -> Schema:
        """What a JSON pointer leads to, written out. Any other reference, or a recursive one, admits anything."""
        trail = follow_pointer(self._root, reference) if isinstance(reference, str) else []
        if not trail or any(isinstance(each, dict) and self._is_embedded(each) for each in trail):
            return {}
        if id(target := trail[-1]) in self._entered:
            return {}
        self._entered.add(id(target))
        shape = self.shape(target, depth + 1)
        self._entered.remove(id(target))
        return shape

    def _is_embedded(self, schema: Schema) -> bool:
        """Whether the schema has its own id, so that its pointers do not start at the root."""
        return schema is not self._root and isinstance(
            schema.get("id" if self._draft == "04" else "$id"), str
        )


def _is_simple(value: object) -> bool:
    """Whether all validators agree on what equals it."""
    return value is None or isinstance(value, str) or (isinstance(value, int | float) and abs(value) < 2**53)
