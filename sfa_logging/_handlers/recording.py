"""Switching recording on: the journal, the layouts that the settings ask for, and capture."""

from __future__ import annotations

import importlib
import os
from typing import Any

from sfa_logging import _capture
from sfa_logging._base import settings
from sfa_logging._base.diagnostics import Boundary
from sfa_logging._run.messages import observe_loggers
from sfa_logging._run.program import Program

LAYOUTS = {
    "results": ("resultDir", "SFAResultHandler"),
    "sessions": ("sessionDir", "SFASessionHandler"),
    "checkpoints": ("checkpointDir", "SFACheckpointHandler"),
}


def layout_handler_class(kind: str) -> Any:
    module = importlib.import_module(f"sfa_logging._layouts.{kind}.handler")
    return getattr(module, LAYOUTS[kind][1])


def add_layouts_from_settings() -> None:
    program = Program.get()
    for kind, (key, _) in {} if program.main.suppressed else LAYOUTS.items():
        existing = [output for output in program.layout_outputs if output.kind == kind]
        if settings.get(key) and (not existing or key in settings.Given.get().flags):
            with Boundary(f"switch on {key}"):
                for output in existing:
                    output.is_replaceable = True
                # Replaceable, so that a handler which the program builds itself takes its place.
                layout_handler_class(kind)().close()


def start_recording() -> None:
    """Record the main run, and every invocation from now on."""
    program = Program.get()
    # A replay always needs capture, even when suppressed: its requests must never be sent.
    if program.main.suppressed and not os.environ.get("SFA_REPLAY"):
        return
    program.is_recording = True
    observe_loggers()
    if program.owns_main_run:
        program.main.begin_recording(program.layout_outputs)
    with Boundary("capture LLM calls"):
        _capture.install()
