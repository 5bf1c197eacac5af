"""Cutting a `meta` that is too large for the line."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sfa_logging._base.text import CUT, as_text

_SHORTEST_CUT_VALUE = 48

SizeOf = Callable[[Any], int]  # the bytes that a value takes in the line


def shrink(meta: dict[str, Any], largest: int, size_of: SizeOf) -> dict[str, Any]:
    """Keep small values whole, and let the others share equally the room that is left."""
    sizes = {key: size_of(value) for key, value in meta.items()}
    keys, room = _keys_that_fit(sizes, largest, size_of)
    fitted = {key: meta[key] for key in keys}
    values_left = len(keys)
    for key in sorted(keys, key=lambda key: sizes[key]):
        share = room // values_left
        if sizes[key] > share:
            fitted[key] = _cut_to_size(as_text(meta[key]), share, size_of)
        room -= size_of(fitted[key])
        values_left -= 1
    if len(keys) < len(meta):
        fitted[CUT] = f"[{len(meta) - len(keys)} more cut]"
    return fitted


def _keys_that_fit(sizes: dict[str, int], largest: int, size_of: SizeOf) -> tuple[list[str], int]:
    """Return the keys for which there is room, and the bytes left for their values."""
    room = largest - _SHORTEST_CUT_VALUE  # for the braces and the note of dropped keys
    keys = []
    reserved = 0  # for the values so far, if each is cut as short as it may be
    for key, size in sizes.items():
        key_size = size_of({key: 0}) - len("{}")
        shortest = min(size, _SHORTEST_CUT_VALUE)
        if key_size + shortest <= room - reserved:
            keys.append(key)
            room -= key_size
            reserved += shortest
    return keys, room


def _cut_to_size(text: str, size: int, size_of: SizeOf) -> str:
    """Cut text so that it takes at most `size` bytes as JSON, where a character may take six."""
    length = min(len(text), size)
    while length:
        actual = size_of(text[:length] + CUT)
        if actual <= size:
            break
        length = min(length - 1, length * size // actual)
    return text[:length] + CUT
