"""A thread's stored messages as AG-UI's, for a front end that has none."""

from collections.abc import Iterator

import orjson
from ag_ui.core import (
    AssistantMessage,
    DataSource,
    FileSource,
    FunctionCall,
    Message,
    ReasoningMessage,
    TextPart,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from pybase64 import b64encode

import farcall
from farcall import FilePart, Part, ReasoningPart, Snapshot, StopPart, ToolPart, UnknownFile
from farcall_gateway._services import Services
from farcall_gateway.auth.identity import Identity
from farcall_gateway.protocols.ag_ui import activities, translation
from farcall_gateway.protocols.ag_ui.translation import CallName
from farcall_gateway.protocols.files import Files

# A front end sends its history back in each request, so it must fit in a body. A page has about 2 MiB at most.
_OLDER_PAGES = 2


async def restore(
    services: Services, session: str, thread: str, who: Identity, now: Snapshot
) -> list[Message]:
    chat, stored, cursor = services.dispatcher.chat, now.messages, now.older
    for _ in range(_OLDER_PAGES):
        if cursor:
            page = await chat.messages(session, cursor, limit=1000, thread=thread, backward=True)
            stored, cursor = page.messages + stored, page.cursor if page.more else None

    contents = await _newest_files(Files(services, session, thread), stored, services.settings.result_bytes)
    messages: list[Message] = []
    for each in stored:
        if each.role == "user":
            messages.append(_said(each, contents))
        messages += _answered(
            each.id, each.run_id, each.parts if each.role == "assistant" else _stops(each), who.user
        )
    if now.draft:
        messages += _answered(now.draft.message_id, now.draft.run_id, now.draft.parts, who.user)
    return messages


async def _newest_files(files: Files, stored: list[farcall.Message], room: int) -> dict[str, str]:
    """In base64, by id: as many as one message may have."""
    parts = [part for each in stored for part in each.parts if isinstance(part, FilePart)]
    contents = {}
    for part in reversed(parts[-100:]):
        if (room := room - part.size) < 0:
            break
        try:
            file = await files.read(part.id)
        except UnknownFile:  # Its message was taken back just now.
            continue
        contents[part.id] = b64encode(file.data).decode()
    return contents


def _said(message: farcall.Message, contents: dict[str, str]) -> UserMessage:
    files = [
        translation.media(
            part,
            DataSource(value=contents[part.id], mime_type=part.media_type)
            if part.id in contents
            else FileSource(value=part.id, provider=translation.PROVIDER, mime_type=part.media_type),
        )
        for part in message.parts
        if isinstance(part, FilePart)
    ]
    text = [TextPart(text=message.text)] if message.text else []
    return UserMessage(id=message.id, content=[*text, *files] if files else message.text)


def _stops(message: farcall.Message) -> list[Part]:
    return [part for part in message.parts if isinstance(part, StopPart)]


def _answered(message_id: str, run_id: str, parts: list[Part], user: str) -> Iterator[Message]:
    for part in parts:
        match part:
            case farcall.TextPart():
                yield AssistantMessage(id=message_id, content=part.text)
            case ReasoningPart():
                yield ReasoningMessage(id=part.id, content=part.text)
            case StopPart():
                yield activities.of_stop(part)
            case ToolPart():
                call = _with_result(part, run_id)
                if activity := activities.of_call(part, user, sent=bool(call)):
                    yield activity
                yield from call


def _with_result(part: ToolPart, run_id: str) -> list[Message]:
    """A front end runs a call that has no result, and takes any result to mean that the call ran."""
    outcome = part.outcome
    if not outcome or outcome.status not in ("succeeded", "failed"):
        return []
    if part.arguments is None or outcome.omitted or part.reused:
        return []
    name = str(CallName(part.id, run_id)) if part.call_id else part.id
    call = ToolCall(
        id=name, function=FunctionCall(name=part.tool, arguments=orjson.dumps(part.arguments).decode())
    )
    result = ToolMessage(id=translation.restored_id(name), tool_call_id=name, content="")
    if outcome.status == "failed":
        result.error = outcome.message or outcome.reason
        result.content = f"Error: {result.error}"
    else:
        result.content = (
            outcome.result if isinstance(outcome.result, str) else orjson.dumps(outcome.result).decode()
        )
    return [AssistantMessage(id=f"call-{part.id}", tool_calls=[call]), result]
