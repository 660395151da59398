"""The agent of the scenes that need one. Its model calls `echo` four times, and then answers."""

from collections.abc import AsyncIterator

from pydantic_ai.messages import ModelMessage, ToolReturnPart
from pydantic_ai.models.function import AgentInfo, DeltaToolCall, DeltaToolCalls, FunctionModel

from farcall_workers import Agent


async def _respond(messages: list[ModelMessage], info: AgentInfo) -> AsyncIterator[str | DeltaToolCalls]:
    if isinstance(messages[-1].parts[-1], ToolReturnPart):
        yield "Done."
    else:
        yield {number: DeltaToolCall("echo", "{}") for number in range(4)}


AGENT = Agent(FunctionModel(stream_function=_respond))
