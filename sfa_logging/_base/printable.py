"""Showing users' text so that it cannot act on a terminal or pass for a line of ours."""

from __future__ import annotations

import re

_TERMINAL_CODE = re.compile(
    r"\x1b(?:\[[0-?]{0,64}[ -/]{0,8}[@-~]|\][^\a\x1b\n]{0,2048}(?:\a|\x1b\\))"
)
# This and `_DECEPTIVE` are slow to compile, and most processes never use them.
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]"
_HARMLESS_ASCII = bytes([*b"\t\n", *range(0x20, 0x7F)])
# Many scripts and emoji need these invisible characters, so they are spelt out only in ASCII words.
_JOINERS_AND_MARKS = r"\u061c\u200b-\u200f\u2060"
_DECEPTIVE = (
    r"(?P<flag>\U0001f3f4[\U000e0030-\U000e007a]{3,6}\U000e007f)"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2061-\u206f\ud800-\udfff\ufeff\ufff9-\ufffb"
    r"\U000e0000-\U000e007f]"
    rf"|(?<![^0-9A-Za-z])[{_JOINERS_AND_MARKS}]+(?![^\x00-\x7f])"
)


def is_binary_data(data: bytes) -> bool:
    """Judge as git does whether a file's content can be shown as text."""
    return b"\0" in data[:8000]


def printable(text: str) -> str:
    """Return one line, with the controls spelt out that could act, reorder or hide text."""
    if text.isprintable():
        return text
    return printable_lines(text).replace("\n", r"\n").replace("\t", r"\t")


def printable_lines(text: str) -> str:
    """Like `printable`, but leave line feeds and tabs."""
    if _is_harmless(text):
        return text
    return re.sub(_DECEPTIVE, _spell_out, text)


def _spell_out(found: re.Match[str]) -> str:
    """Return the escape sequences of the matched characters, unless they make up a flag emoji."""
    if found["flag"]:
        return found["flag"]
    return ascii(found[0])[1:-1]


def _is_harmless(text: str) -> bool:
    """Tell quickly whether the text is all printable ASCII, tabs and line feeds."""
    return text.isascii() and not text.encode().translate(None, _HARMLESS_ASCII)


def log_lines(message: str) -> str:
    """Return a message for a text log, with its further lines indented and a final line feed."""
    lines = message.expandtabs(4).rstrip("\r\n").replace("\r\n", "\n").split("\n")
    return "\n    ".join(map(printable, lines)) + "\n"


def plain_text(text: str) -> str:
    """Spell out control characters, leaving tabs, and line feeds as the only line breaks."""
    if _is_harmless(text):
        return text
    lines = text.replace("\r\n", "\n").replace("\r", "\n")
    return re.sub(_CONTROL, lambda found: printable(found[0]), lines)


def without_colour(text: str) -> str:
    """Remove the terminal's escape codes: colours, cursor movements, titles and links."""
    return _TERMINAL_CODE.sub("", text)
