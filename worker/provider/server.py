"""The HTTP server, in a thread of the calling process."""

import json
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import unquote, urlsplit

from worker.provider import (
    anthropic_messages,
    bedrock_converse,
    openai_chat,
    openai_embeddings,
    openai_responses,
)
from worker.provider.answers import answer_to, new_id
from worker.provider.billing import Bill, PrefixCache
from worker.provider.prompt import Json, RejectedError, count_tokens
from worker.provider.wire import Api

_APIS: dict[str, Api] = {
    "/v1/messages": anthropic_messages,
    "/v1/chat/completions": openai_chat,
    "/v1/embeddings": openai_embeddings,
    "/v1/responses": openai_responses,
}
_AZURE_PREFIX = re.compile(r"^/openai(/v1|/deployments/[^/]+)?")
_CONVERSE = re.compile(r"/model/(?P<model>.+)/converse(?P<stream>-stream)?")


@dataclass(frozen=True)
class Call:
    request: Json
    bill: Bill


class StandInProvider(ThreadingHTTPServer):
    """Serves on a free loopback port inside a `with` block, or after `start()`.

    `latency` is the seconds before a response starts; only then is its prefix readable.
    While the event `gate` is cleared, none starts.
    While `stream_gate` is cleared, a stream stops after its first event.
    While `breaks_streams` is true, a stream ends half-way, with no sign of an error.
    `failure` is a function of a request that gives the HTTP status to fail it with, or None.
    `calls` lists the accepted requests with their bills, and `failed` those that `failure` chose.
    """

    request_queue_size = 256

    def __init__(self, *, latency: float = 0.0) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.latency = latency
        self.gate = threading.Event()
        self.gate.set()
        self.stream_gate = threading.Event()
        self.stream_gate.set()
        self.breaks_streams = False
        self.failure: Callable[[Json], int | None] = lambda request: None
        self.failed: list[Json] = []
        self.calls: list[Call] = []
        self.prefixes = PrefixCache()

    @property
    def url(self) -> str:
        """The endpoint for the anthropic SDK and boto3."""
        return f"http://127.0.0.1:{self.server_port}"

    @property
    def openai_url(self) -> str:
        return f"{self.url}/v1"

    def start(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def stop(self) -> None:
        self.shutdown()
        self.server_close()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()


class _Handler(BaseHTTPRequestHandler):
    server: StandInProvider
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):  # a client may hang up in the middle of a stream
            super().handle()

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            api, request = _route(urlsplit(self.path).path, json.loads(body))
            prompt = api.parse(request)
        except (RejectedError, AttributeError, KeyError, TypeError, ValueError) as error:
            self._refuse(error)
            return
        if status := self.server.failure(request):
            self.server.failed.append(request)
            self.server.gate.wait()
            self._fail(status)
            return
        answer = answer_to(request, prompt.question)
        bill, entries = self.server.prefixes.charge(prompt)
        bill.output = count_tokens(answer.text)
        self.server.calls.append(Call(request, bill))
        self.server.gate.wait()
        time.sleep(self.server.latency)
        self.server.prefixes.publish(entries)
        if request.get("stream"):
            events = list(api.stream(request, answer, bill))
            if self.server.breaks_streams:
                del events[len(events) // 2 :]
            self._send(200, api.STREAM_TYPE, events)
        else:
            self._send_json(200, api.respond(request, answer, bill))

    def _refuse(self, error: Exception) -> None:
        """One body that all three SDKs can read as their own kind of error."""
        message = f"stand-in provider: {type(error).__name__}: {error}"
        detail = {"type": "invalid_request_error", "message": message}
        self._send_json(400, {"__type": "ValidationException", "message": message, "error": detail})

    def _fail(self, status: int) -> None:
        is_limit = status == 429
        message = f"stand-in provider: failing with {status}, as it was told to"
        detail = {"type": "rate_limit_error" if is_limit else "api_error", "message": message}
        kind = "ThrottlingException" if is_limit else "InternalServerException"
        self._send_json(status, {"__type": kind, "message": message, "error": detail})

    def _send_json(self, status: int, body: Json) -> None:
        self._send(status, "application/json", [json.dumps(body).encode()])

    def _send(self, status: int, content_type: str, chunks: list[bytes]) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(sum(map(len, chunks))))
        self.send_header("X-Request-Id", new_id("req"))
        self.send_header("Set-Cookie", f"session={new_id('cookie')}")
        if status == 429:
            self.send_header("Retry-After", "1")
        self.end_headers()
        self.wfile.write(chunks[0])
        if len(chunks) > 1:
            self.server.stream_gate.wait()
            self.wfile.writelines(chunks[1:])

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _route(path: str, request: Json) -> tuple[Api, Json]:
    if converse := _CONVERSE.fullmatch(path):
        in_path = {"modelId": unquote(converse["model"]), "stream": bool(converse["stream"])}
        return bedrock_converse, request | in_path
    return _APIS[_AZURE_PREFIX.sub("/v1", path)], request
