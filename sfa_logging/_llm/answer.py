"""Making sense of the bytes with which a server answered an LLM request."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from sfa_logging._base.settings import MEGABYTE
from sfa_logging._llm.formats.common import Json, Wire, error_in, mapping
from sfa_logging._llm.prices import Tokens
from sfa_logging._llm.split_secrets import drop_telling_logprobs, mask_deltas
from sfa_logging._llm.sse import Chunk, ServerEvent, parse_body, parse_events

LARGEST_BODY = 100 * MEGABYTE
NOT_STORED = "[not stored: "
TOO_LARGE = f"{NOT_STORED}over {LARGEST_BODY // MEGABYTE} MB]"


@dataclass(frozen=True, slots=True)
class Answer:
    """`body` has the non-streamed shape; it is text if the server sent no JSON object."""

    wire: Wire
    body: Any = None
    events: list[ServerEvent] | None = None  # None if it was not streamed
    error: str | None = None  # as the server reported it
    is_complete: bool = False

    @property
    def fields(self) -> Json:
        return mapping(self.body)

    @property
    def finish_reason(self) -> str | None:
        return self.wire.finish_reason(self.fields)

    @property
    def tokens(self) -> Tokens:
        tokens = self.wire.tokens(mapping(self.fields.get("usage")))
        # What a stream says at its start is no count of its output.
        return tokens if self.is_complete or self.finish_reason else tokens._replace(output=None)


def read_answer(wire: Wire, status: int, chunks: Iterable[Chunk]) -> Answer:
    """Read a whole answer, or as much of one as arrived."""
    kept, size = [], 0
    for chunk in chunks:
        kept.append(chunk)
        if (size := size + len(chunk[1])) > LARGEST_BODY:
            return too_large(wire, status)
    events: list[ServerEvent] | None = None
    body: Any
    # By the content, since some servers give a stream the wrong type.
    start = next((data.lstrip() for _, data in kept if data.strip()), b"{")
    if status < 300 and not start.startswith(b"{") and (events := list(parse_events(kept))):
        data = [event["data"] for event in events]
        objects = [item for item in data if isinstance(item, dict)]
        body, is_complete = wire.assemble(objects), any(map(wire.is_last, data))
        error = next(filter(None, map(error_in, (*objects, body))), None)
        drop_telling_logprobs(body, objects)
        mask_deltas(objects, is_cut=not is_complete)
        if not is_complete:
            body = wire.assemble(objects)
    else:
        body = parse_body(b"".join(data for _, data in kept).decode("utf-8-sig", "replace")) or None
        error, is_complete = error_in(body), isinstance(body, dict)
        drop_telling_logprobs(body, [])
    if status >= 300:
        cause = error or (body.strip() if isinstance(body, str) else None)
        error = f"HTTP {status}: {cause}" if cause else f"HTTP {status}"
    return Answer(wire, body, events or None, error, is_complete)


def too_large(wire: Wire, status: int) -> Answer:
    error = f"HTTP {status}" if status >= 300 else None
    return Answer(wire, TOO_LARGE, error=error, is_complete=True)
