"""A toolset is all the tools that one client declares. It never changes, and clients with the same tools share it."""

from collections.abc import Mapping
from dataclasses import replace
from hashlib import sha256
from typing import NamedTuple, Self

from farcall.documents.policies import PolicyInForce
from farcall.model.tools import Tool
from farcall.schemas.compiling import SchemaText
from farcall.sessions.declarations import PARSED_BYTES, Checked, read_declaration

_CACHED_DEFINITIONS = 1024


class Definition(NamedTuple):
    """A tool with the catalogue laid over it."""

    tool: Tool
    input: SchemaText
    output: SchemaText | None

    @classmethod
    def of(cls, tool: Tool) -> Self:
        output = None if tool.output_schema is None else SchemaText.of(tool.output_schema)
        return cls(tool, SchemaText.of(tool.input_schema), output)


class Toolset:
    def __init__(self, digest: str, tools: Mapping[str, Checked]) -> None:
        self.digest = digest
        self.tools = tools
        self.bytes = bytes_of(tools)
        self.memory_bytes = PARSED_BYTES * self.bytes + 300 * len(tools)
        self._definitions: dict[tuple[str, object, bool, bool, bool], Definition] = {}

    @classmethod
    def read(cls, digest: str, pairs: list[bytes]) -> Self:
        """From the fields and values of a `toolset` key."""
        fields = dict(zip(pairs[::2], pairs[1::2], strict=True))
        names = [name[2:] for name in fields if name.startswith(b"t:")]
        return cls(
            digest, {name.decode(): (fields[b"t:" + name].decode(), fields[b"d:" + name]) for name in names}
        )

    def tool(self, name: str, in_force: PolicyInForce, *, on_host: bool, connected: bool) -> Tool | None:
        """None if neither this nor the catalogue has the tool."""
        tool = in_force.tool(name, read_declaration(self.tools[name][1]) if name in self.tools else None)
        return tool and replace(tool, runs_on="host" if on_host else "client", connected=connected)

    def definition(
        self, name: str, in_force: PolicyInForce, *, on_host: bool, connected: bool
    ) -> Definition | None:
        key = (name, in_force.policy._identity, in_force.tracks_untrusted, on_host, connected)
        found = self._definitions.get(key)
        if found is None and (tool := self.tool(name, in_force, on_host=on_host, connected=connected)):
            if len(self._definitions) >= _CACHED_DEFINITIONS:
                self._definitions.clear()
            found = self._definitions[key] = Definition.of(tool)
        return found


def bytes_of(tools: Mapping[str, Checked]) -> int:
    return sum(len(declaration) for _, declaration in tools.values())


def digest_of(tools: Mapping[str, Checked]) -> str:
    return sha256(b"\n".join(tools[name][1] for name in sorted(tools))).hexdigest()[:32] if tools else ""


NO_TOOLS = Toolset("", {})
