"""The `farcall ops` commands about users and tenants."""

import sys
from dataclasses import astuple
from datetime import datetime
from typing import Annotated

import typer
from pydantic import ValidationError

from farcall import Dispatcher, TenantLimits
from farcall_cli._errors import Exit, fail
from farcall_cli._operator import Deployment, on_deployment
from farcall_cli._options import AsJson, By, Namespace, RedisUrl, who
from farcall_cli._text import print_json, print_table, visible, visible_json

Yes = Annotated[bool, typer.Option("--yes", help="Do not ask first.")]
UserId = Annotated[str, typer.Argument(help="The user's id.")]
OneTenant = Annotated[str, typer.Option(metavar="ID", help="The tenant.")]
Day = Annotated[datetime | None, typer.Option(formats=["%Y-%m-%d"], help="In UTC. Default: today.")]


def confirm_erasing(what: str, yes: bool) -> None:
    if not (yes or sys.stdin.isatty()):
        fail("Not erased: there is no terminal to ask at. Pass --yes.", Exit.USAGE)
    if not (yes or typer.confirm(f"Erase {visible(what)} for good?", err=True)):
        fail("Not erased.")


def tell_erased(what: str, erased: int, as_json: bool) -> None:
    told = f"Erased {visible(what)}, with {erased} outcomes."
    typer.echo(visible_json({"erased_calls": erased}) if as_json else told)


@on_deployment
def user_sessions(deployment: Deployment, user: UserId, as_json: AsJson = False) -> None:
    """The sessions that a user has been in, latest first."""
    found = deployment.run(lambda d: d.sessions(user))
    if as_json:
        print_json(found)
    else:
        print_table([(each,) for each in found], head=("SESSION",), if_empty="The user has no session.")


@on_deployment
def erase_user(
    deployment: Deployment, user: UserId, yes: Yes = False, by: By = None, as_json: AsJson = False
) -> None:
    """Revoke a user's tokens and consents, and erase all their sessions, shared ones too."""
    confirm_erasing(what := f"the user {user}", yes)
    erased = deployment.run(lambda d: d.erase_user(user, by=who(by)))
    tell_erased(what, erased, as_json)


def erase_tenant(
    tenant: OneTenant,
    yes: Yes = False,
    by: By = None,
    as_json: AsJson = False,
    redis_url: RedisUrl = None,
    namespace: Namespace = None,
) -> None:
    """Revoke a tenant's tokens, and erase its sessions, consents, policy and limits."""
    confirm_erasing(what := f"the tenant {tenant}", yes)
    erased = Deployment(tenant, redis_url, namespace).run(lambda d: d.erase_tenant(by=who(by)))
    tell_erased(what, erased, as_json)


def limits(
    tenant: OneTenant,
    changes: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME=NUMBER]...", help="Such as open_calls=100. NAME=none lifts a limit."),
    ] = None,
    by: By = None,
    as_json: AsJson = False,
    redis_url: RedisUrl = None,
    namespace: Namespace = None,
) -> None:
    """Show or change the limits on all of a tenant's sessions together."""
    asked = {
        name: None if value == "none" else value
        for name, _, value in (c.partition("=") for c in changes or ())
    }
    try:
        changed = TenantLimits.model_validate(asked, strict=False).model_dump(exclude_unset=True)
    except ValidationError as error:
        mistakes = "; ".join(f"{each['loc'][0]}: {each['msg']}" for each in error.errors())
        fail(f"{mistakes}. The limits are: {', '.join(TenantLimits.model_fields)}.", Exit.USAGE)

    async def work(dispatcher: Dispatcher) -> TenantLimits:
        now = (await dispatcher.limits()).model_copy(update=changed)
        if changed:
            await dispatcher.set_limits(now, by=who(by))
        return now

    found = Deployment(tenant, redis_url, namespace).run(work).model_dump()
    if as_json:
        print_json(found)
    else:
        print_table([(name, "none" if value is None else str(value)) for name, value in found.items()])


def usage(
    first: Day = None,
    last: Day = None,
    as_json: AsJson = False,
    tenant: Annotated[str | None, typer.Option(metavar="ID", help="Default: every named tenant.")] = None,
    redis_url: RedisUrl = None,
    namespace: Namespace = None,
) -> None:
    """Calls, runs and tokens, by tenant and day."""
    days = [each.date() if each else None for each in (first, last)]
    found = Deployment(tenant, redis_url, namespace).run(lambda d: d.usage(*days))
    if as_json:
        print_json(found)
    else:
        head = ("TENANT", "DAY", "CALLS", "RUNS", "INPUT TOKENS", "OUTPUT TOKENS")
        print_table(
            [tuple(map(str, astuple(each))) for each in found], head=head, if_empty="Nothing was used."
        )
