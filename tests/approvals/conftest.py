import pytest

from tests.approvals.rig import Rig


@pytest.fixture
async def stack(make_stack, redis_server):
    return await make_stack(redis_server, partitions=4)


@pytest.fixture(params=["client", "host"])
def rig(request, stack):
    """The test runs for a client's tool, and again for a guarded function."""
    return Rig(stack, request.param)


@pytest.fixture
def client_rig(stack):
    return Rig(stack, "client")


@pytest.fixture
def host_rig(stack):
    return Rig(stack, "host")
