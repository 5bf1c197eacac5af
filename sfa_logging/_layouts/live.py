"""The layouts that the settings ask for in this process."""

from __future__ import annotations

from collections.abc import Iterator

from sfa_logging._base import settings
from sfa_logging._base.runtime import ErrorBoundary
from sfa_logging._layouts.base import LayoutDirectory
from sfa_logging._program import Program


def add_layouts_from_settings() -> None:
    """Set up each layout whose directory is set.

    One that is set up already stays, unless a flag names its directory.
    """
    program = Program.get()
    if program.main.suppressed:
        return
    for output_class in _wanted():
        key = output_class.setting
        kind = output_class.layout_class.kind
        existing = [output for output in program.layout_outputs if output.kind == kind]
        if not existing or key in settings.SettingSources.get().flags:
            with ErrorBoundary(f"switch on {key}"):
                for output in existing:
                    output.is_replaceable = True
                program.add_layout_output(output_class(settings.get(key)))


def _wanted() -> Iterator[type[LayoutDirectory]]:
    """Yield the class of each layout whose directory is set. The others are not even imported."""
    if settings.get("resultDir"):
        from sfa_logging._layouts.results.live import ResultOutput

        yield ResultOutput
    if settings.get("sessionDir"):
        from sfa_logging._layouts.sessions.layout import SessionOutput

        yield SessionOutput
    if settings.get("checkpointDir"):
        from sfa_logging._layouts.checkpoints.live import CheckpointOutput

        yield CheckpointOutput
