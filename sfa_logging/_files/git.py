"""Running git so that it takes no lock, runs no hook and fetches nothing."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection, Iterable, Iterator

# Imported by name, so that a program's tests can mock `subprocess.Popen` without catching ours.
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired

from sfa_logging._files.errors import GitError

_OPTIONS = (
    "core.fsmonitor=false",
    f"core.hooksPath={os.devnull}",
    "protocol.allow=never",
    # Git LFS writes to the repository whenever git reads one of its files.
    "filter.lfs.process=",
    "filter.lfs.clean=",
    "filter.lfs.required=false",
)
# Others, such as the GIT_DIR of a hook that started the agent, would lead to another repository.
_KEPT_VARIABLES = ("GIT_CONFIG_", "GIT_EXEC_PATH")
_OBJECTS_AT_ONCE = 200


class GitProcess:
    """A git command that has been started, so that several can run side by side."""

    def __init__(self, folder: str, *arguments: str, stdin: bytes | None = None) -> None:
        self._name = arguments[0]
        self._stdin = stdin
        command = ["git", "-C", folder]
        for option in _OPTIONS:
            command += ["-c", option]
        command += arguments
        if sys.platform == "win32":
            import tempfile

            # Windows serves a second pipe with a thread, and none can be started at exit.
            with tempfile.TemporaryFile() as file:
                file.write(stdin or b"")
                file.seek(0)
                self._stdin = None
                self._process = _start(command, file.fileno(), DEVNULL)
        else:
            self._process = _start(command, PIPE, PIPE)

    def output(self, timeout: float | None = None, *, statuses: Collection[int] = (0,)) -> bytes:
        """Wait for the command, and return its stdout. Raises `GitError` for another status."""
        if sys.platform == "win32":
            timeout = None  # It would need a thread.
        try:
            stdout, stderr = self._process.communicate(self._stdin, timeout)
        except TimeoutExpired:
            raise GitError(f"git {self._name} took too long") from None
        finally:
            self.stop()
        if self._process.returncode not in statuses:
            lines = os.fsdecode(stderr or b"").strip().splitlines()
            cause = f"exit status {self._process.returncode}"
            if lines:
                cause = lines[0]
            raise GitError(f"git {self._name} failed: {cause}")
        return stdout

    def stop(self) -> None:
        """End the command if it is still running, and close its pipes."""
        with self._process:
            self._process.kill()


def _start(command: list[str], stdin: int, stderr: int) -> Popen[bytes]:
    try:
        return Popen(
            command,
            stdin=stdin,
            stdout=PIPE,
            stderr=stderr,
            env=_environment(),
            start_new_session=True,  # Ctrl-C is meant for the program.
        )
    except FileNotFoundError:
        raise GitError("git is not installed") from None


def _environment() -> dict[str, str]:
    variables = {}
    for name, value in os.environ.items():
        if not name.startswith("GIT_") or name.startswith(_KEPT_VARIABLES):
            variables[name] = value
    variables["GIT_OPTIONAL_LOCKS"] = "0"  # Otherwise `git status` writes the index.
    variables["GIT_NO_LAZY_FETCH"] = "1"
    variables["GIT_NO_REPLACE_OBJECTS"] = "1"
    return variables


def run_git(
    folder: str, *arguments: str, stdin: bytes | None = None, timeout: float | None = None
) -> bytes:
    """Run git in a folder, and return its stdout. Raises `GitError`."""
    return GitProcess(folder, *arguments, stdin=stdin).output(timeout)


def split_records(output: bytes) -> list[str]:
    """Split what git prints under ``-z``."""
    return os.fsdecode(output).split("\0")[:-1]


def as_lines(words: Iterable[str]) -> bytes:
    return "".join(word + "\n" for word in words).encode()


def object_sizes(folder: str, ids: Iterable[str], timeout: float | None = None) -> dict[str, int]:
    """Return the size of each of these objects that the repository has."""
    output = run_git(folder, "cat-file", "--batch-check", stdin=as_lines(ids), timeout=timeout)
    sizes = {}
    for line in output.decode().splitlines():
        fields = line.split()
        if len(fields) == 3:
            sizes[fields[0]] = int(fields[2])
    return sizes


def read_objects(
    folder: str, ids: Iterable[str], timeout: float | None = None
) -> Iterator[tuple[str, str, bytes]]:
    """Yield the id, kind and contents of each of these objects that the repository has."""
    wanted = list(ids)
    for start in range(0, len(wanted), _OBJECTS_AT_ONCE):
        request = as_lines(wanted[start : start + _OBJECTS_AT_ONCE])
        output = run_git(folder, "cat-file", "--batch", stdin=request, timeout=timeout)
        position = 0
        while position < len(output):
            line_end = output.index(b"\n", position)
            fields = output[position:line_end].decode().split()
            position = line_end + 1
            if len(fields) == 3:
                end = position + int(fields[2])
                yield fields[0], fields[1], output[position:end]
                position = end + 1
