"""What `ls -l` shows differently for another copy of the same files."""

from __future__ import annotations

import re

from sfa_logging._llm.volatile.change import ValueChange
from sfa_logging._llm.volatile.kinds import LISTED_FILE

_AFTER_A_LISTED_FILE = re.compile(f"{LISTED_FILE}$")
_END_OF_A_ROW = re.compile(r'[\r\n"]|\\[rn]')


def is_time_of_listed_file(change: ValueChange) -> bool:
    """Tell whether a date is a file's time in ``ls -l``, which every checkout or copy sets anew."""
    return bool(_AFTER_A_LISTED_FILE.search(change.before))


def differs_as_in_a_copy(change: ValueChange) -> bool:
    """Tell whether two rows differ only in what a copy changes, such as owner or folder size."""
    return _kept_by_a_copy(change.old) == _kept_by_a_copy(change.new)


def is_size_of_a_fixed_file(change: ValueChange) -> bool:
    """Tell whether a row is that of one of the agent's own files that has been edited since.

    A replay has today's code of the agent in the recorded folder, so that a fix is what runs.
    """
    rest_of_row = _END_OF_A_ROW.split(change.after)[0]
    name = re.split(r"[ /]", rest_of_row)[-1].removesuffix("*")
    has_same_mode = change.old[:4] == change.new[:4]
    return name in change.fixed_files and has_same_mode


def _kept_by_a_copy(row: str) -> list[str]:
    """Return a row's type and, unless it is a folder's, its size and its owner's rights."""
    mode, *_, size = row.split()
    if mode == "total" or mode.startswith("d"):
        return [mode[0]]
    return [mode[:4], size]
