"""The folder that a replay's program runs in: a scratch copy, or with `--in-place` the real one."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum

from sfa_logging._base.errors import CommandError
from sfa_logging._base.scratch_place import is_inside, moved_path
from sfa_logging._files.errors import FilesError, MissingCommitError
from sfa_logging._files.location import find_work_folder, scratch_variables
from sfa_logging._files.neighbours import running_in_folder, shared_folder_notice
from sfa_logging._files.reading import RunFiles, files_of, required_files
from sfa_logging._files.restore import name_some, undo_in_place
from sfa_logging._files.scratch import differences, missing_files, undo_in_copy
from sfa_logging._files.writing import TargetFolder
from sfa_logging._journal.file import journal_folder
from sfa_logging._replay.config import ScratchSetup
from sfa_logging._replay.locations import RecordedLocation
from sfa_logging._replay.mapping import strings_in
from sfa_logging._replay.source import ReplaySource
from sfa_logging._replay.wrappers import notice_of_writing_commands
from sfa_logging._scratch.folder import NotCopiedError, ScratchFolder
from sfa_logging._scratch.own_code import OwnCodeFinder
from sfa_logging._scratch.repositories import hide_from_git, supply_identity
from sfa_logging._scratch.spellings import FolderMove


class StartingPoint(Enum):
    """What the scratch folder starts as. The values are those of `--from`."""

    RECORDED = "recorded"
    TODAY = "today"


@dataclass(frozen=True, slots=True)
class WorkspaceRequest:
    """Where and how a replay's program is to run."""

    source: ReplaySource
    cwd: str  # the program's working folder, among the real ones
    program: list[str]  # its own command line, without our launcher
    log_path: str
    start: StartingPoint | None = None  # by default, as recorded if files were recorded
    in_place: bool = False
    may_mount: bool = True
    may_send: bool = False  # whether it can make live calls, whose files are worth keeping
    allowed_hosts: tuple[str, ...] = ()  # that `git push` may reach


class Workspace:
    """A folder that is ready for a replay. `close` throws a scratch copy away.

    Building it raises `CommandError` if the replay cannot be run safely.
    """

    def __init__(self, request: WorkspaceRequest) -> None:
        self._request = request
        self._recorded = RecordedLocation.of(request.source.top)
        self.folder = self._find_real_folder()
        self.scratch: ScratchFolder | None = None
        self.files: RunFiles | None = None
        self.start = StartingPoint.TODAY
        self.own_code: list[str] = []  # the files that are today's, in a folder as recorded
        self.leftovers: list[str] = []  # what a run that recorded no files seems to have changed
        self.description = ""  # completes "replaying ..."
        self.notices: list[str] = []
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def _find_real_folder(self) -> str:
        """Return the user's folder that the replay works on, or on a copy of.

        A program that starts where the run did has its work folder, however that was set.
        """
        recorded = self._recorded
        if self._request.cwd == recorded.real_cwd and os.path.isdir(recorded.real_work_folder):
            return os.path.realpath(recorded.real_work_folder)
        return find_work_folder()

    def _prepare(self) -> None:
        notice = notice_of_writing_commands(self._tool_arguments())
        if notice:
            self.notices.append(notice)
        if self._request.in_place:
            self._prepare_in_place()
            return
        try:
            self._prepare_scratch()
        except NotCopiedError as error:
            self.close()
            if any(run.tool_calls for run in self._request.source.runs):
                raise CommandError(
                    f"{error}. The run called tools, which may change files. To let them do so in"
                    " the real folder, add --in-place"
                ) from None
            self.description = f"in the real folder, since the run called no tool ({error})"

    def _prepare_in_place(self) -> None:
        self.files = files_of(self._request.source.top, self.folder)
        self.description = f"in the real folder {self.folder}"
        if not self.files or not self.files.changes:
            return
        running = running_in_folder(self.files)
        if running:
            raise CommandError(f"{running[0]} is at work in {self.folder}; leave out --in-place")
        result = undo_in_place(self.files, self.folder)
        self.description += ", with the run's own changes undone"
        if result.not_stored:
            self._note_not_undone(sorted(result.not_stored))
        self._note_limits_of(self.files)

    def _note_not_undone(self, paths: list[str]) -> None:
        self.notices.append(f"the run's changes to {name_some(paths)} could not be undone")

    def _note_limits_of(self, files: RunFiles) -> None:
        for notice in (shared_folder_notice(files), files.stop_notice()):
            if notice:
                self.notices.append(notice)

    def _prepare_scratch(self) -> None:
        request = self._request
        shown_as = self._recorded.real_work_folder
        if self._recorded.is_too_wide():
            shown_as = ""
        scratch = ScratchFolder(self.folder, shown_as=shown_as, may_mount=request.may_mount)
        self.scratch = scratch
        self._choose_start()
        made_later: set[str] = set()
        if self.files:
            made_later = self.files.at_start().made_later
        journals = os.path.realpath(journal_folder(request.log_path))
        scratch.start_filling(left_empty=[journals], will_change=made_later)
        if self.files and self.start is StartingPoint.RECORDED:
            self._go_back_to_the_record(scratch, self.files)
        else:
            scratch.finish_filling()
            self._undo_the_runs_changes(scratch)
        scratch.remotes.allowed_hosts = request.allowed_hosts
        scratch.seal(notes_writes=request.may_send)
        if not request.source.is_local and not request.may_send:  # Its commits are thrown away.
            supply_identity(scratch.copy)
        scratch.remotes.repeat_messages(self._tool_results())
        self.notices += scratch.notices
        if self.files:
            self._note_limits_of(self.files)

    def _tool_arguments(self) -> Iterator[str]:
        for run in self._request.source.runs:
            for tool in run.tool_calls:
                yield from strings_in(tool.shared_input)

    def _tool_results(self) -> Iterator[str]:
        """Yield the texts that the recorded tools returned, if they may have run `git push`."""
        for run in self._request.source.runs:
            for tool in run.tool_calls:
                if "push" in str(tool.shared_input):
                    yield from strings_in(tool.shared_output)

    def _choose_start(self) -> None:
        """Read the run's files, and fail before anything is copied if they cannot be read."""
        run = self._request.source.top
        wanted = self._request.start
        try:
            if wanted is StartingPoint.RECORDED:
                self.files = required_files(run, self.folder)
            else:
                self.files = files_of(run, self.folder)
            if self.files and wanted is not StartingPoint.TODAY:
                self.start = StartingPoint.RECORDED
                # Computing this raises now if it needs the base commit and that is gone.
                self.files.at_start().made_later  # noqa: B018
        except FilesError as error:
            if wanted is not StartingPoint.TODAY:
                raise type(error)(f"{error}. --from today still works") from None
            self.notices.append(f"the run's own changes cannot be undone: {error}")

    def _go_back_to_the_record(self, scratch: ScratchFolder, files: RunFiles) -> None:
        start = files.at_start()
        try:
            scratch.set_state(start)
        except FilesError as error:
            if isinstance(error.__cause__, OSError):
                raise
            raise type(error)(f"{error}. --from today still works") from None
        self._bring_in_todays_code(scratch, files)
        missing = missing_files(start, scratch.work_copy)
        if missing:
            self.notices.append(
                f"the run's folder also had {name_some(missing)}, neither stored nor here today"
            )
        self.description = f"in a scratch copy of {self.folder} as the run found it"
        if self.own_code:
            self.description += f", with today's {name_some(self.own_code)}"

    def _undo_the_runs_changes(self, scratch: ScratchFolder) -> None:
        self.description = f"in a scratch copy of {self.folder} as it is today"
        if not self.files:
            if self._request.source.is_local:
                self.leftovers = self._written_during_the_run(scratch)
            return
        try:
            left = undo_in_copy(self.files, scratch.work_copy)
        except MissingCommitError as error:
            self.notices.append(f"some of the run's own changes cannot be undone: {error}")
            return
        self.description += ", with the run's own changes undone"
        if left:
            self._note_not_undone(left)

    def _written_during_the_run(self, scratch: ScratchFolder) -> list[str]:
        run = self._request.source.top
        end_time = run.end_time or os.stat(run.journal.path).st_mtime
        ours = (self._request.log_path, *[layout.directory for layout in run.layouts])
        paths = []
        for path, status in scratch.listing.files.items():
            is_during = run.start_time <= status.st_mtime <= end_time
            is_ours = scratch.listing.full_path(path).startswith(ours) or "__pycache__" in path
            if is_during and not is_ours:
                paths.append(path)
        return sorted(paths)

    def _bring_in_todays_code(self, scratch: ScratchFolder, files: RunFiles) -> None:
        """Copy the program's own files that somebody has changed since the run ended."""
        candidates = self._own_code_paths(scratch)
        self.own_code = differences(files.last_known(), self.folder, candidates)
        edited_by_the_run = set(files.changed_paths())
        hidden = []
        for path in self.own_code:
            if path not in edited_by_the_run:
                hidden.append(os.path.relpath(os.path.join(self.folder, path), scratch.folder))
        hide_from_git(scratch.copy, [path.replace(os.sep, "/") for path in hidden])
        target = TargetFolder(scratch.work_copy)
        for path in self.own_code:
            target.make_folders_above(path)
            target.remove(path)
            shutil.copy(os.path.join(self.folder, path), target.full_path(path))

    def _own_code_paths(self, scratch: ScratchFolder) -> list[str]:
        """Return the files in the work folder that the program and its recorded subagents run."""
        finder = OwnCodeFinder(scratch.listing)
        finder.add_command(self._request.program, self._request.cwd)
        for run in self._request.source.runs:
            words = run.process.get("command") or run.process.get("argv")
            if isinstance(words, list) and not run.process.get("invocation"):
                cwd = self._todays_path(RecordedLocation.of(run).cwd)
                finder.add_command([self._todays_path(str(word)) for word in words], cwd)
        inside = [path for path in finder.paths() if is_inside(path, self.folder)]
        return [os.path.relpath(path, self.folder).replace(os.sep, "/") for path in inside]

    def _todays_path(self, recorded_path: str) -> str:
        if self._recorded.is_too_wide():
            return recorded_path
        return moved_path(recorded_path, self._recorded.work_folder, self.folder)

    @property
    def seen_folder(self) -> str:
        """Where the program finds its work folder."""
        if self.scratch is None:
            return self.folder
        return self.scratch.place.in_copy(self.folder)

    def environment(self, given: dict[str, str]) -> dict[str, str]:
        """Return the variables for a program in this folder, but for those of `ReplayConfig`."""
        run_id = self._request.source.top.run_id
        if self.scratch is None:
            return given | scratch_variables(self.folder, None, run_id, keeps_ignored=False)
        variables = self.scratch.environment(given)
        keeps_ignored = self._request.may_send
        variables |= scratch_variables(
            self.folder, self.seen_folder, run_id, keeps_ignored=keeps_ignored
        )
        if self._recorded.shell_cwd and self._request.program:
            variables["PWD"] = self._shell_cwd(self.scratch)
        return variables

    def _shell_cwd(self, scratch: ScratchFolder) -> str:
        """Return a path to the working folder through a link, as the recorded run's shell had."""
        recorded = self._recorded.shell_cwd
        if not scratch.is_moved and os.path.realpath(recorded) == self._request.cwd:
            return recorded
        cwd = scratch.working_folder(self._request.cwd)
        if sys.platform == "win32":  # No program there takes its folder's name from PWD.
            return cwd
        link = os.path.join(scratch.root, "link", os.path.basename(recorded.rstrip("/")) or "cwd")
        try:
            if not os.path.lexists(link):
                os.makedirs(os.path.dirname(link), exist_ok=True)
                os.symlink(cwd, link, target_is_directory=True)
        except OSError:
            return cwd
        return link

    def setup(self) -> ScratchSetup | None:
        """Return what the replay's processes need to know about the scratch copy."""
        if self.scratch is None:
            return None
        recorded = self._recorded
        moves = []
        if not recorded.is_too_wide():
            for old in dict.fromkeys([recorded.work_folder, recorded.real_work_folder]):
                moves.append(FolderMove(old, self.seen_folder))
            if recorded.shell_cwd:
                shell_move = FolderMove(recorded.shell_cwd, self._shell_cwd(self.scratch))
                moves.append(shell_move)
                if sys.platform == "win32":  # This is what the program printed as its folder.
                    moves.reverse()
        return ScratchSetup(
            work_folder=self.seen_folder,
            moves=tuple(moves),
            is_as_recorded=self.start is StartingPoint.RECORDED,
            own_code=tuple(self.own_code),
        )

    def close(self) -> None:
        if self.scratch:
            self.scratch.remove()
            self.scratch = None
