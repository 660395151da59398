import contextlib

import pytest

from farcall_workers import ScriptWorker, WorkerSettings


@pytest.fixture
async def script_worker(stack):
    """`await script_worker(script_cpu=1)` is an open worker in this process. It closes before the stack."""
    async with contextlib.AsyncExitStack() as exits:

        async def start(dispatcher=None, on=stack, **settings):
            worker = ScriptWorker(settings=WorkerSettings(**on._settings(**settings)), dispatcher=dispatcher)
            return await exits.enter_async_context(worker)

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
