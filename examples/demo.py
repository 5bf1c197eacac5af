"""Runs example agents on this repository, shows what they logged, and replays a failure.
Last, it finds the step at which an agent broke a small repository in a temporary folder.

The log is `.demo/executions.jsonl` unless `SFA_LOG_FILE` names another, so that a first look
leaves the shared log alone.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import broken_project
from stand_in_model import Model, ScriptedModel, serving

ROOT = Path(__file__).resolve().parents[1]
LOG = ROOT / (os.environ.get("SFA_LOG_FILE") or ".demo/executions.jsonl")


def show(*command: str, folder: Path = ROOT) -> None:
    """Print a command and run it. Of a failure's traceback, only the last line is shown."""
    print(f"\n$ {shlex.join(command)}", flush=True)
    words = [sys.executable if word == "python" else word for word in command]
    if command[0] == "sfa-log":
        words[:2] = [sys.executable, "-m", "sfa_logging", command[1]]
    result = subprocess.run(words, cwd=folder, stderr=subprocess.PIPE, text=True)
    if result.returncode:
        traceback = r"(?m)^Traceback.*\n( .*\n)*"
        print(re.sub(traceback, f"exit {result.returncode}: ", result.stderr), end="")


os.environ["SFA_LOG_FILE"] = str(LOG)
os.environ["XDG_CACHE_HOME"] = str(LOG.parent / "cache")
os.environ["SFA_LOGGING_RECORDFILES"] = "0"  # The first agents only read this repository.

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

print("\nA coding agent works on a small repository, and says that all is done.")
os.environ["SFA_LOGGING_RECORDFILES"] = "1"
ScriptedModel.replies = broken_project.REPLIES
with tempfile.TemporaryDirectory() as temporary:
    shop = Path(temporary, "shop")
    broken_project.create(shop)
    with serving(ScriptedModel):
        agent = str(ROOT / "examples" / "shell_agent.py")
        show("sfa-log", "python", agent, "Tidy up the shop", folder=shop)
    show("python", "test_shop.py", folder=shop)
    print("\nWhich step broke the test?")
    show("sfa-log", "bisect", "last", "--", "python", "test_shop.py", folder=shop)
