"""Redis's work, counted in commands, does not grow with the number of gateways."""

import asyncio

import farcall
from farcall._node import Node
from tests.calls.tools import echo
from tests.harness.waiting import PATIENCE


async def commands_during(stack, work):
    """What `work` returns, and the text of every command that Redis ran meanwhile."""
    redis, seen, end = stack.redis(), [], f"ECHO end-of-{stack.namespace}"
    async with asyncio.timeout(PATIENCE), redis.monitor() as monitor:
        result = await work()
        await redis.execute_command(*end.split())
        while (command := (await monitor.next_command())["command"]) != end:
            seen.append(command)
    return result, seen


async def test_a_call_takes_the_same_commands_with_one_gateway_and_with_five(stack):
    await stack.client(tools={"echo": {"handler": echo, "retry_safe": True}})
    dispatcher = await stack.dispatcher()
    await dispatcher.tools("s1")

    async def commands_of_a_call():
        outcome, seen = await commands_during(stack, lambda: dispatcher.call("s1", "echo"))
        return [each.split()[0] for each in seen if outcome.call_id in each]

    with_one = await commands_of_a_call()
    for n in range(4):
        await stack.client(await stack.gateway(), token=stack.token(session=f"other-{n}"))

    assert await commands_of_a_call() == with_one
    assert with_one.count("XADD") == 4  # Two events, and a doorbell each way.


async def test_visits_that_come_together_share_a_sweep(stack):
    node = Node(farcall.Settings(redis_url=stack.redis_url, namespace=stack.namespace, partitions=1))
    await node.open()
    due = f"ZRANGEBYSCORE {node.layout.key('due', 0)}"

    async def ten_visits():
        """They are one batch, so Redis's clock reads the same for all."""
        await node.command(0, "DEL", node.layout.key("upkeep", 0))
        await asyncio.gather(*(node.run("upkeep", 0, f"gateway{n}", "0-1", "1") for n in range(10)))

    try:
        _, seen = await commands_during(stack, ten_visits)
    finally:
        await node.close()
    assert sum(each.startswith(f"ZADD {node.layout.key('nodes', 0)}") for each in seen) == 10
    assert sum(each.startswith(due) for each in seen) == 1
