"""Telling the journals of workers from those of runs, and the roster that lists a run's workers.

A worker is a process that has a journal and no line in the execution log: a forked or spawned part
of a program, or a Python child that has not set up our logging handler. Its journal has no end
event, since a pool ends it without warning.
"""

from __future__ import annotations

import os
from contextlib import suppress

from sfa_logging._base.files import open_private, safe_name
from sfa_logging._base.runtime import time_ns
from sfa_logging._journal.file import Journal
from sfa_logging._journal.presence import has_marker

USAGE_KEY = "workerUsage"  # in the `meta` of a run that had workers
_IN_AN_ID = ".worker-"


def new_worker_id(agent: str) -> str:
    prefix = safe_name(agent) or "exec"
    return f"{prefix}{_IN_AN_ID}{time_ns()}"


def may_be_worker(run_id: str) -> bool:
    """Tell by its name whether a journal is worth opening in a search for workers."""
    return _IN_AN_ID in run_id


def add_to_roster(owner: Journal, worker_id: str) -> None:
    """Tell a run of its worker, unless that run has ended and would never read it."""
    if has_marker(owner.path):  # A run removes that file when it ends.
        with open(owner.roster_path, "a", encoding="utf-8", opener=open_private) as roster:
            roster.write(worker_id + "\n")


def take_roster(owner: Journal) -> list[str]:
    """Return the ids of a run's workers, and delete their list."""
    if not os.path.isfile(owner.roster_path):
        return []
    with open(owner.roster_path, encoding="utf-8", errors="replace") as roster:
        names = roster.read().split()
    with suppress(OSError):
        os.unlink(owner.roster_path)
    return [name for name in names if may_be_worker(name) and os.path.basename(name) == name]
