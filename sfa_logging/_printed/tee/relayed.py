"""The agent's side of a tee through the relay process. POSIX only."""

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
from typing import Any

import sfa_logging
from sfa_logging._base.diagnostics import report
from sfa_logging._base.files import OwnedDescriptor, write_all
from sfa_logging._printed.tee import streams
from sfa_logging._printed.tee.streams import STDOUT, Redirection
from sfa_logging._process.ending import Signals

assert sys.platform != "win32"

from sfa_logging._printed.tee.adoption import hide_if_adopted  # noqa: E402
from sfa_logging._printed.tee.relay import open_stand_in  # noqa: E402

_LAUNCH = (
    "import sys; sys.path[0] = sys.argv[1]; "
    f"from {__package__}.relay import main; main(sys.argv[2])"
)
_START_SECONDS = 20
_LOG_SECONDS = 5
_DELIVERY_SECONDS = 2
_BLIND_SECONDS = _POLL_SECONDS = 0.1


class RelayCopier:
    """If the program closes our descriptors, the log ends, and the relay goes on serving it."""

    def __init__(self, path: str, is_bounded: bool) -> None:
        self._redirections: list[Redirection] = []
        # Descriptors that the relay takes over, and those that stay here while the tee lasts.
        with ExitStack() as passed_on, ExitStack() as kept:
            _occupy_closed_streams(passed_on)
            self._replies, replies = _pipe(kept, passed_on, kept_end=0)
            self._orders, orders = _pipe(kept, passed_on, kept_end=1)
            self._unsent, unsent = _pipe(kept, passed_on, kept_end=1)
            channels, inlets = [], []
            for group in filter(_has_reader, streams.stream_groups()):
                real = _closing(passed_on, os.dup(group[0]))
                source, inlet = open_stand_in(real) if os.isatty(real) else os.pipe()
                channels.append((group[0], _closing(passed_on, source), real))
                inlets.append((group, _closing(passed_on, inlet)))
            nowhere = _closing(passed_on, os.open(os.devnull, os.O_WRONLY))
            channels.append((STDOUT, unsent, nowhere))
            plan = {"log": [path, is_bounded], "orders": orders, "replies": replies}
            hide_if_adopted(_launch(plan, channels))
            for group, inlet in inlets:
                self._redirections += [Redirection(one, inlet, self._replies) for one in group]
            self._descriptors = kept.pop_all()

    def tell(self, secrets: dict[str, str], patterns: Iterable[str]) -> None:
        if self._orders.is_ours:
            order = json.dumps([secrets, list(patterns)]) + "\n"
            write_all(self._orders.fileno(), order.encode())

    def log(self, data: bytes) -> None:
        """Log what did not come through a descriptor."""
        write_all(self._unsent.fileno(), data)

    def log_unsent(self) -> None:
        """Log what waits in stdout's buffer, and dies with the process, without printing it."""
        stream = streams.python_stream(STDOUT)
        if stream and self._unsent.is_ours and self._replies.is_ours:
            with suppress(OSError, RuntimeError):  # The signal may have come inside a write.
                detour = Redirection(STDOUT, self._unsent.fileno(), self._replies)
                try:
                    stream.flush()
                finally:
                    detour.undo()

    def stop(self) -> None:
        """Wait for the log, and briefly for a slow reader, whom the relay goes on serving."""
        for redirected in self._redirections:
            redirected.undo()
        is_whole = self._orders.is_ours and self._replies.is_ours
        self._orders.close()
        self._unsent.close()
        if not is_whole:
            self._replies.close()
            time.sleep(_BLIND_SECONDS)  # for the last output, as we cannot ask the relay
            raise OSError(streams.LOST)
        reply = self._read_reply(_LOG_SECONDS) + self._read_reply(_DELIVERY_SECONDS)
        if len(reply.splitlines()) != 1 or not _ends_with_us():
            self._replies.close()
        if not reply:
            raise OSError("the process that copies the output has stopped")
        logging_problem, *delivery_problems = map(json.loads, reply.splitlines())
        for problem in filter(None, delivery_problems):
            report("pass on the program's output", OSError(*problem))
        if logging_problem:
            raise OSError(*logging_problem)

    def linger(self) -> None:
        """Wait for the reader as long as the program would have, if the relay cannot outlive us."""
        while self._replies.is_ours and not Signals.get().pending:
            if self._has_reply(_POLL_SECONDS):
                break
        self._replies.close()

    def abandon(self) -> None:
        """In a forked child, which goes on printing through the relay."""
        for redirected in self._redirections:
            redirected.abandon()
        self._descriptors.close()

    def _has_reply(self, seconds: float) -> bool:
        with selectors.DefaultSelector() as selector:
            selector.register(self._replies.fileno(), selectors.EVENT_READ)
            return bool(selector.select(seconds))

    def _read_reply(self, seconds: float) -> bytes:
        return os.read(self._replies.fileno(), select.PIPE_BUF) if self._has_reply(seconds) else b""


def _ends_with_us() -> bool:
    """A container ends with its first process, which is ours or only waits for ours."""
    return 1 in (os.getpid(), os.getppid())


def _closing(owner: ExitStack, descriptor: int) -> int:
    owner.callback(os.close, descriptor)
    return descriptor


def _pipe(kept: ExitStack, passed_on: ExitStack, *, kept_end: int) -> tuple[OwnedDescriptor, int]:
    ends = [_closing(passed_on, end) for end in os.pipe()]
    ours = streams.set_aside(ends[kept_end])
    kept.callback(ours.close)
    return ours, ends[1 - kept_end]


def _occupy_closed_streams(owner: ExitStack) -> None:
    """Keep our descriptors off the numbers 0 to 2, which the relay's own streams would replace."""
    while _closing(owner, os.open(os.devnull, os.O_RDONLY)) <= streams.STDERR:
        pass


def _has_reader(group: list[int]) -> bool:
    """A pipe that is broken already is left alone, so that the very first write fails."""
    poll = select.poll()
    poll.register(group[0], select.POLLOUT)
    return not any(events & (select.POLLERR | select.POLLHUP) for _, events in poll.poll(0))


def _launch(plan: dict[str, Any], channels: list[tuple[int, int, int]]) -> int:
    """Return the relay's process id."""
    packages = os.path.dirname(os.path.dirname(os.path.abspath(sfa_logging.__file__)))
    launched = subprocess.run(
        [sys.executable, "-S", "-c", _LAUNCH, packages, json.dumps({**plan, "channels": channels})],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        pass_fds=[plan["orders"], plan["replies"], *(end for _, *ends in channels for end in ends)],
        cwd=os.sep,
        start_new_session=True,  # out of the reach of Ctrl-C and Ctrl-Z
        timeout=_START_SECONDS,
    )
    if launched.returncode:
        raise OSError(f"the process that copies the output ended with {launched.returncode}")
    return int(launched.stdout)
