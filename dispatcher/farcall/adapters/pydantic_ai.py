"""A session's tools as a pydantic-ai toolset."""

# ruff: noqa: E402  (the extra is checked before its imports)

from collections.abc import Callable
from datetime import UTC
from typing import Any, Generic, Unpack

from farcall._dispatcher import Dispatcher
from farcall._extras import require
from farcall._request import SharedOptions
from farcall.adapters._bridge import CUT_SHORT, Bridge, Definition, call_key

require("pydantic-ai", "pydantic_ai")

from pydantic_ai import BinaryContent, ModelResponse, RunContext, ToolCallPart, ToolDefinition, ToolReturn
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.tools import AgentDepsT
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool
from pydantic_core import SchemaValidator, core_schema

__all__ = ["FarcallToolset"]

_ANY_OBJECT = SchemaValidator(core_schema.dict_schema())


class FarcallToolset(AbstractToolset[AgentDepsT], Generic[AgentDepsT]):
    """The tools that a session has at each step. `session` is its id, or a function of the run's context."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        session: str | Callable[[RunContext[AgentDepsT]], str],
        *,
        id: str | None = None,
        **options: Unpack[SharedOptions],
    ) -> None:
        self._bridge = Bridge(dispatcher, options)
        self._session = session if callable(session) else lambda _: session
        self._id = id

    @property
    def id(self) -> str | None:
        return self._id

    async def get_tools(self, ctx: RunContext[AgentDepsT]) -> dict[str, ToolsetTool[AgentDepsT]]:
        session = self._session(ctx)
        definitions = {each.name: each for each in await self._bridge.definitions(session)}
        if ctx.messages and isinstance(response := ctx.messages[-1], ModelResponse):
            # A replayed call may have run on a tool that has since left. "No such tool" would be untrue.
            for call in response.tool_calls:
                name = call.tool_name
                key = _key(response, call.tool_call_id, name)
                if name not in definitions and await self._bridge.was_called(session, key):
                    definitions[name] = Definition(name, "No longer available.", {"type": "object"})
        return {
            name: ToolsetTool(
                toolset=self,
                tool_def=ToolDefinition(
                    name=name, description=each.description, parameters_json_schema=each.schema, strict=False
                ),
                max_retries=ctx.max_retries,
                args_validator=_ANY_OBJECT,
            )
            for name, each in definitions.items()
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[AgentDepsT], tool: ToolsetTool[AgentDepsT]
    ) -> Any:
        response = next((each for each in reversed(ctx.messages) if isinstance(each, ModelResponse)), None)
        if (
            response
            and _ends_inside_a_call(response)
            and response.tool_calls[-1].tool_call_id == ctx.tool_call_id
        ):
            raise ToolFailed(CUT_SHORT.text)
        key = _key(response, ctx.tool_call_id, name) if response else None
        reply = await self._bridge.call(self._session(ctx), name, tool_args, key)
        if reply.is_error:
            raise ToolFailed(reply.text)
        images = [BinaryContent(each.data, media_type=each.media_type) for each in reply.images]
        value = [reply.text, *images] if images else reply.text
        return ToolReturn(value, metadata={"farcall_call_id": reply.call_id})


def _ends_inside_a_call(response: ModelResponse) -> bool:
    """Such a call may still look whole: arguments that were never begun count as `{}`."""
    cut = response.finish_reason in ("length", "content_filter", "error")
    return cut and isinstance(response.parts[-1], ToolCallPart)


def _key(response: ModelResponse, model_call_id: str | None, name: str) -> str:
    # Both are saved with the history, unlike the run's id and step number, which a resumed run makes anew.
    step = [response.timestamp.astimezone(UTC).isoformat(), response.provider_response_id]
    return call_key(step, model_call_id, name)
