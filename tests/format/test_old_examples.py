"""The first release's examples work on these packages."""

import json
import runpy
import sys

import pytest

from tests.adapters.conftest import frameworks_stay_on_loopback, model  # noqa: F401
from tests.adapters.test_examples import EXTRAS
from tests.browser.conftest import context  # noqa: F401
from tests.cli.conftest import cli, shell  # noqa: F401
from tests.harness import eventually, free_port, processes
from tests.harness.first_release import root
from tests.harness.gateways import answers

# ruff: noqa: F811

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("first_release")]


def its_test(path, name):
    """One of the first release's own tests, which finds the examples beside it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(processes, "ROOT", root())
        return runpy.run_path(root() / "tests" / path)[name]


@pytest.mark.parametrize("name", ["approval", "guarded_function"])
async def test_its_example_prints_what_it_did(stack, name):
    printed = runpy.run_path(root() / "tests/approvals/test_examples.py")["PRINTED"]
    example = stack.process(sys.executable, "-P", root() / f"examples/{name}.py")
    assert (await example.wait(), example.output) == (0, printed[name])


async def test_its_round_trip(stack):
    def start(name, argument, **env):
        return stack.process(
            sys.executable, "-P", root() / f"examples/round_trip/{name}.py", argument, env=env
        )

    start("client", (await stack.gateway()).url, FARCALL_TOKEN=stack.token())
    agent, waiter = start("agent", "s1"), start("wait_with_redis", "s1")

    assert (await agent.wait(), await waiter.wait()) == (0, 0)
    assert "succeeded, started: yes" in agent.output and "invalid, started: no" in agent.output
    status, _, result = waiter.output.splitlines()[-1].partition(" ")
    assert status == "succeeded" and "README.md" in json.loads(result)


@pytest.mark.parametrize("name", EXTRAS)
async def test_its_adapter_examples(name, model, monkeypatch, capsys):
    test = its_test("adapters/test_examples.py", "test_the_example_answers_from_the_device")
    await test(name, model, monkeypatch, capsys)


async def test_its_app_with_a_login(cli, stack):
    (cli.folder / "report.odt").touch()
    await its_test("cli/test_examples.py", "test_the_mounted_gateway_takes_only_the_apps_own_login")(
        cli, stack
    )


async def test_its_web_app(cli, stack, context):
    await stack.apply_policy((root() / "examples/web_app/policy.yaml").read_text())
    del cli.env["FARCALL_SECRET"]
    port = free_port()
    uvicorn = ("-m", "uvicorn", "--app-dir", root() / "examples", "web_app.app:app", "--port", port)
    cli.spawn(sys.executable, *uvicorn, APP_PASSWORD="opensesame")
    await eventually(lambda: answers(f"http://127.0.0.1:{port}/farcall/readyz"))
    test = its_test(
        "cli/test_web_app.py", "test_an_approval_survives_a_reload_and_a_logout_reaches_every_tab"
    )
    await test(f"http://127.0.0.1:{port}", context)
