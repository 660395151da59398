"""Reads the declarations of a TypeScript module, so that no test needs Node. It relies on biome's formatting."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

INTERNAL = "@internal"
STRING = r'"(?:\\.|[^"\\\n])*"'
_COMMENT = re.compile(
    rf"({STRING}|`(?:\\.|[^`\\])*`)|/\*.*?\*/|(?:^|(?<= ))//[^\n]*", re.DOTALL | re.MULTILINE
)
_DECLARATION = re.compile(
    r"(export )?(?:async )?(interface|type|class|function|const|enum) (\w+)(.*)", re.DOTALL
)
_LIST = re.compile(r'(import|export) (?:type )?\{(.*?)\}(?: from "(.*?)")?;', re.DOTALL)


@dataclass(frozen=True)
class Declaration:
    module: Path
    kind: str
    name: str
    text: str
    """All that follows the name."""


@dataclass
class Module:
    names: dict[str, Declaration | tuple[Path, str]]
    """What it declares, or where it takes a name from."""
    exports: dict[str, str]


@cache
def module(path: Path) -> Module:
    found = Module({}, {})
    source = _COMMENT.sub(_uncommented, path.read_text("utf-8"))
    for statement in re.split(r"^(?=[a-z])", source, flags=re.MULTILINE):
        if declared := _DECLARATION.match(statement):
            exported, kind, name, text = declared.groups()
            found.names[name] = Declaration(path, kind, name, text.rstrip())
            if exported:
                found.exports[name] = name
        elif listed := _LIST.match(statement):
            verb, items, origin = listed.groups()
            for name, alias in re.findall(r"(?:type )?(\w+)(?: as (\w+))?", items):
                if origin and origin.startswith("."):
                    found.names[alias or name] = (path.parent / origin).with_suffix(".ts"), name
                if verb == "export":
                    found.exports[alias or name] = (alias or name) if origin else name
        elif statement.startswith("export"):
            raise ValueError(f"{path.name}: teach tests/surface to read `{statement.splitlines()[0]}`.")
    return found


def _uncommented(match: re.Match[str]) -> str:
    """A string stays. Of a comment, only the mark that keeps a member out of the published types does."""
    return match[1] or (INTERNAL if INTERNAL in match[0] else "")


def lookup(path: Path, name: str) -> Declaration | None:
    found = module(path).names.get(name)
    return lookup(*found) if isinstance(found, tuple) else found


def outermost(text: str) -> Iterator[tuple[int, str]]:
    """The characters that are inside no brackets or quotes, with their positions. Opening brackets count."""
    depth = 0
    for token in re.finditer(rf"{STRING}|=>|.", text, re.DOTALL):
        depth -= token[0] in (")", "]", "}", ">")
        if depth == 0:
            yield token.start(), token[0]
        depth += token[0] in ("(", "[", "{", "<")


def split(text: str, separator: str) -> list[str]:
    cuts = [position for position, token in outermost(text) if token == separator]
    pieces = (text[start + 1 : end] for start, end in zip([-1, *cuts], [*cuts, len(text)], strict=True))
    return [tidy(piece) for piece in pieces if piece.strip()]


def tidy(text: str) -> str:
    """On one line, however it was wrapped."""
    text = " ".join(text.split())
    return re.sub(r"[,;] }", " }", re.sub(r"(?<=[(<\[]) |,? (?=[)>\]])|(?<=[:=(] )\| ", "", text))
