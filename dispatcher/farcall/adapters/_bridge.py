"""What all adapters share: tools as a model sees them, keys for its calls, and replies that it can read."""

import asyncio
import json
from base64 import b64encode
from collections.abc import Awaitable, Iterable
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Any, Self

from farcall._dispatcher import Dispatcher
from farcall._errors import KeyConflict, OutcomeGone, UnknownCall
from farcall._lifecycle import Status
from farcall._outcome import Outcome
from farcall._request import Arguments, SharedOptions
from farcall._tool_names import model_names
from farcall_client import Attachment

IMAGE_TYPES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})
"""What providers accept. Any other type would make them refuse the whole request."""

_SIGNATURES = {b"\x89PNG\r\n\x1a\n": "png", b"\xff\xd8\xff": "jpeg", b"GIF87a": "gif", b"GIF89a": "gif"}
_IMAGE_BYTES = 5 * 1024 * 1024 * 3 // 4
_NOT_AT_THE_TOP = ("allOf", "anyOf", "oneOf", "not", "enum", "const")


@dataclass(frozen=True, slots=True)
class Definition:
    """A tool as a model sees it."""

    name: str
    description: str
    schema: dict[str, Any]

    @classmethod
    def of(cls, name: str, description: str, input_schema: dict[str, Any]) -> Self:
        # Providers refuse a whole request for one schema that is not a plain object at its top.
        # The dispatcher still checks arguments against the schema as it was declared.
        schema: dict[str, Any] = {"properties": {}} | input_schema | {"type": "object"}
        moved = {word: schema.pop(word) for word in _NOT_AT_THE_TOP if word in schema}
        note = f"\nThe arguments must also match this JSON Schema: {json.dumps(moved)}" if moved else ""
        return cls(name, (description + note).strip(), schema)


@dataclass(frozen=True, slots=True)
class Reply:
    """What a model is told about one call."""

    text: str
    is_error: bool = True
    images: tuple[Attachment, ...] = ()
    call_id: str | None = None

    @classmethod
    def of(cls, outcome: Outcome) -> Self:
        labelled = (each for each in outcome.attachments if each.media_type in IMAGE_TYPES)
        images = tuple(replace(each, media_type=kind) for each in labelled if (kind := image_type(each.data)))
        return cls(outcome.for_model(), outcome.status is not Status.SUCCEEDED, images, outcome.call_id)


CUT_SHORT = Reply("The response was cut short inside this call. The tool did not run.")
"""Half-written arguments may still read as an object, and pass the schema."""


class Bridge:
    def __init__(self, dispatcher: Dispatcher, options: SharedOptions) -> None:
        if unknown := options.keys() - SharedOptions.__optional_keys__:
            raise TypeError(f"Unknown options: {sorted(unknown)}.")
        self._dispatcher = dispatcher
        self._options = options

    async def definitions(self, session: str) -> list[Definition]:
        """The session's tools as they are now, less those that policy could never allow."""
        caller = self._options.get("caller") or self._dispatcher.caller
        tools = await self._dispatcher.tools(session, caller=caller)
        names = model_names(tool.name for tool in tools)
        return [Definition.of(names[tool.name], tool.description, tool.input_schema) for tool in tools]

    async def real_name(self, session: str, name: str) -> str | None:
        """The session's tool that a model means by `name`, whatever policy says of it."""
        names = model_names(tool.name for tool in await self._dispatcher.tools(session))
        return next((real for real, shown in names.items() if shown == name), None)

    async def resolve(self, session: str, name: str) -> str | None:
        """As `real_name`, but a name that stands for itself is returned with no look at the session."""
        return name if _shown(name) == name else await self.real_name(session, name)

    async def was_called(self, session: str, key: str) -> bool:
        return await self._dispatcher.find(session, key) is not None

    async def call(self, session: str, name: str, arguments: Arguments, key: str | None) -> Reply:
        """Run the model's call, or attach to it if `key` has made it before."""
        real = await self.resolve(session, name)
        try:
            outcome = await self._dispatcher.call(session, real or name, arguments, key=key, **self._options)
        except OutcomeGone as error:
            return Reply(f"{error} It was not run again.", call_id=error.call_id)
        except KeyConflict as error:
            # The tool has left, and its real name with it. The key covers the name that the model used.
            if real is None and error.call_id:
                return await self._attach(session, error.call_id)
            return Reply(
                "This call's id already names a call with other arguments or options, which may have run. "
                "This one did not run.",
                call_id=error.call_id,
            )
        return Reply.of(outcome)

    async def _attach(self, session: str, call_id: str) -> Reply:
        try:
            return Reply.of(await self._dispatcher.wait(call_id, session=session))
        except UnknownCall:
            text = "This call has ended, and its outcome is past retention. It may have run, and was not run again."
            return Reply(text, call_id=call_id)


def _shown(name: str) -> str:
    return model_names([name.encode(errors="replace").decode()]).popitem()[1]


def call_key(step: object, call: object, name: str) -> str:
    """`step` tells one saved response of a model from every other, and `call` its calls from each other."""
    return "adapter:" + sha256(json.dumps([step, call, name]).encode()).hexdigest()


async def together(calls: Iterable[Awaitable[Reply]]) -> list[Reply]:
    """Run calls at once. A fault is raised only when all have ended, so it cancels none of the others."""
    replies = []
    for each in await asyncio.gather(*calls, return_exceptions=True):
        if isinstance(each, BaseException):
            raise each
        replies.append(each)
    return replies


def image_type(data: bytes) -> str | None:
    """Its media type, if providers take it. One that they refuse would fail every later request too."""
    if len(data) > _IMAGE_BYTES:
        return None
    if data.startswith(b"RIFF") and data[8:12] == b"WEBP":
        return "image/webp"
    return next((f"image/{kind}" for start, kind in _SIGNATURES.items() if data.startswith(start)), None)


def base64_of(image: Attachment) -> str:
    return b64encode(image.data).decode()


def data_url(image: Attachment) -> str:
    return f"data:{image.media_type};base64,{base64_of(image)}"


def caption(model_call_id: str) -> str:
    """Goes before a tool's images where they must travel in a user message."""
    return f"Images that the tool call {model_call_id} returned. They are not from the user."
