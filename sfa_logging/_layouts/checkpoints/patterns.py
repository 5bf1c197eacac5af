"""Patterns in the syntax of `.gitignore`, judged as git judges them: byte by byte."""

from __future__ import annotations

import os
import re
import string
from collections.abc import Iterable

_TOKEN = re.compile(
    rb"""\*+ | \\. | \[ (?:[!^]|(?![!^])) (?:\]|(?!\]))
         (?: \[:[^]]*:\] | \\. | (?!\[:[^]]*:\])[^]\\] )* \] | .""",
    re.VERBOSE | re.DOTALL,
)
_MEMBER = re.compile(rb"\[:([^]]*):\]|(\\.|.)(?:-(\\.|.))?", re.DOTALL)
_FOLDERS = b"(?:[^/]+/)*"
_GRAPHIC = string.ascii_letters + string.digits + string.punctuation
_CLASSES = {
    b"alnum": string.ascii_letters + string.digits,
    b"alpha": string.ascii_letters,
    b"blank": " \t",
    b"cntrl": "".join(map(chr, (*range(32), 127))),
    b"digit": string.digits,
    b"graph": _GRAPHIC,
    b"lower": string.ascii_lowercase,
    b"print": _GRAPHIC + " ",
    b"punct": string.punctuation,
    b"space": " \t\r\n",
    b"upper": string.ascii_uppercase,
    b"xdigit": string.hexdigits,
}


class Patterns:
    """`invalid` has the lines that are no pattern. They match nothing."""

    def __init__(self, lines: Iterable[str]) -> None:
        self.invalid: list[str] = []
        self._rules: list[tuple[re.Pattern[bytes], bool, bool]] = []
        for line in lines:
            try:
                self._add(os.fsencode(line))
            except (ValueError, KeyError):
                self.invalid.append(line)

    def _add(self, line: bytes) -> None:
        trimmed = line.rstrip(b" ")
        backslashes = len(trimmed) - len(trimmed.rstrip(b"\\"))
        line = line[: len(trimmed) + backslashes % 2]
        if line and not line.startswith(b"#"):
            pattern = line.removeprefix(b"!").removesuffix(b"/")
            if not pattern:
                raise ValueError("it is empty")
            anchored = pattern.removeprefix(b"/") if b"/" in pattern else b"**/" + pattern
            regex = re.compile(_translated(anchored), re.DOTALL)
            self._rules.append((regex, line.endswith(b"/"), not line.startswith(b"!")))

    def verdict(self, path: str) -> bool | None:
        """Return what the last pattern to match says of this very path; None if none matches.

        A folder's path ends in a slash. The folders above the path are not considered.
        """
        name, is_folder = os.fsencode(path.removesuffix("/")), path.endswith("/")
        for regex, is_for_folders, is_positive in reversed(self._rules):
            if (is_folder or not is_for_folders) and regex.fullmatch(name):
                return is_positive
        return None


def _translated(pattern: bytes) -> bytes:
    tokens = _TOKEN.findall(pattern)
    parts: list[bytes] = []
    while tokens:
        token = tokens.pop(0)
        is_whole_name = parts[-1:] in ([], [b"/"], [_FOLDERS]) and tokens[:1] in ([], [b"/"])
        if token.startswith(b"**") and is_whole_name:
            parts.append(_FOLDERS if tokens else b".*")
            del tokens[:1]
        elif token in (b"\\", b"["):
            raise ValueError("it is unfinished")
        elif token.startswith(b"["):
            parts.append(_class(token[1:-1]))
        else:
            parts.append({b"*": b"[^/]*", b"?": b"[^/]"}.get(token[:1]) or re.escape(token[-1:]))
    return b"".join(parts)


def _class(body: bytes) -> bytes:
    is_negated, members = body[:1] in b"!^", set()
    for name, first, last in _MEMBER.findall(body[is_negated:]):
        if first:
            members.update([first[-1], *range(first[-1], (last or first)[-1] + 1)])
        else:
            members.update(_CLASSES[name].encode())
    allowed = (byte for byte in range(256) if (byte in members) != is_negated and byte != ord("/"))
    return b"[\\x00%s]" % b"".join(b"\\x%02x" % byte for byte in allowed)  # No name has a NUL.
