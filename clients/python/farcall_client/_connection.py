"""Keeps one connection to some gateway: the handshake, the watchdog, token renewal and reconnection."""

import asyncio
import dataclasses
import itertools
import random
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from ssl import SSLContext
from typing import Literal
from urllib.parse import urlsplit

import orjson

from farcall_client import _websocket
from farcall_client._callbacks import PATIENCE, log_failure
from farcall_client._channel import Channel, Frame
from farcall_client._errors import ConnectError
from farcall_client._log import log
from farcall_client._socket import Lost, Rejected, Socket
from farcall_common.tasks import Tasks
from farcall_common.threads import call_unblocking

Token = str | Callable[[], str | Awaitable[str]]
Transport = Literal["websocket", "sse"]

PROTOCOL = 1
_FIRST_DELAY = 0.1
_STEADY_AFTER = 2.0
_SILENT_HEARTBEATS = 2.5


@dataclasses.dataclass(frozen=True, slots=True, repr=False)
class Options:
    urls: Sequence[str]
    token: Token
    headers: Mapping[str, str] | None
    ssl: SSLContext | None
    attempt_timeout: float
    max_backoff: float
    transports: Sequence[Transport]


def socket_url(url: str) -> str:
    """The WebSocket address of the gateway at this base URL."""
    parts = urlsplit(url.strip())
    scheme = {"http": "ws", "https": "wss", "ws": "ws", "wss": "wss"}.get(parts.scheme)
    if scheme is None or not parts.hostname or parts.port == 0:
        raise ValueError(f"{url!r} is not a gateway's URL, such as 'https://example.com/farcall'.")
    path = parts.path.rstrip("/").removesuffix("/v1/connect") + "/v1/connect"
    return parts._replace(scheme=scheme, path=path, fragment="").geturl()


class _Goodbye(Exception):
    def __init__(self, code: str, message: str, retry: str = "reconnect", after: float = 0) -> None:
        self.code, self.message, self.retry, self.after = code, message, retry, after


class _Blocked(_Goodbye):
    """A failure of the network and not of the gateway, so another transport may get through."""


class Connection:
    """Reconnects until cancelled, or until the gateway says that no retry will help."""

    def __init__(
        self,
        options: Options,
        channel: Channel,
        *,
        hello: Callable[[], Frame],
        handlers: Mapping[str, Callable[[Frame], None]],
        on_lost: Callable[[ConnectError], None],
    ) -> None:
        self.last_error: ConnectError | None = None
        self.transport: Transport | None = None
        self._buffered: set[str] = set()
        self._options = options
        self._channel = channel
        self._hello = hello
        self._handlers = {**handlers, "renew": self._on_renew}
        self._on_lost = on_lost
        self._tasks = Tasks()
        self._renewal: asyncio.Task[None] | None = None
        self._token = ""
        self._welcomed_at: float | None = None
        self._silent = False

    async def run(self) -> None:
        urls, failures, refusals, ever_welcomed = self._options.urls, 0, 0, False
        for url in itertools.cycle(urls):
            self._welcomed_at, self._silent = None, False
            goodbye = await self._try_gateway(url)
            retry = goodbye.retry
            ever_welcomed |= self._welcomed_at is not None
            if retry == "new_token" and not callable(self._options.token):
                retry = "never"
            elif retry in ("new_token", "elsewhere") and not ever_welcomed:
                # Before any `welcome`, repeated refusals mean a wrong setup. Later they may be an outage, so retry.
                refusals += 1
                retry = "never" if refusals > len(urls) else retry
            error = self.last_error = ConnectError(goodbye.code, goodbye.message, retryable=retry != "never")
            log.info("disconnected", code=error.code, retryable=error.retryable)
            if self._welcomed_at is not None or (ever_welcomed and not error.retryable):
                self._on_lost(error)
            if not error.retryable:
                log.error("gave_up", code=error.code)
                self._channel.end(error)
                return
            # A gateway that welcomes and then drops every connection must not be hammered.
            steady = self._welcomed_at is not None and time.monotonic() - self._welcomed_at > _STEADY_AFTER
            failures = 0 if steady else failures + 1
            ceiling = min(self._options.max_backoff, _FIRST_DELAY * 2 ** min(failures // len(urls), 16))
            # Divided so that trying all the gateways takes one backoff period, since only one may be back.
            await asyncio.sleep(goodbye.after + random.uniform(0, ceiling / len(urls)))

    async def _try_gateway(self, url: str) -> _Goodbye:
        """Try each transport until one reaches the gateway. If none does, the first one's failure says why."""
        failures = []
        for transport in self._options.transports:
            goodbye = await self._attempt(url, transport)
            if self._welcomed_at is not None or not isinstance(goodbye, _Blocked):
                return goodbye
            failures.append(goodbye)
        return failures[0]

    async def _attempt(self, url: str, transport: Transport) -> _Goodbye:
        """Serve one connection, and say why it ended."""
        options, host = self._options, urlsplit(url).netloc.rpartition("@")[2]
        socket: Socket | None = None
        try:
            self._token = await self._get_token()
            async with asyncio.timeout(options.attempt_timeout) as handshake:
                if transport == "sse":
                    # httpx is slow to import, and only SSE needs it.
                    from farcall_client._sse import EventSocket

                    socket = EventSocket(url, options.headers, options.ssl, self._buffered)
                else:
                    socket = await _websocket.dial(url, options.headers, options.ssl)
                hello = {"type": "hello", "protocol": PROTOCOL, "token": self._token} | self._hello()
                socket.send(orjson.dumps(hello))
                while True:
                    message = orjson.loads(await socket.receive())
                    for frame in message if type(message) is list else (message,):
                        if frame["type"] == "welcome":
                            handshake.reschedule(None)
                            self.transport = transport
                        self._take(socket, frame)
        except _Goodbye as goodbye:
            return goodbye
        except Rejected as error:
            status = error.status
            if status in (401, 403):
                cause = f"{host} refused the connection with HTTP {status}. Check the origin and the headers."
                return _Blocked("forbidden", cause, "elsewhere")
            return _Blocked("unreachable", f"{host} answered HTTP {status}, not as a gateway does.")
        except TimeoutError:
            return _Blocked("unreachable", f"{host} did not answer in {options.attempt_timeout:g} s.")
        except Lost as error:
            if self._silent:
                return _Blocked("gateway_silent", f"{host} stopped sending heartbeats.")
            return _Blocked("connection_lost", f"The connection to {host} closed: {error}")
        except Exception as error:
            code = "unreachable" if socket is None else "protocol_error"
            return _Blocked(code, f"{host}: {type(error).__name__}: {error}")
        except asyncio.CancelledError:
            if socket is not None and self._welcomed_at is not None:
                self._channel.flush()
                self._channel.attach(None)
                self._on_lost(ConnectError("closed", "The client was closed."))
                async with asyncio.timeout(2):  # A normal closure tells the gateway that we left for good.
                    await socket.close()
            raise
        finally:
            self._channel.attach(None)
            await self._tasks.close(patience=PATIENCE)
            if socket is not None:
                await socket.abort()

    def _take(self, socket: Socket, frame: Frame) -> None:
        kind = frame["type"]
        if kind == "welcome":
            self._welcomed_at = time.monotonic()
            self._channel.attach(socket)
            self._tasks.spawn(self._watch(socket, frame["heartbeat_ms"] / 1000 * _SILENT_HEARTBEATS))
        if (handler := self._handlers.get(kind)) is not None:
            handler(frame)
        if kind == "goodbye":
            after = frame.get("retry_after_ms", 0) / 1000
            raise _Goodbye(frame["code"], frame["message"], frame["retry"], after)

    async def _watch(self, socket: Socket, patience: float) -> None:
        while (left := socket.heard + patience - time.monotonic()) > 0:
            await asyncio.sleep(left)
        self._silent = True
        await socket.abort()

    async def _get_token(self) -> str:
        source = self._options.token
        if isinstance(source, str):
            return source.strip()
        try:
            async with asyncio.timeout(30):
                token = await call_unblocking(source)
        except Exception as error:
            log_failure(source, error)
            raise _Goodbye("token_unavailable", f"The token callback failed: {error!r}") from None
        if not isinstance(token, str):
            cause = f"The token callback returned {type(token).__name__}, not text."
            raise _Goodbye("token_unavailable", cause, "new_token")
        return token.strip()

    def _on_renew(self, frame: Frame) -> None:
        if not callable(self._options.token):
            if not self._token:  # The host's own authentication may extend it from the headers.
                self._channel.send({"type": "auth", "token": ""})
        elif self._renewal is None or self._renewal.done():
            self._renewal = self._tasks.spawn(self._renew(max(0.1, frame["expires_in_ms"] / 1000 / 8)))

    async def _renew(self, pause: float) -> None:
        """Poll the callback for a new token. The connection closes at expiry, which bounds this loop."""
        while True:
            try:
                token = await self._get_token()
            except _Goodbye:
                token = self._token
            if token != self._token:
                self._token = token
                self._channel.send({"type": "auth", "token": token})
                return
            await asyncio.sleep(pause)
