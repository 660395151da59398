"""Real parts for tests, all on loopback, all ended when the test ends.

    async def test_a_call_runs_once(stack):
        stack.configure(lease=1)                    # before anything starts
        dispatcher = await stack.dispatcher()       # allow-all, unless stack.apply_policy(...) came first
        gateway = await stack.gateway()             # or stack.gateway_process()
        device = await stack.client_process(gateway)   # or stack.client(...), stack.raw_client(...)
        outcome = await dispatcher.call(stack.session, "effect", {})
        assert device.effects(outcome.call_id) == 1

The fixtures are in tests/conftest.py, and the tools of a client process in device.py.
"""

from tests.harness.client_process import ClientProcess
from tests.harness.gateways import GatewayProcess, GatewayTask
from tests.harness.processes import Process, free_port
from tests.harness.proxy import Proxy
from tests.harness.raw_client import RawClient
from tests.harness.redis_server import RedisServer
from tests.harness.stack import ALLOW_ALL, Stack
from tests.harness.topologies import Cluster, SecuredServer, SentinelGroup
from tests.harness.waiting import PATIENCE, eventually

__all__ = [
    "ALLOW_ALL",
    "PATIENCE",
    "ClientProcess",
    "Cluster",
    "GatewayProcess",
    "GatewayTask",
    "Process",
    "Proxy",
    "RawClient",
    "RedisServer",
    "SecuredServer",
    "SentinelGroup",
    "Stack",
    "eventually",
    "free_port",
]
