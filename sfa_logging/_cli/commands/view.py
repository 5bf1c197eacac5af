"""`sfa-log view`: the pages of `report`, live, from a local server that ends with the command."""

from __future__ import annotations

import argparse
import asyncio
import html
import socket
import tempfile
import threading
import webbrowser
from contextlib import ExitStack, suppress
from pathlib import Path

from sfa_logging._base.errors import CommandError, NotFoundError
from sfa_logging._base.runtime import install_hint
from sfa_logging._cli import options, selection
from sfa_logging._cli.terminal import note, print_json
from sfa_logging._journal.finder import RunFinder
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
        from sfa_logging._views.report.server import HOST, RequestedRun, ViewerServer
    except ImportError:
        raise CommandError(install_hint("view", "view")) from None
    references = [each for each in (args.reference, args.other) if each is not None]
    named = [RequestedRun(*_find(args, reference)) for reference in references]
    finder, query, _ = selection.filtered_runs(args)
    viewer = ViewerServer(finder, query, named)
    try:
        listener = socket.create_server((HOST, args.port))
    except OSError as error:
        raise CommandError(f"cannot listen on port {args.port}: {error.strerror}") from None
    with listener, ExitStack() as cleanup:
        address = viewer.address(listener.getsockname()[1])
        if args.json:
            print_json({"url": address})
        else:
            print(address)
        note("Whoever has this address on this machine can read your runs. Ctrl-C ends it.")
        if not args.no_browser:
            folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="sfa-view-"))
            _open_in_browser(address, folder)
            note("If the browser shows no page, open the address yourself.")
        asyncio.run(viewer.serve(listener))
    return 0


def _open_in_browser(address: str, private_folder: str) -> None:
    """Open a page that only this user can read, and that redirects to the address.

    The address has the viewer's secret, and other users can see a browser's command line.
    """
    page = Path(private_folder, "open.html")
    link = html.escape(address)
    page.write_text(
        f'<!doctype html><meta http-equiv="refresh" content="0; url={link}">'
        f'<title>sfa-log view</title><a href="{link}">Open the viewer</a>\n',
        encoding="utf-8",
    )
    # In a thread, since a browser that runs in the terminal does not return.
    threading.Thread(target=webbrowser.open, args=[page.as_uri()], daemon=True).start()


def _find(args: argparse.Namespace, reference: str) -> tuple[RunFinder, str, str]:
    """Return where a reference leads, its session, and its run's key if it names a single run."""
    finder, name = selection.resolve_reference(args, reference)
    session_id, _ = finder.session(name)
    key = ""
    names_the_session = name == "last" or session_id.startswith(name)
    if not names_the_session:
        with suppress(NotFoundError):  # The run was pruned, and only its line is left.
            key = run_key(finder.run(name))
    return finder, session_id, key


def _port(text: str) -> int:
    port = options.count(text)
    if port > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port")
    return port
