"""`farcall ops events` and `farcall ops export`."""

import os
import sys
from collections.abc import AsyncIterator, Iterable
from typing import Annotated

import typer

from farcall import Dispatcher, Event, EventPage
from farcall.backend import Backend
from farcall_cli._errors import Exit, fail, note
from farcall_cli._operator import Deployment, on_deployment
from farcall_cli._options import AsJson
from farcall_cli._text import local_time, visible, visible_json

_PAGE = 2000
_GAP = "Retention removed some events before they were read."
_IN_A_LINE = ("tenant", "session", "call_id", "tool", "state", "reason", "rule", "client", "user", "by")

Where = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[FIELD=VALUE]...",
        help="Only events that match, such as session=s1 state=denied. Name a field twice for either value.",
    ),
]
Since = Annotated[float | None, typer.Option(min=0, max=1e9, metavar="SECONDS", help="Begin this long ago.")]


@on_deployment
def events(
    deployment: Deployment,
    where: Where = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on printing new ones.")] = False,
    since: Since = 60,
    as_json: AsJson = False,
) -> None:
    """Print recent events, one to a line."""
    wanted = _conditions(where)

    async def work(dispatcher: Dispatcher) -> None:
        cursor = await Backend(dispatcher).ops.recent_cursor(since or 0)
        pages = dispatcher.follow_events(cursor, limit=_PAGE) if follow else until_now(dispatcher, cursor)
        async for page in pages:
            if page.gap:
                note(_GAP)
            print_lines(map(as_json_line if as_json else as_line, _matching(page, wanted)))

    deployment.run(work)


@on_deployment
def export(
    deployment: Deployment,
    where: Where = None,
    since: Since = None,
    cursor: Annotated[str | None, typer.Option(help="Go on from where an earlier export ended.")] = None,
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = True,
) -> None:
    """Print the audit trail as JSON Lines. The cursor for the next export goes to stderr."""
    wanted = _conditions(where)
    if cursor is not None and since is not None:
        fail("Give --since or --cursor, not both.", Exit.USAGE)

    async def work(dispatcher: Dispatcher) -> bool:
        position, gap = cursor if since is None else await Backend(dispatcher).ops.recent_cursor(since), False
        async for page in until_now(dispatcher, position):
            print_lines(map(as_json_line, _matching(page, wanted)))
            position, gap = page.cursor, gap or page.gap
        note(f"cursor {position}")
        return gap

    if deployment.run(work):
        fail(_GAP)


async def until_now(dispatcher: Dispatcher, cursor: str | None) -> AsyncIterator[EventPage]:
    """The pages up to the time of this call, so the loop ends even if events come faster than they are read."""
    began = await Backend(dispatcher).ops.now_ms()
    while True:
        yield (page := await dispatcher.events(cursor, limit=_PAGE))
        if not page.more or (page.events and page.events[-1].at_ms > began):
            return
        cursor = page.cursor


def _conditions(where: list[str] | None) -> dict[str, set[str]]:
    wanted: dict[str, set[str]] = {}
    for condition in where or ():
        field, equals, value = condition.partition("=")
        if not equals or field not in Event.__dataclass_fields__:
            fields = ", ".join(Event.__dataclass_fields__)
            fail(f"{condition!r} is not FIELD=VALUE. The fields are: {fields}.", Exit.USAGE)
        wanted.setdefault(field, set()).add(value)
    return wanted


def _matching(page: EventPage, wanted: dict[str, set[str]]) -> Iterable[Event]:
    return (e for e in page.events if all(str(getattr(e, name)) in values for name, values in wanted.items()))


def as_json_line(event: Event) -> str:
    return visible_json(event, indent=None)


def as_line(event: Event) -> str:
    facts = (f"{name}={value}" for name in _IN_A_LINE if (value := getattr(event, name)))
    return visible(f"{local_time(event.at_ms)} {event.type:19} {' '.join(facts)}")


def print_lines(lines: Iterable[str]) -> None:
    try:
        typer.echo("".join(f"{each}\n" for each in lines), nl=False)
    except BrokenPipeError:  # The reader, such as `head`, closed the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit from None
