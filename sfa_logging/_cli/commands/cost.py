"""`sfa-log cost`: where a run's money went, and what would save most of it."""

from __future__ import annotations

import argparse
import shutil
import textwrap
from collections import Counter
from collections.abc import Sequence

from sfa_logging._base.printable import printable
from sfa_logging._base.text import format_duration, truncate
from sfa_logging._cli import cells, options, selection
from sfa_logging._cli.terminal import Row, is_terminal, print_json, print_table_that_fits
from sfa_logging._history.cost.breaks import BreakCause, CacheBreak
from sfa_logging._history.cost.pricing import PricedCall
from sfa_logging._history.cost.report import CostReport, cost_report
from sfa_logging._journal.model import RecordedRun
from sfa_logging._journal.usage import counted, format_cost, format_share

EXAMPLES = """\
examples:
  sfa-log cost                     the recorded run that was written to last
  sfa-log cost coder-17982 --all   with a row for every call
  sfa-log cost --json | jq '.cacheBreaks[] | [.call, .lostUsd]'

It covers the run and its subagents. ~ marks an estimate: every saving is one, and
so is each message's share of a call's tokens. Savings can overlap, so do not add
them up. The parts by kind of token add up to the recorded cost.

--json has costUsd, cachedShare, parts, findings, conversations and calls, and:
  cacheBreaks   call, lostUsd, lostTokens, cause, pauseMs, and change, which has
                the first text that differed
  heaviest      call, tool, role, tokens, timesSent, costUsd
  repeats       tool, count, calls, arguments, costUsd
Each of these also has its runId. A cost that is not known is null."""
_MOST_ROWS = 5
_MOST_CALLS = 30
_WIDEST_TEXT = 100
_BAR_WIDTH = 20
_NUMERIC = (
    "CALL",
    "CALLS",
    "TOKENS",
    "IN",
    "CACHED",
    "OUT",
    "SENT",
    "TIMES",
    "COST",
    "LOST",
    "SHARE",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", nargs="?", default="last", metavar="RUN", help=options.RUN_HELP)
    parser.add_argument("--all", action="store_true", help="leave no row of a table out")


def run(args: argparse.Namespace) -> int:
    finder, recorded = selection.named_work(args, args.run)
    report = cost_report(finder, recorded)
    if args.json:
        print_json(report.as_json())
    elif not report.usage.calls:
        print(f"{printable(recorded.run_id)} has no recorded LLM call.")
    else:
        _CostPrinter(report, is_complete=args.all).print()
    return 0


class _CostPrinter:
    """Prints a report for people: the total, the findings, and then the tables behind them."""

    def __init__(self, report: CostReport, *, is_complete: bool) -> None:
        self._report = report
        self._is_complete = is_complete
        self._has_subagents = len(report.runs) > 1
        self._names = _distinct_names(report.runs)
        self._width = _WIDEST_TEXT
        if is_terminal():
            self._width = min(_WIDEST_TEXT, shutil.get_terminal_size().columns)

    def print(self) -> None:
        self._paragraph(self._headline())
        self._print_findings()
        self._print_parts()
        self._print_conversations()
        self._print_breaks()
        self._print_heaviest()
        self._print_repeats()
        self._print_calls()

    def _headline(self) -> str:
        report = self._report
        top = report.runs[0]
        text = f"{top.run_id} cost {report.usage.cost_text} in "
        if report.usage.cost is None:
            text = f"{top.run_id} has no known cost. It made "
        text += counted(len(report.calls), "call")
        if self._has_subagents:
            text += f", with {counted(len(report.runs) - 1, 'subagent')}"
        if top.status == "running":
            text += ", so far"
        if any(call.tokens.cache_read for call in report.calls):
            text += f". Of its input, {_cached_share(report.calls)} came from the prompt cache"
        else:
            text += ". No cached input was reported"
        if report.unseen.calls:
            text += f". Further subagents, which have no journal, spent {report.unseen.cost_text}"
            text += " of the total"
        return text + "."

    def _print_findings(self) -> None:
        print()
        findings = self._report.findings()
        if len(findings) > 1:
            print("What would save most, each by itself:")
        elif findings:
            print("What would save most:")
        elif not self._report.has_messages:
            self._paragraph(
                "Its messages were not recorded, so what would save money is not known."
            )
        elif any(call.rates for call in self._report.calls):
            print("Nothing stands out that would save money.")
        else:
            self._paragraph(
                "No price per token is known, so no saving can be worked out. Install"
                " sfa-logging[cost], or give the model a price in the setting `prices`."
            )
        for finding in findings:
            share = format_share(finding.dollars, self._report.usage.cost or finding.dollars)
            text = f"{_estimate(finding.dollars)} ({share})  "
            if self._has_subagents:
                text += f"In {self._names[finding.run]}: "
            print()
            self._paragraph(text + finding.text, indent="  ", later_indent="    ")
            for detail in finding.details:
                print(truncate(f"      {printable(detail)}", self._width))

    def _print_parts(self) -> None:
        report = self._report
        if not report.usage.cost:
            return
        parts = report.parts()
        priced = [call for call in report.calls if call.rates]
        written = sum(call.tokens.cache_write for call in priced)
        lines = [
            ("new input", sum(call.uncached_tokens for call in priced) - written, parts.new),
            ("written to the cache", written, parts.cache_write),
            ("read from the cache", sum(call.tokens.cache_read for call in priced), parts.cached),
            ("output", sum(call.tokens.output or 0 for call in priced), parts.output),
        ]
        rows = []
        for name, tokens, dollars in lines:
            if tokens > 0:
                rows.append([name, f"{tokens:,}", *self._cost_and_share(dollars)])
        if round(parts.other, 9):
            rows.append(["not known by token", "", *self._cost_and_share(parts.other)])
        self._table(["SPENT ON", "TOKENS", "COST", "SHARE"], rows, most=len(rows))

    def _cost_and_share(self, dollars: float) -> list[str]:
        is_estimated = self._report.usage.estimated_calls > 0
        share = format_share(dollars, self._report.usage.cost or dollars)
        return [format_cost(dollars, is_estimated=is_estimated), share]

    def _print_conversations(self) -> None:
        conversations = self._report.conversations
        if len(conversations) < 2:
            return
        headers = [*self._place_headers(), "CALLS", "CACHED", "COST", "CONVERSATION"]
        has_numbered_names = any(name != run.agent for run, name in self._names.items())
        if has_numbered_names:
            headers.insert(-1, "RUN")
        rows = []
        for each in sorted(conversations, key=lambda one: -(one.group.usage.cost or 0)):
            row = self._place(each.run, each.calls[0].number)
            row += [f"{len(each.calls):,}", _cached_share(each.calls), each.group.usage.cost_text]
            if has_numbered_names:
                row.append(each.run.run_id)
            rows.append([*row, each.group.label])
        self._table(headers, rows, title="Conversations, by their first call:")

    def _print_breaks(self) -> None:
        rows = []
        for each in self._report.breaks:
            loss = [f"~{each.lost_tokens:,}", _estimate(each.lost_dollars)]
            rows.append([*self._place(each.call.run, each.call.number), *loss, _why(each)])
        headers = [*self._place_headers(), "TOKENS", "LOST", "WHY"]
        self._table(headers, rows, title="Breaks of the prompt cache:")

    def _print_heaviest(self) -> None:
        rows = []
        for message in self._report.heaviest():
            cost = _estimate(message.known_dollars)
            figures = [f"~{message.tokens:,}", f"{message.times_sent:,}", cost]
            what = [message.tool or message.item.role, message.preview]
            rows.append([*self._place(message.call.run, message.call.number), *figures, *what])
        headers = [*self._place_headers(), "TOKENS", "SENT", "COST", "FROM", "TEXT"]
        self._table(headers, rows, title="The messages that were dearest to carry:")

    def _print_repeats(self) -> None:
        rows = []
        for each in self._report.repeats:
            figures = [f"{len(each.spans):,}", _estimate(each.dollars)]
            place = self._place(each.run, each.call_numbers[0])
            rows.append([*place, *figures, each.name, each.arguments])
        headers = [*self._place_headers(), "TIMES", "COST", "TOOL", "ARGUMENTS"]
        self._table(headers, rows, title="Tool calls that repeat with the same result:")

    def _print_calls(self) -> None:
        report = self._report
        calls = sorted(report.calls, key=lambda call: call.span.start_time)
        largest = max((call.input_tokens for call in calls), default=0)
        notes = {call: "compacted" for each in report.conversations for call in each.compactions}
        for each in report.breaks:
            notes.setdefault(each.call, "break")
        for call in calls:
            if call.span.problem:
                notes[call] = call.span.problem
        rows = []
        for call in calls:
            tokens_in, tokens_out, cost = cells.usage(call.usage)
            picture = f"{_bar(call, largest)} {notes.get(call, '')}".strip()
            figures = [tokens_in, _cached_share([call]), tokens_out, cost, picture]
            rows.append([*self._place(call.run, call.number), *figures])
        headers = [*self._place_headers(), "IN", "CACHED", "OUT", "COST", "- CACHED, # NEW"]
        self._table(headers, rows, title="Each call:", most=_MOST_CALLS)

    def _place_headers(self) -> list[str]:
        if self._has_subagents:
            return ["AGENT", "CALL"]
        return ["CALL"]

    def _place(self, run: RecordedRun, call_number: int) -> list[str]:
        """Return the cells that say where a row belongs: the agent, if several, and the call."""
        if self._has_subagents:
            return [self._names[run], str(call_number)]
        return [str(call_number)]

    def _table(
        self, headers: list[str], rows: Sequence[Row], *, title: str = "", most: int = _MOST_ROWS
    ) -> None:
        """Print the first rows, unless there are none, and say how many more there are."""
        if not rows:
            return
        print()
        if title:
            print(title)
        shown = rows
        if not self._is_complete:
            shown = rows[:most]
        cropped = ["AGENT", headers[-1]]
        print_table_that_fits(headers, shown, numeric=_NUMERIC, cropped=cropped, optional=["RUN"])
        if len(shown) < len(rows):
            print(f"and {len(rows) - len(shown):,} more; --all shows them")

    def _paragraph(self, text: str, *, indent: str = "", later_indent: str = "") -> None:
        lines = textwrap.wrap(
            printable(text),
            self._width,
            initial_indent=indent,
            subsequent_indent=later_indent,
            break_long_words=False,
            break_on_hyphens=False,
        )
        print(*lines, sep="\n")


def _distinct_names(runs: list[RecordedRun]) -> dict[RecordedRun, str]:
    """Name each run by its agent. A subagent that shares its name with another run is numbered."""
    top, *subagents = runs
    run_counts = Counter(run.agent for run in runs)
    last_numbers: Counter[str] = Counter()
    names = {top: top.agent}
    for run in subagents:
        names[run] = run.agent
        if run_counts[run.agent] > 1:
            last_numbers[run.agent] += 1
            names[run] += f"#{last_numbers[run.agent]}"
    return names


def _estimate(dollars: float | None) -> str:
    return format_cost(dollars, is_estimated=True)


def _cached_share(calls: list[PricedCall]) -> str:
    """Return such as ``82%``; nothing if the calls' input is not known."""
    whole = sum(call.input_tokens for call in calls)
    if not whole:
        return ""
    return format_share(sum(call.tokens.cache_read for call in calls), whole)


def _why(cache_break: CacheBreak) -> str:
    if cache_break.cause is BreakCause.TEXT and cache_break.change:
        return f"{cache_break.change.where} changed: {cache_break.change.after}"
    if cache_break.cause is BreakCause.PAUSE:
        return f"a pause of {format_duration(cache_break.pause_seconds * 1000)}"
    if cache_break.cause is BreakCause.MODEL:
        return f"the model changed to {cache_break.call.span.name}"
    if cache_break.cause is BreakCause.COMPACTION:
        return "the conversation was compacted"
    return "not known: no recorded message changed"


def _bar(call: PricedCall, largest: int) -> str:
    """Draw a call's input, to the scale of the largest."""
    if not largest:
        return ""
    length = round(_BAR_WIDTH * call.input_tokens / largest)
    new_length = round(_BAR_WIDTH * call.uncached_tokens / largest)
    return "-" * (length - new_length) + "#" * new_length
