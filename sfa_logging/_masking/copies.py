"""Copying a user's file without its secrets.

Text is masked. A binary file is never changed, since its lengths, offsets and checksums would no
longer fit: it is copied exactly, or left out if it holds a secret.
"""

from __future__ import annotations

import codecs
import gzip
import io
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from typing import IO

from sfa_logging._base.documents import replacing
from sfa_logging._base.settings import MEGABYTE
from sfa_logging._masking.late import LateSecrets
from sfa_logging._masking.streams import CHUNK, StreamMask
from sfa_logging._masking.text import known_secrets, mask, mask_certain

_SAMPLE = 8192
_MOST_UNPACKED = 256 * MEGABYTE
# Text has none of these. It may have a bell, a backspace, a form feed or an escape code.
_CONTROL_BYTES = bytes([*range(0x07), *range(0x0E, 0x1A)])
_BROKEN_ARCHIVE = (OSError, EOFError, ValueError, RuntimeError, zlib.error, zipfile.BadZipFile)


class BinarySecretError(OSError):
    """A file is left out, because only a changed copy could be stored."""

    def __init__(self) -> None:
        super().__init__("it is binary and holds a secret; masking would break it")


def is_binary_format(start: bytes) -> bool:
    """Judge by a file's first bytes whether replacing a word in it could break it."""
    sample = start[:_SAMPLE]
    has_control_byte = sample.translate(None, _CONTROL_BYTES) != sample
    if has_control_byte or start.startswith(b"%PDF-"):
        return True
    # A short pickle, MessagePack or CBOR may have no control byte, but no UTF-8 begins like it.
    try:
        codecs.utf_8_decode(start[:1])
    except UnicodeDecodeError:
        return True
    return False


def copy_without_secrets(source: str, target: str, size: int) -> bool:
    """Copy up to `size` bytes, and tell whether any was masked. Raises `BinarySecretError`."""
    with replacing(target, "wb") as copy, open(source, "rb") as original:
        is_binary = is_binary_format(original.read(_SAMPLE))
        original.seek(0)
        if is_binary:
            if holds_secret(original, size, copy.write):
                raise BinarySecretError
            return False
        masking = StreamMask(mask)
        masking.copy(original, copy.write, size)
        if masking.has_masked and _has_nul(original, size):  # Only its start looked like text.
            raise BinarySecretError
        return masking.has_masked


def holds_secret(file: IO[bytes], size: int, write: Callable[[bytes], object] = len) -> bool:
    """Tell whether a binary file has a secret, and pass the bytes that were searched to `write`.

    The default, `len`, only serves to discard them.

    Known values are also found in UTF-16, and inside a zip or gzip file. A text in UTF-16 is
    searched by all the rules.
    """
    masking = StreamMask(mask_certain)
    values = _ValueSearch()
    for chunk in _chunks(file, size):
        masking.feed(chunk)
        if masking.has_masked or values.finds_one(chunk, encoding="utf-16-le"):
            return True
        write(chunk)
    masking.finish()
    return masking.has_masked or _is_utf16_with_secret(file, size) or _holds_packed_secret(file)


def bytes_hold_secret(content: bytes) -> bool:
    """Tell whether bytes that are not UTF-8 have a secret, as binary data or as text."""
    if not is_binary_format(content):
        text = content.decode("latin-1")
        if mask(text) != text:
            return True
    return holds_secret(io.BytesIO(content), len(content))


def may_hold_late_secret(file: IO[bytes], size: int, late: LateSecrets) -> bool:
    """Tell quickly whether a file may have a secret that was learnt after it was stored.

    The contents of a zip or gzip file are searched too. A no is final; a yes is not.
    """
    tail = b""
    with suppress(*_BROKEN_ARCHIVE):
        for chunk in chain(_chunks(file, size), _unpacked_chunks(file)):
            if late.may_be_in(tail + chunk):
                return True
            tail = chunk[-_SAMPLE:]
    return False


def _is_utf16_with_secret(file: IO[bytes], size: int) -> bool:
    """Search a text that has UTF-16's byte-order mark, as the output of Windows PowerShell does."""
    file.seek(0)
    if file.read(2) not in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return False
    file.seek(0)
    masking = StreamMask(mask)
    for text in codecs.iterdecode(_chunks(file, size), "utf-16", "replace"):
        masking.feed(text.encode())
    masking.finish()
    return masking.has_masked


def _has_nul(file: IO[bytes], size: int) -> bool:
    file.seek(0)
    return any(b"\0" in chunk for chunk in _chunks(file, size))


def _chunks(file: IO[bytes] | gzip.GzipFile, size: int) -> Iterator[bytes]:
    """Yield `size` bytes at most, so that a file which keeps growing ends too."""
    while size > 0:
        chunk = file.read(min(size, CHUNK))
        if not chunk:
            return
        size -= len(chunk)
        yield chunk


def _holds_packed_secret(file: IO[bytes]) -> bool:
    """Tell whether the contents of a zip or gzip file have a known secret."""
    if not known_secrets():
        return False
    values = _ValueSearch()
    with suppress(*_BROKEN_ARCHIVE):
        return any(values.finds_one(chunk, encoding="utf-8") for chunk in _unpacked_chunks(file))
    return False


def _unpacked_chunks(file: IO[bytes]) -> Iterator[bytes]:
    """Yield the contents of a gzip or zip file, such as a spreadsheet; nothing for another."""
    file.seek(0)
    magic = file.read(2)
    file.seek(0)
    if magic == b"\x1f\x8b":
        with gzip.GzipFile(fileobj=file, mode="rb") as content:
            yield from _chunks(content, _MOST_UNPACKED)
    elif magic == b"PK":
        with zipfile.ZipFile(file) as archive:
            room = _MOST_UNPACKED
            for entry in archive.infolist():
                with archive.open(entry) as member:
                    yield from _chunks(member, room)
                room -= entry.file_size


class _ValueSearch:
    """Looks for the known secrets in consecutive chunks, also where one is split between two."""

    def __init__(self) -> None:
        # An everyday word, such as `postgres`, is a secret only under a label.
        self._secrets = [secret for secret in known_secrets() if mask_certain(secret) != secret]
        self._overlap = 4 * max(map(len, self._secrets), default=1)
        self._tail = b""

    def finds_one(self, chunk: bytes, *, encoding: str) -> bool:
        data = self._tail + chunk
        self._tail = data[-self._overlap :]
        for secret in self._secrets:
            # Without its last zero, UTF-16 is found in either byte order.
            if secret.encode(encoding, "replace").rstrip(b"\0") in data:
                return True
        return False
