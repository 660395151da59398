"""Finds things in the product by name or by pattern, in whichever private module they are."""

import re
import sys
import tomllib
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[3]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
PACKAGES = [Path(each).name for each in PYPROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]]


def folder(package: str) -> Path:
    return Path(find_spec(package).origin).parent


@cache
def sources(*packages: str, suffix: str = ".py") -> str:
    paths = (path for package in packages for path in sorted(folder(package).rglob(f"*{suffix}")))
    return "\n".join(path.read_text("utf-8") for path in paths)


def matches(pattern: str, text: str) -> list[Any]:
    """`re.findall`, for a pattern that has gone stale if it finds nothing."""
    if found := re.findall(pattern, text, re.MULTILINE):
        return found
    raise LookupError(f"Nothing matches {pattern!r} any more. Teach tests/surface the new spelling.")


def private(package: str, name: str) -> Any:
    """The value of a name, with or without an underscore, in any module that the package imports."""
    import_module(package)
    for module_name, module in sorted(sys.modules.items()):
        if module_name.partition(".")[0] == package:
            for spelling in {name, f"_{name}"} & vars(module).keys():
                return vars(module)[spelling]
    raise LookupError(f"{package} has no {name} any more. Teach tests/surface the new name.")


def public_modules() -> Iterator[str]:
    """Every module with no underscore at the start of any part of its name."""
    for package in PACKAGES:
        for path in sorted(folder(package).rglob("*.py")):
            parts = path.relative_to(folder(package).parent).with_suffix("").parts
            parts = parts[:-1] if parts[-1] == "__init__" else parts
            if not any(part.startswith("_") for part in parts):
                yield ".".join(parts)
