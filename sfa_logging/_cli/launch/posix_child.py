"""Running a program on our terminal on POSIX, passing signals on, and ending as it did.

The program shares our streams, terminal and process group. A signal that is sent to us alone is
passed on; one from the keyboard has reached the program already.
"""

from __future__ import annotations

import errno
import os
import resource
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress

assert sys.platform != "win32"

_FROM_KEYBOARD = {signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGWINCH}
# These stop the whole group at once, or cannot be caught.
_LEFT_ALONE = {signal.SIGTTIN, signal.SIGTTOU, signal.SIGKILL, signal.SIGSTOP}
_PR_SET_PDEATHSIG = 1


class PosixSupervisor:
    """Holds back signals from the moment it is built, and passes them on during `run`."""

    def __init__(self) -> None:
        self._watched = signal.valid_signals() - _LEFT_ALONE
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, self._watched)
        # At their default, some systems drop these even while they are blocked.
        self._handlers = {
            number: signal.signal(number, lambda number, frame: None)
            for number in (signal.SIGCHLD, signal.SIGWINCH, signal.SIGCONT)
        }

    def run(
        self,
        command: list[str],
        folder: str | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> int:
        """Return the exit status, or -N after signal N. Raises `OSError` if it cannot start."""
        if environment is None:
            environment = os.environ
        early_signals = signal.sigpending()  # The program was not there to get these itself.
        process = self._start(command, folder, _with_original_locale(environment))
        for number in early_signals:
            signal.sigwait([number])
            _send(process.pid, number)
        process.returncode = self._wait(process.pid)
        return process.returncode

    def _start(
        self, command: list[str], folder: str | None, environment: dict[str, str]
    ) -> subprocess.Popen[bytes]:
        try:
            return subprocess.Popen(
                command,
                cwd=folder,
                env=environment,
                close_fds=False,
                preexec_fn=self._preparation(),
            )
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
        # A script without a `#!` line, which a shell and `env` would run too.
        script = shutil.which(command[0]) or command[0]
        return self._start(["/bin/sh", script, *command[1:]], folder, environment)

    def _preparation(self) -> Callable[[], None]:
        """Return what the child calls before `exec`, to get the signals as we found them."""
        die_with_parent = _death_with_parent()

        def prepare() -> None:
            die_with_parent()
            for number, handler in self._handlers.items():
                signal.signal(number, handler)
            if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

        return prepare

    def _wait(self, pid: int) -> int:
        """Pass signals on until the program ends, and stop whenever it is suspended."""
        is_asked_to_stop = False
        while True:
            changed, status = os.waitpid(pid, os.WNOHANG | os.WUNTRACED)
            if not changed:
                number, has_reached_program = _next_signal(self._watched, pid)
                if number == signal.SIGTSTP:
                    is_asked_to_stop = True
                if not has_reached_program:
                    _send(pid, number)
            elif not os.WIFSTOPPED(status):
                return os.waitstatus_to_exitcode(status)
            # Whoever sends SIGSTOP to the program alone would not wake us again.
            elif is_asked_to_stop or os.WSTOPSIG(status) == signal.SIGTSTP:
                is_asked_to_stop = False
                _take_default_action(signal.SIGTSTP)
            else:
                _stop_if_it_has_the_terminal(pid)


def _with_original_locale(environment: Mapping[str, str]) -> dict[str, str]:
    """Take back the LC_CTYPE that Python sets for itself in the C locale, as under cron."""
    variables = dict(environment)
    with suppress(OSError), open("/proc/self/environ", "rb") as file:
        original_items = file.read().split(b"\0")
        variables.pop("LC_CTYPE", None)
        for item in original_items:
            name, _, value = os.fsdecode(item).partition("=")
            if name == "LC_CTYPE":
                variables[name] = value
    return variables


def _next_signal(watched: set[signal.Signals], pid: int) -> tuple[int, bool]:
    """Wait for a signal. Return it, and whether the program has had it or sent it."""
    if sys.platform == "darwin":  # It does not tell who sent a signal.
        number = signal.sigwait(watched)
        return number, number in _FROM_KEYBOARD and _is_in_foreground()
    info = signal.sigwaitinfo(watched)
    is_from_keyboard = info.si_code > 0 and info.si_signo in _FROM_KEYBOARD
    return info.si_signo, is_from_keyboard or info.si_pid == pid


def _is_in_foreground() -> bool:
    with suppress(OSError), open(os.ctermid(), "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _stop_if_it_has_the_terminal(pid: int) -> None:
    """Suspend ourselves too, if the stopped program holds the terminal with a group of its own.

    An interactive shell does so on `suspend`. Our caller would otherwise wait for ever.
    """
    with suppress(OSError), open(os.ctermid(), "rb", buffering=0) as terminal:
        group = os.tcgetpgrp(terminal.fileno())
        if group == os.getpgid(pid) != os.getpgrp():
            _take_default_action(signal.SIGTSTP)
            if _is_in_foreground():
                os.tcsetpgrp(terminal.fileno(), group)


def _send(pid: int, number: int) -> None:
    if number != signal.SIGCHLD:
        with suppress(OSError):  # It may have become another user's, as under sudo.
            os.kill(pid, number)


def _death_with_parent() -> Callable[[], object]:
    """Return what a child calls so that it is killed when we die. It works only on Linux."""
    if sys.platform != "linux":
        return lambda: None
    import ctypes

    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


def _take_default_action(number: int) -> None:
    """Have a signal stop or end this process, as if we neither blocked nor handled it.

    If the process goes on afterwards, the signal is blocked and handled as before.
    """
    if number == signal.SIGKILL:
        os.kill(os.getpid(), number)
    handler = signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.pthread_sigmask(signal.SIG_BLOCK, [number])
    signal.signal(number, handler)


def pass_on(status: int) -> int:
    """End by the signal that ended the program, or else return its status."""
    if status >= 0:
        return status
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Ours would overwrite the program's.
    _take_default_action(-status)
    return 128 - status  # The first process of a container cannot signal itself.
