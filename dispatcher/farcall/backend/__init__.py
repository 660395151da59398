"""The internal API that farcall's gateway, workers and command use. It is not for users, and changes freely.

`Backend` is all that they may do with a dispatcher beyond its public methods. The modules beside this one hold
the other names that they need, by subject.
"""

import asyncio
from collections.abc import Callable, Collection, Coroutine, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from typing import Any, Literal, TypeVar, Unpack

import orjson

from farcall.approvals.listing import Listing
from farcall.backend.ops import Operations
from farcall.base.allowance import Allowances
from farcall.base.errors import StateLost, UnknownRun
from farcall.calls.aliases import Alias
from farcall.calls.calls import StillOpen
from farcall.calls.request import Arguments, CallOptions, check_text, make_request
from farcall.clients import lua
from farcall.clients.connected import ClientIdentity, ConnectedClient, Device
from farcall.clients.request_client import RequestClient
from farcall.dispatcher import Dispatcher
from farcall.documents.revocations import subjects_of
from farcall.executions.executions import ExecutionStore
from farcall.executions.leases import ExecutionLeases
from farcall.model.approvals import Approval
from farcall.model.outcome import Outcome
from farcall.model.records import read_call
from farcall.model.tenants import split, whole
from farcall.model.threads import check_thread
from farcall.model.tool_names import model_names
from farcall.runs.chat import Chat, OpenCall
from farcall.runs.leases import RunLeases
from farcall.schemas.compiling import check_declaration
from farcall.sessions.views import View
from farcall.store.keys import stored_session
from farcall.webhooks.outbox import Outbox, Send
from farcall_common.tools import Tool

Value = TypeVar("Value")
OnPartitions = Callable[[Iterable[int]], None]


class Backend:
    """It has no state of its own, and may be made before its dispatcher is open.

    It is for its dispatcher's tenant, and takes plain session ids, as the dispatcher does.
    """

    def __init__(self, dispatcher: Dispatcher) -> None:
        parts = self._parts = dispatcher._parts
        self._store = parts.store
        self._chat = Chat(parts.store, parts.watchers, dispatcher.tenant_id)
        self.tenant = dispatcher.tenant_id
        self.mailboxes = parts.mailboxes
        """Unlike the rest, they take a session's `stored_name`."""
        self.executions = ExecutionStore(parts.store, self.tenant)
        self.ops = Operations(parts, self.tenant)
        self.approvals = Listing(parts.store, parts.grants)
        """Its methods take a name from `within`."""

    def stored_name(self, session: str) -> str:
        """A name for the session that no other tenant's has. Rate limits are counted under it."""
        return stored_session(self.tenant, session)

    def within(self, session: str | None) -> str:
        """The stored name of a session, or with none, of all the tenant's sessions."""
        return whole(self.tenant) if session is None else self.stored_name(session)

    # This process.

    @property
    def process_id(self) -> str:
        """It is new each time that the dispatcher opens."""
        return self._store.id

    @property
    def ready(self) -> bool:
        """Whether Redis has answered lately, for any partition."""
        return self._store.ready

    def reaches(self, session: str) -> bool:
        """Whether Redis has answered lately for this session."""
        return self._store.reaches(self._store.layout.partition(self.stored_name(session)))

    def on_break(self, lost: OnPartitions, back: OnPartitions) -> None:
        """Register callbacks for partitions that become unreachable, and for those that may have lost notifications."""
        self._store.inbox.on_lost.append(lost)
        self._store.inbox.on_resync.append(back)

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """A task that is cancelled when the dispatcher closes."""
        return self._store.tasks.spawn(work)

    def spawn_write(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """A task that a closing dispatcher gives two seconds to reach Redis."""
        return self._store.last_writes.spawn(work)

    def limit_work(self, allowances: Allowances) -> None:
        """Charge the dispatcher's costly work, such as checking schemas, to these rate limits."""
        self._store.allowances = allowances

    async def aside(self, session: str, work: Callable[..., Value], *arguments: object) -> Value:
        """Run work whose cost a session decides in a thread, one job at a time for each session."""
        return await self._store.allowances.aside(self.stored_name(session), work, *arguments)

    # Revoked tokens.

    async def cutoffs_ms(
        self, partition: int, revocables: Sequence[tuple[str, str]]
    ) -> dict[tuple[str, str], int]:
        """For each that has been revoked, in any tenant: a token issued at or before this time is refused."""
        return await self._parts.revocations.cutoffs_ms(partition, revocables)

    def revocables(self, user: str, session: str | None) -> tuple[list[tuple[str, str]], int]:
        """What can be revoked to end such a token, and the partition that has them all."""
        subjects = subjects_of(self.tenant, user, session)
        return subjects, self._parts.revocations.home(*subjects[-1])

    def on_revocation(self, listener: Callable[[str, str], None]) -> None:
        """It hears of every tenant's, as `revocables` names them. A notification can be lost, or come twice."""
        self._parts.revocations.listeners.add(listener)

    # Approvals.

    async def open_approval_ids(self, session: str) -> list[str]:
        return await self._parts.grants.open_ids(self.stored_name(session))

    async def approval(self, approval_id: str) -> Approval | None:
        """The approval, if it is open and the tenant's."""
        found = await self._parts.grants.read(approval_id)
        return found if found and found.tenant == self.tenant else None

    async def audit_refusal(
        self,
        reason: Literal["malformed_answer", "forbidden"],
        approval_id: object,
        by: object,
        session: str | None,
    ) -> None:
        """Audit an answer that was turned away before it reached the approval."""
        await self._parts.grants.audit_refusal(reason, approval_id, by, self.within(session))

    # Clients.

    async def hold_clients(self) -> None:
        """Begin this process's heartbeat. If it stops, other processes count its clients as disconnected."""
        await self._parts.registry.open()

    def connect(self, who: ClientIdentity, client_id: str | None, device: Device) -> ConnectedClient:
        """A client with a connection. The caller must have it `arrive`, and in the end `leave`."""
        who = replace(who, group=self.stored_name(who.group))
        return self._parts.registry.add(self._store.layout.partition(who.group), who, client_id, device)

    def request_client(
        self, session: str, *, user: str, instance: str, roles: Sequence[str], client_id: str | None = None
    ) -> RequestClient:
        """A client that is present for one request. Each call is handed to it once, ever."""
        registry = self._parts.registry
        return RequestClient(
            registry,
            self.stored_name(session),
            user=user,
            instance=instance,
            roles=roles,
            client_id=client_id,
        )

    async def keep_request_client(
        self, session: str, client_id: str, record: str, lifetime_ms: int, *, user: str
    ) -> None:
        """Store a request client's identity and tools for its later requests. A session keeps those used last."""
        await lua.keep_request_client(
            self._store, self.stored_name(session), client_id, record, lifetime_ms, user
        )

    async def read_request_client(self, session: str, client_id: str) -> bytes | None:
        """What `keep_request_client` kept. Reading it counts as a use."""
        return await lua.keep_request_client(self._store, self.stored_name(session), client_id)

    # Calls and runs.

    async def view(self, session: str) -> View:
        """The session's tools, clients and policy, read after this was called."""
        return await self._parts.views.fresh(self.stored_name(session))

    def watch(self, session: str, thread: str | None = None) -> AbstractAsyncContextManager[asyncio.Event]:
        """An event that is set whenever the session may have changed. Clear it, then read what you need."""
        return self._parts.watchers.watch(self.stored_name(session), thread)

    async def submit_as(
        self, token_user: str, session: str, tool: str, arguments: Arguments, **options: Unpack[CallOptions]
    ) -> str:
        """`Dispatcher.submit` for a token's user: the caller, and the only user for whom a guarded function runs."""
        caller = check_text("caller", token_user)
        request = await make_request(
            self._store, self.stored_name(session), tool, arguments, caller, options, token_user
        )
        return (await self._parts.calls.submit(request)).call_id

    async def check_resend(self, session: str, key: str, seconds: float) -> None:
        """Raise `StateLost` if a call that was sent with this key in the last `seconds` may have been lost.

        For a caller outside farcall: the process that took its call, and would restore the key, may be gone.
        """
        store, name = self._store, self.stored_name(session)
        partition = store.layout.partition(name)
        await store.check_server(partition)
        if await self._parts.calls.find(name, key):
            return
        lost_us = await store.command(partition, "HGET", store.layout.key("upkeep", partition), "loss")
        if lost_us and int(lost_us) / 1000 >= store.known[partition].now_ms() - 1000 * seconds:
            raise StateLost("Redis has lost writes since this call was first sent. It may have run.")

    def alias(self, session: str, name: str, *, by: str) -> Alias:
        return Alias(self._parts.calls, self.stored_name(session), name, by=by)

    async def look(self, session: str, call_id: str) -> Outcome | StillOpen:
        """As `Dispatcher.outcome`, but it also says how far an open call has come."""
        return await self._parts.calls.look(call_id, self.stored_name(session))

    async def departed_tool(self, session: str, name: str, key: str | None) -> str:
        """The declared name of a removed tool that a model calls `name`, so that a retry still gets its outcome.

        It comes from the key's call. With no such call, it is `name`.
        """
        tool = None if key is None else await self._parts.calls.tool_of_key(self.stored_name(session), key)
        return tool if tool and model_names([tool])[tool] == name else name

    async def calls_of_run(self, session: str, run_id: str) -> list[OpenCall]:
        return await self._chat._open_calls(session, run_id)

    async def set_run_context(
        self, session: str, run_id: str, context: Mapping[str, Any], *, user: str
    ) -> None:
        await self._chat._set_context(session, run_id, context, user=user)

    # Labels.

    async def label_as_client(
        self, session: str, name: str, *, thread: str | None, source: str, user: str
    ) -> None:
        """As `Dispatcher.label`, with a lower limit, and approvers are told that a client said so."""
        stored, where = self.stored_name(session), None if thread is None else check_thread(thread)
        await self._parts.calls.labels.add(stored, where, name, source=source, by=user, from_client=True)

    async def label_for_history(
        self, session: str, thread: str | None, tools: Sequence[str], *, by: str
    ) -> None:
        await self._parts.calls.labels.add_for_history(
            self.stored_name(session), check_thread(thread), tools, by=by
        )

    # An agent's own tools, as guarded functions.

    async def guard_for_agent(self, agent: str, tool: Tool, function: object) -> None:
        """Only that agent's runs can call it, and no session lists it. The dispatcher must be open."""
        check_declaration(tool.declaration)
        host, name = self._parts.host, tool.declaration["name"]
        host.add_for_agent(agent, tool, function)
        if name in self._parts.mappers and name not in host.mapped:
            host.mapped.append(name)
        await host.sync()

    async def run_of_call(self, call_id: str) -> dict[str, Any]:
        """The fields of a `RunContext` for the run that made this open call, in any tenant."""
        store, partition = self._store, self._parts.calls.partition(call_id)
        call = read_call(
            call_id,
            await store.command(partition, "GET", store.layout.key("call", partition, call_id=call_id)),
        )
        key = store.layout.key("run_input", partition, run_id=call.get("in_run", ""))
        if "user" not in call or not (context := await store.command(partition, "HGET", key, "context")):
            raise UnknownRun("The call's run has ended, so the tool was not run.")
        tenant, session = split(call["session"])
        return {
            "run_id": call["in_run"],
            "tenant": tenant,
            "session": session,
            "thread": call.get("thread", ""),
            "user": call["user"],
            "context": orjson.loads(context),
        }

    # Webhooks.

    def webhook_outbox(
        self, send: Send, *, types: Collection[str], arguments: bool, timeout: float
    ) -> Outbox:
        """It sends every tenant's events of these types, each at least once. The dispatcher must be open."""
        return Outbox(self._store, send, types=types, arguments=arguments, timeout=timeout)

    # Workers. One worker at a time holds a lease, and Redis refuses the writes of any other.

    def run_leases(self, agents: Collection[str], on_wakeup: Callable[[int], None]) -> RunLeases:
        return RunLeases(self._parts.calls, agents, on_wakeup)

    def execution_leases(self, on_due: Callable[[int], None]) -> ExecutionLeases:
        return ExecutionLeases(self._parts.calls, on_due)
