"""`farcall approvals`. Whoever can reach Redis is trusted to say who they are."""

import sys
from typing import Annotated

import typer

from farcall import Approval, Decision, Dispatcher
from farcall.backend import Backend
from farcall.backend.clients import call_digest
from farcall.backend.support import check_text
from farcall_cli._errors import Exit, fail
from farcall_cli._operator import Deployment, on_deployment
from farcall_cli._options import AsJson, By, who
from farcall_cli._text import local_time, print_facts, print_json, print_table, visible, visible_json

app = typer.Typer(help="List, show and answer approvals; revoke grants and consent.", no_args_is_help=True)

Id = Annotated[str, typer.Argument(metavar="ID", help="The approval's id.")]
User = Annotated[str, typer.Argument(help="The user's id, as in their tokens.")]
Roles = Annotated[list[str] | None, typer.Option("--role", help="A role of theirs. Repeatable.")]

_REFUSALS = {
    "already_decided": "It has already been answered.",
    "grant_spent": "Its grant has been spent: the call has started.",
    "grant_revoked": "Its grant has been revoked.",
    "grant_expired": "Its grant has expired.",
    "grant_voided": "Its grant is void: a later approver changed the arguments.",
    "not_offered": "It cannot be allowed for the whole thread. It stays open.",
    "approval_expired": "It expired unanswered.",
    "approval_withdrawn": "It has been withdrawn.",
    "no_grant": "It has no grant to revoke. To refuse an open approval, decline it.",
    "wrong_digest": "The digest is not this call's.",
    "wrong_approver": "It needs another approver. `show` says whom; name them with --by and --role.",
    "unknown_approval": "There is no such approval.",
}


@app.command("list")
@on_deployment
def list_open(
    deployment: Deployment,
    session: Annotated[str | None, typer.Option(help="Default: all sessions.")] = None,
    as_json: AsJson = False,
) -> None:
    """The oldest 1,000 open approvals."""
    approvals = deployment.run(lambda dispatcher: dispatcher.approvals(session))
    if as_json:
        print_json(approvals)
    else:
        # Arguments are left out: a reader could mistake truncated ones for the whole.
        rows = [(a.id, a.kind, a.session, a.tool, local_time(a.expires_ms), a.caller) for a in approvals]
        head = ("ID", "KIND", "SESSION", "TOOL", "EXPIRES", "CALLER")
        print_table(rows, head=head, if_empty="No approval is open.")


@app.command()
@on_deployment
def show(deployment: Deployment, approval_id: Id, as_json: AsJson = False) -> None:
    """Exactly what will run if it is approved."""
    approval = _read(deployment, approval_id)
    if as_json:
        print_json(approval)
    else:
        _describe(approval)


@app.command()
@on_deployment
def approve(
    deployment: Deployment,
    approval_id: Id,
    digest: Annotated[
        str | None, typer.Option(help="The digest that `show` printed. Without it, you are shown and asked.")
    ] = None,
    by: By = None,
    roles: Roles = None,
    remember: Annotated[
        bool, typer.Option("--remember", help="For consent: allow its categories from now on.")
    ] = False,
    expires_in: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="The grant lapses if it is not spent by then.")
    ] = None,
    arguments: Annotated[
        str | None, typer.Option("--args", metavar="JSON", help="All the arguments to run instead.")
    ] = None,
    for_thread: Annotated[
        bool, typer.Option("--for-thread", help="Also allow such calls for the rest of the thread.")
    ] = False,
) -> None:
    """Let one call run once, with exactly these arguments."""
    approver = who(by)
    if digest is None:
        approval = _read(deployment, approval_id)
        _describe(approval)
        if arguments is not None:
            typer.echo(f"to run instead\n{visible(arguments)}")
        if not sys.stdin.isatty():
            fail("Not approved: there is no terminal to ask at. Pass --digest.", Exit.USAGE)
        if not typer.confirm(f"\nApprove as {visible(approver)}?"):
            fail("Not approved. The approval stays open.")
        digest = approval.digest
    decision = deployment.run(
        lambda dispatcher: dispatcher.decide(
            approval_id,
            approved=True,
            digest=digest,
            by=approver,
            roles=roles or (),
            remember=remember,
            expires_in=expires_in,
            arguments=arguments,
            for_thread=for_thread,
        )
    )
    _tell(decision, "Approved.")


@app.command()
@on_deployment
def decline(
    deployment: Deployment,
    approval_id: Id,
    reason: Annotated[str, typer.Option(help="Goes to the model.")] = "",
    by: By = None,
    roles: Roles = None,
) -> None:
    """Refuse a call. It ends as `declined`."""
    approver, digest = who(by), _read(deployment, approval_id).digest
    decision = deployment.run(
        lambda dispatcher: dispatcher.decide(
            approval_id, approved=False, digest=digest, by=approver, roles=roles or (), reason=reason
        )
    )
    _tell(decision, "Declined.")


@app.command()
@on_deployment
def revoke_grant(deployment: Deployment, approval_id: Id, by: By = None) -> None:
    """Take back a yes whose call has not started, or one for a whole thread."""
    decision = deployment.run(lambda dispatcher: dispatcher.revoke_grant(approval_id, by=who(by)))
    _require(decision)
    ended = decision.reason == "grant_revoked"
    typer.echo("Revoked. The call will not run." if ended else "Revoked. Later calls in the thread will ask.")


@app.command()
@on_deployment
def thread_grants(
    deployment: Deployment,
    session: Annotated[str, typer.Argument(help="The session's id.")],
    thread: Annotated[str | None, typer.Option(help="Default: all threads.")] = None,
    as_json: AsJson = False,
) -> None:
    """What is allowed for the rest of a thread."""
    grants = deployment.run(lambda d: d.thread_grants(session, thread=thread))
    if as_json:
        print_json(grants)
    else:
        rows = [(g.id, g.thread, g.user, g.tool, g.by, ", ".join(g.resources)) for g in grants]
        head = ("ID", "THREAD", "USER", "TOOL", "BY", "RESOURCES")
        print_table(rows, head=head, if_empty="Nothing is allowed for a whole thread.")


@app.command()
@on_deployment
def consents(deployment: Deployment, user: User, as_json: AsJson = False) -> None:
    """The categories that a user allows without being asked."""
    allowed = deployment.run(lambda dispatcher: dispatcher.consents(user))
    if as_json:
        print_json(allowed)
    else:
        rows = [(each.category, local_time(each.since_ms)) for each in allowed]
        print_table(rows, head=("CATEGORY", "SINCE"), if_empty=f"{user} has no remembered consent.")


@app.command()
@on_deployment
def revoke_consent(
    deployment: Deployment,
    user: User,
    category: Annotated[str | None, typer.Argument(help="Default: all.")] = None,
) -> None:
    """Withdraw consent, whether remembered or given to a call that has not started."""

    async def work(dispatcher: Dispatcher) -> set[str]:
        before = {each.category for each in await dispatcher.consents(user)}
        await dispatcher.revoke_consent(user, category)
        return before - {each.category for each in await dispatcher.consents(user)}

    forgotten = ", ".join(sorted(deployment.run(work)))
    typer.echo(visible(f"Revoked: {forgotten}." if forgotten else f"{user} had no such remembered consent."))


def _read(deployment: Deployment, approval_id: str) -> Approval:
    """An open approval, whose digest has been checked to cover what is shown of it."""
    check_text("ID", approval_id)
    approval = deployment.run(lambda d: Backend(d).approval(approval_id))
    if approval is None:
        fail(f"No approval {approval_id} is open. It may have been answered, or have expired.")
    signed = {"session", "call_id", "tool", "effect", "resources", "purpose", "client", "arguments", "nonce"}
    if call_digest(**approval.model_dump(include=signed)) != approval.digest:
        fail(f"The stored call of {approval_id} does not match its digest. Do not approve it.")
    return approval


def _describe(approval: Approval) -> None:
    if approval.kind == "consent":
        needs = f"the consent of {approval.user}"
    else:
        needs = f"an approver other than {approval.user}" if approval.other_user else "an approver"
        needs += f" with the role {approval.role}" if approval.role else ""
    facts = {
        "approval": approval.id,
        "call": approval.call_id,
        "tenant": approval.tenant,
        "session": approval.session,
        "caller": approval.caller,
        "purpose": approval.purpose,
        "for user": approval.user,
        "on client": approval.client,
        "rule": approval.rule,
        "message": approval.message,
        **{
            f"untrusted {number}": each.describe() + (f", by {each.call_id}" if each.call_id else "")
            for number, each in enumerate(approval.untrusted, 1)
        },
        "needs": needs,
        "editable": "all" if approval.editable is True else ", ".join(approval.editable or ()),
        "for thread": "offered" if approval.for_thread else None,
        "categories": ", ".join(approval.categories),
        "expires": local_time(approval.expires_ms),
        "digest": approval.digest,
        "tool": approval.tool,
        "effect": approval.effect or "unstated",
        "resources": approval.resources and visible_json(approval.resources, indent=None),
    }
    print_facts(facts)
    typer.echo(f"arguments\n{visible_json(approval.arguments)}")


def _require(decision: Decision) -> None:
    if not decision:
        answer = "approved" if decision.approved else "declined"
        record = f" {decision.by} {answer} it." if decision.by else ""
        fail(f"Refused ({decision.reason}). {_REFUSALS.get(decision.reason, decision.message)}{record}")


def _tell(decision: Decision, done: str) -> None:
    _require(decision)
    if decision.reason == "recorded":
        typer.echo(done)
    else:
        typer.echo(f"That answer was already on record, so nothing changed. {_REFUSALS[decision.reason]}")
