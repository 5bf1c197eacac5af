"""Checkpoints: one folder from which a run can be reconstructed.

This module renders and removes them. `live` gathers what only the running process knows.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, Any

from sfa_logging._base.documents import replacing, write_json
from sfa_logging._base.files import open_private
from sfa_logging._base.text import to_json
from sfa_logging._history.conversation import ConversationTurn, conversation
from sfa_logging._journal import checkpoint as names
from sfa_logging._journal.checkpoint import CheckpointFolder
from sfa_logging._journal.file import JournalError
from sfa_logging._journal.finder import RunFinder, heads_below
from sfa_logging._journal.late_masking import mask_journal
from sfa_logging._journal.model import RecordedRun
from sfa_logging._layouts.base import Layout
from sfa_logging._layouts.checkpoints import agent_log
from sfa_logging._layouts.checkpoints.excerpt import covered_part, missing_end
from sfa_logging._layouts.checkpoints.graph import graph_document
from sfa_logging._masking.late import LateSecrets
from sfa_logging._printed.reading import travelling_lines

_MOST_SUBAGENTS = 1000
_DOCUMENTS = (
    names.AGENT_LOG,
    names.JOURNAL,
    names.MESSAGES,
    names.GRAPH,
    names.PARAMS,
    names.SYSTEM_INFO,
    names.ARCHIVE,
)


class CheckpointLayout(Layout):
    """One run's checkpoint, as far as it can be written from the journal and its own files."""

    kind = names.KIND
    may_have_subagents = True

    @property
    def folder(self) -> CheckpointFolder:
        return CheckpointFolder(self.note, self.run)

    @property
    def place(self) -> str:
        return self.folder.path

    def own_files(self) -> Iterator[tuple[str, str]]:
        folder = self.folder
        copies = [names.OUTPUT_LOG]
        for name, event in folder.artifacts(self.run).items():
            if not event.get("problem"):
                copies.append(os.path.normpath(name))
        artifacts = [os.path.join(folder.name, names.ARTIFACTS, name) for name in copies]
        inner_folders = {folder.name, os.path.join(folder.name, names.SUBAGENTS)}
        inner_folders.update(os.path.dirname(path) for path in artifacts)
        for inner in inner_folders:
            yield from self.drafts(inner)
        for path in artifacts:
            yield folder.directory, path
        for name in (*folder.subagent_journals(), *_DOCUMENTS):
            yield folder.directory, os.path.join(folder.name, name)

    def render(self) -> None:
        folder = self.folder
        run = covered_part(self.run, self.note)
        os.close(open_private(folder.output_log, os.O_WRONLY))  # It exists even if it is empty.
        params = folder.document(names.PARAMS) or params_from_journal(run)
        params |= names.logged_params(run)
        system = folder.document(names.SYSTEM_INFO)
        is_damaged = any(folder.file(names.PARAMS) in note for note in folder.damage)
        if not is_damaged:  # The user may yet mend a damaged one.
            write_json(folder.file(names.PARAMS), params)
        if not os.path.lexists(folder.file(names.SYSTEM_INFO)):
            system = unknown_system("the run ended before its system was described")
            write_json(folder.file(names.SYSTEM_INFO), system)
        write_json(folder.file(names.GRAPH), graph_document(run))
        self._copy_journals(folder, run)
        # `agent.log` is put in place last, so that whoever finds it finds the other files whole.
        with (
            replacing(folder.file(names.AGENT_LOG)) as file,
            replacing(folder.file(names.MESSAGES)) as messages,
        ):
            turns = _written_to(messages, conversation(run))
            agent_log.write(file, folder, run, turns, params, system or {})
        self.damage = folder.damage

    def mask_again(self, late: LateSecrets, *, journal_has_changed: bool) -> None:
        # It loads the code of recording, which commands that only read must do without.
        from sfa_logging._layouts.checkpoints.late_masking import mask_gathered_files

        folder = self.folder
        if not os.path.isdir(folder.path):
            return
        has_changed = mask_gathered_files(folder, self.run, late)
        if has_changed or journal_has_changed:
            self.may_have_subagents = bool(folder.subagent_journals())
            self.render()
        for name in folder.subagent_journals():
            mask_journal(folder.file(name), late)

    def _copy_journals(self, folder: CheckpointFolder, covered: RecordedRun) -> None:
        """Copy the run's journal and its subagents', so that the folder alone can be replayed."""
        with replacing(folder.file(names.JOURNAL), "wb") as file:
            file.writelines(travelling_lines(self.run, missing_end(self.run, covered)))
        if not self.may_have_subagents:
            return
        finder = RunFinder.beside(self.run.journal)
        below = heads_below(self.run.run_id, finder.heads(self.run.start_time))
        for head in below[:_MOST_SUBAGENTS]:
            path = folder.file(names.SUBAGENTS, f"{head.run_id}.jsonl")
            # It may have been pruned meanwhile.
            with suppress(FileNotFoundError, JournalError), replacing(path, "wb") as file:
                file.writelines(travelling_lines(finder.load(head.run_id)))
        if len(below) > _MOST_SUBAGENTS:
            counts = f"{_MOST_SUBAGENTS:,} of {len(below):,}"
            folder.damage.append(f"{names.SUBAGENTS}/ has the journals of the first {counts} runs")


def _written_to(file: IO[str], turns: Iterable[ConversationTurn]) -> Iterator[ConversationTurn]:
    """Pass the turns on, and write each as a line of JSON, so that they are read only once."""
    for turn in turns:
        file.write(to_json(turn.as_json()) + "\n")
        yield turn


def params_from_journal(run: RecordedRun) -> dict[str, Any]:
    """Return the part of `params.json` that even a run killed at its very start has left."""
    argv = run.process.get("argv")
    if not isinstance(argv, list):
        argv = []
    return {"run_id": run.run_id, "arguments": argv[1:]}


def unknown_system(*notes: str) -> dict[str, Any]:
    """Return the content of a `system_info.json` in which every fact is null."""
    facts = dict.fromkeys(("git_sha", "git_dirty", "python", "os", "pyproject_deps", "snapshot"))
    return {**facts, "notes": list(notes)}
