"""A coding agent whose shell is cmd.exe: its files, a scratch replay, the proxy and workers.

Wine's set-up has no git, so the work folder is a plain one.
"""

import json
import os
import subprocess

import pytest

from tests.support.llm_server import Reply
from tests.support.projects import snapshot
from tests.support.replays import TALK
from tests.support.sandbox import IS_WINDOWS, wait_until
from tests.support.scratches import RECORD, SHELL_AGENT, bash, counts, record_commands

pytestmark = pytest.mark.skipif(not IS_WINDOWS, reason="`make test-windows` runs these")


@pytest.fixture
def folder(sandbox, server):
    """A work folder with a space in its path, where the sandbox runs its commands."""
    sandbox.work = sandbox.root / "My Work" / "shop"
    (sandbox.work / "old").mkdir(parents=True)
    (sandbox.work / "price.py").write_bytes(b"PRICE = 10\r\n")
    (sandbox.work / "old" / "notes.txt").write_bytes(b"stale\n\x1a\n")
    (sandbox.root / "temp").mkdir()
    sandbox.env.update(SFA_LOGGING_RECORDFILES="1", TEMP=sandbox.root / "temp", TMP=None)
    return sandbox.work


def edits(folder):
    return [
        "cd && type price.py",
        f'echo TAX>> "{folder}\\price.py"',
        "mkdir docs\\api && echo Use it> docs\\api\\usage.md",
        "rmdir /s /q old",
        f'cd /d "{folder}\\docs" && cd && echo Second>> api\\usage.md',
    ]


def test_files_are_listed_and_restored(sandbox, server, folder):
    at_start = snapshot(folder)
    record_commands(sandbox, server, *edits(folder))
    at_end = snapshot(folder)

    changes = json.loads(sandbox.cli("files", "last", "--json").stdout)["changes"]
    assert [(change["call"], change["change"], change["path"]) for change in changes] == [
        (2, "modified", "price.py"),
        (3, "added", "docs/api/usage.md"),
        (4, "deleted", "old/notes.txt"),
        (5, "modified", "docs/api/usage.md"),
    ]
    assert "+Second" in sandbox.cli("files", "last", "docs\\api\\usage.md").stdout

    sandbox.cli("restore", "last", "--at", 0, "--to", sandbox.root / "start")
    assert snapshot(sandbox.root / "start") == at_start
    sandbox.cli("restore", "last", "--at", 0)
    assert snapshot(folder) == at_start
    sandbox.cli("restore", "last")
    assert snapshot(folder) == at_end

    bisected = sandbox.cli("bisect", "last", "--json", "--", "cmd", "/c", "type old\\notes.txt")
    assert json.loads(bisected.stdout)["call"] == 4, bisected.stderr

    assert sandbox.cli("prune", "--older-than", "0s").returncode == 0
    assert list(sandbox.log.parent.glob("runs/files/objects/*")) == []


def test_restore_changes_nothing_while_an_editor_has_a_file_open(sandbox, server, folder):
    record_commands(sandbox, server, *edits(folder))
    at_end = snapshot(folder)

    with (folder / "price.py").open():
        result = sandbox.cli("restore", "last", "--at", 0)

    assert (result.returncode, snapshot(folder)) == (1, at_end)
    assert "price.py" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("spell", [str, str.lower, str.upper], ids=["exact", "lower", "upper"])
def test_replay_leaves_the_real_folder_alone(sandbox, server, folder, spell):
    """A terminal may spell its folder in another case, as VS Code does with the drive's letter."""
    record_commands(sandbox, server, *edits(spell(str(folder))), cwd=spell(str(folder)))
    (folder / "today.txt").write_text("New work")
    before = snapshot(folder)

    result = sandbox.cli("replay", "last")

    assert (result.returncode, result.stdout) == (0, "Done.\n"), result.stderr
    assert (counts(sandbox), len(server.requests)) == ((6, 0, 0), 6)
    assert snapshot(folder) == before
    assert os.listdir(sandbox.root / "temp") == []


def test_python_cannot_write_to_the_real_folder_in_a_replay(sandbox, server, folder):
    path = str(folder / "price.py").lower()
    record_commands(sandbox, server, before=f"open({path!r}, 'a').write('#')\n")
    before = snapshot(folder)

    result = sandbox.cli("replay", "last")

    assert (result.returncode, snapshot(folder)) == (1, before)
    assert "PermissionError: SFA_REPLAY" in result.stderr


def test_killed_run_is_resumed_and_brought_home(sandbox, server, folder):
    server.script(*map(bash, edits(folder)[:3]), Reply("Never", after=0))
    script = sandbox.agent(TALK + SHELL_AGENT, name="../agent.py")
    agent = sandbox.start(sandbox.python, script, env=RECORD)
    wait_until(lambda: len(server.requests) == 4)
    agent.kill()
    agent.wait()
    server.script(bash("echo More>> price.py"), "Done.")

    resumed = sandbox.cli("replay", "last", "--live")
    assert (resumed.returncode, counts(sandbox)) == (0, (3, 2, 0)), resumed.stderr
    assert b"More" not in (folder / "price.py").read_bytes()

    restored = sandbox.cli("restore", "last")
    assert restored.returncode == 0, restored.stderr
    assert (folder / "price.py").read_text().split() == ["PRICE", "=", "10", "TAX", "More"]


def test_a_batch_file_is_recorded_and_replayed_behind_the_proxy(sandbox, server, folder):
    """Without `site`, Python stands for a program in any other language."""
    sandbox.write("agent.py", TALK + SHELL_AGENT)
    sandbox.write("agent.cmd", f'@"{sandbox.python}" -I -S "%~dp0agent.py" %*\n')
    server.script(*map(bash, edits(folder)), "Done.")

    recorded = sandbox.cli("run", "--proxy", "--", "agent")
    assert (recorded.stdout, recorded.stderr) == ("Done.\n", "")
    assert sandbox.line()["meta"]["inputTokens"] == 600
    before = snapshot(folder)

    replayed = sandbox.cli("replay", "last")
    assert (replayed.returncode, replayed.stdout) == (0, "Done.\n"), replayed.stderr
    assert (counts(sandbox), len(server.requests), snapshot(folder)) == ((6, 0, 0), 6, before)


WORKERS = """
import concurrent.futures, subprocess, sys, sfa_logging
def try_asking(text):
    try:
        return ask(text)
    except SystemExit:
        return "refused"
if __name__ == "__main__":
    sfa_logging.configure(record=True)
    with concurrent.futures.ProcessPoolExecutor(2) as pool:
        print(sorted(pool.map(try_asking, "abc")), flush=True)
    subprocess.run([sys.executable, "-c", "import agent; print(agent.try_asking('d'))"])
"""


def test_workers_are_recorded_replayed_and_budgeted(sandbox, server, folder):
    recorded = sandbox.run(TALK + WORKERS, set_up="")
    assert recorded.stdout == "['Reply 1', 'Reply 2', 'Reply 3']\nReply 4\n"
    assert sandbox.line()["meta"]["workerUsage"]["inputTokens"] == 400

    replayed = sandbox.cli("replay", "last", stdin=subprocess.DEVNULL)
    assert (replayed.stdout, counts(sandbox)) == (recorded.stdout, (4, 0, 0)), replayed.stderr

    budgeted = sandbox.cli("python", "--max-calls", 2, "agent.py")
    assert budgeted.stdout == "['Reply 5', 'Reply 6', 'refused']\nrefused\n"
