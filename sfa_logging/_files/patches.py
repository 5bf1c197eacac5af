"""A file's change as a diff: for people to read, and for `git apply`. Everything is masked."""

from __future__ import annotations

import base64
import os
import string
import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property

from sfa_logging._base.printable import is_binary_data
from sfa_logging._files.entries import FileEntry, Omission, object_id
from sfa_logging._files.line_diff import unified_hunks
from sfa_logging._files.masking import masked_contents
from sfa_logging._files.privacy import is_credential_path
from sfa_logging._files.reading import FileChange, RunFiles
from sfa_logging._masking.text import mask_certain

_CHANGES_AT_ONCE = 50
_BYTES_PER_BINARY_LINE = 52
_BINARY_LINE_LENGTHS = string.ascii_uppercase + string.ascii_lowercase


class FileDiff:
    """One change with its masked contents. `gap` says why there are none, if there are none."""

    def __init__(self, files: RunFiles, change: FileChange, contents: dict[str, bytes]) -> None:
        self._manifest = files.manifest
        self.change = change
        self.path = mask_certain(change.path)
        self.gap: str | None = None
        self.is_masked = False
        self._old = self._masked_side(change.before, contents)
        self._new = self._masked_side(change.after, contents)

    def _masked_side(self, entry: FileEntry | None, contents: dict[str, bytes]) -> bytes:
        """Return the masked contents before or after the change, and set `gap` or `is_masked`."""
        if entry is None:
            return b""
        omission = entry.omission
        if is_credential_path(self.change.path):  # Git may have it, although we do not.
            omission = Omission.CREDENTIAL
        if entry.content_id in self._manifest.unshown_ids:
            omission = Omission.SECRET
        if omission:
            self.gap = f"not stored: {omission.explanation}"
            return b""
        if entry.content_id not in contents:
            self.gap = "its contents are missing from the store and the repository"
            return b""
        data = contents[entry.content_id]
        masked = masked_contents(self.change.path, data)
        if masked is None:
            self.gap = "not shown: it is binary, and holds a secret"
            return b""
        self.is_masked = self.is_masked or entry.is_masked or masked != data
        return masked

    @property
    def is_binary(self) -> bool:
        return is_binary_data(self._old) or is_binary_data(self._new)

    @cached_property
    def _hunks(self) -> list[bytes]:
        if self.gap or self.is_binary:
            return []
        return unified_hunks(self._old, self._new)

    @property
    def added_lines(self) -> int:
        return sum(line.startswith(b"+") for line in self._hunks)

    @property
    def removed_lines(self) -> int:
        return sum(line.startswith(b"-") for line in self._hunks)

    @property
    def text(self) -> str:
        """The hunks of a unified diff; empty if `summary` says all. It may hold any character."""
        return b"".join(self._hunks).decode("utf-8", "replace")

    @property
    def summary(self) -> str:
        """A few words, such as ``+3 -1`` or ``binary``."""
        if self.gap:
            return self.gap
        if self._hunks:
            return f"+{self.added_lines} -{self.removed_lines}"
        if self._old != self._new:
            return "binary"
        before = self.change.before
        after = self.change.after
        if not (before and after):
            return "empty"
        if before.mode != after.mode:
            return f"mode {before.mode:o} to {after.mode:o}"
        return "only a secret differs"

    def patch(self) -> bytes:
        """Return the change as git prints it; nothing if git cannot express it."""
        before = self.change.before
        after = self.change.after
        if self.gap:
            return b""
        path = self._manifest.start.subfolder + self.path  # Git counts from the work tree's root.
        if before and after and before.is_link != after.is_link:
            removal = _patch(path, before, self._old, after=None, new=b"")
            return removal + _patch(path, before=None, old=b"", after=after, new=self._new)
        return _patch(path, before, self._old, after, self._new)


def diffs_of(files: RunFiles, changes: Sequence[FileChange]) -> Iterator[FileDiff]:
    """Yield the diff of each change, in order. Missing contents raise nothing."""
    for start in range(0, len(changes), _CHANGES_AT_ONCE):
        batch = changes[start : start + _CHANGES_AT_ONCE]
        ids = []
        for change in batch:
            ids += [side.content_id for side in (change.before, change.after) if side]
        contents = dict(files.contents.available(filter(None, ids)))
        for change in batch:
            yield FileDiff(files, change, contents)


def _patch(
    path: str, before: FileEntry | None, old: bytes, after: FileEntry | None, new: bytes
) -> bytes:
    """Return git's patch for one file. An entry that is None stands for an absent file."""
    old_name = _quoted("a/" + path)
    new_name = _quoted("b/" + path)
    header = f"diff --git {old_name} {new_name}\n"
    mode_lines = _mode_lines(before, after)
    header += mode_lines
    if old == new and not mode_lines:
        return b""
    if old == new:
        return header.encode()
    if is_binary_data(old) or is_binary_data(new):
        header += _index_line(before, old, after, new)
        return header.encode() + _binary_patch(new)
    if before is None:
        old_name = "/dev/null"
    if after is None:
        new_name = "/dev/null"
    header += f"--- {old_name}\n+++ {new_name}\n"
    return header.encode() + b"".join(unified_hunks(old, new))


def _mode_lines(before: FileEntry | None, after: FileEntry | None) -> str:
    if before and after:
        if before.git_mode == after.git_mode:
            return ""
        return f"old mode {before.git_mode:o}\nnew mode {after.git_mode:o}\n"
    if after:
        return f"new file mode {after.git_mode:o}\n"
    assert before
    return f"deleted file mode {before.git_mode:o}\n"


def _index_line(before: FileEntry | None, old: bytes, after: FileEntry | None, new: bytes) -> str:
    """Return the `index` line of a patch, with the ids of the old and new contents.

    Git applies a binary patch only to the very contents that this line names.
    """
    entry = before or after
    assert entry
    assert entry.content_id
    length = len(entry.content_id)
    old_id = object_id(old, length) if before else "0" * length
    new_id = object_id(new, length) if after else "0" * length
    return f"index {old_id}..{new_id}\n"


def _binary_patch(data: bytes) -> bytes:
    compressed = zlib.compress(data)
    lines = [f"GIT binary patch\nliteral {len(data)}\n".encode()]
    for start in range(0, len(compressed), _BYTES_PER_BINARY_LINE):
        chunk = compressed[start : start + _BYTES_PER_BINARY_LINE]
        length_mark = _BINARY_LINE_LENGTHS[len(chunk) - 1].encode()
        lines.append(length_mark + base64.b85encode(chunk, pad=True) + b"\n")
    return b"".join(lines) + b"\n"


def _quoted(name: str) -> str:
    """Write a name as git does when it has a space, a quote or a byte that is not plain ASCII."""
    spelled = []
    for byte in os.fsencode(name):
        if byte in b'"\\':
            spelled.append("\\" + chr(byte))
        elif 0x20 <= byte < 0x7F:
            spelled.append(chr(byte))
        else:
            spelled.append(f"\\{byte:03o}")
    text = "".join(spelled)
    if text == name and " " not in name:
        return name
    return f'"{text}"'
