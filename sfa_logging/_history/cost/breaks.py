"""Telling from two successive calls of a conversation whether the prompt cache failed, and why.

A provider reads a prompt from its cache as far as the first character that differs from an
earlier one. So what a call repeats of the one before, and was not cached, was paid twice.
"""

from __future__ import annotations

from enum import Enum
from typing import Any, NamedTuple

from sfa_logging._base.cache import length_of_shared_start
from sfa_logging._base.text import excerpt
from sfa_logging._history.cost.pricing import PricedCall
from sfa_logging._history.cost.prompts import (
    SYSTEM_ROLES,
    TOOLS_ROLE,
    PromptItem,
    has_cache_mark,
    size_of,
)
from sfa_logging._journal.usage import cost_as_json

_SMALLEST_CACHED = 1024  # tokens; no provider caches a shorter prompt
_SMALLEST_LOSS = 256  # tokens; providers cache in blocks, so a few are always left over
_SMALLEST_SHARE_MISSED = 0.25  # Without a changed text, less than this is a cache's normal lag.
_SHORTEST_LIFETIME = 300  # seconds
_LARGEST_SHARE_AFTER_COMPACTION = 0.75
_CHARACTERS_BEFORE = 40
_LONGEST_EXCERPT = 100


class BreakCause(str, Enum):
    """Why the cache was not used. The values are `cause` in the output of `sfa-log cost`."""

    TEXT = "text changed"
    MODEL = "model changed"
    PAUSE = "pause"
    COMPACTION = "compaction"
    UNKNOWN = "unknown"


class SentPrompt(NamedTuple):
    """A call, and what it sent."""

    call: PricedCall
    items: list[PromptItem]


class TextChange(NamedTuple):
    """The first text in which a prompt differs from the one before, from a little ahead of it."""

    where: str  # such as "the system prompt" or "message 4 (tool)"
    role: str
    message: int | None  # its number in the request, from 1; None for the tools' definitions
    before: str
    after: str


class CacheBreak(NamedTuple):
    """A call that paid in full for tokens which the call before it had sent already."""

    call: PricedCall
    previous: PricedCall
    cause: BreakCause
    lost_tokens: int
    lost_dollars: float | None  # None if the model's rates are not known
    pause_seconds: float
    change: TextChange | None

    @property
    def is_in_instructions(self) -> bool:
        """Whether it came from a change of the system prompt or of the tools' definitions."""
        if self.cause is not BreakCause.TEXT or self.change is None:
            return False
        return self.change.role in (TOOLS_ROLE, *SYSTEM_ROLES)

    def as_json(self) -> dict[str, Any]:
        return {
            "runId": self.call.run.run_id,
            "call": self.call.number,
            "previousCall": self.previous.number,
            "cause": self.cause.value,
            "lostTokens": self.lost_tokens,
            "lostUsd": cost_as_json(self.lost_dollars),
            "pauseMs": round(self.pause_seconds * 1000),
            "change": self.change._asdict() if self.change else None,
        }


class CacheCheck:
    """Compares a call with the one before it in its conversation."""

    def __init__(self, previous: SentPrompt, current: SentPrompt) -> None:
        self._previous = previous
        self._current = current
        self.shared = length_of_shared_start(previous.items, current.items)  # a number of items
        self._has_changed = self.shared < min(len(previous.items), len(current.items))
        self._repeated_tokens = self._count_repeated_tokens()

    @property
    def is_compaction(self) -> bool:
        """Whether the program has made the conversation much shorter, which is worth a break."""
        largest = _LARGEST_SHARE_AFTER_COMPACTION * self._previous.call.input_tokens
        return self._has_changed and self._current.call.input_tokens < largest

    def cache_break(self, *, has_used_cache: bool) -> CacheBreak | None:
        """Return the break of the cache at the current call, or None if there was none.

        `has_used_cache` if any call of the conversation read from it or wrote to it.
        """
        call = self._current.call
        previous = self._previous.call
        cacheable = self._cacheable_tokens()
        lost_tokens = cacheable - call.tokens.cache_read
        if cacheable < _SMALLEST_CACHED or lost_tokens < _SMALLEST_LOSS:
            return None
        pause = call.span.start_time - previous.span.start_time
        cause = self._cause(pause)
        if cause is BreakCause.UNKNOWN and lost_tokens < _SMALLEST_SHARE_MISSED * cacheable:
            return None
        # With no sign of a cache, only a price for cached tokens tells that the model has one.
        has_discount = call.rates is not None and call.rates.cache_read < call.rates.input
        if not has_used_cache and (not has_discount or cause is BreakCause.UNKNOWN):
            return None
        lost_dollars = None
        if call.rates:
            lost_dollars = lost_tokens * max(0, call.price_of_uncached - call.price_of_cached)
        return CacheBreak(call, previous, cause, lost_tokens, lost_dollars, pause, self._change())

    def saving_by_marks(self) -> float:
        """Return the dollars that cache marks, such as `cache_control`, would have saved this call.

        It is 0 for a model that caches without them.
        """
        call = self._current.call
        cached_or_lost = max(self._cacheable_tokens(), call.tokens.cache_read)
        unmarked_tokens = self._repeated_tokens - cached_or_lost
        if call.rates is None or unmarked_tokens < _SMALLEST_CACHED:
            return 0
        # Writing the new tokens to the cache costs more than just sending them.
        new_tokens = call.input_tokens - self._repeated_tokens
        saved = unmarked_tokens * (call.rates.input - call.rates.cache_read)
        surcharge = new_tokens * (call.rates.cache_write - call.rates.input)
        return (saved - surcharge) / 1_000_000

    def _cacheable_tokens(self) -> int:
        """Return how many of the repeated tokens the earlier call left in the cache."""
        previous = self._previous.call
        if not _needs_cache_marks(previous):
            return self._repeated_tokens
        if previous.tokens.cache_write:
            stored = previous.tokens.cache_read + previous.tokens.cache_write
            return min(self._repeated_tokens, stored)
        if previous.tokens.cache_read:  # Its marks stand no further than this.
            return min(self._repeated_tokens, previous.tokens.cache_read)
        # A gateway may leave the tokens that were written out of its account.
        if has_cache_mark(previous.span):
            return self._repeated_tokens
        return 0

    def _count_repeated_tokens(self) -> int:
        """Estimate how much of the earlier prompt is in this one, at whatever place."""
        old_items = self._previous.items
        share = 1.0
        if self.shared < len(old_items):
            repeated_size = size_of(old_items[: self.shared]) + self._size_repeated_later()
            share = min(1, repeated_size / size_of(old_items))
        tokens = round(share * self._previous.call.input_tokens)
        return min(tokens, self._current.call.input_tokens)

    def _size_repeated_later(self) -> int:
        """Return the size of what both prompts have after their first difference."""
        if not self._has_changed:
            return 0
        old_items = self._previous.items[self.shared :]
        new_items = self._current.items[self.shared :]
        repeated = set(old_items).intersection(new_items)
        size = size_of([item for item in new_items if item in repeated])
        old = old_items[0]
        new = new_items[0]
        if old.role == new.role and not repeated.intersection((old, new)):
            size += _length_in_common(old.text, new.text)  # It was edited, not replaced.
        return size

    def _cause(self, pause_seconds: float) -> BreakCause:
        if self._current.call.span.name != self._previous.call.span.name:
            return BreakCause.MODEL
        if self.is_compaction:
            return BreakCause.COMPACTION
        is_expired = pause_seconds > _SHORTEST_LIFETIME and not self._current.call.tokens.cache_read
        # A change near the prompt's end does not explain why none of it was cached.
        is_change_early = 2 * self.shared < len(self._previous.items)
        if self._has_changed and (is_change_early or not is_expired):
            return BreakCause.TEXT
        if pause_seconds > _SHORTEST_LIFETIME:
            return BreakCause.PAUSE
        return BreakCause.UNKNOWN

    def _change(self) -> TextChange | None:
        """Return the first text in which the prompts differ; None if one only extends the other."""
        if not self._has_changed:
            return None
        old = self._previous.items[self.shared]
        new = self._current.items[self.shared]
        start = max(0, length_of_shared_start(old.text, new.text) - _CHARACTERS_BEFORE)
        before = excerpt(old.text, start, _LONGEST_EXCERPT)
        after = excerpt(new.text, start, _LONGEST_EXCERPT)
        if TOOLS_ROLE in (old.role, new.role):
            return TextChange("the tools' definitions", TOOLS_ROLE, None, before, after)
        number = self.shared + 1
        if self._current.items[0].role == TOOLS_ROLE:
            number -= 1
        where = f"message {number} ({new.role})"
        if new.role in SYSTEM_ROLES and number == 1:
            where = "the system prompt"
        return TextChange(where, new.role, number, before, after)


def _needs_cache_marks(call: PricedCall) -> bool:
    """Claude, and any model on Bedrock, caches only what a request marks. Others need no mark."""
    return "claude" in call.span.name.lower() or call.span.attributes.get("api") == "converse"


def _length_in_common(old: str, new: str) -> int:
    """Return the length of the start and the end that two texts share."""
    start = length_of_shared_start(old, new)
    return start + length_of_shared_start(old[start:][::-1], new[start:][::-1])
