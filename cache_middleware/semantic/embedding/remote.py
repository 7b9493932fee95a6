"""An embedder on any OpenAI-compatible endpoint."""

import os
from urllib.parse import parse_qs, urlsplit

import requests
from numpy.typing import ArrayLike
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from cache_middleware.core import checks
from cache_middleware.core.errors import ConfigurationError
from cache_middleware.semantic.embedding.embedder import Embedder
from cache_middleware.semantic.embedding.model_files import ModelError, PerProcess

_OPENAI_URL = "https://api.openai.com/v1"
# A call waits meanwhile, so only a busy server is asked again, twice, after a second at most.
_RETRY = Retry(
    total=2,
    connect=0,
    read=False,
    other=0,
    status_forcelist=(429, 503),
    allowed_methods=None,
    backoff_factor=0.25,
    retry_after_max=1,
    raise_on_status=False,
)


def _new_session() -> requests.Session:
    session = requests.Session()
    session.auth = lambda request: request  # or a login in ~/.netrc would replace the key
    for scheme in "http://", "https://":
        session.mount(scheme, HTTPAdapter(max_retries=_RETRY))
    return session


def openai_embedder(
    model: str,
    *,
    base_url: str | None = None,
    api_key: str | None = None,
    dimensions: int | None = None,
    timeout: float = 5.0,
) -> Embedder:
    """Any OpenAI-compatible endpoint; by default OPENAI_BASE_URL, with OPENAI_API_KEY."""
    configured_url = (os.environ.get("OPENAI_BASE_URL") or _OPENAI_URL).rstrip("/")
    base_url = (base_url or configured_url).rstrip("/")
    address, timeout = urlsplit(base_url), checks.seconds("timeout", timeout)
    if address.scheme not in ("http", "https") or not address.hostname or address.username:
        raise ConfigurationError(
            'base_url must look like "http://localhost:11434/v1", with any key in api_key.'
        )
    path = address.path.rstrip("/").removesuffix("/embeddings")
    url = address._replace(path=f"{path}/embeddings").geturl()
    name = f"{model}@{address.netloc}{path}" + (f":{dimensions}" if dimensions else "")
    options = {"model": model} | ({"dimensions": dimensions} if dimensions else {})
    is_azure = "api-version" in parse_qs(address.query)
    session = PerProcess(_new_session)

    def request_vectors(texts: list[str]) -> ArrayLike:
        # The environment's key belongs to the environment's endpoint.
        key = api_key or (base_url == configured_url and os.environ.get("OPENAI_API_KEY"))
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        if key and is_azure:
            headers["api-key"] = key
        try:
            response = session.get().post(
                url,
                json={"input": texts, **options},
                headers=headers,
                timeout=timeout,
                allow_redirects=False,  # the key would go to a host that the user did not name
            )
        except requests.RequestException:
            raise ModelError(
                f"The embedder {name!r} did not answer within {timeout:g} s. "
                "Check base_url and the server, or raise timeout."
            ) from None
        if response.status_code != 200:
            raise ModelError(
                f"The embedder {name!r} answered HTTP {response.status_code}. "
                "Check base_url, api_key, the model's name and its limits."
            )
        return [row["embedding"] for row in response.json()["data"]]

    return Embedder(name, request_vectors, width=dimensions)
