"""A gateway and a device in this process, so that each example needs only Redis and a model."""

import asyncio
import os
import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvicorn

from farcall import Dispatcher, Policy
from farcall_client import Client
from farcall_gateway import Gateway, GatewaySettings, mint_token

SESSION = "example"
QUESTION = "Where am I?"
OPENAI_MODEL = os.environ.get("MODEL", "gpt-4o")
ANTHROPIC_MODEL = os.environ.get("MODEL", "claude-sonnet-4-5")


def get_location() -> dict[str, str]:
    """The city that the user is in."""
    print("[device] get_location runs")
    return {"city": "Lisbon"}


@asynccontextmanager
async def rehearsal() -> AsyncIterator[Dispatcher]:
    """An open dispatcher, for which SESSION has a connected device. It keeps to a namespace of its own."""
    secret = secrets.token_hex(32)
    settings = GatewaySettings(namespace="farcall-example", secret=secret)
    async with Dispatcher(namespace=settings.namespace) as dispatcher:
        await dispatcher.apply_policy(Policy.parse("rules: [{tool: get_location, decision: allow}]"))
        listener = socket.create_server(("127.0.0.1", 0))
        server = uvicorn.Server(
            uvicorn.Config(Gateway(settings).app, log_level="error", ws="websockets-sansio")
        )
        serving = asyncio.create_task(server.serve([listener]))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        device = Client(url, token=mint_token(secret, user="ana", session=SESSION))
        device.tool(effect="read")(get_location)
        try:
            async with device:
                yield dispatcher
        finally:
            server.should_exit = True
            await serving
