"""What a recorded run printed: in its journal once it has ended, and until then in a file.

A tee is what copies stdout and stderr into such a file.
"""

from __future__ import annotations

import os
from collections.abc import Iterator

from sfa_logging._base.text import to_json
from sfa_logging._journal.checkpoint import KIND, CheckpointFolder
from sfa_logging._journal.events import VERSION, Event
from sfa_logging._journal.model import RecordedRun
from sfa_logging._masking.text import mask
from sfa_logging._printed.screen import read_shown


def printed_by(run: RecordedRun) -> str:
    """Return what a run printed, as a terminal would show it; "" if that is unknown.

    Long output lacks its middle.
    """
    if run.printed_position is not None:
        return str(run.journal.event_at(run.printed_position).get("text") or "")
    return from_files(run)


def from_files(run: RecordedRun) -> str:
    """Return the text of the first of a run's tee files that has any."""
    for path in _tee_files(run):
        if os.path.isfile(path) and not os.path.islink(path):
            text = read_shown(path)
            if text:
                return text
    return ""


def _tee_files(run: RecordedRun) -> list[str]:
    """List the files that may hold a run's printed output.

    Those that cover the whole run come before those of a `RunCheckpoint`, which notes `fromStart`.
    """
    notes = [note for note in run.layouts if note.kind == KIND]
    notes.sort(key=lambda note: "fromStart" in note.options)
    paths = [CheckpointFolder(note, run).output_log for note in notes]
    # A journal that was read from a pack has another name, and no such file beside it.
    if os.path.basename(run.journal.printed_path) == f"{run.run_id}.out":
        paths.insert(0, run.journal.printed_path)
    return paths


def travelling_lines(run: RecordedRun, ending: Event | None = None) -> Iterator[bytes]:
    """Yield the lines for a copy of the journal that is read without the run's other files.

    Output that is still in a tee's file is added as an event, and then `ending` if it is given.
    """
    yield from run.journal.stored_lines()
    if run.printed_position is None:
        text = mask(from_files(run))
        if text:
            yield _journal_line({"type": "run.printed", "time": run.start_time, "text": text})
    if ending:
        yield _journal_line(ending)


def _journal_line(event: Event) -> bytes:
    return to_json({"v": VERSION, **event}).encode() + b"\n"
