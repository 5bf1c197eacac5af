"""How a Python child with no handler joins its caller's recording, budget and replay.

Our `sitecustomize` calls this module only once the child is about to send something.

A child has no handler if its own code has not set up sfa-logging. A worker is a process that
`multiprocessing` has started, or a subinterpreter.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Mapping

from sfa_logging._base import settings
from sfa_logging._base.runtime import ErrorBoundary, ProcessWide
from sfa_logging._capture import install
from sfa_logging._capture.children.passing import take_over_from_caller
from sfa_logging._capture.children.scope import ChildScope
from sfa_logging._capture.state import CaptureState
from sfa_logging._process import is_worker
from sfa_logging._program import Program
from sfa_logging._run.workers import WorkerRecording


class Joining(ProcessWide):
    """Takes each of the two steps once. Other threads wait, or their calls would slip by."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._is_guarded = False
        self._is_capturing = False

    def after_fork(self) -> None:
        self._lock = threading.RLock()

    def before_connection(self, inherited_environment: Mapping[str, str]) -> None:
        """Hold the child to the budget and the replay, whichever client it uses."""
        with self._lock, ErrorBoundary("join the caller's budget or replay"):
            if self._is_guarded or Program.get().is_recording:
                return
            self._is_guarded = True
            sources = settings.SettingSources.get()
            if not Program.get().is_set_up:
                sources.log_in_use = sources.inherited.get("log")
            install.install_guards()
            if not _is_callers_own_worker(sources.inherited.get("pid")):
                state = CaptureState.get()
                state.child_scope = ChildScope(inherited_environment, state.capture_hosts)

    def before_request(self, inherited_environment: Mapping[str, str]) -> None:
        """Capture the requests of the HTTP clients that we know, from this one on."""
        with self._lock, ErrorBoundary("join the caller's recording"):
            # A program with a handler has decided for itself.
            if self._is_capturing or Program.get().is_set_up:
                return
            self._is_capturing = True
            self.before_connection(inherited_environment)
            is_inherited = bool(settings.SettingSources.get().inherited)
            if is_inherited and (settings.get("record") or CaptureState.get().may_refuse):
                take_over_from_caller()
                WorkerRecording.get().switch_on()
            install.install_http_clients()


def _is_callers_own_worker(caller_pid: object) -> bool:
    """Tell whether this process is a worker that the recorded process started itself.

    Such a worker runs the agent's own code, so all that it asks of a model is captured.
    """
    if not is_worker():
        return False
    process = sys.modules.get("multiprocessing.process")
    parent = process and process.parent_process()
    if parent:  # which a worker learns only after it has imported the main module
        return bool(parent.pid == caller_pid)
    return os.getppid() == caller_pid
