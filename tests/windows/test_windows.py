"""What only Windows does. The other tests that run there are listed in `selection.txt`."""

import os
import subprocess

import pytest

from sfa_logging import History
from tests.support.sandbox import INTERRUPTED, IS_WINDOWS

pytestmark = pytest.mark.skipif(not IS_WINDOWS, reason="`make test-windows` runs these")

RECORD = {"SFA_LOGGING_RECORD": "1"}
WAITING = "import sys\nwith run.tool('wait'):\n print('ready', flush=True)\n sys.stdin.read()"


def test_interrupted_run_is_cancelled(sandbox):
    result = sandbox.run("import signal; signal.raise_signal(signal.SIGINT)", env=RECORD)

    assert result.returncode == sandbox.line()["exitCode"] == INTERRUPTED
    assert History(sandbox.log).load("last").status == "cancelled"


def test_run_is_running_until_it_is_killed(sandbox):
    agent = sandbox.start(sandbox.python, sandbox.agent(WAITING), env=RECORD)
    agent.stdout.readline()
    alive = History(sandbox.log).load("last")
    assert sandbox.cli("prune", "--max-size", "1").returncode == 0

    agent.kill()
    agent.wait()

    dead = History(sandbox.log).load("last")
    assert (alive.status, alive.tool_calls[0].status) == ("running", "running")
    assert (dead.status, dead.tool_calls[0].status, sandbox.lines()) == ("killed", "unfinished", [])


@pytest.mark.warns("cannot rotate")
def test_log_that_another_program_has_open_is_rotated_later(sandbox):
    tiny = {"SFA_LOGGING_MAXSIZEMB": "0.000001"}
    sandbox.run("pass", "first")

    with sandbox.log.open():
        sandbox.run("pass", "second", env=tiny)
    sandbox.run("pass", "third", env=tiny)

    found = sorted(entry.input_summary for entry in History(sandbox.log).find())
    assert (found, sandbox.line()["inputSummary"]) == (["first", "second", "third"], "third")


@pytest.mark.parametrize("status", [0, 259, 0xC0000005, INTERRUPTED])
def test_run_passes_on_streams_and_the_whole_status(sandbox, status):
    code = (
        f"import ctypes; print(input(), flush=True); ctypes.windll.kernel32.ExitProcess({status})"
    )

    result = sandbox.cli("run", "--", sandbox.python, "-c", code, input="hello\n")

    assert (result.stdout, result.stderr, result.returncode) == ("hello\n", "", status)
    assert (sandbox.line()["agent"], sandbox.line()["exitCode"]) == ("python", status)


def test_run_finds_a_command_as_npm_installs_it(sandbox):
    sandbox.write("my tools/show.py", "import sys; print(sys.argv[1:]); sys.exit(4)")
    folder = sandbox.write("my tools/helper.cmd", f'@"{sandbox.python}" "%~dp0show.py" %*\n').parent
    words = ["-p", "this&that", "a>b", "two words", "", 'say "hi" & go', "C:\\a b\\"]

    path = os.pathsep.join([str(folder), os.environ["PATH"]])
    result = sandbox.cli("run", "--", "helper", *words, env={"PATH": path})

    assert (result.stdout, result.returncode) == (f"{words}\n", 4)
    assert (sandbox.line()["agent"], sandbox.line()["exitCode"]) == ("helper", 4)


def test_run_says_that_a_program_is_missing(sandbox):
    result = sandbox.cli("run", "--", "no-such-program")

    assert result.returncode == sandbox.line()["exitCode"] == 127
    assert "cannot run no-such-program" in result.stderr


def test_every_output_and_command_in_a_legacy_code_page(sandbox):
    """Until Python 3.15, that is the encoding of a pipe and the default for a file."""
    sandbox.env.update(
        PYTHONIOENCODING="cp1252",
        SFA_LOGGING_RESULTDIR=str(sandbox.root / "results"),
        SFA_LOGGING_SESSIONDIR=str(sandbox.root / "sessions"),
        SFA_LOGGING_CHECKPOINTDIR=str(sandbox.root / "checkpoints"),
    )
    code = "with run.tool('查找', '世界') as tool: tool.set_output('👩‍💻'); print('caf\\xe9')"
    agent = sandbox.run(code, "世界", encoding="cp1252")

    commands = ("list", "tree last", "stats", "show last", "du", "render last", "bundle last")
    for command in (*commands, "report last -o page.html"):
        result = sandbox.cli(*command.split(), encoding="latin-1")
        assert result.returncode == 0, (command, result.stderr)

    (printed,) = (sandbox.root / "checkpoints").rglob("agent.log")
    assert (agent.stdout, agent.stderr) == ("café\n", "")
    assert "café" in printed.read_text(encoding="utf-8")
    assert "世界" in sandbox.cli("list", "--json", encoding="utf-8").stdout


@pytest.mark.parametrize("stderr", [subprocess.PIPE, subprocess.STDOUT], ids=["apart", "together"])
def test_copied_output_goes_where_it_would_have_gone(sandbox, stderr):
    code = """
        import os, subprocess
        for n in range(500): os.write(1 + n % 2, b"%d\\n" % n)
        subprocess.run("echo child& echo error>&2", shell=True)
    """

    plain = sandbox.run(code, stderr=stderr)
    copied = sandbox.run(code, stderr=stderr, env={"SFA_LOGGING_CHECKPOINTDIR": "kept"})

    assert (copied.stdout, copied.stderr) == (plain.stdout, plain.stderr)
    assert {"499", "child", "error"} <= {*next(sandbox.work.rglob("agent.log")).read_text().split()}
