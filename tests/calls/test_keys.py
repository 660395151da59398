"""Idempotency keys."""

import asyncio

import pytest

import farcall
from tests.calls.tools import Counted, history
from tests.harness.waiting import eventually


async def test_a_key_sent_twenty_times_across_restarts_has_one_effect(make_stack, own_redis):
    redis = own_redis(appendonly="yes", appendfsync="always")
    stack = await make_stack(redis)
    gateway = await stack.gateway_process()
    device = await stack.client_process()
    outcomes = []
    for restart in ("nothing", "gateway", "redis", "client"):
        if restart == "gateway":
            gateway.kill()
            await stack.gateway_process(port=gateway.port)
        elif restart == "redis":
            redis.restart()
        elif restart == "client":
            device.kill()
        async with farcall.Dispatcher(stack.redis_url, namespace=stack.namespace) as dispatcher:
            outcomes += await asyncio.gather(
                *(dispatcher.call("s1", "effect", {"n": 1}, key="k") for _ in range(5))
            )

    assert outcomes[0].status == "succeeded"
    assert outcomes == [outcomes[0]] * 20
    assert stack.effects() == 1


async def test_a_key_names_one_request_in_one_session(any_stack):
    handler = Counted()
    for session in ("s1", "s2"):
        await any_stack.client(tools={"a": handler, "b": handler}, token=any_stack.token(session=session))
    dispatcher = await any_stack.dispatcher()
    first = await dispatcher.call("s1", "a", {"x": 1, "y": 2}, key="k")

    assert await dispatcher.call("s1", "a", '{"y": 2.0, "x": 1}', key="k", run_timeout=5) == first
    for tool, arguments, options in (
        ("a", {"x": 2, "y": 2}, {}),
        ("b", {"x": 1, "y": 2}, {}),
        ("a", {"x": 1, "y": 2}, {"caller": "another"}),
    ):
        with pytest.raises(farcall.KeyConflict) as raised:
            await dispatcher.call("s1", tool, arguments, key="k", **options)
        assert raised.value.call_id == first.call_id
    assert (await dispatcher.call("s2", "a", {"x": 1, "y": 2}, key="k")).call_id != first.call_id
    assert len(handler.calls) == 2
    assert await history(dispatcher, first.call_id) == ["call_queued", "call_started", "call_ended"]


async def test_a_key_outlives_its_outcome(any_stack):
    any_stack.configure(outcome_retention=0.5)
    handler = Counted()
    await any_stack.client(tools={"pay": handler})
    dispatcher, redis = await any_stack.dispatcher(), any_stack.redis()
    first = await dispatcher.call("s1", "pay", key="k")

    async def gone():
        return not await redis.exists(dispatcher.outcome_key(first.call_id))

    await eventually(gone)
    with pytest.raises(farcall.OutcomeGone, match="succeeded") as raised:
        await dispatcher.call("s1", "pay", key="k")
    assert raised.value.call_id == first.call_id == await dispatcher.submit("s1", "pay", key="k")
    assert len(handler.calls) == 1
