"""`/v1/agents/{name}/ag-ui`. The protocol's models are an extra, which the first authenticated request loads."""

import asyncio
from importlib import import_module

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse

from farcall import Unavailable
from farcall._chat import check_agent
from farcall._extras import missing
from farcall_gateway._auth import Forbidden
from farcall_gateway._http import ERRORS, Shared, Who, read_model
from farcall_gateway._mcp.route import ExtraMissing
from farcall_gateway._services import Services

router = APIRouter(tags=["ag-ui"], responses=ERRORS)

_BODY = {"type": "object", "description": "AG-UI's `RunAgentInput`."}
_loaded = False


@router.post(
    "/v1/agents/{name}/ag-ui",
    response_class=StreamingResponse,
    responses={200: {"description": "AG-UI events.", "content": {"text/event-stream": {}}}},
    openapi_extra={"requestBody": {"required": True, "content": {"application/json": {"schema": _BODY}}}},
)
async def run_agent(name: str, who: Who, services: Shared, request: Request) -> Response:
    """One AG-UI run, in the token's session."""
    who.require("chat")
    who.require("tools")
    if who.session is None:
        raise Forbidden("The token names no session.")
    check_agent(name)
    await _load()
    from ag_ui.core import RunAgentInput

    from farcall_gateway._ag_ui.exchange import Exchange

    asked = await read_model(request, RunAgentInput, _body_bytes(services))
    if services.draining.is_set():
        raise Unavailable("The gateway is stopping. Nothing was started.", retry_after=1)
    return Exchange(services, who, who.session, name, asked)


def _body_bytes(services: Services) -> int:
    """Each request carries the whole history: room for a result of the largest size, and as much again."""
    return 2 * services.settings.message_bytes


async def _load() -> None:
    global _loaded
    if not _loaded:
        if message := missing("ag-ui", "ag_ui"):
            raise ExtraMissing(message)
        # On a thread, so that calls and heartbeats go on meanwhile.
        await asyncio.to_thread(import_module, "farcall_gateway._ag_ui.exchange")
        _loaded = True
