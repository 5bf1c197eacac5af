"""The `--proxy` of `sfa-log run`, and telling the user why a run has no LLM call."""

from __future__ import annotations

import argparse
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from sfa_logging._adapter import current_run
from sfa_logging._base import settings
from sfa_logging._base.errors import CommandError
from sfa_logging._base.runtime import install_hint, warn
from sfa_logging._process import command_name
from sfa_logging._program import main_state

if TYPE_CHECKING:
    from sfa_logging._capture.proxy.server import Proxy
    from sfa_logging._journal.events import Event

_PYTHON_OR_LAUNCHER = re.compile(
    rb"python|pypy|sfa-log|\b(uvx?|poetry|conda|(ba|da|z)?sh|env|make|timeout|nice|xargs)(\s|$)"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--proxy", action="store_true", help="record the run and its LLM calls, in any language"
    )
    parser.add_argument(
        "--proxy-var",
        action="append",
        default=[],
        metavar="NAME[=URL]",
        help="lead only this base-URL variable to the proxy; can be repeated, and implies --proxy",
    )


def given_flags(args: argparse.Namespace) -> list[str]:
    """Return the proxy's flags as they were given, which a replay gives again."""
    if args.proxy_var:
        return [f"--proxy-var={choice}" for choice in args.proxy_var]
    if args.proxy:
        return ["--proxy"]
    return []


def open_proxy(args: argparse.Namespace) -> Proxy | None:
    """Return the proxy that the flags ask for, not yet serving; None if they ask for none."""
    if not args.proxy and not args.proxy_var:
        return None
    try:
        from sfa_logging._capture.proxy import routes, server
    except ImportError as error:
        raise CommandError(install_hint("--proxy", "proxy")) from error
    return server.Proxy(routes.upstreams(args.proxy_var, os.environ))


@contextmanager
def serving(proxy: Proxy | None, command: list[str]) -> Iterator[list[str]]:
    """Serve the proxy, if there is one, while the program runs; then warn of unseen calls.

    It gives the command to run.
    """
    program = command[0]
    if not proxy:
        yield command
        if main_state().recorder and _may_have_called_unseen(program):
            warn(f"LLM calls of {os.path.basename(program)} are recorded only with --proxy")
        return
    from sfa_logging._cli.launch.coding_agents import as_without_proxy, with_base_urls

    names = list(proxy.upstreams)
    current_run().meta["proxy"] = names
    os.environ.update(proxy.variables())
    with proxy.serving(), as_without_proxy(proxy.upstreams, command_name(command)):
        yield with_base_urls(command, names)
    if not proxy.was_used and not settings.is_replaying():  # A replay gives its own counts.
        warn(
            f"no request came to the proxy, which {', '.join(names)} led to. "
            "If the program reads another variable, name it with --proxy-var; if it takes an "
            "argument, write {OPENAI_BASE_URL} or the like in that"
        )


class LastCallWatcher:
    """Remembers whether the latest LLM call failed, which may explain the program's exit status."""

    def __init__(self) -> None:
        self.failure: str | None = None
        self._span = None
        recorder = main_state().recorder
        if recorder:
            recorder.listeners.append(self._on_event)

    def _on_event(self, event: Event) -> None:
        if event["type"] == "span.start" and event["kind"] == "llm":
            self._span = event["span"]
            self.failure = None
        elif event["type"] == "span.end" and event["span"] == self._span and event.get("error"):
            first_line = event["error"]["message"].partition("\n")[0]
            self.failure = f"its last LLM call failed: {first_line}"


def _may_have_called_unseen(program: str) -> bool:
    """Tell whether a program has a provider's key, and is neither Python nor likely to start it."""
    from sfa_logging._llm.formats import WIRES  # Only a recorded run has loaded them.

    if not any(os.environ.get(wire.key_variable) for wire in WIRES.values()):
        return False
    name = os.fsencode(os.path.basename(program))
    return not _PYTHON_OR_LAUNCHER.search(name + b" " + _interpreter_of(program))


def _interpreter_of(program: str) -> bytes:
    """Return what the `#!` line of a script names, or nothing for another kind of program."""
    path = shutil.which(program)
    if path and os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            if file.read(2) == b"#!":
                return file.readline(256).replace(b"bin/env", b"")
    return b""
