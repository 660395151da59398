"""Versioned documents, copied to each partition that needs them. Users' consents and tenants' limits are here."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, field
from secrets import token_hex
from time import time_ns
from typing import Any, Self

import orjson

from farcall.documents import lua
from farcall.documents.lua import Document, Lifetime
from farcall.model.approvals import RememberedConsent
from farcall.model.tenants import TenantLimits, scoped, split, whole
from farcall.store.memory import EVERY_PARTITION
from farcall.store.store import Store

TOMBSTONE_MS = 15 * 24 * 3600 * 1000
"""How long an emptied document stays. A revocation must outlast any grant that it voids."""
_EVERY_CATEGORY = "*"
_MOST_ALLOWED = 500
"""Clients name the categories, and each partition has a copy. One that is dropped is asked for again."""


def version_of(stamp: str) -> int:
    return int(stamp.partition(":")[0] or 0)


def written_ms(stamp: bytes) -> int:
    return _order(stamp)[0]


@dataclass(slots=True)
class Consents:
    """What one user has allowed, and the version at which they last revoked each category."""

    stamp: str = ""
    allowed: dict[str, int] = field(default_factory=dict)
    revoked: dict[str, int] = field(default_factory=dict)

    @classmethod
    def read(cls, stamp: bytes, body: bytes) -> Self:
        return cls(stamp.decode(), **orjson.loads(body)) if body else cls()

    def revoked_after(self, version: int, categories: Iterable[str]) -> bool:
        return any(self.revoked.get(each, 0) > version for each in (*categories, _EVERY_CATEGORY))

    def listed(self) -> list[RememberedConsent]:
        return [
            RememberedConsent(category=name, since_ms=since) for name, since in sorted(self.allowed.items())
        ]


class Documents:
    """A write goes to the document's home partition, and then to the rest. Sweeps finish a partial copy."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def consents(self, tenant: str | None, user: str, partition: int | None = None) -> Consents:
        name = scoped(tenant, f"consents:{user}")
        where = self._store.layout.partition(name) if partition is None else partition
        stored = await self.read(name, where)
        return Consents.read(stored.stamp, stored.body)

    async def remember(self, tenant: str | None, user: str, categories: list[str], as_of: int) -> None:
        """Allow the categories from now on, unless the user has revoked them since version `as_of`."""
        while True:
            consents = await self.consents(tenant, user)
            if consents.revoked_after(as_of, categories):
                return
            if consents.allowed.keys() >= set(categories):
                # The first attempt may have stopped before this.
                await self._spread(scoped(tenant, f"consents:{user}"))
                return
            newest_first = dict.fromkeys(categories, _now_ms()) | consents.allowed
            consents.allowed = dict(list(newest_first.items())[:_MOST_ALLOWED])
            if await self._publish_consents(
                tenant, user, consents, _next_version(consents), "consent_remembered", categories
            ):
                return

    async def revoke(self, tenant: str | None, user: str, category: str | None) -> None:
        while True:
            consents = await self.consents(tenant, user)
            version, revoked = _next_version(consents), category or _EVERY_CATEGORY
            consents.allowed = {
                k: since for k, since in consents.allowed.items() if category not in (None, k)
            }
            consents.revoked[revoked] = version
            if category is None or len(consents.revoked) > 256:
                consents.revoked = {_EVERY_CATEGORY: version}
            if await self._publish_consents(tenant, user, consents, version, "consent_revoked", [revoked]):
                return

    async def _publish_consents(
        self,
        tenant: str | None,
        user: str,
        consents: Consents,
        version: int,
        event_type: str,
        categories: list[str],
    ) -> bool:
        body = orjson.dumps({"allowed": consents.allowed, "revoked": consents.revoked})
        event = {"type": event_type, "user": user, "by": user, "detail": " ".join(categories)}
        lifetime_ms: Lifetime = "" if consents.allowed else TOMBSTONE_MS
        return await self.publish(
            scoped(tenant, f"consents:{user}"), consents.stamp, version, body, lifetime_ms, event
        )

    async def limits(self, tenant: str) -> TenantLimits:
        name = scoped(tenant, "limits")
        stored = await self.read(name, self._store.layout.partition(name))
        return TenantLimits.model_validate_json(stored.body or b"{}")

    async def set_limits(self, tenant: str, limits: TenantLimits, by: str) -> None:
        body = limits.model_dump_json(exclude_none=True)
        event = {"type": "limits_set", "by": by, "detail": body}
        await self.replace(scoped(tenant, "limits"), body.encode(), "", event)

    async def replace(self, name: str, body: bytes, lifetime_ms: Lifetime, event: dict[str, Any]) -> None:
        """Write the next version, whatever the last one held."""
        while True:
            stamp = (await self.read(name, self._store.layout.partition(name))).stamp.decode()
            if await self.publish(name, stamp, version_of(stamp) + 1, body, lifetime_ms, event):
                return

    async def publish(
        self,
        name: str,
        expected: str,
        version: int,
        body: bytes,
        lifetime_ms: Lifetime,
        event: dict[str, Any],
    ) -> bool:
        """False if the document is no longer at the stamp `expected`."""
        store = self._store
        home = store.layout.partition(name)
        at_ms = max(store.known[home].now_ms(), _order(expected.encode())[0] + 1)
        document = Document(name, f"{version}:{token_hex(6)}:{at_ms}".encode(), body, lifetime_ms)
        if tenant := split(name)[0]:
            event = event | {"session": whole(tenant)}
        if not await lua.publish(store, home, document, expected.encode(), event):
            return False
        self._remember(document)
        await self._spread(name)
        holders = store.layout.holding(name)
        if confirming := store.confirmations.needed(home):
            await asyncio.gather(*(lua.copy(confirming, each, document) for each in holders))
        if event.get("type") != "consent_remembered":  # Losing a consent only means asking again.
            await store.confirmations.persist(holders)
        return True

    async def read(self, name: str, partition: int) -> Document:
        document = await lua.read_document(self._store, partition, name)
        self._remember(document)
        return document

    def _remember(self, document: Document) -> None:
        """Keep the document for recovery, unless a later version is kept already: this partition may be behind."""
        name, stamp, body, lifetime_ms = document
        seen = self._store.memory.get("document", name)
        if stamp and not (seen and _order(seen.value.partition(b" ")[0]) >= _order(stamp)):
            value = b"%b %b %b" % (stamp, str(lifetime_ms).encode(), body)
            partition = self._store.layout.partition(name) if split(name)[0] else EVERY_PARTITION
            self._store.remember("document", name, partition, value)

    def finish_spreading(self, name: str) -> None:
        self._store.tasks.spawn(self._spread(name))

    async def _spread(self, name: str) -> None:
        if split(name)[0]:
            return
        store, home = self._store, self._store.layout.partition(name)
        document = await lua.read_document(store, home, name)
        others = [each for each in store.layout.partitions if each != home and document.stamp]
        await asyncio.gather(*(lua.copy(store, each, document) for each in others))
        await lua.spread(store, home, document)


def _order(stamp: bytes) -> tuple[int, int]:
    """A stamp's sort key. Time comes first, since versions restart if Redis loses all data while no process runs."""
    version, _, at_ms, *_ = (stamp + b"::").split(b":")
    return int(at_ms or 0), int(version or 0)


def _now_ms() -> int:
    return time_ns() // 1_000_000


def _next_version(consents: Consents) -> int:
    """Counted from the clock, so that a document that expired and came back never reuses a version."""
    return max(version_of(consents.stamp) + 1, _now_ms())
