"""However large the payloads in the audit trail, each read of it is bounded in bytes, and misses no event."""

import pytest

from farcall.audit import events, index, search
from farcall.backend import Backend
from farcall.ops import census, lua
from farcall.ops.tally import LATENCY_BUCKETS_MS, tally
from farcall.store.store import Store
from farcall_cli.commands.ops_events import until_now
from tests.harness import eventually

MIB, CALLS = 1024 * 1024, 12


def size(reply):
    return sum(map(size, reply)) if isinstance(reply, list) else len(reply) if isinstance(reply, bytes) else 0


@pytest.fixture
async def dispatcher(stack, monkeypatch):
    """No reply to it may hold over two payloads."""
    stack.configure(partitions=1, audit_payloads=True)
    reader = await stack.dispatcher()
    sizes = []

    def measuring(method):
        async def measured(*inputs):
            sizes.append(size(reply := await method(*inputs)))
            return reply

        return measured

    for method in ("run", "command"):
        monkeypatch.setattr(Store, method, measuring(getattr(Store, method)))
    for module in (events, search):
        monkeypatch.setattr(module, "PAGE_PAYLOAD_BYTES", 2 * MIB)
    yield reader
    assert max(sizes) < 1.5 * MIB


async def large_calls(stack, dispatcher):
    """Their payloads are read after `audit_payloads` has been turned off."""
    made = [(await dispatcher.call("s1", "missing", {"a": "x" * 600_000})).call_id for _ in range(CALLS)]
    await stack.dispatcher(settings={"audit_payloads": False})
    return made


async def test_pages_of_events(stack, dispatcher):
    made = await large_calls(stack, dispatcher)
    pages = [
        [each.call_id for each in page.events if each.call_id] async for page in until_now(dispatcher, None)
    ]
    assert [each for page in pages for each in page] == made
    assert max(map(len, pages)) == 4


async def test_a_long_page_is_read_in_small_batches(stack, monkeypatch):
    dispatcher, counts, read = await stack.dispatcher(), [], events.lua.read_events
    monkeypatch.setattr(events.lua, "read_events", lambda *inputs: counts.append(inputs[-1]) or read(*inputs))
    assert (await dispatcher.events(limit=100_000)).events
    assert sum(counts) <= 500


@pytest.mark.parametrize("indexed", [False, True])
async def test_searches(stack, dispatcher, indexed):
    made, store = await large_calls(stack, dispatcher), dispatcher._parts.store
    blocks = 0
    while indexed and await index.index_next_block(store, 0, 2**50):
        blocks += 1
    assert blocks == indexed * CALLS // 2
    pages, cursor = [], None
    while cursor or not pages:
        page = await search.search_events(store, [{"type": ["call_ended"]}], "", cursor, 100)
        pages.append([each.call_id for each in page.events])
        cursor = page.cursor
    assert [each for page in pages for each in page] == made[::-1]
    assert max(map(len, pages)) <= 5


async def test_counting_and_finding_recent_events(stack, dispatcher):
    made, store = await large_calls(stack, dispatcher), dispatcher._parts.store
    assert await lua.tally(store, 0, LATENCY_BUCKETS_MS) >= 0
    assert (await tally(store)).counts["event"]["call_ended"] == CALLS
    cursor = await census.recent_cursor(store, 600, 5)
    recent = [each.call_id async for page in until_now(dispatcher, cursor) for each in page.events]
    assert recent[-5:] == made[-5:] and made[0] not in recent


async def test_webhooks(stack, dispatcher):
    sent = []

    async def send(message):
        sent.append(message.id)

    outbox = Backend(dispatcher).webhook_outbox(send, types={"call_ended"}, arguments=False, timeout=10)
    await large_calls(stack, dispatcher)
    await outbox.open()
    try:
        await eventually(lambda: len(set(sent)) == CALLS)
    finally:
        await outbox.close()
