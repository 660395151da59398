"""How `ops` and `doctor` open a namespace."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from farcall import Dispatcher, Settings
from farcall_cli._common import load_settings

T = TypeVar("T")


def operator_settings(redis_url: str | None, namespace: str | None) -> Settings:
    """With none marked as set, or a variable left in this shell would be stored for the whole namespace."""
    given = load_settings(Settings, redis_url=redis_url, namespace=namespace)
    return Settings.model_construct(set(), **dict(given))


def as_operator(
    redis_url: str | None, namespace: str | None, work: Callable[[Dispatcher], Awaitable[T]]
) -> T:
    async def run() -> T:
        async with Dispatcher(settings=operator_settings(redis_url, namespace), caller="cli") as dispatcher:
            return await work(dispatcher)

    return asyncio.run(run())
