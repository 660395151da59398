import contextlib

import pytest

from tests.browser.conftest import bare_site, context, site  # noqa: F401
from tests.harness import PATIENCE
from tests.stock.rotation import Rotation


@pytest.fixture
async def rotation(stack):
    """Two gateways that take requests in turn. Devices connect to a third, which has the usual heartbeat."""
    pytest.importorskip("mcp")
    await stack.gateway()
    rotation = await Rotation().start()
    rotation.gateways = [await stack.gateway(origins=[rotation.url], heartbeat=1) for _ in range(2)]
    yield rotation
    await rotation.stop()


@pytest.fixture(params=["2026-07-28", "2025-11-25"])
def revision(request):
    return request.param


@pytest.fixture
def connect(stack, rotation, revision):
    """`async with connect() as agent` is the Python SDK's client."""
    import httpx2
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client

    @contextlib.asynccontextmanager
    async def connect(url=rotation.url, *, revision=revision, message_handler=None):
        headers = {"Authorization": f"Bearer {stack.token(user='bot', scopes=['call'])}"}
        mode = "legacy" if revision < "2026" else "auto"
        async with httpx2.AsyncClient(
            headers=headers, timeout=PATIENCE, trust_env=False, verify=False
        ) as http:
            transport = streamable_http_client(f"{url}/v1/mcp", http_client=http)
            async with Client(transport, mode=mode, message_handler=message_handler) as agent:
                assert agent.protocol_version == revision
                yield agent

    return connect
