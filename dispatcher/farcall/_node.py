"""One process's place in a namespace: its command pipes, its inboxes, and its regular upkeep."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from functools import partial
from secrets import token_hex
from typing import Any, NoReturn

import orjson
from redis.asyncio.connection import AbstractConnection

from farcall._allowance import Allowances
from farcall._errors import FarcallError, IncompatibleStore, Unavailable
from farcall._findings import Finding, examine
from farcall._keys import DEFAULT_PARTITIONS, FORMAT, Layout, layout_key
from farcall._log import get_logger
from farcall._redis.confirmer import Confirmer, Durability
from farcall._redis.connections import BROKEN, Argument, cause_of
from farcall._redis.endpoint import Endpoint, directory_of
from farcall._redis.pipe import Pipe
from farcall._redis.reader import Reader
from farcall._redis.server import Server
from farcall._redis.url import locate
from farcall._repair import repair
from farcall._scripts import SCRIPTS
from farcall._settings import RELAXED, Settings, shared_settings
from farcall._tasks import Tasks

log = get_logger("farcall")

Doorbell = Callable[[str, str, bytes], None]
"""Takes whom the doorbell is for, the id that it is about, and its body."""

_Words = tuple[Argument, ...]

_OPENING_PATIENCE = 3.0
_UPKEEP_INTERVAL = 0.4
_IDLE_UPKEEP_INTERVAL = 10.0
_READY_WITHIN = 3.0
_INBOX_LIFETIME_MS = 60_000  # as in upkeep.lua


class Node:
    """Its connections to Redis are the same few, however many calls and clients the process has.

    All partitions share a pipe, an inbox with its reader, and a confirmer. In a cluster each has its own, so that
    one which fails over or migrates holds up no other.
    """

    layout: Layout
    _layout_pipe: Pipe
    # By partition.
    _groups: list[Sequence[int]]
    """The partitions that it shares those with. The first holds their inboxes."""
    _endpoints: list[Endpoint]
    _pipes: list[Pipe]
    _readers: list[Reader]
    _confirmers: list[Confirmer]

    def __init__(self, settings: Settings) -> None:
        self.id = token_hex(8)
        self.settings = settings
        self.tasks = Tasks()
        self.allowances = Allowances()
        """A gateway puts its own here, with its rates."""
        self.is_open = False
        self.warns_of_unsafe_redis = True
        self.holds_clients = False
        self.durability = settings.durability
        """The namespace's setting, as last heard."""
        self.awaited: Counter[int] = Counter()
        """How many waits each partition has. Those with any are swept, so that no wait depends on a gateway."""
        self.doorbells: dict[bytes, Doorbell] = {}
        self.on_lost: list[Callable[[Iterable[int]], None]] = []
        """Called with the partitions that have gone out of reach."""
        self.on_resync: list[Callable[[Iterable[int]], None]] = []
        """Called with the partitions that may have lost doorbells, or what this process wrote."""
        self.on_unspread: Callable[[str], None] = lambda name: None
        self._location = locate(settings.redis_url)
        self._interval = _UPKEEP_INTERVAL
        self._visited: dict[int, float] = {}
        self._to_visit: set[int] = set()
        self._servers: dict[int, Server] = {}
        self._insisting: dict[Hashable, asyncio.Task[None]] = {}

    async def open(self) -> None:
        self.id = token_hex(8)  # a new inbox, with none of an earlier opening's doorbells
        self.holds_clients, self.is_open = False, True
        self._servers, self._visited = {}, {}
        try:
            await self._connect()
            await asyncio.gather(*(self._configure(each) for each in self.layout.partitions))
            await self.visit_all()
            for reader in set(self._readers):
                self.tasks.spawn(reader.run())
            self.tasks.spawn(self._keep_up())
        except BaseException:
            await self.close()
            raise
        for pipe in (self._layout_pipe, *self._pipes):
            pipe.patience = self.settings.redis_timeout
        for finding in self._examine(self._servers.values()):
            if finding.level != "note" and self.warns_of_unsafe_redis:
                log.warning("redis_unsafe", code=finding.code, advice=finding.message)

    async def close(self) -> None:
        self.is_open = False
        await self.tasks.close()

    @property
    def ready(self) -> bool:
        """Whether Redis has answered lately. In a cluster, one working shard is reason to stay in service."""
        return any(map(self.reaches, self._visited))

    def reaches(self, partition: int) -> bool:
        """Whether Redis has answered lately for this partition."""
        if not (self.is_open and partition in self._visited):
            return False
        lately = self._visited[partition] > asyncio.get_running_loop().time() - _READY_WITHIN
        return lately and self._pipes[partition].connected and self._readers[partition].connected

    def run(self, script: str, partition: int, *inputs: Argument) -> asyncio.Future[Any]:
        """Run one of `lua/*.lua`. A partition runs this process's scripts in the order of these calls.

        Only those that batch may pass one another, and then only if they are different scripts.
        """
        head, inputs = self._evalsha(script, partition, inputs)
        if SCRIPTS[script].batches:
            return self._pipes[partition].join(head, inputs)
        return self._pipes[partition].execute(*head, *inputs)

    def _evalsha(self, name: str, partition: int, inputs: _Words) -> tuple[_Words, _Words]:
        """A script's command in two parts. Runs whose first parts are equal can be one batch."""
        script, prefixes = SCRIPTS[name], self.layout.prefixes
        own, inboxes = prefixes[partition], prefixes[self._groups[partition][0]]
        if script.batches:
            return ("EVALSHA", script.sha, 1, inboxes), (own, *inputs)
        return ("EVALSHA", script.sha, 2, own, inboxes), inputs

    def inbox(self, partition: int, node: str) -> str:
        """The stream on which a process hears this partition's doorbells."""
        return self.layout.key("inbox", self._groups[partition][0], node=node)

    def command(self, partition: int, *command: Argument) -> asyncio.Future[Any]:
        """Run a command, safe to repeat, on keys of one partition."""
        return self._pipes[partition].execute(*command)

    @property
    def strict(self) -> bool:
        return self.durability != RELAXED

    def hear_durability(self, stored: bytes) -> None:
        """A process that was itself told to be strict stays so, since Redis may have lost the setting."""
        self.durability = self.settings.durability if stored == b"relaxed" else stored.decode()

    async def run_confirmed(self, script: str, partition: int, *inputs: Argument) -> Any:
        """Run a script, in no set order, and return once all that it saw or did is durable.

        It must start no call: this connection does not wait for `repair`.
        """
        head, inputs = self._evalsha(script, partition, inputs)
        needs = Durability.read(self.durability)
        return await self._confirmers[partition].execute(head + inputs, needs, self.settings.redis_timeout)

    def insist(self, name: Hashable, work: Callable[[], Awaitable[object]]) -> None:
        """Do some work in the background, again and again until Redis takes it. It replaces its namesake."""

        async def until_done() -> None:
            while True:
                try:
                    await work()
                    return
                except FarcallError as error:
                    if not error.retryable:
                        raise
                await asyncio.sleep(_UPKEEP_INTERVAL)

        if name in self._insisting:
            self._insisting[name].cancel()
        self._insisting[name] = self.tasks.spawn(until_done())

    async def findings(self) -> list[Finding]:
        """Ask each master for its version, eviction and persistence, and say what they put at risk."""
        servers = []
        for endpoint in {each.master: each for each in self._endpoints}.values():
            try:
                async with endpoint.connect() as connection:
                    servers.append(await Server.read(connection))
            except BROKEN as error:
                raise Unavailable(f"Redis is out of reach: {cause_of(error)}") from None
        return self._examine(servers)

    async def visit_all(self) -> None:
        """Make Redis know this process, as it now is, in every partition."""
        await asyncio.gather(*(self._visit(each, first=True) for each in self.layout.partitions))

    async def _connect(self) -> None:
        location, namespace = self._location, self.settings.namespace
        sharded, directory = location.kind == "cluster", directory_of(location)
        if directory:
            self.tasks.spawn(directory.run())
        sources = [script.source for script in SCRIPTS.values()]
        patience = min(_OPENING_PATIENCE, self.settings.redis_timeout)

        endpoint = Endpoint(location, directory, layout_key(namespace))
        pipe = Pipe(endpoint, (), patience) if sharded else Pipe(endpoint, sources, patience, self._met)
        self._layout_pipe = pipe
        self.tasks.spawn(pipe.run())
        layout = self.layout = Layout(namespace, await self._agree_on_layout(self.settings.partitions))

        self._endpoints, self._pipes, self._readers, self._confirmers = [], [], [], []
        groups: list[Sequence[int]] = (
            [[each] for each in layout.partitions] if sharded else [layout.partitions]
        )
        self._groups = [group for group in groups for _ in group]
        for group in groups:
            if sharded:
                endpoint = Endpoint(location, directory, layout.prefixes[group[0]])
                pipe = Pipe(endpoint, sources, patience, partial(self._met, partition=group[0]))
                self.tasks.spawn(pipe.run())
            inbox = self.inbox(group[0], self.id)
            reader = Reader(
                endpoint, inbox, self._ring, partial(self._lost, group), partial(self._resync, group)
            )
            # A write that changes nothing, and that a full Redis still takes.
            confirmer = Confirmer(endpoint, ("PEXPIRE", inbox, _INBOX_LIFETIME_MS))
            self.tasks.spawn(confirmer.run())
            self._endpoints += [endpoint] * len(group)
            self._pipes += [pipe] * len(group)
            self._readers += [reader] * len(group)
            self._confirmers += [confirmer] * len(group)

    async def _met(
        self, connection: AbstractConnection, server: Server, partition: int | None = None
    ) -> None:
        """A pipe has connected, and has sent nothing yet. It is one partition's, or else everyone's."""
        if partition is not None:
            await repair(self.layout, self._endpoints, partition, connection, server)
        before = self._servers.get(partition or 0, server)
        self._servers[partition or 0] = server
        # The reader tells of its own breaks, but it may have moved here first, or not at all.
        if before.history != server.history and self._visited:
            self._readers[partition or 0].doubt()
            self._resync(self.layout.partitions if partition is None else [partition])

    def _examine(self, servers: Iterable[Server]) -> list[Finding]:
        fails_over = self._location.kind != "standalone"
        found = (
            each for server in servers for each in examine(server, self.durability, fails_over=fails_over)
        )
        return list(dict.fromkeys(found))

    async def _agree_on_layout(self, wanted: int | None) -> int:
        namespace = self.settings.namespace
        mine = orjson.dumps({"format": FORMAT, "partitions": wanted or DEFAULT_PARTITIONS})
        key, execute = layout_key(namespace), self._layout_pipe.execute
        # A full Redis refuses even a SET that would change nothing.
        stored = orjson.loads(
            await execute("GET", key) or await execute("SET", key, mine, "NX", "GET") or mine
        )
        if stored["format"] != FORMAT:
            raise IncompatibleStore(
                f"Namespace {namespace!r} holds stored format {stored['format']}, but this version of farcall "
                f"reads format {FORMAT}. Upgrade farcall, or use another namespace."
            )
        if wanted not in (None, stored["partitions"]):
            raise IncompatibleStore(
                f"Namespace {namespace!r} has {stored['partitions']} partitions, but this process has {wanted}. "
                "The count cannot change: leave FARCALL_PARTITIONS unset, or use another namespace."
            )
        return int(stored["partitions"])

    async def _configure(self, partition: int) -> None:
        if given := shared_settings(self.settings, only_set=True):
            await self.run("configure", partition, orjson.dumps(given))

    def _ring(self, heading: bytes, body: bytes) -> None:
        try:
            kind, to, about = heading.split(b" ")[:3]  # A later release may add words.
            if handler := self.doorbells.get(kind):
                handler(to.decode(), about.decode(), body)
        except Exception:
            log.exception("doorbell_failed", heading=heading[:300].decode(errors="replace"))

    def _lost(self, partitions: Sequence[int]) -> None:
        for callback in self.on_lost:
            callback(partitions)

    def _resync(self, partitions: Sequence[int]) -> None:
        """No step waits for another, so that none is lost to a full Redis or to another shard's fault."""
        self.insist("layout", partial(self._agree_on_layout, len(self.layout.partitions)))
        for partition in partitions:
            self.insist(("configure", partition), partial(self._configure, partition))
        self._to_visit.update(partitions)
        for callback in self.on_resync:
            callback(partitions)

    async def _keep_up(self) -> NoReturn:
        loop = asyncio.get_running_loop()
        visits: dict[int, asyncio.Task[None]] = {}
        while True:
            await asyncio.sleep(self._interval)
            for partition in self.layout.partitions:
                idle = loop.time() - self._visited[partition] > _IDLE_UPKEEP_INTERVAL
                wanted = self.holds_clients or self.awaited[partition] or partition in self._to_visit
                if (wanted or idle) and (partition not in visits or visits[partition].done()):
                    self._to_visit.discard(partition)
                    visits[partition] = self.tasks.spawn(self._visit(partition))

    async def _visit(self, partition: int, *, first: bool = False) -> None:
        more = True
        while more:
            unread = self._readers[partition].first_unread
            forgotten, more, unspread, timeout_ms, durability = await self.run(
                "upkeep", partition, self.id, unread, "1" if self.holds_clients else ""
            )
            self._visited[partition] = asyncio.get_running_loop().time()
            self._interval = min(_UPKEEP_INTERVAL, timeout_ms / 4000)
            self.hear_durability(durability)
            if first:
                return
            if forgotten:
                self._resync(self._groups[partition] if forgotten == b"inbox" else [partition])
            for name in unspread:
                self.on_unspread(name.decode())
