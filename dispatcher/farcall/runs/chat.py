"""A session's threads, from the user's side. `leases.py` is the workers' side."""

import re
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from functools import partial
from hashlib import sha256
from secrets import token_hex
from typing import Any

import orjson
from pydantic import BaseModel

from farcall.base.errors import (
    InvalidRequest,
    KeyConflict,
    Overloaded,
    StateLost,
    UnknownAgent,
    UnknownFile,
    UnknownMessage,
    UnknownRun,
    UnknownThread,
    too_much_stored,
)
from farcall.calls.request import check_text, key_digest
from farcall.model.chat_events import (
    ChatEvent,
    Message,
    MessagePage,
    Run,
    RunChanged,
    Snapshot,
    Thread,
    ThreadPage,
)
from farcall.model.tenants import split
from farcall.model.threads import chat_name, check_thread
from farcall.model.values import BadValue, canonical, freeze
from farcall.runs import lua
from farcall.runs.reading import read_draft, read_event, read_messages, read_snapshot
from farcall.sessions.watching import Watchers
from farcall.store.keys import new_run_id, stored_session
from farcall.store.store import Store
from farcall_common.tasks import wait_at_most
from farcall_common.values import Attachment

DEFAULT_AGENT = "default"

_AGENT = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_CURSOR = re.compile(r"(0|[1-9][0-9]{0,15})-(0|[1-9][0-9]{0,15})")
_THREAD_CURSOR = re.compile(r"[0-9]{1,16}")
_FEED_PAGE = 200
MOST_FILES = 20
_OPENING_CHARS = 80
_ITEMS_PER_FRAME, _JSON_BYTES_PER_FRAME, _FILE_BYTES_PER_FRAME = 8, 16_384, 65_536


class OpenCall(BaseModel):
    """A call that a run waits for."""

    call_id: str
    state: str
    client: str | None = None
    """The client that runs it, or that it is now offered to."""
    approval_id: str | None = None


def check_agent(name: str) -> str:
    if not isinstance(name, str) or not _AGENT.fullmatch(name):
        raise InvalidRequest(f"An agent's name is 1 to 64 letters, digits and _.- but got {name!r:.80}.")
    return name


def _check_cursor(cursor: str | None, form: re.Pattern[str] = _CURSOR) -> str:
    if cursor is not None and not (isinstance(cursor, str) and form.fullmatch(cursor)):
        raise InvalidRequest(f"{cursor!r:.60} is not a cursor that farcall gave.")
    return cursor or ""


def _check_limit(limit: int) -> int:
    if type(limit) is not int or not 1 <= limit <= 1000:
        raise InvalidRequest(f"`limit` must be from 1 to 1000, but got {limit!r:.60}.")
    return limit


class Chat:
    """Messages to agents, and what comes of them. It is `dispatcher.chat`. No `thread` means the default one."""

    def __init__(self, store: Store, watchers: Watchers, tenant: str | None) -> None:
        self._stored = partial(stored_session, tenant)
        self._store = store
        self._watchers = watchers

    async def send(
        self,
        session: str,
        text: str,
        *,
        user: str,
        agent: str = DEFAULT_AGENT,
        key: str | None = None,
        context: Mapping[str, Any] | None = None,
        interrupt: bool = False,
        client: str | None = None,
        thread: str | None = None,
        files: Sequence[Attachment] | None = None,
        message_id: str | None = None,
        replaces: str | None = None,
        fingerprint: str | None = None,
    ) -> str:
        """Store a message, and return the id of the run that will answer it, after those open in its thread.

        `key` makes it idempotent within the session. `context` is JSON for the agent, for this run only.
        `interrupt` first cancels the thread's open runs. The run's calls go only to the user's own clients,
        and first to `client`. `replaces` is a user's message, which is taken back with all that followed it. Its
        files stay unless `files` is given. A repeat of `key` with another `fingerprint` is a conflict.
        """
        new = self._new_message(session, thread, user, agent, client)
        contents = self._check_files(files or ())
        encoded = self._check_message(text, may_be_blank=bool(contents))
        opening = text.strip()[: 4 * _OPENING_CHARS] or (files and files[0].name) or ""
        new["opening"] = " ".join(opening.split())[:_OPENING_CHARS]
        asked: dict[str, Any] = {}
        if files is not None:
            described = [{"media_type": f.media_type, "name": f.name, "size": len(f.data)} for f in files]
            new["files"] = [{"type": "file", "id": f"f_{token_hex(13)}", **each} for each in described]
            asked["files"] = [described, [sha256(each).hexdigest() for each in contents]]
        if message_id is not None:
            asked["id"] = new["message_id"] = check_text("message_id", message_id, 128)
        if replaces is not None:
            asked["replaces"] = new["replaces"] = check_text("replaces", replaces, 128)
        if fingerprint is not None:
            asked["fingerprint"] = check_text("fingerprint", fingerprint)
        if interrupt:
            new["interrupt"] = True
        return await self._start(new, key, encoded, context, contents, asked)

    async def regenerate(
        self,
        session: str,
        message_id: str | None = None,
        *,
        user: str,
        thread: str | None = None,
        agent: str | None = None,
        key: str | None = None,
        context: Mapping[str, Any] | None = None,
        client: str | None = None,
    ) -> str:
        """Take back an answer and all that followed it, and return the id of the run that will answer again.

        `message_id` is the user's message or one of its answer's, and by default the last. So is the agent.
        """
        new = self._new_message(session, thread, user, agent, client)
        new["regenerate"] = True
        if message_id is not None:
            new["replaces"] = check_text("message_id", message_id, 128)
        return await self._start(new, key, b"", context, [], {"regenerate": message_id})

    def _new_message(
        self, session: str, thread: str | None, user: str, agent: str | None, client: str | None
    ) -> lua.NewMessage:
        run_id = new_run_id(self._partition(session))
        new = lua.NewMessage(run_id=run_id, session=self._stored(session), user=check_text("user", user))
        if name := check_thread(thread):
            new["thread"] = name
        if agent is not None:
            new["agent"] = check_agent(agent)
        if client is not None:
            new["client"] = check_text("client", client)
        return new

    async def _start(
        self,
        new: lua.NewMessage,
        key: str | None,
        text: bytes,
        context: Mapping[str, Any] | None,
        files: Sequence[bytes],
        asked: dict[str, Any],
    ) -> str:
        """`asked` is what else must be the same for a repeat of the key."""
        session, frozen, named, request = new["session"], self._check_context(context), "", ""
        partition = self._store.layout.partition(session)
        if key is not None:
            same = [new.get("agent"), new["user"], text.decode(), orjson.loads(frozen)]
            same += [new.get("thread"), asked] if asked or "thread" in new else []
            named = new["key"] = key_digest(session, key)
            request = new["request"] = sha256(canonical(same)).hexdigest()[:32]
        lost, sent = False, None
        while sent is None:
            try:
                async with self._store.turn(session, sum(map(len, files))):
                    with self._store.sending_key(
                        "sent", named, partition, f"{new['run_id']} {request}".encode()
                    ):
                        sent = await lua.send_message(self._store, new, text, frozen, files, lost=lost)
            except StateLost:  # It was sent before a loss of writes, so its run may have made calls.
                lost = True
        match sent.answer:
            case "accepted":
                if named:
                    self._store.remember("sent", named, partition, f"{sent.names[0]} {request}".encode())
                return sent.names[0]
            case "too_much_stored":
                raise too_much_stored(session, sent.names[0], int(sent.names[1]))
            case "key_conflict":
                raise KeyConflict("This key was used in this session for another message.")
            case "id_taken":
                raise KeyConflict(
                    "This thread already has a message with this id. To edit it, give `replaces`."
                )
            case "unknown_message":
                raise UnknownMessage("This thread has no such message from a user that can be taken back.")
            case "too_old":
                raise UnknownMessage("This message is too old to regenerate or edit. Send a new one.")
            case "unknown_agent":
                known = ", ".join(sorted(sent.names[1:]))
                raise UnknownAgent(f"No worker serves an agent {sent.names[0]!r}. These are served: {known}.")
            case "too_many_threads":
                raise InvalidRequest(f"A session may have {sent.names[0]} threads. Delete one first.")
        raise Overloaded(f"Session {split(session)[1]} has reached its limit of open runs.", retry_after=1)

    async def find(self, session: str, key: str) -> str | None:
        """The id of the run whose message was sent with this key, if any. It never makes one."""
        partition = self._partition(session)
        name = self._store.layout.key("sent", partition, digest=key_digest(self._stored(session), key))
        stored: bytes | None = await self._store.command(partition, "GET", name)
        return stored.split()[0].decode() if stored else None

    async def _set_context(self, session: str, run_id: str, context: Mapping[str, Any], *, user: str) -> None:
        """Replace the context of the user's own open run, from when it next wakes. Other runs are left alone."""
        names = (self._stored(session), check_text("run_id", run_id), check_text("user", user))
        await lua.set_context(self._store, *names, self._check_context(context))

    async def _open_calls(self, session: str, run_id: str) -> list[OpenCall]:
        """What a run waits for, in the model's order. Empty until its step has made all its calls."""
        calls = await lua.read_step(self._store, self._stored(session), check_text("run_id", run_id))
        return [OpenCall.model_validate_json(each) for each in calls]

    async def read_run(self, session: str, run_id: str) -> Run:
        """A run as it now is."""
        return Run.model_validate(await self._record(session, run_id))

    async def cursor_before(self, session: str, run_id: str) -> str:
        """The cursor from which `follow` gives all of a run, beginning with its user's message."""
        return (await self._record(session, run_id))["cursor"]

    async def cancel(self, session: str, run_id: str, *, by: str) -> None:
        """Stop a run and cancel its open calls. Once this returns it makes no more. Safe to repeat."""
        partition, inputs = (
            self._partition(session),
            (self._stored(session), check_text("run_id", run_id), check_text("by", by)),
        )
        answer = await lua.cancel_run(self._store, *inputs)
        if confirming := self._store.confirmations.needed(partition, asked=answer == "withdrew_approval"):
            answer = await lua.cancel_run(confirming, *inputs)
        if answer == "unknown_run":
            raise _unknown_run(run_id)

    async def wait(self, session: str, run_id: str) -> Run:
        """A run, once it has ended."""
        thread = (await self.read_run(session, run_id)).thread
        async with aclosing(self.follow(session, thread=thread)) as events:
            async for event in events:
                if isinstance(event, Snapshot) and (run := await self.read_run(session, run_id)).ended:
                    return run
                if isinstance(event, RunChanged) and event.run.id == run_id and event.run.ended:
                    return event.run
        raise AssertionError("the feed has no end")

    async def messages(
        self,
        session: str,
        cursor: str | None = None,
        *,
        limit: int = 100,
        thread: str | None = None,
        backward: bool = False,
    ) -> MessagePage:
        """The messages after `cursor`, oldest first. `backward` gives those before it, or with no cursor the newest."""
        place = (self._stored(session), check_thread(thread))
        wanted = (_check_cursor(cursor), _check_limit(limit))
        async with self._store.allowances.reading(place[0]):
            entries, more, draft = await lua.read_messages(
                self._store, *place, "before" if backward else "after", *wanted
            )
            self._charge(place[0], [draft, *(text for _, text in entries)])
        return MessagePage(
            messages=read_messages(entries[::-1] if backward else entries),
            cursor=entries[-1][0].decode() if entries else cursor,
            more=bool(more),
            draft=read_draft(draft),
        )

    async def message(self, session: str, message_id: str, *, thread: str | None = None) -> Message | None:
        """The thread's message with this id, if it has one."""
        place, wanted = (
            (self._stored(session), check_thread(thread)),
            check_text("message_id", message_id, 128),
        )
        async with self._store.allowances.reading(place[0]):
            page = await lua.read_messages(self._store, *place, "one", wanted, 1)
            self._charge(place[0], [text for _, text in page.entries])
        return next(iter(read_messages(page.entries)), None)

    async def file(self, session: str, file_id: str, *, thread: str | None = None) -> Attachment:
        """The contents of a file part."""
        store, partition = self._store, self._partition(session)
        chat, wanted = chat_name(self._stored(session), check_thread(thread)), check_text("file_id", file_id)
        files, parts = (store.layout.key(each, partition, chat=chat) for each in ("files", "parts"))
        async with store.allowances.reading(stored := self._stored(session)):
            described = orjson.loads(await store.command(partition, "HGET", parts, f"p:{wanted}") or b"{}")
            async with store.turn(stored, size := described.get("size", 0)):
                data = await store.command(partition, "HGET", files, wanted)
            store.allowances.charge(stored, max(1, size // _FILE_BYTES_PER_FRAME))
        if data is None or not described:
            raise UnknownFile(f"This thread has no file {file_id!r:.60}.")
        return Attachment(data, described["media_type"], described["name"])

    async def read(
        self, session: str, cursor: str | None = None, *, thread: str | None = None
    ) -> list[ChatEvent]:
        """The feed's next events, if any. With no cursor, or one that is too old, a `Snapshot`."""
        # Cursor markers are dropped below. They are at most half of the entries, so reading double fills a page.
        place = (self._stored(session), check_thread(thread))
        async with self._store.allowances.reading(place[0]):
            reply = await lua.read_feed(self._store, *place, _check_cursor(cursor), 2 * _FEED_PAGE)
            if isinstance(reply, lua.StoredSnapshot):
                self._charge(place[0], [reply.draft, *(text for _, text in reply.newest)])
                return [read_snapshot(reply)]
            self._charge(place[0], [event for _, event in reply])
        return [read_event(entry_id, event) for entry_id, event in reply if event][:_FEED_PAGE]

    async def follow(
        self, session: str, cursor: str | None = None, *, thread: str | None = None
    ) -> AsyncGenerator[ChatEvent]:
        """Each event after the cursor, in order and once, for ever. Close it with `contextlib.aclosing`."""
        async with self._watchers.watch(self._stored(session), check_thread(thread)) as changed:
            while True:
                changed.clear()
                events = await self.read(session, cursor, thread=thread)
                for event in events:
                    cursor = event.cursor
                    yield event
                if not events:
                    await wait_at_most(changed, self._store.settings.recheck_interval)

    async def threads(self, session: str, cursor: str | None = None, *, limit: int = 100) -> ThreadPage:
        """The session's threads, the one with the latest message first."""
        before = _check_cursor(cursor, _THREAD_CURSOR)
        async with self._store.allowances.reading(stored := self._stored(session)):
            page = await lua.read_threads(self._store, stored, before, _check_limit(limit))
            self._charge(stored, page.threads)
        threads = [Thread.model_validate_json(each) for each in page.threads]
        return ThreadPage(threads=threads, cursor=page.cursor.decode() or None, more=bool(page.more))

    async def rename(self, session: str, thread: str, title: str) -> None:
        """Set a thread's title. An empty one brings back the start of its first message."""
        if not isinstance(title, str) or len(title) > 256 or re.search(r"[\x00-\x1f\ud800-\udfff]", title):
            raise InvalidRequest(f"A title is one line of up to 256 characters, but got {title!r:.60}.")
        if not await lua.set_title(self._store, self._stored(session), check_thread(thread), title):
            raise UnknownThread(f"This session has no thread {thread!r:.60}, or it is past retention.")

    async def delete(self, session: str, thread: str, *, by: str) -> None:
        """Cancel a thread's runs, and remove its messages, history, files and runs' labels. Safe to repeat."""
        stored, name, partition = self._stored(session), check_thread(thread), self._partition(session)
        deleted_ms = await lua.delete_thread(self._store, stored, name, check_text("by", by))
        self._store.remember("deleted", chat_name(stored, name), partition, deleted_ms)
        # It may have withdrawn an approval, which must not come back after a restart.
        if confirming := self._store.confirmations.needed(partition, asked=True):
            await lua.delete_thread(confirming, stored, name, by, deleted_ms)

    def _charge(self, stored: str, read: Sequence[bytes]) -> None:
        """A small request can ask for a large page. A small page is free, as a streamed answer's are."""
        if frames := len(read) // _ITEMS_PER_FRAME + sum(map(len, read)) // _JSON_BYTES_PER_FRAME:
            self._store.allowances.charge(stored, frames)

    def _partition(self, session: str) -> int:
        return self._store.layout.partition(self._stored(session))

    async def _record(self, session: str, run_id: str) -> dict[str, str]:
        partition = self._partition(session)
        key = self._store.layout.key("run", partition, run_id=check_text("run_id", run_id))
        fields = [each.decode() for each in await self._store.command(partition, "HGETALL", key)]
        record = dict(zip(fields[::2], fields[1::2], strict=True))
        if record.get("session") != self._stored(session):
            raise _unknown_run(run_id)
        return record

    def _check_files(self, files: Sequence[Attachment]) -> list[bytes]:
        if len(files) > MOST_FILES or not all(isinstance(each, Attachment) for each in files):
            raise InvalidRequest(f"`files` must be a list of up to {MOST_FILES} attachments.")
        size, limit = sum(len(each.data) for each in files), self._store.settings.result_bytes
        if size > limit:
            raise InvalidRequest(f"A message's files may have {limit} bytes, but these have {size}.")
        for each in files:
            if each.name and re.search(r"[\x00-\x1f\ud800-\udfff]", each.name):
                raise InvalidRequest(f"The file's name {each.name!r:.60} is not plain text.")
        return [bytes(each.data) for each in files]

    def _check_message(self, text: str, *, may_be_blank: bool) -> bytes:
        if not isinstance(text, str) or not (may_be_blank or text.strip()):
            raise InvalidRequest("A message needs some text, or a file.")
        try:
            encoded = text.encode()
        except UnicodeEncodeError:
            raise InvalidRequest("The message has a lone surrogate, which is not text.") from None
        if len(encoded) > (limit := self._store.settings.chat_bytes):
            raise InvalidRequest(f"A message may have {limit} bytes, but this has {len(encoded)}.")
        return encoded

    def _check_context(self, context: Mapping[str, Any] | None) -> bytes:
        limits = self._store.settings
        try:
            return freeze(context, max_bytes=limits.chat_bytes, max_depth=limits.depth)[1]
        except BadValue as problem:
            raise InvalidRequest(f"The context cannot be accepted. {problem}") from None


def _unknown_run(run_id: str) -> UnknownRun:
    return UnknownRun(f"This session has no run {run_id!r:.60}, or it is past retention.")
