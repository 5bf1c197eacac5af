"""Checkpoints: one folder from which a run can be reconstructed.

This module renders and removes them. `live` gathers what only the running process knows.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import IO, Any

from sfa_logging._base.clock import format_timestamp, milliseconds_between
from sfa_logging._base.documents import replacing, write_json
from sfa_logging._base.files import open_private
from sfa_logging._base.text import to_json
from sfa_logging._history.conversation import ConversationTurn, conversation
from sfa_logging._history.story import outcome_of
from sfa_logging._journal import checkpoint as names
from sfa_logging._journal.checkpoint import CheckpointFolder
from sfa_logging._journal.events import Event
from sfa_logging._journal.file import Journal, JournalError
from sfa_logging._journal.finder import RunFinder, heads_below
from sfa_logging._journal.fold import JournalFold
from sfa_logging._journal.model import LayoutNote, RecordedRun, RecordedSpan
from sfa_logging._layouts.base import Layout
from sfa_logging._layouts.checkpoints import agent_log
from sfa_logging._printed.reading import travelling_lines

END_EVENT = "checkpoint.end"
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
        artifacts = [
            os.path.join(folder.name, names.ARTIFACTS, os.path.normpath(name))
            for name, news in {names.OUTPUT_LOG: {}, **folder.artifacts(self.run)}.items()
            if not news.get("problem")
        ]
        subagents = os.path.join(folder.name, names.SUBAGENTS)
        for inner in {folder.name, subagents, *map(os.path.dirname, artifacts)}:
            yield from self.drafts(inner)
        documents = *folder.subagent_journals(), *_DOCUMENTS
        for path in (*artifacts, *(os.path.join(folder.name, name) for name in documents)):
            yield folder.directory, path

    def render(self) -> None:
        folder, run = self.folder, _covered_part(self.run, self.note)
        os.close(open_private(folder.output_log, os.O_WRONLY))
        given, system = folder.document(names.PARAMS), folder.document(names.SYSTEM_INFO)
        params = (given or params_from_journal(run)) | names.logged_params(run)
        if not any(folder.file(names.PARAMS) in note for note in folder.damage):
            write_json(folder.file(names.PARAMS), params)  # A damaged one may yet be mended.
        if not os.path.lexists(folder.file(names.SYSTEM_INFO)):
            system = unknown_system("the run ended before its system was described")
            write_json(folder.file(names.SYSTEM_INFO), system)
        write_json(folder.file(names.GRAPH), _graph(run))
        self._copy_journals(folder, run)
        # It is put in place last, so that whoever finds it finds the other files whole.
        with (
            replacing(folder.file(names.AGENT_LOG)) as file,
            replacing(folder.file(names.MESSAGES)) as messages,
        ):
            turns = _written_to(messages, conversation(run))
            agent_log.write(file, folder, run, turns, params, system or {})
        self.damage = folder.damage

    def _copy_journals(self, folder: CheckpointFolder, covered: RecordedRun) -> None:
        """With them, the folder alone can be shown and replayed."""
        with replacing(folder.file(names.JOURNAL), "wb") as file:
            file.writelines(travelling_lines(self.run, _missing_end(self.run, covered)))
        finder = RunFinder.beside(self.run.journal)
        heads = finder.heads(self.run.start_time) if self.may_have_subagents else ()
        below = heads_below(self.run.run_id, heads)
        for head in below[:_MOST_SUBAGENTS]:
            path = folder.file(names.SUBAGENTS, f"{head.run_id}.jsonl")
            # It may have been pruned meanwhile.
            with suppress(FileNotFoundError, JournalError), replacing(path, "wb") as file:
                file.writelines(travelling_lines(finder.load(head.run_id)))
        if len(below) > _MOST_SUBAGENTS:
            counts = f"{_MOST_SUBAGENTS:,} of {len(below):,}"
            folder.damage.append(f"{names.SUBAGENTS}/ has the journals of the first {counts} runs")


def _written_to(file: IO[str], turns: Iterable[ConversationTurn]) -> Iterator[ConversationTurn]:
    for turn in turns:
        file.write(to_json(turn.as_json()) + "\n")
        yield turn


def _missing_end(run: RecordedRun, covered: RecordedRun) -> Event | None:
    """A `RunCheckpoint` can end before its run does, and its copy must not look killed."""
    if run.exit_code is not None or covered.exit_code is None:
        return None
    end = covered.end_time or run.start_time
    return {
        "type": "run.end",
        "time": end,
        "exitCode": covered.exit_code,
        "durationMs": milliseconds_between(run.start_time, end),
        "meta": covered.meta,
        "error": covered.error and asdict(covered.error),
    }


def params_from_journal(run: RecordedRun) -> dict[str, Any]:
    """Return the part that even a run killed at its very start has left."""
    argv = run.process.get("argv")
    return {"run_id": run.run_id, "arguments": argv[1:] if isinstance(argv, list) else []}


def unknown_system(note: str | None = None) -> dict[str, Any]:
    facts = dict.fromkeys(("git_sha", "git_dirty", "python", "os", "pyproject_deps", "snapshot"))
    return {**facts, "notes": [note] if note else []}


class _Excerpt(Journal):
    """The start event, then the events from a checkpoint's start to its end."""

    def __init__(self, whole: Journal, note: LayoutNote) -> None:
        super().__init__(whole.path)
        self._whole, self._note = whole, note

    def event_at(self, position: int, *, shared: bool = False) -> Event:
        return self._whole.event_at(position, shared=shared)

    def whole(self, event: Event, *, shared: bool = False) -> Event:
        return self._whole.whole(event, shared=shared)

    def events(self) -> Iterator[tuple[int, Event]]:
        events = self._whole.events()
        position, start = next(events)
        if not self._note.options.get("fromStart"):
            began = (event["time"] for _, event in events if self._is_start(event))
            start = {**start, "time": next(began, start["time"])}
        yield position, start
        for position, event in events:
            is_own_end = event["type"] == END_EVENT and self._is_own(self.whole(event))
            if is_own_end or event["type"] == "run.end":
                duration = max(0, round((event["time"] - start["time"]) * 1000))
                yield position, {**self.whole(event), "type": "run.end", "durationMs": duration}
                return
            yield position, event

    def _is_start(self, event: Event) -> bool:
        return event["type"] == "layout.add" and self._is_own(
            {**event, "name": event["options"].get("name")}
        )

    def _is_own(self, event: Event) -> bool:
        own = self._note.directory, self._note.options.get("name")
        return (event.get("directory"), event.get("name")) == own


def _covered_part(run: RecordedRun, note: LayoutNote) -> RecordedRun:
    """Return what a `RunCheckpoint` covers as a run of its own. Others cover the whole run."""
    if "fromStart" not in note.options:
        return run
    excerpt = _Excerpt(run.journal, note)
    events = excerpt.events()
    fold = JournalFold(excerpt, *next(events))
    fold.run.agent, fold.run.version = run.agent, run.version
    fold.extend(events)
    if fold.run.status == "running" and run.status == "killed":
        fold.close(run.status, fold.latest_time)
    return fold.run


def _graph(run: RecordedRun) -> dict[str, Any]:
    """Each visit to a node is an entry of its own. Payloads are read as the file is written."""
    return {
        "nodes": [partial(_node, node) for node in run.nodes],
        "edges": [
            {
                "from": edge.source,
                "to": edge.target,
                "outcome": edge.outcome,
                "timestamp": format_timestamp(edge.time),
            }
            for edge in run.edges
        ],
        "tool_calls": [partial(_tool_call, call) for call in run.tool_calls],
    }


def _node(node: RecordedSpan) -> dict[str, Any]:
    parent = node.enclosing("node")
    return {
        "id": node.id,
        "name": node.name,
        "type": node.attributes.get("type"),
        "parent": parent and parent.id,
        **_course(node, "entered_at", "exited_at"),
        "output": node.output,
    }


def _tool_call(call: RecordedSpan) -> dict[str, Any]:
    node, step = call.enclosing("node"), call.enclosing("step")
    return {
        "name": call.name,
        "node": node and node.id,
        "thought": step and step.input,
        **_course(call, "started_at", "ended_at"),
        "arguments": call.input,
        "result": call.output,
    }


def _course(span: RecordedSpan, start_key: str, end_key: str) -> dict[str, Any]:
    return {
        start_key: format_timestamp(span.start_time),
        end_key: None if span.end_time is None else format_timestamp(span.end_time),
        "status": outcome_of(span),
        "error": span.problem,
    }
