"""`sfa-log report`: one self-contained HTML page of a session, or of the recent history."""

from __future__ import annotations

import argparse
import sys
from typing import Any

from sfa_logging._base.documents import replacing
from sfa_logging._base.errors import CommandError
from sfa_logging._base.printable import printable
from sfa_logging._base.runtime import install_hint
from sfa_logging._cli import options, refuse_to_replace_a_log, selection
from sfa_logging._cli.terminal import note, print_json
from sfa_logging._history.timeline import timeline
from sfa_logging._history.tree import session_tree
from sfa_logging._views.report.overview import HistoryPage
from sfa_logging._views.report.session import SessionPage
from sfa_logging._views.report.session_file import file_data

EXAMPLES = """\
examples:
  sfa-log report last -o session.html        the latest session as a timeline
  sfa-log report -o runs.html                the recent history
  sfa-log report --since 7d -o week.html     the filters choose the runs of the history

A file holds at most 20,000 rows, 10 million characters of logged text, and
1 million of any one text. Failures and the task are kept first, totals count
everything, and the page says what it left out; `sfa-log view` has all of it.
The history has the newest 5,000 runs, and the errors of 200 failures."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("reference", nargs="?", metavar="SESSION", help=options.RUN_HELP)
    parser.add_argument(
        "-o", "--output", required=True, metavar="FILE", help="the page to write; - for stdout"
    )
    options.add_filters(parser)


def run(args: argparse.Namespace) -> int:
    try:
        from sfa_logging._views.report.page import render
    except ImportError:
        raise CommandError(install_hint("report", "report")) from None
    path = _target(args)
    if args.reference is not None:
        template = "session"
        page = _session(args)
    else:
        finder, query, entries = selection.filtered_runs(args)
        template = "overview"
        page = HistoryPage(finder, query).data(entries)
        if not page["rows"]:
            selection.explain_no_runs(args, finder)
            return 1
    if path is None:
        sys.stdout.buffer.write("".join(render(template, page)).encode(errors="replace"))
        return 0
    with replacing(path) as file:
        file.writelines(render(template, page))
    if args.json:
        print_json({"path": path, "rows": len(page["rows"]), "notices": page["notices"]})
    else:
        print(printable(path))
        for notice in page["notices"]:
            note(notice)
    return 0


def _session(args: argparse.Namespace) -> dict[str, Any]:
    """Return the data for the page of the session that SESSION names."""
    filters = args.agent, args.session, args.failed, args.since, args.until, args.grep, args.label
    if any(filters):
        raise CommandError("the page of a session is always whole; give SESSION or filters")
    finder, session_id, entries = selection.named_session(args, args.reference)
    rows = timeline(finder, session_tree(finder, session_id, entries), with_exchanges=True)
    if not rows:
        raise CommandError(f"no run of the session {session_id} can be read")
    return file_data(SessionPage(session_id, rows))


def _target(args: argparse.Namespace) -> str | None:
    """Return the file to write the page to, or None for stdout."""
    if args.output == "-":
        return None
    refuse_to_replace_a_log(args)
    return options.output_file(args.output)
