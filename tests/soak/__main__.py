"""``python -m tests.soak [AGENTS [SEED]]``: many agents, every output, every ending, with readers.

Some agents talk to a model, alone or with a pool of workers, and are replayed. Others edit a
repository, and are restored, replayed in a scratch folder and tried again. Any of these steps may
be killed, and old runs are pruned all the while. It exits with 1 unless every run, call and file is
accounted for.
"""

import json
import random
import sys
import tempfile
import threading
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sfa_logging._log.archives import list_archives
from tests.soak import leftovers, readers
from tests.soak.conversations import Conversation, Model
from tests.soak.editing import EditingJob
from tests.soak.endings import run_agent
from tests.soak.ground import KEPT_MB, Ground, label
from tests.soak.pools import PoolJob
from tests.support.sandbox import read_jsonl, wait_until


def drive(ground, model, viewer, agents, seed):
    is_half_over, is_over = threading.Event(), threading.Event()

    def repeat(until, pause, action, *arguments):
        while not until.wait(pause):
            action(*arguments)

    def run_one(number):
        ticket, choose = f"t{number:04}", random.Random(f"{seed} {number}")
        if number == agents // 2:  # From here on, `keepRecordedMB` has no help.
            is_half_over.set()
        try:
            if number % 5 == 0:
                EditingJob(ground, model, ticket, choose).do()
            elif number % 10 == 1:
                PoolJob(ground, model, ticket, choose).do()
            elif choose.random() < 0.2:
                Conversation(ground, model, ticket, choose).hold()
            else:
                run_agent(ground, ticket, choose)
        except Exception:
            ground.faults.append(f"{ticket}: {traceback.format_exc()}")

    with ThreadPoolExecutor(3) as beside, ThreadPoolExecutor(8) as pool:
        tasks = [
            beside.submit(repeat, is_over, 0, readers.read, ground, set()),
            beside.submit(repeat, is_over, 0.1, viewer.look),
            beside.submit(repeat, is_over, 1, readers.prune, ground, is_half_over),
        ]
        try:
            list(pool.map(run_one, range(agents)))
        finally:
            is_over.set()
        for task in tasks:
            task.result()


def start_resident(ground):
    """Start the oldest run, which lasts through all pruning and so ends as the newest."""
    resident = ground.begin("resident", "agent.py", "resident", "on request", "plain")
    resident.stdout.readline()
    ground.expected += [("resident/call", 0), ("resident", 0)]
    return resident


def account_for_lines(ground, viewer, tail):
    files = [*list_archives(str(ground.log)), ground.log]
    logged = []
    for path in files:
        logged += read_jsonl(path)
    expected = Counter(ground.expected)
    wait_until(lambda: tail.read_text().count("\n") >= len(logged))
    for name, lines in (("the log", logged), ("tail -f", read_jsonl(tail))):
        certain = [line for line in lines if line["sessionId"] not in ground.uncertain]
        found = Counter((label(line), line["exitCode"]) for line in certain)
        ground.check(
            found == expected, f"{name}: missing {expected - found}, extra {found - expected}"
        )
    rows = viewer.get("?after=0", 200).get("rows", ())
    shown = Counter(row["session"] for row in rows if row["status"] != "killed")
    # A program that logs itself under `sfa-log run` has two lines, which count as one run.
    sessions = Counter(line["sessionId"] for line in logged if line["agent"] != "inner")
    ground.check(shown == sessions, f"view: missing {sessions - shown}, extra {shown - sessions}")
    ground.count("lines", len(logged))
    ground.count("log files", len(files))


def account_for_retention(ground):
    size, limit = ground.ask("du")[0]["total"]["bytes"], KEPT_MB * 2**20
    kept = {path.stem for path in ground.journals()}
    ends = {entry.run_id: entry.end_time for entry in ground.history.find()}
    pruned = ends.keys() - kept
    # Each run is measured once, and its share of a session's files can change after that.
    is_near = (0.85 * limit if pruned else 0) < size < 1.02 * limit
    ground.check(is_near, f"{size:,} bytes are kept, with a limit of {limit:,}")
    oldest_kept = min(ends[run_id] for run_id in kept & ends.keys() - ground.spared)
    # A run's line is stamped a moment after its journal's clock has stopped.
    early = {run_id for run_id in pruned if ends[run_id] > oldest_kept + 1}
    ground.check(not early, f"pruned before older runs: {early}")
    ground.count("runs with a line that were pruned", len(pruned))
    ground.count("runs kept", len(kept))
    ground.count("percent of `keepRecordedMB` in use", round(100 * size / limit))


def account_for_files(ground):
    runs = [ground.history.load(path.stem) for path in ground.journals()]
    runs = [run for run in runs if not run.is_worker]
    kept = {run.run_id for run in runs}
    logged = {entry.run_id for entry in ground.history.find()}
    for run in runs:
        if run.agent == "editor":
            ground.editing_jobs[run.session_id.partition("-")[0]].check_states(run)
        # A kill may come after the line, and before the journal's end and the documents.
        is_uncertain = run.session_id in ground.uncertain and run.run_id in logged
        if run.run_id not in logged or is_uncertain or run.session_id in ground.unrendered:
            ground.ask("render", run.run_id)
        result = json.loads(
            (ground.root / f"results/executions/{run.run_id}/result.json").read_text()
        )
        ground.check(result["status"] == run.status, f"{run.run_id}: status")
        was_killed = run.session_id in ground.killed and run.run_id not in logged
        is_told = (run.status == "killed") == was_killed == (run.run_id not in logged)
        ground.check(is_told or is_uncertain, f"{run.run_id} of {run.session_id} is {run.status}")
        has_checkpoint = (ground.root / "checkpoints" / run.run_id / "agent.log").exists()
        ground.check(has_checkpoint, f"{run.run_id}: checkpoint")
    for folder in ("results/executions", "checkpoints"):
        names = {path.name for path in (ground.root / folder).glob("[!.]*")}
        ground.check(names == kept, f"{folder} and the journals differ in {names ^ kept}")
    ground.count("sessions killed", len(ground.killed))


def prune_to_nothing(ground):
    ground.cli("python", "--agent=newest", "-c", "0", env={"SFA_LOGGING_KEEPRECORDEDMB": 1e-6})
    ground.ask("prune", "--max-size", "1")
    left = [path.stem.partition("-")[0] for path in ground.journals()]
    ground.check(left == ["newest"], f"the smallest limit left {left}")
    for folder in ("files/objects", "files/runs", "scratch"):
        left = list((ground.log.parent / "runs" / folder).glob("[!.]*"))
        ground.check(not left, f"pruning every run left {len(left)} files in {folder}")


def main(agents=300, seed=1):
    with tempfile.TemporaryDirectory() as folder, Model() as model:
        ground, tail = Ground(Path(folder)), Path(folder, "tail")
        ground.env["OPENAI_BASE_URL"] = model.env["OPENAI_BASE_URL"]
        try:
            with open(tail, "w") as file:
                follow = "-m sfa_logging tail -f -n 1000 --json"
                follower = ground.start(ground.python, *follow.split(), stdout=file)
            resident, viewer = start_resident(ground), readers.Viewer(ground)
            drive(ground, model, viewer, agents, seed)
            stderr = resident.communicate()[1]
            ground.check(not resident.returncode and "[sfa]" not in stderr, f"resident: {stderr}")
            account_for_lines(ground, viewer, tail)
            viewer.close()
            follower.terminate()
            leftovers.account_for_processes(ground)
            account_for_retention(ground)
            account_for_files(ground)
            leftovers.account_for_secrets(ground)
            leftovers.account_for_temporary_files(ground)
            prune_to_nothing(ground)
        finally:
            ground.stop_processes()
            print(*ground.report(), sep="\n")
    print(f"{agents} agents, seed {seed}: {len(ground.faults)} faults")
    return 1 if ground.faults else 0


sys.exit(main(*map(int, sys.argv[1:])))
