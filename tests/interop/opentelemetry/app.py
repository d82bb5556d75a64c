"""A note store that exports each tenant's spans as gzipped OTLP protobuf, to a URL that it sets.

With FAULT=shared-provider, every exporter is attached to one tracer provider.
"""

import os
from collections import defaultdict
from typing import Annotated

from fastapi import Body, FastAPI
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from web import CurrentCaller

Text = Annotated[str, Body(embed=True)]

app = FastAPI()
notes: defaultdict[str, list[str]] = defaultdict(list)
providers: defaultdict[str, TracerProvider] = defaultdict(TracerProvider)
processors: dict[str, BatchSpanProcessor] = {}


def get_provider(tenant: str) -> TracerProvider:
    return providers["" if os.environ.get("FAULT") == "shared-provider" else tenant]


@app.post("/tracing")
async def add_exporter(me: CurrentCaller, endpoint: Text) -> None:
    exporter = OTLPSpanExporter(f"{endpoint}/v1/traces", compression=Compression.Gzip)
    processors[me.tenant] = BatchSpanProcessor(exporter, schedule_delay_millis=300)
    get_provider(me.tenant).add_span_processor(processors[me.tenant])


@app.delete("/tracing")
def remove_exporter(me: CurrentCaller) -> None:
    processors.pop(me.tenant).shutdown()


@app.post("/notes")
async def add_note(me: CurrentCaller, text: Text) -> None:
    tracer = get_provider(me.tenant).get_tracer("notes")
    with tracer.start_as_current_span("add_note", attributes={"input.value": text}):
        notes[me.key].append(text)


@app.get("/notes")
async def list_notes(me: CurrentCaller) -> list[str]:
    return notes[me.key]
