"""Masking values that come again and again, as a conversation does, only when they are new."""

from __future__ import annotations

import json
import marshal
from collections.abc import Callable
from hashlib import sha256
from typing import Any

from sfa_logging._base.process_wide import ProcessWide
from sfa_logging._base.recent import Recent
from sfa_logging._base.settings import MEGABYTE
from sfa_logging._masking import masker, secrets_version
from sfa_logging._masking.values import MOST_ITEMS, _Copy

_LONG_TEXT = 1000
_Masked = tuple[bytes, Any]  # a digest, and the masked value unless masking changed nothing


class Digested(dict[str, Any]):
    """A masked object in a list. Its digest spares the journal a look at what it has already."""

    __slots__ = ("digest",)
    digest: bytes


def digest_of(plain: Any) -> bytes:
    # Several times faster than JSON and, unlike `==`, it tells 1 from true. Later versions of
    # marshal write equal values differently.
    return sha256(marshal.dumps(plain, 2)).digest()


class _Seen(ProcessWide):
    def __init__(self) -> None:
        self._current: tuple[int, Recent[_Masked]] | None = None

    def since_the_last_secret(self) -> Recent[_Masked]:
        version, current = secrets_version(), self._current
        if current is None or current[0] != version:
            current = self._current = version, Recent(8 * MEGABYTE)
        return current[1]


class _SparingCopy(_Copy):
    def __init__(self) -> None:
        self._seen = _Seen.get().since_the_last_secret()
        self._mask = masker()
        super().__init__(self._text, MOST_ITEMS)

    def _text(self, text: str) -> str:
        if len(text) < _LONG_TEXT:
            return self._mask(text)
        masked: str = self._once(text, self._mask)[1]
        return masked

    def _sequence(self, items: Any, secret: Any) -> list[Any]:
        # Only among objects does an item's masking not depend on its neighbours.
        if secret or set(map(type, items)) != {dict}:
            return super()._sequence(items, secret)
        copy = []
        for item in items:
            digest, masked = self._once(item, self.of)
            if type(masked) is dict:
                masked = Digested(masked)
                masked.digest = digest
            copy.append(masked)
        return copy

    def _once(self, value: Any, mask: Callable[[Any], Any]) -> _Masked:
        digest = digest_of(value)
        if known := self._seen.get(digest):
            return known[0], value if known[1] is None else known[1]
        if (masked := mask(value)) == value:
            self._seen.put(digest, (digest, None))
            return digest, masked
        text = json.dumps(masked)
        return self._seen.put(digest, (sha256(text.encode()).digest(), masked), len(text))


def clean_plain(value: Any) -> Any:
    """Do what `clean` does, to parsed JSON or a snapshot. The result shares parts with it."""
    return _SparingCopy().of(value)
