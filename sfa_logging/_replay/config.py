"""What a replay was asked to do, and the environment variables that carry it to every process."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from sfa_logging._base.setting_values import as_count, as_patterns, as_switch
from sfa_logging._base.settings import REPLAY_VARIABLE

LEDGER_VARIABLE = "SFA_REPLAY_CLAIMS"
MATCH_MODES = ("exact", "tolerant", "order")


class ScratchSetup(NamedTuple):
    """What a launcher tells the processes of a replay about the scratch copy that they run in."""

    work_folder: str  # as they see it
    moves: tuple[tuple[str, str], ...]  # each recorded folder, and the one that stands for it
    is_as_recorded: bool  # whether the copy began as the run found the folder
    own_code: tuple[str, ...]  # the files that are today's nevertheless


def _parse_scratch_setup(text: str) -> ScratchSetup:
    work_folder, moves, is_as_recorded, own_code = json.loads(text)
    pairs = tuple((old, new) for old, new in moves)
    return ScratchSetup(work_folder, pairs, is_as_recorded, tuple(own_code))


def _parse_match_mode(text: str) -> str:
    mode = text.strip()
    if mode not in MATCH_MODES:
        raise ValueError(f"one of {', '.join(MATCH_MODES)}")
    return mode


def _parse_patterns(text: str) -> tuple[str, ...]:
    return tuple(as_patterns(text.splitlines()))


def _parse_lines(text: str) -> tuple[str, ...]:
    return tuple(text.splitlines())


# For each field of `ReplayConfig`: its variable, and the function that parses the variable's text.
_FIELDS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "reference": (REPLAY_VARIABLE, str.strip),
    "ledger_folder": (LEDGER_VARIABLE, str),
    "match": ("SFA_REPLAY_MATCH", _parse_match_mode),
    "volatile": ("SFA_REPLAY_VOLATILE", _parse_patterns),
    "live": ("SFA_REPLAY_LIVE", as_switch),
    "live_from": ("SFA_REPLAY_LIVE_FROM", as_count),
    "model": ("SFA_REPLAY_MODEL", str.strip),
    "recorded_tools": ("SFA_REPLAY_RECORDED_TOOL", _parse_lines),
    "allowed_hosts": ("SFA_REPLAY_ALLOW_HOST", _parse_lines),
    "trial": ("SFA_REPLAY_TRIAL", as_switch),
    "own_stdin": ("SFA_REPLAY_OWN_STDIN", as_switch),
    "namespace": ("SFA_REPLAY_NAMESPACE", as_switch),
    "scratch": ("SFA_REPLAY_SETUP", _parse_scratch_setup),
}


@dataclass(frozen=True, slots=True)
class ReplayConfig:
    """The settings of one replay, which all of its processes share.

    A launcher builds one from its flags and gives it to the program by `to_environment`. Each
    process of the replay gets it back by `from_environment`.
    """

    reference: str = ""  # the recorded run, as the user or the launcher named it
    ledger_folder: str = ""  # where the processes tell each other which answers are taken
    match: str = "tolerant"
    volatile: tuple[str, ...] = ()
    live: bool = False
    live_from: int | None = None
    model: str = ""  # replaces the model in every request
    recorded_tools: tuple[str, ...] = ()
    allowed_hosts: tuple[str, ...] = ()  # which get requests that may change something
    trial: bool = False  # It may part from the record anywhere, and never sends such requests.
    own_stdin: bool = False  # whether the program reads the launcher's input, not the recorded one
    namespace: bool = True  # whether a scratch copy may be mounted at the real folder's path
    scratch: ScratchSetup | None = None

    def __post_init__(self) -> None:
        """Make every call live if the model is replaced, since the record has another's answers."""
        if not self.model:
            return
        if self.live_from not in (None, 1):
            raise ValueError("--model makes every call live, so it cannot go with --live-from")
        object.__setattr__(self, "live_from", 1)

    @property
    def may_send(self) -> bool:
        """Whether any request may go to the model."""
        return self.live or self.live_from is not None

    @classmethod
    def from_environment(cls, environment: Mapping[str, str] = os.environ) -> ReplayConfig:
        """Read the variables. A misspelt value raises `ValueError`.

        Passing over it with a warning, as other settings do, could give a wrong answer.
        """
        values = {}
        for field, (variable, parse) in _FIELDS.items():
            text = environment.get(variable, "")
            if not text.strip():
                continue
            try:
                values[field] = parse(text)
            except ValueError as expected:
                raise ValueError(f"{variable} must be {expected}, not {text!r}") from None
        return cls(**values)

    def to_environment(self) -> dict[str, str]:
        """Return a variable for each field that is not at its default."""
        defaults = ReplayConfig()
        variables = {}
        for field, (variable, _) in _FIELDS.items():
            value = getattr(self, field)
            if value != getattr(defaults, field):
                variables[variable] = _as_variable_text(value)
        return variables


def _as_variable_text(value: object) -> str:
    if isinstance(value, ScratchSetup):
        return json.dumps(value)
    if isinstance(value, tuple):
        return "\n".join(value)
    if isinstance(value, bool):
        return str(int(value))
    return str(value)


def replay_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Return those of the variables that belong to a replay, as they are written."""
    return {name: text for name, text in environment.items() if name.startswith(REPLAY_VARIABLE)}


def without_replay_variables(environment: Mapping[str, str]) -> dict[str, str]:
    ours = replay_variables(environment)
    return {name: text for name, text in environment.items() if name not in ours}
