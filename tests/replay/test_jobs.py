"""What people replay for, on agents in real processes."""

import os
import re
import sys

import pytest

from tests.support import tool_loops
from tests.support.llm_calls import ASK, client, create, recording, replaying
from tests.support.llm_server import Reply
from tests.support.replays import TALK, age
from tests.support.sandbox import wait_until

RECORD = {"SFA_LOGGING_RECORD": 1}
LOOP = """
import datetime, os, random, sys, tempfile
from talking import talk
today = datetime.date.today() - datetime.timedelta(int(os.environ.get("DAYS_AGO", 0)))
with tempfile.TemporaryDirectory() as folder:
    messages = [{"role": "user", "content": f"Today is {today}. Work in {folder}."}]
    for turn in range(1, 9):
        messages.append(talk(messages))
        verdict = "failed" if turn == int(os.environ.get("FAIL_AT", 0)) else "passed"
        messages.append({"role": "user", "content": f"3 {verdict} in {random.random():.4f}s"})
print([message["content"] for message in messages[1::2]], sys.argv[1:])
sys.exit(3)
"""


@pytest.fixture
def agent(sandbox, server):
    sandbox.write("talking.py", TALK)
    return sandbox.agent(LOOP)


def counts(sandbox):
    return list(sandbox.lines()[-1]["meta"]["replay"].values())


def test_next_week_the_runs_own_command_fails_as_it_did_with_nothing_sent(sandbox, server, agent):
    command = sandbox.python, "-u", "-X", "utf8", "-m", "agent", "two words", "--live"
    first = sandbox.execute(*command, env={**RECORD, "DAYS_AGO": 7})
    age(sandbox, 7)
    run_id = sandbox.line()["meta"]["runId"]

    for _ in range(2):  # `last` is still the run that called the model.
        again = sandbox.cli("replay", "last", cwd=sandbox.root)
        assert (again.returncode, again.stdout) == (3, first.stdout)
        folder, summary, *let_through, mapped = again.stderr.splitlines()
        rules = {re.match(r"  let through: ([\w ]+)", line)[1] for line in let_through}
        assert rules == {"clock", "temporary name", "timing"}
        assert folder == f"sfa-log: replaying in a scratch copy of {sandbox.work} as it is today"
        assert (
            summary == f"sfa-log: replay of {run_id}: 8 answered of 8 recorded, 0 live, 0 refused"
        )
        assert re.fullmatch(r"  mapped: \S+tmp\w{8} -> \S+tmp\w{8}", mapped)
    assert (len(server.requests), sandbox.lines()[-1]["meta"]["costUsd"]) == (8, 0)

    debugger = "python", "--replay", "last", "-m", "pdb", "-c", "c", "-c", "q", "agent.py"
    assert "'Reply 8'" in sandbox.cli(*debugger).stdout
    assert "messages[0].content" in sandbox.cli("replay", "last", "--match", "exact").stderr
    assert (len(server.requests), counts(sandbox)) == (8, [0, 8, 0, 1])


def test_a_killed_run_is_resumed_and_can_then_be_replayed_whole(sandbox, server, agent):
    server.script(*"abcd", Reply(after=0))
    process = sandbox.start(sandbox.python, agent, env=RECORD)
    wait_until(lambda: len(server.requests) == 5)
    process.kill()
    process.wait()

    assert "got no answer" in sandbox.cli("replay", "last").stderr
    resumed = sandbox.cli("replay", "last", "--live")
    assert (len(server.requests), counts(sandbox)) == (9, [4, 4, 4, 0])
    assert "'d', 'Reply 6'" in resumed.stdout
    assert sandbox.cli("replay", "last").stdout == resumed.stdout
    assert (len(server.requests), counts(sandbox)) == (9, [8, 8, 0, 0])


def test_a_folder_that_the_run_left_changed_is_named_as_the_cause(sandbox, server, agent):
    code = """
        import pathlib
        from talking import ask
        code = pathlib.Path("src/a.py")
        ask("Begin"), code.write_text(ask(code.read_text())), ask("End")
    """
    (sandbox.work / "src").mkdir()
    edited = sandbox.write("src/a.py", "old")
    sandbox.run(code, name="editor.py", env=RECORD)
    first, advice = sandbox.line()["meta"]["runId"], "the recorded run changed src/a.py. "

    assert advice in sandbox.cli("replay", first).stderr
    before_any_call = sandbox.cli("replay", first, "--live").stderr.splitlines()[1]
    assert before_any_call.startswith(f"sfa-log: {advice}")
    edited.write_text("old")
    assert advice not in sandbox.cli("replay", first, "--live").stderr
    assert counts(sandbox) == [3, 3, 0, 0]


def test_a_fork_pays_from_where_the_change_matters(sandbox, server, agent):
    sandbox.execute(sandbox.python, agent, env=RECORD)
    first = sandbox.line()["meta"]["runId"]

    forked = sandbox.cli("replay", first, "--live", env={"FAIL_AT": 5})
    assert (len(server.requests), counts(sandbox)) == (11, [5, 8, 3, 0])
    assert '"3 failed in' in forked.stderr
    sandbox.cli("replay", first, "--live-from", 7)
    assert (len(server.requests), counts(sandbox)) == (13, [6, 8, 2, 0])


def test_a_resumed_run_does_not_die_again_of_the_error_that_ended_it(sandbox, server, agent):
    server.script("a", Reply("Overloaded", status=529))
    assert "Overloaded" in sandbox.execute(sandbox.python, agent, env=RECORD).stderr
    assert "Overloaded" in sandbox.cli("replay", "last").stderr
    sandbox.cli("replay", "last", "--live")
    assert counts(sandbox) == [1, 1, 7, 0]


def test_subagents_in_new_folders_get_their_own_answers_and_are_counted(sandbox, server, agent):
    code = "import sys\nfrom talking import ask\nprint(ask(f'Look in {sys.argv[1]}'))"
    sandbox.agent(code, name="child.py")
    parent = sandbox.agent(
        """
        import os, subprocess, sys, tempfile
        from talking import ask
        folders = [tempfile.mkdtemp(prefix="part-", dir=os.environ["TMPDIR"]) for _ in range(3)]
        ask(f"The parts are {folders}")
        order = sorted(range(3), reverse="SFA_REPLAY" in os.environ)
        children = {
            n: subprocess.Popen([sys.executable, "child.py", folders[n]], stdout=-1) for n in order
        }
        print([children[n].communicate()[0] for n in range(3)])
        """,
        name="parent.py",
    )
    first = sandbox.execute(sandbox.python, parent, env={**RECORD, "TMPDIR": sandbox.root})
    other_temp = sandbox.root / "other"
    other_temp.mkdir()
    again = sandbox.cli("replay", "last", env={"TMPDIR": other_temp})
    assert (again.stdout, len(server.requests), counts(sandbox)) == (first.stdout, 4, [4, 4, 0, 0])
    assert sandbox.lines()[-2]["meta"]["replay"]["answered"] == 1


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("name", tool_loops.MODELS)
def test_the_models_tool_calls_go_to_the_new_folder(sandbox, server, monkeypatch, name, stream):
    def agent(folder):
        monkeypatch.setattr(tool_loops, "TASK", f"Work in {folder}")
        monkeypatch.setattr(tool_loops, "run_tool", lambda tool, given: f"{given} took 0.1s")
        return tool_loops.agent(name, server, stream=stream)

    old, new = "/tmp/tmpaaaa1111", "/var/tmp/tmp_b2b2b2b"
    calls = [("read", {"path": f"{old}/a"}), ("read", {"path": old})]
    server.script(Reply(f"I read {old}.", calls), "Done.")
    with recording(sandbox) as recorded:
        agent(old)
    with replaying(sandbox, recorded) as replayed:
        assert agent(new) == [f"I read {new}.", "Done."]
    assert [tool.input["path"] for tool in replayed.run.tool_calls] == [f"{new}/a", new]

    monkeypatch.setitem(tool_loops.MODELS, name, tool_loops.MODELS[name] + "-2")
    with replaying(sandbox, recorded), pytest.raises(Exception, match=r"differs in:\S*\s+model"):
        agent(new)
    assert len(server.requests) == 2


def test_a_call_in_the_background_is_answered_and_can_be_fetched(sandbox, server):
    def agent():
        sdk = client("responses", server)
        return sdk.responses.retrieve(create("responses", sdk, background=True).id).to_dict()

    with recording(sandbox) as recorded:
        reply = create("responses", client("responses", server), background=True).to_dict()
    with replaying(sandbox, recorded):
        assert agent() == reply


@pytest.mark.parametrize("retries", [0, 1])
def test_a_long_retry_after_is_not_waited_for(sandbox, server, monkeypatch, retries):
    import openai

    def outcome():
        try:
            return create("chat", client("chat", server, max_retries=retries)).id
        except openai.RateLimitError:
            return "gave up"

    waits = []
    monkeypatch.setattr("time.sleep", waits.append)
    server.script(Reply(status=429, headers={"retry-after": "61", "retry-after-ms": ""}))
    with recording(sandbox) as recorded:
        first = outcome()
    waits.clear()
    with replaying(sandbox, recorded):
        assert (outcome(), sum(waits) < 1) == (first, True)


def test_a_cost_that_the_program_gives_for_an_answered_call_is_no_spend(sandbox, server):
    import sfa_logging

    def agent():
        with sfa_logging.current_run().llm("gpt-4o") as span:
            span.set_output(create("chat", client("chat", server)).id, cost=2)

    with recording(sandbox) as recorded:
        agent()
    with replaying(sandbox, recorded) as replayed:
        agent()
    assert (recorded.run.cost, replayed.run.cost) == (2, 0)


def test_masked_values_that_reach_the_program_are_told(sandbox, server, agent):
    server.script("***Note*** well", "The key is hunter2-hunter2")
    sandbox.execute(sandbox.python, agent, "--api-key", "hunter2-hunter2", env=RECORD)
    told = sandbox.cli("replay", "last").stderr
    assert "masked value in its arguments" in told
    assert re.findall("gave the program a masked value: (.*), in", told) == ["'The key is ***'"]


def test_what_cannot_be_replayed_is_refused_before_the_program_starts(sandbox, server, agent):
    def refusal(*arguments):
        result = sandbox.cli(*arguments)
        assert (result.returncode, result.stdout) == (1, "")
        return result.stderr

    sandbox.run("print('ran')", name="quiet.py", env=RECORD)
    assert "nothing to replay" in refusal("replay", "last", "--live")
    assert "nothing to replay" in refusal("python", "--replay", "last", "quiet.py")
    assert "--live needs a run" in refusal("python", "--live", "quiet.py")
    sandbox.execute(sandbox.python, agent, env=RECORD)
    assert "named mail" in refusal("replay", "last", "--recorded-tool", "mail")
    sandbox.cli("pack", "last", "-o", "a.pack.jsonl")
    assert "from elsewhere is never run" in refusal("replay", "a.pack.jsonl")
    agent.unlink()
    assert "script is not in" in refusal("replay", "last")
    assert len(sandbox.lines()) == 2


def test_a_run_that_failed_before_its_first_call_is_not_sent_to_the_proxy(sandbox):
    sandbox.run("raise KeyError('id')", env=RECORD)
    refused = sandbox.cli("replay", "last").stderr
    assert ("did not get that far" in refused, "--proxy" in refused) == (True, False)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a shell")
def test_a_program_behind_the_proxy_is_replayed_by_that_launcher(sandbox, server, agent):
    sandbox.write("plain.py", LOOP)
    command = "sh", "-c", f"{sandbox.python} plain.py"
    first = sandbox.cli("run", "--proxy", "--max-calls", 5, "--", *command)
    assert "SFA_BUDGET" in first.stderr
    resumed = sandbox.cli("replay", "last", "--live")
    assert (len(server.requests), counts(sandbox)) == (8, [5, 5, 3, 0])
    again = sandbox.cli("replay", "last")
    assert (again.returncode, again.stdout, len(server.requests)) == (3, resumed.stdout, 8)
    assert "8 answered of 8" in again.stderr
    assert len({(line["agent"], line["inputSummary"]) for line in sandbox.lines()}) == 1
    sandbox.cli("pack", "last", "-o", "a.pack.jsonl")
    assert "sfa-log run --proxy --replay" in sandbox.cli("replay", "a.pack.jsonl").stderr


def test_concurrent_streams_behind_the_proxy_get_their_own_answers_and_new_paths(sandbox, server):
    code = """
        import json, os, sys, urllib.request
        from concurrent.futures import ThreadPoolExecutor
        def ask(topic):
            messages = [{"role": "user", "content": f"{topic} in {sys.argv[1]}"}]
            body = json.dumps({"model": "local", "messages": messages, "stream": True}).encode()
            url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
            events = [line[6:] for line in urllib.request.urlopen(url, body) if b"{" in line]
            deltas = (json.loads(event)["choices"][0]["delta"] for event in events)
            return topic + "".join(delta.get("content", "") for delta in deltas)
        print(sorted(ThreadPoolExecutor(6).map(ask, sys.argv[2])))
    """
    old, new = "/tmp/tmpaaaa1111", "/tmp/tmp2b2b2b2b"
    server.script(*(f" reads {old}/{number}.py" for number in range(6)))
    program = "--", sandbox.python, sandbox.write("plain.py", code)
    first = sandbox.cli("run", "--proxy", *program, old, "abcdef")
    again = sandbox.cli("run", "--proxy", "--replay", "last", *program, new, "fedcba")
    assert (again.stdout, first.stdout.count(old)) == (first.stdout.replace(old, new), 6)
    assert (len(server.requests), counts(sandbox)) == (6, [6, 6, 0, 0])


def test_a_test_under_a_replay_sends_nothing(sandbox, server, agent):
    sandbox.write("asking.py", ASK)
    sandbox.run("from asking import ask; ask('Hi')", env=RECORD)
    code = """
        from asking import ask
        from sfa_logging.testing import capture_runs
        with capture_runs():
            print(ask("Hi"), "not sent" in ask("Other"))
    """
    result = sandbox.run(code, set_up="", env={"SFA_REPLAY": "last", "TMPDIR": sandbox.work})
    assert (result.stdout, len(server.requests)) == ("Reply 1 True\n", 1)
    assert [name for name in os.listdir(sandbox.work) if name.startswith("sfa-")] == []
