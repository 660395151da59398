"""What the commands share: options, settings, and how a failure is told. Quick to import."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, TypeVar

import typer

if TYPE_CHECKING:
    from farcall import Dispatcher, Settings

T = TypeVar("T")
S = TypeVar("S", bound="Settings")

RedisUrl = Annotated[str | None, typer.Option(metavar="URL", help="Default: FARCALL_REDIS_URL.")]
Namespace = Annotated[str | None, typer.Option(metavar="NAME", help="Default: FARCALL_NAMESPACE.")]
Secret = Annotated[
    str | None, typer.Option(help="Default: FARCALL_SECRET, which other users of this machine cannot see.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


class Exit(IntEnum):
    REFUSED = 1
    USAGE = 2
    UNAVAILABLE = 3
    MAY_HAVE_RUN = 4
    INTERRUPTED = 130


def fail(message: str, code: Exit = Exit.REFUSED) -> NoReturn:
    """End the command with one line on stderr."""
    note(f"farcall: {message}")
    raise SystemExit(code)


def note(message: str) -> None:
    """A line for the person, on stderr, which leaves stdout to the answer."""
    from farcall_cli._text import visible

    typer.echo(visible(message), err=True)


def load_settings(kind: type[S], **flags: Any) -> S:
    """Settings from the flags that were given, and from `FARCALL_*` variables for the rest."""
    return kind(**{name: value for name, value in flags.items() if value is not None})


def with_dispatcher(
    redis_url: str | None, namespace: str | None, work: Callable[["Dispatcher"], Awaitable[T]]
) -> T:
    import asyncio

    from farcall import Dispatcher

    async def run() -> T:
        async with Dispatcher(redis_url, namespace=namespace, caller="cli") as dispatcher:
            return await work(dispatcher)

    return asyncio.run(run())


@contextmanager
def errors_as_messages() -> Iterator[None]:
    """Turn each fault that a user can cause into a line and an exit code."""
    try:
        yield
    except KeyboardInterrupt:
        raise SystemExit(Exit.INTERRUPTED) from None
    except Exception as error:
        from pydantic import ValidationError
        from pydantic_settings import SettingsError

        from farcall import FarcallError, InvalidRequest
        from farcall_client import ClientError

        if isinstance(error, ValidationError) and error.title.endswith("Settings"):
            mistakes = (
                "".join(f"FARCALL_{str(name).upper()}: " for name in each["loc"][:1])
                + each["msg"].removeprefix("Value error, ")
                for each in error.errors()
            )
            fail("; ".join(mistakes), Exit.USAGE)
        if isinstance(error, InvalidRequest | SettingsError):
            fail(str(error), Exit.USAGE)
        if isinstance(error, FarcallError):
            about = f" (call {error.call_id})" if error.call_id else ""
            fail(f"{error}{about}", Exit.UNAVAILABLE if error.retryable else Exit.REFUSED)
        if isinstance(error, OSError | ClientError):
            fail(str(error))
        raise
