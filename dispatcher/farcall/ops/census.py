"""Listing what is live: sessions with their clients, gateways and workers."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal

from farcall.audit.lua import read_events
from farcall.model.tenants import is_within, scoped, split
from farcall.model.threads import session_labels
from farcall.ops.calls import open_records
from farcall.ops.runs import open_run_records
from farcall.ops.search import Page, members
from farcall.sessions.views import Views
from farcall.store.keys import HOSTS
from farcall.store.store import Store


@dataclass(frozen=True, slots=True)
class SessionClient:
    id: str
    user: str
    state: Literal["connected", "away", "lost"]
    tools: list[str]


@dataclass(frozen=True, slots=True)
class Session:
    id: str
    open_calls: int
    labels: list[str]
    clients: list[SessionClient]
    tenant: str | None = None
    open_runs: int = 0
    threads: int = 0
    users: tuple[str, ...] = ()
    """Up to 100 of those who have been in it."""
    known: bool = True
    """False if nothing is stored under this id but, perhaps, its audit events."""


@dataclass(frozen=True, slots=True)
class GatewayProcess:
    id: str
    clients: int
    silent_ms: int


@dataclass(frozen=True, slots=True)
class WorkerProcess:
    id: str
    agents: list[str]


@dataclass(frozen=True, slots=True)
class HostProcess:
    id: str
    functions: list[str]


@dataclass(frozen=True, slots=True)
class Processes:
    gateways: list[GatewayProcess]
    workers: list[WorkerProcess]
    hosts: list[HostProcess]
    """Processes that guard functions. One that is also a gateway is listed as a gateway only while it has clients."""


async def now_ms(store: Store, partition: int = 0) -> int:
    """Redis's clock."""
    seconds, microseconds = await store.command(partition, "TIME")
    return int(seconds) * 1000 + int(microseconds) // 1000


async def everywhere(store: Store, command: str, key: str, /, *rest: str | int, **parts: str) -> list[Any]:
    """One command's reply from each partition."""
    layout = store.layout
    return await asyncio.gather(
        *(store.command(each, command, layout.key(key, each, **parts), *rest) for each in layout.partitions)
    )


async def session(store: Store, views: Views, name: str) -> Session:
    view, layout, partition = await views.fresh(name), store.layout, store.layout.partition(name)
    traces = (layout.key(each, partition, session=name) for each in ("stored", "retained", "executions"))
    open_calls, open_runs, threads, users, has_more = await asyncio.gather(
        store.command(partition, "ZCARD", layout.key("open", partition, group=name)),
        store.command(partition, "LLEN", layout.key("session_runs", partition, session=name)),
        store.command(partition, "ZCARD", layout.key("threads", partition, session=name)),
        store.command(partition, "SRANDMEMBER", layout.key("members", partition, session=name), 100),
        store.command(partition, "EXISTS", *traces),
    )
    clients = [
        SessionClient(
            c.id, c.user, "connected" if c.connected else "lost" if c.lost else "away", sorted(c.tools)
        )
        for c in view.clients
    ]
    (tenant, plain), labels = split(name), list(session_labels(view.labels))
    known = any((open_calls, threads, users, has_more, clients, labels))
    names = tuple(sorted(each.decode() for each in users))
    return Session(plain, open_calls, labels, clients, tenant, open_runs, threads, names, known)


async def sessions(
    store: Store, views: Views, within: str, text: str, also: Collection[str], cursor: str | None, limit: int
) -> Page[Session]:
    """By name: those with clients, open calls or open runs whose name holds `text`, and those of `also`."""
    calls, runs = await asyncio.gather(open_records(store, within), open_run_records(store, within))
    live = {each["session"] for each in (*calls, *runs)} | await _with_clients(store, within)
    found = {each for each in live if text in each and each != HOSTS}.union(also)
    names = sorted((split(each)[0] or "", split(each)[1]) for each in found if is_within(each, within))
    after = split(cursor or "")
    later = [scoped(*each) for each in names if each > (after[0] or "", after[1])]
    read = await asyncio.gather(*(session(store, views, each) for each in later[:limit]))
    return Page(read, later[limit - 1] if len(later) > limit else None, len(names))


async def _with_clients(store: Store, within: str) -> set[str]:
    """Connected or remembered ones."""
    layout = store.layout

    async def of(partition: int) -> list[str]:
        clients = await members(store, partition, "ZSCAN", layout.key("leases", partition))
        for process in await members(store, partition, "ZSCAN", layout.key("processes", partition)):
            key = layout.key("process_clients", partition, process=process)
            clients += await members(store, partition, "SSCAN", key)
        store.charge_tenant(within, len(clients))
        return clients

    return {
        each.split()[0] for found in await asyncio.gather(*map(of, layout.within(within))) for each in found
    }


async def processes(store: Store, views: Views) -> Processes:
    heartbeats, now = await _heartbeats(store), await now_ms(store)
    # Every session's view lists the hosts, so any session id will do.
    hosts = [each for each in (await views.fresh("0")).hosts if each.connected]
    hosted = Counter(each.id for each in hosts)
    gateways = []
    for name, heartbeat in sorted(heartbeats.items()):
        counts = await everywhere(store, "SCARD", "process_clients", process=name)
        clients = sum(max(0, count - hosted[name]) for count in counts)
        if clients or not hosted[name]:
            gateways.append(GatewayProcess(name, clients, max(0, now - heartbeat)))
    return Processes(
        gateways, await workers(store), [HostProcess(each.id, sorted(each.tools)) for each in hosts]
    )


async def workers(store: Store) -> list[WorkerProcess]:
    now, serving = await now_ms(store), defaultdict(list)
    for agent in await store.command(0, "ZRANGEBYSCORE", store.layout.key("agents", 0), now, "+inf"):
        key = store.layout.key("workers", 0, agent=agent.decode())
        for worker in await store.command(0, "ZRANGEBYSCORE", key, now, "+inf"):
            serving[worker.decode()].append(agent.decode())
    return [WorkerProcess(name, sorted(agents)) for name, agents in sorted(serving.items())]


async def recent_cursor(
    store: Store, seconds: float, per_partition: int | None = None, within: str = ""
) -> str:
    """An event cursor from that long ago, or from later if a partition has had more than so many events since."""
    since = max(0, await now_ms(store) - round(seconds * 1000))
    if per_partition:
        reads = (_time_of_latest(store, each, per_partition, since) for each in store.layout.within(within))
        since = max(await asyncio.gather(*reads))
    return ",".join(f"{max(0, since - 1)}-0" for _ in store.layout.partitions)


async def _time_of_latest(store: Store, partition: int, count: int, since: int) -> int:
    """When the partition's newest `count` events began, or `since` if it has had fewer since then."""
    first = "+"
    while True:
        entries, more = await read_events(store, partition, "XREVRANGE", first, str(since), min(count, 500))
        if not more:
            return since
        first, count = f"({entries[-1][0].decode()}", count - len(entries)
        if not count:
            return int(entries[-1][0].partition(b"-")[0])


async def _heartbeats(store: Store) -> dict[str, int]:
    flat = await store.command(0, "ZRANGEBYSCORE", store.layout.key("heartbeats", 0), 1, "+inf", "WITHSCORES")
    return {name.decode(): int(float(score)) for name, score in zip(flat[::2], flat[1::2], strict=True)}
