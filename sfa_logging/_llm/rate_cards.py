"""The rates that were looked up in genai-prices, kept in a file so that later processes need not.

The file is only a cache. If it is missing, damaged or cannot be written, the library is asked.
"""

from __future__ import annotations

import json
import os
import zlib
from contextlib import suppress
from typing import NamedTuple

from sfa_logging._base.documents import replacing
from sfa_logging._llm.bills import Rates

_FORMAT = 1  # Raise it when a card's fields, or the way to find them, change.
_MOST_CARDS = 300
_LARGEST_FILE = 1_000_000


class RateCard(NamedTuple):
    """A model's rates for one kind of call, within a range of sizes and a period."""

    kind: str  # a digest of the model, the server, the tier, and which figures the usage has
    above_tokens: float  # of input
    up_to_tokens: float
    valid_from: float
    valid_until: float
    rates: Rates | None  # None if the library has no price
    per_request: float
    per_unit: dict[str, float]  # such as for a web search
    provider: str
    is_sufficient: bool  # False if some tokens, such as audio, have a rate that is not here

    def covers(self, kind: str, input_tokens: int, time: float) -> bool:
        """Tell whether this card applies to a call."""
        return (
            kind == self.kind
            and self.above_tokens < input_tokens <= self.up_to_tokens
            and self.valid_from <= time < self.valid_until
        )


def cache_path(library_folder: str) -> str | None:
    """Return the file for the installed release of the library; None if there can be none."""
    root = os.environ.get("XDG_CACHE_HOME", "")
    if not os.path.isabs(root):
        root = os.path.expanduser("~/.cache")
    release = _release_of(library_folder)
    if not release or not os.path.isabs(root):
        return None
    return os.path.join(root, "single-file-agents", f"rates-{_FORMAT}-{release}")


def _release_of(library_folder: str) -> str | None:
    """Return the version, and the size of the price data. `importlib.metadata` is slow."""
    with suppress(OSError):
        size = os.path.getsize(os.path.join(library_folder, "data.py"))
        for name in os.listdir(os.path.dirname(library_folder)):
            if name.startswith("genai_prices-") and name.endswith(".dist-info"):
                return f"{name.removesuffix('.dist-info')}-{size}"
    return None


def read_cards(path: str) -> list[RateCard]:
    """Return the cards in a file, or none if anything is wrong with it."""
    if not os.path.isfile(path):
        return []
    try:
        with open(path, "rb") as file:
            checksum, _, content = file.read(_LARGEST_FILE).partition(b"\n")
        if int(checksum) != zlib.crc32(content):
            return []
        return [_card_from(fields) for fields in json.loads(content)]
    except (OSError, ValueError, TypeError):
        return []


def _card_from(fields: list[object]) -> RateCard:
    card = RateCard._make(fields)
    if card.rates is None:
        return card
    return card._replace(rates=Rates._make(card.rates))


def store_card(path: str, card: RateCard) -> None:
    """Add a card to a file. One that another process adds meanwhile may be lost."""
    cards = [*read_cards(path), card]
    content = json.dumps(cards[-_MOST_CARDS:]).encode()
    with suppress(OSError), replacing(path, "wb") as file:
        file.write(b"%d\n%s" % (zlib.crc32(content), content))
