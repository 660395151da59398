"""Listening on a port, and running a gateway there."""

import asyncio
import errno
import signal
import socket
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, nullcontext, suppress
from typing import Annotated, Any

import typer
from uvicorn.loops.auto import auto_loop_factory

from farcall_cli._common import Exit, fail
from farcall_gateway import Gateway
from farcall_gateway._server import Server

LOOPBACK = "127.0.0.1"

Port = Annotated[int, typer.Option(envvar="FARCALL_PORT", min=0, max=65535, help="0 takes a free one.")]
Origins = Annotated[
    list[str] | None,
    typer.Option("--origin", help="A page's origin that may connect. Repeatable. Default: FARCALL_ORIGINS."),
]


def listen(host: str, port: int) -> socket.socket:
    """Take the port before anything else starts, so that a clash costs nothing."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:  # TypeError: a name that cannot be encoded
        if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
            fail(f"Port {port} of {host} is in use. Choose another with --port.", Exit.UNAVAILABLE)
        fail(f"Cannot listen on port {port} of {host}: {error}", Exit.USAGE)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class _Server(Server):
    def capture_signals(self) -> Any:
        return nullcontext()  # `run_until_stopped` has them


@asynccontextmanager
async def serving(gateway: Gateway, listener: socket.socket) -> AsyncIterator[None]:
    """Open the gateway and serve it during the block. Leaving is a graceful stop."""
    server = _Server(gateway)
    async with gateway:
        task = asyncio.create_task(server.serve([listener]))
        try:
            while not server.started:  # uvicorn has no event for this
                if (await asyncio.wait([task], timeout=0.005))[0]:
                    task.result()
            yield
        finally:
            server.should_exit = True
            await task


def run_until_stopped(work: Coroutine[Any, Any, None]) -> bool:
    """Run `work`, and cancel it on SIGINT, SIGTERM or SIGHUP. True if it came to its own end."""

    async def run() -> bool:
        loop, task = asyncio.get_running_loop(), asyncio.create_task(work)

        def stop(*_: object) -> None:
            # Only once: a second signal must not cut short the clean-up, every step of which has a bound.
            loop.call_soon_threadsafe(lambda: task.cancelling() or task.cancel())

        for number in signal.Signals:
            # Under nohup, SIGHUP is ignored, and stays so.
            hangs_up = number.name == "SIGHUP" and signal.getsignal(number) != signal.SIG_IGN
            if hangs_up or number.name in ("SIGINT", "SIGTERM"):
                signal.signal(number, stop)
        try:
            with suppress(asyncio.CancelledError):
                await task
        finally:
            stop_signals = (each for each in signal.Signals if signal.getsignal(each) is stop)
            for number in stop_signals:
                signal.signal(number, signal.SIG_IGN)
        return not task.cancelled()

    with asyncio.Runner(loop_factory=auto_loop_factory()) as runner:
        return runner.run(run())
