"""What it cost to carry each message of a conversation, which every later request sends again.

What a message owes is its share of the calls' input cost that is not yet in its `dollars`.
"""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from sfa_logging._base.cache import length_of_shared_start
from sfa_logging._base.text import brief
from sfa_logging._history.cost.pricing import PricedCall
from sfa_logging._history.cost.prompts import SYSTEM_ROLES, TOOLS_ROLE, PromptItem, size_of
from sfa_logging._journal.usage import cost_as_json

_LONGEST_PREVIEW = 80


@dataclass(slots=True, eq=False)
class CarriedMessage:
    """One message over a whole conversation. Its tokens and cost are estimates."""

    item: PromptItem
    call: PricedCall  # the one that said it or asked for it, or else the first that sent it
    tool: str | None  # whose result it is
    tokens: int
    times_sent: int = 0
    dollars: float = 0
    first_dollars: float = 0  # the part of `dollars` for the first time

    def as_json(self) -> dict[str, Any]:
        return {
            "runId": self.call.run.run_id,
            "call": self.call.number,
            "role": self.item.role,
            "tool": self.tool,
            "tokens": self.tokens,
            "timesSent": self.times_sent,
            "costUsd": cost_as_json(self.known_dollars),
            "text": self.preview,
        }

    @property
    def known_dollars(self) -> float | None:
        """Like `dollars`, but None if the model's rates are not known."""
        if self.call.rates is None:
            return None
        return self.dollars

    @property
    def preview(self) -> str:
        return brief(self.item.text, _LONGEST_PREVIEW)


@dataclass(slots=True)
class _PromptSlot:
    """A message's place in the latest prompt, and what it and all before it still owe."""

    message: CarriedMessage
    dollars_per_character: float = 0
    times_sent: int = 0


class _PromptSection:
    """Successive messages of the latest prompt, and what they owe.

    A call charges them all at once, by a note on the last. The notes are passed towards the start
    when messages leave. So the work does not grow with the section's length.
    """

    def __init__(self) -> None:
        self._items: list[PromptItem] = []
        self._slots: list[_PromptSlot] = []
        self._ends: list[int] = []  # the size of the section up to and including each slot

    @property
    def size(self) -> int:
        return self._ends[-1] if self._ends else 0

    def change_to(self, items: list[PromptItem]) -> list[PromptItem]:
        """Move on to the next prompt's items, and return those that are yet to be placed.

        The slots of the start that both prompts share stay, and the others are settled.
        """
        shared = length_of_shared_start(self._items, items)
        self.settle_from(shared)
        self._items = items
        return items[shared:]

    def place(self, message: CarriedMessage) -> None:
        self._ends.append(self.size + message.item.size)
        self._slots.append(_PromptSlot(message))

    def charge(self, call: PricedCall, tokens_per_character: float, cached_size: float) -> None:
        """Charge all at the full price, and refund the difference to the start that was cached."""
        if not self._slots:
            return
        last = self._slots[-1]
        last.times_sent += 1
        last.dollars_per_character += call.price_of_uncached * tokens_per_character
        refund = (call.price_of_uncached - call.price_of_cached) * tokens_per_character
        wholly_cached = bisect_right(self._ends, cached_size)
        if wholly_cached:
            self._slots[wholly_cached - 1].dollars_per_character -= refund
            cached_size -= self._ends[wholly_cached - 1]
        if wholly_cached < len(self._slots):
            self._slots[wholly_cached].message.dollars -= refund * cached_size

    def settle_from(self, index: int) -> None:
        """Remove the slots from an index on, and add what they owe to their messages."""
        while len(self._slots) > index:
            slot = self._slots.pop()
            self._ends.pop()
            slot.message.dollars += slot.dollars_per_character * slot.message.item.size
            slot.message.times_sent += slot.times_sent
            if self._slots:
                self._slots[-1].dollars_per_character += slot.dollars_per_character
                self._slots[-1].times_sent += slot.times_sent


class CarryingLedger:
    """Shares each call's input cost among its messages by their size.

    The instructions are kept apart from the turns, since they may change on every call.
    """

    def __init__(self) -> None:
        self._messages: dict[PromptItem, CarriedMessage] = {}
        self._instructions = _PromptSection()
        self._turns = _PromptSection()
        self._tool_names: dict[str, str] = {}  # by the ids of their calls
        self._previous: PricedCall | None = None

    def add(self, call: PricedCall, items: list[PromptItem]) -> None:
        """Take the next call, and its whole prompt."""
        instructions = list(takewhile(_is_instruction, items))
        new_instructions = self._instructions.change_to(instructions)
        new_turns = self._turns.change_to(items[len(instructions) :])
        size = self._instructions.size + self._turns.size + size_of(new_instructions + new_turns)
        if size:
            tokens_per_character = call.input_tokens / size
            cached_size = call.tokens.cache_read / tokens_per_character
            for section, new in ((self._instructions, new_instructions), (self._turns, new_turns)):
                for item in new:
                    known = self._messages.get(item)
                    section.place(known or self._begin(item, call, tokens_per_character))
                section.charge(call, tokens_per_character, cached_size)
                cached_size = max(0, cached_size - section.size)
        self._previous = call

    def close(self) -> list[CarriedMessage]:
        """Return every message with its totals."""
        self._instructions.settle_from(0)
        self._turns.settle_from(0)
        return list(self._messages.values())

    def _begin(
        self, item: PromptItem, call: PricedCall, tokens_per_character: float
    ) -> CarriedMessage:
        """Start the account of a message that is sent for the first time."""
        self._tool_names.update(item.asks)
        tool = None
        if item.role == "tool":
            tool = item.answers_name or self._tool_names.get(item.answers_id or "")
        origin = call
        if self._previous and item.role in ("tool", "assistant"):
            origin = self._previous
        tokens = round(item.size * tokens_per_character)
        message = CarriedMessage(item, origin, tool, tokens)
        message.first_dollars = tokens * call.price_of_uncached
        self._messages[item] = message
        return message


def _is_instruction(item: PromptItem) -> bool:
    return item.role == TOOLS_ROLE or item.role in SYSTEM_ROLES
