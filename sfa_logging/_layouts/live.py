"""The layouts that the settings ask for in this process."""

from __future__ import annotations

from sfa_logging._base import settings
from sfa_logging._base.diagnostics import Boundary
from sfa_logging._layouts.checkpoints.live import CheckpointOutput
from sfa_logging._layouts.results import ResultOutput
from sfa_logging._layouts.sessions import SessionOutput
from sfa_logging._run.program import Program

_OUTPUTS = ResultOutput, SessionOutput, CheckpointOutput


def add_layouts_from_settings() -> None:
    """A layout that is set up already stays, unless a flag names its directory."""
    program = Program.get()
    for output_class in () if program.main.suppressed else _OUTPUTS:
        key, kind = output_class.setting, output_class.layout_class.kind
        existing = [output for output in program.layout_outputs if output.kind == kind]
        if settings.get(key) and (not existing or key in settings.Given.get().flags):
            with Boundary(f"switch on {key}"):
                for output in existing:
                    output.is_replaceable = True
                program.add_layout_output(output_class(settings.get(key)))
