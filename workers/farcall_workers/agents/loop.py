"""The agent's loop. It resumes from whatever the run's previous lease owner stored."""

import asyncio
import re
from collections.abc import AsyncIterator, Coroutine, Iterable
from contextlib import asynccontextmanager, suppress
from inspect import isawaitable
from secrets import token_hex
from typing import Any

import orjson
from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse, ToolCallPart, ToolReturnPart

from farcall import Dispatcher, Outcome, Overloaded, ResourceMapperError, ToolOutcome
from farcall.backend import Backend
from farcall.backend.models import CUT_SHORT, Ending, parse, refusal_note
from farcall.backend.support import Arguments, BadValue
from farcall.backend.work import ClientCall, HeldRun, not_made
from farcall_workers.agents import history
from farcall_workers.agents.agent import CURRENT_RUN, SEARCH_TOOLS, Agent, RunContext
from farcall_workers.agents.asking import Asker
from farcall_workers.agents.failures import ModelFailed, ended_badly
from farcall_workers.agents.files import parts_of, read_files
from farcall_workers.agents.guarding import guard
from farcall_workers.agents.offer import Offer, Planned
from farcall_workers.agents.past_calls import earlier_result, taken_back_note
from farcall_workers.agents.results import Result
from farcall_workers.agents.script_tools import search_tool, start_script
from farcall_workers.agents.server_tools import keep_result, kept_result, run_once


class Loop:
    def __init__(self, agent: Agent, dispatcher: Dispatcher) -> None:
        self._agent = agent
        self._dispatcher = dispatcher
        self._asker = Asker(agent)
        self._server_tools = agent._server_tools()
        self._guarded = dict(self._server_tools) if agent.guard_tools else {}
        if agent.scripts:
            self._server_tools[SEARCH_TOOLS] = search_tool(agent, dispatcher)

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        for tool in self._guarded.values():
            await guard(self._dispatcher, self._agent.name, tool)
        async with self._asker.connected():
            yield

    async def advance(self, run: HeldRun) -> None:
        """Return once the run has parked or ended."""
        CURRENT_RUN.set(
            RunContext(
                run_id=run.id,
                session=run.session,
                user=run.user,
                context=run.context,
                tenant=run.tenant,
                thread=run.thread,
            )
        )
        run.redact(self._agent.redact)
        while True:
            if run.plan is not None and not await self._finish_step(run):
                return await run.park()
            if run.cancelled:
                return await run.end_cancelled()
            try:
                if not await self._open_step(run):
                    return None
            except ModelFailed as failure:
                return await run.fail(failure.reason, str(failure))

    async def _open_step(self, run: HeldRun) -> bool:
        """Ask the model, and save its response. False if that was its answer, which completes the run."""
        agent, limits = self._agent, self._dispatcher.settings
        dispatcher = self._dispatcher.tenant(run.tenant)
        tools = await dispatcher.tools(run.session, caller=agent.name, user=run.user)
        offer = await Backend(dispatcher).aside(run.session, Offer, tools, self._server_tools, agent.scripts)
        response, ending, refused = await self._asker.ask(run, await self._prompt(run), offer.definitions)
        if ending is Ending.FINISHED:
            plan = [self._route(offer.plan(call, limits)) for call in response.tool_calls]
        elif ending is Ending.TOKEN_LIMIT and response.tool_calls and not _was_just_cut_short(run):
            plan = [Planned(call.tool_name, "cut_short") for call in response.tool_calls]
        else:
            raise ended_badly(ending, response)
        if not plan:
            note = refusal_note(map(offer.real_name, refused)) if refused else ""
            await run.complete(history.encode(response) if response.text else b"", note)
            return False
        if run.step >= agent.max_steps:
            raise ModelFailed("step_limit", f"The agent was stopped after {run.step} steps.")
        await run.open_step(history.encode(_repeatable(response, run)), orjson.dumps(list(map(list, plan))))
        return True

    def _route(self, plan: Planned) -> Planned:
        return (
            plan._replace(runs_on="guarded")
            if plan.runs_on == "worker" and plan.tool in self._guarded
            else plan
        )

    async def _prompt(self, run: HeldRun) -> list[ModelMessage]:
        if run.context:
            await run.label_for("context")
        if sent := [part for entry in run.history if entry.kind == "files" for part in parts_of(entry)]:
            await run.label_for("file", sent[-1].name or "")
        given = self._agent.instructions
        written = given if isinstance(given, str) else given(RunContext.current())
        async with asyncio.timeout(self._agent.request_timeout):
            instructions = await written if isawaitable(written) else written
        if run.taken_back and not run.step and not _was_told(run):
            await run.add_note("taken_back", taken_back_note(run.taken_back).encode())
        await run.add_late_results()
        most_chars, chat = self._agent.max_history_chars, self._dispatcher.tenant(run.tenant).chat
        files = await read_files(chat, run, run.history, most_chars // 2)
        return history.prompt(run.history, instructions, run.context, most_chars, files)

    async def _finish_step(self, run: HeldRun) -> bool:
        """Make the step's calls that have not been made. True if each now has its result."""
        response = history.decode(run.history[-1])
        assert isinstance(response, ModelResponse) and run.plan is not None
        planned = (Planned(*each) for each in orjson.loads(run.plan))
        slots = {str(i): each for i, each in enumerate(zip(response.tool_calls, planned, strict=True))}
        if not run.cancelled:
            await self._make_calls(run, slots)
        if any(run.call_id(slot) and not run.has_ended(slot) for slot in slots):
            return False
        parts = []
        for slot, (call, plan) in slots.items():
            result = Result.of(outcome) if (outcome := run.outcome(slot)) else kept_result(run, slot)
            if isinstance(outcome, Outcome) and self._is_visible(plan):
                await self._show(run, slot, plan.arguments or call.args, outcome)
            parts.append(
                result.part(call, self._agent.max_result_chars, await result.images(run.stored_session))
            )
        await run.close_step(history.encode(ModelRequest(parts)))
        return True

    def _is_visible(self, plan: Planned) -> bool:
        tool = self._server_tools.get(plan.tool)
        return plan.runs_on == "guarded" and tool is not None and tool.visible

    async def _show(self, run: HeldRun, slot: str, given: Arguments, outcome: Outcome) -> None:
        """The chat has no part for a guarded function's call, so a visible server tool gets one once it has ended."""
        arguments = outcome.edited_arguments
        with suppress(BadValue):
            arguments = parse(given, self._dispatcher.settings) if arguments is None else arguments
        ended = ToolOutcome(
            status=outcome.status, reason=outcome.reason, message=outcome.message, result=outcome.result
        )
        await run.record_tool(slot, outcome.tool, arguments, ended, shown=True)

    async def _make_calls(self, run: HeldRun, slots: dict[str, tuple[ToolCallPart, Planned]]) -> None:
        limits = self._dispatcher.settings
        for slot, (_, plan) in slots.items():
            if plan.runs_on in ("cut_short", "malformed"):
                await keep_result(run, slot, Result(plan.mistake or CUT_SHORT, failed=True))
        await _together(
            start_script(run, slot, self._agent, call.args, limits)
            if plan.runs_on == "sandbox"
            else self._submit(run, slot, plan, plan.arguments or call.args)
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
            run_once(run, slot, self._server_tools.get(plan.tool), plan.arguments or call.args, limits)
            for slot, (call, plan) in slots.items()
            if plan.runs_on == "worker"
        )

    async def _submit(self, run: HeldRun, slot: str, plan: Planned, arguments: Arguments) -> None:
        agent, tool = self._agent, plan.tool
        if run.taken_back:
            with suppress(BadValue):  # The call then ends as `invalid`.
                given = parse(arguments, self._dispatcher.settings)
                shown = plan.runs_on == "client" or self._is_visible(plan)
                if result := await earlier_result(run, slot, tool, given, shown=shown):
                    return await keep_result(run, slot, result)
        try:
            await run.submit(
                slot,
                tool,
                arguments,
                shown=plan.runs_on == "client",
                run_timeout=None if plan.runs_on == "guarded" else agent.run_timeout,
                approval_timeout=agent.approval_timeout,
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


def _was_told(run: HeldRun) -> bool:
    """Whether an earlier lease owner has added the note on what this run takes back."""
    return next(each.kind for each in reversed(run.history) if each.kind in ("user", "taken_back")) != "user"


def _was_just_cut_short(run: HeldRun) -> bool:
    """Whether the last step also hit the token limit. One retry is allowed, since each costs a full response."""
    parts = history.last_message(run.history).parts
    return any(isinstance(each, ToolReturnPart) and each.content == CUT_SHORT for each in parts)


def _repeatable(response: ModelResponse, run: HeldRun) -> ModelResponse:
    """Make the response valid as history: a model may invent an illegal name, or use a call's id twice."""
    earlier = (history.decode(entry) for entry in run.history if entry.kind == "response")
    used = {
        call.tool_call_id for each in earlier if isinstance(each, ModelResponse) for call in each.tool_calls
    }
    for part in response.tool_calls:
        if part.tool_call_id in used:
            part.tool_call_id = f"call_{token_hex(12)}"
        part.tool_name = re.sub(r"[^a-zA-Z0-9_-]", "_", part.tool_name)[:64] or "_"
        used.add(part.tool_call_id)
    return response
