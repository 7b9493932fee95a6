"""Puts an Exchange around the calls of each SDK. All that is known of their insides is here."""

import copy
import functools
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

from cache_middleware.prompt.exchange import Exchange
from cache_middleware.prompt.models import Provider
from cache_middleware.prompt.request import Request, field

Begin = Callable[[Request, Provider], Exchange]

_GENERATING_PATHS = ("/v1/messages", "/chat/completions", "/responses")
_RAW_RESPONSE_HEADER = "X-Stainless-Raw-Response"
_LITELLM_FUNCTION = re.compile(r"litellm\..*\.a?completion")
_LITELLM_ENDPOINT_FIELDS = ("api_base", "base_url", "aws_region_name", "vertex_location")


def wrap(client: Any, begin: Begin) -> Any:
    packages = {kind.__module__.partition(".")[0] for kind in type(client).__mro__}
    if "anthropic" in packages and hasattr(client, "request"):
        return _wrap_http_client(client.copy(), "anthropic", begin)
    if "openai" in packages and hasattr(client, "request"):
        return _wrap_http_client(client.copy(), "openai", begin)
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


def _wrap_http_client(client: Any, provider: Provider, begin: Begin) -> Any:
    """Every method of these SDKs ends in `client.request`, helpers and raw responses too."""
    request = functools.partial(type(client).request, client)
    is_async = inspect.iscoroutinefunction(type(client).request)

    def request_through_cache(cast_to: Any, options: Any, **arguments: Any) -> Any:
        path = options.url.partition("?")[0]
        if path not in _GENERATING_PATHS or not isinstance(options.json_data, Mapping):
            return request(cast_to, options, **arguments)

        exchange = begin({**options.json_data, "extra_body": options.extra_json}, provider)
        if path.startswith("/chat") and not field(options.headers, _RAW_RESPONSE_HEADER):
            exchange.ask_for_stream_usage()
        parse = options.post_parser or (lambda response: response)
        is_stream = bool(arguments.get("stream"))

        options = copy.copy(options)
        options.json_data = dict(exchange.request)
        options.extra_json = options.json_data.pop("extra_body")
        options.post_parser = lambda response: parse(
            exchange.observed(response, is_stream=is_stream, is_async=is_async)
        )
        send = functools.partial(request, cast_to, options, **arguments)
        return (exchange.send_async if is_async else exchange.send)(client.base_url, send)

    def wrapped_copy(**options: Any) -> Any:
        return _wrap_http_client(type(client).copy(client, **options), provider, begin)

    client.request = request_through_cache
    client.copy = client.with_options = wrapped_copy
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
