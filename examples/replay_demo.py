"""Replay, resume and fork an agent, with no key and no network: python replay_demo.py

A stand-in for a model runs on this machine and counts the calls that it would charge for. The
agent, `replay_agent.py`, is copied to a temporary folder, with a log of its own.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from stand_in_model import Model, serving


def step(title, *arguments, kill_at=None):
    print(f"\n# {title}\n$ sfa-log {' '.join(arguments)}", flush=True)
    Model.calls, Model.kill_at = 0, kill_at
    command = [sys.executable, "-m", "sfa_logging", *arguments]
    Model.agent = subprocess.Popen(command, stderr=subprocess.STDOUT)
    Model.agent.wait()
    print(f"Calls to the model: {Model.calls}", flush=True)


def main(folder):
    os.environ.update(
        SFA_LOG_FILE=str(folder / "log" / "executions.jsonl"),
        SFA_LOGGING_RECORD="1",
        TMPDIR=str(folder),
    )
    agent = Path(shutil.copy(Path(__file__).with_name("replay_agent.py"), folder / "agent.py"))

    step("The agent is killed during call 20 of 30.", "python", str(agent), kill_at=20)
    step("Resume: only the last 11 calls are paid for.", "replay", "last", "--live")
    step("Replay the resumed run offline, in a new temporary folder.", "replay", "last")
    agent.write_text(agent.read_text().replace("STRICT_FROM = 100", "STRICT_FROM = 11"))
    step("Fork: a change in the tool first matters at call 12.", "replay", "last", "--live")


if __name__ == "__main__":
    with serving(), tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
