"""Checks what a handler returned, and puts it in the form that is stored."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import orjson
from pybase64 import b64decode

from farcall.model.settings import Settings
from farcall.model.sizes import FEWEST_VALUES, has_more_values, most_values
from farcall.model.values import too_deep
from farcall.model.wire import WireAttachment
from farcall.schemas.compiling import Schema


def encode(result: Any) -> bytes:
    """Empty if the result nests past orjson's limit, which is above any `depth`."""
    try:
        return orjson.dumps(result)
    except orjson.JSONEncodeError:
        return b""


class Ending(NamedTuple):
    """The last inputs of `finish.lua`."""

    reason: str
    message: str = ""
    result: bytes = b"null"
    attachments: bytes = b"[]"

    @property
    def size(self) -> int:
        return len(self.result) + len(self.attachments)

    @classmethod
    def failure(cls, reason: str, message: str) -> Self:
        return cls(reason, message[:2000])

    @classmethod
    def of(
        cls,
        result: Any,
        encoded: bytes,
        attachments: Sequence[WireAttachment],
        schema: Schema | None,
        settings: Settings,
    ) -> Self:
        if len(encoded) > FEWEST_VALUES and has_more_values(
            encoded, most := most_values(settings.result_bytes)
        ):
            return cls("result_too_large", f"Its result was too large. It holds over {most} values.")
        if too_deep(result, settings.depth):
            return cls("result_too_large", f"Its result is nested more than {settings.depth} deep.")
        encoded = encoded or orjson.dumps(result)
        size = len(encoded)
        try:
            for each in attachments:
                size += len(b64decode(each.data, validate=True))
        except ValueError:
            return cls("result_not_encodable", "An attachment is not valid base64.")
        if size > settings.result_bytes:
            message = f"Its result was too large: {size} bytes, and the limit is {settings.result_bytes}."
            return cls("result_too_large", message)
        if schema and (problem := schema.problem(result)):
            return cls("result_off_schema", f"Its result does not match its output schema. {problem}")
        if not attachments:
            return cls("ok", "", encoded)
        return cls("ok", "", encoded, orjson.dumps([each.model_dump() for each in attachments]))
