"""One full-duplex connection that carries all of a process's commands."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Collection
from functools import partial
from itertools import chain
from typing import Any, NoReturn, Protocol

from redis import exceptions
from redis.asyncio.connection import AbstractConnection

from farcall.base.errors import FarcallError, Overloaded, StateLost, Unavailable
from farcall.store.redis.command import Command, Words
from farcall.store.redis.connections import (
    BROKEN,
    LONGEST_SILENCE,
    SILENCE,
    ask,
    back_off,
    cause_of,
    fault,
    passes,
)
from farcall.store.redis.connections import Argument as Argument
from farcall.store.redis.endpoint import Endpoint
from farcall.store.redis.server import Server
from farcall_common.log import Logger

log = Logger("farcall.redis")

Prepare = Callable[[AbstractConnection, Server], Awaitable[None]]

_SCRIPTS_AT_ONCE = 6
_MAX_WAITING = 100_000
_NO_WORDS = Words(())


class Script(Protocol):
    creates: bool

    @property
    def source(self) -> str: ...

    @property
    def sha(self) -> str: ...


class Pipe:
    """Sends the commands of one loop tick in one write, and never waits for a reply before sending more.

    When the connection breaks, whatever has no reply is sent again, in order, so every command must be safe
    to repeat. One that has had no reply for `patience` seconds fails with `Unavailable`.
    `prepare` runs on each new connection before any command is sent on it.
    """

    def __init__(
        self, endpoint: Endpoint, scripts: Collection[Script], patience: float, prepare: Prepare | None = None
    ) -> None:
        self.patience = patience
        self.connected = False
        self.breaks = 0
        """How many times the connection has broken, and unanswered commands have been requeued."""
        self._endpoint = endpoint
        self._scripts = scripts
        self._prepare = prepare
        self._silence = SILENCE
        self._loop = asyncio.get_running_loop()
        self._unsent: deque[Command] = deque()
        self._sent: deque[Command] = deque()
        self._joinable: dict[tuple[Argument, ...], Command] = {}
        self._work = asyncio.Event()
        self._replies = 0
        self._closed = False
        self._stale = False

    def execute(self, *command: Argument) -> asyncio.Future[Any]:
        reply = self._loop.create_future()
        self._enqueue(Words(command)).add(_NO_WORDS, reply)
        self._joinable.clear()  # A later script must not overtake this by joining an earlier batch.
        return reply

    def join(self, head: tuple[Argument, ...], inputs: tuple[Argument, ...]) -> asyncio.Future[Any]:
        """Like `execute`, for a script that batches: it joins an unsent command with the same head, if any."""
        words, reply, command = Words(inputs), self._loop.create_future(), self._joinable.get(head)
        if not (command and command.has_room):
            command = self._joinable[head] = self._enqueue(Words(head))
        command.add(words, reply)
        return reply

    def reconnect(self) -> None:
        """Send nothing more until `prepare` has run on a new connection."""
        self._stale = True
        self._work.set()

    def fail_waiting(self, error: Callable[[], FarcallError]) -> None:
        for each in self._unsent:
            each.fail(error)

    def never_resend(self) -> None:
        """Between connections, fail each run of a script that `creates`, if it has been sent and has no reply."""
        digests = [each.sha for each in self._scripts if each.creates]
        for each in self._unsent:
            if each.was_sent and each.runs_one_of(digests):
                each.fail(lambda: StateLost("Redis lost recent writes, and may have acted on this request."))
        self._unsent = deque(run for each in self._unsent for run in each.for_resending())
        self._joinable.clear()

    def _enqueue(self, head: Words) -> Command:
        if self._closed:
            raise Unavailable("The connection to Redis has been closed.")
        if len(self._unsent) + len(self._sent) >= _MAX_WAITING:
            raise Overloaded("Too many commands are waiting for Redis.", retry_after=1)
        command = Command(head, self._loop.time())
        self._unsent.append(command)
        self._work.set()
        return command

    async def run(self) -> NoReturn:
        """Send commands until cancelled, reconnecting as needed."""
        failures = 0
        try:
            while True:
                replies = self._replies
                try:
                    await self._serve()
                except* BROKEN as errors:
                    cause = cause_of(errors.exceptions[0])
                failures = 0 if self._replies > replies else failures + 1
                if failures <= 1 and not self._stale:
                    log.warning("redis_unreachable", cause=cause)
                self._give_up(self._loop.time() - self.patience, f"Redis is out of reach: {cause}")
                await back_off(failures)
        finally:
            self._closed = True
            self._give_up(self._loop.time(), "The connection to Redis has been closed.")

    async def _serve(self) -> None:
        self._stale = False
        async with self._endpoint.connect() as connection:
            server = await Server.read(connection)
            if server.mode in ("cluster", "sentinel") and server.mode != self._endpoint.kind:
                raise exceptions.ConnectionError(f"this server needs a redis+{server.mode}:// URL")
            if server.role == "replica":
                raise exceptions.ConnectionError("this server is a replica")
            if server.info.get("loading") == "1":  # Its replication ids are not final until it has loaded.
                raise exceptions.ConnectionError("this server is loading its data")
            await self._load_scripts(connection)
            if self._prepare:
                await self._prepare(connection, server)
            self.connected = True
            try:
                async with asyncio.TaskGroup() as group:
                    group.create_task(self._write(connection))
                    group.create_task(self._read(connection))
                    group.create_task(self._watch())
            finally:
                self.connected = False

    async def _load_scripts(self, connection: AbstractConnection) -> None:
        """Load the missing scripts a few at a time: on a slow link, all at once would time out."""
        if not self._scripts:
            return
        scripts = list(self._scripts)
        [known] = await ask(connection, ("SCRIPT", "EXISTS", *(each.sha for each in scripts)))
        missing = [script.source for script, loaded in zip(scripts, known, strict=True) if not loaded]
        for start in range(0, len(missing), _SCRIPTS_AT_ONCE):
            some = missing[start : start + _SCRIPTS_AT_ONCE]
            await ask(connection, *(("SCRIPT", "LOAD", script) for script in some))

    async def _write(self, connection: AbstractConnection) -> None:
        # Sending on a closed connection would silently open another, whose replies would not match `_sent`.
        while connection.is_connected:
            if self._stale:
                raise exceptions.ConnectionError("the server has changed")
            if self._unsent:
                batch, self._unsent = self._unsent, deque()
                self._sent += batch
                self._joinable.clear()
                await connection.send_packed_command(
                    b"".join([part for each in batch for part in each.parts()]), False
                )
            else:
                self._work.clear()
                await self._work.wait()

    async def _read(self, connection: AbstractConnection) -> NoReturn:
        while True:
            try:
                value, error = await connection.read_response(), None
            except exceptions.ResponseError as refusal:
                if not self._sent or passes(refusal):
                    raise
                value, error = None, refusal
            if error is None:
                self._sent[0].answer(value)
            else:
                self._sent[0].fail(partial(fault, error))
            self._sent.popleft()
            self._replies += 1

    async def _watch(self) -> NoReturn:
        """Raise once a reply is overdue. It counts wake-ups, not time, so a stall of this process is no timeout."""
        silent = 0
        while silent < 10:
            replies, waiting = self._replies, bool(self._sent)
            await asyncio.sleep(min(self._silence, self.patience) / 10)
            if replies != self._replies:
                self._silence = SILENCE
            silent = silent + 1 if waiting and replies == self._replies else 0
        self._silence = min(2 * self._silence, LONGEST_SILENCE)
        raise TimeoutError

    def _give_up(self, issued_by: float, message: str) -> None:
        """Requeue unanswered commands, and fail those that have waited too long."""
        self.breaks += 1
        for each in self._sent:
            each.was_sent = True
        waiting = [run for each in chain(self._sent, self._unsent) for run in each.for_resending()]
        self._sent.clear()
        self._joinable.clear()
        self._unsent = deque(each for each in waiting if each.issued > issued_by)
        for each in waiting:
            if each.issued <= issued_by:
                each.fail(partial(_unavailable, message, each.was_sent))


def _unavailable(message: str, was_sent: bool) -> Unavailable:
    error = Unavailable(message, retry_after=1)
    error._was_sent = was_sent
    return error
