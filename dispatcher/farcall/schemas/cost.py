"""How much work a schema can cause.

The validator cannot be interrupted, so the work is worked out beforehand from the graph of subschemas.
A schema that multiplies itself is refused. One whose cost depends on the value, such as a recursive
union, is metered: each value's steps are counted before the validator sees it.
"""

import math
from collections import Counter
from typing import Any

from farcall.base.errors import InvalidTool
from farcall.schemas.graph import Linker, Node, Path

MAX_EXPANDED = 50_000
"""The most subschemas, with every reference expanded."""
MAX_CHAIN = 200
"""The deepest nesting of subschemas, through references too."""
MAX_CHAIN_IN_PLACE = 40
"""The same, at one place in a value. The validator's stack holds this many for each level of the value."""
_UNMETERED_WIDTH = 64


class _Sizer:
    """Refuses a graph that explodes, and finds its width: the most steps at one place in a value."""

    def __init__(self) -> None:
        self.in_place: dict[Node, int | None] = {}
        self.heights: dict[Node, int] = {}
        self.whole: dict[Node, tuple[float, float]] = {}

    def check_in_place(self, node: Node, depth: int = 0) -> int:
        if node not in self.in_place:
            _check_chain(depth, MAX_CHAIN_IN_PLACE)
            self.in_place[node] = None
            self.in_place[node] = 1 + sum([self.check_in_place(child, depth + 1) for child in node.here])
            self.heights[node] = 1 + max((self.heights[child] for child in node.here), default=0)
            _check_chain(self.heights[node], MAX_CHAIN_IN_PLACE)
        size = self.in_place[node]
        if size is None:
            raise InvalidTool("a $ref leads back to itself without going into a property or an item")
        _check_expanded(size)
        return size

    def measure(self, node: Node, depth: int = 0) -> tuple[float, float]:
        """Expanded size and width. Both are infinite for a node that leads to recursion."""
        if node in self.whole:
            return self.whole[node]
        _check_chain(depth, MAX_CHAIN)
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


def _check_chain(depth: int, limit: int) -> None:
    if depth > limit:
        raise InvalidTool(f"the schema's references and combinations nest more than {limit} deep")


def _check_expanded(size: float) -> None:
    if MAX_EXPANDED < size < math.inf:
        raise InvalidTool(f"the schema expands to more than {MAX_EXPANDED} subschemas")


_KEYS, _OTHER_MEMBER, _OTHER_ITEM = object(), object(), object()


class _Position:
    """The subschemas that apply at one place in a value, each with how many times."""

    def __init__(self, applied: Counter[Node], order: dict[Node, int]) -> None:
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

    def inside(self, step: Any) -> Counter[Node]:
        applied: Counter[Node] = Counter()
        is_item = step is _OTHER_ITEM or isinstance(step, int)
        for node, times in self.applied.items():
            if step is _KEYS:
                children = node.keys
            else:
                others = node.other_items if is_item else node.other_members
                children = (node.named[step],) if step in node.named else others
                children = children + (node.every_item if is_item else node.every_member)
            for child in children:
                applied[child] += times
        return applied


class Cost:
    """Takes over `schema`, and rewrites it for the validator. Raises `InvalidTool` if it is unsafe."""

    def __init__(self, schema: dict[str, Any], pattern_seconds: float) -> None:
        linker, sizer = Linker(schema, pattern_seconds), _Sizer()
        for node in linker.nodes.values():
            sizer.check_in_place(node)
        self._root = linker.nodes[()]
        self.needs_metering = sizer.measure(self._root)[1] > _UNMETERED_WIDTH
        self.has_guarded_patterns = linker.has_guarded_patterns
        self.has_unions = linker.has_unions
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


def _admits_objects(root: dict[str, Any], start: Node, nodes: dict[Path, Node]) -> bool:
    """False where `type` rules objects out, at the root or in all that the root refers to or chooses from."""
    paths = {node: path for path, node in nodes.items()}

    def admits(node: Node) -> bool:
        schema: Any = root
        for step in paths[node]:
            schema = schema[step]
        if "type" in schema:
            return "object" in (schema["type"] if isinstance(schema["type"], list) else [schema["type"]])
        if node.here and schema.keys() & {"$ref", "allOf", "anyOf", "oneOf"}:
            return any(map(admits, node.here))
        return True

    return admits(start)
