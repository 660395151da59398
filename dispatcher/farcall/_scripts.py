"""Assembles each Lua script from its file, the shared files that it uses, and what Python defines."""

import json
import re
from hashlib import sha1
from importlib.resources import files
from string import Formatter
from typing import NamedTuple

from farcall._keys import HOSTS, KEYS
from farcall._lifecycle import REASONS, STARTED
from farcall._settings import Settings, shared_settings

_LUA = files("farcall") / "lua"
_USES = re.compile(r"^-- Uses: (.*)$", re.MULTILINE)


class Script(NamedTuple):
    source: str
    sha: str


def _key_function(name: str) -> str:
    parts = list(Formatter().parse(KEYS[name].template))
    pieces = [piece for text, field, _, _ in parts for piece in (json.dumps(text), field) if piece]
    parameters = ", ".join(field for _, field, _, _ in parts if field)
    return f"local function {name}_key({parameters}) return PREFIX .. {' .. '.join(pieces)} end"


def _lookup_function(name: str, table: dict[str, tuple[object, ...]]) -> str:
    """A chain of comparisons, since a table would be built anew on every run."""
    cases = (
        f"  if name == {json.dumps(key)} then return {', '.join(map(json.dumps, values))} end\n"
        for key, values in table.items()
    )
    return f"local function {name}(name)\n{''.join(cases)}  error('no such name: ' .. name)\nend"


def _with_libraries(text: str, seen: set[str]) -> str:
    before = []
    for line in _USES.findall(text):
        for name in line.split(", "):
            if name not in seen:
                seen.add(name)
                before.append(_with_libraries((_LUA / "lib" / f"{name}.lua").read_text("utf-8"), seen))
    return "\n".join([*before, text])


def _assemble(text: str) -> Script:
    body = _with_libraries(text, set())
    defaults = shared_settings(Settings.model_construct(), only_set=False)
    reasons = {name: (status, STARTED[status], message) for name, (status, message) in REASONS.items()}
    header = [
        # The one declared key is the partition's prefix. It routes the script, and is never written.
        f"local PREFIX, HOSTS = KEYS[1], {json.dumps(HOSTS)}",
        *(_key_function(name) for name in KEYS if re.search(rf"\b{name}_key\(", body)),
        _lookup_function("default_setting", {name: (value,) for name, value in defaults.items()}),
        _lookup_function("explain_reason", dict(reasons)) if "explain_reason(" in body else "",
    ]
    source = "\n".join([*header, body])
    return Script(source, sha1(source.encode(), usedforsecurity=False).hexdigest())


SCRIPTS = {
    file.name.removesuffix(".lua"): _assemble(file.read_text("utf-8"))
    for file in _LUA.iterdir()
    if file.name.endswith(".lua")
}
