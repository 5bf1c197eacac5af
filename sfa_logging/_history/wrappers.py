"""Counting a program once when both it and `sfa-log run` around it have logged a line."""

from __future__ import annotations

import copy
import re
from collections import deque
from collections.abc import Iterable, Iterator

from sfa_logging._base import WRAPPED_KEY, WRAPPER_PREFIX
from sfa_logging._journal.usage import Usage
from sfa_logging._log.entry import Entry

# A wrapper ends right after its program, so few other lines can come between theirs.
_MOST_LINES_BETWEEN = 1000


def each_run_once(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Yield the entries, with one in place of the two of a wrapper and its program.

    A wrapper must come before its program, as it does newest first and in a tree's order.
    If a filter has let only one of the two through, that one stands for the run.
    """
    held_back: deque[Entry] = deque()
    for entry in entries:
        if len(entry.call_chain) > 1 and _may_be_wrapped(entry):
            wrapper = _take_wrapper_of(entry, held_back)
            if wrapper:
                entry = _as_one(entry, wrapper)
        held_back.append(entry)
        if len(held_back) > _MOST_LINES_BETWEEN:
            yield held_back.popleft()
    yield from held_back


def _may_be_wrapped(entry: Entry) -> bool:
    """Tell whether a line may be that of a program under `sfa-log run`.

    We mark a wrapped program's line. Other SDKs log the wrapper's name with its prefix.
    """
    return WRAPPED_KEY in entry.meta or entry.call_chain[-2].startswith(WRAPPER_PREFIX)


def _take_wrapper_of(program: Entry, later_entries: deque[Entry]) -> Entry | None:
    """Remove and return the line of the `sfa-log run` that started a program, if it is there."""
    callers = [name.removeprefix(WRAPPER_PREFIX) for name in program.call_chain[:-1]]
    for distance, later in enumerate(reversed(later_entries), 1):
        is_caller = later.session_id == program.session_id and later.call_chain == callers
        if is_caller and (WRAPPED_KEY in program.meta or _is_named_after(later, program.agent)):
            del later_entries[-distance]
            return later
    return None


def _is_named_after(wrapper: Entry, agent: str) -> bool:
    """Tell whether a wrapper has an agent's name, or its command has a script of that name."""
    script = rf"(^|[ /\\]){re.escape(agent)}\.\w+( |$)"
    return wrapper.agent == agent or bool(re.search(script, wrapper.input_summary))


def _as_one(program: Entry, wrapper: Entry) -> Entry:
    """Join the lines of a program and its wrapper into one entry.

    The program's line says more, unless the process failed after writing it.
    """
    if wrapper.failed and not program.failed:
        kept, dropped = wrapper, program
    else:
        kept, dropped = program, wrapper
    joined = copy.copy(kept)
    usage = Usage.of_line(program) + Usage.of_line(wrapper)  # A proxy's calls are the wrapper's.
    joined.meta = {**dropped.meta, **kept.meta, **usage.as_meta()}
    joined.meta.pop(WRAPPED_KEY, None)
    return joined
