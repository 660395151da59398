"""`farcall policy`: check, test, explain, apply and show."""

import json
from dataclasses import asdict
from decimal import Decimal
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from farcall import CallRequest, Dispatcher, Effect, Explanation, InvalidPolicy, Policy, Settings
from farcall.backend import Backend
from farcall.backend.policy_tests import together, try_call
from farcall.backend.support import (
    NO_POLICY,
    BadValue,
    authorizers_of,
    catalogue_of,
    expanded,
    freeze,
    limit_in_words,
    tightening,
    visible,
)
from farcall_cli._errors import Exit, fail
from farcall_cli._operator import Deployment, on_deployment
from farcall_cli._options import AsJson, By, who
from farcall_cli._text import local_time, print_json, print_table
from farcall_cli.commands.policy_testing import run_cases, show_changes

app = typer.Typer(help="Check, test, explain, apply and show policy.", no_args_is_help=True)

Files = Annotated[
    list[Path], typer.Argument(metavar="FILE...", help="JSON or YAML. Several make one policy.")
]


def _fail(message: str) -> NoReturn:
    """Unlike other failures, a policy's mistakes take several lines, each beginning with its place."""
    typer.echo(message, err=True)
    raise typer.Exit(1)


def _load(files: list[Path], consequence: str = "") -> Policy:
    try:
        policy = Policy.load(*files)
    except InvalidPolicy as error:
        _fail(f"{error}{consequence}")
    for note in policy.notes:
        typer.echo(f"note: {note}", err=True)
    return policy


def _summary(policy: Policy) -> str:
    rules, tools = len(policy.rule_ids), len(catalogue_of(policy))
    return f"{rules} rule{'s' * (rules != 1)}, {tools} tool{'s' * (tools != 1)} in the catalogue"


@app.command()
def check(files: Files) -> None:
    """Report every mistake, with its place. Needs no Redis."""
    typer.echo(f"No mistakes: {_summary(_load(files))}.")


@app.command()
@on_deployment
def test(
    deployment: Deployment,
    files: Files,
    cases: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Calls, and what each should get. Repeatable.")
    ] = None,
    audit: Annotated[
        bool, typer.Option("--audit", help="Show which decisions in the audit trail would change.")
    ] = False,
    last: Annotated[int, typer.Option(min=1, max=1_000_000, help="How many calls --audit replays.")] = 10_000,
) -> None:
    """Try the files on cases, which needs no Redis, or on the audit trail. Nothing is applied."""
    if not (cases or audit):
        fail("Give --cases FILE or --audit.", Exit.USAGE)
    if cases and deployment.tenant:
        fail("--tenant is for --audit. A case names its own `tenant` and `tenant_policy`.", Exit.USAGE)
    policy = _load(files)
    try:
        passed = run_cases(policy, cases) if cases else True
    except InvalidPolicy as error:
        _fail(str(error))
    if audit:
        deployment.run(lambda d: show_changes(d, policy, last))
    if not passed:
        raise typer.Exit(Exit.REFUSED)


@app.command()
@on_deployment
def apply(
    deployment: Deployment,
    files: Files,
    replace: Annotated[
        bool, typer.Option(help="With --no-replace, fail if another policy is in force.")
    ] = True,
    replaces: Annotated[
        int | None,
        typer.Option(min=0, metavar="VERSION", help="Fail unless this one is in force. 0 for none."),
    ] = None,
    by: By = None,
) -> None:
    """Check the files, and put them in force in place of the current policy, or of a tenant's own."""
    policy = _load(files, "\nNothing was applied; the policy in force stays.")
    if not replace and (in_force := deployment.run(Dispatcher.policy)):
        if in_force[1].document != policy.document:
            _fail(f"Policy version {in_force[0]} differs, and stays. To replace it, leave out --no-replace.")
        typer.echo(f"Policy version {in_force[0]} is already this one.")
        return
    expected, author = replaces if replace else 0, by and who(by)
    version = deployment.run(lambda d: d.apply_policy(policy, by=author, replaces=expected))
    typer.echo(f"Applied policy version {version}: {_summary(policy)}.")


@app.command()
@on_deployment
def show(
    deployment: Deployment,
    expand: Annotated[bool, typer.Option("--expand", help="Write its presets out as rules.")] = False,
) -> None:
    """Print the policy in force, as JSON that `apply` accepts. Its version goes to stderr."""
    in_force = deployment.run(Dispatcher.policy)
    if in_force is None and deployment.tenant:
        _fail(f"{deployment.tenant} has no policy of its own.")
    if in_force is None:
        _fail(NO_POLICY.evaluate(CallRequest("", "")).message)
    version, policy = in_force
    typer.echo(f"Policy version {version}: {_summary(policy)}.", err=True)
    typer.echo(json.dumps(json.loads((expanded(policy) if expand else policy).document), indent=2))


@app.command()
@on_deployment
def history(deployment: Deployment, as_json: AsJson = False) -> None:
    """The newest 50 versions, with who applied each and when. With --json, also the policies."""
    versions = deployment.run(Dispatcher.policy_history)
    if as_json:
        print_json(
            [
                {"version": v.version, "by": v.by, "at_ms": v.at_ms, "policy": json.loads(v.policy.document)}
                for v in versions
            ]
        )
    else:
        rows = [
            (str(each.version), local_time(each.at_ms), each.by, _summary(each.policy)) for each in versions
        ]
        print_table(rows, head=("VERSION", "APPLIED", "BY", "HAS"), if_empty="No policy has been applied.")


@app.command()
@on_deployment
def explain(
    deployment: Deployment,
    tool: Annotated[str, typer.Argument(help="The tool's name.")],
    file: Annotated[
        list[Path] | None, typer.Option("--file", "-f", help="Default: the policy in force.")
    ] = None,
    args: Annotated[str, typer.Option(help="The arguments, as JSON.")] = "{}",
    caller: Annotated[str, typer.Option(help="The agent or service that calls.")] = "agent",
    effect: Annotated[
        Effect | None, typer.Option(help="As the client declares it. The catalogue wins.")
    ] = None,
    resource: Annotated[
        list[str] | None, typer.Option(help="One that a mapper would give. Repeatable.")
    ] = None,
    purpose: Annotated[str | None, typer.Option(help="The purpose that the caller states.")] = None,
    user: Annotated[str | None, typer.Option(help="The user for whom the tool would run.")] = None,
    role: Annotated[list[str] | None, typer.Option(help="A role of that user. Repeatable.")] = None,
    client: Annotated[str | None, typer.Option(help="The client's id.")] = None,
    context: Annotated[str, typer.Option(help="The client's context, as JSON.")] = "{}",
    session: Annotated[
        str | None,
        typer.Option(
            help="Its labels count, and its client gives the effect, user, roles and context not given."
        ),
    ] = None,
    lookup: Annotated[
        bool,
        typer.Option("--lookup", help="Read --session from Redis with --file too, where it is only an id."),
    ] = False,
    label: Annotated[
        list[str] | None, typer.Option(help="A label of the thread, and so of the session. Repeatable.")
    ] = None,
    session_label: Annotated[
        list[str] | None, typer.Option(help="A label of another thread. Repeatable.")
    ] = None,
    thread: Annotated[str, typer.Option(help="The thread's name.")] = "",
    user_message: Annotated[
        list[str] | None, typer.Option(help="What the user wrote in it. Repeatable.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Say which rule decides a call, and why. Nothing runs, and Python authorizers are not asked."""
    own, tenant = None, deployment.tenant
    if file:
        policy = _load(file)
    else:
        in_force = Deployment(None, deployment.redis_url, deployment.namespace).run(Dispatcher.policy)
        policy = in_force[1] if in_force else NO_POLICY
        if tenant and (in_force := deployment.run(Dispatcher.policy)):
            own = tightening(in_force[1].document)
    size, depth = (Settings.model_fields[name].default for name in ("argument_bytes", "depth"))
    try:
        arguments, _ = freeze(args, max_bytes=size, max_depth=depth, root="--args")
        reported, _ = freeze(context, max_bytes=size, max_depth=depth, root="--context")
    except BadValue as error:
        _fail(str(error))
    request = CallRequest(
        session=session or "session",
        tool=tool,
        arguments=arguments,
        caller=caller,
        effect=effect,
        resources=tuple(dict.fromkeys(resource)) if resource else None,
        purpose=purpose,
        user=user,
        roles=tuple(role or ()),
        client=client,
        context=reported,
        labels=(*(label or ()), *(session_label or ())),
        thread=thread,
        thread_labels=tuple(label or ()),
        tenant=tenant,
    )
    runs_on = None
    if session and file and not lookup:
        typer.echo("note: the session's labels and client were not looked up. Add --lookup.", err=True)
    elif session:
        given = request
        request, runs_on = deployment.run(lambda d: Backend(d).ops.with_session(given))
        if not runs_on:
            typer.echo(f"note: no client of the session {session} offers this tool.", err=True)
    try:
        request, result = try_call(together(policy, own), request, user_message or (), runs_on)
    except BadValue as error:
        _fail(str(error))
    if result.decision == "invalid":
        problem = visible(result.message)
        typer.echo(f"note: this call would end `invalid` before policy saw it: {problem}", err=True)
    explanation = result.explanations[0]
    facts: dict[str, object] = {"effect": request.effect, "resources": request.resources}
    lines = _lines(policy, request, explanation)
    if own:
        decision, tenants = result.decision, result.explanations[1]
        facts |= {"decision": decision, "tenant": asdict(tenants)}
        lines = [
            decision,
            "",
            "The operator's policy:",
            *lines,
            "",
            f"{tenant}'s:",
            *_lines(own, request, tenants),
        ]
    typer.echo(
        json.dumps(asdict(explanation) | facts, indent=2) if as_json else "\n".join(map(visible, lines))
    )


def _lines(policy: Policy, request: CallRequest, explanation: Explanation) -> list[str]:
    ruling = explanation.ruling
    lines = [ruling.decision + (f", by {ruling.rule}" if ruling.rule else "")]
    if ruling.decision == "deny":
        lines.append(f"  {ruling.reason}: {ruling.message}")
    else:
        for ask in ruling.asks:
            who = "another user" if ask.other_user else "an approver"
            role = f" with the role {ask.role}" if ask.role else ""
            lines.append(f"  {ask.rule} needs {who}{role}. {ask.message}".rstrip())
        for charge in ruling.charges:
            lines.append(
                f"  It counts {charge.amount} under {charge.rule}, which allows {limit_in_words(charge)}."
            )
            if Decimal(charge.amount) > Decimal(charge.max):
                lines.append("  That alone is over the limit, so the call cannot start.")
            if charge.by == "user" and not request.user:
                lines.append("  With no user, the call cannot start.")
        if (entry := catalogue_of(policy).get(request.tool)) and entry.consent:
            lines.append(f"  The user must also consent: {entry.consent.message}")
        if authorizers_of(policy):
            lines.append(f"  These authorizers must also agree: {', '.join(authorizers_of(policy))}")
    resources = "unstated" if request.resources is None else json.dumps(request.resources, ensure_ascii=False)
    lines += ["", f"caller {request.caller}, effect {request.effect or 'unstated'}, resources {resources}"]
    width = max((len(trace.rule) for trace in explanation.rules), default=0)
    lines += [f"  {t.result:7}  {t.decision:5}  {t.rule:{width}}  {t.why}" for t in explanation.rules]
    return lines
