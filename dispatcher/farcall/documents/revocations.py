"""Revoked tokens. Redis has a cutoff time for a user or a session, and tokens issued up to then are refused."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from secrets import token_hex

from farcall.documents import lua
from farcall.documents.lua import Revocation, Subject
from farcall.model.tenants import scoped, split, whole
from farcall.store.memory import EVERY_PARTITION
from farcall.store.store import Store

Revocable = tuple[Subject, str]


def subjects_of(tenant: str | None, user: str, session: str | None) -> list[Revocable]:
    """What can be revoked to end a token. The last of them is in a partition that has them all."""
    subjects = [(scoped(tenant, "user"), user)]
    if tenant:
        subjects.append(("session", whole(tenant)))
    if session is not None:
        subjects.append(("session", scoped(tenant, session)))
    return subjects


class Revocations:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.listeners: set[Callable[[Subject, str], None]] = set()
        """Called for each revocation, in a process that has clients. A notification can be lost, or come twice."""
        store.inbox.listen({b"revoked": self._heard})

    async def revoke(self, subject: Subject, name: str, by: str) -> None:
        await self.announce(await self.write(subject, name), by)

    async def write(self, subject: Subject, name: str) -> Revocation:
        """From here on, gateways refuse the tokens that have been issued."""
        revocation = Revocation(subject, name, math.ceil(time.time() * 1000))
        writes = (lua.revoke_tokens(self._store, p, revocation) for p in self._partitions(subject, name))
        await asyncio.gather(*writes)
        self._remember(revocation)
        return revocation

    async def announce(self, revocation: Revocation, by: str) -> None:
        """Audit it, and close the tokens' connections.

        Returns once it is durable, and once a new token's `iat`, even in whole seconds, would be later.
        """
        store, home = self._store, self.home(revocation.subject, revocation.name)
        await lua.revoke_tokens(store, home, revocation, by, token_hex(12))
        # The heartbeats are in the first partition of each shard. No other shard has to be up for this.
        shard = store.links[home].endpoint.master
        first = next(each for each, link in enumerate(store.links) if link.endpoint.master == shard)
        await lua.announce_revocation(store, first, revocation)
        await store.confirmations.persist(self._partitions(revocation.subject, revocation.name))
        await asyncio.sleep(revocation.cutoff_ms // 1000 + 1.001 - time.time())

    async def cutoffs_ms(self, partition: int, subjects: Sequence[Revocable]) -> dict[Revocable, int]:
        """For each that has been revoked: a token that was issued at or before this time is refused."""
        layout, cutoffs = self._store.layout, {}
        keys = (layout.key("revoked", partition, subject=subject, name=name) for subject, name in subjects)
        for each, stored in zip(subjects, await self._store.command(partition, "MGET", *keys), strict=True):
            if stored:
                self._remember(Revocation(*each, int(stored)))
            if cutoff_ms := self._remembered(*each):
                cutoffs[each] = cutoff_ms
        return cutoffs

    def _remembered(self, subject: Subject, name: str) -> int:
        seen = self._store.memory.get("revoked", f"{subject}:{name}")
        return int(seen.value) if seen else 0

    def _remember(self, revocation: Revocation) -> None:
        subject, name, cutoff_ms = revocation
        if cutoff_ms and cutoff_ms >= self._remembered(subject, name):
            partition = EVERY_PARTITION if subject == "user" else self.home(subject, name)
            self._store.remember("revoked", f"{subject}:{name}", partition, b"%d" % cutoff_ms)

    def _partitions(self, subject: Subject, name: str) -> list[int]:
        """A user's cutoff goes to every partition, so that checking a token reads only its session's partition."""
        return list(self._store.layout.partitions) if subject == "user" else [self.home(subject, name)]

    def home(self, subject: Subject, name: str) -> int:
        return self._store.layout.partition(subject if split(subject)[0] else name)

    def _heard(self, subject: str, cutoff_ms: str, name: bytes) -> None:
        revocation = Revocation(subject, name.decode(), int(cutoff_ms))
        self._remember(revocation)
        for listener in list(self.listeners):
            listener(revocation.subject, revocation.name)
