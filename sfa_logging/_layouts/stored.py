"""The layouts of stored runs. This imports nothing that touches the living process."""

from __future__ import annotations

from sfa_logging._journal.model import RecordedRun
from sfa_logging._layouts.base import Layout
from sfa_logging._layouts.checkpoints.layout import CheckpointLayout
from sfa_logging._layouts.results.layout import ResultLayout
from sfa_logging._layouts.sessions.layout import SessionLayout

LAYOUTS = {layout.kind: layout for layout in (ResultLayout, SessionLayout, CheckpointLayout)}


def layouts_of(run: RecordedRun) -> list[Layout]:
    """Return the layouts that a run's journal notes."""
    return [LAYOUTS[note.kind](note, run) for note in run.layouts if note.kind in LAYOUTS]
