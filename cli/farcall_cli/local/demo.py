"""`farcall demo`: starts Redis, a gateway, a worker and a client for the steps in `demo_steps.py`."""

import asyncio
import os
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import typer

from farcall import Policy
from farcall.backend.support import locate
from farcall_cli._errors import Exit, fail
from farcall_cli._options import RedisUrl, load_settings
from farcall_cli._serving import LOOPBACK, listen, serving, url_of
from farcall_cli._signals import run_until_stopped
from farcall_cli.commands.agents import can_run_agents
from farcall_cli.local.command_line import command
from farcall_cli.local.demo_steps import FILES, POLICY, STEPS, USER, Stage, expect, say
from farcall_cli.local.private_redis import ON_FAKEREDIS, free_port, given_url, private_redis
from farcall_gateway import Gateway, GatewaySettings, mint_token

# Never the user's namespace: the demo's policy and short lease apply to a whole namespace.
_NAMESPACE = "farcall-demo"
_LEASE = 1
_PATIENCE = 90


def demo(redis_url: RedisUrl = None) -> None:
    """Run the whole round trip in this terminal, in a temporary folder. Fails if any step does."""
    with TemporaryDirectory(prefix="farcall-demo-") as directory:
        try:
            finished = run_until_stopped(_run(given_url(redis_url), Path(directory)))
        except TimeoutError:
            fail(f"The demo did not finish within {_PATIENCE} s.")
    if not finished:
        raise SystemExit(Exit.INTERRUPTED)
    typer.echo(f"\nEvery step went as described. Next: {command()} dev")


async def _run(redis_url: str | None, directory: Path) -> None:
    typer.secho("farcall: an agent awaits tools that run in another process\n", bold=True)
    async with AsyncExitStack() as parts, asyncio.timeout(_PATIENCE):
        stage = await _set_stage(parts, redis_url, directory)
        for number, (title, step) in enumerate(STEPS, 1):
            typer.secho(f"\n{number}. {title}", bold=True)
            await step(stage)


async def _set_stage(parts: AsyncExitStack, redis_url: str | None, directory: Path) -> Stage:
    secret, session, folder = secrets.token_hex(32), f"demo-{secrets.token_hex(4)}", directory / "device"
    for name in FILES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    listener = parts.enter_context(listen(LOOPBACK, 0))
    # The client starts first, so that it loads while the rest starts. Its connection waits in the listen backlog.
    token = mint_token(secret, user=USER, session=session)
    device = parts.enter_context(_device(url_of(listener), token, folder))

    if redis_url is None:
        redis = await parts.enter_async_context(private_redis(directory, free_port(), secrets.token_hex(16)))
        redis_url = redis.url
        say("Redis", f"a private {redis.program}, with AOF on" if redis.program else ON_FAKEREDIS)
    else:
        say("Redis", f"yours, in the namespace {_NAMESPACE}")

    gateway = Gateway(
        load_settings(
            GatewaySettings,
            redis_url=redis_url,
            namespace=_NAMESPACE,
            secret=secret,
            lease=_LEASE,
            webhook_url="",
        )
    )
    await parts.enter_async_context(serving(gateway, listener))
    dispatcher = gateway.dispatcher
    await dispatcher.apply_policy(Policy.parse(POLICY), by="farcall demo")
    say("gateway", url_of(listener))
    on_worker = await _start_worker(parts, redis_url)

    while not (tools := await dispatcher.tools(session)):
        expect(device.poll() is None, "the client to start")
        await asyncio.sleep(0.02)
    say("client", f"process {device.pid}, with {', '.join(tool.name for tool in tools)}")
    return Stage(dispatcher, session, folder, device, on_worker)


async def _start_worker(parts: AsyncExitStack, redis_url: str) -> bool:
    if not can_run_agents():
        say("agent", "plain calls from this process; with the `workers` extra, an agent on a worker")
        return False
    from farcall_cli.local.scripted_model import scripted_model
    from farcall_workers import Agent, Worker, WorkerSettings

    settings = load_settings(WorkerSettings, redis_url=redis_url, namespace=_NAMESPACE, worker_grace=0)
    if settings.queue_url is None and locate(redis_url).kind == "cluster":
        say("agent", "plain calls from this process, since arq cannot use a cluster")
        return False
    await parts.enter_async_context(Worker(Agent(scripted_model()), settings=settings))
    say("agent", "on an arq worker, with a script in place of a model")
    return True


@contextmanager
def _device(url: str, token: str, folder: Path) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(
        [sys.executable, "-m", "farcall_cli.local.demo_device", url],
        cwd=folder,
        env=os.environ | {"FARCALL_TOKEN": token},
        stdin=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()
