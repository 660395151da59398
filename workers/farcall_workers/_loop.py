"""The agent's loop. It goes on from whatever the run's last holder stored."""

import asyncio
import re
from collections.abc import Coroutine, Iterable
from inspect import isawaitable
from secrets import token_hex
from typing import Any, Literal, NamedTuple

import orjson
from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse, ToolCallPart
from pydantic_ai.tools import ToolDefinition

from farcall import Dispatcher, Overloaded, ResourceMapperError, Tool
from farcall._chat_events import ClientCall
from farcall._holding import not_made
from farcall._runs import HeldRun
from farcall._tool_names import model_names
from farcall.adapters._bridge import Definition
from farcall.adapters.pydantic_ai import _ends_inside_a_call
from farcall_workers import _history
from farcall_workers._agent import CURRENT_RUN, RUN_CODE, SEARCH_TOOLS, Agent, RunContext, ServerTool
from farcall_workers._asking import ModelFailed, ask, load_model
from farcall_workers._results import CUT_SHORT, Result
from farcall_workers._script_tools import RUN_CODE_TOOL, search_tool, start_script
from farcall_workers._server_tools import keep_result, kept_result, run_once


class Planned(NamedTuple):
    """Where one of a response's calls goes. Only those to a `client` are shown in the session's feed."""

    tool: str
    runs_on: Literal["client", "host", "worker", "sandbox", "nowhere", "cut_short"]


class Loop:
    def __init__(self, agent: Agent, dispatcher: Dispatcher) -> None:
        self._agent = agent
        self._dispatcher = dispatcher
        self._model = load_model(agent.model)
        self._server_tools = agent._server_tools()
        if agent.scripts:
            self._server_tools[SEARCH_TOOLS] = search_tool(agent, dispatcher)

    async def advance(self, run: HeldRun) -> None:
        """Return once the run has parked or ended."""
        CURRENT_RUN.set(RunContext(run_id=run.id, session=run.session, user=run.user, context=run.context))
        while True:
            if run.plan is not None and not await self._finish_step(run):
                return await run.park()
            if run.cancelled:
                return await run.end_cancelled()
            try:
                response, offered = await self._ask(run)
            except ModelFailed as failure:
                return await run.fail(failure.reason, str(failure))
            if not response.tool_calls:
                return await run.complete(_history.encode(response) if response.text else b"")
            if run.step >= self._agent.max_steps:
                return await run.fail("step_limit", f"The agent was stopped after {run.step} steps.")
            plan = [offered.get(call.tool_name, (call.tool_name, "nowhere")) for call in response.tool_calls]
            if _ends_inside_a_call(response):
                plan[-1] = Planned(plan[-1][0], "cut_short")
            await run.open_step(
                _history.encode(_repeatable(response, run)), orjson.dumps(list(map(list, plan)))
            )

    async def _ask(self, run: HeldRun) -> tuple[ModelResponse, dict[str, Planned]]:
        agent = self._agent
        tools: dict[str, Tool | ServerTool] = {
            tool.name: tool for tool in await self._dispatcher.tools(run.session, caller=agent.name)
        }
        tools |= self._server_tools  # A client cannot take the place of one.
        if agent.scripts:
            tools[RUN_CODE] = RUN_CODE_TOOL
        names = model_names(tools)
        shown = (
            Definition.of(names[name], tool.description, tool.input_schema)
            for name, tool in tools.items()
            if isinstance(tool, ServerTool) or not agent.scripts
        )
        definitions = [
            ToolDefinition(
                name=each.name, description=each.description, parameters_json_schema=each.schema, strict=False
            )
            for each in shown
        ]
        # A model may have read a real name somewhere. But one that is another tool's stand-in means that tool.
        offered = {
            name: Planned(name, tool.runs_on if isinstance(tool, Tool) else "worker")
            for name, tool in tools.items()
        }
        offered |= {names[name]: planned for name, planned in offered.items()}
        if agent.scripts:
            offered[RUN_CODE] = Planned(RUN_CODE, "sandbox")
        return await ask(agent, self._model, run, await self._prompt(run), definitions), offered

    async def _prompt(self, run: HeldRun) -> list[ModelMessage]:
        given = self._agent.instructions
        written = given if isinstance(given, str) else given(RunContext.current())
        async with asyncio.timeout(self._agent.request_timeout):
            instructions = await written if isawaitable(written) else written
        return _history.prompt(run.history, instructions, run.context, self._agent.max_history_chars)

    async def _finish_step(self, run: HeldRun) -> bool:
        """Make the step's calls that have not been made. True if each now has its result."""
        response = _history.decode(run.history[-1])
        assert isinstance(response, ModelResponse) and run.plan is not None
        planned = (Planned(*each) for each in orjson.loads(run.plan))
        slots = {str(i): each for i, each in enumerate(zip(response.tool_calls, planned, strict=True))}
        if not run.cancelled:
            await self._make_calls(run, slots)
        if any(run.call_id(slot) and not run.outcome(slot) for slot in slots):
            return False
        parts = []
        for slot, (call, _) in slots.items():
            result = Result.of(outcome) if (outcome := run.outcome(slot)) else kept_result(run, slot)
            parts.append(result.part(call, self._agent.max_result_chars))
        await run.close_step(_history.encode(ModelRequest(parts)))
        return True

    async def _make_calls(self, run: HeldRun, slots: dict[str, tuple[ToolCallPart, Planned]]) -> None:
        for slot, (_, plan) in slots.items():
            if plan.runs_on == "cut_short":
                await keep_result(run, slot, CUT_SHORT)
        await _together(
            start_script(run, slot, self._agent, call.args, self._dispatcher.settings)
            if plan.runs_on == "sandbox"
            else self._submit(run, slot, plan.tool, call)
            for slot, (call, plan) in slots.items()
            if plan.runs_on != "worker" and not run.call_id(slot) and run.kept(slot) is None
        )
        if shown := [
            ClientCall(call_id=call_id, tool=plan.tool)
            for slot, (_, plan) in slots.items()
            if plan.runs_on == "client" and (call_id := run.call_id(slot))
        ]:
            await run.announce_calls(shown)
        await _together(
            run_once(run, slot, self._server_tools.get(plan.tool), call.args, self._dispatcher.settings)
            for slot, (call, plan) in slots.items()
            if plan.runs_on == "worker"
        )

    async def _submit(self, run: HeldRun, slot: str, tool: str, call: ToolCallPart) -> None:
        agent = self._agent
        try:
            await run.submit(
                slot, tool, call.args, run_timeout=agent.run_timeout, approval_timeout=agent.approval_timeout
            )
        except (Overloaded, ResourceMapperError) as error:
            await keep_result(run, slot, Result.problem(*not_made(error)))


async def _together(work: Iterable[Coroutine[Any, Any, None]]) -> None:
    try:
        async with asyncio.TaskGroup() as group:
            for each in work:
                group.create_task(each)
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None


def _repeatable(response: ModelResponse, run: HeldRun) -> ModelResponse:
    """The response as a provider will take it back: a model may invent a name, or use a call's id twice."""
    earlier = (_history.decode(entry) for entry in run.history if entry.kind == "response")
    used = {
        call.tool_call_id for each in earlier if isinstance(each, ModelResponse) for call in each.tool_calls
    }
    for part in response.tool_calls:
        if part.tool_call_id in used:
            part.tool_call_id = f"call_{token_hex(12)}"
        part.tool_name = re.sub(r"[^a-zA-Z0-9_-]", "_", part.tool_name)[:64] or "_"
        used.add(part.tool_call_id)
    return response
