"""The one list of what tests can run on. A backend has `url`, `real`, `start()` and `stop()`."""

import os

from tests.harness.redis_server import FakeRedisServer, RedisServer

_BACKENDS = {
    "redis": RedisServer,
    "fakeredis": FakeRedisServer,
}

DEFAULT = os.environ.get("FARCALL_TEST_BACKEND", "redis")
"""What the `stack` fixture runs on."""

ALL = list(dict.fromkeys([DEFAULT, "fakeredis"]))
"""What the `any_stack` fixture runs on."""


def start(name, directory):
    return _BACKENDS[name](directory).start()
