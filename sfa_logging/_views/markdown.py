"""Fitting sections of Markdown into a number of characters, and saying what that cost."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from sfa_logging._base.text import shorten

_SHORTEST_EXCERPT = 300
_EXCERPT_SHARE = 12  # No block of a crowded section takes more than this part of it.
_NOTE_ROOM = 90  # for a line of the last section


@dataclass(frozen=True)
class Block:
    """A line of ours, then users' text in a fence that it cannot close."""

    heading: str
    text: str | None = None
    language: str = "text"

    def render(self, longest: int | None = None) -> str:
        heading = f"{self.heading}\n\n" if self.heading else ""
        if self.text is None:
            return heading
        text = self.text.rstrip("\n")
        if longest is not None:
            text = shorten(text, longest)
        fence = "`" * max(3, 1 + max(map(len, re.findall("`{3,}", text)), default=0))
        return f"{heading}{fence}{self.language}\n{text}\n{fence}\n\n"


def first_first(count: int) -> list[int]:
    return list(range(count))


def ends_first(count: int) -> list[int]:
    """The last, the opening two that set the task, then the rest from the end."""
    backwards = range(count - 1, -1, -1)
    return list(dict.fromkeys([*backwards[:1], *range(min(2, count)), *backwards]))


@dataclass
class Section:
    """`weight` is its share of the room when not all fit. `priority` orders its blocks' indexes."""

    title: str
    blocks: list[Block]
    unit: str
    weight: int = 1
    priority: Callable[[int], list[int]] = first_first
    shortens_evenly: bool = True
    size: int = field(init=False)

    def __post_init__(self) -> None:
        self.size = len(self.render_whole())

    def render_whole(self) -> str:
        return f"## {self.title}\n\n" + "".join(block.render() for block in self.blocks)

    def render(self, room: int) -> tuple[str, str | None]:
        """Return at most `room` characters, and what had to go."""
        if self.size <= room:
            return self.render_whole(), None
        kept = self._choose(room - len(f"## {self.title}\n\n") - len(self._gap(len(self.blocks))))
        parts, previous = [f"## {self.title}\n\n"], -1
        for index in (*sorted(kept), len(self.blocks)):
            parts += [self._gap(index - previous - 1), kept.get(index, "")]
            previous = index
        return "".join(parts) if kept else "", self._loss(kept)

    def _gap(self, count: int) -> str:
        return f"[... {self.unit} left out: {count} ...]\n\n" if count else ""

    def _choose(self, room: int) -> dict[int, str]:
        room -= len(self._gap(len(self.blocks)))  # A second gap can open, after the first blocks.
        longest = self._longest_text(room)
        kept = {}
        for index in self.priority(len(self.blocks)):
            block = self.blocks[index]
            text = block.render(longest)
            if len(text) > room:
                frame = len(block.render()) - len((block.text or "").rstrip("\n"))
                if block.text and room - frame >= _SHORTEST_EXCERPT // 3:
                    kept[index] = block.render(room - frame)
                break
            kept[index] = text
            room -= len(text)
        return kept

    def _longest_text(self, room: int) -> int | None:
        """Shorten the longest blocks before dropping any, as far as that leaves them useful."""
        if not self.shortens_evenly:
            return None
        lengths = [len((block.text or "").rstrip("\n")) for block in self.blocks]
        shares = _share(room - (self.size - sum(lengths)), lengths, [1] * len(lengths))
        return max(*shares, room // _EXCERPT_SHARE, _SHORTEST_EXCERPT)

    def _loss(self, kept: dict[int, str]) -> str:
        dropped = [block for index, block in enumerate(self.blocks) if index not in kept]
        shortened = sum(text != self.blocks[index].render() for index, text in kept.items())
        losses = [f"{len(dropped)} left out"] * bool(dropped)
        losses += [f"{shortened} shortened"] * bool(shortened)
        return f"{self.title}: of {len(self.blocks)} {self.unit}, {' and '.join(losses)}"


def _share(room: int, needs: Sequence[int], weights: Sequence[int]) -> list[int]:
    """Divide by weight. What one does not need goes to the others."""
    shares, weight_left, room = [0] * len(needs), sum(weights), max(0, room)
    for index in sorted(range(len(needs)), key=lambda index: needs[index] / weights[index]):
        shares[index] = min(needs[index], room * weights[index] // weight_left)
        room -= shares[index]
        weight_left -= weights[index]
    return shares


def fit(title: str, sections: list[Section], max_chars: int | None) -> tuple[str, list[str]]:
    """Return the document, and the lines of its last section, on what was left out."""
    opening = f"# {title}\n\n"
    if max_chars is None or len(opening) + sum(each.size for each in sections) <= max_chars:
        return opening + "".join(each.render_whole() for each in sections), []
    closing = f"## Left out\n\nTo fit {max_chars:,} characters:\n\n"
    room = max_chars - len(opening) - len(closing) - _NOTE_ROOM * len(sections)
    shares = _share(room, [each.size for each in sections], [each.weight for each in sections])
    rendered = [each.render(share) for each, share in zip(sections, shares, strict=True)]
    losses = [loss for _, loss in rendered if loss]
    body = "".join(text for text, _ in rendered)
    return opening + body + closing + "".join(f"- {loss}.\n" for loss in losses), losses
