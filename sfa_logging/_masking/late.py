"""Masking, in what is stored already, the secrets that were learnt only afterwards.

A text is masked again only if it has such a secret, so that all else stays exactly as it is.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection
from itertools import pairwise
from typing import Any, NamedTuple

from sfa_logging._base.text import CUT, to_json
from sfa_logging._masking.text import (
    MASK,
    known_patterns,
    known_secrets,
    mask,
    mask_certain,
    secret_arguments,
    secrets_version,
)

_SHORTEST_PART = 12  # A shorter part of a secret, such as `sk-proj-`, may be innocent.
_MOST_LISTED = 8  # Once more have been learnt, `known_secrets` may lack some of them.
_NEVER_ESCAPED = re.compile(r"[A-Za-z0-9_.-]+")


class KnownAtOneTime(NamedTuple):
    """What masking knew at some moment. Taking it copies no secret, and costs next to nothing."""

    version: int
    secrets: dict[str, str]
    patterns: list[str]
    arguments: dict[tuple[str, str], int]

    @classmethod
    def now(cls) -> KnownAtOneTime:
        return cls(secrets_version(), known_secrets(), known_patterns(), secret_arguments())


class LateSecrets:
    """The secrets and patterns that have been learnt since an earlier moment."""

    def __init__(self, earlier: KnownAtOneTime) -> None:
        now = KnownAtOneTime.now()
        self._secrets = [secret for secret in now.secrets if secret not in earlier.secrets]
        self._arguments = {
            pair: start for pair, start in now.arguments.items() if pair not in earlier.arguments
        }
        self.sources = {now.secrets[secret] for secret in self._secrets}
        # Files that were searched and have none, so that further hard links to them are skipped.
        self.clean_files: set[object] = set()

        # A text that contains one of these is masked again.
        self._triggers = self._secrets + [" ".join(pair).lstrip() for pair in self._arguments]
        self._lines: list[str] = []  # of the secrets that have several
        for secret in self._secrets:
            if "\n" in secret:
                lines = [line.strip() for line in secret.splitlines()]
                self._lines += [line for line in lines if len(line) >= _SHORTEST_PART]
        values = self._secrets + self._lines + [argument for _, argument in self._arguments]
        self._needles = {_needle(value) for value in values}
        # Patterns, and values that are no longer listed, are found only by masking everything.
        is_many = now.version - earlier.version > _MOST_LISTED
        self._masks_everything = is_many or now.patterns != earlier.patterns

    def may_be_in(self, data: bytes) -> bool:
        """Tell quickly whether text or JSON may have a late secret. Only a no is final."""
        if self._masks_everything:
            return True
        for needle in self._needles:
            if needle.encode() in data or needle.encode("utf-16-le")[:-1] in data:
                return True
        return False

    def mask(self, text: str) -> str:
        """Mask the late secrets in a text, also the start of one that a truncation has left."""
        has_one = any(trigger in text for trigger in self._triggers)
        if has_one or (self._masks_everything and mask_certain(text) != text):
            text = mask(text)
        for secret in self._secrets:
            text = _without_cut_secret(text, secret)
        return text

    def mask_log(self, data: bytes, head: re.Pattern[bytes] | None = None) -> bytes:
        """Mask the late secrets in a text log, which has indented or joined a secret's lines.

        What `head` matches at the start, such as a time and ids, stays as it is.
        """
        if not self.may_be_in(data):
            return data
        found = head and head.match(data)
        if found:
            return found[0] + self.mask_log(data[found.end() :])
        text = self.mask(data.decode("utf-8", "surrogateescape"))
        for line in self._lines:
            text = text.replace(line, MASK)
        return text.encode("utf-8", "surrogateescape")

    def mask_value(self, value: Any) -> Any:
        """Return a copy of parsed JSON with each text masked, keys too."""
        if isinstance(value, str):
            return self.mask(value)
        if isinstance(value, dict):
            return {self.mask(key): self.mask_value(member) for key, member in value.items()}
        if isinstance(value, list):
            return [self.mask_value(item) for item in self._mask_arguments(value)]
        return value

    def _mask_arguments(self, items: list[Any]) -> list[Any]:
        """Mask a value that is a secret only by its place in our own command line."""
        if not self._arguments:
            return items
        masked = list(items)
        for index, pair in enumerate(pairwise(items), 1):
            for secret_pair, start in self._arguments.items():
                if pair == secret_pair:
                    masked[index] = items[index][:start] + MASK
        return masked

    def mask_members(self, record: dict[str, Any], kept: Collection[str]) -> dict[str, Any]:
        """Mask the values of an object of ours, except those under the keys in `kept`."""
        masked = dict(record)
        for key, value in record.items():
            if key not in kept:
                masked[key] = self.mask_value(value)
        return masked

    def mask_json_line(self, line: bytes, kept: Collection[str] = ()) -> bytes:
        """Mask the late secrets in a line with a JSON object, as `mask_members` does."""
        if not self.may_be_in(line):
            return line
        edited = edit_json_line(line, lambda record: self.mask_members(record, kept))
        if edited is None:
            return self.mask_log(line)
        return edited


def edit_json_line(line: bytes, change: Callable[[dict[str, Any]], Any]) -> bytes | None:
    """Return a line with its JSON object changed; None if it has no such object.

    A line that becomes shorter is filled up with spaces, so that the lines after it stay where a
    reader who follows the file expects them.
    """
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return None
    if not isinstance(record, dict):
        return None
    changed = change(record)
    if changed == record:
        return line
    return to_json(changed).encode().ljust(len(line) - 1) + b"\n"


def _needle(value: str) -> str:
    """Return a part of a value's start that JSON and logs spell as it is. It may be empty."""
    return max(_NEVER_ESCAPED.findall(value[:_SHORTEST_PART]), key=len, default="")


def _without_cut_secret(text: str, secret: str) -> str:
    """Mask the first part of a secret where a text was cut in the middle of it."""
    if len(secret) <= _SHORTEST_PART:
        return text
    start_of_secret = secret[:_SHORTEST_PART]
    kept = []
    position = 0
    start = text.find(start_of_secret)
    while start >= 0:
        end = start + _SHORTEST_PART
        while end - start < len(secret) and text[end : end + 1] == secret[end - start]:
            end += 1
        # The secret may go on with a dot, as the mark of the cut does.
        is_cut = CUT in text[end - 1 : end + len(CUT)]
        if is_cut and end - start < len(secret):
            kept.append(text[position:start])
            position = end
        start = text.find(start_of_secret, end)
    return MASK.join([*kept, text[position:]])
