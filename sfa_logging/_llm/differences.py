"""Telling a person how a request differs from a recorded one."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from itertools import compress, count
from typing import Any, NamedTuple

from sfa_logging._base.text import to_json

_ABSENT = object()
_MOST_SHOWN = 5
_BEFORE, _WIDTH = 30, 100


class Difference(NamedTuple):
    path: str
    recorded: Any
    sent: Any

    @property
    def is_appended(self) -> bool:
        return self.recorded is _ABSENT and self.path.endswith("]")


def differences(recorded: Any, sent: Any, path: str = "") -> Iterator[Difference]:
    if isinstance(recorded, dict) and isinstance(sent, dict):
        for key in {**recorded, **sent}:
            place = f"{path}.{key}" if path else key
            yield from differences(recorded.get(key, _ABSENT), sent.get(key, _ABSENT), place)
    elif isinstance(recorded, list) and isinstance(sent, list):
        for index in range(max(len(recorded), len(sent))):
            old, new = (side[index] if index < len(side) else _ABSENT for side in (recorded, sent))
            yield from differences(old, new, f"{path}[{index}]")
    elif recorded != sent or type(recorded) is not type(sent):
        yield Difference(path, recorded, sent)


def distance(found: list[Difference]) -> tuple[int, int]:
    """Order requests by how many values differ, then by how much of those does."""
    texts = [_texts(difference) for difference in found]
    return len(found), sum(max(map(len, pair)) - _shared_start(*pair) for pair in texts)


def describe(found: list[Difference]) -> str:
    lines = []
    for difference in found[:_MOST_SHOWN]:
        texts = _texts(difference)
        start = max(0, _shared_start(*texts) - _BEFORE)
        old, new = (_excerpt(text, start) for text in texts)
        lines += [f"  {difference.path}", f"    recorded: {old}", f"    now:      {new}"]
    if len(found) > _MOST_SHOWN:
        lines.append(f"  and {len(found) - _MOST_SHOWN} more")
    return "\n".join(lines)


def _texts(difference: Difference) -> list[str]:
    sides = difference.recorded, difference.sent
    return ["(nothing)" if side is _ABSENT else to_json(side) for side in sides]


def _shared_start(old: str, new: str) -> int:
    unequal = compress(count(), map(operator.ne, old, new))
    return next(unequal, min(len(old), len(new)))


def _excerpt(text: str, start: int) -> str:
    end = start + _WIDTH
    return ("..." if start else "") + text[start:end] + ("..." if len(text) > end else "")
