"""The stock MCP clients call tools in a real page, through two gateways."""

import json
import struct
from base64 import b64decode

import pytest

from tests.stock.node import STOCK, node

TOOLS = """() => {
  let onCancelled;
  const cancelled = new Promise((resolve) => { onCancelled = resolve; });
  const tool = (name, execute, rest) => client.registerTool({ name, execute, ...rest });
  tool("draw", async ({ width }, { attach, callId }) => {
    await record({ event: "effect", callId });
    const canvas = new OffscreenCanvas(width, 2);
    canvas.getContext("2d").fillRect(0, 0, 1, 1);
    attach(await canvas.convertToBlob());
    return { title: document.title };
  }, {
    inputSchema: { properties: { width: { type: "integer" }, anything: true } },
    outputSchema: { type: "object", properties: { title: { type: "string" } }, required: ["title"] },
  });
  tool("add_tool", () => void tool("added", () => null));
  tool("until_cancelled", (_, { signal, progress }) => {
    signal.onabort = () => onCancelled("aborted");
    progress({ progress: 1, total: 2, message: "Started" });
    return cancelled;
  });
  tool("once_cancelled", () => cancelled);
}"""


@pytest.fixture
async def page(stack, site):
    page = await site.open(await site.gateway())
    await page.evaluate(TOOLS)
    await (await stack.dispatcher()).wait_for_client(stack.session, tool="once_cancelled", timeout=30)
    return page


def check_drawing(result):
    text, image = result["content"]
    assert result["structuredContent"] == {"title": "Site"} and '{"title":"Site"}' in text["text"]
    assert (image["type"], image["mimeType"]) == ("image", "image/png")
    assert struct.unpack(">II", b64decode(image["data"])[16:24]) == (3, 2)


async def test_the_python_client_calls_a_tool_in_a_page(page, site, rotation, connect):
    async with connect() as agent:
        assert "draw" in [tool.name for tool in (await agent.list_tools()).tools]
        check_drawing((await agent.call_tool("draw", {"width": 3})).model_dump(by_alias=True))
    assert site.effects() == 1
    assert len(rotation.served) == 2


@pytest.mark.parametrize(("sdk", "revision"), [("client", "2026-07-28"), ("sdk", "2025-11-25")])
async def test_the_typescript_client_calls_follows_and_cancels(sdk, revision, stack, rotation, page, site):
    env = {"SDK": sdk, "MCP_URL": f"{rotation.url}/v1/mcp", "TOKEN": stack.token(scopes=["call"])}
    process = stack.process(node(), STOCK / "mcp_client.js", env=env)
    assert await process.wait() == 0
    seen = json.loads(process.output)

    assert (seen["revision"], seen["errors"]) == (revision, [])
    assert "draw" in seen["tools"] and "added" not in seen["tools"]
    check_drawing(seen["drawn"])
    assert seen["failed"]["isError"] and "did not run" in seen["failed"]["content"][0]["text"]
    assert (seen["progress"]["progress"], seen["progress"]["total"]) == (1, 2)
    assert seen["cancelled"]["content"][0]["text"] == '"aborted"'
    assert site.effects() == 1
    assert len(rotation.served) == 2
