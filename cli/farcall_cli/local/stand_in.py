"""The scripted worker of `farcall dev`. Workers share an agent's runs, so it must not run beside a real one."""

import asyncio
from contextlib import AsyncExitStack, suppress

from farcall import FarcallError
from farcall.backend import Backend
from farcall.backend.work import DEFAULT_AGENT
from farcall_cli.local.scripted_model import scripted_model
from farcall_common.log import Logger
from farcall_workers import Agent, Worker, WorkerSettings

log = Logger("farcall.dev")

_MARK = "dev-script"
"""A second agent that only stand-ins serve. It tells them from real workers, including one that has just stopped."""
_CHECK_INTERVAL = 0.25
_STILL_LISTED_SECONDS = 11
"""Redis lists a worker for 10 s after it stops."""


class StandIn:
    def __init__(self, backend: Backend, settings: WorkerSettings) -> None:
        self._backend = backend
        self._settings = settings
        self._serving = AsyncExitStack()

    async def start(self) -> bool:
        """False if a real worker is already running."""
        if await self._is_replaced():
            return False
        worker = Worker(Agent(scripted_model()), Agent(scripted_model(), name=_MARK), settings=self._settings)
        await self._serving.enter_async_context(worker)
        return True

    async def start_later(self) -> None:
        """Start after all, if the worker that `start` saw had just stopped."""
        await asyncio.sleep(_STILL_LISTED_SECONDS)
        with suppress(FarcallError):
            if await self.start():
                await self.give_way()

    async def give_way(self) -> None:
        """Stop once a real worker appears. It stays stopped, so that messages wait while that worker restarts."""
        while True:
            await asyncio.sleep(_CHECK_INTERVAL)
            with suppress(FarcallError):
                if await self._is_replaced():
                    break
        await self.stop()
        log.info("stand_in_stopped", cause=f"Another worker serves the agent `{DEFAULT_AGENT}`.")

    async def stop(self) -> None:
        await self._serving.aclose()

    async def _is_replaced(self) -> bool:
        workers = await self._backend.ops.workers()
        return any(DEFAULT_AGENT in each.agents and _MARK not in each.agents for each in workers)
