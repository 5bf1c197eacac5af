"""A launched program's standard streams: keeping them in its record, and replaying its input."""

from __future__ import annotations

import json
import os
import sys

from sfa_logging._base import settings
from sfa_logging._base.runtime import ErrorBoundary
from sfa_logging._program import main_state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def take_recorded_input() -> None:
    """In a replay that has recorded input to give, make that this process's standard input."""
    if not settings.is_replaying():
        return
    from sfa_logging._recording.piped_input import STDIN
    from sfa_logging._replay.recorded_input import STDIN_VARIABLE

    if STDIN_VARIABLE not in os.environ:
        return
    path, is_pipe = json.loads(os.environ.pop(STDIN_VARIABLE))  # It is not for subagents.
    descriptor = None
    if sys.platform != "win32" and is_pipe:  # Some programs read their input only if it is one.
        from sfa_logging._cli.launch.posix_stdin import pipe_holding

        with open(path, "rb") as file:
            descriptor = pipe_holding(file.read())
    if descriptor is None:
        descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    if descriptor == STDIN:  # Ours was closed.
        os.set_inheritable(STDIN, True)
    else:
        os.dup2(descriptor, STDIN)
        os.close(descriptor)
    _reopen_python_stdin()


def _reopen_python_stdin() -> None:
    """The old object remembers whether it can seek, and on Windows may read the console."""
    stream: Any = open(  # noqa: SIM115
        0,
        encoding=getattr(sys.stdin, "encoding", None),
        errors=getattr(sys.stdin, "errors", None),
        newline=None if sys.platform == "win32" else "\n",
        closefd=False,
    )
    stream.buffer.raw.name = "<stdin>"
    vars(sys).update(stdin=stream, __stdin__=stream)


def record_streams(*, is_own_process: bool) -> None:
    """If the run is recorded, keep what its program reads and prints from now on."""
    recording = main_state().recording
    if recording is None or not recording.recorder.run.has_content:
        return
    if settings.get("captureOutput") is not False:
        recording.printing.capture()
    with ErrorBoundary("record the standard input"):
        from sfa_logging._cli.launch.stdin_sources import source_for
        from sfa_logging._recording.piped_input import InputRecording

        source = source_for(is_own_process=is_own_process)
        if source:
            InputRecording(recording.recorder, source)  # It attaches itself to the recorder.
