"""`farcall ops budgets`."""

from typing import Annotated, Literal

import typer

from farcall import Budget, Dispatcher
from farcall.backend.support import duration_in_words, scoped
from farcall_cli._errors import Exit, fail, note
from farcall_cli._operator import Deployment, on_deployment
from farcall_cli._options import AsJson
from farcall_cli._text import local_time, print_json, print_table

_HEAD = ("BY", "OWNER", "RULE", "COUNTS", "USED", "MAX", "PER", "SOME FREES AT")


@on_deployment
def budgets(
    deployment: Deployment,
    session: Annotated[str | None, typer.Option(help="Only this session's.")] = None,
    user: Annotated[str | None, typer.Option(help="Only this user's.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10_000, help="The most to list.")] = 200,
    as_json: AsJson = False,
) -> None:
    """What sessions, users and tenants have used under the rules' limits."""
    if session is not None and user is not None:
        fail("Give either --user or --session.", Exit.USAGE)
    owner = session if user is None else user
    by: Literal["session", "user"] | None = None if owner is None else "session" if user is None else "user"

    async def read(dispatcher: Dispatcher) -> tuple[list[Budget], bool]:
        found: list[Budget] = []
        cursor = None
        while len(found) < limit:
            page = await dispatcher.budgets(
                by=by, owner=owner, cursor=cursor, limit=min(1000, limit - len(found))
            )
            found += page.budgets
            if not (cursor := page.cursor):
                break
        return found, bool(cursor)

    found, more = deployment.run(read)
    if as_json:
        print_json(found)
    else:
        print_table([_row(each) for each in found], head=_HEAD, if_empty="Nothing is used under any limit.")
    if more:
        note("There may be more. Raise --limit.")


def _row(budget: Budget) -> tuple[str, ...]:
    owner = scoped(budget.tenant, budget.owner) if budget.owner else budget.tenant or "(default)"
    amounts = (f"{budget.used:f}", f"{budget.max:f}", duration_in_words(budget.per_ms))
    frees = local_time(budget.frees_at_ms) if budget.frees_at_ms else ""
    return (budget.by, owner, budget.rule, budget.sum or "calls", *amounts, frees)
