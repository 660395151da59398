"""No session takes all of a pool's threads, and none of its work takes the event loop's own."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from farcall.adapters._bridge import Bridge
from farcall.backend import Backend
from farcall.base.allowance import Allowances
from farcall.base.cache import Cache
from farcall.schemas import compiling
from farcall_common.fair_threads import FairThreads
from tests.calls.tools import echo
from tests.harness import PATIENCE, eventually


@pytest.fixture
def release():
    event = threading.Event()
    yield event
    event.set()


async def test_a_sessions_slow_guarded_functions_hold_up_no_other_session_and_no_connection(stack, release):
    dispatcher, entered = await stack.dispatcher(), []

    @dispatcher.guarded()
    def work(slow: bool) -> None:
        if slow:
            entered.append(1)
            release.wait()

    slow = [await dispatcher.submit("s1", "work", {"slow": True}) for _ in range(150)]
    await eventually(lambda: len(entered) >= 16)
    try:
        async with asyncio.timeout(PATIENCE):
            await asyncio.to_thread(int)
            await stack.client(tools={"echo": echo})
            assert (await work("s2", {"slow": False})).status == "succeeded"
        assert len(entered) == 16
    finally:
        release.set()
    assert {(await dispatcher.wait(each)).status for each in slow} == {"succeeded"}


async def test_costly_schemas_that_have_left_the_cache_are_compiled_off_the_event_loop(stack, monkeypatch):
    schemas = {
        "input_schema": {"required": ["a"], "description": "x" * 5000},
        "output_schema": {"required": ["b"], "propertyNames": {"pattern": "^b$"}},
    }
    raw, dispatcher = await stack.raw_client(tools=[{"name": "wide"} | schemas]), await stack.dispatcher()
    threads, schema = [], compiling.Schema
    monkeypatch.setattr(
        compiling, "Schema", lambda *text: threads.append(threading.get_ident()) or schema(*text)
    )

    monkeypatch.setattr(compiling, "_PATTERN_SECONDS", -1)  # The limit is only for a new schema.
    monkeypatch.setattr(compiling, "_cache", Cache(2**20))
    assert (await dispatcher.call("s1", "wide")).reason == "arguments_off_schema"
    call_id = await dispatcher.submit("s1", "wide", {"a": 1})
    names = {"call_id": call_id, "claim": "c" * 32}
    await raw.send({"type": "claim"} | names)
    await raw.expect("start")
    monkeypatch.setattr(compiling, "_cache", Cache(2**20))
    await raw.send({"type": "result", "result": {}} | names)
    assert (await dispatcher.wait(call_id)).reason == "result_off_schema"
    assert len(threads) == 3 and threading.get_ident() not in threads


async def test_checks_and_discovery_go_on_while_the_host_has_filled_the_event_loops_pool(stack, release):
    dispatcher, loop = await stack.dispatcher(), asyncio.get_running_loop()
    await stack.gateway()
    loop.set_default_executor(ThreadPoolExecutor(1))
    loop.run_in_executor(None, release.wait)
    try:
        async with asyncio.timeout(PATIENCE):
            await stack.raw_client(tools=[{"name": "wide", "input_schema": {"description": "x" * 20_000}}])
            assert await dispatcher.scripts.search("s1", "wide")
            assert await dispatcher.scripts.explore("s1")
            assert await dispatcher.scripts.declarations("s1")
            assert await Bridge(dispatcher, {}).definitions("s1")
    finally:
        loop.set_default_executor(
            ThreadPoolExecutor(thread_name_prefix="asyncio")
        )  # Later tests share the loop.
        release.set()


async def test_a_session_that_abandons_its_checks_still_has_only_one_thread(release):
    allowances, entered = Allowances(), []

    def slow():
        entered.append(1)
        release.wait(PATIENCE)

    for _ in range(3):
        checking = asyncio.create_task(allowances.aside("s1", slow))
        await eventually(lambda: entered)
        assert await allowances.aside("s2", int) == 0
        checking.cancel()
        await asyncio.wait([checking])

    release.set()
    await allowances.aside("s1", int)
    assert len(entered) == 1


async def test_owners_that_wait_for_a_thread_take_turns_and_are_then_forgotten(release):
    threads, order = FairThreads(1, 1, "test"), []
    threads.submit("a", release.wait)
    jobs = [threads.submit(owner, order.append, owner) for owner in "aaabbc"]

    release.set()
    await asyncio.gather(*map(asyncio.wrap_future, jobs))

    assert "".join(order) == "bcabaa"
    await eventually(lambda: not (threads._jobs or threads._turns))


def test_closing_cancels_the_jobs_that_have_not_started(release):
    threads = FairThreads(1, 1, "test")
    threads.submit("a", release.wait)
    waiting = [threads.submit(owner, int) for owner in "ab"]

    threads.close()

    assert all(each.cancelled() for each in waiting)


async def test_rewriting_a_tenants_schemas_is_charged_to_that_tenants_session(stack, monkeypatch):
    await stack.client(tools={"echo": echo}, tenant="acme")
    dispatcher, charged = await stack.dispatcher(), []
    acme, allowances = dispatcher.tenant("acme"), dispatcher._parts.store.allowances
    tools = await acme.tools("s1")
    monkeypatch.setattr(allowances, "charge_time", lambda session, work: charged.append(session))
    for each in (acme, dispatcher):
        assert await Bridge(each, {}).portable("s1", tools)
    assert charged == [Backend(acme).stored_name("s1"), "s1"] and charged[0] != "s1"
