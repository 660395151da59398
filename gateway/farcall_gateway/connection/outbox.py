"""One client's queue of outgoing frames."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from pydantic import BaseModel

from farcall_gateway._limits import Limits

_BATCH_BYTES = 256 * 1024


class Transport(Protocol):
    async def send(self, message: str) -> None:
        """Wait while the client is not reading. Raise OSError if it has gone."""

    def send_at_once(self, message: bytes) -> bool:
        """Send it if that takes no waiting, which saves a task. False if it was not sent."""


class Flusher:
    """Flushes a gateway's outboxes, with one timer for each delay. A timer for each would cost as much as its send."""

    def __init__(self) -> None:
        # By loop too: a gateway can be opened again on another, where the old one's timers never fire.
        self._waiting: dict[tuple[asyncio.AbstractEventLoop, float], set[Outbox]] = {}

    def schedule(self, outbox: "Outbox", loop: asyncio.AbstractEventLoop, within: float) -> None:
        if (waiting := self._waiting.get((loop, within))) is None:
            waiting = self._waiting[loop, within] = set()
            loop.call_later(within, self._time_is_up, loop, within)
        waiting.add(outbox)

    def _time_is_up(self, loop: asyncio.AbstractEventLoop, within: float) -> None:
        for outbox in self._waiting.pop((loop, within)):
            outbox.flush()


class Outbox:
    """Sends the frames of one loop tick as one message. An idle client costs no task.

    A client that does not read is dropped, and nothing is lost by that: its calls are in Redis.
    """

    __slots__ = (
        "_bytes",
        "_flusher",
        "_frames",
        "_held",
        "_limits",
        "_loop",
        "_open",
        "_stalled",
        "_transport",
        "_watchdog",
        "_writer",
        "sent_at",
    )

    def __init__(
        self, transport: Transport, limits: Limits, flusher: Flusher, stalled: Callable[[], None]
    ) -> None:
        self._transport = transport
        self._limits = limits
        self._flusher = flusher
        self._stalled: Callable[[], None] | None = stalled
        self._frames: list[bytes] = []
        self._held: list[bytes] | None = None
        self._bytes = 0
        self._writer: asyncio.Task[None] | None = None
        self._watchdog: asyncio.TimerHandle | None = None
        self._open = True
        self._loop = asyncio.get_running_loop()
        self.sent_at = 0.0
        """When the latest send began, on the loop's clock."""

    def put(self, frame: BaseModel) -> None:
        self.put_json(frame.__pydantic_serializer__.to_json(frame))

    def put_json(self, frame: bytes, *, within: float = 0) -> None:
        """Queue a frame. It may wait `within` seconds, to share a message with a later frame."""
        if not self._open:
            return
        if self._held is not None:
            self._held.append(frame)
            return
        limits, size = self._limits, len(frame) + 64
        if self._bytes > limits.settings.send_buffer_bytes or (
            self._bytes > _BATCH_BYTES and limits.buffered_bytes > limits.settings.gateway_buffer_bytes
        ):
            self._give_up()
            return
        self._frames.append(frame)
        self._bytes += size
        limits.buffered_bytes += size
        self._flusher.schedule(self, self._loop, within)

    def hold(self) -> None:
        """Hold back new frames until `release`."""
        self._held = self._held or []

    def release(self, *, discard: bool = False) -> None:
        held, self._held = self._held, None
        for frame in held if held and not discard else ():
            self.put_json(frame)

    def flush(self) -> None:
        if self._writer or not self._frames:
            return
        if self._bytes <= _BATCH_BYTES and self._transport.send_at_once(b"[%b]" % b",".join(self._frames)):
            self.sent_at = self._loop.time()
            self._empty()
        else:
            self._writer = self._loop.create_task(self._write())

    async def flushed(self) -> None:
        await asyncio.sleep(0)  # The frames of this tick share a message.
        self.flush()
        if self._writer:
            await asyncio.wait([self._writer])

    async def close(self, grace: float) -> None:
        self._open, self._stalled = False, None
        self.flush()
        if writer := self._writer:
            try:
                await asyncio.wait([writer], timeout=grace)
            finally:
                writer.cancel()
                self._empty()
            await asyncio.wait([writer])
        if self._watchdog:
            self._watchdog.cancel()
            self._watchdog = None

    def _empty(self) -> None:
        self._limits.buffered_bytes -= self._bytes
        self._frames, self._bytes = [], 0

    def _give_up(self) -> None:
        self._empty()
        if self._stalled:
            self._stalled()

    async def _write(self) -> None:
        try:
            while self._frames:
                self.sent_at = self._loop.time()
                if self._watchdog is None:
                    self._watch()
                await self._transport.send(self._next_message())
        except OSError:
            self._open = False
            self._give_up()
        finally:
            self._writer = None

    def _watch(self) -> None:
        """Enforce `send_timeout` with one timer for many messages. A timeout around each costs more than the send."""
        self._watchdog = None
        if self._writer is None:
            return
        if (left := self.sent_at + self._limits.settings.send_timeout - self._loop.time()) > 0:
            self._watchdog = self._loop.call_later(left, self._watch)
        else:
            self._writer.cancel()
            self._open = False
            self._give_up()

    def _next_message(self) -> str:
        count, size = len(self._frames), self._bytes
        if size > _BATCH_BYTES:
            count = size = 0
            while size < _BATCH_BYTES:
                size += len(self._frames[count]) + 64
                count += 1
        message = b"[%b]" % b",".join(self._frames[:count])
        del self._frames[:count]
        self._bytes -= size
        self._limits.buffered_bytes -= size
        return message.decode()
