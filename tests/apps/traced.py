"""Tasks beside a real tracing library, which writes its spans to files. `TRACED_BY` names it."""

import json
import os
from pathlib import Path

from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

from cache_middleware import Exact, TaskCache
from tests.support.app import FOLDER_VARIABLE, hold, make_app, record_run

TRACED_BY = os.environ.get("TRACED_BY")
tracer = trace.get_tracer("user")


def export(file, record):
    with Path(os.environ[FOLDER_VARIABLE], file).open("ab", buffering=0) as lines:
        lines.write(json.dumps(record, default=str).encode() + b"\n")


class ToFile(SpanProcessor):
    def on_end(self, span):
        export("spans", json.loads(span.to_json()))


def start_tracing():
    provider = TracerProvider()
    provider.add_span_processor(ToFile())
    trace.set_tracer_provider(provider)
    if TRACED_BY != "sentry":
        from opentelemetry.instrumentation.celery import CeleryInstrumentor

        CeleryInstrumentor().instrument()
    if TRACED_BY != "celery":
        start_sentry()


def start_sentry():
    import sentry_sdk
    from sentry_sdk.integrations.celery import CeleryIntegration
    from sentry_sdk.integrations.otlp import OTLPIntegration

    class ToFileTransport(sentry_sdk.Transport):
        def capture_envelope(self, envelope):
            for item in envelope.items:
                export(f"sentry-{item.type}", json.loads(item.get_bytes()))

    is_own = TRACED_BY == "sentry"
    otlp = [] if is_own else [OTLPIntegration(setup_otlp_traces_exporter=False)]
    sentry_sdk.init(
        dsn="http://dummy@127.0.0.1:9/1",  # the transport above never connects
        transport=ToFileTransport,
        traces_sample_rate=1.0 if is_own else None,
        auto_enabling_integrations=False,
        integrations=[CeleryIntegration(), *otlp],
    )


if TRACED_BY:
    start_tracing()
app = make_app()
cache = TaskCache(app)


@app.task(name="answer", cache=Exact(version=1))
def answer(question):
    with tracer.start_as_current_span("body"):
        record_run(question)
        hold(question)
    if TRACED_BY == "sentry":
        import sentry_sdk

        sentry_sdk.start_span(name="body").end()
    return "zebra-answer"


@app.task(name="fail", cache=Exact(version=1), bind=True, max_retries=1)
def fail(self):
    raise self.retry(exc=KeyError("zebra-error"), countdown=0)
