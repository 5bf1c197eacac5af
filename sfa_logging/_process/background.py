"""Other programs: the name to log for one, and running several at once without a terminal."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress


def command_name(command: list[str]) -> str:
    """Return a command's program without its folder or extension."""
    return os.path.splitext(os.path.basename(command[0]))[0]


class BackgroundRunner:
    """Runs one command, with no terminal and no input. It can be used from any thread.

    What the command prints goes to the file `output_path`. When the command ends, is stopped or
    runs out of time, the processes that it has left in its process group are killed too.
    """

    def __init__(self, output_path: str = os.devnull, timeout: float | None = None) -> None:
        self.has_timed_out = False
        self.is_stopped = False
        self._output_path = output_path
        self._timeout = timeout
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()

    def run(self, command: list[str], folder: str, environment: Mapping[str, str]) -> int:
        """Return the exit status, or -N after signal N. Raises `OSError` if it cannot start."""
        with self._lock, open(self._output_path, "ab") as output:
            if self.is_stopped:
                return -signal.SIGTERM
            process = subprocess.Popen(
                command,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            self._process = process
        try:
            process.wait(self._timeout)
        except subprocess.TimeoutExpired:
            self.has_timed_out = True
        finally:
            self._kill()
            process.wait()
        return process.returncode

    def stop(self) -> None:
        """Make `run` return soon. If it has not begun yet, it will start nothing."""
        self.is_stopped = True
        self._kill()

    def _kill(self) -> None:
        with self._lock:
            process = self._process
            self._process = None
        if process is None:
            return
        if sys.platform == "win32":
            if process.poll() is None:
                command = ["taskkill", "/F", "/T", "/PID", str(process.pid)]
                subprocess.run(command, capture_output=True, check=False)
        else:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
