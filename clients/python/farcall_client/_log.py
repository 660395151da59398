"""The client's log: silent until the program configures `logging`, and free of users' data."""

import logging

import structlog

_logger = logging.getLogger("farcall_client")
_logger.addHandler(logging.NullHandler())

log: structlog.stdlib.BoundLogger = structlog.wrap_logger(
    _logger,
    processors=[structlog.stdlib.filter_by_level, structlog.processors.KeyValueRenderer(key_order=["event"])],
    wrapper_class=structlog.stdlib.BoundLogger,
)

# At DEBUG, websockets logs every header and frame, and so tokens, arguments and results.
socket_logger = _logger.getChild("websocket")
socket_logger.setLevel(logging.INFO)
