"""The launchers record piped input and give it again, and keep what the program prints."""

import shlex
import subprocess
import sys

import pytest

from tests.support.replays import TALK

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux can peek at a pipe")
READ_ALL = """
import hashlib, sys
from talking import ask
data = sys.stdin.buffer.read()
print(ask(hashlib.md5(data).digest().hex(" ")), len(data))
"""
LINE_BY_LINE = """
import os, signal, sys
from talking import ask
for line in sys.stdin:
    print(ask(line), flush=True)
    if line.strip() == os.environ.get("KILL_AT"):
        os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture(params=["python", pytest.param("run", marks=linux_only)])
def launcher(request, sandbox, server):
    sandbox.env["SFA_LOGGING_RECORD"] = 1
    sandbox.write("talking.py", TALK)
    words = [sandbox.python, "-m", "sfa_logging"]
    if request.param == "python":
        return [*words, "python"]
    return [*words, "run", "--proxy", "--", sandbox.python]


def shell(sandbox, launcher, line):
    return sandbox.execute("sh", "-c", line.replace("LAUNCH", shlex.join(launcher)))


@pytest.mark.posix
@pytest.mark.parametrize(
    "line", ["echo task | LAUNCH a.py", "cat data | LAUNCH a.py", "LAUNCH a.py < data"]
)
def test_the_input_is_given_again_and_the_output_is_kept(sandbox, server, launcher, line):
    (sandbox.work / "data").write_bytes(b"\xef\xbb\xbfZ\xc3\xbcrich\r\n\xff\0" * 20_000)
    sandbox.write("a.py", READ_ALL)
    first = shell(sandbox, launcher, line)
    assert first.stdout in ("Reply 1 5\n", "Reply 1 280000\n"), first.stderr
    assert first.stdout.strip() in sandbox.cli("show", "last").stdout

    again = sandbox.cli("replay", "last", input="another task")
    assert (again.returncode, again.stdout, len(server.requests)) == (0, first.stdout, 1)


@pytest.mark.posix
@pytest.mark.parametrize("source", ["cat list | LOOP", "seq 100000 | LOOP", "LOOP < list"])
@pytest.mark.warns("no request came to the proxy")
def test_input_that_the_program_does_not_read_is_left_to_the_shell(sandbox, launcher, source):
    sandbox.write("list", "1\n2\n3\n4\n")
    sandbox.write("a.py", "print('ran')")
    loop = "for _ in a b; do read f; echo $f; LAUNCH a.py; done; read f; echo $f"
    result = shell(sandbox, launcher, source.replace("LOOP", f"({loop})"))
    assert result.stdout.split() == ["1", "ran", "2", "ran", "3"], result.stderr
    assert b"run.stdin" not in sandbox.stored_bytes()


@linux_only
@pytest.mark.parametrize("source", ["seq 5", "seq 100000"])
@pytest.mark.warns("no request came to the proxy")
def test_only_what_was_read_is_used_up(sandbox, launcher, source):
    sandbox.write("a.py", "import os; os.read(0, 4)")
    result = shell(sandbox, launcher, f"{source} | (LAUNCH a.py; read f; echo $f)")
    assert result.stdout == "3\n"


@pytest.mark.posix
def test_a_killed_run_is_resumed_with_its_input(sandbox, server, launcher):
    sandbox.write("a.py", LINE_BY_LINE)
    process = sandbox.start(*launcher, "a.py", env={"KILL_AT": "two"})
    for word in ("one", "two"):
        print(word, file=process.stdin, flush=True)
        assert process.stdout.readline().startswith("Reply")
    process.wait()

    partly = sandbox.cli("replay", "last", "--live")
    assert (partly.stdout, "add --own-stdin" in partly.stderr) == ("Reply 1\nReply 2\n", True)
    whole = sandbox.cli("replay", "last", "--live", "--own-stdin", input="one\ntwo\nthree\n")
    assert (whole.stdout.splitlines()[-1], len(server.requests)) == ("Reply 3", 3)


def test_the_input_is_masked_and_bounded_and_follows_the_settings(sandbox, server, launcher):
    sandbox.write("a.py", READ_ALL)
    sandbox.env["DB_PASSWORD"] = "hunter2-hunter2"
    sandbox.execute(*launcher, "a.py", input="Log in with hunter2-hunter2")
    assert b"Log in with ***" in sandbox.stored_bytes()
    assert b"hunter2" not in sandbox.stored_bytes()
    assert "masked value in its standard input" in sandbox.cli("replay", "last").stderr

    variables = {"SFA_LOGGING_RECORDCONTENT": 0}
    sandbox.execute(*launcher, "a.py", input="Private task", env=variables)
    assert b"Private" not in sandbox.stored_bytes()
    assert b"Reply 2" not in sandbox.stored_bytes()

    large = "Lots\n" * 2_000_000
    variables = {"SFA_LOGGING_CAPTUREOUTPUT": 0}
    first = sandbox.execute(*launcher, "a.py", input=large, env=variables)
    assert first.stdout == "Reply 3 10000000\n"
    assert b"Lots" not in sandbox.stored_bytes()
    assert b" 10000000" not in sandbox.stored_bytes()
    again = sandbox.cli("replay", "last", input=large)
    assert (again.stdout, "too large to record" in again.stderr) == (first.stdout, True)


def test_with_no_recorded_input_a_replay_passes_its_own_on(sandbox, server, launcher):
    sandbox.write("a.py", "import sys, talking\nprint(talking.ask('Hi'), sys.stdin.read())")
    sandbox.execute(*launcher, "a.py", stdin=subprocess.DEVNULL)
    assert sandbox.cli("replay", "last", input="mine").stdout == "Reply 1 mine\n"
