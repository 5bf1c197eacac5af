"""Finding the paths of a folder that have changed since the last scan, without reading them.

Git says what is ignored. Whether a file has changed is judged by its `lstat`, since git overlooks
an edit that keeps the size and time, a permission, and whatever its filters hide.
"""

from __future__ import annotations

import errno
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

from sfa_logging._base.runtime import monotonic, time_ns
from sfa_logging._files import limits
from sfa_logging._files.entries import FileSignature, Omission, last_name
from sfa_logging._files.errors import GitError, LimitError
from sfa_logging._files.location import git_directory
from sfa_logging._files.repository import GitStatus, Repository

# What programs make again by themselves. Outside a repository, these count as ignored.
CACHE_FOLDERS = ("__pycache__/", ".pytest_cache/", ".mypy_cache/", ".ruff_cache/", ".hypothesis/")
_TOOL_FOLDERS = (".hg/", ".svn/", ".tox/", ".nox/", "node_modules/")
_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta/")

# A folder's files with the fields of their `FileSignature`, and its subfolders with no fields.
# The name "" stands for the folder itself.
_Listing = dict[str, tuple[int, ...] | Omission]
_SUBFOLDER = ()

# What a scan found at a path: a file, the reason why it is passed over, or None if it has gone.
PathStatus = FileSignature | Omission | None


class Deadline:
    """The time that one look, which is one inspection of the work folder, may take."""

    def __init__(self) -> None:
        self._end = monotonic() + limits.LONGEST_LOOK_SECONDS

    def check(self) -> None:
        """Raise `LimitError` if the time is up."""
        self.seconds_left()

    def seconds_left(self) -> float:
        """Return a timeout for the next step, or raise `LimitError` if the time is up."""
        seconds = self._end - monotonic()
        if seconds <= 0:
            raise LimitError(f"a look at it takes over {limits.LONGEST_LOOK_SECONDS} seconds")
        return seconds


class FolderScanner:
    """Scans one folder again and again. It runs git only when names or the repository change.

    `own_paths` returns the paths that this package writes to, which are not entered.
    """

    def __init__(
        self, root: str, repository: Repository | None, own_paths: Callable[[], Iterable[str]]
    ) -> None:
        self.status: GitStatus | None = None
        self.has_repository_changed = False
        self._root = root
        self._repository = repository
        self._own_paths = own_paths
        self._fingerprint: object = None
        self._on_disk: dict[str, _Listing] = {}  # by folder, as the last scan read them
        self._visible: dict[str, _Listing] = {}  # the same, with what is ignored marked
        self._unaccepted: dict[str, _Listing] | None = None
        self._ignored: dict[str, list[str]] = {}  # by the root of each repository, nested ones too
        self._deadline = Deadline()
        self._files_left = 0

    def scan(self, deadline: Deadline) -> dict[str, PathStatus]:
        """Return each path that is new, changed or gone since the last `accept`."""
        self._deadline = deadline
        self._files_left = limits.MOST_FILES
        was_interrupted = self._unaccepted is not None
        self._unaccepted = {}
        self.has_repository_changed = self._check_repository() or was_interrupted
        before = self._on_disk
        self._on_disk = {folder: self._read(folder) for folder in before}
        if self.has_repository_changed or not self._extend_ignored_files(before):
            self._ignored = {}
        started = time_ns()
        visible = self._walk()
        if self._was_a_new_folder_changed(before, started):
            self._ignored = {}  # Git has not seen all the names that we have.
            visible = self._walk()
        self._unaccepted = visible
        return _differences(self._visible, visible)

    def accept(self) -> None:
        """Take the last scan as dealt with. Without this, as after Ctrl-C, the next repeats it."""
        assert self._unaccepted is not None
        self._visible = self._unaccepted
        self._unaccepted = None

    def _check_repository(self) -> bool:
        """Tell whether HEAD, the index or a ref may have changed since this was last called."""
        before = self._fingerprint
        if self._repository:
            self._fingerprint = self._repository.fingerprint()
        return self._fingerprint != before

    def _extend_ignored_files(self, before: dict[str, _Listing]) -> bool:
        """Add the new files that git ignores to our list. False if a whole new list is needed."""
        new_paths = []
        for folder, listing in self._on_disk.items():
            if listing == before[folder]:
                continue
            if listing.get(".gitignore") != before[folder].get(".gitignore"):
                return False
            new_paths += [folder + name for name in listing.keys() - before[folder].keys()]
        if not new_paths:
            return True
        has_inner_repository = len(self._ignored) > 1
        has_new_folder = any(path.endswith(("/", ".git")) for path in new_paths)
        if self._repository is None or has_inner_repository or has_new_folder:
            return False
        timeout = self._deadline.seconds_left()
        try:
            self._ignored[""] += self._repository.ignored_among(new_paths, timeout)
        except GitError:  # It refuses a path in a submodule, or in a folder that became a link.
            return False
        return True

    def _was_a_new_folder_changed(self, known: dict[str, _Listing], since_ns: int) -> bool:
        """Tell whether a folder that this scan has just found has changed since git listed it."""
        if not self._ignored:
            return False
        for folder in self._on_disk.keys() - known.keys():
            try:
                if os.lstat(os.path.join(self._root, folder)).st_ctime_ns >= since_ns:
                    return True
            except OSError:
                return True
        return False

    def _read(self, folder: str) -> _Listing:
        self._deadline.check()
        try:
            listing = read_listing(os.path.join(self._root, folder), self._files_left + 1)
        except OSError as error:
            if folder and error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                return {}
            if folder and error.errno in (errno.EACCES, errno.EPERM, errno.ENAMETOOLONG):
                return {"": Omission.UNREADABLE}
            raise
        self._files_left -= len(listing)
        if self._files_left < 0:
            raise LimitError(f"it has over {limits.MOST_FILES:,} files that are not ignored")
        return listing

    def _walk(self) -> dict[str, _Listing]:
        """Return the listing of each folder that is not ignored, and forget all other folders."""
        marks: dict[str, dict[str, Omission]] = {}
        _add_marks(marks, self._own_paths(), Omission.OWN_OUTPUT)
        visible = {}  # the listings with what is left out marked as such
        reached = {}  # the same listings as they are on disk
        waiting = [("", False)]
        while waiting:
            folder, is_in_repository = waiting.pop()
            if folder not in self._on_disk:
                self._on_disk[folder] = self._read(folder)
            listing = self._on_disk[folder]
            reached[folder] = listing
            if self._is_repository_root(folder, listing):
                is_in_repository = True
                _add_marks(marks, self._ignored_below(folder), Omission.IGNORED)
            if folder and not is_in_repository and _is_generated(folder, listing):
                listing = {"": Omission.IGNORED}
            visible[folder] = _marked(folder, listing, marks.get(folder, {}))
            for name, value in visible[folder].items():
                if value == _SUBFOLDER:
                    waiting.append((folder + name, is_in_repository))
        self._on_disk = reached
        return visible

    def _is_repository_root(self, folder: str, listing: _Listing) -> bool:
        if not folder:
            return self._repository is not None
        if ".git" not in listing and ".git/" not in listing:
            return False
        return git_directory(os.path.join(self._root, folder)) is not None

    def _ignored_below(self, folder: str) -> list[str]:
        """Return what the repository at a folder ignores. For the top one, also renew `status`."""
        if folder in self._ignored:
            return self._ignored[folder]
        timeout = self._deadline.seconds_left()
        if self._repository and not folder:
            self.status = self._repository.status(timeout)
            ignored = self.status.ignored
        else:
            nested = os.path.join(self._root, folder)
            try:
                ignored = Repository(nested, nested).status(timeout).ignored
            except GitError:  # Without its rules, any of its files may be a private one.
                ignored = list(self._on_disk[folder])
        self._ignored[folder] = [folder + path for path in ignored]
        return self._ignored[folder]


@contextmanager
def _scandir(path: str) -> Iterator[Iterator[os.DirEntry[str]]]:
    """Scan by descriptor where that works, so that no `lstat` walks the whole path again."""
    if sys.platform == "win32":
        with os.scandir(path) as entries:
            yield entries
        return
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with os.scandir(descriptor) as entries:
            yield entries
    finally:
        os.close(descriptor)


def read_listing(path: str, most_names: int) -> _Listing:
    """List a folder's files, links and subfolders. Pipes, sockets and devices are left out."""
    listing: _Listing = {}
    with _scandir(path) as entries:
        for entry in islice(entries, most_names):
            try:
                status = entry.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue
            mode = status.st_mode
            if stat.S_ISREG(mode) or stat.S_ISLNK(mode):
                # A plain tuple, since this runs for every file at every look.
                listing[entry.name] = (
                    mode,
                    status.st_size,
                    status.st_mtime_ns,
                    status.st_ctime_ns,
                    status.st_ino,
                )
            elif stat.S_ISDIR(mode):
                listing[entry.name + "/"] = _SUBFOLDER
    return listing


def files_below(root: str, path: str) -> Iterator[tuple[str, FileSignature]]:
    """Yield an ignored file, or the files in an ignored folder, apart from caches and `.git`."""
    waiting = [path]
    while waiting:
        path = waiting.pop()
        if last_name(path) == ".git/" or last_name(path) in CACHE_FOLDERS:
            continue
        try:
            if not path.endswith("/"):
                yield path, FileSignature.of(os.lstat(os.path.join(root, path)))
                continue
            listing = read_listing(os.path.join(root, path), limits.MOST_FILES)
        except OSError:
            continue
        for inner, fields in listing.items():
            if fields == _SUBFOLDER:
                waiting.append(path + inner)
            elif isinstance(fields, tuple) and inner != ".git":
                yield path + inner, FileSignature(*fields)


def _is_generated(folder: str, listing: _Listing) -> bool:
    name = last_name(folder)
    if name in CACHE_FOLDERS or name in _TOOL_FOLDERS:
        return True
    return any(marker in listing for marker in _ENVIRONMENT_MARKERS)


def _add_marks(marks: dict[str, dict[str, Omission]], paths: Iterable[str], why: Omission) -> None:
    """Note each path under the folder that holds it. The first reason for a path stays."""
    for path in paths:
        name = last_name(path)
        marks.setdefault(path.removesuffix(name), {}).setdefault(name, why)


def _marked(folder: str, listing: _Listing, marks: dict[str, Omission]) -> _Listing:
    """Return a listing without `.git`, and with the reason in place of each marked name."""
    if folder and not listing:
        return {"": Omission.EMPTY_FOLDER}
    if not marks and ".git" not in listing and ".git/" not in listing:
        return listing
    marked = dict(listing)
    for name in marks.keys() & listing.keys():
        marked[name] = marks[name]
    marked.pop(".git", None)
    marked.pop(".git/", None)
    return marked


def _differences(before: dict[str, _Listing], after: dict[str, _Listing]) -> dict[str, PathStatus]:
    """Return the paths that have gone, and then those that are new or changed."""
    gone: dict[str, PathStatus] = {}
    changed: dict[str, PathStatus] = {}
    for folder in before.keys() | after.keys():
        old = before.get(folder, {})
        new = after.get(folder, {})
        if old == new:
            continue
        for name, value in old.items():
            if value != _SUBFOLDER and not new.get(name):
                gone[folder + name] = None
        for name, value in new.items():
            if value == _SUBFOLDER or old.get(name) == value:
                continue
            if isinstance(value, Omission):
                changed[folder + name] = value
            else:
                changed[folder + name] = FileSignature(*value)
    return {**gone, **changed}
