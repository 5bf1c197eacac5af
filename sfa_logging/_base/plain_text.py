"""Turning what was printed to a terminal into text that is safe to read in one."""

from __future__ import annotations

import re

from sfa_logging._base.text import printable

_TERMINAL_CODE = re.compile(
    r"\x1b(?:\[[0-?]{0,64}[ -/]{0,8}[@-~]|\][^\a\x1b\n]{0,2048}(?:\a|\x1b\\))"
)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_HARMLESS_ASCII = bytes([*b"\t\n", *range(0x20, 0x7F)])


def plain_text(text: str) -> str:
    """Spell out control characters, leaving tabs, and line feeds as the only line breaks."""
    if text.isascii() and not text.encode().translate(None, _HARMLESS_ASCII):
        return text
    lines = text.replace("\r\n", "\n").replace("\r", "\n")
    return _CONTROL.sub(lambda found: printable(found[0]), lines)


def without_colour(text: str) -> str:
    return _TERMINAL_CODE.sub("", text)
