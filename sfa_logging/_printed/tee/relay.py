"""The relay process, which stands between an agent and its real stdout and stderr. POSIX only.

It is a process because a thread would deadlock with C code that prints while holding the GIL,
would lose the last words of a crash, and could not serve a child that outlives the agent.

The agent sends one JSON line of secrets and patterns on the `orders` pipe whenever it learns more,
and closes that pipe, or dies, to end the log. On `replies` the relay answers with one line when
the log is whole, and with another when the output so far has reached the real streams.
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
from sfa_logging._printed.tee.streams import STDERR, STDOUT, OutputLog

assert sys.platform != "win32"

import fcntl  # noqa: E402
import termios  # noqa: E402

_TERMINAL_POLL_SECONDS = 0.1
_LARGEST_PIPE = 1 << 20
_OUTPUT_FLAGS = 1


def open_stand_in(real: int) -> tuple[int, int]:
    """Return the reading and writing ends of a pseudo-terminal with the real one's settings."""
    reading, writing = os.openpty()
    modes = termios.tcgetattr(real)
    modes[_OUTPUT_FLAGS] &= ~termios.OPOST  # The real terminal will translate the line ends.
    termios.tcsetattr(writing, termios.TCSANOW, modes)
    _copy_size(real, writing)
    return reading, writing


def _copy_size(source: int, target: int) -> None:
    fcntl.ioctl(target, termios.TIOCSWINSZ, fcntl.ioctl(source, termios.TIOCGWINSZ, bytes(8)))


class _Mirror:
    """Passes the window size inward, and outward the modes that curses sets through stdout."""

    def __init__(self, stand_in: int, real: int) -> None:
        self._stand_in, self._real = stand_in, real
        self._modes = termios.tcgetattr(stand_in)
        self._translation = termios.tcgetattr(real)[_OUTPUT_FLAGS] & termios.OPOST

    def update(self) -> None:
        with suppress(OSError, termios.error):
            _copy_size(self._real, self._stand_in)
            if (modes := termios.tcgetattr(self._stand_in)) != self._modes:
                self._modes = list(modes)
                modes[_OUTPUT_FLAGS] |= self._translation
                termios.tcsetattr(self._real, termios.TCSANOW, modes)


class _Orders:
    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self.descriptor = descriptor
        self.have_ended = False
        self._unfinished = b""

    def obey(self) -> None:
        """Learn all that has been sent. A secret is sent before the agent can print it."""
        with suppress(BlockingIOError):
            while data := os.read(self.descriptor, CHUNK):
                *lines, self._unfinished = (self._unfinished + data).split(b"\n")
                for secrets, patterns in map(json.loads, lines):
                    masking.add_patterns(patterns)
                    for secret, source in secrets.items():
                        masking.add_secret(secret, source)
            self.have_ended = True


class _Channel:
    """Carries one stream from the agent's side to the real one, on a thread of its own."""

    def __init__(self, stream: int, source: int, target: int, log: OutputLog, orders: _Orders):
        os.set_blocking(source, False)
        self._stream, self._source, self._target = stream, source, target
        self._log, self._orders = log, orders
        self._mirror = _Mirror(source, target) if os.isatty(target) else None
        self._backlog: deque[bytes] = deque()
        self._delivering = threading.Lock()
        self._is_reading = self._is_writing = True
        self.error: OSError | None = None
        self.earlier: _Channel | None = None  # is logged first when both have something waiting
        self._alarm, self._waker = os.pipe()
        os.set_blocking(self._waker, False)

    def serve(self) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(self._source, selectors.EVENT_READ)
            selector.register(self._alarm, selectors.EVENT_READ)
            if _is_write_end(self._target):  # It is "readable" once its reader has gone.
                selector.register(self._target, selectors.EVENT_READ)
            while self._is_reading and self._is_writing:
                ready = selector.select(_TERMINAL_POLL_SECONDS if self._mirror else None)
                if any(key.fd == self._target for key, _ in ready):
                    break
                if any(key.fd == self._alarm for key, _ in ready):
                    os.read(self._alarm, CHUNK)
                self.take(CHUNK)
                self.deliver()
        self.take(_LARGEST_PIPE)
        self.deliver()
        with self._log.lock, self._delivering:
            self._is_reading = self._is_writing = False
            os.close(self._source)  # From here on a writer gets the error that we got.
            if self._orders.have_ended:
                self._log.add(self._stream, b"")
            os.close(self._target)

    def take(self, most: int) -> None:
        """Log and queue what is waiting, without ever blocking."""
        with self._log.lock:
            pieces = []
            while most > 0 and self._is_reading:
                try:
                    data = os.read(self._source, most)
                except BlockingIOError:
                    break
                except OSError:  # how a pseudo-terminal says that its last writer has gone
                    data = b""
                pieces.append(data)
                most -= len(data)
                self._is_reading = bool(data)
            self._orders.obey()
            if data := b"".join(pieces):
                if self.earlier:
                    self.earlier.catch_up()
                self._backlog.append(data)
                self._log.add(self._stream, data)

    def catch_up(self) -> None:
        """Take on another channel's thread, unless our reader is behind, and wake our own."""
        if sum(map(len, self._backlog.copy())) < _LARGEST_PIPE:
            self.take(CHUNK)
            if self._backlog or not self._is_reading:
                with suppress(BlockingIOError):
                    os.write(self._waker, b".")

    def deliver(self) -> None:
        with self._delivering:
            try:
                while self._backlog and self._is_writing:
                    self._follow_terminal()
                    _write_patiently(self._target, self._backlog.popleft())
                self._follow_terminal()
            except OSError as error:
                self._is_writing = False
                if not isinstance(error, BrokenPipeError):
                    self.error = error

    def _follow_terminal(self) -> None:
        if self._mirror and self._is_writing:
            self._mirror.update()


def _is_write_end(descriptor: int) -> bool:
    access = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
    return stat.S_ISFIFO(os.fstat(descriptor).st_mode) and access == os.O_WRONLY


def _write_patiently(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:  # Another program has made the shared stream non-blocking.
            with selectors.DefaultSelector() as selector:
                selector.register(descriptor, selectors.EVENT_WRITE)
                selector.select()


def main(plan_text: str) -> None:
    plan = json.loads(plan_text)
    # Stopping a whole service must not cut off the agent's last output. The relay ends by itself.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    log, orders = OutputLog(*plan["log"]), _Orders(plan["orders"])
    channels = [_Channel(*ends, log=log, orders=orders) for ends in plan["channels"]]  # type: ignore[misc]
    if [stream for stream, *_ in plan["channels"][:2]] == [STDOUT, STDERR]:
        channels[1].earlier = channels[0]  # A traceback comes after the output that led up to it.
    if relay := os.fork():  # The agent must not find a child of ours when it waits for its own.
        os.write(STDOUT, b"%d" % relay)
        os._exit(0)
    os.dup2(STDERR, STDOUT)  # The agent reads this pipe to its end.
    for channel in channels:
        threading.Thread(target=channel.serve).start()
    with selectors.DefaultSelector() as selector:
        selector.register(orders.descriptor, selectors.EVENT_READ)
        while not orders.have_ended:
            selector.select()
            with log.lock:
                orders.obey()
    with log.lock:
        for channel in channels:
            channel.take(_LARGEST_PIPE)
        log.close()
    _reply(plan["replies"], log.error)
    for channel in channels:
        channel.deliver()
    _reply(plan["replies"], next((channel.error for channel in channels if channel.error), None))
    os.close(plan["replies"])


def _reply(descriptor: int, error: Exception | None) -> None:
    problem = error and (error.args if isinstance(error, OSError) else [str(error)])
    with suppress(OSError):
        os.write(descriptor, json.dumps(problem).encode() + b"\n")
