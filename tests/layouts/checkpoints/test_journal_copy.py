"""A checkpoint's folder alone is enough to show and replay its run."""

import json
import shutil
import sys

import pytest

from tests.support.sandbox import wait_until

OFF = {"SFA_LOGGING_CHECKPOINTDIR": None}
ASK = """
    import httpx, os, subprocess, sys
    body = {"model": "gpt-4o", "messages": [{"role": "user", "content": __file__[-8:]}]}
    reply = httpx.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body).json()
    print(reply["choices"][0]["message"]["content"], flush=True)
"""
WITH_A_CHILD = ASK + '    subprocess.run([sys.executable, "child.py"], env=run.child_env())\n'


def sent_away(sandbox, checkpoint):
    """Move the folder elsewhere, and delete all else that the run has left."""
    shutil.move(checkpoint.path, sandbox.root / "received")
    for folder in (sandbox.log.parent, checkpoint.path.parent):
        shutil.rmtree(folder)
    return sandbox.root / "received"


def shown(sandbox, folder):
    return json.loads(sandbox.cli("show", folder, "--json").stdout)


def test_the_folder_is_shown_and_replayed_with_its_subagent(sandbox, checkpoints, server):
    sandbox.env.update(server.env)
    server.script("for the parent", "for the child")
    sandbox.agent(ASK, "child.py")
    first = sandbox.run(WITH_A_CHILD)
    parent = checkpoints.all()[0]
    assert (parent.path / "journal.jsonl").read_bytes() == sandbox.journals()[0].read_bytes()
    folder = sent_away(sandbox, parent)
    facts = shown(sandbox, folder)
    assert [row["name"] for row in facts["outline"]] == ["agent", "gpt-4o", "child", "gpt-4o"]
    assert facts["printed"] == first.stdout == "for the parent\nfor the child\n"
    assert sandbox.run(WITH_A_CHILD, env={"SFA_REPLAY": folder}).stdout == first.stdout
    assert len(server.requests) == 2


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_render_gives_a_killed_run_its_journal(sandbox, checkpoints):
    sandbox.run(
        "import os\nprint('so far', flush=True)\nwith run.tool('x'): os.kill(os.getpid(), 9)"
    )
    wait_until(lambda: checkpoints.only().printed)
    assert sandbox.cli("render", "last").returncode == 0
    facts = shown(sandbox, sent_away(sandbox, checkpoints.only()))
    assert (facts["status"], facts["printed"]) == ("killed", "so far\n")
    assert [span["name"] for span in facts["inProgress"]] == ["x"]


def test_a_run_checkpoint_ends_where_it_was_finalized(sandbox, checkpoints):
    code = """
        import sfa_logging
        with sfa_logging.RunCheckpoint('../checkpoints') as kept, kept.tee_process_output():
            print("inside")
            raise KeyError("boom")
    """
    sandbox.run(code, set_up="", env=OFF)
    facts = shown(sandbox, sent_away(sandbox, checkpoints.only()))
    assert (facts["status"], facts["error"]) == ("failed", "KeyError: 'boom'")
    assert facts["printed"] == "inside\n"


def test_an_invocation_has_its_subagent_and_prune_takes_it_all(sandbox, checkpoints):
    sandbox.agent("", "child.py")
    sandbox.run("""
        import subprocess, sys
        with sfa_logging.invocation(agent="call") as call:
            subprocess.run([sys.executable, "child.py"], env=call.child_env())
    """)
    copies = [len(list(each.path.glob("subagents/*"))) for each in checkpoints.all()]
    assert copies == [2, 1, 0]
    sandbox.run("", env={**OFF, "SFA_LOGGING_RECORD": 1})
    assert sandbox.cli("prune", "--older-than", "0s").returncode == 0
    assert checkpoints.all() == []
