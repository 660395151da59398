"""Revoked and expired tokens, on what is already open. test_every_door.py has each route's refusal."""

import asyncio
import json
import time

import pytest

from farcall_client import ConnectError
from farcall_gateway import Identity
from farcall_gateway.auth import access
from farcall_gateway.auth.identity import SESSION_SCOPES, verify_token
from tests.calls.tools import Counted, departed, echo
from tests.gateway.test_authentication import token as hosts_token
from tests.gateway.waits import WAITS, Waits
from tests.harness import PATIENCE, eventually
from tests.ops.scene import ops_token

ASK = 'rules: [{tool: "*", decision: allow}, {tool: pay, decision: ask}]'


async def status(stack, token, gateway=None, session="s1"):
    http = await stack.http(gateway, token=token)
    return (await http.get(f"/v1/sessions/{session}/tools")).status_code


async def test_a_revocation_covers_its_user_or_its_session_and_nobody_else(stack):
    dispatcher, pairs = await stack.dispatcher(), [(u, s) for u in ("ana", "bo") for s in ("s1", "s2")]
    tokens = [stack.token(user=user, session=session, scopes=["call"]) for user, session in pairs]

    async def statuses():
        return [await status(stack, each, session=s) for each, (_, s) in zip(tokens, pairs, strict=True)]

    await dispatcher.revoke_tokens(session="s1")
    assert await statuses() == [401, 200, 401, 200]
    await dispatcher.revoke_tokens(user="ana")
    assert await statuses() == [401, 401, 401, 200]


async def test_a_token_that_does_not_say_when_it_was_issued_works_only_until_a_revocation(stack):
    def undated():
        return [hosts_token(stack, iat=each) for each in (None, "now", time.time() * 1000)]

    earlier = [*undated(), hosts_token(stack, iat=int(time.time()))]
    assert [await status(stack, each) for each in earlier] == [200] * 4
    await (await stack.dispatcher()).revoke_tokens(user="ana")

    assert await status(stack, hosts_token(stack, iat=int(time.time()))) == 200
    assert [await status(stack, each) for each in (*earlier, *undated())] == [401] * 7
    assert "`iat`" in (await (await stack.http(token=earlier[0])).get("/v1/consents")).text


@pytest.mark.parametrize("keeps_times", [True, False])
async def test_a_host_that_only_checks_the_token_does_not_get_round_a_revocation(stack, keeps_times):
    def authenticate(request, token):
        who = verify_token(stack.secret, token)
        return who if keeps_times else Identity(who.user, session=who.session, scopes=who.scopes)

    await stack.gateway(authenticate=authenticate)
    earlier = [stack.token(scopes=["call"]), hosts_token(stack)]
    await (await stack.dispatcher()).disconnect("s1")
    tokens = [*earlier, stack.token(scopes=["call"])]
    assert [await status(stack, each) for each in tokens] == [401, 401, 200]


async def test_a_session_that_is_disconnected_while_its_gateway_restarts_does_not_come_back(stack):
    gateway, dispatcher = await stack.gateway_process(), await stack.dispatcher()
    client = await stack.client(tools={"echo": echo})
    gateway.kill()
    await dispatcher.disconnect("s1")
    await stack.gateway_process(port=gateway.port)
    with pytest.raises(ConnectError) as raised:
        await asyncio.wait_for(client.run_forever(), PATIENCE)
    assert (raised.value.code, await dispatcher.clients("s1")) == ("token_revoked", [])


@pytest.mark.parametrize("transport", ["websocket", "sse"])
async def test_a_revoked_client_stops_unless_it_gets_a_new_token_and_then_keeps_its_call(
    stack, only_notified, transport
):
    dispatcher, handler, goodbyes = await stack.dispatcher(), Counted(held=True), []
    fixed = await stack.client(transport=transport)
    await stack.client(
        tools={"slow": handler}, token=stack.token, transport=transport, on_disconnected=goodbyes.append
    )
    call_id = await dispatcher.submit("s1", "slow", {"n": 1})
    await handler.began()

    await dispatcher.revoke_tokens(user="ana")

    with pytest.raises(ConnectError, match="revoked"):
        await asyncio.wait_for(fixed.run_forever(), PATIENCE)
    assert [(each.code, each.retryable) for each in await eventually(lambda: goodbyes)] == [
        ("token_revoked", True)
    ]
    handler.release.set()
    assert ((await dispatcher.wait(call_id)).result, len(handler.calls)) == ({"n": 1}, 1)


async def test_a_connection_cannot_renew_with_a_revoked_token(stack, only_notified):
    earlier = stack.token(expires_in=7200)
    await (await stack.dispatcher()).revoke_tokens(user="ana")
    raw = await stack.raw_client()
    await raw.send({"type": "auth", "token": earlier})
    assert (await raw.expect("goodbye"))["code"] == "token_revoked"


async def test_a_connection_ends_though_the_notification_is_lost(stack):
    await stack.gateway(recheck_interval=0.2)
    raw = await stack.raw_client()
    await (await stack.dispatcher())._parts.revocations.write("user", "ana")
    assert (await raw.expect("goodbye"))["code"] == "token_revoked"


async def test_connections_are_checked_together_and_only_the_revoked_one_ends(
    make_stack, own_redis, monkeypatch
):
    monkeypatch.setattr(access, "_CHECK_STEPS", 1)
    monkeypatch.setattr(access, "_CHECK_BATCH", 4)
    stack = await make_stack(own_redis(), recheck_interval=0.2)
    *others, last = [await stack.raw_client(token=stack.token(user=f"u{n}")) for n in range(10)]
    async with stack.redis().monitor() as monitor, asyncio.timeout(PATIENCE):
        while (await monitor.next_command())["command"].count(":revoked:user:") != 4:
            pass
    await (await stack.dispatcher())._parts.revocations.write("user", "u9")
    assert (await last.expect("goodbye"))["code"] == "token_revoked"
    for raw in others:
        await raw.send({"type": "declare", "id": 1})
        await raw.expect("declared")


async def test_an_answer_or_a_message_does_not_count_while_the_notification_is_late(stack, only_notified):
    await stack.apply_policy(ASK)
    dispatcher, token = await stack.dispatcher(), stack.token(scopes=SESSION_SCOPES)
    clients = [await stack.raw_client(tools=["pay"], token=token) for _ in range(2)]
    await dispatcher.submit("s1", "pay")
    [approval] = await dispatcher.approvals("s1")
    await dispatcher._parts.revocations.write("user", "ana")

    yes = {"type": "decide", "approval_id": approval.id, "digest": approval.digest, "approved": True}
    for raw, frame in zip(clients, (yes, {"type": "send_message", "text": "Hello."}), strict=True):
        await raw.send(frame | {"id": 1})
        assert (await raw.expect("goodbye"))["code"] == "token_revoked"
    assert await dispatcher.approvals("s1") == [approval]
    assert (await dispatcher.chat.messages("s1")).messages == []


async def test_a_gateway_that_was_cut_off_sends_nothing_to_a_token_revoked_meanwhile(stack, only_notified):
    stack.configure(gateway_timeout=60)
    proxy, dispatcher = await stack.proxy(stack.server), await stack.dispatcher()
    gateway = await stack.gateway(redis_url=proxy.url)
    tools = [{"name": "read", "retry_safe": True}]
    raw = await stack.raw_client(tools=tools, token=stack.token(scopes=SESSION_SCOPES))
    await raw.send({"type": "follow_chat", "id": 1})
    await raw.expect("chat")
    other = await stack.raw_client(tools=tools, token=stack.token(user="bo", session="s2"))

    proxy.refuse()
    await eventually(lambda: not gateway.gateway._services.ready)
    await dispatcher._parts.revocations.write("user", "ana")
    await dispatcher.submit("s1", "read", {"text": "later"})
    await dispatcher.submit("s2", "read", {"text": "later"})
    await dispatcher.chat.send("s1", "later", user="bo")
    proxy.restore()

    assert (await raw.expect("goodbye"))["code"] == "token_revoked"
    assert "later" not in str(raw.received)
    assert (await other.expect("start"))["arguments"] == {"text": "later"}


async def test_a_gateway_that_cannot_check_admits_nobody_and_sends_its_clients_elsewhere(stack, monkeypatch):
    monkeypatch.setattr(access, "_LONGEST_UNCHECKED", 3)
    proxy = await stack.proxy(stack.server)
    await stack.gateway(redis_url=proxy.url, recheck_interval=0.2, redis_timeout=1)
    raw = await stack.raw_client()
    proxy.black_hole()
    assert (await (await stack.http(token=ops_token(stack))).get("/v1/ops/me")).status_code == 503
    goodbye = await raw.expect("goodbye")
    assert (goodbye["code"], goodbye["retry"]) == ("unavailable", "reconnect")


@pytest.mark.parametrize("code", ["token_expired", "token_revoked"])
async def test_no_wait_or_stream_outlives_its_token(stack, only_notified, script_worker, code):
    waits = await Waits().prepare(stack, script_worker)
    token = stack.token(scopes=SESSION_SCOPES, expires_in=8 if code == "token_expired" else 600)
    await waits.begin(await stack.http(token=token))
    if code == "token_revoked":
        await waits.dispatcher.revoke_tokens(user="ana")
    assert await waits.endings(code) == dict.fromkeys(WAITS, True)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/sessions/s1/calls", {"tool": "echo"}),
        ("/v1/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "echo"}}),
    ],
)
async def test_a_request_whose_body_comes_after_the_revocation_does_nothing(stack, only_notified, path, body):
    dispatcher, handler = await stack.dispatcher(), Counted()
    await stack.client(tools={"echo": handler})
    http = await stack.http(token=stack.token(user="bot", scopes=["call"]))

    async def slowly():
        yield b" "
        await eventually(lambda: stack.gateways[0].gateway._services.limits._requests)
        await dispatcher.revoke_tokens(user="bot")
        yield json.dumps(body).encode()

    headers = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
    assert "token_revoked" in (await http.post(path, content=slowly(), headers=headers)).text
    assert handler.calls == []


async def test_calls_on_an_open_connection_cost_no_check_and_nothing_is_kept_afterwards(
    make_stack, own_redis, monkeypatch
):
    monkeypatch.setattr(access, "_CHECK_INTERVAL", 600)
    stack = await make_stack(own_redis(), recheck_interval=600)
    client, dispatcher = await stack.client(tools={"echo": echo}), await stack.dispatcher()
    async with stack.redis().monitor() as monitor:
        for _ in range(5):
            await dispatcher.call("s1", "echo")
        assert await status(stack, stack.token(scopes=["call"])) == 200
        await stack.redis().echo("done")
        checks = 0
        while "done" not in (command := (await monitor.next_command())["command"])[:9]:
            checks += ":revoked:" in command
    assert checks == 1
    await client.close()
    await departed(dispatcher)
    await eventually(lambda: not stack.gateways[0].gateway._services.access._open)


async def test_an_operator_revokes_by_route_or_by_command(stack, cli):
    tokens = [stack.token(user=user, session=user, scopes=["call"]) for user in "abcd"]
    http = await stack.http(token=ops_token(stack, "ops:write"))
    bodies = [{}, {"user": "a", "session": "b"}, {"user": ""}, {"user": "a"}, {"session": "b"}]
    answers = [(await http.post("/v1/ops/revoke-tokens", json=each)).status_code for each in bodies]
    assert answers == [400, 400, 400, 204, 204]
    assert (await cli.run("ops", "revoke-tokens")).code == 2
    ended = await cli.run("ops", "revoke-tokens", "--user", "c", "--by", "olga", "--json")
    assert json.loads(ended.out) == {"revoked": {"user": "c"}}

    statuses = [await status(stack, each, session=s) for each, s in zip(tokens, "abcd", strict=True)]
    assert statuses == [401, 401, 401, 200]
    events = (await (await stack.dispatcher()).events()).events
    assert [each.by for each in events if each.type == "tokens_revoked"] == ["olga"] * 3
