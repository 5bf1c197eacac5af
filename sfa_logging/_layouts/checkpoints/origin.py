"""The code and system that a process started with, which all of its runs have in common."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from sfa_logging._base.documents import replacing
from sfa_logging._layouts.checkpoints.options import Options
from sfa_logging._layouts.checkpoints.snapshot import archive
from sfa_logging._layouts.checkpoints.snapshot.project import Project
from sfa_logging._layouts.checkpoints.system_info import describe_system
from sfa_logging._process.tee.capture import masking_rules


class Origin:
    """Takes the snapshot once. The checkpoints of a server's calls get a hard link to it."""

    def __init__(self, project: Project, checkpoints: str, options: Options) -> None:
        self.project = project
        self.options = options
        self._checkpoints = checkpoints
        self._system = describe_system(project, checkpoints)
        self._archive: str | None = None
        self._report: archive.Report | None = None
        self._rules = masking_rules()

    def system_info(self) -> dict[str, Any]:
        return {**self._system, "snapshot": self._report and asdict(self._report)}

    def put_archive(self, path: str) -> None:
        """Make `path` the snapshot, masked with all that is known by now."""
        if not self.options["codeSnapshot"]:
            with suppress(FileNotFoundError):  # A flag can arrive after the start.
                os.unlink(path)
            return
        rules = masking_rules()
        if not (self._report and self._archive and os.path.isfile(self._archive)):
            patterns = self.options["include"], self.options["exclude"]
            self._report = archive.take_snapshot(path, self.project, self._checkpoints, *patterns)
            self._archive = path
        elif rules != self._rules:
            archive.mask_again(self._archive, self.project.script, self._report)
        self._rules = rules
        _share(self._archive, path)


def _share(source: str, path: str) -> None:
    with suppress(FileNotFoundError):
        if os.path.samefile(source, path):
            return
        os.unlink(path)
    try:
        os.link(source, path)
    except OSError:  # Not every file system has links, and each limits their number.
        with open(source, "rb") as original, replacing(path, "wb") as copy:
            shutil.copyfileobj(original, copy)
