"""The handler of checkpoints."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable
from typing import Any

from sfa_logging._base.files import claim_folder
from sfa_logging._journal.checkpoint import KIND
from sfa_logging._journal.model import RecordedRun
from sfa_logging._layouts.base import EventRecord, LayoutHandler
from sfa_logging._layouts.checkpoints import options
from sfa_logging._layouts.checkpoints.collector import Source
from sfa_logging._layouts.checkpoints.layout import CheckpointLayout


class SFACheckpointHandler(LayoutHandler, Source):
    """Writes a folder for each run from which it can be reconstructed.

    :param directory: Gets ``<runId>/``. By default the setting ``checkpointDir``.
    :param code_snapshot: Keep the project's code. On by default.
    :param inline_code: Repeat the code in ``agent.log``. On by default.
    :param include: Patterns of further files to keep, in ``.gitignore`` syntax.
    :param exclude: Patterns of files to leave out.
    :param env_allow: Variables whose values are stored in clear, not as a hash.
    :param tee: Copy what the process and its children print.
    """

    kind = KIND
    layout_class = CheckpointLayout

    def __init__(
        self,
        directory: str | os.PathLike[str] | None = None,
        *,
        code_snapshot: bool | None = None,
        inline_code: bool | None = None,
        include: Iterable[str] | None = None,
        exclude: Iterable[str] | None = None,
        env_allow: Iterable[str] | None = None,
        tee: bool = True,
    ) -> None:
        given = options.arguments(code_snapshot, inline_code, include, exclude, env_allow)
        Source.__init__(self, given, tee=tee)
        LayoutHandler.__init__(self, directory)

    def claim(self, run: RecordedRun) -> dict[str, Any]:
        return {"name": os.path.basename(claim_folder(self.directory, run.run_id))}

    def emit(self, record: logging.LogRecord) -> None:
        layout = record.layout if isinstance(record, EventRecord) else None
        if isinstance(layout, CheckpointLayout) and layout.collector:
            layout.collector.follow(self)
        super().emit(record)
