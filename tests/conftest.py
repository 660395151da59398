"""Fixtures for every test. See tests/harness/__init__.py."""

import asyncio
import gc
import itertools
import os
import shutil
import signal
import sys
from collections import defaultdict

import hypothesis
import pytest

from farcall_cli._imports import importing
from tests.harness import PATIENCE, RedisServer, Stack, backends, roots
from tests.harness.chromium import launched
from tests.harness.redis_server import REDIS_7_2_4, REDIS_8, VALKEY

STRICT = os.environ.get("FARCALL_TEST_STRICT") == "1"

roots.trust_none()
gc.set_threshold(10_000)  # As in `farcall gateway`: most of a request's objects are gone before a collection.

# Its limits are on wall time, which here depends on what the other workers do.
hypothesis.settings.register_profile("busy", deadline=None, suppress_health_check=["too_slow"])
hypothesis.settings.load_profile("busy")

# Under nohup, or in a script's background, these are ignored, and every child would inherit that.
for _number, _handler in ((signal.SIGINT, signal.default_int_handler), (signal.SIGHUP, lambda *_: None)):
    if signal.getsignal(_number) is signal.SIG_IGN:
        signal.signal(_number, _handler)


@pytest.fixture(autouse=True)
async def no_task_outlives_its_test():
    """The tests of one process share an event loop, so that they can share Chromium."""
    before = asyncio.all_tasks()
    yield
    if left := asyncio.all_tasks() - before - {asyncio.current_task()}:
        for task in left:
            task.cancel()
        assert not (await asyncio.wait(left, timeout=PATIENCE))[1]


@pytest.fixture(scope="session")
def backend(tmp_path_factory):
    """`backend(name)` is that backend's shared server, started on first use."""
    servers = {}

    def get(name):
        if name not in servers:
            servers[name] = backends.start(name, tmp_path_factory.mktemp(name))
        return servers[name]

    get.started = servers
    yield get
    for server in servers.values():
        server.stop()


@pytest.fixture(scope="session")
async def spare_sandboxes():
    """Idle sandboxes, by their memory limit, which `script_worker` hands from one test's worker to the next's."""
    spares = defaultdict(list)
    yield spares
    for sandbox in itertools.chain(*spares.values()):
        await sandbox.close()


@pytest.fixture(scope="session")
def redis_server(backend):
    """The shared real server. A test that stops, kills or reconfigures Redis takes `own_redis` instead."""
    return backend(backends.DEFAULT)


@pytest.fixture
def own_redis(tmp_path_factory):
    """`own_redis(appendonly="yes", appendfsync="always")` starts a server for this test alone.

    `own_redis(SentinelGroup)` and `own_redis(Cluster, replicas=1)` start those.
    """
    servers = []

    def start(kind=RedisServer, **config):
        servers.append(kind(tmp_path_factory.mktemp("redis"), **config))
        return servers[-1].start()

    yield start
    for server in servers:
        server.kill()


@pytest.fixture
async def make_stack(backend, own_redis, tmp_path_factory):
    """`await make_stack(server, lease=1)` is a stack on any server. It closes before `own_redis` does."""
    stacks = []

    async def make(server, **settings):
        stacks.append(Stack(server, tmp_path_factory.mktemp("stack"), **settings))
        return stacks[-1]

    yield make
    for stack in reversed(stacks):
        await stack.close()
    # Or each SCAN, as in erasing a session, would walk the keys of all earlier tests.
    for server in {each.server for each in stacks} & {*backend.started.values()}:
        if isinstance(server, RedisServer):
            server.flush()


@pytest.fixture
async def stack(make_stack, redis_server):
    """A fresh namespace on real Redis."""
    return await make_stack(redis_server)


@pytest.fixture(params=backends.ALL)
async def any_stack(request, make_stack, backend):
    """A fresh namespace on each backend in turn."""
    server = backend(request.param)
    # fakeredis compiles a script for each run, and so the upkeep of 16 partitions would outweigh most tests.
    return await make_stack(server, **{} if server.real else {"partitions": 4})


@pytest.fixture(scope="session")
def program():
    """`program("nginx")` is its path. The test is skipped if it is not on PATH."""
    return lambda name: shutil.which(name) or pytest.skip(f"{name} is not on PATH")


@pytest.fixture(scope="session")
async def chromium(program, tmp_path_factory):
    """The shared browser. A test takes `context`, from tests/browser/conftest.py."""
    async with launched(program("chromium"), tmp_path_factory.mktemp("chromium")) as browser:
        yield browser


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config):
    if sys.platform == "linux":  # macOS does not survive such forks.
        from tests.harness.workers import fork_workers

        fork_workers(config)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The garbage collector skips all that the tests import. With it, each of its passes would take seconds."""
    with importing():
        return (yield)


_FROZEN_MODULES = pytest.StashKey()


def pytest_runtest_setup(item):
    """The same for a framework that an earlier test imported."""
    if len(sys.modules) > item.session.stash.get(_FROZEN_MODULES, 0) + 100:
        item.session.stash[_FROZEN_MODULES] = len(sys.modules)
        gc.collect()
        gc.freeze()


_OTHER_SERVERS = [REDIS_7_2_4, REDIS_8, VALKEY, "redis8", "valkey"]


def pytest_itemcollected(item):
    """Marks as slow what takes Chromium or builds the wheel, and each case that names another server."""
    given = item.callspec.params.values() if hasattr(item, "callspec") else ()
    names = [each.get("program") if isinstance(each, dict) else each for each in given]
    if {"chromium", "wheel"} & {*item.fixturenames} or any(
        isinstance(name, str) and name in _OTHER_SERVERS for name in names
    ):
        item.add_marker("slow")


def _fail_if_strict(report):
    if STRICT and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"FARCALL_TEST_STRICT=1 allows no skip. {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_if_strict((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_if_strict((yield))
