import socket
import sys

import pytest

from farcall_cli._main import COMMANDS

SECRET = {"FARCALL_SECRET": "s" * 32}


def assert_one_line(ended, code, cause):
    assert (ended.code, ended.out, ended.err.count("\n")) == (code, "", 1), ended
    assert cause in ended.err
    assert "hunter2" not in ended.err


@pytest.fixture
def nowhere():
    """The URL of a port that is ours, and where nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"redis://:hunter2@127.0.0.1:{held.getsockname()[1]}"


@pytest.mark.parametrize(
    ("command", "env", "cause"),
    [
        ("gateway --port 0", {}, "needs FARCALL_SECRET"),
        ("gateway --port 0 --secret hunter2", {}, "FARCALL_SECRET: the secret needs at least 32 bytes"),
        ("gateway --port 0", SECRET | {"FARCALL_LEASE": "soon"}, "FARCALL_LEASE: "),
        ("gateway --port 0 --origin example.test", SECRET, "is not an origin"),
        ("call s tool --redis-url localhost", {}, "Redis URL is not usable"),
        ("token --user ana --session s", {}, "Set FARCALL_SECRET"),
        ("token --user ana", SECRET, "--session"),
        ("token --user ana --session s --scope root", SECRET, "no scope 'root'"),
    ],
)
async def test_a_bad_setting_is_one_line_that_names_it(shell, nowhere, command, env, cause):
    assert_one_line(await shell.run(*command.split(), FARCALL_REDIS_URL=nowhere, **env), 2, cause)


@pytest.mark.parametrize("command", ["gateway --port 0 --log-level error", "approvals list"])
async def test_redis_out_of_reach_is_one_line_without_its_password(shell, nowhere, command):
    env = SECRET | {"FARCALL_REDIS_URL": nowhere, "FARCALL_REDIS_TIMEOUT": "0.2"}
    assert_one_line(await shell.run(*command.split(), **env), 3, "Redis is out of reach")


@pytest.mark.parametrize("command", ["gateway", "dev"])
async def test_a_port_in_use_is_one_line_and_starts_nothing(shell, nowhere, command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        ended = await shell.run(command, "--port", port, FARCALL_REDIS_URL=nowhere, **SECRET)
    assert_one_line(ended, 3, f"Port {port} of 127.0.0.1 is in use")
    assert list(shell.folder.iterdir()) == []


async def test_help_lists_every_command_without_importing_the_server(shell):
    code, out, err = await shell.spawn(sys.executable, "-X", "importtime", "-m", "farcall_cli", "-h").ended()
    assert code == 0
    assert all(f" {name} " in out for name in COMMANDS)
    imported = {line.rpartition("|")[2].strip() for line in err.splitlines()}
    assert imported & {"typer", "farcall", "fastapi", "pydantic", "redis"} == {"typer"}
