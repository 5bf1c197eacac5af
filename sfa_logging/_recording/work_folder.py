"""Whether a run records its work folder, and taking each look without harming the program.

The work folder is the one that the agent works in. A look scans it, and stores what has changed
since the last one.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from sfa_logging._base import settings
from sfa_logging._base.files import RealFiles
from sfa_logging._base.runtime import ErrorBoundary, monotonic, raise_if_the_apps, report, warn
from sfa_logging._base.scratch_place import UNCOVERED_PREFIX, is_inside
from sfa_logging._files.location import (
    WorkFolder,
    current_branch,
    is_too_wide,
    locate_work_folder,
)
from sfa_logging._journal.events import Event
from sfa_logging._log.archives import readable_archives
from sfa_logging._process import Signals
from sfa_logging._recording.recorder import NextStep, Recorder

if TYPE_CHECKING:
    from sfa_logging._files.recorder import FilesRecorder

# Calls that are sent together share one look, for this many times as long as it took.
_BURST_IN_LOOKS = 10


def describe_work_folder() -> dict[str, str]:
    """Return `workFolder` and `branch` for the start of a journal."""
    try:
        folder = locate_work_folder()
    except OSError:  # The current folder is gone.
        return {}
    facts = {"workFolder": folder.real_path}
    branch = current_branch(folder.work_tree) if folder.work_tree else None
    if branch:
        facts["branch"] = branch
    return facts


def _folder_to_record() -> WorkFolder | None:
    """Return the folder whose files the settings ask to record, if any."""
    is_asked_for = settings.get("recordFiles")
    if is_asked_for is False or not settings.get("recordContent"):
        return None
    try:
        folder = locate_work_folder()
    except FileNotFoundError:
        return None
    # Only the store can bring a live replay's writes from its scratch copy to the real folder.
    is_needed_to_restore = folder.replay and folder.replay.copy and folder.replay.keeps_ignored
    if not (is_asked_for or folder.work_tree or is_needed_to_restore):
        return None
    if is_too_wide(folder.real_path) and not settings.get("workFolder"):
        if is_asked_for:
            warn(f"the files of {folder.real_path} are recorded only if workFolder names it")
        return None
    return folder


class WorkFolderRecording:
    """Records the work folder of a process's main run, with a look before each LLM call.

    `layout_paths` names the layouts' own files in a folder, which are left out.
    """

    def __init__(self, recorder: Recorder, layout_paths: Callable[[str], Iterable[str]]) -> None:
        self._recorder = recorder
        self._layout_paths = layout_paths
        self._settings: object = None
        self._folder: WorkFolder | None = None
        self._files: FilesRecorder | None = None
        self._has_stopped = False
        self._lock = threading.RLock()
        self._is_looking = False
        self._burst_end = 0.0
        recorder.between_steps.append(self._look)

    def follow_settings(self) -> None:
        """Start, stop or move the recording of files, after a set-up of logging."""
        chosen = [settings.get(key) for key in ("recordFiles", "workFolder", "recordContent")]
        if chosen != self._settings:  # A `chdir` between two set-ups changes nothing.
            self._settings = chosen
            folder = _folder_to_record()
            if folder != self._folder:
                self.discard()
                self._folder = folder
                self._start()
        self._follow_journal()

    def _start(self) -> None:
        """Take the first look at the folder, and note in the journal whether that worked."""
        if self._folder is None:
            return
        from sfa_logging._files.manifest import START_EVENT
        from sfa_logging._files.recorder import FilesRecorder
        from sfa_logging._files.store import FileStore

        run = self._recorder.run
        replay = self._folder.replay
        is_top_of_replay = replay is not None and replay.launcher_parent_id == run.parent_run_id
        keeps_ignored = bool(replay and replay.copy and replay.keeps_ignored and is_top_of_replay)
        store = FileStore(os.path.dirname(run.journal.path))
        self._has_stopped = True  # It stays so if Ctrl-C cuts the first look short.
        with self._stopping_on_error() as failure:
            self._files = FilesRecorder(self._folder, store, run.run_id, self._own_paths)
            self._files.start(run.session_id, keeps_ignored=keeps_ignored)
            self._has_stopped = False
        if failure:
            self._recorder.note(START_EVENT, error=failure[0])
            self.discard()
        else:
            self._note_start(self._folder)
            self._recorder.listeners.append(self._notice_event)

    def _note_start(self, folder: WorkFolder) -> None:
        from sfa_logging._files.manifest import START_EVENT

        if folder.work_tree or settings.get("recordFiles"):
            self._recorder.note(START_EVENT)
        else:
            self._recorder.note(START_EVENT, onlyToRestore=True)

    def _follow_journal(self) -> None:
        """Move what was recorded, if the journal has got another folder or run id."""
        files = self._files
        if files is None:
            return
        from sfa_logging._files.store import FileStore

        run = self._recorder.run
        store = FileStore(os.path.dirname(run.journal.path))
        if (store.path, run.run_id) == (files.store.path, files.run_id):
            return
        with self._stopping_on_error():
            files.move(store, run.run_id)

    def _look(self, step: NextStep) -> None:
        """Record what has changed in the folder, unless a look has only just been taken."""
        if self._files is None:
            return
        with Signals.get(), self._lock:
            files = self._files
            if files is None or self._is_looking:  # A signal handler may end the run meanwhile.
                return
            began = monotonic()
            if step is NextStep.LLM_CALL and began < self._burst_end:
                return
            self._is_looking = True
            try:
                with self._stopping_on_error():
                    if self._has_stopped:
                        files.withdraw_new_secrets()
                    else:
                        files.look(is_last=step is NextStep.RUN_END)
            finally:
                self._is_looking = False
            self._burst_end = began + (monotonic() - began) * _BURST_IN_LOOKS

    def _notice_event(self, event: Event) -> None:
        """End the present burst of calls when any span ends.

        A call that follows a reply or a tool always gets a look of its own.
        """
        if event["type"] == "span.end":
            self._burst_end = 0.0

    @contextmanager
    def _stopping_on_error(self) -> Iterator[list[str]]:
        """Turn an error in the block into one warning and the end of the looks.

        The list that it yields is empty, and gets the error's text if there is one.
        """
        from sfa_logging._files.errors import FilesError

        assert self._folder
        task = f"record the files of {self._folder.real_path}"
        failure: list[str] = []
        try:
            RealFiles.get().ensure()
            yield failure
        except Exception as error:
            raise_if_the_apps(error)
            reason = str(error)
            failure.append(reason)
            self._has_stopped = True
            if self._files:
                self._files.stop(reason)
            if isinstance(error, FilesError):
                warn(f"cannot {task}: {error}; the run goes on without them", topic=task)
            else:
                report(task, error)

    def _own_paths(self) -> Iterator[str]:
        """Yield the logs and layouts that lie in the work folder, by their paths within it."""
        assert self._folder
        log = settings.own_log()
        journal_folder = os.path.dirname(self._recorder.run.journal.path)
        paths = [log, log + ".lock", journal_folder]
        paths += [journal_folder + ".sizes", journal_folder + ".sizes.lock"]
        paths += filter(None, map(settings.get, settings.OUTPUT_FOLDER_KEYS))
        for root in {self._folder.path, self._folder.real_path}:
            paths += self._layout_paths(root)
            if is_inside(_true_path(log), root):
                paths += readable_archives(log)
            for path in paths:
                real_path = _true_path(path)
                if real_path != root and is_inside(real_path, root):
                    relative = os.path.relpath(real_path, root).replace(os.sep, "/")
                    yield relative
                    yield relative + "/"

    def discard(self) -> None:
        """Stop, and delete what only this run has stored."""
        files = self._files
        self._files = None
        if files is None:
            return
        from sfa_logging._files.pruning import remove_runs, remove_unneeded

        with ErrorBoundary(f"clear {files.store.path}"):
            remove_runs(files.store, [files.run_id])
            remove_unneeded(files.store)


def _true_path(path: str) -> str:
    """Resolve links, and the detour by which a mounted scratch copy reaches the real folder."""
    return os.path.realpath(path).removeprefix(UNCOVERED_PREFIX)
