"""SSE's equivalent of a socket. It lives on one gateway, and outlasts the requests that read and write it."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress

from farcall import FarcallError

IDLE_SECONDS = 5.0
"""A channel that nobody has read for this long has lost its client."""
_UNREAD_BYTES = 1 << 20


class Gone(FarcallError):
    code = "channel_gone"
    retryable = True

    def __init__(self) -> None:
        super().__init__("The channel has closed, or has lost a message. Connect again.")


class Channel(AsyncIterator[bytes]):
    """Numbered messages down, and a stream of bytes up, with one message to a line."""

    def __init__(self, hello: bytes, message_bytes: int) -> None:
        self._message_bytes = message_bytes
        self._closed = False
        self._waiters: set[asyncio.Future[None]] = set()
        self._unread: list[bytes] = []
        self._unread_bytes = 0
        self._acknowledged = 0
        self._readers = 0
        self._last_read = time.monotonic()
        self._offset = 0
        self._line = bytearray()
        self._lines = deque([hello])

    # The side that `Connection` uses.

    async def __anext__(self) -> bytes:
        while not self._lines:
            if self._closed or not self._patience():
                raise StopAsyncIteration
            await self._change(self._patience())
        self._notify()
        return self._lines.popleft()

    async def send(self, message: str) -> None:
        """Like a socket, this waits while the client is behind."""
        while self._unread_bytes > _UNREAD_BYTES and not self._closed:
            await self._change(IDLE_SECONDS)
        if self._closed:
            raise ConnectionError
        # In JSON a line break can only be white space, but it would end an event's data.
        self._unread.append(message.encode().translate(None, b"\r\n"))
        self._unread_bytes += len(self._unread[-1])
        self._notify()

    def send_at_once(self, message: bytes) -> bool:
        return False

    def close(self) -> None:
        """Take no more messages. Those that are queued, such as `goodbye`, can still be read."""
        self._closed = True
        self._notify()

    async def linger(self) -> None:
        """Give the client a moment to read the last messages."""
        with suppress(TimeoutError):
            async with asyncio.timeout(IDLE_SECONDS):
                while self._unread:
                    await self._change(IDLE_SECONDS)

    # The side that the client's requests use.

    async def read(self, after: int, wait: float) -> list[bytes]:
        """The messages that follow the first `after`, waiting up to `wait` seconds for one."""
        known = after - self._acknowledged
        if not 0 <= known <= len(self._unread):
            raise Gone
        if known:
            self._unread_bytes -= sum(map(len, self._unread[:known]))
            del self._unread[:known]
            self._acknowledged = after
            self._notify()
        deadline = time.monotonic() + wait
        self._readers += 1
        try:
            while not (self._unread or self._closed) and (left := deadline - time.monotonic()) > 0:
                await self._change(left)
        finally:
            self._readers -= 1
            self._last_read = time.monotonic()
        # A read that its client has abandoned may wake after a newer one has moved on.
        if self._acknowledged != after or (self._closed and not self._unread):
            raise Gone
        return self._unread.copy()

    async def write(self, offset: int, data: bytes, wait: float) -> None:
        """Take the bytes that follow the first `offset`. A repeat is ignored."""
        deadline = time.monotonic() + wait
        while self._lines and not self._closed:
            if (left := deadline - time.monotonic()) <= 0:
                raise Gone
            await self._change(left)
        # Writing to a closed channel is no error: the client's next read says why it closed.
        if self._closed or offset + len(data) <= self._offset:
            return
        if offset != self._offset:
            raise Gone
        self._offset += len(data)
        first, *others = data.split(b"\n")
        self._line += first
        if others or len(self._line) > self._message_bytes:  # The connection refuses an overlong one.
            self._lines.append(bytes(self._line))
            self._lines.extend(others[:-1])
            self._line = bytearray(others[-1] if others else b"")
            self._notify()

    def _patience(self) -> float:
        return IDLE_SECONDS if self._readers else max(0, self._last_read + IDLE_SECONDS - time.monotonic())

    async def _change(self, seconds: float) -> None:
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.add(waiter)
        try:
            await asyncio.wait([waiter], timeout=seconds)
        finally:
            self._waiters.discard(waiter)

    def _notify(self) -> None:
        while self._waiters:
            self._waiters.pop().set_result(None)
