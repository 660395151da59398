"""The first release's clients work against this server."""

import asyncio
import json
import sys
from pathlib import Path

import pytest

from tests.browser.conftest import bare_site, context, site, transport  # noqa: F401
from tests.harness import eventually
from tests.harness.first_release import root
from tests.harness.mock_model import Thought, call

# ruff: noqa: F811

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("first_release")]


async def start_agent(make_rig, stack, tool):
    """Its reasoning and its calls' parts are events that the first release did not have."""
    rig = await make_rig(stack)
    rig.model.respond = lambda request: (
        "It is done." if request.results else [Thought("I should."), call(tool, {"amount": 1})]
    )
    await rig.worker()


async def test_its_python_client(stack, make_rig, first_release, transport):
    await stack.apply_policy('rules: [{tool: "*", decision: allow}, {tool: pay, decision: ask}]')
    dispatcher, gateway, reports = await stack.dispatcher(), await stack.gateway(), []
    await start_agent(make_rig, stack, "pay")
    program = (sys.executable, "-P", Path(__file__).with_name("old_device.py"))
    token = stack.token(scopes=["tools", "approve", "chat"])
    device = stack.process(*program, gateway.url, token, transport, env=first_release)
    await device.until(lambda: dispatcher.clients("s1"))

    for _ in range(2):
        shot = await dispatcher.call("s1", "screenshot")
        assert (shot.result, [each.data for each in shot.attachments]) == (
            {"document": "a.odt"},
            [b"\x89PNG"],
        )
    assert (await dispatcher.call("s1", "pay", {"amount": 5})).result == 5
    assert (await dispatcher.call("s1", "pay", {"amount": 500})).status == "declined"

    call_id = await dispatcher.submit("s1", "wait")
    waiting = asyncio.create_task(dispatcher.wait(call_id, on_progress=reports.append))
    assert (await eventually(lambda: reports))[0].message == "Half."
    await dispatcher.cancel(call_id)
    assert (await waiting).reason == "handler_cancelled"

    await dispatcher.call("s1", "chat")
    assert await device.wait() == 0, device.output
    assert json.loads(device.output) == {
        "transport": transport,
        "asked": ["consent", *["approval"] * 4],
        "said": ["It is done."] * 2,
        "consents": ["screen"],
    }
    assert await dispatcher.consents("ana") == []


async def test_its_browser_client_in_a_tab_that_stays_open_through_the_upgrade(
    stack, site, make_rig, first_release, transport, tmp_path
):
    stack.namespace, stack.default_policy = (
        f"{stack.namespace}-old",
        None,
    )  # The site has opened the first one.
    (tmp_path / "policy.yaml").write_text(
        'rules: [{tool: "*", decision: allow}, {tool: effect, decision: ask}]'
    )
    assert await stack.command("policy", "apply", tmp_path / "policy.yaml", env=first_release).wait() == 0
    old = await stack.gateway_process(env=first_release, origins=site.url)
    page = await site.open(old, transport)
    await page.evaluate(
        """async (token) => {
          const { openChat } = await import(`${options.url}/v1/sdk/chat.js`);
          window.chat = openChat(connect({ ...options, id: "talker", token }));
        }""",
        stack.token(scopes=["chat"]),
    )
    served = (await (await stack.http(old)).get("/v1/sdk/farcall.js")).text
    assert served == (root() / "gateway/farcall_gateway/static/sdk/farcall.js").read_text()

    http, calls = await stack.http(old, token=stack.token(scopes=["call"])), {}
    for tool in ("gated", "effect"):
        body = {"tool": tool, "arguments": {"bytes": 3}, "wait": 0, "run_timeout": 120}
        calls[tool] = (await http.post("/v1/sessions/s1/calls", json=body)).json()["call_id"]
    await site.event("effect", callId=calls["gated"])
    await old.stop()
    await page.evaluate("release()")
    await stack.gateway(port=old.port, origins=[site.url])
    dispatcher, approve = await stack.dispatcher(), page.get_by_role("button", name="Approve")

    assert [each.data for each in (await dispatcher.wait(calls["gated"])).attachments] == [b"\7\7\7"]
    await approve.click()
    assert (await dispatcher.wait(calls["effect"])).receipt.approver == "ana"

    reports = []
    body = "call.progress({progress: 1}); return new Promise((_, no) => (call.signal.onabort = no))"
    call_id = await dispatcher.submit("s1", "evaluate", {"body": body})
    waiting = asyncio.create_task(dispatcher.wait(call_id, on_progress=reports.append))
    await eventually(lambda: reports)
    await dispatcher.cancel(call_id)
    assert (await waiting).reason == "handler_cancelled"

    await start_agent(make_rig, stack, "effect")
    await page.evaluate("void (window.ended = chat.send('Go.').then((run) => chat.wait(run)))")
    await approve.click()
    assert (await page.evaluate("ended"))["state"] == "completed"
    assert await page.evaluate("chat.messages.map((each) => each.text)") == ["Go.", "It is done."]
    assert (site.effects(), await page.evaluate("client.transport")) == (3, transport)
