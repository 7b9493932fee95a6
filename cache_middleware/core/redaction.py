"""Takes credentials and request bodies out of what an HTTP client's error says."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

# Of a header or a query parameter.
SECRET_NAME = re.compile(
    r"auth|cookie|credential|passw|secret|(key|sig|signature|token)$", re.IGNORECASE
)

_KEPT_HEADER = re.compile(
    r"retry|rate-?limit|request-?id|errortype|^content-type$|^date$", re.IGNORECASE
)
_QUERY = re.compile(r"(?<=[\w/])\?[\w.%\[\]-]+=[^\s'\"`)\\]*")
_USERINFO = re.compile(r"(?<=://)[^/\s@]+@")
# AWS quotes the signed headers when it rejects a signature.
_SESSION_TOKEN = re.compile(r"(?<=x-amz-security-token:)[\w+/=]+", re.IGNORECASE)
# LiteLLM's errors quote the request's messages in these.
_REQUEST_FIELDS = frozenset({"litellm_debug_info", "request_data"})
_SHORTEST_SECRET = 8  # a shorter one would be found in ordinary words


class Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        long_enough = {each for each in secrets if len(each) >= _SHORTEST_SECRET}
        self._secrets = sorted(long_enough, key=len, reverse=True)

    def clean(self, value: Any) -> Any:
        """A copy of plain data. Other objects are left as they are."""
        if type(value) is str:
            for pattern in (_QUERY, _USERINFO, _SESSION_TOKEN):
                value = pattern.sub("", value)
            for secret in self._secrets:
                value = value.replace(secret, "[redacted]")
        elif type(value) is bytes:
            text = self.clean(value.decode(errors="surrogateescape"))
            return text.encode(errors="surrogateescape")
        elif type(value) in (list, tuple):
            return type(value)(map(self.clean, value))
        elif type(value) is dict:
            return {name: self.clean(_field(name, part)) for name, part in value.items()}
        return value


def kept_headers(headers: Mapping[str, Any]) -> dict[str, Any]:
    """Those that tell when to try again, and which request to report."""
    return {name: value for name, value in headers.items() if _KEPT_HEADER.search(str(name))}


def _field(name: object, value: Any) -> Any:
    if type(value) is dict and str(name).lower().endswith("headers"):
        return kept_headers(value)
    return None if name in _REQUEST_FIELDS else value
