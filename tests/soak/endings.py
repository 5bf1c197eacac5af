"""Agents that end in every way, and the lines that they must leave."""

import os
import signal
import time

from tests.soak.ground import SECRET
from tests.support.sandbox import shell_status

STATUSES = {
    "return": 0,
    "subagent": 0,
    "exception": 1,
    "sys.exit": 3,
    "message": 1,
    "os._exit": 4,
    "SIGHUP": 129,
    "SIGINT": 130,
    "SIGKILL": 137,
    "SIGTERM": 143,
    "no descriptor": 1,
    # Sent as the agent finishes, so that it may end either way.
    "late SIGHUP": 129,
    "late SIGINT": 130,
    "late SIGTERM": 143,
}
FIRST_LINE = f"the key is {SECRET}\n".encode()
GRACE_SECONDS = 5
MANNERS = ("plain", "green", "forks", "few descriptors")
LATE = ("changed nothing", "are in the line", "came after the logger was done")


def run_agent(ground, ticket, choose):
    ending, manner = choose.choice(list(STATUSES)), choose.choice(MANNERS)
    process = ground.begin(ticket, "agent.py", ticket, ending, manner)
    # Not through the buffer, which would hide what follows from `communicate`.
    first_line = os.read(process.stdout.fileno(), len(FIRST_LINE))
    if "SIG" in ending:
        time.sleep(choose.random() ** 3 / 5)
        process.send_signal(getattr(signal, ending.removeprefix("late ")))
    sent = time.monotonic()
    stdout, stderr = process.communicate(timeout=120)
    status = shell_status(process.returncode)
    possible = (STATUSES[ending], 0) if ending.startswith("late") else (STATUSES[ending],)
    ground.check(status in possible, f"{ticket}: {ending} gave {status}: {stderr}")
    if ending.startswith("late"):
        # Python runs that callback after an uncaught KeyboardInterrupt too.
        is_after = status and "the logger is done" in stdout and "Traceback" not in stderr
        if status and time.monotonic() - sent > GRACE_SECONDS:  # It may have waited for our files.
            is_after = next(iter(ground.history.find(session=ticket))).exit_code == 0
        ground.count(f"late signals that {LATE[bool(status) + bool(is_after)]}")
        status = 0 if is_after else status
    ground.check(first_line == FIRST_LINE, f"{ticket} printed {first_line!r}")
    if "[sfa]" in stderr:
        ground.check(ending == "no descriptor", f"{ticket}: {stderr}")
        ground.unrendered.add(ticket)
    ground.expected.append((f"{ticket}/call", 0))
    if ending == "subagent":
        ground.expected += [(f"{ticket}/child", 0), (f"{ticket}/child/call", 0)]
    if ending == "SIGKILL":
        ground.killed.add(ticket)
        ground.check(ground.history.load(ticket).status == "killed", f"{ticket} is not killed")
    else:
        ground.expected.append((ticket, status))
