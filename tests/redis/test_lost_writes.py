"""With no setting, the promises hold on a Redis that loses what it had acknowledged."""

import asyncio
import re
from asyncio import to_thread

import pytest

import farcall
from farcall.backend import Backend
from tests.harness import Cluster, SentinelGroup, eventually
from tests.harness.redis_server import REDIS_7_2_4, REDIS_8, VALKEY
from tests.harness.stack import ALLOW_ALL
from tests.redis.losses import LOSSES, NEVER, CutFile, HiddenSnapshot, Snapshot, stalled_disk
from tests.redis.rig import POLICY, Effects, approve, prefix_of, replicated, running

pytestmark = pytest.mark.slow

LABELLED = """
tools: [{name: effect, labels: [private]}, {name: locate, consent: {message: "?", categories: [location]}}]
rules: [{tool: "*", decision: allow}, {tool: pay, decision: ask}]
"""
LOST = ("unknown", "state_lost")


def how(outcome):
    return outcome.status, outcome.reason


async def events(dispatcher, kind):
    return [each for each in (await dispatcher.events()).events if each.type == kind]


def opened(stack):
    """A dispatcher that the test closes itself."""
    return farcall.Dispatcher(settings=farcall.Settings(**stack._settings()))


@pytest.mark.parametrize("kind", [*LOSSES, HiddenSnapshot])
async def test_nothing_runs_twice_or_after_all_though_every_process_is_new(
    kind, own_redis, make_stack, caplog
):
    loss, effects = kind(own_redis), Effects()
    stack, session = await make_stack(loss.server, partitions=4), "s1"
    await stack.apply_policy(POLICY)
    gateway = await stack.gateway()
    idle = await stack.raw_client(gateway, tools=["effect", "pay"])
    async with opened(stack) as dispatcher:
        approved = await dispatcher.submit(session, "pay")
        await approve(dispatcher, session)
        asking, queued, cancelled = [await dispatcher.submit(session, t) for t in ("pay", "effect", "effect")]
        await loss.mark(prefix_of(dispatcher, session))

        approval = await approve(dispatcher, session)
        assert await dispatcher.cancel(cancelled)
        for call_id in (approved, asking, queued):
            await idle.finish(await idle.claim(call_id))
    await gateway.stop()
    await loss.lose()

    dispatcher, gateway = await stack.dispatcher(), await stack.gateway()
    await stack.client(gateway, tools=effects.tools)
    assert not await dispatcher.decide(approval.id, approved=True, digest=approval.digest, by="ana")
    assert [how(await dispatcher.wait(each)) for each in (approved, asking, queued, cancelled)] == [LOST] * 4
    new = await dispatcher.call(session, "effect")
    assert (new.status, effects) == ("succeeded", {new.call_id: 1})

    assert {each.reason for each in await events(dispatcher, "writes_lost")} == {loss.cause}
    assert "event='writes_lost'" in caplog.text
    http = await stack.http(gateway, token=stack.token(session=None, scopes=["ops:read"]))
    assert re.search(r"^farcall_write_losses_total [1-4]\.0", (await http.get("/metrics")).text, re.MULTILINE)


@pytest.mark.parametrize("kind", LOSSES)
async def test_what_a_live_process_saw_does_not_roll_back(kind, own_redis, make_stack):
    loss, effects = kind(own_redis), Effects()
    stack = await make_stack(loss.server, partitions=1)
    await stack.apply_policy(LABELLED)
    dispatcher = await stack.dispatcher()
    await stack.client(tools=effects.tools)
    await stack.client(tools=effects.tools, token=stack.token(session="gone"))
    consented = await dispatcher.submit("s1", "locate")
    await approve(dispatcher, "s1", remember=True)
    await dispatcher.wait(consented)
    erased = await dispatcher.call("gone", "effect")
    await dispatcher.chat.send("gone", "My secret.", user="ana")
    await loss.mark(prefix_of(dispatcher, "s1"))

    paid = await dispatcher.call("s1", "effect", key="rent")
    run_id = await dispatcher.chat.send("s1", "Pay the rent.", user="ana", key="m1")
    newer = farcall.Policy.parse(LABELLED.replace("ask", "deny"))
    version, *_ = await asyncio.gather(
        dispatcher.apply_policy(newer),
        dispatcher.revoke_consent("ana"),
        dispatcher.revoke_tokens(user="bo"),
        dispatcher.erase("gone"),
    )
    await loss.lose()

    fresh = await stack.dispatcher()
    assert (await fresh.policy())[0] == version and (await fresh.call("s1", "pay")).status == "denied"
    assert await fresh.consents("ana") == []
    revocables, partition = Backend(fresh).revocables("bo", "s1")
    assert await Backend(fresh).cutoffs_ms(partition, revocables)
    assert (await fresh.labels("s1"), await fresh.labels("gone")) == (["location", "private"], [])
    assert (await fresh.chat.messages("gone")).messages == []
    with pytest.raises(farcall.UnknownCall):
        await fresh.outcome(erased.call_id)
    for each in (fresh, dispatcher):
        again = await each.call("s1", "effect", key="rent")
        assert (again.call_id, *how(again)) == (paid.call_id, *LOST)
    assert await fresh.chat.send("s1", "Pay the rent.", user="ana", key="m1") == run_id
    assert (await fresh.chat.wait("s1", run_id)).reason == "state_lost"
    assert effects[paid.call_id] == 1 and len(effects) == 3
    assert await fresh.apply_policy(newer) == version + 1


@pytest.mark.parametrize(
    "config",
    [
        {"save": "3600 1"},
        {"appendonly": "yes", "appendfsync": "everysec"},
        {"program": VALKEY, "appendonly": "yes", "appendfsync": "everysec"},
    ],
    ids=["snapshots", "everysec", "waitaof"],
)
async def test_a_policy_a_revocation_and_an_erasure_are_on_disk_when_they_return(
    config, own_redis, make_stack
):
    server = own_redis(**config)
    stack = await make_stack(server, partitions=2)
    policy = farcall.Policy.parse(POLICY)
    changes = {
        "policy_applied": lambda dispatcher: dispatcher.apply_policy(policy),
        "consent_revoked": lambda dispatcher: dispatcher.revoke_consent("ana"),
        "tokens_revoked": lambda dispatcher: dispatcher.revoke_tokens(user="ana"),
        "session_erased": lambda dispatcher: dispatcher.erase("s1"),
    }
    async with opened(stack) as dispatcher:
        for change in changes.values():
            before = server.ask("INFO", "all")
            await change(dispatcher)
            after = server.ask("INFO", "all")
            if "save" in config:
                assert after["rdb_saves"] > before["rdb_saves"] and not after["rdb_bgsave_in_progress"]
            elif "program" in config:
                assert (
                    after["cmdstat_waitaof"]["calls"] > before.get("cmdstat_waitaof", {"calls": 0})["calls"]
                )
    await to_thread(server.restart)
    async with opened(stack) as dispatcher:
        assert {each.type for each in (await dispatcher.events()).events} >= changes.keys()


@pytest.mark.parametrize(
    ("config", "ordinary"),
    [
        ({"appendfsync": "always"}, ("succeeded", "ok")),
        ({"appendfsync": "always", "program": VALKEY}, ("succeeded", "ok")),
        ({"appendfsync": "everysec", "program": VALKEY}, LOST),
        ({"appendfsync": "everysec", "program": REDIS_8}, LOST),
    ],
    ids=["always", "always-valkey", "valkey", "redis8"],
)
async def test_an_approval_whose_start_would_be_confirmed_survives_a_restart(
    config, ordinary, own_redis, make_stack
):
    server, effects = own_redis(appendonly="yes", **config), Effects()
    stack = await make_stack(server, partitions=1)
    await stack.apply_policy(POLICY)
    dispatcher = await stack.dispatcher()
    await (await stack.raw_client(tools=["pay", "effect"])).close()
    asking, queued = await dispatcher.submit("s1", "pay"), await dispatcher.submit("s1", "effect")
    await to_thread(server.stop)
    await to_thread(server.start)

    def waits():
        return server.ask("INFO", "commandstats").get("cmdstat_waitaof", {"calls": 0})["calls"]

    await stack.client(tools=effects.tools)
    assert how(await dispatcher.wait(queued)) == ordinary
    assert (await dispatcher.call("s1", "effect", key="k")).status == "succeeded"
    assert waits() == 0, "an ordinary call waits for nothing"

    confirms = config["appendfsync"] == "everysec"
    await approve(dispatcher, "s1")
    assert ((await dispatcher.wait(asking)).status, effects[asking], waits()) == ("succeeded", 1, confirms)
    assert await dispatcher.cancel(await dispatcher.submit("s1", "pay")) and waits() == 2 * confirms


@pytest.mark.parametrize(
    "config", [{"appendfsync": "always"}, {"program": VALKEY}], ids=["always", "confirmed"]
)
async def test_a_live_process_notices_that_a_write_which_was_called_durable_is_gone(
    config, own_redis, make_stack
):
    loss, effects = CutFile(own_redis, **config), Effects()
    stack = await make_stack(loss.server, partitions=1)
    await stack.apply_policy(POLICY)
    dispatcher = await stack.dispatcher()
    await stack.client(tools=effects.tools)
    call_id = await dispatcher.submit("s1", "pay")
    await loss.mark(None)
    await approve(dispatcher, "s1")
    await dispatcher.wait(call_id)
    await loss.lose()

    async def fenced():
        return await dispatcher.outcome(call_id)

    assert (how(await eventually(fenced)), effects) == (LOST, {call_id: 1})


async def test_a_submission_whose_reply_and_effects_are_lost_is_not_sent_again(own_redis, make_stack):
    loss, effects = Snapshot(own_redis), Effects()
    stack = await make_stack(loss.server, partitions=1)
    proxy = await stack.proxy(loss.server)
    dispatcher = await stack.dispatcher(proxy.url)
    await stack.client(tools=effects.tools)
    await loss.mark(None)

    dropped = proxy.drop_reply(running("submit"))
    sent = asyncio.create_task(dispatcher.call("s1", "effect"))
    await dropped.wait()
    proxy.refuse()
    await eventually(lambda: effects)
    await loss.lose()
    unsent = asyncio.create_task(dispatcher.call("s1", "effect"))
    proxy.restore()

    assert (how(await sent), (await unsent).status) == (LOST, "succeeded")
    assert list(effects.values()) == [1, 1]


@pytest.mark.parametrize("gives_up", [False, True], ids=["waits", "gives-up"])
@pytest.mark.parametrize("script", ["submit", "send_message"])
async def test_a_key_whose_reply_was_lost_too_is_restored_with_the_others(
    script, gives_up, own_redis, make_stack
):
    loss = Snapshot(own_redis)
    stack = await make_stack(loss.server, partitions=1)
    proxy = await stack.proxy(loss.server)
    dispatcher = await stack.dispatcher(proxy.url)
    await (await stack.raw_client(tools=["effect"])).close()
    await loss.mark(None)

    async def send(by):
        if script == "submit":
            return await by.submit("s1", "effect", key="rent")
        return await by.chat.send("s1", "Pay the rent.", user="ana", key="rent")

    dropped = proxy.drop_reply(running(script))
    sent = asyncio.create_task(send(dispatcher))
    await dropped.wait()
    proxy.refuse()
    [key] = loss.server.ask("KEYS", "*:key:*" if script == "submit" else "*:sent:*")
    first = loss.server.ask("GET", key).split()[0]
    if gives_up:
        sent.cancel()
    await loss.lose()
    proxy.swallow(running(script))  # So the key cannot come back with a resent request.
    proxy.restore()
    await eventually(lambda: loss.server.ask("EXISTS", key))
    assert loss.server.ask("GET", key).endswith(" lost")

    other = await stack.dispatcher()
    assert await send(other) == first and (gives_up or await sent == first)
    ended = await (other.wait(first) if script == "submit" else other.chat.wait("s1", first))
    assert ended.reason == "state_lost"


async def test_a_key_that_never_reached_redis_runs_when_it_is_repeated(own_redis, make_stack):
    server, effects = own_redis(), Effects()
    stack = await make_stack(server, partitions=1)
    proxy = await stack.proxy(server)
    dispatcher = await stack.dispatcher(proxy.url, settings={"redis_timeout": 2})
    await stack.client(tools=effects.tools)
    proxy.swallow(running("submit"))
    with pytest.raises(farcall.Unavailable):
        await dispatcher.call("s1", "effect", key="rent")

    assert (await dispatcher.call("s1", "effect", key="rent")).status == "succeeded"


@pytest.mark.parametrize("full", [False, True], ids=["room", "full"])
async def test_every_caller_of_a_call_that_vanishes_gets_unknown(full, own_redis, make_stack):
    loss = Snapshot(own_redis)
    stack = await make_stack(loss.server, partitions=1)
    first, second = await stack.dispatcher(), await stack.dispatcher()
    await (await stack.raw_client(tools=["effect"])).close()
    await loss.mark(None)
    call_id = await first.submit("s1", "effect", key="rent")
    calls = [second.call("s1", "effect", key="rent"), second.call("s1", "effect")]
    waiting = asyncio.gather(*calls)

    def awaited():
        records = [loss.server.ask("GET", each) for each in loss.server.ask("KEYS", "*:call:*")]
        return sum(second._parts.store.id in each for each in records) == 2

    await eventually(awaited)
    await second.labels("s1")  # Its replies come in order, so it has the earlier ones.
    loss.server.config["maxmemory"] = int(full)
    await loss.lose()

    repeated, unkeyed = await waiting
    assert (repeated.call_id, how(repeated), how(unkeyed)) == (call_id, LOST, LOST)


async def test_a_retry_safe_call_whose_result_was_lost_gets_no_second_result(own_redis, make_stack):
    loss, runs, go = Snapshot(own_redis), [], asyncio.Event()

    async def count(arguments, call):
        runs.append(call.id)
        await go.wait()
        return len(runs)

    stack = await make_stack(loss.server, partitions=1)
    dispatcher = await stack.dispatcher()
    await stack.client(tools={"count": {"handler": count, "retry_safe": True}})
    call_id = await dispatcher.submit("s1", "count")
    await loss.mark(None)
    go.set()
    assert (await dispatcher.wait(call_id)).result == 1
    await loss.lose()

    assert (how(await dispatcher.wait(call_id)), runs) == (LOST, [call_id])


async def test_restoring_never_brings_back_a_consent_that_another_process_revoked(own_redis, make_stack):
    server = own_redis()
    stack = await make_stack(server, partitions=1)
    await stack.apply_policy(POLICY)
    dispatcher = await stack.dispatcher()
    await dispatcher._parts.documents.remember(None, "ana", ["location"], 0)
    async with opened(stack) as command:
        await command.revoke_consent("ana")
    await to_thread(server.restart)

    assert await dispatcher.policy() and await dispatcher.consents("ana") == []


async def test_a_caller_alone_restores_the_labels_of_calls_that_ran_at_once(own_redis, make_stack):
    loss = Snapshot(own_redis)
    stack = await make_stack(loss.server, partitions=1)
    tools = "tools: [{name: a, labels: [mail]}, {name: b, labels: [web]}]"
    await stack.apply_policy(f"{tools}\n{ALLOW_ALL}")
    dispatcher, gateway = await stack.dispatcher(), await stack.gateway()
    await stack.client(gateway, tools=dict.fromkeys("ab", Effects().handler))
    await loss.mark(None)
    await asyncio.gather(dispatcher.call("s1", "a"), dispatcher.call("s1", "b"))
    await gateway.stop()
    await loss.lose()

    assert sorted(await dispatcher.labels("s1")) == ["mail", "web"]


async def test_the_others_wait_while_a_process_goes_through_keys_that_were_kept(own_redis, make_stack):
    loss = Snapshot(own_redis)
    stack = await make_stack(loss.server, partitions=1)
    proxy = await stack.proxy(loss.server)
    slow, quick = await stack.dispatcher(proxy.url), await stack.dispatcher()
    await slow.call("s1", "missing", key="kept")
    await loss.mark(None)
    proxy.refuse()
    await loss.lose()
    await quick.labels("s1")
    upkeep = prefix_of(quick, "s1") + "upkeep"
    held_ms = int(loss.server.ask("HGET", upkeep, "hold_ms"))

    proxy.restore()
    await slow.labels("s1")
    assert int(loss.server.ask("HGET", upkeep, "hold_ms")) > held_ms


async def test_a_call_that_vanishes_ends_as_unknown_and_a_fenced_calls_result_is_kept(own_redis, make_stack):
    loss = Snapshot(own_redis)
    stack = await make_stack(loss.server, partitions=1)
    dispatcher, raw = await stack.dispatcher(), await stack.raw_client(tools=["effect"])
    queued = await dispatcher.submit("s1", "effect")
    await loss.mark(None)
    start = await raw.take(call_id=queued)
    vanishing = asyncio.create_task(dispatcher.call("s1", "effect"))
    await raw.take()
    await loss.lose()

    assert how(await vanishing) == LOST
    assert await raw.finish(start, "receipt") == "late"
    assert (await dispatcher.late_result(queued)).result == "receipt"


async def test_a_flush_costs_no_key_and_no_policy(own_redis, make_stack):
    server, effects = own_redis(), Effects()
    stack = await make_stack(server, partitions=2)
    dispatcher = await stack.dispatcher()
    await stack.client(tools=effects.tools)
    await dispatcher.call("s1", "effect", key="rent")
    server.ask("FLUSHALL")

    assert how(await dispatcher.call("s1", "effect", key="rent")) == LOST
    await eventually(dispatcher.policy)
    await dispatcher.wait_for_client("s1", tool="effect")
    assert (await dispatcher.call("s1", "effect")).status == "succeeded" and len(effects) == 2


async def test_a_flush_is_noticed_though_a_new_process_meets_it_first(own_redis, make_stack, monkeypatch):
    monkeypatch.setattr("farcall.maintenance.upkeep._SERVER_CHECK_INTERVAL", 600)
    server = own_redis()
    stack = await make_stack(server, partitions=1)
    old = await stack.dispatcher()
    server.ask("FLUSHALL")
    await old._parts.upkeep.register()
    new = await stack.dispatcher()

    await old._parts.store.check_server(0)
    await eventually(new.policy)


@pytest.mark.parametrize("kind", [SentinelGroup, Cluster])
async def test_a_planned_failover_that_loses_nothing_fences_nothing(kind, own_redis, make_stack):
    options = {"sentinels": 1, "down_after_ms": NEVER} if kind is SentinelGroup else {"replicas": 1}
    group, effects = own_redis(kind, **options), Effects()
    stack = await make_stack(group, partitions=2)
    await stack.apply_policy(POLICY)
    dispatcher = await stack.dispatcher()
    await stack.client(tools=effects.tools)
    call_id = await dispatcher.submit("s1", "pay")
    if kind is Cluster:
        await to_thread(group.fail_over, prefix_of(dispatcher, "s1"))
    else:
        master, replica = group.servers
        await to_thread(replicated, master, replica)
        master.ask("FAILOVER")
        await eventually(lambda: replica.ask("ROLE")[0] == "master")
        group.sentinels[0].ask("SENTINEL", "REMOVE", group.service)
        group.sentinels[0].ask("SENTINEL", "MONITOR", group.service, "127.0.0.1", replica.port, 1)

    await approve(dispatcher, "s1")
    assert (await dispatcher.wait(call_id)).status == "succeeded"
    assert await events(dispatcher, "writes_lost") == []


async def test_more_open_calls_than_one_batch_are_all_fenced(own_redis, make_stack):
    loss = Snapshot(own_redis)
    stack = await make_stack(loss.server, partitions=1)
    dispatcher = await stack.dispatcher()
    await (await stack.raw_client(tools=["effect"])).close()
    ids = await asyncio.gather(*(dispatcher.submit("s1", "effect") for _ in range(900)))
    await loss.mark(None)
    await loss.lose()
    assert {how(each) for each in await asyncio.gather(*map(dispatcher.outcome, ids))} == {LOST}


@pytest.mark.parametrize("hidden", [[], ["-config"]])
async def test_no_process_opens_on_a_redis_that_can_evict(hidden, own_redis):
    server = own_redis(maxmemory="100mb", maxmemory_policy="volatile-lru")
    server.ask("ACL", "SETUSER", "default", *hidden)
    with pytest.raises(farcall.UnsafeRedis, match="maxmemory-policy noeviction"):
        await farcall.Dispatcher(server.url).__aenter__()


async def test_when_redis_begins_to_evict_no_call_starts_and_afterwards_nothing_has_rolled_back(
    own_redis, make_stack
):
    server, effects = own_redis(), Effects()
    stack = await make_stack(server, partitions=1)
    await stack.apply_policy(LABELLED)
    dispatcher, hasty = await stack.dispatcher(), await stack.dispatcher(settings={"redis_timeout": 1})
    await stack.client(tools=effects.tools)
    await dispatcher.call("s1", "effect", key="rent")

    server.ask("CONFIG", "SET", "maxmemory-policy", "allkeys-lru", "maxmemory", 1)
    stores = [each._parts.store for each in (dispatcher, hasty, stack.gateways[0].gateway.dispatcher)]
    await eventually(lambda: not any(each.ready for each in stores))
    with pytest.raises(farcall.Unavailable, match="maxmemory-policy noeviction"):
        await hasty.call("s1", "effect")
    server.ask("CONFIG", "SET", "maxmemory", 0)

    assert await hasty.labels("s1") == ["private"]
    assert how(await hasty.call("s1", "effect", key="rent")) == LOST
    assert len(effects) == 1


@pytest.mark.parametrize("program", [REDIS_7_2_4, REDIS_8, VALKEY], ids=["7.2.4", "redis8", "valkey"])
async def test_no_approved_call_starts_and_no_policy_is_called_durable_while_the_disk_stalls(
    program, own_redis, make_stack, caplog
):
    """Valkey answers WAITAOF even so."""
    server = own_redis(program=program, appendonly="yes", no_appendfsync_on_rewrite="yes")
    stack, effects = await make_stack(server, partitions=1), Effects()
    await stack.apply_policy(POLICY)
    dispatcher = await stack.dispatcher(settings={"redis_timeout": 3})
    await stack.client(tools=effects.tools)
    with stalled_disk(server):
        call_id = await dispatcher.submit("s1", "pay")
        await approve(dispatcher, "s1")
        await eventually(lambda: events(dispatcher, "call_started"))
        await dispatcher.apply_policy(farcall.Policy.parse(POLICY))
        assert (effects, "write_not_durable" in caplog.text) == ({}, True)
    assert (await dispatcher.wait(call_id)).status == "succeeded"


async def test_an_ordinary_call_does_not_wait_behind_a_no_that_waits_for_the_disk(own_redis, make_stack):
    server = own_redis(program=REDIS_8, appendonly="yes", no_appendfsync_on_rewrite="yes")
    stack = await make_stack(server, partitions=1)
    await stack.apply_policy(POLICY)
    dispatcher, token = await stack.dispatcher(), stack.token(scopes=["tools", "approve"])
    await stack.client(tools=Effects().tools, token=token, on_approval=lambda approval: False)
    with stalled_disk(server):
        await dispatcher.submit("s1", "pay")
        await eventually(lambda: events(dispatcher, "call_ended"))
        assert (await dispatcher.call("s1", "effect", run_timeout=5)).status == "succeeded"
