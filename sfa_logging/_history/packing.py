"""Writing a run, its subagents and their lines as one pack.

A run's line is its one record in the execution log. A pack is one JSON-lines file, in parts.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import IO

from sfa_logging._base.text import to_json
from sfa_logging._files.errors import FilesError
from sfa_logging._files.packing import FilesPacker
from sfa_logging._files.reading import RunFiles, files_of
from sfa_logging._history.tree import run_tree
from sfa_logging._journal.finder import RunFinder
from sfa_logging._journal.labels import RunLabels
from sfa_logging._journal.model import RecordedRun
from sfa_logging._journal.pack import VERSION
from sfa_logging._log.entry import Entry
from sfa_logging._log.query import Query
from sfa_logging._masking.values import clean
from sfa_logging._printed.reading import travelling_lines


def pack_contents(finder: RunFinder, top: RecordedRun) -> tuple[list[RecordedRun], list[Entry]]:
    """Return the recorded runs that belong into a run's pack, and the lines, oldest first."""
    runs = {run.run_id: run for run in (top, *finder.started_by(top))}
    entries = [node.entry for _, node in run_tree(finder, top).walk() if node.entry]
    # Only the lines link a recorded run to the top if an unrecorded one stands between them.
    for entry in entries:
        if entry.run_id not in runs:
            run = finder.behind(entry)
            if run:
                runs[run.run_id] = run
    # An invocation may have a session of its own, and so be missing from the tree.
    elsewhere = {
        (run.run_id, run.session_id) for run in runs.values() if run.session_id != top.session_id
    }
    if elsewhere:
        for entry in finder.search(Query()):
            if (entry.run_id, entry.session_id) in elsewhere:
                entries.append(entry)
    entries.reverse()  # Of two that ended at once, the subagent comes first.
    return list(runs.values()), sorted(entries, key=lambda entry: entry.timestamp)


def write_pack(
    file: IO[bytes],
    runs: Sequence[RecordedRun],
    entries: Iterable[Entry],
    *,
    with_files: bool = False,
    labels: RunLabels | None = None,
) -> FilesPacker:
    """Write the lines, each run's journal, their labels and their files.

    The packer that is returned knows which files were taken, and which of them were masked.
    """

    def write(value: object) -> None:
        file.write(to_json(value).encode() + b"\n")

    write({"sfaPack": VERSION, "part": "log"})
    for entry in entries:
        write(clean(entry.record))  # Agents in other languages do not mask their lines.
    for run in runs:
        write({"sfaPack": VERSION, "part": "journal", "runId": run.run_id})
        file.writelines(travelling_lines(run))
    if labels:
        write({"sfaPack": VERSION, "part": "labels"})
        write(labels.as_document())
    packer = FilesPacker()
    all_files = []
    if with_files:
        all_files = _files_of_each(runs)
    if all_files:
        write({"sfaPack": VERSION, "part": "contents"})
    for files in all_files:
        file.writelines(packer.contents_lines(files))
    for files in all_files:
        write({"sfaPack": VERSION, "part": "files", "runId": files.run.run_id})
        file.writelines(packer.manifest_lines(files))
    write({"sfaPack": VERSION, "part": "end"})
    return packer


def _files_of_each(runs: Iterable[RecordedRun]) -> list[RunFiles]:
    """Return the recorded files of those runs that have any to hand on."""
    try:
        return [files for files in map(files_of, runs) if files and not files.is_only_to_restore]
    except FilesError as error:
        raise FilesError(f"{error}. --no-files packs the run without its files") from None
