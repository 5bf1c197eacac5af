import json
import shlex
import signal
import sys

import pytest

from sfa_logging import History
from tests.support.llm_server import Reply
from tests.support.projects import snapshot
from tests.support.replays import TALK
from tests.support.sandbox import SET_UP, wait_until
from tests.support.scratches import RECORD, bash
from tests.support.terminals import Terminal, without_styles

pytestmark = pytest.mark.posix

AGENT = """
import subprocess, sys
run.set_input(sys.argv[1])
messages = [{"role": "system", "content": "Be careful."}, {"role": "user", "content": sys.argv[1]}]
while calls := (reply := talk(messages)).get("tool_calls"):
    command = json.loads(calls[0]["function"]["arguments"])["command"]
    printed = subprocess.run(command, shell=True, stdout=-1, stderr=-2, text=True).stdout
    messages += [reply, {"role": "tool", "tool_call_id": calls[0]["id"], "content": printed}]
sys.exit(reply["content"] != "Done.")
"""
CHECK = ("--check", "grep right answer")
ONE_CENT_A_CALL = json.dumps({name: {"input": 100, "output": 0} for name in ("local", "other")})


def answers(text):
    return [bash(f"echo {text} > answer"), "Done."]


class Bench:
    """A repository with an agent in it. Each of its calls costs one cent."""

    def __init__(self, project, server):
        self.project = project
        self.server = server
        self.sandbox = project.sandbox
        self.temporary = self.sandbox.root / "tmp"
        self.temporary.mkdir()
        self.sandbox.env |= {"SFA_LOGGING_PRICES": ONE_CENT_A_CALL, "TMPDIR": self.temporary}
        project.write("agent.py", SET_UP + TALK + AGENT)
        project.commit()

    def record(self, *replies, task="Answer"):
        self.server.script(*replies)
        self.sandbox.execute(self.sandbox.python, "agent.py", task, env=RECORD)
        self.project.git("clean", "--force", "--quiet")
        self.server.requests.clear()
        return self.sandbox.lines()[-1]["meta"]["runId"]

    def edit(self, old="careful", new="quick"):
        self.project.write("agent.py", self.project.read("agent.py").replace(old, new))

    def trial(self, *arguments, budget=1):
        """Return the status, and the rows of the JSON."""
        done = self.sandbox.cli("trial", *arguments, "--max-cost", budget, "--json")
        assert done.stdout, done.stderr
        assert list(self.temporary.iterdir()) == []
        self.errors = done.stderr
        return done.returncode, json.loads(done.stdout)["runs"]


@pytest.fixture
def bench(project, server):
    return Bench(project, server)


def verdicts(rows):
    return [row["verdict"] for row in rows]


def is_alive(sandbox, pid_file):
    """A zombie that nobody has reaped yet is dead."""
    state = sandbox.execute("ps", "-o", "stat=", "-p", pid_file.read_text().strip()).stdout
    return state.strip()[:1] not in ("", "Z")


def test_a_changed_prompt_makes_one_run_worse_and_one_better(bench, project, server, may_mount):
    ids = [bench.record(*answers(text)) for text in ("right", "wrong", "right")]
    bench.record(*answers("unlabelled"))
    for run_id in ids:
        project.cli("label", run_id, "good")
    bench.edit()
    before = snapshot(project.path, with_git=True)
    server.script(bash("ls"), *answers("wrong"), *answers("right"), *answers("right"))

    status, rows = bench.trial("--label", "good", *CHECK)

    assert (status, verdicts(rows)) == (1, ["worse", "better", "same"])
    assert [row["runId"] for row in rows] == ids
    worse = rows[0]
    figures = [
        [worse[side][key] for key in ("passed", "calls", "costUsd")] for side in ("before", "after")
    ]
    assert figures == [[True, 2, 0.02], [False, 3, 0.03]]
    assert (worse["firstDecision"]["call"], rows[2]["firstDecision"]) == (1, None)
    assert '"ls"' in worse["firstDecision"]["text"]
    assert History(bench.sandbox.log).load(worse["newRunId"]).meta["replayOf"] == ids[0]
    assert "[3/3]" in bench.errors
    assert snapshot(project.path, with_git=True) == before


def test_unchanged_runs_send_nothing_and_a_second_trial_tries_the_same_runs(bench, server):
    ids = [bench.record(*answers("right"), task=task) for task in "AB"]
    for _ in range(2):
        status, rows = bench.trial("--agent", "agent", "-j", 2, *CHECK, budget=0)
        assert (status, verdicts(rows), server.requests) == (0, ["same", "same"], [])
        assert [row["runId"] for row in rows] == ids
    assert "add --from today" in bench.errors


def test_the_record_answers_until_a_request_differs_and_the_exit_code_decides(bench, server):
    bench.record(bash("true"), bash("echo loud"), "Done.")
    bench.edit('"content": printed', '"content": printed.upper()')
    server.script("I give up.")

    status, (row,) = bench.trial("last")

    assert (status, row["verdict"], len(server.requests)) == (1, "worse", 1)
    assert [row["after"][key] for key in ("calls", "liveCalls", "costUsd")] == [3, 1, 0.01]


def test_from_today_tries_a_changed_prompt_file(bench, project, server):
    bench.edit('"Be careful."', 'open("app.py").read()')
    bench.record("Done.")
    project.write("app.py", "Be quick.")
    server.script("No.")
    assert verdicts(bench.trial("last", "--from", "today")[1]) == ["worse"]


def test_one_budget_covers_all_runs_and_cuts_none_to_worse(bench, server):
    ids = [bench.record(*answers("right")) for _ in range(3)]
    bench.edit()
    server.script(*answers("right") * 3)

    status, rows = bench.trial(*ids, budget=0.03)

    assert (status, verdicts(rows), len(server.requests)) == (2, ["same", "unknown", "unknown"], 3)
    assert "the trial's budget of $0.0300 is used up" in rows[1]["reason"]
    assert rows[1]["after"]["passed"] is None


def test_the_budget_holds_when_tmpdir_is_in_the_work_folder(bench, project, server, may_mount):
    bench.record("Done.")
    bench.edit()
    (project.path / "build").mkdir()
    bench.sandbox.env["TMPDIR"] = project.path / "build"
    assert (verdicts(bench.trial("last", budget=0)[1]), server.requests) == (["unknown"], [])


@pytest.mark.parametrize(
    ("endings", "verdict", "passes"),
    [(["No.", "Done.", "Done."], "same", 2), (["Done.", "No.", "No."], "worse", 1)],
)
def test_with_repeat_every_try_is_live_and_most_must_pass(bench, server, endings, verdict, passes):
    bench.record("Done.")
    server.script(*endings)

    _, (row,) = bench.trial("last", "--repeat", 3)

    assert (row["verdict"], row["passes"], len(server.requests)) == (verdict, passes, 3)
    assert row["newRunId"] == row["tries"][1]["runId"]


def test_tries_run_at_once_in_folders_of_their_own(bench, sandbox, server):
    bench.record(*answers("right"))
    meeting = sandbox.root / "meeting"
    meeting.mkdir()
    both = f"touch {meeting}/$$; until [ $(ls {meeting} | wc -l) = 2 ]; do sleep 0.05; done"
    server.script(*[bash(f"echo right >> answer; {both}")] * 2, "Done.", "Done.")
    check = ("--check", 'test "$(cat answer)" = right')

    _, (row,) = bench.trial("last", "--repeat", 2, "-j", 2, "--timeout", 100, *check)

    assert row["passes"] == 2


def test_another_model_gets_every_request(bench, sandbox, server):
    run_id = bench.record(*answers("right"))
    server.script(*answers("wrong"), *answers("right"))

    _, (row,) = bench.trial("last", "--model", "other", *CHECK)
    replayed = sandbox.cli("replay", run_id, "--model", "other")

    assert [request.body["model"] for request in server.requests] == ["other"] * 4
    assert (row["verdict"], replayed.returncode) == ("worse", 0)
    assert "0 answered of 2 recorded, 2 live" in replayed.stderr
    assert {call.name for call in History(sandbox.log).load(row["newRunId"]).calls} == {"other"}

    offline = sandbox.cli("replay", row["newRunId"])
    assert "2 answered of 2 recorded, 0 live, 0 refused" in offline.stderr
    bench.trial(row["newRunId"])
    assert server.requests[-1].body["model"] == "local"


def test_another_model_stays_within_one_wire_format(bench, sandbox, server):
    run_id = bench.record("Done.")
    gateway = sandbox.cli("replay", run_id, "--model", "claude-haiku-4-5")
    assert "must be a gateway" in gateway.stderr
    assert "cannot go with" in sandbox.cli("replay", run_id, "--model=x", "--live-from=2").stderr

    # The program's own base URL is still that of the loopback server.
    journal = sandbox.journals()[0]
    origin = server.env["OPENAI_BASE_URL"].removesuffix("/v1")
    journal.write_text(journal.read_text().replace(origin, "https://api.openai.com"))
    refused = sandbox.cli("replay", run_id, "--model", "claude-haiku-4-5")
    _, (row,) = bench.trial(run_id, "--model", "claude-haiku-4-5")

    assert (refused.returncode, row["verdict"], len(server.requests)) == (1, "unknown", 1)
    assert "stays within one wire format" in row["reason"]
    assert row["reason"] in refused.stderr


def test_a_run_that_cannot_be_started_again_is_unknown(bench, project, sandbox):
    with_secret = bench.record("Done.", task="Use ghp_" + "a1B2" * 9)
    plain = bench.record("Done.")
    pack = sandbox.root / "run.pack.jsonl"
    project.cli("pack", plain, "-o", pack)
    _, rows = bench.trial(with_secret, pack)
    (project.path / "agent.py").unlink()
    status, more = bench.trial(plain)

    assert (status, verdicts(rows + more)) == (2, ["unknown"] * 3)
    for row, cause in zip(rows + more, ("a secret", "elsewhere", "script is not in"), strict=True):
        assert (cause in row["reason"], row["newRunId"]) == (True, None)


@pytest.mark.parametrize(
    ("status", "verdict"), [(503, "unknown"), (401, "unknown"), (400, "worse")]
)
def test_an_outage_is_not_the_agents_fault(bench, server, status, verdict):
    bench.record("Done.")
    bench.edit()
    server.script(Reply("No", status=status))
    assert verdicts(bench.trial("last")[1]) == [verdict]


@pytest.mark.parametrize(
    ("check", "reason"), [("exit 125", "cannot tell"), ("no-such-program", "cannot be run")]
)
def test_a_check_that_cannot_tell(bench, check, reason):
    bench.record("Done.")
    status, (row,) = bench.trial("last", "--check", check)
    assert (status, reason in row["reason"]) == (2, True)


def test_a_try_gets_the_recorded_input_and_sends_no_unrecorded_write(bench, sandbox, server):
    bench.edit('"content": sys.argv[1]', '"content": sys.stdin.read()')
    server.script("Done.")
    command = ("python", "agent.py", "Answer")
    sandbox.cli(*command, input="From a pipe", env=RECORD)
    run_id = sandbox.line()["meta"]["runId"]
    bench.edit()
    server.script("Done.", "Done.")
    assert verdicts(bench.trial(run_id)[1]) == ["same"]
    assert server.requests[-1].body["messages"][1]["content"] == "From a pipe"

    # The name is reserved, and the proxy would lead the request to the loopback server.
    sandbox.env["http_proxy"] = server.env["OPENAI_BASE_URL"].removesuffix("/v1")
    sandbox.env["no_proxy"] = "127.0.0.1"
    bench.edit("sys.exit(", 'urllib.request.urlopen("http://pay.invalid/", b"5")\nsys.exit(')
    _, (row,) = bench.trial(run_id)
    assert (row["verdict"], "--allow-host" in row["reason"]) == ("unknown", True)
    assert len(server.requests) == 3


def test_an_agent_that_no_longer_starts_is_worse(bench):
    bench.record("Done.")
    bench.edit("while calls", "whale calls")
    assert verdicts(bench.trial("last")[1]) == ["worse"]


def test_a_try_that_hangs_is_unknown(bench):
    bench.record("Done.")
    bench.edit("run.set_input(", "import time; time.sleep(600); run.set_input(")
    _, (row,) = bench.trial("last", "--timeout", 1)
    assert (row["verdict"], "--timeout allows more" in row["reason"]) == ("unknown", True)


def test_a_subagent_is_tried_and_counted_with_its_caller(bench, server):
    replies = bash(f"{sys.executable} agent.py Help"), "Done.", "Done."
    run_id = bench.record(*replies)
    server.script(*replies)

    _, (row,) = bench.trial("--agent", "agent", "--model", "other")

    assert (row["runId"], row["before"]["calls"], row["after"]["costUsd"]) == (run_id, 3, 0.03)
    assert [request.body["model"] for request in server.requests] == ["other"] * 3


def test_a_killed_run_is_tried_with_a_changed_prompt(bench, sandbox, server):
    server.script(bash("true"), bash("kill -9 $PPID"))
    sandbox.execute(sandbox.python, "agent.py", "Answer", env=RECORD)
    bench.edit()
    server.script("Done.")
    assert verdicts(bench.trial("--failed")[1]) == ["better"]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a later replay clears up")
def test_a_killed_trial_leaves_no_temporary_folder(bench, sandbox, server):
    run_id = bench.record("Done.")
    bench.edit()
    server.script(Reply(after=0))
    process = sandbox.start(sandbox.python, "-m", "sfa_logging", "trial", run_id, "--max-cost", 1)
    wait_until(lambda: server.requests)

    process.kill()

    wait_until(lambda: list(bench.temporary.iterdir()) == [])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_trial_prints_what_it_has_and_leaves_nothing(bench, sandbox, server, number):
    ids = [bench.record("Done.") for _ in range(3)]
    bench.edit()
    pid_file = sandbox.root / "pid"
    leave_group = "setsid" if sys.platform == "linux" else ""
    hang = f"trap '' TERM; echo $$ > {pid_file}; exec sleep 600"
    server.script("No.", bash(f"{leave_group} sh -c {shlex.quote(hang)}"))
    command = ("-m", "sfa_logging", "trial", *ids, "--max-cost", 1)
    process = sandbox.start(sandbox.python, *command)
    wait_until(lambda: pid_file.exists() and pid_file.read_text())

    process.send_signal(number)
    printed, errors = process.communicate(timeout=60)

    assert (process.returncode, "1 worse, 2 unknown." in printed) == (130, True)
    assert "stopped, which leaves 2 runs unknown" in errors
    assert (list(bench.temporary.iterdir()), is_alive(sandbox, pid_file)) == ([], False)
    assert len(server.requests) == 2


@pytest.mark.parametrize("columns", [80, 160])
def test_the_table_fits_a_terminal(bench, sandbox, server, columns):
    run_id = bench.record(*answers("right"), task="Answer \x1b]0;title\a " + "at length " * 20)
    bench.edit()
    server.script(*answers("wrong"))
    command = ("-m", "sfa_logging", "trial", "last", "--max-cost", 1, *CHECK)

    shown = Terminal(sandbox, sandbox.python, *command, columns=columns).finish()

    (row,) = [line for line in without_styles(shown).split("\n") if "pass -> fail" in line]
    for cell in ("worse", "2 -> 2", "$0.0200 -> $0.0200", "call 1"):
        assert cell in row
    assert (len(row) <= columns, "\x1b]" in shown, "of 1 tried" in shown) == (True, False, True)
    assert f"sfa-log diff {run_id} {sandbox.lines()[-1]['meta']['runId']}" in shown


def test_the_page_leads_to_each_comparison(bench, sandbox, server):
    bench.record(*answers("right"), task="<script>alert(1)</script>")
    bench.edit()
    server.script(*answers("wrong"))

    _, (row,) = bench.trial("last", *CHECK, "--html", sandbox.root / "trial.html")

    page = (sandbox.root / "trial.html").read_text(encoding="utf-8")
    assert "<script>alert" not in page
    for part in ('<a href="#run-1">&lt;script&gt;', 'id="run-1"', "<ins>quick", "<ins>wrong"):
        assert part in page
    assert f"<code>sfa-log view {row['runId']} {row['newRunId']}</code>" in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "say which runs"),
        (["--label", "missing"], "no recorded run matches"),
        (["last", "--failed"], "either runs or filters"),
        (["last", "--html", "log.jsonl"], "name of a page"),
        (["last", "--check", " "], "is empty"),
    ],
)
def test_a_mistake_is_found_before_anything_runs(project, arguments, message):
    result = project.cli("trial", "--max-cost", 1, *arguments)
    assert (result.status, message in result.err) == (2, True)
