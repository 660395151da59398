"""One process's access to a namespace in Redis."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from functools import partial
from secrets import token_hex
from typing import Any, TypeVar

import orjson

from farcall.base.allowance import Allowances
from farcall.base.errors import FarcallError, IncompatibleStore, Overloaded, StateLost, Unavailable
from farcall.base.turns import Turns
from farcall.model.settings import Settings
from farcall.model.tenants import split, whole
from farcall.store.durability import Confirmations
from farcall.store.findings import Finding, examine
from farcall.store.inbox import Inbox
from farcall.store.keys import DEFAULT_PARTITIONS, FORMAT, LARGE_VALUE_BYTES, Layout, layout_key
from farcall.store.known import Known
from farcall.store.link import Link, Prepare
from farcall.store.memory import EVERY_PARTITION, Kind, Memory, Seen
from farcall.store.redis.connections import BROKEN, Argument, cause_of
from farcall.store.redis.endpoint import Endpoint, directory_of
from farcall.store.redis.pipe import Pipe
from farcall.store.redis.server import Server
from farcall.store.redis.url import locate
from farcall.store.scripts import Script
from farcall_common.log import Logger
from farcall_common.tasks import Tasks, running

log = Logger("farcall")

Value = TypeVar("Value")

_OPENING_PATIENCE = 3.0
_RETRY_INTERVAL = 0.2
_READY_WITHIN = 3.0


class Store:
    """Uses a small, fixed number of connections, however many calls and clients the process has."""

    layout: Layout
    links: list[Link]
    """By partition."""
    _layout_pipe: Pipe
    _stored_layout: dict[str, int]

    def __init__(self, settings: Settings) -> None:
        self.id = token_hex(8)
        """This process's id in Redis."""
        self.settings = settings
        self.location = locate(settings.redis_url)
        self.is_open = False
        self.in_service = False
        """Whether it has finished opening."""
        self.warns_of_unsafe_redis = True
        self.tasks = Tasks()
        self.last_writes = Tasks()
        """Work that must still reach Redis if the process closes right after it."""
        self.allowances = Allowances()
        """A gateway replaces this with one that has its rate limits."""
        self.call_turns = Turns(16)
        """Redis runs a connection's scripts in order, so a session has only so many about calls in the pipe."""
        self.claim_turns = Turns(32)
        """Claims wait apart: on a slow Redis, every tab claims the whole backlog, which would hold up results."""
        self.client_turns = Turns(1)
        """And only one about its clients, since each of those revisits the session's calls."""
        self.holds_clients = False
        self.inbox = Inbox()
        self.memory = Memory()
        self.known: dict[int, Known] = defaultdict(Known)
        self.confirmations = Confirmations(self)
        self._retrying: dict[Hashable, asyncio.Task[Any]] = {}
        self.inbox.on_resync.append(self._write_layout_again)
        self.inbox.listen({b"given_up": self._given_up})

    async def open(self, prepare: Prepare) -> None:
        """Connect, with a short timeout. The caller then calls `enter_service`, and must call `close` in any case."""
        self.id = token_hex(8)  # a new inbox, with none of an earlier opening's notifications
        self.holds_clients, self.is_open, self.in_service = False, True, False
        location, namespace = self.location, self.settings.namespace
        if directory := directory_of(location):
            self.tasks.spawn(directory.run())
        patience = min(_OPENING_PATIENCE, self.settings.redis_timeout)
        endpoint = Endpoint(location, directory, layout_key(namespace))
        self._layout_pipe = Pipe(endpoint, (), patience)
        async with running(self._layout_pipe.run()):
            layout = self.layout = Layout(namespace, await self._agree_on_layout(self.settings.partitions))

        sharded = location.kind == "cluster"
        groups: list[Sequence[int]] = (
            [[each] for each in layout.partitions] if sharded else [layout.partitions]
        )
        self.links = []
        for group in groups:
            own = Endpoint(location, directory, layout.prefixes[group[0]])
            link = Link(
                group, own, layout.key("inbox", group[0], process=self.id), self.inbox, patience, prepare
            )
            self.links += [link] * len(group)
            self.tasks.spawn(link.pipe.run())
            self.tasks.spawn(link.confirmer.run())
        self._layout_pipe = Pipe(endpoint, (), patience) if sharded else self.links[0].pipe
        if sharded:
            self.tasks.spawn(self._layout_pipe.run())

    def enter_service(self) -> None:
        """Start reading the inboxes, which upkeep has created, and raise the timeout to `redis_timeout`."""
        self.in_service = True
        self._layout_pipe.patience = self.settings.redis_timeout
        for link in set(self.links):
            link.pipe.patience = self.settings.redis_timeout
            self.tasks.spawn(link.reader.run())
        for finding in self._examine(each.server for each in self.links if each.server):
            if finding.level != "note" and self.warns_of_unsafe_redis:
                log.warning("redis_unsafe", code=finding.code, advice=finding.message)

    async def close(self) -> None:
        self.is_open = False
        await self.tasks.close()
        self.allowances.close()

    @property
    def ready(self) -> bool:
        """Whether Redis has answered lately. In a cluster, one working shard is reason to stay in service."""
        return self.is_open and self.in_service and any(map(self.reaches, self.layout.partitions))

    def reaches(self, partition: int) -> bool:
        """Whether Redis has answered lately for this partition."""
        if not (self.is_open and self.in_service):
            return False
        link, lately = self.links[partition], self.known[partition].unanswered_s < _READY_WITHIN
        return lately and link.pipe.connected and link.reader.connected

    # Commands. A command whose reply is lost is sent again, so each must be safe to repeat.

    def run(self, script: Script, partition: int, *inputs: Argument) -> asyncio.Future[Any]:
        """A partition runs this process's scripts in the order of these calls.

        The exception: two different scripts that both batch may be reordered.
        """
        link, prefixes = self.links[partition], self.layout.prefixes
        if script.batches:
            head = ("EVALSHA", script.sha, 1, prefixes[link.partitions[0]])
            return link.pipe.join(head, (prefixes[partition], *inputs))
        return link.pipe.execute(*self.evalsha(script, partition, inputs))

    def evalsha(self, script: Script, partition: int, inputs: Iterable[Argument]) -> tuple[Argument, ...]:
        """The command for one run of a script."""
        own, inboxes = (
            self.layout.prefixes[partition],
            self.layout.prefixes[self.links[partition].partitions[0]],
        )
        keys = (1, inboxes, own) if script.batches else (2, own, inboxes)
        return "EVALSHA", script.sha, *keys, *inputs

    def command(self, partition: int, *command: Argument) -> asyncio.Future[Any]:
        """Run a command on keys of one partition."""
        return self.links[partition].pipe.execute(*command)

    def turn(self, session: str, size: int) -> AbstractAsyncContextManager[None]:
        """For a command that writes or reads this many bytes of the session's."""
        return (
            self.allowances.transfer(session, size)
            if size > LARGE_VALUE_BYTES
            else self.call_turns.of(session)
        )

    def inbox_key(self, partition: int, process: str) -> str:
        """The stream on which a process receives this partition's notifications."""
        return self.layout.key("inbox", self.links[partition].partitions[0], process=process)

    async def retry(self, work: Callable[[], Awaitable[Value]]) -> Value:
        """Retry while Redis is out of memory or unreachable, for as long as the store is open."""
        while True:
            try:
                return await work()
            except FarcallError as error:
                if not (error.retryable and self.is_open):
                    raise
            await asyncio.sleep(_RETRY_INTERVAL)

    def retry_in_background(self, name: Hashable, work: Callable[[], Awaitable[object]]) -> None:
        """As `retry`, in a task. It cancels any earlier task with the same name."""
        if name in self._retrying:
            self._retrying[name].cancel()
        task = self._retrying[name] = self.tasks.spawn(self.retry(work))
        task.add_done_callback(lambda _: self._retrying.get(name) is task and self._retrying.pop(name))

    # Losses of writes.

    def charge_tenant(self, within: str, records: int) -> None:
        """A named tenant pays for the records that its operators' lists and searches look at."""
        if records >= 8 and (tenant := split(within)[0]):
            self.allowances.charge(whole(tenant), records // 8)

    def remember(self, kind: Kind, name: str, partition: int, value: bytes) -> None:
        """Keep a value in memory, so that recovery can write it back if Redis loses it."""
        now_ms = self.known[0 if partition == EVERY_PARTITION else partition].now_ms()
        self.memory.keep(kind, name, Seen(partition, value, now_ms))

    @contextmanager
    def sending_key(self, kind: Kind, name: str, partition: int, value: bytes) -> Iterator[None]:
        """If the request gets no reply, Redis may have acted on it, so after a loss its key counts as used."""
        try:
            yield
        except (StateLost, Unavailable, asyncio.CancelledError) as error:
            unsent = isinstance(error, Unavailable) and not error._was_sent
            if name and not unsent and not self.memory.get(kind, name):
                self.memory.keep(kind, name, Seen(partition, value, self.known[partition].now_ms(), False))
            raise

    async def check_server(self, partition: int) -> None:
        """Settings can change, and data can go, with no break in a connection. If so, prepare the server anew."""
        link = self.links[partition]
        if await link.has_changed(self.layout.key("upkeep", partition), self.known[partition].change):
            for each in set(self.links):
                if each.endpoint.master == link.endpoint.master:
                    each.pipe.reconnect()

    # Checks of Redis's configuration.

    async def findings(self) -> list[Finding]:
        """Ask each master for its version, eviction and persistence."""
        servers = []
        for endpoint in {each.endpoint.master: each.endpoint for each in self.links}.values():
            try:
                async with endpoint.connect() as connection:
                    servers.append(await Server.read(connection))
            except BROKEN as error:
                raise Unavailable(f"Redis is out of reach: {cause_of(error)}") from None
        return self._examine(servers)

    def _examine(self, servers: Iterable[Server]) -> list[Finding]:
        durability, fails_over = self.confirmations.setting, self.location.kind != "standalone"
        found = (each for server in servers for each in examine(server, durability, fails_over=fails_over))
        return list(dict.fromkeys(found))

    # The namespace's layout.

    async def _agree_on_layout(self, wanted: int | None) -> int:
        namespace = self.settings.namespace
        mine = orjson.dumps({"format": FORMAT, "partitions": wanted or DEFAULT_PARTITIONS})
        key, execute = layout_key(namespace), self._layout_pipe.execute
        # A full Redis refuses even a SET that would change nothing.
        stored = orjson.loads(
            await execute("GET", key) or await execute("SET", key, mine, "NX", "GET") or mine
        )
        if stored["format"] > FORMAT:
            raise IncompatibleStore(
                f"Namespace {namespace!r} holds stored format {stored['format']}, but this version of farcall "
                f"reads format {FORMAT}. Upgrade farcall, or use another namespace."
            )
        if wanted not in (None, stored["partitions"]):
            raise IncompatibleStore(
                f"Namespace {namespace!r} has {stored['partitions']} partitions, but this process has {wanted}. "
                "The count cannot change: leave FARCALL_PARTITIONS unset, or use another namespace."
            )
        self._stored_layout = stored
        return int(stored["partitions"])

    async def record_format(self) -> None:
        """Once every partition is migrated, have an older release refuse to start. Its scripts already fail.

        Any sooner, a process that then refused this Redis would have shut out the release that still serves.
        """
        if self._stored_layout["format"] < FORMAT:
            layout = orjson.dumps(self._stored_layout | {"format": FORMAT})
            with suppress(Overloaded):
                await self._layout_pipe.execute("SET", layout_key(self.settings.namespace), layout)

    def _write_layout_again(self, _: Iterable[int]) -> None:
        self.retry_in_background("layout", partial(self._agree_on_layout, len(self.layout.partitions)))

    def _given_up(self, _: str, __: str, prefix: bytes) -> None:
        """A sweeper took this process for dead, and has disconnected its clients in that partition."""
        self.inbox.resync([self.layout.prefixes.index(prefix.decode())])
