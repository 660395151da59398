"""Exporting a server command's spans."""

import os

from farcall import Settings
from farcall.backend.support import how_to_install
from farcall_cli._errors import Exit, fail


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
        fail(f"FARCALL_TRACING needs farcall's `otel` extra. {how_to_install('otel')}", Exit.USAGE)
    name = os.environ.get("OTEL_SERVICE_NAME", service)
    provider = TracerProvider(resource=Resource.create({"service.name": name}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
