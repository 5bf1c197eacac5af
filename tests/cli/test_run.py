import json
import os
import signal
import sys

import pytest

from tests.support.programs import require
from tests.support.sandbox import shell_status, wait_until
from tests.support.terminals import Terminal

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell and signals")

COUNTER = """
    import signal, sys, time
    seen = []
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGQUIT"):
        signal.signal(getattr(signal, name), lambda number, frame: seen.append(number))
    print("ready", sys.stdin.isatty(), sys.stdout.isatty(), flush=True)
    while not seen:
        time.sleep(0.01)
    time.sleep(0.3)  # for a second copy of the signal to arrive
    print("got", seen)
    sys.exit(5)
"""


def logged(sandbox, *command):
    flags = getattr(sandbox, "run_flags", ())
    return [sandbox.python, "-m", "sfa_logging", "run", *flags, "--", *command]


@pytest.fixture(
    params=["plain", pytest.param("proxy", marks=pytest.mark.warns("no request came to the proxy"))]
)
def _also_with_the_proxy(request, sandbox, server):
    sandbox.run_flags = ("--proxy-var", "OPENAI_BASE_URL") if request.param == "proxy" else ()


also_with_the_proxy = pytest.mark.usefixtures("_also_with_the_proxy")


def test_streams_arguments_and_status_pass_through(sandbox):
    script = 'cat; echo "$@" >&2; exit 7'
    arguments = ["list", "--json", "--", "--token", "hunter2-hunter2"]
    result = sandbox.cli("run", "--", "sh", "-c", script, "sh", *arguments, input="é\n")
    assert (result.stdout, result.stderr) == ("é\n", " ".join(arguments) + "\n")
    line = sandbox.line()
    assert (result.returncode, line["exitCode"], line["agent"]) == (7, 7, "sh")
    assert line["inputSummary"] == f"-c {script} sh list --json -- --token ***"


def test_the_agent_can_be_named_and_the_dashes_left_out(sandbox):
    assert sandbox.cli("run", "--agent", "list", "echo", "--agent").stdout == "--agent\n"
    assert (sandbox.line()["agent"], sandbox.line()["inputSummary"]) == ("list", "echo --agent")


def test_other_open_files_reach_the_program(sandbox):
    reader, writer = os.pipe()
    code = f"import os; os.write({writer}, b'hi')"
    sandbox.cli("run", sandbox.python, "-c", code, pass_fds=[writer])
    os.close(writer)
    with open(reader, "rb") as pipe:
        assert pipe.read() == b"hi"


@pytest.mark.parametrize("name", ["KILL", "SEGV", "TERM", "INT", "PIPE"])
def test_death_by_a_signal_is_logged_and_is_what_the_parent_sees(sandbox, name):
    result = sandbox.cli("run", "--", "sh", "-c", f"ulimit -c 0; kill -{name} $$")
    assert (result.returncode, result.stderr) == (-getattr(signal, f"SIG{name}"), "")
    assert sandbox.line()["exitCode"] == shell_status(result.returncode)
    assert sandbox.line()["outputSummary"] == f"terminated by SIG{name}"


@pytest.mark.parametrize(("program", "status"), [("no-such-program", 127), ("./text", 126)])
def test_a_program_that_cannot_start_is_a_failed_run(sandbox, program, status):
    sandbox.write("text", "")
    result = sandbox.cli("run", "--", program)
    assert result.returncode == sandbox.line()["exitCode"] == status
    assert result.stderr == f"sfa-log: {sandbox.line()['outputSummary']}\n"


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1"])
def test_a_signal_sent_to_the_command_reaches_the_program_once(sandbox, name):
    command = logged(sandbox, sandbox.python, sandbox.write("count.py", COUNTER))
    process = sandbox.start(*command, start_new_session=True)
    process.stdout.readline()
    process.send_signal(number := getattr(signal, name))
    assert process.communicate() == (f"got [{number:d}]\n", "")
    assert process.returncode == sandbox.line()["exitCode"] == 5


@pytest.mark.parametrize(("key", "name"), [("\x03", "SIGINT"), ("\x1c", "SIGQUIT")])
def test_the_program_has_the_terminal_and_gets_a_key_once(sandbox, key, name):
    terminal = Terminal(sandbox, *logged(sandbox, sandbox.python, sandbox.write("c.py", COUNTER)))
    terminal.expect("ready True True")
    terminal.type(key)
    assert terminal.finish().endswith(f"got [{getattr(signal, name):d}]\n")
    assert sandbox.line()["exitCode"] == 5


@also_with_the_proxy
def test_a_shell_can_suspend_and_resume_it(sandbox):
    sandbox.write("ask.sh", 'echo ready; read answer; echo "heard $answer"; exit 4')
    terminal = Terminal(sandbox, require("bash"), "--norc", "-i")
    terminal.type(" ".join(logged(sandbox, "sh", "ask.sh")) + "\n")
    terminal.expect("ready")
    terminal.type("\x1a")
    terminal.expect("Stopped")
    terminal.type("fg; exit $?\nyes\n")
    assert "heard yes" in terminal.finish()
    assert terminal.process.returncode == sandbox.line()["exitCode"] == 4


@also_with_the_proxy
def test_the_program_inherits_the_same_ignored_and_blocked_signals(sandbox):
    code = """
        import signal
        print([signal.getsignal(n) == signal.SIG_IGN for n in signal.valid_signals()])
        print(signal.pthread_sigmask(signal.SIG_BLOCK, []))
    """

    def like_nohup():
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGCHLD):
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])

    command = [sandbox.python, sandbox.write("signals.py", code)]
    alone = sandbox.execute(*command, preexec_fn=like_nohup)
    assert "SIGUSR2" in alone.stdout
    assert sandbox.execute(*logged(sandbox, *command), preexec_fn=like_nohup).stdout == alone.stdout
    assert sandbox.line()["exitCode"] == 0


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can arrange it")
@also_with_the_proxy
def test_killing_the_command_kills_the_program(sandbox):
    process = sandbox.start(*logged(sandbox, "sh", "-c", "echo ready; exec sleep 100"))
    process.stdout.readline()
    process.kill()
    assert process.communicate(timeout=60) == ("", "")  # It held the pipes open while it lived.


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps the first environment")
@pytest.mark.parametrize("value", [None, "C"])
def test_the_c_locale_stays_the_c_locale(sandbox, value):
    locale = {"LANG": None, "LC_ALL": None, "LC_CTYPE": value}
    result = sandbox.cli("run", "sh", "-c", 'echo "${LC_CTYPE-None}"', env=locale)
    assert result.stdout == f"{value}\n"


def test_subagents_link_up_in_the_log_that_file_names(sandbox):
    child = sandbox.agent("", name="child.py")
    options = ["--file", "other.jsonl", "run", "--agent", "job"]
    sandbox.cli(*options, "--", "sh", "-c", f"cd /; {sandbox.python} {child}")
    tree = json.loads(sandbox.cli("tree", "--file", "other.jsonl", "--json").stdout)
    assert [(run["agent"], run["parent"]) for run in tree["runs"]] == [("job", None), ("child", 0)]
    assert not sandbox.log.exists()


def test_a_recorded_program_has_a_journal_that_ends(sandbox):
    process = sandbox.start(*logged(sandbox, "sleep", "100"), env={"SFA_LOGGING_RECORD": 1})
    wait_until(sandbox.journals)
    process.terminate()
    assert process.wait() == -signal.SIGTERM
    assert sandbox.line()["meta"]["runId"] == sandbox.journals()[0].stem
    assert sandbox.cli("--unfinished", "--json").stdout == ""


@pytest.mark.warns("cannot write")
def test_no_log_among_the_arguments_or_an_unwritable_log_leave_the_program_alone(sandbox):
    assert sandbox.cli("run", "--", "echo", "--no-log").stdout == "--no-log\n"
    assert not sandbox.log.exists()
    result = sandbox.cli("run", "--file", ".", "--", "sh", "-c", "exit 3")
    assert (result.returncode, result.stderr.count("[sfa] warning")) == (3, 1)


def test_script_without_a_first_line_for_its_interpreter(sandbox):
    sandbox.write("plain.sh", "echo $1; exit 3").chmod(0o755)

    result = sandbox.cli("run", "--", "./plain.sh", "hello")

    assert (result.stdout, result.returncode, sandbox.line()["exitCode"]) == ("hello\n", 3, 3)


def test_a_program_that_has_the_terminal_can_suspend_itself(sandbox):
    bash = require("bash")
    terminal = Terminal(sandbox, bash, "--norc", "-i")
    terminal.type(" ".join(logged(sandbox, bash, "--norc", "-i")) + "\nsuspend\n")
    terminal.expect("Stopped")
    terminal.type("fg; exit $?\nexit 4\n")
    terminal.finish()
    assert terminal.process.returncode == sandbox.line()["exitCode"] == 4


# What the specification asks of every SDK: refuse a loop, and a call beyond the greatest depth.
SFA_AGENT = """
    import datetime, json, os, sys
    callers = [name for name in os.environ.get("SFA_CALL_CHAIN", "").split(",") if name]
    depth = int(os.environ.get("SFA_DEPTH", 0))
    if "reviewer" in callers or depth >= int(os.environ["SFA_MAX_DEPTH"]):
        sys.exit("refused")
    line = {
        "timestamp": datetime.datetime.now(datetime.timezone.utc).isoformat(), "agent": "reviewer",
        "version": "1.0", "exitCode": 0, "durationMs": 1, "depth": depth,
        "callChain": [*callers, "reviewer"], "sessionId": os.environ["SFA_SESSION_ID"],
    }
    os.makedirs(os.path.dirname(os.environ["SFA_LOG_FILE"]), exist_ok=True)
    print(json.dumps(line), file=open(os.environ["SFA_LOG_FILE"], "a"))
"""


def test_an_agent_of_another_sdk_runs_as_it_does_alone(sandbox):
    command = [sandbox.python, sandbox.write("reviewer.py", SFA_AGENT)]

    result = sandbox.cli("run", "--agent", "reviewer", *command, env={"SFA_MAX_DEPTH": 1})

    assert (result.returncode, result.stderr) == (0, "")
    runs = json.loads(sandbox.cli("tree", "--json").stdout)["runs"]
    assert [(run["level"], run["agent"], run["record"]["version"]) for run in runs] == [
        (0, "reviewer", "unknown"),
        (1, "reviewer", "1.0"),
    ]


def test_a_python_agent_in_between_hides_the_wrapper_too(sandbox):
    sandbox.write("reviewer.py", SFA_AGENT)
    between = sandbox.agent(
        "import subprocess, sys; exit(subprocess.call([sys.executable, 'reviewer.py']))"
    )

    result = sandbox.cli(
        "run", "--agent", "reviewer", sandbox.python, between, env={"SFA_MAX_DEPTH": 2}
    )

    line = sandbox.lines()[1]
    assert (result.returncode, line["depth"], line["callChain"]) == (0, 1, ["reviewer", "agent"])


@pytest.mark.warns("no request came to the proxy")
def test_behind_the_proxy_the_program_has_the_terminal_and_gets_a_key_once(sandbox, server):
    sandbox.run_flags = "--proxy-var", "OPENAI_BASE_URL"
    terminal = Terminal(sandbox, *logged(sandbox, sandbox.python, sandbox.write("a.py", COUNTER)))
    terminal.expect("ready True True")
    terminal.type("\x03")
    assert f"got [{signal.SIGINT:d}]\n" in terminal.finish()
    assert sandbox.line()["exitCode"] == 5
