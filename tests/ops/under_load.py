"""Measures the console and a rolling restart under load, on compose.yaml's topology as plain processes.

python -m tests.ops.under_load [--rate 1100] [--seconds 60] [--screenshot docs/images/console.png]
"""

import argparse
import asyncio
import contextlib
import io
import itertools
import shutil
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import uvloop
from playwright.async_api import async_playwright, expect

from tests.harness import Stack
from tests.ops.scene import POLICY, Troubles, ops_token, row, sign_in
from tests.ops.topology import GATEWAYS, WORKERS, Topology

SESSIONS = ("chloe", "dev", "emre", "fatima", "goran", "hana", "ivan", "jun")
MOST_OPEN = 1000
TICK = 0.05


class Load:
    """Calls at a steady rate. One in ten is not retry-safe."""

    def __init__(self):
        self.outcomes, self.effects, self.unsafe = Counter(), Counter(), []
        self.stop = asyncio.Event()

    async def connect(self, stack, topology):
        async def read_page(arguments, call):
            return "A page."

        async def save_draft(arguments, call):
            self.effects[call.id] += 1

        tools = {"read_page": {"handler": read_page, "retry_safe": True}, "save_draft": save_draft}
        for session in SESSIONS:
            token = stack.token(session=session, user=session)
            await stack.client(topology, tools=tools, token=token, client_id="browser")
        self._dispatcher = await stack.dispatcher()

    async def run(self, rate):
        room, numbers, due = asyncio.Semaphore(MOST_OPEN), itertools.count(), time.monotonic()

        async def call(number):
            tool = "read_page" if number % 10 else "save_draft"
            outcome = await self._dispatcher.call(SESSIONS[number // 10 % len(SESSIONS)], tool)
            self.outcomes[outcome.status.value] += 1
            if tool == "save_draft":
                self.unsafe.append(outcome.call_id)
            room.release()

        async with asyncio.TaskGroup() as calls:
            while not self.stop.is_set():
                for _ in range(round(rate * TICK)):
                    await room.acquire()
                    calls.create_task(call(next(numbers)))
                due = max(due + TICK, time.monotonic() - 1)
                await asyncio.sleep(due - time.monotonic())


async def events_so_far(redis, dispatcher):
    return sum([await redis.xlen(each) for each in dispatcher.event_streams()])


async def watch(stack, dispatcher, page, seconds):
    """How long a denial takes to be on the page, again and again."""
    redis, delays = stack.redis(), []
    before, began = await events_so_far(redis, dispatcher), time.monotonic()
    while time.monotonic() - began < seconds:
        sent = time.monotonic()
        call_id = await dispatcher.submit("ana", "delete_account")
        await page.wait_for_function(
            "id => document.querySelector(`[data-id=${id}]`)", arg=call_id, polling=50
        )
        delays.append(time.monotonic() - sent)
        await asyncio.sleep(len(delays) % 10 / 10)  # out of step with the page's own rhythm
    rate = (await events_so_far(redis, dispatcher) - before) / (time.monotonic() - began)
    median, most = statistics.median(delays), max(delays)
    print(
        f"{rate:,.0f} events/s. {len(delays)} denials were shown in {median:.2f} s (median), {most:.2f} s (most)."
    )


async def measure(stack, context, options):
    topology, load = await Topology(stack, FARCALL_MODEL="test").up(shutil.which("nginx")), Load()
    await stack.apply_policy(POLICY)
    await load.connect(stack, topology)
    made = await Troubles().make(stack, topology)
    running = asyncio.create_task(load.run(options.rate))
    await asyncio.sleep(10)  # The console opens on a trail in which the troubles are already buried.
    page = await sign_in(context, topology, ops_token(stack, "ops:read ops:write approve"))
    await made.are_in_sight(page)
    await watch(stack, made.dispatcher, page, options.seconds)
    if options.screenshot:
        await row(page, made.awaiting).click()
        await expect(page.get_by_role("button", name="Approve")).to_be_visible()
        await page.screenshot(path=options.screenshot, animations="disabled")

    before, began = load.outcomes.total(), time.monotonic()
    for name in (*GATEWAYS, *WORKERS):
        await topology.restart(name)
    took = time.monotonic() - began
    print(f"The rolling restart took {took:.0f} s, in which {load.outcomes.total() - before:,} calls ended.")
    load.stop.set()
    await running
    await expect(page.locator("#connection")).to_have_text("Live")
    print(f"Outcomes of all: {dict(load.outcomes)}.")
    assert load.outcomes.keys() == {"succeeded"}
    assert load.effects == dict.fromkeys(load.unsafe, 1)


async def main(options):
    expect.set_options(timeout=30_000)
    with tempfile.TemporaryDirectory() as directory:
        stack, logs = Stack(SimpleNamespace(url=None), Path(directory)), sys.stderr
        async with async_playwright() as driver:
            browser = await driver.chromium.launch(executable_path=shutil.which("chromium"))
            try:
                await measure(
                    stack, await browser.new_context(viewport={"width": 1360, "height": 820}), options
                )
                logs = io.StringIO()  # Closing prints them, which would bury the figures.
            finally:
                await browser.close()
                with contextlib.redirect_stdout(logs):
                    await stack.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=int, default=1100, help="calls a second")
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--screenshot", help="where to save one")
    uvloop.run(main(parser.parse_args()))
