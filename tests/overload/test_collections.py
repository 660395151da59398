"""A garbage collection is the process's work. No session pays for one, and it uses up no time limit."""

import gc
import threading
import time
from itertools import count

import pytest

from farcall import InvalidPolicy, InvalidTool, Policy
from farcall.base import stopwatch
from farcall.base.cache import Cache
from farcall.base.stopwatch import Stopwatch
from farcall.schemas import graph
from farcall.schemas.compiling import compile_schema


@pytest.fixture
def slow_collections(monkeypatch):
    """Collections come often, and by the stopwatch's clock each takes its thread 10 s."""
    lost, thresholds = threading.local(), gc.get_threshold()

    def collecting(phase, info):
        lost.seconds = getattr(lost, "seconds", 0) + 5

    monkeypatch.setattr(stopwatch, "thread_time", lambda: time.thread_time() + getattr(lost, "seconds", 0))
    gc.callbacks.append(collecting)
    gc.set_threshold(1, 1000, 1000)
    yield
    gc.set_threshold(*thresholds)
    gc.callbacks.remove(collecting)


async def test_a_session_does_not_pay_for_a_collection_while_its_message_is_parsed(stack, slow_collections):
    raw = await stack.raw_client(token=stack.token(scopes=["approve"]))

    await raw.send({"type": "list_consents", "id": 1, "padding": [[]] * 10_000})

    assert (await raw.expect("consents", "error"))["type"] == "consents"


@pytest.mark.parametrize("padding", [0, 10_000], ids=["on the loop", "in a thread"])
async def test_collections_refuse_no_tool_and_no_value(stack, slow_collections, padding):
    fields = {name: {"type": "string", "pattern": f"^(?=.*{name}{padding})[a-z0-9]+$"} for name in "abc"}
    schema = {"type": "object", "properties": fields, "description": "x" * padding}
    raw = await stack.raw_client(tools=[{"name": "pay", "input_schema": schema}])
    assert raw.welcome["refused"] == []
    dispatcher = await stack.dispatcher()

    call_id = await dispatcher.submit("s1", "pay", {name: f"{name}{padding}" for name in fields})
    await raw.finish(await raw.take(), "paid")

    assert (await dispatcher.wait(call_id)).result == "paid"


def test_all_the_work_of_linking_a_schema_counts_toward_its_limit(monkeypatch):
    weighed = []  # Each subschema takes a second, and the pattern no time.
    monkeypatch.setattr(graph, "_weigh", lambda node, schema: weighed.append(node))
    monkeypatch.setattr(stopwatch, "thread_time", lambda: len(weighed))
    with pytest.raises(InvalidTool, match="take too long to compile"):
        compile_schema({"properties": {"slow to link": {"pattern": "^a$"}}})


@pytest.mark.parametrize("field", ["input_schema", "output_schema"])
def test_a_slow_process_can_use_a_policy_that_was_accepted(monkeypatch, field):
    written = {"tools": [{"name": "pay", field: {"properties": {"to": {"pattern": "^a$"}}}}], "rules": []}
    accepted = Policy.from_dict(written)
    fingerprint = accepted._catalogue["pay"].fingerprint
    monkeypatch.setattr(Cache, "get", lambda *_: None)
    monkeypatch.setattr(stopwatch, "thread_time", count().__next__)

    assert Policy._from_document(accepted.document)._catalogue["pay"].fingerprint == fingerprint
    with pytest.raises(InvalidPolicy, match="take too long to compile"):
        Policy.from_dict(written)


@pytest.mark.parametrize("enabled", [True, False])
def test_the_collector_is_left_as_it_was(enabled):
    (gc.enable if enabled else gc.disable)()
    try:
        with pytest.raises(ZeroDivisionError), Stopwatch(), Stopwatch():
            raise ZeroDivisionError
        assert gc.isenabled() == enabled
    finally:
        gc.enable()
