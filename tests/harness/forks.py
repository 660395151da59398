"""Starts Python programs in milliseconds, as forks of a process that has done their imports.

Each is still a process of its own, with its own variables, folder and signals. A test of what the command imports,
or of how it starts from nothing, runs it another way: with `python -c`, or by its name in a terminal.
"""

import ast
import atexit
import functools
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).parents[2]
FARCALL = [sys.executable, "-m", "farcall_cli"]

_WORKER = ["farcall_workers", "pydantic_ai.models.openai", "openai.resources.chat"]
_IMPORTED_LATE = {
    "benchmarks.peers": ["farcall_gateway._server", "farcall_client", "cel", "socketio", "arq"],
    "farcall_cli.commands.worker": _WORKER,
    "farcall_cli.local.demo": _WORKER,
    "farcall_cli.local.dev": _WORKER,
    "tests.adapters.agent_process": [
        *(f"farcall.adapters.{each}" for each in ("pydantic_ai", "langchain", "openai_agents")),
        *("pydantic_ai.models.openai", "langchain.chat_models", "langchain_openai", "openai.resources"),
    ],
    "uvicorn": ["uvicorn", "farcall_gateway"],
}
"""What a program imports only once it runs."""

_starting = threading.Lock()


def _preload(command):
    """The libraries that this command would import, or None if it is not one to fork."""
    match command:
        case [sys.executable, "-m", "farcall_cli", name, *_]:
            module = f"farcall_cli.{'local' if name in ('demo', 'dev') else 'commands'}.{name}"
            return [module, *_IMPORTED_LATE.get(module, ())]
        case [sys.executable, "-m", "chaos.actors", kind, *_]:
            return libraries(_files_of("chaos.actors.__main__") + _files_of(f"chaos.actors.{kind}"))
        case [sys.executable, "-m", module, *_] if module != "pytest":  # It rewrites what it imports.
            return [*libraries(_files_of(f"{module}.__main__")), *_IMPORTED_LATE.get(module, ())]
        case [sys.executable, "-P", file, *_] | [sys.executable, file, *_] if file.endswith(".py"):
            return libraries((ROOT / file,))
    return None


def _files_of(module):
    """Of a module of the tests, the benchmarks or the chaos runs, and of the packages around it."""
    paths = itertools.accumulate(module.split("."), Path.joinpath, initial=ROOT)
    files = (file for path in paths for file in (path / "__init__.py", path.with_suffix(".py")))
    return tuple(file for file in files if file.is_relative_to(ROOT) and file.exists())


@functools.cache
def libraries(files):
    """What these import at their top level. Our own programs' modules are followed, and left for the child to run."""
    files, found = list(files), {}
    for file in files:
        for node in ast.parse(file.read_bytes()).body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                package = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for name in (package + each.name for each in node.names):
                    if name.startswith(("tests.", "benchmarks.", "chaos.")):
                        files += [each for each in _files_of(name) if each not in files]
                    else:
                        found[package[:-1] or name] = None
    return list(found)


def _may_fork(command):
    # macOS does not survive such forks. Outside the tests, benchmarks measure whole processes.
    return sys.platform == "linux" and ("PYTEST_CURRENT_TEST" in os.environ or "chaos.actors" in command)


def popen(command, *, cwd, env, stdin, stdout, stderr, start_new_session):
    """As `subprocess.Popen`. `stdout` and `stderr` are files."""
    preload = _preload(command) if _may_fork(command) and stdin != subprocess.PIPE else None
    if preload is None:
        streams = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
        return subprocess.Popen(command, cwd=cwd, env=env, start_new_session=start_new_session, **streams)
    with open(os.devnull) as nothing:
        streams = [nothing if stdin == subprocess.DEVNULL else stdin, stdout, stderr]
        return fork(command, preload, streams, cwd=cwd, env=env, detached=start_new_session)


def fork(command, preload, streams, *, cwd, env, detached=False, shares_server=False):
    """With `shares_server`, the child's own forks come from the server that it came from."""
    request = {
        "preload": preload,
        "arguments": command[1:],
        "cwd": str(cwd),
        "env": env,
        "detached": detached,
    }
    reports, report = socket.socketpair()
    with _starting, report:
        server = _server(env)
        files = [report, *streams, *[server] * shares_server]
        descriptors = [each if isinstance(each, int) else each.fileno() for each in files]
        socket.send_fds(server, [json.dumps(request).encode()], descriptors)
    return Fork(command, reports)


def _read_at_start(env):
    chosen = {name: value for name, value in env.items() if name.startswith("PYTHON")}
    return frozenset((chosen | {"PYTHONUNBUFFERED": "1"}).items())


_servers = {}
if _inherited := os.environ.pop("TESTS_FORK_SERVER", None):
    _servers[_read_at_start(os.environ)] = _ours = socket.socket(fileno=int(_inherited))
    atexit.register(_ours.close)


def _server(env):
    """One for each set of PYTHON* variables. So the first release, which PYTHONPATH names, has its own."""
    if (read_at_start := _read_at_start(env)) not in _servers:
        _servers[read_at_start] = _start_server(read_at_start)
    return _servers[read_at_start]


def _start_server(read_at_start):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("FARCALL_", "PYTHON"))}
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("fork_server.py"), str(theirs.fileno())],
            env=env | dict(read_at_start),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
        )
    atexit.register(process.wait)
    atexit.register(ours.close)
    return ours


class Fork:
    """What the tests use of a `Popen`. Only `pid` waits for the server's imports, so the event loop goes on."""

    def __init__(self, command, reports):
        self.args = command
        self._reports = reports
        self._reported = b""
        self._reading = threading.Lock()

    def _line(self, index, flags=0):
        with self._reading, suppress(BlockingIOError):
            while self._reported.count(b"\n") <= index:
                more = self._reports.recv(64, flags)
                assert more, "The fork server has died."
                self._reported += more
                if self._reported.count(b"\n") == 2:
                    self._reports.close()
            return int(self._reported.split()[index])
        return None

    @property
    def pid(self):
        return self._line(0)

    def poll(self):
        return self._line(1, socket.MSG_DONTWAIT)

    returncode = property(poll)

    def wait(self, timeout=None):
        began = time.monotonic()
        while self.poll() is None:
            if timeout is not None and time.monotonic() - began > timeout:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(0.005)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)
