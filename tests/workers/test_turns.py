"""One run at a time in a session, and cancelling."""

import asyncio

import pytest

from farcall import Overloaded, UnknownAgent
from tests.harness import PATIENCE, eventually
from tests.harness.mock_model import call
from tests.workers.rig import calling, echo

ASK = 'rules: [{tool: "*", decision: allow}, {tool: pay, decision: ask}]'


async def test_a_message_sent_while_calls_are_open_waits_its_turn(rig, stack):
    raw = await stack.raw_client(tools=["slow"])
    rig.model.respond = lambda r: [call("slow")] if len(r.messages) == 1 else f"After {r.text}"
    await rig.worker()
    await rig.worker()
    await rig.send("one")
    start = await raw.take()
    second, third = await rig.send("two"), await rig.send("three")
    assert await rig.state(second) == "queued"

    await raw.finish(start, "ok")
    await rig.ended(third)
    roles = [each["role"] for each in rig.model.requests[-1].messages]
    assert roles == ["user", "assistant", "tool", "assistant", "user", "assistant", "user"]
    assert (await rig.said())[3:] == ["After one", "After two", "After three"]


async def test_an_interrupting_message_cancels_open_calls_and_the_model_learns_how_each_ended(rig, stack):
    await stack.apply_policy(ASK)
    paid = []
    await stack.client(tools={"pay": lambda *_: paid.append(1)})
    raw = await stack.raw_client(tools=["slow"])
    rig.model.respond = lambda r: [call("pay"), call("slow")] if r.text == "one" else "Stopped."
    await rig.worker()
    first = await rig.send("one")
    start = await raw.take()
    await rig.until(first, "parked")
    queued = await rig.send("never seen")

    last = await rig.send("Stop!", interrupt=True)
    await raw.expect("cancel", call_id=start["call_id"])
    await raw.finish(start, "too late, it is done")
    await rig.ended(last)

    assert [await rig.state(each) for each in (first, queued, last)] == [
        "cancelled",
        "cancelled",
        "completed",
    ]
    *_, unpaid, done, stop = (each["content"] for each in rig.model.requests[-1].messages)
    assert "The tool did not run" in unpaid and (done, stop) == ('"too late, it is done"', "Stop!")
    assert (paid, len(rig.model.requests)) == ([], 2)
    assert await (await rig.dispatcher()).approvals(stack.session) == []


async def test_cancelling_stops_the_models_request_and_keeps_what_it_had_said(rig):
    chat, dropped = (await rig.dispatcher()).chat, asyncio.Event()

    async def endless():
        try:
            yield "Once upon"
            await asyncio.Future()
        finally:
            dropped.set()

    async def has_draft():
        return (await chat.read(rig.session))[0].draft

    rig.model.respond = lambda request: endless() if request.text == "Go." else "Yes."
    await rig.worker()
    run_id = await rig.send()
    await eventually(has_draft)
    for _ in range(2):
        await chat.cancel(rig.session, run_id, by="ana")
    assert await rig.state(run_id) == "cancelled"
    await asyncio.wait_for(dropped.wait(), PATIENCE)

    await rig.ask("There?")
    messages = (await chat.messages(rig.session)).messages
    assert [(each.text, each.partial) for each in messages[1:3]] == [("Once upon", True), ("There?", False)]
    assert rig.model.requests[-1].messages[1]["content"] == "Once upon"


async def test_a_server_tool_that_is_cancelled_is_never_reported_as_not_run(rig):
    begun = asyncio.Event()

    async def ship() -> None:
        begun.set()
        await asyncio.Future()

    rig.model.respond = lambda request: [call("ship")] if request.text == "Go." else "Yes."
    await rig.worker(tools=[ship])
    await rig.send()
    await asyncio.wait_for(begun.wait(), PATIENCE)
    await rig.ask("Stop.", interrupt=True)
    assert "may or may not have run" in rig.model.requests[-1].messages[2]["content"]


async def test_a_run_that_no_worker_takes_fails_and_says_so(rig, stack):
    stack.configure(worker_timeout=0.2)
    run = await rig.ask()
    assert (run.state, run.reason) == ("failed", "no_worker")


async def test_a_message_waits_for_a_first_worker_but_an_unknown_agent_is_refused(rig):
    run_id = await rig.send(agent="editor")
    await rig.worker(name="editor")
    assert (await rig.ended(run_id)).state == "completed"
    with pytest.raises(UnknownAgent, match="These are served: editor"):
        await rig.send(agent="edtior")


async def test_a_session_has_a_limit_of_open_runs(rig, stack):
    stack.configure(open_runs=2)
    await rig.send(), await rig.send()
    with pytest.raises(Overloaded):
        await rig.send()
    assert len(await rig.said()) == 2


async def test_calls_past_the_sessions_limit_are_results_that_say_they_did_not_run(rig, stack):
    stack.configure(open_calls=1)
    raw = await stack.raw_client(tools=["slow"])
    rig.model.respond = calling(call("slow"), call("slow"))
    await rig.worker()
    run_id = await rig.send()
    await rig.until(run_id, "parked")
    await raw.finish(await raw.take(), 1)
    await rig.ended(run_id)
    ran, refused = rig.model.requests[-1].results
    assert ran == "1" and "did not run" in refused


async def test_an_ended_chat_leaves_no_key_without_an_expiry(rig, stack):
    await stack.client(tools={"echo": echo})
    rig.model.respond = calling("Text. ", call("echo"))
    await rig.worker()
    dispatcher, redis = await rig.dispatcher(), stack.redis(decode_responses=True)
    await dispatcher.call(stack.session, "echo")

    async def lasting():
        return {key async for key in redis.scan_iter(f"{stack.namespace}:*") if await redis.ttl(key) == -1}

    before = await lasting()
    await rig.ask(key="k")
    await dispatcher.chat.cancel(stack.session, await rig.send(), by="ana")
    await dispatcher.chat.read("another")

    async def settled():
        return await lasting() <= before

    await eventually(settled, what="every new key to have an expiry")
