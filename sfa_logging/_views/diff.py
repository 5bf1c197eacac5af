"""Finding the first place at which two runs, A and B, differ. Their subagents are compared too.

The runs are said to part there. A run's journal holds its recorded LLM calls and tools; its line is
its summary in the shared log, which is all that an unrecorded run has. A difference that does not
count, such as the time of day, is set aside. Each method `_in_...` returns the differences in one
part of two runs.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Enum
from itertools import zip_longest
from typing import Any

from sfa_logging._base.cache import PrefixCache
from sfa_logging._base.settings import MEGABYTE
from sfa_logging._base.text import as_text
from sfa_logging._history.conversation import RequestReader
from sfa_logging._history.timeline import TimelineRow
from sfa_logging._journal.calls import said_in
from sfa_logging._journal.model import RecordedRun, RecordedSpan, SpanContainer
from sfa_logging._llm.messages import parameters_of
from sfa_logging._llm.parts import MediaPart, Message, Part, ToolCall, ToolResult
from sfa_logging._llm.volatile.kinds import ToleratedChange
from sfa_logging._llm.volatile.origins import Origin, origin_of_role
from sfa_logging._llm.volatile.sections import (
    comparable_instructions,
    comparable_options,
    sections_of_options,
)
from sfa_logging._llm.word_diff import DiffSegment, WordDiff
from sfa_logging._masking.repeats import digest_of
from sfa_logging._masking.text import mask
from sfa_logging._views.pairing import pair_in_order

_NOTHING = "(nothing)"
# These parameters name an earlier reply by the id that the provider gave it.
_PROVIDERS_IDS = ("previous_response_id", "conversation")


class DiffKind(Enum):
    """What it is that differs. The values are those of `diff --json`."""

    PROMPT = "prompt"
    PARAMETERS = "parameters"
    REPLY = "reply"
    TOOL_CALL = "tool call"
    RESULT = "result"
    INPUT = "input"
    OUTCOME = "outcome"


@dataclass(frozen=True, slots=True)
class DiffChange:
    """One text that differs. `label` says which, such as ``message 2, user``."""

    kind: DiffKind
    label: str
    pieces: list[DiffSegment]

    @property
    def title(self) -> str:
        """The kind, and the label if that says more."""
        if self.label in self.kind.value:
            return self.kind.value
        return f"{self.kind.value} ({self.label})"


@dataclass(frozen=True, slots=True)
class DiffPosition:
    """What differs at one call of an agent, counted from 1. `time` is when that was in run A."""

    agent: str
    call: int
    changes: list[DiffChange]
    time: float
    # The call's run and its number there, in A and in B; empty unless both were recorded.
    sides: tuple[tuple[RecordedRun, int], ...] = ()
    has_call: bool = True  # False if no call of the agent is known. Then `call` is 1.

    @property
    def place(self) -> str:
        """Such as ``at call 3 of coder``."""
        if self.has_call:
            return f"at call {self.call} of {self.agent}"
        return f"in {self.agent}"


@dataclass(frozen=True, slots=True)
class Divergence:
    """Where two runs part.

    `decision` is where their models first ask for different tools, if that is later than `first`.
    """

    first: DiffPosition
    decision: DiffPosition | None


@dataclass(frozen=True, slots=True)
class RunComparison:
    """All that comparing two runs has found. `divergence` is None if they do not part."""

    divergence: Divergence | None
    set_aside: list[ToleratedChange]  # differences that do not count, such as the time of day
    is_going_on: bool  # A run has not ended, so they may yet part.
    is_readable: bool  # Both top runs have journals with content.
    unreadable_agents: list[str]  # of which only the lines were compared


def compare_runs(a: TimelineRow, b: TimelineRow) -> RunComparison:
    """Compare two runs with all below them. Volatile values and providers' ids do not count."""
    pairs = list(_run_pairs(a, b))
    divergence = _divergence_of(pairs)
    set_aside = []
    for pair in pairs:
        set_aside += pair.set_aside()
    unreadable = [pair.agent for pair in pairs if pair.a and pair.b and not pair.is_readable]
    return RunComparison(
        divergence,
        set_aside=list(dict.fromkeys(set_aside)),
        is_going_on=any(_is_running(pair.a) or _is_running(pair.b) for pair in pairs),
        is_readable=pairs[0].is_readable,
        unreadable_agents=list(dict.fromkeys(unreadable)),
    )


def parting(a: TimelineRow, b: TimelineRow) -> Divergence | None:
    """Return where two runs part; None if they are not known to."""
    return compare_runs(a, b).divergence


def _divergence_of(pairs: list[_RunPair]) -> Divergence | None:
    differences = []
    for pair in pairs:
        differences += pair.first_differences()
    # An input that differs nearly always shows in a prompt, which says more.
    first = _earliest(differences) or _earliest(pair.input_difference() for pair in pairs)
    if first is None:
        return None
    if _has_other_tool_call(first.changes):
        return Divergence(first, None)
    return Divergence(first, _earliest(pair.first_decision() for pair in pairs))


def _is_running(scope: TimelineRow | SpanContainer | None) -> bool:
    return scope is not None and scope.status == "running"


def _earliest(positions: Iterable[DiffPosition | None]) -> DiffPosition | None:
    found = [position for position in positions if position]
    return min(found, key=lambda position: position.time, default=None)


def _has_other_tool_call(changes: list[DiffChange]) -> bool:
    return any(change.kind is DiffKind.TOOL_CALL for change in changes)


def _run_pairs(a: TimelineRow, b: TimelineRow) -> Iterator[_RunPair]:
    """Yield the two runs, and each pair of subagents that stand for each other."""
    pending = [_RunPair(a, b, a.start)]
    while pending:
        pair = pending.pop()
        yield pair
        if pair.a and pair.b:
            pending += _subagent_pairs(pair.a, pair.b)


def _subagent_pairs(a: TimelineRow, b: TimelineRow) -> Iterator[_RunPair]:
    """Pair the subagents that two runs started themselves, by name and then by order."""
    started_by_a = _subagents(a)
    started_by_b = _subagents(b)
    for name in dict.fromkeys(row.name for row in started_by_a + started_by_b):
        of_a = [row for row in started_by_a if row.name == name]
        of_b = [row for row in started_by_b if row.name == name]
        for in_a, in_b in pair_in_order(of_a, of_b, _have_same_input, _row_period):
            if (in_a is None and _is_running(a)) or (in_b is None and _is_running(b)):
                continue  # It may yet be started.
            if in_a:
                yield _RunPair(in_a, in_b, in_a.start)
            elif in_b:
                yield _RunPair(None, in_b, a.start + in_b.start - b.start)


def _subagents(run: TimelineRow) -> list[TimelineRow]:
    """Return the runs that a run started itself, from within any of its spans, in order."""
    found = []
    pending = list(run.children)
    while pending:
        row = pending.pop()
        if row.node:  # a run, and not a span
            found.append(row)
        else:
            pending += row.children
    return sorted(found, key=lambda row: row.start)


def _have_same_input(a: TimelineRow, b: TimelineRow) -> bool:
    return _RunPair(a, b, start=0).input_difference() is None


# Who wrote each kind of text, which decides what may be set aside in it.
_ORIGINS = {
    DiffKind.INPUT: Origin.TASK,
    DiffKind.PROMPT: Origin.TASK,
    DiffKind.PARAMETERS: Origin.ENVIRONMENT,
    DiffKind.RESULT: Origin.ENVIRONMENT,
    DiffKind.OUTCOME: Origin.ENVIRONMENT,
    DiffKind.REPLY: Origin.REPLY,
    DiffKind.TOOL_CALL: Origin.REPLY,
}


class _RunPair:
    """Compares one run of A's tree with its counterpart in B's. Either may be missing.

    `start` is when the run began, or would have begun, by the clock of run A.
    """

    def __init__(self, a: TimelineRow | None, b: TimelineRow | None, start: float) -> None:
        self.a = a
        self.b = b
        self._start = start
        rows = [row for row in (a, b) if row]
        self.agent = rows[0].name
        self._runs = [row.run for row in rows if row.run]
        # Calls can be compared only if both runs have journals, and those have the content.
        self.is_readable = len([run for run in self._runs if run.has_content]) == 2
        self._lines = [row.node.entry for row in rows if row.node and row.node.entry]
        if len(self._lines) < 2:
            self._lines = []
        self._bookkeeping: list[ToleratedChange] = []  # set aside before texts are compared
        circumstances = [({**run.process, "input": run.input}, _period(run)) for run in self._runs]
        self._word_diff = WordDiff(*circumstances)
        self._requests_of_a: RequestReader[Message] = RequestReader(lambda message: message)
        self._requests_of_b: RequestReader[Message] = RequestReader(lambda message: message)
        self._equal_requests: PrefixCache[None] = PrefixCache(MEGABYTE)
        self._calls: list[tuple[RecordedSpan | None, RecordedSpan | None]] = []

    def input_difference(self) -> DiffPosition | None:
        """Return how the runs' inputs differ; None if they do not, or if that is not known."""
        if self.is_readable:
            in_a, in_b = (_canonical_json(run.input) for run in self._runs)
        elif self._lines:
            in_a, in_b = (mask(line.input_summary) for line in self._lines)
        else:
            return None
        changes = self._compare(DiffKind.INPUT, "input", in_a, in_b)
        is_yet_to_be_set = (not in_a and _is_running(self.a)) or (not in_b and _is_running(self.b))
        if not changes or is_yet_to_be_set:
            return None
        return DiffPosition(self.agent, 1, changes, self._start, has_call=bool(self._calls))

    def set_aside(self) -> list[ToleratedChange]:
        """Return the differences that did not count, in all that has been compared so far."""
        return self._word_diff.set_aside + self._bookkeeping

    def first_differences(self) -> list[DiffPosition]:
        """Return the first difference in the calls, in the tools, and in how the run ended."""
        if self.a is None or self.b is None:
            changes = self._compare(DiffKind.OUTCOME, "subagent", _ran(self.a), _ran(self.b))
            return [DiffPosition(self.agent, 1, changes, self._start, has_call=False)]
        found = []
        if self.is_readable:
            run_a, run_b = self._runs
            self._calls = list(pair_in_order(run_a.calls, run_b.calls, self._ask_the_same, _period))
            found += [self._first_in_calls(), self._first_in_tools()]
        changes = self._in_endings(self.a, self.b)
        if changes:
            found.append(self._at_nearest_call(len(self._calls), changes, self.a.end))
        return [self._with_sides(position, position.call) for position in found if position]

    def _in_endings(self, a: TimelineRow, b: TimelineRow) -> list[DiffChange]:
        """Compare how the runs ended, as far as that is known of both."""
        if {a.status, b.status} & {"running", "missing"}:
            return []
        results: list[list[Any]] = [[], []]
        if self.is_readable:
            results = [[run.problem, run.output] for run in self._runs]
        elif self._lines:  # Agents in other languages do not mask their lines.
            results = [[mask(line.output_summary)] for line in self._lines]
        results_of_a, results_of_b = results
        endings = _ending(a, results_of_a), _ending(b, results_of_b)
        return self._compare(DiffKind.OUTCOME, "outcome", *endings)

    def _is_yet_to_come(self, a: RecordedSpan | None, b: RecordedSpan | None) -> bool:
        """Tell whether one of two spans is missing only because its run has not got that far."""
        return (a is None and _is_running(self.a)) or (b is None and _is_running(self.b))

    def _with_sides(self, position: DiffPosition, call_in_b: int) -> DiffPosition:
        """Return the position with its `sides` filled in, if both runs were recorded."""
        if len(self._runs) < 2:
            return position
        run_a, run_b = self._runs
        return replace(position, sides=((run_a, position.call), (run_b, call_in_b)))

    def first_decision(self) -> DiffPosition | None:
        """Return the first reply that asks for other tools. Call `first_differences` first.

        Failed calls are passed over, so that a retry in one run shifts nothing.
        """
        answered_in_a = [a for a, _ in self._calls if a and a.status == "ok"]
        answered_in_b = [b for _, b in self._calls if b and b.status == "ok"]
        for a, b in zip(answered_in_a, answered_in_b, strict=False):
            changes = self._in_replies(a, b)
            if _has_other_tool_call(changes):
                position = DiffPosition(self.agent, a.call_number or 1, changes, _end(a))
                return self._with_sides(position, b.call_number or 1)
        return None

    def _first_in_calls(self) -> DiffPosition | None:
        """Return the first LLM call whose request or reply differs, or that only one run made."""
        time = self._start
        for number, (a, b) in enumerate(self._calls, 1):
            if a:
                time = a.start_time
                number = a.call_number or number
            if self._is_yet_to_come(a, b):
                return None
            if a is None or b is None:
                changes = self._compare(DiffKind.PROMPT, "call", _call_made(a), _call_made(b))
                return DiffPosition(self.agent, number, changes, time)
            changes = self._in_requests(a, b)
            if not changes and not (_is_running(a) or _is_running(b)):
                time = _end(a)
                changes = self._in_replies(a, b)
            if changes:
                return DiffPosition(self.agent, number, changes, time)
        return None

    def _first_in_tools(self) -> DiffPosition | None:
        """Compare the tools that the programs reported. Inferred ones are in the calls already."""
        run_a, run_b = self._runs
        tools_of_a = [tool for tool in run_a.tool_calls if not tool.attributes.get("inferred")]
        tools_of_b = [tool for tool in run_b.tool_calls if not tool.attributes.get("inferred")]
        if self._calls and not (tools_of_a and tools_of_b):
            return None  # One program does not report its tools, so only the calls can tell.
        time = self._start
        for a, b in pair_in_order(tools_of_a, tools_of_b, self._have_same_arguments, _period):
            if a:
                time = a.start_time
            if self._is_yet_to_come(a, b):
                return None
            changes = self._in_arguments(a, b)
            if changes:
                return self._at_nearest_call(run_a.calls_sent_by(time), changes, time)
            if a and b and not (_is_running(a) or _is_running(b)):
                time = _end(a)
                changes = self._compare(DiffKind.RESULT, a.name, _tool_result(a), _tool_result(b))
            if changes:
                # A result makes a difference at the next call, which is told of it.
                return self._at_nearest_call(run_a.calls_sent_by(time) + 1, changes, time)
        return None

    def _at_nearest_call(self, number: int, changes: list[DiffChange], time: float) -> DiffPosition:
        """Place a difference that is in no call at the nearest call that exists."""
        number = max(1, min(number, len(self._calls)))
        return DiffPosition(self.agent, number, changes, time, has_call=bool(self._calls))

    def _have_same_arguments(self, a: RecordedSpan, b: RecordedSpan) -> bool:
        return not self._in_arguments(a, b)

    def _in_arguments(self, a: RecordedSpan | None, b: RecordedSpan | None) -> list[DiffChange]:
        return self._compare(DiffKind.TOOL_CALL, "tool", _tool_call(a), _tool_call(b))

    def _ask_the_same(self, a: RecordedSpan, b: RecordedSpan) -> bool:
        return not self._in_requests(a, b)

    def _in_requests(self, a: RecordedSpan, b: RecordedSpan) -> list[DiffChange]:
        """Compare two calls' parameters and messages, and note what is set aside in them."""
        changes = self._compare(DiffKind.PARAMETERS, "parameters", _parameters(a), _parameters(b))
        self._bookkeeping += _bookkeeping_changes(a, b)
        messages = list(zip_longest(self._requests_of_a.of(a), self._requests_of_b.of(b)))
        # A request repeats the one before, whose messages need not be compared again.
        known_equal, _ = self._equal_requests.find(messages)
        for number, (in_a, in_b) in enumerate(messages[known_equal:], known_equal + 1):
            role = (in_a or in_b).role
            kind = DiffKind.PROMPT
            if role == "tool":
                kind = DiffKind.RESULT
            label = f"message {number}, {role}"
            texts = _message_text(in_a), _message_text(in_b)
            changes += self._compare(kind, label, *texts, origin_of_role(role))
            if role == "system" and texts[0] == texts[1] and in_a.content != in_b.content:
                rule = "billing lines, or the order of tools, in the system prompt"
                self._bookkeeping.append(ToleratedChange(rule, old="", new=""))
        if not changes:
            self._equal_requests.keep(messages, None)
        return changes

    def _in_replies(self, a: RecordedSpan, b: RecordedSpan) -> list[DiffChange]:
        words_of_a, tools_of_a = _reply_texts(a)
        words_of_b, tools_of_b = _reply_texts(b)
        in_words = self._compare(DiffKind.REPLY, "reply", words_of_a, words_of_b)
        in_tools = self._compare(DiffKind.TOOL_CALL, "tool", tools_of_a, tools_of_b)
        return in_words + in_tools

    def _compare(
        self, kind: DiffKind, label: str, in_a: str, in_b: str, origin: Origin | None = None
    ) -> list[DiffChange]:
        """Return how two texts differ, as a list of one change or of none."""
        in_a = in_a.strip() or _NOTHING
        in_b = in_b.strip() or _NOTHING
        if in_a == in_b:
            return []
        if _NOTHING in (in_a, in_b):
            return [DiffChange(kind, label, [DiffSegment(in_a, in_b, is_change=True)])]
        pieces = self._word_diff.between(in_a, in_b, origin or _ORIGINS[kind])
        if not pieces:
            return []
        return [DiffChange(kind, label, pieces)]


def _bookkeeping_changes(a: RecordedSpan, b: RecordedSpan) -> list[ToleratedChange]:
    """Return what differs in the parts of two requests that `_parameters` leaves out or sorts."""
    parameters_of_a = parameters_of(a.shared_input)
    parameters_of_b = parameters_of(b.shared_input)
    if parameters_of_a == parameters_of_b:
        return []
    in_a = sections_of_options(parameters_of_a).set_aside
    in_b = sections_of_options(parameters_of_b).set_aside
    changes = []
    for rule, what in sorted(in_a.keys() | in_b.keys()):
        old = in_a.get((rule, what), "")
        new = in_b.get((rule, what), "")
        if old != new:
            changes.append(ToleratedChange(f"{rule} ({what})", old, new))
    return changes


def _end(scope: SpanContainer) -> float:
    return scope.end_time or scope.start_time


def _period(scope: SpanContainer) -> tuple[float, float]:
    return scope.start_time, _end(scope)


def _row_period(row: TimelineRow) -> tuple[float, float]:
    return row.start, row.end


# The rest turns each thing that is compared into text. What a run lacks becomes "".


def _ran(row: TimelineRow | None) -> str:
    if row is None:
        return ""
    return f"{row.name} ran"


def _ending(row: TimelineRow, results: list[Any]) -> str:
    """Return a run's status and exit code, and then `results`, such as its error and output."""
    exit_code = None
    if row.node and row.node.source:
        exit_code = row.node.source.exit_code
    words = [row.status, ""]
    if exit_code:
        words = [row.status, f"(exit {exit_code})"]
    return " ".join(words + [_canonical_json(result) for result in results])


def _call_made(call: RecordedSpan | None) -> str:
    if call is None:
        return ""
    return f"a call to {call.name}"


def _parameters(call: RecordedSpan) -> str:
    parameters = {**comparable_options(parameters_of(call.shared_input)), "model": call.name}
    for name in _PROVIDERS_IDS:
        parameters.pop(name, None)
    return _canonical_json(parameters)


def _reply_texts(call: RecordedSpan) -> tuple[str, str]:
    """Return a reply's words with the call's error, and the tool calls that it asks for."""
    words = []
    tool_calls = []
    for message in said_in(call):
        for part in message.parts:
            if isinstance(part, ToolCall):
                tool_calls.append(_part_text(part))
            else:
                words.append(_part_text(part))
    words.append(call.problem or "")
    return "\n".join(words), "\n".join(tool_calls)


def _tool_call(tool: RecordedSpan | None) -> str:
    if tool is None:
        return ""
    return f"{tool.name} {_canonical_json(tool.input)}"


def _tool_result(tool: RecordedSpan) -> str:
    return tool.problem or _canonical_json(tool.output)


def _message_text(message: Message | None) -> str:
    if message is None:
        return ""
    text = "\n".join(_part_text(part) for part in message.parts)
    if message.role in ("system", "developer"):
        text = comparable_instructions(text)
    return f"{message.role}: {text}"


def _part_text(part: Part) -> str:
    if isinstance(part, ToolCall):
        return f"{part.name} {part.arguments}"
    if isinstance(part, ToolResult):
        text = "\n".join(_part_text(inner) for inner in part.parts)
        if part.is_error:
            return f"(error) {text}"
        return text
    if isinstance(part, MediaPart) and part.data:
        return f"{part.text} #{digest_of(part.data).hex()[:8]}"
    return part.text


def _canonical_json(value: Any) -> str:
    """Return text as it is, and any other value as JSON whose keys are sorted."""
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(json.loads(as_text(value), object_hook=_sorted_object), ensure_ascii=False)


def _sorted_object(members: dict[str, Any]) -> dict[str, Any]:
    """Neither the order of keys nor that of a schema's `required` means anything."""
    if isinstance(members.get("required"), list):
        members["required"] = sorted(members["required"], key=str)
    return dict(sorted(members.items()))
