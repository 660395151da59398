"""One connection's chat: its requests, and its place in the session's feed."""

from collections.abc import Callable, Coroutine
from typing import Any

from farcall import Chat
from farcall import _wire as wire
from farcall_gateway._auth import Identity
from farcall_gateway._outbox import Outbox

ChatRequest = wire.FollowChat | wire.SendMessage | wire.ReadRun | wire.CancelRun


class ChatFrames:
    def __init__(
        self,
        chat: Chat,
        identity: Identity,
        outbox: Outbox,
        spawn: Callable[[Coroutine[Any, Any, None]], object],
    ) -> None:
        assert identity.session is not None
        self._chat = chat
        self._session = identity.session
        self._user = identity.user
        self._outbox = outbox
        self._spawn = spawn
        self._cursor: str | None = None
        self._behind = False
        self._reading = False

    async def handle(self, frame: ChatRequest) -> None:
        chat, session = self._chat, self._session
        if isinstance(frame, wire.FollowChat):
            if self._cursor is None:
                await self._send_next(frame.after)
                self.changed()  # It heard no doorbell during that read.
            return
        if isinstance(frame, wire.SendMessage):
            run_id = await chat.send(
                session,
                frame.text,
                user=self._user,
                agent=frame.agent,
                key=frame.key,
                context=frame.context,
                interrupt=frame.interrupt,
            )
        else:
            run_id = frame.run_id
        if isinstance(frame, wire.CancelRun):
            await chat.cancel(session, run_id, by=self._user)
        self._outbox.put(wire.RunStatus(type="run", id=frame.id, run=await chat.run(session, run_id)))

    def changed(self) -> None:
        if self._cursor is not None:
            self._behind = True
            if not self._reading:
                self._reading = True
                self._spawn(self._catch_up())

    async def _catch_up(self) -> None:
        try:
            while self._behind:
                self._behind = False
                if await self._send_next(self._cursor):
                    self._behind = True
                    await self._outbox.flushed()  # A slow reader's backlog stays in Redis.
        finally:
            self._reading = False

    async def _send_next(self, after: str | None) -> bool:
        events = await self._chat.read(self._session, after)
        self._cursor = events[-1].cursor if events else after
        if events:
            self._outbox.put(wire.ChatEvents(type="chat", events=events))
        return bool(events)
