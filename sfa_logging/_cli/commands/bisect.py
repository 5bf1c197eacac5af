"""`sfa-log bisect`: the call after which a command began to fail.

A point is the work folder at one moment of the run, such as after a call that changed files.
"""

from __future__ import annotations

import argparse
import os
import shlex
from functools import partial
from typing import Any

from sfa_logging._base.errors import CommandError
from sfa_logging._base.printable import printable, printable_lines
from sfa_logging._base.text import brief, truncate
from sfa_logging._cli import log_path, options, selection
from sfa_logging._cli.stopping import INTERRUPTED, stop_on_signals
from sfa_logging._cli.terminal import note, print_json
from sfa_logging._files.errors import FilesError
from sfa_logging._files.location import find_work_folder
from sfa_logging._files.neighbours import shared_folder_notice
from sfa_logging._files.patches import diffs_of
from sfa_logging._files.reading import RunFiles, required_files
from sfa_logging._files.restore import name_some
from sfa_logging._journal.calls import said_in
from sfa_logging._journal.model import RecordedRun, RecordedSpan
from sfa_logging._journal.naming import FileFinder
from sfa_logging._journal.usage import counted
from sfa_logging._llm.parts import TextPart
from sfa_logging._masking.text import mask_certain
from sfa_logging._replay.locations import RecordedLocation
from sfa_logging._trials.bisection import (
    BisectFinding,
    Bisection,
    BisectOutcome,
    BisectPoint,
    points_of,
)
from sfa_logging._trials.checks import CheckResult, FolderCheck
from sfa_logging._trials.runner import CommandStoppedError

EXAMPLES = """\
examples:
  sfa-log bisect last -- pytest -q
  sfa-log bisect last --timeout 30s -- sh -c 'make || exit 125; make test'

The command runs in scratch copies of the work folder, at the points where files
changed. Status 0 passes, 125 cannot tell, and any other fails, as does a try
that times out.

The status is 0 if a call was found, 1 if none was, and 2 after an error.

--json gives call, tool and paths, which are null or empty unless outcome is
"found". It also has suspects, the calls that it may be, and tries."""
ERROR_STATUS = 2

_LONGEST_LINE = 300
_MOST_DIFFS = 10
_MOST_DIFF_LINES = 40  # of one file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s RUN [options] -- COMMAND [ARGUMENT...]"
    parser.add_argument("run", metavar="RUN", help=options.RUN_HELP)
    # With any other `nargs`, argparse would drop a `--` among the command's own arguments.
    parser.add_argument(
        "command", nargs=argparse.PARSER, metavar="COMMAND", help="tests the work folder"
    )
    parser.add_argument(
        "--timeout",
        type=options.time_limit,
        default="10m",
        metavar="TIME",
        help="the time limit for each try, such as 30s (default 10m)",
    )


def run(args: argparse.Namespace) -> int:
    command = args.command
    if command[0] == "--":
        command = command[1:]
    finder, recorded = selection.named_work(args, args.run)
    folder = RecordedLocation.of(recorded).real_work_folder
    if isinstance(finder, FileFinder) or not os.path.isdir(folder):
        folder = find_work_folder()
    folder = os.path.realpath(folder)
    files = required_files(recorded, folder)
    points = points_of(files)
    _note_what_is_tested(files, points)
    with stop_on_signals() as stop:
        check = FolderCheck(command, args.timeout, log_path(args), stop)
        bisection = Bisection(points, partial(_try_point, check, files, folder))
        try:
            finding = bisection.search()
        except (CommandStoppedError, FilesError):  # Ctrl-C also ends the git that copies a folder.
            if stop.is_set():
                return INTERRUPTED
            raise
    results = list(bisection.results.values())
    if all(result.could_not_start for result in results):
        raise CommandError(f"the command cannot be run: {results[0].last_output or results[0]}")
    if args.json:
        print_json(_as_json(recorded, finding, bisection))
    else:
        _print_finding(files, finding, args)
    if finding.outcome is BisectOutcome.FOUND:
        return 0
    return 1


def _note_what_is_tested(files: RunFiles, points: list[BisectPoint]) -> None:
    """Say on stderr how many calls changed files, and where the record of files has gaps."""
    run = files.run
    changing = [point for point in points if point.call]
    note(f"{run.run_id} changed files in {len(changing)} of {counted(len(run.calls), 'call')}.")
    for notice in (files.stop_notice(), shared_folder_notice(files)):
        if notice:
            note(f"sfa-log: {notice}")
    if run.exit_code is None:
        note("sfa-log: the run has no end, so its files are known only up to its last call")
    unstored = [mask_certain(path) for path in files.unstored_paths()]
    if unstored:
        note(f"sfa-log: not stored, and so tested as they are today: {name_some(unstored)}")


def _try_point(check: FolderCheck, files: RunFiles, folder: str, point: BisectPoint) -> CheckResult:
    result = check.run_at(point.state(files), folder)
    note(f"  {point}: {result}")
    return result


def _tools_of(point: BisectPoint) -> list[RecordedSpan]:
    tools: list[RecordedSpan] = []
    for change in point.changes:
        tools += change.tools
    return list(dict.fromkeys(tools))


def _tool_names(point: BisectPoint) -> str | None:
    names = dict.fromkeys(tool.name for tool in _tools_of(point))
    return ", ".join(names) or None


def _paths_of(point: BisectPoint) -> list[str]:
    return sorted({mask_certain(change.path) for change in point.changes})


def _as_json(run: RecordedRun, finding: BisectFinding, bisection: Bisection) -> dict[str, Any]:
    described: dict[str, Any] = {"runId": run.run_id, "call": None, "tool": None, "paths": []}
    if finding.outcome is BisectOutcome.FOUND:
        (point,) = finding.suspects
        described.update(call=point.call, tool=_tool_names(point), paths=_paths_of(point))
    tries = []
    for point, result in bisection.results.items():
        tries.append(
            {
                "afterCall": point.call,
                "result": result.outcome.value,
                "exitCode": result.status,
                "timedOut": result.exceeded_seconds is not None,
            }
        )
    return {
        **described,
        "outcome": finding.outcome.value,
        "suspects": [point.call for point in finding.suspects if point.call is not None],
        "tries": tries,
    }


def _print_finding(files: RunFiles, finding: BisectFinding, args: argparse.Namespace) -> None:
    print()
    if finding.outcome is BisectOutcome.FOUND:
        _print_step(files, finding.suspects[0])
    elif finding.outcome is BisectOutcome.PASSES_AT_END:
        print("The command still passes at the end of the run.")
    elif finding.outcome is BisectOutcome.FAILED_AT_START:
        print("The command already failed at the start, before the run changed anything.")
    elif finding.suspects:
        print("The command cannot tell at which of these points it began to fail:")
        for point in finding.suspects:
            print(printable(f"  {point}  {name_some(_paths_of(point))}".rstrip()))
    else:
        print("The command cannot tell at the end of the run, and was not seen to fail.")
    if finding.failure and finding.failure.last_output:
        print("\nThe end of its output there:")
        _print_indented(finding.failure.last_output.split("\n"))
    if finding.outcome is BisectOutcome.FOUND and finding.suspects[0].call:
        reference = files.run.run_id
        if os.path.exists(args.run):
            reference = args.run
        words = ["restore", reference, "--at", str(finding.suspects[0].call), "--to", "DIR"]
        print(
            "\n" + printable(f"For the folder before that step: {options.own_command(args, words)}")
        )


def _print_step(files: RunFiles, point: BisectPoint) -> None:
    """Print the call that broke the command, with its reply, its tools and its diff."""
    print(f"The command began to fail {point}.\n")
    if point.call:
        _print_fact("reply", _words_of(files.run.call(point.call)))
    for tool in _tools_of(point):
        _print_fact("tool", f"{tool.name} {brief(tool.input, _LONGEST_LINE)}")
        if tool.problem or tool.output:
            _print_fact("result", brief(tool.problem or tool.output, _LONGEST_LINE))
    for diff in diffs_of(files, point.changes[:_MOST_DIFFS]):
        print("\n" + printable(f"{diff.change.change} {diff.path} ({diff.summary})"))
        lines = diff.text.replace("\r\n", "\n").rstrip("\n").split("\n")
        _print_indented(lines[:_MOST_DIFF_LINES])
        if len(lines) > _MOST_DIFF_LINES:
            whole = shlex.join(["sfa-log", "files", files.run.run_id, diff.path])
            print(printable(f"  ... `{whole}` has the rest"))
    if len(point.changes) > _MOST_DIFFS:
        print(f"\nand {len(point.changes) - _MOST_DIFFS:,} more; `sfa-log files` lists them")


def _words_of(call: RecordedSpan) -> str:
    texts = []
    for message in said_in(call):
        texts += [part.text for part in message.parts if isinstance(part, TextPart)]
    return brief(" ".join(texts), _LONGEST_LINE)


def _print_fact(label: str, text: str) -> None:
    if text:
        print(f"{label:<8}{printable(text)}")


def _print_indented(lines: list[str]) -> None:
    for line in lines:
        print(f"  {printable_lines(truncate(line, _LONGEST_LINE))}".rstrip())
