"""Runs example agents on this repository, shows what they logged, and replays a failure.

The log is `.demo/executions.jsonl` unless `SFA_LOG_FILE` names another, so that a first look
leaves the shared log alone.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

from stand_in_model import Model, serving

ROOT = Path(__file__).resolve().parents[1]
LOG = ROOT / (os.environ.get("SFA_LOG_FILE") or ".demo/executions.jsonl")


def show(*command: str) -> None:
    print(f"\n$ {' '.join(command)}", flush=True)
    program = [sys.executable] if command[0] == "python" else [sys.executable, "-m", "sfa_logging"]
    # These agents only read this repository, so there is no need to record its files.
    environment = {**os.environ, "SFA_LOG_FILE": str(LOG), "SFA_LOGGING_RECORDFILES": "0"}
    result = subprocess.run(
        [*program, *command[1:]], cwd=ROOT, env=environment, stderr=subprocess.PIPE, text=True
    )
    if result.returncode:
        print(
            re.sub(r"(?m)^Traceback.*\n( .*\n)*", f"exit {result.returncode}: ", result.stderr),
            end="",
        )


show("python", "examples/json_checker.py", "setup.cfg")
show("python", "examples/project_surveyor.py", "sfa_logging", "tests")

print(f"\nThe lines that they added to {LOG}:")
print(*LOG.read_text(encoding="utf-8").split("\n")[-5:-1], sep="\n")
show("sfa-log", "tree", "last")
show("sfa-log", "--failed", "-n", "1")

print("\nWith recording on, there is more to see.")
show("python", "examples/react_agent.py", "fit_meta", "sfa_logging")
show("sfa-log", "show", "last")

print("\nAn agent that knows nothing of logging. In turn 3, a stand-in for its model slips.")
os.environ["SFA_LOGGING_RECORD"] = "1"
Model.slip_at = 3
with serving():
    show("sfa-log", "python", "examples/replay_agent.py")
show("sfa-log", "show", "last")

print("\nThe model is gone now, yet the failure comes back, in a new temporary folder.")
show("sfa-log", "replay", "last")
