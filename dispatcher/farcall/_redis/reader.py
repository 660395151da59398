"""One blocking reader over several streams."""

import asyncio
from collections.abc import Callable, Iterable
from typing import NoReturn

from hiredis import pack_command
from redis import exceptions

from farcall._redis.endpoint import SILENCE, Endpoint, back_off

_BLOCK_MS = 2000
_BATCH = 256


class Reader:
    """Hands each new entry's first value to `deliver`, in order, and carries on across reconnections.

    `on_lost` and `on_back` tell of each break, during which Redis may have lost writes.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        streams: Iterable[str],
        deliver: Callable[[bytes], None],
        on_lost: Callable[[], None],
        on_back: Callable[[], None],
    ) -> None:
        self.connected = False
        self._endpoint = endpoint
        self._cursors = {stream.encode(): b"0-0" for stream in streams}
        self._deliver = deliver
        self._on_lost = on_lost
        self._on_back = on_back

    def first_unread(self, stream: str) -> str:
        """The least id that an unread entry of this stream can have."""
        time, sequence = self._cursors[stream.encode()].decode().split("-")
        return f"{time}-{int(sequence) + 1}"

    async def run(self) -> NoReturn:
        failures, broken = 0, False
        while True:
            try:
                await self._read(broken)
            except (exceptions.RedisError, OSError):
                failures, broken = (0 if self.connected else failures + 1), True
            if self.connected:
                self.connected = False
                self._on_lost()
            await back_off(failures)

    async def _read(self, broken: bool) -> NoReturn:
        cursors = self._cursors
        async with self._endpoint.connect() as connection:
            # The first read does not block, so that it proves the connection at once.
            head: tuple[str | int, ...] = ("XREAD", "COUNT", _BATCH, "STREAMS")
            while True:
                await connection.send_packed_command(
                    pack_command((*head, *cursors, *cursors.values())), False
                )
                async with asyncio.timeout(_BLOCK_MS / 1000 + SILENCE):
                    streams = await connection.read_response()
                if not self.connected:
                    self.connected = True
                    head = ("XREAD", "COUNT", _BATCH, "BLOCK", _BLOCK_MS, "STREAMS")
                    if broken:
                        self._on_back()
                for stream, entries in streams or ():
                    cursors[stream] = entries[-1][0]
                    for _, fields in entries:
                        self._deliver(fields[1])
