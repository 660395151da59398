"""How long a connection or a request may go on: until its token expires or is revoked, or its login ends.

Access is checked when it begins, when a revocation is announced, before an answer to an approval counts, and
regularly. Between those, using it costs nothing.
"""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from contextlib import suppress
from contextvars import Context, copy_context
from copy import copy
from functools import partial
from typing import Any

from farcall import Decision, Dispatcher, FarcallError, InvalidRequest, Unavailable
from farcall.backend import Backend
from farcall.backend.approvers import ApprovalRecord
from farcall.backend.support import split
from farcall_common.tasks import running
from farcall_gateway.auth.identity import (
    Identity,
    IdentityChanged,
    TokenExpired,
    TokenRevoked,
    Unauthenticated,
    require,
)
from farcall_gateway.auth.logins import AuthenticationFailed

Login = Callable[[], Awaitable[Identity]]
"""Asks the host again about the request that the access began with."""

_Key = tuple[str, str | int]

_CHECK_INTERVAL = 10
_LONGEST_UNCHECKED = 30
"""Access ends this long after the last check that passed, whether the host or Redis has failed since."""
_CHECK_BATCH = 100
_CHECK_STEPS = 10
"""The checks that fall due within one such part of the interval are made together."""


def _holder(who: Identity) -> tuple[str | None, ...]:
    return who.tenant, who.user, who.session, who.approval


class Access:
    """A connection's or request's right to go on. Its owner must `verify` it before any use, and `close` it."""

    def __init__(
        self,
        registry: "AccessRegistry",
        dispatcher: Dispatcher,
        backend: Backend,
        identity: Identity,
        login: Login | None,
    ) -> None:
        """The dispatcher and the backend are those of the identity's tenant."""
        self._registry, self._dispatcher, self._backend = registry, dispatcher, backend
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[FarcallError] = self._loop.create_future()
        """Resolves to the error that ended the access."""
        self.on_change: Callable[[], None] | None = None
        """Called when the access ends, and whenever `in_doubt` changes."""
        self.revocables, self.partition = backend.revocables(identity.user, identity.session)
        """What can be revoked to end it, and where to ask."""
        self.index_keys: list[_Key] = [*self.revocables, ("partition", self.partition)]
        self.doubts, self._doubts_settled = 1, 0
        self._checked_at = self._loop.time()
        self._login = login
        self._context = copy_context()
        """The request's. The host's `authenticate` may read variables that its middleware has set."""
        self._timer: asyncio.TimerHandle | None = None
        self._asking: asyncio.Task[None] | None = None
        self._adopt(identity, login)

    @property
    def in_doubt(self) -> bool:
        """Whether a revocation check is pending, as it is at first. Nothing may be sent until it passes."""
        return self._doubts_settled < self.doubts

    async def verify(self) -> None:
        """Raise if the access has ended. Redis is asked only while `in_doubt`."""
        if self.in_doubt and not self.ended.done():
            await self._unless_ended(self.check_revocation())
        self._end_if_expired()
        if self.ended.done():
            raise copy(self.ended.result())

    async def confirm(self) -> None:
        """Ask the host and Redis now, and raise if the access has ended."""
        await self._unless_ended(self._check())
        await self.verify()

    async def reach(self, approval_id: str) -> ApprovalRecord | None:
        """The approval, if it is in this tenant and session. Raises if this is a link that its session has revoked."""
        who, backend = self.identity, self._backend
        record = await backend.approvals.record(approval_id, backend.within(who.session))
        if record and who.approval is not None and who.session is None:
            self.revocables, self.partition = backend.revocables(who.user, split(record["session"])[1])
            await self.check_revocation()
            await self.verify()
        return record

    async def require_approve(self, approval_id: str) -> None:
        """Raise unless this person may answer approvals. An answer that lacks the scope is audited."""
        who = self.identity
        if "approve" not in who.scopes:
            await self._backend.audit_refusal("forbidden", approval_id, who.user, who.session)
        require(who, "approve")

    async def decide(self, approval_id: str, **answer: Any) -> Decision:
        """Answer an approval as this person, in their session if they have one."""
        await self.confirm()
        who = self.identity
        return await self._dispatcher.decide(
            approval_id, **answer, by=who.user, roles=tuple(who.roles), session=who.session
        )

    def renew(self, identity: Identity, login: Login | None) -> None:
        """Go on under a newer token."""
        if _holder(identity) != _holder(self.identity):
            raise InvalidRequest("The new token is for another user, session or approval.")
        if self._is_unchanged(identity):
            self._adopt(identity, login)
            self._registry.recheck([self])

    def close(self) -> None:
        self.on_change = self._login = None  # Break the reference cycles. See `_garbage.py`.
        self._end(Unavailable("The request has ended."))
        self._registry.forget(self)

    def doubt(self) -> None:
        self.doubts += 1
        self._changed()

    async def check_revocation(self) -> None:
        """End the access if it has been revoked. Raises if Redis does not answer."""
        await self._registry.check_revocations(self.partition, [self])

    def hear_cutoff(self, cutoff_ms: int, doubts: int, asked_at: float) -> None:
        """Take Redis's answer to a check that began at `asked_at`, when there had been this many doubts."""
        if self._login is None:
            self._checked_at = max(self._checked_at, asked_at)
        if cutoff_ms and self._issued_at * 1000 <= cutoff_ms:
            advice = "" if self._issued_at else " It has no valid `iat`, which a new one needs."
            self._end(TokenRevoked(f"The token has been revoked.{advice}"))
        elif doubts > self._doubts_settled:
            self._doubts_settled = doubts
            self._changed()

    @property
    def has_login(self) -> bool:
        return self._login is not None

    def begin_asking_host(self) -> None:
        """Check the login and then for revocation, unless the last such check is still going on."""
        if self._asking is None or self._asking.done():
            self._asking = self._context.run(self._backend.spawn, self._ask_host())

    def _adopt(self, identity: Identity, login: Login | None) -> None:
        self.identity, self._login = identity, login
        # Without `issued_at`, a login dates from when the host accepted it. A future time counts as now.
        self._issued_at = min(time.time(), math.inf if identity.issued_at is None else identity.issued_at)
        self._schedule()

    def _is_unchanged(self, new: Identity) -> bool:
        old = self.identity
        if (_holder(new), new.scopes, new.roles) != (_holder(old), old.scopes, old.roles):
            self._end(IdentityChanged("The login now has another tenant, user, session, scopes or roles."))
        return not self.ended.done()

    async def _check(self) -> None:
        began = self._loop.time()
        if login := self._login:
            identity = await login()
            if login is self._login and self._is_unchanged(identity):
                self.identity = identity  # The host may have moved its expiry.
                self._schedule()
        await self.check_revocation()
        self._checked_at = max(self._checked_at, began)
        self._schedule()

    async def _unless_ended(self, check: Coroutine[Any, Any, None]) -> None:
        """Wait for a check, but no longer than the access lasts. A check that fails ends it."""
        async with running(check) as checking:
            ends: list[asyncio.Future[Any]] = [checking, self.ended]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            try:
                if checking.done():
                    checking.result()
            except FarcallError as error:
                self._end(error)

    async def _ask_host(self) -> None:
        login = self._login
        try:
            await self._check()
        except AuthenticationFailed:
            with suppress(FarcallError):  # One error in the host must not disconnect all its users.
                await self.check_revocation()
        except Unauthenticated as error:
            if login is self._login:
                self._end(error)
        except FarcallError:
            pass

    def _schedule(self) -> None:
        if self._timer:
            self._timer.cancel()
        if not self.ended.done():
            due = self._checked_at + _LONGEST_UNCHECKED - self._loop.time()
            self._timer = self._loop.call_later(min(due, self._seconds_to_expiry()), self._tick)

    def _tick(self) -> None:
        self._end_if_expired()
        if self._loop.time() >= self._checked_at + _LONGEST_UNCHECKED:
            self._end(Unavailable("The gateway cannot check that this access still holds.", retry_after=1))
        self._schedule()

    def _seconds_to_expiry(self) -> float:
        expires_at = self.identity.expires_at
        return math.inf if expires_at is None else min(expires_at, 2**53) - time.time()

    def _end_if_expired(self) -> None:
        if self._seconds_to_expiry() <= 0:
            self._end(TokenExpired("The token has expired."))

    def _end(self, cause: FarcallError) -> None:
        if not self.ended.done():
            self.ended.set_result(copy(cause))  # A copy has no traceback, which would make a cycle.
            for pending in (self._timer, self._asking):
                if pending:
                    pending.cancel()
            self._timer = self._asking = None
            self._changed()

    def _changed(self) -> None:
        if self.on_change:
            self.on_change()


class AccessRegistry:
    """A gateway's open `Access` objects, checked regularly, and when a revocation or a Redis outage affects them."""

    def __init__(self, backend: Backend, recheck_interval: float) -> None:
        self._backend = backend
        self._interval = min(recheck_interval, _CHECK_INTERVAL)
        self._due: dict[Access, float] = {}
        self._checking: asyncio.Task[None] | None = None
        self._open: dict[_Key, set[Access]] = {}
        backend.on_revocation(lambda *key: self.recheck(self._open.get(key, ())))
        backend.on_break(
            partial(self._in_partitions, self._doubt), partial(self._in_partitions, self.recheck)
        )

    def add(self, access: Access) -> Access:
        for key in access.index_keys:
            self._open.setdefault(key, set()).add(access)
        self._due[access] = time.monotonic() + self._interval
        if self._checking is None or self._checking.done():
            self._checking = Context().run(self._backend.spawn, self._check_regularly())
        return access

    def forget(self, access: Access) -> None:
        del self._due[access]
        for key in access.index_keys:
            self._open[key].remove(access)
            if not self._open[key]:
                del self._open[key]

    def recheck(self, some: Iterable[Access]) -> None:
        if doubted := list(some):
            self._doubt(doubted)
            self._check_in_background(doubted)

    async def check_revocations(self, partition: int, some: Sequence[Access]) -> None:
        """End those that have been revoked, with one read. Raises if Redis does not answer."""
        asked, asked_at = (
            [(each, each.revocables, each.doubts) for each in some],
            asyncio.get_running_loop().time(),
        )
        cutoffs = await self._backend.cutoffs_ms(
            partition, [name for each in some for name in each.revocables]
        )
        for access, revocables, doubts in asked:
            access.hear_cutoff(max(cutoffs.get(name, 0) for name in revocables), doubts, asked_at)

    def _in_partitions(self, act: Callable[[Iterable[Access]], None], partitions: Iterable[int]) -> None:
        act([access for each in partitions for access in self._open.get(("partition", each), ())])

    def _doubt(self, some: Iterable[Access]) -> None:
        for access in some:
            access.doubt()

    async def _check_regularly(self) -> None:
        step = self._interval / _CHECK_STEPS
        while self._due:
            await asyncio.sleep(step)
            now = time.monotonic()
            due = [each for each, at in self._due.items() if at < now + step and not each.ended.done()]
            for access in due:
                self._due[access] = now + self._interval
                if access.has_login:
                    access.begin_asking_host()
            self._check_in_background(each for each in due if not each.has_login)

    def _check_in_background(self, some: Iterable[Access]) -> None:
        """Each partition by itself, so that a shard that is down holds up no other."""
        by_partition = defaultdict(list)
        for access in some:
            by_partition[access.partition].append(access)
        for partition, accesses in by_partition.items():
            self._backend.spawn(self._check_in_batches(partition, accesses))

    async def _check_in_batches(self, partition: int, some: list[Access]) -> None:
        for start in range(0, len(some), _CHECK_BATCH):
            # A link's access moves to its approval's partition, and is checked there next time.
            batch = [each for each in some[start : start + _CHECK_BATCH] if each.partition == partition]
            with suppress(FarcallError):  # One that is in doubt stays so until a later check.
                if batch:
                    await self.check_revocations(partition, batch)
