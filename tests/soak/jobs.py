"""What the soak run's longer jobs share: starting a step, killing it, and counting its calls."""

import os
import signal
import time
from collections import Counter
from contextlib import contextmanager, suppress

from sfa_logging._journal.finder import RunFinder

SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT)


class Job:
    """Several commands about one recorded run. Each is a step, and has a session of its own."""

    def __init__(self, ground, model, ticket, choose):
        self.ground = ground
        self.model = model
        self.ticket = ticket
        self.choose = choose
        self.folder = ground.work

    def session(self, step):
        return f"{self.ticket}-{step}"

    def start(self, step, *arguments):
        """Start Python with these arguments, in a process group of its own."""
        session = self.session(step)
        return self.ground.begin(session, *arguments, cwd=self.folder, start_new_session=True)

    def start_command(self, step, *arguments):
        return self.start(step, "-m", "sfa_logging", *arguments)

    def finish(self, step, process, agent, lines=1):
        """Wait for a step that must succeed and leave so many lines. Return its stdout's lines."""
        stdout, stderr = process.communicate(timeout=300)
        is_clean = process.returncode == 0 and "[sfa]" not in stderr
        self.ground.check(is_clean, f"{self.session(step)} gave {process.returncode}: {stderr}")
        self.ground.expected += [(f"{self.session(step)}/{agent}", 0)] * lines
        return stdout.splitlines()

    def kill(self, step, process, number, *, whole_group):
        """Send a signal, and return what was still printed. The step may have ended just before."""
        session = self.session(step)
        self.ground.killed.add(session)
        self.ground.uncertain.add(session)
        with suppress(ProcessLookupError):
            if whole_group:
                os.killpg(process.pid, number)
            else:
                process.send_signal(number)
        stdout, stderr = process.communicate(timeout=300)
        # A signal to the group can strike our git just before that has left the group. After a
        # launcher's death, all that runs in its scratch folder gets SIGTERM, our git too.
        strikes = [f"failed: exit status -{one.value}" for one in (number, signal.SIGTERM)]
        is_quiet = "[sfa]" not in stderr or any(strike in stderr for strike in strikes)
        self.ground.check(is_quiet, f"{session} after {number.name}: {stderr}")
        return stdout.splitlines()

    def read_answers(self, process, count):
        """Return once a step has printed so many answers, or a moment later."""
        printed = b""
        # Not through the buffer, which would hide what follows from `communicate`.
        while printed.count(b"\n") < count and (chunk := os.read(process.stdout.fileno(), 4096)):
            printed += chunk
        time.sleep(self.choose.random() ** 3 / 10)
        return printed.decode().splitlines()

    def runs(self, step):
        """Return a step's recorded runs, workers too, once none of them is being written."""
        finder = RunFinder(str(self.ground.log))
        session = self.session(step)
        run_ids = [head.run_id for head in finder.heads() if head.session_id == session]
        for run_id in run_ids:
            wait_while(finder.journal(run_id).has_writer)
        return [finder.load(run_id) for run_id in run_ids]

    def account_for_calls(self, step, in_flight):
        """Check that each answer of the model is in the journals once, but for those in flight.

        Return the answers that came from a record, and those that came from the model.
        """
        replayed = []
        live = []
        for run in self.runs(step):
            for call in run.calls:
                if call.status != "ok":
                    continue
                answers = replayed if "replayed" in call.attributes else live
                answers.append(call.output["choices"][0]["message"]["content"])
        session = self.session(step)
        sent = Counter(self.model.said_to[session])
        extra = Counter(live) - sent
        lost = sent - Counter(live)
        self.ground.check(not extra, f"{session} recorded too much: {list(extra)}")
        self.ground.check(len(lost) <= in_flight, f"{session} did not record {list(lost)}")
        return replayed, live

    @contextmanager
    def keeping(self, run_id):
        """Label a run for the length of a block, so that pruning spares it."""
        self.ground.spared.add(run_id)
        self.ground.ask("label", run_id, "needed")
        yield
        self.ground.ask("label", run_id, "needed", "--remove")


def wait_while(condition, seconds=120):
    """Look often, since the moment for a kill may last only milliseconds."""
    deadline = time.monotonic() + seconds
    while condition():
        assert time.monotonic() < deadline, "it has waited in vain"
        time.sleep(0.001)
