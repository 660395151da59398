"""`/v1/mcp`. The SDK is slow to import, so the first authenticated request loads it."""

import asyncio
from contextlib import ExitStack
from importlib import import_module
from typing import TYPE_CHECKING

from fastapi.security.utils import get_authorization_scheme_param
from starlette.requests import Request
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from farcall import FarcallError, Overloaded
from farcall._extras import missing
from farcall_gateway._auth import Forbidden
from farcall_gateway._services import Services

if TYPE_CHECKING:
    from farcall_gateway._mcp.transport import Transport


class ExtraMissing(FarcallError):
    code = "extra_missing"


def route(services: Services) -> Route:
    return Route("/v1/mcp", _Endpoint(services), methods=["GET", "POST"])


class _Endpoint:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._transport: Transport | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        self._services.check_origin(request)
        scheme, token = get_authorization_scheme_param(request.headers.get("authorization"))
        who = await self._services.identify(request, token if scheme.lower() == "bearer" else "")
        who.require("call")
        if who.session is None:
            raise Forbidden("The token names no session.")
        transport = self._transport or await self._load()
        with ExitStack() as counted:
            try:
                counted.enter_context(self._services.limits.request(who.session))
            except Overloaded:
                if not await transport.cancel_only(who, who.session, request, send):
                    raise
            else:
                await transport.handle(who, who.session, request, send)

    async def _load(self) -> "Transport":
        if message := missing("mcp", "mcp"):
            raise ExtraMissing(message)
        # On a thread, so that calls and heartbeats go on meanwhile.
        module = await asyncio.to_thread(import_module, "farcall_gateway._mcp.transport")
        self._transport = self._transport or module.Transport(self._services)
        return self._transport
