"""The flags for replay and budget that all launchers have."""

from __future__ import annotations

import argparse
import atexit
import os
import re
from typing import Any

from sfa_logging._base import settings
from sfa_logging._base.errors import CommandError
from sfa_logging._cli import log_path
from sfa_logging._cli.terminal import note
from sfa_logging._run.program import main_state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from sfa_logging._replay.source import ReplaySource


def _checked(key: str) -> Any:
    def parse(text: str) -> Any:
        try:
            return settings.parse(key, text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return parse


def _pattern(text: str) -> str:
    try:
        return re.compile(text.replace("\n", r"\n")).pattern
    except re.error as error:
        raise argparse.ArgumentTypeError(f"not a regular expression: {error}") from None


def _call_number(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError("calls are counted from 1")
    return int(text)


_REPLAY_FLAGS: dict[str, dict[str, Any]] = {
    "--match": {
        "choices": ("exact", "tolerant", "order"),
        "help": "what may differ from the record: nothing, volatile values (the default), anything",
    },
    "--volatile": {
        "action": "append",
        "type": _pattern,
        "metavar": "REGEX",
        "help": "one more kind of volatile value",
    },
    "--live": {
        "action": "store_const",
        "const": 1,
        "help": "send the requests that have no answer",
    },
    "--live-from": {
        "type": _call_number,
        "metavar": "N",
        "help": "answer each agent's first N-1 calls, then send",
    },
    "--recorded-tool": {
        "action": "append",
        "metavar": "NAME",
        "help": "have this @run.tool function give its recorded result, and not run",
    },
}
_BUDGET_FLAGS = {
    "--max-cost": ("maxCostUsd", "USD", "refuse calls once the tree of agents has spent this"),
    "--max-calls": ("maxCalls", "N", "refuse calls once it has made this many"),
}


def add_arguments(parser: argparse.ArgumentParser, *, has_run: bool = False) -> None:
    group = parser.add_argument_group("replay and budget")
    if not has_run:
        group.add_argument(
            "--replay", metavar="RUN", help="answer LLM calls from this recorded run"
        )
    for flag, options in _REPLAY_FLAGS.items():
        group.add_argument(flag, **options)
    for flag, (key, metavar, purpose) in _BUDGET_FLAGS.items():
        group.add_argument(
            flag, dest=f"sfa_{key}", type=_checked(key), metavar=metavar, help=purpose
        )


def budget_flags(args: argparse.Namespace) -> list[str]:
    given = {flag: getattr(args, f"sfa_{key}") for flag, (key, *_) in _BUDGET_FLAGS.items()}
    return [f"{flag}={value}" for flag, value in given.items() if value is not None]


def prepare(args: argparse.Namespace) -> ReplaySource | None:
    """Turn the flags into variables, which reach subagents, and refuse a replay that is futile."""
    reference = os.environ.get("SFA_REPLAY", "").strip() if args.replay is None else args.replay
    given = {flag: getattr(args, flag[2:].replace("-", "_")) for flag in _REPLAY_FLAGS}
    given = {flag: value for flag, value in given.items() if value is not None}
    if args.replay is None and not reference:
        if given:
            raise CommandError(f"{next(iter(given))} needs a run to replay: add --replay RUN")
        return None
    from sfa_logging._replay.source import LEDGER_VARIABLE, VARIABLES, ReplayOptions, ReplaySource

    for flag, value in given.items():
        text = "\n".join(value) if isinstance(value, list) else str(value)
        os.environ[VARIABLES[flag[2:].replace("-", "_")]] = text
    if args.replay is not None:
        os.environ.pop(LEDGER_VARIABLE, None)
    elif os.environ.get(LEDGER_VARIABLE):  # We are one of the subagents of a replay.
        return None
    source = ReplaySource.find(log_path(args), reference)
    source.check(ReplayOptions.from_environment())
    os.environ["SFA_REPLAY"] = source.reference
    return source


class Report:
    """Made after set-up, it tells what the replay did when the program has ended."""

    def __init__(self, source: ReplaySource) -> None:
        from sfa_logging._capture.interception import CaptureState
        from sfa_logging._cli.launch.leftovers import advice_on_leftovers

        self._replay, self._process = CaptureState.get().replay, os.getpid()
        self._advice = None
        if self._replay and source.is_local and self._replay.options.match != "order":
            self._advice = advice_on_leftovers(source.top, settings.own_log())
            if self._advice and self._replay.options.may_send:  # At the end it has been paid for.
                note(f"sfa-log: {self._advice}")
        atexit.register(self)
        if recorder := main_state().recorder:  # A signal or `os._exit` skips `atexit`.
            recorder.before_end.add(self)

    def __call__(self) -> None:
        replay, self._replay = self._replay, None
        if replay and self._process == os.getpid():
            tally = replay.caught_up()
            first, *details = tally.report()
            if tally.total["refused"] and not replay.options.may_send:
                details += [f"  {self._advice}"] if self._advice and tally.unused else []
                details.append("  to ask the model for what the record lacks, add --live")
            for line in (f"sfa-log: {first}", *details):
                note(line)
