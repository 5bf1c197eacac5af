"""`sfa-log view`: the pages of `report`, live, from a local server that ends with the command."""

from __future__ import annotations

import argparse
import asyncio
import socket
import threading
import webbrowser

from sfa_logging._base.diagnostics import install_hint
from sfa_logging._base.errors import CommandError, NotFoundError
from sfa_logging._cli import options
from sfa_logging._cli.terminal import note, print_json
from sfa_logging._journal.finder import RunFinder
from sfa_logging._journal.naming import locate
from sfa_logging._views.report.facts import run_key

EXAMPLES = """\
examples:
  sfa-log view                             the history, and from there any session
  sfa-log view last                        the latest session, live if it is running
  sfa-log view coder-17981 last            two runs side by side
  sfa-log view --port 8400 --no-browser    for `ssh -L 8400:127.0.0.1:8400`"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("reference", nargs="?", metavar="RUN", help=options.RUN_HELP)
    parser.add_argument("other", nargs="?", metavar="OTHER", help="a run to compare it with")
    parser.add_argument("--port", type=_port, default=0, metavar="N", help="default: any free one")
    parser.add_argument("--no-browser", action="store_true", help="only print the address")
    options.add_filters(parser)


def run(args: argparse.Namespace) -> int:
    try:
        from sfa_logging._views.report.server import HOST, Named, Viewer
    except ImportError:
        raise CommandError(install_hint("view", "view")) from None
    local = options.finder(args)
    references = [each for each in (args.reference, args.other) if each is not None]
    named = [Named(*_find(local, reference)) for reference in references]
    query = options.resolved_filters(args)
    viewer = Viewer(options.finder(args), query, named)
    try:
        listener = socket.create_server((HOST, args.port))
    except OSError as error:
        raise CommandError(f"cannot listen on port {args.port}: {error.strerror}") from None
    with listener:
        address = viewer.address(listener.getsockname()[1])
        if args.json:
            print_json({"url": address})
        else:
            print(address)
        note("Whoever has this address on this machine can read your runs. Ctrl-C ends it.")
        if not args.no_browser:  # A browser in the terminal would keep us waiting.
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        asyncio.run(viewer.serve(listener))
    return 0


def _find(local: RunFinder, reference: str) -> tuple[RunFinder, str, str]:
    """Return where a reference leads, its session, and its run's key if it names a single run."""
    finder, name = locate(local, reference)
    session_id, _ = finder.session(name)
    try:
        run = None if name == "last" or session_id.startswith(name) else finder.run(name)
    except NotFoundError:  # Only its line is left.
        run = None
    return finder, session_id, run_key(run) if run else ""


def _port(text: str) -> int:
    if (port := options.count(text)) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port")
    return port
