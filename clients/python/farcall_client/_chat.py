"""The session's threads: sends messages, and keeps a copy of each followed thread current across reconnections."""

import secrets
from base64 import b64decode, b64encode
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import orjson
from pydantic import BaseModel, ConfigDict

from farcall_client._callbacks import Hook, Hooks
from farcall_client._channel import Channel, Frame
from farcall_client._errors import ClientError
from farcall_client._requests import Requests
from farcall_common.values import Attachment, encode

F = TypeVar("F", bound=Callable[..., Any])

_KEPT_MESSAGES = 1000


class Message(BaseModel):
    """What the user or the agent said."""

    model_config = ConfigDict(frozen=True)

    id: str
    role: str
    """`user` or `assistant`."""
    text: str
    run_id: str
    partial: bool = False
    """The model is still writing it, or its run ended first."""
    parts: list[dict[str, Any]] = []
    """Each has a `type` and an `id`. Ignore a type that you do not know."""


class Run(BaseModel):
    """An agent's answer to one message."""

    model_config = ConfigDict(frozen=True)

    id: str
    thread: str = ""
    agent: str
    state: str
    """`queued`, `running` or `parked`; then `completed`, `failed` or `cancelled`."""
    reason: str = ""
    """Empty until it has ended."""
    message: str = ""
    input_tokens: int = 0
    output_tokens: int = 0


class Thread(BaseModel):
    """One conversation in the session."""

    model_config = ConfigDict(frozen=True)

    id: str
    """Empty for the default thread."""
    title: str
    created_ms: int
    updated_ms: int
    run: Run | None = None


class Chat:
    """One thread. `client.chat` is the default one. It needs the scope `chat`, and once used it stays current."""

    def __init__(
        self,
        channel: Channel,
        requests: Requests,
        hooks: Hooks,
        thread_id: str = "",
        followed: dict[str, "Chat"] | None = None,
        known: "WeakValueDictionary[str, Chat] | None" = None,
    ) -> None:
        self.thread_id = thread_id
        self._channel = channel
        self._requests = requests
        self._hooks = hooks
        self._followed = {} if followed is None else followed
        self._known = WeakValueDictionary[str, Chat]() if known is None else known
        self._known[thread_id] = self
        self._listeners: list[Hook] = []
        self._messages: dict[str, Message] = {}
        self._open: dict[str, Run] = {}
        self._cursor: str | None = None
        self._older: str | None = None
        self._request: int | None = None
        self._refusal: tuple[str, str] | None = None

    def thread(self, name: str) -> "Chat":
        """The session's thread of this name. It exists from its first message."""
        if not isinstance(name, str):
            raise TypeError(f"A thread's name must be text, not {type(name).__name__}.")
        return self._known.get(name) or Chat(
            self._channel, self._requests, self._hooks, name, self._followed, self._known
        )

    async def threads(self) -> list[Thread]:
        """The session's threads, the one with the latest message first."""
        threads: list[Thread] = []
        page: Frame = {"cursor": None, "more": True}
        while page["more"]:
            page = (
                await self._requests.ask({"type": "list_threads", "cursor": page["cursor"], "limit": 1000})
            )["page"]
            threads += map(Thread.model_validate, page["threads"])
        return threads

    @property
    def messages(self) -> list[Message]:
        """The latest messages, oldest first, with the one that is being written."""
        return list(self._messages.values())

    @property
    def runs(self) -> list[Run]:
        """The thread's open runs, in the order that they run."""
        return list(self._open.values())

    def on_event(self, hook: F) -> F:
        """Call `hook(event)` with each event of the feed, as a dict, once `messages` and `runs` show it."""
        self._listeners.append(hook)
        self._want()
        return hook

    async def follow(self) -> None:
        """Return once `messages` and `runs` have been loaded."""
        self._want()
        await self._until(lambda: self._cursor is not None)

    async def unfollow(self) -> None:
        """Stop keeping this thread current, until it is next used."""
        if self._followed.pop(self.thread_id, None):
            self._cursor = self._request = None
            self._channel.notify()
            # Never resent: that could undo a later `follow`, and a new connection follows nothing.
            self._channel.send(
                {"type": "unfollow_chat", "id": next(self._channel.ids), "thread": self.thread_id}
            )

    async def load_older(self) -> bool:
        """Put the next page of older messages before `messages`. False if there were none."""
        await self.follow()
        if (cursor := self._older) is None:
            return False
        page = (await self._about_thread("list_messages", cursor=cursor))["page"]
        if self._older == cursor:  # Otherwise a snapshot, or another load, has come meanwhile.
            self._older = page["cursor"] if page["more"] else None
            self._messages = {
                each["id"]: Message.model_validate(each) for each in page["messages"]
            } | self._messages
        return True

    async def file(self, file_id: str) -> Attachment:
        """The contents of a file part."""
        file = (await self._about_thread("read_file", file_id=file_id))["file"]
        return Attachment(b64decode(file["data"]), file["media_type"], file["name"])

    async def rename(self, title: str) -> None:
        await self._about_thread("rename_thread", title=title)

    async def delete(self) -> None:
        """Cancel the thread's runs, remove all that it holds, and stop following it."""
        await self._about_thread("delete_thread")
        await self.unfollow()

    async def send(
        self,
        text: str,
        *,
        agent: str = "default",
        key: str | None = None,
        context: Mapping[str, Any] | None = None,
        interrupt: bool = False,
        files: Sequence[Attachment] | None = None,
        message_id: str | None = None,
        replaces: str | None = None,
    ) -> Run:
        """Start a run, once, however often the connection breaks. `interrupt` first cancels the open ones.

        `replaces` is a user's message, which is taken back with all that followed it.
        """
        frame: Frame = {"type": "send_message", "text": text, "agent": agent, "context": context}
        frame |= {"interrupt": interrupt, "message_id": message_id, "replaces": replaces}
        if files is not None:
            frame["files"] = [
                {"media_type": each.media_type, "name": each.name, "data": b64encode(each.data).decode()}
                for each in files
            ]
        return await self._start(frame, key)

    async def regenerate(
        self,
        message_id: str | None = None,
        *,
        agent: str | None = None,
        key: str | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> Run:
        """Take back the last answer, or the one of this message and all after it, and have it answered again."""
        return await self._start(
            {"type": "regenerate", "message_id": message_id, "agent": agent, "context": context}, key
        )

    async def ask(self, text: str, **options: Any) -> str:
        """Send a message, as `send` does, and return the agent's last answer. Raises unless the run completes."""
        run = _completed(await self.wait(await self.send(text, **options)))
        said = self._said(run.id)
        return said[-1].text if said else ""

    async def stream(self, run: Run | str) -> AsyncIterator[str]:
        """The run's text as it comes, with a blank line between messages. Raises unless the run completes.

        Yielded text cannot be taken back, so a message that the model restarts comes as a new one.
        """
        run_id, given = _id(run), dict[str, int]()
        chat = await self._caught_up_with(run_id)
        while True:
            cursor, ended = chat._cursor, run_id not in chat._open
            for message in chat._said(run_id):
                if new := message.text[given.get(message.id, 0) :]:
                    gap = "\n\n" if given and message.id not in given else ""
                    given[message.id] = len(message.text)
                    yield gap + new
            if ended:
                _completed(await self._ask({"type": "read_run", "run_id": run_id}))
                return
            await chat._moved_from(cursor)

    async def wait(self, run: Run | str) -> Run:
        """The run, once it has ended and its thread's `messages` has all that it said."""
        run_id = _id(run)
        chat = await self._caught_up_with(run_id)
        await chat._until(lambda: run_id not in chat._open)
        return await self._ask({"type": "read_run", "run_id": run_id})

    async def cancel(self, run: Run | str) -> Run:
        """Stop a run, and cancel its open calls."""
        return await self._ask({"type": "cancel_run", "run_id": _id(run)})

    async def _start(self, frame: Frame, key: str | None) -> Run:
        encoded = encode(
            frame | {"thread": self.thread_id, "key": secrets.token_hex(16) if key is None else key}
        )
        await self.follow()
        # An oversized frame would be resent, and close every new connection.
        if len(encoded) + 64 > self._channel.limits.message_bytes:
            raise ClientError("invalid_request", "The message is too large.")
        return await self._ask(orjson.loads(encoded))

    async def _caught_up_with(self, run_id: str) -> "Chat":
        """The run's thread. The gateway sends a followed thread's feed up to now before it answers."""
        await self.follow()
        chat = self.thread((await self._ask({"type": "read_run", "run_id": run_id})).thread)
        return chat if chat is self else await chat._caught_up_with(run_id)

    async def _moved_from(self, cursor: str | None) -> None:
        await self._until(lambda: self._cursor not in (cursor, None))

    async def _until(self, condition: Callable[[], object]) -> None:
        await self._channel.until(
            lambda: condition() or self._refusal or self.thread_id not in self._followed
        )
        if self._refusal:
            raise ClientError(*self._refusal)
        if not condition():
            raise ClientError("closed", "The thread is no longer followed.")

    async def _about_thread(self, kind: str, **fields: object) -> Frame:
        return await self._requests.ask({"type": kind, "thread": self.thread_id, **fields})

    async def _ask(self, frame: Frame) -> Run:
        return Run.model_validate((await self._requests.ask(frame))["run"])

    def _said(self, run_id: str) -> list[Message]:
        said = (each for each in self._messages.values() if each.run_id == run_id)
        return [each for each in said if each.role == "assistant" and each.text]

    def _want(self) -> None:
        if self.thread_id not in self._followed:
            self._followed[self.thread_id] = self
            self._refusal = None
            self._channel.on_loop(self._subscribe)

    def _subscribe(self) -> None:
        if self.thread_id in self._followed:
            self._request = next(self._channel.ids)
            frame = {
                "type": "follow_chat",
                "id": self._request,
                "thread": self.thread_id,
                "cursor": self._cursor,
            }
            self._channel.send(frame)

    # The client calls these on the default thread's `Chat`, which acts for every followed thread.

    def _on_welcome(self) -> None:
        for chat in list(self._followed.values()):
            chat._refusal = None
            chat._subscribe()

    def _on_error(self, frame: Frame) -> None:
        for chat in [each for each in self._followed.values() if each._request == frame["id"]]:
            if frame["retryable"]:
                self._channel.retry(frame, chat._subscribe)
                continue
            chat._refusal = frame["code"], frame["message"]
            if frame["code"] != "forbidden":  # A later connection's token may have the scope.
                del self._followed[chat.thread_id]
            self._channel.notify()

    def _on_events(self, frame: Frame) -> None:
        if chat := self._followed.get(frame.get("thread", "")):
            chat._take(frame["events"])

    def _take(self, events: list[Frame]) -> None:
        for event in events:
            # Any other event is from before an `unfollow`.
            if self._cursor is not None or event["type"] == "snapshot":
                self._apply(event)
                self._cursor = event["cursor"]
                self._hooks.fire(self._listeners, event)
        while len(self._messages) > _KEPT_MESSAGES:
            del self._messages[next(iter(self._messages))]
        self._channel.notify()

    def _apply(self, event: Frame) -> None:
        match event["type"]:
            case "snapshot":
                self._messages = {each["id"]: Message.model_validate(each) for each in event["messages"]}
                self._open = {each["id"]: Run.model_validate(each) for each in event["runs"]}
                self._older = event.get("older")
                if draft := event["draft"]:
                    self._messages[draft["message_id"]] = Message.model_validate(
                        draft | {"id": draft["message_id"], "role": "assistant", "partial": True}
                    )
            case "message":
                self._messages.pop(event["message"]["id"], None)  # so that the order is the stored one
                self._messages[event["message"]["id"]] = Message.model_validate(event["message"])
            case "text":
                self._set_part(event, {"type": "text", "id": event["message_id"]}, event["text"])
            case "reasoning":
                self._set_part(event, {"type": "reasoning", "id": event["part_id"]}, event["delta"])
            case "part" if event["message_id"] in self._messages or event["run_id"] in self._open:
                self._set_part(event, event["part"])
            case "discard":
                self._messages.pop(event["message_id"], None)
            case "run" if event["run"].get("reason"):
                self._open.pop(event["run"]["id"], None)
            case "run":
                self._open[event["run"]["id"]] = Run.model_validate(event["run"])

    def _set_part(self, event: Frame, part: Frame, more_text: str | None = None) -> None:
        message = self._messages.get(event["message_id"]) or Message(
            id=event["message_id"], role="assistant", text="", run_id=event["run_id"], partial=True
        )
        parts = {each["id"]: each for each in message.parts}
        if more_text is not None:
            part["text"] = parts.get(part["id"], {}).get("text", "") + more_text
        parts[part["id"]] = part
        text = message.text + event["text"] if event["type"] == "text" else message.text
        self._messages[message.id] = message.model_copy(update={"text": text, "parts": list(parts.values())})


def _id(run: Run | str) -> str:
    return run if isinstance(run, str) else run.id


def _completed(run: Run) -> Run:
    if run.state != "completed":
        raise ClientError(run.reason, run.message or "The run was cancelled.")
    return run
