"""The relay process, which stands between an agent and its real stdout and stderr. POSIX only.

It is a process because a thread would deadlock with C code that prints while holding the GIL,
would lose the last words of a crash, and could not serve a child that outlives the agent.

The agent sends one JSON line of secrets and patterns on the `control` pipe whenever it learns more,
and closes that pipe, or dies, to end the log. On `replies` the relay answers with one line when
the log is whole, and with another when the output so far has reached the real streams. Each line
is `null`, or the arguments of an error.
"""

from __future__ import annotations

import json
import os
import selectors
import signal
import stat
import sys
import threading
from collections import deque
from contextlib import suppress

from sfa_logging._masking import text as masking
from sfa_logging._masking.streams import CHUNK
from sfa_logging._printed.tee.output_log import OutputLog
from sfa_logging._printed.tee.streams import STDERR, STDOUT

assert sys.platform != "win32"

import fcntl  # noqa: E402
import termios  # noqa: E402

_TERMINAL_POLL_SECONDS = 0.1
_LARGEST_PIPE = 1 << 20
_OUTPUT_FLAGS = 1  # their place in the list that `tcgetattr` returns


def open_pseudo_terminal(real: int) -> tuple[int, int]:
    """Return the reading and writing ends of a pseudo-terminal with the real one's settings."""
    reading, writing = os.openpty()
    modes = termios.tcgetattr(real)
    modes[_OUTPUT_FLAGS] &= ~termios.OPOST  # The real terminal will translate the line ends.
    termios.tcsetattr(writing, termios.TCSANOW, modes)
    _copy_window_size(real, writing)
    return reading, writing


def _copy_window_size(source: int, target: int) -> None:
    size = fcntl.ioctl(source, termios.TIOCGWINSZ, bytes(8))
    fcntl.ioctl(target, termios.TIOCSWINSZ, size)


class _TerminalSync:
    """Keeps a pseudo-terminal and the real terminal alike.

    The window size is copied from the real one. Modes that the program sets through its stdout,
    as curses does, are copied to the real one.
    """

    def __init__(self, pseudo: int, real: int) -> None:
        self._pseudo = pseudo
        self._real = real
        self._modes = termios.tcgetattr(pseudo)
        self._line_end_translation = termios.tcgetattr(real)[_OUTPUT_FLAGS] & termios.OPOST

    def update(self) -> None:
        with suppress(OSError, termios.error):
            _copy_window_size(self._real, self._pseudo)
            modes = termios.tcgetattr(self._pseudo)
            if modes != self._modes:
                self._modes = list(modes)
                modes[_OUTPUT_FLAGS] |= self._line_end_translation
                termios.tcsetattr(self._real, termios.TCSANOW, modes)


class _ControlPipe:
    """The pipe on which the agent sends secrets, and whose end means that the log is to end."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self.descriptor = descriptor
        self.has_ended = False
        self._unfinished_line = b""

    def learn_secrets(self) -> None:
        """Learn all that has been sent. A secret is sent before the agent can print it."""
        while True:
            try:
                data = os.read(self.descriptor, CHUNK)
            except BlockingIOError:
                return
            if not data:
                self.has_ended = True
                return
            *lines, self._unfinished_line = (self._unfinished_line + data).split(b"\n")
            for line in lines:
                secrets, patterns = json.loads(line)
                masking.add_patterns(patterns)
                for secret, source in secrets.items():
                    masking.add_secret(secret, source)


class _RelayChannel:
    """Carries one stream from the agent's side to the real one, on a thread of its own."""

    def __init__(
        self, stream: int, source: int, target: int, log: OutputLog, control: _ControlPipe
    ) -> None:
        os.set_blocking(source, False)
        self.stream = stream
        self.error: OSError | None = None
        self.logged_first: _RelayChannel | None = None  # when both have something waiting
        self._source = source
        self._target = target
        self._log = log
        self._control = control
        self._terminal: _TerminalSync | None = None
        self._poll_seconds: float | None = None
        if os.isatty(target):
            self._terminal = _TerminalSync(source, target)
            self._poll_seconds = _TERMINAL_POLL_SECONDS
        self._backlog: deque[bytes] = deque()  # logged, and not yet delivered
        self._delivering = threading.Lock()
        self._is_reading = True
        self._is_writing = True
        # With this pipe another channel's thread wakes ours, once it has added to the backlog.
        self._wake_read_end, self._wake_write_end = os.pipe()
        os.set_blocking(self._wake_write_end, False)

    def serve(self) -> None:
        """Copy until the stream's last writer or its reader has gone, then close both ends."""
        with selectors.DefaultSelector() as selector:
            selector.register(self._source, selectors.EVENT_READ)
            selector.register(self._wake_read_end, selectors.EVENT_READ)
            if _is_write_end(self._target):  # It is "readable" once its reader has gone.
                selector.register(self._target, selectors.EVENT_READ)
            while self._is_reading and self._is_writing:
                ready = {key.fd for key, _ in selector.select(self._poll_seconds)}
                if self._target in ready:
                    break
                if self._wake_read_end in ready:
                    os.read(self._wake_read_end, CHUNK)
                self.take(CHUNK)
                self.deliver()
        self.take(_LARGEST_PIPE)
        self.deliver()
        with self._log.lock, self._delivering:
            self._is_reading = False
            self._is_writing = False
            os.close(self._source)  # From here on a writer gets the error that we got.
            if self._control.has_ended:
                self._log.add(self.stream, b"")
            os.close(self._target)

    def take(self, most: int) -> None:
        """Log and queue up to `most` bytes that are waiting, without ever blocking."""
        with self._log.lock:
            data = self._read_waiting(most)
            self._control.learn_secrets()
            if not data:
                return
            if self.logged_first:
                self.logged_first.catch_up()
            self._backlog.append(data)
            self._log.add(self.stream, data)

    def _read_waiting(self, most: int) -> bytes:
        pieces = []
        while most > 0 and self._is_reading:
            try:
                data = os.read(self._source, most)
            except BlockingIOError:
                break
            except OSError:  # This is how a pseudo-terminal says that its last writer has gone.
                data = b""
            pieces.append(data)
            most -= len(data)
            self._is_reading = bool(data)
        return b"".join(pieces)

    def catch_up(self) -> None:
        """On another channel's thread: log what is waiting here, and wake ours to deliver it."""
        undelivered = sum(len(data) for data in self._backlog.copy())
        if undelivered >= _LARGEST_PIPE:  # Our reader is slow, so the writer has to wait.
            return
        self.take(CHUNK)
        if self._backlog or not self._is_reading:
            with suppress(BlockingIOError):
                os.write(self._wake_write_end, b".")

    def deliver(self) -> None:
        """Write the backlog to the real stream, however long its reader takes."""
        with self._delivering:
            try:
                while self._backlog and self._is_writing:
                    self._sync_terminal()
                    _write_blocking(self._target, self._backlog.popleft())
                self._sync_terminal()
            except OSError as error:
                self._is_writing = False
                if not isinstance(error, BrokenPipeError):
                    self.error = error

    def _sync_terminal(self) -> None:
        if self._terminal and self._is_writing:
            self._terminal.update()


def _is_write_end(descriptor: int) -> bool:
    """Tell whether a descriptor is the writing end of a pipe."""
    access = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
    return stat.S_ISFIFO(os.fstat(descriptor).st_mode) and access == os.O_WRONLY


def _write_blocking(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            written = os.write(descriptor, rest)
            rest = rest[written:]
        except BlockingIOError:  # Another program has made the shared stream non-blocking.
            with selectors.DefaultSelector() as selector:
                selector.register(descriptor, selectors.EVENT_WRITE)
                selector.select()


def main(plan_text: str) -> None:
    """Run the relay. The plan is JSON that names the log and the inherited descriptors."""
    plan = json.loads(plan_text)
    # Stopping a whole service must not cut off the agent's last output. The relay ends by itself.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    log = OutputLog(plan["path"], plan["is_bounded"])
    control = _ControlPipe(plan["control"])
    channels = [
        _RelayChannel(stream, source, target, log, control)
        for stream, source, target in plan["channels"]
    ]
    if [channel.stream for channel in channels[:2]] == [STDOUT, STDERR]:
        channels[1].logged_first = channels[0]  # A traceback comes after the output before it.
    _become_orphan()
    for channel in channels:
        threading.Thread(target=channel.serve).start()

    _wait_for_end(control, log)
    with log.lock:
        for channel in channels:
            channel.take(_LARGEST_PIPE)
        log.close()
    _reply(plan["replies"], log.error)

    for channel in channels:
        channel.deliver()
    errors = (channel.error for channel in channels if channel.error)
    _reply(plan["replies"], next(errors, None))
    os.close(plan["replies"])


def _become_orphan() -> None:
    """Go on in a fork, whose id is printed, so that the agent has no child of ours to wait for."""
    pid = os.fork()
    if pid:
        os.write(STDOUT, b"%d" % pid)
        os._exit(0)
    os.dup2(STDERR, STDOUT)  # This closes the pipe, which the agent reads to its end.


def _wait_for_end(control: _ControlPipe, log: OutputLog) -> None:
    with selectors.DefaultSelector() as selector:
        selector.register(control.descriptor, selectors.EVENT_READ)
        while not control.has_ended:
            selector.select()
            with log.lock:
                control.learn_secrets()


def _reply(descriptor: int, error: Exception | None) -> None:
    arguments = None
    if isinstance(error, OSError):
        arguments = list(error.args)
    elif error:
        arguments = [str(error)]
    with suppress(OSError):
        os.write(descriptor, json.dumps(arguments).encode() + b"\n")
