"""What all parts of the soak run share: the folders, and what is expected and was found."""

import json
import os
import shutil
import threading
from collections import Counter
from pathlib import Path

from sfa_logging import History
from tests.support.projects import GIT_IDENTITY
from tests.support.sandbox import Sandbox

SECRET = "soak-secret-5f1c9e"
PROGRAMS = ("agent.py", "asking.py", "editor.py", "edits.py", "mapper.py", "talker.py")
KEPT_MB = 3  # Some 110 runs, so that one lasts until it has been replayed.


def label(line):
    """Name a line as `Ground.expected` does."""
    return (
        line["inputSummary"] if line["agent"] == "soak" else f"{line['sessionId']}/{line['agent']}"
    )


class Ground(Sandbox):
    def __init__(self, root):
        super().__init__(root)
        for name in PROGRAMS:
            shutil.copy(Path(__file__).with_name(name), self.work)
        self.repositories = root / "repositories"
        self.temporary = root / "tmp"
        self.temporary.mkdir()
        self.env.update(dict.fromkeys(name for name in os.environ if name.startswith("SFA_")))
        self.env.update(
            GIT_IDENTITY,
            HOME=root,
            TMPDIR=self.temporary,
            no_proxy="*",
            PYTHONUNBUFFERED=None,
            SOAK_API_KEY=SECRET,
            SFA_LOG_FILE=self.log,
            SFA_LOGGING_MAXSIZEMB=0.003,
            SFA_LOGGING_RETAINCOUNT=100_000,
            SFA_LOGGING_KEEPRECORDEDMB=KEPT_MB,
            SFA_LOGGING_PRICES='{"local": {"input": 1, "output": 1}}',
            SFA_LOGGING_RESULTDIR=root / "results",
            SFA_LOGGING_SESSIONDIR=root / "sessions",
            SFA_LOGGING_CHECKPOINTDIR=root / "checkpoints",
        )
        self.history = History(self.log)
        self.faults = []
        self.expected = []  # the label and exit code of each line
        self.sessions = []  # that have begun
        self.killed = set()  # sessions
        self.uncertain = set()  # sessions that got a signal, and so may have lines or none
        self.spared = set()  # the ids of runs that had a label for a while
        self.editing_jobs = {}  # by ticket
        self.unrendered = set()  # those that warned that their documents are not complete
        self._counts, self._counting = Counter(), threading.Lock()

    def check(self, condition, fault):
        if not condition:
            self.faults.append(fault)

    def count(self, what, number=1):
        with self._counting:
            self._counts[what] += number

    def report(self):
        return [*(f"{n:7,} {what}" for what, n in sorted(self._counts.items())), *self.faults]

    def begin(self, session, *arguments, **options):
        self.sessions.append(session)
        return self.start(self.python, *arguments, env={"SFA_SESSION_ID": session}, **options)

    def ask(self, *arguments):
        result = self.cli(*arguments, "--json")
        is_clean = result.returncode == 0 and "broken" not in result.stderr
        self.check(is_clean, f"sfa-log {' '.join(arguments)}: {result.stderr}")
        return [json.loads(line) for line in result.stdout.splitlines()]
