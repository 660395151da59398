"""`farcall ops`. Whoever can reach Redis is trusted to say who they are."""

from typing import Annotated

import typer

from farcall import Dispatcher, Event, Status
from farcall.backend import Backend
from farcall.backend.ops import Page, Session
from farcall.backend.support import scoped
from farcall_cli._errors import Exit, fail, note
from farcall_cli._operator import Deployment, on_deployment
from farcall_cli._options import AsJson, By, Namespace, RedisUrl, who
from farcall_cli._text import local_time, print_facts, print_json, print_table, visible, visible_json
from farcall_cli.commands.ops_budgets import budgets
from farcall_cli.commands.ops_events import events, export
from farcall_cli.commands.ops_lists import OPEN_LISTS, Cursor, Limit, note_the_rest, search
from farcall_cli.commands.ops_tenants import (
    Yes,
    confirm_erasing,
    erase_tenant,
    erase_user,
    limits,
    tell_erased,
    usage,
    user_sessions,
)

app = typer.Typer(
    help="See calls, runs, sessions and events; cancel, revoke, disconnect and erase.", no_args_is_help=True
)
for _name, _command in OPEN_LISTS.items():
    app.command(_name)(_command)
for _command in (search, events, export, user_sessions, erase_user, erase_tenant, limits, usage, budgets):
    app.command()(_command)

CallId = Annotated[str, typer.Argument(metavar="ID", help="The call's id.")]
SessionId = Annotated[str, typer.Argument(help="The session's id.")]


@app.command()
@on_deployment
def show(deployment: Deployment, call_id: CallId, as_json: AsJson = False) -> None:
    """One call: why it waits or how it ended, its receipt and its timeline."""
    report = deployment.run(lambda d: Backend(d).ops.report(call_id))
    if as_json:
        print_json(report)
        return
    call, receipt = report.call, report.receipt
    facts = {
        "call": call.id,
        "state": f"{call.state} ({call.reason})",
        "why": call.why,
        "message": report.message not in call.why and report.message,
        "late result": report.late_status,
        "tool": call.tool,
        "tenant": call.tenant,
        "session": call.session,
        "caller": call.caller,
        "submitted": call.submitted_ms and local_time(call.submitted_ms),
        "started": receipt and receipt.started_ms and local_time(receipt.started_ms),
        "ended": receipt and local_time(receipt.ended_ms),
        "deadline": call.deadline_ms and local_time(call.deadline_ms),
        "approval": report.approval and report.approval.id,
        "thread": call.thread,
        "rule": call.rule,
        "policy": call.policy_version,
        "user": call.user,
    }
    for name in ("approver", "client", "digest") if receipt else ():
        facts[name] = getattr(receipt, name)
    if receipt and len(receipt.rules) > 1:
        facts["rules"] = ", ".join(f"{each.rule} ({each.owner})" for each in receipt.rules)
    print_facts(facts)
    if report.timeline:
        typer.echo()
        print_table([_step(each, report.timeline[0].at_ms) for each in report.timeline])
    if not report.timeline_complete:
        note("Some events may be missing: they are past retention, or too far apart.")


def _step(event: Event, began_ms: int) -> tuple[str, ...]:
    return (f"+{event.at_ms - began_ms} ms", event.type, event.state, event.reason, event.rule, event.by)


@app.command()
@on_deployment
def sessions(
    deployment: Deployment,
    session: Annotated[str | None, typer.Argument(help="Only this one.")] = None,
    limit: Limit = 200,
    cursor: Cursor = None,
    as_json: AsJson = False,
) -> None:
    """Sessions that have clients, open calls or open runs, with the clients' tools."""

    async def read(dispatcher: Dispatcher) -> Page[Session]:
        ops = Backend(dispatcher).ops
        if session is None:
            return await ops.sessions("", cursor, limit)
        one = await ops.session(session)
        return Page([one], None, 1) if one.known else Page([], None, 0)

    page = deployment.run(read)
    if as_json:
        print_json(page.items)
    else:
        rows: list[tuple[str, ...]] = []
        for each in page.items:
            clients = [(c.id, str(c.state), c.user, " ".join(c.tools)) for c in each.clients]
            counts = map(str, (each.open_calls, each.open_runs, each.threads))
            name = (scoped(each.tenant, each.id), *counts)
            rows += [(*name, *client) for client in clients or [("-", "", "", "")]]
        head = ("SESSION", "OPEN", "RUNS", "THREADS", "CLIENT", "STATE", "USER", "TOOLS")
        none = "No session has a client, an open call or an open run."
        print_table(rows, head=head, if_empty="No such session is stored." if session else none)
    note_the_rest(page)


@app.command()
def processes(as_json: AsJson = False, redis_url: RedisUrl = None, namespace: Namespace = None) -> None:
    """Gateways, workers, and hosts of guarded functions."""
    found = Deployment(None, redis_url, namespace).run(lambda d: Backend(d).ops.processes())
    rows = [
        *(("gateway", each.id, f"{each.clients} clients") for each in found.gateways),
        *(("worker", each.id, " ".join(each.agents)) for each in found.workers),
        *(("host", each.id, " ".join(each.functions)) for each in found.hosts),
    ]
    if as_json:
        print_json(found)
    else:
        print_table(rows, head=("KIND", "ID", "SERVES"), if_empty="No gateway or worker is running.")


@app.command()
@on_deployment
def cancel(deployment: Deployment, call_id: CallId, by: By = None, as_json: AsJson = False) -> None:
    """End a call that has not started, or ask a running one to stop."""

    async def work(dispatcher: Dispatcher) -> tuple[bool, str | None]:
        cancelled = await Backend(dispatcher).ops.cancel(call_id, who(by))
        # Not `dispatcher.outcome`: after that read, the result would no longer be kept for the call's caller.
        state = (await Backend(dispatcher).ops.report(call_id)).call.state
        return cancelled, state if state in tuple(Status) else None

    cancelled, status = deployment.run(work)
    if as_json:
        print_json({"cancelled": cancelled, "status": status})
    elif cancelled:
        typer.echo("Cancelled. It did not start.")
    else:
        typer.echo(f"It has ended as {status}." if status else "It has started, and was asked to stop.")


@app.command()
@on_deployment
def revoke_tokens(
    deployment: Deployment,
    user: Annotated[str | None, typer.Option(help="Revoke this user's, in every session.")] = None,
    session: Annotated[str | None, typer.Option(help="Revoke this session's, of every user.")] = None,
    by: By = None,
    as_json: AsJson = False,
) -> None:
    """Refuse all tokens issued so far, and close their connections. Calls and runs go on."""
    if (user is None) == (session is None):
        fail("Give either --user or --session.", Exit.USAGE)
    deployment.run(lambda d: d.revoke_tokens(user=user, session=session, by=who(by)))
    subject, name = ("session", session) if user is None else ("user", user)
    told = f"Revoked the tokens of the {subject} {visible(str(name))}."
    typer.echo(visible_json({"revoked": {subject: name}}) if as_json else told)


@app.command()
@on_deployment
def disconnect(deployment: Deployment, session: SessionId, by: By = None, as_json: AsJson = False) -> None:
    """End a session's open calls and runs, send its clients away, and revoke its tokens."""
    deployment.run(lambda d: d.disconnect(session, by=who(by)))
    typer.echo(visible_json({"disconnected": session}) if as_json else f"Disconnected {session}.")


@app.command()
@on_deployment
def erase(
    deployment: Deployment, session: SessionId, yes: Yes = False, by: By = None, as_json: AsJson = False
) -> None:
    """Disconnect a session and remove its content. Idempotency keys and audit events stay."""
    confirm_erasing(session, yes)
    tell_erased(session, deployment.run(lambda d: d.erase(session, by=who(by))), as_json)
