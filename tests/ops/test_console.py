"""The console, in Chromium."""

import asyncio

import pytest

from tests.calls.tools import echo
from tests.harness import PATIENCE
from tests.ops.scene import POLICY, Troubles, ops_token

expect = pytest.importorskip("playwright.async_api").expect

MARKUP = "<img src=x onerror=alert(1)>\u202egpj"


async def sign_in(context, gateway, token):
    page = await context.new_page()
    await page.goto(f"{gateway.url}/console")
    await page.get_by_label("Token").fill(token)
    await page.get_by_role("button", name="Open the console").click()
    return page


def row(page, call_id):
    return page.locator(f'tr[data-id="{call_id}"]')


async def test_it_explains_each_trouble_at_a_glance_and_lets_an_operator_act(
    stack, context, accessibility_faults
):
    await stack.apply_policy(POLICY)
    made = await Troubles().make(stack, payee=MARKUP)
    page = await sign_in(context, stack.gateways[0], ops_token(stack, "ops:read ops:write approve"))
    for call_id, text in {
        made.no_client: "No client is connected to this session.",
        made.awaiting: "Waits for a person to approve it. Rule payments asks.",
        made.denied: "Rule no-deleting forbids it.",
        made.unknown: "restarted before it reported a result. It may have run.",
    }.items():
        await expect(row(page, call_id)).to_contain_text(text)
    await expect(page.locator("#denials")).to_contain_text("delete_account · no-deleting")

    await row(page, made.awaiting).click()
    await expect(page.locator("#detail pre")).to_contain_text("<img src=x onerror=alert(1)>U+202Egpj")
    assert await page.locator("main img").count() == 0
    assert await accessibility_faults(page) == []
    await page.get_by_role("button", name="Approve").click()
    assert (await asyncio.wait_for(made.dispatcher.wait(made.awaiting), PATIENCE)).receipt.approver == "olga"
    assert made.paid == [{"to": MARKUP, "amount": 120}]
    await expect(page.locator("#detail")).to_contain_text("Receipt")

    await page.get_by_label("Search calls").fill("get_loc")
    await expect(page.locator("#calls tr")).to_have_count(1)
    await row(page, made.no_client).click()
    await page.get_by_role("button", name="Cancel the call").click()
    await expect(row(page, made.no_client)).to_contain_text("By olga.")

    for tab, text in {"Policy": "no-deleting", "Processes": "connected", "Sessions": "pay_invoice"}.items():
        await page.get_by_role("link", name=tab).click()
        await expect(page.locator(f"#view-{tab.lower()}")).to_contain_text(text)
    page.on("dialog", lambda dialog: dialog.accept())
    await page.locator("#sessions section", has_text="laptop").get_by_role("button", name="Erase").click()
    await expect(page.locator("#sessions")).not_to_contain_text("laptop")


async def test_a_reader_gets_no_buttons_and_another_token_gets_no_data(stack, context):
    await stack.apply_policy(POLICY)
    await Troubles().make(stack)
    page = await sign_in(context, stack.gateways[0], stack.token())
    await expect(page.get_by_role("alert")).to_contain_text("lacks the scope `ops:read`")

    page = await sign_in(context, stack.gateways[0], ops_token(stack))
    await page.get_by_role("link", name="Approvals").click()
    await expect(page.locator("#view-approvals")).to_contain_text("Acme Ltd")
    assert await page.locator("#view-approvals button").count() == 0


async def test_a_flood_of_calls_is_counted_exactly_and_hides_no_failure(stack, context):
    await stack.apply_policy(POLICY)
    gateway = await stack.gateway(session_frames=1e6, gateway_frames=1e6)
    await stack.client(tools={"echo": {"handler": echo, "retry_safe": True}, "delete": echo})
    dispatcher, page = await stack.dispatcher(), await sign_in(context, gateway, ops_token(stack))
    denied = await dispatcher.submit("s1", "delete")
    await expect(row(page, denied)).to_be_visible()
    for _ in range(12):
        await asyncio.gather(*(dispatcher.call("s1", "echo") for _ in range(500)))

    await expect(page.locator("#outcomes")).to_contain_text("succeeded6,000")
    await expect(page.locator("#calls tr")).to_have_count(100)
    await page.get_by_label("State").select_option("trouble")
    await expect(page.locator("#calls tr")).to_have_count(1)
    await expect(row(page, denied)).to_be_visible()
