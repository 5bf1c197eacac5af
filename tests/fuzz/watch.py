"""What counts as a fault: a traceback, an unclear error, a warning, or a write to another place."""

import io
import os
import shutil
import sys
import tempfile
import traceback
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from sfa_logging._base import runtime
from sfa_logging._base.errors import CommandError, NotFoundError
from sfa_logging._cli import main as cli
from sfa_logging._journal.file import JournalError
from sfa_logging._journal.labels import LabelsError
from tests.support.otlp_receiver import Receiver
from tests.support.projects import git

CLEAR_ERRORS = (CommandError, NotFoundError, JournalError, LabelsError, OSError)
# The audit events that change a file, each with the positions of its path and its `dir_fd`.
WRITES = {
    "os.chmod": (0, 2),
    "os.link": (1, 3),
    "os.mkdir": (0, 2),
    "os.remove": (0, 1),
    "os.rename": (1, 3),
    "os.rmdir": (0, 1),
    "os.symlink": (1, 2),
}


class Target(NamedTuple):
    """`seeds` returns some inputs. `run` takes one, and an empty folder that it may write in.

    It tells whether the input was accepted, as most seeds must be.
    """

    seeds: Callable
    run: Callable


class StrayError(BaseException):
    """Stops a write or a connection before it happens. No handler of the package catches it."""


class FaultWatch:
    """Runs a target's inputs in a scratch home, and saves the first input for each fault."""

    def __init__(self, target, root, results):
        self.places = set()  # where faults were raised
        self._target = target
        self._results = results
        self._folder = root.resolve() / "input"
        self._writable = (self._folder, root.resolve() / "home/.cache")
        self._is_guarding = False
        self._errors = []
        set_up_process(root.resolve(), self._folder)
        sys.addaudithook(self._guard)
        runtime.show_traceback = self._errors.append  # It is told of each swallowed error.
        cli.show_traceback = self._take_reported_error

    def run(self, data):
        """Run one input, and tell whether it was accepted."""
        is_accepted = False
        shutil.rmtree(self._folder, ignore_errors=True)
        (self._folder / "tmp").mkdir(parents=True)
        self._errors.clear()
        streams = {name: io.TextIOWrapper(io.BytesIO(), "utf-8") for name in ("stdout", "stderr")}
        streams["stderr"].reconfigure(errors="backslashreplace")
        self._is_guarding = True
        try:
            with mock.patch.multiple(sys, **streams):
                is_accepted = self._target.run(data, self._folder)
        except (Exception, StrayError) as error:
            self._errors.append(error)
        finally:
            self._is_guarding = False
        for error in self._errors:
            self._save(data, error)
        return is_accepted

    def _take_reported_error(self, error):
        if not isinstance(error, CLEAR_ERRORS):
            self._errors.append(error)

    def _save(self, data, error):
        frames = traceback.extract_tb(error.__traceback__)
        ours = [frame for frame in frames if "sfa_logging" in frame.filename] or frames
        place = f"{type(error).__name__}-{Path(ours[-1].filename).stem}-{ours[-1].lineno}"
        if place in self.places:
            return
        self.places.add(place)
        self._results.mkdir(parents=True, exist_ok=True)
        (self._results / f"fault-{place}").write_bytes(data)
        print(f"Fault {place}:", file=sys.stderr)
        traceback.print_exception(error, limit=-6, chain=False)

    def _guard(self, event, arguments):
        if not self._is_guarding:
            return
        if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
            self._check_write(arguments[0], follows_link=True)
        elif event in WRITES:
            path, folder_descriptor = (arguments[position] for position in WRITES[event])
            if folder_descriptor == -1:  # Otherwise it is `rmtree`, below a folder that it opened.
                self._check_write(path, follows_link=event == "os.chmod")
        elif event in ("socket.connect", "socket.getaddrinfo") and "127.0.0.1" not in str(
            arguments
        ):
            raise StrayError(f"it reaches for {arguments}")

    def _check_write(self, path, follows_link):
        if isinstance(path, int) or path == os.devnull:
            return
        parent, name = os.path.split(os.fsdecode(path))
        real_path = os.path.join(os.path.realpath(parent), name)
        if follows_link:
            real_path = os.path.realpath(real_path)
        if not any(map(Path(os.path.normpath(real_path)).is_relative_to, self._writable)):
            raise StrayError(f"it writes to {real_path}")


def set_up_process(root, folder):
    """Work in a repository with the commit that the sample of files began at."""
    for name in list(os.environ):
        if name.startswith(("SFA_", "OTEL_", "GIT_", "XDG_")):
            del os.environ[name]
    os.environ.update(
        HOME=str(root / "home"),
        no_proxy="*",
        GIT_AUTHOR_DATE="1800000000 +0000",
        GIT_COMMITTER_DATE="1800000000 +0000",
        OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=Receiver().__enter__().url,
        SFA_LOG_FILE=str(folder / "logs/executions.jsonl"),
    )
    sys.dont_write_bytecode = True
    tempfile.tempdir = str(folder / "tmp")
    (root / "home").mkdir()
    shop = root / "shop"
    shop.mkdir()
    (shop / "price.py").write_text("PRICE = 10\n")
    git(shop, "init", "--quiet", "--object-format=sha1")
    git(shop, "add", "--all")
    git(shop, "commit", "--quiet", "--message", "Start")
    os.chdir(shop)


def pick(choices, data):
    """Choose by the input, so that a saved one takes the same way again."""
    return choices[zlib.crc32(data) % len(choices)]


def run_command(line, **words):
    """Run `sfa-log` in this process, and tell whether it succeeded. Keywords fill in braces."""
    return cli.main([word.format(**words) for word in line.split()]) == 0
