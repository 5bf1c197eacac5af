"""Turning one line of the log into an entry, and counting the lines that are none."""

from __future__ import annotations

import json
import os

from sfa_logging._base.settings import MEGABYTE
from sfa_logging._log.entry import Entry

LONGEST_LINE = MEGABYTE
DEEPEST_NESTING = 500
TOO_LONG = f"it is longer than {LONGEST_LINE // MEGABYTE} MB"
_TOO_DEEP = f"it nests more than {DEEPEST_NESTING} levels deep"
_SHORTEST_TOO_DEEP = 2 * DEEPEST_NESTING
_MARK = int.from_bytes(os.urandom(7), "big")
_JOINT = b"\n,%d," % _MARK


def _finite(text: str) -> float | None:
    number = float(text)
    return number if number - number == 0 else None


# NaN and infinity become null, as they do on writing.
_decode = json.JSONDecoder(parse_float=_finite, parse_constant=_finite).raw_decode


class Skipped:
    """The broken lines that one query came across, and what is wrong with the first it met."""

    def __init__(self) -> None:
        self.count = 0
        self.example = ""

    def add(self, path: str, cause: str) -> None:
        self.count += 1
        self.example = self.example or f"{path}: {cause}"


def parse_line(line: bytes) -> Entry | None:
    """Return None for a blank line. For a broken one, `ValueError` says what is wrong."""
    if len(line) > LONGEST_LINE:
        raise ValueError(TOO_LONG)
    try:
        # Logs that were joined with `cat` can have a byte-order mark on any line.
        text = line.decode("utf-8", "surrogatepass").strip("\ufeff \t\r\n")
        if not text:
            return None
        record, end = _decode(text)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except ValueError as error:
        is_text = not isinstance(error, UnicodeError) and b"\0" not in line
        raise ValueError(f"it is not {'JSON' if is_text else 'UTF-8'}: {_start(line)}") from None
    if end < len(text):
        raise ValueError(f"it goes on after its JSON value: {_start(line)}")
    if type(record) is not dict:
        raise ValueError(f"it is not a JSON object: {_start(line)}")
    if end > _SHORTEST_TOO_DEEP and _is_too_deep(line, record):
        raise ValueError(_TOO_DEEP)
    return Entry(record)


def parse_flawless(lines: list[bytes]) -> list[Entry] | None:
    """Do what `parse_line` would for many lines, in one quicker call. None if any needs a look.

    They are parsed as one array, with a number that no line can know between them. If it comes
    back at every second place, each line was exactly one value.
    """
    lines = list(filter(None, lines))
    if sum(map(len, lines)) > LONGEST_LINE:
        return None
    try:
        text = (b"[%b]" % _JOINT.join(lines)).decode("utf-8", "surrogatepass")
        values, end = _decode(text)
        records = values[::2]
        if end < len(text) or values[1::2] != [_MARK] * (len(lines) - 1):
            return None
        for line, record in zip(lines, records, strict=True):
            is_long = len(line) > _SHORTEST_TOO_DEEP
            if type(record) is not dict or (is_long and _is_too_deep(line, record)):
                return None
        return list(map(Entry, records))
    except (ValueError, RecursionError):
        return None


def _start(line: bytes) -> str:
    return line[:50].decode(errors="replace").strip() + ("..." if len(line) > 50 else "")


def _is_too_deep(line: bytes, record: object) -> bool:
    if line.count(b"[") + line.count(b"{") <= DEEPEST_NESTING:
        return False
    level = [record]
    for _ in range(DEEPEST_NESTING):
        level = [
            inner
            for outer in level
            if isinstance(outer, (dict, list))
            for inner in (outer.values() if isinstance(outer, dict) else outer)
        ]
    return any(isinstance(value, (dict, list)) for value in level)
