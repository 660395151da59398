"""The migration from format 1 can be killed, run by many at once, and meet an old process that still runs."""

import asyncio
import json

import pytest

import farcall
from farcall.maintenance import lua, migration
from farcall.store.keys import FORMAT
from tests.calls.tools import Counted
from tests.format import snapshot
from tests.harness import Cluster, eventually
from tests.harness.gateways import answers

FIXTURE = json.loads(snapshot.path("1-extras").read_text())


async def contents(redis):
    """All but what a running process keeps changing, and what may expire meanwhile."""
    kept = await snapshot.read(redis)
    changing = (":inbox:", ":upkeep", ":heartbeats", ":{layout}")
    return {
        key: sorted(each["value"]) if each["type"] == "set" or key.endswith(":settings") else each["value"]
        for key, each in kept.items()
        if not (
            0 < FIXTURE["keys"].get(key, each)["ttl_ms"] < 120_000 or any(name in key for name in changing)
        )
    }


@pytest.fixture
def old_namespace(make_stack, monkeypatch):
    """With no upkeep, so that only the migration changes it."""
    monkeypatch.setattr("farcall.maintenance.upkeep.Upkeep.run", lambda self: asyncio.Event().wait())

    async def load(server):
        stack = await make_stack(server)
        stack.namespace, stack.default_policy = snapshot.NAMESPACE, None
        await snapshot.load(stack.redis(), FIXTURE, monkeypatch)
        return stack

    return load


async def migrated(stack, *, processes=1):
    dispatchers = [farcall.Dispatcher(stack.redis_url, namespace=stack.namespace) for _ in range(processes)]
    await asyncio.gather(*(each.__aenter__() for each in dispatchers))
    await asyncio.gather(*(each.__aexit__() for each in dispatchers))
    stack.server.ask("CONFIG", "SET", "maxmemory", 0)
    return await contents(stack.redis(decode_responses=True))


async def test_an_approved_call_stays_with_its_user_whether_or_not_it_has_started(old_namespace, own_redis):
    old = {
        key: json.loads(each["value"])
        for key, each in FIXTURE["keys"].items()
        if ":call:" in key and '"approvals"' in each["value"] and '"locate"' in each["value"]
    }
    assert {each["state"] for each in old.values()} == {"queued", "running"}
    new = await migrated(await old_namespace(own_redis()))
    for key, call in old.items():
        assert f'"only_user":"{call["approver"]}"' in new[key]


async def test_a_migration_that_is_killed_after_each_key_ends_as_one_that_is_not(
    old_namespace, own_redis, monkeypatch
):
    expected = await migrated(await old_namespace(own_redis()))
    stack, migrate, done = await old_namespace(own_redis()), lua.migrate, set()
    monkeypatch.setattr(migration, "_KEYS_AT_ONCE", 1)
    opening = None

    async def one_more_then_die(on, partition, keys):
        step = (partition, *keys)
        if step not in done:
            done.add(step)
            await migrate(on, partition, keys)
            opening.cancel()
            await asyncio.Event().wait()
        await migrate(on, partition, keys)

    monkeypatch.setattr(migration, "together", _in_turn)
    monkeypatch.setattr(lua, "migrate", one_more_then_die)
    while opening is None or opening.cancelled():
        await asyncio.wait([opening := asyncio.create_task(migrated(stack))])
    assert len(done) > 25
    assert opening.result() == expected


async def _in_turn(steps):
    return [await each for each in steps]


async def test_many_processes_may_migrate_at_once(old_namespace, own_redis, monkeypatch):
    expected = await migrated(await old_namespace(own_redis()))
    monkeypatch.setattr(migration, "_SCAN_BATCH", 5)
    assert await migrated(await old_namespace(own_redis()), processes=4) == expected


async def test_a_full_redis_is_migrated(old_namespace, own_redis):
    expected, server = await migrated(await old_namespace(own_redis())), own_redis()
    stack = await old_namespace(server)
    server.ask("CONFIG", "SET", "maxmemory", 1)
    assert await migrated(stack) == expected


async def test_a_process_that_refuses_the_redis_leaves_the_namespace_to_the_old_release(
    old_namespace, own_redis
):
    stack = await old_namespace(server := own_redis())
    server.ask("CONFIG", "SET", "maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
    redis, layout = stack.redis(decode_responses=True), f"{stack.namespace}:{{layout}}"
    before = await contents(redis)

    with pytest.raises(farcall.UnsafeRedis):
        await stack.dispatcher()
    assert (await contents(redis), json.loads(await redis.get(layout))["format"]) == (before, 1)

    server.ask("CONFIG", "SET", "maxmemory-policy", "noeviction")
    await migrated(stack)
    assert json.loads(await redis.get(layout))["format"] == FORMAT


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["standalone", "cluster"])
async def test_an_old_gateway_that_still_runs_changes_nothing_and_its_calls_go_on(
    kind, make_stack, own_redis, first_release, tmp_path
):
    server = await asyncio.to_thread(own_redis, *([Cluster] if kind == "cluster" else []))
    stack = await make_stack(server, partitions=4)
    stack.default_policy = None
    (tmp_path / "policy.yaml").write_text('rules: [{tool: "*", decision: allow}]')
    assert await stack.command("policy", "apply", tmp_path / "policy.yaml", env=first_release).wait() == 0
    old, handler = await stack.gateway_process(env=first_release), Counted(held=True)
    await stack.client(old, tools={"pay": handler})
    http = await stack.http(old, token=stack.token(scopes=["call"]))

    async def pay(key):
        return await http.post("/v1/sessions/s1/calls", json={"tool": "pay", "key": key, "wait": 0})

    call_id = (await pay("first")).json()["call_id"]
    await eventually(lambda: handler.calls)

    dispatcher = await stack.dispatcher()
    assert (await pay("second")).status_code >= 500
    assert await dispatcher.find("s1", "second") is None
    assert await stack.command("ops", "calls", env=first_release).wait() != 0
    await eventually(lambda: _is_unready(old))

    handler.release.set()
    await old.stop()
    await stack.gateway(port=old.port)
    assert (await dispatcher.wait(call_id)).status == "succeeded"
    assert (await pay("first")).json()["call_id"] == call_id
    assert len(handler.calls) == 1


async def _is_unready(gateway):
    return not await answers(f"{gateway.url}/readyz")


async def test_a_process_stops_serving_when_a_newer_format_arrives(make_stack, own_redis):
    stack, handler = await make_stack(own_redis(), partitions=1, redis_timeout=1), Counted()
    await stack.client(tools={"pay": handler})
    dispatcher = await stack.dispatcher()
    key = dispatcher._parts.store.layout.key("settings", 0)
    await stack.redis().set(key, f"to:{FORMAT + 1} {{}}")

    with pytest.raises(farcall.Unavailable, match="Upgrade farcall"):
        await dispatcher.call("s1", "pay")
    await eventually(lambda: _is_unready(stack.gateways[0]))
    with pytest.raises(farcall.IncompatibleStore, match="newer"):
        await stack.dispatcher()
    assert (await stack.redis().get(key), handler.calls) == (b"to:%d {}" % (FORMAT + 1), [])
