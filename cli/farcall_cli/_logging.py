"""The log of a server command: one structured line for each event, on stderr."""

import logging
import sys
from enum import StrEnum
from typing import Annotated

import structlog
import typer
from structlog.typing import EventDict, Processor


class Level(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


class Format(StrEnum):
    CONSOLE = "console"
    JSON = "json"


LogLevel = Annotated[
    Level, typer.Option(envvar="FARCALL_LOG_LEVEL", case_sensitive=False, help="`debug` logs each call.")
]
LogFormat = Annotated[Format, typer.Option(envvar="FARCALL_LOG_FORMAT", case_sensitive=False)]


def _lift_fields(_: object, __: str, event: EventDict) -> EventDict:
    event.update(getattr(event["_record"], "fields", {}))
    return event


def configure_logging(level: Level, form: Format) -> None:
    render: list[Processor]
    if form is Format.JSON:
        render = [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    else:
        # The default traceback prints local variables, which hold arguments and tokens.
        plain = structlog.dev.plain_traceback
        render = [structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty(), exception_formatter=plain)]
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[
                _lift_fields,
                structlog.stdlib.add_log_level,
                structlog.stdlib.add_logger_name,
                structlog.processors.TimeStamper(fmt="iso"),
            ],
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *render],
        )
    )
    number = logging.getLevelNamesMapping()[level.upper()]
    # Below `warning`, other libraries log URLs, headers and whole frames.
    logging.basicConfig(handlers=[handler], level=max(number, logging.WARNING), force=True)
    logging.getLogger("farcall").setLevel(number)


def silence(event: str) -> None:
    """Leave one of farcall's events out of the log that `configure_logging` set up."""
    for handler in logging.getLogger().handlers:
        handler.addFilter(lambda record: getattr(record, "fields", {}).get("event") != event)
