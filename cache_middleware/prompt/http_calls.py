"""One call of an openai or anthropic client, as a cache needs it: its key, its reply, its replay.

A hit goes back through the SDK as an HTTP response, so every helper of the SDK makes the same
objects from it as from the provider's.
"""

import copy
import json
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import lru_cache, partial
from typing import Any

from cache_middleware.core.classes import packages_of
from cache_middleware.core.errors import is_interruption
from cache_middleware.keys.chats import chat_key
from cache_middleware.keys.digests import short_digest
from cache_middleware.prompt.apis import EMBEDDINGS, Api, Reply, is_answer
from cache_middleware.prompt.embeddings import inputs_of
from cache_middleware.prompt.exchange import Exchange
from cache_middleware.prompt.request import Request, field, is_omitted

RAW_RESPONSE_HEADER = "X-Stainless-Raw-Response"

_CAST_TO_HEADER = "____stainless_override_cast_to"
_SENDER_MARK = "_cache_sender"
_STORED_HEADERS = ("content-type", "request-id", "x-request-id")
# Credentials, and what only labels a request. Any other header or parameter may shape the reply.
_NOT_IN_KEY = re.compile(
    r"(.*[-_])?(api[-_]?key|subscription-key|auth|authorization|token|secret|signature|cookie)|key"
    r"|x-stainless-.*|user-agent|idempotency-key|(.*-)?(request|correlation|trace)-?id"
    rf"|traceparent|tracestate|baggage|sentry-trace|x-datadog-.*|(x-)?b3(-.*)?|{_CAST_TO_HEADER}",
    re.IGNORECASE,
)
_HTTPXS_HEADERS = ("accept", "accept-encoding", "connection")

# Of an http client's hooks and transport classes.
VersionOf = Callable[[Any, list[Any]], str]


class HttpCall:
    """`options` are the SDK's own record of the request. `begin` puts an Exchange around it."""

    def __init__(
        self,
        client: Any,
        api: Api,
        cast_to: Any,
        options: Any,
        arguments: Mapping[str, Any],
        begin: Callable[[Request], Exchange],
    ) -> None:
        self.api, self.is_stream = api, bool(arguments.get("stream"))
        self.request = _given(options.json_data, options.extra_json)
        self.httpx = _http_library(client._client.__class__)
        self._client, self._cast_to, self._options = client, cast_to, options
        self._stream_cls, self._begin = arguments.get("stream_cls"), begin
        self._raw_mode = field(options.headers, RAW_RESPONSE_HEADER)

    def key_arguments(self, version_of: VersionOf) -> tuple[list[Any], dict[str, Any]]:
        """The endpoint, the model and the messages, then the other fields by name."""
        client, options = self._client, self._options
        endpoint = [
            type(client).__qualname__,
            _bare_url(client.base_url),
            _shaping(client.default_headers, options.headers),
            _shaping(client.default_query, options.params),
            *_additions(client._client, version_of),
        ]
        fields = {name: self.request[name] for name in sorted(self.request)}
        fields.pop("prompt_cache_key", None)  # it only routes, and frameworks make it at random
        model, messages = fields.pop("model", None), fields.pop(self.api.prompt_field, None)
        messages = inputs_of(messages) if self.api is EMBEDDINGS else chat_key(messages)
        return [endpoint, model, messages], fields

    def exchange(self, request: Request) -> Exchange:
        exchange = self._begin(request)
        if self.api.name == "openai.chat" and not self._raw_mode:
            exchange.ask_for_stream_usage()
        return exchange

    def send(self, exchange: Exchange) -> Any:
        """The provider's HTTP response, after the SDK's retries. Raises the SDK's errors."""
        with self._marking_errors():
            return exchange.send(self._client.base_url, self._sender(exchange))

    async def send_async(self, exchange: Exchange) -> Any:
        with self._marking_errors():
            return await exchange.send_async(self._client.base_url, self._sender(exchange))

    def might_avoid(self, error: BaseException) -> bool:
        """Whether it is the error of a call with another credential, retry count or timeout."""
        return vars(error).get(_SENDER_MARK) not in (None, self._mark_for(error))

    def is_usable(self, response: Any, exchange: Exchange) -> bool:
        """Counts a whole reply's usage, and says whether asking again might give a better one."""
        with suppress(ValueError):
            exchange.observe(data := json.loads(response.content))
            return is_answer(data) and self._fits_schema(reply_of(response, response.content))
        return False

    def replay(self, reply: Reply) -> Any:
        return self.answer(self.response_for(reply))

    def response_for(self, reply: Reply) -> Any:
        response = self.httpx.Response(200, headers=reply.headers, content=reply.body)
        response.elapsed = timedelta(0)
        return response

    def answer(self, response: Any) -> Any:
        """What the SDK returns for this response. An async client's must be awaited."""
        client, options = self._client, self._options
        response.request = _request(self.httpx, client.base_url, options.url, self._raw_mode)
        return client._process_response(
            cast_to=field(options.headers, _CAST_TO_HEADER) or self._cast_to,
            options=options,
            response=response,
            stream=self.is_stream,
            stream_cls=self._stream_cls,
        )

    @contextmanager
    def _marking_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            vars(error)[_SENDER_MARK] = self._mark_for(error)
            raise

    def _mark_for(self, error: BaseException) -> str:
        """Digests what the key leaves out, and may yet have caused the error."""
        client, options = self._client, self._options
        causes = [getattr(client, name, None) for name in ("api_key", "auth_token", "max_retries")]
        if type(error).__name__ == "APITimeoutError":
            causes += [client.timeout, options.timeout]
        return short_digest(repr(causes))

    def _sender(self, exchange: Exchange) -> Callable[[], Any]:
        client, options = self._client, copy.copy(self._options)
        options.json_data, options.extra_json = exchange.request, None
        options.headers = {
            name: value
            for name, value in (options.headers or {}).items()
            if name not in (RAW_RESPONSE_HEADER, _CAST_TO_HEADER)
        }
        request = type(client).request
        return partial(request, client, self.httpx.Response, options, stream=self.is_stream)

    def _fits_schema(self, reply: Reply) -> bool:
        """Whether `parse` can read it. If not, its caller will want to ask again."""
        try:
            if self._options.post_parser and self.api is not EMBEDDINGS:
                self._options.post_parser(self.api.parse(reply))
        except Exception as error:
            if is_interruption(error):
                raise
            return False
        return True


def reply_of(response: Any, body: bytes, *, is_stream: bool = False) -> Reply:
    headers = {name: response.headers[name] for name in _STORED_HEADERS if name in response.headers}
    return Reply(body, headers, is_stream)


def _given(*layers: Any) -> dict[str, Any]:
    merged = {name: value for layer in layers if layer for name, value in layer.items()}
    return {name: value for name, value in merged.items() if not is_omitted(value)}


def _additions(http_client: Any, version_of: VersionOf) -> list[Any]:
    """What the user's own `http_client` may add to a request, or where else it may send it."""
    headers = {n: v for n, v in http_client.headers.items() if n not in _HTTPXS_HEADERS}
    found = [_shaping(headers), _shaping(dict(http_client.params))]
    transports = [http_client._transport, *filter(None, http_client._mounts.values())]
    own = [each for each in transports if not type(each).__module__.startswith("httpx")]
    if code := [*http_client.event_hooks["request"], *map(type, own)]:
        attributes = (getattr(each, "__dict__", {}).items() for each in own)
        texts = [[name, value] for each in attributes for name, value in each if type(value) is str]
        found += [[version_of(http_client, code)], _shaping(dict(texts))]
    return found if any(found) else []


def _shaping(*layers: Any) -> list[Any]:
    return [[name, value] for name, value in sorted(_given(*layers).items()) if _shapes(name)]


@lru_cache(maxsize=1024)
def _shapes(name: str) -> bool:
    return not _NOT_IN_KEY.fullmatch(name)


@lru_cache(maxsize=256)
def _bare_url(url: Any) -> str:
    return str(url.copy_with(username=None, password=None))


@lru_cache(maxsize=256)
def _request(httpx: Any, base_url: Any, path: str, raw_mode: str | None) -> Any:
    """The SDK reads from a response's request which kind of answer is wanted."""
    url = _bare_url(base_url).rstrip("/") + path
    return httpx.Request("POST", url, headers={RAW_RESPONSE_HEADER: raw_mode} if raw_mode else {})


@lru_cache(maxsize=16)
def _http_library(http_client: type) -> Any:
    packages = packages_of(http_client)
    return sys.modules[next(name for name in packages if name.startswith("httpx"))]
