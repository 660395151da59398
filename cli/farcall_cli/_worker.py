"""`farcall worker`."""

from typing import Annotated

import typer

from farcall._extras import missing
from farcall_cli._agents import Agents, Instructions, Model, make_worker
from farcall_cli._common import Exit, Namespace, RedisUrl, fail, load_settings
from farcall_cli._logging import Format, Level, LogFormat, LogLevel, configure_logging
from farcall_cli._serving import run_until_stopped
from farcall_cli._telemetry import AliveFile, export_spans, stay_alive


def worker(
    model: Model = None,
    instructions: Instructions = "",
    agents: Agents = None,
    scripts: Annotated[
        bool,
        typer.Option(
            "--scripts",
            help="With --model: give it search_tools and run_code. With no agent: run only scripts.",
        ),
    ] = False,
    slots: Annotated[int | None, typer.Option(help="Runs at once. Default: FARCALL_WORKER_SLOTS.")] = None,
    redis_url: RedisUrl = None,
    queue_url: Annotated[
        str | None, typer.Option(metavar="URL", help="arq's Redis. Default: FARCALL_QUEUE_URL, or the same.")
    ] = None,
    namespace: Namespace = None,
    alive_file: AliveFile = None,
    log_level: LogLevel = Level.INFO,
    log_format: LogFormat = Format.CONSOLE,
) -> None:
    """Run one arq worker. On SIGTERM or Ctrl-C it hands its runs to the others, and stops."""
    if message := missing("workers", "arq") or missing("workers", "pydantic_ai"):
        fail(message, Exit.USAGE)
    if not (model or agents or scripts):
        fail("Give --model, such as openai-chat:gpt-4o, or --agents MODULE:NAME, or --scripts.", Exit.USAGE)
    if scripts and agents and not model:
        fail("--scripts does not change what --agents names. Give an Agent `scripts=True`.", Exit.USAGE)
    if scripts and (message := missing("scripts", "quickjs_rs")):
        fail(message, Exit.USAGE)
    from farcall_workers import ScriptWorker, WorkerSettings

    settings = load_settings(
        WorkerSettings, redis_url=redis_url, queue_url=queue_url, namespace=namespace, worker_slots=slots
    )
    export_spans(settings, "farcall-worker")
    running = (
        make_worker(settings, model, instructions, agents, scripts=scripts)
        if model or agents
        else ScriptWorker(settings=settings)
    )

    async def run() -> None:
        async with running:
            await stay_alive(running.dispatcher, alive_file)

    configure_logging(log_level, log_format)
    run_until_stopped(run())
