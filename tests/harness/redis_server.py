"""Servers that speak Redis, each a process on a free loopback port."""

import shutil
import socket
import sys
import time

import pytest
import redis

from tests.harness.processes import ROOT, Process, free_port
from tests.harness.waiting import PATIENCE

# `make servers` puts these here. They stay off PATH, where each would hide the system's redis-server.
VALKEY = str(ROOT / ".servers/valkey/bin/valkey-server")
REDIS_8 = str(ROOT / ".servers/redis8/bin/redis-server")
REDIS_7_2_4 = str(ROOT / ".servers/redis7.2.4/bin/redis-server")


class RedisServer:
    """A real server. Keywords are its configuration, with `_` for `-`. It keeps its port and directory."""

    real = True
    detached = False

    def __init__(self, directory, *, program="redis-server", **config):
        self.directory = directory
        self.program = program
        self.config = {"save": "", "appendonly": "no"} | config
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.process = None

    def command(self):
        path = shutil.which(self.program) or pytest.skip(f"{self.program} is not installed")
        command = [path, "--bind", "127.0.0.1", "--port", self.port, "--dir", self.directory]
        for name, value in self.config.items():
            command += [f"--{name.replace('_', '-')}", *(str(value).split() or [""])]
        return command

    def start(self):
        """Return once it has loaded its data and answers."""
        self.process = Process(self.command(), self.directory / "server.log", detached=self.detached)
        deadline = time.monotonic() + PATIENCE
        while not self._answers():
            self.process.require_alive()
            if time.monotonic() > deadline:
                self.kill()
                raise AssertionError(f"{self.program} did not answer:\n{self.process.output}")
            time.sleep(0.01)
        return self

    def stop(self):
        """Shut down cleanly."""
        if self.process is not None:
            self.process.terminate()

    def kill(self):
        """kill -9."""
        if self.process is not None:
            self.process.kill()

    def restart(self):
        """kill -9 if it is running, then start on the same port and files."""
        self.kill()
        return self.start()

    def ask(self, *command):
        """Run one command on a connection of its own, blocking. Bytes come back as text."""
        options = {"protocol": 2, "decode_responses": True, "socket_timeout": PATIENCE, "retry": None}
        with redis.Redis("127.0.0.1", self.port, **options) as client:
            return client.execute_command(*command)

    def flush(self):
        """Delete every key. The scripts stay loaded."""
        assert self._reply(b"FLUSHALL", PATIENCE) == b"+OK\r\n"

    def _reply(self, word, timeout):
        """Far cheaper than `ask`, which builds a client."""
        with socket.create_connection(("127.0.0.1", self.port), timeout) as connection:
            connection.sendall(b"*1\r\n$%d\r\n%b\r\n" % (len(word), word))
            return connection.recv(64)

    def _answers(self):
        try:
            return self._reply(b"PING", 1).startswith((b"+PONG", b"-NOAUTH"))
        except OSError:
            return False


class FakeRedisServer(RedisServer):
    """fakeredis over TCP. In a process of its own, so that its threads end with it."""

    real = False

    def __init__(self, directory):
        super().__init__(directory, program="fakeredis")

    def command(self):
        return [sys.executable, "-P", ROOT / "tests/harness/fake_redis.py", self.port]
