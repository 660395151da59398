"""How the deliveries stand, for the whole namespace."""

import asyncio
from dataclasses import dataclass
from typing import Any

from farcall.store.store import Store


@dataclass(frozen=True, slots=True, kw_only=True)
class WebhookStatus:
    """Times are on Redis's clock, and null if it has not happened."""

    enabled: bool = False
    """Whether a gateway has had a URL lately."""
    senders: int = 0
    """Running gateways that have one."""
    backlog: int = 0
    """Deliveries that the receiver has not accepted yet."""
    retrying: int = 0
    """Those of them that have failed."""
    oldest_age_ms: int = 0
    """Of the oldest of them, or of the oldest event that no sender has read. It is 0 only if nothing waits."""
    delivered: int = 0
    failures: int = 0
    """Failed attempts."""
    lost: int = 0
    """Deliveries whose event was trimmed before the receiver accepted it."""
    gaps: int = 0
    """Times that events were trimmed before any sender had read them."""
    last_error: str | None = None
    last_error_ms: int | None = None
    last_delivery_ms: int | None = None
    last_loss_ms: int | None = None


async def webhook_status(store: Store) -> WebhookStatus:
    found = await asyncio.gather(*(_read(store, each) for each in store.layout.partitions))
    states = [each for each in found if each]
    if not states:
        return WebhookStatus()
    now_ms = store.known[0].now_ms()

    def total(name: bytes) -> int:
        return sum(int(each.get(name, 0)) for each in states)

    def latest(name: bytes) -> int | None:
        return max(int(each.get(name, 0)) for each in states) or None

    waiting_ms = [int(each[b"oldest_ms"]) for each in states if b"oldest_ms" in each]
    failed_last = max(states, key=lambda each: int(each.get(b"error_ms", 0)))
    return WebhookStatus(
        enabled=True,
        senders=await store.command(0, "ZCOUNT", store.layout.key("webhook_senders", 0), now_ms, "+inf"),
        backlog=total(b"backlog"),
        retrying=total(b"retrying"),
        oldest_age_ms=max(1, now_ms - min(waiting_ms)) if waiting_ms else 0,
        delivered=total(b"delivered"),
        failures=total(b"failures"),
        lost=total(b"lost"),
        gaps=total(b"gaps"),
        last_error=failed_last.get(b"error", b"").decode() or None,
        last_error_ms=latest(b"error_ms"),
        last_delivery_ms=latest(b"delivered_ms"),
        last_loss_ms=latest(b"lost_ms"),
    )


async def _read(store: Store, partition: int) -> dict[bytes, bytes]:
    """The partition's `webhooks` hash, and the sizes and the age of its queue."""

    def ask(command: str, key: str, *rest: bytes | str | int) -> asyncio.Future[Any]:
        return store.command(partition, command, store.layout.key(key, partition), *rest)

    # In the order in which a delivery moves, so that one which moves meanwhile is not missed.
    if not (position := await ask("HGET", "webhooks", "position")):
        return {}
    backlog, retrying, oldest, unread = await asyncio.gather(
        ask("ZCARD", "webhook_backlog"),
        ask("HLEN", "webhook_failures"),
        ask("ZRANGE", "webhook_backlog", 0, 0, "WITHSCORES"),
        ask("XRANGE", "events", b"(" + position, "+", "COUNT", 1),
    )
    flat = await ask("HGETALL", "webhooks")
    state = dict(zip(flat[::2], flat[1::2], strict=True))
    if waiting := [*oldest[1:], *(entry_id for entry_id, _ in unread)]:
        state[b"oldest_ms"] = waiting[0].partition(b"-")[0]
    return state | {b"backlog": b"%d" % backlog, b"retrying": b"%d" % retrying}
