"""Showing users' text so that it cannot act on a terminal or pass for a line of ours."""

from __future__ import annotations


def printable(text: str) -> str:
    """Return one line in which control characters are spelt out."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def log_lines(message: str) -> str:
    """Return a message for a text log, with its further lines indented and a final line feed."""
    lines = message.expandtabs(4).rstrip("\r\n").replace("\r\n", "\n").split("\n")
    return "\n    ".join(map(printable, lines)) + "\n"
