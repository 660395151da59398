"""What each process does by the clock: a heartbeat in each shard, trimming its inboxes, and checking the servers."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable, Iterable
from functools import partial
from typing import NoReturn

from farcall.base.cache import age_caches
from farcall.documents.documents import Documents
from farcall.documents.policies import Policies
from farcall.maintenance import lua
from farcall.maintenance.sweeper import Sweeper
from farcall.store.link import Link
from farcall.store.redis.url import Address
from farcall.store.store import Store

_TICK = 0.4
_TICKS_PER_HEARTBEAT = 3
"""A shard's sweeper has one in every tick."""
_TICKS_PER_IDLE_INBOX = 25
_SERVER_CHECK_INTERVAL = 0.5


class Upkeep:
    def __init__(self, store: Store, documents: Documents, policies: Policies) -> None:
        self._store = store
        self._documents = documents
        self._policies = policies
        self._tick = _TICK
        self._ticks_per_heartbeat = _TICKS_PER_HEARTBEAT
        self._sweepers: dict[Address | None, Sweeper] = {}
        """For each shard that this process sweeps."""
        self._trimmed_to: dict[Link, str] = {}
        self._running: dict[Hashable, asyncio.Task[object]] = {}
        store.inbox.on_resync.append(self._resync)

    async def register(self) -> None:
        """Make Redis know this process, as it now is."""
        await asyncio.gather(
            *(self._keep_inbox(each) for each in set(self._store.links) if not self._store.in_service),
            *(self._beat(master, links) for master, links in self._shards().items()),
        )

    async def run(self) -> NoReturn:
        tick = 0
        while True:
            await asyncio.sleep(self._tick)
            tick += 1
            age_caches()
            for partition in self._store.layout.partitions:
                self._store.known[partition].unanswered_s += self._tick
            for master, links in self._shards().items():
                if master in self._sweepers or tick % self._ticks_per_heartbeat == 0:
                    self._start(("beat", _home(links)), partial(self._beat, master, links))
                for link in links:
                    if (
                        self._trimmed_to.get(link) != link.reader.first_unread
                        or tick % _TICKS_PER_IDLE_INBOX == 0
                    ):
                        self._start(("inbox", link), partial(self._keep_inbox, link))

    async def check_servers_regularly(self) -> NoReturn:
        while True:
            await asyncio.sleep(_SERVER_CHECK_INTERVAL)
            for links in self._shards().values():
                home = _home(links)
                self._start(("check", home), partial(self._store.check_server, home.partitions[0]))

    def _shards(self) -> dict[Address | None, list[Link]]:
        shards = defaultdict(list)
        for link in dict.fromkeys(self._store.links):
            shards[link.endpoint.master].append(link)
        return shards

    def _start(self, name: Hashable, work: Callable[[], Awaitable[object]]) -> None:
        """Unless the last such work still waits for Redis. One link's wait holds up no other."""

        async def run() -> object:
            return await work()

        if name not in self._running or self._running[name].done():
            self._running[name] = self._store.tasks.spawn(run())

    async def _beat(self, master: Address | None, links: list[Link]) -> None:
        store, home = self._store, _home(links)
        beat = await lua.heartbeat(store, home.partitions[0], store.id, store.holds_clients)
        for partition in (each for link in links for each in link.partitions):
            store.known[partition].unanswered_s = 0
            store.known[partition].set_clock(beat.now_ms)
        for partition in home.partitions:
            store.known[partition].saw(beat.reached_ms)
        longest = beat.gateway_timeout_ms / 4000
        self._tick = min(_TICK, longest)
        self._ticks_per_heartbeat = max(1, min(_TICKS_PER_HEARTBEAT, int(longest / self._tick)))
        self._policies.hear(home.partitions[0], beat.policy_stamp.decode())
        store.confirmations.hear(beat.durability)
        store.memory.expire("key", beat.now_ms - beat.key_retention_ms)
        store.memory.expire("sent", beat.now_ms - beat.chat_retention_ms)
        if beat.lease is None:
            self._sweepers.pop(master, None)
            return
        sweeper = self._sweepers.setdefault(master, Sweeper(store, self._documents))
        sweeper.hear(beat.now_ms, beat.lease)
        for link in links if store.in_service else ():
            self._start(("sweep", link), partial(sweeper.sweep, link.partitions))
            if link is not home:
                self._start(("mark", link), partial(lua.mark_reached, store, link.partitions[0], beat.now_ms))
        if store.in_service:
            partitions = [each for link in links for each in link.partitions]
            self._start(("index", home), partial(sweeper.indexer.step, partitions, beat.now_ms))

    async def _keep_inbox(self, link: Link) -> None:
        store, first_unread = self._store, link.reader.first_unread
        created = await lua.keep_inbox(store, link.partitions[0], store.id, first_unread)
        if created and store.in_service:
            store.inbox.resync(link.partitions)
        self._trimmed_to[link] = first_unread

    def _resync(self, partitions: Iterable[int]) -> None:
        """Redis may have lost the inbox."""
        for partition in partitions:
            self._trimmed_to.pop(self._store.links[partition], None)


def _home(links: list[Link]) -> Link:
    """The link whose first partition holds a shard's heartbeats. One whose slot is migrating is passed over."""
    return next((each for each in links if each.pipe.connected), links[0])
