"""Running commands in the background, with a time limit, so that nothing of them is left after."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import IO

from sfa_logging._base.errors import status_of_failed_start
from sfa_logging._base.printable import without_colour
from sfa_logging._masking.text import mask
from sfa_logging._scratch.clear_away import processes_with

# Every process below a command inherits this, also one that has left its process group.
_MARK_VARIABLE = "SFA_COMMAND_ID"
_POLL_SECONDS = 0.1
_GRACE_SECONDS = 3  # for an agent to write its line after SIGTERM
_READ_BYTES = 256 * 1024
_KEPT_LINES = 15


class CommandStoppedError(Exception):
    """The user has asked to stop, so a command was not started or has no result."""


class BackgroundRunner:
    """Runs a command with no terminal and no input. Setting `stop` ends it from any thread.

    Afterwards `has_timed_out` and `last_output` tell more about the latest command.
    """

    def __init__(self, timeout_seconds: float, stop: threading.Event) -> None:
        self._timeout_seconds = timeout_seconds
        self._stop = stop
        self.has_timed_out = False
        self.last_output = ""  # the last lines of stdout and stderr, masked

    def run(self, command: list[str], folder: str, environment: Mapping[str, str]) -> int:
        """Return the exit status, -N after signal N, or a shell's status if it cannot start."""
        if self._stop.is_set():
            raise CommandStoppedError
        self.has_timed_out = False
        mark = os.urandom(16).hex()
        with tempfile.TemporaryFile() as output:
            try:
                process = _start(command, folder, {**environment, _MARK_VARIABLE: mark}, output)
            except OSError as error:
                self.last_output = mask(f"sfa-log: cannot run {command[0]}: {error.strerror}")
                return status_of_failed_start(error)
            try:
                self._wait(process)
            finally:
                _end_all(process, mark)
            self.last_output = _last_lines(output)
        return process.returncode

    def _wait(self, process: subprocess.Popen[bytes]) -> None:
        """Return when the process has ended, its time is up, or the user has asked to stop."""
        deadline = time.monotonic() + self._timeout_seconds
        # `wait` with a time-out sleeps between looks, and would notice the end up to 50 ms late.
        waiter = threading.Thread(target=process.wait, daemon=True)
        waiter.start()
        while waiter.is_alive() and not self._stop.is_set():
            if time.monotonic() >= deadline:
                self.has_timed_out = True
                return
            waiter.join(_POLL_SECONDS)


def shell_command(text: str) -> list[str]:
    """Return the command line that has the system's shell run a text."""
    if sys.platform == "win32":
        return [os.environ.get("COMSPEC", "cmd.exe"), "/s", "/c", text]
    return ["/bin/sh", "-c", text]


def _last_lines(output: IO[bytes]) -> str:
    size = output.seek(0, os.SEEK_END)
    output.seek(max(0, size - _READ_BYTES))
    if size > _READ_BYTES:
        output.readline()  # Half of a line could have half of a secret, which nothing would match.
    text = mask(without_colour(output.read(_READ_BYTES).decode("utf-8", "replace")))
    return "\n".join(text.rstrip().splitlines()[-_KEPT_LINES:])


if sys.platform == "win32":
    import shutil

    def _start(
        command: list[str], folder: str, environment: Mapping[str, str], output: IO[bytes]
    ) -> subprocess.Popen[bytes]:
        program = shutil.which(command[0], path=environment.get("PATH")) or command[0]
        line = subprocess.list2cmdline([program, *command[1:]])
        if command == shell_command(command[-1]):  # cmd.exe does not understand escaped quotes.
            line = f'{subprocess.list2cmdline(command[:-1])} "{command[-1]}"'
        return subprocess.Popen(
            line,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            creationflags=subprocess.CREATE_NEW_PROCESS_GROUP,
        )

    def _end_all(process: subprocess.Popen[bytes], mark: str) -> None:
        if process.returncode is None:
            with suppress(OSError):
                command = ["taskkill", "/T", "/F", "/PID", str(process.pid)]
                subprocess.run(command, capture_output=True)
            process.kill()
        process.wait()

else:

    def _start(
        command: list[str], folder: str, environment: Mapping[str, str], output: IO[bytes]
    ) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )

    def _end_all(process: subprocess.Popen[bytes], mark: str) -> None:
        """End a command if it still runs, and whatever it has left in the background."""
        if process.returncode is None:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                process.wait(_GRACE_SECONDS)
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        _kill_marked(mark)

    def _kill_marked(mark: str) -> None:
        """Kill the command's processes that have a session of their own, as tools often do."""
        deadline = time.monotonic() + _GRACE_SECONDS
        while time.monotonic() < deadline:  # One of them may start another meanwhile.
            process_ids = processes_with(_MARK_VARIABLE, mark)
            if not process_ids:
                return
            for process_id in process_ids:
                with suppress(OSError):
                    os.kill(process_id, signal.SIGKILL)
