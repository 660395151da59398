"""Requests that the stock clients do not make, and gateways that lack something."""

import asyncio
import json
import sys

import pytest

from farcall import Overloaded, Unavailable
from farcall.backend import Backend
from tests.harness import eventually
from tests.redis.rig import approve

HEADERS = {
    "Accept": "application/json, text/event-stream",
    "Content-Type": "application/json",
    "MCP-Protocol-Version": "2025-11-25",
    "Mcp-Session-Id": "one",
}


def call(params, id=1):
    return f'{{"jsonrpc": "2.0", "id": {id}, "method": "tools/call", "params": {params}}}'


def cancel(id):
    return json.dumps({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}})


@pytest.fixture
async def post(stack, rotation):
    http = await stack.http(rotation, token=stack.token(scopes=["call"]))
    return lambda body, **headers: http.post("/v1/mcp", content=body, headers=HEADERS | headers)


@pytest.fixture
async def runs(stack, rotation):
    runs = []

    async def pay(arguments, call):
        runs.append(arguments)

    await stack.client(tools={"pay": pay})
    return runs


async def test_only_a_token_that_may_call_reaches_its_own_session(stack, post, runs):
    pay = call('{"name": "pay"}')
    for token, status in [("nonsense", 401), (stack.token(scopes=["tools", "approve", "chat"]), 403)]:
        assert (await post(pay, Authorization=f"Bearer {token}")).status_code == status
    assert (await post(pay, Origin="https://elsewhere.test")).status_code == 403
    stranger = stack.token(session="other", scopes=["call"])
    assert (await post(pay, Authorization=f"Bearer {stranger}")).json()["result"]["isError"]
    assert runs == []


async def test_a_result_says_that_a_person_edited_the_call(stack, post, runs):
    await stack.apply_policy("rules: [{tool: pay, decision: ask, editable: true}]")
    calling = asyncio.create_task(post(call('{"name": "pay", "arguments": {"amount": 500}}')))
    await approve(await stack.dispatcher(), "s1", arguments={"amount": 5})
    result = (await calling).json()["result"]
    assert [result["_meta"]["farcall/outcome"]["edited_arguments"]] == runs == [{"amount": 5}]
    assert 'They became: {"amount":5}' in result["content"][0]["text"]
    assert result["content"][1]["resource"]["text"] == '{"amount":5}'


async def test_what_can_be_read_in_two_ways_runs_nothing(post, runs):
    for params in [
        '{"name": "pay", "arguments": {"amount": 1, "amount": 1000}}',
        '{"name": "pay", "arguments": {"amount": 1}, "arguments": {"amount": 1000}}',
        '{"name": "pay", "arguments": {"amount": 9007199254740993}}',
        '{"name": "pay", "arguments": {"amount": 1e-999}}',
        '{"name": "pay", "arguments": {"amount": NaN}}',
    ]:
        result = (await post(call(params))).json()["result"]
        assert result["isError"] and "did not run" in result["content"][0]["text"], params
    for body in ["", "{", "[" * 100_000, b"\xff", "[]"]:
        assert (await post(body)).status_code == 400
    assert runs == []


async def test_a_body_past_the_limit_is_refused(stack, rotation):
    http = await stack.http(await stack.gateway(argument_bytes=100), token=stack.token(scopes=["call"]))
    assert (await http.post("/v1/mcp", content=" " * 70_000, headers=HEADERS)).status_code == 413


async def test_a_request_id_that_comes_again_is_a_new_call_and_leaves_no_key(stack, post, runs):
    for _ in range(2):
        await post(call('{"name": "pay"}'))
    assert len(runs) == 2
    redis = stack.redis()

    async def gone():
        return not await redis.keys(f"{stack.namespace}*:alias:*")

    await eventually(gone)


async def test_a_cancellation_that_overtakes_its_request_starts_nothing(stack, post):
    runs = []
    tool = {"handler": lambda arguments, call: runs.append(arguments), "retry_safe": True}
    await stack.client(tools={"look": tool})  # Submitting alone would start it.
    assert (await post(cancel(1))).status_code == 202
    result = (await post(call('{"name": "look"}'))).json()["result"]
    assert result["isError"] and result["_meta"]["farcall/outcome"]["started"] == "no"
    await post(call('{"name": "look", "arguments": {"n": 2}}', id=2))
    assert runs == [{"n": 2}]


async def test_a_cancellation_holds_if_it_comes_while_its_call_is_submitted(
    stack, rotation, post, monkeypatch
):
    await stack.apply_policy("rules: [{tool: pay, decision: ask}]")
    await stack.raw_client(tools=["pay"])
    submit = Backend.submit_as

    async def overtaken(*arguments, **options):
        await post(cancel(1))
        return await submit(*arguments, **options)

    monkeypatch.setattr(Backend, "submit_as", overtaken)
    result = (await post(call('{"name": "pay"}'))).json()["result"]
    assert result["_meta"]["farcall/outcome"]["status"] == "cancelled"


async def test_a_waiting_call_can_be_cancelled_on_a_full_redis(make_stack, own_redis):
    pytest.importorskip("mcp")
    stack = await make_stack(own_redis())
    await stack.apply_policy("rules: [{tool: pay, decision: ask}]")
    await stack.raw_client(tools=["pay"])
    http, redis = await stack.http(token=stack.token(scopes=["call"])), stack.redis()
    calling = asyncio.create_task(http.post("/v1/mcp", content=call('{"name": "pay"}'), headers=HEADERS))
    await eventually(lambda: redis.keys(f"{stack.namespace}*:alias:*"))
    await redis.config_set("maxmemory", 1)
    assert (await http.post("/v1/mcp", content=cancel(1), headers=HEADERS)).status_code == 202
    assert (await calling).json()["result"]["_meta"]["farcall/outcome"]["status"] == "cancelled"


async def test_a_cancellation_that_failed_can_be_sent_again(stack, rotation, post, monkeypatch):
    await stack.apply_policy("rules: [{tool: pay, decision: ask}]")
    await stack.raw_client(tools=["pay"])
    dispatcher, redis = await stack.dispatcher(), stack.redis()
    calling = asyncio.create_task(post(call('{"name": "pay"}')))
    await eventually(lambda: redis.keys(f"{stack.namespace}*:alias:*"))

    async def away(*_, **__):
        raise Unavailable("Redis is out of reach.")

    with monkeypatch.context() as patch:
        patch.setattr(rotation.gateways[1].gateway.dispatcher._parts.calls, "cancel", away)
        assert (await post(cancel(1))).status_code == 503
    assert (await post(cancel(1))).status_code == 202
    assert await dispatcher.approvals(stack.session) == []
    assert (await calling).json()["result"]["_meta"]["farcall/outcome"]["status"] == "cancelled"


async def test_only_the_same_caller_can_cancel(stack, post, runs):
    await stack.apply_policy("rules: [{tool: pay, decision: ask}]")
    dispatcher = await stack.dispatcher()
    calling = asyncio.create_task(post(call('{"name": "pay"}', id=2)))
    [approval] = await eventually(lambda: dispatcher.approvals(stack.session))
    await post(cancel(2), Authorization=f"Bearer {stack.token(user='bo', scopes=['call'])}")
    await dispatcher.decide(approval.id, approved=True, digest=approval.digest, by="ana")
    assert not (await calling).json()["result"]["isError"]
    assert len(runs) == 1


async def test_a_stream_of_changes_ends_with_its_token(stack, rotation):
    http = await stack.http(rotation)
    token = stack.token(scopes=["call"])
    await http.post("/v1/mcp", headers={"Authorization": f"Bearer {token}"})  # Loads the SDK.
    brief = stack.token(scopes=["call"], expires_in=3)
    response = await http.get("/v1/mcp", headers=HEADERS | {"Authorization": f"Bearer {brief}"})
    assert response.status_code == 200 and response.text.count("list_changed") == 1


async def test_a_call_whose_redis_goes_away_is_told_that_it_may_have_run(stack, rotation):
    started = asyncio.Event()

    async def wait(arguments, call):
        started.set()
        await asyncio.Event().wait()

    await stack.client(tools={"wait": wait})
    proxy = await stack.proxy(stack.redis_url)
    gateway = await stack.gateway(redis_url=proxy.url, redis_timeout=2)
    http = await stack.http(gateway, token=stack.token(scopes=["call"]))
    calling = asyncio.create_task(http.post("/v1/mcp", content=call('{"name": "wait"}'), headers=HEADERS))
    await started.wait()
    proxy.refuse()
    result = (await calling).json()["result"]
    proxy.restore()
    assert result["isError"] and "may have run" in result["content"][0]["text"]


async def test_a_gateway_without_the_extra_names_it(stack, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    http = await stack.http(token=stack.token(scopes=["call"]))
    response = await http.post("/v1/mcp", content=call("{}"), headers=HEADERS)
    assert response.status_code == 501 and "pip install '.[mcp]'" in response.json()["error"]["message"]


async def test_a_gateway_and_a_client_start_without_importing_the_sdk_or_httpx(stack):
    script = "import sys, farcall_client, farcall_gateway; farcall_gateway.create_app()\n"
    script += "assert not {'mcp', 'httpx'} & sys.modules.keys()"
    assert await stack.process(sys.executable, "-c", script).wait() == 0


async def test_before_2026_a_dropped_connection_leaves_its_call_open(stack, rotation, post, runs):
    await stack.apply_policy("rules: [{tool: pay, decision: ask}]")
    dispatcher = await stack.dispatcher()
    calling = asyncio.create_task(post(call('{"name": "pay", "_meta": {"progressToken": 1}}')))
    [approval] = await eventually(lambda: dispatcher.approvals(stack.session))
    waiting = rotation.gateways[0].gateway.dispatcher._parts.waiters._waiting
    await eventually(lambda: waiting)
    calling.cancel()
    await eventually(lambda: not waiting, what="the gateway to let go of the request")
    assert await dispatcher.decide(approval.id, approved=True, digest=approval.digest, by="ana")
    assert (await dispatcher.wait(approval.call_id)).status == "succeeded"


@pytest.mark.parametrize("limit", ["session_frames_per_second", "session_requests", "gateway_connections"])
async def test_a_cancellation_holds_in_a_session_that_is_past_its_limit(stack, runs, limit):
    await stack.apply_policy("rules: [{tool: pay, decision: ask}]")
    dispatcher = await stack.dispatcher()
    gateway = await stack.gateway(**{limit: 1})
    http = await stack.http(gateway, token=stack.token(scopes=["call"]))

    def post(body):
        return http.post("/v1/mcp", content=body, headers=HEADERS)

    calling = asyncio.create_task(post(call('{"name": "pay"}')))
    await eventually(lambda: dispatcher.approvals(stack.session))

    async def refused():
        return (await post('{"jsonrpc": "2.0", "id": 2, "method": "ping"}')).status_code == 429

    await eventually(refused)
    assert (await post(cancel(1) + " " * 5000)).status_code == 429
    assert (await post(cancel(1))).status_code == 202
    assert (await calling).json()["result"]["_meta"]["farcall/outcome"]["status"] == "cancelled"
    assert runs == []


async def test_a_repeat_that_is_refused_for_overload_never_denies_the_first_run(
    rotation, post, runs, monkeypatch
):
    keyed = call('{"name": "pay", "_meta": {"farcall/key": "order-1"}}')
    await post(keyed)

    async def full(*_, **__):
        raise Overloaded("Too many commands are waiting for Redis.")

    monkeypatch.setattr(Backend, "submit_as", full)
    for body, started in [(keyed, "maybe"), (call('{"name": "pay"}'), "no")]:
        assert (await post(body)).json()["result"]["_meta"]["farcall/outcome"]["started"] == started
    assert len(runs) == 1
