"""`farcall call`."""

import asyncio
import sys
from contextlib import suppress
from typing import Annotated

import typer

from farcall import Dispatcher, FarcallError, Outcome, Progress, Started, Status
from farcall.backend.support import Arguments, CallOptions
from farcall_cli._errors import Exit, fail, note
from farcall_cli._operator import Deployment, on_deployment
from farcall_cli._options import AsJson
from farcall_cli._text import print_json, print_table, visible_json
from farcall_common.tasks import running

_APPROVAL_POLL_INTERVAL = 0.5


@on_deployment
def call(
    deployment: Deployment,
    session: Annotated[str, typer.Argument(help="The session's id.")],
    tool: Annotated[str | None, typer.Argument(help="Without one, list the session's tools.")] = None,
    arguments: Annotated[str, typer.Argument(help="A JSON object, or - to read it from stdin.")] = "{}",
    key: Annotated[str | None, typer.Option(help="An idempotency key. A repeat never runs again.")] = None,
    run_timeout: Annotated[float | None, typer.Option(metavar="SECONDS")] = None,
    approval_timeout: Annotated[float | None, typer.Option(metavar="SECONDS")] = None,
    wait_for_client: Annotated[
        float | None, typer.Option(min=0, metavar="SECONDS", help="First wait for a client with the tool.")
    ] = None,
    client: Annotated[str | None, typer.Option(help="The only client that may run it.")] = None,
    caller: Annotated[str, typer.Option(help="Who calls, for policy and the audit trail.")] = "cli",
    purpose: Annotated[str | None, typer.Option(help="Why, for policy and approvers.")] = None,
    user: Annotated[
        str | None, typer.Option(help="For whom it runs: only this user's clients may run it.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Call a tool, and print its result. Ctrl-C cancels the call.

    Exits 0 if it succeeded, 1 if it did not start, and 4 if it failed or may have run.
    """
    given: Arguments = sys.stdin.buffer.read() if arguments == "-" else arguments
    options = CallOptions(
        key=key,
        run_timeout=run_timeout,
        approval_timeout=approval_timeout,
        client=client,
        caller=caller,
        purpose=purpose,
        user=user,
    )

    async def work(dispatcher: Dispatcher) -> Outcome | None:
        if wait_for_client is not None:
            try:
                await dispatcher.wait_for_client(session, tool=tool, timeout=wait_for_client)
            except TimeoutError:
                raise FarcallError(f"No such client connected within {wait_for_client:g} s.") from None
        if tool is None:
            await _list_tools(dispatcher, session, as_json)
            return None
        return await _call(dispatcher, session, tool, given, options)

    if outcome := deployment.run(work):
        _report(outcome, as_json)


async def _list_tools(dispatcher: Dispatcher, session: str, as_json: bool) -> None:
    tools = await dispatcher.tools(session)
    if as_json:
        print_json(tools)
    else:
        rows = [(each.name, each.effect or "-", each.description.partition("\n")[0]) for each in tools]
        print_table(rows, if_empty=f"The session {session} has no tools. Is a client connected?")


async def _call(
    dispatcher: Dispatcher, session: str, tool: str, arguments: Arguments, options: CallOptions
) -> Outcome:
    """After a Ctrl-C it still waits for the outcome, since a cancelled call may have run."""
    submitting = asyncio.create_task(dispatcher.submit(session, tool, arguments, **options))
    async with running(_announce_approvals(dispatcher, session, submitting)):
        try:
            return await dispatcher.wait(await asyncio.shield(submitting), on_progress=_show_progress)
        except asyncio.CancelledError:
            call_id = await submitting
            await dispatcher.cancel(call_id)
            note(f"Cancelling {call_id}.")
            return await dispatcher.wait(call_id)


async def _announce_approvals(dispatcher: Dispatcher, session: str, submitting: asyncio.Task[str]) -> None:
    call_id, told = await asyncio.shield(submitting), set()
    while True:
        with suppress(FarcallError):
            for approval in await dispatcher.approvals(session):
                if approval.call_id == call_id and approval.id not in told:
                    told.add(approval.id)
                    flag = f" --tenant {approval.tenant}" if approval.tenant else ""
                    note(f"Waiting for {approval.kind}: farcall approvals approve {approval.id}{flag}")
        await asyncio.sleep(_APPROVAL_POLL_INTERVAL)


def _show_progress(report: Progress) -> None:
    done = "/".join(f"{each:g}" for each in (report.progress, report.total) if each is not None)
    note(" ".join(filter(None, ("progress:", done, report.message))))


def _report(outcome: Outcome, as_json: bool) -> None:
    if outcome.edited_arguments is not None:
        note(f"edited by {outcome.receipt.editor}: {visible_json(outcome.edited_arguments, indent=None)}")
    if as_json:
        typer.echo(visible_json(outcome.to_dict() | {"for_model": outcome.for_model()}))
    elif outcome.status is Status.SUCCEEDED:
        typer.echo(visible_json(outcome.result))
        for each in outcome.attachments:
            note(f"attachment: {each.name or '-'}, {each.media_type}, {len(each.data)} bytes; --json has it")
    if outcome.status is not Status.SUCCEEDED:
        fail(
            f"{outcome.status} ({outcome.reason}), started: {outcome.started}. {outcome.message}",
            Exit.REFUSED if outcome.started is Started.NO else Exit.MAY_HAVE_RUN,
        )
