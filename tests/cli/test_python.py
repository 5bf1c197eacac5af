import json
import sysconfig
import zipapp
from pathlib import Path

import pytest

from tests.support.llm_calls import ASK
from tests.support.sandbox import SET_UP, read_jsonl, shell_status

SELF_PORTRAIT = """
    import sys
    def annotated(value: int): pass
    print(sys.argv, sys.orig_argv[1:], sys.path[0], annotated.__annotations__)
    print(__name__, globals().get("__file__"), __package__, __spec__ and __spec__.name)
    print(sys.modules["__main__"].annotated is annotated, type(__builtins__), type(__loader__))
"""
ENDINGS = {
    "exception": "def fail(): raise OSError('mine')\nfail()",
    "broken pipe": "raise BrokenPipeError('mine')",
    "syntax error": "def (",
    "exit status": "import sys; sys.exit(3)",
    "exit message": "raise SystemExit('bad input')",
    "interrupt": "raise KeyboardInterrupt",
    "own hook": (
        "import sys, traceback\n"
        "sys.excepthook = lambda *error: print(len(traceback.extract_tb(error[2])))\n1 / 0"
    ),
    "thread and atexit": (
        "import atexit, threading\nname = 'still here'\natexit.register(lambda: print(name))\n"
        "threading.Timer(0.05, lambda: print(name)).start()"
    ),
}


def assert_same_as_python(sandbox, *arguments):
    """Return the one line that the run under `sfa-log python` has left."""
    sandbox.log.unlink(missing_ok=True)
    ours = sandbox.cli("python", *arguments)
    line = sandbox.line()
    real = sandbox.execute(sandbox.python, *arguments)
    assert (ours.stdout, ours.stderr) == (real.stdout, real.stderr)
    assert ours.returncode == real.returncode
    assert line["exitCode"] == shell_status(real.returncode)
    return line


@pytest.mark.parametrize(
    ("target", "agent"),
    [
        (["tools/show.py"], "show"),
        (["-m", "tools.show"], "tools.show"),
        (["-m", "tools"], "tools"),
        (["tools"], "tools"),
        (["packed.pyz"], "packed"),
        (["-c", "import sys; print(sys.argv, sys.path[0], __name__)"], "python"),
    ],
)
def test_the_program_sees_what_it_would_under_python(sandbox, target, agent):
    for name in ("show", "__main__"):
        sandbox.write(f"tools/{name}.py", SELF_PORTRAIT)
    sandbox.write("tools/__init__.py", "import sys; print(sys.argv)")
    zipapp.create_archive(sandbox.work / "tools", sandbox.work / "packed.pyz")
    arguments = ["--json", "-m", "list", "--", "--file", "x"]
    line = assert_same_as_python(sandbox, *target, *arguments)
    assert (line["agent"], line["inputSummary"]) == (agent, " ".join(arguments))


@pytest.mark.parametrize("code", ENDINGS.values(), ids=ENDINGS)
def test_the_program_ends_as_it_would_under_python(sandbox, code):
    sandbox.write("agent.py", code)
    assert_same_as_python(sandbox, "agent.py")
    assert_same_as_python(sandbox, "-m", "agent")


def test_every_python_gives_the_same_view_traceback_and_status(every_python):
    for code in (SELF_PORTRAIT, ENDINGS["exception"], ENDINGS["exit status"]):
        assert_same_as_python(every_python, every_python.write("agent.py", code).name)


@pytest.mark.parametrize(("target", "status"), [(["gone.py"], 2), (["-m", "gone.too"], 1)])
def test_a_missing_program_fails_as_under_python(sandbox, target, status):
    result = sandbox.cli("python", *target)
    assert result.returncode == sandbox.line()["exitCode"] == status
    assert "gone" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("target", [["agent.py"], ["-m", "agent"]])
def test_spawned_workers_find_the_program_and_leave_no_line(sandbox, target):
    code = """
        import multiprocessing
        def square(number): return number * number
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.map(square, [2, 3]))
    """
    sandbox.write("agent.py", code)
    assert assert_same_as_python(sandbox, *target)["exitCode"] == 0


@pytest.mark.parametrize(
    "set_up",
    [SET_UP, "import sfa_logging; sfa_logging.configure(); run = sfa_logging.current_run()\n"],
)
def test_a_program_that_sets_the_handler_up_itself_leaves_one_line(sandbox, set_up):
    sandbox.agent("__version__ = '2.0'\nrun.set_output('mine')", set_up=set_up)
    line = assert_same_as_python(sandbox, "agent.py")
    assert (line["outputSummary"], line["version"], line["depth"]) == ("mine", "2.0", 0)


def test_a_handler_with_its_own_file_replaces_ours(sandbox, home):
    sandbox.write("agent.py", "import sfa_logging; sfa_logging.SFAExecutionHandler('own.jsonl')")
    sandbox.cli("python", "agent.py", env={"SFA_LOG_FILE": None})
    assert len(read_jsonl(sandbox.work / "own.jsonl")) == 1
    assert not list(home.rglob("*.jsonl"))


def test_the_programs_own_logging_is_untouched(sandbox):
    sandbox.write("agent.py", "import logging; logging.basicConfig(level=10); logging.info('hi')")
    assert assert_same_as_python(sandbox, "agent.py")["outputSummary"] == ""


def test_file_takes_in_subagents_too(sandbox):
    sandbox.agent("", name="child.py")
    sandbox.write(
        "agent.py", "import subprocess, sys; subprocess.run([sys.executable, 'child.py'])"
    )
    sandbox.cli("python", "--file", "other.jsonl", "--agent", "boss", "agent.py")
    chains = [line["callChain"] for line in read_jsonl(sandbox.work / "other.jsonl")]
    assert chains == [["boss", "child"], ["boss"]]
    assert not sandbox.log.exists()


def test_no_log(sandbox):
    sandbox.write("agent.py", "print('ran')")
    assert sandbox.cli("python", "--no-log", "agent.py").stdout == "ran\n"
    assert not sandbox.log.parent.exists()


def test_replay_is_given_the_whole_id_of_the_run(sandbox, server):
    sandbox.write("agent.py", ASK + "ask('Hi'); print(os.environ.get('SFA_REPLAY'))")
    sandbox.cli("python", "--run-id", "first-try", "agent.py", env={"SFA_LOGGING_RECORD": 1})
    assert sandbox.cli("python", "--replay", "last", "agent.py").stdout == "first-try\n"


def test_a_checkpoint_of_a_module_has_its_code(sandbox):
    sandbox.write("tools/__init__.py", "")
    sandbox.write("tools/agent.py", "marker = 'in the snapshot'")
    result = sandbox.cli("python", "--checkpoint-dir", sandbox.root / "saved", "-m", "tools.agent")
    assert (result.returncode, result.stderr) == (0, "")
    (log,) = (sandbox.root / "saved").glob("*/agent.log")
    assert "marker = 'in the snapshot'" in log.read_text("utf-8")


def test_the_recorded_traceback_has_only_the_programs_frames(sandbox):
    sandbox.write("agent.py", ENDINGS["exception"])
    result = sandbox.cli("python", "agent.py", env={"SFA_LOGGING_RECORD": 1})
    end = json.loads(sandbox.journals()[0].read_text().splitlines()[-1])
    assert end["error"]["traceback"] == result.stderr


@pytest.mark.posix
def test_neighbours_named_like_standard_modules_are_the_programs_alone(sandbox):
    for name in ("inspect", "platform", "random", "token", "uuid"):
        sandbox.write(f"{name}.py", "print('own', __name__)")
    script = sandbox.write("main.py", "import token")
    command = Path(sysconfig.get_path("scripts"), "sfa-log")

    result = sandbox.execute(command, "python", script, env={"SFA_LOGGING_RECORD": "1"})

    assert (result.stdout, result.stderr, len(sandbox.journals())) == ("own token\n", "", 1)


def test_agent_flag_beats_the_programs_own_name(sandbox):
    sandbox.cli("python", "--agent", "flag", sandbox.agent("run.set_agent('own', '2')"))

    assert (sandbox.line()["agent"], sandbox.line()["version"]) == ("flag", "2")
