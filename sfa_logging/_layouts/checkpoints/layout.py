"""One run's checkpoint: its documents, and the work that goes on while the run lives."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

from sfa_logging._base.documents import replacing, write_json
from sfa_logging._base.files import open_private
from sfa_logging._history.conversation import conversation
from sfa_logging._journal import checkpoint as names
from sfa_logging._journal.checkpoint import CheckpointFolder
from sfa_logging._journal.events import Event
from sfa_logging._layouts.base import Layout
from sfa_logging._layouts.checkpoints import agent_log, graph, params
from sfa_logging._layouts.checkpoints.collector import Collector, Source
from sfa_logging._layouts.checkpoints.extent import covered_part
from sfa_logging._layouts.checkpoints.system_info import unknown_system
from sfa_logging._masking.values import to_json

_DOCUMENTS = (
    names.AGENT_LOG,
    names.MESSAGES,
    names.GRAPH,
    names.PARAMS,
    names.SYSTEM_INFO,
    names.ARCHIVE,
)


class CheckpointLayout(Layout):
    collector: Collector | None = None  # only from `start` to `stop`
    is_final = False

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
        for inner in {folder.name, *map(os.path.dirname, artifacts)}:
            yield from self.drafts(inner)
        for path in (*artifacts, *(os.path.join(folder.name, name) for name in _DOCUMENTS)):
            yield folder.directory, path

    def start(self) -> None:
        assert isinstance(self.handler, Source)
        self.collector = Collector(self.folder, self.run, self.handler)
        self.collector.start(is_from_start=self.note.options.get("fromStart", True))

    def write(self, event: Event) -> None:
        if self.collector:
            self.collector.notice(event)

    def stop(self) -> None:
        collector, self.collector = self.collector, None
        if collector:
            collector.stop()

    def render(self) -> None:
        if self.is_final:
            return
        folder, run = self.folder, covered_part(self.run, self.note)
        os.close(open_private(folder.output_log, os.O_WRONLY))
        given = (folder.document(names.PARAMS) or params.from_journal(run)) | names.logged_params(
            run
        )
        write_json(folder.file(names.PARAMS), given)
        write_json(folder.file(names.GRAPH), graph.document(run))
        with replacing(folder.file(names.MESSAGES)) as file:
            file.writelines(to_json(turn.as_record()) + "\n" for turn in conversation(run))
        # Last, so that whoever finds it finds the other files whole.
        system = self._system_info()
        with replacing(folder.file(names.AGENT_LOG)) as file:
            agent_log.write(file, folder, run, given, system)

    def _system_info(self) -> dict[str, Any]:
        system = self.folder.document(names.SYSTEM_INFO)
        if system is None:
            system = unknown_system("the run ended before its system was described")
            write_json(self.folder.file(names.SYSTEM_INFO), system)
        return system
