"""JSON of many tiny values is refused before it is built, and long JSON is worked on off the event loop."""

import json
import threading
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from farcall.calls import request, results, submission
from farcall.model import sizes
from farcall.model.values import BadValue, freeze
from farcall_gateway.connection import messages
from farcall_gateway.http import requests
from tests.calls.tools import echo, ending

RESULT_VALUES = 524_288
MCP = {"accept": "application/json, text/event-stream", "content-type": "application/json"}


def many(count, item="0"):
    return "[" + ",".join([item] * count) + "]"


def result_frame(start, result):
    return f'{{"result":{result},"type":"result","call_id":"{start["call_id"]}","claim":"{start["claim"]}"}}'


def values_in(value):
    if isinstance(value, dict | list):
        return 1 + (sum(map(values_in, value.values() if isinstance(value, dict) else value)) or 1)
    return 1


TEXT = st.text('\\",[{é\n', max_size=8)
JSON = st.recursive(st.integers() | TEXT, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner))


@given(JSON, st.integers(1, 9))
def test_values_are_counted_exactly_whatever_their_strings_hold(value, step):
    text, count = json.dumps(value, ensure_ascii=False), values_in(value)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sizes, "_STEP", step)
        assert (sizes.has_more_values(text, count - 1), sizes.has_more_values(text, count)) == (True, False)


async def test_a_result_of_millions_of_lists_is_never_built_and_its_neighbours_are_taken(stack):
    raw, dispatcher = await stack.raw_client(tools=["give"]), await stack.dispatcher()
    ids = [await dispatcher.submit("s1", "give") for _ in range(3)]
    given = zip(ids, ["1", many(2_700_000, "[]"), "3"], strict=True)
    frames = [result_frame(await raw.take(call_id=call_id), result) for call_id, result in given]

    tracemalloc.start()
    try:
        await raw.send(f"[{','.join(frames)}]")
        verdicts = [(await raw.expect("ack", call_id=each))["verdict"] for each in ids]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    first, large, last = [await dispatcher.wait(each) for each in ids]
    assert (verdicts, first.result, last.result) == (["accepted"] * 3, 1, 3)
    assert ending(large) == ("failed", "yes", "result_too_large")
    assert peak < 100_000_000


async def test_results_that_are_each_within_the_limit_may_share_a_message(stack):
    raw, dispatcher = await stack.raw_client(tools=["give"]), await stack.dispatcher()
    given = [many(RESULT_VALUES - 1), many(RESULT_VALUES), json.dumps("[,{" * RESULT_VALUES)]
    ids = [await dispatcher.submit("s1", "give") for _ in given]
    frames = [result_frame(await raw.take(call_id=each), text) for each, text in zip(ids, given, strict=True)]

    await raw.send(f"[{','.join(frames)}]")

    assert [(await dispatcher.wait(each)).reason for each in ids] == ["ok", "result_too_large", "ok"]


async def test_any_other_frame_of_too_many_values_is_refused_alone(stack):
    raw, padding = await stack.raw_client(context={"page": "/drafts"}), many(1_000_000)
    for message, named in [
        (f'{{"type":"declare","id":7,"padding":{padding}}}', 7),
        (f'{{"type":"context","context":{{"a":{padding}}}}}', None),
        (padding, None),
        ("[" * 1_000_000, None),
    ]:
        await raw.send(message)
        refusal = await raw.expect("error", "declared")
        assert (refusal.get("code"), refusal["id"]) == ("bad_frame", named)

    assert [each.context for each in await (await stack.dispatcher()).clients("s1")] == [{}]


async def test_a_hello_of_too_many_values_is_refused(stack):
    raw = await stack.raw_socket()
    await raw.hello(stack.token(), padding=[0] * 1_000_000)
    assert (await raw.expect("goodbye", "welcome")).get("code") == "bad_frame"


@pytest.mark.parametrize("path", ["/v1/sessions/s1/calls", "/v1/mcp", "/v1/agents/a/ag-ui", "/atp/api/init"])
async def test_a_body_of_too_many_values_is_refused(stack, path):
    http = await stack.http(token=stack.token(scopes=["call", "chat", "tools"]))

    response = await http.post(path, content=f'{{"tools":{many(200_000, "{}")}}}', headers=MCP)

    assert (response.status_code, "values" in response.text) == (413, True)


async def test_a_body_with_countless_mistakes_has_them_counted_and_not_listed(stack):
    http = await stack.http(token=stack.token(scopes=["call"]))
    response = await http.post("/v1/sessions/s1/calls", json={f"k{n}": 0 for n in range(5000)})
    assert response.json()["error"]["message"] == "It has 5001 mistakes."


@pytest.mark.parametrize("form", [dict, json.dumps], ids=["a mapping", "text"])
def test_arguments_hold_only_so_many_values(form):
    limits = {"max_bytes": 1 << 20, "max_depth": 64}
    freeze(form({"a": [0] * 65_534}), **limits)
    for too_many in ([0] * 65_535, [[] for _ in range(40_000)], [[0] * 300] * 300):
        with pytest.raises(BadValue, match="at most 65536 values"):
            freeze(form({"a": too_many}), **limits)


@pytest.mark.parametrize(
    ("module", "step"),
    [
        (requests, "_parse"),
        (request, "freeze"),
        (submission, "call_digest"),
        (messages, "parse"),
        (results, "too_deep"),
    ],
    ids=["the body", "the copy", "the digest", "the message", "the result"],
)
@pytest.mark.parametrize("length", [5, 50_000])
async def test_only_a_long_call_is_worked_on_in_a_thread(stack, monkeypatch, module, step, length):
    await stack.client(tools={"echo": echo})
    http, threads, work = await stack.http(token=stack.token(scopes=["call"])), set(), getattr(module, step)

    def noted(*arguments, **options):
        threads.add(threading.current_thread())
        return work(*arguments, **options)

    monkeypatch.setattr(module, step, noted)
    arguments = {"a": [100] * length}

    response = await http.post("/v1/sessions/s1/calls", json={"tool": "echo", "arguments": arguments})

    assert response.json()["result"] == arguments
    assert bool(threads - {threading.current_thread()}) == (length > 5)
