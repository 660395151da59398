"""A command on its way to Redis, and the futures that await its reply."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Any

from redis.exceptions import ResponseError

from farcall.base.errors import FarcallError
from farcall.store.redis.connections import Argument, fault, pack_command, passes

# Bounds on how long one script can block Redis.
_BATCH_RUNS = 32
_BATCH_BYTES = 64 * 1024


class Words:
    """Arguments, encoded up front, so that an argument that cannot be encoded fails only its own caller."""

    __slots__ = ("count", "parts", "size")

    def __init__(self, arguments: tuple[Argument, ...]) -> None:
        self.count = len(arguments)
        if arguments and type(last := arguments[-1]) is bytes and len(last) > _BATCH_BYTES:
            # Packing would copy it three times.
            self.parts: tuple[bytes, ...] = (
                *Words(arguments[:-1]).parts,
                b"$%d\r\n" % len(last),
                last,
                b"\r\n",
            )
            self.size = len(last)
        else:
            packed = pack_command(arguments).partition(b"\n")[2] if arguments else b""
            self.parts, self.size = (packed,), len(packed)


class Command:
    """One command, or several runs of a script that batches, which then answers with a list."""

    __slots__ = ("_bytes", "_head", "_runs", "issued", "was_sent")

    def __init__(self, head: Words, issued: float, was_sent: bool = False) -> None:
        self.issued = issued
        self.was_sent = was_sent
        self._head = head
        self._runs: list[tuple[Words, asyncio.Future[Any]]] = []
        self._bytes = 0

    @property
    def has_room(self) -> bool:
        return len(self._runs) < _BATCH_RUNS and self._bytes < _BATCH_BYTES

    def add(self, inputs: Words, reply: asyncio.Future[Any]) -> "Command":
        self._runs.append((inputs, reply))
        self._bytes += inputs.size
        return self

    def parts(self) -> list[bytes]:
        count, parts = self._head.count, [b"", *self._head.parts]
        for inputs, _ in self._runs:
            count += inputs.count
            parts += inputs.parts
        parts[0] = b"*%d\r\n" % count
        return parts

    def for_resending(self) -> list["Command"]:
        """One command for each run still awaited, so that one run's error cannot hide that another took effect."""
        awaited = (run for run in self._runs if not run[1].done())
        return [Command(self._head, self.issued, self.was_sent).add(*run) for run in awaited]

    def runs_one_of(self, digests: Iterable[str]) -> bool:
        return any(
            self._head.parts[0].startswith(b"$7\r\nEVALSHA\r\n$40\r\n" + each.encode()) for each in digests
        )

    def answer(self, value: Any) -> None:
        """Resolve each run's future. A transient error reply is raised instead, so that the pipe resends."""
        for (_, reply), each in zip(self._runs, value if len(self._runs) > 1 else (value,), strict=True):
            if reply.done():
                continue
            if not isinstance(each, ResponseError):
                reply.set_result(each)
            elif passes(each):
                raise each
            else:
                reply.set_exception(fault(each))

    def fail(self, error: Callable[[], FarcallError]) -> None:
        """Each run gets its own exception, since its caller sets `call_id` on it."""
        for _, reply in self._runs:
            if not reply.done():
                reply.set_exception(error())
