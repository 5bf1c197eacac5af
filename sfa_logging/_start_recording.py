"""Switching recording on: the journal, the layouts that are set up, and capture.

The journal is a run's file of events. Layouts, such as a checkpoint, are files written from it.
Capture is the patching of HTTP libraries by which LLM calls reach the journal.
"""

from __future__ import annotations

from sfa_logging._base import settings
from sfa_logging._base.runtime import ErrorBoundary
from sfa_logging._capture.children.passing import PassingOn, take_over_from_caller
from sfa_logging._capture.install import install as install_capture
from sfa_logging._layouts.late_secrets import LateSecretSweep
from sfa_logging._program import Program
from sfa_logging._recording.recording import RetentionInForce, SecretSweepInForce
from sfa_logging._run.recording_start import begin_recording
from sfa_logging._run.workers import WorkerRecording

# isort: split
# Loaded now, since later the program may have no descriptor left, or have faked its files.
from sfa_logging import _invocations  # noqa: F401
from sfa_logging._masking import colours, rules  # noqa: F401
from sfa_logging._recording import calls_in_flight  # noqa: F401
from sfa_logging._run import message_events, spans, tools  # noqa: F401


def start_recording(*, even_if_suppressed: bool = False) -> None:
    """Record the main run, and every invocation from now on."""
    program = Program.get()
    if program.main.suppressed and not even_if_suppressed:
        return
    if not program.is_recording:
        take_over_from_caller()
    program.is_recording = True
    WorkerRecording.get().switch_on()
    SecretSweepInForce.get().sweep = LateSecretSweep.get()
    megabytes = settings.get("keepRecordedMB")
    days = settings.get("keepRecordedDays")
    if megabytes or days:
        from sfa_logging._layouts.auto_prune import AutoPrune

        RetentionInForce.get().retention = AutoPrune(megabytes, days)
    if program.owns_main_run:
        # A call that this process made before its set-up may have been recorded as a worker's.
        WorkerRecording.get().end()
        begin_recording(program.main)
    with ErrorBoundary("capture LLM calls"):
        install_capture()
    with ErrorBoundary("pass the recording on to child processes"):
        PassingOn.get().update()
