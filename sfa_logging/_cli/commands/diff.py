"""`sfa-log diff`: where two recorded runs part."""

from __future__ import annotations

import argparse
from typing import Any, NamedTuple

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from sfa_logging._base.clock import format_duration
from sfa_logging._base.printable import printable
from sfa_logging._base.text import truncate
from sfa_logging._cli import options, selection
from sfa_logging._cli.terminal import is_terminal, print_json, print_table
from sfa_logging._files.restore import name_some
from sfa_logging._history.file_changes import RunChanges, change_as_json, ended_differently
from sfa_logging._history.timeline import TimelineRow, timeline
from sfa_logging._history.tree import run_tree
from sfa_logging._journal.model import RecordedRun
from sfa_logging._views.diff import DiffChange, DiffPosition, Divergence, parting

EXAMPLES = """\
examples:
  sfa-log diff coder-17981 last        last night's run against the latest
  sfa-log diff good.pack.jsonl last
  sfa-log diff A B --json | jq .firstDifference

The status is 0 if the runs did the same, 1 if they differ, and 2 after an error.

--json gives same, a, b, firstDifference and firstDecision (where the model
first calls another tool). The last two are null, or have agent, call (counted
from 1), kind and changes. Calls that overlapped may have begun in either order.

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
            **self.top.usage.as_json(),
            "changes": [change_as_json(change) for change in self.changes.changes],
        }

    def figures(self) -> dict[str, str]:
        """Return the run's column of the table, by the rows' labels."""
        outcome = self.top.status
        if self.run.exit_code:
            outcome += f", exit {self.run.exit_code}"
        cost = "-"
        if self._calls:
            cost = self.top.usage.cost_text
        is_lower_bound = self.run.duration_is_lower_bound
        return {
            "outcome": outcome,
            "LLM calls": f"{self._calls:,}",
            "tool calls": f"{self._tool_calls:,}",
            "time": format_duration(self._duration_ms, is_lower_bound=is_lower_bound),
            "cost": cost,
        }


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
    divergence = parting(a.top, b.top)
    if args.json:
        print_json(_comparison_as_json(a, b, divergence))
    else:
        _print_comparison(a, b, divergence)
    if divergence:
        return 1
    return 0


def _comparison_as_json(
    a: _ComparedRun, b: _ComparedRun, divergence: Divergence | None
) -> dict[str, Any]:
    result: dict[str, Any] = {"same": True, "firstDifference": None, "firstDecision": None}
    if divergence:
        result["same"] = False
        result["firstDifference"] = _position_as_json(divergence.first)
    if divergence and divergence.decision:
        result["firstDecision"] = _position_as_json(divergence.decision)
    result["differentFiles"] = ended_differently(a.changes, b.changes)
    return {**result, "a": a.as_json(), "b": b.as_json()}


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


def _print_comparison(a: _ComparedRun, b: _ComparedRun, divergence: Divergence | None) -> None:
    print(printable(f"A  {a.run.run_id}"))
    print(printable(f"B  {b.run.run_id}"))
    print()
    different_files = ended_differently(a.changes, b.changes)
    if divergence:
        _print_position("They part at", divergence.first)
        if divergence.decision:
            _print_position("The first other decision is at", divergence.decision)
    elif different_files:
        print("They asked and answered the same, and ran the same tools.\n")
    else:
        print("They asked, answered and did the same.\n")
    if different_files:
        print(printable(f"They left these files different: {name_some(different_files)}") + "\n")
    figures_of_b = b.figures()
    rows = [(label, figure, figures_of_b[label]) for label, figure in a.figures().items()]
    print_table(["", "A", "B"], rows)


def _print_position(lead: str, position: DiffPosition) -> None:
    print(printable(f"{lead} call {position.call} of {position.agent}:"))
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
        if piece.old == piece.new:
            marked.append(_StyledText(piece.old, ""))
            continue
        if piece.old:
            marked.append(_StyledText("[-" + truncate(piece.old, _LONGEST_PIECE) + "-]", "red"))
        if piece.new:
            marked.append(_StyledText("{+" + truncate(piece.new, _LONGEST_PIECE) + "+}", "green"))
    return marked
