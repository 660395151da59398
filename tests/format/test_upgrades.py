"""Deployments under load, of real processes, go from one release or build to the next and lose nothing."""

import asyncio
import json
import os
import shutil
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.format.caller import KINDS
from tests.harness import PATIENCE, eventually
from tests.harness.client_process import read_events
from tests.harness.first_release import SOURCES
from tests.harness.mock_model import call
from tests.harness.processes import ROOT

pytestmark = pytest.mark.slow

POLICY = """
rules:
  - {tool: "*", decision: allow}
  - {tool: [pay, refund], decision: ask}
"""
TOOLS = {
    **{name: {"handler": "echo"} for name in ("note", "pay", "refund", "step")},
    "look": {"handler": "safe_echo"},
    "gated": {"timeout": 600},
}
TRANSPORTS = {"s1": "websocket", "s2": "sse"}
"""Each session has one device, which knows only one gateway."""


class Deployment:
    """A build is the `env` of its processes, and this checkout's is empty."""

    def __init__(self, stack, rig):
        self.stack, self.rig = stack, rig
        self.gateways, self.devices, self.callers = {}, {}, {}
        rig.model.respond = self._respond

    @staticmethod
    def _respond(request):
        tool = "gated" if request.text == "held" else "step"
        return f"Did {request.text}." if request.results else [call(tool, {"key": request.text})]

    async def start(self, build):
        """Returns the worker."""
        stack = self.stack
        (policy := stack.directory / "policy.yaml").write_text(POLICY)
        await self.command(build, "policy", "apply", policy)
        for session, transport in TRANSPORTS.items():
            gateway = self.gateways[session] = await stack.gateway_process(env=build)
            token = await self.command(build, "token", "--user", "ana", "--session", session)
            self.devices[session] = await stack.client_process(
                gateway, tools=TOOLS, token=token.strip(), transport=transport, env=build
            )
        return await self.rig.worker_process(env=build)

    async def command(self, build, *arguments):
        process = self.stack.command(*arguments, env=build)
        assert await process.wait() == 0, process.output
        return process.output

    async def start_gateway(self, session, build):
        self.gateways[session] = await self.stack.gateway_process(port=self.gateways[session].port, env=build)

    async def start_caller(self, name, build, *predecessor):
        program = (sys.executable, "-P", Path(__file__).with_name("caller.py"), self.stack.directory)
        caller = self.stack.process(*program, name, ",".join(TRANSPORTS), *predecessor, env=build)
        self.callers[name] = caller
        await caller.until(lambda: self.recorded("opened", name=name), f"{name} to open")

    async def finish_caller(self, name):
        (self.stack.directory / f"stop-{name}").touch()
        assert await self.callers[name].wait() == 0, self.callers[name].output

    def recorded(self, event, **match):
        return read_events(self.stack.directory, event, **match)

    def unanswered(self, **match):
        asked, told = ({each["key"] for each in self.recorded(event, **match)} for event in ("asked", "told"))
        return asked - told

    async def serves(self, *callers, more=3):
        """Until each of these has had more answers of every kind, in each session."""

        def counts():
            return Counter((each["name"], each["session"], each["kind"]) for each in self.recorded("told"))

        lanes = Counter({(name, at, kind): more for name in callers for at in TRANSPORTS for kind in KINDS})
        wanted = counts() + lanes
        await eventually(lambda: counts() >= wanted, timeout=2 * PATIENCE, what=f"answers to {callers}")

    async def hold_work(self):
        """Whatever the load is doing, leave a running call, a parked run and an open approval in each session."""
        self.held = {}
        for session, device in self.devices.items():
            token = self.stack.token(session=session, scopes=["call"])
            http = await self.stack.http(self.gateways[session], token=token)
            for tool in ("gated", "refund"):
                body = {"tool": tool, "arguments": {"key": tool}, "wait": 0}
                reply = await http.post(f"/v1/sessions/{session}/calls", json=body)
                self.held[session, tool] = reply.json()["call_id"]
            await device.event("started", tool="gated")
        # The last run holds up its chat, and so the load's next run waits in line.
        http = await self.stack.http(self.gateways["s1"], token=self.stack.token(scopes=["chat"]))
        self.held_run = (await http.post("/v1/sessions/s1/messages", json={"text": "held"})).json()["run_id"]
        await self.devices["s1"].event("started", tool="gated", count=2)
        await eventually(lambda: self.unanswered(session="s1", kind="run"), what="a run to wait in line")

    async def release_work(self):
        dispatcher = await self.rig.dispatcher()
        for session, device in self.devices.items():
            device.release()
            [asked] = [each for each in await dispatcher.approvals(session) if each.tool == "refund"]
            assert await dispatcher.decide(asked.id, approved=True, digest=asked.digest, by="bo")

    async def check(self):
        """All that was asked for succeeded, as its callers were told, and nothing else ran."""
        dispatcher, expected = await self.rig.dispatcher(), {}
        asked = {each["key"]: each for each in self.recorded("asked")}
        runs = {"held": ("s1", self.held_run)}
        for key, each in asked.items():
            if each["kind"] == "run":
                runs[key] = each["session"], await dispatcher.chat.find(each["session"], key)
            else:
                expected[key] = await dispatcher.find(each["session"], key)
                assert (await dispatcher.outcome(expected[key])).result == {"key": key}
        for (_, tool), call_id in self.held.items():
            outcome = await asyncio.wait_for(dispatcher.wait(call_id), PATIENCE)
            assert outcome.status == "succeeded" and json.dumps({"key": tool}) in json.dumps(outcome.result)
        for session, run_id in runs.values():
            assert (await self.rig.ended(run_id, session)).state == "completed"
        said = Counter()
        for session in TRANSPORTS:
            page = await dispatcher.chat.messages(session, limit=1000)
            said.update(each.text for each in page.messages)
        assert said == Counter([*runs, *(f"Did {key}." for key in runs)])

        truth = {key: (call_id, "succeeded") for key, call_id in expected.items()}
        truth |= {key: (run_id, "completed") for key, (_, run_id) in runs.items() if key != "held"}
        told = {(each["key"], (each["id"], each["status"])) for each in self.recorded("told")}
        assert told == set(truth.items())

        events, page = [], await dispatcher.events()
        while page.events:
            events, page = events + page.events, await dispatcher.events(page.cursor)
        ended = [each for each in events if each.type == "call_ended"]
        started = self.recorded("started")
        began = Counter({each["call_id"] for each in started if each["tool"] == "look"})  # It is retry-safe.
        began.update(each["call_id"] for each in started if each["tool"] != "look")
        assert began == Counter(each.call_id for each in ended) == Counter(set(began))
        assert {each.state for each in ended} == {"succeeded"}
        assert len(began.keys() - {*expected.values(), *self.held.values()}) == len(runs)


@pytest.fixture
async def deployment(make_stack, own_redis, make_rig):
    # A client is not lost while a busy machine starts the next processes, and a stopped worker's run soon moves on.
    stack = await make_stack(own_redis(), lease=120, run_lease=3)
    stack.default_policy = None
    return Deployment(stack, await make_rig(stack))


@pytest.mark.parametrize("old_ones", ["stopped first", "left running"])
async def test_the_first_release_is_upgraded_under_load(deployment, first_release, old_ones):
    """The changelog says to stop them first. The devices stay on the first release, with its tokens."""
    stack = deployment.stack
    worker = await deployment.start(first_release)
    await deployment.start_caller("old", first_release)
    await deployment.serves("old")
    await deployment.hold_work()
    assert json.loads(await stack.redis().get(f"{stack.namespace}:{{layout}}"))["format"] == 1

    old = [*deployment.gateways.values(), worker, deployment.callers["old"]]
    if old_ones == "left running":
        dispatcher = await deployment.rig.dispatcher()
        await eventually(lambda: deployment.recorded("raised", name="old"))
        for session in TRANSPORTS:  # These go to the old gateways, which still hold the devices.
            for tool in ("note", "look"):
                deployment.held[session, tool] = await dispatcher.submit(
                    session, tool, {"key": tool}, run_timeout=120
                )
        old.remove(worker)
    await asyncio.gather(*(each.stop() for each in old))
    assert deployment.unanswered(name="old")
    stack.server.ask("SAVE")
    deployment.devices["s2"].pause()  # Its approval is answered before it is back.
    await asyncio.gather(
        *(deployment.start_gateway(session, {}) for session in TRANSPORTS),
        deployment.rig.worker_process(),
        deployment.start_caller("new", {}, "old"),
    )
    await deployment.release_work()
    deployment.devices["s2"].resume()
    await deployment.serves("new")
    await deployment.finish_caller("new")

    await deployment.check()


@pytest.fixture
def next_build(tmp_path):
    """A copy of this checkout, with another version, and another SHA for every script."""
    for each in SOURCES:
        shutil.copytree(ROOT / each, tmp_path / each, ignore=shutil.ignore_patterns("build", "*.egg-info"))
    with open(tmp_path / "dispatcher/farcall/store/lua/lib/conversions.lua", "a") as in_every_script:
        in_every_script.write("do end\n")
    (metadata := tmp_path / "cli/farcall-99.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: farcall\nVersion: 99.0\n")
    return {"PYTHONPATH": os.pathsep.join(str(tmp_path / each) for each in SOURCES)}


async def test_two_builds_share_a_namespace_during_a_rolling_deploy(deployment, next_build):
    redis = deployment.stack.redis()

    async def scripts():
        return (await redis.info("memory"))["number_of_cached_scripts"]

    async def roll(session):
        assert await deployment.gateways[session].stop() == 0
        await deployment.start_gateway(session, next_build)

    worker = await deployment.start({})
    await deployment.start_caller("this", {})
    await deployment.serves("this")
    before = await scripts()

    await roll("s1")
    assert await scripts() >= 2 * before - 1  # They share at most the one that marks the server.
    assert await deployment.command(next_build, "--version") == "farcall 99.0\n"
    await asyncio.gather(
        deployment.start_caller("next", next_build), deployment.rig.worker_process(env=next_build)
    )
    await deployment.serves("this", "next")  # Each build's calls now cross each build's gateway.

    await deployment.hold_work()
    await asyncio.gather(roll("s2"), worker.stop())
    await deployment.release_work()
    await deployment.serves("this", "next")
    await asyncio.gather(*map(deployment.finish_caller, deployment.callers))

    await deployment.check()
    assert deployment.recorded("raised") == []
