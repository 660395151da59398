"""Logging: structlog events, through the standard `farcall` logger so that the host decides what is shown.

A record's message is `key=value` text, and its `fields` attribute holds the same as a dict.
Log ids, names and reason codes. Never log arguments, results or tokens.
"""

import logging
from typing import Any

import structlog
from structlog.typing import EventDict

_as_text = structlog.processors.KeyValueRenderer(key_order=["event"])


def _to_record(logger: logging.Logger, method: str, event: EventDict) -> dict[str, Any]:
    exc_info = event.pop("exc_info", None)
    fields = dict(event)
    return {"msg": _as_text(logger, method, event), "exc_info": exc_info, "extra": {"fields": fields}}


def get_logger(name: str) -> structlog.stdlib.BoundLogger:
    logger: structlog.stdlib.BoundLogger = structlog.wrap_logger(
        logging.getLogger(name),
        wrapper_class=structlog.stdlib.BoundLogger,
        processors=[structlog.stdlib.filter_by_level, _to_record],
        cache_logger_on_first_use=True,
    )
    return logger
