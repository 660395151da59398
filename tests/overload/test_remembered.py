"""A process forgets an idempotency key when Redis would, and nothing else by its age."""

from typing import get_args

from farcall.store.memory import Kind, Seen
from tests.harness import eventually

DAY_MS = 86_400_000


async def test_an_idle_process_forgets_keys_by_the_namespaces_retention(stack):
    store = (await stack.dispatcher())._parts.store
    stack.configure(key_retention=20 * 86_400, chat_retention=40 * 86_400)
    await stack.dispatcher()
    for _ in range(2):  # The second heartbeat is sure to have the new settings.
        store.memory.keep("key", "old", Seen(0, b"", 0))
        await eventually(lambda: not store.memory.get("key", "old"), what="a heartbeat")
    ages, now_ms = (50, 30, 10, 0), store.known[0].now_ms()
    for kind in get_args(Kind):
        for days in ages:
            store.memory.keep(kind, str(days), Seen(0, b"", now_ms - days * DAY_MS))

    def kept(kind):
        return tuple(days for days in ages if store.memory.get(kind, str(days)))

    await eventually(lambda: 50 not in kept("sent"))
    expected = dict.fromkeys(get_args(Kind), ages) | {"key": (10, 0), "sent": (30, 10, 0)}
    assert {kind: kept(kind) for kind in expected} == expected
