"""The WebSocket transport."""

from asyncio import create_task, timeout
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

from starlette.requests import HTTPConnection
from starlette.types import Receive, Scope, Send

from farcall_gateway._services import Services
from farcall_gateway.connection.connection import Connection

SEND_AT_ONCE = "farcall.send_at_once"
"""In a scope of farcall's own server: `Transport.send_at_once` for the socket."""
_PIECE_CHARS = 8192


class WebSocketEndpoint:
    """Plain ASGI, for speed: every call sends two frames through here."""

    def __init__(self, services: Services) -> None:
        self._services = services

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await receive()
        # Accept even a connection that will be refused: browsers hide a failed handshake's status from scripts.
        await send({"type": "websocket.accept"})
        socket = (_SocketInPieces if scope["query_string"] == b"pieces" else _Socket)(scope, receive, send)
        # In a task of its own, a message need not wake every middleware of the app on its way here.
        await create_task(Connection(self._services, HTTPConnection(scope), socket).serve(socket))
        with suppress(OSError, RuntimeError):
            async with timeout(1):
                await send({"type": "websocket.close"})


class _Socket(AsyncIterator[str | bytes]):
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send_at_once: Callable[[bytes], bool] | None = scope.get(SEND_AT_ONCE)
        self._receive = receive
        self._send = send

    async def __anext__(self) -> str | bytes:
        event = await self._receive()
        if event["type"] != "websocket.receive":
            raise StopAsyncIteration
        message: str | bytes = event.get("text") or event.get("bytes") or ""
        return message

    async def send(self, message: str) -> None:
        try:
            await self._send({"type": "websocket.send", "text": message})
        except RuntimeError as error:  # The server has closed the socket itself.
            raise ConnectionError from error

    def send_at_once(self, message: bytes) -> bool:
        return self._send_at_once is not None and self._send_at_once(message)


class _SocketInPieces(_Socket):
    """A browser says nothing of a message until all of it has come, so on a slow link a long one looks like silence."""

    async def send(self, message: str) -> None:
        last = (len(message) - 1) // _PIECE_CHARS * _PIECE_CHARS
        for start in range(0, last, _PIECE_CHARS):
            await super().send(message[start : start + _PIECE_CHARS] + "+")
        await super().send(message[last:])

    def send_at_once(self, message: bytes) -> bool:
        return len(message) <= _PIECE_CHARS and super().send_at_once(message)
