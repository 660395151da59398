"""What one step of a tenant's condition may cost. The CEL library holds the GIL, and nothing can stop a step.

A step ends when the library calls Python, as it does in each pass of a loop. So it runs each operator at most once,
and each operator but `matches` is linear in its operands.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sized
from math import inf

from farcall.base.cache import cached

MOST_WORK = 100_000
"""Passes times values. The library takes up to about 250 ns for each."""
_BYTES_PER_VALUE = 256
LOADING_PASSES = 8
_DURATION_PASSES = 50
_SEARCHES_PER_WORK = 5
"""A search is one part of a pattern, tried on one byte."""
_COMPILING_WORK = 25
"""For each byte of a pattern with its repeats written out. A Unicode class counts as many bytes."""
_UNICODE_CLASS, _FOLDED_CLASS = 58, 1500


def values_in(value: object) -> float:
    """Its values and keys, with more for long text. Infinite once it is plain that no condition could read it."""
    values, characters, unseen = 1, 0, [value]
    while unseen:
        if isinstance(each := unseen.pop(), str):
            characters += len(each if each.isascii() else each.encode(errors="replace"))
        elif isinstance(each, list | tuple | Mapping):
            for members in (each, each.values()) if isinstance(each, Mapping) else (each,):
                if (values := values + len(members)) * LOADING_PASSES > MOST_WORK:
                    return inf
                unseen += members
    return values + characters / _BYTES_PER_VALUE


def pieces_of(text: object = None, separator: object = None, limit: object = None) -> int:
    """At most how many `split` would give."""
    if not (isinstance(text, str) and isinstance(separator, str)):
        return len(text) if isinstance(text, Sized) else 0
    pieces = text.count(separator) + 1
    return min(pieces, limit) if isinstance(limit, int) and limit > 0 else pieces


_TOKEN = re.compile(r"\.\s*\w+|\w+|&&|\|\||[<>=!]=?|\S")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_APART = {"&&", "||", "?", ":", "<", "<=", ">", ">=", "==", "!=", "in"}
"""No value holds what is on both sides of one of these."""
_LOOPS = {"all", "exists", "exists_one", "existsOne", "filter"}
_SCALARS = {"size", "has", "int", "uint", "double", "contains", "startsWith", "endsWith", "matches"}


def most_passes(code: str, variables: Iterable[str]) -> float:
    """How often one step can go over all that a condition reads. `code` has blanks for strings, and has no `map`."""
    reader = _Reader(code)
    try:
        reader.group(dict.fromkeys(variables, 1), "")
    except RecursionError:
        return inf
    return reader.passes


class _Reader:
    """It counts the copies of the input that each value can join. Each token is a pass over the value before it."""

    def __init__(self, code: str) -> None:
        self._tokens = ["".join(each.split()) for each in reversed(_TOKEN.findall(code))]
        self.passes = LOADING_PASSES

    def group(self, names: Mapping[str, int], closer: str) -> int:
        """The copies in all the expressions up to `closer`."""
        copies = 0
        while self._tokens and self._tokens[-1] != closer:
            copies += self._expression(names, closer)
        self._take()
        return copies

    def _take(self) -> str:
        return self._tokens.pop() if self._tokens else ""

    def _expression(self, names: Mapping[str, int], closer: str) -> int:
        """The copies in the expression up to the next comma or `closer`."""
        most = joined = operand = 0
        while self._tokens and self._tokens[-1] != closer and (token := self._take()) != ",":
            name = token.lstrip(".")
            function = name if self._tokens[-1:] == ["("] else ""
            if token in _APART and (token, closer) != (":", "}"):
                most, joined, operand = max(most, joined + operand), 0, 0
            elif function in _LOOPS:
                operand = self._loop(names, function, max(1, operand))
            elif function in _SCALARS or function == "duration":
                operand += self.group(names, _CLOSERS[self._take()])
                self.passes += operand * _DURATION_PASSES * (function == "duration")
                operand = 0
            elif function == "split":
                operand += 1  # Its pieces count as input, even those of a literal.
            elif token in _CLOSERS:
                operand += self.group(names, _CLOSERS[token])
            elif token == name:
                joined, operand = joined + operand, names.get(name, 0)
            self.passes += joined + operand
        return max(most, joined + operand)

    def _loop(self, names: Mapping[str, int], macro: str, items: int) -> int:
        self._take()
        item = {}
        while (token := self._take()) not in (",", ""):
            item[token] = items
        self.group({**names, **item}, ")")
        self.passes += items * (3 if macro == "filter" else 1)
        return items if macro == "filter" else 0


# Only the syntax that this reads exactly as the library does. Anything else leaves a lone `[`, `{` or `(?`.
_PART = re.compile(
    r"\\[pPxuU]\{[^}]*\}|\\[pP]?.|\[\^?+(?:\\.|[^\[\]\\])++\]|\(\?[ims-]*[:)]|\(\?|\{[0-9]{1,9}(?:,[0-9]{0,9})?\}|.",
    re.DOTALL,
)
_UNICODE = re.compile(r"\\[dDsSwWpP]")
_WIDE = re.compile(r"\\[DSWpP]|-[^\x00-\x7f]|-\\[xuU]|--|&&|~~")
"""To ignore case in such a class, the library looks at each of up to a million characters."""


class PatternCost:
    """Raises `ValueError` for a regular expression that a tenant may not use."""

    def __init__(self, pattern: str) -> None:
        parts = _PART.findall(pattern)
        if not {"[", "{", "(?"}.isdisjoint(parts):
            raise ValueError(
                "it may have no nested class, named group, unescaped bracket, or flag but `i`, `m` and `s`"
            )
        compiling = _written_out(parts, lambda part: len(part.encode()) + _unicode_cost(part))
        if any(part.startswith("(?") and "i" in part for part in parts):
            classes = (part for part in parts if part.startswith(("[", r"\p", r"\P")))
            compiling += _FOLDED_CLASS * sum(len(_WIDE.findall(each)) for each in classes)
        self._compiling = compiling * _COMPILING_WORK
        if self._compiling > MOST_WORK:
            raise ValueError(r"it is too large; repeat less, or write `[a-z0-9_]` for a repeated `\w`")
        self._size = _written_out(parts, lambda part: 1 + len(part) // 16)

    def of(self, text: str) -> float:
        return max(self._compiling, self._size * len(text.encode()) / _SEARCHES_PER_WORK)


def _unicode_cost(part: str) -> int:
    return _UNICODE_CLASS * len(_UNICODE.findall(part))


def _written_out(parts: list[str], weigh: Callable[[str], int]) -> int:
    """The sum of the weights, with each counted repeat written out."""
    sizes, last = [0], 0
    for part in parts:
        if part[0] == "(" and part[-1] != ")":
            sizes.append(1)
        elif part[0] in "{*+?":
            repeated = 1 + last * max([1, *map(int, re.findall("[0-9]+", part))])
            sizes[-1], last = sizes[-1] - last + repeated, repeated
        else:
            last = sizes.pop() if part == ")" and len(sizes) > 1 else weigh(part)
            sizes[-1] += last
    return sum(sizes)


def _cached_bytes(pattern: str) -> int:
    return 500 + 4 * len(pattern)


pattern_cost = cached(1024 * 1024, _cached_bytes)(PatternCost)
