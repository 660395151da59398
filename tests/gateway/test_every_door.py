"""Every route and every frame, with every scope and with another session's token.

The lists come from the app and the wire models. A new route or frame fails here until it has a line below.
"""

import json
import secrets
from typing import NamedTuple

import jwt
import pytest
from fastapi.routing import iter_route_contexts

from farcall import Attachment
from farcall.model.wire import CLIENT_FRAME
from farcall_gateway import Gateway, GatewaySettings
from farcall_gateway.auth.identity import SCOPES, SESSION_SCOPES
from tests.scripts.conftest import script_worker  # noqa: F401

PUBLIC = "public"
BY_HELLO = "authenticated by `hello`, and walked frame by frame"
BY_INIT = "takes only the token that ATP's `init` gave"
SECRET = "the-arguments-of-s1"
NONCE = "n" * 16


class Needs(NamedTuple):
    scopes: str
    """All of these, separated by spaces."""
    answer: str
    """When it is served: the status or the frame's type, then a piece of the body. "" is a frame with no answer."""
    body: dict | None = None


_FILE = Attachment(SECRET.encode(), "text/plain")
_YES = {"approved": True, "digest": ""}
_ASKS = {"code": "return await llm.call('Hello.')"}
_SAYS = {"threadId": "", "runId": "r", "messages": [{"id": "m", "role": "user", "content": "Hello."}]}
_USE_CHAT = {"id": "", "messages": [{"id": "n", "role": "user", "parts": [{"type": "text", "text": "Hi."}]}]}

# A member that is named as one of `Scene.names` gets that real value, and so does a {name} in a path or an answer.
ROUTES = {
    "GET /openapi.json": PUBLIC,
    "GET /healthz": PUBLIC,
    "GET /readyz": PUBLIC,
    "ANY /v1/sdk": PUBLIC,
    "GET /console": PUBLIC,
    "GET /console/": PUBLIC,
    "ANY /console": PUBLIC,
    "GET /approve": PUBLIC,
    "GET /approve/": PUBLIC,
    "ANY /approve": PUBLIC,
    "ANY /v1/connect": BY_HELLO,
    "POST /v1/sse/open": BY_HELLO,
    "POST /v1/sse/read": BY_HELLO,
    "POST /v1/sse/send": BY_HELLO,
    "POST /v1/sse/close": BY_HELLO,
    "GET /v1/mcp": Needs("call", "200 tools/list_changed"),
    "POST /v1/mcp": Needs("call", '200 "pay"', {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}),
    "GET /v1/sessions/{session}/tools": Needs("call", '200 "pay"'),
    "POST /v1/sessions/{session}/calls": Needs("call", '202 "open"', {"tool": "pay", "wait": 0}),
    "POST /v1/sessions/{session}/calls/find": Needs("call", '200 "call_id"', {"key": "k"}),
    "POST /v1/sessions/{session}/labels": Needs("call", '200 "default"', {"name": ""}),
    "GET /v1/sessions/{session}/calls/{call_id}": Needs("call", "202 {call_id}"),
    "POST /v1/sessions/{session}/calls/{call_id}/cancel": Needs("call", '200 "cancelled"'),
    "POST /v1/sessions/{session}/messages": Needs("chat", '202 "run_id"', {"text": "Hello."}),
    "GET /v1/sessions/{session}/messages": Needs("chat", f"200 {SECRET}"),
    "POST /v1/sessions/{session}/regenerate": Needs("chat", '202 "run_id"', {}),
    "GET /v1/sessions/{session}/files/{file_id}": Needs("chat", f"200 {SECRET}"),
    "GET /v1/sessions/{session}/threads": Needs("chat", f"200 {SECRET}"),
    "PUT /v1/sessions/{session}/threads/{thread:path}": Needs("chat", "204", {"title": "Mine"}),
    "DELETE /v1/sessions/{session}/threads/{thread:path}": Needs("chat", "204"),
    "GET /v1/sessions/{session}/runs/{run_id}": Needs("chat", "200 {run_id}"),
    "POST /v1/sessions/{session}/runs/{run_id}/cancel": Needs("chat", '200 "cancelled"'),
    "GET /v1/sessions/{session}/approvals": Needs("approve", "200 {approval_id}"),
    "POST /v1/sessions/{session}/approvals/{approval_id}": Needs("approve", '200 "accepted":true', _YES),
    "DELETE /v1/sessions/{session}/approvals/{approval_id}/grant": Needs("approve", '200 "accepted":true'),
    "GET /v1/approvals": Needs("approve", "200 {approval_id}"),
    "GET /v1/approvals/{approval_id}": Needs("approve", f"200 {SECRET}"),
    "GET /v1/sessions/{session}/thread-grants": Needs("approve", '200 "grants"'),
    "GET /v1/consents": Needs("approve", '200 "consents"'),
    "DELETE /v1/consents": Needs("approve", '200 "consents"'),
    "POST /v1/agents/{name}/ag-ui": Needs("chat tools", "200 RUN_STARTED", _SAYS),
    "POST /v1/agents/{name}/ai-sdk": Needs("chat", '200 "start"', _USE_CHAT),
    "GET /v1/agents/{name}/ai-sdk/{id:path}/stream": Needs("chat", "200 {run_id}"),
    "GET /v1/agents/{name}/ai-sdk/{id:path}/messages": Needs("chat", f"200 {SECRET}"),
    "POST /v1/agents/{name}/ai-sdk/{id:path}/stop": Needs("chat", "204"),
    "POST /atp/api/init": Needs("call tools", '200 "token"', {"services": {"hasLLM": True}}),
    "GET /atp/api/info": Needs(BY_INIT, '200 "capabilities"'),
    "GET /atp/api/definitions": Needs(BY_INIT, "200 pay("),
    "GET /atp/api/runtime": Needs(BY_INIT, "200 declare"),
    "POST /atp/api/search": Needs(BY_INIT, '200 "pay"', {"query": "pay"}),
    "POST /atp/api/explore": Needs(BY_INIT, '200 "directory"', {"path": "/"}),
    "POST /atp/api/execute": Needs(BY_INIT, '200 "paused"', _ASKS),
    "POST /atp/api/execute/stream": Needs(BY_INIT, "200 event: start", {"code": "return 1"}),
    "POST /atp/api/resume/{pause_id}": Needs(BY_INIT, '200 "completed"', {"result": 1}),
    "GET /metrics": Needs("ops:read", "200 farcall_calls_total"),
    "GET /v1/ops/me": Needs("ops:read", '200 "ana"'),
    "GET /v1/ops/events": Needs("ops:read", '200 "client_connected"'),
    "GET /v1/ops/pulse": Needs("ops:read", '200 "last_loss_ms"'),
    "GET /v1/ops/events/search": Needs("ops:read", "200 {call_id}"),
    "GET /v1/ops/runs": Needs("ops:read", "200 {run_id}"),
    "GET /v1/ops/sessions/{session}/threads": Needs("ops:read", "200 {run_id}"),
    "POST /v1/ops/sessions/{session}/runs/{run_id}/cancel": Needs("ops:write", "204"),
    "GET /v1/ops/calls": Needs("ops:read", "200 {call_id}"),
    "GET /v1/ops/calls/{call_id}": Needs("ops:read", "200 {call_id}"),
    "GET /v1/ops/sessions": Needs("ops:read", '200 "{session}"'),
    "GET /v1/ops/sessions/{session}": Needs("ops:read", '200 "pay"'),
    "GET /v1/ops/budgets": Needs("ops:read", '200 "budgets"'),
    "GET /v1/ops/processes": Needs("ops:read", '200 "silent_ms"'),
    "GET /v1/ops/webhooks": Needs("ops:read", '200 "backlog"'),
    "GET /v1/ops/approvals": Needs("ops:read", "200 {approval_id}"),
    "GET /v1/ops/policy": Needs("ops:read", '200 "pay"'),
    "POST /v1/ops/calls/{call_id}/cancel": Needs("ops:write", '200 "cancelled"'),
    "POST /v1/ops/approvals/{approval_id}": Needs("ops:write approve", '200 "accepted":true', _YES),
    "POST /v1/ops/sessions/{session}/disconnect": Needs("ops:write", "204"),
    "POST /v1/ops/revoke-tokens": Needs("ops:write", "204", {"session": ""}),
    "DELETE /v1/ops/sessions/{session}": Needs("ops:write", '200 "erased_calls":2'),
}
# These are for no token of one session. Each is asked with `?tenant=acme&user=bob`.
OF_A_TENANT = {
    "PUT /v1/ops/policy": Needs("ops:write", '200 "version":1', {"policy": "rules: []", "replaces": 0}),
    "GET /v1/ops/policy/history": Needs("ops:read", '200 "by":"ana"'),
    "POST /v1/ops/policy/explain": Needs("ops:read", '200 "decision"', {"tool": "pay"}),
    "PUT /v1/ops/limits": Needs("ops:write", '200 "open_calls":7', {"open_calls": 7}),
    "GET /v1/ops/limits": Needs("ops:read", '200 "open_calls":7'),
    "GET /v1/ops/usage": Needs("ops:read", '200 "usage"'),
    "GET /v1/ops/user/sessions": Needs("ops:read", '200 "sessions"'),
    "DELETE /v1/ops/user": Needs("ops:write", '200 "erased_calls"'),
    "DELETE /v1/ops/tenant": Needs("ops:write", '200 "erased_calls"'),
}
ROUTES |= OF_A_TENANT

_CLAIMED = {"call_id": "", "claim": ""}
FRAMES = {
    "hello": Needs("", "error only one `hello`", {"protocol": 1, "instance": NONCE}),
    "auth": Needs("", "", {"token": ""}),
    "declare": Needs("", "declared", {"id": 1}),  # Without `tools`, each tool is refused.
    "context": Needs("", "", {"context": {}}),
    "focus": Needs("", ""),
    "label": Needs("", "done", {"id": 1, "name": ""}),
    "visibility": Needs("", "", {"visible": True}),
    "claim": Needs("tools", "start {call_id}", _CLAIMED),
    "progress": Needs("tools", "", _CLAIMED),
    "result": Needs("tools", 'ack "accepted"', _CLAIMED),
    "interrupted": Needs("tools", 'ack "accepted"', _CLAIMED),
    "decide": Needs("approve", 'decided "accepted": true', {"id": 1, "approval_id": ""} | _YES),
    "list_thread_grants": Needs("approve", "thread_grants", {"id": 1}),
    "revoke_grant": Needs("approve", 'decided "no_grant"', {"id": 1, "approval_id": ""}),
    "list_consents": Needs("approve", "consents", {"id": 1}),
    "revoke_consent": Needs("approve", "consents", {"id": 1}),
    "follow_chat": Needs("chat", f"chat {SECRET}", {"id": 1}),
    "send_message": Needs("chat", 'run "queued"', {"id": 1, "text": "Hello."}),
    "read_run": Needs("chat", "run {run_id}", {"id": 1, "run_id": ""}),
    "cancel_run": Needs("chat", 'run "cancelled"', {"id": 1, "run_id": ""}),
    "unfollow_chat": Needs("chat", "done", {"id": 1}),
    "list_messages": Needs("chat", f"messages {SECRET}", {"id": 1}),
    "read_file": Needs("chat", "file text/plain", {"id": 1, "file_id": ""}),
    "list_threads": Needs("chat", f"threads {SECRET}", {"id": 1}),
    "regenerate": Needs("chat", 'run "queued"', {"id": 1}),
    "rename_thread": Needs("chat", "done", {"id": 1, "thread": "", "title": "Mine"}),
    "delete_thread": Needs("chat", "done", {"id": 1, "thread": ""}),
}
AFTER_INIT = [
    route for route, needs in ROUTES.items() if isinstance(needs, Needs) and needs.scopes is BY_INIT
]
GUARDED = {
    route: needs for route, needs in ROUTES.items() if isinstance(needs, Needs) and route not in AFTER_INIT
}


def test_every_route_and_frame_has_its_line():
    app = Gateway(GatewaySettings(secret="s" * 32)).app
    routes = {
        f"{method} {route.path}"
        for route in iter_route_contexts(app.routes)
        for method in set(route.methods or ["ANY"]) - {"HEAD"}
    }
    assert routes == ROUTES.keys()
    assert CLIENT_FRAME.json_schema()["discriminator"]["mapping"].keys() == FRAMES.keys()


class Scene:
    """Session s1 has a running call, an open approval and an open run. s2 shares its partition and its user."""

    async def set(self, stack):
        stack.configure(partitions=1, cancel_grace=0.05)
        await stack.apply_policy("rules: [{tool: pay, decision: allow}, {tool: ask, decision: ask}]")
        await stack.gateway(session_frames_per_second=1e6, gateway_frames_per_second=1e6)
        self.stack, self.dispatcher, self.http = stack, await stack.dispatcher(), await stack.http()
        await self.fill("s1")
        return self

    async def fill(self, session):
        """Give a session all that, and make it the one that requests are about."""
        self.owner = await self.stack.raw_client(
            tools=["pay", "ask"], token=self.stack.token(session=session)
        )
        await self.dispatcher.submit(session, "pay", {"text": SECRET}, run_timeout=600)
        start = await self.owner.take()
        await self.dispatcher.submit(session, "ask", {"text": SECRET})
        [approval] = await self.dispatcher.approvals(session)
        self.names = {
            "session": session,
            "call_id": start["call_id"],
            "claim": start["claim"],
            "approval_id": approval.id,
            "digest": approval.digest,
            "run_id": await self.dispatcher.chat.send(session, SECRET, user="ana", files=[_FILE]),
            "file_id": (await self.dispatcher.chat.messages(session)).messages[0].parts[0].id,
            "thread": "",
            "name": "default",
            "pause_id": "none",
        }
        self.cursor = (await self.dispatcher.events()).cursor

    def filled(self, body):
        return {member: self.names.get(member, value) for member, value in (body or {}).items()}

    async def request(self, route, token, **names):
        """The status, and the body, or the first event of a stream."""
        method, path = route.split()
        body = self.filled(getattr(ROUTES[route], "body", None)) if method in ("POST", "PUT") else None
        headers = {"Accept": "application/json, text/event-stream"}
        headers |= {"Authorization": f"Bearer {token}"} if token else {}
        path = path.replace("{id:", "{thread:").replace(":path", "").format_map(self.names | names) + (
            "?tenant=acme&user=bob" if route in OF_A_TENANT else ""
        )
        async with self.http.stream(method, path, json=body, headers=headers) as response:
            streams, text = "event-stream" in response.headers.get("content-type", ""), ""
            async for piece in response.aiter_text():
                text += piece
                if streams and "\n\n" in text:
                    break
            return response.status_code, text

    def expected(self, needs):
        kind, _, piece = needs.answer.partition(" ")
        return kind, piece.format_map(self.names)

    async def assert_serves(self, route, token):
        """Returns the body."""
        status, text = await self.request(route, token)
        wanted, piece = self.expected(ROUTES[route])
        assert (status, piece in text) == (int(wanted), True), (route, text)
        return text

    async def send(self, raw, kind):
        """Whether the frame was refused as forbidden."""
        await raw.send({"type": kind} | self.filled(FRAMES[kind].body), {"type": "declare", "id": 2})
        await raw.expect("declared", id=2)
        codes, raw.unread = [each.get("code") for each in raw.unread], []
        assert kind == "hello" or "bad_frame" not in codes, f"The line for {kind} no longer fits its model."
        return "forbidden" in codes

    async def assert_untouched(self):
        events = (await self.dispatcher.events(self.cursor)).events
        harmless = ("answer_refused", "client_connected", "client_disconnected", "client_lost")
        assert [each.type for each in events if each.session == "s1" and each.type not in harmless] == []
        assert not (await self.dispatcher.chat.read_run("s1", self.names["run_id"])).ended
        assert [each.text for each in (await self.dispatcher.chat.messages("s1")).messages] == [SECRET]


@pytest.fixture
async def scene(stack):
    return await Scene().set(stack)


def granted(needs, scopes):
    return set(needs.scopes.split()) <= set(scopes)


EACH_ALONE = [[scope] for scope in SCOPES]
ALL_BUT_ONE = [[each for each in SCOPES if each != scope] for scope in SCOPES]


async def test_no_route_serves_a_token_without_its_scope(scene):
    for route, needs in GUARDED.items():
        assert (await scene.request(route, None))[0] == 401, route
        for scopes in ([], *EACH_ALONE, *ALL_BUT_ONE):
            if not granted(needs, scopes):
                status, text = await scene.request(route, scene.stack.token(scopes=scopes))
                assert (status, SECRET in text) == (403, False), (route, scopes)
    await scene.assert_untouched()


async def test_no_token_of_the_hosts_opens_a_route_that_follows_init(scene):
    for route in AFTER_INIT:
        for token in (None, scene.stack.token(scopes=SCOPES)):
            assert (await scene.request(route, token))[0] == 401, route


async def test_every_route_serves_a_token_with_just_its_scope(scene):
    for number, (route, needs) in enumerate(GUARDED.items()):
        await scene.fill(session := f"own-{number}")
        if route.endswith("/grant"):
            await scene.dispatcher.decide(**scene.filled({"approval_id": ""} | _YES), by="ana")
        limited_to = None if needs.scopes.startswith("ops:") else session
        await scene.assert_serves(route, scene.stack.token(scopes=needs.scopes.split(), session=limited_to))


async def test_every_route_that_follows_init_serves_its_token(scene, script_worker):  # noqa: F811
    await script_worker()
    init = await scene.assert_serves("POST /atp/api/init", scene.stack.token(scopes=["call", "tools"]))
    for route in AFTER_INIT:
        text = await scene.assert_serves(route, json.loads(init)["token"])
        if route.endswith("/execute"):
            scene.names["pause_id"] = json.loads(text)["executionId"]


async def test_no_route_lets_another_sessions_token_see_or_change_anything(scene):
    stranger = scene.stack.token(session="s2", scopes=SESSION_SCOPES)
    nowhere = scene.stack.token(session=None, scopes=SESSION_SCOPES)
    for route in GUARDED:
        if "{session}" in route:
            for token in (stranger, nowhere):
                assert (await scene.request(route, token))[0] == 403, route
        status, text = await scene.request(route, stranger, session="s2")
        assert SECRET not in text, route
        if "_id}" in route:
            assert status in (403, 404, 409), route
        elif not GUARDED[route].scopes.startswith("ops:"):  # It was served, and so had the chance to tell.
            assert status in (200, 202, 204), (route, text)
    await scene.assert_untouched()


ANSWER = "POST /v1/sessions/{session}/approvals/{approval_id}"
READS = ("GET /v1/approvals", "GET /v1/approvals/{approval_id}")


@pytest.mark.parametrize("session", ["s1", None])
async def test_a_token_for_one_approval_opens_nothing_else_whatever_its_scopes(scene, session):
    stack, own = scene.stack, scene.names["approval_id"]
    claims = jwt.decode(stack.token(scopes=SCOPES, session=session), options={"verify_signature": False})
    token = jwt.encode(claims | {"approval": own}, stack.secret)
    await scene.dispatcher.submit("s1", "ask", {"text": "another"})
    other = next(each for each in await scene.dispatcher.approvals("s1") if each.id != own)
    connected = await stack.raw_client(token=stack.token(scopes=["approve"]))
    scene.cursor = (await scene.dispatcher.events()).cursor

    for route in GUARDED:
        if route not in (ANSWER, *READS):
            status, text = await scene.request(route, token)
            assert (status, SECRET in text) == (403, False), route
    for route in AFTER_INIT:
        assert (await scene.request(route, token))[0] == 401, route
    for route in (ANSWER, READS[1]):
        assert (await scene.request(route, token, approval_id=other.id))[0] == 403, route
    raw = await stack.raw_socket()
    await raw.hello(token)
    assert (await raw.expect("welcome", "goodbye")).get("code") == "forbidden"
    hello = {"type": "hello", "protocol": 1, "instance": NONCE, "token": token}
    assert '"forbidden"' in (await scene.http.post("/v1/sse/open", json=hello)).text
    await connected.send({"type": "auth", "token": token})
    await connected.expect("error", code="invalid_request")
    await scene.assert_untouched()

    for route in (*READS, ANSWER):
        assert other.id not in await scene.assert_serves(route, token)


async def test_an_inboxs_token_opens_nothing_of_a_session_whose_approval_demands_no_role(scene):
    token = scene.stack.token(session=None, scopes=["approve"], roles=["finance"])
    for route in GUARDED:
        status, text = await scene.request(route, token)
        usual = 200 if route.endswith(("/consents", " /v1/approvals")) else 403
        assert (status, SECRET in text) == (404 if route == READS[1] else usual, False), route
    raw = await scene.stack.raw_socket()
    await raw.hello(token)
    assert (await raw.expect("welcome", "goodbye")).get("code") == "forbidden"
    await scene.assert_untouched()


async def test_an_operators_token_for_another_session_sees_and_changes_nothing_of_this_one(scene):
    ended = await scene.dispatcher.call("s1", "missing")
    scene.cursor = (await scene.dispatcher.events()).cursor
    traces = ["s1", SECRET, ended.call_id, scene.names["call_id"], scene.names["approval_id"]]
    for route, needs in GUARDED.items():
        if needs.scopes.startswith("ops:"):
            status, text = await scene.request(route, scene.stack.token(session="s2", scopes=SCOPES))
            assert status in ((403, 404, 409) if "{" in route else (200, 403)), route
            assert status != 200 or [each for each in traces if each in text] == [], route
            assert SECRET not in text, route
    http = await scene.stack.http(token=scene.stack.token(session="s2", scopes=SCOPES))
    assert (await http.get(f"/v1/ops/calls/{ended.call_id}")).status_code == 404
    assert (await http.get("/v1/ops/approvals")).json()["total"] == 0
    assert (await http.post("/v1/ops/revoke-tokens", json={"user": "ana"})).status_code == 403
    await scene.assert_untouched()


async def test_an_operators_token_for_a_session_has_all_of_it_and_nothing_of_the_whole_namespace(scene):
    ended = await scene.dispatcher.call("s1", "missing")
    http = await scene.stack.http(token=scene.stack.token(scopes=SCOPES))
    for path, trace in {
        "events": scene.names["call_id"],
        "events/search": ended.call_id,
        "runs": scene.names["run_id"],
        "calls": scene.names["call_id"],
        "sessions": "pay",
        "approvals": '"total":1',
    }.items():
        assert trace in (await http.get(f"/v1/ops/{path}")).text, path
    for route, needs in GUARDED.items():
        if route in OF_A_TENANT or route.endswith(("/metrics", "/processes", "/webhooks", "/policy")):
            assert (await scene.request(route, scene.stack.token(scopes=SCOPES)))[0] == 403, route
        elif needs.scopes.startswith("ops:"):
            await scene.fill(session := f"own-{secrets.token_hex(4)}")
            await scene.assert_serves(route, scene.stack.token(scopes=SCOPES, session=session))


@pytest.mark.parametrize("ending", ["disconnect", "erase", "user", "session"])
async def test_once_access_has_ended_no_door_takes_an_earlier_token_and_a_new_one_works(scene, ending):
    stack, dispatcher = scene.stack, scene.dispatcher
    token = stack.token(scopes=SCOPES)
    init = await (await stack.http(token=token)).post("/atp/api/init", json={})
    await scene.owner.finish(scene.names)
    if ending in ("user", "session"):
        await dispatcher.revoke_tokens(**{ending: getattr(stack, ending)})
    else:
        await getattr(dispatcher, ending)("s1")
    new = stack.token(scopes=SCOPES)

    for gateway in (stack.gateways[0], await stack.gateway()):  # The second has heard no notification.
        scene.http = await stack.http(gateway)
        for route in GUARDED:
            status, text = await scene.request(route, token)
            assert (status, "revoked" in text) == (401, True), route
        for route in AFTER_INIT:
            assert (await scene.request(route, init.json()["token"]))[0] == 401, route
        raw = await stack.raw_socket(gateway)
        await raw.hello(token, ["pay"])
        goodbye = await raw.expect("welcome", "goodbye")
        assert (goodbye.get("code"), goodbye.get("retry")) == ("token_revoked", "new_token")
        hello = {"type": "hello", "protocol": 1, "instance": NONCE, "token": token}
        assert "token_revoked" in (await scene.http.post("/v1/sse/open", json=hello)).text

        await stack.raw_client(gateway, token=new)
        again = await (await stack.http(gateway, token=new)).post("/atp/api/init", json={})
        assert (await scene.request("GET /atp/api/info", again.json()["token"]))[0] == 200


async def test_only_a_token_with_a_clients_scope_connects(scene):
    for scopes in ([], *EACH_ALONE):
        token, raw = scene.stack.token(scopes=scopes), await scene.stack.raw_socket()
        await raw.hello(token)
        hello = {"type": "hello", "protocol": 1, "instance": NONCE, "token": token}
        by_sse = (await scene.http.post("/v1/sse/open", json=hello)).text
        expected = "welcome" if {"tools", "approve", "chat"} & {*scopes} else "goodbye"
        assert (await raw.expect("welcome", "goodbye"))["type"] == expected, scopes
        assert f'"type":"{expected}"' in by_sse, scopes


async def test_a_frame_is_forbidden_exactly_where_its_scope_is_missing(scene):
    for allowed in (False, True):
        for scopes in (["tools"], ["approve"], ["chat"], *ALL_BUT_ONE):
            raw = await scene.stack.raw_client(token=scene.stack.token(scopes=scopes))
            for kind, needs in FRAMES.items():
                if granted(needs, scopes) == allowed:
                    assert await scene.send(raw, kind) != allowed, (kind, scopes)
        if not allowed:
            await scene.assert_untouched()


async def test_every_frame_is_served_with_just_its_scope(scene):
    for kind, needs in FRAMES.items():
        await scene.fill(session := f"own-{kind}")
        scene.names["token"] = token = scene.stack.token(scopes=[needs.scopes or "chat"], session=session)
        raw = scene.owner if needs.scopes == "tools" else await scene.stack.raw_client(token=token)
        await raw.send({"type": kind} | scene.filled(needs.body), {"type": "declare", "id": 2})
        await raw.expect("declared", id=2)
        answer, piece = scene.expected(needs)
        if answer:
            assert piece in json.dumps(await raw.expect(answer)), kind
        assert [each for each in raw.unread if each["type"] in ("error", "goodbye")] == [], kind


async def test_no_frame_lets_another_sessions_client_see_or_change_anything(scene):
    token = scene.stack.token(session="s2", scopes=SESSION_SCOPES)
    raw = await scene.stack.raw_client(token=token, tools=["pay"], instance=scene.owner.instance)
    for kind in FRAMES:
        await scene.send(raw, kind)

    assert SECRET not in str(raw.received)
    await scene.assert_untouched()
