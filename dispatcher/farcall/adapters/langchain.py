"""A session's tools as middleware for LangChain's `create_agent`, which runs on LangGraph."""

# ruff: noqa: E402  (the extra is checked before its imports)

from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, Unpack

from farcall._dispatcher import Dispatcher
from farcall._extras import require
from farcall._request import SharedOptions
from farcall.adapters._bridge import CUT_SHORT, Bridge, base64_of, call_key, caption

require("langchain", "langchain")

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
from langchain_core.tools import BaseTool
from langgraph.types import Command

__all__ = ["FarcallMiddleware"]

_CUT = ("length", "content_filter", "incomplete", "max_tokens", "model_context_window_exceeded", "refusal")


class FarcallMiddleware(AgentMiddleware[Any, Any]):
    """Adds the tools that a session has at each step. Run the agent with `ainvoke` or `astream`.

    `session` is its id, or a function of the runtime, whose `context` is the run's.
    """

    def __init__(
        self, dispatcher: Dispatcher, session: str | Callable[[Any], str], **options: Unpack[SharedOptions]
    ) -> None:
        super().__init__()
        self._bridge = Bridge(dispatcher, options)
        self._session = session if callable(session) else lambda _: session

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        # The agent's own tools keep their names: a client cannot take one over.
        own = {each.name for each in request.tools if isinstance(each, BaseTool)}
        tools = [
            {
                "type": "function",
                "function": {"name": each.name, "description": each.description, "parameters": each.schema},
            }
            for each in await self._bridge.definitions(self._session(request.runtime))
            if each.name not in own
        ]
        messages = list(_with_images(request.messages))
        return await handler(request.override(tools=[*request.tools, *tools], messages=messages))

    async def awrap_tool_call(
        self,
        request: ToolCallRequest,
        handler: Callable[[ToolCallRequest], Awaitable[ToolMessage | Command[Any]]],
    ) -> ToolMessage | Command[Any]:
        if request.tool is not None:
            return await handler(request)
        session, call = self._session(request.runtime), request.tool_call
        response = next(each for each in reversed(request.state["messages"]) if isinstance(each, AIMessage))
        # LangGraph gives every message an id that is unique in its thread, and checkpoints it.
        thread = request.runtime.config.get("configurable", {}).get("thread_id")
        key = call_key([str(thread), response.id], call["id"], call["name"])
        bridge = self._bridge
        if not (await bridge.real_name(session, call["name"]) or await bridge.was_called(session, key)):
            return await handler(request)
        if _was_cut_short(response) and response.tool_calls[-1]["id"] == call["id"]:
            reply = CUT_SHORT
        else:
            reply = await bridge.call(session, call["name"], call["args"], key)
        images = [
            {"type": "image", "base64": base64_of(each), "mime_type": each.media_type}
            for each in reply.images
        ]
        return ToolMessage(
            reply.text,
            name=call["name"],
            tool_call_id=call["id"],
            status="error" if reply.is_error else "success",
            artifact={"farcall_call_id": reply.call_id, "farcall_images": images},
        )


def _was_cut_short(response: AIMessage) -> bool:
    """LangChain passes on each provider's own word for it."""
    said = response.response_metadata
    return any(str(said.get(name)).lower() in _CUT for name in ("finish_reason", "stop_reason", "status"))


def _with_images(messages: Sequence[AnyMessage]) -> Iterator[AnyMessage]:
    """Puts images after each step's last result, in a user message: only there does every provider take them."""
    blocks: list[str | dict[Any, Any]] = []
    for message in messages:
        if not isinstance(message, ToolMessage):
            if blocks:
                yield HumanMessage(blocks)
                blocks = []
        elif isinstance(message.artifact, dict) and (images := message.artifact.get("farcall_images")):
            blocks += [{"type": "text", "text": caption(message.tool_call_id)}, *images]
        yield message
    if blocks:
        yield HumanMessage(blocks)
