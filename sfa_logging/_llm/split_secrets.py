"""Masking the secrets that a model spells out piece by piece, which no single value shows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from sfa_logging._masking import MASK, SHORTEST_SECRET, known_secrets, mask
from sfa_logging._masking.values import DEEPEST_NESTING, clean

_Place = tuple[object, ...]
_POSITIONS = ("index", "output_index", "content_index", "summary_index")


def mask_deltas(events: list[Any], *, is_cut: bool = False) -> None:
    """Mask each text that the events' `delta` fields add up to, and deal it out to them again."""
    texts: dict[_Place, list[tuple[dict[str, Any], str]]] = defaultdict(list)
    for event in events:
        for place, owner, key in _pieces(event, (), is_delta=False):
            texts[place].append((owner, key))
    for pieces in texts.values():
        whole = "".join(owner[key] for owner, key in pieces)
        masked = _without_started_secret(mask(whole)) if is_cut else mask(whole)
        if masked == whole:
            continue
        start = 0
        for count, (owner, key) in enumerate(pieces, 1):
            end = start + len(owner[key]) if count < len(pieces) else len(masked)
            owner[key], start = masked[start:end], end


def _without_started_secret(text: str) -> str:
    """A stream that stops in the middle of a known secret leaves a part that matches nothing."""
    for secret in known_secrets():
        for length in range(len(secret) - 1, SHORTEST_SECRET - 1, -1):
            if text.endswith(secret[:length]):
                return text[:-length] + MASK
    return text


def _pieces(
    value: Any, place: _Place, *, is_delta: bool, depth: int = 0
) -> Iterator[tuple[_Place, dict[str, Any], str]]:
    for owner in value if isinstance(value, list) else [value]:
        if not isinstance(owner, dict) or depth > DEEPEST_NESTING:
            continue
        here = (*place, *(str(owner[key]) for key in _POSITIONS if key in owner))
        for key, item in owner.items():
            inside = is_delta or key == "delta"
            if isinstance(item, (dict, list)):
                yield from _pieces(item, (*here, key), is_delta=inside, depth=depth + 1)
            elif inside and isinstance(item, str) and key not in ("type", "role", "id", "name"):
                yield (*here, key), owner, key


def drop_telling_logprobs(body: Any, events: list[Any]) -> None:
    """Empty the log probabilities of a reply with a secret, since they list its every token."""
    owners = list(_with_logprobs(body))
    if owners and clean(body) != body:
        for owner in (*owners, *_with_logprobs(events)):
            owner["logprobs"] = [] if isinstance(owner["logprobs"], list) else None


def _with_logprobs(value: Any) -> Iterator[dict[str, Any]]:
    stack = [value]
    while stack:
        item = stack.pop()
        if isinstance(item, dict):
            if item.get("logprobs"):
                yield item
            stack.extend(inner for key, inner in item.items() if key != "logprobs")
        elif isinstance(item, list):
            stack.extend(item)
