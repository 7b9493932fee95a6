"""What the server needs from each API, and the two framings of a stream."""

import json
import struct
import zlib
from collections.abc import Iterator
from typing import Protocol

from worker.provider.answers import Answer
from worker.provider.billing import Bill
from worker.provider.prompt import Json, Prompt


class Api(Protocol):
    STREAM_TYPE: str

    def parse(self, request: Json) -> Prompt:
        """Raises RejectedError for a request that the provider would refuse."""

    def respond(self, request: Json, answer: Answer, bill: Bill) -> Json: ...

    def stream(self, request: Json, answer: Answer, bill: Bill) -> Iterator[bytes]: ...


def pieces(answer: str) -> list[str]:
    return [answer[start : start + 24] for start in range(0, len(answer), 24)]


def server_sent_event(event: Json) -> bytes:
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def aws_event(name: str, event: Json) -> bytes:
    fields = {":event-type": name, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        struct.pack(f">B{len(key)}sBH", len(key), key.encode(), 7, len(value)) + value.encode()
        for key, value in fields.items()
    )
    payload = json.dumps(event).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    return _with_checksum(_with_checksum(prelude) + headers + payload)


def _with_checksum(data: bytes) -> bytes:
    return data + struct.pack(">I", zlib.crc32(data))
