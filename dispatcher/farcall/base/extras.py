"""Optional dependencies."""

from importlib.util import find_spec

from farcall.base.errors import ExtraMissing


def how_to_install(extra: str) -> str:
    """It does not name the package, since the name is not ours in any registry."""
    return f"In a clone of farcall, run `pip install '.[{extra}]'`."


def missing(extra: str, module: str) -> str | None:
    """What to tell the user if `module`, which `extra` brings, is not installed. It imports nothing."""
    if find_spec(module) is None:
        return f"This needs farcall's `{extra}` extra, which is not installed. {how_to_install(extra)}"
    return None


def require(extra: str, module: str, *, preface: str = "") -> None:
    if message := missing(extra, module):
        error = ExtraMissing(preface + message)
        error.name = module
        raise error
