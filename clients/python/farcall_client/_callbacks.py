"""Runs the program's callbacks so that none can harm the client."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from typing import Any

from farcall_client._log import log
from farcall_client._tools import is_async

Hook = Callable[..., object]


async def call_unblocking(callback: Callable[..., Any], *arguments: object) -> Any:
    """Await a callback. A sync one gets a daemon thread, so a prompt left unanswered cannot hold up exit."""
    if is_async(callback):
        return await callback(*arguments)
    future: Future[Any] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(call_in_thread(callback, *arguments))
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=run, name="farcall-callback", daemon=True).start()
    value = await asyncio.wrap_future(future)
    return await value if inspect.isawaitable(value) else value


def call_in_thread(function: Callable[..., Any], *arguments: object) -> Any:
    """Call a function whose ending goes into a future. asyncio's would refuse StopIteration, and hang."""
    try:
        return function(*arguments)
    except StopIteration as error:
        raise RuntimeError("StopIteration was raised") from error


class Tasks:
    """Owns background tasks until they end."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def stop(self, grace: float = 0) -> None:
        """Give the tasks `grace` seconds, then cancel them. One that resists is left after a second."""
        tasks = self._tasks - {asyncio.current_task()}
        if tasks and grace:
            _, tasks = await asyncio.wait(tasks, timeout=grace)
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks, timeout=1)


class Hooks:
    """The lifecycle hooks. A sync one runs on the event loop, an async one in a task of its own."""

    def __init__(self) -> None:
        self.connected: list[Hook] = []
        self.disconnected: list[Hook] = []
        self.call_started: list[Hook] = []
        self.call_ended: list[Hook] = []
        self.approval_closed: list[Hook] = []
        self.tasks = Tasks()

    def fire(self, hooks: list[Hook], *arguments: object) -> None:
        for hook in hooks:
            try:
                value = hook(*arguments)
            except (Exception, asyncio.CancelledError) as error:
                log_failure(hook, error)
            else:
                if inspect.isawaitable(value):
                    self.tasks.spawn(_finish(hook, value))


async def _finish(hook: Hook, rest: Awaitable[object]) -> None:
    try:
        await rest
    except Exception as error:
        log_failure(hook, error)


def log_failure(callback: Hook, error: BaseException) -> None:
    """Log only the exception's type: its text may quote arguments or a token."""
    name = getattr(callback, "__qualname__", type(callback).__name__)
    log.warning("callback_failed", callback=name, error=type(error).__name__)
