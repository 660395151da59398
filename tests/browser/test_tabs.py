"""Several tabs of one browser: a clone and its twin, and the one in focus."""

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
