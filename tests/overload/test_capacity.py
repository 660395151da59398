"""Connections, open requests and stored bytes, for a session and for a gateway."""

import asyncio

import pytest

import farcall
from tests.calls.tools import departed, echo
from tests.harness import eventually


async def test_a_full_gateway_refuses_at_once_and_spreads_the_retries(stack):
    gateway = await stack.gateway(gateway_connections=2)
    first, _ = await stack.raw_client(gateway), await stack.raw_socket(gateway)

    goodbyes = [await (await stack.raw_socket(gateway)).expect("goodbye") for _ in range(10)]
    http = await stack.http(gateway, token=stack.token(scopes=["call"]))

    assert {(each["code"], each["retry"]) for each in goodbyes} == {("overloaded", "reconnect")}
    delays = {each["retry_after_ms"] for each in goodbyes}
    assert (min(delays) >= 1000, len(delays) > 5) == (True, True)
    assert (await http.get("/v1/sessions/s1/tools")).status_code == 429
    assert (await http.get("/healthz")).status_code == 200
    await first.close()

    async def has_room():
        return (await http.get("/v1/sessions/s1/tools")).status_code == 200

    await eventually(has_room)


async def test_a_session_holds_only_so_many_requests_open(stack):
    gateway, dispatcher = await stack.gateway(session_requests=1), await stack.dispatcher()
    raw = await stack.raw_client(gateway, tools=["pay"])
    http = await stack.http(gateway, token=stack.token(scopes=["call"]))
    other = await stack.http(gateway, token=stack.token(session="s2", scopes=["call"]))
    waiting = asyncio.create_task(http.post("/v1/sessions/s1/calls", json={"tool": "pay"}))
    start = await raw.take()

    refused = await http.post("/v1/sessions/s1/calls", json={"tool": "pay", "key": "second"})

    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
    assert await dispatcher.find("s1", "second") is None
    assert (await other.get("/v1/sessions/s2/tools")).status_code == 200
    await raw.finish(start)
    assert (await waiting).status_code == 200


async def test_a_stopping_gateways_clients_are_told_different_times_to_come_back(stack):
    gateway = await stack.gateway()
    clients = [await stack.raw_client(gateway, token=stack.token(session=f"s{n}")) for n in range(100)]

    await gateway.gateway.drain()

    delays = [(await each.expect("goodbye"))["retry_after_ms"] for each in clients]
    assert min(delays) < 30 and 70 < max(delays) <= 100  # A millisecond for each client.


async def test_past_the_gateways_buffer_only_a_client_that_is_behind_is_dropped(stack):
    gateway, dispatcher = await stack.gateway(gateway_buffer_bytes=2_000_000), await stack.dispatcher()
    slow = await stack.raw_client(gateway, tools=[{"name": "read", "retry_safe": True}])
    slow.socket.transport.pause_reading()
    await stack.client(gateway, tools={"echo": echo}, token=stack.token(session="s2"))

    for _ in range(25):
        await dispatcher.submit("s1", "read", {"text": "x" * 1_000_000})
        assert (await dispatcher.call("s2", "echo")).status == "succeeded"

    await departed(dispatcher)
    await eventually(lambda: gateway.gateway._services.limits.buffered_bytes == 0)


async def test_a_session_past_its_stored_bytes_gets_no_new_call_but_loses_no_result(any_stack):
    any_stack.configure(stored_bytes=50_000)
    raw, dispatcher = await any_stack.raw_client(tools=["shot"]), await any_stack.dispatcher()
    ids = [await dispatcher.submit("s1", "shot", key=str(n)) for n in range(3)]
    for call_id in ids:
        assert await raw.finish(await raw.take(call_id=call_id), "x" * 40_000) == "accepted"

    with pytest.raises(farcall.Overloaded, match="stored_bytes") as refused:
        await dispatcher.submit("s1", "shot")

    assert 3000 < refused.value.retry_after <= 3600
    assert len((await dispatcher.call("s1", "shot", key="2")).result) == 40_000
    assert (await dispatcher.call("s2", "shot")).status == "invalid"


async def test_ended_calls_count_even_if_they_never_ran_and_the_count_starts_again(stack):
    stack.configure(stored_calls=3, outcome_retention=3)
    dispatcher = await stack.dispatcher()

    answers = await asyncio.gather(*(dispatcher.call("s1", "none") for _ in range(5)), return_exceptions=True)

    assert [type(each) for each in answers] == [farcall.Outcome] * 3 + [farcall.Overloaded] * 2
    await asyncio.sleep(answers[-1].retry_after + 0.01)
    assert (await dispatcher.call("s1", "none")).status == "invalid"


async def test_refused_frames_cannot_fill_the_audit_trail(stack):
    stack.configure(audited_refusals=5)
    raw = await stack.raw_client(tools=["pay"], token=stack.token(scopes=["tools", "approve"]))
    dispatcher = await stack.dispatcher()
    call_id = await dispatcher.submit("s1", "pay")

    for n in range(20):
        await raw.send({"type": "decide", "id": n, "approval_id": "a_1", "approved": True, "digest": ""})
        assert not (await raw.expect("decided", id=n))["decision"]["accepted"]
        assert await raw.finish({"call_id": call_id, "claim": f"{n:016}"}) == "stale_claim"
    await dispatcher.decide("a_1", approved=True, digest="", by="bo", session="s2")

    events = [each for each in (await dispatcher.events()).events if "refus" in each.type]
    assert [each.type for each in events if each.session == "s1"] == [
        *["answer_refused", "result_refused"] * 2,
        "answer_refused",
        "refusals_omitted",
    ]
    assert [each.type for each in events if each.session == "s2"] == ["answer_refused"]
    assert len(await stack.redis().keys(f"{stack.namespace}:*:once:*")) < 10
