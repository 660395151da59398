"""List a session's tools over MCP, and call one. It imports nothing of farcall's. See docs/mcp.md.

Usage: MCP_TOKEN=... python agent.py URL [TOOL [JSON]]
"""

import asyncio
import json
import os
import sys

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client


async def show_progress(progress: float, total: float | None, message: str | None) -> None:
    print(f"... {message or progress}")


async def main(url: str, tool: str | None = None, arguments: str = "{}") -> bool:
    """Whether all went well."""
    headers = {"Authorization": f"Bearer {os.environ['MCP_TOKEN']}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60) as http,
        # The SDK's own limit is 1 MiB, which a screenshot can pass.
        Client(streamable_http_client(url, http_client=http, max_sse_event_size=64 << 20)) as client,
    ):
        for each in (await client.list_tools()).tools:
            print(f"{each.name}: {each.description}")
        if tool is None:
            return True
        result = await client.call_tool(tool, json.loads(arguments), progress_callback=show_progress)
    for part in result.content:
        print(part.text if part.type == "text" else f"[{part.type}]")
    return not result.is_error


if __name__ == "__main__":
    if not (2 <= len(sys.argv) <= 4 and os.environ.get("MCP_TOKEN")):
        sys.exit(__doc__)
    sys.exit(0 if asyncio.run(main(*sys.argv[1:])) else 1)
