"""What a gateway's transports and routes share."""

import asyncio
from copy import copy
from functools import partial
from typing import Protocol
from weakref import WeakValueDictionary

from starlette.requests import HTTPConnection

from farcall import Dispatcher, InvalidRequest, Unavailable
from farcall.backend import Backend
from farcall_gateway._limits import Limits
from farcall_gateway._settings import GatewaySettings
from farcall_gateway.auth.access import Access, AccessRegistry, Login
from farcall_gateway.auth.identity import Authenticate, Identity, OriginRefused
from farcall_gateway.auth.logins import ask_host
from farcall_gateway.auth.verifier import Verifier
from farcall_gateway.connection.approval_feed import ApprovalFrames
from farcall_gateway.connection.outbox import Flusher


class Dismissable(Protocol):
    def send_away(self) -> None:
        """Tell the client to go to another gateway, and close."""


class Services:
    """Whatever is authenticated gets the copy `of` its tenant, whose dispatcher and backend reach no other."""

    def __init__(
        self, settings: GatewaySettings, dispatcher: Dispatcher, authenticate: Authenticate | None
    ) -> None:
        if dispatcher.tenant_id is not None:
            raise InvalidRequest(
                "A gateway serves every tenant. Give it the dispatcher, not a tenant's view."
            )
        self._authenticate = authenticate
        if authenticate is None:
            self._verifier = Verifier(settings)
        self.settings = settings
        self.dispatcher = dispatcher
        self.backend = Backend(dispatcher)
        self.access = AccessRegistry(self.backend, settings.recheck_interval)
        self.limits = Limits(settings)
        self.flusher = Flusher()
        self.approval_frames = ApprovalFrames()
        self.backend.limit_work(self.limits.allowances)
        self.connections: set[Dismissable] = set()
        self.emptied = asyncio.Event()
        """Set whenever the last connection closes."""
        self.draining = asyncio.Event()
        self.owns_process = False
        """Whether farcall's own server runs the gateway, and so drains it on a signal."""
        self._bound: WeakValueDictionary[str | None, Services] = WeakValueDictionary()
        self._bound[None] = self

    def of(self, tenant: str | None) -> "Services":
        bound = self._bound.get(tenant)
        if bound is None:
            bound = copy(self)
            bound.dispatcher = self.dispatcher.tenant(tenant)
            bound.backend = Backend(bound.dispatcher)
            self._bound[tenant] = bound  # Cached last, so that an invalid tenant id is never cached.
        return bound

    @property
    def ready(self) -> bool:
        return self.backend.ready and not self.draining.is_set()

    @property
    def host_authenticates(self) -> bool:
        return self._authenticate is not None

    def check_not_draining(self) -> None:
        if self.draining.is_set():
            raise Unavailable("The gateway is stopping. Nothing was started.", retry_after=1)

    def check_origin(self, request: HTTPConnection) -> None:
        """Only browsers send an origin, and only a browser attaches a user's cookies for another site."""
        origin = request.headers.get("origin")
        if origin is None or origin in self.settings.origins:
            return
        if request.headers.get("sec-fetch-site") == "same-origin":
            return  # Only the browser sets this header, and it holds behind a proxy that rewrites `Host`.
        scheme, _, host = origin.partition("://")
        # Anyone on the network can forge a page that comes over plain HTTP.
        secure = request.url.is_secure or request.headers.get("x-forwarded-proto") == "https"
        if host != request.headers.get("host") or (secure and scheme != "https"):
            raise OriginRefused(f"The origin {origin!r:.200} may not connect. Add it to FARCALL_ORIGINS.")

    async def identify(self, request: HTTPConnection, token: str) -> Identity:
        """Authenticate the request. This does not check for revocation; `Access` does."""
        if self._authenticate is None:
            return await self._verifier.verify(token)
        return await ask_host(self._authenticate, request, token)

    def login(self, request: HTTPConnection, token: str) -> Login | None:
        """How to ask the host about this request again, if the host authenticates."""
        return None if self._authenticate is None else partial(ask_host, self._authenticate, request, token)

    async def open_access(self, request: HTTPConnection, token: str) -> Access:
        """The access of an HTTP request. The caller verifies and closes it."""
        self.check_origin(request)
        return self.access_for(await self.identify(request, token), self.login(request, token))

    def access_for(self, identity: Identity, login: Login | None) -> Access:
        bound = self.of(identity.tenant)
        return self.access.add(Access(self.access, bound.dispatcher, bound.backend, identity, login))
