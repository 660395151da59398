"""Progress, cancellation, hooks and closing, through a real gateway."""

import asyncio
import logging
import threading

from farcall_client import Call
from tests.harness import PATIENCE, eventually


async def started(stack, dispatcher, client, handler):
    """Submit a call to this handler. Returns its `Call` once it runs."""
    calls = []

    def note(arguments, call):
        calls.append(call)
        return handler(call)

    client.add_tool("tool", note)
    await client.synced()
    await dispatcher.submit(stack.session, "tool", {})
    return (await eventually(lambda: calls))[0]


async def test_progress_from_a_thread_reaches_the_caller(stack):
    dispatcher, client = await stack.dispatcher(), await stack.client()
    reports, heard = [], threading.Event()

    @client.tool
    def copy(call: Call) -> bool:
        call.progress(1, 4, "Copying")
        return heard.wait(PATIENCE)

    def on_progress(report):
        reports.append((report.progress, report.total, report.message))
        heard.set()

    await client.synced()
    assert (await dispatcher.call(stack.session, "copy", {}, on_progress=on_progress)).result is True
    assert reports == [(1, 4, "Copying")]


async def test_an_async_handler_stops_on_cancellation(stack):
    dispatcher, client = await stack.dispatcher(), await stack.client()
    call = await started(stack, dispatcher, client, lambda call: asyncio.Event().wait())
    await dispatcher.cancel(call.id)
    outcome = await dispatcher.wait(call.id)
    assert (outcome.status, outcome.started, outcome.reason) == ("failed", "yes", "handler_cancelled")


async def test_a_sync_handler_stops_on_cancellation_when_it_chooses_to(stack):
    def handler(call):
        call.wait_cancelled(PATIENCE)
        call.raise_if_cancelled()

    dispatcher, client = await stack.dispatcher(), await stack.client()
    call = await started(stack, dispatcher, client, handler)
    await dispatcher.cancel(call.id)
    assert (await dispatcher.wait(call.id)).reason == "handler_cancelled"


async def test_a_handler_that_ignores_cancellation_and_returns_has_succeeded(stack):
    stack.configure(cancel_grace=PATIENCE)
    dispatcher, device = await stack.dispatcher(), await stack.client_process()
    call_id = await dispatcher.submit(stack.session, "stubborn", {})
    await device.event("started")
    await dispatcher.cancel(call_id)
    await device.event("cancelled")
    device.release()
    assert (await dispatcher.wait(call_id)).status == "succeeded"


async def test_a_thread_that_still_runs_is_never_reported_as_stopped(stack):
    stack.configure(cancel_grace=0.5)
    dispatcher, client, gate = (
        await stack.dispatcher(),
        await stack.client(close_timeout=0),
        threading.Event(),
    )
    call = await started(stack, dispatcher, client, lambda call: gate.wait(PATIENCE))
    await dispatcher.cancel(call.id)
    await eventually(lambda: call.cancelled)
    await client.close()
    outcome = await dispatcher.wait(call.id)
    gate.set()
    assert (outcome.status, outcome.started) == ("unknown", "maybe")


async def test_a_call_cancelled_while_it_waits_for_a_thread_never_runs(stack):
    dispatcher, gate, runs, calls = await stack.dispatcher(), threading.Event(), [], []
    client = await stack.client(max_threads=1, on_call_started=calls.append)
    first = await started(stack, dispatcher, client, lambda call: runs.append(call.id) or gate.wait(PATIENCE))
    second = await dispatcher.submit(stack.session, "tool", {})
    await eventually(lambda: len(calls) == 2)
    await dispatcher.cancel(second)
    assert (await dispatcher.wait(second)).reason == "handler_cancelled"
    gate.set()
    assert (await dispatcher.wait(first.id)).status == "succeeded"
    assert runs == [first.id]


async def test_a_clean_exit_cancels_handlers_and_delivers_how_they_ended(stack):
    dispatcher, device = await stack.dispatcher(), await stack.client_process(close_timeout=PATIENCE)
    call_id = await dispatcher.submit(stack.session, "gated", {})
    await device.event("started")
    assert await device.stop() == 0
    assert (await dispatcher.wait(call_id)).reason == "handler_cancelled"
    assert device.output == ""


async def test_hooks_tell_the_story_and_one_that_raises_harms_nothing(stack):
    def broken(*arguments):
        raise RuntimeError

    async def broken_later(*arguments):
        raise RuntimeError

    async def divide(arguments, call):
        return 1 / arguments["by"]

    dispatcher, story = await stack.dispatcher(), []
    client = await stack.client(tools={"divide": divide}, connect=False)
    for register in client.on_connected, client.on_disconnected, client.on_call_started, client.on_call_ended:
        register(broken)
        register(broken_later)
    client.on_connected(lambda: story.append("connected"))
    client.on_call_started(lambda call: story.append(call.tool))
    client.on_call_ended(lambda call, error: story.append(error and type(error)))
    client.on_disconnected(lambda error: story.append(error.code))
    async with client:
        assert (await dispatcher.call(stack.session, "divide", {"by": 2})).result == 0.5
        assert (await dispatcher.call(stack.session, "divide", {"by": 0})).status == "failed"
    assert story == ["connected", "divide", None, "divide", ZeroDivisionError, "closed"]


async def test_the_log_holds_no_arguments_results_or_tokens(stack, caplog):
    async def fail(arguments, call):
        raise ValueError(arguments)

    caplog.set_level(logging.DEBUG)
    dispatcher, token = await stack.dispatcher(), stack.token()
    client = await stack.client(tools={"fail": fail, "echo": lambda arguments, call: arguments}, token=token)
    client.on_call_started(lambda call: int("hunter2"))
    for tool in "echo", "fail":
        await dispatcher.call(stack.session, tool, {"password": "hunter2"})
    log = "\n".join(each.getMessage() for each in caplog.records if each.name.startswith("farcall_client"))
    assert "handler_failed" in log
    assert "hunter2" not in log
    assert token not in log
    assert not any(each.name == "websockets.client" for each in caplog.records)
