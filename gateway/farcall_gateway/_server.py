"""Runs a gateway on uvicorn."""

import asyncio
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from typing import Any, cast

import uvicorn
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.protocol import State

from farcall_gateway._garbage import Collector
from farcall_gateway._gateway import Gateway
from farcall_gateway._settings import GatewaySettings
from farcall_gateway.connection.websocket import SEND_AT_ONCE

_PING_INTERVAL = 10
_SMALL_MESSAGE_BYTES = 16 * 1024


class WebSocket(WebSocketsSansIOProtocol):
    _heard_at = -inf

    async def run_asgi(self) -> None:
        scope = cast(dict[str, Any], self.scope)
        scope[SEND_AT_ONCE] = self._send_at_once
        try:
            await super().run_asgi()
        finally:
            del scope[SEND_AT_ONCE]  # It refers back to this object. See `_garbage.py`.

    def _send_at_once(self, message: bytes) -> bool:
        if self.conn.state is not State.OPEN or self.transport.is_closing() or not self.writable.is_set():
            return False
        self.conn.send_text(message)
        self.transport.write(b"".join(self.conn.data_to_send()))
        return True

    def send_keepalive_ping(self) -> None:
        """A message shows that the client is there as well as a pong does, so ping only a silent one."""
        if (left := self._heard_at + _PING_INTERVAL - self.loop.time()) > _PING_INTERVAL / 10:
            self.ping_timer = self.loop.call_later(left, self.send_keepalive_ping)
        else:
            super().send_keepalive_ping()

    def keepalive_timeout(self) -> None:
        """On a slow link, the pong waits behind a long message. Its bytes show that the client is there."""
        if (left := self._heard_at + 2 * _PING_INTERVAL - self.loop.time()) > 0:
            self.pong_timer = self.loop.call_later(left, self.keepalive_timeout)
        else:
            super().keepalive_timeout()

    def data_received(self, data: bytes) -> None:
        self._heard_at = self.loop.time()
        super().data_received(data)

    def send_receive_event_to_app(self) -> None:
        """uvicorn stops reading after every message, which costs system calls. Stop only once one is waiting."""
        if self.read_paused or not self.queue.empty() or sum(map(len, self.frames)) > _SMALL_MESSAGE_BYTES:
            super().send_receive_event_to_app()
        else:
            self.read_paused = True  # uvicorn skips `pause_reading` if this is set.
            super().send_receive_event_to_app()
            self.read_paused = False

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.conn.parser.close()  # The generator and its protocol refer to each other. See `_garbage.py`.


class Server(uvicorn.Server):
    """Sends clients elsewhere before uvicorn closes their sockets. Open the gateway around `serve`."""

    def __init__(self, gateway: Gateway, host: str = "127.0.0.1", port: int = 8000) -> None:
        self._gateway = gateway
        gateway._services.owns_process = True
        config = uvicorn.Config(
            gateway.app,
            host=host,
            port=port,
            lifespan="off",
            ws=WebSocket,
            # Compression costs a sixth of the throughput, and 41 KiB for each socket.
            ws_per_message_deflate=False,
            ws_max_size=gateway.settings.message_bytes,
            ws_ping_interval=_PING_INTERVAL,
            ws_ping_timeout=2 * _PING_INTERVAL,
            timeout_graceful_shutdown=5,
            log_config=None,
            access_log=False,
        )
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        self._collector = Collector()
        # While a thread checks a costly schema, the event loop waits this long after each of its system calls.
        sys.setswitchinterval(0.0002)
        await super().startup(sockets)

    async def on_tick(self, counter: int) -> bool:
        if counter % 20 == 0:  # uvicorn ticks ten times a second.
            self._collector.adjust(len(self.server_state.connections))
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await self._gateway.drain()
        await super().shutdown(sockets)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn's version raises the signal again on exit, which would skip closing the gateway."""
        earlier = {
            number: signal.signal(number, self.handle_exit) for number in (signal.SIGINT, signal.SIGTERM)
        }
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)


def serve(
    gateway: Gateway | GatewaySettings | None = None, *, host: str = "127.0.0.1", port: int = 8000
) -> None:
    """Serve until SIGTERM or SIGINT, then stop gracefully."""
    opened = gateway if isinstance(gateway, Gateway) else Gateway(gateway)
    server = Server(opened, host, port)

    async def run() -> None:
        async with opened:
            await server.serve()

    with asyncio.Runner(loop_factory=server.config.get_loop_factory()) as runner:
        runner.run(run())
