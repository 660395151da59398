"""The real dispatcher and Lua scripts, on a fakeredis server in this process."""

import asyncio
import socket
import threading
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from secrets import token_hex
from typing import Any, Self

from fakeredis import TcpFakeServer

from farcall.approvals.grants import ApprovalHook
from farcall.audit.events import Event
from farcall.clients.connected import ClientIdentity
from farcall.clients.hosting import Host
from farcall.dispatcher import Dispatcher
from farcall.model.authorization import Authorizer, ResourceMapper
from farcall.model.settings import Settings
from farcall.model.tenants import scoped
from farcall.policy import Policy
from farcall.store.keys import check_session
from farcall.testing._scripted import Person, Script, ScriptedApprover, ScriptedClient
from farcall_common.tools import Handler

_ALLOW_ALL = 'rules: [{tool: "*", decision: allow}]'


class MemoryStack:
    """Open one with `async with`. It shares nothing with any other, and reads no `FARCALL_*` variable.

    `policy` is a `Policy` or its text, and by default allows everything. Other keywords are `Settings` fields.
    """

    dispatcher: Dispatcher

    def __init__(
        self,
        policy: Policy | str = _ALLOW_ALL,
        *,
        session: str = "test",
        authorizers: Mapping[str, Authorizer] | None = None,
        resource_mappers: Mapping[str, ResourceMapper] | None = None,
        approval_hook: ApprovalHook | None = None,
        **settings: Any,
    ) -> None:
        self.session = check_session(session)
        self._policy = Policy.parse(policy) if isinstance(policy, str) else policy
        self._authorizers = authorizers
        self._mappers = resource_mappers
        self._hook = approval_hook
        defaults = {name: field.default for name, field in Settings.model_fields.items()}
        self._settings: dict[str, Any] = defaults | {"partitions": 1} | settings
        self._exits = AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as exits:
            server = exits.enter_context(TcpFakeServer(("127.0.0.1", 0)))
            server.daemon_threads = True
            # It writes each reply of a pipeline apart, and with Nagle's algorithm the second would wait 40 ms.
            server.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            exits.push_async_callback(asyncio.to_thread, server.shutdown)
            self._settings["redis_url"] = f"redis://127.0.0.1:{server.server_address[1]}"
            dispatcher = Dispatcher(
                settings=Settings(**self._settings),
                authorizers=self._authorizers,
                resource_mappers=self._mappers,
                approval_hook=self._hook,
            )
            dispatcher._parts.store.warns_of_unsafe_redis = False  # A test's Redis needs no persistence.
            self.dispatcher = await exits.enter_async_context(dispatcher)
            await dispatcher.apply_policy(self._policy)
            self._exits = exits.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._exits.aclose()

    async def client(
        self,
        tools: Mapping[str, Handler] | None = None,
        *,
        session: str | None = None,
        tenant: str | None = None,
        user: str = "user",
        roles: Sequence[str] = (),
        context: Mapping[str, Any] | None = None,
        client_id: str | None = None,
    ) -> ScriptedClient:
        """A connected client. `tools` maps each name to a handler that takes `(arguments, call)`."""
        registry, session, facts = (
            self.dispatcher._parts.registry,
            scoped(self.dispatcher.tenant(tenant).tenant_id, self._session(session)),
            dict(context or {}),
        )
        await registry.open()
        host, who = Host(registry), ClientIdentity(session, user, token_hex(16), tuple(roles))
        connected = host.seat(registry.store.layout.partition(session), who, client_id, facts)
        client = ScriptedClient(host, connected)
        self._exits.push_async_callback(client.close)
        await connected.arrive([], facts, True)
        for name, handler in (tools or {}).items():
            await client.add_tool(name, handler)
        return client

    def approver(
        self,
        script: Script = True,
        *,
        session: str | None = None,
        tenant: str | None = None,
        user: str = "user",
        roles: Sequence[str] = (),
        reason: str = "",
        remember: bool = False,
        for_thread: bool = False,
    ) -> ScriptedApprover:
        """A person who answers `script`, or what it returns for each approval.

        None leaves one open, and a mapping is a yes with those arguments.
        """
        person = Person(user, tuple(roles), reason, remember, for_thread)
        approver = ScriptedApprover(self.dispatcher.tenant(tenant), self._session(session), script, person)
        self._exits.push_async_callback(approver.close)
        return approver

    async def events(self, type: str | None = None) -> list[Event]:
        """The audit trail so far, or its events of one type."""
        pages = [await self.dispatcher.events(limit=100_000)]
        while pages[-1].more:
            pages.append(await self.dispatcher.events(pages[-1].cursor, limit=100_000))
        return [each for page in pages for each in page.events if type in (None, each.type)]

    def _session(self, given: str | None) -> str:
        return self.session if given is None else check_session(given)
