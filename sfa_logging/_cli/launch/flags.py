"""The flags for a replay and a budget, which the launchers `run`, `python` and `replay` share."""

from __future__ import annotations

import argparse
import re
from functools import partial

from sfa_logging._base import settings
from sfa_logging._base.errors import CommandError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# With this hidden flag a launcher starts itself again, as the child that runs a replay's program.
SUPERVISED = "--supervised"


def _pattern(text: str) -> str:
    pattern = text.replace("\n", r"\n")  # The variable holds one pattern a line.
    try:
        re.compile(pattern)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"not a regular expression: {error}") from None
    return pattern


def _call_number(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError("calls are counted from 1")
    return int(text)


def _model_name(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("the name is empty")
    return text.strip()


def _setting_value(key: str, text: str) -> Any:
    try:
        return settings.parse(key, text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


# Each `dest` is a field of `ReplayConfig`.
_CONFIG_FLAGS: dict[str, dict[str, Any]] = {
    "--match": {
        "dest": "match",
        "choices": ("exact", "tolerant", "order"),
        "help": "what may differ from the record: nothing, volatile values (the default), anything",
    },
    "--volatile": {
        "dest": "volatile",
        "action": "append",
        "type": _pattern,
        "metavar": "REGEX",
        "help": "one more kind of volatile value",
    },
    "--live": {
        "dest": "live",
        "action": "store_const",
        "const": True,
        "help": "send the requests that have no answer",
    },
    "--live-from": {
        "dest": "live_from",
        "type": _call_number,
        "metavar": "N",
        "help": "answer each agent's first N-1 calls, then send",
    },
    "--model": {
        "dest": "model",
        "type": _model_name,
        "metavar": "NAME",
        "help": "ask this model in every request, so that all are live",
    },
    "--recorded-tool": {
        "dest": "recorded_tools",
        "action": "append",
        "metavar": "NAME",
        "help": "have this @run.tool function give its recorded result, and not run",
    },
    "--allow-host": {
        "dest": "allowed_hosts",
        "action": "append",
        "metavar": "HOST",
        "help": "really send this host the unrecorded requests that may change something",
    },
    "--own-stdin": {
        "dest": "own_stdin",
        "action": "store_const",
        "const": True,
        "help": "give the program this command's standard input, and not the recorded one",
    },
}
_FOLDER_FLAGS: dict[str, dict[str, Any]] = {
    "--from": {
        "dest": "start",
        "choices": ("recorded", "today"),
        "help": "start the scratch folder as the run found it (the default), or as it is today",
    },
    "--in-place": {
        "dest": "in_place",
        "action": "store_const",
        "const": True,
        "help": "use the real folder, after undoing the run's own changes there",
    },
}
# Each `dest` is one that `configure` takes a setting from.
_BUDGET_FLAGS: dict[str, dict[str, Any]] = {
    "--max-cost": {
        "dest": "sfa_maxCostUsd",
        "type": partial(_setting_value, "maxCostUsd"),
        "metavar": "USD",
        "help": "refuse calls once the tree of agents has spent this",
    },
    "--max-calls": {
        "dest": "sfa_maxCalls",
        "type": partial(_setting_value, "maxCalls"),
        "metavar": "N",
        "help": "refuse calls once it has made this many",
    },
}


def add_arguments(parser: argparse.ArgumentParser, *, with_replay_flag: bool = True) -> None:
    group = parser.add_argument_group("replay and budget")
    if with_replay_flag:
        group.add_argument(
            "--replay", metavar="RUN", help="answer LLM calls from this recorded run"
        )
        group.add_argument(SUPERVISED, action="store_true", help=argparse.SUPPRESS)
    for flag, options in (_CONFIG_FLAGS | _BUDGET_FLAGS).items():
        group.add_argument(flag, **options)
    one_of = group.add_mutually_exclusive_group()
    for flag, options in _FOLDER_FLAGS.items():
        one_of.add_argument(flag, **options)


def add_trial_arguments(parser: argparse.ArgumentParser) -> None:
    """Add those of a replay's flags that also make sense for a trial."""
    group = parser.add_argument_group("replay")
    group.add_argument("--from", **_FOLDER_FLAGS["--from"])
    for flag in ("--model", "--match", "--volatile", "--recorded-tool", "--allow-host"):
        group.add_argument(flag, **_CONFIG_FLAGS[flag])


def _given(args: argparse.Namespace, flags: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Return the values of those of these flags that are on the command line."""
    values = {flag: getattr(args, options["dest"], None) for flag, options in flags.items()}
    return {flag: value for flag, value in values.items() if value is not None}


def budget_flags(args: argparse.Namespace) -> list[str]:
    """Return the budget's flags as they were given, to pass them on to another launcher."""
    return [f"{flag}={value}" for flag, value in _given(args, _BUDGET_FLAGS).items()]


def config_fields(args: argparse.Namespace) -> dict[str, Any]:
    """Return the fields of `ReplayConfig` that the command line sets."""
    fields = {}
    for flag, value in _given(args, _CONFIG_FLAGS).items():
        if isinstance(value, list):
            value = tuple(value)
        fields[_CONFIG_FLAGS[flag]["dest"]] = value
    return fields


def begins_a_replay(args: argparse.Namespace) -> bool:
    """Tell whether `python` or `run` is to begin a replay, by its flag or by the variable.

    A launcher that is started inside a replay only takes part in that one.
    """
    if args.supervised:
        return False
    if args.replay is not None:
        return True
    given = list(_given(args, _CONFIG_FLAGS | _FOLDER_FLAGS))
    if settings.is_replaying():
        from sfa_logging._replay.config import ReplayConfig

        is_inside_a_replay = bool(ReplayConfig.from_environment().ledger_folder)
        if not is_inside_a_replay:
            return True
    if given:
        raise CommandError(f"{given[0]} needs a run to replay: add --replay RUN")
    return False
