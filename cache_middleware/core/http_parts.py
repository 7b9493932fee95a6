"""The requests and responses in the errors of httpx and requests, as much as may be shared.

A request keeps its method, and its URL up to the path. A response keeps its status and body,
and the headers that `kept_headers` names.
"""

import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from cache_middleware.core import codec
from cache_middleware.core.classes import package_of
from cache_middleware.core.redaction import SECRET_NAME, kept_headers

PACKAGES = frozenset({"httpx", "httpx2", "requests"})


def describe(part: Any) -> list[Any] | None:
    package, kind = _kind(part)
    if kind == "Headers":
        return [_HEADERS, package, kept_headers(part)]
    if kind in ("Request", "PreparedRequest"):
        url = urlsplit(str(part.url))
        bare = url._replace(netloc=url.netloc.rpartition("@")[2], query="", fragment="")
        return [_REQUEST, package, part.method, bare.geturl()]
    if kind == "Response":
        body = vars(part).get("_content") or b""  # reading a streamed one would use it up
        reason = part.reason if package == "requests" else part.reason_phrase
        headers = kept_headers(part.headers)
        return [_RESPONSE, package, part.status_code, reason, headers, body, _request_of(part)]
    return None


def secrets_of(parts: Iterable[Any]) -> Iterator[str]:
    """The credentials and bodies of the requests among these, in case a server has quoted one."""
    for part in parts:
        request = _request_of(part) if _kind(part)[1] == "Response" else part
        if _kind(request)[1] not in ("Request", "PreparedRequest"):
            continue
        url = urlsplit(str(request.url))
        yield unquote(url.password or "")
        for name, value in [*request.headers.items(), *parse_qsl(url.query)]:
            if SECRET_NAME.search(name):
                yield from re.split(r"[\s;]+", _text(value))
        yield _text(vars(request).get("_content") or vars(request).get("body"))


def _kind(part: Any) -> tuple[str, str]:
    for cls in type(part).__mro__:
        if (package := package_of(cls)) in PACKAGES:
            return package, cls.__name__
    return "", ""


def _request_of(response: Any) -> Any:
    return vars(response).get("_request") or vars(response).get("request")


def _text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return value if isinstance(value, str) else ""


def _library(package: str) -> Any:
    if package not in PACKAGES:
        raise LookupError(package)
    return sys.modules[package]


def _build_request(package: str, method: str, url: str) -> Any:
    request = _library(package).Request(method, url)
    return request.prepare() if package == "requests" else request


def _build_response(
    package: str, status: int, reason: str, headers: dict[str, str], body: bytes, request: Any
) -> Any:
    library = _library(package)
    if package != "requests":
        extensions = {"reason_phrase": reason.encode()}
        return library.Response(
            status, headers=headers, content=body, request=request, extensions=extensions
        )
    response = library.Response()
    response.status_code, response.reason, response.request = status, reason, request
    response.url = request and request.url
    response.headers.update(headers)
    response.encoding = library.utils.get_encoding_from_headers(response.headers)
    response._content, response._content_consumed = body, True
    return response


_HEADERS = codec.built_by("http headers", lambda package, kept: _library(package).Headers(kept))
_REQUEST = codec.built_by("http request", _build_request)
_RESPONSE = codec.built_by("http response", _build_response)
