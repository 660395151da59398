"""A gateway with many clients makes no full collections, so it must not need them."""

import gc
import weakref

import pytest

from farcall_gateway._garbage import Collector
from farcall_gateway._server import WebSocket
from farcall_gateway.connection.connection import Connection
from farcall_gateway.connection.frames import Frames
from tests.calls.tools import echo
from tests.harness import eventually


class Cycle:
    def __init__(self, blocks=0):
        self.itself, self.ballast = self, list(range(blocks))


@pytest.fixture
def no_collections():
    thresholds = gc.get_threshold()
    gc.collect()
    gc.disable()
    yield
    gc.set_threshold(*thresholds)
    gc.enable()


async def test_a_closed_connection_is_freed_without_a_collection(stack, no_collections):
    def alive():
        return {id(each) for each in gc.get_objects() if type(each) in (Connection, Frames, WebSocket)}

    dispatcher, before = await stack.dispatcher(), alive()
    client = await stack.client(tools={"echo": echo})
    assert (await dispatcher.call("s1", "echo")).status == "succeeded"
    assert len(alive() - before) == 3

    await client.close()

    await eventually(lambda: not alive() - before)


def test_with_many_clients_it_collects_only_when_they_do_not_explain_the_memory(no_collections):
    collector = Collector()
    one = weakref.ref(Cycle())
    collector.adjust(1000)
    assert one() is not None

    Cycle(3 * (collector._base + 500_000))
    collector.adjust(1000)

    assert one() is None
