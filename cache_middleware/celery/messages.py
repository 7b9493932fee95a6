"""A follower's own message, kept whole, so that sending it again changes nothing about the call."""

from typing import Any, NamedTuple

from celery.app.task import Context
from kombu import Producer

from cache_middleware.celery import internals

_KEPT = "cache_message"
_PROPERTIES = ("correlation_id", "reply_to", "priority", "delivery_mode")


class Message(NamedTuple):
    """As it was received. Its body is never decoded or signed again."""

    body: bytes | str
    headers: dict[str, Any]
    options: dict[str, Any]

    def publish(self, producer: Producer, headers: dict[str, Any], **options: Any) -> None:
        producer.publish(self.body, headers=self.headers | headers, **self.options, **options)


class Envelope(NamedTuple):
    """What kombu would push onto a Redis list, and where."""

    queue: str
    key: str  # of the list for the queue and the message's priority
    text: str


def keeping_messages(request_class: Any, consumer: Any) -> type:
    """A cached task's `Request`: only the worker's main process sees the message itself."""

    class Request(request_class):  # type: ignore[misc]
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options)
            _keep_message(consumer, self)

    return Request


def _keep_message(consumer: Any, request: Any) -> None:
    message = request.message
    if "task" not in message.headers:
        return
    options = {name: message.properties[name] for name in _PROPERTIES if name in message.properties}
    options |= {
        "content_type": message.content_type,
        "content_encoding": message.content_encoding,
        "compression": message.headers.get("compression"),
        "exchange": message.delivery_info.get("exchange") or "",
        "routing_key": message.delivery_info.get("routing_key"),
    }
    if queue := internals.source_queue(consumer, message):
        options |= {"exchange": "", "routing_key": queue}
    kept = message.body, message.headers, options
    request.request_dict["properties"] = message.properties | {_KEPT: kept}


def kept_message(request: Context) -> Message | None:
    """None for an eager call, and under Celery's first message protocol."""
    if kept := (request.properties or {}).pop(_KEPT, None):
        request.cache_message = Message(*kept)
    message: Message | None = request.get("cache_message")
    return message


class Recorder:
    """Stands in for a Redis channel, and holds back the message that is published through it."""

    def __init__(self, channel: Any) -> None:
        self._channel = channel
        self.envelope: Envelope | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._channel, name)

    def basic_publish(self, message: Any, exchange: str, routing_key: str, **options: Any) -> None:
        parts = internals.redis_envelope(self._channel, message, exchange, routing_key)
        self.envelope = Envelope(*parts) if parts else None
        self._held = message, exchange, routing_key

    def publish_after_all(self) -> None:
        if held := vars(self).get("_held"):
            self._channel.basic_publish(*held)
