"""Naming a run in every way, and taking it elsewhere as a pack, a journal or a checkpoint."""

import json
import shutil
import sys

import pytest

from sfa_logging import History
from tests.support.records import append, record
from tests.support.sandbox import ROOT, Sandbox

SPEND = "with run.llm('m', 'Why?') as call: call.set_output('Tides.', output_tokens=1, cost={})\n"
START = "import os, subprocess, sys\nsubprocess.run([sys.executable, {!r}], env={})\n"
OUTLINE = ["parent", "m", "child", "m", "plain", "kid"]


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    """A failed parent, a recorded child, and a recorded kid below an unrecorded subagent."""
    origin = Sandbox(tmp_path_factory.mktemp("origin"))
    checkpoints = str(origin.root / "checkpoints")
    origin.env |= {"HOME": origin.root, "SFA_LOGGING_CHECKPOINTDIR": checkpoints}
    switch = "os.environ | dict(SFA_LOGGING_CHECKPOINTDIR={!r})"
    origin.run("pass", name="unrelated.py")
    origin.agent("pass", "kid.py")
    origin.agent(START.format("kid.py", switch.format(checkpoints)), "plain.py")
    origin.agent(SPEND.format(0.5), "child.py")
    unrecorded = "os.environ | dict(SFA_LOGGING_CHECKPOINTDIR='', SFA_LOGGING_RECORD='0')"
    starts = START.format("child.py", None) + START.format("plain.py", unrecorded)
    origin.run(SPEND.format(0.25) + starts + "raise KeyError('lost')", name="parent.py")
    origin.line_of = {line["agent"]: line for line in origin.lines()}
    assert not list(origin.log.parent.glob("runs/plain-*"))
    origin.pack = origin.root / "run.pack.jsonl"
    assert origin.cli("pack", "parent", "-o", origin.pack).returncode == 0
    yield origin
    origin.stop_processes()


def run_id(origin, agent):
    return origin.line_of[agent]["meta"]["runId"]


def journal(origin, agent):
    return origin.log.parent / "runs" / f"{run_id(origin, agent)}.jsonl"


def answer(sandbox, *arguments):
    result = sandbox.cli(*arguments, "--json")
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


def outline(sandbox, reference):
    return [row["name"] for row in answer(sandbox, "show", reference)["outline"]]


def refusal(sandbox, *arguments):
    result = sandbox.cli(*arguments)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    return result.stderr


def test_a_session_stands_for_its_top_run_and_a_run_for_its_session(origin):
    history, parent = History(origin.log), run_id(origin, "parent")
    session = origin.line_of["parent"]["sessionId"]
    places = [journal(origin, "parent"), origin.root / "checkpoints" / parent, origin.pack]

    for name in (parent, parent[:10], session, session[:8], "last", *places, *map(str, places)):
        assert history.load(name).run_id == parent
        assert history.resolve_session(name) == session
        assert [node.agent for node in history.tree(name)] == ["parent"]
        assert len(list(history.find(session=name))) == 4
    assert history.resolve_session("kid") == session
    assert outline(origin, session[:8]) == OUTLINE
    assert answer(origin, "tree", run_id(origin, "child"))["sessionId"] == session


def test_a_chosen_session_id_is_not_taken_for_the_start_of_another(sandbox):
    history = History(append(sandbox.log, record(sessionId="job-10")))
    assert (history.last(session="job-1"), history.resolve_session("job-1")) == (None, "job-10")


def test_a_run_names_its_session_when_its_line_or_its_journal_is_gone(sandbox, origin):
    parent = run_id(origin, "parent")
    shutil.copytree(origin.log.parent, sandbox.log.parent)
    sandbox.log.unlink()
    assert answer(sandbox, "tree", parent)["total"]["costUsd"] == 0.75
    shutil.rmtree(sandbox.log.parent / "runs")
    shutil.copy(origin.log, sandbox.log)
    assert answer(sandbox, "tree", parent)["total"]["runs"] == 4


def test_a_session_with_several_top_runs_is_not_guessed_at(sandbox):
    for _ in range(2):
        sandbox.run("pass", env={"SFA_LOGGING_RECORD": 1, "SFA_SESSION_ID": "nightly"})
    shown = sandbox.cli("show", "nightly")

    assert "more than one top run: agent-" in refusal(sandbox, "bundle", "nightly")
    assert "more than one top run: agent-" in shown.stderr
    assert shown.stdout.endswith("2 runs, 0 failed\n")


def test_a_file_named_like_a_prefix_does_not_hide_the_run(origin):
    origin.write("parent/notes.txt", "")
    assert outline(origin, "parent") == OUTLINE


def test_a_pack_answers_elsewhere_as_the_log_did(sandbox, origin):
    for command in ("tree", "stats --session", "list -n 1 --session", "requests --run"):
        here, there = (sandbox, origin.pack), (origin, "parent")
        assert answer(here[0], *command.split(), here[1]) == answer(
            there[0], *command.split(), there[1]
        )
    assert outline(sandbox, origin.pack) == OUTLINE
    assert answer(sandbox, "report", origin.pack, "-o", "page.html")["rows"] == len(OUTLINE)
    assert "Tides." in sandbox.cli("requests", "last", "--run", origin.pack).stdout
    assert "KeyError" in sandbox.cli("bundle", origin.pack).stdout
    assert not sandbox.log.parent.exists()


def test_a_pack_is_the_journals_and_little_more_and_always_the_same(sandbox, origin):
    content = origin.pack.read_bytes()
    journals = [journal(origin, agent).read_bytes() for agent in ("parent", "child", "kid")]
    assert all(each in content for each in journals)
    assert len(content) < sum(map(len, journals)) + 2500
    assert b"unrelated" not in content
    assert sandbox.cli("pack", origin.pack, "-o", "-").stdout.encode() == content


def test_events_are_whole_and_the_same_in_a_pack(sandbox, origin):
    printed = sandbox.cli("show", origin.pack, "--events").stdout
    events = list(map(json.loads, printed.splitlines()))
    assert printed == origin.cli("show", "parent", "--events").stdout
    assert (events[0]["type"], events[-1]["type"]) == ("run.start", "run.end")
    assert [event["output"] for event in events if event["type"] == "span.end"] == ["Tides."]


def test_a_pack_survives_git_and_an_editor(sandbox, origin):
    edited = b"\xef\xbb\xbf" + origin.pack.read_bytes().replace(b"\n", b"\r\n\r\n").rstrip()
    assert outline(sandbox, append(sandbox.work / "edited", edited).name) == OUTLINE


def test_a_journal_brings_the_subagents_that_lie_beside_it(sandbox, origin):
    shutil.copy(journal(origin, "parent"), sandbox.work / "sent.jsonl")
    assert outline(sandbox, "sent.jsonl") == OUTLINE[:2]
    shutil.copy(journal(origin, "child"), sandbox.work)
    assert answer(sandbox, "tree", "sent.jsonl")["total"]["costUsd"] == 0.75


@pytest.fixture
def checkpoint(sandbox, origin):
    return shutil.copytree(
        origin.root / "checkpoints" / run_id(origin, "parent"), sandbox.work / "c"
    )


def test_a_checkpoint_is_read_where_it_now_is(sandbox, checkpoint):
    assert answer(sandbox, "show", "c")["files"]["checkpoints"] == str(checkpoint)
    assert "`parent.py`:" in sandbox.cli("bundle", "c/").stdout


@pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")
def test_a_link_in_a_checkpoint_is_not_followed(sandbox, checkpoint):
    printed = checkpoint / "artifacts" / "backtest.log"
    printed.unlink()
    printed.symlink_to(sandbox.write("diary.txt", "private words"))
    result = sandbox.cli("bundle", "c")
    assert ("private words" in result.stdout, "has links" in result.stderr) == (False, True)


def test_no_path_that_a_file_names_is_read_or_written(sandbox, origin, checkpoint):
    def state():
        return {path: path.stat().st_mtime_ns for path in origin.root.rglob("*")}

    before = state()
    for place in (origin.pack, journal(origin, "parent"), checkpoint):
        assert "only read" in refusal(sandbox, "render", place)
    for place in (origin.pack, journal(origin, "parent")):
        assert "No code was kept" in sandbox.cli("bundle", place).stdout
    assert state() == before


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda pack: pack[: len(pack) // 2], "its end is missing"),
        (lambda pack: pack[:-5], "is cut"),
        (lambda pack: pack.replace(b'"journal","runId":"kid', b'"journal","runId":"'), "misplaced"),
        (lambda pack: pack + pack, "several packs"),
        (lambda pack: pack.replace(b'"sfaPack":1', b'"sfaPack":9'), "newer sfa-logging"),
        (lambda pack: pack.decode().encode("utf-16"), "neither a pack nor a journal"),
        (lambda pack: b"", "neither a pack nor a journal"),
    ],
)
def test_a_damaged_or_foreign_file_is_named(sandbox, origin, spoil, cause):
    path = append(sandbox.work / "odd", spoil(origin.pack.read_bytes()))
    message = refusal(sandbox, "show", "odd")
    assert (cause in message, str(path) in message) == (True, True)


@pytest.mark.parametrize(
    ("line", "cause"),
    [("sfaPack", "two runs joined"), ("run.start", "its first line is damaged")],
)
def test_a_subagent_that_a_pack_has_lost_is_told_of(sandbox, origin, line, cause):
    before, _, after = origin.pack.read_text().rpartition(line)
    if line == "sfaPack":  # The last one is the end.
        before, _, rest = before.rpartition(line)
        after = rest + line + after
    sandbox.write("odd", before + '"' + after)

    assert cause in sandbox.cli("show", "odd").stderr


def test_a_part_of_an_unknown_kind_is_told_of(sandbox, origin):
    sandbox.write("odd", origin.pack.read_text().replace('"journal","runId":"kid', '"x","runId":"'))
    assert "a part of an unknown kind" in sandbox.cli("show", "odd").stderr


def test_a_pack_does_not_replace_the_log(origin):
    assert "may be a log" in refusal(origin, "pack", "last", "-o", origin.log)


def test_a_stored_pack_opens_whole(sandbox):
    """Its replies came from the tests' loopback server. Never change it."""
    pack = ROOT / "tests/samples/2/tides.pack.jsonl"

    run = History().load(pack)

    assert outline(sandbox, pack) == ["planner", "gpt-4o", "gpt-4o", "ask", "checker", "gpt-4o"]
    assert run.calls[1].input["messages"][0] == run.calls[0].input["messages"][0]
    assert run.calls[1].input["messages"][0]["content"] == "Explain the tides. " * 40
    assert answer(sandbox, "tree", pack)["total"]["runs"] == 2


def test_a_pack_with_a_comment_and_sorted_keys_is_still_about_its_top_run(sandbox, origin):
    lines = (
        json.dumps(json.loads(line), sort_keys=True)
        for line in origin.pack.read_bytes().splitlines()
    )
    sandbox.write("sorted.jsonl", "# last night's failure\n" + "\n".join(lines))
    assert outline(sandbox, "sorted.jsonl") == OUTLINE


def test_a_journal_from_elsewhere_is_read_without_its_first_line(sandbox, origin):
    path = append(sandbox.work / "sent.jsonl", journal(origin, "parent").read_bytes()[1:])
    result = sandbox.cli("show", path)
    assert ("KeyError" in result.stdout, f"{path} does not begin" in result.stderr) == (True, True)
