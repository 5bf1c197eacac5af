"""Applying the rules that recognise secrets whose value we do not know.

A run in whose texts `text._is_plain` sees nothing suspicious never loads this module or the rules.
"""

from __future__ import annotations

from collections.abc import Container

from sfa_logging._masking import documents, json_strings, labels, places, shapes, tables
from sfa_logging._masking.shapes import Span

_BEFORE_KIND = ("kind: ", 'kind": "', 'kind":"')  # as in `kind: Secret`


def find_secrets(
    text: str,
    hints: tuple[str, ...],
    earlier_secrets: Container[str],
    known_words: Container[str],
    is_thorough: bool,
    is_code: bool,
) -> list[Span]:
    """Return where the secrets are. The spans may overlap.

    :param hints: The words, such as `key`, of which every secret's name contains one.
    :param earlier_secrets: Known values that are only looked for as whole words.
    :param known_words: Known values that are everyday words, and secrets only after such a name.
    :param is_thorough: Also find likely secrets, and not only the certain ones.
    :param is_code: The text is source code, where an unquoted value counts only if it is random.
    """

    def find_in_part(part: str) -> list[Span]:
        return find_secrets(part, hints, earlier_secrets, known_words, is_thorough, is_code)

    skipped = shapes.long_base64_middle(text)
    if skipped:
        text = text[: skipped[0]] + text[skipped[1] :]
    spans = _find_certain(text, earlier_secrets)
    if is_thorough:
        spans += _find_likely(text, hints, known_words, is_code)
        spans += json_strings.find_in_strings(text, hints, find_in_part)
    if skipped:
        return [(_unskip(start, skipped), _unskip(end, skipped)) for start, end in spans]
    return spans


def _unskip(position: int, skipped: Span) -> int:
    """Turn a position in a text without its skipped part into one in the whole text."""
    start, end = skipped
    if position <= start:
        return position
    return position + end - start


def _find_certain(text: str, earlier_secrets: Container[str]) -> list[Span]:
    """Return where tokens, private keys and credentials in URLs are."""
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


def _find_likely(
    text: str, hints: tuple[str, ...], known_words: Container[str], is_code: bool
) -> list[Span]:
    """Return where the secrets are that a command, a name or a file's format points to."""
    outline = labels.outline_of(text)
    spans = places.find_after_words(text, outline)
    if "-" in text and " -" in text:  # One character is found ten times faster.
        spans += places.find_in_commands(text)
    if ":" in text and (len(text) > 500 or text.count(":") >= 4):
        spans += places.find_in_pgpass(text)
    if "{" in text:
        spans += documents.find_in_objects(text)
    names = labels.find_names(text, outline, hints)
    if not names:
        return spans
    spans += labels.find_labelled(text, names, known_words, is_code=is_code)
    name_starts = [name.start for name in names]
    spans += places.find_near_names(text, name_starts)
    if any(text.endswith(_BEFORE_KIND, 0, start) for start in name_starts):
        spans += documents.find_in_kubernetes_secrets(text)
    for table in tables.find_tables(text, name_starts):
        spans += table.secrets
    return spans


def unfinished_table(text: str, hints: tuple[str, ...]) -> Span | None:
    """Return the header of a table of secrets that goes on to the end of the text."""
    last_line = text[text.rfind("\n", 0, -1) + 1 :]
    if not any(delimiter in last_line.strip() for delimiter in tables.DELIMITERS):
        return None
    start = max(0, text.rfind("\n\n"))
    paragraph = text[start:]
    names = labels.find_names(paragraph, labels.outline_of(paragraph), hints)
    for table in tables.find_tables(text, [start + name.start for name in names]):
        if table.secrets and table.end >= len(text) - 1:
            return table.header
    return None
