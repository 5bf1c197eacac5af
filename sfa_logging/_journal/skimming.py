"""Reading the figures of a journal's calls, without parsing its messages and other events."""

from __future__ import annotations

import re

from sfa_logging._journal.file import Journal
from sfa_logging._journal.fold import JournalFold
from sfa_logging._journal.model import RecordedRun

# How our writer begins a line. A journal with any other line is not skimmed.
_LINE_START = re.compile(
    rb'{"v":2,"type":"(?P<type>[\w.]+)"'
    rb'(?:,"time":[\d.]+,"span":"(?P<span>[^"\\]*)"'
    rb'(?:,"parent":(?:null|"(?P<parent>[^"\\]*)"),"kind":"(?P<kind>\w+)")?)?'
)
_VALUE_LINE_START = b'{"v":2,"type":"value"'
_RUN_EVENTS = (b"run.start", b"run.agent", b"run.end", b"gap")
_SPAN_EVENTS = (b"span.start", b"span.end", b"span.drop")


def skim(journal: Journal, *, with_tools: bool) -> RecordedRun | None:
    """Return a run with its LLM calls, and perhaps no other spans. Raises as `Journal` does.

    None means that the run has to be loaded whole: it is old, damaged or has not ended.
    """
    lines = _lines_of_spans_and_run(journal)
    if not lines:
        return None
    if not with_tools:
        lines = _without_spans_outside_calls(lines)
    events = []
    for position, start in lines:
        event = journal.parse(start.string)
        if event is None:
            return None
        events.append((position, event))
    position, first = events[0]
    if first["type"] != "run.start":
        return None
    fold = JournalFold(journal, position, first)
    fold.extend(events[1:])
    if fold.run.exit_code is None or fold.run.has_gap:
        return None
    return fold.run


def _lines_of_spans_and_run(journal: Journal) -> list[tuple[int, re.Match[bytes]]]:
    """Return the position and the match of `_LINE_START` for each event of a span or the run.

    The list is empty if any line does not begin as our writer begins it.
    """
    lines = []
    position = 0
    for line in journal.stored_lines():
        if not line.startswith(_VALUE_LINE_START):
            start = _LINE_START.match(line)
            if start is None:
                return []
            if start["type"] in _RUN_EVENTS or start["type"] in _SPAN_EVENTS:
                lines.append((position, start))
        position += len(line)
    return lines


def _without_spans_outside_calls(
    lines: list[tuple[int, re.Match[bytes]]],
) -> list[tuple[int, re.Match[bytes]]]:
    """Keep only the spans of LLM calls, unless some other span may be part of a call's figures."""
    starts = [start for _, start in lines if start["type"] == b"span.start"]
    call_ids = {start["span"] for start in starts if start["kind"] == b"llm"}
    for start in starts:
        if start["kind"] is None or start["parent"] in call_ids:
            return lines
    wanted_ids = {None, *call_ids}  # The lines of the run itself have no span.
    return [(position, start) for position, start in lines if start["span"] in wanted_ids]
