import sys

import pytest

from tests.harness import eventually, free_port
from tests.harness.gateways import answers
from tests.harness.processes import ROOT

EXAMPLES = ROOT / "examples/round_trip"


@pytest.fixture(autouse=True)
def workspace(shell):
    (shell.folder / "report.odt").touch()


async def test_the_agent_and_a_plain_redis_client_each_get_the_clients_answer(cli, stack):
    gateway = await stack.gateway()
    token = (await cli.run("token", "--user", "ana", "--session", "ana")).out.strip()
    cli.spawn(sys.executable, EXAMPLES / "client.py", gateway.url, FARCALL_TOKEN=token)

    code, out, _ = await cli.spawn(sys.executable, EXAMPLES / "agent.py", "ana").ended()
    assert code == 0
    assert 'succeeded, started: yes\n["report.odt"]' in out
    assert "invalid, started: no" in out

    code, out, _ = await cli.spawn(sys.executable, EXAMPLES / "wait_with_redis.py", "ana").ended()
    assert (code, out.splitlines()[-1]) == (0, 'succeeded ["report.odt"]')

    outside = await (await stack.dispatcher()).call("ana", "list_folder", {"path": ".."})
    assert "outside the workspace" in outside.message


async def test_the_mounted_gateway_takes_only_the_apps_own_login(cli, stack):
    await stack.apply_policy()
    del cli.env["FARCALL_SECRET"]
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    uvicorn = ("-m", "uvicorn", "--app-dir", ROOT, "examples.round_trip.app:app", "--port", port)
    cli.spawn(sys.executable, *uvicorn, APP_PASSWORD="opensesame")
    await eventually(lambda: answers(f"{url}/farcall/readyz"))

    http = await stack.http(url)
    assert (await http.post("/login", auth=("ana", "wrong"))).status_code == 401
    assert (await http.get("/files")).status_code == 401
    assert (await http.get("/farcall/v1/sessions/ana/tools")).status_code == 401

    login = (await http.post("/login", auth=("ana", "opensesame"))).text
    client = cli.spawn(sys.executable, EXAMPLES / "client.py", f"{url}/farcall", FARCALL_TOKEN=login)
    await client.prints("Offering")
    assert (await http.get("/files")).json()["files"] == ["report.odt"]

    dispatcher = await stack.dispatcher()
    assert await dispatcher.clients("ana")
    assert (await http.post("/logout")).status_code == 200
    assert await dispatcher.clients("ana") == []
    assert (await http.get("/farcall/v1/sessions/ana/tools")).status_code == 401
