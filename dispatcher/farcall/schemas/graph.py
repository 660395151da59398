"""A schema as a graph of subschemas, with every reference resolved inside it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import inf
from typing import Any
from urllib.parse import quote, unquote, urljoin

import orjson

from farcall.base.errors import InvalidTool
from farcall.base.stopwatch import Stopwatch
from farcall.model.values import clip
from farcall.schemas import patterns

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

Path = tuple[str | int, ...]
Nodes = tuple["Node", ...]
"""Most are empty, and an empty tuple takes neither memory nor the garbage collector's time."""


@dataclass(eq=False, slots=True)
class Node:
    """One subschema, and those that it applies to the same value or to its parts."""

    weight: int = 1
    per_character: float = 0
    here: Nodes = ()
    named: dict[str | int, "Node"] = field(default_factory=dict)
    """By property name or by position."""
    other_members: Nodes = ()
    other_items: Nodes = ()
    every_member: Nodes = ()
    every_item: Nodes = ()
    keys: Nodes = ()


def subschemas(schema: dict[str, Any]) -> Iterator[tuple[Path, dict[str, Any]]]:
    for keyword, value in schema.items():
        if keyword not in _SUBSCHEMAS:
            continue
        if isinstance(value, dict) and keyword not in _MAPS:
            yield (keyword,), value
        elif isinstance(value, dict | list):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                if isinstance(item, dict):
                    yield (keyword, key), item


def follow_pointer(root: Any, reference: str) -> list[Any]:
    """Each value from the root to the target of a reference such as `#/$defs/a`. Empty if it leads to nothing."""
    start, *steps = _steps(unquote(reference))
    if start != "#":
        return []
    trail = [root]
    try:
        for step in steps:
            trail.append(trail[-1][int(step) if isinstance(trail[-1], list) else step])
    except (LookupError, TypeError, ValueError):
        return []
    return trail


def _steps(pointer: str) -> list[str]:
    return [step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")]


class Linker:
    """Builds the graph, and rewrites each reference as a pointer from the root.

    With ids and anchors gone, the validator cannot resolve a reference differently from the graph.
    """

    def __init__(self, root: dict[str, Any], pattern_seconds: float = inf) -> None:
        self.root, self.pattern_seconds = root, pattern_seconds
        self.id_keyword = "id" if "draft-04" in str(root.get("$schema")) else "$id"
        self.nodes: dict[Path, Node] = {}
        self.targets: dict[tuple[str, str], Path] = {}
        self.dynamic: Counter[str] = Counter()
        self.references: list[tuple[Node, dict[str, Any], str, str]] = []
        self.has_guarded_patterns = self.has_unions = False
        self.compiling = Stopwatch()
        with self.compiling:
            self.add(root, (), "https://schema.invalid/")
            for node, schema, keyword, base in self.references:  # The list grows as targets are added.
                self.link(node, schema, keyword, base)

    def add(self, schema: dict[str, Any], path: Path, base: str) -> Node:
        if path in self.nodes:
            return self.nodes[path]
        node = self.nodes[path] = Node()
        base = self.name(schema, path, base)
        for keyword in ("$ref", "$dynamicRef", "$recursiveRef"):
            if isinstance(schema.get(keyword), str):
                self.references.append((node, schema, keyword, base))
        _weigh(node, schema)
        self.has_unions |= "anyOf" in schema or "oneOf" in schema
        self.add_patterns(node, schema)
        children: defaultdict[str, list[Node]] = defaultdict(list)
        for step, subschema in subschemas(schema):
            child, keyword = self.add(subschema, path + step, base), str(step[0])
            if keyword in _HERE:
                children["here"] += [child] * _passes(schema)
            elif keyword in _EVERY_MEMBER:
                children["every_member"] += [child] * _passes(schema)
            elif keyword in _EVERY_ITEM:
                children["every_item"] += [child] * _passes(schema)
            elif keyword in ("properties", "prefixItems", "items") and len(step) == 2:
                if node.named.setdefault(step[1], child) is not child:
                    children["every_item"].append(child)
            elif keyword == "additionalProperties":
                children["other_members"] += [child] * _passes(schema)
            elif keyword in ("items", "additionalItems"):
                # Draft 7 ignores `prefixItems`, so there `items` applies to those positions as well.
                children["every_item" if "prefixItems" in schema else "other_items"].append(child)
            elif keyword == "propertyNames":
                children["keys"].append(child)
        for relation, nodes in children.items():
            setattr(node, relation, (*getattr(node, relation), *nodes))
        return node

    def name(self, schema: dict[str, Any], path: Path, base: str) -> str:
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

    def add_patterns(self, node: Node, schema: dict[str, Any]) -> None:
        schema.pop(patterns.KEYWORD, None)
        sources = list(keys) if isinstance(keys := schema.get("patternProperties"), dict) else []
        for source in sources:
            pattern = self.pattern(source)
            if not pattern.is_linear:
                raise InvalidTool(f"patternProperties cannot use lookaround, as {clip(source, 100)!a} does")
            node.keys += (Node(weight=8, per_character=max(1, pattern.size / 8) / 4),)
        if isinstance(schema.get("pattern"), str):
            pattern = self.pattern(schema["pattern"])
            node.weight += 8
            node.per_character += 1 / 4
            if not pattern.is_native:
                schema[patterns.KEYWORD] = schema.pop("pattern")
                self.has_guarded_patterns = True

    def pattern(self, source: str) -> patterns.Pattern:
        if self.compiling.so_far() > self.pattern_seconds:
            raise InvalidTool("the schema's patterns take too long to compile")
        return patterns.compile_pattern(source)

    def link(self, node: Node, schema: dict[str, Any], keyword: str, base: str) -> None:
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
        steps = _steps(fragment)[1:] if is_pointer else []
        target: Any = self.root
        path: Path = ()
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
            node.here += (self.add(target, path, base),) * _passes(schema)


def _weigh(node: Node, schema: dict[str, Any]) -> None:
    """Charge for the keywords whose work grows with their own size, or with the value's."""
    for keyword in ("const", "enum", "required", "dependentRequired", "dependencies"):
        if keyword in schema:
            node.weight += len(orjson.dumps(schema[keyword])) // 128
    if isinstance(schema.get("properties"), dict):
        node.weight += len(schema["properties"]) // 16
    if schema.keys() & {"minLength", "maxLength", "contentEncoding", "contentMediaType"}:
        node.per_character += 1 / 64
    if isinstance(schema.get("multipleOf"), float):
        node.weight += 64  # Exact decimal arithmetic, on numbers of up to 600 digits.
    if schema.get("uniqueItems"):
        everything = Node(per_character=1 / 64)
        everything.every_item = everything.every_member = (everything,)
        node.every_item += (everything,)


def _passes(schema: dict[str, Any]) -> int:
    """To learn what is unevaluated, the validator goes over the other keywords again."""
    return 3 if "unevaluatedProperties" in schema or "unevaluatedItems" in schema else 1


def _join(base: str, reference: str) -> tuple[str, str]:
    address, _, fragment = reference.partition("#")
    try:
        return urljoin(base, address) if address else base, unquote(fragment)
    except ValueError:
        raise InvalidTool(f"{clip(reference, 100)!a} is not a valid URI") from None
