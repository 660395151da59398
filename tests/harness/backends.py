"""The one list of what tests can run on. A backend has `url`, `real`, `start()` and `stop()`."""

import os
from functools import partial

from tests.harness.redis_server import REDIS_8, VALKEY, FakeRedisServer, RedisServer
from tests.harness.topologies import Cluster, SecuredServer, SentinelGroup

_BACKENDS = {
    "redis": RedisServer,
    "fakeredis": FakeRedisServer,
    "redis8": partial(RedisServer, program=REDIS_8),
    "valkey": partial(RedisServer, program=VALKEY),
    "tls-acl": SecuredServer,
    # Shared backends must not fail over just because the machine is busy.
    "sentinel": partial(SentinelGroup, down_after_ms=30_000),
    "cluster": partial(Cluster, node_timeout_ms=30_000),
}

EVERY = list(_BACKENDS)
"""What the contract in tests/redis runs on."""

DEFAULT = os.environ.get("FARCALL_TEST_BACKEND", "redis")
"""What the `stack` fixture runs on."""

ALL = list(dict.fromkeys([DEFAULT, "fakeredis"]))
"""What the `any_stack` fixture runs on."""


def start(name, directory):
    return _BACKENDS[name](directory).start()
