"""Assembles each Lua script from its file, the shared files that it uses, and what Python defines."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from functools import cache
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
_KEY_CALL = re.compile(r"\b(\w+)_key\(([^()]*)\)")
_FUNCTION = re.compile(r"^local function (\w+)\(.*\n(?:(?: .*)?\n)*?end\n", re.MULTILINE)
_COMMENT = re.compile(r"^ *--.*\n", re.MULTILINE)

# The declared keys are prefixes: the partition's, and the inboxes'. They route the script, and are never written.
_PREFIXES = "local PREFIX, INBOXES = KEYS[1], KEYS[2] or KEYS[1]"

# Setting a script up costs a third as much as a transition, so the busiest do several at a time.
# Each one's inputs follow its partition's prefix. One that is refused, as by a full Redis, fails no other.
_BATCH_PREFIXES = "local PREFIX, INBOXES = ARGV[1], KEYS[1]"
_BATCH = """
local function transition(ARGV)
{text}
end
local function run(first)
  enter(ARGV[first])
  return transition({{ unpack(ARGV, first + 1, first + {width}) }})
end
assert(#ARGV % ({width} + 1) == 0, 'wrong number of inputs')
if #ARGV == {width} + 1 then return run(1) end
local replies = {{}}
unsent = {{}}
for first = 1, #ARGV, {width} + 1 do
  local ran, reply = pcall(run, first)
  replies[#replies + 1] = ran and reply or {{ err = type(reply) == 'table' and reply.err or tostring(reply) }}
end
for node, doorbells in pairs(unsent) do send_doorbells(node, doorbells) end
return replies
"""


class Script(NamedTuple):
    source: str
    sha: str
    batches: bool
    """It takes the inputs of one run or of several, and answers several with a list."""


def _spell_key(call: re.Match[str]) -> str:
    """`call_key(id)` becomes `(PREFIX .. "call:" .. (id))`."""
    name, arguments = call[1], iter(call[2].split(","))
    pieces = ["INBOXES" if name == "inbox" else "PREFIX"]
    for text, field, _, _ in Formatter().parse(KEYS[name].template):
        pieces += [json.dumps(text), *([f"({next(arguments)})"] if field else [])]
    return f"({' .. '.join(pieces)})"


def _without_unused(source: str) -> str:
    """Every function is made anew on every run, whether or not it is called."""
    while True:
        uses = Counter(re.findall(r"(?<![\w'])\w+", source))
        unused = [each[0] for each in _FUNCTION.finditer(source) if uses[each[1]] == 1]
        if not unused:
            return source
        for function in unused:
            source = source.replace(function, "")


def _lookup_function(name: str, table: Mapping[str, tuple[object, ...]]) -> str:
    """A chain of comparisons, since a table would be built anew on every run."""
    cases = (
        f"  if name == {json.dumps(key)} then return {', '.join(map(json.dumps, values))} end\n"
        for key, values in table.items()
    )
    return f"local function {name}(name)\n{''.join(cases)}  error('no such name: ' .. name)\nend"


def _expand(text: str) -> str:
    return _KEY_CALL.sub(_spell_key, _COMMENT.sub("", text))


@cache
def _library(name: str) -> tuple[list[str], str]:
    text = (_LUA / "lib" / f"{name}.lua").read_text("utf-8")
    return _uses(text), _expand(text)


def _uses(text: str) -> list[str]:
    return [name for line in _USES.findall(text) for name in line.split(", ")]


def _with_libraries(uses: list[str], code: str, seen: set[str]) -> str:
    before = []
    for name in uses:
        if name not in seen:
            seen.add(name)
            before.append(_with_libraries(*_library(name), seen))
    return "\n".join([*before, code])


_LOOKUPS = {
    "default_setting": _lookup_function(
        "default_setting",
        {
            name: (value,)
            for name, value in shared_settings(Settings.model_construct(), only_set=False).items()
        },
    ),
    "explain_reason": _lookup_function(
        "explain_reason", {name: (status, STARTED[status], text) for name, (status, text) in REASONS.items()}
    ),
}


def _assemble(text: str) -> Script:
    batches = _BATCHES.search(text)
    code = _expand(_BATCH.format(text=text, width=batches[1]) if batches else text)
    body = _with_libraries(_uses(text), code, set())
    lookups = [function for name, function in _LOOKUPS.items() if name in body]
    source = "\n".join(
        [_BATCH_PREFIXES if batches else _PREFIXES, f"local HOSTS = {json.dumps(HOSTS)}", *lookups, body]
    )
    if batches:  # For the others, the gain is not worth a slower start.
        source = _without_unused(source)
    return Script(source, sha1(source.encode(), usedforsecurity=False).hexdigest(), bool(batches))


SCRIPTS = {
    file.name.removesuffix(".lua"): _assemble(file.read_text("utf-8"))
    for file in _LUA.iterdir()
    if file.name.endswith(".lua")
}
