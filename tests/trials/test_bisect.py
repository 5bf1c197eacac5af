import json
import py_compile
import signal
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sfa_logging._trials.bisection import Bisection, BisectOutcome, BisectPoint
from sfa_logging._trials.checks import CheckResult
from tests.support.llm_server import Reply
from tests.support.projects import snapshot, turn
from tests.support.sandbox import wait_until
from tests.support.scratches import RECORD, bash, write_shell_agent

pytestmark = pytest.mark.posix


def record_states(project, *states):
    """Record a run in which each call writes the next text into the file `state`."""
    project.write("state", states[0])
    with project.recorded() as recorded:
        for state in states[1:]:
            with turn(command=f"echo {state}"):
                project.write("state", state)
    return recorded.id


def bisect(project, *options):
    result = project.cli("bisect", "last", "--json", *options, "--", "sh", "state")
    return result.status, json.loads(result.out)


def test_it_names_the_call_whose_sed_broke_the_tests(project, sandbox, server, may_mount):
    project.write("calc.py", "def add(a, b):\n    return a + b\n")
    project.commit()
    replies = [bash(f"echo {number} >> notes" if number % 2 else "ls") for number in range(1, 30)]
    replies[16] = Reply(
        "Tidying up.", [("bash", {"command": "sed s/+/-/ calc.py >t; mv t calc.py"})]
    )
    server.script(*replies, "All done.")
    sandbox.execute(sandbox.python, write_shell_agent(sandbox), env=RECORD)
    project.write("calc.py", "today = 'unfinished work'\n")
    before = snapshot(project.path, with_git=True)
    test = "import calc; open('junk', 'w'); assert calc.add(2, 2) == 4, 'add is wrong'"

    result = sandbox.cli("bisect", "last", "--", sys.executable, "-S", "-c", test)

    assert result.returncode == 0, result.stderr
    for part in ("fail after call 17.", "Tidying up.", "bash {", "+    return a - b", "is wrong"):
        assert part in result.stdout
    assert "in 15 of 30 calls" in result.stderr
    assert result.stderr.count("\n  ") == 2 + 4
    assert snapshot(project.path, with_git=True) == before


def test_json(project):
    record_states(project, "exit 0", "exit 00", "exit 1", "exit 2")
    status, found = bisect(project)
    assert (status, found["call"], found["tool"], found["paths"]) == (0, 2, "bash", ["state"])


@pytest.mark.parametrize(
    ("states", "outcome", "sentence"),
    [
        (["exit 1", "exit 0", "exit 2"], "failed at the start", "already failed at the start"),
        (["exit 0", "exit 1", "exit 0"], "passes at the end", "still passes at the end"),
        (["exit 1"], "failed at the start", "already failed at the start"),
        (["exit 0", "exit 125", "exit 1"], "cannot tell", "after call 1  state\n  after call 2"),
        (["exit 0", "exit 125"], "cannot tell", "cannot tell at the end"),
    ],
)
def test_it_says_why_it_names_no_call(project, states, outcome, sentence):
    record_states(project, *states)
    status, found = bisect(project)
    assert (status, found["call"], found["outcome"]) == (1, None, outcome)
    assert sentence in project.cli("bisect", "last", "--", "sh", "state").out


def test_a_try_that_hangs_fails_and_leaves_no_process(project, sandbox):
    record_states(project, "exit 0", f"echo $$ > {sandbox.root}/pid; exec sleep 600")
    status, found = bisect(project, "--timeout", "3s")
    assert (status, found["call"], found["tries"][0]["timedOut"]) == (0, 1, True)
    assert sandbox.execute("sh", "-c", f"kill -0 $(cat {sandbox.root}/pid)").returncode


def test_the_command_keeps_its_own_dashes_and_the_current_folder(project, monkeypatch):
    record_states(project, "exit 0", "exit 1")
    monkeypatch.chdir("docs")
    script = 'test "$1 $2" = "-- --json" && . ../state'
    result = project.cli("bisect", "last", "--", "sh", "-c", script, "sh", "--", "--json")
    assert "fail after call 1." in result.out


def test_todays_bytecode_does_not_stand_in_for_a_past_file(project):
    source = project.write("calc.py", "assert 1")
    with project.recorded(), turn():
        project.write("calc.py", "assert 0")
    py_compile.compile(source, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    result = project.cli("bisect", "last", "--", sys.executable, "-S", "-c", "import calc")
    assert "fail after call 1." in result.out


def test_a_change_before_the_first_call(project):
    project.write("state", "exit 0")
    with project.recorded():
        project.write("state", "exit 1")
        with turn():
            project.write("other", "")
    assert bisect(project)[1]["call"] == 0


def test_a_pack_is_searched_in_the_current_clone(project, sandbox, monkeypatch):
    record_states(project, "exit 0", "exit 00", "exit 1")
    project.cli("pack", "last", "-o", sandbox.root / "run.pack.jsonl")
    project.git("clone", "--quiet", ".", sandbox.root / "clone")
    monkeypatch.chdir(sandbox.root / "clone")
    assert "after call 2." in project.cli("bisect", "../run.pack.jsonl", "--", "sh", "state").out


def test_errors_name_their_cause(project, may_mount, monkeypatch):
    monkeypatch.setenv("SFA_REPLAY_NAMESPACE", str(int(may_mount)))
    record_states(project, "exit 0", "exit 1")
    result = project.cli("bisect", "last", "--", "no-such-program")
    assert (result.status, "cannot run no-such-program" in result.err) == (2, True)

    with project.recorded(record_files=False), turn():
        pass
    result = project.cli("bisect", "last", "--", "true")
    assert (result.status, "recorded no files" in result.err) == (2, True)


def test_ctrl_c_leaves_no_process_or_folder(project, sandbox):
    pid_file = sandbox.root / "pid"
    record_states(project, "exit 0", f"echo $$ > {pid_file}; exec sleep 600")
    temporary = sandbox.root / "tmp"
    temporary.mkdir()
    command = ("-m", "sfa_logging", "bisect", "last", "--", "sh", "state")
    process = sandbox.start(sandbox.python, *command, env={"TMPDIR": temporary})
    pid = wait_until(lambda: pid_file.exists() and pid_file.read_text())

    process.send_signal(signal.SIGINT)

    assert (process.wait(60), list(temporary.iterdir())) == (130, [])
    assert sandbox.execute("sh", "-c", f"kill -0 {pid}").returncode


@given(st.integers(1, 40), st.integers(1, 40), st.sets(st.integers(0, 79), max_size=30))
def test_the_search_never_blames_a_wrong_call(passing, failing, untestable):
    points = [BisectPoint(number, []) for number in range(passing + failing)]

    def check(point):
        if point.call in untestable:
            return CheckResult(125, "")
        return CheckResult(int(point.call >= passing), "")

    bisection = Bisection(points, check)
    finding = bisection.search()

    can_be_found = not untestable & {passing - 1, passing}
    assert (finding.outcome is BisectOutcome.FOUND) == can_be_found
    assert not finding.suspects or points[passing] in finding.suspects
    if not untestable:
        assert len(bisection.results) <= 2 + (len(points) - 2).bit_length()
