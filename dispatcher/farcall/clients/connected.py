"""The server's side of one connected client. A transport only translates frames to and from this."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from secrets import token_hex
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import orjson

from farcall.base.errors import InvalidRequest, Overloaded, too_much_stored
from farcall.budgets.lua import Unpaid
from farcall.budgets.paying import paying, remember
from farcall.calls.judge import Case, judge
from farcall.calls.lua import Large, review
from farcall.calls.results import Ending, encode
from farcall.clients import lua
from farcall.clients.large_results import finish_large
from farcall.documents.documents import Consents
from farcall.model.outcome import Progress
from farcall.model.records import read_open_call
from farcall.model.tenants import split
from farcall.model.values import too_deep
from farcall.model.wire import Failure, RefusedTool, WireAttachment
from farcall.schemas.compiling import SchemaText, cached_schema
from farcall.sessions.declarations import check_tools, read_declaration
from farcall.sessions.toolsets import Toolset, bytes_of, digest_of
from farcall.sessions.views import Member
from farcall.store.keys import HOSTS, LARGE_VALUE_BYTES
from farcall_common.log import Logger

if TYPE_CHECKING:
    from farcall.clients.registry import ClientRegistry

log = Logger("farcall.calls")

Reply = TypeVar("Reply")

_REVIEWS_PER_CLAIM = 3
_CLIENTS_OF_DECLARATIONS = 4
"""A session's different toolsets may together be this many times as large as one client's."""
_CHECKED_IN_PLACE_BYTES = 16 * 1024
_REFUSALS = {
    "forbidden": "The token lacks the scope `tools`.",
    "reserved_name": "This name belongs to a function on the server.",
    "too_many_tools": "The session has as many tools, or as many bytes of them, as it may.",
}


class Device(Protocol):
    """The transport's callbacks, which send to the client. None of them may block."""

    def offer(self, call_id: str, tool: str) -> None: ...

    def start(self, frame: bytes) -> None:
        """Takes the JSON of a `start` frame."""

    def cancel(self, call_id: str) -> None: ...

    def notice(self, kind: str, about: str, body: str) -> None:
        """Something happened in the session."""

    def resync(self) -> None:
        """Notices may have been missed."""

    def replaced(self) -> None:
        """Redis no longer counts this connection as the client's."""


@dataclass(frozen=True, slots=True)
class ClientIdentity:
    group: str
    """Its session's stored name, or `HOSTS` for a process that guards functions."""
    user: str
    instance: str
    roles: tuple[str, ...] = ()
    runs_tools: bool = True
    per_request: bool = False
    """True for a request client, which is connected only during its own requests. See `request_client.py`."""


class ConnectedClient:
    """Keeps a copy of the client's state in Redis, so that it can write it again after a loss."""

    def __init__(
        self,
        registry: "ClientRegistry",
        partition: int,
        who: ClientIdentity,
        client_id: str | None,
        device: Device,
    ) -> None:
        self.device = device
        self.partition = partition
        self.group = who.group
        self.connection = token_hex(8)
        self.instance = sha256(orjson.dumps([who.user, who.instance])).hexdigest()[:20]
        """Names the client instance in Redis. It is a digest, since the instance's own nonce is a secret."""
        if who.per_request:
            self.instance = "v" + self.instance  # what `is_request_client` looks for; not a hex digit
        self.client_id = client_id or self.instance
        self._at = lua.Place(partition, who.group, self.instance)
        self._group_key = (partition, who.group)
        self._registry = registry
        self._store = registry.store
        self._spans = registry.make_spans()
        self._who = who
        self._since = ""
        self._closed = False
        self._session_bytes = _CLIENTS_OF_DECLARATIONS * self._store.settings.declaration_bytes
        self._tools: dict[str, tuple[str, bytes]] = {}
        self._facts = b""
        self._started: dict[str, str] = {}
        """The calls that were sent here and have not ended, with the digest of each one's output schema."""

    @property
    def arrived(self) -> bool:
        return bool(self._since)

    def runs(self, call_id: str) -> bool:
        """Whether the call was started through this connection, and has not ended."""
        return call_id in self._started

    async def arrive(
        self, tools: Sequence[dict[str, Any]], context: dict[str, Any], focused: bool
    ) -> list[RefusedTool]:
        self._set_facts(context)
        return await self.declare(tools, (), focused=focused)

    async def declare(
        self, add: Sequence[dict[str, Any]], remove: Sequence[str], *, focused: bool = False
    ) -> list[RefusedTool]:
        settings, refused = self._store.settings, []
        checked = await check_tools(add, self._who.group, self._store.allowances)
        catalogue = (await self._registry.policies.operators(self.partition)).policy._catalogue if add else {}
        for name in remove:
            self._tools.pop(name, None)
        size = sum(len(stored) for _, stored in self._tools.values())
        for raw, tool in zip(add, checked, strict=True):
            name = str(raw.get("name", ""))[:200]
            size -= len(self._tools.pop(name, ("", b""))[1])
            if not self._who.runs_tools:
                refused.append(_refusal(name, "forbidden"))
            elif name in catalogue and catalogue[name].host and self._who.group != HOSTS:
                refused.append(_refusal(name, "reserved_name"))
            elif isinstance(tool, str):
                refused.append(RefusedTool(name=name, code="invalid_tool", message=tool))
            elif size + len(tool[1]) > settings.declaration_bytes:
                refused.append(_refusal(name, "too_many_tools"))
            else:
                self._tools[name], size = tool, size + len(tool[1])
        # Every declaration writes all of the client's tools again.
        self._store.allowances.charge(self._who.group, len(self._tools) / 16 + size / 16_384)
        return refused + await self.attach(focused=focused)

    async def attach(self, *, focused: bool = False) -> list[RefusedTool]:
        """Write the client to Redis as it now is."""
        views, refused, others = self._registry.views, [], None
        hosts = views.hosts(self.partition)
        while not self._closed:
            if self._who.group != HOSTS:
                refused += self._drop(
                    "reserved_name", {name for each in hosts.members for name in each.tools}
                )
            me = {
                "id": self.client_id,
                "user": self._who.user,
                "process": self._store.id,
                "connection": self.connection,
                "facts_digest": self._facts_digest(),
                "runs": self._who.runs_tools,
                "focused": focused,
                "toolset": digest_of(self._tools),
                "tool_count": len(self._tools),
                "tool_bytes": bytes_of(self._tools),
                "session_bytes": self._session_bytes,
                "hosts": hosts.revision,
            }
            # Copied now, so that they still match `me` after the wait below.
            tools, facts = dict(self._tools), self._facts
            if others is not None:
                me["others"] = others
            async with self._store.client_turns.of(self._group_key):
                if self._closed:
                    break
                attached = await lua.attach(self._store, self._at, me, facts, self._since, tools)
            if not isinstance(attached, lua.CheckTools):
                self._note(attached)
                break
            view = await views.fresh(self._who.group)
            hosts = views.hosts(self.partition)
            toolsets = {
                c.toolset.digest: c.toolset
                for c in view.clients
                if c.connected and c.instance != self.instance
            }
            refused += self._drop("too_many_tools", self._excess(toolsets.values(), attached.session_tools))
            others = " ".join(sorted(toolsets.keys() - {"", digest_of(self._tools)}))
        return refused

    def _note(self, attached: lua.Attached | str) -> None:
        if isinstance(attached, lua.Attached):
            self.client_id, self._since = attached.client_id, attached.since
            # The script went through the group's open calls, so charge for that work.
            self._store.allowances.charge(self._who.group, attached.open_calls / 5)
        elif self._since or attached == "replaced":
            self.device.replaced()
        elif attached == "too_many_clients":
            raise Overloaded("This session has as many connected clients as it may.", retry_after=5)
        else:
            raise too_much_stored(self._who.group, "retained_bytes", 60_000)

    def _excess(self, others: Collection[Toolset], most_tools: int) -> list[str]:
        """This client's tools that do not fit in the session, beside the others'."""
        names = {name for each in others for name in each.tools}
        room, excess = self._session_bytes - sum(each.bytes for each in others), []
        if digest_of(self._tools) in {each.digest for each in others}:
            return []
        for name, (_, declaration) in self._tools.items():
            if len(declaration) > room or (name not in names and len(names) >= most_tools):
                excess.append(name)
            else:
                names.add(name)
                room -= len(declaration)
        return excess

    def _drop(self, code: str, names: Collection[str]) -> list[RefusedTool]:
        return [_refusal(name, code) for name in names if self._tools.pop(name, None)]

    async def take_over(self) -> None:
        """Make this the client's current connection again, replacing any newer one."""
        self._since = ""
        await self.attach()

    async def describe(self, *, context: dict[str, Any] | None = None, focused: bool = False) -> None:
        if context is not None:
            self._set_facts(context)
        async with self._store.client_turns.of(self._group_key):
            known = await lua.describe(
                self._store, self._at, self.connection, self._facts, self._facts_digest(), focused
            )
        if not known:
            await self.attach(focused=focused)

    async def leave(self) -> None:
        self._closed = True
        self._registry.forget(self)
        if self._spans:
            self._spans.end_all("disconnected")
        detach = partial(lua.detach, self._store, self._at, self.connection)
        try:
            async with self._store.client_turns.of(self._group_key):
                await detach()
        except BaseException:  # Even if cancelled, keep trying, or Redis would go on listing the client.
            if self._store.is_open:
                self._store.retry_in_background(("detach", self.connection), detach)
            raise

    async def claim(self, call_id: str, claim: str) -> str | None:
        """Start the call on the device, or say why not. An empty `claim` is the gateway's, for a retry-safe call."""
        for _ in range(_REVIEWS_PER_CLAIM):
            async with self._store.claim_turns.of(self._group_key):
                reply = await lua.claim(self._store, self._at, call_id, claim, "", False)
            if isinstance(reply, Large):
                reply = await self._in_turn(
                    reply, partial(lua.claim, self._store, self._at, call_id, claim, "")
                )
            if isinstance(reply, Unpaid):
                reply = await self._pay(call_id, claim, reply)
            if reply == "moved":
                await self.check(call_id, claiming=True)
            elif isinstance(reply, str):
                return reply
            elif order := await self._confirmed(call_id, claim, reply):
                if claim or call_id not in self._started:
                    self.start(call_id, order)
                return None
        return "moved"

    async def _in_turn(self, large: Large, read: Callable[[bool], Awaitable[Reply | Large]]) -> Reply:
        async with self._store.allowances.transfer(large.session, large.size):
            reply = await read(True)
        assert not isinstance(reply, Large)
        return reply

    async def _pay(self, call_id: str, claim: str, unpaid: Unpaid) -> lua.Start | str:
        async with paying(self._store, self.partition, call_id, unpaid) as payment:
            if payment.refusal:
                return payment.refusal
            reply = await lua.claim(self._store, self._at, call_id, claim, unpaid.ticket, True)
            assert not isinstance(reply, Large)
            payment.started = isinstance(reply, lua.Start)
        if isinstance(reply, Unpaid):
            return await self._pay(call_id, claim, reply) if reply.full else "moved"
        return reply

    async def check(self, call_id: str, *, claiming: bool = False) -> None:
        """Judge a waiting call again for this client, or deliver a retry-safe call's start that it has missed."""
        if call_id in self._started:
            return
        inspect = partial(lua.inspect, self._store, self._at, call_id)
        if isinstance(found := await inspect(False), Large):
            found = await self._in_turn(found, inspect)
        if isinstance(found, lua.Start):
            if (order := await self._confirmed(call_id, "", found)) and call_id not in self._started:
                self.start(call_id, order)
        elif found:
            case = await self._case(call_id, found)
            seen = case.call.get("approvals", "")
            judgement = await judge(case, self._store)
            await review(
                self._store, self.partition, call_id, seen, judgement, self.instance, claiming=claiming
            )

    def start(self, call_id: str, order: bytes) -> None:
        """`order` is what `start_order` in `calls/lua/lib/starting.lua` writes."""
        schema, labelled, trace, frame = order.split(b"\n", 3)
        if labelled:
            named = labelled.decode().split("\t")
            for name, labels in zip(named[::2], named[1::2], strict=True):
                self._registry.views.remember_labels(name, labels)
        if trace:
            if self._spans:
                trace = self._spans.start(call_id, self.client_id, trace.decode()).encode()
            frame = b'%b,"traceparent":"%b"}' % (frame[:-1], trace)
        self._started[call_id] = schema.decode()
        self.device.start(frame)
        log.debug("call_started", call_id=call_id, session=self._who.group, client=self.client_id)

    def ended(self, call_id: str) -> None:
        self._started.pop(call_id, None)
        if self._spans:
            self._spans.end(call_id, "ended_without_result")
        self.device.cancel(call_id)

    async def report(self, call_id: str, claim: str, progress: Progress) -> None:
        async with self._store.call_turns.of(self._group_key):
            await lua.progress(self._store, self._at, call_id, claim, progress)

    async def finish(
        self,
        call_id: str,
        claim: str,
        result: Any,
        attachments: Sequence[WireAttachment],
        error: Failure | None,
    ) -> lua.Verdict:
        """Record a result, and give the verdict for its acknowledgement."""
        digest = self._started.get(call_id, "")
        schema = cached_schema(digest) if digest else None
        checked = digest if schema else ""
        encoded = encode(result)
        while True:
            if error:
                ending = Ending.failure(error.reason, error.message)
            elif len(encoded) > _CHECKED_IN_PLACE_BYTES or (schema and schema.costly):
                check = partial(Ending.of, result, encoded, attachments, schema, self._store.settings)
                ending = await self._store.allowances.aside(self._who.group, check)
            else:
                ending = Ending.of(result, encoded, attachments, schema, self._store.settings)
            verdict: lua.Verdict | lua.SchemaToCheck | lua.Template
            if ending.size > LARGE_VALUE_BYTES:
                verdict = await finish_large(self._store, self._at, call_id, claim, checked, ending)
            else:
                async with self._store.call_turns.of(self._group_key):
                    verdict = await lua.finish(self._store, self._at, call_id, claim, checked, ending)
            if isinstance(verdict, str):
                break
            assert isinstance(verdict, lua.SchemaToCheck)
            checked = verdict.digest.decode()
            schema = await SchemaText(checked, verdict.schema).compile_for(
                self._who.group, self._store.allowances
            )
        self._started.pop(call_id, None)
        if self._spans:
            self._spans.end(call_id, error.reason if error else None)
        log.debug("call_answered", call_id=call_id, session=self._who.group, ack=verdict)
        return verdict

    async def interrupt(self, call_id: str, claim: str) -> lua.Verdict:
        if self._spans:
            self._spans.end(call_id, "interrupted")
        verdict = await lua.interrupt(self._store, self._at, call_id, claim)
        if verdict != "held":
            # A retry-safe call may have been sent here again, and ignored as a repeat of the interrupted one.
            self._started.pop(call_id, None)
            self._store.tasks.spawn(self.check(call_id))
        return verdict

    async def _confirmed(self, call_id: str, claim: str, start: lua.Start) -> bytes | None:
        """The start order, once it is as durable as it must be. None if the claim no longer holds."""
        confirmations = self._store.confirmations
        confirmations.hear(start.durability)
        self._store.known[self.partition].saw(start.started_ms)
        if start.ledgers:
            remember(self._store, self.partition, start.ledgers)
        if confirming := confirmations.needed(self.partition, asked=bool(start.asked)):
            return await lua.confirm(confirming, self._at, call_id, claim)
        return start.order

    def _set_facts(self, context: dict[str, Any]) -> None:
        settings = self._store.settings
        if too_deep(context, settings.depth) or len(orjson.dumps(context)) > settings.context_bytes:
            raise InvalidRequest(
                f"A context may have {settings.context_bytes} bytes, and nest {settings.depth} deep."
            )
        self._facts = orjson.dumps({"user": self._who.user, "roles": self._who.roles, "context": context})

    def _facts_digest(self) -> str:
        return sha256(self._facts + self.instance.encode()).hexdigest()[:24]

    async def _case(self, call_id: str, found: lua.ToReview) -> Case:
        call, arguments = read_open_call(call_id, found.record, found.payload)
        fields = dict(zip(found.client[::2], found.client[1::2], strict=True))
        fingerprint, declaration = found.tool
        toolset = Toolset(fields[b"toolset"].decode(), {call["tool"]: (fingerprint.decode(), declaration)})
        in_force = await self._registry.policies.in_force(
            self.partition, found.policy_stamp.decode(), split(call["session"])[0]
        )
        tool = in_force.tool(call["tool"], read_declaration(declaration))
        assert tool is not None  # It is None only without a declaration.
        return Case(
            call=call,
            partition=self.partition,
            arguments=arguments,
            tool=tool,
            member=Member.read(self.instance, fields, toolset),
            in_force=in_force,
            labels=found.labels.decode(),
            thread_labels=found.thread_labels.decode(),
            consents=Consents.read(found.consents_stamp, found.consents),
            grants=[each for each in map(orjson.loads, found.approvals) if each["state"] == "granted"],
        )


def _refusal(name: str, code: Any) -> RefusedTool:
    return RefusedTool(name=name, code=code, message=_REFUSALS[code])
