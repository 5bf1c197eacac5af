"""The first place at which two runs part, subagents included."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, TypeVar

from sfa_logging._base.cache import PrefixCache
from sfa_logging._base.settings import MEGABYTE
from sfa_logging._base.text import as_text
from sfa_logging._history.conversation import RequestReader
from sfa_logging._history.timeline import TimelineRow
from sfa_logging._journal.calls import said_in
from sfa_logging._journal.model import RecordedRun, RecordedSpan
from sfa_logging._llm.messages import parameters_of
from sfa_logging._llm.parts import MediaPart, Message, Part, ToolCall, ToolResult
from sfa_logging._llm.word_diff import DiffSegment, WordDiff
from sfa_logging._masking.repeats import digest_of

_Each = TypeVar("_Each")
_NOTHING = "(nothing)"
# These name an earlier reply by the id that the provider gave it.
_PROVIDERS_IDS = ("previous_response_id", "conversation")
_MOST_AT_ONCE = 64  # calls that are compared with each other because they overlapped


@dataclass(frozen=True, slots=True)
class DiffChange:
    """`kind` is `prompt`, `parameters`, `reply`, `tool call`, `result`, `input` or `outcome`."""

    kind: str
    label: str
    pieces: list[DiffSegment]


@dataclass(frozen=True, slots=True)
class DiffPosition:
    """What differs at one call of an agent, counted from 1. `time` orders places, in run A."""

    agent: str
    call: int
    changes: list[DiffChange]
    time: float


@dataclass(frozen=True, slots=True)
class Divergence:
    """`decision` is where a model first calls other tools, if that is later than `first`."""

    first: DiffPosition
    decision: DiffPosition | None


def parting(a: TimelineRow, b: TimelineRow) -> Divergence | None:
    """Compare two runs with all below them. Volatile values and providers' ids do not count."""
    pairs = [_RunPair(*pair) for pair in _paired_runs(a, b)]
    places = [place for pair in pairs for place in pair.first_places()]
    inputs = [place for pair in pairs if (place := pair.input())]
    # An input that differs nearly always shows in a prompt, which says more.
    first = min(places or inputs, key=lambda place: place.time, default=None)
    if first is None:
        return None
    decisions = (place for pair in pairs if (place := pair.first_decision()))
    decision = min(decisions, key=lambda place: place.time, default=None)
    is_news = decision and not any(change.kind == "tool call" for change in first.changes)
    return Divergence(first, decision if is_news else None)


def _paired_runs(
    a: TimelineRow, b: TimelineRow
) -> Iterator[tuple[TimelineRow | None, TimelineRow | None, float]]:
    """Yield the runs that stand for each other, with the time of their start in run A."""
    pending: list[tuple[TimelineRow | None, TimelineRow | None, float]] = [(a, b, a.start)]
    while pending:
        yield (pair := pending.pop())
        if (one := pair[0]) and (other := pair[1]):
            ours, theirs = _subagents(one), _subagents(other)
            for name in dict.fromkeys(row.name for row in ours + theirs):
                left, right = ([row for row in s if row.name == name] for s in (ours, theirs))
                for x, y in _paired(left, right, _have_one_input, lambda row: (row.start, row.end)):
                    start = x.start if x else one.start + (y.start if y else 0) - other.start
                    pending.append((x, y, start))


def _subagents(run: TimelineRow) -> list[TimelineRow]:
    found, pending = [], list(run.children)
    while pending:
        row = pending.pop()
        if row.node:
            found.append(row)
        else:
            pending += row.children
    return sorted(found, key=lambda row: row.start)


def _have_one_input(a: TimelineRow, b: TimelineRow) -> bool:
    return _RunPair(a, b, 0).input() is None


def _paired(
    ours: Sequence[_Each],
    theirs: Sequence[_Each],
    is_same: Callable[[_Each, _Each], bool],
    period: Callable[[_Each], tuple[float, float]],
) -> Iterator[tuple[_Each | None, _Each | None]]:
    """Pair in order. Work that went on at the same time may have begun in another order."""
    rest = list(theirs)[::-1]
    for one in ours:
        until = period(rest[-1])[1] if rest else 0
        rivals = [each for each in rest[: -_MOST_AT_ONCE - 1 : -1] if period(each)[0] <= until]
        twins = (each for each in rivals if is_same(one, each)) if rivals[1:] else iter(())
        other = next(twins, rest[-1] if rest else None)
        if other is not None:
            del rest[-1 - rivals.index(other) if other in rivals else -1]
        yield one, other
    yield from ((None, other) for other in reversed(rest))


class _RunPair:
    def __init__(self, a: TimelineRow | None, b: TimelineRow | None, start: float) -> None:
        self._rows, self._start = (a, b), start
        self._agent = next(row.name for row in (a, b) if row)
        self._runs = [row.run for row in (a, b) if row and row.run]
        self._words = WordDiff(*((run.process, _period(run)) for run in self._runs))
        self._requests: list[RequestReader[Message]] = [
            RequestReader(lambda one: one) for _ in "ab"
        ]
        self._equal_requests: PrefixCache[None] = PrefixCache(MEGABYTE)
        self._calls: list[tuple[RecordedSpan | None, RecordedSpan | None]] = []

    def input(self) -> DiffPosition | None:
        changes = self._changes("input", "input", *(_given(row) for row in self._rows))
        return DiffPosition(self._agent, 1, changes, self._start) if changes else None

    def first_places(self) -> Iterator[DiffPosition]:
        """Yield the first difference in the calls, in the tools, and in how the run ended."""
        a, b = self._rows
        if not (a and b):
            ran = [f"{self._agent} ran" if row else _NOTHING for row in (a, b)]
            yield DiffPosition(
                self._agent, 1, self._changes("outcome", "subagent", *ran), self._start
            )
            return
        if len(self._runs) == 2:
            ours, theirs = (run.calls for run in self._runs)
            self._calls = list(_paired(ours, theirs, self._ask_the_same, _period))
            yield from filter(None, (self._first_call(), self._first_tool()))
        if changes := self._changes("outcome", "outcome", _ending(a), _ending(b)):
            yield DiffPosition(self._agent, max(1, len(self._calls)), changes, a.end)

    def first_decision(self) -> DiffPosition | None:
        """Failed calls are passed over, so that a retry in one run shifts nothing."""
        ours, theirs = (
            [call for pair in self._calls if (call := pair[side]) and not call.problem]
            for side in (0, 1)
        )
        for a, b in zip(ours, theirs, strict=False):
            changes = self._in_replies(a, b)
            if any(change.kind == "tool call" for change in changes):
                return DiffPosition(self._agent, a.call_number or 1, changes, _period(a)[1])
        return None

    def _first_call(self) -> DiffPosition | None:
        time = self._start
        for place, (a, b) in enumerate(self._calls, 1):
            if not (a and b):
                made = [f"a call to {call.name}" if call else _NOTHING for call in (a, b)]
                changes, time = self._changes("prompt", "call", *made), a.start_time if a else time
            elif changes := self._in_requests(a, b):
                time = a.start_time
            else:
                changes, time = self._in_replies(a, b), _period(a)[1]
            if changes:
                number = a.call_number if a else None
                return DiffPosition(self._agent, number or place, changes, time)
        return None

    def _first_tool(self) -> DiffPosition | None:
        """Tools that were inferred are in the calls already."""
        ours, theirs = (
            [tool for tool in run.tool_calls if not tool.attributes.get("inferred")]
            for run in self._runs
        )
        if self._calls and not (ours and theirs):  # Only one of the two has spans for them.
            return None
        time = self._start
        for a, b in _paired(ours, theirs, lambda a, b: not self._in_arguments(a, b), _period):
            time, changes = a.start_time if a else time, self._in_arguments(a, b)
            if a and b and not changes:
                results = (tool.problem or _json(tool.output) for tool in (a, b))
                time, changes = _period(a)[1], self._changes("result", a.name, *results)
            if changes:
                earlier = self._runs[0].calls_sent_by(time)
                number = earlier + (changes[0].kind == "result")  # The next call is told of it.
                return DiffPosition(
                    self._agent, max(1, min(number, len(self._calls))), changes, time
                )
        return None

    def _in_arguments(self, a: RecordedSpan | None, b: RecordedSpan | None) -> list[DiffChange]:
        calls = (f"{tool.name} {_json(tool.input)}" if tool else _NOTHING for tool in (a, b))
        return self._changes("tool call", "tool", *calls)

    def _ask_the_same(self, a: RecordedSpan, b: RecordedSpan) -> bool:
        return not self._in_requests(a, b)

    def _in_requests(self, a: RecordedSpan, b: RecordedSpan) -> list[DiffChange]:
        changes = self._changes("parameters", "parameters", _parameters(a), _parameters(b))
        pairs = list(zip_longest(self._requests[0].of(a), self._requests[1].of(b)))
        known_equal, _ = self._equal_requests.find(pairs)
        for number, (one, other) in enumerate(pairs[known_equal:], known_equal):
            role = (one or other).role
            kind, label = "result" if role == "tool" else "prompt", f"message {number + 1}, {role}"
            changes += self._changes(kind, label, _whole_text(one), _whole_text(other))
        if not changes:
            self._equal_requests.keep(pairs, None)
        return changes

    def _in_replies(self, a: RecordedSpan, b: RecordedSpan) -> list[DiffChange]:
        parts = [[part for message in said_in(call) for part in message.parts] for call in (a, b)]
        texts = [
            "\n".join(
                [*(_text(p) for p in side if not isinstance(p, ToolCall)), call.problem or ""]
            )
            for side, call in zip(parts, (a, b), strict=True)
        ]
        tools = ["\n".join(_text(p) for p in side if isinstance(p, ToolCall)) for side in parts]
        return self._changes("reply", "reply", *texts) + self._changes("tool call", "tool", *tools)

    def _changes(self, kind: str, label: str, old: str, new: str) -> list[DiffChange]:
        old, new = old.strip() or _NOTHING, new.strip() or _NOTHING
        is_one_sided = (old == _NOTHING) != (new == _NOTHING)
        pieces = [DiffSegment(old, new)] if is_one_sided else self._words.between(old, new)
        return [DiffChange(kind, label, pieces)] if pieces else []


def _period(scope: RecordedSpan | RecordedRun) -> tuple[float, float]:
    return scope.start_time, scope.end_time or scope.start_time


def _given(row: TimelineRow | None) -> str:
    if row and row.run:
        return _json(row.run.input)
    return row.node.entry.input_summary if row and row.node and row.node.entry else ""


def _ending(row: TimelineRow) -> str:
    entry = row.node.entry if row.node else None
    said = (row.run.problem, row.run.output) if row.run else (entry and entry.output_summary,)
    code = row.run.exit_code if row.run else entry and entry.exit_code
    return " ".join([row.status, f"(exit {code})" if code else "", *map(_json, said)])


def _parameters(call: RecordedSpan) -> str:
    given = {**parameters_of(call.shared_input), "model": call.name}
    return _json({name: value for name, value in given.items() if name not in _PROVIDERS_IDS})


def _whole_text(message: Message | None) -> str:
    return f"{message.role}: " + "\n".join(map(_text, message.parts)) if message else ""


def _text(part: Part) -> str:
    if isinstance(part, ToolCall):
        return f"{part.name} {part.arguments}"
    if isinstance(part, ToolResult):
        return "(error) " * part.is_error + "\n".join(map(_text, part.parts))
    if isinstance(part, MediaPart) and part.data:
        return f"{part.text} #{digest_of(part.data).hex()[:8]}"
    return part.text


def _json(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(json.loads(as_text(value), object_hook=_in_order), ensure_ascii=False)


def _in_order(members: dict[str, Any]) -> dict[str, Any]:
    """Neither the order of keys nor that of a schema's `required` means anything."""
    if isinstance(required := members.get("required"), list):
        members["required"] = sorted(required, key=str)
    return dict(sorted(members.items()))
