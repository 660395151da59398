"""`farcall doctor`."""

import asyncio
import re
import zlib
from dataclasses import replace
from typing import Annotated

import typer
from pydantic import ValidationError

from farcall import Dispatcher, FarcallError, Overloaded, Settings, Unavailable, UnsafeRedis
from farcall.backend import Backend
from farcall.backend.ops import FORMAT, MAKE_ROOM, Finding
from farcall_cli._errors import Exit, bad_settings, fail
from farcall_cli._operator import operator_settings
from farcall_cli._options import AsJson, Namespace, RedisUrl, Secret, load_settings
from farcall_cli._text import print_json, visible
from farcall_cli.commands.doctor_trip import round_trip
from farcall_cli.commands.doctor_webhooks import webhook_findings
from farcall_client._connection import socket_url
from farcall_gateway import GatewaySettings
from farcall_gateway.auth.verifier import fetch_keys

_RISKS = ("may_evict", "may_lose_writes", "eviction_unknown", "persistence_unknown")
"""Findings that the doctor raises to warnings. They are too minor for every process to warn of at start."""
_NEW_SECRET = "Make one with `openssl rand -hex 32`."
_RANDOM_LOOKING = re.compile(r"(?=[A-Za-z+/]*\d)[A-Za-z\d+/]{32,}")
_PLACEHOLDER = re.compile("change.?me|secret|password|example|insecure|0123456789|abcdefgh", re.IGNORECASE)


def doctor(
    url: Annotated[
        str | None,
        typer.Option(help="The public URL, for a round trip through the proxy on both transports."),
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on a warning too.")] = False,
    as_json: AsJson = False,
    redis_url: RedisUrl = None,
    namespace: Namespace = None,
    secret: Secret = None,
) -> None:
    """Check a deployment. Exits 1 if a promise would not hold or no call could run, and 3 without Redis."""
    store = operator_settings(redis_url, namespace)
    if url is not None:
        try:
            socket_url(url)
        except ValueError as error:
            fail(f"--url: {error}", Exit.USAGE)
    findings = asyncio.run(_examine(store, secret, url))
    if as_json:
        print_json(findings)
    else:
        for each in findings:
            typer.echo(visible(f"{each.level:9}{each.code:21}{each.message}"))
    if any(each.code == "redis_unreachable" for each in findings):
        raise typer.Exit(Exit.UNAVAILABLE)
    if any(each.level == "error" or (strict and each.level == "warning") for each in findings):
        raise typer.Exit(Exit.REFUSED)


async def _examine(store: Settings, given_secret: str | None, url: str | None) -> list[Finding]:
    secret, about_tokens = await _tokens(given_secret)
    findings = []
    try:
        async with Dispatcher(settings=store, caller="doctor") as dispatcher:
            for each in await Backend(dispatcher).ops.findings():
                findings.append(replace(each, level="warning") if each.code in _RISKS else each)
            findings += await _namespace(dispatcher)
            ops = Backend(dispatcher).ops
            findings += webhook_findings(await ops.webhooks(), await ops.now_ms())
            if url and secret:
                findings += await round_trip(dispatcher, url, secret)
            elif url:
                unread = any(each.code == "bad_setting" for each in about_tokens)
                fix = "Correct each bad setting first." if unread else "Set FARCALL_SECRET."
                findings.append(Finding("no_round_trip", "error", f"The round trip has no token. {fix}"))
    except UnsafeRedis as error:
        findings.append(Finding("evicts", "error", str(error)))
    except Overloaded as error:
        findings.append(Finding("overloaded", "error", f"{error} {MAKE_ROOM}"))
    except Unavailable as error:
        message = f"{error} Check that Redis is running, and FARCALL_REDIS_URL."
        findings.append(Finding("redis_unreachable", "error", message))
    except FarcallError as error:
        findings.append(Finding(error.code, "error", str(error)))
    return findings + about_tokens


async def _namespace(dispatcher: Dispatcher) -> list[Finding]:
    name, partitions = dispatcher.settings.namespace, len(dispatcher.event_streams())
    found = [Finding("format", "note", f"Namespace {name} has format {FORMAT}, in {partitions} partitions.")]
    if in_force := await dispatcher.policy():
        version, rules = in_force[0], len(in_force[1].rule_ids)
        found.append(Finding("policy", "note", f"Policy version {version} is in force. Rules: {rules}."))
    if not (in_force and in_force[1].rule_ids):
        message = "No rule is in force, so every call is denied. Run `farcall policy apply FILE`."
        found.append(Finding("no_policy", "error", message))
    running = await Backend(dispatcher).ops.processes()
    if running.gateways:
        message = f"Gateways: {len(running.gateways)}. Workers: {len(running.workers)}."
        return [*found, Finding("processes", "note", message)]
    return [*found, Finding("no_gateway", "warning", "No client can connect. Run `farcall gateway`.")]


async def _tokens(given_secret: str | None) -> tuple[str | None, list[Finding]]:
    """The secret, if there is a usable one, and the findings."""
    try:
        settings = load_settings(GatewaySettings, secret=given_secret)
    except ValidationError as error:
        return None, [Finding("bad_setting", "error", f"{each}.") for each in bad_settings(error)]
    secret, found = settings.secret.get_secret_value() if settings.secret else None, []
    if secret:
        found.append(_strength("FARCALL_SECRET", secret))
    elif not settings.jwks_url:
        message = f"FARCALL_SECRET is not set, and `farcall gateway` needs it. {_NEW_SECRET}"
        found.append(Finding("no_secret", "warning", message))
    for number, other in enumerate(settings.other_secrets, 1):
        found.append(_strength(f"Entry {number} of FARCALL_OTHER_SECRETS", other.get_secret_value()))
    if settings.jwks_url:
        found.append(await _provider(settings.jwks_url))
        if not settings.jwks_issuer:
            message = "A gateway with FARCALL_JWKS_URL does not start without FARCALL_JWKS_ISSUER. Set it."
            found.append(Finding("no_issuer", "error", message))
    return secret, found


def _strength(name: str, secret: str) -> Finding:
    """No check can tell that a secret is random. This one finds those that plainly are not."""
    # A prefix such as "secret_" does not weaken a random secret.
    if all(map(_guessable, (secret, *_RANDOM_LOOKING.findall(secret)))):
        message = f"{name} can be guessed, and anyone could then sign a token. {_NEW_SECRET}"
        return Finding("weak_secret", "error", message)
    return Finding("secret", "note", f"{name} has {len(secret.encode())} bytes, and no plain pattern.")


def _guessable(text: str) -> bool:
    return len(set(text)) < 8 or len(zlib.compress(text.encode())) < 28 or bool(_PLACEHOLDER.search(text))


async def _provider(url: str) -> Finding:
    try:
        keys = await fetch_keys(url)
    except Unavailable as error:
        return Finding("jwks_unusable", "error", f"{error}. Set it to the provider's `jwks_uri`.")
    if not keys:
        return Finding("jwks_unusable", "error", "The provider has no RSA, EC or EdDSA signing key. Add one.")
    return Finding("jwks", "note", f"The identity provider publishes signing keys: {len(keys)}.")
