"""Masking bytes that arrive in pieces, where a secret may be split between two of them."""

from __future__ import annotations

import codecs
from collections.abc import Callable
from io import BufferedIOBase

from sfa_logging._masking.labels import REACH
from sfa_logging._masking.rules import unfinished_table
from sfa_logging._masking.shapes import LONGEST_KEY
from sfa_logging._masking.text import HINTS, has_hint, known_patterns, known_secrets, mask

CHUNK = 256 * 1024
LONGEST_SECRET = LONGEST_KEY
_CONTEXT = REACH + 100  # with the margin before a label
_LONGEST_HELD_LINE = 8 * LONGEST_SECRET


def masking_rules() -> tuple[dict[str, str], list[str]]:
    """Return the secrets and patterns known now, to be compared with those known later."""
    return known_secrets(), known_patterns()


class StreamMask:
    """Holds back the unfinished line, and lines that may begin a secret of several lines.

    The lines before are remembered, since a label may stand a few lines above its value.
    Bytes that are not UTF-8 pass through unchanged.
    """

    def __init__(self, treat: Callable[[str], str] = mask) -> None:
        self.has_masked = False
        self._treat = treat
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._held = ""  # not passed on yet
        self._before = ""  # the end of what was passed on

    def feed(self, data: bytes) -> bytes:
        """Take the next piece, and return as much masked text as is safe to pass on."""
        text = self._held + self._decoder.decode(data)
        cut = _before_open_secret(text, self._line_end(text))
        self._held = text[cut:]
        return self._masked(text[:cut])

    def finish(self) -> bytes:
        """Return the rest, masked."""
        text = self._held + self._decoder.decode(b"", final=True)
        self._held = ""
        return self._masked(text)

    def copy(self, source: BufferedIOBase, write: Callable[[bytes], object], size: int) -> None:
        """Pass on `size` bytes at most, so that a file which keeps growing ends too."""
        while size > 0:
            data = source.read(min(size, CHUNK))
            if not data:
                break
            size -= len(data)
            write(self.feed(data))
        write(self.finish())

    def _masked(self, text: str) -> bytes:
        if not text:
            return b""
        masked = self._masked_in_context(text)
        self.has_masked = self.has_masked or masked != text
        return masked.encode("utf-8", "surrogateescape")

    def _masked_in_context(self, text: str) -> str:
        """Mask a piece together with the text before it, and remember its end for the next one."""
        before = self._before
        self._before = _context_after(before + text)
        if has_hint(before) or before.endswith("\\\n"):  # a label, or a command that goes on
            start = self._treat(before)
            whole = self._treat(before + text)
            if whole.startswith(start):
                return whole[len(start) :]
        return self._treat(text)

    def _line_end(self, text: str) -> int:
        """Return where the last whole line ends, or where to cut a line too long to hold."""
        end = max(text.rfind("\n"), text.rfind("\r")) + 1
        if len(text) - end <= _LONGEST_HELD_LINE:
            return end
        last = len(text) - LONGEST_SECRET
        for cut in range(last, last - 2 * LONGEST_SECRET, -997):
            if self._splits_no_secret(text, cut):
                return cut
        return last

    def _splits_no_secret(self, text: str, cut: int) -> bool:
        """Tell whether the two sides of a cut are masked the same apart as together."""
        before = text[cut - LONGEST_SECRET : cut]
        after = text[cut : cut + LONGEST_SECRET]
        return self._treat(before) + self._treat(after) == self._treat(before + after)


def _context_after(text: str) -> str:
    """Return what of this text the next piece needs: its end, and an unfinished table's header."""
    tail_start = len(text) - _CONTEXT
    if tail_start <= 0:
        return text
    header = unfinished_table(text, HINTS)
    if not header or header[0] >= tail_start:
        return text[tail_start:]
    header_start, header_end = header
    last_rows = text.rfind("\n", header_end, max(tail_start, header_end + 1))
    return text[header_start:header_end] + text[last_rows:]


def _before_open_secret(text: str, cut: int) -> int:
    """Move a cut back to the start of a private key or known secret that runs across it."""
    key = text.rfind("-----BEGIN ", max(0, cut - LONGEST_SECRET), cut)
    if key >= 0 and text.find("-----END ", key, cut) < 0:
        cut = key
    for secret in known_secrets():
        if "\n" in secret or "\r" in secret:
            start = text.find(secret[0], max(0, cut - len(secret) + 1), cut)
            while start >= 0 and not secret.startswith(text[start : start + len(secret)]):
                start = text.find(secret[0], start + 1, cut)
            if start >= 0:
                cut = start
    return cut
