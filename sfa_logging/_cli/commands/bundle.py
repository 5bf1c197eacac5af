"""`sfa-log bundle`: one Markdown file about a run, to hand to an LLM."""

from __future__ import annotations

import argparse
import sys

from sfa_logging._base.errors import CommandError
from sfa_logging._base.files import open_private
from sfa_logging._base.settings import as_path
from sfa_logging._cli import options, refuse_to_replace_a_log, selection
from sfa_logging._cli.terminal import note, print_json
from sfa_logging._views.bundle import SMALLEST, bundle

EXAMPLES = """\
examples:
  sfa-log bundle last -o failure.md
  sfa-log bundle backtest-1771 --max-chars 30000

The failure gets the largest share of --max-chars, which is at least 2000. Long
texts lose their middle, and the code starts with the script and the files in a
traceback. A last section says what was left out. --json gives runId,
characters, leftOut and markdown (or file, with -o)."""
_DEFAULT_CHARS = 200_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help=options.RUN_HELP)
    parser.add_argument("-o", "--output", metavar="FILE", help="write to FILE, not to stdout")
    parser.add_argument(
        "--max-chars",
        type=options.count,
        default=_DEFAULT_CHARS,
        metavar="N",
        help=f"shorten to N characters (default {_DEFAULT_CHARS}; 0 for no limit)",
    )


def run(args: argparse.Namespace) -> int:
    if 0 < args.max_chars < SMALLEST:
        raise CommandError(f"--max-chars must be at least {SMALLEST}, or 0 for no limit")
    if args.output == "-":
        args.output = None
    if args.output:
        refuse_to_replace_a_log(args)
    finder, recorded = selection.named_run(args, args.run)
    subagents = finder.started_by(recorded)
    markdown, left_out = bundle(recorded, subagents, args.max_chars or None)
    summary = {"runId": recorded.run_id, "characters": len(markdown), "leftOut": left_out}
    if args.output:
        with open(as_path(args.output), "wb", opener=open_private) as file:
            file.write(markdown.encode(errors="replace"))
    if args.json and args.output:
        print_json({**summary, "file": args.output})
    elif args.json:
        print_json({**summary, "markdown": markdown})
    elif args.output:
        note(f"Wrote {len(markdown):,} characters to {args.output}.")
    else:
        sys.stdout.buffer.write(markdown.encode(errors="replace"))
    return 0
