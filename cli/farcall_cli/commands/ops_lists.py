"""The `farcall ops` commands that search: `calls`, `approvals`, `runs` and `search`."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any, TypeVar

import typer

from farcall import Dispatcher
from farcall.backend import Backend
from farcall.backend.ops import Operations, Page, Search
from farcall.backend.support import scoped
from farcall_cli._errors import Exit, fail, note
from farcall_cli._operator import Deployment, on_deployment
from farcall_cli._options import AsJson
from farcall_cli._text import print_json, print_table
from farcall_cli.commands.ops_events import as_json_line, as_line, print_lines

Item = TypeVar("Item")

_SINGLE = ("session", "user", "tool", "rule")

Limit = Annotated[int, typer.Option(min=1, max=10_000, help="The most to list.")]
Cursor = Annotated[str | None, typer.Option(help="Go on from where an earlier list ended.")]
Where = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[FIELD=VALUE]...",
        help="Only those that match: session, user, tool, rule, state, or an event's type. A bare name is any of "
        "the first four, a caller, a reason or a call's id.",
    ),
]


def _search(where: list[str] | None, *repeatable: str) -> Search:
    single: dict[str, str] = {}
    several: dict[str, list[str]] = {name: [] for name in repeatable}
    for condition in where or ():
        field, equals, value = condition.partition("=")
        if not equals:
            field, value = "text", condition
        if value and field in several:
            several[field].append(value)
        elif value and field not in single and (field in _SINGLE or not equals):
            single[field] = value
        else:
            fields = ", ".join((*_SINGLE, *repeatable))
            fail(
                f"{condition!r} is not FIELD=VALUE, or is given twice. The fields are: {fields}.", Exit.USAGE
            )
    return Search(**single, states=several["state"], types=several.get("type", ()))


def note_the_rest(page: Page[Any]) -> None:
    if page.cursor:
        note(f"These are {len(page.items)} of {page.total}. For the next, add --cursor {page.cursor}")


def _command(
    summary: str,
    read: Callable[[Operations, Search, str | None, int], Awaitable[Page[Item]]],
    head: Sequence[str],
    row: Callable[[Item], Sequence[str]],
) -> Callable[..., None]:
    def command(
        deployment: Deployment,
        where: Where = None,
        limit: Limit = 200,
        cursor: Cursor = None,
        as_json: AsJson = False,
    ) -> None:
        sought = _search(where, "state")
        page = deployment.run(lambda d: read(Backend(d).ops, sought, cursor, limit))
        if as_json:
            print_json(page.items)
        else:
            none = "None that is open matches." if where else "None is open."
            print_table(list(map(row, page.items)), head=head, if_empty=none)
        note_the_rest(page)

    command.__doc__ = summary
    return on_deployment(command)


OPEN_LISTS = {
    "calls": _command(
        "Open calls, oldest first, and why each waits.",
        Operations.open_calls,
        ("ID", "STATE", "SESSION", "TOOL", "WHY"),
        lambda call: (call.id, call.state, scoped(call.tenant, call.session), call.tool, call.why),
    ),
    "approvals": _command(
        "Open approvals, oldest first. `farcall approvals` answers them.",
        Operations.approvals,
        ("ID", "CALL", "SESSION", "USER", "TOOL", "RULE"),
        lambda a: (a.id, a.call_id, scoped(a.tenant, a.session), a.user or "", a.tool, a.rule),
    ),
    "runs": _command(
        "Open runs, oldest first, and why each waits.",
        Operations.open_runs,
        ("ID", "STATE", "SESSION", "THREAD", "AGENT", "WHY"),
        lambda run: (run.id, run.state, scoped(run.tenant, run.session), run.thread, run.agent, run.why),
    ),
}


@on_deployment
def search(
    deployment: Deployment,
    where: Where = None,
    limit: Limit = 200,
    cursor: Cursor = None,
    as_json: AsJson = False,
) -> None:
    """Find events in the whole audit trail, newest first, by its index."""
    sought = _search(where, "state", "type")

    async def work(dispatcher: Dispatcher) -> None:
        position, left = cursor, limit
        while left:
            found = await Backend(dispatcher).ops.search_events(sought, position, min(left, 1000))
            print_lines(map(as_json_line if as_json else as_line, found.events))
            position, left = found.cursor, left - len(found.events)
            if position is None:
                break
        if position:
            note(f"There may be more. For the next, add --cursor {position}")
        elif left == limit:
            note("No event matches.")

    deployment.run(work)
