"""How much work a schema can cause.

The validator cannot be interrupted, so the work is worked out beforehand from the graph of subschemas.
A schema that multiplies itself is refused. One whose cost depends on the value, such as a recursive
union, is metered: each value's steps are counted before the validator sees it.
"""

import math
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, unquote, urljoin

from farcall import _schema_patterns as patterns
from farcall._errors import InvalidTool
from farcall._values import clip

MAX_EXPANDED = 50_000
"""Subschemas, with every reference written out."""
MAX_CHAIN = 200
"""Subschemas within subschemas, through references too."""
_UNMETERED_WIDTH = 64
_LIGHT_PATTERN = 512
_COMPILE_SECONDS = 0.5

_MAPS = ("properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions")
_HERE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas", "dependencies")
_EVERY_MEMBER = ("patternProperties", "unevaluatedProperties")
_EVERY_ITEM = ("contains", "unevaluatedItems")
_SUBSCHEMAS = {*_MAPS, *_HERE, *_EVERY_MEMBER, *_EVERY_ITEM}
_SUBSCHEMAS |= {
    "additionalProperties",
    "propertyNames",
    "items",
    "prefixItems",
    "additionalItems",
    "contentSchema",
}

_Path = tuple[str | int, ...]


@dataclass(eq=False, slots=True)
class _Node:
    """One subschema, and those that it applies to the same value or to its parts."""

    weight: int = 1
    per_character: float = 0
    here: list["_Node"] = field(default_factory=list)
    named: dict[str | int, "_Node"] = field(default_factory=dict)
    """By property name or by position."""
    other_members: list["_Node"] = field(default_factory=list)
    other_items: list["_Node"] = field(default_factory=list)
    every_member: list["_Node"] = field(default_factory=list)
    every_item: list["_Node"] = field(default_factory=list)
    keys: list["_Node"] = field(default_factory=list)


def _subschemas(schema: dict[str, Any]) -> Iterator[tuple[_Path, dict[str, Any]]]:
    for keyword, value in schema.items():
        if keyword not in _SUBSCHEMAS:
            continue
        if isinstance(value, dict) and keyword not in _MAPS:
            yield (keyword,), value
        elif isinstance(value, dict | list):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                if isinstance(item, dict):
                    yield (keyword, key), item


class _Linker:
    """Builds the graph, and rewrites each reference as a pointer from the root.

    With ids and anchors gone, the validator cannot resolve a reference differently from the graph.
    """

    def __init__(self, root: dict[str, Any]) -> None:
        self.root = root
        self.id_keyword = "id" if "draft-04" in str(root.get("$schema")) else "$id"
        self.nodes: dict[_Path, _Node] = {}
        self.targets: dict[tuple[str, str], _Path] = {}
        self.dynamic: Counter[str] = Counter()
        self.references: list[tuple[_Node, dict[str, Any], str, str]] = []
        self.looks_around = False
        self.deadline = time.thread_time() + _COMPILE_SECONDS
        self.add(root, (), "https://schema.invalid/")
        for node, schema, keyword, base in self.references:  # The list grows as targets are added.
            self.link(node, schema, keyword, base)

    def add(self, schema: dict[str, Any], path: _Path, base: str) -> _Node:
        if path in self.nodes:
            return self.nodes[path]
        node = self.nodes[path] = _Node()
        base = self.name(schema, path, base)
        for keyword in ("$ref", "$dynamicRef", "$recursiveRef"):
            if isinstance(schema.get(keyword), str):
                self.references.append((node, schema, keyword, base))
        for keyword in ("enum", "required", "dependentRequired", "properties"):
            if isinstance(schema.get(keyword), list | dict):
                node.weight += len(schema[keyword]) // 16
        self.add_patterns(node, schema)
        for step, subschema in _subschemas(schema):
            child, keyword = self.add(subschema, path + step, base), step[0]
            if keyword in _HERE:
                node.here += [child] * _passes(schema)
            elif keyword in _EVERY_MEMBER:
                node.every_member += [child] * _passes(schema)
            elif keyword in _EVERY_ITEM:
                node.every_item += [child] * _passes(schema)
            elif keyword in ("properties", "prefixItems", "items") and len(step) == 2:
                if node.named.setdefault(step[1], child) is not child:
                    node.every_item.append(child)
            elif keyword == "additionalProperties":
                node.other_members += [child] * _passes(schema)
            elif keyword in ("items", "additionalItems"):
                # Draft 7 ignores `prefixItems`, so there `items` applies to those positions as well.
                (node.every_item if "prefixItems" in schema else node.other_items).append(child)
            elif keyword == "propertyNames":
                node.keys.append(child)
        return node

    def name(self, schema: dict[str, Any], path: _Path, base: str) -> str:
        """Record and remove what names this subschema. Returns the base of its references."""
        anchors = []
        if path and isinstance(schema.get("$schema"), str):
            del schema["$schema"]
        if isinstance(schema.get(self.id_keyword), str):
            base, anchor = _join(base, schema.pop(self.id_keyword))
            anchors.append(anchor)
        if not path:
            anchors.append("")
        for keyword in ("$anchor", "$dynamicAnchor"):
            if isinstance(schema.get(keyword), str):
                anchors.append(schema.pop(keyword))
                self.dynamic[anchors[-1]] += keyword == "$dynamicAnchor"
        for anchor in anchors:
            self.targets.setdefault((base, anchor), path)
        return base

    def add_patterns(self, node: _Node, schema: dict[str, Any]) -> None:
        schema.pop(patterns.KEYWORD, None)
        sources = list(keys) if isinstance(keys := schema.get("patternProperties"), dict) else []
        for source in sources:
            pattern = self.pattern(source)
            if not pattern.is_linear:
                raise InvalidTool(f"patternProperties cannot use lookaround, as {clip(source, 100)!a} does")
            node.keys.append(_Node(weight=8, per_character=_per_character(pattern)))
        if isinstance(schema.get("pattern"), str):
            pattern = self.pattern(schema["pattern"])
            node.weight += 8
            node.per_character = _per_character(pattern)
            if not pattern.is_linear:
                schema[patterns.KEYWORD] = schema.pop("pattern")
                node.weight += _UNMETERED_WIDTH
                self.looks_around = True

    def pattern(self, source: str) -> patterns.Pattern:
        if time.thread_time() > self.deadline:
            raise InvalidTool("the schema's patterns take too long to compile")
        return patterns.compile_pattern(source)

    def link(self, node: _Node, schema: dict[str, Any], keyword: str, base: str) -> None:
        subject = f"{keyword} {clip(schema[keyword], 100)!a}"
        base, fragment = _join(base, schema[keyword])
        if (base, "") not in self.targets:
            raise InvalidTool(f"{subject} points outside the schema, and nothing is fetched; put it in $defs")
        is_pointer = fragment.startswith("/")
        start = self.targets.get((base, "" if is_pointer else fragment))
        if start is None:
            raise InvalidTool(f"{subject} points to nothing")
        if (keyword == "$dynamicRef" and self.dynamic[fragment] > 1) or (
            keyword == "$recursiveRef" and start
        ):
            raise InvalidTool(f"{subject} has more than one possible target; use $ref")
        steps = [step.replace("~1", "/").replace("~0", "~") for step in fragment.split("/")[1:] if is_pointer]
        target: Any = self.root
        path: _Path = ()
        for step in (*start, *steps):
            if isinstance(target, dict) and isinstance(target.get(self.id_keyword), str):
                del target[self.id_keyword]
            try:
                path += (int(step) if isinstance(target, list) else step,)
                target = target[path[-1]]
            except (LookupError, TypeError, ValueError):
                raise InvalidTool(f"{subject} points to nothing") from None
        if not isinstance(target, dict | bool):
            raise InvalidTool(f"{subject} points to something that is not a schema")
        escaped = (str(step).replace("~", "~0").replace("/", "~1") for step in path)
        schema[keyword] = "#" + "".join(f"/{quote(step, safe='$')}" for step in escaped)
        if isinstance(target, dict):
            node.here += [self.add(target, path, base)] * _passes(schema)


def _passes(schema: dict[str, Any]) -> int:
    """To learn what is unevaluated, the validator goes over the other keywords again."""
    return 3 if "unevaluatedProperties" in schema or "unevaluatedItems" in schema else 1


def _per_character(pattern: patterns.Pattern) -> float:
    return pattern.size / 32 if pattern.size > _LIGHT_PATTERN else 1 / 16


def _join(base: str, reference: str) -> tuple[str, str]:
    address, _, fragment = reference.partition("#")
    try:
        return urljoin(base, address) if address else base, unquote(fragment)
    except ValueError:
        raise InvalidTool(f"{clip(reference, 100)!a} is not a valid URI") from None


class _Sizer:
    """Refuses a graph that explodes, and finds its width: the most steps at one place in a value."""

    def __init__(self) -> None:
        self.in_place: dict[_Node, int | None] = {}
        self.whole: dict[_Node, tuple[float, float]] = {}

    def check_in_place(self, node: _Node, depth: int = 0) -> int:
        if node not in self.in_place:
            _check_chain(depth)
            self.in_place[node] = None
            self.in_place[node] = 1 + sum([self.check_in_place(child, depth + 1) for child in node.here])
        size = self.in_place[node]
        if size is None:
            raise InvalidTool("a $ref leads back to itself without going into a property or an item")
        _check_expanded(size)
        return size

    def measure(self, node: _Node, depth: int = 0) -> tuple[float, float]:
        """Expanded size and width. Both are infinite for a node that leads to recursion."""
        if node in self.whole:
            return self.whole[node]
        _check_chain(depth)
        self.whole[node] = (math.inf, math.inf)
        size, widest = 1.0, 0.0
        width = node.weight if node.per_character < 1 else math.inf
        for child in (*node.here, *node.every_member, *node.every_item, *node.keys):
            measured = self.measure(child, depth + 1)
            size, width = size + measured[0], width + measured[1]
        for child in (*node.named.values(), *node.other_members, *node.other_items):
            measured = self.measure(child, depth + 1)
            size, widest = size + measured[0], max(widest, measured[1])
        _check_expanded(size)
        self.whole[node] = (size, width + widest * max(1, len(node.other_members)))
        return self.whole[node]


def _check_chain(depth: int) -> None:
    if depth > MAX_CHAIN:
        raise InvalidTool(f"the schema's references nest more than {MAX_CHAIN} deep")


def _check_expanded(size: float) -> None:
    if MAX_EXPANDED < size < math.inf:
        raise InvalidTool(f"the schema expands to more than {MAX_EXPANDED} subschemas")


_KEYS, _OTHER_MEMBER, _OTHER_ITEM = object(), object(), object()


class _Position:
    """The subschemas that apply at one place in a value, each with how many times."""

    def __init__(self, applied: Counter[_Node], order: dict[_Node, int]) -> None:
        reached, pending = set(applied), list(applied)
        while pending:
            fresh = set(pending.pop().here) - reached
            reached |= fresh
            pending += fresh
        for node in sorted(reached, key=lambda node: order.get(node, 0), reverse=True):
            for child in node.here:
                applied[child] += applied[node]
        self.applied = applied
        self.weight = sum(node.weight * times for node, times in applied.items())
        self.per_character = sum(node.per_character * times for node, times in applied.items())
        self.names = {name for node in applied for name in node.named}
        self.has_keys = any(node.keys for node in applied)
        self.next: dict[object, _Position] = {}

    def inside(self, step: Any) -> Counter[_Node]:
        applied: Counter[_Node] = Counter()
        is_item = step is _OTHER_ITEM or isinstance(step, int)
        for node, times in self.applied.items():
            if step is _KEYS:
                children = node.keys
            else:
                others = node.other_items if is_item else node.other_members
                children = [node.named[step]] if step in node.named else others
                children = children + (node.every_item if is_item else node.every_member)
            for child in children:
                applied[child] += times
        return applied


class Graph:
    """Takes over `schema`, and rewrites it for the validator. Raises `InvalidTool` if it is unsafe."""

    def __init__(self, schema: dict[str, Any]) -> None:
        linker, sizer = _Linker(schema), _Sizer()
        for node in linker.nodes.values():
            sizer.check_in_place(node)
        self._root = linker.nodes[()]
        self.needs_metering = sizer.measure(self._root)[1] > _UNMETERED_WIDTH
        self.looks_around = linker.looks_around
        # A node is larger than any that it applies in place, so size puts parents before children.
        self._order = {node: size or 0 for node, size in sizer.in_place.items()}
        self.admits_objects = _admits_objects(schema, self._root, linker.nodes)

    def steps(self, value: Any, limit: int) -> float:
        """An upper bound on the work of validating `value`. Counting stops once it passes `limit`."""
        total = 0.0
        pending = [(value, _Position(Counter([self._root]), self._order))]
        while pending and total <= limit:
            value, position = pending.pop()
            total += position.weight
            if isinstance(value, str):
                total += len(value) * position.per_character
            elif isinstance(value, dict | list | tuple) and position.applied:
                total += len(value) * max(1, position.weight / 8)
                if total > limit:
                    break
                other = _OTHER_MEMBER if isinstance(value, dict) else _OTHER_ITEM
                parts: list[tuple[Any, Any]] = [
                    (step if step in position.names else other, part)
                    for step, part in (value.items() if isinstance(value, dict) else enumerate(value))
                ]
                if position.has_keys and isinstance(value, dict):
                    parts += [(_KEYS, key) for key in value]
                for step, part in parts:
                    if step not in position.next:
                        inner = position.next[step] = _Position(position.inside(step), self._order)
                        total += 10 * (len(position.applied) + len(inner.applied))
                        if total > limit:
                            break
                    pending.append((part, position.next[step]))
        return total


def _admits_objects(root: dict[str, Any], start: _Node, nodes: dict[_Path, _Node]) -> bool:
    """False where `type` rules objects out, at the root or in all that the root refers to or chooses from."""
    paths = {node: path for path, node in nodes.items()}

    def admits(node: _Node) -> bool:
        schema: Any = root
        for step in paths[node]:
            schema = schema[step]
        if "type" in schema:
            return "object" in (schema["type"] if isinstance(schema["type"], list) else [schema["type"]])
        if node.here and schema.keys() & {"$ref", "allOf", "anyOf", "oneOf"}:
            return any(map(admits, node.here))
        return True

    return admits(start)
