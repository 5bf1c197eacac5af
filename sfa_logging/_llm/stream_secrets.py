"""Secrets in a reply that masking alone would miss: those cut short, or listed token by token."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from sfa_logging._masking.text import MASK, SHORTEST_SECRET, known_secrets, mask
from sfa_logging._masking.values import clean

LOGPROB_KEYS = ("logprobs", "logprobsResult")


def without_started_secret(value: Any) -> Any:
    """Return a masked copy in which no text ends with the first part of a known secret.

    A stream that stops in the middle of a secret leaves a part that matches nothing.
    """
    if isinstance(value, dict):
        return {key: without_started_secret(item) for key, item in value.items()}
    if isinstance(value, list):
        return [without_started_secret(item) for item in value]
    if not isinstance(value, str):
        return value
    text = mask(value)
    for secret in known_secrets():
        longest = min(len(secret) - 1, len(text))
        for length in range(longest, SHORTEST_SECRET - 1, -1):
            if text.endswith(secret[:length]):
                return text[:-length] + MASK
    return text


def drop_telling_logprobs(body: Any, shapes: list[dict[str, Any]], *, is_cut: bool) -> None:
    """Empty the log probabilities of a reply with a secret, since they list its every token.

    Both `body` and `shapes`, the events of its packed stream, are changed in place. `is_cut` says
    that the stream stopped early, perhaps within a secret.
    """
    places = [*_find_logprobs(body), *_find_logprobs(shapes)]
    if not places:
        return
    masked = clean(body)
    if is_cut:
        masked = without_started_secret(masked)
    if masked == body:
        return
    for owner, key in places:
        if isinstance(owner[key], list):
            owner[key] = []
        else:
            owner[key] = None


def _find_logprobs(value: Any) -> Iterator[tuple[dict[str, Any], str]]:
    """Yield each object that has log probabilities, with the key under which it has them."""
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            for key, inner in item.items():
                if key not in LOGPROB_KEYS:
                    pending.append(inner)
                elif inner:
                    yield item, key
        elif isinstance(item, list) and item and isinstance(item[0], (dict, list)):
            pending.extend(item)
