"""The agent's side of a tee through the relay process. POSIX only.

A tee copies stdout and stderr into a log file. The relay reads both, logs them, and passes them on
to the real streams. `relay` describes the pipes `control` and `replies`.
"""

from __future__ import annotations

import json
import os
import select
import selectors
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import sfa_logging
from sfa_logging._base.files import OwnedDescriptor, write_all
from sfa_logging._base.runtime import report
from sfa_logging._printed.tee.descriptors import (
    DESCRIPTORS_CLOSED,
    Redirection,
    duplicate_high,
)
from sfa_logging._printed.tee.streams import STDERR, STDOUT, python_stream
from sfa_logging._process import Signals

assert sys.platform != "win32"

from sfa_logging._printed.tee.hidden_relay import hide_if_adopted  # noqa: E402
from sfa_logging._printed.tee.relay import open_pseudo_terminal  # noqa: E402

_LAUNCH = (
    "import sys; sys.path[0] = sys.argv[1]; "
    f"from {__package__}.relay import main; main(sys.argv[2])"
)
_START_SECONDS = 20
_LOG_SECONDS = 5
_DELIVERY_SECONDS = 2
_UNCONFIRMED_SECONDS = 0.1
_POLL_SECONDS = 0.1


class _ChannelEnds(NamedTuple):
    """What the relay reads from `source`, it logs as `stream` and writes to `target`."""

    stream: int
    source: int
    target: int


class RelayCopier:
    """Starts a relay process, and redirects stdout and stderr to it.

    If the program closes our descriptors, the log ends, and the relay goes on passing output on.
    """

    def __init__(self, path: str, is_bounded: bool, groups: list[list[int]]) -> None:
        self._redirections: list[Redirection] = []
        # Temporary descriptors are closed here once the relay has them. The kept ones stay open.
        with ExitStack() as temporary, ExitStack() as kept:
            _occupy_closed_streams(temporary)
            replies_read, replies_write = _pipe(temporary)
            control_read, control_write = _pipe(temporary)
            log_only_read, log_only_write = _pipe(temporary)
            self._replies = _keep(kept, replies_read)
            self._control = _keep(kept, control_write)
            self._log_only = _keep(kept, log_only_write)  # for text that is not to be printed

            channels = []
            write_ends = {}
            for group in groups:
                if _has_reader(group[0]):
                    real = _closed_by(temporary, os.dup(group[0]))
                    read_end, write_end = _substitute_for(real, temporary)
                    channels.append(_ChannelEnds(group[0], read_end, real))
                    write_ends.update(dict.fromkeys(group, write_end))
            nowhere = _closed_by(temporary, os.open(os.devnull, os.O_WRONLY))
            channels.append(_ChannelEnds(STDOUT, log_only_read, nowhere))

            plan = {
                "path": path,
                "is_bounded": is_bounded,
                "control": control_read,
                "replies": replies_write,
                "channels": channels,
            }
            hide_if_adopted(_launch(plan))
            for number, write_end in write_ends.items():
                self._redirections.append(Redirection(number, write_end, self._replies))
            self._descriptors = kept.pop_all()

    def send_secrets(self, secrets: dict[str, str], patterns: Iterable[str]) -> None:
        """Have the relay mask these too."""
        if self._control.is_ours:
            line = json.dumps([secrets, list(patterns)]) + "\n"
            write_all(self._control.fileno(), line.encode())

    def log(self, data: bytes) -> None:
        """Log what did not come through a descriptor."""
        write_all(self._log_only.fileno(), data)

    def log_unsent(self) -> None:
        """Log what waits in stdout's buffer, and dies with the process, without printing it."""
        stream = python_stream(STDOUT)
        if stream and self._log_only.is_ours and self._replies.is_ours:
            with suppress(OSError, RuntimeError):  # The signal may have come inside a write.
                detour = Redirection(STDOUT, self._log_only.fileno(), self._replies)
                try:
                    stream.flush()
                finally:
                    detour.undo()

    def stop(self) -> None:
        """Put the streams back, and wait for the log. Raises `OSError` if it is not whole.

        It also waits briefly for a slow reader, whom the relay goes on serving.
        """
        for redirection in self._redirections:
            redirection.undo()
        is_whole = self._control.is_ours and self._replies.is_ours
        self._control.close()
        self._log_only.close()
        if not is_whole:
            self._replies.close()
            time.sleep(_UNCONFIRMED_SECONDS)  # for the last output, as we cannot ask the relay
            raise OSError(DESCRIPTORS_CLOSED)
        data = self._read_reply(_LOG_SECONDS) + self._read_reply(_DELIVERY_SECONDS)
        replies = [json.loads(line) for line in data.splitlines()]
        is_still_delivering = len(replies) == 1
        if not (is_still_delivering and _relay_dies_with_us()):  # Otherwise `linger` waits.
            self._replies.close()
        if not replies:
            raise OSError("the process that copies the output has stopped")
        for delivery_error in replies[1:]:
            if delivery_error:
                report("pass on the program's output", OSError(*delivery_error))
        log_error = replies[0]
        if log_error:
            raise OSError(*log_error)

    def linger(self) -> None:
        """Wait for the reader as long as the program would have, if the relay cannot outlive us."""
        while self._replies.is_ours and not Signals.get().pending:
            if self._has_reply(_POLL_SECONDS):
                break
        self._replies.close()

    def abandon(self) -> None:
        """Close our descriptors in a forked child, which goes on printing through the relay."""
        for redirection in self._redirections:
            redirection.abandon()
        self._descriptors.close()

    def _has_reply(self, seconds: float) -> bool:
        with selectors.DefaultSelector() as selector:
            selector.register(self._replies.fileno(), selectors.EVENT_READ)
            return bool(selector.select(seconds))

    def _read_reply(self, seconds: float) -> bytes:
        if not self._has_reply(seconds):
            return b""
        return os.read(self._replies.fileno(), select.PIPE_BUF)


def _relay_dies_with_us() -> bool:
    """Tell whether we, or our parent, are the first process of a container.

    A container ends with its first process, which is ours or only waits for ours.
    """
    return 1 in (os.getpid(), os.getppid())


def _closed_by(owner: ExitStack, descriptor: int) -> int:
    """Return the descriptor, which `owner` will close."""
    owner.callback(os.close, descriptor)
    return descriptor


def _pipe(owner: ExitStack) -> tuple[int, int]:
    read_end, write_end = os.pipe()
    return _closed_by(owner, read_end), _closed_by(owner, write_end)


def _keep(owner: ExitStack, descriptor: int) -> OwnedDescriptor:
    """Return a duplicate with a high number, which `owner` will close."""
    duplicate = duplicate_high(descriptor)
    owner.callback(duplicate.close)
    return duplicate


def _substitute_for(real: int, owner: ExitStack) -> tuple[int, int]:
    """Return the two ends of a pseudo-terminal if `real` is a terminal, and else of a pipe."""
    if not os.isatty(real):
        return _pipe(owner)
    read_end, write_end = open_pseudo_terminal(real)
    return _closed_by(owner, read_end), _closed_by(owner, write_end)


def _occupy_closed_streams(owner: ExitStack) -> None:
    """Keep our descriptors off the numbers 0 to 2, which the relay's own streams would replace."""
    while True:
        lowest_free = _closed_by(owner, os.open(os.devnull, os.O_RDONLY))
        if lowest_free > STDERR:
            return


def _has_reader(descriptor: int) -> bool:
    """Tell whether a descriptor can still be written to.

    A pipe that is broken already is left alone, so that the very first write fails.
    """
    poll = select.poll()
    poll.register(descriptor, select.POLLOUT)
    return not any(events & (select.POLLERR | select.POLLHUP) for _, events in poll.poll(0))


def _launch(plan: dict[str, Any]) -> int:
    """Start the relay, and return its process id."""
    inherited = [plan["control"], plan["replies"]]
    for channel in plan["channels"]:
        inherited += [channel.source, channel.target]
    packages = os.path.dirname(os.path.dirname(os.path.abspath(sfa_logging.__file__)))
    launched = subprocess.run(
        [sys.executable, "-S", "-c", _LAUNCH, packages, json.dumps(plan)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        pass_fds=inherited,
        cwd=os.sep,
        start_new_session=True,  # out of the reach of Ctrl-C and Ctrl-Z
        timeout=_START_SECONDS,
    )
    if launched.returncode:
        raise OSError(f"the process that copies the output ended with {launched.returncode}")
    return int(launched.stdout)
