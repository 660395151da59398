"""Where a tool is under `api`. A name with no dot is in the namespace `client`, or `server` for a host's."""

from collections.abc import Callable

from farcall._tools import Tool


def path_of(tool: Tool) -> str:
    if "." in tool.name:
        return tool.name
    return f"{'server' if tool.runs_on == 'host' else 'client'}.{tool.name}"


def tool_at(path: str, exists: Callable[[str], bool]) -> str:
    namespace, _, name = path.partition(".")
    return name if namespace in ("client", "server") and "." not in name and not exists(path) else path
