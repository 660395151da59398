"""Posting to the receiver. Its URL may be a credential, so no log line or stored error has any part of it."""

import asyncio
import logging
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from contextvars import ContextVar
from socket import gaierror

import httpx

from farcall.backend import Backend
from farcall.backend.webhooks import Failure, Message
from farcall_gateway._settings import GatewaySettings
from farcall_gateway.webhooks.signing import read_keys, signed_headers

_MOST_RESPONSE_BYTES = 64 * 1024

# httpx and httpcore log URLs, and a host that mounts the gateway may show their logs.
_posting = ContextVar("posting", default=False)
for _name in ("httpx", "httpcore.connection", "httpcore.http11", "httpcore.proxy", "httpcore.socks"):
    logging.getLogger(_name).addFilter(lambda _: not _posting.get())


@asynccontextmanager
async def sending_webhooks(backend: Backend, settings: GatewaySettings) -> AsyncIterator[None]:
    async with aclosing(_Poster(settings)) as poster:
        await poster.warm_up()
        outbox = backend.webhook_outbox(
            poster.send,
            types=settings.webhook_events,
            arguments=settings.webhook_arguments,
            timeout=settings.webhook_timeout,
        )
        await outbox.open()
        try:
            yield
        finally:
            await outbox.close()


class _Poster:
    """Each open request has a client of its own: in one pool, httpx's work grows as the square of the connections."""

    def __init__(self, settings: GatewaySettings) -> None:
        assert settings.webhook_url and settings.webhook_secret
        self._url = settings.webhook_url.get_secret_value()
        self._keys = read_keys(settings.webhook_secret.get_secret_value())
        self._timeout = settings.webhook_timeout
        self._tls = httpx.create_ssl_context()
        self._idle: list[httpx.AsyncClient] = []

    def _new_client(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(
            headers={"content-type": "application/json", "user-agent": "farcall"},
            follow_redirects=False,
            timeout=None,
            verify=self._tls,
            limits=httpx.Limits(keepalive_expiry=2),
            # A proxy would read plain HTTP, which is for a receiver on the same network.
            trust_env=self._url.lower().startswith("https:"),
        )

    async def warm_up(self) -> None:
        """httpx imports most of its code on first use, which would stall a serving gateway for a tenth of a second."""
        with suppress(Exception):  # Each attempt reports a bad proxy.
            await self._new_client().aclose()

    async def send(self, message: Message) -> Failure | None:
        _posting.set(True)  # Each attempt has a task, and so a context, of its own.
        headers = signed_headers(self._keys, message.id, int(time.time()), message.body)
        http, response = None, None
        try:
            http = self._idle.pop() if self._idle else self._new_client()
            async with (
                asyncio.timeout(self._timeout),
                http.stream("POST", self._url, content=message.body, headers=headers) as response,
            ):
                await _discard_body(response)
        except Exception as error:
            if response is None:  # Otherwise the status stands, whatever became of the body.
                return Failure(_cause(error, self._timeout))
        finally:
            if http:
                self._idle.append(http)
        return _failure_of(response)

    async def aclose(self) -> None:
        for http in self._idle:
            await http.aclose()


async def _discard_body(response: httpx.Response) -> None:
    """Reading it lets the connection be used again."""
    async with aclosing(response.aiter_raw()) as chunks:  # type: ignore[type-var]
        async for _ in chunks:
            if response.num_bytes_downloaded > _MOST_RESPONSE_BYTES:
                return


def _failure_of(response: httpx.Response) -> Failure | None:
    if response.is_success:
        return None
    wait = response.headers.get("retry-after", "")
    redirect = ", a redirect, which is not followed" if response.is_redirect else ""
    return Failure(f"HTTP {response.status_code}{redirect}", float(wait) if wait.isdecimal() else 0)


def _cause(error: Exception, timeout: float) -> str:
    """In our own words, since an error's text can name the host."""
    if isinstance(error, TimeoutError):
        return f"no answer in {timeout:g} s"
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return "its certificate is not trusted"
        if isinstance(cause, gaierror):
            return "its host name does not resolve"
        cause = cause.__cause__ or cause.__context__
    if isinstance(error, httpx.ConnectError):
        return "could not connect"
    return f"the request failed ({type(error).__name__})"
