"""HTTP routes for a session's threads, their messages and files, and their runs."""

from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field, WithJsonSchema

from farcall import MessagePage, Run, ThreadPage
from farcall.backend.clients import WireAttachment
from farcall.backend.support import most_values
from farcall.backend.work import DEFAULT_AGENT
from farcall_gateway.auth.identity import require
from farcall_gateway.http.errors import ERRORS
from farcall_gateway.http.requests import Shared, StrictBody, Who, read_model, takes

router = APIRouter(prefix="/v1/sessions/{session}", tags=["chat"], responses=ERRORS)

# A sender chooses a file's bytes and its type, so a browser must never run it as a page of this origin.
_INERT = {
    "x-content-type-options": "nosniff",
    "content-security-policy": "sandbox",
    "cache-control": "no-store",
}
_File = Annotated[WireAttachment, WithJsonSchema(WireAttachment.model_json_schema())]


class NewMessage(StrictBody):
    text: str
    agent: str = DEFAULT_AGENT
    key: str | None = Field(default=None, description="Makes it safe to repeat. Or send `Idempotency-Key`.")
    context: dict[str, Any] | None = Field(default=None, description="For the agent, in this run only.")
    interrupt: bool = Field(default=False, description="First cancel the thread's open runs.")
    client: str | None = Field(default=None, description="The user's client that gets the run's calls first.")
    thread: str | None = None
    files: list[_File] | None = Field(default=None, max_length=64)
    message_id: str | None = Field(default=None, description="The sender's own id for the message.")
    replaces: str | None = Field(
        default=None, description="A user's message to take back, with all after it."
    )


class Regeneration(StrictBody):
    thread: str | None = None
    message_id: str | None = Field(default=None, description="A message of that turn. By default the last.")
    agent: str | None = Field(default=None, description="By default, the one that answered.")
    key: str | None = None
    context: dict[str, Any] | None = None
    client: str | None = None


class Title(StrictBody):
    title: str


class Sent(BaseModel):
    run_id: str


def _body_bytes(services: Shared) -> int:
    """Room for a text and a context of the largest size, all in escapes."""
    return 12 * services.settings.chat_bytes + 64 * 1024


@router.post("/messages", status_code=202, openapi_extra=takes(NewMessage))
async def send_message(session: str, who: Who, services: Shared, request: Request) -> Sent:
    """Start a run. It waits its turn behind the thread's open runs."""
    require(who, "chat", session)
    limit = _body_bytes(services)
    new = await read_model(
        request, NewMessage, limit + services.settings.result_bytes * 4 // 3, most_values(limit)
    )
    run_id = await services.dispatcher.chat.send(
        session,
        new.text,
        user=who.user,
        agent=new.agent,
        key=request.headers.get("idempotency-key") if new.key is None else new.key,
        context=new.context,
        interrupt=new.interrupt,
        client=new.client,
        thread=new.thread,
        files=None if new.files is None else [each.decoded() for each in new.files],
        message_id=new.message_id,
        replaces=new.replaces,
    )
    return Sent(run_id=run_id)


@router.post("/regenerate", status_code=202, openapi_extra=takes(Regeneration))
async def regenerate(session: str, who: Who, services: Shared, request: Request) -> Sent:
    """Take back an answer and all after it, and start a run that answers again."""
    require(who, "chat", session)
    asked = await read_model(request, Regeneration, _body_bytes(services))
    if asked.key is None:
        asked.key = request.headers.get("idempotency-key")
    return Sent(run_id=await services.dispatcher.chat.regenerate(session, user=who.user, **dict(asked)))


@router.get("/messages")
async def list_messages(
    session: str,
    who: Who,
    services: Shared,
    cursor: str | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    thread: str | None = None,
    backward: bool = False,
) -> MessagePage:
    require(who, "chat", session)
    return await services.dispatcher.chat.messages(
        session, cursor, limit=limit, thread=thread, backward=backward
    )


@router.get("/files/{file_id}", response_class=Response, responses={200: {"content": {"*/*": {}}}})
async def read_file(
    session: str, file_id: str, who: Who, services: Shared, thread: str | None = None
) -> Response:
    require(who, "chat", session)
    file = await services.dispatcher.chat.file(session, file_id, thread=thread)
    disposition = f"attachment; filename*=UTF-8''{quote(file.name or file_id, safe='')}"
    return Response(
        file.data,
        headers=_INERT | {"content-type": file.media_type.strip(), "content-disposition": disposition},
    )


@router.get("/threads")
async def list_threads(
    session: str,
    who: Who,
    services: Shared,
    cursor: str | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> ThreadPage:
    """The one with the latest message comes first."""
    require(who, "chat", session)
    return await services.dispatcher.chat.threads(session, cursor, limit=limit)


@router.put("/threads/{thread:path}", status_code=204, openapi_extra=takes(Title))
async def rename_thread(session: str, thread: str, who: Who, services: Shared, request: Request) -> None:
    require(who, "chat", session)
    await services.dispatcher.chat.rename(session, thread, (await read_model(request, Title)).title)


@router.delete("/threads/{thread:path}", status_code=204)
async def delete_thread(session: str, thread: str, who: Who, services: Shared) -> None:
    """Cancel its runs, and remove all that it holds. Safe to repeat."""
    require(who, "chat", session)
    await services.dispatcher.chat.delete(session, thread, by=who.user)


@router.get("/runs/{run_id}")
async def read_run(session: str, run_id: str, who: Who, services: Shared) -> Run:
    require(who, "chat", session)
    return await services.dispatcher.chat.read_run(session, run_id)


@router.post("/runs/{run_id}/cancel")
async def cancel_run(session: str, run_id: str, who: Who, services: Shared) -> Run:
    """The run stays open until each call that had started has its outcome."""
    require(who, "chat", session)
    await services.dispatcher.chat.cancel(session, run_id, by=who.user)
    return await services.dispatcher.chat.read_run(session, run_id)
