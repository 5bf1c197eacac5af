"""Trace and span ids, derived from the runs so that every host and every export agrees on them.

Backends keep them, so a change here splits the traces that were sent before it.
"""

from __future__ import annotations

import hashlib
import json
import re

from sfa_logging._log.entry import Entry

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def trace_id(session_id: str) -> int:
    """A session's UUID is its trace id, so that one can be pasted where the other is asked for."""
    as_is = _UUID.fullmatch(session_id) and int(session_id.replace("-", ""), 16)
    return as_is or _digest(16, session_id)


def span_id(session_id: str, run_id: str, span: str | None = None) -> int:
    """The id of a recorded run, or of a span in it, from what its subagents inherit."""
    return _digest(8, session_id, run_id, span)


def line_id(entry: Entry) -> int:
    """The id of a run that has only its line. No summary goes into it, lest it be guessed."""
    when = round(entry.end_time * 1000), entry.duration_ms
    return _digest(8, entry.session_id, entry.agent, entry.call_chain, *when, entry.exit_code)


def twin_id(first: int, number: int) -> int:
    """The id of a further run that nothing tells from the first, as quick calls can be."""
    return _digest(8, first, number)


def _digest(size: int, *parts: object) -> int:
    digest = hashlib.sha256(json.dumps(parts).encode()).digest()
    return int.from_bytes(digest[:size], "big") or 1  # 0 means "no id".
