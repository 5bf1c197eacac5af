"""What a rule is asked about: two values that stand in the same place in two runs.

A rule decides whether such a difference is harmless, as that of two timestamps is, so that a replay
or `diff` may pass over it.
"""

from __future__ import annotations

from typing import NamedTuple

from sfa_logging._llm.volatile.folders import RunFolders
from sfa_logging._llm.volatile.moments import Clocks


class ValueChange(NamedTuple):
    """An earlier run's value and a later run's, with what is known of both runs."""

    old: str
    new: str
    before: str  # the text that leads up to the old value
    after: str
    clocks: Clocks
    folders: RunFolders
    given: str  # the earlier run's arguments and input
    fixed_files: frozenset[str]  # the names of the program's own files that have changed since

    @property
    def was_given(self) -> bool:
        """Whether the user chose the old value, so that the run cannot have made it up."""
        return self.old in self.given

    @property
    def line_before(self) -> str:
        """The part of the value's own line that leads up to it."""
        return self.before.replace("\\n", "\n").rpartition("\n")[2]
