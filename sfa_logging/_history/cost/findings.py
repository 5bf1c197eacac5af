"""Putting into plain words the few things that would save most. All savings are estimates."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from enum import Enum
from statistics import median_low
from typing import Any, NamedTuple

from sfa_logging._base.text import format_duration
from sfa_logging._history.cost.breaks import BreakCause, CacheBreak
from sfa_logging._history.cost.carrying import CarriedMessage
from sfa_logging._history.cost.pricing import PricedCall
from sfa_logging._history.cost.repeats import RepeatedTool
from sfa_logging._journal.model import RecordedRun
from sfa_logging._journal.usage import cost_as_json

_MOST_FINDINGS = 4
_SMALLEST_SHARE = 0.03  # of the whole cost
_FEWEST_HEAVY_TOKENS = 2000
_TIMES_THE_USUAL_SIZE = 3
_FEWEST_TIMES = 3  # Twice is normal, as when tests are run before and after a change.


class FindingKind(str, Enum):
    """The values are `kind` in the output of `sfa-log cost`."""

    CACHE_BREAK = "cache break"
    CACHE_UNUSED = "cache unused"
    HEAVY_RESULT = "heavy result"
    REPEATED_TOOL = "repeated tool"


class CostFinding(NamedTuple):
    """One way to save. `details` are lines to show below the sentence, such as a changed text."""

    kind: FindingKind
    dollars: float
    run: RecordedRun
    call: int  # the first at which it shows
    text: str
    details: tuple[str, ...] = ()

    def as_json(self) -> dict[str, Any]:
        return {
            "kind": self.kind.value,
            "runId": self.run.run_id,
            "call": self.call,
            "savingUsd": cost_as_json(self.dollars),
            "text": self.text,
            "details": list(self.details),
        }


def best_findings(findings: Iterable[CostFinding], whole_cost: float) -> list[CostFinding]:
    """Return the few that would save most, and none that would save next to nothing."""
    worthwhile = [each for each in findings if each.dollars > _SMALLEST_SHARE * whole_cost]
    return sorted(worthwhile, key=lambda each: each.dollars, reverse=True)[:_MOST_FINDINGS]


def findings_in_breaks(breaks: list[CacheBreak]) -> Iterator[CostFinding]:
    """Yield one for all of an agent's breaks that have one cause which it can avoid."""
    alike: dict[tuple[str, BreakCause, str], list[CacheBreak]] = {}
    for each in breaks:
        if each.cause not in (BreakCause.COMPACTION, BreakCause.UNKNOWN):
            role = ""
            if each.change and each.cause is BreakCause.TEXT:
                role = each.change.role
            alike.setdefault((each.call.run.agent, each.cause, role), []).append(each)
    for group in alike.values():
        first = group[0]
        calls = f"call {first.call.number}"
        if len(group) > 1:
            calls = f"{len(group):,} calls, from call {first.call.number} on"
        details: tuple[str, ...] = ()
        if first.change and first.cause is BreakCause.TEXT:
            details = (f"before: {first.change.before}", f"after:  {first.change.after}")
        text = f"The prompt cache broke at {calls}, because {_reason_and_advice(first)}"
        dollars = sum(each.lost_dollars or 0 for each in group)
        call = first.call
        yield CostFinding(FindingKind.CACHE_BREAK, dollars, call.run, call.number, text, details)


def _reason_and_advice(first: CacheBreak) -> str:
    if first.cause is BreakCause.MODEL:
        return (
            f"the model changed from {first.previous.span.name} to {first.call.span.name}."
            " Each model has a cache of its own."
        )
    if first.change and first.cause is BreakCause.TEXT:
        return (
            f"{first.change.where} changed. Keep the start of the prompt the same, and put what"
            " changes at its end."
        )
    return (
        f"it expired in a pause of {format_duration(first.pause_seconds * 1000)}."
        " Ask the provider to keep it longer, or shorten the pause."
    )


def findings_in_unmarked(savings: list[tuple[PricedCall, float]]) -> Iterator[CostFinding]:
    """Yield one for each agent that resent much of its prompt without asking for the cache."""
    by_agent: dict[str, list[tuple[PricedCall, float]]] = {}
    for call, dollars in savings:
        by_agent.setdefault(call.run.agent, []).append((call, dollars))
    for group in by_agent.values():
        first, _ = group[0]
        text = (
            f"From call {first.number} on, earlier messages were sent again at the full price."
            f" {first.span.name} caches a prompt only as far as the request marks it, so mark the"
            " last message (cache_control, or cachePoint on Bedrock)."
        )
        total = sum(dollars for _, dollars in group)
        yield CostFinding(FindingKind.CACHE_UNUSED, total, first.run, first.number, text)


def findings_in_messages(messages: list[CarriedMessage]) -> Iterator[CostFinding]:
    """Yield one for each tool result that is far larger than others, and was sent on and on."""
    results = [message for message in messages if message.item.role == "tool"]
    sizes = [result.tokens for result in results]
    fewest_tokens = _FEWEST_HEAVY_TOKENS
    if len(sizes) > _FEWEST_TIMES:
        fewest_tokens = max(fewest_tokens, _TIMES_THE_USUAL_SIZE * median_low(sizes))
    for result in results:
        if result.tokens >= fewest_tokens and result.times_sent >= _FEWEST_TIMES:
            text = (
                f"The result of {result.tool or 'a tool'} at call {result.call.number} has about"
                f" {result.tokens:,} tokens, and was sent {result.times_sent:,} times."
                " Have the tool return less."
            )
            kind = FindingKind.HEAVY_RESULT
            dollars = result.dollars - result.first_dollars
            details = (result.preview,)
            yield CostFinding(kind, dollars, result.call.run, result.call.number, text, details)


def findings_in_repeats(repeats: list[RepeatedTool]) -> Iterator[CostFinding]:
    for repeat in repeats:
        if len(repeat.spans) >= _FEWEST_TIMES and repeat.dollars:
            first_call = repeat.call_numbers[0]
            text = (
                f"{repeat.name} was called {len(repeat.spans):,} times with the same arguments and"
                f" the same result, from call {first_call} on. The model may be stuck in a loop."
            )
            kind = FindingKind.REPEATED_TOOL
            details = (repeat.arguments,)
            yield CostFinding(kind, repeat.dollars, repeat.run, first_call, text, details)
