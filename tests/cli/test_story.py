"""The morning after: what happened, what it cost, and what it is doing now."""

import json
import re

from tests.support.coder import PRICED, run_coder, start_coder, uses, writes
from tests.support.llm_calls import FREE, recording
from tests.support.llm_server import Reply
from tests.support.replays import TALK, begin
from tests.support.sandbox import wait_out_midnight, wait_until

BUSY = Reply("Slow down", status=429)


def as_json(sandbox, *arguments):
    return [json.loads(line) for line in sandbox.cli(*arguments, "--json").stdout.splitlines()]


def test_each_turn_has_its_number_words_and_tools(sandbox, server):
    run_coder(sandbox, server, writes(1), uses("run_python", code="print(6 * 7)"), "All done")

    rows = re.findall(r"─ (.*)", re.sub(r" +", " ", sandbox.cli("show").stdout))

    patterns = [
        r"llm local #1 ok .* \$0.0100 Now part 1",
        r"tool write_file ok \w+ path=part1.py text=print\(1\) -> wrote 8 bytes to .*",
        r"llm local #2 ok .* \(asks for run_python\)",
        r"tool run_python ok \S+ code=print\(6 \* 7\) -> 42 finished in .*",
        r"llm local #3 ok .* All done",
    ]
    assert [row for row, want in zip(rows, patterns, strict=True) if not re.match(want, row)] == []


def test_among_concurrent_calls_a_tool_is_under_the_one_that_asked_for_it(sandbox):
    def replying(tool):
        call = {"id": tool, "function": {"name": tool, "arguments": "{}"}}
        return {"tool_calls": [call]}

    with recording(sandbox, FREE):
        first, second = begin("One"), begin("Two")
        first("", **replying("read")), second("", **replying("grep"))

    rows = re.findall(r"─ (llm local #\d|tool \w+)", sandbox.cli("show").stdout)
    assert rows == ["llm local #1", "tool read", "llm local #2", "tool grep"]


def test_a_failure_leads_with_its_cause_and_turn_also_in_a_subagent(sandbox, server):
    fatal = uses("write_file", "I will put it in the folder", path="missing/a.py", text="")
    top = run_coder(sandbox, server, BUSY, uses("delegate", task="Write it"), writes(1), fatal)

    lead = sandbox.cli("show", top).stdout.partition("\n\n")[0].splitlines()
    (shown,) = as_json(sandbox, "show", top)
    failure = sandbox.cli("bundle", top).stdout.partition("## Run")[0]

    assert [line[:12].strip() for line in lead] == [
        "error",
        "subagent",
        "turn 2",
        "tool",
        "in full",
    ]
    assert "FileNotFoundError" in lead[1]
    assert lead[2].endswith("I will put it in the folder")
    assert "write_file path=missing/a.py" in lead[3]
    assert (shown["cause"]["call"], shown["cause"]["span"]["name"]) == (2, "write_file")
    assert "I will put it in the folder" in sandbox.cli(*lead[4].split()[3:]).stdout
    places = [failure.index(text) for text in ("FileNotFoundError", 'missing/a.py",', "Slow down")]
    assert places == sorted(places)


def test_a_failure_that_was_got_over_is_not_the_cause(sandbox):
    sandbox.run(
        """
        try:
            with run.tool("flaky"):
                1 / 0
        except ZeroDivisionError:
            with run.llm("m", "Try again") as call:
                call.set_output("Giving up")
        raise LookupError("no plan")
        """,
        env={"SFA_LOGGING_RECORD": 1},
    )

    (shown,) = as_json(sandbox, "show")
    assert [shown["cause"][key] for key in ("span", "call", "error")] == [
        *(None, 1, "LookupError: no plan")
    ]


def test_the_tool_with_which_an_agent_finishes_is_no_failure(sandbox, server):
    server.script(uses("submit"))
    sandbox.write("talking.py", TALK)
    sandbox.run("from talking import ask; ask('Go')", env=PRICED)

    (shown,) = as_json(sandbox, "show")
    (stats,) = as_json(sandbox, "stats", "--by", "tool")

    assert (shown["inProgress"], stats["total"]["calls"], stats["total"]["failed"]) == ([], 1, 0)
    assert re.findall("(?m)^## (.*)", sandbox.cli("bundle", "last").stdout)[0] == "Run"


def test_a_replay_says_that_it_is_one_and_why_it_was_refused(sandbox, server):
    sandbox.write("talking.py", TALK)
    sandbox.run("from talking import ask; ask('Go')", env=PRICED)
    first = sandbox.line()["meta"]["runId"]
    sandbox.run("from talking import ask; ask('Stop')", env={"SFA_REPLAY": first})

    shown = sandbox.cli("show").stdout

    assert f"replay of   {first}: 0 answered, 1 recorded, 0 live, 1 refused\n" in shown
    assert re.search(r'(?m)^ +recorded: "Go"\n +now: +"Stop"$', shown)


def test_killed_runs_count_and_replays_are_apart(sandbox, server):
    good = run_coder(sandbox, server, "Nothing to do")
    killed = run_coder(sandbox, server, writes(1), writes(2), uses("crash"))
    sandbox.run(f"run.meta['replayOf'] = {good!r}; exit(1)", name="coder.py")

    (stats,) = as_json(sandbox, "stats")
    failed = as_json(sandbox, "--failed")
    table = sandbox.cli("list").stdout

    figures = [stats["total"][key] for key in ("runs", "failed", "killed", "replays", "costUsd")]
    assert figures == [2, 1, 1, 1, 0.04]
    assert [(line["exitCode"], line.get("status")) for line in failed] == [
        (1, None),
        (None, "killed"),
    ]
    assert re.findall(r"coder +(\S+(?: \S+)*)", table) == ["replay exit 1", "killed", "ok"]
    assert "Killed, and counted" in sandbox.cli("stats").stdout
    assert sandbox.cli("stats", "--by", "model").stderr == ""
    shown = sandbox.cli("show", failed[1]["sessionId"]).stdout
    assert re.search(rf"(?s)^error .*turn 3 .*tool +crash .*run +{killed}", shown)


def test_show_takes_a_session_that_was_not_recorded(sandbox):
    sandbox.run("exit('no input')")

    result = sandbox.cli("show", sandbox.line()["sessionId"][:8])

    assert (result.returncode, "no input" in result.stdout) == (0, True)
    assert "SFA_LOGGING_RECORD" in result.stderr


def test_stats_by_model_day_and_tool(sandbox, server):
    wait_out_midnight()
    slow = uses("run_python", code="import time; time.sleep(0.2)")
    pruned = run_coder(sandbox, server, "Nothing to do")
    (sandbox.log.parent / "runs" / f"{pruned}.jsonl").unlink()
    run_coder(sandbox, server, BUSY, writes(1), writes(2), slow, uses("crash"))

    def groups(by):
        (stats,) = as_json(sandbox, "stats", "--by", by)
        return [[g[key] for key in ("name", "calls", "failed", "costUsd")] for g in stats["groups"]]

    assert groups("model") == [["local", 5, 1, 0.04], ["(journal pruned)", 0, 0, 0.01]]
    assert groups("day") == [[sandbox.line()["timestamp"][:10], 5, 1, 0.05]]
    assert groups("tool")[0] == ["run_python", 1, 0, None]
    assert sorted(groups("tool")[1:]) == [["crash", 1, 1, None], ["write_file", 2, 0, None]]
    assert re.search(r"write_file +2 +0 +0%", sandbox.cli("stats", "--by", "tool").stdout)


def test_grep_finds_the_call_where_a_text_first_appears(sandbox, server):
    finds = uses("run_python", code="print('NEED' + 'LE')")
    run_coder(sandbox, server, writes(1), finds, writes(2), writes(3), "Done")

    every = as_json(sandbox, "requests")[::-1]

    assert as_json(sandbox, "requests", "--grep", "needle") == [every[2] | {"text": "NEEDLE"}]
    (found,) = as_json(sandbox, "requests", "--grep", "now part 3")
    assert "now part 3" in found.pop("text").lower()
    assert found == every[3]


def test_follow_tells_of_a_running_agent_and_its_subagent(sandbox, server):
    replies = uses("wait", path="go"), uses("delegate", task="Look"), "Looks fine", "Done"
    agent = start_coder(sandbox, server, *replies)
    wait_until(lambda: server.requests)
    follower = sandbox.start(sandbox.python, "-m", "sfa_logging", "show", "-f")

    while not re.search(r"tool wait +running", line := follower.stdout.readline()):
        assert line
    (sandbox.work / "go").touch()
    later = follower.stdout.read()

    assert (agent.wait(), follower.wait()) == (0, 0)
    assert re.search(r"(?m)^    llm local #1 +ok .* \$0.0300 +Looks fine$", later)
    assert re.match(r"run coder +completed .* \$0.0400", later.splitlines()[-1])
