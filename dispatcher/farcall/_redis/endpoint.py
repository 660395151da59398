"""From a URL to open connections."""

import asyncio
import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from redis.asyncio import ConnectionPool
from redis.asyncio.connection import AbstractConnection
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from farcall._errors import InvalidRequest

SILENCE = 5.0
"""Seconds without an expected reply after which a connection counts as dead."""


class Endpoint:
    """One Redis server."""

    def __init__(self, url: str) -> None:
        try:
            # redis-py's defaults differ between versions, and retrying is the caller's job, so set each.
            self._pool = ConnectionPool.from_url(
                url, protocol=2, socket_timeout=None, retry=Retry(NoBackoff(), 0)
            )
        except ValueError as error:
            raise InvalidRequest(f"The Redis URL is not usable: {error}") from None

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[AbstractConnection]:
        connection: AbstractConnection = self._pool.make_connection()  # type: ignore[no-untyped-call]
        try:
            async with asyncio.timeout(SILENCE):
                await connection.connect()
            yield connection
        finally:
            await connection.disconnect(nowait=True)


async def back_off(failures: int) -> None:
    """Pause before the next attempt to connect: briefly at first, and never for more than half a second."""
    await asyncio.sleep(random.uniform(0.5, 1) * min(0.5, 0.01 * 2 ** min(failures, 6)))
