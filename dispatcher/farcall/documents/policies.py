"""The operator's policy, each tenant's own, and their earlier versions."""

import asyncio
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from farcall.base.cache import Cache
from farcall.base.errors import PolicyConflict
from farcall.documents.documents import TOMBSTONE_MS, Documents, version_of, written_ms
from farcall.model.tenants import scoped, whole
from farcall.model.threads import UNTRUSTED
from farcall.model.tools import Effect, Tool, ToolDeclaration
from farcall.policy import NO_POLICY, Policy
from farcall.policy.pace import paced
from farcall.policy.tenants import check_tenant_policy, tightening
from farcall.store.store import Store

_CACHE_BYTES = 256 * 1024 * 1024
_COMPILED_BYTES = 30
"""About what a compiled policy takes for each byte of its document."""


class PolicyInForce(NamedTuple):
    version: int
    policy: Policy
    stamp: str
    """With `tenant`, both stamps, as `policy_stamp_of` in `sessions/lua/lib/groups.lua` joins them."""
    tenant: "PolicyInForce | None" = None
    """The tenant's own policy, which a call must pass too."""

    @property
    def tracks_untrusted(self) -> bool:
        return self.policy._tracks_untrusted or bool(self.tenant and self.tenant.policy._tracks_untrusted)

    @property
    def reads_named(self) -> bool:
        return self.policy._reads_named or bool(self.tenant and self.tenant.policy._reads_named)

    def tool(self, name: str, declared: ToolDeclaration | None) -> Tool | None:
        """The catalogue's entry laid over the declaration, with all the labels that a call to it adds."""
        tool, entry = self.policy._tool(name, declared), self.policy._catalogue.get(name)
        if tool and self.tracks_untrusted and not (entry and entry.trusted) and UNTRUSTED not in tool.labels:
            return replace(tool, labels=(*tool.labels, UNTRUSTED))
        return tool

    def may_allow(self, tool: str, effect: Effect | None, caller: str) -> bool:
        """False if every call of this tool by this caller would be denied."""
        return self.policy._may_allow(tool, effect, caller) and (
            self.tenant is None or self.tenant.may_allow(tool, effect, caller)
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class PolicyVersion:
    """A policy that was applied."""

    version: int
    by: str
    at_ms: int
    policy: Policy


class Policies:
    def __init__(self, store: Store, documents: Documents) -> None:
        self._store = store
        self._documents = documents
        self._operators = {"": PolicyInForce(0, NO_POLICY, "")}
        self._tenants: Cache[PolicyInForce] = Cache(_CACHE_BYTES)
        self._reading = asyncio.Lock()
        self._heard_stamp = ""

    async def in_force(self, partition: int, stamp: str, tenant: str | None) -> PolicyInForce:
        """The policies with this stamp, or later ones."""
        operators_stamp, _, tenants_stamp = stamp.partition("+")
        operators = await self.operators(partition, operators_stamp)
        if not (tenant and tenants_stamp):
            return operators
        own = self._tenants.get((tenant, tenants_stamp)) or await self._read_tenants(partition, tenant)
        return operators._replace(stamp=f"{operators.stamp}+{own.stamp}", tenant=own)

    async def operators(self, partition: int, stamp: str | None = None) -> PolicyInForce:
        """The operator's policy with this stamp, or else the one that the partition holds now."""
        if stamp is None:
            stamp = await self._stamp("policy", partition)
        if known := self._operators.get(stamp):
            return known
        async with self._reading:
            if stamp not in self._operators:
                stored = await self._documents.read("policy", partition)
                stamp = stored.stamp.decode()
                if stamp not in self._operators:
                    if len(self._operators) > 4:
                        del self._operators[next(each for each in self._operators if each)]
                    self._operators[stamp] = PolicyInForce(
                        version_of(stamp), await self._compile(None, stored.body), stamp
                    )
            return self._operators[stamp]

    async def current(self, tenant: str | None) -> tuple[int, Policy] | None:
        """As it was applied."""
        name = scoped(tenant, "policy")
        stored = await self._documents.read(name, self._store.layout.partition(name))
        if not stored.stamp or stored.lifetime_ms:
            return None
        return version_of(stored.stamp.decode()), await self._compile(tenant, stored.body)

    async def apply(self, tenant: str | None, policy: Policy, by: str, replaces: int | None) -> int:
        if tenant:
            await self._store.allowances.aside(whole(tenant), paced, check_tenant_policy, policy)
        name, layout = scoped(tenant, "policy"), self._store.layout
        while True:
            # After a failover the home partition can be behind another, whose version must not be reused.
            stamps = await asyncio.gather(*(self._stamp(name, each) for each in layout.holding(name)))
            home = await self._documents.read(name, layout.partition(name))
            latest = max(map(version_of, [*stamps, home.stamp.decode()]))
            in_force = 0 if home.lifetime_ms else latest
            if replaces not in (None, in_force):
                raise PolicyConflict(f"Version {in_force} is in force, and not {replaces}. Read it again.")
            event = {"type": "policy_applied", "policy": latest + 1, "by": by}
            if await self._documents.publish(
                name, home.stamp.decode(), latest + 1, policy.document, "", event
            ):
                return latest + 1

    async def history(self, tenant: str | None, limit: int) -> list[PolicyVersion]:
        """Newest first."""
        name, layout = scoped(tenant, "policy"), self._store.layout
        home, versions = layout.partition(name), []
        for entry in await self._store.command(
            home, "LRANGE", layout.key("versions", home, name=name), 0, limit - 1
        ):
            stamp, by, body = entry.split(b"\t", 2)
            policy = await self._compile(tenant, body)
            versions.append(
                PolicyVersion(
                    version=version_of(stamp.decode()), by=by.decode(), at_ms=written_ms(stamp), policy=policy
                )
            )
        return versions

    async def erase(self, tenant: str) -> None:
        """An empty policy takes its place for a while, so that no process restores the old one."""
        await self._documents.replace(scoped(tenant, "policy"), b"{}", TOMBSTONE_MS, {})

    def hear(self, partition: int, stamp: str) -> None:
        """Fetch the operator's policy when its stamp changes, so that every process can restore it after a loss."""
        if stamp != self._heard_stamp:
            self._heard_stamp = stamp
            self._store.tasks.spawn(self._documents.read("policy", partition))

    async def _read_tenants(self, partition: int, tenant: str) -> PolicyInForce:
        stored = await self._documents.read(scoped(tenant, "policy"), partition)
        stamp = stored.stamp.decode()
        policy = await self._store.allowances.aside(whole(tenant), paced, tightening, stored.body or b"{}")
        own = PolicyInForce(version_of(stamp), policy, stamp)
        return self._tenants.put((tenant, stamp), own, 3000 + _COMPILED_BYTES * len(stored.body))

    async def _compile(self, tenant: str | None, document: bytes) -> Policy:
        """In a thread: a long policy takes a while, and the first condition imports a library."""
        read = partial(paced, Policy._from_document) if tenant else Policy._from_document
        return await self._store.allowances.aside(whole(tenant), read, document)

    async def _stamp(self, name: str, partition: int) -> str:
        key = self._store.layout.key("stamp", partition, name=name)
        return (await self._store.command(partition, "GET", key) or b"").decode()
