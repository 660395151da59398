"""However many calls a run or a script has, one Lua script ends only a few of them, and none of the rest starts."""

import asyncio
from contextlib import suppress

import pytest

from farcall import Policy
from farcall.backend import Backend
from farcall.backend.work import Ending, Fenced, Script
from farcall.maintenance.sweeper import Sweeper
from farcall.runs.lua import cancel_run
from tests.harness import eventually

CALLS, MOST_AT_ONCE = 90, 60
POLICY = "rules: [{tool: echo, decision: allow}, {tool: pay, decision: ask}]"


@pytest.fixture
def sweeping(monkeypatch):
    """Nothing is swept until it is set."""
    allowed, sweep = asyncio.Event(), Sweeper.sweep

    async def held_back(*arguments):
        if allowed.is_set():
            await sweep(*arguments)

    monkeypatch.setattr(Sweeper, "sweep", held_back)
    return allowed


class Rig:
    @classmethod
    async def open(cls, stack):
        """A run with an open step, and a client that claims nothing by itself."""
        self = cls()
        stack.configure(partitions=1)
        stack.default_policy = None  # The process that applied it would keep the sweeper's lease for a while.
        self.dispatcher = await stack.dispatcher()
        await self.dispatcher.apply_policy(Policy.parse(POLICY))
        self.client = await stack.raw_client(tools=["echo", "pay"], token=stack.token(user="ana"))
        self.runs = Backend(self.dispatcher).run_leases(["default"], lambda partition: None)
        self.scripts = Backend(self.dispatcher).execution_leases(lambda partition: None)
        await self.scripts.enlist(0)
        await self.dispatcher.chat.send("s1", "Go.", user="ana")
        self.run = await self.runs.take(*await self.runs.drain(0, 1))
        await self.run.open_step(b"{}", b"[]")
        return self

    async def calls(self, count, tool="echo"):
        return await asyncio.gather(*(self.run.submit(str(n), tool, {}) for n in range(count)))

    async def script(self, count, tool="echo", slot="0"):
        """One of the run's, and the ids of its calls."""
        script = Script(session="s1", code="", caller="default", seed="", origin=self.run.origin)
        await self.run.start_script(slot, script, timeout=600)
        held = await self.scripts.take(0)
        view = await held.view()
        await asyncio.gather(*(held.call(n + 1, view, f"client.{tool}", "{}") for n in range(count)))
        return held, [each.call_id for each in (await self.read(held)).calls]

    async def read(self, script):
        return await self.dispatcher.scripts.execution("s1", script.id)

    async def ended(self):
        events = (await self.dispatcher.events(limit=10_000)).events
        return [each for each in events if each.type == "call_ended"]

    async def none_starts(self, calls):
        for each in calls:
            assert (await self.client.claim(each))["type"] != "start"


STOPS = {
    "cancel": lambda rig: rig.dispatcher.chat.cancel("s1", rig.run.id, by="bo"),
    "interrupt": lambda rig: rig.dispatcher.chat.send("s1", "Stop.", user="bo", interrupt=True),
    "regenerate": lambda rig: rig.dispatcher.chat.regenerate("s1", user="bo"),
    "delete": lambda rig: rig.dispatcher.chat.delete("s1", "", by="bo"),
    "fail": lambda rig: rig.run.fail("model_error", ""),
}


@pytest.mark.parametrize("stop", STOPS)
async def test_a_runs_calls_end_in_batches_and_none_starts_meanwhile(stack, sweeping, stop):
    rig = await Rig.open(stack)
    calls = await rig.calls(CALLS)
    await STOPS[stop](rig)
    left = sorted(set(calls) - {each.call_id for each in await rig.ended()})
    assert len(left) >= CALLS - MOST_AT_ONCE

    await rig.none_starts(left[:5])
    sweeping.set()
    assert {(await rig.dispatcher.wait(each)).status for each in calls} == {"cancelled"}
    assert {each.by for each in await rig.ended()} == {"default" if stop == "fail" else "bo"}
    if stop == "cancel":
        assert await rig.runs.drain(0, 1) == [rig.run.id]


async def test_an_approval_that_is_still_to_be_withdrawn_cannot_be_granted(stack, sweeping):
    rig = await Rig.open(stack)
    await rig.calls(CALLS, "pay")
    await STOPS["cancel"](rig)
    approval, *_ = await rig.dispatcher.approvals("s1")
    assert not await rig.dispatcher.decide(approval.id, approved=True, by="ana", digest=approval.digest)
    assert (await rig.dispatcher.wait(approval.call_id)).status == "cancelled"


@pytest.mark.parametrize(("asker", "count"), [("calls", 1), ("calls", CALLS), ("script", 1)])
async def test_a_cancellation_says_that_it_withdrew_an_approval_so_that_it_is_put_on_disk(
    stack, sweeping, asker, count
):
    rig = await Rig.open(stack)
    await getattr(rig, asker)(count, "pay")
    assert await cancel_run(rig.dispatcher._parts.store, "s1", rig.run.id, "bo") == "withdrew_approval"


async def test_a_call_that_has_started_is_asked_to_stop_all_the_same(stack, sweeping):
    rig = await Rig.open(stack)
    calls = await rig.calls(2 * CALLS)
    for each in calls:
        assert (await rig.client.claim(each))["type"] == "start"
    await STOPS["cancel"](rig)
    sweeping.set()
    for each in calls:  # A `cancel` may come twice, so counting them would not do.
        assert await rig.client.expect("cancel", call_id=each)


@pytest.mark.parametrize("stop", ["cancel", "return", "cancel its run"])
async def test_a_scripts_calls_end_in_batches_and_its_account_is_true_at_once(stack, sweeping, stop):
    rig = await Rig.open(stack)
    script, calls = await rig.script(CALLS)
    assert (await rig.client.claim(calls[-1]))["type"] == "start"
    if stop == "cancel":
        await rig.dispatcher.scripts.cancel("s1", script.id)
    elif stop == "return":
        with suppress(Fenced):
            await script.finish(Ending(status="completed"))
    else:
        await STOPS["cancel"](rig)
    left = sorted(set(calls[:-1]) - {each.call_id for each in await rig.ended()})
    assert len(left) >= CALLS - MOST_AT_ONCE
    assert [each.status for each in (await rig.read(script)).calls] == ["cancelled"] * (CALLS - 1) + [None]

    await rig.none_starts(left[:5])
    sweeping.set()
    assert {(await rig.dispatcher.wait(each)).status for each in calls[:-1]} == {"cancelled"}
    await rig.client.expect("cancel", call_id=calls[-1])


async def test_the_scripts_of_a_run_end_in_batches_too(stack, sweeping):
    rig = await Rig.open(stack)
    made = [await rig.script(CALLS, slot=slot) for slot in "01"]
    await STOPS["cancel"](rig)
    ended = {each.call_id for each in await rig.ended()}
    [(script, calls)] = [each for each in made if ended.isdisjoint(each[1])]

    await rig.none_starts(calls[:5])
    with pytest.raises(Fenced):
        await script.call(CALLS + 1, await script.view(), "client.echo", "{}")
    sweeping.set()
    await eventually(lambda: rig.runs.drain(0, 1))
    assert [each.status for each in (await rig.read(script)).calls] == ["cancelled"] * CALLS
