"""A schema's regular expressions, matched in bounded time.

Nearly all run on the linear engine, which has no lookaround. Lookaheads at the very start, as in zod's
email pattern, are the same as several linear patterns that must all hold. What is left, such as zod's
duration pattern, runs on the backtracking engine, but only on short strings.
All but the smallest patterns share an allowance of time in each validation.
"""

import re
from contextvars import ContextVar
from typing import Any, Self

import jsonschema_rs

from farcall.base.cache import cached
from farcall.base.errors import InvalidTool
from farcall.base.stopwatch import Stopwatch
from farcall.model.values import clip

KEYWORD = "x-farcall-pattern"
"""Takes the place of `pattern` where the validator would refuse it, or could take long over it."""

_SIZE_LIMIT = 4 * 1024 * 1024
LINEAR = jsonschema_rs.RegexOptions(size_limit=_SIZE_LIMIT)
_BACKTRACKING = jsonschema_rs.FancyRegexOptions(backtrack_limit=10_000, size_limit=_SIZE_LIMIT)
MAX_PATTERN_LENGTH = 4096
MAX_BACKTRACKED_LENGTH = 256
_SMALL = 16
_MAX_WORK = 40_000_000
"""A pattern's size times a string's length. The linear engine is linear in each."""
_ALLOWANCE_SECONDS = 0.5

_TOKEN = re.compile(
    r"\\[pPu]\{[^}]*\}|\\.|\[(?:\\.|[^\]\\])*\]|\(\?(?:<?[=!]|:)|\{\d{1,9}(?:,\d{0,9})?\}|.", re.DOTALL
)
_LOOKAROUND = ("(?=", "(?!", "(?<=", "(?<!")


def _validator(
    pattern: str, options: Any, draft: Any = jsonschema_rs.Draft202012Validator
) -> jsonschema_rs.Validator | None:
    try:
        return draft({"pattern": pattern}, pattern_options=options)  # type: ignore[no-any-return]
    except ValueError:
        return None


class Pattern:
    """Raises `InvalidTool` for a pattern that is invalid, or that cannot be matched in bounded time."""

    def __init__(self, source: str) -> None:
        if len(source) > MAX_PATTERN_LENGTH:
            raise InvalidTool(f"a pattern is longer than the limit of {MAX_PATTERN_LENGTH} characters")
        self.source = source
        tokens = _TOKEN.findall(source)
        self.size = 1 if _has_one_way(tokens) else max(1, _unrolled(tokens))
        """The most work that one character of text can take."""
        self.longest = _MAX_WORK // self.size
        """The longest string that it is tried on."""
        linear = _validator(source, LINEAR)
        self.is_linear = linear is not None
        # Draft 7 refuses spellings that only JavaScript's `u` flag forbids, such as `\-`.
        self.is_native = self.size <= _SMALL and bool(
            _validator(source, LINEAR, jsonschema_rs.Draft7Validator)
        )
        """Whether the validator can run it as a plain `pattern`, with no time limit."""
        self._parts = [(linear, True)] if linear else _compile_split(tokens)
        if self._parts:
            return
        subject = f"the pattern {clip(source, 100)!a}"
        whole = _validator(source, _BACKTRACKING)
        if whole is None:
            raise InvalidTool(f"{subject} is not a valid regular expression, or is too large")
        if _unrolled(tokens) > MAX_PATTERN_LENGTH or not _is_shallow(tokens):
            raise InvalidTool(f"{subject} could take too long: it repeats or nests lookarounds too much")
        self._parts, self.longest = [(whole, True)], MAX_BACKTRACKED_LENGTH

    def matches(self, text: str) -> bool:
        allowance = _allowance.get()
        if len(text) > self.longest or allowance.spent.seconds >= _ALLOWANCE_SECONDS:
            return allowance.refuse(self)
        with allowance.spent:
            for part, wanted in self._parts:
                error = next(part.iter_errors(text), None)
                if error is not None and not isinstance(error.kind, error.kind.Pattern):
                    return allowance.refuse(self)  # The engine gave up, which is neither yes nor no.
                if (error is None) != wanted:
                    return False
            return True


def _compiled_bytes(source: str) -> int:
    """The engine writes out each repeat, and a Unicode class has hundreds of ranges."""
    each = 50_000 if r"\p" in source.lower() else 1500
    return 8000 + min(each * _unrolled(_TOKEN.findall(source)), 2 * _SIZE_LIMIT)


compile_pattern = cached(64 * 1024 * 1024, _compiled_bytes)(Pattern)


def _unrolled(tokens: list[str]) -> int:
    """About how long the pattern would be with each counted repeat written out."""
    sizes, last = [0], 1
    for token in tokens:
        if token[0] == "(":
            sizes.append(0)
        elif token[0] == "{" and len(token) > 1:
            times = max(1, *map(int, re.findall(r"\d+", token)))
            sizes[-1] += last * (times - 1)
            last *= times  # Another count may follow.
        elif token not in ("^", "$", "|", "*", "+", "?"):
            last = sizes.pop() if token == ")" and len(sizes) > 1 else 1
            sizes[-1] += last
    return sum(sizes)


def _has_one_way(tokens: list[str]) -> bool:
    """Whether it is like `^.{1,5000}$`, where the engine follows one path however large the count."""
    repeats = [index for index, token in enumerate(tokens) if token[0] in "*+?{"]
    plain = not any(token[0] in "(|" for token in tokens)
    return plain and tokens[:1] == ["^"] and all(index >= len(tokens) - 2 for index in repeats)


def _compile_split(tokens: list[str]) -> list[tuple[jsonschema_rs.Validator, bool]]:
    parts = []
    for source, wanted in _split(tokens):
        if (part := _validator(source, LINEAR)) is None:
            return []
        parts.append((part, wanted))
    return parts


def _split(tokens: list[str]) -> list[tuple[str, bool]]:
    """`^(?=A)(?!B)C` as patterns, each with whether it must match. Empty for any other shape."""
    if tokens[:1] != ["^"]:
        return []
    parts, start, depth = [], 1, 0
    for index, token in enumerate(tokens):
        depth += (token[0] == "(") - (token == ")")
        if depth == 0 and token == "|":
            return []
        if depth == 0 and token == ")" and tokens[start] in ("(?=", "(?!"):
            parts.append((f"^(?:{''.join(tokens[start + 1 : index])})", tokens[start] == "(?="))
            start = index + 1
    return [*parts, (f"^(?:{''.join(tokens[start:])})", True)]


def _is_shallow(tokens: list[str]) -> bool:
    """The engine counts only backtracks, and nested lookarounds or calls can run for ever without one."""
    groups: list[str] = []
    for token in tokens:
        if token == r"\g" or (token in _LOOKAROUND and any(group in _LOOKAROUND for group in groups)):
            return False
        if token[0] == "(":
            groups.append(token)
        elif token == ")" and groups:
            groups.pop()
    return True


class Allowance:
    """One validation's CPU time for patterns. Past it, the value is refused, even under a `not`."""

    def __init__(self) -> None:
        self.spent = Stopwatch()
        self.problem: str | None = None

    def __enter__(self) -> Self:
        self._token = _allowance.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _allowance.reset(self._token)

    def refuse(self, pattern: Pattern) -> bool:
        self.problem = (
            f"The strings are too long or too many to check against the pattern {clip(pattern.source, 100)}, "
            f"which takes at most {pattern.longest} characters."
        )
        return False


_allowance: ContextVar[Allowance] = ContextVar("allowance")


class Keyword:
    """The validator of `KEYWORD`."""

    def __init__(self, parent_schema: dict[str, Any], value: Any, schema_path: list[str | int]) -> None:
        self._pattern = compile_pattern(value)

    def validate(self, instance: Any) -> None:
        if isinstance(instance, str) and not self._pattern.matches(instance):
            raise ValueError(f'{clip(instance, 60)!r} does not match "{self._pattern.source}"')
