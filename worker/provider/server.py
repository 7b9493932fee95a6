"""The HTTP server, in a thread of the calling process."""

import json
import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import unquote, urlsplit

from worker.provider import anthropic_messages, bedrock_converse, openai_chat, openai_responses
from worker.provider.billing import Bill, PrefixCache
from worker.provider.prompt import Json, RejectedError, count_tokens
from worker.provider.wire import Api

_APIS: dict[str, Api] = {
    "/v1/messages": anthropic_messages,
    "/v1/chat/completions": openai_chat,
    "/v1/responses": openai_responses,
}
_CONVERSE = re.compile(r"/model/(?P<model>.+)/converse(?P<stream>-stream)?")


@dataclass(frozen=True)
class Call:
    request: Json
    bill: Bill


class StandInProvider(ThreadingHTTPServer):
    """Serves on a free loopback port inside a `with` block, or after `start()`.

    `latency` is the seconds before a response starts; only then is its prefix readable.
    While the event `gate` is cleared, none starts.
    `calls` lists the accepted requests with their bills.
    """

    request_queue_size = 256

    def __init__(self, *, latency: float = 0.0) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.latency = latency
        self.gate = threading.Event()
        self.gate.set()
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
        answer = f"[stand-in provider, no model was run] You asked: {prompt.question[:200]}"
        bill, entries = self.server.prefixes.charge(prompt)
        bill.output = count_tokens(answer)
        self.server.calls.append(Call(request, bill))
        self.server.gate.wait()
        time.sleep(self.server.latency)
        self.server.prefixes.publish(entries)
        if request.get("stream"):
            self._send(200, api.STREAM_TYPE, list(api.stream(request, answer, bill)))
        else:
            self._send_json(200, api.respond(request, answer, bill))

    def _refuse(self, error: Exception) -> None:
        """One body that all three SDKs can read as their own kind of error."""
        message = f"stand-in provider: {type(error).__name__}: {error}"
        detail = {"type": "invalid_request_error", "message": message}
        self._send_json(400, {"__type": "ValidationException", "message": message, "error": detail})

    def _send_json(self, status: int, body: Json) -> None:
        self._send(status, "application/json", [json.dumps(body).encode()])

    def _send(self, status: int, content_type: str, chunks: list[bytes]) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(sum(map(len, chunks))))
        self.end_headers()
        self.wfile.writelines(chunks)

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _route(path: str, request: Json) -> tuple[Api, Json]:
    if converse := _CONVERSE.fullmatch(path):
        in_path = {"modelId": unquote(converse["model"]), "stream": bool(converse["stream"])}
        return bedrock_converse, request | in_path
    return _APIS[path.removeprefix("/openai")], request  # Azure has that prefix
