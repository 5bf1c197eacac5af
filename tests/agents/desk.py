"""One person's home folder, with a clone of the project and a log, and an agent to run in it."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

from tests.agents.scripted_model import PROJECT, TASK
from tests.support.replays import age
from tests.support.sandbox import read_jsonl

GIT_SETTINGS = "[user]\nname = Test\nemail = test@example.com\n[init]\ndefaultBranch = main\n"
# As the agents, git, `date` and `ls` write a day. A time of day stands between two parts.
DAY_FORMS = (
    ("%Y-%m-%d",),
    ("%A, %B %-d, %Y",),
    ("%a %b %d %Y",),
    ("%a %b %-d ", " %Y"),
    ("%a %b %e ", " %Y"),
    ("%b %e ", ""),
)
TIME_OF_DAY = r"(\d\d:\d\d(?::\d\d)?(?: [A-Z]{3})?)"


class Outcome(NamedTuple):
    status: int
    printed: str


class Desk:
    def __init__(self, model, home, folder_name="calc", origin=None):
        self.model = model
        self.agent = model.agent
        self.home = home
        self.folder = home / folder_name
        self.log = home / "logs" / "executions.jsonl"
        home.mkdir()
        (home / ".gitconfig").write_text(GIT_SETTINGS)
        self.agent.prepare(home)
        self.folder.mkdir()
        if origin:
            self.git("clone", "--quiet", origin, ".")
            return
        for name, text in PROJECT.items():
            (self.folder / name).write_text(text)
        self.git("init", "--quiet")
        self.git("add", ".")
        self.git("commit", "--quiet", "-m", "Start")

    def environment(self):
        """Nothing is inherited but the path, so no real key or setting can reach an agent."""
        return {
            "PATH": os.environ["PATH"],
            "HOME": str(self.home),
            "PWD": str(self.folder),
            "LANG": "C.UTF-8",
            "SHELL": "/bin/bash",
            "DO_NOT_TRACK": "1",
            "SFA_LOG_FILE": str(self.log),
            **self.agent.environment(self.model.url),
        }

    def git(self, *words):
        command = ["git", *map(str, words)]
        return subprocess.check_output(command, cwd=self.folder, env=self.environment(), text=True)

    def state(self):
        """Return the files, the history and what is uncommitted."""
        files = {path.name: path.read_text() for path in self.folder.glob("[!.]*.*")}
        return files, self.git("log", "--format=%s"), self.git("status", "--short")

    def start(self, *command):
        with open(self.home / "printed.txt", "w") as printed:
            return subprocess.Popen(
                [str(word) for word in command],
                cwd=self.folder,
                env=self.environment(),
                stdin=subprocess.DEVNULL,
                stdout=printed,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def run(self, *command):
        process = self.start(*command)
        try:
            status = process.wait(900)
        finally:
            kill_with_children(process)
        return Outcome(status, (self.home / "printed.txt").read_text())

    def cli(self, *words):
        return [sys.executable, "-m", "sfa_logging", *words]

    def sfa_log(self, *words):
        return self.run(*self.cli(*words))

    def behind_proxy(self, *flags, task=TASK):
        """Return the manual's command line."""
        launcher = self.cli("run", "--proxy", *flags, "--")
        return [*launcher, *self.agent.command(task, self.home)]

    def counts(self):
        """Return how many calls the last replay answered, sent and refused."""
        counts = read_jsonl(self.log)[-1]["meta"]["replay"]
        return counts["answered"], counts["live"], counts["refused"]

    def journals(self):
        return sorted((self.log.parent / "runs").glob("*.jsonl"))

    def finished_calls(self):
        """Return how many answers have reached the journals."""
        lines = [line for path in self.journals() for line in path.read_text().splitlines()]
        return len([line for line in lines if '"span.end"' in line and '"outputTokens"' in line])

    def backdate(self, days):
        """Make the record as it would be from some days ago: its times, and the dates it quotes.

        A faked clock would not reach the agents that are statically linked.
        """
        today = datetime.now()
        then = today - timedelta(days=days)
        for path in self.journals():
            text = path.read_text(encoding="utf-8")
            for form in DAY_FORMS:
                pattern = TIME_OF_DAY.join(today.strftime(part) for part in form)
                text = re.sub(pattern, r"\g<1>".join(then.strftime(part) for part in form), text)
            text = text.replace(f"{today:%B %Y}", f"{then:%B %Y}")
            path.write_text(text, encoding="utf-8")
        age(self, days)


def kill_with_children(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
