"""Puts an Exchange around the calls of each SDK, and a cache of replies in front of some."""

import copy
import functools
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

from cache_middleware.core.classes import packages_of
from cache_middleware.core.errors import ConfigurationError
from cache_middleware.prompt.apis import BY_PATH, EMBEDDINGS, keeps_state
from cache_middleware.prompt.exchange import Exchange
from cache_middleware.prompt.http_calls import RAW_RESPONSE_HEADER, HttpCall
from cache_middleware.prompt.models import Provider, Target, known_model
from cache_middleware.prompt.prices import LIBRARY_CURRENCY, PriceList
from cache_middleware.prompt.request import Request, as_sent, field

Begin = Callable[[Request, Provider], Exchange]

_GENERATING_PATHS = ("/v1/messages", "/chat/completions", "/responses")
_LIBRARY_PRICES = PriceList({}, LIBRARY_CURRENCY)
_LITELLM_FUNCTION = re.compile(r"litellm\..*\.a?completion")
_LITELLM_ENDPOINT_FIELDS = ("api_base", "base_url", "aws_region_name", "vertex_location")


class Front(Protocol):
    """A cache of whole replies. Each method returns what the SDK would."""

    def call(self, http: HttpCall) -> Any: ...

    async def call_async(self, http: HttpCall) -> Any: ...


def _only_count(request: Request, provider: Provider) -> Exchange:
    """For a client without a PromptCache: its requests get no marks, but their usage counts."""
    name = str(as_sent(request).get("model"))
    target = Target(provider, provider, name, known_model(name))
    return Exchange(request, target, _LIBRARY_PRICES, max_wait=0)


class _Layers(NamedTuple):
    """In whichever order a client was wrapped, only the misses of `front` reach `begin`."""

    begin: Begin = _only_count
    front: Front | None = None


def wrap(client: Any, begin: Begin) -> Any:
    if provider := _http_provider(client):
        return _wrap_http_client(client.copy(), provider, _layers(client)._replace(begin=begin))
    packages = packages_of(type(client))
    if (
        "botocore" in packages
        and hasattr(type(client), "converse")
        and "aiobotocore" not in packages
    ):
        return _wrap_boto_client(client, begin)
    name = f"{client.__module__}.{client.__name__}" if inspect.isfunction(client) else ""
    if _LITELLM_FUNCTION.fullmatch(name):
        return _wrap_litellm(getattr(client, "without_prompt_cache", client), begin)
    raise TypeError(
        "wrap() takes an anthropic or openai client, boto3's bedrock-runtime client, or "
        f"litellm.completion or acompletion, not {name or type(client)}: "
        "for anything else, call apply() on the request"
    )


def wrap_in_cache(client: Any, front: Front) -> Any:
    if not (provider := _http_provider(client)):
        raise TypeError(
            f"wrap() takes an openai or anthropic client, not {type(client)}: "
            "for anything else, put @cache.cached on a function that calls it"
        )
    if getattr(client, "_middleware", None):
        raise ConfigurationError(
            "wrap() cannot take a client with middleware, which a hit would skip: "
            "put @cache.cached on a function that calls it"
        )
    _LIBRARY_PRICES.prepare()
    return _wrap_http_client(client.copy(), provider, _layers(client)._replace(front=front))


def _http_provider(client: Any) -> Provider | None:
    providers: tuple[Provider, ...] = ("anthropic", "openai")
    packages = packages_of(type(client)) if hasattr(client, "request") else ()
    return next((each for each in providers if each in packages), None)


def _layers(client: Any) -> _Layers:
    layers: _Layers = vars(client).get("_cache_layers", _Layers())
    return layers


def _wrap_http_client(client: Any, provider: Provider, layers: _Layers) -> Any:
    """Every method of these SDKs ends in `client.request`, helpers and raw responses too."""
    request = functools.partial(type(client).request, client)
    is_async = inspect.iscoroutinefunction(type(client).request)
    front = None if getattr(client, "_middleware", None) else layers.front
    # anthropic's SDK reads generators, files and models only now; openai's has done so.
    prepare = getattr(client, "_copy_and_prepare", None)

    def begin(request: Request) -> Exchange:
        return layers.begin(request, provider)

    def begin_embedding(request: Request) -> Exchange:
        return _only_count(request, provider)

    def send(cast_to: Any, options: Any, **arguments: Any) -> Any:
        path = options.url.partition("?")[0]
        if path not in _GENERATING_PATHS or not isinstance(options.json_data, Mapping):
            return request(cast_to, options, **arguments)

        exchange = begin({**options.json_data, "extra_body": options.extra_json})
        if path.startswith("/chat") and not field(options.headers, RAW_RESPONSE_HEADER):
            exchange.ask_for_stream_usage()
        parse = options.post_parser or (lambda response: response)
        is_stream = bool(arguments.get("stream"))

        options = copy.copy(options)
        options.json_data = dict(exchange.request)
        options.extra_json = options.json_data.pop("extra_body")
        options.post_parser = lambda response: parse(
            exchange.observed(response, is_stream=is_stream, is_async=is_async)
        )
        call = functools.partial(request, cast_to, options, **arguments)
        return (exchange.send_async if is_async else exchange.send)(client.base_url, call)

    def cacheable(cast_to: Any, options: Any, arguments: Mapping[str, Any]) -> HttpCall | None:
        if not isinstance(options.json_data, Mapping):
            return None
        api = BY_PATH[options.url]
        call = HttpCall(
            client,
            api,
            cast_to,
            options,
            arguments,
            begin_embedding if api is EMBEDDINGS else begin,
        )
        return None if keeps_state(call.request) else call

    def send_cached(cast_to: Any, options: Any, **arguments: Any) -> Any:
        if front and options.url in BY_PATH:
            options = prepare(options) if prepare else options
            if call := cacheable(cast_to, options, arguments):
                return front.call(call)
        return send(cast_to, options, **arguments)

    async def send_cached_async(cast_to: Any, options: Any, **arguments: Any) -> Any:
        if front and options.url in BY_PATH:
            options = await prepare(options) if prepare else options
            if call := cacheable(cast_to, options, arguments):
                return await front.call_async(call)
        return await send(cast_to, options, **arguments)

    def wrapped_copy(**options: Any) -> Any:
        return _wrap_http_client(type(client).copy(client, **options), provider, layers)

    client.request = send_cached_async if is_async else send_cached
    client.copy = client.with_options = wrapped_copy
    client._cache_layers = layers
    return client


def _wrap_boto_client(client: Any, begin: Begin) -> Any:
    wrapped = object.__new__(type(client))  # copy.copy trips over the client's __getattr__
    vars(wrapped).update(vars(client))

    def call(operation: str, /, **request: Any) -> Any:
        exchange = begin(request, "bedrock")
        send = functools.partial(getattr(type(client), operation), client, **exchange.request)
        response = exchange.send(client.meta.endpoint_url, send)
        if "stream" in response:
            return response | {"stream": exchange.observed(response["stream"], is_stream=True)}
        return exchange.observed(response, is_stream=False)

    for operation in ("converse", "converse_stream"):
        setattr(wrapped, operation, functools.partial(call, operation))
    return wrapped


def _wrap_litellm(completion: Callable[..., Any], begin: Begin) -> Any:
    names = list(inspect.signature(completion).parameters)

    def prepare(args: tuple[Any, ...], kwargs: Request) -> tuple[Exchange, object, Any]:
        exchange = begin(dict(**dict(zip(names, args, strict=False)), **kwargs), "litellm")
        exchange.ask_for_stream_usage()
        endpoint = [kwargs.get(name) for name in _LITELLM_ENDPOINT_FIELDS]
        return exchange, endpoint, functools.partial(completion, **exchange.request)

    def call(*args: Any, **kwargs: Any) -> Any:
        exchange, endpoint, send = prepare(args, kwargs)
        response = exchange.send(endpoint, send)
        return exchange.observed(response, is_stream=bool(exchange.request.get("stream")))

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        exchange, endpoint, send = prepare(args, kwargs)
        response = await exchange.send_async(endpoint, send)
        is_stream = bool(exchange.request.get("stream"))
        return exchange.observed(response, is_stream=is_stream, is_async=True)

    wrapped = call_async if inspect.iscoroutinefunction(completion) else call
    functools.update_wrapper(wrapped, completion)
    vars(wrapped)["without_prompt_cache"] = completion
    return wrapped
