"""A command on a real pseudo-terminal."""

import os
import re
import select
import sys

import pytest

from tests.support.sandbox import wait_until

needs_terminals = pytest.mark.skipif(sys.platform == "win32", reason="needs pseudo-terminals")


class Terminal:
    """Starts a command as the leader of a session whose controlling terminal this is."""

    def __init__(self, sandbox, *command, columns=80, env=None):
        import fcntl
        import termios

        self._master, slave = os.openpty()
        self.process = sandbox.start(
            *command,
            env={"TERM": "xterm", "COLUMNS": columns, **(env or {})},
            stdin=slave,
            stdout=slave,
            stderr=slave,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(slave)
        self._received = b""

    @property
    def output(self):
        """All that has been shown so far, with its escape codes."""
        while select.select([self._master], [], [], 0)[0]:
            try:
                data = os.read(self._master, 65536)
            except OSError:  # Linux's way to say that the other side is closed
                data = b""
            if not data:
                break
            self._received += data
        return self._received.decode(errors="replace").replace("\r\n", "\n")

    def type(self, keys):
        os.write(self._master, keys.encode())

    def expect(self, text):
        wait_until(lambda: text in self.output)

    def finish(self):
        """Wait for the end, and return all that was shown."""
        wait_until(lambda: (self.output, self.process.poll())[1] is not None)
        output = self.output
        os.close(self._master)
        return output


def without_styles(output):
    return re.sub(r"\x1b\[[\d;]*m", "", output)
