"""Masking values that come again and again, as a conversation does, only when they are new."""

from __future__ import annotations

import json
import marshal
from collections.abc import Callable
from hashlib import sha256
from typing import Any, NamedTuple

from sfa_logging._base.cache import BoundedCache, PrefixCache
from sfa_logging._base.runtime import ProcessWide
from sfa_logging._base.settings import MEGABYTE
from sfa_logging._masking.text import masker, secrets_version
from sfa_logging._masking.values import MOST_ITEMS, PlainCopy, clean, snapshot

_LONG_TEXT = 1000
_LONG_LIST = 8
_LARGEST_KEPT = 100_000  # Of a larger object, such as an image, only the digest is kept.
_SCALARS = (int, float, bool, type(None))


class DigestedMessage(dict[str, Any]):
    """A masked object in a list. Its digest spares the journal a look at what it has already."""

    __slots__ = ("digest",)
    digest: bytes


class _MaskedValue(NamedTuple):
    """What masking made of a value, and a digest of that."""

    digest: bytes
    value: Any


class _MaskedMessage(NamedTuple):
    """A masked object of a list, with what is known of the one that was given."""

    masked: Any
    size: int
    has_number: bool


def digest_of(plain: Any) -> bytes:
    """Return a hash of a plain value, by which to know it again within this process."""
    return sha256(_bytes_of(plain)).digest()


def _bytes_of(plain: Any) -> bytes:
    # Several times faster than JSON and, unlike `==`, it tells 1 from true. Later versions of
    # marshal write equal values differently.
    return marshal.dumps(plain, 2)


def _has_number(plain: Any) -> bool:
    if isinstance(plain, dict):
        return any(map(_has_number, plain.values()))
    if isinstance(plain, list):
        return any(map(_has_number, plain))
    return isinstance(plain, (int, float))


class _MaskingCaches:
    """What has been masked while one set of secrets was known."""

    def __init__(self, version: int) -> None:
        self.version = version
        # By the digest of what was given. The value is None where masking changed nothing.
        self.by_digest: BoundedCache[_MaskedValue] = BoundedCache(4 * MEGABYTE)
        self.messages: BoundedCache[_MaskedMessage] = BoundedCache(4 * MEGABYTE)
        self.lists: PrefixCache[list[_MaskedMessage]] = PrefixCache(8 * MEGABYTE)


class _CurrentMaskingCaches(ProcessWide):
    """Starts the caches afresh whenever a secret has been learnt."""

    def __init__(self) -> None:
        self._caches = _MaskingCaches(secrets_version())

    def up_to_date(self) -> _MaskingCaches:
        version = secrets_version()
        caches = self._caches
        if caches.version != version:
            caches = self._caches = _MaskingCaches(version)
        return caches


class _CachingCopy(PlainCopy):
    """A masking walk that looks up long texts and the objects of lists before it masks them."""

    def __init__(self) -> None:
        self._caches = _CurrentMaskingCaches.get().up_to_date()
        self._mask = masker()
        super().__init__(self._masked_text, MOST_ITEMS)

    def _masked_text(self, text: str) -> str:
        if len(text) < _LONG_TEXT:
            return self._mask(text)
        masked: str = self._mask_once(text, digest_of(text), self._mask).value
        return masked

    def _sequence(self, items: Any, secret: Any) -> list[Any]:
        # Only among objects does an item's masking not depend on its neighbours.
        if secret or set(map(type, items)) != {dict}:
            return super()._sequence(items, secret)
        if len(items) <= _LONG_LIST:
            return [self._masked_message(item).masked for item in items]
        # The first is left out of the comparison, since a system prompt may change on every turn.
        messages = [self._masked_message(items[0]), *self._masked_turns(items[1:])]
        return [message.masked for message in messages]

    def _masked_turns(self, turns: list[dict[str, Any]]) -> list[_MaskedMessage]:
        """Mask a list of messages, reusing the results for a start that an earlier list shares."""
        shared, earlier = self._caches.lists.find(turns)
        messages = (earlier or [])[:shared]
        for index, message in enumerate(messages):
            # The cache compares with `==`, which takes 1 for true and for 1.0.
            if message.has_number:
                messages[index] = self._masked_message(turns[index])
        messages += map(self._masked_message, turns[shared:])
        size = sum([message.size for message in messages])
        self._caches.lists.keep(turns, messages, size)
        return messages

    def _masked_message(self, item: dict[str, Any]) -> _MaskedMessage:
        """Mask one object of a list, or return the cached result for an equal one."""
        data = _bytes_of(item)
        given_digest = sha256(data).digest()
        known = self._caches.messages.get(given_digest)
        if known:
            return known
        digest, masked = self._mask_once(item, given_digest, self.of)
        if type(masked) is dict:
            masked = DigestedMessage(masked)
            masked.digest = digest
        message = _MaskedMessage(masked, len(data), _has_number(item))
        if message.size <= _LARGEST_KEPT:
            self._caches.messages.put(given_digest, message, message.size)
        return message

    def _mask_once(self, given: Any, digest: bytes, mask: Callable[[Any], Any]) -> _MaskedValue:
        """Return ``mask(given)`` with its own digest, cached under the `digest` of `given`."""
        cache = self._caches.by_digest
        known = cache.get(digest)
        if known and known.value is None:
            return _MaskedValue(digest, given)
        if known:
            return known
        masked = mask(given)
        if masked == given:
            cache.put(digest, _MaskedValue(digest, None))  # so that no image is kept in memory
            return _MaskedValue(digest, masked)
        text = json.dumps(masked)
        return cache.put(digest, _MaskedValue(sha256(text.encode()).digest(), masked), len(text))


def clean_plain(value: Any) -> Any:
    """Mask parsed JSON or a snapshot through the caches. The result shares parts with it."""
    if _is_small(value):
        return clean(value)
    return _CachingCopy().of(value)


def clean_sparingly(value: object) -> Any:
    """Return a masked copy of any value, as `clean` does, but through the caches."""
    if _is_small(value):
        return clean(value)
    return _CachingCopy().of(snapshot(value))


def _is_small(value: object) -> bool:
    """Tell whether a value is masked sooner than it is looked up, as most tools' arguments are."""
    members = [value]
    if type(value) is dict:
        members = list(value.values())
    for member in members:
        is_short_text = type(member) is str and len(member) < _LONG_TEXT
        if not is_short_text and type(member) not in _SCALARS:
            return False
    return True
