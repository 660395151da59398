"""Large results and histories pass through no script, and a session's large values reach Redis one at a time."""

import asyncio
from base64 import b64encode
from io import BytesIO
from random import Random

import orjson
import pytest
from PIL import Image

from farcall.base.allowance import Allowances
from farcall.calls.calls import Calls
from farcall.runs import history, leases
from farcall.store import lua as store_lua
from farcall.store.keys import LARGE_VALUE_BYTES
from farcall.store.store import Store
from farcall_client import Attachment, Result
from tests.harness import PATIENCE, eventually
from tests.harness.mock_model import call
from tests.redis.rig import running
from tests.scripts.conftest import script_worker  # noqa: F401
from tests.workers.conftest import make_rig, rig  # noqa: F401
from tests.workers.rig import calling

# ruff: noqa: F811

LARGE = {"text": "é\0\n" * 100_000, "rows": [[], 1.5]}
FILE = Attachment(bytes(range(256)) * 1000, "application/octet-stream", "a.bin")


def bytes_in(value):
    if isinstance(value, list | tuple):
        return sum(map(bytes_in, value))
    return len(value) if isinstance(value, str | bytes) else 0


@pytest.fixture
def through_lua(monkeypatch):
    """The most bytes that each script has been given, or has returned."""
    most, run = {}, Store.run

    def noted(store, script, partition, *inputs):
        def note(value):
            most[script.name] = max(most.get(script.name, 0), bytes_in(value))

        note(inputs)
        reply = run(store, script, partition, *inputs)
        reply.add_done_callback(lambda _: reply.cancelled() or reply.exception() or note(reply.result()))
        return reply

    monkeypatch.setattr(Store, "run", noted)
    return most


def too_large(through_lua):
    return {name: size for name, size in through_lua.items() if size > 2 * LARGE_VALUE_BYTES}


async def nothing_left(stack):
    async def gone():
        keys = await stack.redis().keys(f"{stack.namespace}:*")
        return not [each for each in keys if b":staged_" in each or b":outcome_copy:" in each]

    await eventually(gone, what="the staged values and the copies to go")


async def started(stack, dispatcher, **options):
    raw = await stack.raw_client(tools=["read"], **options)
    call_id = await dispatcher.submit("s1", "read", key="once")
    return raw, call_id, await raw.take()


async def test_a_large_result_is_stored_as_any_other(stack, through_lua):
    dispatcher = await stack.dispatcher()
    await stack.client(tools={"read": lambda arguments, call: Result(LARGE, [FILE])})

    outcome = await dispatcher.call("s1", "read", key="once")

    assert (outcome.status, outcome.result, outcome.attachments) == ("succeeded", LARGE, (FILE,))
    assert outcome.receipt.started_ms <= outcome.receipt.ended_ms
    assert await dispatcher.call("s1", "read", key="once") == outcome
    key, redis = dispatcher.outcome_key(outcome.call_id), stack.redis()
    assert orjson.loads(await redis.blmove(key, key, 1, "LEFT", "LEFT"))["result"] == LARGE
    assert await redis.llen(key) == 1 and await redis.ttl(key) > 600
    assert through_lua["finish"] and too_large(through_lua) == {}
    await nothing_left(stack)


async def test_a_late_large_result_is_kept_once(stack, through_lua):
    dispatcher = await stack.dispatcher()
    raw, call_id, start = await started(stack, dispatcher)
    assert await raw.finish(start | {"claim": "not-the-claim-that-won"}, LARGE) == "stale_claim"
    await raw.send({"type": "interrupted", "call_id": call_id, "claim": start["claim"]})
    await raw.expect("ack")

    assert [await raw.finish(start, each) for each in (LARGE, LARGE | {"rows": []})] == ["late", "late"]

    assert (await dispatcher.wait(call_id)).status == "unknown"
    late = await dispatcher.late_result(call_id)
    assert (late.status, late.result) == ("succeeded", LARGE)
    [key] = await stack.redis().keys(f"{stack.namespace}:*:late:*")
    assert await stack.redis().ttl(key) > 600
    assert too_large(through_lua) == {}
    await nothing_left(stack)


async def test_a_call_that_ends_while_its_result_is_staged_keeps_it_as_late(stack, monkeypatch):
    dispatcher, reserve = await stack.dispatcher(), store_lua.reserve_staged
    raw, call_id, start = await started(stack, dispatcher)

    text = "x" * 2 * LARGE_VALUE_BYTES  # A connection is not read past a much longer one.

    async def interrupted_first(*inputs):
        await raw.send({"type": "interrupted", "call_id": call_id, "claim": start["claim"]})
        await dispatcher.wait(call_id)
        await reserve(*inputs)

    monkeypatch.setattr(store_lua, "reserve_staged", interrupted_first)
    await raw.send({"type": "result", "call_id": call_id, "claim": start["claim"], "result": text})

    assert (await eventually(lambda: dispatcher.late_result(call_id))).result == text
    assert (await dispatcher.wait(call_id)).status == "unknown"
    await nothing_left(stack)


@pytest.mark.parametrize("lost", ["the empty key", "the key", "its value"])
async def test_no_result_is_lost_with_what_was_staged(stack, monkeypatch, lost):
    dispatcher, command = await stack.dispatcher(), Store.command

    def losing(store, partition, name, *inputs):
        if name == "LSET" and lost == "the empty key":
            command(store, partition, "DEL", inputs[0])
        elif name == "LSET":
            name, inputs = ("DEL" if lost == "the key" else "EXISTS"), inputs[:1]
        return command(store, partition, name, *inputs)

    monkeypatch.setattr(Store, "command", losing)
    raw, call_id, start = await started(stack, dispatcher)

    assert await raw.finish(start, LARGE) == "accepted"
    assert (await dispatcher.wait(call_id)).result == LARGE


@pytest.mark.parametrize("step", ["reserve_staged", "LSET", "finish"])
async def test_no_large_result_is_lost_with_a_reply(stack, step):
    dispatcher, proxy = await stack.dispatcher(), await stack.proxy(stack.server)
    raw, call_id, start = await started(stack, dispatcher, gateway=await stack.gateway(redis_url=proxy.url))
    if step == "finish":
        dropped = proxy.drop_reply(running(step), reply=b"accepted")
    else:
        dropped = proxy.drop_reply(b"LSET" if step == "LSET" else running(step))

    assert await raw.finish(start, LARGE) in ("accepted", "duplicate")

    assert dropped.is_set() and (await dispatcher.wait(call_id)).result == LARGE
    assert await stack.redis().llen(dispatcher.outcome_key(call_id)) == 1
    await nothing_left(stack)


async def test_a_full_redis_takes_a_large_result(make_stack, own_redis):
    stack = await make_stack(own_redis())
    dispatcher = await stack.dispatcher()
    raw, call_id, start = await started(stack, dispatcher)
    await stack.redis().config_set("maxmemory", 1)

    assert await raw.finish(start, LARGE) == "accepted"
    assert (await dispatcher.wait(call_id)).result == LARGE


async def test_a_guarded_functions_large_result_waits_for_no_other_partition(stack, monkeypatch):
    dispatcher, reserve = await stack.dispatcher(), store_lua.reserve_staged
    partition_of, text = dispatcher._parts.store.layout.partition, "x" * 2 * LARGE_VALUE_BYTES
    assert partition_of("s1") != partition_of("s2")
    stalled, resumed = asyncio.Event(), asyncio.Event()

    async def stalling(store, partition, *inputs):
        if partition == partition_of("s1"):
            stalled.set()
            await resumed.wait()
        await reserve(store, partition, *inputs)

    @dispatcher.guarded()
    async def read() -> str:
        return text

    monkeypatch.setattr(store_lua, "reserve_staged", stalling)
    first = await dispatcher.submit("s1", "read")
    await stalled.wait()

    assert (await asyncio.wait_for(dispatcher.call("s2", "read"), PATIENCE)).result == text
    resumed.set()
    assert (await dispatcher.wait(first)).result == text


async def test_an_audited_result_is_whole(stack):
    stack.configure(audit_payloads=True)
    dispatcher = await stack.dispatcher()
    raw, call_id, start = await started(stack, dispatcher)

    await raw.finish(start, LARGE)

    [ended] = [each for each in (await dispatcher.events()).events if each.type == "call_ended"]
    assert orjson.loads(ended.result) == (await dispatcher.wait(call_id)).result == LARGE


async def test_base64_that_a_caller_could_not_read_fails_the_call(stack):
    dispatcher = await stack.dispatcher()
    raw, call_id, start = await started(stack, dispatcher)

    await raw.finish(start, attachments=[{"media_type": "text/plain", "data": "QUJD="}])

    assert (await dispatcher.wait(call_id)).reason == "result_not_encodable"


async def test_a_run_gets_a_large_result_after_its_outcome_has_gone(rig, stack, through_lua):
    Image.frombytes("RGB", (300, 300), Random(0).randbytes(270_000)).save(png := BytesIO(), "PNG")
    image = {"media_type": "image/png", "data": b64encode(png.getvalue()).decode()}
    raw = await stack.raw_client(tools=["read", "wait"])
    rig.model.respond = lambda request: (
        "Done." if "the end" in str(request.messages) else [call("read"), call("wait")]
    )
    await rig.worker()
    run_id = await rig.send()
    read, wait = [await raw.take(tool=each) for each in ("read", "wait")]

    await raw.finish(read, "x" * 200_000 + "the end", attachments=[image])
    assert await stack.redis().delete((await rig.dispatcher()).outcome_key(read["call_id"]))
    await raw.finish(wait)
    assert (await rig.ended(run_id)).state == "completed"

    told = str(rig.model.requests[-1].messages)
    assert "xxxthe end" in told and image["data"] in told
    page = await (await rig.dispatcher()).chat.messages("s1")
    assert [each.outcome.omitted for each in page.messages[1].parts if each.type == "tool"] == [True, False]
    await rig.ask("And now?")
    assert image["data"] in str(rig.model.requests[-1].messages)
    assert through_lua["take_run"] and too_large(through_lua) == {}
    await nothing_left(stack)


@pytest.mark.parametrize("maker", ["run", "script"])
async def test_erasing_a_session_removes_the_copies_of_its_open_work(rig, stack, script_worker, maker):
    dispatcher, raw = await rig.dispatcher(), await stack.raw_client(tools=["read", "wait"])
    if maker == "run":
        rig.model.respond = calling(call("read"), call("wait"))
        await rig.worker()
        await rig.send()
    else:
        await script_worker()
        await dispatcher.scripts.submit("s1", "await Promise.all([api.client.read({}), api.client.wait({})])")
    read, _ = [await raw.take(tool=each) for each in ("read", "wait")]
    await raw.finish(read, LARGE)
    assert await stack.redis().keys(f"{stack.namespace}:*:outcome_copy:*")

    await dispatcher.erase("s1")

    await nothing_left(stack)


async def test_a_copy_that_was_not_found_is_never_told_as_a_cancelled_call(rig, stack, monkeypatch):
    stack.configure(run_lease=1)
    raw, read_copy, missed = await stack.raw_client(tools=["read"]), Calls.outcome_copy, []

    async def missing_once(calls, partition, call_id):
        missed.append(call_id)
        return await read_copy(calls, partition, call_id) if len(missed) > 1 else None

    monkeypatch.setattr(Calls, "outcome_copy", missing_once)
    rig.model.respond = calling(call("read"))
    await rig.worker()
    run_id = await rig.send()
    await raw.finish(await raw.take(), "paid" + "x" * LARGE_VALUE_BYTES)

    assert (await rig.ended(run_id)).state == "completed"
    assert "paidxxx" in str(rig.model.requests[-1].results)
    await nothing_left(stack)


async def test_a_worker_that_stops_while_it_reads_a_history_hands_the_run_over(rig, stack, monkeypatch):
    stack.configure(run_lease=600)
    reading = asyncio.Event()

    async def never_read(*_):
        reading.set()
        await asyncio.Future()

    rig.model.respond = lambda request: "Done."
    with monkeypatch.context() as patch:
        patch.setattr(leases, "read_history", never_read)
        first = await rig.worker()
        run_id = await rig.send()
        await reading.wait()
        await first.__aexit__(None, None, None)
    await rig.worker()

    assert (await rig.ended(run_id)).state == "completed"


@pytest.mark.parametrize(("limit", "value"), [("_KEPT_BYTES", 5000), ("_KEPT_ENTRIES", 4)])
async def test_a_history_keeps_only_its_newest_runs(rig, stack, monkeypatch, limit, value):
    monkeypatch.setattr(history, limit, value)
    monkeypatch.setattr(history, "_PAGE", 3)
    rig.model.respond = lambda request: "Noted."
    await rig.worker()

    for letter in "abcde":
        await rig.ask(letter * 1500)

    told = str(rig.model.requests[-1].messages)
    assert [letter for letter in "abcde" if letter * 1500 in told] == list("cde")
    [key] = await stack.redis().keys(f"{stack.namespace}:*:history:*")
    assert await stack.redis().llen(key) in (6, 7)


async def test_a_script_gets_large_results_and_replays_many_small_ones_in_pages(
    stack, script_worker, through_lua
):
    dispatcher, raw = await stack.dispatcher(), await stack.raw_client(tools=["read"])
    sizes = [300_000, *[60_000] * 15]
    first = await script_worker()
    code = f"let n = 0; for (let i = 0; i <= {len(sizes)}; i++) n += (await api.client.read({{}})).length; return n"
    execution_id = await dispatcher.scripts.submit("s1", code)
    for size in sizes:
        await raw.finish(await raw.take(), "x" * size)
    last = await raw.take()
    await first.__aexit__(None, None, None)

    await script_worker()
    await raw.finish(last, "x")

    done = await dispatcher.scripts.wait("s1", execution_id)
    assert done.result == sum(sizes) + 1 and {each.status for each in done.calls} == {"succeeded"}
    assert through_lua.pop("write_execution") < sum(sizes) / 3 and too_large(through_lua) == {}
    await nothing_left(stack)


@pytest.mark.parametrize("retry_safe", [False, True])
async def test_large_arguments_are_written_and_read_one_at_a_time(stack, monkeypatch, retry_safe):
    dispatcher, tools = await stack.dispatcher(), [{"name": "echo", "retry_safe": retry_safe}]
    raw = await stack.raw_client(tools=tools)
    sizes, transfer = [], Allowances.transfer

    def noted(allowances, session, size):
        sizes.append(size)
        return transfer(allowances, session, size)

    monkeypatch.setattr(Allowances, "transfer", noted)
    await asyncio.gather(*(dispatcher.submit("s1", "echo", each) for each in ({}, LARGE, LARGE)))
    assert len(sizes) == 2

    if retry_safe:
        raw = await stack.raw_client(tools=tools, instance=raw.instance)
    starts = [await (raw.expect("start") if retry_safe else raw.take()) for _ in range(3)]

    assert [each["arguments"] for each in starts].count(LARGE) == 2
    assert len(sizes) >= 4 and min(sizes) > LARGE_VALUE_BYTES


async def test_a_session_has_one_transfer_at_a_time_and_owes_for_its_bytes():
    allowances, inside, order = Allowances(session_rate=1000), asyncio.Event(), []

    async def transfer(session):
        async with allowances.transfer(session, 1):
            order.append(session)
            inside.set()

    async with allowances.transfer("noisy", 2**30):
        tasks = [asyncio.create_task(transfer(each)) for each in ("noisy", "quiet")]
        await inside.wait()
        assert order == ["quiet"]
    assert allowances.excess("noisy") > 0 > allowances.excess("quiet")
    await asyncio.gather(*tasks)
