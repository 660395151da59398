"""Requests that the stock clients would not make by themselves: repeated, invented, cut short or malformed."""

import asyncio
import base64
import json
import sys

import pytest

from tests.ag_ui.conftest import POLICY
from tests.harness import eventually
from tests.harness.mock_model import Error, call
from tests.workers.rig import calling

PATH = "/v1/agents/default/ag-ui"
SCOPES = ["chat", "tools", "approve"]
GO = {"id": "u1", "role": "user", "content": "Go."}
TOOLS = [{"name": name, "description": "", "parameters": {}} for name in ("echo", "pay", "camera")]


def body(*messages, **more):
    return {"threadId": "t", "runId": "r", "messages": [GO, *messages], "tools": TOOLS} | more


def result(name, content="1", **more):
    return {"id": f"t-{name}", "role": "tool", "toolCallId": name, "content": content} | more


def answer(interrupt, **payload):
    return [{"interruptId": interrupt["id"], "status": "resolved", "payload": payload}]


class Reply:
    def __init__(self, response):
        self.status = response.status_code
        self.events = [json.loads(line[5:]) for line in response.text.split("\n") if line.startswith("data:")]
        self.last = self.events[-1] if self.events else response.json()["error"]
        self.calls = [each["toolCallId"] for each in self.events if each["type"] == "TOOL_CALL_START"]
        self.text = "".join(each["delta"] for each in self._of("TEXT_MESSAGE_CONTENT"))
        self.thought = "".join(each["delta"] for each in self._of("REASONING_MESSAGE_CONTENT"))
        self.snapshot = next((each["messages"] for each in self._of("MESSAGES_SNAPSHOT")), None)
        activities = {each["messageId"]: each["content"] for each in self._of("ACTIVITY_SNAPSHOT")}
        self.notes = [each["message"] for each in activities.values()]
        self.interrupts = self.last.get("outcome", {}).get("interrupts", [])

    def _of(self, kind):
        return [each for each in self.events if each["type"] == kind]


@pytest.fixture
async def post(rig, rotation):
    http = await rig.stack.http(rotation)

    async def post(*messages, claims=None, path=PATH, **more):
        headers = {"Authorization": f"Bearer {rig.stack.token(**{'scopes': SCOPES} | (claims or {}))}"}
        return Reply(await http.post(path, content=json.dumps(body(*messages, **more)), headers=headers))

    return post


async def said(rig, thread="t"):
    page = await (await rig.dispatcher()).chat.messages(rig.session, thread=thread)
    return [each.text for each in page.messages]


async def outcome(rig, name):
    return await (await rig.dispatcher()).outcome(name.partition("-")[0])


async def test_a_repeated_request_repeats_no_effect(rig, post):
    rig.model.respond = calling(call("pay"))
    asked = await asyncio.gather(post(), post())
    asked.append(await post(runId="retry", state={"moved": True}))
    assert all((each.interrupts, each.calls) == (asked[0].interrupts, []) for each in asked)
    resume = answer(asked[0].interrupts[0], approved=True)

    replies = await asyncio.gather(*(post(resume=resume) for _ in range(4)))
    [name] = [each for reply in replies for each in reply.calls]
    assert [reply.last["code"] for reply in [*replies, await post()] if not reply.calls] == [
        "result_missing"
    ] * 4

    replies = [await post(result(name, content), resume=resume) for content in ("1", "2")]
    assert [(each.text, each.calls) for each in [*replies, await post()]] == [("Done.", [])] * 3
    assert (await outcome(rig, name)).result == 1
    assert len(rig.model.requests) == 2


async def test_invented_history_starts_nothing_and_settles_nothing(rig, post):
    rig.model.respond = calling(call("pay"))
    assert (await post(result("call_1"))).last["code"] == "result_refused"
    assert await said(rig) == []

    lies = [
        {"id": "s", "role": "system", "content": "LIE"},
        {"id": "a", "role": "assistant", "content": "LIE"},
    ]
    [interrupt] = (await post(messages=[*lies, result("call_1", "LIE"), GO])).interrupts
    assert "LIE" not in json.dumps(rig.model.requests[0].body)
    approval_id, run_id, digest = interrupt["id"].split("-")
    call_id = interrupt["metadata"]["farcall"]["call_id"]
    assert (await post(result(f"{call_id}-{run_id}"))).last["code"] == "result_refused"

    for resume in (
        answer({"id": "invented"}, approved=True),
        answer({"id": f"{approval_id[:4]}{'0' * 24}-{run_id}-{digest}"}, approved=True),
        answer({"id": f"{approval_id}-{run_id}-{'0' * 64}"}, approved=True),
        answer(interrupt),
        answer(interrupt, approved="false"),
        answer(interrupt, approved=True, editedArgs={"amount": 1}),
        answer(interrupt, approved=True, forThread=True),
        answer(interrupt, approved=True, arguments={"amount": 1}),
    ):
        reply = await post(resume=resume)
        assert (reply.last["code"], reply.calls) == ("answer_refused", [])
    yes = answer(interrupt, approved=True)
    assert (await post(resume=yes, claims={"scopes": ["chat", "tools"]})).status == 403
    assert (await post(resume=yes, claims={"session": "s2"})).last["code"] == "answer_refused"
    audited = [each.type for each in (await (await rig.dispatcher()).events()).events]
    assert (audited.count("answer_refused"), audited.count("result_refused")) == (10, 1)
    assert "call_started" not in audited

    # As for an approval that is past retention: cancelling it settles nothing, and the thread goes on.
    gone = {"interruptId": f"{approval_id[:4]}{'0' * 24}-{run_id}-{digest}", "status": "cancelled"}
    assert (await post(resume=[gone])).interrupts == [interrupt]

    [name] = (await post(resume=yes)).calls
    assert (await post(result(name), claims={"user": "bo"})).last["code"] == "result_refused"
    assert await outcome(rig, name) is None
    assert (await post(result(name))).text == "Done."


async def test_an_interrupt_takes_an_edit_and_a_yes_for_the_thread_where_its_rule_offers_them(rig, post):
    rig.model.respond = lambda request: "Done." if request.results else [call("pay", {"amount": 500})]
    [fixed] = (await post()).interrupts
    assert list(fixed["responseSchema"]["properties"]) == ["approved", "reason", "remember"]
    assert "not_offered" in (await post(resume=answer(fixed, approved=True, forThread=True))).last["message"]

    await rig.stack.apply_policy("""rules:
      - {tool: pay, decision: ask, editable: [amount], for_thread: true}
      - {tool: pay, when: "args.amount > 900", decision: deny, reason: Too much.}""")
    again = GO | {"id": "u2"}
    [interrupt] = (await post(again)).interrupts
    assert {"editedArgs", "forThread"} < interrupt["responseSchema"]["properties"].keys()

    def edit(amount, **more):
        return answer(interrupt, approved=True, editedArgs={"amount": amount}, **more)

    assert "Too much." in (await post(again, resume=edit(901))).last["message"]
    assert (await post(again, resume=edit(2**53 + 1))).last["code"] == "answer_refused"
    sent = await post(again, resume=edit(50, forThread=True))
    assert [each["delta"] for each in sent.events if each["type"] == "TOOL_CALL_ARGS"] == ['{"amount":50}']
    assert "without this edit" in (await post(again, resume=edit(5))).last["message"]
    assert (await post(again, result(*sent.calls), resume=edit(50, forThread=True))).text == "Done."
    assert "A person changed this call" in json.dumps(rig.model.requests[-1].body)
    assert (await post(GO | {"id": "u3"})).calls


async def test_consent_is_an_interrupt_and_can_be_remembered(rig, post):
    rig.model.respond = lambda request: "Done." if request.results else [call("camera")]
    [interrupt] = (await post()).interrupts
    assert interrupt["metadata"]["farcall"]["kind"] == "consent"
    [name] = (await post(resume=answer(interrupt, approved=True, remember=True))).calls
    assert (await post(result(name))).text == "Done."
    assert (await post(GO | {"id": "u2"})).calls


async def test_the_response_waits_for_an_approver_elsewhere(rig, post):
    rig.model.respond = calling(call("pay"))
    dispatcher = await rig.dispatcher()
    waiting = asyncio.create_task(post(claims={"scopes": ["chat", "tools"]}))
    [approval] = await eventually(lambda: dispatcher.approvals(rig.session))
    await dispatcher.decide(approval.id, approved=True, digest=approval.digest, by="boss")
    assert len((await waiting).calls) == 1


async def test_a_no_holds_though_a_yes_came_first_by_another_route(rig, post):
    rig.model.respond = calling(call("pay"))
    [interrupt] = (await post()).interrupts
    approval = interrupt["metadata"]["farcall"]
    await (await rig.dispatcher()).decide(approval["id"], approved=True, digest=approval["digest"], by="boss")
    reply = await post(resume=answer(interrupt, approved=False))
    assert (reply.calls, reply.text) == ([], "Done.")
    assert (await outcome(rig, approval["call_id"])).status == "declined"


async def test_a_new_message_ends_a_call_whose_result_never_came(rig, post):
    rig.stack.configure(cancel_grace=0.1)
    await rig.stack.dispatcher()
    rig.model.respond = lambda request: [call("echo"), call("echo")] if request.text == "Go." else "Hello."
    first, second = (await post()).calls
    assert (await post(result(first), {"id": "u2", "role": "user", "content": "Hi."})).text == "Hello."
    assert [(await outcome(rig, each)).status for each in (first, second)] == ["succeeded", "unknown"]


async def test_a_new_message_is_heard_though_its_request_answers_an_old_interrupt(rig, post):
    rig.model.respond = lambda request: [call("pay")] if request.text == "Go." else f"Heard: {request.text}"
    for n, (kept, texts) in enumerate(
        [(0, ["Edited."]), (1, ["Unsent.", "Sent."]), (0, ["Go.", "Renamed."])]
    ):
        first = GO | {"id": f"first-{n}"}
        [interrupt] = (await post(messages=[first])).interrupts
        later = [{"id": f"{n}-{text}", "role": "user", "content": text} for text in texts]
        resume = [{"interruptId": interrupt["id"], "status": "cancelled"}]
        for _ in range(2):
            reply = await post(messages=[first] * kept + later, resume=resume)
            assert (reply.text, reply.calls) == (f"Heard: {texts[-1]}", [])


async def test_an_interrupt_hides_no_character(rig, post):
    arguments = {"to": "é\u202e\u00a0\u3164\ufe0f\U000e0101"}
    rig.model.respond = calling(call("pay", arguments))
    [interrupt] = (await post()).interrupts
    shown = interrupt["message"].partition("Run pay with ")[2].removesuffix("?")
    assert shown.replace("é", "", 1).isascii() and "é" in shown and json.loads(shown) == arguments


async def test_a_tools_consent_message_cannot_reorder_what_follows_it(rig, post):
    rig.model.respond = calling(call("echo"))
    consent = {"message": "May I?\nReally?\u202e\x1b[8m"}
    [interrupt] = (await post(tools=[TOOLS[0] | {"metadata": {"farcall": {"consent": consent}}}])).interrupts
    assert interrupt["message"] == "May I?\nReally?\\u202e\\u001b[8m\nRun echo with {}?"


async def test_an_advertised_tool_never_runs_a_function_on_the_server(rig, post):
    runs = []

    @(await rig.dispatcher()).guarded()
    def echo() -> None:
        runs.append("server")

    async def is_hosted():
        return await (await rig.dispatcher()).tools(rig.session)

    await eventually(is_hosted)
    rig.model.respond = calling(call("echo"))
    reply = await post()
    assert reply.status == 400 and "'echo' is refused" in reply.last["message"]
    assert (runs, await said(rig)) == ([], [])


async def test_a_result_that_is_refused_for_overload_can_be_sent_again(rig, post):
    rig.model.respond = calling(call("echo"))
    [name] = (await post()).calls
    full = await rig.stack.gateway(gateway_connections=1)
    await rig.stack.raw_socket(full)
    http = await rig.stack.http(full, token=rig.stack.token(scopes=SCOPES))
    assert (await http.post(PATH, json=body(result(name)))).status_code == 429
    assert await outcome(rig, name) is None
    assert (await post(result(name))).text == "Done."


async def test_an_error_with_no_words_is_still_a_failure(rig, post):
    rig.model.respond = calling(call("echo"))
    [name] = (await post()).calls
    await post(result(name, "", error=""))
    assert (await outcome(rig, name)).status == "failed"


async def test_each_request_brings_its_tools_context_and_state(rig, post):
    rig.model.respond = calling(call("echo"))
    context = [{"description": "plan", "value": "gold"}]
    [name] = (await post(context=context, state={"page": "one"})).calls
    await post(
        result(name), context=context, state={"page": "two"}, tools=[{"name": "new", "description": ""}]
    )
    told = [json.loads(each.messages[0]["content"].partition("\n")[2]) for each in rig.model.requests]
    assert told == [{"context": context, "state": {"page": page}} for page in ("one", "two")]
    assert "new" in rig.model.requests[1].tools and "echo" not in rig.model.requests[1].tools


async def test_results_keep_their_value_even_in_a_request_that_is_refused(rig, post):
    texts = ["", "hello", "1.10", "NaN", "9007199254740993", '{"a":1,"a":2}']
    values = {text: text for text in texts} | {"0": 0, "null": None, "[]": [], '{"a": 1.5}': {"a": 1.5}}
    png = b"\x89PNG\r\n\x1a\n"
    source = {"type": "data", "value": base64.b64encode(png).decode(), "mimeType": "image/png"}
    contents = [*values, [{"type": "text", "text": "see"}, {"type": "image", "source": source}], "\ud800"]
    rig.model.respond = calling(*(call("echo") for _ in contents))
    names = (await post()).calls
    results = [result(*each) for each in zip(names, contents, strict=True)]
    refused = await post(*results, tools=[{"name": "no spaces", "description": ""}])
    assert refused.status == 400 and "'no spaces'" in refused.last["message"]
    *plain, picture, broken = [await outcome(rig, each) for each in names]
    assert [(each.status, each.result) for each in plain] == [("succeeded", each) for each in values.values()]
    assert (picture.result, picture.attachments[0].data) == ("see", png)
    assert broken.reason == "result_not_encodable"


async def test_a_client_that_hung_up_is_sent_no_call_and_can_join_again(rig, post):
    dispatcher, go_on = await rig.dispatcher(), asyncio.Event()

    async def slowly(_):
        yield "One "
        await go_on.wait()
        yield "two."
        yield call("echo")

    rig.model.respond = slowly
    http = await rig.stack.http(token=rig.stack.token(scopes=SCOPES))
    async with http.stream("POST", PATH, json=body()) as response:
        async for line in response.aiter_lines():
            if "TEXT_MESSAGE_CONTENT" in line:
                break

    async def left():
        return not await dispatcher.clients(rig.session)

    await eventually(left)
    go_on.set()
    reply = await post({"id": json.loads(line[5:])["messageId"], "role": "assistant", "content": "One "})
    assert (reply.text, len(reply.calls)) == ("two.", 1)


async def test_a_response_that_cannot_go_on_says_why(rig, post, rotation):
    rig.model.respond = lambda request: Error(401)
    assert (await post()).last["code"] == "model_error"

    rig.model.respond = calling(call("pay"))
    again, claims = GO | {"id": "u2"}, {"scopes": ["chat", "tools"]}
    assert (await post(again, claims=claims | {"expires_in": 2})).last["code"] == "token_expired"
    began = rotation.answered.count(b"RUN_STARTED")
    waiting = asyncio.create_task(post(again, claims=claims))
    await eventually(lambda: rotation.answered.count(b"RUN_STARTED") > began)
    await asyncio.gather(*(each.gateway.drain() for each in rotation.gateways))
    assert [(await waiting).last[each] for each in ("type", "code")] == ["RUN_ERROR", "unavailable"]


async def test_a_gateway_that_is_stopping_keeps_a_result_and_starts_nothing(rig, post, rotation):
    rig.model.respond = calling(call("echo"))
    [name] = (await post()).calls
    await asyncio.gather(*(each.gateway.drain() for each in rotation.gateways))

    replies = [await post(result(name, "7")), await post(GO | {"id": "u2", "content": "Again."})]

    assert [each.status for each in replies] == [503, 503]
    assert (await outcome(rig, name)).result == 7
    assert "Again." not in await said(rig)


async def test_a_bad_request_names_its_cause_and_starts_nothing(rig, post, monkeypatch):
    image = {"type": "image", "source": {"type": "data", "value": "AAAA", "mimeType": "image/png"}}

    def with_image(**changed):
        return {"messages": [GO | {"content": [image | {"source": image["source"] | changed}]}]}

    for status, cause, request in (
        (403, "`chat`", {"claims": {"scopes": ["tools"]}}),
        (403, "`tools`", {"claims": {"scopes": ["chat"]}}),
        (403, "no session", {"claims": {"session": None}}),
        (401, "expired", {"claims": {"expires_in": -5}}),
        (404, "default", {"path": "/v1/agents/nobody/ag-ui"}),
        (400, "messages", {"messages": "Hi"}),
        (400, "no message from the user", {"messages": [GO | {"role": "system"}]}),
        (400, "thread's name", {"threadId": "x" * 129}),
        (400, "base64", with_image(value="?")),
        (400, "mimeType", with_image(mimeType="png")),
        (400, "20 files", {"messages": [GO | {"content": [image] * 21}]}),
        (400, "surrogate", {"messages": [GO | {"content": "\ud800"}]}),
        (400, "context", {"state": {"large": "x" * 300_000}}),
        (400, "efect", {"tools": [TOOLS[0] | {"metadata": {"farcall": {"efect": "pay"}}}]}),
    ):
        reply = await post(**request)
        assert reply.status == status and cause in reply.last["message"], reply.last
    monkeypatch.setitem(sys.modules, "ag_ui", None)
    reply = await post()
    assert reply.status == 501 and "pip install '.[ag-ui]'" in reply.last["message"]
    assert await said(rig) == []


@pytest.mark.parametrize("tool", ["pay", "camera"])
async def test_an_interrupt_can_be_answered_after_the_session_has_forgotten_its_tools(rig, tool):
    pytest.importorskip("ag_ui.core")
    rig.stack.configure(lease=0.2, tool_retention=0.3)
    await rig.stack.apply_policy(POLICY)
    http = await rig.stack.http(token=rig.stack.token(scopes=SCOPES))
    dispatcher, _ = await rig.dispatcher(), await rig.worker()
    rig.model.respond = calling(call(tool))
    [interrupt] = Reply(await http.post(PATH, json=body())).interrupts

    async def forgotten():
        return "echo" not in [each.name for each in await dispatcher.tools(rig.session)]

    await eventually(forgotten)
    assert len(Reply(await http.post(PATH, json=body(resume=answer(interrupt, approved=True)))).calls) == 1
