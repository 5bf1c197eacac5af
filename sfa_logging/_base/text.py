"""Showing users' text so that it cannot act on a terminal or pass for a line of ours."""

from __future__ import annotations

import re

_TERMINAL_CODE = re.compile(
    r"\x1b(?:\[[0-?]{0,64}[ -/]{0,8}[@-~]|\][^\a\x1b\n]{0,2048}(?:\a|\x1b\\))"
)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_HARMLESS_ASCII = bytes([*b"\t\n", *range(0x20, 0x7F)])


def printable(text: str) -> str:
    """Return one line in which control characters are spelt out."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def log_lines(message: str) -> str:
    """Return a message for a text log, with its further lines indented and a final line feed."""
    lines = message.expandtabs(4).rstrip("\r\n").replace("\r\n", "\n").split("\n")
    return "\n    ".join(map(printable, lines)) + "\n"


def plain_text(text: str) -> str:
    """Spell out control characters, leaving tabs, and line feeds as the only line breaks."""
    if text.isascii() and not text.encode().translate(None, _HARMLESS_ASCII):
        return text
    lines = text.replace("\r\n", "\n").replace("\r", "\n")
    return _CONTROL.sub(lambda found: printable(found[0]), lines)


def without_colour(text: str) -> str:
    return _TERMINAL_CODE.sub("", text)
