"""How a command that is not a server opens a namespace: without changing its settings."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import wraps
from inspect import Signature, signature
from typing import Any, TypeVar

from farcall import Dispatcher, Settings
from farcall_cli._options import Namespace, RedisUrl, Tenant, load_settings

T = TypeVar("T")


def operator_settings(redis_url: str | None, namespace: str | None) -> Settings:
    """Settings with no field marked as set, so that a stray variable is not stored for the whole namespace."""
    given = load_settings(Settings, redis_url=redis_url, namespace=namespace)
    return Settings.model_construct(set(), **dict(given))


@dataclass(frozen=True)
class Deployment:
    """Where a command acts. Each field is one of its options."""

    tenant: Tenant = None
    redis_url: RedisUrl = None
    namespace: Namespace = None

    def run(self, work: Callable[[Dispatcher], Awaitable[T]]) -> T:
        """Open a dispatcher, and give `work` the tenant's view of it."""

        async def opened() -> T:
            settings = operator_settings(self.redis_url, self.namespace)
            async with Dispatcher(settings=settings, caller="cli") as dispatcher:
                return await work(dispatcher.tenant(self.tenant))

        return asyncio.run(opened())


def on_deployment(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--tenant`, `--redis-url` and `--namespace` to a command, whose first parameter is their `Deployment`."""
    _, *own = signature(command).parameters.values()
    shared = signature(Deployment).parameters

    @wraps(command)
    def with_options(**options: Any) -> None:
        deployment = Deployment(**{name: options.pop(name) for name in shared})
        command(deployment, **options)

    # Typer finds a command's options in these two.
    parameters = [*own, *shared.values()]
    with_options.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    with_options.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_options
