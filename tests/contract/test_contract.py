"""What every client promises on every transport."""

import asyncio
import base64
import itertools
import os

from tests.contract.conftest import LANGUAGES, TRANSPORTS
from tests.harness import eventually

VALUES = {
    "text": 'é 漢 😀 \u2028 \x85 \x00 \r\n\ndata: x\n\n "\\ud800"',
    "numbers": [0, -1, 0.1, 1e-300, 2**53 - 1],
    "empty": [None, "", [], {}, False],
    "__proto__": {"polluted": True},
}


async def test_values_files_and_failures_arrive_as_they_are(stack, start_device):
    dispatcher, _ = await stack.dispatcher(), await start_device(await stack.gateway())

    async def call(tool, arguments):
        return await dispatcher.call(stack.session, tool, arguments)

    assert (await call("echo", VALUES)).result == VALUES
    large = {"text": "😀é" * 150_000}
    assert (await call("echo", large)).result == large

    seed = os.urandom(1024)
    arguments = {"seed": base64.b64encode(seed).decode()}
    [image] = (await call("file", arguments | {"times": 2048})).attachments
    assert (image.media_type, image.name, image.data == seed * 2048) == ("image/png", "shot.png", True)

    for tool, given, reason in [
        ("file", arguments | {"times": 8192}, "result_too_large"),
        ("not_a_number", {}, "result_not_encodable"),
        ("fail", {}, "handler_error"),
    ]:
        outcome = await call(tool, given)
        assert (outcome.status, outcome.started, outcome.reason) == ("failed", "yes", reason)
    assert "the tool failed" in outcome.message

    assert (await call("withdraw", {})).status == "succeeded"

    async def echo_is_gone():
        return "echo" not in [tool.name for tool in await dispatcher.tools(stack.session)]

    await eventually(echo_is_gone)


async def test_many_calls_at_once_each_run_once(stack, start_device):
    dispatcher = await stack.dispatcher()
    for _ in range(2):
        await start_device(await stack.gateway())
    outcomes = await asyncio.gather(*(dispatcher.call(stack.session, "echo", {"n": n}) for n in range(300)))
    assert [outcome.result for outcome in outcomes] == [{"n": n} for n in range(300)]
    assert stack.effects() == 300


async def test_progress_reaches_the_caller_and_cancellation_the_handler(stack, start_device):
    dispatcher, _ = await stack.dispatcher(), await start_device(await stack.gateway())
    reports = asyncio.Queue()
    call = asyncio.create_task(
        dispatcher.call(stack.session, "gated", {}, key="k", on_progress=reports.put_nowait)
    )
    report = await reports.get()
    assert (report.progress, report.total, report.message) == (1, 2, "half way")
    await dispatcher.cancel(await dispatcher.submit(stack.session, "gated", {}, key="k"))
    outcome = await call
    assert (outcome.status, outcome.reason) == ("failed", "handler_cancelled")


async def test_the_user_approves_and_declines_on_the_device(stack, start_device):
    await stack.apply_policy("rules: [{tool: echo, decision: ask}]")
    dispatcher, device = await stack.dispatcher(), await start_device(await stack.gateway())
    assert (await dispatcher.call(stack.session, "echo", {"approve": False})).status == "declined"
    assert device.effects() == 0
    outcome = await dispatcher.call(stack.session, "echo", {"approve": True})
    assert (outcome.status, outcome.receipt.approver, device.effects()) == ("succeeded", stack.user, 1)


async def test_a_result_made_while_cut_off_arrives_through_another_gateway(stack, start_device):
    dispatcher = await stack.dispatcher()
    first, second = [await stack.proxy(await stack.gateway()) for _ in range(2)]
    second.refuse()
    device = await start_device(first, second)
    call_id = await dispatcher.submit(stack.session, "gated", {})
    await device.event("started")
    first.refuse()
    device.release()
    await device.event("ended")
    second.restore()
    assert (await dispatcher.wait(call_id)).result == device.name
    assert device.effects() == 1


async def test_a_lost_start_or_acknowledgement_repeats_nothing(stack, start_device):
    dispatcher, proxy = await stack.dispatcher(), await stack.proxy(await stack.gateway())
    device = await start_device(proxy)
    for count, frame in enumerate([b'"start"', b'"ack"'], 1):
        dropped = proxy.drop_reply(reply=frame)
        assert (await dispatcher.call(stack.session, "echo", {"n": count})).result == {"n": count}
        await dropped.wait()
        await device.event("connected", count=count + 1)
    assert (await dispatcher.call(stack.session, "echo", {})).status == "succeeded"
    assert device.effects() == 3


async def test_a_crash_is_unknown_and_only_a_retry_safe_call_runs_again(stack, start_device):
    stack.configure(lease=0.3)
    dispatcher, gateway = await stack.dispatcher(), await stack.gateway()
    doomed = await start_device(gateway)
    unsafe, safe = [await dispatcher.submit(stack.session, tool, {}) for tool in ("gated", "safe_gated")]
    await doomed.event("started", count=2)
    doomed.kill()
    heir = await start_device(gateway)
    heir.release()
    assert (await dispatcher.wait(unsafe)).status == "unknown"
    assert (await dispatcher.wait(safe)).result == heir.name
    assert (stack.effects(unsafe), stack.effects(safe)) == (1, 2)


async def test_a_token_is_renewed_on_the_open_connection(stack, launch_in):
    """Each client on each transport, side by side, since each must wait for a token to run out."""
    dispatcher, gateway = await stack.dispatcher(), await stack.gateway()

    async def start(language, transport):
        device = launch_in(language, [gateway], transport, stack.token(expires_in=5))

        def connected():
            device.give_token(stack.token(expires_in=5))  # Fresh, however long the process takes to start.
            return device.events("connected")

        [event] = await device.until(connected)
        device.give_token(stack.token())
        return device, await dispatcher.submit(stack.session, "gated", {}, client=event["client"])

    started = {each: await start(*each) for each in itertools.product(LANGUAGES, TRANSPORTS)}
    await asyncio.sleep(5.5)  # The first tokens must really run out.
    for kind, (device, call_id) in started.items():
        device.release()
        assert (await dispatcher.wait(call_id)).status == "succeeded", kind
        assert (device.effects(), len(device.events("connected"))) == (1, 1), kind


async def test_closing_reports_running_calls_and_lets_the_process_end(stack, start_device):
    dispatcher, device = await stack.dispatcher(), await start_device(await stack.gateway())
    call_id = await dispatcher.submit(stack.session, "gated", {})
    await device.event("started")
    assert await device.stop() == 0
    assert (await dispatcher.wait(call_id)).reason == "handler_cancelled"

    async def nobody_is_connected():
        return not await dispatcher.clients(stack.session)

    await eventually(nobody_is_connected)


async def test_a_bad_token_is_refused_with_the_cause(stack, launch, transport):
    dispatcher = await stack.dispatcher()
    device = launch([await stack.gateway()], transport, token=stack.token()[:-4] + "AAAA")
    assert "token" in (await device.event("error"))["message"]
    assert await dispatcher.clients(stack.session) == []
