"""Several clients in one session."""

import asyncio
from collections import Counter

from tests.calls.tools import departed, ending


async def test_three_clients_on_two_gateways_run_two_hundred_calls_once_each(stack):
    stack.configure(offer_timeout=0.001)  # Every sweep passes a waiting call on, so that claims do race.
    first, second = await asyncio.gather(stack.gateway_process(), stack.gateway_process())
    tab = await stack.client_process(first, client_id="tab")
    clone, other = await asyncio.gather(
        stack.client_process(second, client_id="tab"), stack.client_process(first, client_id="other")
    )
    devices, dispatcher = [tab, clone, other], await stack.dispatcher()
    assert tab.id == "tab" != clone.id

    for device in devices:
        device.pause()
    ids = await asyncio.gather(*(dispatcher.submit("s1", "effect", {"n": n}) for n in range(200)))
    witness = await stack.raw_client(second, tools=["effect"], focused=False)
    for call_id in ids:  # The last in line hears of a call only after each of the others has.
        await witness.expect("offer", call_id=call_id)
    await witness.close()
    for device in devices:
        device.resume()

    outcomes = await asyncio.gather(*map(dispatcher.wait, ids))
    assert [each.result["arguments"] for each in outcomes] == [{"n": n} for n in range(200)]
    for device in devices:
        aimed = await dispatcher.call("s1", "echo", client=device.id)
        assert device.effects(aimed.call_id) == stack.effects(aimed.call_id) == 1
    runs = Counter(each["call_id"] for device in devices for each in device.events("started", tool="effect"))
    assert runs == dict.fromkeys(ids, 1)


async def test_the_offer_goes_to_the_client_in_focus_and_then_to_the_next(any_stack):
    any_stack.configure(offer_timeout=60)
    older, newer = await any_stack.raw_client(tools=["pay"]), await any_stack.raw_client(tools=["pay"])
    dispatcher = await any_stack.dispatcher()
    await newer.expect("offer", call_id=await dispatcher.submit("s1", "pay"))
    await older.send({"type": "focus"}, {"type": "declare", "id": 1})
    await older.expect("declared")
    await older.expect("offer", call_id=await dispatcher.submit("s1", "pay"))
    assert older.unread == newer.unread == []

    impatient = await any_stack.dispatcher(settings={"offer_timeout": 0.05})
    call_id = await impatient.submit("s1", "pay")

    await older.expect("offer", call_id=call_id)
    await newer.take(call_id=call_id)
    assert (await older.claim(call_id))["reason"] == "taken"


async def test_a_call_aimed_at_one_client_cannot_be_claimed_by_another(any_stack):
    wanted, other = (
        await any_stack.raw_client(tools=["pay"], client="wanted"),
        await any_stack.raw_client(tools=["pay"]),
    )
    dispatcher = await any_stack.dispatcher()
    call_id = await dispatcher.submit("s1", "pay", client="wanted")

    assert (await other.claim(call_id))["reason"] == "not_eligible"
    assert (await wanted.take())["call_id"] == call_id
    assert (await dispatcher.call("s1", "pay", client="nobody")).reason == "unknown_tool"


async def test_a_cloned_tab_can_neither_share_a_claim_nor_interrupt_it(any_stack):
    tab, dispatcher = await any_stack.raw_client(tools=["pay"], client="tab"), await any_stack.dispatcher()
    call_id = await dispatcher.submit("s1", "pay")
    start = await tab.take()
    clone = await any_stack.raw_client(tools=["pay"], client="tab")

    assert (await clone.claim(call_id, start["claim"]))["reason"] == "taken"
    await clone.send({"type": "interrupted", "call_id": call_id, "claim": start["claim"]})
    assert (await clone.expect("ack"))["verdict"] == "held"
    assert await clone.finish(start | {"claim": "invented-by-the-clone"}, "forged") == "stale_claim"

    await tab.finish(start, "paid")
    assert (await dispatcher.wait(call_id)).result == "paid"


async def test_a_reloaded_tab_keeps_its_id_and_ends_its_interrupted_call_at_once(any_stack):
    any_stack.configure(lease=600)
    tab, dispatcher = await any_stack.raw_client(tools=["pay"], client="tab"), await any_stack.dispatcher()
    call_id = await dispatcher.submit("s1", "pay", run_timeout=600)
    start = await tab.take()
    await tab.close()
    await departed(dispatcher)

    stranger = await any_stack.raw_client(client="tab", token=any_stack.token(user="bob"))
    reloaded = await any_stack.raw_client(tools=["pay"], client="tab")
    await reloaded.send({"type": "interrupted", "call_id": call_id, "claim": start["claim"]})

    assert reloaded.welcome["client"] == "tab" != stranger.welcome["client"]
    assert ending(await dispatcher.wait(call_id)) == ("unknown", "maybe", "interrupted")


async def test_a_clients_newer_connection_replaces_its_older_one(any_stack):
    old = await any_stack.raw_client(tools=["pay"])
    new = await any_stack.raw_client(await any_stack.gateway(), tools=["pay"], instance=old.instance)

    assert (await old.expect("goodbye"))["code"] == "replaced"
    await old.closed()

    dispatcher = await any_stack.dispatcher()
    await new.take(call_id=await dispatcher.submit("s1", "pay"))
