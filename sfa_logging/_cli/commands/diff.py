"""`sfa-log diff`: where two recorded runs part."""

from __future__ import annotations

import argparse
from typing import Any, NamedTuple

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from sfa_logging._base.printable import printable
from sfa_logging._base.text import format_duration, truncate
from sfa_logging._cli import options, selection
from sfa_logging._cli.terminal import is_terminal, print_json, print_table
from sfa_logging._files.restore import name_some
from sfa_logging._history.file_changes import RunChanges, change_as_json, ended_differently
from sfa_logging._history.timeline import TimelineRow, timeline
from sfa_logging._history.tree import run_tree
from sfa_logging._journal.call_figures import with_cached_tokens
from sfa_logging._journal.model import RecordedRun
from sfa_logging._views import diff_summary
from sfa_logging._views.diff import DiffChange, DiffPosition, RunComparison, compare_runs

EXAMPLES = """\
examples:
  sfa-log diff coder-17981 last        last night's run against the latest
  sfa-log diff good.pack.jsonl last
  sfa-log diff A B --json | jq .firstDifference

The status is 0 if the runs did the same, 1 if they differ, and 2 after an error
or if a run was recorded without its content. Values such as the time of day are
set aside, and listed. Neither they nor the cost decide the status.

--json gives same, a, b, firstDifference and firstDecision (where the model
first calls another tool). The last two are null, or have agent, call (counted
from 1), kind and changes. Calls that overlapped may have begun in either order.
It also gives setAside (rule, a and b), costDiffers (null if a cost is unknown),
and soFar, which is true while a run is still going on.

If both runs recorded their files, differentFiles lists those that they left
different, and a and b have their changes. Files do not decide the status."""
ERROR_STATUS = 2

_MOST_CHANGES = 3  # texts that are printed for one call
_MOST_PIECES = 18  # changed and unchanged stretches that are printed of one text
_LONGEST_PIECE = 240
_MOST_DIFF_LINES = 10  # of one file


class _ComparedRun:
    """One of the two runs, with its subagents."""

    def __init__(self, args: argparse.Namespace, reference: str) -> None:
        finder, recorded = selection.named_run(args, reference)
        self.rows = timeline(finder, [run_tree(finder, recorded)])
        self.top: TimelineRow = self.rows[0]
        runs = [row.run for row in self.rows if row.node and row.run]
        self.run: RecordedRun = runs[0]
        self.usage = with_cached_tokens(self.top.usage, runs)
        self.changes = RunChanges(self.run)
        self._calls = sum(len(run.calls) for run in runs)
        self._tool_calls = len([row for row in self.rows if row.kind == "tool"])
        # The row's length, unlike the run's, is known while the run is still going.
        self._duration_ms = round((self.top.end - self.top.start) * 1000)

    def as_json(self) -> dict[str, Any]:
        return {
            "runId": self.run.run_id,
            "status": self.top.status,
            "exitCode": self.run.exit_code,
            "calls": self._calls,
            "toolCalls": self._tool_calls,
            **self.run.duration_as_json(),
            "durationMs": self._duration_ms,
            **self.usage.as_json(),
            "changes": [change_as_json(change) for change in self.changes.changes],
        }

    def figures(self) -> dict[str, str]:
        """Return the run's column of the table, by the rows' labels."""
        outcome = self.top.status
        if self.run.exit_code:
            outcome += f", exit {self.run.exit_code}"
        cost = "-"
        if self._calls:
            cost = self.usage.cost_text
        usage = self.usage
        is_lower_bound = self.run.duration_is_lower_bound
        return {
            "outcome": outcome,
            "LLM calls": f"{self._calls:,}",
            "tool calls": f"{self._tool_calls:,}",
            "time": format_duration(self._duration_ms, is_lower_bound=is_lower_bound),
            "tokens in": self._tokens_in(),
            "cached": f"{usage.cached_tokens:,} ({usage.cached_share_text})",
            "cost": cost,
        }

    def _tokens_in(self) -> str:
        usage = self.usage
        if usage.input_tokens is None:
            return "-"
        return usage.count_text(usage.input_tokens)


class _StyledText(NamedTuple):
    """A stretch of a compared text. Unchanged text has no style."""

    text: str
    style: str


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help=options.RUN_HELP)
    parser.add_argument("b", metavar="B", help="likewise")


def run(args: argparse.Namespace) -> int:
    a = _ComparedRun(args, args.a)
    b = _ComparedRun(args, args.b)
    comparison = compare_runs(a.top, b.top)
    if args.json:
        print_json(_comparison_as_json(a, b, comparison))
    else:
        _print_comparison(a, b, comparison)
    if comparison.divergence:
        return 1
    if not comparison.is_readable:
        return ERROR_STATUS
    return 0


def _comparison_as_json(
    a: _ComparedRun, b: _ComparedRun, comparison: RunComparison
) -> dict[str, Any]:
    result: dict[str, Any] = {"same": True, "firstDifference": None, "firstDecision": None}
    if not comparison.is_readable:
        result["same"] = None
    divergence = comparison.divergence
    if divergence:
        result["same"] = False
        result["firstDifference"] = _position_as_json(divergence.first)
    if divergence and divergence.decision:
        result["firstDecision"] = _position_as_json(divergence.decision)
    result["soFar"] = comparison.is_going_on
    result["setAside"] = [
        {"rule": change.rule, "a": change.old, "b": change.new} for change in comparison.set_aside
    ]
    result["costDiffers"] = diff_summary.costs_differ(a.usage, b.usage)
    result["differentFiles"] = _different_files(a, b, comparison)
    return {**result, "a": a.as_json(), "b": b.as_json()}


def _different_files(
    a: _ComparedRun, b: _ComparedRun, comparison: RunComparison
) -> list[str] | None:
    """Return the files that the runs left different; None if unknown, as it is before their end."""
    if comparison.is_going_on:
        return None
    return ended_differently(a.changes, b.changes)


def _position_as_json(position: DiffPosition) -> dict[str, Any]:
    changes = []
    for change in position.changes:
        text = "".join(piece.text for piece in _marked(change))
        changes.append({"kind": change.kind.value, "where": change.label, "text": text})
    return {
        "agent": position.agent,
        "call": position.call,
        "kind": changes[0]["kind"],
        "changes": changes,
    }


def _print_comparison(a: _ComparedRun, b: _ComparedRun, comparison: RunComparison) -> None:
    print(printable(f"A  {a.run.run_id}"))
    print(printable(f"B  {b.run.run_id}"))
    print()
    different_files = _different_files(a, b, comparison)
    divergence = comparison.divergence
    if divergence:
        _print_position("They part", divergence.first)
        if divergence.decision:
            _print_position("The first other decision is", divergence.decision)
    else:
        _print_sameness(comparison, have_different_files=bool(different_files))
    sentences = [diff_summary.unreadable_sentence(comparison)]
    if different_files:
        sentences.append(f"They left these files different: {name_some(different_files)}")
    cost = diff_summary.cost_sentence(comparison, a.usage, b.usage)
    if cost:
        sentences.append(f"{cost} `sfa-log cost` says where a run's money went.")
    for sentence in sentences:
        if sentence:
            print(printable(sentence) + "\n")
    _print_figures(a, b)


def _print_sameness(comparison: RunComparison, *, have_different_files: bool) -> None:
    print(diff_summary.verdict_on_sameness(comparison, have_different_files=have_different_files))
    for line in diff_summary.set_aside_lines(comparison):
        print(printable(f"  {line}"))
    print()


def _print_figures(a: _ComparedRun, b: _ComparedRun) -> None:
    figures_of_a = a.figures()
    figures_of_b = b.figures()
    if not (a.usage.cached_tokens or b.usage.cached_tokens):
        del figures_of_a["cached"]
    rows = [(label, figure, figures_of_b[label]) for label, figure in figures_of_a.items()]
    print_table(["", "A", "B"], rows)


def _print_position(lead: str, position: DiffPosition) -> None:
    """Print a place at which the runs differ, with the changed texts and each run's files."""
    print(printable(f"{lead} {position.place}:"))
    for change in position.changes[:_MOST_CHANGES]:
        _print_change(change)
    if len(position.changes) > _MOST_CHANGES:
        print(f"  and {len(position.changes) - _MOST_CHANGES} more; --json has them all")
    for side, (recorded, call) in zip("AB", position.sides, strict=False):
        _print_files(side, RunChanges(recorded), call)
    print()


def _print_files(side: str, changes: RunChanges, call: int) -> None:
    """Print what the tools of a call changed in one of the runs."""
    of_call = changes.of_call(call)
    for diff in changes.diffs(of_call[:_MOST_CHANGES]):
        change = diff.change
        maker = change.tool or "the run"
        print(printable(f"  in {side}, {maker} {change.change} {diff.path} ({diff.summary})"))
        lines = [line for line in diff.text.split("\n") if line.startswith(("+", "-"))]
        for line in lines[:_MOST_DIFF_LINES]:
            print("    " + printable(truncate(line, _LONGEST_PIECE)))
        if len(lines) > _MOST_DIFF_LINES:
            print("    ...")
    if len(of_call) > _MOST_CHANGES:
        print(f"  and {len(of_call) - _MOST_CHANGES} more in {side}; `sfa-log files` lists them")


def _print_change(change: DiffChange) -> None:
    pieces = _marked(change)
    left_out = [piece for piece in pieces[_MOST_PIECES:] if piece.style]
    if left_out:
        pieces[_MOST_PIECES:] = [_StyledText(f" ... and {len(left_out)} more changes", "dim")]
    text = Text()
    for piece in pieces:
        text.append(printable(piece.text), piece.style)
    print(printable(f"  {change.title}"))
    if is_terminal():
        Console(highlight=False).print(Padding(text, (0, 0, 0, 4), expand=False))
    else:
        print(f"    {text.plain}")


def _marked(change: DiffChange) -> list[_StyledText]:
    """Return a change's text with the marks of `git diff --word-diff`."""
    marked = []
    for piece in change.pieces:
        if not piece.is_change:
            marked.append(_StyledText(piece.new, ""))
            continue
        if piece.old:
            marked.append(_StyledText("[-" + truncate(piece.old, _LONGEST_PIECE) + "-]", "red"))
        if piece.new:
            marked.append(_StyledText("{+" + truncate(piece.new, _LONGEST_PIECE) + "+}", "green"))
    return marked
