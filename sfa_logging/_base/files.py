"""Creating files and folders that are private to the user, under names that are safe.

It also guards our file descriptors against a program that closes them or uses up its own.
"""

from __future__ import annotations

import errno
import os
import stat
import sys
from functools import lru_cache, wraps
from types import ModuleType

from sfa_logging._base.runtime import ProcessWide

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import ParamSpec, TypeVar

    _Arguments = ParamSpec("_Arguments")
    _Result = TypeVar("_Result")

PRIVATE_FILE = 0o600
PRIVATE_FOLDER = 0o700
LONGEST_WAIT_SECONDS = 1.0  # for a lock or a full pipe
_LONGEST_NAME = 100
_MOST_REMEMBERED_FOLDERS = 1000  # A server never stops making folders; the first are the roots.
_STANDARD_STREAMS = {"/dev/stdout": 1, "/dev/stderr": 2}
_MOST_LINKS = 8
_BINARY: int = getattr(os, "O_BINARY", 0)


class _MadeFolders(ProcessWide):
    """The folders that this process created, which it may remove again if they stay empty."""

    def __init__(self) -> None:
        self.paths: set[str] = set()


def make_folders(path: str) -> None:
    """Create a folder and its missing parents. ``os.makedirs`` would leave the parents public."""
    if os.path.isdir(path):
        return
    parent = os.path.dirname(path)
    if parent and not os.path.exists(parent) and parent != path:
        make_folders(parent)
    try:
        os.mkdir(path, PRIVATE_FOLDER)
    except FileExistsError:
        if not os.path.isdir(path):
            raise
    else:
        made = _MadeFolders.get().paths
        if len(made) < _MOST_REMEMBERED_FOLDERS:
            made.add(path)


def unmake_folders(path: str) -> None:
    """Remove the empty folders at and above `path` that this process created."""
    while path in _MadeFolders.get().paths or not os.path.lexists(path):
        try:
            os.rmdir(path)
        except FileNotFoundError:
            pass
        except OSError:
            return
        parent = os.path.dirname(path)
        if parent == path:  # the top of a relative path, or a drive that is gone
            return
        path = parent


def open_private(path: str, flags: int) -> int:
    """Open a file, creating it and its folders if need be. Fits ``open(..., opener=)``."""
    flags |= os.O_CREAT | _BINARY
    try:
        return os.open(path, flags, PRIVATE_FILE)
    except FileNotFoundError:
        make_folders(os.path.dirname(path))
        return os.open(path, flags, PRIVATE_FILE)


class OwnedDescriptor:
    """A descriptor that we keep open. The program may close it, and use its number again."""

    def __init__(self, number: int) -> None:
        self._number = number
        self._identity: os.stat_result | None = os.fstat(number)

    @property
    def is_ours(self) -> bool:
        """Whether the number still stands for the file that we opened."""
        identity = self._identity  # Another thread may close it meanwhile.
        try:
            if identity and not os.path.samestat(os.fstat(self._number), identity):
                self._identity = None
        except OSError:
            self._identity = None
        return self._identity is not None

    def number_if_unchanged(self, size: int) -> int | None:
        """Return the number for one use, if the file is ours, still has a name, and this size."""
        try:
            status = os.fstat(self._number)
        except OSError:
            return None
        if status.st_size == size and status.st_nlink > 0 and self.is_same_file(status):
            return self._number
        return None

    def is_same_file(self, status: os.stat_result) -> bool:
        return self._identity is not None and os.path.samestat(status, self._identity)

    def fileno(self) -> int:
        """Return the number for one use, or raise `OSError`."""
        if not self.is_ours:
            raise OSError(errno.EBADF, "the program has closed our descriptor")
        return self._number

    def close(self) -> None:
        if self.is_ours:
            self._identity = None
            os.close(self._number)


def open_to_keep(path: str, flags: int) -> OwnedDescriptor:
    """Open a private file, but not in the place of a standard stream that the program closed."""
    numbers = [open_private(path, flags)]
    try:
        while numbers[-1] <= 2:  # `dup` gives the lowest number that is free.
            numbers.append(os.dup(numbers[-1]))
        return OwnedDescriptor(numbers.pop())
    finally:
        for number in numbers:
            os.close(number)


class RealFiles(ProcessWide):
    """Keeps our work out of pyfakefs, unless logging was set up inside it and means its paths."""

    def __init__(self) -> None:
        self._wants_real_files = type(sys.modules["os"]) is ModuleType

    def ensure(self) -> None:
        """Give our modules the real `os` back if pyfakefs is active; see `faked_files.step_out`.

        Call this before work on files, and after an import that leads to such work.
        """
        if type(sys.modules["os"]) is not ModuleType:  # pyfakefs has put its object there.
            from sfa_logging._base.faked_files import step_out

            step_out(at_once=self._wants_real_files)


class SpareDescriptor(ProcessWide):
    """Room for one open file, so that a program which has used up its own is still logged."""

    def __init__(self) -> None:
        self._kept: OwnedDescriptor | None = None

    def reserve(self) -> None:
        """Open a file, only so that `release` has a descriptor to give back."""
        if self._kept or sys.platform == "win32":
            return
        try:
            number = os.open(__file__, os.O_RDONLY)  # a file that the program will not have open
        except OSError:
            return  # The next line brings another chance.
        self._kept = OwnedDescriptor(number)
        if number <= 2:  # a standard stream that is closed, and must stay so
            self._kept.close()

    def release(self) -> bool:
        """Free the spare descriptor. Return False if there was none."""
        kept = self._kept
        if kept is None:
            return False
        self._kept = None
        kept.close()
        return True


def with_spare_descriptor(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Have a function that opens a file, or imports one, try again if no descriptor was left."""

    @wraps(function)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        try:
            return function(*args, **kwargs)
        except OSError as error:
            if error.errno != errno.EMFILE or not SpareDescriptor.get().release():
                raise
        try:
            return function(*args, **kwargs)
        finally:
            SpareDescriptor.get().reserve()

    return call


def write_all(descriptor: int, data: bytes) -> None:
    """Write in one call. The rest of a short write is retried, which shows its cause."""
    written = os.write(descriptor, data)
    while written < len(data):
        written += os.write(descriptor, data[written:])


def stream_behind(path: str) -> int | None:
    """Return the descriptor that a path like /dev/stderr, or a link to one, stands for.

    Opening such a path again fails for a socket, and for a redirected stream it would lead us to
    rotate the user's own file.
    """
    for _ in range(_MOST_LINKS):
        folder, name = os.path.split(path)
        if folder in ("/dev/fd", "/proc/self/fd") and name.isdigit():
            return int(name)
        if path in _STANDARD_STREAMS or not os.path.islink(path):
            break
        path = os.path.normpath(os.path.join(folder, os.readlink(path)))
    return _STANDARD_STREAMS.get(path)


def regular_file_behind(path: str) -> str | None:
    """Return the real path of a file, which need not exist yet; None for a pipe or device."""
    if stream_behind(path) is not None:
        return None
    real_path = os.path.realpath(path)
    try:
        mode = os.stat(real_path).st_mode
    except OSError:
        return real_path
    if stat.S_ISREG(mode):
        return real_path
    return None


def claim_folder(parent: str, name: str) -> str:
    """Create a folder that nobody else has, adding ``-2``, ``-3``... if the name is taken."""
    path = os.path.join(parent, name)
    attempt = 1
    while True:
        make_folders(parent)
        try:
            os.mkdir(path, PRIVATE_FOLDER)
            return path
        except FileExistsError:
            attempt += 1
            path = os.path.join(parent, f"{name}-{attempt}")


@lru_cache(maxsize=64)
def safe_name(text: str) -> str:
    """Return a single, visible path component that resembles the text. May be empty."""
    name = ""
    for char in text[:_LONGEST_NAME]:
        if char.isascii() and (char.isalnum() or char in "-_."):
            name += char
        else:
            name += "_"
    return name.replace("..", "_").lstrip(".-").rstrip(".")
