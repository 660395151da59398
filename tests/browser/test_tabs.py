"""Several tabs of one browser: cloned, frozen, focused, and more of them than HTTP/1.1 has connections."""

import asyncio

from tests.harness import eventually


async def test_a_cloned_tab_shares_no_call_with_its_twin(stack, site, transport):
    dispatcher = await stack.dispatcher()
    first = await site.open(await site.gateway(), transport)
    other = await site.open(await site.gateway(), transport)
    first_id = await first.evaluate("client.id")
    running = await dispatcher.submit(stack.session, "gated", {}, client=first_id)
    await site.event("effect")

    twin = await site.clone(first)
    assert running in await twin.evaluate("Object.keys(sessionStorage).join()")
    ids = [await page.evaluate("client.id") for page in (first, twin, other)]
    assert len(set(ids)) == 3

    aims = [[*ids, None][n % 4] for n in range(200)]
    outcomes = await asyncio.gather(
        *(dispatcher.call(stack.session, "effect", {}, client=aim) for aim in aims)
    )
    assert all(outcome.result in ([aim] if aim else ids) for aim, outcome in zip(aims, outcomes, strict=True))
    assert all(site.effects(callId=outcome.call_id) == 1 for outcome in outcomes)

    await first.evaluate("release()")
    assert (await dispatcher.wait(running)).result == first_id
    assert site.effects() == 201


async def test_a_frozen_tab_keeps_its_call_and_catches_up(stack, site, transport):
    stack.configure(offer_timeout=0.3)
    dispatcher, gateway = await stack.dispatcher(), await site.gateway()
    other, frozen = await site.open(gateway, transport), await site.open(gateway, transport)
    other_id, frozen_id = [await page.evaluate("client.id") for page in (other, frozen)]
    await other.evaluate("release()")
    call_id = await dispatcher.submit(stack.session, "gated", {})
    assert (await site.event("effect"))["client"] == frozen_id

    # Playwright keeps its pages visible, so Chromium will not freeze them. The debugger stops one as fully.
    tools = await site.context.new_cdp_session(frozen)
    await tools.send("Debugger.enable")
    paused = asyncio.Event()
    tools.on("Debugger.paused", lambda _: paused.set())
    await frozen.evaluate("void setTimeout(() => { debugger; release(); })")
    await paused.wait()
    aimed = await dispatcher.submit(stack.session, "effect", {}, client=frozen_id)
    assert (await dispatcher.call(stack.session, "effect", {})).result == other_id

    await tools.send("Debugger.resume")
    assert [(await dispatcher.wait(each)).result for each in (call_id, aimed)] == [frozen_id, frozen_id]
    assert site.effects() == 3


async def test_eight_tabs_all_work_over_http_1_1(stack, site, transport):
    dispatcher, gateway = await stack.dispatcher(), await site.gateway()
    pages = [await site.open(gateway, transport) for _ in range(8)]
    ids = [await page.evaluate("client.id") for page in pages]
    outcomes = await asyncio.gather(
        *(dispatcher.call(stack.session, "effect", {}, client=tab) for tab in ids * 3)
    )
    assert [outcome.result for outcome in outcomes] == ids * 3
    assert (site.effects(), site.found("error")) == (24, [])


async def test_calls_follow_the_focus_and_policy_the_page(stack, site):
    await stack.apply_policy("""rules: [{tool: effect, when: 'client.page == "/app"', decision: allow}]""")
    dispatcher, gateway = await stack.dispatcher(), await site.gateway()
    first, second = await site.open(gateway), await site.open(gateway)
    assert (await dispatcher.call(stack.session, "effect", {})).result == await second.evaluate("client.id")

    await first.evaluate("dispatchEvent(new Event('focus')); client.consents()")  # Answered in order.
    assert (await dispatcher.call(stack.session, "effect", {})).result == await first.evaluate("client.id")

    await second.close()
    await first.evaluate("history.pushState(null, '', '/billing'); client.setContext({ module: 'cards' })")

    async def moved():
        contexts = [client.context for client in await dispatcher.clients(stack.session)]
        return contexts == [{"page": "/billing", "module": "cards"}]

    await eventually(moved)
    assert (await dispatcher.call(stack.session, "effect", {})).status == "denied"
    await first.evaluate("history.pushState(null, '', '/app'); client.consents()")
    assert (await dispatcher.call(stack.session, "effect", {})).status == "succeeded"
