"""Recorded LLM calls: finding them, and the flat facts that indexes and listings give."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from sfa_logging._base.errors import NotFoundError
from sfa_logging._base.text import format_timestamp
from sfa_logging._journal.file import JournalError
from sfa_logging._journal.finder import CLOCK_SLACK_SECONDS, RunFinder, RunHead, only_match
from sfa_logging._journal.model import RecordedRun, RecordedSpan
from sfa_logging._llm.messages import answered_messages, reply_messages
from sfa_logging._llm.parts import Message

_TIMED_ID = re.compile(r"req-(\d{13})-")


class RecordedCall(NamedTuple):
    """An LLM call, with the run that made it."""

    span: RecordedSpan
    run: RecordedRun


def find_call(finder: RunFinder, reference: str) -> RecordedCall:
    """Return a call by its id, a unique prefix of it, or `last`. Raises `NotFoundError`."""
    if reference == "last":
        newest = newest_calls(finder, lambda head: True, lambda call: True, limit=1)
        if newest:
            return newest[0]
        raise NotFoundError("no LLM call has been recorded")
    since = 0.0
    timed = _TIMED_ID.match(reference)
    if timed:  # No journal that was last written before that time can have it.
        since = int(timed[1]) / 1000
    matches: dict[str, RecordedCall] = {}
    for run in finder.runs(since):
        for span in run.calls:
            if request_id(span) == reference:
                return RecordedCall(span, run)
            if reference and request_id(span).startswith(reference):
                matches[request_id(span)] = RecordedCall(span, run)
    return matches[only_match("request", reference, matches)]


def newest_calls(
    finder: RunFinder,
    is_wanted_run: Callable[[RunHead], bool],
    is_wanted: Callable[[RecordedCall], bool],
    *,
    limit: int,
    since: float = 0,
) -> list[RecordedCall]:
    """Return the latest calls first, and read no more journals than that takes. 0 is no limit."""
    found: list[RecordedCall] = []
    for head in filter(is_wanted_run, finder.heads(since)):
        is_full = limit and len(found) == limit
        if is_full and head.written + CLOCK_SLACK_SECONDS < _start(found[-1]):
            break  # This journal, and all that follow, can have only older calls.
        with suppress(OSError, JournalError):  # It may have been pruned meanwhile.
            run = finder.load(head.run_id)
            calls = (RecordedCall(span, run) for span in reversed(run.calls))
            found += islice(filter(is_wanted, calls), limit or None)
        if limit:
            found = sorted(found, key=_start, reverse=True)[:limit]
    return sorted(found, key=_start, reverse=True)


def _start(call: RecordedCall) -> float:
    return call.span.start_time


def request_id(call: RecordedSpan) -> str:
    """Return the id by which commands name a call."""
    return str(call.attributes.get("requestId") or f"span-{call.id}")


def said_in(call: RecordedSpan) -> list[Message]:
    """Return the messages of the model's reply; none if the call was answered with an error."""
    return answered_messages(call.shared_output, call.attributes.get("statusCode"))


def summarize_call(call: RecordedSpan, run: RecordedRun) -> dict[str, Any]:
    """Return a call as a line of a session's index, or of `sfa-log requests --json`."""
    tool_calls = call.attributes.get("toolCallsEmitted")
    if tool_calls is None:  # a manual span, or a call that never ended
        tool_calls = sum(len(message.tool_calls) for message in reply_messages(call.output))
    summary = {
        "timestamp": format_timestamp(call.start_time),
        "chatId": request_id(call),
        "runId": run.run_id,
        "model": call.name,
        "durationMs": call.duration_ms,
        "finishReason": call.attributes.get("finishReason"),
        "toolCallsEmitted": tool_calls,
        "inputTokens": call.input_tokens,
        "outputTokens": call.output_tokens,
        "costUsd": call.cost,
        "error": call.problem,
    }
    if call.usage.estimated_calls:
        summary["estimated"] = True
    return summary
