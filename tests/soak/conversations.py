"""Conversations that are recorded, perhaps killed and resumed, and then replayed offline."""

import os
import signal
import time
from collections import defaultdict

from sfa_logging._journal.finder import RunFinder
from tests.soak.ground import SECRET
from tests.support.llm_server import LlmServer, Reply

TURNS = 6
LAUNCHERS = {"proxy": "run --proxy --", "both": "run --proxy --", "python": "python"}


class Model(LlmServer):
    """Never says the same twice, so an answer shows which request it was given to."""

    def __init__(self):
        super().__init__()
        self.said = defaultdict(list)  # by ticket, as it is stored
        self.said_to = defaultdict(list)  # the same by session

    def next_reply(self, received):
        _, number = super().next_reply(received)
        ticket, turn, *_ = received.body["messages"][-1]["content"].split()
        self.said[ticket].append(text := f"{ticket} {turn}: answer {number} has *** in it")
        self.said_to[received.headers["x-session"]].append(text)
        return Reply(text.replace("***", SECRET)), number


class Conversation:
    def __init__(self, ground, model, ticket, choose):
        self.ground, self.ticket, self.choose = ground, ticket, choose
        self.said = model.said[ticket]
        self.manner = choose.choice(list(LAUNCHERS))

    def hold(self):
        ground, source = self.ground, f"{self.ticket}-first"
        python = [] if self.manner == "python" else [ground.python]
        launcher, *flags = LAUNCHERS[self.manner].split()
        program = [*python, "talker.py", self.ticket, self.manner]
        process = self.launch(source, launcher, "--agent=talker", *flags, *program)
        if self.choose.random() < 0.5:
            answers = self.finish(source, process, kept=[], most_sent=TURNS)
        else:
            answers = self.kill_and_resume(source, process)
            source = f"{self.ticket}-resumed"
        session = f"{self.ticket}-replayed"
        self.finish(session, self.launch(session, "replay", source), answers, len(self.said))
        ground.count("replays offline")

    def launch(self, session, *arguments):
        return self.ground.begin(session, "-m", "sfa_logging", *arguments, start_new_session=True)

    def kill_and_resume(self, source, process):
        heard = [process.stdout.readline() for _ in range(self.choose.randrange(2, TURNS - 1))]
        time.sleep(self.choose.random() / 200)
        os.killpg(process.pid, signal.SIGKILL)
        heard = "".join([*heard, process.stdout.read()]).splitlines()
        process.communicate()
        self.ground.killed.add(source)
        kept = [answer for _, answer in self.recorded(source)]
        # The program can have the last bytes of an answer a moment before the journal does.
        is_whole = len(kept) >= len(heard) - 1 and kept == self.said[: len(kept)]
        self.ground.check(is_whole, f"{source} heard {heard}, and recorded {kept}")
        session = f"{self.ticket}-resumed"
        process = self.launch(session, "replay", source, "--live")
        self.ground.count("replays that resumed a killed run")
        return self.finish(session, process, kept, TURNS + 1)  # One was in flight at the kill.

    def finish(self, session, process, kept, most_sent):
        """Check that a run got the answers in `kept`, and asked the model once for each other."""
        ground = self.ground
        stdout, stderr = process.communicate(timeout=120)
        ground.check(not process.returncode and "[sfa]" not in stderr, f"{session}: {stderr}")
        ground.expected.append((f"{session}/talker", 0))
        ground.expected += [(f"{session}/inner", 0)] * (self.manner == "both")
        new = self.said[len(self.said) - (TURNS - len(kept)) :]
        ground.check(len(self.said) <= most_sent, f"{session} sent too much: {self.said}")
        ground.check(
            stdout.splitlines() == kept + new, f"{session} heard {stdout!r}, not {kept + new}"
        )
        expected = [(True, answer) for answer in kept] + [(False, answer) for answer in new]
        recorded = self.recorded(session)
        ground.check(recorded == expected, f"{session} recorded {recorded}, not {expected}")
        ground.count("calls answered from a record", len(kept))
        ground.count(f"calls sent and recorded once ({self.manner})", len(new))
        return kept + new

    def recorded(self, session):
        """Return whether each answer in a session's journals was replayed, and its text."""
        finder = RunFinder(str(self.ground.log))
        top = finder.run(session)
        calls = (call for run in (top, *finder.started_by(top)) for call in run.calls)
        return [
            ("replayed" in call.attributes, call.output["choices"][0]["message"]["content"])
            for call in calls
            if call.status != "unfinished"
        ]
