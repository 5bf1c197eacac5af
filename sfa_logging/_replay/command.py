"""Rebuilding the command line of a recorded run, so that `sfa-log replay` can start it again."""

from __future__ import annotations

import os
import re
import shlex
import sys
from dataclasses import dataclass

from sfa_logging._base.errors import CommandError
from sfa_logging._base.printable import printable
from sfa_logging._journal.model import RecordedRun
from sfa_logging._masking.text import MASK
from sfa_logging._process import command_name
from sfa_logging._replay.locations import RecordedLocation
from sfa_logging._replay.source import ReplaySource
from sfa_logging._scratch.spellings import FolderMove, FolderSpellings

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
SFA_LOG_SCRIPT = os.path.join(_PACKAGE, "_cli", "launch", "entry", "sfa_log.py")
_NAME_THE_SCRIPT = "name the program yourself: sfa-log python --replay RUN SCRIPT..."
_NAME_THE_COMMAND = "name the program yourself: sfa-log run --proxy --replay RUN -- COMMAND..."
# The interpreter's options: any but -c and -m, of which a few take the next word as their value.
_OPTION = re.compile(r"-[a-bd-ln-zA-Z]+|-[WX].+|--.+")
_OPTION_WITH_VALUE = re.compile(r"-[a-zA-Z]*[WX]|--check.*")
# -c or -m, perhaps in one word with other options and with its value, as in `-umagent`.
_CODE_OR_MODULE = re.compile(r"(?s)-(?P<options>[a-bd-ln-zA-VYZ]*)(?P<flag>[cm])(?P<value>.*)")


@dataclass(frozen=True, slots=True)
class RecordedCommand:
    """How to start a recorded run's program again, under one of our two launchers."""

    folder: str  # the working folder
    python: list[str]  # the interpreter, with its options
    launcher: list[str]  # `python` or `run`, with its flags
    program: list[str]  # the script or command, with its arguments

    @classmethod
    def of(cls, source: ReplaySource) -> RecordedCommand:
        """Rebuild the command that started a record's top run.

        Raises `CommandError` if the record does not allow it, and says what to do instead.
        """
        run = source.top
        is_wrapped = "wrapped" in run.process
        advice = _NAME_THE_COMMAND if is_wrapped else _NAME_THE_SCRIPT
        if not source.is_local:
            raise CommandError(
                f"a command in a file from elsewhere is never run; {advice}"
                f" The recorded command was: {printable(_recorded_command_line(run))}"
            )
        if run.process.get("invocation"):
            raise CommandError(
                f"that is one invocation in the process {run.parent_run_id}; replay that one"
            )
        folder = RecordedLocation.of(run).real_cwd
        if not os.path.isdir(folder):
            raise CommandError(f"the run's folder, {folder}, is gone; {advice}")
        if is_wrapped:
            return _wrapped_command(run, folder)
        return _python_command(run, folder)

    @property
    def has_masked_argument(self) -> bool:
        return any(MASK in word for word in self.program)

    @property
    def own_words(self) -> list[str]:
        """The program's command line without our launcher."""
        if self.launcher[0] == "run":
            return self.program
        return ["python", *self.program]

    def words(self, flags: list[str]) -> list[str]:
        """Return the whole command line. `flags` are further ones for the launcher."""
        name, *own_flags = self.launcher
        return [*self.python, SFA_LOG_SCRIPT, name, *flags, *own_flags, *self.program]


def _recorded_command_line(run: RecordedRun) -> str:
    words = run.process.get("argv")
    if "wrapped" not in run.process:
        words = run.process.get("command") or words
    if not isinstance(words, list):
        return "unknown"
    return shlex.join(str(word) for word in words)


def _with_real_paths(run: RecordedRun, words: list[str]) -> list[str]:
    """Replace the path of a scratch copy, which is gone, by that of the real folder.

    Only a run that was itself a replay has such paths.
    """
    location = RecordedLocation.of(run)
    spellings = FolderSpellings([FolderMove(location.work_folder, location.real_work_folder)])
    return [spellings.to_new(word) for word in words]


def _wrapped_command(run: RecordedRun, folder: str) -> RecordedCommand:
    """Rebuild the command of a run that `sfa-log run` started."""
    program = _with_real_paths(run, run.process["argv"])
    launcher = ["run", *run.process["wrapped"]["proxy"]]
    if run.agent != command_name(program):  # The flag also changes the logged input.
        launcher.append(f"--agent={run.agent}")
    return RecordedCommand(folder, [sys.executable], [*launcher, "--"], program)


def _python_command(run: RecordedRun, folder: str) -> RecordedCommand:
    """Rebuild the command of a Python program, to be started by `sfa-log python`."""
    process = run.process
    # A journal of format 1 has only the program's own view of its arguments.
    has_command_line = "command" in process
    words = _with_real_paths(run, process.get("command") or ["python", *process.get("argv", ())])
    options, program = _split_interpreter_options(words[1:])
    if program[:1] in (["-c"], ["-m"]):
        if not has_command_line:
            raise CommandError(
                f"the record does not say what python {program[0]} ran; {_NAME_THE_SCRIPT}"
            )
    else:
        _check_script(program, folder, has_command_line)
    (interpreter,) = _with_real_paths(run, [process.get("executable") or ""])
    if not os.path.exists(interpreter):
        interpreter = sys.executable
    launcher = ["python", f"--agent={run.agent}"]
    return RecordedCommand(folder, [interpreter, *options], launcher, program)


def _split_interpreter_options(words: list[str]) -> tuple[list[str], list[str]]:
    """Divide what followed `python` into its own options, and what it was to run."""
    count = 0
    while count < len(words) and _OPTION.fullmatch(words[count]):
        if _OPTION_WITH_VALUE.fullmatch(words[count]):
            count += 1
        count += 1
    options = words[:count]
    program = words[count:]
    joined = program and _CODE_OR_MODULE.fullmatch(program[0])
    if not joined:
        return options, program
    if joined["options"]:
        options.append(f"-{joined['options']}")
    separated = [f"-{joined['flag']}"]
    if joined["value"]:
        separated.append(joined["value"])
    return options, separated + program[1:]


def _check_script(program: list[str], folder: str, has_command_line: bool) -> None:
    """Raise `CommandError` unless the script is still there, and is known to be Python's."""
    is_named = bool(program) and program[0] not in ("", "-")
    if not is_named or not os.path.exists(os.path.join(folder, program[0])):
        raise CommandError(f"the run's script is not in {folder}; {_NAME_THE_SCRIPT}")
    if not has_command_line and not _is_python_source(os.path.join(folder, program[0])):
        raise CommandError(
            f"the record does not say how {program[0]} was started; {_NAME_THE_SCRIPT}"
        )


def _is_python_source(path: str) -> bool:
    if path.endswith(".py") or os.path.isdir(path):
        return True
    with open(path, "rb") as file:
        return b"python" in file.readline(256)
