"""Redis's work, counted in commands: how it grows with gateways, partitions, and what one session has open."""

import asyncio
from collections import Counter

import pytest
from redis.asyncio import Redis

from farcall.backend import Backend
from farcall.store.scripts import SCRIPTS
from tests.calls.tools import echo
from tests.harness import Cluster, eventually
from tests.harness.waiting import PATIENCE
from tests.redis.rig import layout_of

NAMES = {script.sha: name for name, script in SCRIPTS.items()}


async def scripts_during(redis, work):
    """Each script that Redis ran during `work`: its name, and the names of its commands."""
    scripts, end = [], "ECHO the-end"

    async def listen(monitor):
        while (seen := await monitor.next_command())["command"] != end:
            name, *inputs = seen["command"].split(" ", 2)
            if seen["client_type"] == "lua":
                scripts[-1][1].append(name)
            elif name == "EVALSHA":
                scripts.append((NAMES[inputs[0]], []))

    async with asyncio.timeout(3 * PATIENCE), redis.monitor() as monitor, asyncio.TaskGroup() as tasks:
        tasks.create_task(listen(monitor))
        await work(scripts)
        await redis.execute_command(*end.split())
    return scripts


@pytest.fixture
async def stack(make_stack, own_redis):
    return await make_stack(own_redis())


async def test_a_call_takes_the_same_few_commands_with_one_gateway_and_with_five(stack):
    await stack.client(tools={"echo": {"handler": echo, "retry_safe": True}})
    dispatcher = await stack.dispatcher()
    await dispatcher.call("s1", "echo")

    async def commands_of_a_call():
        scripts = await scripts_during(stack.redis(), lambda _: dispatcher.call("s1", "echo"))
        upkeep = ("heartbeat", "keep_inbox", "find_due", "sweep", "read_block")
        return [each for each in scripts if each[0] not in upkeep]

    with_one = await commands_of_a_call()
    for n in range(4):
        await stack.client(await stack.gateway(), token=stack.token(session=f"other-{n}"))

    assert await commands_of_a_call() == with_one
    assert [(name, len(commands)) for name, commands in with_one] == [("submit", 10), ("finish", 11)]


async def test_a_call_with_an_authorizer_does_not_reread_the_declarations(stack):
    await stack.client(tools={"echo": echo})
    dispatcher = await stack.dispatcher(authorizers={"nothing": lambda request: None})
    await dispatcher.call("s1", "echo")
    scripts = await scripts_during(stack.redis(), lambda _: dispatcher.call("s1", "echo"))
    [view] = [commands for name, commands in scripts if name == "view"]
    assert set(view) <= {"GET", "MGET", "HGET", "HMGET", "TIME"}


async def test_a_long_backlog_of_old_events_is_trimmed_a_part_at_a_time(stack):
    stack.configure(partitions=1)
    dispatcher, redis = await stack.dispatcher(), stack.redis()
    key = layout_of(dispatcher).key("events", 0)
    fill = "redis.call('DEL', KEYS[1]) for n = 1, 35000 do redis.call('XADD', KEYS[1], n, 'type', 'old') end"

    async def backlog(scripts):
        scripts.append(("fill", []))
        await redis.eval(fill, 1, key)

        async def is_trimmed():
            return not await redis.xrange(key, max=35000, count=1)

        await eventually(is_trimmed)

    scripts = await scripts_during(redis, backlog)
    assert sum(name == "sweep" and "XTRIM" in commands for name, commands in scripts) >= 4


@pytest.mark.parametrize("kind", ["standalone", "cluster"])
async def test_upkeep_grows_as_gateways_plus_partitions(kind, make_stack, own_redis):
    """In one tick, a shard has at most a heartbeat from each process, and one look at each of its links."""
    server = await asyncio.to_thread(own_redis, *([Cluster] if kind == "cluster" else []))
    stack, gateways, ticks = await make_stack(server, partitions=32), 4, 4
    for _ in range(gateways):
        await stack.gateway()
    shard = stack.gateways[0].gateway.dispatcher._parts.store.links[0].endpoint.master
    links = {
        each
        for each in stack.gateways[0].gateway.dispatcher._parts.store.links
        if each.endpoint.master == shard
    }

    async def some_ticks(scripts):
        await eventually(lambda: sum(name == "find_due" for name, _ in scripts) >= ticks * len(links))

    async with Redis(host=shard[0], port=shard[1]) if shard else stack.redis() as redis:
        scripts = Counter(name for name, _ in await scripts_during(redis, some_ticks))
    looks = scripts["find_due"] // len(links) + 2
    assert scripts["heartbeat"] <= gateways * looks
    assert scripts["read_block"] <= looks  # The index is one process's work, and one partition's at a time.
    assert (
        scripts["sweep"] <= 3 * 32
    )  # Each has a full one every 10 s, and when the list of live gateways is known.


async def test_no_script_does_work_for_each_pair_of_a_sessions_clients_and_calls(stack):
    stack.configure(partitions=1, lease=0.5, recheck_interval=1, cancel_grace=0.1)
    await stack.apply_policy("rules: [{tool: ask, decision: ask}, {tool: '*', decision: allow}]")
    dispatcher, absent = await stack.dispatcher(), await stack.raw_client(tools=["t", "ask"], client="absent")
    await absent.close()
    await eventually(lambda: _is_empty(dispatcher.clients("s1")))
    await asyncio.gather(*(dispatcher.submit("s1", "t", client="absent") for _ in range(400)))
    await asyncio.gather(*(dispatcher.submit("s1", "ask") for _ in range(100)))

    async def crowd(scripts):
        tabs = [await stack.raw_client(tools=["t", *(f"own_{n}_{k}" for k in range(8))]) for n in range(40)]
        await dispatcher.tools("s1")
        swept = sum(name == "sweep" for name, _ in scripts)
        await eventually(lambda: sum(name == "sweep" for name, _ in scripts) > swept + 5)
        for tab in tabs[:20]:
            await tab.close()
        await dispatcher.disconnect("s1")

    scripts = await scripts_during(stack.redis(), crowd)
    most = {name: max(len(commands) for each, commands in scripts if each == name) for name, _ in scripts}
    assert most.pop("end_session") < 20 * 500
    assert max(most.values()) < 1000, most


async def _is_empty(listing):
    return not await listing


async def test_no_script_does_work_for_each_request_of_each_of_a_sessions_scripts(stack):
    stack.configure(partitions=1)
    dispatcher = await stack.dispatcher()
    leases, made = Backend(dispatcher).execution_leases(lambda partition: None), []
    await leases.enlist(0)
    for _ in range(6):
        made.append(await dispatcher.scripts.submit("s1", ""))
        key = layout_of(dispatcher).key("execution", 0, id=made[-1])
        listed = '{"call_id":null,"tool":"t","status":"invalid"}'
        await stack.redis().hset(key, mapping={f"call:{n}": listed for n in range(600)})

    scripts = await scripts_during(stack.redis(), lambda _: dispatcher.disconnect("s1"))

    assert max(len(commands) for _, commands in scripts) < 1500
    assert {(await dispatcher.scripts.wait("s1", each)).status for each in made} == {"cancelled"}
