"""A mounted gateway whose host forgets a login, and arranges nothing else."""

import asyncio
import json
import time
from contextvars import ContextVar

import pytest
from fastapi import FastAPI

from farcall_client import ClientError
from farcall_gateway import Gateway, Identity
from farcall_gateway.auth import access
from farcall_gateway.auth.identity import SCOPES, SESSION_SCOPES
from tests.calls.tools import Counted, departed, echo
from tests.gateway.test_revocation import ASK, status
from tests.gateway.waits import WAITS, Waits
from tests.harness import PATIENCE, eventually
from tests.ops.test_ending_sessions import keys_holding

ANA = Identity("ana", session="s1", scopes=SCOPES)
LOGIN = "the-login-of-ana"


class Host:
    def __init__(self):
        self.logins = {LOGIN: ANA}
        self.asked = 0
        self.fault = None

    async def __call__(self, request, token):
        self.asked += 1
        if self.fault:
            await self.fault()
        if token.count(".") == 2:  # another user's device
            return Identity("bo", session="s1")
        return self.logins.get(token or request.cookies.get("login"))

    async def is_asked(self, times):
        wanted = self.asked + times
        await eventually(lambda: self.asked >= wanted)


@pytest.fixture
def host():
    return Host()


async def test_each_login_is_rechecked_with_the_variables_of_its_own_request(stack):
    user, logins, asked = ContextVar("user"), {"ana", "bo"}, []

    def authenticate(request, token):
        asked.append((token, user.get(None)))
        return Identity(user.get(), session=user.get()) if user.get() in logins else None

    app = FastAPI()
    Gateway(stack.gateway_settings(recheck_interval=0.1), authenticate=authenticate).mount(app, "")

    async def with_user(scope, receive, send):
        user.set(dict(scope.get("headers", ())).get(b"user", b"").decode())
        await app(scope, receive, send)

    site = await stack.serve(with_user)
    ana, bo = [await stack.client(site, token=name, headers={"user": name}) for name in ("ana", "bo")]
    await eventually(lambda: asked.count(("ana", "ana")) > 2)
    assert set(asked) == {("ana", "ana"), ("bo", "bo")}
    logins.remove("bo")
    await eventually(lambda: not bo.connected)
    assert ana.connected


@pytest.mark.slow
async def test_with_default_settings_a_logout_ends_a_connection_within_30_seconds(stack, host):
    await stack.gateway(authenticate=host)
    clients = [
        await stack.client(token=lambda: "", headers={"Cookie": f"login={LOGIN}"}, transport=each)
        for each in ("websocket", "sse")
    ]
    host.logins.clear()
    await eventually(lambda: not any(each.connected for each in clients), timeout=30)
    await departed(await stack.dispatcher())


@pytest.mark.parametrize("transport", ["websocket", "sse"])
async def test_an_answer_after_a_logout_counts_neither_then_nor_after_the_next_login(
    stack, host, only_notified, transport
):
    await stack.apply_policy(ASK)
    await stack.gateway(authenticate=host)
    dispatcher, pay = await stack.dispatcher(), Counted()
    client = await stack.client(tools={"pay": pay}, token=lambda: LOGIN, transport=transport)
    call_id = await dispatcher.submit("s1", "pay")
    [approval] = await eventually(lambda: client.approvals)

    host.logins.clear()
    with pytest.raises(ClientError) as raised:
        await asyncio.wait_for(client.decide(approval, True), PATIENCE)
    assert (raised.value.code, client.approvals) == ("invalid_token", [])

    host.logins[LOGIN] = ANA
    assert (await eventually(lambda: client.approvals), pay.calls) == ([approval], [])
    assert await client.decide(approval, True)
    assert (await dispatcher.wait(call_id)).status == "succeeded"


async def test_an_answer_counts_with_the_roles_that_its_user_has_now(stack, host, only_notified):
    await stack.apply_policy("rules: [{tool: pay, decision: ask, approver: {role: finance}}]")
    await stack.gateway(authenticate=host)
    host.logins[LOGIN] = Identity("ana", session="s1", scopes=SCOPES, roles=["finance"])
    client = await stack.client(tools={"pay": echo}, token=LOGIN)
    await (await stack.dispatcher()).submit("s1", "pay")
    [approval] = await eventually(lambda: client.approvals)
    host.logins[LOGIN] = ANA
    assert (await client.decide(approval, True)).reason == "wrong_approver"


@pytest.mark.parametrize("door", ["session", "ops", "ag_ui"])
async def test_an_answer_over_http_does_not_count_if_its_login_ends_before_its_body(
    stack, host, only_notified, door
):
    await stack.apply_policy(ASK)
    await stack.gateway(authenticate=host)
    await stack.raw_client(tools=["pay"])
    dispatcher = await stack.dispatcher()
    await dispatcher.submit("s1", "pay")
    [approval] = await dispatcher.approvals("s1")
    path = {"session": "/v1/sessions/s1", "ops": "/v1/ops"}.get(door, "") + f"/approvals/{approval.id}"
    body = {"approved": True, "digest": approval.digest}
    if door == "ag_ui":
        translation = pytest.importorskip("farcall_gateway.protocols.ag_ui.translation")
        name = translation.interrupt(approval, await dispatcher.chat.send("s1", "Go.", user="ana")).id
        resume = [{"interruptId": name, "status": "resolved", "payload": {"approved": True}}]
        path, body = (
            "/v1/agents/default/ag-ui",
            {"threadId": "t", "runId": "r", "messages": [], "resume": resume},
        )
    asked = host.asked

    async def slowly():
        yield b" "
        await eventually(lambda: host.asked > asked)
        host.logins.clear()
        yield json.dumps(body).encode()

    assert (await (await stack.http(token=LOGIN)).post(path, content=slowly())).status_code == 401
    assert await dispatcher.approvals("s1") == [approval]


@pytest.mark.parametrize("headers", [{"Authorization": f"Bearer {LOGIN}"}, {"Cookie": f"login={LOGIN}"}])
async def test_an_atp_client_ends_with_the_login_that_made_it_which_redis_cannot_read(
    stack, host, script_worker, headers
):
    await stack.apply_policy(ASK)
    gateways = [await stack.gateway(authenticate=host) for _ in range(2)]
    await script_worker()
    said = {"tools": [{"name": "pay"}], "services": {"hasApproval": True}}
    init = await (await stack.http()).post("/atp/api/init", json=said, headers=headers)
    http = await stack.http(gateways[1], token=init.json()["token"])
    pause = (await http.post("/atp/api/execute", json={"code": "return api.client.pay()"})).json()
    assert pause["needsCallback"]["type"] == "approval"
    assert await keys_holding(stack, LOGIN) == set()
    elsewhere = await stack.http(await stack.gateway(), token=init.json()["token"])
    assert (await elsewhere.get("/atp/api/info")).status_code == 401

    host.logins.clear()
    yes = await http.post(f"/atp/api/resume/{pause['executionId']}", json={"result": {"approved": True}})
    assert (yes.status_code, len(await (await stack.dispatcher()).approvals("s1"))) == (401, 1)


async def test_no_wait_or_stream_outlives_its_login(stack, host, script_worker):
    await stack.gateway(authenticate=host, recheck_interval=0.3)
    waits = await Waits().prepare(stack, script_worker)
    await waits.begin(await stack.http(token=LOGIN))
    host.logins.clear()
    assert await waits.endings("invalid_token") == dict.fromkeys(WAITS, True)


async def test_a_revocation_ends_what_is_open_and_then_the_host_decides_who_gets_in(
    stack, host, only_notified
):
    await stack.gateway(authenticate=host)
    dispatcher, raw = await stack.dispatcher(), await stack.raw_client(token=LOGIN)
    init = await (await stack.http(token=LOGIN)).post("/atp/api/init", json={})
    host.logins["dated"] = Identity("ana", session="s1", scopes=SESSION_SCOPES, issued_at=time.time())

    await dispatcher.revoke_tokens(user="ana")
    assert (await raw.expect("goodbye"))["code"] == "token_revoked"
    assert (await (await stack.http(token=init.json()["token"])).get("/atp/api/info")).status_code == 401
    await dispatcher.disconnect("s1")

    await stack.raw_client(token=LOGIN)
    assert [await status(stack, each) for each in (LOGIN, "dated")] == [200, 401]


async def test_a_connection_that_keeps_renewing_is_still_checked(stack, host):
    await stack.gateway(authenticate=host, recheck_interval=0.5)
    raw = await stack.raw_client(token=LOGIN)

    async def renew_until_checked():
        nonlocal renewals
        await raw.send({"type": "auth", "token": LOGIN}, {"type": "declare", "id": renewals})
        await raw.expect("declared", id=renewals)
        renewals += 1
        return host.asked > renewals + 2

    renewals = 0
    await eventually(renew_until_checked)


@pytest.mark.parametrize("hangs", [False, True])
async def test_a_brief_fault_of_the_hosts_drops_nobody_and_a_long_one_ends_access(
    stack, host, monkeypatch, hangs
):
    async def fail():
        raise OSError("The database is down.")

    await stack.gateway(authenticate=host, recheck_interval=0.1)
    goodbyes = []
    await stack.client(token=LOGIN, on_disconnected=goodbyes.append)
    for host.fault in (fail, None):
        await host.is_asked(3)
    assert goodbyes == []

    monkeypatch.setattr(access, "_LONGEST_UNCHECKED", 1)
    host.fault = asyncio.Event().wait if hangs else fail
    assert (await eventually(lambda: goodbyes))[0].code == "unavailable"
