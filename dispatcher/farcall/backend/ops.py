"""What an operator can see of a namespace."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from farcall.audit.events import Event, EventPage, read_events
from farcall.audit.search import Clause, FoundEvents, search_events
from farcall.base.errors import InvalidRequest
from farcall.model.approvals import Approval
from farcall.model.authorization import CallRequest
from farcall.model.tenants import EVERYONE, whole
from farcall.model.threads import thread_labels
from farcall.ops import calls, census, runs, trying
from farcall.ops.calls import CallReport, CallSummary
from farcall.ops.census import Processes, Session
from farcall.ops.runs import RunSummary, ThreadSummary
from farcall.ops.search import Page, Search
from farcall.ops.tally import LATENCY_BUCKETS_MS, Tally, tally
from farcall.ops.trying import RunsOn, Trial
from farcall.parts import Parts
from farcall.runs.chat import Chat
from farcall.store.findings import MAKE_ROOM, Finding
from farcall.store.keys import FORMAT, stored_session
from farcall.webhooks.status import WebhookStatus, webhook_status

__all__ = [
    "FORMAT",
    "LATENCY_BUCKETS_MS",
    "MAKE_ROOM",
    "CallReport",
    "CallSummary",
    "Finding",
    "Operations",
    "Page",
    "Processes",
    "RunSummary",
    "Search",
    "Session",
    "Tally",
    "ThreadSummary",
    "Trial",
    "WebhookStatus",
]


_MOST_SKIPPED_EVENTS = 20_000

_Inputs = ParamSpec("_Inputs")
_Found = TypeVar("_Found")


def _in_turn(
    read: Callable[Concatenate["Operations", _Inputs], Awaitable[_Found]],
) -> Callable[Concatenate["Operations", _Inputs], Coroutine[Any, Any, _Found]]:
    """A tenant's lists and searches go through its partition, so they wait while it owes for earlier ones."""

    @wraps(read)
    async def in_turn(self: "Operations", /, *inputs: _Inputs.args, **options: _Inputs.kwargs) -> _Found:
        if not self._tenant:
            return await read(self, *inputs, **options)
        async with self._store.allowances.reading(whole(self._tenant)):
            return await read(self, *inputs, **options)

    return in_turn


class Operations:
    """With `session`, a method sees that session alone. Without, it sees the tenant, or with none, every tenant."""

    def __init__(self, parts: Parts, tenant: str | None) -> None:
        self._store = parts.store
        self._views = parts.views
        self._grants = parts.grants
        self._calls = parts.calls
        self._sessions = parts.sessions
        self._chat = Chat(parts.store, parts.watchers, tenant)
        self._tenant = tenant

    def _within(self, session: str | None) -> str:
        if session is not None:
            return stored_session(self._tenant, session)
        return whole(self._tenant) if self._tenant else EVERYONE

    async def _narrow(self, search: Search, session: str | None) -> tuple[str, list[Clause]]:
        """Where to look, and for what. Without a tenant, the session that is sought may be any tenant's."""
        within = self._within(session or (search.session if self._tenant else None))
        return within, await search.clauses(self._tenant, self._sessions.of_user)

    @_in_turn
    async def open_calls(
        self, search: Search, cursor: str | None, limit: int, session: str | None = None
    ) -> Page[CallSummary]:
        return await calls.open_calls(
            self._store, self._views, *await self._narrow(search, session), cursor, limit
        )

    @_in_turn
    async def open_runs(
        self, search: Search, cursor: str | None, limit: int, session: str | None = None
    ) -> Page[RunSummary]:
        return await runs.open_runs(self._store, *await self._narrow(search, session), cursor, limit)

    @_in_turn
    async def report(self, call_id: str, session: str | None = None) -> CallReport:
        return await calls.report(self._store, self._views, self._grants, call_id, self._within(session))

    async def cancel(self, call_id: str, by: str, session: str | None = None) -> bool:
        return await self._calls.cancel(call_id, self._within(session), by)

    @_in_turn
    async def approvals(
        self, search: Search, cursor: str | None, limit: int, session: str | None = None
    ) -> Page[Approval]:
        return await calls.open_approvals(
            self._store, self._grants, *await self._narrow(search, session), cursor, limit
        )

    @_in_turn
    async def events(self, cursor: str, limit: int, session: str | None = None) -> EventPage:
        """A page may be empty, and have `more` after it."""
        return await read_events(self._store, cursor, limit, self._within(session), _MOST_SKIPPED_EVENTS)

    @_in_turn
    async def search_events(
        self, search: Search, cursor: str | None, limit: int, session: str | None = None, since_ms: int = 0
    ) -> FoundEvents:
        within, clauses = await self._narrow(search, session)
        return await search_events(self._store, clauses, within, cursor, limit, since_ms)

    async def late_statuses(self, events: list[Event]) -> dict[str, str]:
        return await calls.late_statuses(self._store, events, self._within(None))

    async def session(self, session: str) -> Session:
        return await census.session(self._store, self._views, self._within(session))

    @_in_turn
    async def sessions(self, text: str, cursor: str | None, limit: int) -> Page[Session]:
        """The live ones whose id holds `text`, any other with exactly that id, and those of the user with it."""
        also = await self._sessions.of_user(self._tenant, text) if text else []
        with suppress(InvalidRequest):  # Not every text can be a session's id.
            if (await self.session(text)).known:
                also.append(self._within(text))
        return await census.sessions(self._store, self._views, self._within(None), text, also, cursor, limit)

    async def threads(
        self, session: str, cursor: str | None, limit: int
    ) -> tuple[list[ThreadSummary], str | None]:
        """The one with the latest message first, and the cursor for the rest."""
        name = self._within(session)
        page, view = await self._chat.threads(session, cursor, limit=limit), await self._views.fresh(name)
        own = await asyncio.gather(*(self._views.own_labels(name, each.id, view) for each in page.threads))
        threads = [
            ThreadSummary(
                id=each.id,
                created_ms=each.created_ms,
                updated_ms=each.updated_ms,
                labels=list(thread_labels(view.labels, each.id, labels)),
                run=each.run.id if each.run else None,
            )
            for each, labels in zip(page.threads, own, strict=True)
        ]
        return threads, page.cursor if page.more else None

    async def try_call(self, request: CallRequest, user_messages: Sequence[str]) -> Trial:
        return await trying.try_in_force(
            self._store, self._views, replace(request, tenant=self._tenant), user_messages
        )

    async def with_session(self, request: CallRequest) -> tuple[CallRequest, RunsOn | None]:
        return await trying.with_session(self._views, replace(request, tenant=self._tenant))

    async def processes(self) -> Processes:
        return await census.processes(self._store, self._views)

    async def workers(self) -> list[census.WorkerProcess]:
        return await census.workers(self._store)

    async def count_approvals(self, session: str | None) -> int:
        return await self._grants.count(self._within(session))

    async def recent_cursor(self, seconds: float, per_partition: int | None = None) -> str:
        return await census.recent_cursor(self._store, seconds, per_partition, self._within(None))

    async def now_ms(self) -> int:
        return await census.now_ms(self._store)

    def last_loss_ms(self) -> int:
        """When Redis last may have lost writes, as far as this process knows, or 0."""
        partitions = self._store.layout.within(self._within(None))
        return max(int(self._store.known[each].loss or 0) for each in partitions) // 1000

    async def tally(self) -> Tally:
        return await tally(self._store)

    async def webhooks(self) -> WebhookStatus:
        return await webhook_status(self._store)

    async def findings(self) -> list[Finding]:
        return await self._store.findings()
