"""What a server command tells the outside about itself: spans, and that it is alive."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from farcall import Dispatcher, FarcallError, Settings
from farcall_cli._common import Exit, fail

_ALIVE_INTERVAL = 2

AliveFile = Annotated[
    Path | None, typer.Option(help="Touched every 2 s while Redis answers, for a health check.")
]


def export_spans(settings: Settings, service: str) -> None:
    """With tracing on, send spans over OTLP/HTTP to where the `OTEL_*` variables say."""
    if not settings.tracing:
        return
    try:
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        fail("FARCALL_TRACING needs farcall's `otel` extra. Install `farcall[otel]`.", Exit.USAGE)
    name = os.environ.get("OTEL_SERVICE_NAME", service)
    provider = TracerProvider(resource=Resource.create({"service.name": name}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)


async def stay_alive(dispatcher: Dispatcher, file: Path | None) -> NoReturn:
    while True:
        if file:
            with suppress(FarcallError):
                await dispatcher._core.node.command(0, "PING")
                file.touch()
        await asyncio.sleep(_ALIVE_INTERVAL)
