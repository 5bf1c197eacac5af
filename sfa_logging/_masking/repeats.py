"""Masking values that come again and again, as a conversation does, only when they are new."""

from __future__ import annotations

import json
import marshal
from collections.abc import Callable
from hashlib import sha256
from typing import Any

from sfa_logging._base.cache import BoundedCache
from sfa_logging._base.process_wide import ProcessWide
from sfa_logging._base.settings import MEGABYTE
from sfa_logging._masking.text import masker, secrets_version
from sfa_logging._masking.values import MOST_ITEMS, _Copy, clean, snapshot

_LONG_TEXT = 1000
_SCALARS = (int, float, bool, type(None))
_LARGEST_KEPT = 100_000  # Of a larger object, such as an image, only the digest is kept.
_Masked = tuple[bytes, Any]  # a digest, and the masked value unless masking changed nothing


class DigestedMessage(dict[str, Any]):
    """A masked object in a list. Its digest spares the journal a look at what it has already."""

    __slots__ = ("digest",)
    digest: bytes


class _Item:
    """An object of a list, and the one that came after it last time."""

    __slots__ = ("follower", "given", "masked")

    def __init__(self, given: object, masked: object) -> None:
        self.given = given  # None if it has a number, since `==` takes 1 for true
        self.masked = masked
        self.follower: _Item | None = None


def digest_of(plain: Any) -> bytes:
    return sha256(_bytes_of(plain)).digest()


def _has_number(plain: Any) -> bool:
    if isinstance(plain, (dict, list)):
        return any(map(_has_number, plain.values() if isinstance(plain, dict) else plain))
    return isinstance(plain, (int, float))


def _bytes_of(plain: Any) -> bytes:
    # Several times faster than JSON and, unlike `==`, it tells 1 from true. Later versions of
    # marshal write equal values differently.
    return marshal.dumps(plain, 2)


class _Seen(ProcessWide):
    def __init__(self) -> None:
        self._current: tuple[int, BoundedCache[_Masked], BoundedCache[_Item]] | None = None

    def since_the_last_secret(self) -> tuple[BoundedCache[_Masked], BoundedCache[_Item]]:
        version, current = secrets_version(), self._current
        if current is None or current[0] != version:
            current = self._current = (
                version,
                BoundedCache(4 * MEGABYTE),
                BoundedCache(4 * MEGABYTE),
            )
        return current[1:]


class _SparingCopy(_Copy):
    def __init__(self) -> None:
        self._seen, self._items = _Seen.get().since_the_last_secret()
        self._mask = masker()
        super().__init__(self._text, MOST_ITEMS)

    def _text(self, text: str) -> str:
        if len(text) < _LONG_TEXT:
            return self._mask(text)
        masked: str = self._once(text, self._mask, digest_of(text))[1]
        return masked

    def _sequence(self, items: Any, secret: Any) -> list[Any]:
        # Only among objects does an item's masking not depend on its neighbours.
        if secret or set(map(type, items)) != {dict}:
            return super()._sequence(items, secret)
        copy = []
        last = _Item(None, None)
        for item in items:
            # Comparing is many times as fast as a digest.
            if not ((known := last.follower) and (known.given is item or known.given == item)):
                known = self._item(item)
                last.follower = known if known.given else None
            copy.append(known.masked)
            last = known
        last.follower = None
        return copy

    def _item(self, item: dict[str, Any]) -> _Item:
        data = _bytes_of(item)
        digest = sha256(data).digest()
        if known := self._items.get(digest):
            return known
        masked_digest, masked = self._once(item, self.of, digest)
        if type(masked) is dict:
            masked = DigestedMessage(masked)
            masked.digest = masked_digest
        if len(data) > _LARGEST_KEPT:
            return _Item(None, masked)
        return self._items.put(
            digest, _Item(None if _has_number(item) else item, masked), len(data)
        )

    def _once(self, value: Any, mask: Callable[[Any], Any], digest: bytes) -> _Masked:
        if known := self._seen.get(digest):
            return known[0], value if known[1] is None else known[1]
        if (masked := mask(value)) == value:
            self._seen.put(digest, (digest, None))
            return digest, masked
        text = json.dumps(masked)
        return self._seen.put(digest, (sha256(text.encode()).digest(), masked), len(text))


def clean_plain(value: Any) -> Any:
    """Do what `clean` does, to parsed JSON or a snapshot. The result shares parts with it."""
    return clean(value) if _is_slight(value) else _SparingCopy().of(value)


def clean_sparingly(value: object) -> Any:
    """Do what `clean` does, to any value."""
    return clean(value) if _is_slight(value) else _SparingCopy().of(snapshot(value))


def _is_slight(value: object) -> bool:
    """Most arguments and results are masked sooner than they are looked up."""
    for member in list(value.values()) if type(value) is dict else (value,):
        if len(member) >= _LONG_TEXT if type(member) is str else type(member) not in _SCALARS:
            return False
    return True
