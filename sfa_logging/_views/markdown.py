"""Fitting sections of Markdown into a number of characters, and saying what had to go."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sfa_logging._base.text import shorten

_SHORTEST_EXCERPT = 300  # characters of a block that is shortened to make room for others
_SHORTEST_LAST_EXCERPT = 100  # characters of a block that only fills the room that is left
_EXCERPT_SHARE = 12  # In a crowded section, a block may still take this part of the room.
_ROOM_FOR_A_LOSS = 90  # characters for one line of the closing section


@dataclass(frozen=True)
class MarkdownBlock:
    """A line of ours, then users' text in a code fence that the text cannot close."""

    heading: str
    text: str | None = None
    language: str = "text"

    @property
    def text_length(self) -> int:
        return len((self.text or "").rstrip("\n"))

    def render(self, longest: int | None = None) -> str:
        """Return the Markdown, with the text shortened to `longest` characters."""
        heading = ""
        if self.heading:
            heading = f"{self.heading}\n\n"
        if self.text is None:
            return heading
        text = self.text.rstrip("\n")
        if longest is not None:
            text = shorten(text, longest)
        fence = _fence_around(text)
        return f"{heading}{fence}{self.language}\n{text}\n{fence}\n\n"


def _fence_around(text: str) -> str:
    """Return a fence that is longer than any run of backticks in the text."""
    longest = max(re.findall("`{3,}", text), key=len, default="``")
    return longest + "`"


def in_their_order(count: int) -> list[int]:
    """Rank the indexes of `count` blocks in their own order."""
    return list(range(count))


def ends_first(count: int) -> list[int]:
    """Rank the last block first, then the opening two that set the task, then from the end."""
    backwards = list(reversed(range(count)))
    opening = list(range(min(2, count)))
    return list(dict.fromkeys(backwards[:1] + opening + backwards))


class FittedSection(NamedTuple):
    """A section's Markdown, and a sentence on what it lost, if it lost anything."""

    markdown: str
    loss: str | None


@dataclass
class MarkdownSection:
    """A titled list of blocks.

    `unit` is what a block is called when some are left out. `weight` decides the section's share
    of the room when not all sections fit. `priority` gives the blocks' indexes, the most important
    first. With `shortens_evenly`, long blocks are shortened before any block is dropped.
    """

    title: str
    blocks: list[MarkdownBlock]
    unit: str
    weight: int = 1
    priority: Callable[[int], list[int]] = in_their_order
    shortens_evenly: bool = True
    size: int = field(init=False)

    def __post_init__(self) -> None:
        self.size = len(self.render_whole())

    def render_whole(self) -> str:
        return self._heading() + "".join(block.render() for block in self.blocks)

    def render(self, room: int) -> FittedSection:
        """Fit the section into `room` characters."""
        if self.size <= room:
            return FittedSection(self.render_whole(), None)
        # Blocks can be missing in two places: after the opening ones, and at the end.
        room_for_gaps = 2 * len(self._gap(len(self.blocks)))
        kept = self._choose(room - len(self._heading()) - room_for_gaps)
        if not kept:
            return FittedSection("", self._loss(kept))
        parts = [self._heading()]
        next_index = 0
        for index in sorted(kept):
            parts.append(self._gap(index - next_index))
            parts.append(kept[index])
            next_index = index + 1
        parts.append(self._gap(len(self.blocks) - next_index))
        return FittedSection("".join(parts), self._loss(kept))

    def _heading(self) -> str:
        return f"## {self.title}\n\n"

    def _gap(self, count: int) -> str:
        """Return the line that stands in for `count` dropped blocks."""
        if not count:
            return ""
        return f"[... {self.unit} left out: {count} ...]\n\n"

    def _choose(self, room: int) -> dict[int, str]:
        """Return the Markdown of the most important blocks that fit, by their indexes."""
        longest = self._longest_text(room)
        kept = {}
        for index in self.priority(len(self.blocks)):
            block = self.blocks[index]
            markdown = block.render(longest)
            if len(markdown) > room:
                frame_length = len(block.render()) - block.text_length
                if block.text and room - frame_length >= _SHORTEST_LAST_EXCERPT:
                    kept[index] = block.render(room - frame_length)
                break
            kept[index] = markdown
            room -= len(markdown)
        return kept

    def _longest_text(self, room: int) -> int | None:
        """Return the length to cut long texts to, so that all fit if that leaves them useful."""
        if not self.shortens_evenly:
            return None
        lengths = [block.text_length for block in self.blocks]
        frames_length = self.size - sum(lengths)
        shares = _divide(room - frames_length, lengths, weights=[1] * len(lengths))
        return max(*shares, room // _EXCERPT_SHARE, _SHORTEST_EXCERPT)

    def _loss(self, kept: dict[int, str]) -> str:
        """Return a sentence on how many blocks were dropped and how many shortened."""
        dropped = len(self.blocks) - len(kept)
        shortened = [index for index in kept if kept[index] != self.blocks[index].render()]
        losses = []
        if dropped:
            losses.append(f"{dropped} left out")
        if shortened:
            losses.append(f"{len(shortened)} shortened")
        return f"{self.title}: of {len(self.blocks)} {self.unit}, {' and '.join(losses)}"


def _divide(room: int, needs: Sequence[int], weights: Sequence[int]) -> list[int]:
    """Divide room by weight. What one party does not need goes to the others."""
    shares = [0] * len(needs)
    room_left = max(0, room)
    weight_left = sum(weights)
    modest_first = sorted(range(len(needs)), key=lambda index: needs[index] / weights[index])
    for index in modest_first:
        shares[index] = min(needs[index], room_left * weights[index] // weight_left)
        room_left -= shares[index]
        weight_left -= weights[index]
    return shares


def fit(
    title: str, sections: list[MarkdownSection], max_chars: int | None
) -> tuple[str, list[str]]:
    """Return the document, and the lines of its closing section on what was left out."""
    opening = f"# {title}\n\n"
    sizes = [section.size for section in sections]
    if max_chars is None or len(opening) + sum(sizes) <= max_chars:
        return opening + "".join(section.render_whole() for section in sections), []
    closing = f"## Left out\n\nTo fit {max_chars:,} characters:\n\n"
    room = max_chars - len(opening) - len(closing) - _ROOM_FOR_A_LOSS * len(sections)
    shares = _divide(room, sizes, [section.weight for section in sections])
    body = ""
    losses = []
    for section, share in zip(sections, shares, strict=True):
        fitted = section.render(share)
        body += fitted.markdown
        if fitted.loss:
            losses.append(fitted.loss)
            closing += f"- {fitted.loss}.\n"
    return opening + body + closing, losses
