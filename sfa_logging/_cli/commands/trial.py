"""`sfa-log trial`: past runs again with today's program, to see which get worse or better."""

from __future__ import annotations

import argparse
import os
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import islice

from sfa_logging._base import settings
from sfa_logging._base.documents import replacing
from sfa_logging._base.errors import CommandError
from sfa_logging._base.runtime import install_hint
from sfa_logging._budget.budget import SharedBudget
from sfa_logging._cli import log_path, options, selection
from sfa_logging._cli.launch import flags
from sfa_logging._cli.stopping import INTERRUPTED, stop_on_signals
from sfa_logging._cli.terminal import note, print_json
from sfa_logging._cli.trial_table import print_trial, run_with_progress
from sfa_logging._files.location import find_work_tree, is_too_wide
from sfa_logging._journal.finder import RunFinder
from sfa_logging._journal.model import RecordedRun
from sfa_logging._journal.usage import counted
from sfa_logging._log.entry import began_as_a_replay
from sfa_logging._replay.config import ReplayConfig
from sfa_logging._replay.locations import RecordedLocation
from sfa_logging._replay.source import ReplaySource
from sfa_logging._replay.workspace import StartingPoint
from sfa_logging._scratch.temporary import ScratchRoot
from sfa_logging._trials import wording
from sfa_logging._trials.results import STOPPED, TrialRow, TrialVerdict, spent_on
from sfa_logging._trials.trial import Trial, TrialPlan, trial_config

EXAMPLES = """\
examples:
  sfa-log trial --label good --check "pytest -q" --max-cost 5
  sfa-log trial --label good --from today --max-cost 5     after editing a prompt file
  sfa-log trial --agent coder -n 10 --model gpt-4o-mini --repeat 3 -j 4 --max-cost 5

Each run is started again in a scratch folder. Answers come from the record,
for free, for as long as the requests are the same, and then from the model.

The status is 1 if any run is worse, or else 2 if any could not be judged or
after an error, and 130 after Ctrl-C.

--json gives runs, liveCalls and costUsd. A run has runId, newRunId, verdict
(same, better, worse or unknown), reason, before and after (passed, calls,
costUsd), firstDifference, firstDecision, passes and tries."""
ERROR_STATUS = 2


def _at_least_one(text: str) -> int:
    number = options.count(text)
    if not 1 <= number <= 1000:
        raise argparse.ArgumentTypeError("it must be from 1 to 1,000")
    return number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="*", metavar="RUN", help="a run's or session's id, a prefix, or 'last'")
    add(
        "--max-cost",
        required=True,
        type=options.argument_type(partial(settings.parse, "maxCostUsd")),
        metavar="USD",
        help="the budget of the whole trial",
    )
    add(
        "--check", metavar="COMMAND", help="a shell command that decides, in place of the exit code"
    )
    add("--repeat", type=_at_least_one, metavar="N", help="try each run N times, all of them live")
    add("-j", dest="jobs", type=_at_least_one, default=1, metavar="N", help="tries at once")
    add(
        "--timeout",
        type=options.time_limit,
        default="1h",
        metavar="TIME",
        help="the time limit for each try and each check, such as 10m (default 1h)",
    )
    add("--html", metavar="FILE", help="also write the table and the comparisons as a page")
    flags.add_trial_arguments(parser)
    options.add_filters(parser, limit=0)


def run(args: argparse.Namespace) -> int:
    if settings.logging_is_off():
        raise CommandError("a trial's runs must be recorded; unset SFA_NO_LOG")
    if args.check is not None and not args.check.strip():
        raise CommandError("--check is empty, so it would pass whatever a run did")
    page_path = _page_path(args.html)
    chosen = _chosen_runs(args)
    with stop_on_signals() as stop, ScratchRoot(*_copied_folders(chosen)) as ledger_folder:
        budget = SharedBudget(ledger_folder.path, args.max_cost)
        trial = Trial(list(chosen), _plan(args), budget, stop)
        run_with_progress(trial)
    rows = trial.rows
    notices = wording.notices_of(rows, is_from_today=args.start == "today")
    if stop.is_set():
        unfinished = [row for row in rows if row.reason == STOPPED]
        notices.append(f"{STOPPED}, which leaves {counted(len(unfinished), 'run')} unknown")
    _print_result(rows, args)
    for notice in notices:
        note(f"sfa-log: {notice}")
    if page_path:
        _write_page(page_path, rows, notices, args)
    if stop.is_set():
        return INTERRUPTED
    return _status_of(rows)


def _plan(args: argparse.Namespace) -> TrialPlan:
    config = replace(ReplayConfig.from_environment(), **flags.config_fields(args))
    start = None
    if args.start:
        start = StartingPoint(args.start)
    return TrialPlan(
        log_path=log_path(args),
        config=trial_config(config, is_all_live=args.repeat is not None),
        start=start,
        check=args.check,
        repeat=args.repeat or 1,
        jobs=args.jobs,
        timeout_seconds=args.timeout,
    )


def _chosen_runs(args: argparse.Namespace) -> dict[str, RecordedLocation]:
    """Return where each chosen run worked, by a reference to it. `last` is resolved first."""
    given_filters = (args.agent, args.session, args.since, args.until, args.grep, args.label)
    has_filter = args.failed or args.limit or any(value is not None for value in given_filters)
    if args.runs and has_filter:
        raise CommandError("give either runs or filters")
    if args.runs:
        sources = [ReplaySource.find(log_path(args), reference) for reference in args.runs]
        return {source.reference: RecordedLocation.of(source.top) for source in sources}
    if not has_filter:
        raise CommandError("say which runs to try: name them, or give a filter such as --label")
    return {run.run_id: RecordedLocation.of(run) for run in _filtered_runs(args)}


def _filtered_runs(args: argparse.Namespace) -> list[RecordedRun]:
    """Return the recorded runs that pass the filters, oldest first. ``-n`` counts only those."""
    without_limit = argparse.Namespace(**vars(args) | {"limit": 0})
    finder, _, found = selection.filtered_runs(without_limit)
    if finder is not selection.local_finder(args):
        raise CommandError("a command in a file from elsewhere is never run")
    entries = list(found)
    found_ids = {entry.run_id for entry in entries if entry.run_id}
    # A subagent runs again as a part of its caller.
    tops = [entry for entry in entries if entry.parent_run_id not in found_ids]
    if args.label is None:  # Or else each trial would try the runs of the one before.
        tops = [entry for entry in tops if not began_as_a_replay(entry.meta)]
    recorded = filter(None, map(finder.behind, tops))
    runs = list(islice(recorded, args.limit or None))
    if not runs:
        raise CommandError("no recorded run matches")
    if not args.limit and len(runs) < len(tops):
        note(f"sfa-log: left out {counted(len(tops) - len(runs), 'run')} with no record")
    return runs[::-1]


def _copied_folders(chosen: dict[str, RecordedLocation]) -> list[str]:
    """Return the folders that scratch copies will stand for, and so may hide."""
    folders = []
    for location in chosen.values():
        folder = os.path.realpath(location.real_work_folder)
        folders += [folder, find_work_tree(folder) or folder]
    return [folder for folder in folders if not is_too_wide(folder)]


def _page_path(given: str | None) -> str | None:
    """Return the path for `--html`. It is checked before the trial, whose calls cost money."""
    if given is None:
        return None
    if find_spec("jinja2") is None:
        raise CommandError(install_hint("--html", "report"))
    if given == "-" or given.endswith(".jsonl") or os.path.isdir(given):
        raise CommandError(f"--html needs the name of a page, such as trial.html, and not {given}")
    return options.output_file(given)


def _print_result(rows: list[TrialRow], args: argparse.Namespace) -> None:
    if not args.json:
        print_trial(rows, args)
        return
    live_calls, usage = spent_on(rows)
    runs = [row.as_json() for row in rows]
    print_json({"runs": runs, "liveCalls": live_calls, "costUsd": usage.cost})


def _write_page(
    path: str, rows: list[TrialRow], notices: list[str], args: argparse.Namespace
) -> None:
    from sfa_logging._trials.page import trial_page
    from sfa_logging._views.report.page import render

    page = trial_page(rows, RunFinder(log_path(args)), notices, partial(options.own_command, args))
    with replacing(path) as file:
        file.writelines(render("trial", page))


def _status_of(rows: list[TrialRow]) -> int:
    verdicts = {row.verdict for row in rows}
    if TrialVerdict.WORSE in verdicts:
        return 1
    if TrialVerdict.UNKNOWN in verdicts:
        return 2
    return 0
