"""Telling a person how a request differs from a recorded one."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any, NamedTuple

from sfa_logging._base.cache import length_of_shared_start
from sfa_logging._base.text import excerpt, to_json

ABSENT = object()  # in the place of a value that one side lacks
_MOST_SHOWN = 5
_CHARACTERS_BEFORE = 30
_EXCERPT_LENGTH = 100


class Difference(NamedTuple):
    """One value that differs, at a path such as ``messages[2].content``."""

    path: str
    recorded: Any
    sent: Any

    @property
    def is_appended(self) -> bool:
        """Whether the new request has a list's item where the recorded list had ended."""
        return self.recorded is ABSENT and self.path.endswith("]")


def differences(recorded: Any, sent: Any, path: str = "") -> Iterator[Difference]:
    """Yield each innermost value in which two JSON values differ."""
    if isinstance(recorded, dict) and isinstance(sent, dict):
        prefix = f"{path}." if path else ""
        for key in {**recorded, **sent}:
            old = recorded.get(key, ABSENT)
            new = sent.get(key, ABSENT)
            yield from differences(old, new, f"{prefix}{key}")
    elif isinstance(recorded, list) and isinstance(sent, list):
        for index, (old, new) in enumerate(zip_longest(recorded, sent, fillvalue=ABSENT)):
            yield from differences(old, new, f"{path}[{index}]")
    elif recorded != sent or type(recorded) is not type(sent):
        yield Difference(path, recorded, sent)


def distance(found: list[Difference]) -> tuple[int, int]:
    """Return a key that orders requests by how many values differ, then by how many characters."""
    characters = 0
    for difference in found:
        old = _as_json(difference.recorded)
        new = _as_json(difference.sent)
        characters += max(len(old), len(new)) - length_of_shared_start(old, new)
    return len(found), characters


def describe(found: list[Difference]) -> str:
    """Show the first few differences, each from a little before its first changed character."""
    lines = []
    for difference in found[:_MOST_SHOWN]:
        old = _as_json(difference.recorded)
        new = _as_json(difference.sent)
        start = max(0, length_of_shared_start(old, new) - _CHARACTERS_BEFORE)
        lines.append(f"  {difference.path}")
        lines.append(f"    recorded: {excerpt(old, start, _EXCERPT_LENGTH)}")
        lines.append(f"    now:      {excerpt(new, start, _EXCERPT_LENGTH)}")
    if len(found) > _MOST_SHOWN:
        lines.append(f"  and {len(found) - _MOST_SHOWN} more")
    return "\n".join(lines)


def _as_json(value: Any) -> str:
    if value is ABSENT:
        return "(nothing)"
    return to_json(value)
