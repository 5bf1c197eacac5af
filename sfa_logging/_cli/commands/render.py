"""`sfa-log render`: complete the layouts of a killed run from its journal."""

from __future__ import annotations

import argparse

from sfa_logging._base.errors import CommandError
from sfa_logging._base.printable import printable
from sfa_logging._base.runtime import show_traceback
from sfa_logging._cli import log_path, options, selection
from sfa_logging._cli.terminal import note, print_json
from sfa_logging._layouts.stored import layouts_of

EXAMPLES = """\
examples:
  sfa-log render last              after a kill -9 or a power cut
  sfa-log render researcher-17982  by the start of its id"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help=options.RUN_HELP)


def run(args: argparse.Namespace) -> int:
    finder, recorded = selection.named_run(args, args.run)
    if finder.log_path != log_path(args):
        raise CommandError(f"{args.run} is no run of this log; a file from elsewhere is only read")
    if recorded.status == "running" or recorded.journal.has_writer():
        raise CommandError(f"{recorded.run_id} is still running, and will complete its own files")
    places = []
    status = 0
    for layout in layouts_of(recorded):
        try:
            layout.render()
            places.append(layout.place)
            for damage in layout.damage:
                note(f"sfa-log: {damage}")
        except OSError as error:
            note(f"sfa-log: cannot write {layout.place}: {error}")
            status = 1
        except Exception as error:  # A journal that breaks one layout may still serve the others.
            show_traceback(error)
            note(f"sfa-log: cannot render {layout.place} from {recorded.journal.path}: {error!r}")
            status = 1
    if args.json:
        print_json({"runId": recorded.run_id, "status": recorded.status, "rendered": places})
    elif not recorded.layouts:
        note(f"{recorded.run_id} has only its journal; `sfa-log show` reads that.")
    else:
        for place in places:
            print(printable(place))
    return status
