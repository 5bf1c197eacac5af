import sys
from contextlib import suppress

import pytest

from sfa_logging.testing import capture_runs
from tests.support.llm_calls import FREE, recording
from tests.support.replays import TALK, RefusedError, ask

TESTS = """
import os, subprocess, sys, pytest, talking

@pytest.fixture
def plan():
    return talking.ask("Plan")

@pytest.mark.sfa_replay
def test_tree(plan, tmp_path):
    assert os.environ["OPENAI_API_KEY"]
    child = subprocess.run([sys.executable, "child.py", tmp_path], stdout=-1, text=True)
    assert (plan, child.stdout) == ("Reply 1", "Reply 2\\n")

@pytest.mark.sfa_replay(volatile=["take \\\\d+"])
@pytest.mark.parametrize("word", ["a/b", "a:b"])
def test_careless(word):
    for text in os.environ.get("ASK", "one,take 1").split(","):
        try:
            talking.ask(word + text)
        except SystemExit:
            pass

def test_unmarked():
    assert "SFA_REPLAY" not in os.environ
"""


def test_a_marked_test_is_recorded_once_and_then_needs_no_model_or_key(sandbox, server):
    def run(*arguments, **env):
        plugin = "-p", "sfa_logging._pytest_plugin"  # Loading the others takes seconds.
        env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1, **env}
        command = sandbox.python, "-m", "pytest", "-q", "--strict-markers", *plugin, *arguments
        return sandbox.execute(*command, env=env).stdout

    sandbox.write("talking.py", TALK)
    sandbox.agent("import sys, talking\nprint(talking.ask(f'In {sys.argv[1]}'))", name="child.py")
    sandbox.write("test_agent.py", TESTS)
    sandbox.env["SFA_LOGGING_PRICES"] = None

    assert "--sfa-record=missing" in run()
    assert server.requests == []
    assert "4 passed" in run("--sfa-record=missing")
    packs = sorted(path.name for path in sandbox.work.glob("*.pack.jsonl"))
    assert (len(packs), packs[-1]) == (3, "test_agent.test_tree.pack.jsonl")

    assert "4 passed" in run("--sfa-record=missing", OPENAI_API_KEY=None, ASK="one,take 2")
    for asked, complaint in {"one,take 1,two": "was refused", "one": "unused answers"}.items():
        output = run("-k", "careless", ASK=asked)
        assert ("2 failed" in output, complaint in output) == (True, True)
    assert len(server.requests) == 6
    assert "2 passed" in run("-k", "careless", "--sfa-record=all", ASK="one")
    assert (len(server.requests), sandbox.lines()) == (8, [])


def test_the_plugin_costs_other_projects_two_small_modules(sandbox):
    code = """
        import sys
        def test_it():
            loaded = [name for name in sys.modules if name.startswith("sfa_logging")]
            assert sorted(loaded) == ["sfa_logging", "sfa_logging._pytest_plugin"]
            import sfa_logging._base.runtime as runtime
            assert "@pytest_ar" not in vars(runtime)
    """
    sandbox.write("test_other.py", code)
    assert "1 passed in" in sandbox.execute(sandbox.python, "-m", "pytest", "-q").stdout
    assert "1 failed in" in sandbox.cli("python", "-m", "pytest", "-q").stdout  # and no warning


@pytest.fixture
def pack(sandbox):
    with recording(sandbox, FREE):
        ask("Hi", "recorded")
    sandbox.cli("pack", "last", "-o", "a.pack.jsonl")
    return sandbox.work / "a.pack.jsonl"


def test_a_block_is_answered_from_a_pack_and_fails_if_it_departs_from_it(pack):
    with capture_runs(replay=pack) as runs:
        assert ask("Hi") == "recorded"
    assert runs.last.meta["replay"] == {"answered": 1, "recorded": 1, "live": 0, "refused": 0}

    with pytest.raises(AssertionError, match="unused answers"), capture_runs(replay=str(pack)):
        pass

    def careless():
        with suppress(RefusedError):
            ask("Hi"), ask("More")
        sys.exit(0)

    with pytest.raises(AssertionError, match="was refused"), capture_runs(replay=pack):
        careless()
