"""One connection's chat: its requests, and its place in each thread that it follows."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

import orjson
from pybase64 import b64encode_as_string

from farcall import Chat, ChatEvent, InvalidRequest
from farcall.backend.clients import wire
from farcall_gateway._services import Services
from farcall_gateway.auth.identity import Identity
from farcall_gateway.connection.outbox import Outbox

Spawn = Callable[[Coroutine[Any, Any, None]], object]
ChatChange = wire.SendMessage | wire.Regenerate | wire.CancelRun | wire.RenameThread | wire.DeleteThread
ChatPage = wire.ListMessages | wire.ListThreads | wire.ReadFile
ChatRequest = ChatChange | ChatPage | wire.FollowChat | wire.UnfollowChat | wire.ReadRun

_MOST_FOLLOWED = 256


class _Feed:
    """One followed thread."""

    def __init__(self, chat: Chat, session: str, thread: str, outbox: Outbox, spawn: Spawn) -> None:
        self.cursor: str | None = None
        self.followed = True
        self._chat = chat
        self._session = session
        self._thread = thread
        self._outbox = outbox
        self._spawn = spawn
        self._behind = False
        self._reading = False
        self._turn = asyncio.Lock()

    def changed(self) -> None:
        self._behind = True
        if not self._reading:
            self._reading = True
            self._spawn(self._catch_up())

    def send(self, events: list[ChatEvent]) -> None:
        if events and self.followed:
            self.cursor = events[-1].cursor
            self._outbox.put(wire.ChatEvents(type="chat", thread=self._thread, events=events))

    async def send_next(self) -> bool:
        """True if more may be waiting."""
        async with self._turn:
            events = await self._chat.read(self._session, self.cursor, thread=self._thread)
            self.send(events)
        return bool(events) and self.followed

    async def _catch_up(self) -> None:
        try:
            while self._behind:
                self._behind = False
                self._behind = await self.send_next() or self._behind
                await self._outbox.flushed()  # A slow reader's backlog stays in Redis.
        finally:
            self._reading = False


class ChatFrames:
    def __init__(self, services: Services, identity: Identity, outbox: Outbox, spawn: Spawn) -> None:
        assert identity.session is not None
        self._chat = services.dispatcher.chat
        self._file_bytes = services.dispatcher.settings.result_bytes
        self._allowances = services.limits.allowances
        self._session = identity.session
        self._user = identity.user
        self._outbox = outbox
        self._spawn = spawn
        self._feeds: dict[str, _Feed] = {}
        self._paging = asyncio.Lock()
        self._watching_list = False

    async def handle(self, frame: ChatRequest, client_id: str) -> None:
        chat, session, put = self._chat, self._session, self._outbox.put
        match frame:
            case wire.FollowChat():
                await self._follow(frame)
            case wire.UnfollowChat():
                if feed := self._feeds.pop(frame.thread, None):
                    feed.followed = False
                put(wire.Done(type="done", id=frame.id))
            case wire.ListMessages() | wire.ListThreads() | wire.ReadFile():
                # One at a time: a gallery's files would overflow the outbox, on every new connection too.
                async with self._paging:
                    await self._outbox.flushed()
                    if isinstance(frame, wire.ReadFile):
                        await self._send_file(frame)
                    else:
                        put(await self._page(frame))
            case wire.RenameThread():
                await chat.rename(session, frame.thread, frame.title)
                put(wire.Done(type="done", id=frame.id))
            case wire.DeleteThread():
                await chat.delete(session, frame.thread, by=self._user)
                await self._flush(frame.thread)
                put(wire.Done(type="done", id=frame.id))
            case _:
                run = await chat.read_run(session, await self._run_id(frame, client_id))
                await self._flush(run.thread)
                put(wire.RunStatus(type="run", id=frame.id, run=run))

    def changed(self, thread: str | None = None) -> None:
        """With no thread, any may have changed."""
        for feed in self._feeds.values() if thread is None else filter(None, [self._feeds.get(thread)]):
            feed.changed()

    def list_changed(self) -> None:
        if self._watching_list:
            self._watching_list = False
            self._outbox.put(wire.ThreadsChanged(type="threads_changed"))

    async def _send_file(self, frame: wire.ReadFile) -> None:
        file = await self._chat.file(self._session, frame.file_id, thread=frame.thread)
        described = wire.WireAttachment(media_type=file.media_type, name=file.name, data="")
        answer = wire.FileContents(type="file", id=frame.id, file=described).model_dump()
        answer["file"]["data"] = b64encode_as_string(file.data)
        encoded = orjson.dumps(answer)  # For a long string, pydantic takes three times as long.
        await self._allowances.gap(len(encoded))
        self._outbox.put_json(encoded)

    async def _page(self, frame: wire.ListMessages | wire.ListThreads) -> wire.Messages | wire.Threads:
        chat, session = self._chat, self._session
        match frame:
            case wire.ListMessages():
                page = await chat.messages(
                    session, frame.cursor, limit=frame.limit, thread=frame.thread, backward=True
                )
                return wire.Messages(type="messages", id=frame.id, page=page)
            case wire.ListThreads():
                self._watching_list |= frame.watch  # Before the read, so that no change falls between them.
                threads = await chat.threads(session, frame.cursor, limit=frame.limit)
                return wire.Threads(type="threads", id=frame.id, page=threads)

    async def _run_id(
        self, frame: wire.SendMessage | wire.Regenerate | wire.ReadRun | wire.CancelRun, client_id: str
    ) -> str:
        chat, session = self._chat, self._session
        if isinstance(frame, wire.CancelRun):
            await chat.cancel(session, frame.run_id, by=self._user)
        if isinstance(frame, wire.ReadRun | wire.CancelRun):
            return frame.run_id
        options: dict[str, Any] = {
            "user": self._user,
            "client": client_id,
            "thread": frame.thread,
            "agent": frame.agent,
        }
        options |= {"key": frame.key, "context": frame.context, "message_id": frame.message_id}
        if isinstance(frame, wire.Regenerate):
            return await chat.regenerate(session, **options)
        files = None if frame.files is None else [each.decoded() for each in frame.files]
        return await chat.send(
            session, frame.text, interrupt=frame.interrupt, files=files, replaces=frame.replaces, **options
        )

    async def _follow(self, frame: wire.FollowChat) -> None:
        following = wire.Following(type="following", id=frame.id, file_bytes=self._file_bytes)
        if frame.thread in self._feeds:
            return self._outbox.put(following)
        if len(self._feeds) >= _MOST_FOLLOWED:
            raise InvalidRequest(
                f"A connection may follow {_MOST_FOLLOWED} threads. Stop following one first."
            )
        first = await self._chat.read(self._session, frame.cursor, thread=frame.thread)
        self._outbox.put(following)
        feed = self._feeds[frame.thread] = _Feed(
            self._chat, self._session, frame.thread, self._outbox, self._spawn
        )
        feed.cursor = frame.cursor
        feed.send(first)
        return feed.changed()  # Any notification that came during that read was ignored.

    async def _flush(self, thread: str) -> None:
        while thread in self._feeds and await self._feeds[thread].send_next():
            pass
