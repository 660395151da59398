"""examples/web_app, in Chromium."""

import sys

import pytest

from tests.browser.conftest import context  # noqa: F401
from tests.harness import eventually, free_port
from tests.harness.gateways import answers
from tests.harness.processes import ROOT

expect = pytest.importorskip("playwright.async_api").expect


@pytest.fixture
async def url(cli, stack):
    await stack.apply_policy((ROOT / "examples/web_app/policy.yaml").read_text())
    del cli.env["FARCALL_SECRET"]
    port = free_port()
    uvicorn = ("-m", "uvicorn", "--app-dir", ROOT, "examples.web_app.app:app", "--port", port)
    await cli.spawn(sys.executable, *uvicorn, APP_PASSWORD="opensesame").prints("Uvicorn running")
    await eventually(lambda: answers(f"http://127.0.0.1:{port}/farcall/readyz"))
    return f"http://127.0.0.1:{port}"


async def log_in(tab, user, password="opensesame"):
    await tab.get_by_label("User").fill(user)
    await tab.get_by_label("Password").fill(password)
    await tab.get_by_role("button", name="Log in").click()


async def say(tab, text):
    await tab.get_by_text("is connected.").wait_for()
    await tab.get_by_label("Message").fill(text)
    await tab.get_by_role("button", name="Send").click()


async def test_an_approval_survives_a_reload_and_a_logout_reaches_every_tab(url, context):  # noqa: F811
    first, second = await context.new_page(), await context.new_page()
    await first.goto(url)
    await log_in(first, "ana", "wrong")
    await first.get_by_text("Wrong user or password.").wait_for()
    await log_in(first, "ana")
    for text in ("add milk", "add eggs", "delete milk"):
        await say(first, text)
    await first.get_by_text("assistant wants to run").first.wait_for()

    await first.reload()
    await first.get_by_role("button", name="Approve").wait_for()
    await second.goto(url)
    await second.get_by_role("button", name="Approve").click()
    for tab in (first, second):
        await tab.get_by_text('assistant: ["eggs"]').wait_for()
        await expect(tab.locator("#todos li")).to_have_text(["eggs"])

    await first.get_by_role("button", name="Log out").click()
    await second.get_by_role("button", name="Log in").wait_for()
    await log_in(first, "bo")
    await say(first, "list")
    await expect(first.locator("#messages p")).to_have_text(["user: list", "assistant: []"])
