"""One story that runs every script, on every kind of server. CI also runs it on redis-py 8."""

import asyncio
import re
from collections import Counter
from contextlib import asynccontextmanager

import pytest

import farcall
from farcall.audit.index import index_next_block
from farcall.audit.lua import read_events
from farcall.backend import Backend
from farcall.backend.ops import Search
from farcall.backend.webhooks import Failure
from farcall.base.errors import Fenced
from farcall.calls.lua import read_user_messages
from farcall.clients.lua import keep_request_client
from farcall.executions.executions import ExecutionStore
from farcall.executions.leases import ExecutionLeases
from farcall.executions.records import Ending, Script
from farcall.maintenance.lua import mark_reached
from farcall.ops.tally import tally
from farcall.runs.leases import RunLeases
from farcall.store.keys import LARGE_VALUE_BYTES
from farcall.store.scripts import SCRIPTS
from farcall.store.store import Store
from tests.budgets.rig import OK, OVER, apply, how, policy, used
from tests.harness import backends, eventually
from tests.redis.rig import Effects, approve, layout_of, running

POLICY = """
tools:
  - {name: locate, consent: {message: "Where?", categories: [location]}}
  - {name: mail, input_schema: {type: object}}
rules:
  - {tool: "*", decision: allow}
  - {tool: pay, decision: ask}
  - {tool: mail, decision: ask, editable: true, for_thread: true}
"""
# What cjson, or a careless encoding, would change.
AWKWARD = {"empty": [], "none": {}, "big": 2**53 - 1, "fine": 0.1 + 0.2, "text": "é \u2028 \x00 /"}


async def calls(stack, dispatcher):
    session, effects = stack.session, Effects()
    arrival = asyncio.create_task(dispatcher.wait_for_client(session))
    client = await stack.client(tools=effects.tools)
    await arrival
    client.set_context({"page": "/cart"})
    await client.synced()

    for tool in ("effect", "safe"):
        first = await dispatcher.call(session, tool, AWKWARD, key=tool)
        assert first.result == AWKWARD
        assert await dispatcher.call(session, tool, AWKWARD, key=tool) == first
        assert await dispatcher.find(session, tool) == first.call_id

    paid = await dispatcher.submit(session, "pay", {})
    await approve(dispatcher, session)
    assert (await dispatcher.wait(paid)).status == "succeeded"

    located = await dispatcher.submit(session, "locate", {})
    await approve(dispatcher, session, remember=True)
    assert (await dispatcher.wait(located)).status == "succeeded"
    await dispatcher.revoke_consent(stack.user)
    asked_again = await dispatcher.submit(session, "locate", {})
    assert await dispatcher.cancel(asked_again)
    assert (await dispatcher.wait(asked_again)).started == "no"

    await client.close()
    await eventually(lambda: _nobody(dispatcher, session))
    assert sorted(effects.values()) == [1, 1, 1, 1]


async def _nobody(dispatcher, session):
    return not await dispatcher.clients(session)


async def unhappy_calls(stack, dispatcher):
    async def welcomed():  # A gateway turns clients away while it reconnects to Redis.
        raw = await stack.raw_socket()
        await raw.hello(stack.token(session="s2"), ["slow", "pay"])
        return (await raw.expect("welcome", "goodbye"))["type"] == "welcome" and raw

    raw = await eventually(welcomed)
    progress = []
    call = asyncio.create_task(dispatcher.call("s2", "slow", {}, on_progress=progress.append))
    start = await raw.take()
    claim = {"call_id": start["call_id"], "claim": start["claim"]}
    await raw.send({"type": "progress", "progress": 1} | claim)
    await eventually(lambda: progress)
    await raw.send({"type": "interrupted"} | claim)
    await raw.expect("ack")
    assert (await call).reason == "interrupted"
    assert await raw.finish(start, 7) == "late"
    assert (await dispatcher.late_result(start["call_id"])).result == 7

    revoked = await dispatcher.submit("s2", "pay", {})
    assert await dispatcher.revoke_grant((await approve(dispatcher, "s2")).id, by="ana")
    assert (await dispatcher.wait(revoked)).reason == "grant_revoked"
    assert (await dispatcher.call("s2", "slow", {}, run_timeout=0.05)).status == "expired"


async def edits_and_thread_grants(stack, dispatcher):
    """The first call is approved before its device is there."""
    effects, options = Effects(), {"user": "ana", "thread": "t"}
    edited = await dispatcher.submit("s6", "mail", {"to": "bo"}, **options)
    approval = await approve(dispatcher, "s6", arguments=AWKWARD, for_thread=True)
    client = await stack.client(tools={"mail": effects.handler}, token=stack.token(session="s6"))
    outcome = await dispatcher.wait(edited)
    assert outcome.result == outcome.edited_arguments == AWKWARD
    assert (await dispatcher.call("s6", "mail", {}, **options)).receipt.approver == "ana"
    assert [each.id for each in await dispatcher.thread_grants("s6")] == [approval.id]
    assert await dispatcher.revoke_grant(approval.id, by="ana")
    assert await dispatcher.thread_grants("s6") == []
    await client.close()
    assert list(effects.values()) == [1, 1]


async def guarded_calls(stack):
    async def unreachable(approval):
        raise OSError

    host = await stack.dispatcher(approval_hook=unreachable)

    @host.guarded()
    def double(number: int) -> int:
        return 2 * number

    assert (await double("s3", {"number": 2})).result == 4
    assert (await host.call("s2", "pay", {})).reason == "approval_hook_failed"


async def runs(dispatcher):
    worker, partition = (
        RunLeases(dispatcher._parts.calls, ["default"], lambda _: None),
        layout_of(dispatcher).partition("s4"),
    )
    await worker.drain(partition, 10)
    for text in ("first", "second"):
        await dispatcher.chat.send("s4", text, user="ana")
    [run_id] = await eventually(lambda: worker.drain(partition, 10))
    run = await worker.take(run_id)
    await dispatcher.chat._set_context("s4", run_id, {"page": "/"}, user="ana")
    assert await dispatcher.chat._open_calls("s4", run_id) == []
    await run.add_text("Hello.")
    await run.complete(b"{}")
    assert (await dispatcher.chat.wait("s4", run_id)).state == "completed"
    [run_id] = await eventually(lambda: worker.drain(partition, 10))
    await dispatcher.chat.cancel("s4", run_id, by="ana")
    assert await dispatcher.chat.read("s4")
    assert "Hello." in [each.text for each in (await dispatcher.chat.messages("s4")).messages]
    assert await read_user_messages(dispatcher._parts.store, partition, "s4", "ana", 999) == [
        "first",
        "second",
    ]
    await dispatcher.label("s4", "private")
    await dispatcher.chat.send("s4", "third", user="ana", thread="t")
    await dispatcher.chat.rename("s4", "t", "Mine")
    assert [each.title for each in (await dispatcher.chat.threads("s4")).threads] == ["Mine", "first"]
    await dispatcher.chat.delete("s4", "t", by="ana")


async def executions(dispatcher):
    partition = layout_of(dispatcher).partition("s5")
    worker, store = (
        ExecutionLeases(dispatcher._parts.calls, lambda _: None),
        ExecutionStore(dispatcher._parts.store, None),
    )
    await worker.enlist(partition)
    execution_id = await store.start(Script(session="s5", code="1", caller="agent", seed="0"))
    held = await eventually(lambda: worker.take(partition))
    await held.ask_service(0, {"type": "llm", "operation": "call"})
    assert (await store.pause("s5", execution_id, ["0"]))[1] == ["0"]
    await store.answer("s5", execution_id, "0", "a reply")
    assert b"a reply" in b"".join(await held.read())
    with pytest.raises(Fenced):
        await held.finish(Ending(status="completed", result=AWKWARD))
    assert (await store.read("s5", execution_id)).execution.result == AWKWARD
    assert await keep_request_client(dispatcher._parts.store, "s5", "v1", "{}", 60_000) == b"{}"


async def large_values(stack, dispatcher):
    """A run's call has a large result, which becomes a large entry of its history."""
    large = "é" * LARGE_VALUE_BYTES
    worker = RunLeases(dispatcher._parts.calls, ["default"], lambda _: None)
    client = await stack.client(tools={"effect": Effects().handler}, token=stack.token(session="s8"))
    run_id = await dispatcher.chat.send("s8", "Read it.", user="ana")
    run = await eventually(lambda: worker.take(run_id))
    await run.open_step(b"{}", b"[]")
    call_id = await run.submit("0", "effect", {"text": large})
    assert (await dispatcher.wait(call_id)).result == {"text": large}
    for results in (large.encode(), None):
        await run.release()
        run = await eventually(lambda: worker.take(run_id))
        if results:
            assert run.outcome("0").result == {"text": large}
            await run.close_step(results)
    assert run.history[-1] == ("results", large.encode())
    await run.complete(b"")
    await client.close()


async def operations(dispatcher, session):
    call_id = await dispatcher.find(session, "effect")
    assert (await Backend(dispatcher).ops.report(call_id)).timeline[-1].type == "call_ended"
    assert (await tally(dispatcher._parts.store)).open_calls == 0
    for _ in range(2):  # Without the index, and with it.
        found = await Backend(dispatcher).ops.search_events(
            Search(text=call_id, types=["call_ended"]), None, 10
        )
        assert [each.call_id for each in found.events] == [call_id]
        await index_next_block(dispatcher._parts.store, layout_of(dispatcher).partition(session), 2**50)
    assert (await Backend(dispatcher).ops.sessions("", None, 10)).total
    assert await dispatcher.erase(session) == 5
    with pytest.raises(farcall.UnknownCall):
        await dispatcher.outcome(call_id)


async def budgets(stack, dispatcher):
    """The session's budget is in the call's partition, and the user's is held first."""
    limits = "calls: 9, per: 1h", "sum: args.amount, max: 0.3, per: 1h, by: user"
    more = "- {tool: pay, when: has(args.ask), decision: ask}\n- {tool: safe, limit: {calls: 1, per: 1ms}}"
    await apply(dispatcher, policy(*limits, more=more))
    effects = Effects()
    await stack.client(tools=effects.tools, token=stack.token(session="s7", user="cy"))
    paying = {"amount": 0.1}, {"amount": 0.2}, {"amount": 0.1}, {"amount": 0.1, "ask": True}
    assert [how(await dispatcher.call("s7", "pay", each)) for each in paying] == [OK, OK, OVER, OVER]
    assert how(await dispatcher.call("s7", "safe")) == OK

    async def swept():
        store = dispatcher._parts.store
        queues = [(at, store.layout.key("budgets_due", at)) for at in range(len(store.layout.prefixes))]
        return sum([await store.command(at, "ZCARD", key) for at, key in queues]) == 2

    await eventually(swept, what="the holds to be settled, and a sweep to remove the emptied budget")
    assert await used(dispatcher) == {("session", "s7"): "2", ("user", "cy"): "0.3"}
    assert list(effects.values()) == [1, 1, 1]
    await dispatcher.erase_user("cy")
    assert await used(dispatcher) == {}


@asynccontextmanager
async def webhooks(stack):
    """The approvals and runs of the block are delivered. A first attempt fails."""
    attempts, backend = [], Backend(await stack.dispatcher())

    async def send(message):
        attempts.append(message)
        return Failure("HTTP 500") if len(attempts) == 1 else None

    async def settled():
        status = await backend.ops.webhooks()
        return status.delivered and not (status.backlog or status.oldest_age_ms)

    types = {"approval_requested", "approval_closed", "run_ended"}
    outbox = backend.webhook_outbox(send, types=types, arguments=True, timeout=0.1)
    await outbox.open()
    try:
        yield
        await eventually(settled)
    finally:
        await outbox.close()
    assert {each.type for each in attempts} == types
    assert attempts[0].id in [each.id for each in attempts[1:]]


async def upkeep(store):
    """By itself, only a cluster runs this script. The time that a partition has reached never goes back."""
    last = store.layout.partitions[-1]
    now_ms = int((await store.command(last, "TIME"))[0]) * 1000
    for each in (now_ms, now_ms - 1):
        await mark_reached(store, last, each)
    assert int(await store.command(last, "HGET", store.layout.key("upkeep", last), "reached_ms")) >= now_ms


async def batches(store):
    """By itself, only a namespace that audits payloads runs this script."""
    partition = store.layout.partition("s7")
    oldest = await store.command(
        partition, "XRANGE", store.layout.key("events", partition), "-", "+", "COUNT", 2
    )
    assert await read_events(store, partition, "XRANGE", "-", "+", 2) == (oldest, True)


async def story(stack):
    await stack.apply_policy(POLICY)
    dispatcher = await stack.dispatcher()
    async with webhooks(stack):
        await calls(stack, dispatcher)
        await unhappy_calls(stack, dispatcher)
        await edits_and_thread_grants(stack, dispatcher)
        await guarded_calls(stack)
        await runs(dispatcher)
        await executions(dispatcher)

    events = (await dispatcher.events()).events
    once = Counter((each.type, each.call_id) for each in events if each.call_id)
    assert [event for event, times in once.items() if times > 1 and event[0] != "call_queued"] == []
    counts = Counter(each.type for each in events)
    expected = {
        "call_started": 8,
        "call_ended": 12,
        "grant_spent": 3,
        "call_edited": 1,
        "thread_grant_used": 1,
        "policy_applied": 1,
        "consent_revoked": 1,
    }
    assert {name: counts[name] for name in expected} == expected
    await operations(dispatcher, stack.session)
    await budgets(stack, dispatcher)
    await large_values(stack, dispatcher)
    await upkeep(dispatcher._parts.store)
    await batches(dispatcher._parts.store)


@pytest.mark.parametrize("name", backends.EVERY)
async def test_every_kind_of_server_keeps_the_contract(name, backend, make_stack, caplog):
    await story(await make_stack(await asyncio.to_thread(backend, name), partitions=4))
    assert "background_work_failed" not in caplog.text


async def test_the_contract_holds_under_strict_durability_and_runs_every_script(
    make_stack, own_redis, monkeypatch
):
    ran = set()

    def noting(method):
        def run(self, script, *inputs):
            ran.add(script.name)
            return method(self, script, *inputs)

        return run

    for method in ("run", "evalsha"):
        monkeypatch.setattr(Store, method, noting(getattr(Store, method)))
    server = own_redis(appendonly="yes", appendfsync="always")
    stack = await make_stack(server, durability="disk", partitions=4)
    await story(stack)
    server.ask("FLUSHALL")
    await eventually((await stack.dispatcher()).policy)
    assert sorted(SCRIPTS.keys() - ran) == ["migrate"], "Add these scripts to the story."


async def test_each_transition_happens_once_when_its_reply_is_lost(stack):
    proxy = await stack.proxy(stack.server)
    stack.redis_url = proxy.url
    stack.configure(partitions=1)
    stack.default_policy = None
    await stack.gateway()
    # Three each: a reply that is lost along with another's uses up a trap.
    dropped = {name: [proxy.drop_reply(running(name)) for _ in range(3)] for name in SCRIPTS}
    await dropped["heartbeat"][-1].wait()  # A process that is only starting has less patience.
    await story(stack)
    of_calls = ("submit", "claim", "finish", "decide", "cancel", "revoke", "interrupt")
    for name in (*of_calls, "publish", "attach", "end_session", "erase"):
        assert dropped[name][0].is_set(), name


async def test_the_documented_acl_rules_allow_every_command_of_every_script_and_no_other_keys(backend):
    server = backend("tls-acl")
    used = {
        name for script in SCRIPTS.values() for name in re.findall(r"redis\.call\('(\w+)'", script.source)
    }
    assert len(used) > 20
    for name in used:
        arity = abs(server.ask("COMMAND INFO", name)[0][1])
        assert server.ask("ACL", "DRYRUN", "farcall", name, *["test-1:key"] * (arity - 1)) == "OK", name
    for forbidden in (
        ("GET", "other"),
        ("FLUSHALL",),
        ("CONFIG", "SET", "save", ""),
        ("EVAL", "return 1", 0),
    ):
        assert server.ask("ACL", "DRYRUN", "farcall", *forbidden) != "OK"
    async with farcall.Dispatcher(server.url, namespace="test-1") as dispatcher:
        assert "does_not_persist" in [each.code for each in await dispatcher._parts.store.findings()]
