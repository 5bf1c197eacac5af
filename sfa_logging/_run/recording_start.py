"""Giving a run of this process its recording. A program that only writes lines never loads this.

A recording is a run's journal of events, with the layouts that present it as files. A line is the
one record that each run adds to the execution log.
"""

from __future__ import annotations

import os
import socket
import sys
import time
from contextlib import suppress
from typing import Any

from sfa_logging._base import WRAPPED_KEY, settings
from sfa_logging._base.files import RealFiles
from sfa_logging._base.runtime import ErrorBoundary, now, warn
from sfa_logging._process import Signals
from sfa_logging._program import Program, RunState
from sfa_logging._recording.events import RunDescription
from sfa_logging._recording.recording import Recording
from sfa_logging._recording.work_folder import describe_work_folder

LACKS_SECRETS = "lacksSecrets"  # among the inherited settings, if the caller's could not be had


def begin_recording(state: RunState) -> None:
    """Give a run its journal and the program's layouts, or bring those it has up to date."""
    if state.is_suppressed or state.finished:
        return
    RealFiles.get().ensure()
    log_path = settings.own_log()
    settings.SettingSources.get().log_in_use = log_path
    with ErrorBoundary("start recording"), Signals.get():
        recording = state.recording
        if recording:
            recording.catch_up(log_path, state.run_id)
        else:
            recording = _new_recording(state, log_path)
            state.recording = recording
        state.run_id = recording.recorder.run.run_id  # It changes if it was taken.
        recording.recorder.level = settings.get("level")
        recording.follow(Program.get().layout_outputs)
        if not state.is_invocation:
            recording.work_folder.follow_settings()
        if not state.is_invocation and settings.get("captureOutput"):
            recording.printing.capture()


def places() -> dict[str, str | None]:
    """Return the working, home and temporary folders, which a replay may have elsewhere."""
    try:
        folder = os.path.realpath(os.getcwd())  # Windows keeps the spelling that it was given.
    except OSError:
        folder = None
    temp = os.environ.get("TMPDIR") or os.environ.get("TEMP") or os.environ.get("TMP") or None
    return {"cwd": folder, "home": os.path.expanduser("~"), "temp": temp}


def _new_recording(state: RunState, log_path: str) -> Recording:
    """Start a journal with all that the run has been told so far."""
    description = RunDescription(
        run_id=state.run_id,
        agent=state.agent,
        version=state.version,
        lineage=state.lineage,
        start_time=state.start_time,
        process=describe_process(state),
        input=state.input,
    )
    recording = open_recording(description, log_path)
    if state.spec is not None:
        recording.recorder.note("run.spec", spec=state.spec)
    if state.output is not None:
        recording.recorder.note("run.output", output=state.output)
    return recording


def open_recording(description: RunDescription, log_path: str) -> Recording:
    """Start a journal, and warn if it will lack its content for want of the caller's secrets."""
    if settings.SettingSources.get().inherited.pop(LACKS_SECRETS, False):
        warn(
            "recording no prompt or reply, for lack of the caller's secrets to mask: the caller"
            " has ended, or gave this program too few of its variables"
        )
    return Recording(description, log_path)


def describe_process(state: RunState) -> dict[str, Any]:
    """Return where the run takes place and, for a main run, how a replay can start it again."""
    process: dict[str, Any] = {
        "invocation": state.is_invocation,
        "argv": sys.argv,
        **places(),
        "utcOffset": time.localtime().tm_gmtoff,
        "pid": os.getpid(),
        "host": socket.gethostname(),
        "python": sys.version.split()[0],
    }
    if settings.get("captureHosts"):
        process["captureHosts"] = settings.get("captureHosts")
    if state.is_invocation:
        return process

    process.update(describe_work_folder())
    process.update(_other_names_of_the_folder())
    if settings.is_replaying():
        process["replay"] = True
    clock_ahead = time.time() - now()
    if abs(clock_ahead) > 1:  # The program's clock is faked.
        process["clockAhead"] = clock_ahead
    if state.lineage.is_wrapped_program:
        process[WRAPPED_KEY] = True
    if state.lineage.is_wrapper:
        process["wrapped"] = {"proxy": state.proxy_flags}
    else:
        process["executable"] = sys.executable
        process["command"] = sys.orig_argv
    return process


def _other_names_of_the_folder() -> dict[str, Any]:
    """Return the shell's path to the working folder, and the real folder behind a scratch copy."""
    names: dict[str, Any] = {}
    shell_cwd = os.environ.get("PWD", "")
    with suppress(OSError):
        if sys.platform == "win32":  # It may have another case, a short name or a junction.
            shell_cwd = os.getcwd()
        cwd = os.path.realpath(os.getcwd())
        if os.path.isabs(shell_cwd) and shell_cwd != cwd and os.path.realpath(shell_cwd) == cwd:
            names["shellCwd"] = shell_cwd
    scratch = os.environ.get(settings.SCRATCH_PLACE_VARIABLE)
    if scratch:
        from sfa_logging._base.scratch_place import ScratchPlace

        place = ScratchPlace.from_text(scratch)
        names["scratch"] = {"folder": place.folder, "copy": place.copy}
    return names
