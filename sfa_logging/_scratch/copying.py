"""Copying the files of a listing."""

from __future__ import annotations

import os
import shutil
import stat
import sys
from contextlib import suppress

from sfa_logging._scratch.listing import FolderListing

_CHUNK_BYTES = 2**30


def copy_listed(listing: FolderListing, destination: str) -> None:
    """Copy with permissions and times. The copy shares nothing with the original.

    A file that has gone since it was listed, or that the user cannot read, is left out.
    """
    source_prefix = os.path.join(listing.root, "")
    prefix = os.path.join(destination, "")
    os.makedirs(destination, exist_ok=True)
    for path in listing.folders:
        with suppress(FileExistsError):
            os.mkdir(prefix + path)
    for path, status in listing.files.items():
        with suppress(FileNotFoundError, PermissionError):
            _copy_file(source_prefix + path, prefix + path, status)
    for path in listing.links:
        with suppress(FileNotFoundError):
            os.symlink(os.readlink(source_prefix + path), prefix + path)
    # Last, since a folder may be read-only, and filling it changes its time.
    for path, status in reversed(listing.folders.items()):
        os.utime(prefix + path, ns=(status.st_atime_ns, status.st_mtime_ns))
        os.chmod(prefix + path, stat.S_IMODE(status.st_mode))


def _copy_file(source: str, destination: str, status: os.stat_result) -> None:
    if not _copy_in_the_kernel(source, destination, status):
        shutil.copy2(source, destination)


def _copy_in_the_kernel(source: str, destination: str, status: os.stat_result) -> bool:
    """Copy in a way that shares blocks on Btrfs and XFS. Return False if that fails."""
    if sys.platform != "linux":
        return False
    reader = os.open(source, os.O_RDONLY)
    try:
        writer = os.open(destination, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        try:
            _transfer(reader, writer, status.st_size)
            os.fchmod(writer, stat.S_IMODE(status.st_mode))
            os.utime(writer, ns=(status.st_atime_ns, status.st_mtime_ns))
        except (OSError, AttributeError):  # For example, the two are on different file systems.
            return False
        finally:
            os.close(writer)
    finally:
        os.close(reader)
    return True


def _transfer(reader: int, writer: int, size: int) -> None:
    if sys.platform != "linux":
        raise OSError("only Linux can do this")
    while size > 0:
        count = os.copy_file_range(reader, writer, min(size, _CHUNK_BYTES))
        if count == 0:
            raise OSError("the file is shorter than it was, or cannot be copied this way")
        size -= count
