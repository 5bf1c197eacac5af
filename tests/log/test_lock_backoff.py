"""What is stuck is waited for once, and not on every call."""

import os

import pytest

from sfa_logging._base import locks
from tests.support.sandbox import wait_until

COUNT_WAITS = """
    import time
    from sfa_logging._log import streams
    waits, sleep, wait = set(), time.sleep, streams._becomes_writable
    time.sleep = lambda seconds: waits.add(number) or sleep(seconds)
    streams._becomes_writable = lambda *given: (given[1] and waits.add(number)) or wait(*given)
    for number in range(5):
        with sfa_logging.invocation(number):
            pass
    print(len(waits))
"""


@pytest.mark.warns("holds the lock")
def test_lock_of_a_sessions_log(sandbox):
    sandbox.env.update(SFA_LOGGING_SESSIONDIR="sessions", SFA_SESSION_ID="one")
    sandbox.run("pass")
    (lock,) = sandbox.work.rglob("gateway.log.lock")
    late_start = "import sfa_logging\nsfa_logging.configure()\ninput()\n"

    process = sandbox.start(sandbox.python, sandbox.agent(COUNT_WAITS, set_up=late_start))
    wait_until(lambda: lock.with_suffix("").read_text().count("Run started") == 2)
    with locks.holding(str(lock), 10):
        assert process.communicate("\n")[0] == "1\n"


@pytest.mark.warns("nothing is reading")
def test_pipe_that_nobody_reads(sandbox):
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with open(reader), open(writer, "wb", buffering=0) as pipe:
        while pipe.write(bytes(4096)):
            pass
        env = {"SFA_LOG_FILE": f"/dev/fd/{writer}"}
        assert sandbox.run(COUNT_WAITS, env=env, pass_fds=[writer]).stdout == "1\n"
