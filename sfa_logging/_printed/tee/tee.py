"""Copying what the process and its children print into a log, masked.

Each stream keeps its own order, but unless both lead to one place, stdout may be kept ahead of what
stderr printed just before. If a real stream fails, as on a full disk, the program sees a broken
pipe at its next write, and Python's status 120 is lost. A reader sees a stream's end only when the
run ends. A program that closes the descriptors from 512 up ends the copy, with a warning.

A tee's copier does the copying, in a relay process or on threads. Its taps are patches that log
what is written to Python streams which bypass the descriptors.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable

from sfa_logging._base.runtime import ErrorBoundary, Patches, ProcessWide
from sfa_logging._masking.streams import masking_rules
from sfa_logging._printed.tee.descriptors import descriptor_groups
from sfa_logging._printed.tee.output_log import mask_log_again
from sfa_logging._printed.tee.streams import flush_streams, tap_replaced_streams
from sfa_logging._printed.tee.thread_copier import ThreadCopier
from sfa_logging._process import Signals

if sys.platform == "win32":
    RelayCopier = ThreadCopier
else:
    from sfa_logging._printed.tee.relay_copier import RelayCopier


class _OpenTees(ProcessWide):
    """The tees that are open now.

    While there is one, `os.environ` is patched, so that each tee learns a secret variable as it is
    set, before its value can be printed.
    """

    def __init__(self) -> None:
        self.open: list[Tee] = []
        self.lock = threading.RLock()  # so that secrets are sent by one thread at a time
        self._patches = Patches()

    def add(self, tee: Tee) -> None:
        self.open.append(tee)
        environment_class: type = type(os.environ)
        if not self._patches and environment_class is not dict:  # A test may have replaced it.
            self._patches.wrap(environment_class, "__setitem__", self._set_variable)

    def remove(self, tee: Tee) -> None:
        self.open.remove(tee)
        if not self.open:
            self._patches.undo()

    def _set_variable(self, original: Callable[..., None], *arguments: object) -> None:
        original(*arguments)
        for tee in list(self.open):
            tee.share_secrets()

    def after_fork(self) -> None:
        self.lock = threading.RLock()
        for tee in list(self.open):
            self.remove(tee)
            tee.taps.undo()
            tee.copier.abandon()


class Tee:
    """Appends what the process and its children print to a file, until `stop`.

    A bounded file keeps only the start and the end of long output. With `stdout_only`, stderr is
    left alone, unless it leads to the same place as stdout.
    """

    def __init__(self, path: str, *, is_bounded: bool = False, stdout_only: bool = False) -> None:
        self.path = path
        self.stdout_only = stdout_only
        self._sent_secrets: dict[str, str] = {}
        self._sent_patterns: list[str] = []
        self._tees = _OpenTees.get()
        self.copier = _open_copier(path, is_bounded, descriptor_groups(stdout_only=stdout_only))
        self._tees.add(self)
        self.share_secrets()
        self._has_late_secrets = False  # Those that were just sent came before any output.
        self.taps = Patches()
        tap_replaced_streams(self.taps, self.copier.log, stdout_only=stdout_only)

    @property
    def is_open(self) -> bool:
        return self in self._tees.open

    def share_secrets(self) -> None:
        """Send the copier the secrets and patterns that it does not know yet."""
        with ErrorBoundary("mask the copied output"), self._tees.lock:
            secrets, patterns = masking_rules()
            is_known = secrets == self._sent_secrets and patterns == self._sent_patterns
            if is_known or not self.is_open:
                return
            sent = self._sent_secrets
            new_secrets = {
                secret: source for secret, source in secrets.items() if sent.get(secret) != source
            }
            self.copier.send_secrets(new_secrets, patterns)
            self._sent_secrets = secrets
            self._sent_patterns = patterns
            self._has_late_secrets = True

    def stop(self, *, flush: bool) -> None:
        """Complete the file. `flush` is false at `os._exit`, which flushes no stream."""
        if not self.is_open:
            return
        self.share_secrets()
        with self._tees.lock:
            self._tees.remove(self)
        try:
            if Signals.get().pending:
                self.copier.log_unsent()
            elif flush:
                flush_streams()
        finally:
            self.taps.undo()
            try:
                self.copier.stop()
            finally:
                if self._has_late_secrets:
                    mask_log_again(self.path)

    def linger(self) -> None:
        """After `stop`, last of all: wait for a slow reader, unless a signal is ending the run."""
        self.copier.linger()


def _open_copier(
    path: str, is_bounded: bool, groups: list[list[int]]
) -> RelayCopier | ThreadCopier:
    """Use a relay process, unless `sys.executable` is no interpreter that could run it."""
    is_python = os.path.basename(sys.executable or "").lower().startswith(("python", "pypy"))
    if is_python and not getattr(sys, "frozen", False):
        return RelayCopier(path, is_bounded, groups)
    return ThreadCopier(path, is_bounded, groups)
