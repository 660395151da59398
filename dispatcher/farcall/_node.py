"""One process's place in a namespace: its command pipe, its inbox, and its regular upkeep."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable
from secrets import token_hex
from typing import Any, NoReturn

import orjson

from farcall._errors import IncompatibleStore
from farcall._keys import DEFAULT_PARTITIONS, FORMAT, Layout, layout_key
from farcall._log import get_logger
from farcall._redis.endpoint import Endpoint
from farcall._redis.pipe import Argument, Pipe
from farcall._redis.reader import Reader
from farcall._scripts import SCRIPTS
from farcall._settings import Settings, shared_settings
from farcall._tasks import Tasks

log = get_logger("farcall")

Doorbell = Callable[[str, str, bytes], None]
"""Takes whom the doorbell is for, the id that it is about, and its body."""

_OPENING_PATIENCE = 3.0
_UPKEEP_INTERVAL = 0.4
_IDLE_UPKEEP_INTERVAL = 10.0
_READY_WITHIN = 3.0


class Node:
    """Holds two connections to Redis, however many calls and clients the process has."""

    layout: Layout
    _pipe: Pipe
    _reader: Reader

    def __init__(self, settings: Settings) -> None:
        self.id = token_hex(8)
        self.settings = settings
        self.tasks = Tasks()
        self.is_open = False
        self.holds_clients = False
        self.awaited: Counter[int] = Counter()
        """How many waits each partition has. Those with any are swept, so that no wait depends on a gateway."""
        self.doorbells: dict[bytes, Doorbell] = {}
        self.on_lost: list[Callable[[], None]] = []
        """Called when Redis goes out of reach."""
        self.on_resync: list[Callable[[Iterable[int]], None]] = []
        """Called with the partitions that may have lost doorbells, or what this process wrote."""
        self.on_unspread: Callable[[str], None] = lambda name: None
        self._endpoint = Endpoint(settings.redis_url)
        self._interval = _UPKEEP_INTERVAL
        self._visited: dict[int, float] = {}

    async def open(self) -> None:
        self.id, self.holds_clients = (
            token_hex(8),
            False,
        )  # a new inbox, with none of an earlier opening's doorbells
        sources = [script.source for script in SCRIPTS.values()]
        self._pipe = Pipe(self._endpoint, sources, min(_OPENING_PATIENCE, self.settings.redis_timeout))
        self.is_open = True
        try:
            self.tasks.spawn(self._pipe.run())
            self.layout = Layout(
                self.settings.namespace, await self._agree_on_layout(self.settings.partitions)
            )
            inboxes = [self.layout.key("inbox", each, node=self.id) for each in self.layout.partitions]
            self._reader = Reader(self._endpoint, inboxes, self._ring, self._lost, self._back)
            await self._configure(self.layout.partitions)
            await self.visit_all()
            self.tasks.spawn(self._reader.run())
            self.tasks.spawn(self._keep_up())
        except BaseException:
            await self.close()
            raise
        self._pipe.patience = self.settings.redis_timeout

    async def close(self) -> None:
        self.is_open = False
        await self.tasks.close()

    @property
    def ready(self) -> bool:
        """Whether Redis has answered lately for every partition."""
        if not (self.is_open and self._pipe.connected and self._reader.connected):
            return False
        return min(self._visited.values()) > asyncio.get_running_loop().time() - _READY_WITHIN

    def run(self, script: str, partition: int, *inputs: Argument) -> asyncio.Future[Any]:
        """Run one of `lua/*.lua`. A partition runs this process's scripts in the order of these calls."""
        return self._pipe.execute("EVALSHA", SCRIPTS[script].sha, 1, self.layout.prefixes[partition], *inputs)

    def command(self, partition: int, *command: Argument) -> asyncio.Future[Any]:
        """Run a command, safe to repeat, on keys of one partition."""
        return self._pipe.execute(*command)

    async def visit_all(self) -> None:
        """Make Redis know this process, as it now is, in every partition."""
        await asyncio.gather(*(self._visit(each, first=True) for each in self.layout.partitions))

    async def _agree_on_layout(self, wanted: int | None) -> int:
        namespace = self.settings.namespace
        mine = orjson.dumps({"format": FORMAT, "partitions": wanted or DEFAULT_PARTITIONS})
        stored = orjson.loads(
            await self._pipe.execute("SET", layout_key(namespace), mine, "NX", "GET") or mine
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

    async def _configure(self, partitions: Iterable[int]) -> None:
        if given := shared_settings(self.settings, only_set=True):
            await asyncio.gather(*(self.run("configure", each, orjson.dumps(given)) for each in partitions))

    def _ring(self, entry: bytes) -> None:
        kind, to, about, body = entry.split(b" ", 3)
        if handler := self.doorbells.get(kind):
            try:
                handler(to.decode(), about.decode(), body)
            except Exception:
                log.exception("doorbell_failed", kind=kind.decode(), id=about.decode())

    def _lost(self) -> None:
        for callback in self.on_lost:
            callback()

    def _back(self) -> None:
        self.tasks.spawn(self._resync(self.layout.partitions))

    async def _resync(self, partitions: Iterable[int]) -> None:
        await self._agree_on_layout(len(self.layout.partitions))
        await self._configure(partitions)
        for callback in self.on_resync:
            callback(partitions)

    async def _keep_up(self) -> NoReturn:
        loop = asyncio.get_running_loop()
        visits: dict[int, asyncio.Task[None]] = {}
        while True:
            await asyncio.sleep(self._interval)
            for partition in self.layout.partitions:
                idle = loop.time() - self._visited[partition] > _IDLE_UPKEEP_INTERVAL
                under_way = partition in visits and not visits[partition].done()
                if (self.holds_clients or self.awaited[partition] or idle) and not under_way:
                    visits[partition] = self.tasks.spawn(self._visit(partition))

    async def _visit(self, partition: int, *, first: bool = False) -> None:
        more = True
        while more:
            unread = self._reader.first_unread(self.layout.key("inbox", partition, node=self.id))
            forgotten, more, unspread, timeout_ms = await self.run(
                "upkeep", partition, self.id, unread, "1" if self.holds_clients else ""
            )
            self._visited[partition] = asyncio.get_running_loop().time()
            self._interval = min(_UPKEEP_INTERVAL, timeout_ms / 4000)
            if first:
                return
            if forgotten:
                self.tasks.spawn(self._resync([partition]))
            for name in unspread:
                self.on_unspread(name.decode())
