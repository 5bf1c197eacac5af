"""Patterns in the syntax of `.gitignore`, judged as git judges them: byte by byte."""

from __future__ import annotations

import os
import re
import string
from collections.abc import Iterable
from typing import NamedTuple

# Stars, an escaped byte, a whole class in brackets, or any other byte.
_TOKEN = re.compile(
    rb"""\*+ | \\. | \[ (?:[!^]|(?![!^])) (?:\]|(?!\]))
         (?: \[:[^]]*:\] | \\. | (?!\[:[^]]*:\])[^]\\] )* \] | .""",
    re.VERBOSE | re.DOTALL,
)
# In brackets: a named class, or a byte and perhaps the end of its range.
_MEMBER = re.compile(rb"\[:([^]]*):\]|(\\.|.)(?:-(\\.|.))?", re.DOTALL)
_ANY_FOLDERS = b"(?:[^/]+/)*"
_GRAPHIC = string.ascii_letters + string.digits + string.punctuation
_CLASSES = {
    b"alnum": string.ascii_letters + string.digits,
    b"alpha": string.ascii_letters,
    b"blank": " \t",
    b"cntrl": "".join(map(chr, [*range(32), 127])),
    b"digit": string.digits,
    b"graph": _GRAPHIC,
    b"lower": string.ascii_lowercase,
    b"print": _GRAPHIC + " ",
    b"punct": string.punctuation,
    b"space": " \t\r\n",
    b"upper": string.ascii_uppercase,
    b"xdigit": string.hexdigits,
}


class _PatternRule(NamedTuple):
    """One line of patterns, compiled."""

    regex: re.Pattern[bytes]
    is_for_folders: bool  # It ends in a slash.
    is_negated: bool  # It begins with an exclamation mark.


class Patterns:
    """The lines of one ignore file. `invalid` has those that are no pattern, and match nothing."""

    def __init__(self, lines: Iterable[str]) -> None:
        self.invalid: list[str] = []
        self._rules: list[_PatternRule] = []
        for line in lines:
            try:
                self._add(os.fsencode(line))
            except (ValueError, KeyError):
                self.invalid.append(line)

    def __bool__(self) -> bool:
        return bool(self._rules)

    def _add(self, line: bytes) -> None:
        line = _without_trailing_spaces(line)
        if not line or line.startswith(b"#"):
            return
        pattern = line.removeprefix(b"!").removesuffix(b"/")
        if not pattern:
            raise ValueError("it is empty")
        if b"/" in pattern:
            pattern = pattern.removeprefix(b"/")
        else:  # A bare name matches at any depth.
            pattern = b"**/" + pattern
        regex = re.compile(_as_regex(pattern), re.DOTALL)
        self._rules.append(_PatternRule(regex, line.endswith(b"/"), line.startswith(b"!")))

    def verdict(self, path: str) -> bool | None:
        """Tell whether the patterns select this very path; None if none of them matches it.

        The last one to match decides, and gives False if it is negated with ``!``. A folder's path
        ends in a slash. The folders above the path are not considered.
        """
        name = os.fsencode(path.removesuffix("/"))
        is_folder = path.endswith("/")
        for rule in reversed(self._rules):
            if (is_folder or not rule.is_for_folders) and rule.regex.fullmatch(name):
                return not rule.is_negated
        return None


def _without_trailing_spaces(line: bytes) -> bytes:
    """Strip the spaces at a line's end, except one that a backslash escapes."""
    trimmed = line.rstrip(b" ")
    backslashes = len(trimmed) - len(trimmed.rstrip(b"\\"))
    if backslashes % 2 == 1:
        return line[: len(trimmed) + 1]
    return trimmed


def _as_regex(pattern: bytes) -> bytes:
    """Translate a pattern of `.gitignore` into a regular expression.

    Raises `ValueError` for an unfinished escape or class, and `KeyError` for an unknown one.
    """
    tokens = _TOKEN.findall(pattern)
    parts: list[bytes] = []
    while tokens:
        token = tokens.pop(0)
        begins_name = not parts or parts[-1] in (b"/", _ANY_FOLDERS)
        is_double_star = begins_name and token.startswith(b"**")
        if is_double_star and not tokens:
            parts.append(b".*")
        elif is_double_star and tokens[0] == b"/":
            parts.append(_ANY_FOLDERS)
            tokens.pop(0)
        else:
            parts.append(_token_as_regex(token))
    return b"".join(parts)


def _token_as_regex(token: bytes) -> bytes:
    if token in (b"\\", b"["):
        raise ValueError("it is unfinished")
    if token.startswith(b"["):
        return _class_as_regex(token[1:-1])
    if token.startswith(b"*"):
        return b"[^/]*"
    if token == b"?":
        return b"[^/]"
    return re.escape(token[-1:])  # without the backslash that may escape it


def _class_as_regex(body: bytes) -> bytes:
    """List every byte that the text between a pattern's brackets allows."""
    is_negated = body.startswith((b"!", b"^"))
    if is_negated:
        body = body[1:]
    allowed: set[int] = set()
    for name, first, last in _MEMBER.findall(body):
        if not first:
            allowed.update(_CLASSES[name].encode())
            continue
        allowed.add(first[-1])  # Git allows it even in a range that runs backwards.
        if last:
            allowed.update(range(first[-1], last[-1] + 1))
    if is_negated:
        allowed = set(range(256)) - allowed
    allowed.discard(ord("/"))
    allowed.add(0)  # A regex may have no empty class, and no name has a NUL.
    return b"[%s]" % b"".join(b"\\x%02x" % byte for byte in sorted(allowed))
