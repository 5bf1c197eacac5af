"""A trial on the terminal: its progress, its table, and what explains each row."""

from __future__ import annotations

import argparse
import sys
from contextlib import closing

from sfa_logging._base.printable import printable, printable_lines
from sfa_logging._base.text import truncate
from sfa_logging._cli import cells, options
from sfa_logging._cli.terminal import Cell, note, print_table
from sfa_logging._journal.usage import counted, format_cost
from sfa_logging._trials import wording
from sfa_logging._trials.results import STOPPED, JudgedRun, TrialRow, TrialVerdict, spent_on
from sfa_logging._trials.trial import Trial

_STYLES = {
    TrialVerdict.WORSE: cells.FAILURE,
    TrialVerdict.UNKNOWN: "bold yellow",
    TrialVerdict.BETTER: "bold green",
    TrialVerdict.SAME: "",
}
_DECISION = "FIRST OTHER DECISION"
_LONGEST_TASK = 40
_LONGEST_LINE = 200
_OUTPUT_LINES = 5


def run_with_progress(trial: Trial) -> None:
    """Run a trial. A terminal gets a bar, and anything else a line for each try, on stderr."""
    total = sum(len(row.tries) for row in trial.rows)
    if not sys.stderr.isatty():
        with closing(trial.run()) as tries:
            for count, (row, judged) in enumerate(tries, 1):
                if judged.reason != STOPPED:
                    note(f"[{count}/{total}] {row.run_id}: {_progress_text(judged)}")
        return

    # Slow to import, and only a terminal needs it.
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TimeElapsedColumn

    progress = Progress(
        SpinnerColumn(),
        "{task.completed:.0f} of {task.total} tried",
        BarColumn(20),
        "{task.description}",
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=4,
    )
    task = progress.add_task("", total=total)
    with progress, closing(trial.run()) as tries:
        for _ in tries:
            worse = wording.verdict_counts(trial.rows).get(TrialVerdict.WORSE, 0)
            _, usage = spent_on(trial.rows)
            progress.update(task, advance=1, description=f"{worse} worse, {usage.cost_text} spent")


def _progress_text(judged: JudgedRun) -> str:
    if judged.reason:
        return "cannot be judged"
    return judged.ending


def print_trial(rows: list[TrialRow], args: argparse.Namespace) -> None:
    """Print the table, then more on each run that differs, and last the totals."""
    headers = ["#", "RUN", "TASK", "VERDICT", "RESULT", "CALLS", "LIVE", "COST", _DECISION]
    if cells.is_narrow():
        headers = ["#", "TASK", "VERDICT", "RESULT", "CALLS", "COST", "DECISION"]
    table = []
    for number, row in enumerate(rows, 1):
        by_header = _cells_of(number, row)
        table.append([by_header[header] for header in headers])
    numeric = ["#", "CALLS", "LIVE", "COST"]
    print_table(headers, table, numeric=numeric, cropped=["TASK", _DECISION])
    for number, row in enumerate(rows, 1):
        if _has_more_to_say(row):
            _print_details(number, row, args)
    counts = [f"{count:,} {one.value}" for one, count in wording.verdict_counts(rows).items()]
    live_calls, usage = spent_on(rows)
    spent = f"{counted(live_calls, 'live call')}, {usage.cost_text}"
    print(f"\n{', '.join(counts)}. {spent} of {format_cost(args.max_cost)}.")


def _cells_of(number: int, row: TrialRow) -> dict[str, Cell]:
    before = row.before
    after = row.after
    short_decision = "-"
    if after.first_decision:
        short_decision = f"call {after.first_decision.call}"
    return {
        "#": (str(number), "dim"),
        "RUN": (row.run_id, "dim"),
        "TASK": truncate(row.task or row.agent, _LONGEST_TASK),
        "VERDICT": (row.verdict.value, _STYLES[row.verdict]),
        "RESULT": f"{wording.result_text(before)} -> {wording.after_text(row)}",
        "CALLS": f"{wording.calls_text(before)} -> {wording.calls_text(after)}",
        "LIVE": f"{after.live_calls:,}",
        "COST": f"{wording.cost_text(before)} -> {wording.cost_text(after)}",
        _DECISION: wording.decision_text(row),
        "DECISION": short_decision,
    }


def _has_more_to_say(row: TrialRow) -> bool:
    if row.reason == STOPPED:
        return False  # One notice says so for all of them.
    return row.verdict is not TrialVerdict.SAME or row.after.first_difference is not None


def _print_details(number: int, row: TrialRow, args: argparse.Namespace) -> None:
    first, *further = wording.explanation(row).split("\n")
    print("\n" + printable(f"#{number} {row.verdict.value}: {first}"))
    if row.after.first_decision and cells.is_narrow():  # The table had no room for it.
        further.append(f"first other decision at {wording.decision_text(row)}")
    if row.verdict is not TrialVerdict.SAME:
        further += [f"| {line}" for line in row.failing_output.splitlines()[-_OUTPUT_LINES:]]
    for line in further:
        print("  " + printable_lines(truncate(line, _LONGEST_LINE)))
    words = ["show", row.run_id]
    if row.after.run_id:
        words = ["diff", row.run_id, row.after.run_id]
    print("  " + printable(options.own_command(args, words)))
