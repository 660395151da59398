"""Runs on a Redis that loses what it had acknowledged."""

import asyncio

import pytest

from farcall._errors import Fenced
from farcall._runs import Runs
from tests.harness import SentinelGroup, eventually
from tests.harness.mock_model import call
from tests.redis.rig import hold_replication, replicated, resume_replication


async def test_a_holder_whose_response_was_lost_can_neither_call_nor_write(own_redis, make_stack):
    server = own_redis()
    dispatcher = await (await make_stack(server, partitions=1, run_lease=600)).dispatcher()
    runs = Runs(dispatcher._core, ["default"], lambda partition: None)
    run_id = await dispatcher.chat.send("s1", "Go.", user="ana")
    run = await runs.take(run_id)
    server.ask("SAVE")
    await run.open_step(b"response", b"plan")
    server.restart()

    with pytest.raises(Fenced):
        await run.submit("0", "pay", {})
    with pytest.raises(Fenced):
        await run.close_step(b"results of a response that the history lacks")

    again = await runs.take(run_id)
    assert ([each.kind for each in again.history], again.plan, again.call_id("0")) == (["user"], None, None)


@pytest.mark.parametrize(("durability", "runs"), [("replicas:1", 1), ("relaxed", 2)])
async def test_a_server_tool_whose_start_a_failover_loses_runs_twice_only_when_relaxed(
    durability, runs, own_redis, make_stack, make_rig
):
    group, shipped = own_redis(SentinelGroup, sentinels=1, down_after_ms=60_000), []
    rig = await make_rig(await make_stack(group, durability=durability, partitions=1, run_lease=600))
    (old, replica), failed_over = group.servers, asyncio.Event()

    async def ship() -> str:
        shipped.append(1)
        await failed_over.wait()
        return "shipped"

    async def respond(request):
        if len(rig.model.requests) == 1:  # The replica knows of this worker's hold, and of nothing later.
            await asyncio.to_thread(replicated, old, replica)
            hold_replication(old, replica)
        return "Done." if request.results else [call("ship")]

    rig.model.respond = respond
    await rig.worker(tools=[ship])
    run_id = await rig.send()
    await eventually(lambda: shipped or any(each["cmd"] == "wait" for each in old.ask("CLIENT LIST")))
    assert len(shipped) == runs - 1
    old.kill()
    resume_replication(replica)
    await asyncio.to_thread(group.fail_over)
    await asyncio.to_thread(group.rejoin, old)
    failed_over.set()

    assert ((await rig.ended(run_id)).state, len(shipped)) == ("completed", runs)
    assert rig.model.requests[-1].results == ['"shipped"']
