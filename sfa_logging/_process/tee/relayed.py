"""The agent's side of a tee through the relay process. POSIX only."""

from __future__ import annotations

import json
import os
import select
import selectors
import subprocess
import sys
from collections.abc import Iterable
from contextlib import ExitStack, suppress

import sfa_logging
from sfa_logging._base.diagnostics import report
from sfa_logging._base.files import write_all
from sfa_logging._process.tee import streams
from sfa_logging._process.tee.streams import STDOUT, Redirection

assert sys.platform != "win32"

from sfa_logging._process.tee.relay import open_stand_in  # noqa: E402

_LAUNCH = (
    "import sys; sys.path[0] = sys.argv[1]; "
    f"from {__package__}.relay import main; main(sys.argv[2])"
)
_START_SECONDS = 20
_LOG_SECONDS = 5
_DELIVERY_SECONDS = 2


class RelayCopier:
    def __init__(self, path: str) -> None:
        self._redirections: list[Redirection] = []
        # Descriptors that the relay takes over, and those that stay here while the tee lasts.
        with ExitStack() as passed_on, ExitStack() as kept:
            _occupy_closed_streams(passed_on)
            orders, self._orders = _pipe(passed_on, kept)
            self._replies, replies = _pipe(kept, passed_on)
            unsent, self._unsent = _pipe(passed_on, kept)
            channels, inlets = [], []
            for group in filter(_has_reader, streams.stream_groups()):
                real = _closing(passed_on, os.dup(group[0]))
                source, inlet = open_stand_in(real) if os.isatty(real) else os.pipe()
                channels.append((group[0], _closing(passed_on, source), real))
                inlets.append((group, _closing(passed_on, inlet)))
            nowhere = _closing(passed_on, os.open(os.devnull, os.O_WRONLY))
            channels.append((STDOUT, unsent, nowhere))
            _launch(path, orders, replies, channels)
            for group, inlet in inlets:
                self._redirections += [Redirection(number, inlet) for number in group]
            self._descriptors = kept.pop_all()

    def tell(self, secrets: Iterable[str], patterns: Iterable[str]) -> None:
        write_all(self._orders, json.dumps([list(secrets), list(patterns)]).encode() + b"\n")

    def log_unsent(self) -> None:
        """Log what waits in stdout's buffer, and dies with the process, without printing it."""
        if stream := streams.python_stream(STDOUT):
            detour = Redirection(STDOUT, self._unsent)
            with suppress(OSError, RuntimeError):  # The signal may have come inside a write.
                stream.flush()
            detour.undo()

    def stop(self) -> None:
        """Wait for the log, and briefly for a slow reader, whom the relay goes on serving."""
        with self._descriptors:
            for redirected in self._redirections:
                redirected.undo()
            os.dup2(self._unsent, self._orders, inheritable=False)  # ends the orders
            reply = self._read_reply(_LOG_SECONDS)
            reply += self._read_reply(_DELIVERY_SECONDS)
        if not reply:
            raise OSError("the process that copies the output has stopped")
        logging_problem, *delivery_problems = map(json.loads, reply.splitlines())
        for problem in filter(None, delivery_problems):
            report("pass on the program's output", OSError(*problem))
        if logging_problem:
            raise OSError(*logging_problem)

    def abandon(self) -> None:
        """In a forked child, which goes on printing through the relay."""
        for redirected in self._redirections:
            redirected.abandon()
        self._descriptors.close()

    def _read_reply(self, seconds: float) -> bytes:
        with selectors.DefaultSelector() as selector:
            selector.register(self._replies, selectors.EVENT_READ)
            return os.read(self._replies, select.PIPE_BUF) if selector.select(seconds) else b""


def _closing(owner: ExitStack, descriptor: int) -> int:
    owner.callback(os.close, descriptor)
    return descriptor


def _pipe(reader: ExitStack, writer: ExitStack) -> tuple[int, int]:
    reading, writing = os.pipe()
    return _closing(reader, reading), _closing(writer, writing)


def _occupy_closed_streams(owner: ExitStack) -> None:
    """Keep our descriptors off the numbers 0 to 2, which the relay's own streams would replace."""
    while _closing(owner, os.open(os.devnull, os.O_RDONLY)) <= streams.STDERR:
        pass


def _has_reader(group: list[int]) -> bool:
    """A pipe that is broken already is left alone, so that the very first write fails."""
    poll = select.poll()
    poll.register(group[0], select.POLLOUT)
    return not any(events & (select.POLLERR | select.POLLHUP) for _, events in poll.poll(0))


def _launch(path: str, orders: int, replies: int, channels: list[tuple[int, int, int]]) -> None:
    plan = {"log": path, "orders": orders, "replies": replies, "channels": channels}
    packages = os.path.dirname(os.path.dirname(os.path.abspath(sfa_logging.__file__)))
    launched = subprocess.run(
        [sys.executable, "-S", "-c", _LAUNCH, packages, json.dumps(plan)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=[orders, replies, *(end for _, *ends in channels for end in ends)],
        cwd=os.sep,
        start_new_session=True,  # out of the reach of Ctrl-C and Ctrl-Z
        timeout=_START_SECONDS,
    )
    if launched.returncode:
        raise OSError(f"the process that copies the output ended with {launched.returncode}")
