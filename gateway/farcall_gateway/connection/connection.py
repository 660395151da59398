"""One client's connection, on any transport: from `hello` to `goodbye`."""

import asyncio
import random
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, Literal

from msgspec.structs import asdict
from pydantic import ValidationError
from starlette.requests import HTTPConnection

from farcall import FarcallError, Unavailable
from farcall.backend.clients import ClientIdentity, wire
from farcall.backend.support import BURST, Stopwatch, most_values
from farcall_common.log import Logger
from farcall_gateway._limits import CHANGE_FRAMES
from farcall_gateway._services import Services
from farcall_gateway.auth.access import Access
from farcall_gateway.auth.identity import Forbidden, Identity, Unauthenticated, payer, require_unlimited
from farcall_gateway.connection.frames import BadFrame, Frames, describe
from farcall_gateway.connection.messages import Divided, Oversized, parse, parse_or_divide
from farcall_gateway.connection.outbox import Outbox, Transport

log = Logger("farcall.gateway")

Retry = Literal["reconnect", "new_token", "never"]

_CLOSING_GRACE = 2.0
_VISIBLE_HEARTBEAT = 2.5
"""Lets a page tell its user of a dead connection within 5 s, and leaves 2 s for a heartbeat to be late."""
_TIMED_BYTES = 16 * 1024
_LARGE_BYTES = 128 * 1024
"""No message up to this size can hold too many values."""
_STRANGERS = ""
"""Who pays for the messages that come before authentication. No session's id is empty."""


class UnsupportedProtocol(FarcallError):
    code = "unsupported_protocol"


class Connection:
    def __init__(self, services: Services, request: HTTPConnection, transport: Transport) -> None:
        self._services = services
        self._settings = services.settings
        self._request = request
        self._outbox = Outbox(transport, services.limits, services.flusher, self._stalled)
        self._access: Access | None = None
        self._frames: Frames | None = None
        self._goodbye: wire.Goodbye | None = None
        self._visible = False
        self._reading: asyncio.Timeout | None = None
        self._timers: dict[str, asyncio.TimerHandle] = {}

    async def serve(self, messages: AsyncIterator[str | bytes]) -> None:
        """Return once the client has gone, or has been sent its `goodbye`. The caller closes the transport."""
        services = self._services
        services.connections.add(self)
        self._after(
            "hello", self._settings.hello_timeout, self.dismiss, "hello_timeout", "No `hello` came in time."
        )
        try:
            async with asyncio.timeout(None) as self._reading:
                services.check_origin(self._request)
                if services.draining.is_set():
                    self.send_away()
                    return
                services.limits.connect()
                try:
                    async for message in messages:
                        await self._receive(message)
                        del message  # An idle client must not keep its last message alive.
                finally:
                    services.limits.disconnect()
        except TimeoutError:
            pass  # `dismiss` ended the reading.
        except FarcallError as error:
            self._reading = None  # The read loop has ended, so `dismiss` must not reschedule its timeout.
            self._refuse(error)
        finally:
            self._reading = None
            try:
                await self._close()
            finally:
                services.connections.discard(self)
                if not services.connections:
                    services.emptied.set()

    def dismiss(self, code: str, message: str, retry: Retry = "reconnect", retry_after: float = 0) -> None:
        if self._goodbye is None:
            self._goodbye = wire.Goodbye(
                type="goodbye",
                code=code,
                message=message,
                retry=retry,
                retry_after_ms=round(retry_after * 1000),
            )
            if self._reading:
                self._reading.reschedule(0)

    def send_away(self) -> None:
        # The more clients there are, the more time their return is spread over.
        spread = min(5, len(self._services.connections) / 1000)
        self.dismiss("shutting_down", "This gateway is stopping.", retry_after=random.uniform(0, spread))

    def _stalled(self) -> None:
        self.dismiss("slow_client", "The client is not reading what it is sent.")

    def _refuse(self, error: FarcallError) -> None:
        retry: Retry = "reconnect" if error.retryable or type(error) is FarcallError else "never"
        retry = "new_token" if isinstance(error, Unauthenticated) and not error.retryable else retry
        self.dismiss(error.code, str(error), retry, (error.retry_after or 0) * random.uniform(1, 1.5))

    def _access_changed(self) -> None:
        access = self._access
        assert access is not None
        if access.ended.done():
            self._outbox.hold()
            self._refuse(access.ended.result())
        elif access.in_doubt:
            self._outbox.hold()
        else:
            self._outbox.release()

    async def _close(self) -> None:
        for timer in self._timers.values():
            timer.cancel()
        try:
            if self._frames:
                with suppress(FarcallError, TimeoutError):
                    async with asyncio.timeout(_CLOSING_GRACE):
                        await self._frames.close()
                code = self._goodbye.code if self._goodbye else "closed"
                log.info("disconnected", session=self._frames.payer, code=code)
            self._outbox.release(discard=True)  # The client's next connection recovers the held frames.
            if self._goodbye:
                self._outbox.put(self._goodbye)
        finally:
            if self._access:
                self._access.close()
            self._frames = None  # Break the reference cycle. See `_garbage.py`.
            self._timers.clear()
            await self._outbox.close(_CLOSING_GRACE)

    async def _receive(self, message: str | bytes) -> None:
        if len(message) > self._settings.message_bytes:
            self.dismiss("message_too_large", f"A message may have {self._settings.message_bytes} bytes.")
            return
        allowances = self._services.limits.allowances
        try:
            raw_frames = parse(message) if len(message) <= _TIMED_BYTES else await self._parse_long(message)
        except ValueError as error:
            self._bad(BadFrame(f"The message cannot be read: {error}"), None)
            raw_frames = []
        if isinstance(raw_frames, Divided):
            await self._receive_singly(raw_frames)
            return
        if self._frames and not raw_frames:
            allowances.charge(self._frames.payer)
            await allowances.pause(self._frames.payer)
        for count, raw in enumerate(raw_frames, 1):
            if self._goodbye:
                return
            if self._frames is None:
                await self._hello(raw)
            elif allowances.excess(self._frames.payer) > -BURST / 2 and await self._frames.shed(raw):
                pass
            elif isinstance(raw, dict) and raw.get("type") == "auth":
                await self._renew(self._frames, raw)
            else:
                await self._frames.handle(raw)
            if count % 256 == 0:
                await asyncio.sleep(0)  # Yield to other connections.
        if self._frames and len(message) > 256 * 1024:
            await self._frames.settled()  # Only one large message is held for a client at a time.

    @property
    def _most_values(self) -> int:
        return most_values(self._settings.message_bytes)

    @property
    def _payer(self) -> str:
        return self._frames.payer if self._frames else _STRANGERS

    async def _parse_long(self, message: str | bytes) -> list[Any] | Divided:
        allowances = self._services.limits.allowances
        if len(message) > _LARGE_BYTES:
            await allowances.pause(self._payer)
            await allowances.gap(len(message))
            frames = await allowances.aside(self._payer, parse_or_divide, message, self._most_values)
            await allowances.gap(len(message))
            return frames
        parsing = Stopwatch()
        try:
            with parsing:
                return parse(message)
        finally:
            allowances.charge_time(self._payer, parsing)

    async def _receive_singly(self, divided: Divided) -> None:
        for frame in divided.frames:
            if self._goodbye:
                return
            if isinstance(frame, Oversized):
                await self._refuse_oversized(frame)
            else:
                await self._receive(frame)
            await self._services.limits.allowances.pause(self._payer)

    async def _refuse_oversized(self, frame: Oversized) -> None:
        too_many = f"It holds over {self._most_values} values."
        if self._frames and frame.type == "result":
            # The handler ran, so the call must end as having run. Refused, the result would be resent for ever.
            error = {"reason": "result_too_large", "message": f"Its result was too large. {too_many}"}
            await self._frames.handle(asdict(frame) | {"error": error})
            return
        if self._frames and frame.type == "context":  # Policy must not go on trusting the old context.
            await self._frames.handle({"type": "context", "context": {}})
        self._bad(BadFrame(f"The frame cannot be read. {too_many}"), asdict(frame))

    def _bad(self, error: FarcallError, raw: Any) -> None:
        if self._frames is None:
            raise error
        self._frames.refuse(error, raw)

    async def _hello(self, raw: Any) -> None:
        if isinstance(raw, dict) and raw.get("type") == "hello" and raw.get("protocol") != wire.PROTOCOL:
            raise UnsupportedProtocol(f"This gateway speaks protocol {wire.PROTOCOL}.")
        try:
            hello = wire.Hello.model_validate(raw)
        except ValidationError as error:
            raise BadFrame(f"The first frame must be a `hello`. {describe(error)}") from None
        identity = await self._services.identify(self._request, hello.token)
        require_unlimited(identity)
        self._services = self._services.of(identity.tenant)
        session, backend = identity.session, self._services.backend
        if session is None or not {"tools", "approve", "chat"}.intersection(identity.scopes):
            raise Forbidden("To connect, a token needs a session and the scope `tools`, `approve` or `chat`.")
        same_tenant = hello.tenant in (None, identity.tenant or "")
        same_user = hello.user is None or (same_tenant and hello.user == identity.user)
        if not same_user or hello.session not in (None, session):
            # The client's state, such as its tools or an unsent message, must not pass to another user or session.
            self.dismiss("login_changed", "The login is now another user's or session's.", "never")
            return
        if not (self._services.ready and backend.reaches(session)):
            raise Unavailable("The gateway cannot reach Redis.")
        login = self._services.login(self._request, hello.token)
        self._access = access = self._services.access_for(identity, login)
        await access.verify()
        access.on_change = self._access_changed
        self._services.limits.admit(payer(identity), CHANGE_FRAMES)

        who = ClientIdentity(
            session, identity.user, hello.instance, tuple(identity.roles), "tools" in identity.scopes
        )
        client_id = hello.client if same_tenant else None
        self._frames = frames = Frames(
            self._services, access, who, client_id, self._outbox, self.dismiss, self._set_visible
        )
        refused = await frames.client.arrive(hello.tools, hello.context, hello.focused)
        limits = self._services.dispatcher.settings
        frames.welcome(
            wire.Welcome(
                type="welcome",
                protocol=wire.PROTOCOL,
                client=frames.client.client_id,
                tenant=identity.tenant,
                session=session,
                user=identity.user,
                scopes=list(identity.scopes),
                refused=refused,
                limits=wire.WireLimits(
                    result_bytes=limits.result_bytes,
                    message_bytes=self._settings.message_bytes,
                    depth=limits.depth,
                ),
                heartbeat_ms=round(self._settings.heartbeat * 1000),
                visible_heartbeat_ms=round(self._heartbeat(visible=True) * 1000),
            )
        )
        log.info("connected", session=frames.payer, client=frames.client.client_id)
        self._timers.pop("hello").cancel()
        self._ask_to_renew(identity)
        self._visible = hello.visible
        self._after("heartbeat", self._heartbeat(self._visible), self._beat)

    async def _renew(self, frames: Frames, raw: Any) -> None:
        self._services.limits.allowances.charge(frames.payer)
        try:
            token = wire.Auth.model_validate(raw).token
            new = await self._services.identify(self._request, token)
            frames.access.renew(new, self._services.login(self._request, token))
        except ValidationError as error:
            frames.refuse(BadFrame(describe(error)), raw)
        except FarcallError as error:
            frames.refuse(error, raw)
        else:
            self._ask_to_renew(new)

    def _ask_to_renew(self, identity: Identity) -> None:
        if timer := self._timers.pop("renewal", None):
            timer.cancel()
        if identity.expires_at is None:
            return
        left = min(identity.expires_at - time.time(), 365 * 24 * 3600)
        if left > 0.2:  # Stop asking a client that keeps sending the same token.
            warning = min(60, left / 2)
            frame = wire.Renew(type="renew", expires_in_ms=round(warning * 1000))
            self._after("renewal", left - warning, self._outbox.put, frame)

    def _heartbeat(self, visible: bool) -> float:
        return min(self._settings.heartbeat, _VISIBLE_HEARTBEAT) if visible else self._settings.heartbeat

    def _set_visible(self, visible: bool) -> None:
        self._visible = visible
        self._timers["heartbeat"].cancel()
        self._beat()

    def _beat(self) -> None:
        """Send a heartbeat only if nothing else was sent within the interval."""
        interval = self._heartbeat(self._visible)
        left = self._outbox.sent_at + interval - asyncio.get_running_loop().time()
        if left < interval / 10:
            self._outbox.put_json(b'{"type":"heartbeat"}')
            left = interval
        self._after("heartbeat", left, self._beat)

    def _after(self, name: str, delay: float, callback: Any, *arguments: object) -> None:
        self._timers[name] = asyncio.get_running_loop().call_later(delay, callback, *arguments)
