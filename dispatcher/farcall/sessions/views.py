"""What a session offers, read from Redis and cached. `submit.lua` refuses a call judged on an outdated view."""

import asyncio
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self
from weakref import WeakValueDictionary

import msgspec
import orjson

from farcall.base.cache import Cache
from farcall.base.errors import Unavailable
from farcall.documents.policies import Policies, PolicyInForce
from farcall.model.records import CallRecord
from farcall.model.tenants import split
from farcall.model.threads import chat_name
from farcall.model.tools import Tool
from farcall.schemas.compiling import SchemaText
from farcall.sessions import lua
from farcall.sessions.declarations import PARSED_BYTES, Checked
from farcall.sessions.toolsets import NO_TOOLS, Toolset
from farcall.store.store import Store

_CACHE_BYTES = 256 * 1024 * 1024
_CACHED_TARGETS = 64


@dataclass(frozen=True, slots=True, kw_only=True)
class ClientInfo:
    """A connected client."""

    id: str
    user: str
    context: dict[str, Any]
    tools: tuple[str, ...]


@dataclass(slots=True)
class Member:
    """A client or a host, connected or remembered."""

    instance: str
    id: str
    user: str
    roles: tuple[str, ...]
    context: dict[str, Any]
    facts_digest: str
    toolset: Toolset
    tools: Mapping[str, Checked]
    """Its toolset's, less those that another client has removed since it left."""
    address: str
    """What `submit.lua` needs to reach it. It is empty if the client is not connected."""
    connected: bool
    lost: bool
    left_us: int
    runs_tools: bool
    memory_bytes: int

    @classmethod
    def read(
        cls,
        instance: str,
        fields: Mapping[bytes, bytes],
        toolset: Toolset,
        withdrawn: Mapping[str, float] = {},
    ) -> Self:
        """From the fields of a `client` key."""
        facts, client_id = orjson.loads(fields[b"facts"]), fields[b"id"].decode()
        connected, left_us, tools = b"process" in fields, int(fields.get(b"left_us", 0)), toolset.tools
        if withdrawn and not connected:
            tools = {name: tool for name, tool in tools.items() if withdrawn.get(name, 0) <= left_us}
        connection = (fields[b"process"].decode(), fields[b"connection"].decode()) if connected else ()
        return cls(
            instance=instance,
            id=client_id,
            user=facts["user"],
            roles=tuple(facts["roles"]),
            context=facts["context"],
            facts_digest=fields[b"facts_digest"].decode(),
            toolset=toolset,
            tools=tools,
            address="\0".join((instance, *connection, client_id, facts["user"])) if connected else "",
            connected=connected,
            lost=b"lost" in fields,
            left_us=left_us,
            runs_tools=bool(fields.get(b"runs")),
            memory_bytes=1000
            + PARSED_BYTES * len(fields[b"facts"])
            + (tools is not toolset.tools) * 50 * len(tools),
        )


class Aim(msgspec.Struct, frozen=True):
    """Which clients a call is for."""

    client: str | None = None
    """Only this one."""
    user: str | None = None
    """Only this user's."""
    first: str | None = None
    """This one before the others."""

    @classmethod
    def of(cls, call: CallRecord) -> Self:
        return cls(call.get("target"), call.get("only_user"), call.get("sender"))


_ANY_CLIENT = Aim()


class Target(NamedTuple):
    """A tool, with the member that would run it now. There is none if only the catalogue knows the tool."""

    tool: Tool
    member: Member | None
    input: SchemaText
    output: SchemaText | None


@dataclass(slots=True)
class View:
    stamp: str
    in_force: PolicyInForce
    labels: str
    """As they are stored. See `model/threads.py`."""
    clients: list[Member]
    hosts: list[Member]
    _targets: dict[tuple[str, Aim], Target] = field(default_factory=dict)

    def target(self, name: str, aim: Aim = _ANY_CLIENT) -> Target | None:
        """Where a call to this tool would go."""
        target = self._targets.get((name, aim))
        if target is None and (found := self._find(name, aim)):
            member, on_host = found
            toolset, connected = (member.toolset, member.connected) if member else (NO_TOOLS, False)
            if defined := toolset.definition(name, self.in_force, on_host=on_host, connected=connected):
                target = Target(defined.tool, member, defined.input, defined.output)
                if len(self._targets) < _CACHED_TARGETS:  # Callers choose `aim`, so bound the cache.
                    self._targets[name, aim] = target
        return target

    def tools(self, user: str | None = None) -> list[Tool]:
        """With `user`, leaves out the tools that only other users' clients have."""
        clients = _by_precedence(each for each in self.clients if user in (None, each.user))
        offered = {name: each for each in reversed(clients) for name in each.tools}
        hosted = {name: each for each in reversed(_by_precedence(self.hosts)) for name in each.tools}
        catalogue, tools = self.in_force.policy._catalogue, []
        live = {name for each in self.hosts if not each.lost for name in each.tools}
        for name in sorted(live.union(offered, catalogue)):
            on_host = name in hosted or bool(name in catalogue and catalogue[name].host)
            member = (hosted if on_host else offered).get(name)
            if on_host and member and name in member.context.get("agents", ()):
                continue  # An agent's own, which only it can call.
            toolset, connected = (member.toolset, member.connected) if member else (NO_TOOLS, False)
            tools.append(toolset.tool(name, self.in_force, on_host=on_host, connected=connected))
        return [each for each in tools if each]

    def undeclared(self, user: str, *, but: str) -> list[str]:
        """The catalogue's whole client tools that no host has, and no client of the user's `but` this one."""
        others = (*self.hosts, *(each for each in self.clients if each.user == user and each.id != but))
        declared = {name for each in others for name in each.tools}
        return [
            name
            for name, entry in self.in_force.policy._catalogue.items()
            if entry.input_schema is not None and not entry.host and name not in declared
        ]

    def connected(self) -> list[ClientInfo]:
        return [
            ClientInfo(
                id=each.id,
                user=each.user,
                context=orjson.loads(orjson.dumps(each.context)),
                tools=tuple(sorted(each.tools)),
            )
            for each in self.clients
            if each.connected and each.runs_tools
        ]

    def _find(self, name: str, aim: Aim) -> tuple[Member | None, bool] | None:
        """The member that would run the tool, if any, and whether it is a guarded function."""
        entry = self.in_force.policy._catalogue.get(name)
        able = [host for host in self.hosts if name in host.tools]
        on_host = bool(able or (entry and entry.host))
        if on_host and aim.client is not None:
            return None
        if not on_host:
            clients = (c for c in self.clients if aim.client in (None, c.id) and aim.user in (None, c.user))
            able = sorted((c for c in clients if name in c.tools), key=lambda c: c.id != aim.first)
        return (_by_precedence(able)[0] if able else None), on_host


def _by_precedence(members: Iterable[Member]) -> list[Member]:
    """Those that are connected, in the order given, and then those that left last."""
    return sorted(members, key=lambda each: (not each.connected, -each.left_us))


class Hosts(NamedTuple):
    revision: str = ""
    members: list[Member] = []  # noqa: RUF012


class Views:
    def __init__(self, store: Store, policies: Policies) -> None:
        self._store = store
        self._policies = policies
        self._cache: Cache[View] = Cache(_CACHE_BYTES)
        self._toolsets: WeakValueDictionary[str, Toolset] = WeakValueDictionary()
        self._hosts: dict[int, Hosts] = {}
        self._unsent: dict[str, asyncio.Task[View]] = {}

    def hosts(self, partition: int) -> Hosts:
        """As last read."""
        return self._hosts.get(partition) or Hosts()

    def cached(self, session: str) -> View | None:
        return self._cache.get(session)

    async def fresh(self, session: str) -> View:
        """A view that was read after this was called."""
        read = self._unsent.get(session)
        if read is None or read.done():  # Closing can cancel a read before it removes itself from `_unsent`.
            read = self._unsent[session] = self._store.tasks.spawn(self._read(session))
        try:
            return await asyncio.shield(read)
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise Unavailable("The dispatcher was closed.") from None

    async def own_labels(self, session: str, thread: str, view: View) -> str:
        """What `thread_labels` holds for a named thread, read after the view."""
        if "#" not in view.labels:
            return ""
        store, name = self._store, chat_name(session, thread)
        partition = store.layout.partition(session)
        read = ("HGET", store.layout.key("thread_labels", partition, session=session), thread)
        seen = store.memory.get("labels", name)
        labels: bytes = await store.command(partition, *read) or b""
        if seen and not set(seen.value.split()) <= set(labels.split()):
            await store.check_server(
                partition
            )  # As in `_read`: the thread was deleted, or Redis lost writes.
            labels = await store.command(partition, *read) or b""
            if store.memory.get("labels", name) is seen:
                store.memory.forget("labels", name)
        if labels:
            self.remember_labels(name, labels.decode())
        return labels.decode()

    def remember_labels(self, name: str, labels: str) -> None:
        """`name` is a session's, or a named thread's `chat_name`."""
        partition = self._store.layout.partition(name.partition("#")[0])
        self._store.remember("labels", name, partition, labels.encode())

    def remember_more_labels(self, name: str, labels: Iterable[str]) -> None:
        """Merge with the remembered labels, since another call may have added some after this one was judged."""
        seen = self._store.memory.get("labels", name)
        earlier = seen.value.decode().split() if seen else []
        self.remember_labels(name, " ".join(dict.fromkeys([*earlier, *labels])))

    async def _read(self, session: str) -> View:
        del self._unsent[session]  # Later callers need a new read: this one may miss a change that they saw.
        store = self._store
        seen = store.memory.get("labels", session)
        view = await self._read_once(session)
        if seen and not set(seen.value.decode().split()) <= set(view.labels.split()):
            # Labels are missing: the session was erased, or Redis lost writes. If the latter, this triggers recovery.
            await store.check_server(seen.partition)
            view = await self._read_once(session)
            if store.memory.get("labels", session) is seen:
                store.memory.forget("labels", session)
        if view.labels:
            self.remember_labels(session, view.labels)
        return view

    async def _read_once(self, session: str) -> View:
        partition = self._store.layout.partition(session)
        while True:
            known, hosts = self._cache.get(session), self.hosts(partition)
            stored = await lua.view(
                self._store, partition, session, known.stamp if known else "", hosts.revision
            )
            if stored is None:
                assert known is not None
                return known
            policy_stamp, revision, host_revision, labels = (each.decode() for each in stored[:4])
            times = stored.withdrawn
            withdrawn = {name.decode(): float(at) for name, at in zip(times[::2], times[1::2], strict=True)}
            clients = await self._members(partition, stored.clients, withdrawn)
            new_hosts = await self._members(partition, stored.hosts, {})
            if clients is not None and new_hosts is not None:
                break
        if host_revision != hosts.revision:
            # This process's own functions come first, so that they run where they were called.
            new_hosts.sort(key=lambda each: each.id != self._store.id)
            hosts = self._hosts[partition] = Hosts(host_revision, new_hosts)
        in_force = await self._policies.in_force(partition, policy_stamp, split(session)[0])
        stamp = "|".join((in_force.stamp, revision, host_revision, labels))
        view = View(stamp, in_force, labels, clients, hosts.members)
        size = 2000 + 2 * len(labels) + sum(each.memory_bytes for each in clients)
        toolsets = tuple((each.toolset.digest, each.toolset.memory_bytes) for each in clients)
        return self._cache.put(session, view, size, toolsets)

    async def _members(
        self, partition: int, stored: list[lua.StoredMember], withdrawn: Mapping[str, float]
    ) -> list[Member] | None:
        """None if a toolset has gone since they were read, so that they are out of date."""
        members = []
        for instance, pairs in stored:
            fields = dict(zip(pairs[::2], pairs[1::2], strict=True))
            digest = fields[b"toolset"].decode()
            toolset = self._toolsets.get(digest) if digest else NO_TOOLS
            if toolset is None:
                key = self._store.layout.key("toolset", partition, digest=digest)
                if not (declared := await self._store.command(partition, "HGETALL", key)):
                    return None
                toolset = self._toolsets.setdefault(digest, Toolset.read(digest, declared))
            members.append(Member.read(instance.decode(), fields, toolset, withdrawn))
        return members
