"""TypeScript declarations, made from JSON Schemas. A description or a name cannot break out of its place."""

import re
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any, NamedTuple

import orjson

from farcall.executions.naming import path_of
from farcall.model.tools import Tool
from farcall.schemas.graph import follow_pointer

_IDENTIFIER = re.compile(r"[A-Za-z_$][A-Za-z0-9_$]*")
_SIMPLE = {"string": "string", "number": "number", "integer": "number", "boolean": "boolean", "null": "null"}
_TYPES, _DEPTH = 1000, 32
"""Past either, the rest of a schema is `any`. Definitions that refer to one another would expand without bound."""

RUNTIME = {
    "llm": """\
    call(options: { prompt: string; systemPrompt?: string; model?: string; temperature?: number; context?: object }): Promise<string>;
    extract<T = unknown>(options: { prompt: string; schema: object; context?: object }): Promise<T>;
    classify(options: { text: string; categories: string[]; context?: object }): Promise<string>;""",  # noqa: E501
    "approval": """\
    /** The script's own question to its user. A yes allows no call that policy would stop. */
    request(message: string, context?: object): Promise<{ approved: boolean; response?: unknown; timestamp: number }>;""",  # noqa: E501
    "embedding": """\
    /** Keeps the text and its vector until the script ends, and gives its id. */
    embed<T extends string | string[]>(input: T, metadata?: object): Promise<T extends string ? string : string[]>;
    search(query: string, options?: { topK?: number; minSimilarity?: number; filter?: object }): Promise<{ id: string; text: string; similarity: number; metadata?: any }[]>;
    similarity(a: number[], b: number[]): number;
    getAll(): { id: string; text: string; embedding: number[]; metadata?: any }[];
    count(): number;""",  # noqa: E501
    "cache": """\
    get<T = unknown>(key: string): Promise<T | null>;
    /** Shared by the session's scripts. `ttl` is in seconds: an hour by default, and at most a day. */
    set(key: string, value: unknown, ttl?: number): Promise<void>;
    has(key: string): Promise<boolean>;
    delete(key: string): Promise<void>;
    clear(): Promise<void>;""",
    "progress": "    report(message: string, fraction?: number): void;",
}


def runtime_declarations(names: Iterable[str] = RUNTIME) -> str:
    chosen = [name for name in RUNTIME if name in names]
    members = "".join(f"  {name}: {{\n{RUNTIME[name]}\n  }};\n" for name in chosen)
    bare = (name for name in chosen if name in ("llm", "approval", "embedding"))
    return f"declare const atp: {{\n{members}}};\n" + "".join(
        f"declare const {name}: typeof atp.{name};\n" for name in bare
    )


def declarations(tools: Iterable[Tool]) -> str:
    """`declare const api`, with every one of these tools."""
    return f"declare const api: {_namespace([(path_of(tool).split('.'), tool) for tool in tools], '')};\n"


def signature(tool: Tool) -> str:
    """How a script calls the tool, on one line."""
    steps = (
        f".{each}" if _IDENTIFIER.fullmatch(each) else f"[{_json(each)}]" for each in path_of(tool).split(".")
    )
    return f"api{''.join(steps)}{_callable(tool)}"


def _namespace(members: list[tuple[list[str], Tool]], indent: str) -> str:
    inner, lines = indent + "  ", []
    children: dict[str, list[tuple[list[str], Tool]]] = {}
    for path, tool in members:
        if path:
            children.setdefault(path[0], []).append((path[1:], tool))
        else:  # It is a tool, and also has tools under it.
            lines.append(f"{_comment(tool.description)}{_callable(tool)};")
    for name, below in sorted(children.items()):
        if len(below) == 1 and not below[0][0]:
            tool = below[0][1]
            lines += filter(None, (_comment(tool.description).strip(), f"{_key(name)}{_callable(tool)};"))
        else:
            lines.append(f"{_key(name)}: {_namespace(below, inner)};")
    return "{\n" + "".join(f"{inner}{line}\n" for line in lines) + indent + "}"


def _callable(tool: Tool) -> str:
    takes, gives = tool.input_schema, tool.output_schema
    optional = "" if takes.keys() & {"$ref", "allOf", "anyOf", "oneOf"} or takes.get("required") else "?"
    result = _type(gives, _Place.top(gives)) if gives else "any"
    return f"(args{optional}: {_type(takes, _Place.top(takes))}): Promise<{result}>"


class _Place(NamedTuple):
    """Where in a schema a type is being written."""

    root: Any
    written: Iterator[int]
    within: tuple[str, ...] = ()
    """The references being expanded."""
    depth: int = 0

    @classmethod
    def top(cls, schema: Any) -> "_Place":
        return cls(schema, count())


def _type(schema: Any, place: _Place) -> str:
    place = place._replace(depth=place.depth + 1)
    if place.depth > _DEPTH or next(place.written) >= _TYPES:
        return "any"
    if not isinstance(schema, dict):
        return "never" if schema is False else "unknown"
    if "const" in schema:
        return _json(schema["const"])
    if "enum" in schema:
        return " | ".join(map(_json, schema["enum"])) or "never"
    parts = []
    if isinstance(reference := schema.get("$ref"), str):
        inside = place._replace(within=(*place.within, reference))
        target = (follow_pointer(place.root, reference) or [None])[-1]
        parts.append("any" if reference in place.within else _type(target, inside))
    parts += (_type(each, place) for each in schema.get("allOf", ()))
    for choice in ("anyOf", "oneOf"):
        if choice in schema:
            parts.append(" | ".join(_type(each, place) for each in schema[choice]))
    kinds = schema.get("type", "object" if "properties" in schema else [])
    if kinds := [kinds] if isinstance(kinds, str) else kinds:
        parts.append(" | ".join(_of_kind(kind, schema, place) for kind in kinds))
    return parts[0] if len(parts) == 1 else " & ".join(f"({each})" for each in parts) or "unknown"


def _of_kind(kind: str, schema: dict[str, Any], place: _Place) -> str:
    if kind == "array":
        items = schema.get("prefixItems", schema.get("items"))
        if isinstance(items, list):
            return f"[{', '.join(_type(each, place) for each in items)}]"
        return f"Array<{_type(items, place)}>"
    if kind != "object":
        return _SIMPLE.get(kind, "unknown")
    if not (properties := schema.get("properties")):
        return f"Record<string, {_type(schema.get('additionalProperties'), place)}>"
    members = (
        _comment(each.get("description", "") if isinstance(each, dict) else "")
        + f"{_key(name)}{'' if name in schema.get('required', ()) else '?'}: {_type(each, place)}"
        for name, each in properties.items()
    )
    return f"{{ {'; '.join(members)} }}"


def _comment(text: str) -> str:
    return f"/** {' '.join(text.split()).replace('*/', '* /')} */ " if text else ""


def _key(name: str) -> str:
    # Unquoted, `new(...)` would declare a constructor.
    return name if _IDENTIFIER.fullmatch(name) and name != "new" else _json(name)


def _json(value: Any) -> str:
    return orjson.dumps(value).decode()
