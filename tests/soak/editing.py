"""A coding agent in a repository, and then restores, scratch replays and trials, often killed."""

import os
import shutil
import signal
import time
from contextlib import contextmanager

from sfa_logging._files.reading import required_files
from sfa_logging._files.restore import write_state
from tests.soak.edits import EDITS, NOT_STORED, write
from tests.soak.ground import SECRET
from tests.soak.jobs import SIGNALS, Job, wait_while
from tests.support.projects import git, snapshot

TURNS = len(EDITS)
COMMITTED = {
    ".gitignore": "build/\n",
    "notes.txt": "Notes\n",
    "docs": "To be written\n",
    "old/deep/stale.txt": "Stale\n",
    "run.sh": "true\n",
    "mine.txt": "The agent leaves this alone\n",
}
UNCOMMITTED = {"notes.txt": "Notes\nNot committed\n", "todo.txt": "Not tracked\n", "build/a": "A\n"}
STAGING = ".sfa-restore/"


def stored_part(files):
    """Leave out of a snapshot what the store does not take."""
    return {path: file for path, file in files.items() if not path.startswith(NOT_STORED)}


def differing(files, others):
    """Return the paths at which two snapshots differ."""
    return sorted({path for path, _ in files.items() ^ others.items()})


class EditingJob(Job):
    def do(self):
        self.folder = self.ground.repositories / self.ticket
        self.make_repository()
        self.ground.editing_jobs[self.ticket] = self
        process = self.start("first", self.ground.work / "editor.py", self.ticket)
        is_killed = self.choose.random() < 0.5
        if is_killed:
            self.read_answers(process, self.choose.randrange(2, TURNS))
            self.kill("first", process, self.choose.choice(SIGNALS), whole_group=True)
            self.ground.count("coding agents killed")
        else:
            self.finish("first", process, "editor")
        (first,) = self.runs("first")
        with self.keeping(first.run_id):
            _, answers = self.account_for_calls("first", in_flight=int(is_killed))
            self.check_states(first)
            write(self.folder / "mine.txt", "The user has worked on this since\n")
            self.kill_a_replay(first.run_id, is_live=is_killed)
            if is_killed:
                self.resume(first.run_id, answers)
            else:
                self.restore_home(first.run_id, "--at", "1", wanted=self.states[0])
                self.refuse_to_overwrite(first.run_id)
                self.restore_home(first.run_id, wanted=self.states[TURNS])
                self.try_again(first.run_id)

    def make_repository(self):
        """Make the user's folder, and learn from a twin what it will be after each turn."""
        for name, text in COMMITTED.items():
            write(self.folder / name, text)
        git(self.folder, "init", "--quiet")
        git(self.folder, "add", "--all")
        git(self.folder, "commit", "--quiet", "--message", "Start")
        for name, text in UNCOMMITTED.items():
            write(self.folder / name, text)
        twin = self.folder.with_suffix(".twin")
        shutil.copytree(self.folder, twin, ignore=shutil.ignore_patterns(".git"))
        self.states = [stored_part(snapshot(twin))]
        for edit in EDITS:
            edit(twin, self.ticket, SECRET)
            self.states.append(stored_part(snapshot(twin)))
        shutil.rmtree(twin)

    def check_states(self, run):
        """Check that the store gives a run's folder exactly, at each call and at a normal end."""
        if not run.calls:
            return
        files = required_files(run)
        states = [files.at_call(number + 1) for number in range(len(run.calls))]
        if run.exit_code == 0:
            states.append(files.at_end())
        for turn, state in enumerate(states):
            copy = self.folder.with_suffix(".restored")
            write_state(state, str(copy))
            wrong = differing(stored_part(snapshot(copy)), self.states[turn])
            self.ground.check(not wrong, f"{run.run_id} after {turn} turns has other {wrong}")
            shutil.rmtree(copy)
        self.ground.count("past states restored exactly", len(states))

    @contextmanager
    def folder_unchanged(self, step):
        """Check that a block changes nothing in the user's folder, its repository included."""
        before = snapshot(self.folder, with_git=True)
        yield
        changed = differing(before, snapshot(self.folder, with_git=True))
        self.ground.check(not changed, f"{self.session(step)} changed the user's {changed}")

    def kill_a_replay(self, run_id, is_live):
        flags = ["--live"] if is_live else []
        with self.folder_unchanged("cut"):
            process = self.start_command("cut", "replay", run_id, *flags)
            answers = self.choose.randrange(TURNS + 1)
            if not answers:  # The kill then comes while the copy is being made.
                process.stderr.readline()
            self.read_answers(process, answers)
            whole_group = self.choose.random() < 0.5
            self.kill("cut", process, self.choose.choice(SIGNALS), whole_group=whole_group)
            self.account_for_calls("cut", in_flight=int(is_live))
        self.ground.count("scratch replays killed")

    def resume(self, run_id, answers):
        """Resume a killed run in a scratch folder, and bring the result home."""
        with self.folder_unchanged("resumed"):
            process = self.start_command("resumed", "replay", run_id, "--live")
            heard = self.finish("resumed", process, "editor")
        (resumed,) = self.runs("resumed")
        with self.keeping(resumed.run_id):
            replayed, live = self.account_for_calls("resumed", in_flight=0)
            # An answer is masked, so the last one is asked for again if no look followed it.
            is_reused = replayed in (answers, answers[:-1])
            is_whole = len(heard) == TURNS and heard == replayed + live
            fault = f"{resumed.run_id} had {answers}, heard {heard}, and recorded {replayed + live}"
            self.ground.check(is_reused and is_whole, fault)
            self.check_states(resumed)
            for path, file in snapshot(self.folder).items():
                if file is None:  # The agent was killed while it made or deleted this folder.
                    os.removedirs(self.folder / path)
            torn = self.torn_files(snapshot(self.folder), *self.states)
            if torn:  # The agent was killed between emptying a file and writing it.
                self.check_refusal(resumed.run_id, torn[0])
            else:
                self.restore_home(resumed.run_id, wanted=self.states[TURNS])
        self.ground.count("replays that resumed a killed run")

    def torn_files(self, files, *versions):
        """Return the agent's files of a snapshot that none of some other snapshots has."""
        torn = []
        for path, file in stored_part(files).items():
            is_agents = path != "mine.txt" and not path.startswith(STAGING)
            if is_agents and file and all(file != version.get(path) for version in versions):
                torn.append(path)
        return torn

    def restore_home(self, *arguments, wanted):
        """Kill a restore into the user's folder, and have the same command complete it."""
        before = snapshot(self.folder)
        repository = snapshot(self.folder / ".git")
        wanted = {**wanted, "mine.txt": before["mine.txt"]}
        self.kill_a_restore(arguments, stored_part(before), wanted)
        self.finish("restore", self.start_command("restore", "restore", *arguments), "", lines=0)
        after = snapshot(self.folder)
        wrong = differing(stored_part(after), wanted)
        wrong += [path for path in before if path.startswith(NOT_STORED) and path not in after]
        wrong += differing(repository, snapshot(self.folder / ".git"))
        self.ground.check(not wrong, f"{self.ticket}: restore {arguments} left other {wrong}")

    def kill_a_restore(self, arguments, old, new):
        process = self.start_command("restore", "restore", *arguments)
        # It moves `src/module00.txt` among the first of its files.
        sign = self.folder / self.choose.choice((STAGING, "src/module00.txt", "src/module00.txt"))
        was_there = inode_of(sign)
        wait_while(lambda: inode_of(sign) == was_there and process.poll() is None)
        time.sleep(self.choose.random() ** 3 / 50)
        number = self.choose.choice(SIGNALS)
        self.kill("restore", process, number, whole_group=True)
        files = snapshot(self.folder)
        now = {path: file for path, file in stored_part(files).items() if STAGING not in path}
        lost = [path for path in old.keys() & new.keys() if path not in now]
        wrong = lost + self.torn_files(now, old, new)
        self.ground.check(not wrong, f"{self.ticket}: a killed restore spoilt {wrong}")
        if now in (old, new):
            self.ground.count("restores that a signal left undone or done")
        else:
            fault = f"{self.ticket}: {number.name} left a restore half done"
            self.ground.check(number == signal.SIGKILL, fault)
            self.ground.count("restores that a kill left half done")

    def refuse_to_overwrite(self, run_id):
        notes = self.folder / "notes.txt"
        original = notes.read_text()
        notes.write_text("The user has rewritten this\n")
        self.check_refusal(run_id, "notes.txt")
        notes.write_text(original)

    def check_refusal(self, run_id, path):
        with self.folder_unchanged("refused"):
            result = self.ground.cli("restore", run_id)
        is_refused = result.returncode == 1 and path in result.stderr
        self.ground.check(is_refused, f"restore {run_id} went over {path}: {result.stderr}")
        self.ground.count("restores refused for later work")

    def try_again(self, run_id):
        """Run a trial of two live tries at once, and perhaps kill it."""
        options = ["--repeat", "2", "-j", "2", "--max-cost", "1", "--check"]
        said = self.model.said_to[self.session("trial")]
        with self.folder_unchanged("trial"):
            process = self.start_command("trial", "trial", run_id, *options, "rm -r docs/ src/")
            if self.choose.random() < 0.3:
                self.finish("trial", process, "editor", lines=2)
                _, live = self.account_for_calls("trial", in_flight=0)
                self.ground.check(len(live) == 2 * TURNS, f"the trial of {run_id} asked {live}")
                self.ground.count("trials completed")
                return
            calls = self.choose.randrange(1, 2 * TURNS + 1)
            wait_while(lambda: len(said) < calls and process.poll() is None)
            self.kill("trial", process, self.choose.choice(SIGNALS), whole_group=True)
            self.account_for_calls("trial", in_flight=2)
            self.ground.count("trials killed")


def inode_of(path):
    try:
        return path.lstat().st_ino
    except FileNotFoundError:
        return None
