"""The Redis that `farcall demo` and `farcall dev` start when they are given no URL."""

import asyncio
import os
import shutil
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from redis import RedisError
from redis.asyncio import Redis

from farcall import Unavailable
from farcall_cli._serving import LOOPBACK
from farcall_cli.local.children import child

_PATIENCE = 60
_FAKEREDIS = """
import socket, sys, fakeredis
server = fakeredis.TcpFakeServer((sys.argv[1], int(sys.argv[2])), bind_and_activate=False)
server.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each pipeline would wait 40 ms.
server.server_bind()
server.server_activate()
server.serve_forever()
"""
ON_FAKEREDIS = "fakeredis, so nothing is kept. Install redis-server or valkey-server to keep state."


class PrivateRedis(NamedTuple):
    url: str
    program: str | None
    """The real server's name, or None for fakeredis."""


def given_url(flag: str | None) -> str | None:
    return flag or os.environ.get("FARCALL_REDIS_URL") or None


def free_port(preferred: int = 0) -> int:
    try:
        probe = socket.create_server((LOOPBACK, preferred))
    except OSError:
        probe = socket.create_server((LOOPBACK, 0))
    with probe:
        return int(probe.getsockname()[1])


@asynccontextmanager
async def private_redis(directory: Path, port: int, password: str) -> AsyncIterator[PrivateRedis]:
    """A server on loopback, with its append-only file in `directory`, which only this user may read."""
    path = shutil.which("redis-server") or shutil.which("valkey-server")
    if path:
        # The password goes in a file, since other users can read a command line.
        (config := directory / "redis.conf").write_text(f"requirepass {password}\n")
        options = {"bind": LOOPBACK, "port": port, "dir": directory, "appendonly": "yes", "save": ""}
        options["appendfsync"] = "always"
        command = [path, str(config), *(str(x) for k, v in options.items() for x in (f"--{k}", v))]
        server = PrivateRedis(f"redis://:{password}@{LOOPBACK}:{port}", Path(path).name)
    else:
        command = [sys.executable, "-c", _FAKEREDIS, LOOPBACK, str(port)]
        server = PrivateRedis(f"redis://{LOOPBACK}:{port}", None)
    log = directory / "redis.log"
    async with child(command, log) as process:
        deadline = asyncio.get_running_loop().time() + _PATIENCE
        while not await _answers(server.url):
            if process.poll() is not None or asyncio.get_running_loop().time() > deadline:
                last = log.read_text(errors="replace").strip().rpartition("\n")[2]
                raise Unavailable(f"{server.program or 'fakeredis'} did not start: {last or 'no answer'}")
            await asyncio.sleep(0.02)
        yield server


async def _answers(url: str) -> bool:
    with suppress(RedisError, OSError):
        async with Redis.from_url(url, protocol=2, socket_timeout=2) as redis:
            return bool(await redis.ping())
    return False
