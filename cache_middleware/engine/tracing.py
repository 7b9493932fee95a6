"""An OpenTelemetry span for each call, in a process that has set a tracer provider.

The API is never imported here: a process that traces has imported it already. A span holds names
of ours and of the user's code, and nothing of a call's data.
"""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

from cache_middleware.core import context
from cache_middleware.core.errors import is_interruption, warn_once
from cache_middleware.core.outcomes import Outcome
from cache_middleware.engine.callers import Call
from cache_middleware.engine.results import Result

_API = "opentelemetry.trace"
_TRACE_ID_DIGITS = 32
_MAX_LINKS = 128  # the SDK's default limit


def observe(task: str, call: Call) -> Callable[[Result | None], None] | None:
    """The `Observer` that every cache starts with."""
    if (tracer := _current_tracer()) is None:
        return None
    if call.body is None:  # it may only be passed on to a worker, whose span is then the call's
        return partial(_report_if_answered, tracer, task, call, time.time_ns())
    with _never_failing():
        span = _start(tracer, task, call.caller.place)
        contexts, api = sys.modules["opentelemetry.context"], sys.modules[_API]
        own = context.span.set(_text_of(span))
        current = contexts.attach(api.set_span_in_context(span))

        def report(result: Result | None) -> None:
            with _never_failing():
                _end(span, call, result)
            with _never_failing():
                contexts.detach(current)
                context.span.reset(own)

        return report
    return None


def _current_tracer() -> Any:
    """None unless this process traces."""
    # A module is listed while it is still being imported, perhaps by another thread.
    get_provider = getattr(sys.modules.get(_API), "get_tracer_provider", None)
    return get_provider and _tracer_of(get_provider())


def report_shared(task: str, headers: Iterable[Mapping[str, Any]], leader: str | None) -> None:
    """A span for each follower that is answered from afar, in the trace that its message names.

    `headers` is read only if this process traces.
    """
    if tracer := _current_tracer():
        with _never_failing():
            from opentelemetry.propagate import extract

            for each in headers:
                span = _start(tracer, task, "caller", context=extract(each))
                span.set_attribute("cache.outcome", Outcome.SHARED.value)
                _link(span, [leader])
                span.end()


@lru_cache(maxsize=4)
def _tracer_of(provider: Any) -> Any:
    api = sys.modules[_API]
    is_idle = isinstance(provider, api.ProxyTracerProvider | api.NoOpTracerProvider)
    return None if is_idle else provider.get_tracer("cache_middleware")


def _start(tracer: Any, task: str, place: str, **options: Any) -> Any:
    attributes = {"cache.task": task, "cache.place": place}
    return tracer.start_span(f"cache {task}", attributes=attributes, **options)


def _report_if_answered(
    tracer: Any, task: str, call: Call, started: int, result: Result | None
) -> None:
    if result and (result.parked_on or (result.outcome and result.error is None)):
        with _never_failing():
            _end(_start(tracer, task, call.caller.place, start_time=started), call, result)


def _end(span: Any, call: Call, result: Result | None) -> None:
    try:
        if span.is_recording():
            _describe(span, call, result or Result(None, error=sys.exception()))
    finally:
        span.end()


def _describe(span: Any, call: Call, result: Result) -> None:
    outcome = "waiting" if result.parked_on else result.outcome and result.outcome.value
    attributes = {
        "cache.outcome": outcome,
        "cache.reason": result.uncached and result.uncached.reason,
        "cache.mode": call.mode,
    }
    if result.error is not None and call.caller.has_failed(result.error):
        # Not `record_exception`: an error's message may quote the prompt.
        attributes["error.type"] = type(result.error).__qualname__
        span.set_status(sys.modules[_API].StatusCode.ERROR)
    span.set_attributes({name: value for name, value in attributes.items() if value})
    source = result.stored or result.parked_on
    _link(span, [source and source.span, *result.spans])


def _text_of(span: Any) -> str | None:
    """What a record keeps of a span. Nobody could follow a link to one that is not sampled."""
    ids = span.get_span_context()
    return f"{ids.trace_id:032x}{ids.span_id:016x}" if ids.trace_flags.sampled else None


def _link(span: Any, texts: Iterable[str | None]) -> None:
    api = sys.modules[_API]
    for text in list(dict.fromkeys(filter(None, texts)))[:_MAX_LINKS]:
        ids = int(text[:_TRACE_ID_DIGITS], 16), int(text[_TRACE_ID_DIGITS:], 16)
        span.add_link(api.SpanContext(*ids, True, api.TraceFlags(api.TraceFlags.SAMPLED)))


@contextmanager
def _never_failing() -> Iterator[None]:
    """Samplers and span processors are the user's code, and run within a call."""
    try:
        yield
    except Exception as error:
        if is_interruption(error):
            raise
        warn_once(f"A cached call has no span: OpenTelemetry raised {type(error).__name__}.")
