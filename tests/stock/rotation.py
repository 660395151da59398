"""Gateways behind one address, taking requests in turn."""

import asyncio
import contextlib
import re
from collections import Counter


class Rotation:
    """A reverse proxy with no stickiness: every request has a connection of its own, to the next gateway.

    `token` is added as a bearer token, for a client that cannot send one. Call `start`, then add `gateways`.
    """

    def __init__(self, token=None):
        self.token = token
        self.gateways = []
        self.served = Counter()
        """Requests, by gateway."""
        self.answered = bytearray()
        """Every byte that has gone back to a client."""
        self._tasks = set()

    async def start(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def stop(self):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _serve(self, near_reader, near):
        self._tasks.add(asyncio.current_task())
        ignored = (OSError, asyncio.IncompleteReadError, asyncio.CancelledError)
        with contextlib.suppress(*ignored), contextlib.closing(near):
            head = await near_reader.readuntil(b"\r\n\r\n")
            gateway = self.gateways[self.served.total() % len(self.gateways)]
            self.served[gateway.url] += 1
            head = re.sub(rb"(?im)^(connection|host):.*\n", b"", head[:-2])
            head += f"Host: 127.0.0.1:{gateway.port}\r\nConnection: close\r\n".encode()
            if self.token:
                head += f"Authorization: Bearer {self.token}\r\n".encode()
            far_reader, far = await asyncio.open_connection("127.0.0.1", gateway.port)
            with contextlib.closing(far):
                far.write(head + b"\r\n")
                await asyncio.gather(
                    _pump(near_reader, far, bytearray()), _pump(far_reader, near, self.answered)
                )
        self._tasks.discard(asyncio.current_task())


async def _pump(reader, writer, record):
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while data := await reader.read(1 << 16):
            record += data
            writer.write(data)
            await writer.drain()
