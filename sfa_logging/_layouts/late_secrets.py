"""Taking a secret out of the files that were written before it was known to be one.

A program may log a key and only then call `load_dotenv()`. When its run ends, the secret is taken
out of the run's journal and layouts, and those of its finished subagents and invocations. If
nothing was learnt during a run, no file is read.

An invocation is a run of its own inside a process, such as one request to a server.
"""

from __future__ import annotations

import threading
from collections import deque
from typing import NamedTuple

from sfa_logging._base.files import RealFiles
from sfa_logging._base.runtime import ProcessWide, monotonic, warn
from sfa_logging._journal.model import RecordedRun
from sfa_logging._masking.late import KnownAtOneTime, LateSecrets
from sfa_logging._masking.text import secrets_version

MOST_INVOCATIONS = 1000
_STEP_SECONDS = 0.04
_SERVERS_SHARE = 0.02  # the most of a server's time that earlier invocations may take


class _EndedInvocation(NamedTuple):
    """An invocation of this process, and the secrets that its files are free of."""

    run_id: str
    masked_with: KnownAtOneTime


class LateSecretSweep(ProcessWide):
    """Masks each run again as it ends, and remembers the latest invocations for later secrets.

    A server also takes a short step through those after an invocation, since a forked worker has
    no run of its own to end.
    """

    def __init__(self) -> None:
        self._invocations: deque[_EndedInvocation] = deque()  # the one masked longest ago first
        self._first_forgotten: _EndedInvocation | None = None
        self._lock = threading.RLock()
        self._next_step = 0.0

    def after_fork(self) -> None:
        self.__init__()  # type: ignore[misc]

    def after_run(self, log_path: str, run: RecordedRun, known_at_start: KnownAtOneTime) -> None:
        """Mask the secrets that were learnt since a run began, in its files and those below it.

        Call it when all of the run's files are complete.
        """
        known = KnownAtOneTime.now()
        has_learnt = known.version != known_at_start.version
        if run.process.get("invocation"):
            if has_learnt:
                _mask_runs(log_path, [run.run_id], LateSecrets(known_at_start))
            self._remember(_EndedInvocation(run.run_id, known))
            self._take_step(log_path)
        elif has_learnt:
            # Its own files come last, since its checkpoint copies the journals of the others.
            _mask_runs(log_path, [*self._runs_below(run), run.run_id], LateSecrets(known_at_start))
            if self._first_forgotten and _is_outdated(self._first_forgotten):
                warn(
                    "a secret was learnt late, and was looked for only in the last "
                    f"{MOST_INVOCATIONS:,} invocations"
                )

    def _remember(self, invocation: _EndedInvocation) -> None:
        with self._lock:
            self._invocations.append(invocation)
            if len(self._invocations) > MOST_INVOCATIONS:
                forgotten = self._invocations.popleft()
                self._first_forgotten = self._first_forgotten or forgotten

    def _take_step(self, log_path: str) -> None:
        """Mask earlier invocations again for a moment, if a secret has been learnt since.

        Each one that is done moves to the end of the queue. The next step is put off for so long
        that steps take no more than their share of the server's time.
        """
        began = monotonic()
        with self._lock:
            oldest = self._invocations[0]
            if began < self._next_step or not _is_outdated(oldest):
                return
            known = KnownAtOneTime.now()
            late = LateSecrets(oldest.masked_with)
            while self._invocations[0].masked_with.version < known.version:
                invocation = self._invocations.popleft()
                self._invocations.append(_EndedInvocation(invocation.run_id, known))
                _mask_runs(log_path, [invocation.run_id], late)
                if monotonic() > began + _STEP_SECONDS:
                    break
            self._next_step = began + (monotonic() - began) / _SERVERS_SHARE

    def _runs_below(self, run: RecordedRun) -> list[str]:
        """Return the ids of the process's invocations that are outdated, and of its subagents."""
        from sfa_logging._layouts.masking_again import ids_below

        RealFiles.get().ensure()
        with self._lock:
            invocations = list(self._invocations)
        run_ids = [invocation.run_id for invocation in invocations if _is_outdated(invocation)]
        remembered = {invocation.run_id for invocation in invocations}
        return run_ids + [run_id for run_id in ids_below(run) if run_id not in remembered]


def _is_outdated(invocation: _EndedInvocation) -> bool:
    """Tell whether a secret has been learnt since an invocation's files were last masked."""
    return invocation.masked_with.version != secrets_version()


def _mask_runs(log_path: str, run_ids: list[str], late: LateSecrets) -> None:
    from sfa_logging._layouts.masking_again import mask_runs

    RealFiles.get().ensure()
    mask_runs(log_path, run_ids, late)
