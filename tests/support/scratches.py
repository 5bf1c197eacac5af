"""A small agent whose one tool is a shell, and the two ways to give a program a scratch copy."""

import subprocess
import sys

import pytest

from sfa_logging._files.scratch import StateChange
from tests.support.llm_server import Reply
from tests.support.replays import TALK

SHELL_AGENT = """
import subprocess, sys
messages = [{"role": "user", "content": "Work" + "".join(sys.argv[1:])}]
while calls := (reply := talk(messages)).get("tool_calls"):
    command = json.loads(calls[0]["function"]["arguments"])["command"]
    printed = subprocess.run(command, shell=True, stdout=-1, stderr=-2, text=True).stdout
    messages += [reply, {"role": "tool", "tool_call_id": calls[0]["id"], "content": printed}]
print(reply["content"])
"""
RECORD = {"SFA_LOGGING_RECORD": 1}


def bash(command):
    return Reply("", [("bash", {"command": command})])


def write_shell_agent(sandbox, before=""):
    """Write the agent beside the working folder. `before` is code that it runs first."""
    return sandbox.agent(TALK + before + SHELL_AGENT, name="../agent.py").resolve()


def record_commands(sandbox, server, *commands, before="", env=None, **options):
    """Record a run in which the model asks for these commands, and return the run's id."""
    server.script(*map(bash, commands), "Done.")
    agent = write_shell_agent(sandbox, before)
    done = sandbox.execute(sandbox.python, agent, env=RECORD | (env or {}), **options)
    assert done.stdout.endswith("Done.\n"), done.stderr
    return sandbox.lines()[-1]["meta"]["runId"]


def counts(sandbox):
    """Return how many calls the last replay had answered, sent and refused."""
    numbers = sandbox.lines()[-1]["meta"]["replay"]
    return numbers["answered"], numbers["live"], numbers["refused"]


def apply_state(state, copy, original):
    """Make a complete, fresh copy of the folder `original` stand as a state has it."""
    change = StateChange(state, copy, original)
    change.set_repository()
    change.set_files()


def require_mount_namespace():
    command = "unshare --map-current-user --keep-caps --mount true"
    if sys.platform != "linux" or subprocess.run(command, shell=True, stderr=-3).returncode:
        pytest.skip("this system allows no mount namespace")


@pytest.fixture(params=[True, False], ids=["mounted", "moved"])
def may_mount(request, sandbox):
    """Run a test with a mount namespace, and again without."""
    if request.param:
        require_mount_namespace()
    sandbox.env["SFA_REPLAY_NAMESPACE"] = int(request.param)
    return request.param
