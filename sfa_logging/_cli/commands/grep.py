"""`sfa-log grep`: which recorded runs said something, and at which call."""

from __future__ import annotations

import argparse
import os
import sys
from itertools import islice

from sfa_logging._base.errors import CommandError
from sfa_logging._base.printable import printable
from sfa_logging._cli import options, selection
from sfa_logging._cli.terminal import is_terminal, note, print_json
from sfa_logging._history.grep import TextHit, TextSearch, compile_pattern, search_runs
from sfa_logging._journal.usage import counted

EXAMPLES = """\
examples:
  sfa-log grep 'permission denied' -i
  sfa-log grep -F 'C:\\Users' --since 7d
  sfa-log grep 'rm -rf' --tool bash          in what one tool was given and returned
  sfa-log grep Timeout --errors              in errors and failed tool calls
  sfa-log grep settings.py --json | jq -r .runId | uniq

PATTERN is a Python regular expression, and is matched against each line of the
prompts, replies, tool arguments and results, logged messages, output and changed
paths of the recorded runs. JSON is read as lines of "name: value", without its
escapes. Replays that called no model are left out.

The latest run comes first. Each row is one text, at the call where it first
appears; a tool stands under the call that asked for it, and 0 is before the first
call. --json gives runId, agent, call, where, tool, text and moreLines.

The status is 0 if something was found, 1 if nothing was, and 2 after an error."""
ERROR_STATUS = 2
_DIM = "\x1b[2m"
_CYAN = "\x1b[36m"
_MAGENTA = "\x1b[35m"
_BOLD_RED = "\x1b[1;31m"
_PLAIN = "\x1b[0m"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] PATTERN"
    parser.add_argument("pattern", nargs="?", metavar="PATTERN", help="a regular expression")
    parser.add_argument("-i", "--ignore-case", action="store_true", help="match in any case")
    parser.add_argument(
        "-F", "--fixed-strings", action="store_true", help="take PATTERN as plain text"
    )
    parser.add_argument(
        "--tool",
        nargs="?",
        const="",
        metavar="NAME",
        help="search only tool calls, or only those of this tool",
    )
    parser.add_argument(
        "--errors", action="store_true", help="search only errors, and tool calls that failed"
    )
    parser.add_argument(
        "-n", dest="limit", type=options.count, default=0, metavar="N", help="at most N rows"
    )
    options.add_filters(parser)


def run(args: argparse.Namespace) -> int:
    search = _search_of(args)
    finder = selection.local_finder(args)
    session_id = None
    if args.session is not None:
        finder, session_id, _ = selection.named_session(args, args.session)
    hits = search_runs(finder, search, options.filters(args, finder, session_id))
    has_colour = is_terminal() and not os.environ.get("NO_COLOR")
    status = 1
    for hit in islice(hits, args.limit or None):
        status = 0
        if args.json:
            print_json(hit.as_json())
        else:
            print(_row(hit, has_colour))
        sys.stdout.flush()
    if status and not finder.run_ids():
        note("No run has been recorded; switch it on with SFA_LOGGING_RECORD=1")
    return status


def _search_of(args: argparse.Namespace) -> TextSearch:
    text = args.pattern
    tool = args.tool
    if text is None and tool:  # In `grep --tool PATTERN`, argparse takes the pattern for a name.
        text = tool
        tool = ""
    if text is None:
        raise CommandError("give a pattern, as in: sfa-log grep 'permission denied'")
    pattern = compile_pattern(text, is_literal=args.fixed_strings, ignore_case=args.ignore_case)
    return TextSearch(pattern, tool, only_errors=args.errors)


def _row(hit: TextHit, has_colour: bool) -> str:
    where = hit.text.kind.value
    if hit.text.tool:
        where += f" ({hit.text.tool})"
    pieces = [
        (hit.run.run_id, _MAGENTA),
        (f"  call {hit.text.call}  {where}: ", _CYAN),
        (hit.line[: hit.start], ""),
        (hit.line[hit.start : hit.end], _BOLD_RED),
        (hit.line[hit.end :], ""),
    ]
    if not hit.run.run_id.startswith(hit.run.agent):
        pieces.insert(1, (f"  {hit.run.agent}", _MAGENTA))
    if hit.more_lines:
        pieces.append((f"  (and {counted(hit.more_lines, 'more line')})", _DIM))
    if not has_colour:
        return printable("".join(text for text, _ in pieces))
    return "".join(colour + printable(text) + _PLAIN for text, colour in pieces)
