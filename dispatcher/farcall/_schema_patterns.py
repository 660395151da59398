"""A schema's regular expressions, matched in bounded time.

Nearly all run on the linear engine, which has no lookaround. Lookaheads at the very start, as in zod's
email pattern, are the same as several linear patterns that must all hold. What is left, such as zod's
duration pattern, runs on the backtracking engine, but only on short strings and under an allowance.
"""

import re
import time
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, Self

import jsonschema_rs

from farcall._errors import InvalidTool
from farcall._values import clip

KEYWORD = "x-farcall-pattern"
"""Takes the place of `pattern` where the linear engine cannot."""

_SIZE_LIMIT = 4 * 1024 * 1024
LINEAR = jsonschema_rs.RegexOptions(size_limit=_SIZE_LIMIT)
_BACKTRACKING = jsonschema_rs.FancyRegexOptions(backtrack_limit=10_000, size_limit=_SIZE_LIMIT)
MAX_PATTERN_LENGTH = 4096
MAX_BACKTRACKED_LENGTH = 256
_BACKTRACKING_SECONDS = 0.1

_TOKEN = re.compile(
    r"\\[pPu]\{[^}]*\}|\\.|\[(?:\\.|[^\]\\])*\]|\(\?<?[=!]|\{\d{1,9}(?:,\d{0,9})?\}|.", re.DOTALL
)
_LOOKAROUND = ("(?=", "(?!", "(?<=", "(?<!")


def _validator(pattern: str, options: Any) -> jsonschema_rs.Validator | None:
    try:
        return jsonschema_rs.validator_for({"pattern": pattern}, pattern_options=options)
    except ValueError:
        return None


class Pattern:
    """Raises `InvalidTool` for a pattern that is invalid, or that cannot be matched in bounded time."""

    def __init__(self, source: str) -> None:
        if len(source) > MAX_PATTERN_LENGTH:
            raise InvalidTool(f"a pattern is longer than the limit of {MAX_PATTERN_LENGTH} characters")
        self.source = source
        tokens = _TOKEN.findall(source)
        self.size = _unrolled(tokens)
        """The most work that one character of text can take."""
        self.is_linear = _validator(source, LINEAR) is not None
        self._backtracks = False
        self._parts: list[tuple[jsonschema_rs.Validator, bool]] = []
        if self.is_linear:
            return
        parts = [(_validator(part, LINEAR), wanted) for part, wanted in _split(tokens)]
        self._parts = [(part, wanted) for part, wanted in parts if part is not None]
        if parts and len(self._parts) == len(parts):
            return
        subject = f"the pattern {clip(source, 100)!a}"
        whole = _validator(source, _BACKTRACKING)
        if whole is None:
            raise InvalidTool(f"{subject} is not a valid regular expression, or is too large")
        if self.size > MAX_PATTERN_LENGTH or not _is_shallow(tokens):
            raise InvalidTool(f"{subject} could take too long: it repeats or nests lookarounds too much")
        self._parts, self._backtracks = [(whole, True)], True

    def matches(self, text: str) -> bool:
        if not self._backtracks:
            return all(part.is_valid(text) == wanted for part, wanted in self._parts)
        allowance = _allowance.get()
        if len(text) > MAX_BACKTRACKED_LENGTH or allowance.seconds <= 0:
            return allowance.refuse(self)
        started = time.thread_time()
        error = next(self._parts[0][0].iter_errors(text), None)
        allowance.seconds -= time.thread_time() - started
        return error is None or (not isinstance(error.kind, error.kind.Pattern) and allowance.refuse(self))


compile_pattern = lru_cache(maxsize=256)(Pattern)


def _unrolled(tokens: list[str]) -> int:
    """About how long the pattern would be with each counted repeat written out."""
    sizes, last = [0], 1
    for token in tokens:
        if token[0] == "(":
            sizes.append(0)
        elif token[0] == "{" and len(token) > 1:
            sizes[-1] += last * max(0, max(map(int, re.findall(r"\d+", token))) - 1)
        else:
            last = sizes.pop() if token == ")" and len(sizes) > 1 else 1
            sizes[-1] += last
    return sum(sizes)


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
    """The backtracking that one validation may do. Past it, the value is refused, even under a `not`."""

    def __init__(self) -> None:
        self.seconds = _BACKTRACKING_SECONDS
        self.problem: str | None = None

    def __enter__(self) -> Self:
        self._token = _allowance.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _allowance.reset(self._token)

    def refuse(self, pattern: Pattern) -> bool:
        self.problem = (
            f"The strings are too long or too many to check against the pattern {clip(pattern.source, 100)}, "
            f"which takes at most {MAX_BACKTRACKED_LENGTH} characters."
        )
        return False


_allowance: ContextVar[Allowance] = ContextVar("allowance")


class Lookaround:
    """The validator of `KEYWORD`."""

    def __init__(self, parent_schema: dict[str, Any], value: Any, schema_path: list[str | int]) -> None:
        self._pattern = compile_pattern(value)

    def validate(self, instance: Any) -> None:
        if isinstance(instance, str) and not self._pattern.matches(instance):
            raise ValueError(f'{clip(instance, 60)!r} does not match "{self._pattern.source}"')
