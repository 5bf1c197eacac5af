"""Making a `meta` that is too large for the line fit, visibly."""

from __future__ import annotations

from typing import Any

from sfa_logging._log.line import LARGEST_META, meta_size
from sfa_logging._masking.values import CUT, as_text

_SHORTEST_CUT_VALUE = 48


def shrink(cleaned: dict[str, Any]) -> dict[str, Any]:
    sizes = {key: meta_size(value) for key, value in cleaned.items()}
    kept, room = _keys_that_fit(sizes)
    # Small values stay whole; the others share equally what they leave.
    for left, key in zip(range(len(kept), 0, -1), sorted(kept, key=sizes.__getitem__), strict=True):
        if sizes[key] > room // left:
            cleaned[key] = _cut_to_size(as_text(cleaned[key]), room // left)
        room -= meta_size(cleaned[key])
    fitted = {key: cleaned[key] for key in kept}
    if len(kept) < len(cleaned):
        fitted[CUT] = f"[{len(cleaned) - len(kept)} more cut]"
    return fitted


def _keys_that_fit(sizes: dict[str, int]) -> tuple[list[str], int]:
    """Return the keys for which there is room, and the bytes left for their values."""
    room = LARGEST_META - _SHORTEST_CUT_VALUE  # for the braces and the note of dropped keys
    kept, promised = [], 0
    for key, size in sizes.items():
        key_size, least = meta_size({key: 0}) - 2, min(size, _SHORTEST_CUT_VALUE)
        if key_size + least <= room - promised:
            kept.append(key)
            room -= key_size
            promised += least
    return kept, room


def _cut_to_size(text: str, size: int) -> str:
    length = min(len(text), size)
    while length and (actual := meta_size(text[:length] + CUT)) > size:
        length = min(length - 1, length * size // actual)
    return text[:length] + CUT
