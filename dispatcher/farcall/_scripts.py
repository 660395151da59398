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
_BATCHES = re.compile(r"^-- Batches: (\d+) inputs each$", re.MULTILINE)

# Setting a script up costs about as much as a fifth of a transition, so the busiest do several at a time.
_BATCH = """
local function transition(ARGV)
{text}
end
if #ARGV == {width} then return transition(ARGV) end
assert(#ARGV % {width} == 0, 'wrong number of inputs')
local replies = {{}}
for first = 1, #ARGV, {width} do
  replies[#replies + 1] = transition({{ unpack(ARGV, first, first + {width} - 1) }})
end
return replies
"""


class Script(NamedTuple):
    source: str
    sha: str
    width: int
    """If not zero: it takes this many inputs, or those of several runs, one after another."""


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
    width = int(batches[1]) if (batches := _BATCHES.search(text)) else 0
    body = _with_libraries(_BATCH.format(text=text, width=width) if width else text, set())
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
    return Script(source, sha1(source.encode(), usedforsecurity=False).hexdigest(), width)


SCRIPTS = {
    file.name.removesuffix(".lua"): _assemble(file.read_text("utf-8"))
    for file in _LUA.iterdir()
    if file.name.endswith(".lua")
}
