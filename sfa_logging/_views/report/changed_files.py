"""The files that a session's runs changed: each diff beside its tool, and a list for each run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from sfa_logging._base.printable import printable_lines
from sfa_logging._base.text import shorten
from sfa_logging._files.neighbours import shared_folder_notice
from sfa_logging._files.patches import diffs_of
from sfa_logging._files.reading import FileChange, RunFiles
from sfa_logging._history.file_changes import scope_of
from sfa_logging._history.timeline import TimelineRow
from sfa_logging._masking.text import mask_certain
from sfa_logging._views.report import facts
from sfa_logging._views.report.blocks import TextBlock, blocks_of
from sfa_logging._views.report.session import SessionPage

LONGEST_DIFF = 200_000  # characters
MOST_FILES = 500  # that are listed for one run, or beside one tool
# What one file, or one answer of the viewer, may spend on diffs.
_MOST_DIFFS = 2000
_ALL_DIFF_TEXT = 3_000_000
_NO_ROOM = "diff left out; `sfa-log files --patch` has it"


class _ShownDiff(NamedTuple):
    """One change as a page words it. `text` is empty if `summary` says all."""

    path: str
    change: str
    summary: str
    text: str


class _DiffBudget:
    """Reads diffs until their number or their size is too much, and from then on only paths."""

    def __init__(self) -> None:
        self._diffs_left = _MOST_DIFFS
        self._characters_left = _ALL_DIFF_TEXT

    def read(self, files: RunFiles, changes: Sequence[FileChange]) -> Iterator[_ShownDiff]:
        diffs = diffs_of(files, changes)
        for change in changes:
            path = facts.one_line(mask_certain(change.path))
            if self._diffs_left <= 0 or self._characters_left <= 0:
                yield _ShownDiff(path, change.change, _NO_ROOM, "")
                continue
            diff = next(diffs)
            # In code, every direction control is spelt out, since one can hide what a line does.
            text = printable_lines(shorten(diff.text, LONGEST_DIFF).replace("\r\n", "\n"))
            self._diffs_left -= 1
            self._characters_left -= len(text)
            yield _ShownDiff(path, change.change, facts.one_line(diff.summary), text)


def diff_blocks(
    session: SessionPage, rows: Iterable[TimelineRow]
) -> dict[TimelineRow, list[TextBlock]]:
    """Return the blocks of the changes that stand beside some rows.

    All of a run's changes are read together, since each reading starts git.
    """
    wanted: dict[RunFiles, list[tuple[TimelineRow, FileChange]]] = {}
    blocks: dict[TimelineRow, list[TextBlock]] = {}
    for row in rows:
        changes = session.changes_beside(row)
        files = row.run and session.changes[row.run].files
        if not (files and changes):
            continue
        wanted.setdefault(files, []).extend((row, change) for change in changes[:MOST_FILES])
        blocks[row] = []
        if len(changes) > MOST_FILES:
            blocks[row] += blocks_of(_too_many(len(changes)), "remark")
    budget = _DiffBudget()
    for files, pairs in wanted.items():
        diffs = budget.read(files, [change for _, change in pairs])
        for (row, _), diff in zip(pairs, diffs, strict=True):
            label = f"{diff.change} {diff.path} ({diff.summary})"
            blocks[row].append({"style": "diff", "label": label, "text": diff.text})
    return blocks


def _too_many(count: int) -> str:
    return f"Of {count:,} files, the first {MOST_FILES} are shown. `sfa-log files` lists them all."


def files_data(session: SessionPage) -> dict[str, Any]:
    """Return the data for `files.js`: each run's files, with all that the run did to each."""
    budget = _DiffBudget()
    runs = []
    for row in session.rows:
        if not (row.node and row.run):
            continue
        changes = session.changes[row.run]
        listed = []
        notices = []
        if changes.notice:
            notices.append(f"Not all changes are known: {changes.notice}.")
        if changes.files:
            listed = _listed_files(session, changes.files, budget)
            notices += _gaps(changes.files)
        if listed or notices:
            notices = [facts.one_line(notice) for notice in notices]
            agent = facts.one_line(row.name)
            has_end = row.run.status not in ("running", "killed") and not changes.notice
            runs.append({"agent": agent, "files": listed, "notices": notices, "hasEnd": has_end})
    return {"runs": runs}


def _gaps(files: RunFiles) -> Iterator[str]:
    """Say what the list of a run's files may lack, or may wrongly ascribe to the run."""
    if files.run.status == "killed":
        yield "The run was killed. What it changed after its last LLM call was sent is not known."
    if files.run.status == "running":
        yield "The run is going on. Its changes are seen each time that it calls a model."
    if len(files.changed_paths()) > MOST_FILES:
        yield _too_many(len(files.changed_paths()))
    with suppress(OSError):  # The store may have been pruned meanwhile.
        shared = shared_folder_notice(files)
        if shared:
            yield f"{shared}."


def _listed_files(
    session: SessionPage, files: RunFiles, budget: _DiffBudget
) -> list[dict[str, Any]]:
    steps: dict[str, list[dict[str, Any]]] = {
        path: [] for path in files.changed_paths()[:MOST_FILES]
    }
    for change in files.changes:
        if change.path in steps:
            steps[change.path].append(_step_data(session, files, change))
    net_changes = [change for change in files.net_changes() if change.path in steps]
    net_paths = [change.path for change in net_changes]
    net_diffs = dict(zip(net_paths, budget.read(files, net_changes), strict=True))
    listed = []
    for path, steps_of_file in steps.items():
        undone = _ShownDiff(facts.one_line(mask_certain(path)), "restored", "as it began", "")
        listed.append({**net_diffs.get(path, undone)._asdict(), "steps": steps_of_file})
    return listed


def _step_data(session: SessionPage, files: RunFiles, change: FileChange) -> dict[str, Any]:
    """Name the call and tool of one change, with the key of the row that shows its diff."""
    label = "before the first call"
    if change.call:
        label = f"call {change.call}"
    if change.tool:
        label += f", {change.tool}"
    return {"label": facts.one_line(label), "row": session.key_of(scope_of(change, files.run))}
