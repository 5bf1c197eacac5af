"""The commands that read the log: list, tail, tree, stats and path."""

import json
import signal
import sys

import pytest

from tests.support.records import append, line, record
from tests.support.sandbox import wait_until
from tests.support.terminals import Terminal, needs_terminals, without_styles

UUID = "2c703f4b-8592-4ead-9ac3-b2d40eddfd59"
HOSTILE = "\x1b[2J\x1b]0;title\x07[bold]x[/] :smile:\nforged\x9b"
SHOWN = r"\x1b[2J\x1b]0;title\x07[bold]x[/] :smile:\nforged\x9b"


def records(result):
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.split("\n")[:-1]]


def words(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def on_terminal(sandbox, *arguments, **options):
    return Terminal(sandbox, sandbox.python, "-m", "sfa_logging", *arguments, **options).finish()


@pytest.fixture
def session(sandbox):
    def usage(tokens, **more):
        return {"inputTokens": tokens, "outputTokens": 10, **more}

    lines = [
        record("plan/find", 1, 2, meta=usage(1000, costUsd=0.25), inputSummary="long " * 90),
        record("plan/find", 3, 6, meta=usage(500, unpricedCalls=1), exitCode=3, outputSummary="no"),
        record("plan/lost/write", 7, 8),
        record("plan", 0, 9, meta=usage(200, costUsd=0.5), outputSummary="done"),
    ]
    lines = [{**each, "sessionId": UUID} for each in lines]
    append(sandbox.log, record("other", -9, -8), *lines)
    return lines


def test_the_bare_command_gives_the_last_20_and_n_changes_that(sandbox):
    lines = [record(end=number, host="é") for number in range(1, 26)]
    append(sandbox.log, *lines)
    assert records(sandbox.cli("--json")) == lines[:4:-1]
    assert records(sandbox.cli("list", "-n", "0", "--json")) == lines[::-1]
    assert records(sandbox.cli("tail", "-n", "3", "--json")) == lines[-3:]


@pytest.mark.parametrize(
    ("filters", "places"),
    [
        ("--agent find", [1, 0]),
        ("--session 2c70", [3, 2, 1, 0]),
        ("--session last --failed", [1]),
        ("--grep DONE", [3]),
        ("--since 2026-02-21T12:00:06Z --until 2026-02-21T12:00:08Z", [2, 1]),
        ("--until 2026-02-21 --agent plan", [3]),
        ("--since 2h", []),
    ],
)
def test_filters(sandbox, session, filters, places):
    assert records(sandbox.cli(*filters.split(), "--json")) == [session[place] for place in places]


def test_a_pipe_gets_plain_uncropped_text(sandbox, session):
    assert words(sandbox.cli("--agent", "find", env={"COLUMNS": 40}).stdout) == [
        "ENDED (UTC) AGENT RESULT TOOK SESSION INPUT OUTPUT",
        f"2026-02-21T12:00:06Z find exit 3 3.0s {UUID} no",
        f"2026-02-21T12:00:02Z find ok 1.0s {UUID}" + " long" * 90,
    ]


@needs_terminals
@pytest.mark.parametrize("columns", [80, 160])
@pytest.mark.parametrize(("command", "height"), [("list", 6), ("tree", 8), ("stats", 6)])
def test_a_terminal_gets_one_line_a_row_and_red_failures(
    sandbox, session, command, height, columns
):
    output = on_terminal(sandbox, command, columns=columns)
    lines = without_styles(output).splitlines()
    assert len(lines) == height
    assert max(map(len, lines)) <= columns
    assert "\x1b[1;31m" in output


@needs_terminals
def test_no_color_is_obeyed(sandbox, session):
    output = on_terminal(sandbox, env={"NO_COLOR": 1})
    assert "exit 3" in output
    assert "31m" not in output
    assert "36m" not in output


@needs_terminals
@pytest.mark.parametrize("command", ["list", "tail", "tree", "stats"])
def test_text_from_the_log_is_shown_as_text(sandbox, command):
    texts = dict.fromkeys(("agent", "inputSummary", "outputSummary", "sessionId"), HOSTILE)
    append(sandbox.log, HOSTILE.replace("\n", "").encode() + b"\n", record(**texts))
    piped = sandbox.cli(command)
    shown = without_styles(on_terminal(sandbox, command, columns=400))
    for output in (piped.stdout + piped.stderr, shown):
        assert SHOWN in output
        assert output.replace("\n", "").isprintable()


@needs_terminals
def test_json_on_a_terminal_has_no_control_characters_either(sandbox):
    append(sandbox.log, record(inputSummary=HOSTILE + "\x7f"))
    output = on_terminal(sandbox, "--json")
    assert output.strip().isprintable()
    assert json.loads(output)["inputSummary"] == HOSTILE + "\x7f"


def test_an_output_that_cannot_hold_a_character_gets_an_escape(sandbox):
    append(sandbox.log, record("a/b", inputSummary="世"))
    result = sandbox.cli("tree", env={"PYTHONIOENCODING": "ascii"})
    assert "`- b ok 1.0s \\u4e16" in words(result.stdout)


@pytest.mark.parametrize("command", ["list", "tail", "stats"])
def test_an_empty_log_says_how_to_get_started_and_stays_absent(sandbox, command):
    result = sandbox.cli(command)
    assert (result.returncode, result.stdout) == (0, "")
    assert f"No runs in {sandbox.log} yet" in result.stderr
    assert "sfa-log run -- COMMAND" in result.stderr
    assert not sandbox.log.parent.exists()


def test_no_match_is_not_taken_for_an_empty_log(sandbox, session):
    assert sandbox.cli("--agent", "nobody").stderr == "No run matches.\n"


def test_broken_lines_that_were_parsed_are_counted_and_stats_has_them_all(sandbox):
    append(sandbox.log, b"not json\n", line(record("a"))[:-9] + b"\n", record("a"))
    assert "skipped 1 broken line in" in sandbox.cli("--agent", "a").stderr
    assert "skipped 2 broken lines" in sandbox.cli("list").stderr
    assert records(sandbox.cli("stats", "--json"))[0]["skippedLines"] == 2


def test_numbers_that_were_stored_as_text_reach_programs_as_numbers(sandbox):
    append(sandbox.log, record(exitCode="0", durationMs=1000.0))
    assert sandbox.cli("--json").stdout == line(record()).decode()


@needs_terminals
def test_session_ids_are_cut_only_as_far_as_they_stay_apart(sandbox):
    append(sandbox.log, record(sessionId=UUID), record(sessionId=UUID.replace("-8592", "-0000")))
    assert " 2c703f4b " in without_styles(on_terminal(sandbox, "-n", "1"))
    assert " 2c703f4b-8592 " in without_styles(on_terminal(sandbox))


def test_a_log_saved_as_utf_16_is_named_as_the_cause(sandbox):
    append(sandbox.log, line(record("a")).decode().encode("utf-16"))
    assert "it is not UTF-8" in sandbox.cli("--agent", "a").stderr


def test_stats(sandbox, session):
    assert words(sandbox.cli("stats", "--session", "last").stdout) == [
        "AGENT RUNS FAILED RATE P50 P95 TOKENS IN OUT COST",
        "find 2 1 50% 1.0s 3.0s 1,500 20 $0.2500 + 1 unpriced",
        "plan 1 0 0% 9.0s 9.0s 200 10 $0.5000",
        "write 1 0 0% 1.0s 1.0s",
        "total 4 1 25% 1.0s 9.0s 1,700 30 $0.7500 + 1 unpriced",
    ]


def test_stats_for_programs_leave_unknown_figures_null(sandbox):
    append(sandbox.log, *(record(durationMs=ms, exitCode=int(ms > 97)) for ms in range(100, 0, -1)))
    figures = {"runs": 100, "failed": 3, "failureRate": 0.03, "p50Ms": 50, "p95Ms": 95}
    figures |= {"inputTokens": None, "outputTokens": None, "costUsd": None, "unpricedCalls": 0}
    figures |= {"killed": 0, "replays": 0}
    assert records(sandbox.cli("stats", "--json")) == [
        {"agents": [{"agent": "agent", **figures}], "total": figures, "skippedLines": 0}
    ]


def test_tree(sandbox, session):
    assert words(sandbox.cli("tree", "2c7").stdout.replace("long ", "")) == [
        f"session {UUID}",
        "AGENT RESULT TOOK TOKENS IN OUT COST INPUT OUTPUT",
        "plan ok 9.0s 200 10 $0.5000 done",
        "├─ find ok 1.0s 1,000 10 $0.2500 long",
        "├─ find exit 3 3.0s 500 10 unknown no",
        "└─ lost no line",
        "└─ write ok 1.0s",
        "4 runs, 1 failed, 1,700 tokens in, 30 out, cost $0.7500 + 1 unpriced",
    ]
    (tree,) = records(sandbox.cli("tree", "--json"))
    assert [run["parent"] for run in tree["runs"]] == [None, 0, 0, 0, 3]
    assert [run["record"] for run in tree["runs"]] == [session[3], *session[:2], None, session[2]]
    assert tree["total"]["costUsd"] == 0.75


def test_tree_marks_and_explains_an_ambiguous_parent(sandbox):
    append(sandbox.log, record("a/b", 2, 3), record("a", 0, 4), record("a", 1, 5))
    lines = words(sandbox.cli("tree").stdout)
    assert "└─ b ? ok 1.0s" in lines
    assert lines[-1].startswith("? marks a run whose parent")


def test_running_and_killed_runs_are_listed_and_shown_in_the_tree(sandbox):
    sandbox.agent("", name="child.py")
    code = """
        import subprocess, sys
        with run.llm("model") as call:
            call.set_output("hi", input_tokens=5, output_tokens=2, cost=0.5)
        print("started", flush=True)
        input()
        subprocess.run([sys.executable, "child.py"])
        print("called", flush=True)
        input()
    """
    parent = sandbox.start(sandbox.python, sandbox.agent(code), env={"SFA_LOGGING_RECORD": 1})
    parent.stdout.readline()
    (running,) = records(sandbox.cli("--unfinished", "--session", "last", "--json"))
    assert (running["status"], running["exitCode"]) == ("running", None)
    assert records(sandbox.cli("--unfinished", "--failed", "--json")) == []
    print(file=parent.stdin, flush=True)
    parent.stdout.readline()
    parent.kill()
    parent.wait()
    listed = sandbox.cli("list", "--unfinished", "--failed").stdout
    assert "killed" in listed
    assert running["meta"]["runId"] in listed
    (tree,) = records(sandbox.cli("tree", "--json"))
    shape = [(run["agent"], run["status"], run["parent"]) for run in tree["runs"]]
    assert shape == [("agent", "killed", None), ("child", "completed", 0)]
    assert tree["total"]["costUsd"] == 0.5


def test_path(sandbox):
    assert sandbox.cli("path").stdout == f"{sandbox.log}\n"
    archive = append(sandbox.log.with_name("executions-2026-02-21T120000.jsonl"))
    (places,) = records(sandbox.cli("path", "--json"))
    assert (places["exists"], places["archives"]) == (False, [str(archive)])


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_tail_follows_real_writers_across_rotations(sandbox):
    append(sandbox.log, record("a", inputSummary="earlier"))
    output = sandbox.work / "output"
    with output.open("w") as file:
        tail = sandbox.start(
            sandbox.python, "-m", "sfa_logging", "tail", "-f", "--json", stdout=file
        )
    wait_until(output.read_text)
    code = """
        import sys, time
        for number in range(300):
            with sfa_logging.invocation(f"{sys.argv[1]}{number}"):
                time.sleep(0.002)
    """
    limits = {"SFA_LOGGING_MAXSIZEMB": 0.005, "SFA_LOGGING_RETAINCOUNT": 1000}
    script = sandbox.agent(code)
    for writer in [sandbox.start(sandbox.python, script, name, env=limits) for name in "xy"]:
        writer.wait()
    wait_until(lambda: output.read_text().count("\n") >= 603)
    tail.send_signal(signal.SIGINT)
    assert (tail.communicate()[1], tail.returncode) == ("", 130)
    seen = [json.loads(line)["inputSummary"] for line in output.read_text().splitlines()]
    expected = ["earlier", "x", "y", *(f"{name}{number}" for name in "xy" for number in range(300))]
    assert sorted(seen) == sorted(expected)
