"""At least once, through failures of the receiver, the gateways and Redis."""

import asyncio
import json
import logging
from collections import Counter

import pytest
from starlette.responses import RedirectResponse, StreamingResponse

from farcall.backend import Backend
from farcall.webhooks import outbox
from farcall.webhooks.outbox import RETRY_SLOTS, SLOTS, backoff
from farcall_gateway.webhooks import posting
from tests.calls.test_cost import scripts_during
from tests.harness import eventually, free_port
from tests.webhooks.conftest import PATH, drained, echo, receive, status_once

ENDED = {"webhook_events": "call_ended"}


async def end_calls(dispatcher, count, tool="missing"):
    """Each ends at once, in a session of its own. Returns their ids."""
    outcomes = await asyncio.gather(*(dispatcher.call(f"s{n}", tool) for n in range(count)))
    return {each.call_id for each in outcomes}


def calls_in(attempts):
    return {each.data["call_id"] for each in attempts}


def test_the_backoff_doubles_up_to_five_minutes():
    for failures, longest in [(0, 1), (1, 2), (5, 32), (9, 300), (10**6, 300)]:
        assert 0.75 * longest <= backoff(failures, 0) <= longest
    assert (backoff(0, 120), backoff(0, 10**9)) == (120, 300)


async def test_a_failure_is_repeated_with_its_id_and_a_redirect_is_not_followed(stack, receiver, caplog):
    async def endless():
        for _ in range(1000):
            yield b"x" * 65536
        await receiver.released.wait()

    caplog.set_level(logging.DEBUG)
    answers = [RedirectResponse("/other", 307), StreamingResponse(endless())]
    receiver.answer = lambda _: answers.pop(0)
    await stack.gateway(**receiver.settings, **ENDED)
    dispatcher = await stack.dispatcher()
    caplog.clear()
    await end_calls(dispatcher, 1)

    status = await status_once(dispatcher, lambda status: status.delivered)
    first, second = receiver.attempts
    assert (first.id, first.body, receiver.elsewhere) == (second.id, second.body, [])
    assert (status.failures, status.last_error) == (1, "HTTP 307, a redirect, which is not followed")
    assert "webhook_failed" in caplog.text
    assert [each for each in (PATH, "connect_tcp", receiver.secret[6:]) if each in caplog.text] == []


async def test_gateways_share_the_partitions_and_send_each_event_once(stack, receiver):
    stack.configure(gateway_timeout=1)
    for _ in range(3):
        await stack.gateway(**receiver.settings, **ENDED)
    dispatcher = await stack.dispatcher()
    ended = await end_calls(dispatcher, 150)
    assert (await drained(dispatcher)).delivered == 150
    assert (calls_in(receiver.attempts), len({each.id for each in receiver.attempts})) == (ended, 150)


@pytest.mark.slow
async def test_a_killed_gateways_deliveries_go_on_with_the_same_ids(stack, receiver):
    stack.configure(gateway_timeout=0.5)
    receiver.answer = receiver.hang
    doomed = await stack.gateway_process(**receiver.settings, **ENDED, webhook_timeout=1.5)
    dispatcher = await stack.dispatcher()
    ended = await end_calls(dispatcher, 40)
    await eventually(lambda: len(receiver.attempts) >= SLOTS)
    doomed.kill()
    before = {each.id: each.body for each in receiver.attempts}
    ended |= await end_calls(dispatcher, 10)

    receiver.answer = lambda _: 200
    for _ in range(2):
        await stack.gateway(**receiver.settings, **ENDED)
    await drained(dispatcher)
    assert calls_in(receiver.accepted) == ended
    assert before.items() <= {each.id: each.body for each in receiver.accepted}.items()


async def test_events_that_always_hang_leave_room_for_the_rest(stack, receiver):
    def answer(attempt):
        if attempt.data["tool"] != "poison":
            return 200
        return receiver.hang(attempt) if attempt.id in [each.id for each in receiver.attempts[:-1]] else 400

    receiver.answer = answer
    await stack.gateway(**receiver.settings, **ENDED, webhook_timeout=60)
    dispatcher = await stack.dispatcher()
    await end_calls(dispatcher, SLOTS + 8, "poison")
    await eventually(lambda: len(receiver.attempts) >= SLOTS + 8 + RETRY_SLOTS)

    sound = await end_calls(dispatcher, 20)
    await eventually(lambda: calls_in(receiver.accepted) == sound)
    assert len(receiver.attempts) == SLOTS + 8 + RETRY_SLOTS + 20


async def test_tenants_take_turns_and_so_do_the_sessions_of_each(stack, monkeypatch):
    sent = []

    async def send(message):
        data = json.loads(message.body)["data"]
        sent.append((data["tenant"], data["session"], data["call_id"]))

    monkeypatch.setattr(outbox, "SLOTS", 1)
    stack.configure(partitions=1)
    dispatcher = await stack.dispatcher()
    sender = Backend(dispatcher).webhook_outbox(send, types={"call_ended"}, arguments=False, timeout=10)
    for tenant, session in [
        *[("a", "s")] * 20,
        *(("b", f"s{n}") for n in range(20)),
        ("a", "s-2"),
        ("", "s"),
    ]:
        await dispatcher.tenant(tenant or None).call(session, "missing")
    await sender.open()
    try:
        await eventually(lambda: len(set(sent)) == 42)
        await drained(dispatcher)
    finally:
        await sender.close()

    assert {("", "s"), ("a", "s-2"), ("a", "s"), ("b", "s0")} <= {each[:2] for each in sent[:5]}
    keys = await stack.redis().keys(f"{stack.namespace}:*:webhook_*")
    assert [each for each in keys if "senders" not in str(each)] == []


async def test_the_code_for_posting_is_loaded_before_the_gateway_serves(stack, receiver, monkeypatch):
    made, new_client = [], posting._Poster._new_client
    monkeypatch.setattr(posting._Poster, "_new_client", lambda self: made.append(self) or new_client(self))
    await stack.gateway(**receiver.settings)
    assert (len(made), receiver.attempts) == (1, [])


async def test_a_dead_receiver_delays_no_call_and_shows_to_the_operator(stack, receiver, cli):
    port = free_port()
    await stack.gateway(**receiver.settings | {"webhook_url": f"http://127.0.0.1:{port}{PATH}"}, **ENDED)
    await stack.client(tools={"echo": echo})
    dispatcher, http = (
        await stack.dispatcher(),
        await stack.http(token=stack.token(scopes=["ops:read"], session=None)),
    )
    assert (await dispatcher.call("s1", "echo")).status == "succeeded"
    await status_once(dispatcher, lambda status: status.failures)

    shown = (await http.get("/v1/ops/webhooks")).json()
    assert [shown[each] for each in ("senders", "backlog", "retrying")] == [1, 1, 1]
    assert shown["last_error"] == "could not connect" and shown["oldest_age_ms"] > 0
    assert "farcall_webhook_backlog 1.0" in (await http.get("/metrics")).text
    for limited in ({"session": "s1"}, {"session": None, "tenant": "acme"}):
        other = await stack.http(token=stack.token(scopes=["ops:read"], **limited))
        assert (await other.get("/v1/ops/webhooks")).status_code == 403
    findings = {each["code"]: each for each in json.loads((await cli.run("doctor", "--json")).out)}
    assert findings["webhook_failing"]["level"] == "warning"
    assert "could not connect" in findings["webhook_failing"]["message"]

    await stack.serve(receiver.app, port=port)
    assert (await drained(dispatcher)).delivered == len(receiver.accepted) == 1


async def test_a_receiver_that_does_not_answer_times_out(stack, receiver):
    receiver.answer = receiver.hang
    await stack.gateway(**receiver.settings, **ENDED, webhook_timeout=0.1)
    dispatcher = await stack.dispatcher()
    await end_calls(dispatcher, 1)
    assert (await status_once(dispatcher, lambda status: status.failures)).last_error == "no answer in 0.1 s"


async def test_what_trimming_takes_is_counted_and_reported(stack, receiver, cli, caplog):
    async def is_trimmed():
        return not (await dispatcher.events()).events

    stack.configure(event_retention=1)
    receiver.answer = lambda _: 500
    gateway = await stack.gateway(**receiver.settings, **ENDED)
    dispatcher = await stack.dispatcher()
    await end_calls(dispatcher, 3)
    await eventually(lambda: len(receiver.attempts) >= 3)
    await gateway.stop()
    await end_calls(dispatcher, 1)
    await eventually(is_trimmed)

    status = await status_once(dispatcher, lambda status: not status.senders)
    assert status.enabled
    await stack.gateway(**receiver.settings, **ENDED)
    status = await drained(dispatcher)
    assert (status.lost, status.gaps, status.retrying) == (3, 1, 0)
    assert "webhooks_lost" in caplog.text and "webhook_gap" in caplog.text
    assert "Lost: 3. Gaps: 1." in (await cli.run("doctor")).out


async def test_sending_goes_on_after_redis_loses_everything(make_stack, own_redis):
    stack = await make_stack(server := own_redis())
    receiver = await receive(stack)
    await stack.gateway(**receiver.settings, **ENDED)
    dispatcher = await stack.dispatcher()
    ended = await end_calls(dispatcher, 5)
    await drained(dispatcher)
    server.ask("FLUSHALL")
    ended |= await end_calls(await stack.dispatcher(), 5)
    await eventually(lambda: calls_in(receiver.accepted) == ended)
    assert len({each.id for each in receiver.accepted}) == 10


async def test_idle_senders_run_no_script_and_a_gateway_with_no_url_stores_nothing(make_stack, own_redis):
    stack = await make_stack(own_redis())
    receiver, redis = await receive(stack), stack.redis()
    await stack.gateway()
    assert await redis.keys("*webhook*") == []
    await stack.gateway(**receiver.settings)

    async def some_ticks(scripts):
        await eventually(lambda: sum(name == "find_due" for name, _ in scripts) >= 3)

    scripts = Counter(name for name, _ in await scripts_during(redis, some_ticks))
    assert [name for name in scripts if "webhook" in name] == []
    assert all([await redis.pttl(key) > 0 for key in await redis.keys("*webhook*")])
