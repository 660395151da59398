"""`farcall dev`. Each step starts one part on `Dev.parts`, and adds its lines to the welcome text."""

import asyncio
import os
import secrets
import shlex
import socket
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Annotated, NamedTuple

import typer
from pydantic import BaseModel, Field, ValidationError

from farcall import FarcallError, Policy
from farcall.backend import Backend
from farcall.backend.support import how_to_install
from farcall_cli._errors import Exit, fail, require_extra
from farcall_cli._logging import Format, Level, LogFormat, LogLevel, configure_logging, silence
from farcall_cli._options import Namespace, RedisUrl, Secret, load_settings
from farcall_cli._serving import LOOPBACK, Origins, Port, listen, serving, url_of
from farcall_cli._signals import run_until_stopped
from farcall_cli.commands.agents import (
    WORKER_MODULES,
    Agents,
    Instructions,
    Model,
    can_run_agents,
    make_worker,
)
from farcall_cli.local.command_line import command, path_export
from farcall_cli.local.private_redis import ON_FAKEREDIS, free_port, given_url, private_redis
from farcall_client import Client
from farcall_gateway import Gateway, GatewaySettings, mint_token
from farcall_gateway.http.playground import add_playground

SESSION, USER = "sample", "you"

_POLICY = """
presets: [{name: injection, client_effects: true}]
tools:  # The sample client's and the playground's.
  - {name: get_time, trusted: true}
  - {name: calculate, trusted: true}
  - {name: get_location, trusted: true}
  - {name: read_forms, trusted: true}
  - {name: set_fields, trusted: true}
  - {name: send_message, trusted: true}
rules:
  - {id: dev-allow, tool: "*", decision: allow}
  - {id: dev-ask, tool: "*", when: 'effect in ["send", "pay", "delete"]', decision: ask}
"""
_WITHDRAWN = """
rules:
  - {id: dev-stopped, tool: "*", decision: deny, reason: "farcall dev has stopped. Apply a policy of your own."}
"""
_WITHDRAWAL_SECONDS = 5
_TOKEN_SECONDS = 24 * 3600


class _Kept(BaseModel):
    """What stays the same from run to run, so that tokens and pasted variables go on working."""

    secret: str = Field(default_factory=lambda: secrets.token_hex(32))
    local_secret: str = Field(default_factory=lambda: secrets.token_hex(32))
    """Signs the tokens that `dev` hands out. It is never printed, so no other gateway accepts them."""
    redis_password: str = Field(default_factory=lambda: secrets.token_hex(16))
    redis_port: int = 0


class _Chosen(NamedTuple):
    model: str | None
    instructions: str
    agents: str | None


@dataclass
class Dev:
    """What is running. The parts stop in reverse order."""

    parts: AsyncExitStack
    url: str
    local_secret: str
    facts: dict[str, str] = field(default_factory=dict)
    """A line for each part."""
    exports: dict[str, str] = field(default_factory=dict)
    """The variables that another terminal needs."""
    once_ready: Callable[[], Awaitable[None]] | None = None


def dev(
    port: Port = 8000,
    data_dir: Annotated[
        Path, typer.Option(envvar="FARCALL_DATA_DIR", help="Holds the secret and Redis's files, by port.")
    ] = Path(".farcall"),
    model: Model = None,
    instructions: Instructions = "",
    agents: Agents = None,
    origins: Origins = None,
    redis_url: RedisUrl = None,
    namespace: Namespace = None,
    secret: Secret = None,
    log_level: LogLevel = Level.DEBUG,
    log_format: LogFormat = Format.CONSOLE,
) -> None:
    """Run Redis, a gateway, a worker and a sample client on loopback, and print a first call to paste."""
    flags = {"namespace": namespace, "secret": secret, "origins": origins or None}
    settings = load_settings(GatewaySettings, **flags)
    if model or agents:
        require_extra("workers", *WORKER_MODULES)
    listener = listen(LOOPBACK, port)
    # One folder per port, and the port is bound, so two servers never write the same append-only file.
    directory = data_dir.resolve() / f"dev-{listener.getsockname()[1]}"
    configure_logging(log_level, log_format)
    run_until_stopped(
        _run(settings, given_url(redis_url), listener, directory, _Chosen(model, instructions, agents))
    )


async def _run(
    settings: GatewaySettings,
    redis_url: str | None,
    listener: socket.socket,
    directory: Path,
    chosen: _Chosen,
) -> None:
    kept = _keep(directory)
    async with AsyncExitStack() as parts:
        secret = settings.secret.get_secret_value() if settings.secret else kept.secret
        running = Dev(parts, url_of(listener), kept.local_secret)
        running.facts["Gateway"] = running.url
        shared = bool(redis_url)
        redis_url = redis_url or await _start_redis(running, directory, kept)
        given = settings.model_dump(exclude_unset=True) | {"redis_url": redis_url, "secret": secret}
        given["other_secrets"] = (*settings.other_secrets, kept.local_secret)
        gateway = Gateway(load_settings(GatewaySettings, **given))
        _describe_settings(running, gateway.settings, generated=None if settings.secret else secret)
        add_playground(gateway.app, kept.local_secret)
        running.facts["Playground"] = f"{running.url}/playground"
        running.facts["Console"] = _console_link(running.url, kept.local_secret)

        await parts.enter_async_context(serving(gateway, listener))
        await _ensure_policy(running, gateway, shared=shared)
        await _start_worker(running, gateway, chosen)
        await _connect_sample_client(running)

        typer.echo(_welcome(running))
        if running.once_ready:
            await running.once_ready()
        await asyncio.Future()


def _console_link(url: str, secret: str) -> str:
    scopes = ["ops:read", "ops:write", "approve"]
    return (
        f"{url}/console#token={mint_token(secret, user='operator', scopes=scopes, expires_in=_TOKEN_SECONDS)}"
    )


def _keep(directory: Path) -> _Kept:
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    (directory / ".gitignore").write_text("*\n")
    file = directory / "dev.json"
    try:
        kept = _Kept.model_validate_json(file.read_bytes()) if file.exists() else _Kept()
    except ValidationError:
        fail(f"{file} is damaged. Delete it, and a new secret is made.", Exit.USAGE)
    kept.redis_port = free_port(kept.redis_port)
    file.write_text(kept.model_dump_json())
    return kept


async def _start_redis(running: Dev, directory: Path, kept: _Kept) -> str:
    starting = private_redis(directory, kept.redis_port, kept.redis_password)
    redis = await running.parts.enter_async_context(starting)
    running.facts["Redis"] = f"a private {redis.program}, with its files in {directory}"
    if redis.program is None:
        running.facts["Redis"] = ON_FAKEREDIS
        silence("redis_unsafe")  # That warning is for real servers. ON_FAKEREDIS says what applies.
    running.exports["FARCALL_REDIS_URL"] = redis.url
    return redis.url


def _describe_settings(running: Dev, settings: GatewaySettings, *, generated: str | None) -> None:
    """Add the settings to the welcome text. Passwords and secrets that the user gave are never printed."""
    if "Redis" not in running.facts:
        if "@" in settings.redis_url or "password" in settings.redis_url:
            running.facts["Redis"] = "yours. Set FARCALL_REDIS_URL to it in other terminals too."
        else:
            running.facts["Redis"] = running.exports["FARCALL_REDIS_URL"] = settings.redis_url
    running.exports["FARCALL_NAMESPACE"] = settings.namespace
    if generated:
        running.exports["FARCALL_SECRET"] = generated
    else:
        running.facts["Secret"] = "yours. Set FARCALL_SECRET to it wherever you mint tokens."


async def _ensure_policy(running: Dev, gateway: Gateway, *, shared: bool) -> None:
    policy = Policy.parse(_POLICY)
    in_force = await gateway.dispatcher.policy()
    meaning = "ask before tools that send, pay or delete, and after untrusted input before all but reads"
    if in_force is None or in_force[1].document == Policy.parse(_WITHDRAWN).document:
        version = await gateway.dispatcher.apply_policy(policy, by="farcall dev")
        running.facts["Policy"] = f"none was in force, so applied a development policy: {meaning}"
    elif in_force[1].document == policy.document:
        version = in_force[0]
        running.facts["Policy"] = f"the development policy: {meaning}"
    else:
        running.facts["Policy"] = (
            f"version {in_force[0]} was in force, and stays. It decides the calls below."
        )
        return
    if shared:  # Even if it was already in force: a `dev` that was killed leaves it behind.
        running.parts.push_async_callback(_withdraw_policy, gateway, version)


async def _withdraw_policy(gateway: Gateway, version: int) -> None:
    """Replace the permissive development policy, since a real gateway may be started on this Redis next."""
    with suppress(FarcallError, TimeoutError):
        async with asyncio.timeout(_WITHDRAWAL_SECONDS):
            in_force = await gateway.dispatcher.policy()
            if in_force and in_force[0] == version:
                await gateway.dispatcher.apply_policy(Policy.parse(_WITHDRAWN), by="farcall dev")


async def _start_worker(running: Dev, gateway: Gateway, chosen: _Chosen) -> None:
    if not can_run_agents():
        running.facts["Worker"] = f"none, so nothing answers the chat. {how_to_install('workers')}"
        return
    from farcall_cli.local.stand_in import StandIn
    from farcall_workers import WorkerSettings

    store = gateway.settings
    # A Worker that `--agents` names makes its own dispatcher, which reads these variables.
    os.environ.update(FARCALL_REDIS_URL=store.redis_url, FARCALL_NAMESPACE=store.namespace)
    settings = load_settings(WorkerSettings, worker_grace=0)
    if chosen.model or chosen.agents:
        await running.parts.enter_async_context(make_worker(settings, *chosen))
        running.facts["Worker"] = "with " + " and ".join(filter(None, (chosen.agents, chosen.model)))
        return
    stand_in = StandIn(Backend(gateway.dispatcher), settings)
    running.parts.push_async_callback(stand_in.stop)
    if await stand_in.start():
        running.once_ready = stand_in.give_way
        running.facts["Worker"] = "with a scripted stand-in, since no model is configured. See --model."
    else:
        running.once_ready = stand_in.start_later
        running.facts["Worker"] = "none, since another already serves the agent `default`"


async def _connect_sample_client(running: Dev) -> None:
    client = Client(running.url, token=lambda: mint_token(running.local_secret, user=USER, session=SESSION))

    @client.tool(effect="read", retry_safe=True)
    def get_time() -> str:
        """The time on this device."""
        return datetime.now().astimezone().isoformat(timespec="seconds")

    await running.parts.enter_async_context(client)
    running.facts["Client"] = f"a sample in the session `{SESSION}`, with the tool get_time"


def _welcome(running: Dev) -> str:
    token = mint_token(
        running.local_secret, user=USER, session=SESSION, scopes=["call"], expires_in=_TOKEN_SECONDS
    )
    lines = [
        "farcall dev is ready. Ctrl-C stops it.",
        "",
        *(f"  {name:11}{fact}" for name, fact in running.facts.items()),
        "",
        "Paste this into another terminal to make a first call:",
        "",
        *(f"    export {name}={shlex.quote(value)}" for name, value in running.exports.items()),
        *(f"    {line}" for line in path_export()),
        f"    {command(on_path=True)} call {SESSION} get_time",
        "",
        "Or call over HTTP:",
        "",
        f"    curl -s {running.url}/v1/sessions/{SESSION}/calls -H 'Content-Type: application/json' \\",
        """      -d '{"tool": "get_time"}' \\""",
        f"      -H 'Authorization: Bearer {token}'",
        "",
    ]
    return "\n".join(lines)
