"""Bad input on a connection gets a stable code, and harms no other call."""

from contextlib import suppress

import pytest
from websockets.exceptions import ConnectionClosed

from tests.calls.tools import history

NONCE = "n" * 16


async def test_each_malformed_frame_gets_an_error_and_the_running_call_is_unharmed(stack):
    raw, dispatcher = await stack.raw_client(tools=["pay"]), await stack.dispatcher()
    call_id = await dispatcher.submit("s1", "pay")
    start = await raw.take()
    result = {"type": "result", "call_id": call_id, "claim": start["claim"]}
    for bad in (
        "",
        "{",
        "7",
        "[null]",
        b"\xff\xfe",
        "[" * 100_000,
        "[" + "{}," * 10_000 + "{}]",
        '{"type": "result", "result": NaN}',
        '{"type": "context", "context": {"a": "\\ud800"}}',
        {"type": "nonsense"},
        {"type": ["result"]},
        {"type": "claim", "call_id": "a b", "claim": NONCE},
        {"type": "claim", "call_id": call_id, "claim": "short"},
        {"type": "declare", "id": 2**60},
        {"type": "auth", "token": 7},
        {"type": "hello", "protocol": 1, "instance": NONCE},
        result | {"error": {"reason": "cancelled"}},
        result | {"attachments": [{"media_type": "text/html\r\nX: y", "data": ""}]},
        result | {"attachments": [{"media_type": "imagé/png", "data": ""}]},
    ):
        await raw.send(bad)
        assert (await raw.expect("error", "goodbye"))["code"] == "bad_frame", ascii(bad)[:80]

    await raw.send({"type": "nonsense"}, result | {"result": "paid"})

    assert (await dispatcher.wait(call_id)).result == "paid"


@pytest.mark.parametrize(
    ("first", "code"),
    [
        ("nonsense", "bad_frame"),
        ({"type": "focus"}, "bad_frame"),
        ({"type": "hello", "protocol": 2}, "unsupported_protocol"),
        (None, "hello_timeout"),
    ],
)
async def test_a_connection_must_begin_with_a_hello_that_the_gateway_speaks(stack, first, code):
    raw = await stack.raw_socket(await stack.gateway(hello_timeout=0.1 if first is None else 30))
    if first:
        await raw.send(first)
    assert (await raw.expect("goodbye"))["code"] == code
    await raw.closed()


async def test_another_sessions_call_id_is_unknown_even_with_its_nonce(stack):
    stack.configure(partitions=1)
    owner, dispatcher = await stack.raw_client(tools=["pay"]), await stack.dispatcher()
    stranger = await stack.raw_client(tools=["pay"], token=stack.token(session="s2"), instance=owner.instance)
    call_id, reports = await dispatcher.submit("s1", "pay"), []
    assert (await stranger.claim(call_id))["reason"] == "unknown_call"
    start = await owner.take()
    names = {"call_id": call_id, "claim": start["claim"]}

    await stranger.send({"type": "progress", "message": "forged"} | names, {"type": "interrupted"} | names)
    assert (await stranger.expect("ack"))["verdict"] == "unknown_call"
    assert await stranger.finish(start, "forged") == "unknown_call"

    await owner.finish(start, "paid")
    assert (await dispatcher.wait(call_id, on_progress=reports.append)).result == "paid"
    assert await history(dispatcher, call_id) == ["call_queued", "call_started", "call_ended"]


async def test_a_hostile_schema_is_refused_alone(stack):
    doubling = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)} | {"d40": {}}
    hostile = {
        "doubling": {"input_schema": {"type": "object", "$defs": doubling, "$ref": "#/$defs/d0"}},
        "file": {"input_schema": {"type": "object", "$ref": (stack.directory / "schema.json").as_uri()}},
        "broken": {"output_schema": {"type": "nonsense"}},
        "misspelt": {"concent": {"message": "May I?"}},
        "a b": {},
    }
    (stack.directory / "schema.json").write_text("{}")

    raw = await stack.raw_client(tools=["fine", *({"name": name} | rest for name, rest in hostile.items())])

    assert {each["name"]: each["code"] for each in raw.welcome["refused"]} == dict.fromkeys(
        hostile, "invalid_tool"
    )
    assert [tool.name for tool in await (await stack.dispatcher()).tools("s1")] == ["fine"]


async def test_a_session_has_at_most_512_tools(stack):
    first = await stack.raw_client(tools=[f"t{n}" for n in range(513)])
    second = await stack.raw_client(tools=["t0", "extra"])

    refused = [(each["name"], each["code"]) for raw in (first, second) for each in raw.welcome["refused"]]
    assert refused == [("t512", "too_many_tools"), ("extra", "too_many_tools")]
    assert len(await (await stack.dispatcher()).tools("s1")) == 512


async def test_a_session_has_only_so_many_clients(stack):
    stack.configure(session_clients=1)
    await stack.raw_client()
    extra = await stack.raw_socket()
    await extra.hello(stack.token())

    goodbye = await extra.expect("goodbye")

    assert (goodbye["code"], goodbye["retry"], goodbye["retry_after_ms"] > 0) == (
        "overloaded",
        "reconnect",
        True,
    )


async def test_a_context_past_its_limit_is_refused_and_the_old_one_is_not_trusted(stack):
    raw = await stack.raw_client(context={"page": "/drafts"})
    await raw.send({"type": "context", "context": {"page": "/" + "x" * 20_000}})

    assert (await raw.expect("error"))["code"] == "invalid_request"
    assert [each.context for each in await (await stack.dispatcher()).clients("s1")] == [{}]


async def test_a_message_past_its_limit_closes_only_that_connection(stack):
    gateway = await stack.gateway_process(result_bytes=1000)
    raw, other = await stack.raw_client(gateway), await stack.raw_client(gateway)
    with suppress(ConnectionClosed):  # The gateway does not wait for the rest of it.
        await raw.send(" " * (raw.welcome["limits"]["message_bytes"] + 1))

    assert await raw.closed() in (1009, 1006)  # The reset can overtake the close frame.
    await other.send({"type": "declare", "id": 1})
    await other.expect("declared")
