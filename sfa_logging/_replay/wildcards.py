"""Noticing a masked value that a shell would take for a wildcard.

The model asked for ``rm -r /srv/cache/TOKEN``, and the record has ``rm -r /srv/cache/***``.
"""

from __future__ import annotations

import glob
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress

from sfa_logging._base.scratch_place import is_inside
from sfa_logging._masking.text import MASK
from sfa_logging._replay.mapping import strings_in

_WORD = re.compile(r"""(?:[^\s'"\\;&|<>()`]|\\.|'[^'\n]*'|"[^"\n]*")+""")
_QUOTED_PART = re.compile(r"""\\(.)|'([^']*)'|"([^"]*)\"""")
# Emphasis in Markdown, the edge of a comment in C, or a rule of stars.
_DECORATION = re.compile(r"[*/]+|\*\*\*.*\*\*\*\W*")
_IN_A_FILE_COMMAND = re.compile(r"(?m)(^|[;&|]) *(sudo )?(rm|mv|cp|chmod|chown|shred) [^;&|\n]*\Z")


def widened_path_in(text: str, own_folder: str | None) -> str | None:
    """Return a word of a text whose mask would match files, apart from those in `own_folder`."""
    if MASK not in text:
        return None
    for command in _commands_in(text):
        folder = os.getcwd()
        previous = ""
        for found in _WORD.finditer(command):
            word = found[0]
            if previous == "cd":
                folder = os.path.join(folder, _expanded(_QUOTED_PART.sub(r"\1\2\3", word)))
            elif _is_pattern(found) and _matches_outside(folder, word, own_folder):
                return word
            previous = word
    return None


def _commands_in(text: str) -> Iterator[str]:
    """Return a text, or the strings in it if it is a tool's arguments as JSON."""
    value = text
    with suppress(ValueError, RecursionError):
        value = json.loads(text)
    return strings_in(value)


def _is_pattern(word: re.Match[str]) -> bool:
    """Tell whether a word has an unquoted mask that is a wildcard, and no mere decoration."""
    if MASK not in _QUOTED_PART.sub("", word[0]):
        return False
    if not _DECORATION.fullmatch(word[0]):
        return True
    text_before = word.string[max(0, word.start() - 200) : word.start()]
    return _IN_A_FILE_COMMAND.search(text_before) is not None


def _expanded(path: str) -> str:
    return os.path.expandvars(os.path.expanduser(path))


def _matches_outside(folder: str, word: str, own_folder: str | None) -> bool:
    literal = _QUOTED_PART.sub(lambda found: glob.escape(found.expand(r"\1\2\3")), word)
    with suppress(OSError, ValueError):  # It is no path.
        for path in glob.iglob(os.path.join(glob.escape(folder), _expanded(literal))):
            if own_folder is None or not is_inside(os.path.realpath(path), own_folder):
                return True
    return False
