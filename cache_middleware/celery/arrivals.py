"""What arrives with a call besides its arguments, and so belongs in its key: headers and queue."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from celery import Task, signals
from celery.app.task import Context

from cache_middleware.celery import internals, routes
from cache_middleware.celery.headers import OUR_HEADERS, flattened
from cache_middleware.celery.messages import kept_message
from cache_middleware.core.context import current

_CELERYS_HEADERS = OUR_HEADERS.union(
    ("task", "id", "shadow", "eta", "expires", "group", "group_index", "retries", "timelimit"),
    ("root_id", "parent_id", "argsrepr", "kwargsrepr", "origin", "ignore_result", "meth"),
    ("replaced_task_nesting", "stamped_headers", "stamps", "compression", "redelivered"),
    ("celery_beat_task", "periodic_task_name"),
)
# Of brokers, and of tools for tracing, error reports and request ids. In lower case, with hyphens.
_TOOLS_HEADERS = re.compile(
    r"x-(first-|last-)?death(-.*)?|x-(delivery|acquired)-count"
    r"|traceparent|tracestate|baggage|b3|uber-trace-id|x-amzn-trace-id|x-cloud-trace-context"
    r"|(sentry|x-datadog|dd-pathway|x-b3|ot-baggage|ot-tracer|uberctx|x-instana)-.*"
    r"|newrelic.*|elastic-?apm.*"
    r"|(x-)?(request|correlation)-id|celery-parent-id|--django-structlog--"
)
# Their receivers of `before_task_publish` add no header but those above.
_KNOWN_PACKAGES = frozenset(
    {"cache_middleware", "sentry_sdk", "ddtrace", "opentelemetry", "logfire", "newrelic"}
    | {"elasticapm", "instana", "asgi_correlation_id", "django_guid", "django_structlog"}
)
_EXPLICIT_ROUTING = frozenset({"exchange", "routing_key"})
_REQUESTS_OWN = _CELERYS_HEADERS.union(vars(Context), ["lang"])


def enter_task(task: Task, **_: Any) -> None:
    """Receives `task_prerun`, after the context is set. Direct calls are keyed on what arrived."""
    request = task.request
    # `request.headers` hides the rest if a library has nested its own, but they are attributes too.
    attributes = vars(request).keys() - _REQUESTS_OWN
    headers = {n: vars(request)[n] for n in attributes if not n.startswith(("_", "cache_"))}
    headers |= flattened(request.headers or {})
    if request.get("lang", "py") != "py":
        headers["lang"] = request.lang
    if not (cache := getattr(task.app, "task_cache", None)):
        return
    has_own = headers.keys() - _CELERYS_HEADERS
    own = _of_headers(headers, _plain_names(cache.settings.ignore_headers)) if has_own else {}
    if not request.is_eager and (arrivals := getattr(task, "cache_arrivals", None)):
        own |= arrivals.of_route(request.delivery_info or {})
    if own:
        context = current.get()
        current.set(context._replace(headers={**context.headers, **own}))


class Arrivals:
    """Reads what arrives with one task's calls, under names for `explain`, as in "header plan"."""

    def __init__(self, task: Task, ignored_headers: Collection[str]) -> None:
        self._task, self._ignored = task, _plain_names(ignored_headers)
        self._has_router = routes.has_router_function(task.app)
        self._route = routes.route_of(task.app, task.name, task)
        self._usual_queues = self._find_usual_queues()
        self._receivers: list[Any] = []
        self._has_unknown_receiver = False

    def of_request(self, request: Context) -> dict[str, Any]:
        """What a worker, or `apply()`, has received."""
        headers, delivery = _received(request)
        arrivals = _of_headers({**(request.stamps or {}), **headers}, self._ignored)
        return arrivals if request.is_eager else arrivals | self.of_route(delivery)

    def of_route(self, delivery: Mapping[str, Any]) -> dict[str, Any]:
        queue = self._queue_name(delivery.get("exchange"), delivery.get("routing_key"))
        return self._of_queue(queue)

    def options_to_repeat(self, request: Context) -> dict[str, Any]:
        """The options of `apply_async` by which another call arrives as this one has."""
        headers, delivery = _received(request)
        own = {name: headers[name] for name in headers.keys() - _CELERYS_HEADERS}
        stamps = request.stamps or {}
        options = {"headers": own, **stamps} | ({"stamped_headers": [*stamps]} if stamps else {})
        if delivery.get("exchange"):
            return options | {name: delivery[name] for name in _EXPLICIT_ROUTING}
        return options | {"queue": delivery.get("routing_key")}

    def of_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """What a worker would receive from `apply_async`. Exact if `can_predict(options)`."""
        queue, headers = options.get("queue"), self._route.get("headers")
        arrivals = self._of_queue(routes.name_of(queue))
        return arrivals | _of_headers(flattened(headers), self._ignored) if headers else arrivals

    def can_predict(self, options: Mapping[str, Any]) -> bool:
        """False if a header may be added on the way, or only the broker knows the queue."""
        if (receivers := signals.before_task_publish.receivers) != self._receivers:
            self._has_unknown_receiver = any(
                str(getattr(receiver, "__module__", "")).partition(".")[0] not in _KNOWN_PACKAGES
                for receiver in internals.receivers(signals.before_task_publish, self._task.name)
            )
            self._receivers = list(receivers)
        if self._has_unknown_receiver or self._has_router or "headers" in self._route:
            return False
        return not options.get("queue") or _EXPLICIT_ROUTING.isdisjoint(self._route)

    def _of_queue(self, queue: str | None) -> dict[str, Any]:
        return {"queue": queue} if queue and queue not in self._usual_queues else {}

    def _find_usual_queues(self) -> set[str | None]:
        """The queue's name, and what a message that takes the task's route says of its queue."""
        app, route = self._task.app, self._route
        named = routes.queue_of(app, route)
        name = routes.name_of(named)
        queue = app.amqp.queues.get(name, named)
        exchange = route.get("exchange") or getattr(queue, "exchange", None)
        routing_key = route.get("routing_key") or getattr(queue, "routing_key", None) or name
        routed = self._queue_name(routes.name_of(exchange), routing_key)
        is_routed_past_the_default = "queue" not in route and route.keys() >= _EXPLICIT_ROUTING
        return {routed} if is_routed_past_the_default else {name, routed}

    def _queue_name(self, exchange: str | None, routing_key: str | None) -> str | None:
        if not exchange:
            return routing_key
        bound = [
            queue.name
            for queue in self._task.app.amqp.queues.values()
            if queue.exchange
            and (queue.exchange.name, queue.routing_key) == (exchange, routing_key)
        ]
        return bound[0] if len(bound) == 1 else f"{exchange}/{routing_key}"


def _of_headers(headers: Mapping[str, Any], ignored: Collection[str]) -> dict[str, Any]:
    return {
        f"header {name}": headers[name]
        for name in sorted(headers.keys() - _CELERYS_HEADERS, key=str)
        if (name, headers[name]) != ("lang", "py")  # a sender may use Celery's own for itself
        and (plain := _plain(name)) not in ignored
        and not _TOOLS_HEADERS.fullmatch(plain)
    }


def _received(request: Context) -> tuple[dict[str, Any], Mapping[str, Any]]:
    """Headers and route. The message itself is best: `request.headers` may hide some."""
    if message := kept_message(request):
        return flattened(message.headers), message.options
    return flattened(request.headers or {}), request.delivery_info or {}


def _plain_names(names: Collection[str]) -> set[str]:
    return {*map(_plain, names)}


def _plain(name: object) -> str:
    return str(name).lower().replace("_", "-")
