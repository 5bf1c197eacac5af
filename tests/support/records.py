"""Lines of the execution log, made by hand, and reading a journal back."""

import json

from sfa_logging._base.text import format_timestamp
from sfa_logging._journal.file import Journal
from sfa_logging._journal.fold import JournalCursor

NOON = 1_771_675_200  # 2026-02-21T12:00:00Z


def record(chain="agent", start=0.0, end=1.0, **fields):
    """Return a run of `chain` (``"parent/child"``), with times in seconds after `NOON`."""
    names = chain.split("/")
    return {
        "timestamp": format_timestamp(NOON + end),
        "agent": names[-1],
        "version": "1.0",
        "exitCode": 0,
        "durationMs": round((end - start) * 1000),
        "depth": len(names) - 1,
        "callChain": names,
        "inputSummary": "",
        "outputSummary": "",
        "sessionId": "session-1",
        **fields,
    }


def line(value):
    if isinstance(value, bytes):
        return value
    return json.dumps(value, separators=(",", ":")).encode() + b"\n"


def append(path, *records):
    """Add records to a log. Bytes are added as they are."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(b"".join(map(line, records)))
    return path


def inputs(entries):
    return [entry.input_summary for entry in entries]


def load_run(path):
    """Read one journal, with no log beside it."""
    cursor = JournalCursor(Journal(path))
    cursor.advance()
    return cursor.run
