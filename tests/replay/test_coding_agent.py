"""Seven jobs on a coding agent's run of 30 turns, as an ordinary user, with and without a mount."""

import json
import re
import shlex

import pytest

from tests.support.llm_server import Reply
from tests.support.sandbox import wait_until
from tests.support.scratches import bash, counts
from tests.support.workshop import SETTINGS, TASK, TOOLS, opened_workshop, thirty_turns

pytestmark = pytest.mark.posix
WHOLE_CHANGES = "first\nsecond\nthird\n" + "".join(f"step {number}\n" for number in range(20, 27))


@pytest.fixture(params=["mounted", "moved"])
def shop(request, server, printed):
    with opened_workshop(server, printed) as workshop:
        workshop.is_mounted = request.param == "mounted"
        if not workshop.is_mounted:
            workshop.sandbox.env["SFA_REPLAY_NAMESPACE"] = 0
        elif not workshop.can_mount():
            pytest.skip("this system allows no mount namespace")
        yield workshop
        assert list((workshop.root / "tmp").glob("sfa-*")) == []


def replayed_whole(shop, *arguments, **options):
    """Replay offline, and check that every call was answered and nothing real has changed."""
    before = shop.state()
    result = shop.cli(*arguments, **options)
    assert (result.returncode, counts(shop.sandbox)) == (0, (30, 0, 0)), result.stderr
    assert shop.state() == before
    assert (len(shop.server.requests), shop.payments.read_text()) == (30, "5\n")
    return result


def bring_home(shop, result):
    (command,) = re.findall(r"sfa-log (restore \S+)$", result.stderr)
    restored = shop.cli(*shlex.split(command))
    assert restored.returncode == 0, restored.stderr
    return restored.stdout


def test_it_is_replayed_at_once_and_again_after_more_work(shop):
    run_id = shop.record()

    first = replayed_whole(shop, "replay", "last")
    said = f"sfa-log: replaying in a scratch copy of {shop.folder} as the run found it\n"
    assert (first.stdout, first.stderr.startswith(said)) == ("All done.\n", True)
    cwd = json.loads(shop.sandbox.journals()[-1].read_text().partition("\n")[0])["process"]["cwd"]
    assert (cwd == str(shop.folder), cwd.endswith("/My Work/calc")) == (shop.is_mounted, True)

    shop.write("src/calc/__init__.py", "# rewritten by hand\n")
    shop.write("old/new-idea.txt", "in a folder that the run deletes\n")
    shop.sh("git add --all && git commit -qm Later && git checkout -qb other && echo x >> CHANGES")
    replayed_whole(shop, "replay", run_id)


def test_a_fix_to_the_agents_own_code_is_what_runs(shop):
    shop.record()
    fixed = TOOLS.replace("    return text", "    from . import loud\n    return loud.shout(text)")
    shop.write("harness/tools.py", fixed)
    shop.write("harness/loud.py", "def shout(text):\n    return text.upper()\n")

    result = replayed_whole(shop, "replay", "last")

    assert result.stdout == "ALL DONE.\n"
    assert "with today's harness/loud.py, harness/tools.py\n" in result.stderr


def test_the_call_that_changed_a_file_is_shown_also_for_a_replay(shop):
    run_id = shop.record()
    replayed_whole(shop, "replay", "last")
    path = "src/calc/__init__.py"

    for reference in (run_id, shop.sandbox.lines()[-1]["meta"]["runId"]):
        changes = json.loads(shop.cli("files", reference, path, "--json").stdout)["changes"]
        assert [(one["call"], one["tool"]) for one in changes] == [(4, "write"), (12, "bash")]
        assert "+def mul(a, b):" in shop.cli("files", reference, path, "--patch").stdout


def test_the_folder_at_call_12_can_be_had_and_forked_from(shop):
    shop.record()
    at_12 = shop.home / "at-12"
    assert shop.cli("restore", "last", "--at", 12, "--to", at_12).returncode == 0
    assert (at_12 / "src/calc/__init__.py").read_text() == "def add(a, b):\n    return a + b\n"
    assert ((at_12 / "CHANGES").read_text(), (at_12 / "old").exists()) == ("first\n", False)

    before = shop.state()
    look = "cat CHANGES settings.py src/calc/__init__.py; git log --format=%s"
    shop.server.script(bash(look), bash("echo forked >> CHANGES"), "Forked.")
    forked = shop.cli("replay", "last", "--live-from", 12)
    assert (forked.stdout, counts(shop.sandbox), shop.state()) == ("Forked.\n", (11, 3, 0), before)
    seen = shop.server.requests[-2].body["messages"][-1]["content"]
    assert seen == f"first\n{SETTINGS}def add(a, b):\n    return a + b\nFix add\nStart\nstatus 0"

    bring_home(shop, forked)
    assert (shop.folder / "CHANGES").read_text() == "first\nforked\n"


@pytest.mark.parametrize("stop", ["kill", "budget"])
def test_a_stopped_run_is_resumed_and_brought_home(shop, stop):
    replies = thirty_turns(shop.folder)
    if stop == "kill":
        agent = shop.start_agent([*replies[:19], Reply(after=0)])
        wait_until(lambda: len(shop.server.requests) == 20)
        agent.kill()
        agent.wait()
        command = ["replay", "last", "--live"]
    else:
        agent = shop.start_agent(replies[:19], SFA_LOGGING_MAXCALLS=19)
        advice = re.search(r"sfa-log (replay .*) N", agent.communicate(timeout=300)[1])[1]
        command = [*advice.split(), 11]
    before = shop.state()
    paid = len(shop.server.requests)

    shop.server.script(*replies[19:])
    resumed = shop.cli(*command)
    assert (resumed.returncode, counts(shop.sandbox)) == (0, (19, 11, 0)), resumed.stderr
    assert (len(shop.server.requests) - paid, shop.state()) == (11, before)

    said = bring_home(shop, resumed)
    expected = {
        "CHANGES": WHOLE_CHANGES,
        "build/log": "made\nagain\n",
        "settings.py": SETTINGS,
        "docs/usage.md": "Use it.\n",
    }
    assert {name: (shop.folder / name).read_text() for name in expected} == expected
    assert "cannot bring home" not in resumed.stderr
    assert shop.payments.read_text() == "5\n"
    fetch, _, reset = said.splitlines()[-3:]
    shop.sh(fetch)
    shop.sh(reset)
    assert shop.sh("git log --format=%s") == "Finish\nAdd mul\nFix add\nStart\n"
    assert shop.sh("git show FETCH_HEAD~2:settings.py") == SETTINGS

    again = shop.cli("replay", "last")  # The resumed run is a whole record of its own.
    assert (again.returncode, counts(shop.sandbox)) == (0, (30, 0, 0)), again.stderr


def test_a_pack_replays_in_a_clone_of_another_name_with_no_key(shop):
    shop.record()
    clone = shop.home / "theirs"
    shop.sh(f"git clone --quiet --branch main . {shlex.quote(str(clone))}")
    shop.install(clone)
    assert shop.cli("pack", "last", "-o", clone / "run.pack.jsonl").returncode == 0
    shop.sandbox.log = shop.home / "their-logs" / "executions.jsonl"
    env = {"SFA_LOG_FILE": shop.sandbox.log, "OPENAI_API_KEY": None}
    before = shop.state(clone)

    launcher = "python", "--replay", "run.pack.jsonl", "agent.py", TASK
    result = replayed_whole(shop, *launcher, cwd=clone, env=env)

    assert (result.stdout, shop.state(clone)) == ("All done.\n", before)


TEST = f"""\
import subprocess, sys, pytest

@pytest.mark.sfa_replay("run.pack.jsonl", files=True)
def test_job(sfa_folder):
    assert "a - b" in (sfa_folder / "src/calc/__init__.py").read_text()
    subprocess.run([sys.executable, "agent.py", {TASK!r}], check=True)
"""


def test_it_is_kept_as_a_test_that_checks_the_resulting_files(shop):
    shop.record()
    shop.write("tests/test_agent.py", TEST)
    assert shop.cli("pack", "last", "-o", "tests/run.pack.jsonl").returncode == 0

    def run_pytest():
        before = shop.state()
        options = "-q", "-p", "sfa_logging._pytest_plugin", "-p", "no:cacheprovider"
        result = shop.run(shop.folder / ".venv/bin/python", "-m", "pytest", *options, "tests")
        assert (shop.state(), len(shop.server.requests)) == (before, 30)
        return result.stdout

    assert "1 passed" in run_pytest()
    shop.write(
        "harness/tools.py",
        TOOLS.replace("file.write(text)", "file.write(text.replace('Use', 'Abuse'))"),
    )
    assert "the resulting files differ from the recorded run's: docs/usage.md" in run_pytest()
