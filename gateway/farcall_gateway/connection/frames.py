"""Translates between an authenticated client's frames and the dispatcher. It holds no rule about calls."""

from collections.abc import Callable, Coroutine
from functools import partial
from time import monotonic
from typing import Any

import orjson
from pydantic import ValidationError

from farcall import FarcallError, InvalidRequest, Overloaded, Progress
from farcall.backend.clients import ClientIdentity, wire
from farcall.backend.support import PAUSE_AT
from farcall_common.log import Logger
from farcall_common.tasks import Tasks
from farcall_gateway._limits import CHANGE_FRAMES, too_fast
from farcall_gateway._services import Services
from farcall_gateway.auth.access import Access
from farcall_gateway.auth.identity import payer, require, session_of
from farcall_gateway.connection.approval_feed import ApprovalFeed
from farcall_gateway.connection.chat_frames import ChatChange, ChatFrames, ChatPage, ChatRequest
from farcall_gateway.connection.outbox import Outbox

log = Logger("farcall.gateway")

_IN_FLIGHT = 512
_DESCRIBED_MISTAKES = 1000
"""pydantic gives the first mistake only by building them all."""
_ACK_DELAY = 0.02
_BUSY_ACK_DELAY = 0.25
"""The ack delay for a client whose results come faster than this: its ack can share the next call's message."""
_ABOUT_CALLS = (wire.Result, wire.Claim, wire.Report, wire.Interrupted)
_COSTLY = wire.Declare | wire.AddLabel | wire.RevokeConsent | wire.ListThreadGrants | ChatPage
_ANSWERED = (
    "label",
    "decide",
    "list_thread_grants",
    "revoke_grant",
    "list_consents",
    "revoke_consent",
    "follow_chat",
    "send_message",
    "regenerate",
    "list_messages",
    "read_file",
    "list_threads",
    "rename_thread",
    "delete_thread",
    "read_run",
    "cancel_run",
)
"""Requests that a client retries if refused. Not `declare`, which must keep its order with `context`."""


class BadFrame(FarcallError):
    code = "bad_frame"


def describe(error: ValidationError) -> str:
    """The first few mistakes, without the input, which may hold a token."""
    if error.error_count() > _DESCRIBED_MISTAKES:
        return f"It has {error.error_count()} mistakes."
    mistakes = error.errors(include_input=False)[:3]
    return "; ".join(f"{'.'.join(map(str, each['loc'])) or 'frame'}: {each['msg']}" for each in mistakes)[
        :500
    ]


class Frames:
    """Handles one connection's frames. `ConnectedClient` sends offers, starts and notices to the device through it."""

    def __init__(
        self,
        services: Services,
        access: Access,
        who: ClientIdentity,
        client_id: str | None,
        outbox: Outbox,
        dismiss: Callable[..., None],
        set_visible: Callable[[bool], None],
    ) -> None:
        backend = services.backend
        self.access = access
        self.identity = identity = access.identity
        self.payer = payer(identity)
        self._allowances = services.limits.allowances
        self.client = backend.connect(who, client_id, self)
        self._services = services
        self._outbox = outbox
        self._dismiss = dismiss
        self._set_visible = set_visible
        self._tasks = Tasks()
        self._approvals = (
            ApprovalFeed(backend, services.approval_frames, identity, outbox, self._in_background)
            if "approve" in identity.scopes
            else None
        )
        self._chat: ChatFrames | None = None
        self._acked_at = 0.0
        # A notification can overtake the reply to `attach`, but no frame may come before `welcome`.
        self._early: list[bytes] | None = []
        self._send: Callable[[bytes], None] = self._early.append

    def welcome(self, frame: wire.Welcome) -> None:
        self._outbox.put(frame)
        for early in self._early or ():
            self._outbox.put_json(early)
        self._early, self._send = None, self._outbox.put_json
        self.resync()

    async def settled(self) -> None:
        await self._tasks.wait()

    async def close(self) -> None:
        """Stop new calls from coming here, and finish the frames that were read."""
        try:
            await self.client.leave()
            await self._tasks.wait()
        finally:
            await self._tasks.close()
            self._chat = self._approvals = None
            del self.client  # The client refers back to this object. See `_garbage.py`.

    # To the client.

    def offer(self, call_id: str, tool: str) -> None:
        self._send(orjson.dumps({"type": "offer", "call_id": call_id, "tool": tool}))

    def start(self, frame: bytes) -> None:
        self._send(frame)

    def cancel(self, call_id: str) -> None:
        self._send(orjson.dumps({"type": "cancel", "call_id": call_id}))

    def notice(self, kind: str, about: str, body: str) -> None:
        if kind == "dismissed":
            self._dismiss("session_disconnected", "This session was disconnected.", "never")
        if self._chat and kind == "chat":
            self._chat.changed(body)
            if about == "listed":
                self._chat.list_changed()
        if self._approvals and self._early is None:
            if kind == "approval":
                self._approvals.opened(about)
            elif kind == "approval_closed":
                self._approvals.closed(about, body)

    def resync(self) -> None:
        if self._chat:
            self._chat.changed()
            self._chat.list_changed()
        if self._approvals and self._early is None:
            self._in_background(self._approvals.sync())

    def replaced(self) -> None:
        self._dismiss("replaced", "This is no longer the client's connection.")

    def refuse(self, error: FarcallError, raw: Any) -> None:
        """Answer a frame with an error that names it, as far as it can be read."""
        named = raw if isinstance(raw, dict) else {}
        request_id, call_id = named.get("id"), named.get("call_id")
        self._allowances.charge(self.payer)
        if self._allowances.excess(self.payer) < -PAUSE_AT:  # Do not let a flood fill the log.
            log.info("frame_refused", session=self.payer, code=error.code)
        self._outbox.put(
            wire.Error(
                type="error",
                code=error.code,
                message=str(error),
                retryable=error.retryable,
                id=request_id if type(request_id) is int and 0 <= request_id < 2**53 else None,
                call_id=call_id[:64] if isinstance(call_id, str) else None,
                retry_after_ms=None if error.retry_after is None else round(error.retry_after * 1000),
            )
        )

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.spawn(self._or_reconnect(work))

    async def _or_reconnect(self, work: Coroutine[Any, Any, None]) -> None:
        """Run work that nothing retries. If it fails, make the client reconnect, which syncs everything again."""
        try:
            await work
        except FarcallError as error:
            self._dismiss(error.code, str(error))

    # From the client.

    async def shed(self, raw: Any) -> bool:
        """Shed load from a session near or past its rate limit. True if the frame was dropped or refused.

        Only a frame that its client will repeat is ever refused. Any other waits its turn.
        """
        frame = raw if isinstance(raw, dict) else {}
        kind, call_id = frame.get("type"), frame.get("call_id")
        if kind == "result" and isinstance(call_id, str) and self.client.runs(call_id):
            return False
        excess = self._allowances.excess(self.payer)
        if excess > PAUSE_AT:
            log.info("session_paused", session=self.payer)
            self.refuse(too_fast(excess), None)
            await self._allowances.pause(self.payer)
        if kind == "progress":  # Progress is dropped first, so that it cannot crowd out a claim.
            self._allowances.charge(self.payer, 1 / 50)
            return True
        if excess > 0 and (kind == "claim" or ("id" in frame and kind in _ANSWERED)):
            self.refuse(too_fast(excess), raw)
            return True
        return False

    async def handle(self, raw: Any) -> None:
        """Frames that change the client take effect in order. Frames about calls are handled concurrently."""
        try:
            frame = await self._read(raw)
            if isinstance(frame, _ABOUT_CALLS):
                require(self.identity, "tools")
                if type(frame) is wire.Report:  # Claims and results are charged only if refused or repeated.
                    self._allowances.charge(self.payer)
                if len(self._tasks) >= _IN_FLIGHT:
                    await self._tasks.wait()
                self._tasks.spawn(self._about_call(frame))
                return
            is_edit = isinstance(frame, wire.Decide) and frame.arguments is not None
            costly = is_edit or isinstance(frame, _COSTLY)
            self._allowances.charge(self.payer, CHANGE_FRAMES if costly else 1)
            if isinstance(frame, ChatChange | wire.AddLabel | wire.RevokeConsent | wire.RevokeGrant):
                await self.access.confirm()
            match frame:
                case wire.Declare():
                    refused = await self.client.declare(frame.add, frame.remove)
                    self._outbox.put(wire.Declared(type="declared", id=frame.id, refused=refused))
                case wire.SetContext():
                    await self._set_context(frame.context)
                case wire.Focus():
                    await self.client.describe(focused=True)
                case wire.AddLabel():
                    await self._label(frame, raw)
                case wire.Visibility():
                    self._set_visible(frame.visible)
                case wire.Decide() if (is_edit or not frame.approved) and "approve" in self.identity.scopes:
                    # A decline may wait for the disk, and an edit for authorizers. Neither may block later frames.
                    await self._out_of_turn(partial(self._decide, frame), raw)
                case wire.Decide():
                    await self._decide(frame)
                case wire.ListThreadGrants() | wire.RevokeGrant():
                    await self._grants(frame)
                case wire.ListConsents() | wire.RevokeConsent():
                    await self._consents(frame)
                case _ if isinstance(frame, ChatPage):  # A page waits until the client has read the last.
                    await self._out_of_turn(partial(self._about_chat, frame, raw), raw)
                case _ if isinstance(frame, ChatRequest):
                    await self._about_chat(frame, raw)
                case _:
                    raise BadFrame("A connection has only one `hello`.")
        except FarcallError as error:
            if error.retryable:
                raise  # Redis may have missed this change. On reconnecting, the client declares everything again.
            self.refuse(error, raw)

    async def _out_of_turn(self, answer: Callable[[], Coroutine[Any, Any, None]], raw: Any) -> None:
        """Answer a frame without holding up those behind it."""

        async def answer_or_refuse() -> None:
            try:
                await answer()
            except FarcallError as error:
                if error.retryable:
                    raise
                self.refuse(error, raw)

        if len(self._tasks) >= _IN_FLIGHT:
            await self._tasks.wait()
        self._in_background(answer_or_refuse())

    async def _read(self, raw: Any) -> wire.ClientFrame:
        try:
            return wire.CLIENT_FRAME.validate_python(raw)
        except ValidationError as error:
            if isinstance(raw, dict) and raw.get("type") == "decide":
                await self._services.backend.audit_refusal(
                    "malformed_answer", raw.get("approval_id"), self.identity.user, self.identity.session
                )
            raise BadFrame(describe(error)) from None

    async def _about_call(self, frame: wire.Result | wire.Claim | wire.Report | wire.Interrupted) -> None:
        client, call_id, claim = self.client, frame.call_id, frame.claim
        try:
            if isinstance(frame, wire.Result):
                verdict = await client.finish(call_id, claim, frame.result, frame.attachments, frame.error)
            elif isinstance(frame, wire.Claim):
                repeated = client.runs(call_id)
                reason = await client.claim(call_id, claim)
                if reason or repeated:
                    self._allowances.charge(self.payer)
                if reason:
                    self._outbox.put(
                        wire.Refused(type="refused", call_id=call_id, claim=claim, reason=reason)
                    )
                return
            elif isinstance(frame, wire.Report):
                await client.report(call_id, claim, Progress(frame.progress, frame.total, frame.message))
                return
            else:
                verdict = await client.interrupt(call_id, claim)
        except FarcallError as error:
            if not error.retryable:
                log.error("call_frame_failed", session=self.payer, call_id=call_id, cause=str(error))
                self._dismiss(error.code, str(error))  # The client resends its result after reconnecting.
            elif not isinstance(frame, wire.Report):
                self.refuse(error, {"call_id": call_id})
            return
        if verdict != "accepted":
            self._allowances.charge(self.payer)
        # Delay the ack to batch it: no caller waits for it, and each message is a call's main cost at both ends.
        ack = orjson.dumps({"type": "ack", "call_id": call_id, "verdict": verdict})
        now = monotonic()
        busy, self._acked_at = now - self._acked_at < _BUSY_ACK_DELAY, now
        within = 0 if verdict != "accepted" else _BUSY_ACK_DELAY if busy else _ACK_DELAY
        self._outbox.put_json(ack, within=within)

    async def _about_chat(self, frame: ChatRequest, raw: Any) -> None:
        require(self.identity, "chat")
        if self._chat is None:
            self._chat = ChatFrames(self._services, self.identity, self._outbox, self._in_background)
        try:
            await self._chat.handle(frame, self.client.client_id)
        except Overloaded as error:
            if isinstance(frame, wire.FollowChat):
                raise
            self.refuse(error, raw)  # Nothing was stored, so the connection need not start again.

    async def _set_context(self, context: dict[str, Any]) -> None:
        try:
            await self.client.describe(context=context)
        except InvalidRequest:
            await self.client.describe(context={})  # Policy must not go on trusting the old context.
            raise

    async def _label(self, frame: wire.AddLabel, raw: Any) -> None:
        who = self.identity
        try:
            await self._services.backend.label_as_client(
                session_of(who), frame.name, thread=frame.thread, source=frame.source, user=who.user
            )
        except Overloaded as error:
            return self.refuse(error, raw)  # Nothing was stored, so the connection need not start again.
        return self._outbox.put(wire.Done(type="done", id=frame.id))

    async def _decide(self, frame: wire.Decide) -> None:
        await self.access.require_approve(frame.approval_id)
        decision = await self.access.decide(
            frame.approval_id,
            approved=frame.approved,
            digest=frame.digest,
            reason=frame.reason,
            remember=frame.remember,
            arguments=frame.arguments,
            for_thread=frame.for_thread,
        )
        self._outbox.put(wire.Decided(type="decided", id=frame.id, decision=decision))

    async def _grants(self, frame: wire.ListThreadGrants | wire.RevokeGrant) -> None:
        who, dispatcher = self.identity, self._services.dispatcher
        require(who, "approve")
        if isinstance(frame, wire.RevokeGrant):
            decision = await dispatcher.revoke_grant(frame.approval_id, by=who.user, session=session_of(who))
            self._outbox.put(wire.Decided(type="decided", id=frame.id, decision=decision))
        else:
            grants = await dispatcher.thread_grants(session_of(who), thread=frame.thread)
            shown = [each for each in grants if each.concerns(who.user, tuple(who.roles))]
            self._outbox.put(wire.ThreadGrants(type="thread_grants", id=frame.id, grants=shown))

    async def _consents(self, frame: wire.ListConsents | wire.RevokeConsent) -> None:
        require(self.identity, "approve")
        dispatcher, user = self._services.dispatcher, self.identity.user
        if isinstance(frame, wire.RevokeConsent):
            await dispatcher.revoke_consent(user, frame.category)
        self._outbox.put(
            wire.Consents(type="consents", id=frame.id, consents=await dispatcher.consents(user))
        )
