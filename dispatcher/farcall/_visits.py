"""Request/response clients, such as AG-UI's and ATP's, which are present only while a request is open.

Such a client gets a call in the response to one request, and answers in a later one, perhaps through another
gateway. It neither acknowledges nor deduplicates, so:

- Writing a call to the response is its claim. `Visit.claim` hands each call out once, ever. Call it only when
  the very next thing is to write the call to a response that is still open.
- No call to it is retry-safe, whatever the declaration or the catalogue says.
- It has no lease. A call that it has claimed ends with its answer, or else as `unknown` at the call's deadline.

Between requests its tools are remembered for `tool_retention`, as a departed client's are, and calls to them queue.

    async with Visit(core, session, user=user, instance=thread) as visit:
        await visit.answer(earlier_call_id, result)       # needs no `arrive`; a repeat is a quiet no-op
        refused = await visit.arrive(declarations)
        await visit.changed.wait()                        # clear it before you look
        handed = await visit.claim(next(iter(visit.offered)))
"""

import asyncio
from collections.abc import Sequence
from secrets import token_hex
from typing import Any, NamedTuple, Self

import orjson

from farcall._core import Core
from farcall._keys import check_session
from farcall._node import Node
from farcall._presence import Who
from farcall._tasks import Tasks
from farcall._wire import Failure, RefusedTool, WireAttachment

_TURN_SECONDS = 0.1
_CLAIM_ATTEMPTS = 3


class Handed(NamedTuple):
    """A call that has started, and that must now be written to the response."""

    call_id: str
    tool: str
    arguments: dict[str, Any]


class Visit:
    """One request of a client. The same `user` and `instance` are the same client, on any gateway."""

    def __init__(
        self,
        core: Core,
        session: str,
        *,
        user: str,
        instance: str,
        roles: Sequence[str] = (),
        client_id: str | None = None,
    ) -> None:
        self.offered: dict[str, str] = {}
        """The tool of each call that policy allows this client to claim, by call id, oldest first."""
        self.changed = asyncio.Event()
        """Set by an offer, and by the session's notices: approvals that open or close, and chat events."""
        self._core = core
        self._partition = core.node.layout.partition(check_session(session))
        self._who = Who(session, user, instance, tuple(roles), visits=True)
        self._client_id = client_id
        self._tasks = Tasks()
        self._handed: dict[str, Handed] = {}
        self._attached = False

    async def __aenter__(self) -> Self:
        await self._core.hub.open()
        self._presence = self._core.hub.add(self._partition, self._who, self._client_id, _Response(self))
        return self

    async def __aexit__(self, *_: object) -> None:
        # It is spawned because a request whose client hung up is cancelled, and must still leave.
        self._core.last_words.spawn(self._leave())

    async def _leave(self) -> None:
        await self._tasks.close()
        if self._attached:
            await self._presence.leave()
        else:
            self._core.hub.forget(self._presence)

    @property
    def client_id(self) -> str:
        """What aims a call at this client. It is final once the client has arrived."""
        return self._presence.client_id

    async def arrive(
        self, tools: Sequence[dict[str, Any]], context: dict[str, Any] | None = None
    ) -> list[RefusedTool]:
        """Offer exactly these tools until the request ends. Calls that wait for them are offered at once."""
        self._attached = True
        declared = [{**tool, "retry_safe": False} for tool in tools]
        return await self._presence.arrive(declared, context or {}, True)

    async def claim(self, call_id: str) -> Handed | None:
        """Start a call on this client. None if it cannot start now, or was ever handed out before."""
        self.offered.pop(call_id, None)
        # The nonce is new, so that no claim wins twice. It names the holder, so that a later request can answer.
        claim = f"{self._presence.holder}.{token_hex(16)}"
        for _ in range(_CLAIM_ATTEMPTS):
            if await self._presence.claim(call_id, claim) != "not_eligible":
                break
            await self._presence.take_over()  # another request of this client may have come and gone
        return self._handed.pop(call_id, None)

    async def answer(
        self,
        call_id: str,
        result: Any = None,
        *,
        attachments: Sequence[WireAttachment] = (),
        error: Failure | None = None,
    ) -> str:
        """Record the result of a call that was handed to this client in any request.

        Returns `accepted`, `duplicate`, `late`, `stale_claim` (it was never handed here) or `unknown_call`.
        """
        claim = await self._claim_of(call_id)
        if claim is None:
            return "unknown_call"
        return await self._presence.finish(call_id, claim, result, attachments, error)

    async def give_up(self, call_id: str) -> str:
        """End a handed call as `unknown` now, since its result will never come."""
        claim = await self._claim_of(call_id)
        return "unknown_call" if claim is None else await self._presence.interrupt(call_id, claim)

    async def _claim_of(self, call_id: str) -> str | None:
        """This client's nonce. For a call that it never claimed, one that the scripts refuse and audit."""
        node, holder = self._core.node, self._presence.holder
        if node.layout.partition_of_id(call_id) != self._partition:
            return None
        record = await node.command(
            self._partition, "GET", node.layout.key("call", self._partition, call_id=call_id)
        )
        claim: str = orjson.loads(record or "{}").get("claim", "")
        return claim if claim.startswith(f"{holder}.") else holder

    async def _take_turn(self) -> None:
        await asyncio.sleep(_TURN_SECONDS)
        await self._presence.take_over()


class _Response:
    """The far end of a visit's presence."""

    def __init__(self, visit: Visit) -> None:
        self._visit = visit

    def offer(self, call_id: str, tool: str) -> None:
        self._visit.offered[call_id] = tool
        self._visit.changed.set()

    def start(self, frame: bytes) -> None:
        start = orjson.loads(frame)
        self._visit._handed[start["call_id"]] = Handed(start["call_id"], start["tool"], start["arguments"])

    def cancel(self, call_id: str) -> None:
        """There is no way to reach a handler."""

    def notice(self, kind: str, about: str, body: str) -> None:
        self._visit.changed.set()

    def resync(self) -> None:
        self._visit.changed.set()

    def replaced(self) -> None:
        """Offers reach one request of a client at a time, so requests that overlap take turns."""
        if not self._visit._tasks:
            self._visit._tasks.spawn(self._visit._take_turn())


async def keep_visitor(node: Node, session: str, client_id: str, record: str, lifetime_ms: int) -> None:
    """Keep what a client said of itself, for its later requests. A session keeps those that were used last."""
    await node.run("keep_visitor", node.layout.partition(session), session, client_id, record, lifetime_ms)


async def read_visitor(node: Node, session: str, client_id: str) -> bytes | None:
    """What `keep_visitor` kept. Reading it counts as a use."""
    partition = node.layout.partition(check_session(session))
    record: bytes | None = await node.run("keep_visitor", partition, session, client_id, "", 0)
    return record
