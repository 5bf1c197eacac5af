"""``python -m tests.soak [AGENTS [SEED]]``: many agents, every output, every ending, with readers.

It exits with 1 unless every run is accounted for.
"""

import json
import os
import random
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sfa_logging import History
from sfa_logging._log.archives import list_archives
from tests.support.sandbox import Sandbox, read_jsonl, shell_status, wait_until

SECRET = "soak-secret-5f1c9e"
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
LATE = ("changed nothing", "are in the line", "came after the logger was done")
MANNERS = ("plain", "green", "forks", "few descriptors")


class Soak:
    def __init__(self, root):
        self.box = box = Sandbox(root)
        self.script = shutil.copy(Path(__file__).with_name("agent.py"), box.work)
        box.env.update(dict.fromkeys(name for name in os.environ if name.startswith("SFA_")))
        box.env.update(
            HOME=root,
            SOAK_API_KEY=SECRET,
            SFA_LOG_FILE=box.log,
            SFA_LOGGING_MAXSIZEMB=0.003,
            SFA_LOGGING_RETAINCOUNT=100_000,
            SFA_LOGGING_RESULTDIR=root / "results",
            SFA_LOGGING_SESSIONDIR=root / "sessions",
            SFA_LOGGING_CHECKPOINTDIR=root / "checkpoints",
        )
        self.faults = []
        self.expected = Counter()  # (input, exit code) of each line
        self.late_signals = Counter()
        self.killed = set()
        self.pruned = set()
        self.is_over = threading.Event()

    def check(self, condition, fault):
        if not condition:
            self.faults.append(fault)

    def cli(self, *arguments):
        result = self.box.cli(*arguments, "--json")
        is_clean = result.returncode == 0 and "broken" not in result.stderr
        self.check(is_clean, f"sfa-log {' '.join(arguments)}: {result.stderr}")
        return [json.loads(line) for line in result.stdout.splitlines()]

    def run_agent(self, ticket, ending, manner, delay):
        process = self.box.start(self.box.python, self.script, ticket, ending, manner)
        first_line = process.stdout.readline()
        if "SIG" in ending:
            time.sleep(delay)
            process.send_signal(getattr(signal, ending.removeprefix("late ")))
        stdout, stderr = process.communicate(timeout=120)
        status = shell_status(process.returncode)
        possible = (STATUSES[ending], 0) if ending.startswith("late") else (STATUSES[ending],)
        self.check(status in possible, f"{ticket}: {ending} gave {status}: {stderr}")
        if ending.startswith("late"):
            # Python runs that callback after an uncaught KeyboardInterrupt too.
            is_after = status and "the logger is done" in stdout and "Traceback" not in stderr
            self.late_signals[LATE[bool(status) + bool(is_after)]] += 1
            status = 0 if is_after else status
        self.check(first_line == f"the key is {SECRET}\n", f"{ticket} printed {first_line!r}")
        self.check("[sfa]" not in stderr or ending == "no descriptor", f"{ticket}: {stderr}")
        lines = [(f"{ticket}/call", 0)]
        if ending == "subagent":
            lines += [(f"{ticket}/child", 0), (f"{ticket}/child/call", 0)]
        return lines if ending == "SIGKILL" else [*lines, (ticket, status)]

    def keep_reading(self):
        before = set()
        while not self.is_over.is_set():
            seen = Counter(entry.input_summary for entry in History(self.box.log).find())
            self.check(max(seen.values(), default=1) == 1, "a reader saw a run twice")
            self.check(before <= seen.keys(), f"a reader lost sight of {before - seen.keys()}")
            before = set(seen)
            self.cli("stats")

    def keep_pruning(self):
        while not self.is_over.wait(1):
            for report in self.cli("prune", "--max-size", "1MB"):
                self.pruned.update(run["runId"] for run in report["runs"])

    def drive(self, agents, seed):
        choose = random.Random(seed)
        plans = [
            (
                f"t{n}",
                choose.choice(list(STATUSES)),
                choose.choice(MANNERS),
                choose.random() ** 3 / 5,
            )
            for n in range(agents)
        ]
        self.killed = {ticket for ticket, ending, *_ in plans if ending == "SIGKILL"}
        with open(self.box.root / "tail", "w") as followed, ThreadPoolExecutor(10) as pool:
            self.box.start(
                self.box.python,
                "-m",
                "sfa_logging",
                "tail",
                "-f",
                "-n",
                "1000",
                "--json",
                stdout=followed,
            )
            beside = [pool.submit(self.keep_reading), pool.submit(self.keep_pruning)]
            try:
                for lines in pool.map(lambda plan: self.run_agent(*plan), plans):
                    self.expected.update(lines)
            finally:
                self.is_over.set()
            for task in beside:
                task.result()

    def account_for_lines(self):
        files = [*list_archives(str(self.box.log)), self.box.log]
        logged = [line for path in files for line in read_jsonl(path)]
        tail = self.box.root / "tail"
        wait_until(lambda: tail.read_text().count("\n") >= len(logged))
        for name, lines in (("the log", logged), ("tail -f", read_jsonl(tail))):
            found = Counter((line["inputSummary"], line["exitCode"]) for line in lines)
            self.check(
                found == self.expected,
                f"{name}: missing {self.expected - found}, extra {found - self.expected}",
            )
        print(f"{len(logged)} lines in {len(files)} files; late signals: {dict(self.late_signals)}")
        return {line["meta"]["runId"] for line in logged}

    def account_for_files(self, logged_ids):
        kept = {path.stem for path in self.box.journals()}
        recorded = kept | self.pruned
        self.check(not kept & self.pruned, f"pruned but still there: {kept & self.pruned}")
        self.check(logged_ids <= recorded, f"no journal: {logged_ids - recorded}")
        self.check(len(recorded - logged_ids) == len(self.killed), "killed runs do not add up")
        for run_id in kept - logged_ids:
            self.cli("render", run_id)
        for run_id in kept:
            run = History(self.box.log).load(run_id)
            result = self.box.root / "results/executions" / run_id / "result.json"
            self.check(json.loads(result.read_text())["status"] == run.status, f"{run_id}: status")
            self.check((run.status == "killed") == (run.input in self.killed), f"{run_id}: killed?")
            self.check(
                (self.box.root / "checkpoints" / run_id / "agent.log").exists(),
                f"{run_id}: checkpoint",
            )
        for folder in ("results/executions", "checkpoints"):
            names = {path.name for path in (self.box.root / folder).glob("soak-*")}
            self.check(names == kept, f"{folder} and the journals differ in {names ^ kept}")
        self.check(SECRET.encode() not in self.box.stored_bytes(), "the secret is stored")
        print(
            f"{len(recorded)} recorded runs: {len(self.killed)} killed, {len(self.pruned)} pruned"
        )


def main(agents=300, seed=1):
    with tempfile.TemporaryDirectory() as folder:
        soak = Soak(Path(folder))
        try:
            soak.drive(agents, seed)
            soak.account_for_files(soak.account_for_lines())
        finally:
            soak.box.stop_processes()
    print(*soak.faults, f"{agents} agents, seed {seed}: {len(soak.faults)} faults", sep="\n")
    return 1 if soak.faults else 0


sys.exit(main(*map(int, sys.argv[1:])))
