"""The folder of a marked test: a scratch copy to run in, and checking the files that it leaves."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

from sfa_logging._base import settings
from sfa_logging._base.scratch_place import is_inside, moved_path
from sfa_logging._files.location import find_work_folder, scratch_variables
from sfa_logging._files.reading import RunFiles
from sfa_logging._files.scratch import differences
from sfa_logging._replay.config import ScratchSetup
from sfa_logging._replay.locations import RecordedLocation
from sfa_logging._replay.source import ReplaySource
from sfa_logging._replay.workspace import Workspace, WorkspaceRequest
from sfa_logging._scratch.folder import NotCopiedError, ScratchFolder


class FolderOfATest:
    """A scratch copy that this very process works in, which is why it is never mounted."""

    def __init__(self, path: str, variables: dict[str, str], setup: ScratchSetup | None) -> None:
        self.path = path
        self.setup = setup
        self.variables = {}  # those that the copy adds or changes; a test has a log of its own
        for name, text in variables.items():
            if os.environ.get(name) != text and not name.startswith("SFA_LOG"):
                self.variables[name] = text


@contextmanager
def folder_for_recording() -> Iterator[FolderOfATest]:
    """Give a test that calls the model a copy of today's folder."""
    work_folder = find_work_folder()
    scratch = ScratchFolder(work_folder, may_mount=False)
    try:
        scratch.fill()
        scratch.seal()
        variables = scratch.environment(os.environ)
        variables |= scratch_variables(work_folder, scratch.work_copy, "", keeps_ignored=False)
        folder = FolderOfATest(scratch.work_copy, variables, setup=None)
        with _working_in(folder.path):
            yield folder
    finally:
        scratch.remove()


@contextmanager
def folder_for_replay(source: ReplaySource) -> Iterator[FolderOfATest]:
    """Give a test the folder as the recorded run found it, and start it where that run began."""
    current = os.path.realpath(os.getcwd())
    request = WorkspaceRequest(source, current, [], settings.log_path(), may_mount=False)
    workspace = Workspace(request)
    try:
        if workspace.scratch is None:
            raise NotCopiedError(f"{workspace.folder} is too wide or too large to be copied")
        variables = workspace.environment(dict(os.environ))
        folder = FolderOfATest(workspace.scratch.work_copy, variables, workspace.setup())
        recorded = RecordedLocation.of(source.top)
        cwd = os.path.normpath(moved_path(recorded.cwd, recorded.work_folder, folder.path))
        if not (is_inside(cwd, folder.path) and os.path.isdir(cwd)):
            cwd = folder.path
        with _working_in(cwd):
            yield folder
    finally:
        workspace.close()


@contextmanager
def _working_in(folder: str) -> Iterator[None]:
    previous = os.getcwd()
    os.chdir(folder)
    try:
        with mock.patch.dict(os.environ, PWD=folder):
            yield
    finally:
        os.chdir(previous)


class ResultingFiles:
    """Compares what a test does to a folder with what the recorded run did. Build it beforehand."""

    def __init__(self, files: RunFiles, folder: str) -> None:
        self._files = files
        self._folder = folder
        # Such as the agent's own code, which has been fixed since.
        self._different_before = set(differences(files.at_start(), folder, is_copy=True))

    def differing_paths(self) -> list[str]:
        """Return the files that are not as the recorded run left them.

        A file that differed before the test, and that the run did not change, is not compared.
        """
        not_compared = self._different_before.difference(self._files.changed_paths())
        differing = differences(self._files.at_end(), self._folder, is_copy=True)
        return [path for path in differing if path not in not_compared]
