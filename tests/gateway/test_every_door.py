"""Every route and every frame, with every scope and with another session's token.

The lists come from the app and the wire models. A new route or frame fails here until it has a line below.
"""

from typing import NamedTuple

import pytest
from fastapi.routing import iter_route_contexts

from farcall._wire import CLIENT_FRAME
from farcall_gateway import Gateway, GatewaySettings
from farcall_gateway._auth import SCOPES, SESSION_SCOPES

PUBLIC = "public"
BY_HELLO = "authenticated by `hello`, and walked frame by frame"
BY_INIT = "takes only the token that ATP's `init` gave"
SECRET = "the-arguments-of-s1"
NONCE = "n" * 16


class Needs(NamedTuple):
    scopes: str
    """All of these, separated by spaces."""
    body: dict | None = None


ROUTES = {
    "GET /openapi.json": PUBLIC,
    "GET /healthz": PUBLIC,
    "GET /readyz": PUBLIC,
    "ANY /v1/sdk": PUBLIC,
    "GET /console": PUBLIC,
    "ANY /console": PUBLIC,
    "ANY /v1/connect": BY_HELLO,
    "POST /v1/sse/open": BY_HELLO,
    "POST /v1/sse/read": BY_HELLO,
    "POST /v1/sse/send": BY_HELLO,
    "POST /v1/sse/close": BY_HELLO,
    "GET /v1/mcp": Needs("call"),
    "POST /v1/mcp": Needs("call", {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}),
    "GET /v1/sessions/{session}/tools": Needs("call"),
    "POST /v1/sessions/{session}/calls": Needs("call", {"tool": "pay", "wait": 0}),
    "GET /v1/sessions/{session}/calls/{call_id}": Needs("call"),
    "POST /v1/sessions/{session}/calls/{call_id}/cancel": Needs("call"),
    "POST /v1/sessions/{session}/messages": Needs("chat", {"text": "Hello."}),
    "GET /v1/sessions/{session}/messages": Needs("chat"),
    "GET /v1/sessions/{session}/runs/{run_id}": Needs("chat"),
    "POST /v1/sessions/{session}/runs/{run_id}/cancel": Needs("chat"),
    "GET /v1/sessions/{session}/approvals": Needs("approve"),
    "POST /v1/sessions/{session}/approvals/{approval_id}": Needs("approve", {"approved": True, "digest": ""}),
    "DELETE /v1/sessions/{session}/approvals/{approval_id}/grant": Needs("approve"),
    "GET /v1/consents": Needs("approve"),
    "DELETE /v1/consents": Needs("approve"),
    "POST /v1/agents/{name}/ag-ui": Needs("chat tools", {"threadId": "t", "runId": "r", "messages": []}),
    "POST /atp/api/init": Needs("call tools", {}),
    "GET /atp/api/info": BY_INIT,
    "GET /atp/api/definitions": BY_INIT,
    "GET /atp/api/runtime": BY_INIT,
    "POST /atp/api/search": BY_INIT,
    "POST /atp/api/explore": BY_INIT,
    "POST /atp/api/execute": BY_INIT,
    "POST /atp/api/execute/stream": BY_INIT,
    "POST /atp/api/resume/{pause_id}": BY_INIT,
    "GET /metrics": Needs("ops:read"),
    "GET /v1/ops/me": Needs("ops:read"),
    "GET /v1/ops/events": Needs("ops:read"),
    "GET /v1/ops/endings": Needs("ops:read"),
    "GET /v1/ops/calls": Needs("ops:read"),
    "GET /v1/ops/calls/{call_id}": Needs("ops:read"),
    "GET /v1/ops/sessions": Needs("ops:read"),
    "GET /v1/ops/sessions/{session}": Needs("ops:read"),
    "GET /v1/ops/processes": Needs("ops:read"),
    "GET /v1/ops/approvals": Needs("ops:read"),
    "GET /v1/ops/policy": Needs("ops:read"),
    "POST /v1/ops/calls/{call_id}/cancel": Needs("ops:write"),
    "POST /v1/ops/approvals/{approval_id}": Needs("ops:write approve", {"approved": True, "digest": ""}),
    "POST /v1/ops/sessions/{session}/disconnect": Needs("ops:write"),
    "DELETE /v1/ops/sessions/{session}": Needs("ops:write"),
}

# A member that is named as one of `Scene.names` gets that real value.
_CLAIMED = {"call_id": "", "claim": ""}
FRAMES = {
    "hello": Needs("", {"protocol": 1, "instance": NONCE}),
    "auth": Needs(""),
    "declare": Needs("", {"id": 1}),  # Without `tools`, each tool is refused.
    "context": Needs("", {"context": {}}),
    "focus": Needs(""),
    "claim": Needs("tools", _CLAIMED),
    "progress": Needs("tools", _CLAIMED),
    "result": Needs("tools", _CLAIMED),
    "interrupted": Needs("tools", _CLAIMED),
    "decide": Needs("approve", {"id": 1, "approval_id": "", "approved": True, "digest": ""}),
    "list_consents": Needs("approve", {"id": 1}),
    "revoke_consent": Needs("approve", {"id": 1}),
    "follow_chat": Needs("chat", {"id": 1}),
    "send_message": Needs("chat", {"id": 1, "text": "Hello."}),
    "read_run": Needs("chat", {"id": 1, "run_id": ""}),
    "cancel_run": Needs("chat", {"id": 1, "run_id": ""}),
}
GUARDED = {route: needs for route, needs in ROUTES.items() if isinstance(needs, Needs)}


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
        stack.configure(partitions=1)
        await stack.apply_policy("rules: [{tool: pay, decision: allow}, {tool: ask, decision: ask}]")
        await stack.gateway(session_frames_per_second=1e6, gateway_frames_per_second=1e6)
        self.stack, self.dispatcher = stack, await stack.dispatcher()
        self.owner, self.http = await stack.raw_client(tools=["pay", "ask"]), await stack.http()
        await self.dispatcher.submit("s1", "pay", {"text": SECRET}, run_timeout=600)
        start = await self.owner.take()
        await self.dispatcher.submit("s1", "ask", {"text": SECRET})
        [approval] = await self.dispatcher.approvals("s1")
        self.names = {
            "session": "s1",
            "call_id": start["call_id"],
            "claim": start["claim"],
            "approval_id": approval.id,
            "digest": approval.digest,
            "run_id": await self.dispatcher.chat.send("s1", SECRET, user="ana"),
            "name": "default",
            "pause_id": "none",
        }
        self._cursor = (await self.dispatcher.events()).cursor
        return self

    def filled(self, body):
        return {member: self.names.get(member, value) for member, value in (body or {}).items()}

    async def request(self, route, token, **names):
        """The status, and the body unless it is an endless stream."""
        method, path = route.split()
        body = self.filled(getattr(ROUTES[route], "body", None)) if method == "POST" else None
        headers = {"Accept": "application/json, text/event-stream"}
        headers |= {"Authorization": f"Bearer {token}"} if token else {}
        path = path.format_map(self.names | names)
        async with self.http.stream(method, path, json=body, headers=headers) as response:
            endless = "event-stream" in response.headers.get("content-type", "")
            return response.status_code, "" if endless else (await response.aread()).decode()

    async def send(self, raw, kind):
        """Whether the frame was refused as forbidden."""
        await raw.send({"type": kind} | self.filled(FRAMES[kind].body), {"type": "declare", "id": 2})
        await raw.expect("declared", id=2)
        codes, raw.unread = [each.get("code") for each in raw.unread], []
        assert kind == "hello" or "bad_frame" not in codes, f"The line for {kind} no longer fits its model."
        return "forbidden" in codes

    async def assert_untouched(self):
        events = (await self.dispatcher.events(self._cursor)).events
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
    for route in (route for route, needs in ROUTES.items() if needs is BY_INIT):
        for token in (None, scene.stack.token(scopes=SCOPES)):
            assert (await scene.request(route, token))[0] == 401, route


async def test_every_route_serves_a_token_with_just_its_scope(scene):
    for route, needs in GUARDED.items():
        session = None if needs.scopes.startswith("ops:") else "s1"
        status, text = await scene.request(
            route, scene.stack.token(scopes=needs.scopes.split(), session=session)
        )
        assert status not in (401, 403) and status < 500, (route, text)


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
    await scene.assert_untouched()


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


async def test_no_frame_lets_another_sessions_client_see_or_change_anything(scene):
    token = scene.stack.token(session="s2", scopes=SESSION_SCOPES)
    raw = await scene.stack.raw_client(token=token, tools=["pay"], instance=scene.owner.instance)
    for kind in FRAMES:
        await scene.send(raw, kind)

    assert SECRET not in str(raw.received)
    await scene.assert_untouched()
