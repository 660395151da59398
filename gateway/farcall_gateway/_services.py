"""What a gateway's transports and routes share."""

import asyncio
import time
from inspect import isawaitable
from typing import Protocol

from starlette.requests import HTTPConnection

from farcall import Dispatcher, InvalidRequest, Unavailable
from farcall._log import get_logger
from farcall_gateway._auth import (
    Authenticate,
    Identity,
    OriginRefused,
    TokenExpired,
    Unauthenticated,
)
from farcall_gateway._limits import Limits
from farcall_gateway._settings import GatewaySettings
from farcall_gateway._verifier import Verifier

log = get_logger("farcall.gateway")


class Dismissable(Protocol):
    def send_away(self) -> None:
        """Tell the client to go to another gateway, and close."""


class Services:
    def __init__(
        self, settings: GatewaySettings, dispatcher: Dispatcher, authenticate: Authenticate | None
    ) -> None:
        if authenticate is None and settings.secret is None and settings.jwks_url is None:
            raise InvalidRequest("The gateway needs FARCALL_SECRET. `openssl rand -hex 32` makes one.")
        self.settings = settings
        self.dispatcher = dispatcher
        self.core = dispatcher._core
        self.limits = Limits(settings)
        self.core.node.allowances = self.limits.allowances
        self.connections: set[Dismissable] = set()
        self.emptied = asyncio.Event()
        """Set whenever the last connection closes."""
        self.draining = asyncio.Event()
        self.owns_process = False
        """Whether farcall's own server runs it, which drains it on a signal."""
        self._authenticate = authenticate
        self._verifier = Verifier(settings)

    @property
    def ready(self) -> bool:
        return self.core.node.ready and not self.draining.is_set()

    def check_not_draining(self) -> None:
        if self.draining.is_set():
            raise Unavailable("The gateway is stopping. Nothing was started.", retry_after=1)

    def check_origin(self, request: HTTPConnection) -> None:
        """Only browsers send an origin, and only a browser attaches a user's cookies for another site."""
        origin = request.headers.get("origin")
        if origin is None or origin in self.settings.origins:
            return
        if request.headers.get("sec-fetch-site") == "same-origin":
            return  # The browser's own word, which holds behind a proxy that rewrites `Host`.
        if origin.partition("://")[2] != request.headers.get("host"):
            raise OriginRefused(f"The origin {origin!r:.200} may not connect. Add it to FARCALL_ORIGINS.")

    async def identify(self, request: HTTPConnection, token: str) -> Identity:
        if self._authenticate is None:
            return await self._verifier.verify(token)
        try:
            answer = self._authenticate(request, token)
            identity = await answer if isawaitable(answer) else answer
        except Exception as error:
            log.warning("authentication_failed", error=type(error).__name__)
            identity = None
        if not isinstance(identity, Identity):
            raise Unauthenticated("The host's authentication refused the request.")
        if identity.expires_at is not None and identity.expires_at <= time.time():
            raise TokenExpired("The token has expired.")
        return identity
