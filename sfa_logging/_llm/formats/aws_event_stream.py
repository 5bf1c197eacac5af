"""The binary framing of Amazon Bedrock's streams.

A frame has two lengths and their checksum, then headers, a payload, and a checksum of it all.
"""

from __future__ import annotations

import base64
import re
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

from sfa_logging._base.text import as_text
from sfa_logging._llm.framing import Framing, ServerEvent, parse_body
from sfa_logging._llm.json_values import mapping

# The header that names an event, as far as the length of its value.
_TYPE_HEADER = re.compile(rb":(?:event|exception)-type\x07\x00(.)", re.DOTALL)
_CHUNK = "chunk"  # InvokeModel's events, each of which wraps one of the model's own in base64
_PRELUDE_SIZE = 12
_CHECKSUM_SIZE = 4
_STRING_TYPE = 7


class AwsEventStream(Framing):
    """An event's data is as boto3 gives it, ``{type: payload}``, or the model's own event."""

    def __init__(self) -> None:
        self._unread = bytearray()

    @staticmethod
    def begins(start: bytes, was_asked_for: bool) -> bool:
        return start.startswith(b"\0")

    def feed(self, chunk: bytes) -> Iterator[tuple[str, Any]]:
        self._unread += chunk
        while len(self._unread) >= _PRELUDE_SIZE:
            size, headers_size = struct.unpack_from(">II", self._unread)
            if not _PRELUDE_SIZE + _CHECKSUM_SIZE <= size <= len(self._unread):
                return
            frame = bytes(self._unread[: size - _CHECKSUM_SIZE])
            if _with_checksum(frame) != self._unread[:size]:
                return  # The client stops here too, so the answer is not whole.
            del self._unread[:size]
            content = frame[_PRELUDE_SIZE:]
            header = _TYPE_HEADER.search(content, 0, headers_size)
            if header:
                name_end = header.end() + ord(header[1])
                kind = content[header.end() : name_end].decode("utf-8", "replace")
                payload = parse_body(content[headers_size:].decode("utf-8", "replace"))
                yield kind, _event_data(kind, payload)

    @staticmethod
    def encode(events: Iterable[ServerEvent]) -> Iterator[bytes]:
        for event in events:
            content = _headers(event["type"])
            headers_size = len(content)
            content += _payload(event)
            size = _PRELUDE_SIZE + len(content) + _CHECKSUM_SIZE
            prelude = _with_checksum(struct.pack(">II", size, headers_size))
            yield _with_checksum(prelude + content)


def _event_data(kind: str, payload: Any) -> Any:
    if kind != _CHUNK:
        mapping(payload).pop("p", None)  # padding, which SDKs never show
        return {kind: payload}
    try:
        return parse_body(base64.b64decode(str(mapping(payload).get("bytes"))).decode())
    except ValueError:
        return payload


def _payload(event: ServerEvent) -> bytes:
    if event["type"] == _CHUNK:
        models_event = as_text(event["data"]).encode("utf-8", "replace")
        payload = {"bytes": base64.b64encode(models_event).decode()}
    else:
        payload = event["data"][event["type"]]
    return as_text(payload).encode("utf-8", "replace")


def _headers(kind: str) -> bytes:
    message_type = "event"
    if kind.endswith("Exception"):
        message_type = "exception"
    headers = {
        f":{message_type}-type": kind,
        ":content-type": "application/json",
        ":message-type": message_type,
    }
    return b"".join(_header(name.encode(), value.encode()) for name, value in headers.items())


def _header(name: bytes, text: bytes) -> bytes:
    return bytes([len(name)]) + name + struct.pack(">BH", _STRING_TYPE, len(text)) + text


def _with_checksum(data: bytes) -> bytes:
    return data + struct.pack(">I", zlib.crc32(data))
