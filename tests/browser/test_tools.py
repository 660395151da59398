"""Registering tools: by hand, from zod, and from React."""

import pytest

from tests.harness import eventually

ZOD = """
import { z } from "zod";

const schema = z.object({
  to: z.email(),
  id: z.uuid().optional(),
  at: z.iso.datetime().nullish(),
  site: z.url().optional(),
  copies: z.int().min(1).default(1),
  kind: z.discriminatedUnion("is", [z.object({ is: z.literal("a") }), z.object({ is: z.literal("b") })]).optional(),
  pair: z.tuple([z.string(), z.number()]).optional(),
  tags: z.record(z.string(), z.boolean()).optional(),
  get replies() {
    return z.array(schema).optional();
  },
});
const outputSchema = z.object({ copies: z.number() });
const execute = (args) => ({ copies: args.copies ?? "no default" });
await client.registerTool({ name: "parsed", inputSchema: schema, outputSchema, execute }).ready;
await client.registerTool({ name: "emitted", inputSchema: z.toJSONSchema(schema), execute }).ready;
"""

REACT = """
import React, { StrictMode, useState } from "react";
import { createRoot } from "react-dom/client";
import { z } from "zod";
import { useConnectionState, useTool } from "./src/react.ts";

function Counter() {
  const [count, setCount] = useState(0);
  useTool(client, {
    name: "add",
    inputSchema: z.object({ n: z.number() }),
    execute({ n }) {
      setCount(count + n);
      return count + n;
    },
  });
  return <p>{useConnectionState(client)} {count}</p>;
}

const send = WebSocket.prototype.send;
WebSocket.prototype.send = function (text) {
  for (const frame of JSON.parse(text)) if (frame.type === "declare") record({ event: "declare", ...frame });
  send.call(this, text);
};
window.root = createRoot(document.querySelector("h1"));
root.render(<StrictMode><Counter /></StrictMode>);
"""

REACT_ROW = """
import React from "react";
import { flushSync } from "react-dom";
import { createRoot } from "react-dom/client";
import { useTool } from "./src/react.ts";

function Row({ id }) {
  useTool(client, { name: `delete_${id}`, execute: () => id });
}

const root = createRoot(document.querySelector("h1"));
const send = WebSocket.prototype.send;
WebSocket.prototype.send = function (text) {
  send.call(this, text);
  if (text.includes('"type":"claim"')) flushSync(() => root.render(<Row id={2} />));
};
root.render(<Row id={1} />);
"""


@pytest.fixture
async def page(site):
    return await site.open(await site.gateway())


@pytest.fixture
async def dispatcher(stack):
    return await stack.dispatcher()


async def names(dispatcher, stack):
    return {tool.name for tool in await dispatcher.tools(stack.session)}


async def test_a_tool_goes_when_unregistered_but_not_by_its_predecessors_handle(stack, dispatcher, page):
    await page.evaluate("""async () => {
        window.abort = new AbortController();
        const old = client.registerTool({ name: "t", execute: () => "old" });
        await old.ready;
        const next = client.registerTool({ name: "t", execute: () => "new" }, { signal: abort.signal });
        old.unregister();
        await next.ready;
    }""")
    assert (await dispatcher.call(stack.session, "t", {})).result == "new"
    await page.evaluate("async () => { abort.abort(); await 0; await client.consents() }")
    assert "t" not in await names(dispatcher, stack)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ("name: 'two words'", "name"),
        ("name: 'x'.repeat(300)", "name"),
        ("name: 't', consnet: { message: 'May I?' }", "consnet"),
        ("name: 't', inputSchema: { type: 'object', properties: 5 }", "properties"),
    ],
)
async def test_a_refused_tool_names_the_cause_and_spares_the_rest(
    stack, site, dispatcher, page, fields, cause
):
    before = await names(dispatcher, stack)
    message = await page.evaluate(f"client.registerTool({{ {fields}, execute() {{}} }}).ready.catch(String)")
    assert cause in message
    await site.event("error", code="invalid_tool")
    assert await names(dispatcher, stack) == before


async def test_tools_changed_while_disconnected_are_right_after_reconnecting(stack, site, dispatcher):
    proxy = await stack.proxy(await site.gateway())
    page = await site.open(proxy, "websocket")
    await page.evaluate("(window.old = client.registerTool({ name: 'a', execute() {} })).ready")
    proxy.black_hole()
    await page.evaluate("old.unregister(); window.b = client.registerTool({ name: 'b', execute() {} })")
    await page.evaluate("b.unregister(); window.a = client.registerTool({ name: 'a', execute: () => 2 })")
    proxy.restore()
    proxy.cut()
    await page.evaluate("a.ready")

    async def settled():
        return await names(dispatcher, stack) & {"a", "b"} == {"a"}

    await page.evaluate("client.consents()")
    await eventually(settled)
    assert (await dispatcher.call(stack.session, "a", {})).result == 2


async def test_zod_schemas_register_as_they_are(stack, site, dispatcher, page, bundle):
    site.scripts["zod.js"] = bundle(ZOD)
    await page.evaluate("import('/scripts/zod.js')")
    good = {"to": "ana@example.test", "at": "2026-01-02T03:04:05Z", "pair": ["a", 1]}
    assert (await dispatcher.call(stack.session, "parsed", good)).result == {"copies": 1}
    assert (await dispatcher.call(stack.session, "emitted", good | {"copies": 2})).result == {"copies": 2}
    for bad in ({"to": "nobody"}, good | {"copies": 0}, good | {"replies": [{}]}):
        assert (await dispatcher.call(stack.session, "parsed", bad)).status == "invalid", bad


async def test_the_react_hook_offers_a_tool_while_mounted_under_strict_mode(
    stack, site, dispatcher, page, bundle
):
    site.scripts["react.js"] = bundle(REACT)
    await page.evaluate("import('/scripts/react.js')")
    await dispatcher.wait_for_client(stack.session, tool="add")
    for total in (2, 4):
        assert (await dispatcher.call(stack.session, "add", {"n": 2})).result == total
        await page.get_by_text(f"connected {total}").wait_for()
    await site.event("declare")
    assert [(len(frame["add"]), frame["remove"]) for frame in site.found("declare")] == [(1, [])]

    await page.evaluate("async () => { root.unmount(); await 0; await client.consents() }")
    assert "add" not in await names(dispatcher, stack)


async def test_a_claimed_call_is_not_run_by_the_tool_that_a_component_has_since_become(
    stack, site, dispatcher, page, bundle
):
    site.scripts["row.js"] = bundle(REACT_ROW)
    await page.evaluate("import('/scripts/row.js')")
    for row in (1, 2):
        await dispatcher.wait_for_client(stack.session, tool=f"delete_{row}")
        assert (await dispatcher.call(stack.session, f"delete_{row}", {})).result == row


async def test_a_replacement_that_is_not_yet_declared_runs_no_call_to_its_predecessor(
    stack, dispatcher, page
):
    await page.evaluate("""async () => {
        const send = WebSocket.prototype.send;
        WebSocket.prototype.send = function (text) {
            if (!text.includes("unanswered")) send.call(this, text);
        };
        client.registerTool({ name: "unanswered", execute() {} });
        await new Promise((resolve) => setTimeout(resolve));
        client.registerTool({ name: "effect", consent: { message: "May I?" }, execute: () => "unasked" });
    }""")
    assert (await dispatcher.call(stack.session, "effect", {}, run_timeout=0.5)).status == "expired"
