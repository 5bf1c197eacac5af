"""Where a recorded run worked, which for a replay's own run was a scratch copy that is now gone."""

from __future__ import annotations

import ntpath
import os
from dataclasses import dataclass
from typing import Any

from sfa_logging._base.scratch_place import moved_path
from sfa_logging._files.location import find_work_tree
from sfa_logging._journal.model import RecordedRun


@dataclass(frozen=True, slots=True)
class RecordedLocation:
    """A recorded run's folders as its program saw them, and the real ones that they stood for.

    A folder that the record does not name is an empty text.
    """

    cwd: str
    work_folder: str
    real_cwd: str
    real_work_folder: str
    shell_cwd: str  # $PWD, if that reached the working folder through a link
    home: str

    @classmethod
    def of(cls, run: RecordedRun) -> RecordedLocation:
        """Read a run's folders from its start. For a scratch copy, find the real ones too."""
        process = run.process
        scratch = process.get("scratch")
        if not isinstance(scratch, dict):
            scratch = {}
        real_folder = _path_in(scratch, "folder")
        copy = _path_in(scratch, "copy")
        cwd = _path_in(process, "cwd")
        real_cwd = cwd
        if copy and real_folder:
            real_cwd = moved_path(cwd, copy, real_folder)
        real_work_folder = _path_in(process, "workFolder") or _work_folder_around(real_cwd)
        work_folder = real_work_folder
        if copy and real_folder:
            work_folder = moved_path(real_work_folder, real_folder, copy)
        shell_cwd = _path_in(process, "shellCwd")
        home = _path_in(process, "home")
        return cls(cwd, work_folder, real_cwd, real_work_folder, shell_cwd, home)

    def is_too_wide(self) -> bool:
        """Tell whether the work folder is unknown, the root, or held that run's home folder."""
        folder = self.work_folder.rstrip("/\\")
        if not ntpath.splitdrive(folder)[1]:
            return True
        return self.home == folder or self.home.startswith((folder + "/", folder + "\\"))


def _path_in(values: dict[str, Any], key: str) -> str:
    """Return the absolute path under a key, or "" if the value is anything else.

    A record may come from another system, and from anybody.
    """
    path = values.get(key)
    is_absolute = isinstance(path, str) and (path.startswith("/") or ntpath.isabs(path))
    if not is_absolute or "\0" in str(path):
        return ""
    return str(path)


def _work_folder_around(cwd: str) -> str:
    """Return the git work tree that holds a folder today, or else the folder.

    An old journal has only the working folder, whose repository may still be there.
    """
    if cwd and os.path.isdir(cwd):
        return find_work_tree(cwd) or cwd
    return cwd
