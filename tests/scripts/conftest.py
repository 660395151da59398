import contextlib
import time
from types import SimpleNamespace

import pytest

from farcall_workers import ScriptWorker, WorkerSettings
from tests.workers.conftest import make_rig, rig  # noqa: F401


@pytest.fixture
async def script_worker(stack, spare_sandboxes):
    """`await script_worker(script_cpu=1)` is an open worker in this process. It closes before the stack."""

    def hand_on(idle, spares):
        if idle and idle[-1].usable:
            spares.append(idle.pop())

    async with contextlib.AsyncExitStack() as exits:

        async def start(dispatcher=None, on=stack, **settings):
            worker = ScriptWorker(settings=WorkerSettings(**on._settings(**settings)), dispatcher=dispatcher)
            if spare_sandboxes is False:
                return await exits.enter_async_context(worker)
            idle, spares = worker._sandboxes._idle, spare_sandboxes[worker.settings.script_memory_bytes]
            if spares:
                idle.append(spares.pop())
            await exits.enter_async_context(worker)
            exits.callback(hand_on, idle, spares)
            return worker

        yield start


@pytest.fixture
async def run(stack, script_worker):
    """`await run(code)` is the ended execution. The first use starts a worker, with a dispatcher of its own."""
    opened = []

    async def run(code, **options):
        if not opened:
            opened.append(await stack.dispatcher())
            run.worker = await script_worker()
        return await opened[0].scripts.run(stack.session, code, **options)

    return run


@pytest.fixture
def age_tokens(monkeypatch):
    """After `age_tokens(seconds)`, this process's gateways give ATP tokens that are already that old."""

    def age(seconds):
        monkeypatch.setattr(
            "farcall_gateway.protocols.atp.clients.time", SimpleNamespace(time=lambda: time.time() - seconds)
        )

    return age


@pytest.fixture
async def atp(stack):
    """`await atp(tools=[...])` is an httpx client with an ATP token. Other keywords are members of `init`."""

    async def init(gateway=None, scopes=("call", "tools", "approve"), claims=None, **said):
        first = await stack.http(gateway, token=stack.token(scopes=scopes, **claims or {}))
        answer = await first.post("/atp/api/init", json=said)
        assert answer.status_code == 200, answer.text
        http = await stack.http(gateway, token=answer.json()["token"])
        http.base_url, http.given = http.base_url.join("/atp/api"), answer.json()
        return http

    return init
