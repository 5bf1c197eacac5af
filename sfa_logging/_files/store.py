"""The private store beside the journals: contents by their id, and a manifest for each run.

An object is a file in the format of git's loose objects, so one id names the same contents here
and in the user's repository. `docs/files.rst` describes the folder.
"""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from sfa_logging._base import locks
from sfa_logging._base.documents import replacing
from sfa_logging._base.files import open_private
from sfa_logging._files import limits
from sfa_logging._files.entries import object_header, object_id
from sfa_logging._files.errors import DamagedStoreError

_COMPRESSION_LEVEL = 3
_MARKER_LOCK_SECONDS = 10  # Pruning holds a marker's lock for a moment, to test it.
_LARGEST_OBJECT = limits.MOST_BYTES_PER_LOOK + 100


class FileStore:
    """The store of one folder of journals. Any number of processes may use it at once."""

    def __init__(self, journal_folder: str) -> None:
        self.path = os.path.join(journal_folder, "files")
        self.objects_folder = os.path.join(self.path, "objects")
        self.manifests_folder = os.path.join(self.path, "runs")
        self.markers_folder = os.path.join(self.path, "writing")
        self._secret_list = os.path.join(self.path, "secret-ids")

    def manifest_path(self, run_id: str) -> str:
        return os.path.join(self.manifests_folder, run_id + ".jsonl")

    def bundle_path(self, run_id: str) -> str:
        return os.path.join(self.manifests_folder, run_id + ".bundle")

    def object_path(self, content_id: str) -> str:
        return os.path.join(self.objects_folder, content_id)

    def create(self) -> None:
        """Make the folder, and keep it out of a repository that it may lie in."""
        ignore_file = os.path.join(self.path, ".gitignore")
        if not os.path.exists(ignore_file):
            append_to(ignore_file, b"*\n")

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Keep pruning from the objects that the block stores, until a manifest names them.

        The block has a marker in the store, whose lock shows that its process is alive.
        """
        marker = os.path.join(self.markers_folder, os.urandom(8).hex())
        append_to(marker, b"")
        try:
            with ExitStack() as held:
                with suppress(OSError):  # Where locks do not work, every marker counts as alive.
                    held.enter_context(locks.holding(marker, _MARKER_LOCK_SECONDS))
                yield
        finally:
            with suppress(OSError):
                os.unlink(marker)

    def put(self, content_id: str, data: bytes, kind: str = "blob") -> None:
        """Store an object unless it is there already. Call this inside `writing`."""
        path = self.object_path(content_id)
        try:
            os.utime(path)  # This tells pruning that the object is needed again.
            self.read(content_id)
        except (FileNotFoundError, DamagedStoreError):
            with replacing(path, "wb") as file:
                file.write(zlib.compress(object_header(kind, data) + data, _COMPRESSION_LEVEL))

    def read(self, content_id: str) -> tuple[str, bytes]:
        """Return an object's kind and contents. Raises `FileNotFoundError` if it is absent."""
        path = self.object_path(content_id)
        with open(path, "rb") as file:
            compressed = file.read(_LARGEST_OBJECT * 2)
        try:
            stored = zlib.decompressobj().decompress(compressed, _LARGEST_OBJECT)
        except zlib.error:
            stored = b""
        header, _, data = stored.partition(b"\0")
        kind = header.partition(b" ")[0].decode("ascii", "replace")
        if object_id(data, len(content_id), kind) != content_id:
            raise DamagedStoreError(f"the file store is damaged: {path} has been altered")
        return kind, data

    def withdraw_secret(self, content_id: str) -> None:
        """Delete contents that turned out to hold a secret, for every run that has them."""
        with suppress(FileNotFoundError):
            os.unlink(self.object_path(content_id))
        append_to(self._secret_list, content_id.encode() + b"\n")

    def secret_ids(self) -> set[str]:
        """Return the ids of the contents that were withdrawn."""
        try:
            with open(self._secret_list, encoding="ascii", errors="replace") as file:
                return set(file.read().split())
        except (FileNotFoundError, NotADirectoryError):
            return set()


def append_to(path: str, data: bytes) -> None:
    """Add to a private file, which is created if need be."""
    with open(path, "ab", opener=open_private) as file:
        file.write(data)
