"""Disconnecting a session, and erasing a session, a user or a tenant."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

from farcall.budgets.charges import Owner
from farcall.budgets.reading import erase_budgets
from farcall.documents.documents import TOMBSTONE_MS, Documents
from farcall.documents.policies import Policies
from farcall.documents.revocations import Revocations
from farcall.model.tenants import scoped, split, whole
from farcall.ops import lua
from farcall.ops.census import now_ms
from farcall.ops.erasing import erase_records, in_batches, keys_of, send_away, sessions_in
from farcall.store.store import Store
from farcall_common.tasks import together

_POLL_INTERVAL = 0.05


class Sessions:
    def __init__(
        self, store: Store, revocations: Revocations, documents: Documents, policies: Policies
    ) -> None:
        self._store = store
        self._revocations = revocations
        self._documents = documents
        self._policies = policies

    async def of_user(self, tenant: str | None, user: str) -> list[str]:
        """The one that they joined last comes first."""
        store, layout = self._store, self._store.layout
        keys = {
            each: layout.key("user_sessions", each, tenant=tenant or "", user=user)
            for each in layout.within(whole(tenant))
        }
        reads = (store.command(each, "ZRANGE", key, 0, -1, "WITHSCORES") for each, key in keys.items())
        found = [
            pair
            for flat in await asyncio.gather(*reads)
            for pair in zip(map(float, flat[1::2]), flat[::2], strict=True)
        ]
        return [session.decode() for _, session in sorted(found, reverse=True)]

    async def disconnect(self, session: str, by: str) -> None:
        await self._wind_up([session], by)
        revocation = await self._revocations.write("session", session)
        await send_away(self._store, session, "disconnect", by, 0)
        await self._revocations.announce(revocation, by)

    async def erase(self, names: Sequence[str], by: str) -> int:
        """Each name is a session's, or stands for a whole tenant."""
        store, revocations = self._store, self._revocations
        await self._wind_up([each for name in names for each in await sessions_in(store, name)], by)
        revoked = await together(revocations.write("session", each) for each in names)
        by_partition, erased = defaultdict(list), 0
        for name in names:
            by_partition[store.layout.partition(name)].append(name)
        for partition, together_there in by_partition.items():
            erased_ms = await now_ms(store, partition)
            for name in together_there:
                store.remember("erased", name, partition, b"%d" % erased_ms)
                await send_away(store, name, "erase", by, erased_ms)
                tenant, session = split(name)
                await erase_budgets(
                    store, partition, Owner(tenant, "session", session).prefix if session else name
                )
            erased += await erase_records(store, together_there, erased_ms)
        # This makes the erasure durable too.
        await together(revocations.announce(each, by) for each in revoked)
        return erased

    async def erase_user(self, tenant: str | None, user: str, by: str) -> int:
        # First, so that they cannot join another session meanwhile.
        await self._revocations.revoke(scoped(tenant, "user"), user, by)
        await self._documents.revoke(tenant, user, None)
        erased, owner = await self.erase(await self.of_user(tenant, user), by), Owner(tenant, "user", user)
        if await erase_budgets(self._store, home := owner.home(self._store.layout), owner.prefix):
            await self._store.confirmations.persist([home])
        return erased

    async def erase_tenant(self, tenant: str, by: str) -> int:
        name, store = whole(tenant), self._store
        await self._revocations.revoke("session", name, by)  # First, so that no session begins meanwhile.
        erased, consents = await self.erase([name], by), f"{name}consents:"
        async for page in keys_of(store, store.layout.partition(name), f"stamp:{consents}*"):
            users = (each.decode().removeprefix(consents) for _, each in page)
            await together(self._documents.revoke(tenant, user, None) for user in users)
        await self._documents.replace(scoped(tenant, "limits"), b"{}", TOMBSTONE_MS, {})
        await self._policies.erase(tenant)
        return erased

    async def _wind_up(self, sessions: Sequence[str], by: str) -> None:
        """Cancel what is open, and wait out the grace: a handler that reports in time gets its real outcome."""
        store, loop = self._store, asyncio.get_running_loop()
        waiting, until = [], 0.0
        for some in in_batches(sessions):
            replies = await together(lua.end_session(store, each, "cancel", by) for each in some)
            waiting += [session for session, reply in zip(some, replies, strict=True) if reply.open_calls]
            until = loop.time() + replies[0].cancel_grace_ms / 1000
        for session in waiting:
            partition = store.layout.partition(session)
            key = store.layout.key("open", partition, group=session)
            while loop.time() < until and await store.command(partition, "EXISTS", key):
                await asyncio.sleep(_POLL_INTERVAL)
