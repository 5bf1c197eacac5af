"""The folder of one LLM request: what was sent, what came back, and the raw events."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any

from sfa_logging._base.documents import replacing
from sfa_logging._base.text import format_timestamp, to_json
from sfa_logging._journal.events import Event
from sfa_logging._journal.model import RecordedSpan
from sfa_logging._llm.messages import answered_messages
from sfa_logging._llm.streams import count_events, unpack

REQUEST = "request.json"
RESPONSE = "response.json"
EVENTS = "events.jsonl"
FILES = (REQUEST, RESPONSE, EVENTS)


def write_request(folder: str, body: Any) -> None:
    if body is not None:
        _write(os.path.join(folder, REQUEST), body)


def write_response(folder: str, call: RecordedSpan, end: Event, summary: dict[str, Any]) -> None:
    """Write `response.json`, from a call's end event and its line of `requests.jsonl`."""
    body = end.get("output")
    attributes = call.attributes
    replies = answered_messages(body, attributes.get("statusCode"))
    document = {
        "responseId": attributes.get("responseId"),
        "model": attributes.get("responseModel") or call.name,
        "finishReason": summary["finishReason"],
        "usage": {
            "inputTokens": summary["inputTokens"],
            "outputTokens": summary["outputTokens"],
            "costUsd": summary["costUsd"],
            "raw": attributes.get("usage"),
        },
        "timing": {
            "startedAt": summary["timestamp"],
            "completedAt": format_timestamp(call.end_time or call.start_time),
            "durationMs": call.duration_ms,
        },
        "summary": {
            "textParts": len([reply for reply in replies if reply.content]),
            "toolCallsEmitted": summary["toolCallsEmitted"],
            "eventCount": count_events(end),
        },
        "status": call.status,
        "statusCode": attributes.get("statusCode"),
        "error": summary["error"],
        "body": body,
    }
    _write(os.path.join(folder, RESPONSE), document)


def write_events(folder: str, end: Event) -> None:
    """Write `events.jsonl`, if the reply was a stream."""
    if not count_events(end):
        return
    with replacing(os.path.join(folder, EVENTS)) as file:
        for number, (kind, time, data) in enumerate(unpack(end), 1):
            head = f'"seq":{number},"type":{to_json(kind)},"timestamp":"{format_timestamp(time)}"'
            file.write(f'{{{head},"data":{data}}}\n')


def remove_request(folder: str) -> None:
    """Delete our files in a request's folder, and the folder unless the user has added to it."""
    for name in FILES:
        with suppress(FileNotFoundError):
            os.unlink(os.path.join(folder, name))
    with suppress(OSError):
        os.rmdir(folder)


def _write(path: str, document: Any) -> None:
    # Compact and in one piece: the call waits for this, and indenting takes several times longer.
    with replacing(path, "wb") as file:
        file.write(to_json(document).encode() + b"\n")
