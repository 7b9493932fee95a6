"""The errors of real clients, as a follower gets them."""

import json
import socket

import httpx
import pytest

from cache_middleware.core import codec
from cache_middleware.core.codec import EncodingError
from cache_middleware.core.failures import encode_error, rebuild_error
from tests.support.clients import CALLS, SECRET, bedrock, converse
from worker.provider import StandInProvider

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def limited():
    with StandInProvider() as provider:
        provider.failure = lambda request: 429
        yield provider.url


def raised(function, *arguments):
    try:
        function(*arguments)
    except Exception as error:
        return error
    pytest.fail("it did not fail")


def shared(error):
    encoded = encode_error(error)
    assert [word for word in (SECRET, "private", "cookie_") if word.encode() in encoded] == []
    copy = rebuild_error(encoded)
    assert isinstance(copy, type(error))
    assert type(copy).__name__ == type(error).__name__
    return copy


@pytest.mark.parametrize("client", CALLS)
def test_a_429_keeps_its_status_message_and_retry_after(limited, client):
    error = raised(CALLS[client], limited)
    copy = shared(error)

    if client == "botocore":
        metadata = copy.response["ResponseMetadata"]
        status, headers = metadata["HTTPStatusCode"], metadata["HTTPHeaders"]
        assert copy.response["Error"] == error.response["Error"]
    else:
        status, headers = copy.response.status_code, copy.response.headers
        assert copy.response.text == error.response.text
        assert str(copy.response.url).endswith(httpx.URL(str(error.response.url)).path)
    assert (status, headers["retry-after"]) == (429, "1")
    if client in ("httpx", "requests"):
        assert "Too Many Requests" in str(copy)
        assert isinstance(raised(copy.response.raise_for_status), type(error))
    else:
        assert str(copy) == str(error)


@pytest.mark.parametrize("client", CALLS)
def test_a_refused_connection_is_shared(client):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        error = raised(CALLS[client], f"http://127.0.0.1:{deaf.getsockname()[1]}")
    assert str(shared(error))[:20] == str(error)[:20]


def test_every_botocore_session_catches_a_shared_error(limited):
    clients = [bedrock(limited), bedrock(limited)]
    copy = shared(raised(converse, clients[0]))
    for client in clients:
        assert isinstance(copy, client.exceptions.ThrottlingException)
        assert not isinstance(copy, client.exceptions.ValidationException)


def test_an_error_that_wraps_a_clients_loses_its_credentials_too(limited):
    def wrap():
        try:
            CALLS["requests"](limited)
        except OSError as error:
            raise RuntimeError(f"failed: {error}", error) from error

    assert shared(raised(wrap)).args[1].response.status_code == 429


def test_a_credential_or_body_that_the_server_quotes_is_left_out():
    headers = {"authorization": f"Bearer {SECRET}"}
    request = httpx.Request("POST", "http://127.0.0.1/", headers=headers, content="private words")
    body = json.dumps({"error": f"bad key {SECRET}", "got": "private words"})
    copy = shared(raised(httpx.Response(401, text=body, request=request).raise_for_status))
    assert copy.response.json() == {"error": "bad key [redacted]", "got": "[redacted]"}


def test_other_errors_are_shared_word_for_word_or_not_at_all():
    assert str(shared(ValueError("no page at /a?b=c"))) == "no page at /a?b=c"
    with pytest.raises(EncodingError):
        encode_error(ValueError(object()))


def test_an_error_of_the_first_release_is_rebuilt():
    error = rebuild_error(codec.encode(["builtins", "KeyError", ("a",), {"wait": 7}]))
    assert (type(error), error.args, error.wait) == (KeyError, ("a",), 7)
