"""`sfa-log export`: send runs to an OpenTelemetry backend."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from typing import Any

from sfa_logging._base.errors import CommandError
from sfa_logging._base.runtime import install_hint
from sfa_logging._cli import options, selection
from sfa_logging._cli.terminal import print_json
from sfa_logging._journal.finder import RunFinder
from sfa_logging._log.query import Query
from sfa_logging._views.otel.runs import PlacedRun, placed_runs

EXAMPLES = """\
examples:
  sfa-log export --since 15m                         from cron, every 10 minutes
  sfa-log export --session last --include-content    with prompts and outputs

OTEL_EXPORTER_OTLP_ENDPOINT names the backend (default http://localhost:4318), and
OTEL_EXPORTER_OTLP_HEADERS carries its key. Sending a run again sends the same ids.

The other OTEL_EXPORTER_OTLP_* variables apply too, as do OTEL_SERVICE_NAME,
OTEL_RESOURCE_ATTRIBUTES, OTEL_SDK_DISABLED and
OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT. Samplers do not, and there is no gRPC. If the
backend is down, or refuses a span, the status is 1.

A run is sent once it has ended. A killed one is dated by its last event, so
--since misses it if it was silent for longer than that.

--include-content adds gen_ai.input.messages, gen_ai.output.messages,
gen_ai.system_instructions, gen_ai.tool.call.arguments and .result, sfa.input,
sfa.output, sfa.meta, and an exception event. A text is cut at 100,000
characters, and a conversation keeps the latest messages that fit in 500,000.
Log messages, edges and artifacts are never sent."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--include-content",
        action="store_true",
        help="also send prompts, outputs, arguments, the text of errors, and meta",
    )
    options.add_filters(parser, limit=0)


def run(args: argparse.Namespace) -> int:
    try:
        from sfa_logging._views.otel.sender import OtlpSender
        from sfa_logging._views.otel.spans import OtelSpanMaker
    except ImportError:
        raise CommandError(install_hint("export", "otel")) from None
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

    sender = OtlpSender()
    maker = OtelSpanMaker(include_content=args.include_content)
    finder, chosen = _chosen_runs(args)
    runs = 0
    progress = Progress(
        SpinnerColumn(),
        "{task.fields[runs]:,} runs read, {task.completed:,} spans sent",
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
    )
    task = progress.add_task("export", total=None, runs=0)

    def spans() -> Iterator[Any]:
        nonlocal runs
        for placed in chosen:
            runs += 1
            yield from maker.spans(placed)

    with ExitStack() as stack:
        if sys.stderr.isatty():
            stack.enter_context(progress)
        for accepted in sender.send(spans()):
            progress.update(task, completed=accepted, runs=runs)
    if args.json:
        print_json({"runs": runs, "spans": sender.accepted})
    elif runs:
        print(f"runs sent: {runs:,}; spans: {sender.accepted:,}")
    else:
        selection.explain_no_runs(args, finder)
    return 0


def _chosen_runs(args: argparse.Namespace) -> tuple[RunFinder, Iterator[PlacedRun]]:
    """Return the runs that pass the filters, each with its place in its trace.

    This reads more lines than pass, since a run's parent may be among the others.
    """
    if args.session is None:
        finder = selection.local_finder(args)
        session_id = None
        entries = finder.search(Query(since=args.since))
    else:
        finder, session_id, session_entries = selection.named_session(args, args.session)
        entries = iter(session_entries)
    runs = placed_runs(finder, entries, options.filters(args, finder, session_id))
    return finder, islice(runs, args.limit or None)
