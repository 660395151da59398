import contextlib

import pytest

from tests.workers.rig import Rig


@pytest.fixture
async def make_rig(make_stack):
    """`await make_rig(stack)`. The test fails if the mock provider refused any request as malformed."""
    rigs = []
    async with contextlib.AsyncExitStack() as exits:

        async def make(stack):
            rigs.append(await Rig(stack, exits).started())
            return rigs[-1]

        yield make
    assert [why for rig in rigs for why in rig.model.rejected] == []


@pytest.fixture
async def rig(make_rig, stack):
    return await make_rig(stack)
