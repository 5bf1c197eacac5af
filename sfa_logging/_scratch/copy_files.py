"""Copying plain files with their permissions and times, into folders that exist.

As a script, ``python -I -S copy_files.py`` reads the arguments of `copy_files` from its standard
input, in `marshal` format. It imports nothing of ours, to start quickly.
"""

import marshal
import os
import sys

EXIT_SOURCE_CHANGED = 3
_CHUNK_BYTES = 2**30


def copy_files(source: str, destination: str, change_times: dict[str, int]) -> bool:
    """Copy the files whose paths are the keys. Return whether all still had that `st_ctime_ns`.

    A file that has gone, or that the user cannot read, is left out.
    """
    source_prefix = os.path.join(source, "")
    prefix = os.path.join(destination, "")
    is_unchanged = True
    for path, change_time in change_times.items():
        try:
            status = _copy_file(source_prefix + path, prefix + path)
        except FileNotFoundError:
            is_unchanged = False
        except PermissionError:
            continue
        else:
            if status.st_ctime_ns != change_time:
                is_unchanged = False
    return is_unchanged


def _copy_file(source: str, destination: str) -> os.stat_result:
    """Copy a file, and return the status of the source."""
    status = _copy_in_the_kernel(source, destination)
    if status is None:
        import shutil  # It takes longer to import than Python takes to start.

        shutil.copy2(source, destination)
        status = os.stat(source)
    return status


def _copy_in_the_kernel(source: str, destination: str) -> os.stat_result | None:
    """Copy in a way that shares blocks on Btrfs and XFS. Return None if that fails."""
    if sys.platform != "linux":
        return None
    reader = os.open(source, os.O_RDONLY)
    try:
        status = os.fstat(reader)
        writer = os.open(destination, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        try:
            _transfer(reader, writer, status.st_size)
            os.fchmod(writer, status.st_mode & 0o7777)
            os.utime(writer, ns=(status.st_atime_ns, status.st_mtime_ns))
        except (OSError, AttributeError):  # For example, the two are on different file systems.
            return None
        finally:
            os.close(writer)
    finally:
        os.close(reader)
    return status


def _transfer(reader: int, writer: int, size: int) -> None:
    if sys.platform != "linux":
        raise OSError("only Linux can do this")
    while size > 0:
        count = os.copy_file_range(reader, writer, min(size, _CHUNK_BYTES))
        if count == 0:
            raise OSError("the file is shorter than it was, or cannot be copied this way")
        size -= count


if __name__ == "__main__" and not copy_files(*marshal.loads(sys.stdin.buffer.read())):
    sys.exit(EXIT_SOURCE_CHANGED)
