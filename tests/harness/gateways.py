"""Gateways, in this process or in their own. Each has `url`, `port` and `stop()`."""

import asyncio
import contextlib
import socket

import httpx
import uvicorn

from farcall_gateway._server import WebSocket
from tests.harness.forks import FARCALL
from tests.harness.processes import Process, free_port
from tests.harness.roots import NO_ROOTS
from tests.harness.waiting import PATIENCE, eventually


async def answers(url):
    """Whether a GET gives 200."""
    async with httpx.AsyncClient(trust_env=False, verify=NO_ROOTS) as http:
        try:
            return (await http.get(url)).status_code == 200
        except httpx.TransportError:
            return False


class _Server(uvicorn.Server):
    """Stops without uvicorn's pauses, which would add a fifth of a second for each server of each test."""

    def __init__(self, config):
        super().__init__(config)
        self.stopping = asyncio.Event()

    async def main_loop(self):
        await self.on_tick(0)
        await self.stopping.wait()

    async def shutdown(self, sockets=None):
        state = self.server_state
        for server in self.servers:
            server.close()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self.config.timeout_graceful_shutdown):
                await asyncio.sleep(0)  # A connection that was just accepted joins the others.
                for connection in list(state.connections):
                    connection.shutdown()
                await eventually(lambda: not (state.connections or state.tasks))
        for task in state.tasks:
            task.cancel()
        await self.lifespan.shutdown()

    def capture_signals(self):
        return contextlib.nullcontext()  # Ctrl-C belongs to pytest.


class GatewayTask:
    """Any ASGI app, served by uvicorn on the test's event loop."""

    def __init__(self, app, port=0):
        self.app = app
        self.gateway = None
        """The `Gateway`, where `Stack.gateway` made it."""
        self._socket = socket.create_server(("127.0.0.1", port or free_port()))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port = self._socket.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        config = uvicorn.Config(
            app,
            ws=WebSocket,
            ws_per_message_deflate=False,
            ws_max_size=64 << 20,
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=2,
        )
        self._server = _Server(config)
        self._task = asyncio.create_task(self._serve())

    async def _serve(self):
        try:
            await self._server.serve([self._socket])
        except SystemExit as error:
            raise RuntimeError("The app failed to start; see the captured log.") from error
        finally:
            self._socket.close()

    @property
    def connections(self):
        return len(self._server.server_state.connections)

    async def started(self):
        await eventually(lambda: self._server.started or self._task.done(), what="uvicorn to start")
        assert self._server.started, self._task.exception()
        return self

    async def stop(self):
        if self.gateway is not None:
            await self.gateway.drain()
        self._server.stopping.set()
        await asyncio.wait_for(self._task, PATIENCE)


class GatewayProcess(Process):
    """`farcall gateway`. `stop()` is its graceful stop, and `kill()` its crash."""

    def __init__(self, log, env, port=None, arguments=()):
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        super().__init__([*FARCALL, "gateway", "--port", self.port, *arguments], log, env)

    async def started(self):
        await self.until(lambda: answers(f"{self.url}/readyz"), "the gateway to be ready")
        return self
