"""Applying the rules that recognise secrets whose value we do not know.

A run whose texts are all plain never loads this module or the rules.
"""

from __future__ import annotations

from collections.abc import Container

from sfa_logging._masking import labels, places, shapes
from sfa_logging._masking.shapes import Span


def find_certain(text: str, earlier_secrets: Container[str]) -> list[Span]:
    """Return where tokens, private keys and credentials in URLs are. The spans may overlap."""
    spans: list[Span] = []
    words = shapes.odd_words(text)
    if words:
        spans += shapes.find_tokens(text, words)
        spans += places.find_before_odd_words(text, words)
        if "PRIVATE KEY" in text:
            spans += shapes.find_private_keys(text)
        for start, end in words:
            word = text[start:end].rstrip("=.")
            if word in earlier_secrets:
                spans.append((start, start + len(word)))
    if "@" in text:
        spans += places.find_in_urls(text)
    return spans


def find_likely(
    text: str, hints: tuple[str, ...], known_words: Container[str], is_code: bool
) -> list[Span]:
    """Return where the secrets are that a command, a header or a name points to."""
    lowered = text.lower()
    spans = places.find_after_phrases(text, lowered)
    if "-" in text and " -" in text:  # One character is found ten times faster.
        spans += places.find_in_commands(text)
    found_hints = [hint for hint in hints if hint in lowered]
    if found_hints:
        spans += labels.find_labelled(text, found_hints, known_words, is_code=is_code)
    return spans
