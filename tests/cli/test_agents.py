"""The worker in `farcall demo` and `farcall dev`."""

import re
import sys

import pytest
from pydantic_ai.models.test import TestModel as FixedModel

from farcall_client import Client
from farcall_gateway import mint_token
from farcall_workers import Agent, Worker, WorkerSettings
from tests.harness import eventually

WITHOUT_EXTRA = (
    "import sys; sys.modules.update(arq=None, pydantic_ai=None); import farcall_cli; farcall_cli.main()"
)


async def test_without_the_workers_extra_the_demo_runs_and_the_worker_says_what_to_install(shell):
    code, out, _ = await shell.spawn(sys.executable, "-c", WITHOUT_EXTRA, "demo").ended()
    assert code == 0 and "plain calls from this process" in out
    code, _, err = await shell.spawn(sys.executable, "-c", WITHOUT_EXTRA, "worker", "--model", "test").ended()
    assert code == 2 and "pip install '.[workers]'" in err


async def test_on_fakeredis_devs_scripted_agent_answers_with_the_sample_tool(shell):
    dev = shell.start("dev", "--port", 0, PATH=str(shell.folder))
    await dev.prints("Bearer")
    assert "fakeredis" in dev.out and "a scripted stand-in" in dev.out
    assert "worker_ready" in dev.err and "redis_unsafe" not in dev.err
    url, secret = re.search(r"http://127.0.0.1:\d+", dev.out)[0], re.search("FARCALL_SECRET=(.*)", dev.out)[1]
    token = mint_token(secret, user="you", session="sample", scopes=["chat"])
    async with Client(url, token, connect_timeout=30) as client:
        assert re.match(r'get_time returned "\d{4}-', await client.chat.ask("What time is it?"))


@pytest.mark.slow
@pytest.mark.parametrize("first", ["dev", "worker"])
async def test_devs_scripted_agent_answers_no_message_that_is_for_a_real_worker(cli, stack, first):
    async def start_dev():
        dev = cli.start("dev", "--port", 0)
        await dev.prints("Bearer")
        return dev

    dev = await start_dev() if first == "dev" else None
    settings = WorkerSettings(redis_url=stack.redis_url, namespace=stack.namespace)
    async with Worker(Agent(FixedModel(call_tools=[], custom_output_text="real")), settings=settings):
        if dev:
            await eventually(lambda: "stand_in_stopped" in dev.err)
        else:
            dev = await start_dev()
            assert "already serves the agent" in dev.out and "worker_ready" not in dev.err
        url = re.search(r"http://127.0.0.1:\d+", dev.out)[0]
        async with Client(url, mint_token(stack.secret, user="ana", session="s", scopes=["chat"])) as client:
            assert [await client.chat.ask("Hello") for _ in range(10)] == ["real"] * 10


@pytest.mark.slow
async def test_devs_scripted_agent_answers_if_the_real_worker_had_just_stopped(cli, stack):
    settings = WorkerSettings(redis_url=stack.redis_url, namespace=stack.namespace)
    async with Worker(Agent(FixedModel()), settings=settings):
        dev = cli.start("dev", "--port", 0)
        await dev.prints("Bearer")
    url = re.search(r"http://127.0.0.1:\d+", dev.out)[0]
    async with Client(url, mint_token(stack.secret, user="ana", session="s", scopes=["chat"])) as client:
        assert (await client.chat.ask("Hello")).startswith("I am a script")
