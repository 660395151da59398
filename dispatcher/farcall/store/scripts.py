"""Assembles a Lua script from its file, the shared files that it names under `Uses`, and what Python defines.

Each package keeps its scripts in its folder `lua`, whose `__init__.py` has one typed function for each.
"""

import json
import re
from collections.abc import Awaitable
from functools import cache, cached_property
from hashlib import sha1
from importlib.resources import files
from string import Formatter
from typing import Any, Protocol

from farcall.model.settings import Settings, shared_settings
from farcall.store.generated import functions
from farcall.store.keys import FORMAT, HOSTS, KEYS, LARGE_VALUE_BYTES, Layout
from farcall.store.nesting import nest_functions
from farcall.store.redis.connections import Argument

_DEFAULTS = shared_settings(Settings.model_construct(), only_set=False)
_USES = re.compile(r"^-- Uses: (.*)$", re.MULTILINE)
_BATCHES = re.compile(r"^-- Batches: (\d+) inputs each$", re.MULTILINE)
_KEY_CALL = re.compile(r"\b(\w+)_key\(([^()]*)\)")
_SETTING = re.compile(r"\bsetting\('(\w+)'\)")
_COMMENT = re.compile(r"^ *--.*\n", re.MULTILINE)

# The declared keys are prefixes: the partition's, and the inboxes'. They route the script, and are never written.
_PREFIXES = "local PREFIX, INBOXES = KEYS[1], KEYS[2] or KEYS[1]"

_CONSTANTS = f"local HOSTS, FORMAT, LARGE_VALUE_BYTES = '{HOSTS}', '{FORMAT} ', {LARGE_VALUE_BYTES}"

_SEND = "for process in pairs(unsent) do send_notifications(process) end"
_SINGLE = f"""
local function transition()
{{text}}
end
local reply = transition()
{_SEND}
return reply
"""

# Setting a script up costs a third as much as a transition, so the busiest scripts run several in one EVALSHA.
# Each run's inputs follow its partition's prefix, and are its `...`.
# An error in one run, such as out of memory, fails no other.
_BATCH_PREFIXES = "local PREFIX, INBOXES = ARGV[1], KEYS[1]"
_BATCH = f"""
local function transition(...)
{{text}}
end
local function run(first)
  enter(ARGV[first])
  return transition(unpack(ARGV, first + 1, first + {{width}}))
end
assert(#ARGV % ({{width}} + 1) == 0, 'wrong number of inputs')
local replies = {{{{}}}}
if #ARGV == {{width}} + 1 then
  replies = run(1)
else
  for first = 1, #ARGV, {{width}} + 1 do
    local ran, reply = pcall(run, first)
    replies[#replies + 1] = ran and reply or {{{{ err = type(reply) == 'table' and reply.err or tostring(reply) }}}}
  end
end
{_SEND}
return replies
"""


SCRIPTS: dict[str, "Script"] = {}
"""Every script of the packages that have been imported, by name."""


class Script:
    def __init__(self, package: str, name: str, *, creates: bool = False) -> None:
        self.name = name
        self.creates = creates
        """Whether it creates something, so that resending it after a loss of writes could create that twice."""
        self._package = package
        assert name not in SCRIPTS, f"two scripts are named {name}"
        SCRIPTS[name] = self

    @cached_property
    def _text(self) -> str:
        return (files(self._package) / f"{self.name}.lua").read_text("utf-8")

    @cached_property
    def batches(self) -> int:
        """The number of inputs of each run if the script batches, and otherwise 0."""
        return int(found[1]) if (found := _BATCHES.search(self._text)) else 0

    @cached_property
    def source(self) -> str:
        text, uses = self._text, _uses(self._text)
        frame = _BATCH if self.batches else _SINGLE if uses else "{text}"
        own = _expand(frame.format(text=text, width=self.batches))
        libraries = _with_libraries(uses, "", set())
        generated = [function for name, function in functions().items() if name in libraries + own]
        prefixes = _BATCH_PREFIXES if self.batches else _PREFIXES
        shared = "\n".join([prefixes, _CONSTANTS, _library("store/conversions")[1], *generated, libraries])
        return nest_functions(shared, own) + own

    @cached_property
    def sha(self) -> str:
        return sha1(self.source.encode(), usedforsecurity=False).hexdigest()


class Runner(Protocol):
    """Where a script is sent: the store itself, a confirming connection, or one that is not yet in service."""

    layout: Layout

    def run(self, script: Script, partition: int, *inputs: Argument) -> Awaitable[Any]: ...


class Connection(Runner, Protocol):
    """A runner that also takes plain commands."""

    def command(self, partition: int, *command: Argument) -> Awaitable[Any]: ...


def _spell_key(call: re.Match[str]) -> str:
    """`call_key(id)` becomes `(PREFIX .. "call:" .. (id))`."""
    name, arguments = call[1], iter(call[2].split(","))
    pieces = ["INBOXES" if name == "inbox" else "PREFIX"]
    for text, field, _, _ in Formatter().parse(KEYS[name].template):
        pieces += [json.dumps(text), *([f"({next(arguments)})"] if field else [])]
    return f"({' .. '.join(pieces)})"


def _expand(text: str) -> str:
    return _KEY_CALL.sub(_spell_key, _SETTING.sub(_spell_setting, _COMMENT.sub("", text)))


def _spell_setting(call: re.Match[str]) -> str:
    """`setting('lease_ms')` becomes `(settings.lease_ms or 20000)`."""
    return f"(settings.{call[1]} or {json.dumps(_DEFAULTS[call[1]])})"


@cache
def _library(name: str) -> tuple[list[str], str]:
    """`calls/ending` is `farcall/calls/lua/lib/ending.lua`."""
    package, _, file = name.partition("/")
    text = (files("farcall") / package / "lua" / "lib" / f"{file}.lua").read_text("utf-8")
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
