"""Copying what a listing names, at once or in the background."""

from __future__ import annotations

import marshal
import os
import stat
import sys
import tempfile
from contextlib import suppress
from subprocess import DEVNULL, Popen  # By name, since a program's tests may mock them.

from sfa_logging._scratch import clear_away, copy_files
from sfa_logging._scratch.listing import FolderListing

FEWEST_FILES_FOR_A_SUBPROCESS = 500  # Fewer are copied in the time that it takes to start one.


class ListingCopy:
    """A copy with permissions and times, which shares nothing with the original.

    Its folders are there at once, and its files and links after `finish`. A file that has gone
    since it was listed, or that the user cannot read, is left out.
    """

    def __init__(self, listing: FolderListing, destination: str) -> None:
        self._listing = listing
        self._destination = destination
        self._change_times = {path: status.st_ctime_ns for path, status in listing.files.items()}
        self._process: Popen[bytes] | None = None
        os.makedirs(destination, exist_ok=True)
        for path in listing.folders:
            with suppress(FileExistsError):
                os.mkdir(os.path.join(destination, path))

    def start_in_background(self, scratch_root: str) -> None:
        """Have a subprocess copy the files, if they are many. A thread would wait for the GIL."""
        if len(self._change_times) < FEWEST_FILES_FOR_A_SUBPROCESS:
            return
        utf8_mode = f"utf8={sys.flags.utf8_mode}"  # It must encode file names as we do.
        command = [sys.executable, "-I", "-S", "-X", utf8_mode, copy_files.__file__]
        # By this variable it is ended before the folder is cleared away, if we are killed.
        variables = {**os.environ, clear_away.PROGRAM_VARIABLE: scratch_root}
        with suppress(OSError), tempfile.TemporaryFile(dir=scratch_root) as job:
            job.write(marshal.dumps((self._listing.root, self._destination, self._change_times)))
            job.seek(0)
            self._process = Popen(command, stdin=job, stdout=DEVNULL, stderr=DEVNULL, env=variables)

    def finish(self) -> bool:
        """Complete the copy. Return whether each file was still as the listing has it."""
        is_unchanged = self._finish_files()
        # After the files, so that none is written through a link whose name differs only in case.
        for path in self._listing.links:
            with suppress(FileNotFoundError):
                target = os.readlink(os.path.join(self._listing.root, path))
                os.symlink(target, os.path.join(self._destination, path))
        # Last, since a folder may be read-only, and filling it changes its time.
        for path, status in reversed(self._listing.folders.items()):
            folder = os.path.join(self._destination, path)
            os.utime(folder, ns=(status.st_atime_ns, status.st_mtime_ns))
            os.chmod(folder, stat.S_IMODE(status.st_mode))
        return is_unchanged

    def _finish_files(self) -> bool:
        if self._process:
            exit_status = self._process.wait()
            if exit_status in (0, copy_files.EXIT_SOURCE_CHANGED):
                return exit_status == 0
        # If the subprocess has failed, this raises the cause, such as a full disk.
        return copy_files.copy_files(self._listing.root, self._destination, self._change_times)

    def cancel(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()


def copy_listed(listing: FolderListing, destination: str) -> None:
    ListingCopy(listing, destination).finish()
