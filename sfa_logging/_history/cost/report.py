"""The cost of a run and its subagents, analysed call by call."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain
from typing import Any

from sfa_logging._history.cost import findings
from sfa_logging._history.cost.breaks import CacheBreak, CacheCheck, SentPrompt
from sfa_logging._history.cost.carrying import CarriedMessage, CarryingLedger
from sfa_logging._history.cost.pricing import CallPricer, CostParts, PricedCall, add_parts
from sfa_logging._history.cost.prompts import PromptReader
from sfa_logging._history.cost.repeats import RepeatedTool, repeated_tools
from sfa_logging._history.groups import ConversationGroup, conversation_groups
from sfa_logging._history.tree import run_tree
from sfa_logging._journal.call_usage import usage_by_call
from sfa_logging._journal.finder import RunFinder
from sfa_logging._journal.model import RecordedRun
from sfa_logging._journal.usage import NO_USAGE, Usage

_MOST_HEAVIEST = 10


class ConversationCost:
    """One conversation's calls, and what was found by comparing each with the one before."""

    def __init__(self, run: RecordedRun, group: ConversationGroup, calls: list[PricedCall]) -> None:
        self.run = run
        self.group = group
        self.calls = calls
        self.breaks: list[CacheBreak] = []
        self.compactions: list[PricedCall] = []
        self.unmarked: list[tuple[PricedCall, float]] = []  # with what marks would have saved
        self.messages: list[CarriedMessage] = []
        self.opening: SentPrompt | None = None
        self._has_used_cache = any(
            call.tokens.cache_read + call.tokens.cache_write for call in calls
        )

    def analyse(self, reader: PromptReader, earlier_opening: SentPrompt | None) -> None:
        """Fill in the breaks, compactions and carried messages, by comparing successive calls.

        `earlier_opening` is the first prompt of the run's conversation before this one.
        """
        ledger = CarryingLedger()
        previous = None
        for call in self.calls:
            if not call.input_tokens:
                continue  # It was turned away, and so neither read the cache nor filled it.
            if previous is None:
                current = SentPrompt(
                    call, reader.prompt_of(call.span, previous_call=None, previous=[])
                )
                self.opening = current
            else:
                items = reader.prompt_of(call.span, previous.call.span, previous.items)
                current = SentPrompt(call, items)
                self._note(call, CacheCheck(previous, current))
            ledger.add(call, current.items)
            previous = current
        self.messages = ledger.close()
        if earlier_opening and self.opening:
            self._compare_openings(earlier_opening, self.opening)

    def _note(self, call: PricedCall, check: CacheCheck) -> None:
        """Note what the comparison found at a call: a compaction, a break, or a saving by marks."""
        if check.is_compaction:
            self.compactions.append(call)
        if not _tells_of_the_cache(call):
            return
        cache_break = check.cache_break(has_used_cache=self._has_used_cache)
        if cache_break:
            self.breaks.append(cache_break)
        saving = check.saving_by_marks()
        if saving:
            self.unmarked.append((call, saving))

    def _compare_openings(self, earlier: SentPrompt, own: SentPrompt) -> None:
        """Add a break if this conversation's instructions differ from the last one's.

        Separate tasks can share their instructions in the cache, unless those keep changing.
        """
        earlier_end = earlier.call.span.end_time
        if earlier_end is None or earlier_end > own.call.span.start_time:
            return  # Nothing was in the cache yet.
        cache_break = CacheCheck(earlier, own).cache_break(has_used_cache=self._has_used_cache)
        if cache_break and cache_break.is_in_instructions and _tells_of_the_cache(own.call):
            self.breaks.insert(0, cache_break)

    def calls_as_json(self) -> list[dict[str, Any]]:
        """Return each call's tokens, as a chart of them needs."""
        compactions = set(self.compactions)
        rows = []
        for call in self.calls:
            rows.append(
                {
                    "runId": self.run.run_id,
                    "call": call.number,
                    "conversation": self.group.number,
                    "model": call.span.name,
                    **call.usage.as_json(),
                    "cachedTokens": call.tokens.cache_read,
                    "cacheWriteTokens": call.tokens.cache_write,
                    "newTokens": call.uncached_tokens,
                    "cachedShare": cached_share([call]),
                    "isCompaction": call in compactions,
                }
            )
        return rows


class CostReport:
    """Where the money of some runs went. The first is the one that the report is about.

    `unseen` is what further runs spent, of which only their lines are left.
    """

    def __init__(self, runs: list[RecordedRun], unseen: Usage = NO_USAGE) -> None:
        self.runs = runs
        self.unseen = unseen
        self.usage = sum((run.usage for run in runs), unseen)
        self.conversations: list[ConversationCost] = []
        self.repeats: list[RepeatedTool] = []
        pricer = CallPricer()
        reader = PromptReader()
        for run in runs:
            usages = usage_by_call(run)
            opening = None
            for group in conversation_groups(run):
                calls = [pricer.price(run, span, usages[span]) for span in group.calls]
                conversation = ConversationCost(run, group, calls)
                conversation.analyse(reader, opening)
                opening = conversation.opening or opening
                self.conversations.append(conversation)
            self.repeats += repeated_tools(run, usages)
        self.repeats.sort(key=lambda each: (each.dollars or 0, len(each.spans)), reverse=True)
        self.calls = list(chain.from_iterable(each.calls for each in self.conversations))
        self.breaks = list(chain.from_iterable(each.breaks for each in self.conversations))
        self._messages = list(chain.from_iterable(each.messages for each in self.conversations))

    @property
    def has_messages(self) -> bool:
        """False if the content of the calls was not recorded."""
        return bool(self._messages)

    def parts(self) -> CostParts:
        """Return the whole cost by kind of token. What no call accounts for is in `other`."""
        parts = add_parts(call.parts for call in self.calls)
        explained = sum(parts) - parts.other
        return parts._replace(other=max(0, (self.usage.cost or 0) - explained))

    def heaviest(self) -> list[CarriedMessage]:
        """Return the messages that were dearest to carry, or without prices, the largest in sum."""

        def weight(message: CarriedMessage) -> tuple[float, int]:
            return message.dollars, message.tokens * message.times_sent

        return sorted(self._messages, key=weight, reverse=True)[:_MOST_HEAVIEST]

    def findings(self) -> list[findings.CostFinding]:
        """Return the few things that would save most; none if there is nothing to save."""
        unmarked = list(chain.from_iterable(each.unmarked for each in self.conversations))
        candidates = chain(
            findings.findings_in_breaks(self.breaks),
            findings.findings_in_unmarked(unmarked),
            findings.findings_in_messages(self._messages),
            findings.findings_in_repeats(self.repeats),
        )
        return findings.best_findings(candidates, self.usage.cost or 0)

    def as_json(self) -> dict[str, Any]:
        """Return the report as `sfa-log cost --json` prints it."""
        parts = self.parts()
        conversations = []
        for each in self.conversations:
            owner = {"runId": each.run.run_id, "agent": each.run.agent}
            share = {"cachedShare": cached_share(each.calls)}
            conversations.append({**owner, **each.group.as_json(), **share})
        return {
            "runId": self.runs[0].run_id,
            **self.usage.as_json(),
            "cachedShare": cached_share(self.calls),
            "parts": {
                "cachedUsd": round(parts.cached, 9),
                "cacheWriteUsd": round(parts.cache_write, 9),
                "newUsd": round(parts.new, 9),
                "outputUsd": round(parts.output, 9),
                "otherUsd": round(parts.other, 9),
            },
            "findings": [finding.as_json() for finding in self.findings()],
            "cacheBreaks": [each.as_json() for each in self.breaks],
            "heaviest": [message.as_json() for message in self.heaviest()],
            "repeats": [repeat.as_json() for repeat in self.repeats],
            "conversations": conversations,
            "calls": list(chain.from_iterable(each.calls_as_json() for each in self.conversations)),
        }


def _tells_of_the_cache(call: PricedCall) -> bool:
    """Tell whether a call's counts show how the prompt cache was used.

    Tokens that were only estimated say nothing of it, and a replayed call was not paid for.
    """
    is_guessed = call.usage.estimated_calls and not call.span.attributes.get("usage")
    return not is_guessed and not call.span.attributes.get("replayed")


def cached_share(calls: Iterable[PricedCall]) -> float | None:
    """Return the part of some calls' input that was read from a cache; None if they had none."""
    cached = 0
    whole = 0
    for call in calls:
        cached += call.tokens.cache_read
        whole += call.input_tokens
    if not whole:
        return None
    return round(cached / whole, 6)


def cost_report(finder: RunFinder, top: RecordedRun) -> CostReport:
    """Analyse a run and every run below it."""
    runs = [top]
    unseen = NO_USAGE
    for level, node in run_tree(finder, top).walk():
        if level == 0:
            continue
        run = node.load(finder)
        if run:
            runs.append(run)
        elif node.entry:
            unseen += Usage.of_line(node.entry)
    return CostReport(runs, unseen)
