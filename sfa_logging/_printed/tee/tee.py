"""Copying what the process and its children print into a log, masked.

Each stream keeps its own order, but unless both lead to one place, stdout may be kept ahead of what
stderr printed just before. If a real stream fails, as on a full disk, the program sees a broken
pipe at its next write, and Python's status 120 is lost. A reader sees a stream's end only when the
run ends. A program that closes the descriptors from 512 up ends the copy, with a warning.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable

from sfa_logging._base.diagnostics import ErrorBoundary
from sfa_logging._base.documents import replacing
from sfa_logging._base.process_wide import Patches, ProcessWide
from sfa_logging._masking.streams import StreamMask, masking_rules
from sfa_logging._printed.tee.in_process import ThreadCopier
from sfa_logging._printed.tee.streams import flush_streams, tap_replaced_streams
from sfa_logging._process.ending import Signals

if sys.platform == "win32":
    RelayCopier = ThreadCopier
else:
    from sfa_logging._printed.tee.relayed import RelayCopier


class _Tees(ProcessWide):
    """While there is a tee, a variable that is set reaches it before the value can be printed."""

    def __init__(self) -> None:
        self.open: list[Tee] = []
        self.telling = threading.RLock()
        self._patches = Patches()

    def add(self, tee: Tee) -> None:
        self.open.append(tee)
        if not self._patches and type(os.environ) is not dict:  # type: ignore[comparison-overlap]
            self._patches.wrap(type(os.environ), "__setitem__", self._set_variable)

    def remove(self, tee: Tee) -> None:
        self.open.remove(tee)
        if not self.open:
            self._patches.undo()

    def _set_variable(self, original: Callable[..., None], *arguments: object) -> None:
        original(*arguments)
        for tee in list(self.open):
            tee.share_secrets()

    def after_fork(self) -> None:
        self.telling = threading.RLock()
        for tee in list(self.open):
            self.remove(tee)
            tee.taps.undo()
            tee.copier.abandon()


class Tee:
    """Appends what the process and its children print to a file, until `stop`.

    A bounded file keeps only the start and the end of long output.
    """

    def __init__(self, path: str, *, is_bounded: bool = False) -> None:
        self.path = path
        self._rules: tuple[dict[str, str], list[str]] = ({}, [])
        self._tees = _Tees.get()
        self.copier = _open_copier(path, is_bounded)
        self._tees.add(self)
        self.share_secrets()
        self._has_older_text = False
        self.taps = Patches()
        tap_replaced_streams(self.taps, self.copier.log)

    @property
    def is_open(self) -> bool:
        return self in self._tees.open

    def share_secrets(self) -> None:
        with ErrorBoundary("mask the copied output"), self._tees.telling:
            secrets, patterns = rules = masking_rules()
            if self.is_open and rules != self._rules:
                told = self._rules[0].items()
                self.copier.tell(dict(one for one in secrets.items() if one not in told), patterns)
                self._rules = rules
                self._has_older_text = True

    def stop(self, *, flush: bool) -> None:
        """`flush` is false at `os._exit`, which would not have flushed the streams."""
        if not self.is_open:
            return
        self.share_secrets()
        with self._tees.telling:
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
                if self._has_older_text:
                    self._mask_again()

    def linger(self) -> None:
        """After `stop`, last of all: wait for a slow reader, unless a signal is ending the run."""
        self.copier.linger()

    def _mask_again(self) -> None:
        """A secret may have been printed before it was known to be one."""
        size, trial = os.path.getsize(self.path), StreamMask()
        with open(self.path, "rb") as log:
            trial.copy(log, len, size)
        if trial.has_masked:
            with replacing(self.path, "wb") as masked, open(self.path, "rb") as log:
                StreamMask().copy(log, masked.write, size)


def _open_copier(path: str, is_bounded: bool) -> RelayCopier | ThreadCopier:
    is_python = os.path.basename(sys.executable or "").lower().startswith(("python", "pypy"))
    can_relay = is_python and not getattr(sys, "frozen", False)
    return (RelayCopier if can_relay else ThreadCopier)(path, is_bounded)
