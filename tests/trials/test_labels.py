import json
import shutil

import pytest

from sfa_logging import History
from tests.support.projects import turn
from tests.support.replays import age
from tests.support.sandbox import ROOT

RECORD = {"SFA_LOGGING_RECORD": 1, "SFA_LOGGING_RECORDFILES": 0}


def record(project, count):
    ids = []
    for _ in range(count):
        with project.recorded() as recorded, turn(command="ls"):
            pass
        ids.append(recorded.id)
    return ids


def listed(project, *arguments):
    return [json.loads(line) for line in project.cli(*arguments, "--json").out.splitlines()]


def left(sandbox):
    return {path.stem for path in sandbox.journals()}


def test_a_label_is_given_once_and_taken_off(project):
    (run_id,) = record(project, 1)
    for name in ("good", "good", "fast"):
        project.cli("label", "last", name)
    assert project.json("show")["labels"] == ["fast", "good"]

    assert project.json("label", run_id, "good", "--remove")["labels"] == ["fast"]
    again = project.cli("label", run_id, "good", "--remove")
    assert (again.status, "has no label 'good'" in again.err) == (1, True)


@pytest.mark.parametrize(
    ("name", "message"),
    [(" ", "empty"), ("x" * 101, "at most 100"), ("ghp_" + "a1B2" * 9, "holds a secret")],
)
def test_what_cannot_be_a_label(project, name, message):
    record(project, 1)
    result = project.cli("label", "last", name)
    assert (result.status, message in result.err) == (1, True)
    assert project.json("show")["labels"] == []


def test_the_filter_works_wherever_runs_are_chosen(project, sandbox):
    _, good, _ = record(project, 3)
    project.cli("label", good, "good")
    label = ("--label", "good")

    for command in ("list", "tail"):
        assert [line["meta"]["runId"] for line in listed(project, command, *label)] == [good]
    assert {hit["runId"] for hit in listed(project, "grep", "Go on", *label)} == {good}
    assert [call["runId"] for call in listed(project, "requests", *label)] == [good]
    assert project.json("stats", *label)["total"]["runs"] == 1
    assert project.json("report", "-o", sandbox.root / "page.html", *label)["rows"] == 1
    assert [entry.run_id for entry in History(sandbox.log).find(label="good")] == [good]
    assert listed(project, "list", "--label", "goo") == []
    assert len(listed(project, *label)) == 1


def test_a_label_is_shown_as_text(project, sandbox):
    record(project, 2)
    assert "LABELS" not in project.cli("list").out
    name = "<b>[red]good\x1b[2J\nnext"
    project.cli("label", "last", name)

    assert [line.get("labels") for line in listed(project, "list")] == [[name], None]
    for command in ("list", "tail", "show", "stats --by label", "label last other"):
        assert r"<b>[red]good\x1b[2J\nnext" in project.cli(*command.split()).out
    page = project.cli("report", "-o", "-").out
    assert ("[red]good" in page, "<b>[red]" in page) == (True, False)


@pytest.mark.parametrize(("keys", "unit"), [(["label"], "runs"), (["label", "model"], "calls")])
def test_stats_count_a_run_under_each_label_and_once_in_the_total(project, keys, unit):
    both, good, _ = record(project, 3)
    for run_id, name in ((both, "good"), (both, "slow"), (good, "good")):
        project.cli("label", run_id, name)

    stats = project.json("stats", *[f"--by={key}" for key in keys])

    counts = {group["keys"]["label"]: group[unit] for group in stats["groups"]}
    assert (counts, stats["total"][unit]) == ({"good": 2, "slow": 1, "(none)": 1}, 3)


def test_a_labelled_run_is_found_after_its_line_was_rotated_away(project, sandbox):
    (run_id,) = record(project, 1)
    project.cli("label", run_id, "good")
    sandbox.log.write_text("")
    assert [line["meta"]["runId"] for line in listed(project, "--label", "good")] == [run_id]


def test_many_processes_label_at_once(project, sandbox):
    record(project, 1)
    code = """
        import sys
        from sfa_logging._cli.main import main
        input()
        for number in range(15):
            assert main(["label", "last", f"{sys.argv[1]}{number}"]) == 0
    """
    script = sandbox.agent(code, "../labeller.py", set_up="")
    processes = [sandbox.start(sandbox.python, script, name) for name in "abc"]
    for process in processes:
        print(file=process.stdin, flush=True)
    assert [process.communicate()[1] for process in processes] == ["", "", ""]
    assert len(project.json("show")["labels"]) == 45


def test_pruning_spares_a_labelled_run_until_the_filter_names_it(project, sandbox):
    good, flaky, _, newest = record(project, 4)
    project.cli("label", good, "good")
    project.cli("label", flaky, "flaky")

    project.cli("prune", "--max-size", "1")
    assert left(sandbox) == {good, flaky, newest}
    project.cli("prune", "--label", "flaky", "--older-than", "1d")
    assert left(sandbox) == {good, flaky, newest}
    project.cli("prune", "--label", "flaky")
    assert left(sandbox) == {good, newest}
    assert "stay unless --label names them: 1" in project.cli("prune", "--older-than", "0s").out
    assert left(sandbox) == {good}
    stored = json.loads((sandbox.log.parent / "runs/labels.json").read_text())
    assert stored == {"sfaLabels": 1, "runs": {good: ["good"]}}


def test_automatic_pruning_spares_a_labelled_run_with_its_subagent(project, sandbox):
    code = """
        import subprocess, sys
        if len(sys.argv) == 1:
            subprocess.run([sys.executable, __file__, "child"])
    """
    sandbox.run(code, env=RECORD)
    tree = left(sandbox)
    project.cli("label", min(tree), "good")
    (plain,) = record(project, 1)
    age(sandbox, 9)

    sandbox.run("pass", env=RECORD | {"SFA_LOGGING_KEEPRECORDEDDAYS": 1})

    assert (len(tree), tree < left(sandbox), plain in left(sandbox)) == (2, True, False)


@pytest.mark.warns("prune recorded runs")
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"sfaLabels": 1, "runs": {"a', "are damaged"),
        ('{"sfaLabels": 1, "runs": {"a": "good"}}', "lists of texts"),
        ('{"sfaLabels": 2}', "newer sfa-logging"),
    ],
)
def test_unreadable_labels_stop_pruning_and_are_not_replaced(project, sandbox, content, message):
    ids = record(project, 2)
    age(sandbox, 9)
    path = sandbox.log.parent / "runs/labels.json"
    path.write_text(content)

    for command in ("prune --older-than 0s", "label last good", "list --label good"):
        result = project.cli(*command.split())
        assert (result.status, message in result.err) == (1, True)
    shown = project.cli("show")
    assert (shown.status, message in shown.err) == (0, True)
    pruner = sandbox.run("pass", env=RECORD | {"SFA_LOGGING_KEEPRECORDEDDAYS": 1})
    assert (pruner.returncode, message in pruner.stderr) == (0, True)
    assert (set(ids) < left(sandbox), path.read_text()) == (True, content)


def test_labels_travel_in_a_pack_without_those_of_other_runs(project, sandbox):
    packed, other = record(project, 2)
    project.cli("label", packed, "good")
    project.cli("label", other, "confidential")
    pack = sandbox.root / "run.pack.jsonl"
    project.cli("pack", packed, "-o", pack)
    shutil.rmtree(sandbox.log.parent)

    assert "confidential" not in pack.read_text()
    assert project.json("show", pack)["labels"] == ["good"]
    assert len(listed(project, "list", "--session", pack, "--label", "good")) == 1
    project.cli("pack", pack, "-o", sandbox.root / "again.pack.jsonl")
    assert project.json("show", sandbox.root / "again.pack.jsonl")["labels"] == ["good"]
    assert "from elsewhere" in project.cli("label", pack, "other").err


@pytest.mark.parametrize("as_saved_on_windows", [False, True])
def test_stored_sample(project, sandbox, as_saved_on_windows):
    folder = shutil.copytree(ROOT / "tests/samples/labels-1", sandbox.log.parent)
    if as_saved_on_windows:
        path = folder / "runs/labels.json"
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))

    for reference in ("greeter", folder / "greeter.pack.jsonl"):
        shown = project.cli("show", reference, "--json")
        assert (json.loads(shown.out)["labels"], shown.err) == (["good", "très lent"], "")
