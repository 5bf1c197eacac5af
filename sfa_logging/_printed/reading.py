"""What a recorded run printed: in its journal once it has ended, and until then in a file."""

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
    """Return it as a terminal would show it, without its middle if it is long; "" if unknown."""
    if run.printed_position is not None:
        return str(run.journal.event_at(run.printed_position).get("text") or "")
    return from_files(run)


def from_files(run: RecordedRun) -> str:
    """Prefer a file that covers the whole run to those of a `RunCheckpoint`."""
    notes = [note for note in run.layouts if note.kind == KIND]
    notes.sort(key=lambda note: "fromStart" in note.options)
    paths = [CheckpointFolder(note, run).output_log for note in notes]
    if os.path.basename(run.journal.printed_path) == f"{run.run_id}.out":  # not so beside a pack
        paths.insert(0, run.journal.printed_path)
    plain = (path for path in paths if os.path.isfile(path) and not os.path.islink(path))
    return next(filter(None, map(read_shown, plain)), "")


def travelling_lines(run: RecordedRun, ending: Event | None = None) -> Iterator[bytes]:
    """Yield a copy of the journal that has the output too, and perhaps an end that it lacks."""
    yield from run.journal.stored_lines()
    added = [ending] if ending else []
    if run.printed_position is None and (text := mask(from_files(run))):
        added.insert(0, {"type": "run.printed", "time": run.start_time, "text": text})
    for event in added:
        yield to_json({"v": VERSION, **event}).encode() + b"\n"
