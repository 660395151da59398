"""compose.yaml, and the doctor."""

import asyncio
import json
import os
import shutil
import subprocess
from collections import Counter

import pytest

from tests.contract import nginx
from tests.harness import eventually
from tests.harness.mock_model import MockModel, call
from tests.harness.processes import ROOT
from tests.ops.topology import GATEWAYS, WORKERS, Topology

COMPOSE = ROOT / ".servers/compose/bin/docker-compose"


def test_compose_is_valid_has_no_default_secret_and_publishes_only_the_proxy():
    program = shutil.which(COMPOSE) or shutil.which("docker-compose") or pytest.skip("no docker-compose")

    def config(**env):
        command = [program, "--env-file", os.devnull, "config", "--format", "json"]
        return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)

    assert "FARCALL_SECRET is missing" in config().stderr
    services = json.loads(config(FARCALL_SECRET="x").stdout)["services"]
    published = {name: each["ports"][0]["host_ip"] for name, each in services.items() if "ports" in each}
    assert published == {"nginx": "127.0.0.1"}
    assert [name for name, each in services.items() if "healthcheck" not in each] == ["policy"]
    assert all("build" in each or each["user"] != "root" for each in services.values())


def codes(ended, level):
    return {each["code"] for each in json.loads(ended.out) if each["level"] == level}


@pytest.mark.timeout(400)
async def test_a_rolling_restart_under_load_loses_no_call_and_ends_none_as_unknown(stack, program, shell):
    model = MockModel(lambda request: "Done." if request.results else [call("claimed")])
    provider = {"OPENAI_BASE_URL": (await stack.serve(model.app)).url + "/v1", "OPENAI_API_KEY": "none"}
    topology = await Topology(stack, FARCALL_MODEL="openai-chat:gpt-4o", **provider).up(program("nginx"))
    dispatcher, effects, stop = await stack.dispatcher(), Counter(), asyncio.Event()
    doctor = shell.start("doctor", "--url", topology.url, "--strict", "--json", **stack.env())

    async def work(arguments, call):
        effects[call.id] += 1
        await asyncio.sleep(0.1)  # so that every restart finds handlers running

    sessions, drops = {f"s{n}": ("websocket", "sse")[n % 2] for n in range(6)}, Counter()
    tools = {"claimed": {"handler": work, "effect": "read"}}
    tools["direct"] = tools["claimed"] | {"retry_safe": True}
    for session, transport in sessions.items():
        client = await stack.client(
            topology, tools=tools, token=stack.token(session=session), transport=transport
        )
        client.on_disconnected(lambda error, session=session: drops.update([session]))
    verdict = await doctor.ended()
    assert (verdict.code, verdict.out.count("A call went through")) == (0, 2), verdict.out

    outcomes, runs = [], []

    async def keep_calling(session, tool):
        while not stop.is_set():
            outcomes.append(await dispatcher.call(session, tool))

    async def keep_chatting(session):
        while not stop.is_set():
            run_id = await dispatcher.chat.send(session, "Go.", user="ana")
            runs.append(await dispatcher.chat.wait(session, run_id))

    async def progress():
        calls_before, runs_before = len(outcomes), len(runs)
        await eventually(
            lambda: len(outcomes) > calls_before + 24 and len(runs) > runs_before + 2, timeout=90
        )

    async with asyncio.TaskGroup() as load:
        for session in sessions:
            for tool in ("claimed", "claimed", "direct"):
                load.create_task(keep_calling(session, tool))
        for session in ("s0", "s1"):
            load.create_task(keep_chatting(session))
        await progress()
        for pair in zip(GATEWAYS, WORKERS, strict=True):
            await asyncio.gather(*map(topology.restart, pair))
            await progress()
        stop.set()

    assert drops.keys() == sessions.keys()
    assert {each.status for each in outcomes} == {"succeeded"}
    assert {each.state for each in runs} == {"completed"}
    events = [e for e in (await dispatcher.events(limit=100_000)).events if e.session in sessions]
    ended = {each.call_id: each.state for each in events if each.type == "call_ended"}
    assert len(ended) == len(outcomes) + len(runs)
    assert ended == {each.call_id: "succeeded" for each in events if each.previous == "new"}
    assert effects == dict.fromkeys(ended, 1)
    print(f"{len(outcomes)} calls, {len(runs)} runs, {drops.total()} reconnections")


async def test_the_doctor_names_each_fault_and_its_fix(make_stack, own_redis, shell, program):
    stack = await make_stack(own_redis(maxmemory="100mb", maxmemory_policy="allkeys-lru"))
    stack.default_policy, stack.secret = None, "changeme" * 4
    proxy = await nginx.start(stack, program, [await stack.gateway()], nginx.REFUSING_WEBSOCKETS)
    await stack.redis().set("future:{layout}", '{"format": 2}')
    started = [
        shell.start("doctor", "--json", "--url", proxy.url, **stack.env()),
        shell.start(
            "doctor", "--json", **stack.env() | {"FARCALL_NAMESPACE": "future", "FARCALL_SECRET": "x"}
        ),
    ]
    faulty, other = [await each.ended() for each in started]

    assert (faulty.code, codes(faulty, "error")) == (
        1,
        {"evicts", "no_policy", "weak_secret", "websocket_failed"},
    )
    assert codes(faulty, "warning") == {"does_not_persist"}
    assert "sse" in codes(faulty, "note")
    for fix in ("noeviction", "appendonly yes", "policy apply", "openssl rand", "`Upgrade`"):
        assert fix in faulty.out
    assert stack.secret not in faulty.out
    assert (other.code, codes(other, "error")) == (1, {"incompatible_store", "bad_setting"})
