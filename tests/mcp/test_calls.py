"""Calls by the Python SDK's client, in both revisions, through two gateways."""

import asyncio
import os
import runpy
from base64 import b64decode

import pytest

from farcall_client import Attachment, Result
from tests.harness import PATIENCE, eventually
from tests.harness.processes import ROOT

POLICY = """
rules:
  - {tool: "*", decision: allow}
  - {tool: pay, decision: ask}
  - {tool: wipe, decision: deny}
"""


def ending(result):
    outcome = result.meta["farcall/outcome"]
    return result.is_error, outcome["status"], outcome["started"]


class Gate:
    """A handler that reports progress and waits, and counts its runs."""

    def __init__(self):
        self.runs, self.stopped, self.open = [], [], asyncio.Event()

    async def handler(self, arguments, call):
        self.runs.append(call.id)
        try:
            await self.open.wait()
        except asyncio.CancelledError:
            self.stopped.append(call.id)
            raise
        return arguments


async def test_each_ending_says_whether_the_tool_may_have_run(stack, connect):
    await stack.apply_policy(POLICY)
    gate = Gate()

    async def fail(arguments, call):
        raise RuntimeError("no ink")

    await stack.client(tools={"fail": fail, "wipe": gate.handler})
    await stack.raw_client(tools=[{"name": "unclaimed", "timeout_ms": 50}])
    await stack.raw_client(tools=[{"name": "unanswered", "timeout_ms": 50, "retry_safe": True}])
    async with connect() as agent:
        assert "wipe" not in [tool.name for tool in (await agent.list_tools()).tools]
        for name, status, started, words in [
            ("fail", "failed", "yes", "ran and failed"),
            ("wipe", "denied", "no", "did not run"),
            ("no such tool", "invalid", "no", "did not run"),
            ("unclaimed", "expired", "no", "did not run"),
            ("unanswered", "unknown", "maybe", "may or may not have run"),
        ]:
            result = await agent.call_tool(name)
            assert ending(result) == (True, status, started)
            assert words in result.content[0].text
    assert gate.runs == []


async def test_every_json_value_and_attachment_arrives(stack, connect, revision):
    async def echo(arguments, call):
        return arguments["value"]

    picture = os.urandom(2_000_000)

    async def files(arguments, call):
        return Result(
            None, [Attachment(picture, "image/png"), Attachment(b"a,b", "text/csv", name="../a b.csv")]
        )

    schema = {"type": "object", "properties": {"value": {"default": None}}}
    tool = {"handler": echo, "input_schema": schema, "output_schema": {}, "effect": "read"}
    await stack.client(tools={"ui.echo": tool, "files": files})
    async with connect() as agent:
        _, listed = (await agent.list_tools()).tools
        assert (listed.title, listed.input_schema) == ("ui.echo", schema)
        assert listed.annotations.read_only_hint and "." not in listed.name
        for value in [None, "", 0, False, [], {}, {"a": None, "é": [1.5]}]:
            result = await agent.call_tool(listed.name, {"value": value})
            structured = isinstance(value, dict) or revision > "2026"
            assert ending(result) == (False, "succeeded", "yes") and result.content[0].text
            assert repr(result.structured_content) == repr(value if structured else None)
        assert (await agent.call_tool("ui.echo", {"value": 1})).content[0].text == "1"
        _, image, file = (await agent.call_tool("files")).content
    assert (image.mime_type, b64decode(image.data)) == ("image/png", picture)
    assert b64decode(file.resource.blob) == b"a,b" and file.resource.uri.endswith("/..%2Fa%20b.csv")


async def test_a_call_waits_for_its_approval_and_keeps_its_request_alive(stack, rotation, connect, revision):
    await stack.apply_policy(POLICY)
    gate, dispatcher, reports = Gate(), await stack.dispatcher(), []
    gate.open.set()
    await stack.client(tools={"pay": gate.handler})

    async def note(progress, total, message):
        reports.append(progress)

    async def both():
        approvals = await dispatcher.approvals(stack.session)
        return len(approvals) == 2 and approvals

    async with connect() as agent:
        yes = asyncio.create_task(agent.call_tool("pay", {"ok": True}))
        no = asyncio.create_task(agent.call_tool("pay", {"ok": False}, progress_callback=note))
        approvals = await eventually(both)
        await eventually(lambda: reports and (revision > "2026" or b"\r\n1\r\n \r\n" in rotation.answered))
        assert gate.runs == []
        for each in approvals:
            await dispatcher.decide(each.id, approved=each.arguments["ok"], digest=each.digest, by="ana")
        assert (await yes).structured_content == {"ok": True}
        assert ending(await no) == (True, "declined", "no")
    assert len(gate.runs) == 1
    assert (await dispatcher.wait(gate.runs[0])).receipt.caller == "bot"


async def test_progress_arrives_in_order_and_always_grows(stack, connect):
    reports = []

    async def work(arguments, call):
        for progress, message in [(None, "a"), (5, "b"), (5, "c"), (2, "d"), (9, "e")]:
            call.progress(progress, 10, message)
            await eventually(lambda message=message: message in dict(reports))

    async def note(progress, total, message):
        reports.append((message, progress))

    await stack.client(tools={"work": work})
    async with connect() as agent:
        assert not (await agent.call_tool("work", progress_callback=note)).is_error
    numbers = [progress for _, progress in reports]
    assert numbers == sorted(set(numbers)) and numbers[0] >= 0
    assert {("b", 5), ("e", 9)} <= set(reports)


async def test_cancelling_stops_that_call_and_no_other_clients(stack, connect):
    await stack.apply_policy(POLICY)
    gate, dispatcher = Gate(), await stack.dispatcher()
    await stack.client(tools={"wait": gate.handler, "pay": gate.handler})
    async with connect() as one, connect() as twin:  # The same token, and the same request ids.
        cancelled = asyncio.create_task(one.call_tool("wait"))
        await eventually(lambda: gate.runs)
        spared = asyncio.create_task(twin.call_tool("wait"))
        await eventually(lambda: len(gate.runs) == 2)
        cancelled.cancel()
        await eventually(lambda: gate.stopped)

        unapproved = asyncio.create_task(one.call_tool("pay"))
        [approval] = await eventually(lambda: dispatcher.approvals(stack.session))
        unapproved.cancel()
        assert (await asyncio.wait_for(dispatcher.wait(approval.call_id), PATIENCE)).status == "cancelled"
        gate.open.set()
        assert not (await spared).is_error
    assert gate.stopped == gate.runs[:1] and len(gate.runs) == 2


async def test_a_key_makes_a_call_safe_to_repeat(stack, connect):
    gate = Gate()
    gate.open.set()
    device = await stack.client(tools={"shop.pay": gate.handler})
    async with connect() as agent:

        async def repeat(name):
            results = [await agent.call_tool(name, {"n": n}, meta={"farcall/key": "k"}) for n in (5, 5, 6)]
            return [each.structured_content for each in results if not each.is_error]

        async def gone():
            return not (await agent.list_tools()).tools

        [tool] = (await agent.list_tools()).tools
        assert await repeat(tool.name) == [{"n": 5}] * 2
        device.remove_tool("shop.pay")  # Its listed name no longer stands for anything.
        await eventually(gone)
        assert await repeat(tool.name) == [{"n": 5}] * 2
        assert await repeat("shop_refund--01234567") == []
        assert ending(await agent.call_tool("pay", meta={"farcall/key": 7})) == (True, None, "no")
    assert len(gate.runs) == 1


async def test_a_listener_hears_of_its_own_sessions_tools(stack, connect, revision):
    heard = asyncio.Queue()
    device = await stack.client()

    async def changes(wait_for_change):
        async def until(expected):
            while [tool.name for tool in (await agent.list_tools()).tools] != expected or not changed:
                changed.append(await asyncio.wait_for(wait_for_change(), PATIENCE))
            changed.clear()

        changed = []
        await stack.client(token=stack.token(session="other"), tools={"theirs": Gate().handler})
        device.add_tool("mine", Gate().handler)
        await until(["mine"])
        device.remove_tool("mine")
        await until([])

    async with connect(message_handler=heard.put) as agent:
        assert agent.server_capabilities.tools.list_changed
        if revision > "2026":
            async with agent.listen(tools_list_changed=True) as subscription:
                await changes(aiter(subscription).__anext__)
        else:
            await asyncio.wait_for(heard.get(), PATIENCE)  # One comes as the stream opens.
            await changes(heard.get)


@pytest.mark.parametrize("revision", ["2026-07-28"])
async def test_a_stopping_gateway_harms_no_call_and_says_how_each_stands(stack, connect):
    gate, dispatcher = Gate(), await stack.dispatcher()
    await stack.client(tools={"slow": gate.handler})
    gateway = await stack.gateway_process()

    async def ignore(*_):
        pass

    async with connect(gateway.url) as new, connect(gateway.url, revision="2025-11-25") as old:
        calls = [each.call_tool("slow", progress_callback=cb) for each in (new, old) for cb in (None, ignore)]
        results = asyncio.gather(*calls)
        await eventually(lambda: len(gate.runs) == 4)
        assert await gateway.stop() == 0
        assert [ending(each) for each in await results] == [(True, None, "maybe")] * 4
    gate.open.set()
    assert {each.meta["farcall/outcome"]["call_id"] for each in await results} == set(gate.runs)
    assert [(await dispatcher.wait(each)).status for each in gate.runs] == ["succeeded"] * 4
    assert "Traceback" not in gateway.output


async def test_the_example_lists_and_calls(stack, rotation, monkeypatch, capsys):
    gate = Gate()
    gate.open.set()
    await stack.client(tools={"echo": {"handler": gate.handler, "description": "Say it back."}})
    monkeypatch.setenv("MCP_TOKEN", stack.token(scopes=["call"]))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    main = runpy.run_path(ROOT / "examples" / "mcp" / "agent.py")["main"]
    assert await main(f"{rotation.url}/v1/mcp", "echo", '{"a": 1}')
    output = capsys.readouterr().out
    assert "echo: Say it back." in output and '{"a":1}' in output
