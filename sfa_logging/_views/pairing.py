"""Deciding which subagent, call or tool of one run stands for which of another run."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

_Item = TypeVar("_Item")
_MOST_CANDIDATES = 64  # Of items that overlapped in time, no more are compared with each other.


def pair_in_order(
    of_a: Sequence[_Item],
    of_b: Sequence[_Item],
    is_same: Callable[[_Item, _Item], bool],
    period: Callable[[_Item], tuple[float, float]],
) -> Iterator[tuple[_Item | None, _Item | None]]:
    """Pair two runs' items in order. An item without a counterpart is paired with None.

    Concurrent work may begin in either order. So among B's items that began before its next one
    ended, one that `is_same` as A's item is preferred.
    """
    unpaired = list(reversed(of_b))  # The next one is last, where it is cheap to remove.
    for item in of_a:
        if not unpaired:
            yield item, None
            continue
        position = _position_of_counterpart(item, unpaired, is_same, period)
        yield item, unpaired.pop(position)
    for item in reversed(unpaired):
        yield None, item


def _position_of_counterpart(
    item: _Item,
    unpaired: list[_Item],
    is_same: Callable[[_Item, _Item], bool],
    period: Callable[[_Item], tuple[float, float]],
) -> int:
    """Return a position in `unpaired`, whose last item is the next in order."""
    last = len(unpaired) - 1
    _, end_of_next = period(unpaired[last])
    concurrent = []
    for position in range(last, max(-1, last - _MOST_CANDIDATES), -1):
        start, _ = period(unpaired[position])
        if start <= end_of_next:
            concurrent.append(position)
    if len(concurrent) > 1:
        for position in concurrent:
            if is_same(item, unpaired[position]):
                return position
    return last
