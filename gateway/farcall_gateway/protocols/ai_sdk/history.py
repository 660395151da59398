"""A thread's stored messages as `UIMessage`s."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any

from pybase64 import b64encode
from pydantic import BaseModel, Field

from farcall import FilePart, Message, Snapshot, StopPart, TextPart, ToolPart, UnknownFile
from farcall_gateway._services import Services
from farcall_gateway.auth.identity import Identity, payer
from farcall_gateway.protocols.ai_sdk.answer import Answer, Shown
from farcall_gateway.protocols.ai_sdk.translation import Ending, Json, opens_step, ours, run_metadata, shown
from farcall_gateway.protocols.files import FRAME_BYTES, Files

RUN_HEADER = "Farcall-Run"
_INLINE_BYTES = 4 * 1024 * 1024


class UIMessagePage(BaseModel):
    messages: list[dict[str, Any]] = Field(description="`UIMessage`s, oldest first.")
    resume: dict[str, Any] | None = Field(description="If an answer is open: what to give `resumeStream`.")
    cursor: str | None = Field(description="If there are older messages: pass it back for them.")


class History:
    def __init__(self, services: Services, who: Identity, session: str, thread: str) -> None:
        self._chat = services.dispatcher.chat
        self._allowances = services.limits.allowances
        self._payer = payer(who)
        self._files = Files(services, session, thread)
        self._session = session
        self._thread = thread

    async def snapshot(self) -> Snapshot:
        [snapshot] = await self._chat.read(self._session, thread=self._thread)
        assert isinstance(snapshot, Snapshot)
        return snapshot

    async def answer(self, run_id: str, snapshot: Snapshot) -> Answer:
        messages, _ = await self._reach(snapshot.messages, snapshot.older, 100, lambda _: {run_id})
        return Answer(run_id, messages, snapshot.draft)

    async def page(self, cursor: str | None, link: Callable[[str], str]) -> UIMessagePage:
        """`link` gives a file's URL, from its id."""
        open_run = draft = None
        if cursor is None:
            snapshot = await self.snapshot()
            messages, older, draft = snapshot.messages, snapshot.older, snapshot.draft
            open_run = snapshot.runs[-1].id if snapshot.runs else None
        else:
            messages, older = await self._before(cursor, 100)
        # A run is one message, so no page may begin within it.
        messages, older = await self._reach(messages, older, 1, lambda found: {each.run_id for each in found})
        urls, runs = await self._inline(messages), dict[str, list[Message]]()
        for message in messages:
            runs.setdefault(message.run_id, []).append(message)
        converted = []
        for run_id, own in runs.items():
            converted += [_question(each, urls, link) for each in own if each.role == "user"]
            if run_id != open_run:  # The open run's answer comes from the resumed stream.
                converted.append(_answer(run_id, own, Answer(run_id, own, draft).parts.values()))
        resume = {"headers": {RUN_HEADER: open_run}} if open_run else None
        return UIMessagePage(messages=converted, resume=resume, cursor=older)

    async def _reach(
        self,
        messages: list[Message],
        older: str | None,
        limit: int,
        wanted: Callable[[list[Message]], Collection[str]],
    ) -> tuple[list[Message], str | None]:
        """Read back until the messages have the beginning of each `wanted` run."""
        while older and not {each.run_id for each in messages if each.role == "user"}.issuperset(
            wanted(messages)
        ):
            earlier, older = await self._before(older, limit)
            messages = earlier + messages
        return messages, older

    async def _before(self, cursor: str, limit: int) -> tuple[list[Message], str | None]:
        self._allowances.charge(self._payer, 1)
        page = await self._chat.messages(
            self._session, cursor, limit=limit, thread=self._thread, backward=True
        )
        return page.messages, page.cursor if page.more else None

    async def _inline(self, messages: Sequence[Message]) -> dict[str, str]:
        """Data URLs for the newest files, since an `<img>` cannot send a token."""
        urls, room = {}, _INLINE_BYTES
        for part in (part for each in reversed(messages) for part in each.parts):
            if isinstance(part, FilePart) and (cost := max(part.size, FRAME_BYTES)) <= room:
                room -= cost
                with suppress(UnknownFile):  # Its message has just been taken back.
                    file = await self._files.read(part.id)
                    kind = file.media_type.partition(";")[0].strip()
                    urls[part.id] = f"data:{kind};base64,{b64encode(file.data).decode()}"
        return urls


def _question(message: Message, urls: dict[str, str], link: Callable[[str], str]) -> Json:
    parts = []
    for part in message.parts:
        if isinstance(part, TextPart):
            parts.append({"type": "text", "text": part.text})
        elif isinstance(part, FilePart):
            file = {"type": "file", "mediaType": part.media_type, "url": urls.get(part.id) or link(part.id)}
            parts.append(file | ({"filename": part.name} if part.name else {}))
    return {"id": message.id, "role": "user", "parts": parts}


def _answer(run_id: str, messages: list[Message], parts: Iterable[Shown]) -> Json:
    converted: list[Json] = []
    step: set[str] = set()
    for part in parts:
        if not converted or opens_step(part.type, step):
            converted.append({"type": "step-start"})
            step.clear()
        step.add(part.type)
        if isinstance(part, ToolPart):
            converted.append(_call(part))
        else:
            converted.append(
                {"type": part.type, "text": part.text, "state": "done", "providerMetadata": ours(id=part.id)}
            )
    stop = next((part for each in messages for part in each.parts if isinstance(part, StopPart)), None)
    metadata = {"metadata": run_metadata(stop)} if stop else {}
    return {"id": run_id, "role": "assistant", "parts": converted, **metadata}


def _call(part: ToolPart) -> Json:
    call = {
        "type": f"tool-{part.tool}",
        "toolCallId": part.id,
        "input": shown(part.arguments),
        "providerExecuted": True,
    }
    if (ending := Ending.of(part)) is None:
        return call | {"state": "input-available", "callProviderMetadata": ours(state=part.state)}
    if ending.state == "output-denied":
        approval = {"id": part.approval.id if part.approval else part.id, "approved": False}
        return call | {"state": ending.state, "approval": approval}
    return call | {"state": ending.state, "resultProviderMetadata": ending.metadata, **ending.members}
