"""Tools and outcomes in MCP's terms."""

from typing import Any
from urllib.parse import quote

import orjson
from mcp import types
from pybase64 import b64encode

from farcall import Attachment, Outcome, Started, Status, Tool
from farcall.backend.support import model_names
from farcall_gateway.protocols.mcp.schemas import UNREADABLE_KEY, input_schema, output_schema

OUTCOME = "farcall/outcome"
_IMAGE_TYPES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})
"""Agents hand images on to providers, which refuse any other type."""


def listed(tools: list[Tool], *, legacy: bool) -> list[types.Tool]:
    # Many agents hand these names to a model unchanged, so they get the names that providers accept.
    names = model_names(tool.name for tool in tools)
    return [
        types.Tool(
            name=names[tool.name],
            title=tool.name,
            description=tool.description,
            input_schema=input_schema(tool.input_schema, legacy=legacy),
            output_schema=output_schema(tool.output_schema, legacy=legacy),
            annotations=types.ToolAnnotations(
                read_only_hint=tool.effect == "read", idempotent_hint=tool.retry_safe
            ),
        )
        for tool in tools
    ]


def result_of(outcome: Outcome, *, legacy: bool) -> types.CallToolResult:
    succeeded = outcome.status is Status.SUCCEEDED
    meta = _meta(outcome.call_id, outcome.status.value, outcome.started, outcome.reason)
    if outcome.edited_arguments is not None:
        meta[OUTCOME]["edited_arguments"] = outcome.edited_arguments
    result = types.CallToolResult(
        content=[
            types.TextContent(text=outcome.for_model()),
            *(_content(outcome.call_id, *each) for each in enumerate(outcome.attachments)),
        ],
        is_error=not succeeded,
        _meta=meta,
    )
    if outcome.edited_arguments is not None:
        # The structured result must keep to the tool's schema. Beside nothing but text, it is all that
        # pydantic-ai shows its model.
        uri, text = (
            f"farcall://calls/{outcome.call_id}/edited-arguments",
            orjson.dumps(outcome.edited_arguments),
        )
        edit = types.TextResourceContents(uri=uri, mime_type="application/json", text=text.decode())
        result.content.append(types.EmbeddedResource(resource=edit))
    if succeeded and not legacy:
        result.structured_content = outcome.result
    elif succeeded and isinstance(outcome.result, dict):
        result.structured_content = {
            key: each for key, each in outcome.result.items() if key != UNREADABLE_KEY
        }
    return result


def no_outcome(reason: str, message: str, started: Started, call_id: str | None) -> types.CallToolResult:
    """The request ends without an outcome. A protocol error would not reach the model, which must know this."""
    advice = (
        "The tool did not run."
        if started is Started.NO
        else "The tool may have run, or may yet run. Check before you repeat anything with an effect."
    )
    return types.CallToolResult(
        content=[types.TextContent(text=f"{reason}: {message}\n{advice}")],
        is_error=True,
        _meta=_meta(call_id, None, started, reason),
    )


def _meta(call_id: str | None, status: str | None, started: Started, reason: str) -> dict[str, Any]:
    return {OUTCOME: {"call_id": call_id, "status": status, "started": started.value, "reason": reason}}


def _content(call_id: str, position: int, attachment: Attachment) -> types.ContentBlock:
    kind, data = attachment.media_type, b64encode(attachment.data).decode()
    if kind in _IMAGE_TYPES and data:
        return types.ImageContent(data=data, mime_type=kind)
    if kind.startswith("audio/"):
        return types.AudioContent(data=data, mime_type=kind)
    uri = f"farcall://calls/{call_id}/{position}/{quote(attachment.name or 'attachment', safe='')}"
    return types.EmbeddedResource(resource=types.BlobResourceContents(uri=uri, mime_type=kind, blob=data))
