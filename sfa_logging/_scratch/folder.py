"""A scratch folder from start to end: copying, running programs in it, and throwing it away.

Where Linux allows it, the copy is mounted over the real folder, for the program alone. Otherwise
the program finds it at another path, and the real folder is "exposed": a path can still reach it.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Protocol

from sfa_logging._base import settings
from sfa_logging._base.scratch_place import ScratchPlace, is_inside, moved_path
from sfa_logging._base.settings import MEGABYTE
from sfa_logging._files.errors import FilesError
from sfa_logging._files.location import find_work_tree, is_too_wide
from sfa_logging._files.scratch import StateChange
from sfa_logging._files.state import FolderState
from sfa_logging._scratch import clear_away, namespace, relocation, temporary
from sfa_logging._scratch.copying import ListingCopy, copy_listed
from sfa_logging._scratch.listing import (
    FolderListing,
    FolderSize,
    TooLargeError,
    changed_paths,
    is_larger_than,
    list_folder,
)
from sfa_logging._scratch.remotes import RemoteStandIns
from sfa_logging._scratch.repositories import PrivateRepositories, copy_identity, ignored_paths
from sfa_logging._scratch.spellings import FolderMove, FolderSpellings
from sfa_logging._scratch.watching import RealFolderWatch

LARGEST_COPIED = FolderSize(300_000, 4096 * MEGABYTE)
# An ignored folder past this size is overlaid where it can be, instead of being copied. That is
# not done for smaller ones, since an overlaid folder cannot be renamed or removed itself.
LARGEST_COPIED_IGNORED = FolderSize(20_000, 500 * MEGABYTE)
_STARTUP = os.path.join(os.path.dirname(__file__), "startup")


class NotCopiedError(FilesError):
    """The folder is the home folder, the root, or too large to be copied."""


class CommandRunner(Protocol):
    """A way to run a command to its end: on our terminal, or in the background."""

    def run(self, command: list[str], folder: str, environment: Mapping[str, str]) -> int: ...


class ScratchFolder:
    """A copy of a work folder, with its repository and its ignored files.

    Call `fill`, change the copy at `work_copy` as needed, and then call `seal`. After that, `run`
    starts programs in it. `remove` throws it away. `scratch_folder_at` does all of that.

    If the work folder is a part of a git work tree, the whole tree is copied. `shown_as` is the
    path that the work folder had for a recorded run elsewhere, whose names the copy then gets.
    """

    def __init__(self, work_folder: str, *, shown_as: str = "", may_mount: bool = True) -> None:
        if is_too_wide(work_folder):
            raise NotCopiedError(f"{work_folder} is never copied: it holds the home folder")
        self.work_folder = work_folder
        self.folder = _folder_to_copy(work_folder)
        self.notices: list[str] = []
        self._root = temporary.ScratchRoot(self.folder)
        self._base = os.path.join(self._root.path, "copy")
        shown_folder = _shown_folder(shown_as or work_folder, work_folder, self.folder)
        self.copy = relocation.mirrored_path(self._base, shown_folder)
        self._is_renamed = shown_folder != self.folder
        self._recorded_folder = _other_checkout(shown_folder, self.folder, self.root)
        self._may_mount = may_mount and not os.environ.get(settings.SCRATCH_PLACE_VARIABLE)
        self._mounts: namespace.MountPlan | None = None
        self._repositories = PrivateRepositories()
        self.remotes = RemoteStandIns(self.root)
        self._ignored: list[str] = []
        self.listing = FolderListing(self.folder)  # of the real folder, when it was copied
        self._watch = RealFolderWatch(self.listing, not_entered=())
        self._recorded_folder_watch: RealFolderWatch | None = None
        self._sealed: FolderListing | None = None
        self._unfinished_copy: ListingCopy | None = None

    @property
    def root(self) -> str:
        """The temporary folder around the copy, which the program can reach too."""
        return self._root.path

    @property
    def work_copy(self) -> str:
        """Where this process finds the copy of the work folder."""
        return moved_path(self.work_folder, self.folder, self.copy)

    @property
    def is_moved(self) -> bool:
        """Whether a program finds the copy at another path than the real folder's."""
        return self._is_renamed or self._mounts is None

    @property
    def place(self) -> ScratchPlace:
        seen_at = self.copy if self.is_moved else self.folder
        exposed = []
        if self._mounts is None:
            exposed.append(self.folder)
        if self._recorded_folder:
            exposed.append(self._recorded_folder)
        return ScratchPlace(self.folder, seen_at, self.root, self._mounts is not None, exposed)

    def fill(self) -> None:
        """Copy today's folder. Raises `NotCopiedError` if it is too large."""
        self.start_filling()
        self.finish_filling()

    def start_filling(
        self, *, left_empty: Iterable[str] = (), will_change: Collection[str] = ()
    ) -> None:
        """Begin a `fill`, which either `set_state` or `finish_filling` completes.

        The real folders `left_empty` get no contents. `will_change` are paths in the work folder
        that the caller may go on to remove, which must therefore be true copies.
        """
        with self._explaining_errors():
            os.makedirs(self.copy)
            os.chmod(self.copy, stat.S_IMODE(os.stat(self.folder).st_mode))
            not_entered = set()
            for path in left_empty:
                if is_inside(path, self.folder):
                    not_entered.add(self._relative(path))
            plan = namespace.MountPlan(self.folder, self.copy, self.root)
            changing = {self._relative(f"{self.work_folder}/{path}") for path in will_change}
            if self._may_mount:
                plan.start_trial()
            try:
                self._ignored = ignored_paths(self.folder)
                if self._may_mount and not self._is_renamed:
                    not_entered.update(self._overlay_large_folders(plan, not_entered | changing))
                self._start_copying(not_entered)
            finally:
                if plan.has_passed_trial():
                    self._mounts = plan

    def finish_filling(self) -> bool:
        """Wait for the files. Return whether each was still as `listing` has it."""
        assert self._unfinished_copy
        with self._explaining_errors():
            is_unchanged = self._unfinished_copy.finish()
            for number, path in enumerate(self.listing.links.keys() & self._ignored):
                self._copy_linked_folder(path, os.path.join(self.root, "linked", str(number)))
        self._unfinished_copy = None
        return is_unchanged

    def _relative(self, real_path: str) -> str:
        return os.path.relpath(real_path, self.folder).replace(os.sep, "/")

    def _overlay_large_folders(self, plan: namespace.MountPlan, avoided: set[str]) -> list[str]:
        """Plan a copy-on-write mount for each large ignored folder, and return their paths.

        A folder that holds one of the paths `avoided`, or lies in one, gets none.
        """
        overlaid: list[str] = []
        for path in self._ignored:
            real_path = os.path.join(self.folder, path)
            overlaps = any(_one_holds_the_other(path, other) for other in [*avoided, *overlaid])
            if overlaps or os.path.islink(real_path):
                continue
            if not is_larger_than(real_path, LARGEST_COPIED_IGNORED):
                continue
            if not plan.has_passed_trial():
                break
            if not overlaid and not namespace.can_overlay(self.folder, path, self.root):
                break
            plan.add_overlay(path)
            overlaid.append(path)
        return overlaid

    def _start_copying(self, not_entered: set[str]) -> None:
        try:
            self.listing = list_folder(self.folder, not_entered=not_entered, limit=LARGEST_COPIED)
        except TooLargeError as error:
            raise NotCopiedError(f"{self.folder} is not copied: {error}") from None
        self._watch = RealFolderWatch(self.listing, not_entered)
        self._unfinished_copy = ListingCopy(self.listing, self.copy)
        self._unfinished_copy.start_in_background(self.root)
        self._repositories.copy_all(self.listing, self.copy)

    def _copy_linked_folder(self, path: str, destination: str) -> None:
        """If a link leads to a folder outside, copy that and point the copy's link there.

        Otherwise a program that empties an ignored ``build`` would empty the real one.
        """
        target = os.path.realpath(os.path.join(self.folder, path))
        if not os.path.isdir(target) or is_inside(target, self.folder):
            return
        try:
            if is_inside(self.folder, target) or is_inside(self.root, target):
                raise TooLargeError("it holds the work folder or its copy")
            listing = list_folder(target, limit=LARGEST_COPIED_IGNORED)
        except TooLargeError as error:
            self.notices.append(f"{path} still leads to the real {target}, since {error}")
            return
        destination = os.path.join(destination, os.path.basename(target))
        copy_listed(listing, destination)
        self._repositories.copy_all(listing, destination)
        link = os.path.join(self.copy, path)
        os.unlink(link)
        os.symlink(destination, link, target_is_directory=True)

    def set_state(self, state: FolderState) -> None:
        """Finish filling, and make the copy stand as the work folder did at a point of a run."""
        with self._explaining_errors():
            change = StateChange(state, self.work_copy, self.work_folder)
            change.set_repository()
            if not self.finish_filling():  # Somebody has saved a file meanwhile.
                change = StateChange(state, self.work_copy, self.work_folder)
            change.set_files()

    def seal(self, *, notes_writes: bool = False) -> None:
        """Lead the copy's paths and git remotes away from the real ones, as the last step.

        With `notes_writes`, `written_files` can be asked later.
        """
        with self._explaining_errors():
            if self.is_moved:
                relocation.link_neighbours(self.folder, self.copy, self._base, temporary.PREFIX)
                relocation.relocate(self.copy, self.folder, set(self._ignored))
                copy_identity(self.folder, self.copy)
            if self._recorded_folder:
                relocation.relocate(self.copy, self._recorded_folder, set(self._ignored))
                with suppress(TooLargeError):
                    listing = list_folder(self._recorded_folder, limit=LARGEST_COPIED)
                    self._recorded_folder_watch = RealFolderWatch(listing, not_entered=())
            for work_tree in self.listing.work_trees:
                self.remotes.divert(os.path.join(self.copy, work_tree))
            if self._mounts:
                self._repositories.prepare_for_mount(self.folder)
            if notes_writes:
                self._sealed = list_folder(self.work_copy)

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise FilesError(
                f"cannot make a scratch copy of {self.folder} in {os.path.dirname(self.root)}:"
                f" {error}. TMPDIR can name another place for it"
            ) from error

    def environment(self, given: Mapping[str, str]) -> dict[str, str]:
        """Return variables for a program in the copy. Its paths lead there, apart from our logs."""
        place = self.place
        spellings = self._spellings()
        variables = {name: spellings.to_new(value) for name, value in given.items()}
        for name in settings.output_variable_names():
            if given.get(name, "").strip():
                variables[name] = place.real_place(settings.as_path(given[name].strip()))
        variables[settings.SCRATCH_PLACE_VARIABLE] = place.to_text()
        variables |= self.remotes.variables(given)
        if place.exposed:
            _prepend(variables, "PYTHONPATH", _STARTUP)
        if find_work_tree(self.folder) not in (None, self.folder):
            # Git must not climb from the copy to a real repository above, such as one of dotfiles.
            _prepend(variables, "GIT_CEILING_DIRECTORIES", os.path.dirname(place.copy))
        return variables

    def _spellings(self) -> FolderSpellings:
        return FolderSpellings([FolderMove(self.folder, self.place.copy)])

    def working_folder(self, real_path: str) -> str:
        """Return where a program finds the copy of a real folder, which is made if need be."""
        # By a link, or on Windows in another case, it would seem to lie outside the folder.
        real_path = os.path.realpath(real_path)
        if is_inside(real_path, self.folder):
            os.makedirs(moved_path(real_path, self.folder, self.copy), exist_ok=True)
        return self.place.in_copy(real_path)

    def run(
        self,
        runner: CommandRunner,
        command: list[str],
        real_working_folder: str,
        environment: Mapping[str, str],
    ) -> int:
        """Run a command as if in the real folder, with variables from `environment`."""
        folder = self.working_folder(real_working_folder)
        spellings = self._spellings()
        words = []
        for word in command:
            new_word = spellings.to_new(word)
            if os.pardir in word and not os.path.lexists(os.path.join(folder, new_word)):
                new_word = self._neighbour_named_by(word, real_working_folder) or new_word
            words.append(new_word)
        variables = {**environment, clear_away.PROGRAM_VARIABLE: self.root}
        if not _names_the_same_folder(variables.get("PWD", ""), folder):
            variables["PWD"] = folder
        if self._mounts:
            return runner.run(self._mounts.wrap(words, folder), self.root, variables)
        return runner.run(words, folder, variables)

    def _neighbour_named_by(self, word: str, real_working_folder: str) -> str | None:
        """Return the whole path of a file outside the folder, if a word such as ``../a.py`` is one.

        Links usually lead from the copy to such files, but Windows may allow none.
        """
        path = os.path.join(real_working_folder, word)
        if not self.is_moved or not os.path.isfile(path):
            return None
        path = os.path.realpath(path)
        if is_inside(path, self.folder):
            return None
        return path

    def real_changes(self, own_outputs: Collection[str] = ()) -> list[str]:
        """Return what has changed in the real folder since it was copied, but for our outputs."""
        changes = self._watch.changes(own_outputs)
        if self._recorded_folder and self._recorded_folder_watch:
            for path in self._recorded_folder_watch.changes(own_outputs):
                changes.append(os.path.join(self._recorded_folder, path))
        return changes

    def refused_paths(self) -> list[str]:
        """Return the real paths that a Python process in the copy was kept from changing."""
        report = os.path.join(self.root, "refused-paths")
        with suppress(FileNotFoundError), open(report, "rb") as file:
            return sorted(set(os.fsdecode(file.read()).split("\0")[:-1]))
        return []

    def written_files(self) -> FolderListing:
        """Return the files and links in the work folder's copy that are new or changed."""
        assert self._sealed
        listing = list_folder(self.work_copy)
        changed = set(changed_paths(self._sealed, listing))
        return listing.only(lambda path: path in changed and "__pycache__" not in path)

    def end_processes(self) -> list[str]:
        """End whatever the commands of `run` have left running, and return its names."""
        return clear_away.end_processes(self.root)

    def remove(self) -> None:
        if self._unfinished_copy:
            self._unfinished_copy.cancel()
        self._root.remove()


@contextmanager
def scratch_folder_at(
    state: FolderState, work_folder: str, *, left_empty: Iterable[str] = (), may_mount: bool = True
) -> Iterator[ScratchFolder]:
    """Give a block a scratch copy of a work folder, as it was at a point of a recorded run."""
    scratch = ScratchFolder(work_folder, may_mount=may_mount)
    try:
        scratch.start_filling(left_empty=left_empty, will_change=state.made_later)
        scratch.set_state(state)
        scratch.seal()
        yield scratch
    finally:
        scratch.remove()


def _folder_to_copy(work_folder: str) -> str:
    work_tree = find_work_tree(work_folder)
    if work_tree is None or is_too_wide(work_tree):
        return work_folder
    return work_tree


def _shown_folder(shown_work_folder: str, work_folder: str, folder: str) -> str:
    """Return the path for the copied folder, given the one for the work folder inside it."""
    below = work_folder.removeprefix(folder)
    shown = shown_work_folder.removesuffix(below)
    has_a_name = relocation.mirrored_path("", shown) != ""
    if shown_work_folder.endswith(below) and has_a_name and "\0" not in shown:
        return shown
    return folder


def _other_checkout(recorded_folder: str, folder: str, root: str) -> str | None:
    """Return the recorded folder if it is on this machine too, as when `folder` is a copy of it."""
    if not os.path.isdir(recorded_folder):
        return None
    path = os.path.realpath(recorded_folder)
    overlaps = is_inside(path, folder) or is_inside(folder, path) or is_inside(root, path)
    if overlaps or is_too_wide(path):
        return None
    return path


def _one_holds_the_other(path: str, other: str) -> bool:
    return f"{path}/".startswith(f"{other}/") or f"{other}/".startswith(f"{path}/")


def _names_the_same_folder(path: str, folder: str) -> bool:
    return os.path.isabs(path) and os.path.realpath(path) == os.path.realpath(folder)


def _prepend(variables: dict[str, str], name: str, path: str) -> None:
    if variables.get(name):
        path += os.pathsep + variables[name]
    variables[name] = path
