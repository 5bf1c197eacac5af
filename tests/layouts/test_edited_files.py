"""People edit stored files. Rendering then names the file, and reads the rest."""

import copy
import json
import math

import pytest

import sfa_logging
from sfa_logging._layouts.stored import layouts_of
from tests.support.sandbox import read_jsonl

AGENT = """
    sfa_logging.SFAResultHandler("../results"), sfa_logging.SFASessionHandler("../sessions")
    with sfa_logging.RunCheckpoint("../checkpoints") as checkpoint:
        checkpoint.log_params(window=20)
        checkpoint.log_metadata(trial=1)
        checkpoint.log_llm_message("user", "hello", model="m", tokens=1, meta={"a": 1})
        checkpoint.record_artifact(__file__, "itself")
        with run.node("plan"), run.llm("m", "question") as call:
            call.set_output("answer")
"""
ODD = [None, 7, "text", [1], {"a": 1}, math.nan]


def strict(text):
    return json.loads(text, parse_constant=lambda constant: pytest.fail(constant))


def edits(document):
    """Yield a copy for each odd value in the place of each member, two levels deep."""
    for key, member in document.items():
        for inner in [None, *member] if isinstance(member, dict) else [None]:
            for value in ODD:
                edited = copy.deepcopy(document)
                (edited if inner is None else edited[key])[inner or key] = value
                yield edited


@pytest.fixture
def folder(sandbox, monkeypatch):
    sandbox.run(AGENT)
    monkeypatch.chdir(sandbox.work)
    (path,) = (sandbox.root / "checkpoints").iterdir()
    return path


def render(sandbox, folder):
    run = sfa_logging.History(sandbox.log).load(folder.name)
    for layout in layouts_of(run):
        layout.render()
        list(layout.files())
    for name in ("params.json", "graph.json"):
        strict((folder / name).read_text(encoding="utf-8"))
    read_jsonl(folder / "messages.jsonl")
    return (folder / "agent.log").read_text(encoding="utf-8")


def test_no_value_in_a_layouts_event_stops_the_rendering(sandbox, folder):
    (journal,) = sandbox.journals()
    events, tried = read_jsonl(journal), 0
    for place, event in enumerate(events):
        is_ours = event.get("type", "").startswith(("checkpoint.", "layout."))
        for edited in edits(event) if is_ours else ():
            if all(edited.get(key) == event.get(key) for key in ("v", "type", "time")):
                lines = map(json.dumps, [*events[:place], edited, *events[place + 1 :]])
                journal.write_text("".join(line + "\n" for line in lines))
                assert "node plan" in render(sandbox, folder), edited
                tried += 1
    assert tried > 200


def test_no_value_in_system_info_stops_the_rendering(sandbox, folder):
    path = folder / "system_info.json"
    for edited in edits(json.loads(path.read_text())):
        path.write_text(json.dumps(edited))
        assert "node plan" in render(sandbox, folder), edited


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("params.json", '{"arguments": [],}'),
        ("params.json", '{"configuration": 7}'),
        ("system_info.json", '{"snapshot": {"skipped": [1]}}'),
        ("system_info.json", "[" * 5000),
        ("code.tar.gz", "not an archive"),
    ],
    ids=["comma", "type", "inner type", "depth", "archive"],
)
def test_a_damaged_file_is_named_and_left_as_it_is(sandbox, folder, name, content):
    (folder / name).write_text(content)
    (folder / "agent.log").unlink()
    rendered = sandbox.cli("render", "last")
    assert rendered.returncode == 0
    assert str(folder / name) in rendered.stderr
    assert "node plan" in (folder / "agent.log").read_text()
    assert (folder / name).read_text() == content
    assert sandbox.cli("bundle", "last").returncode == 0


def test_nan_and_deep_values_in_params_are_replaced(sandbox, folder):
    (folder / "params.json").write_text('{"a": NaN, "b": 1e999, "c": %s}' % ("[" * 600 + "]" * 600))
    assert "node plan" in render(sandbox, folder)


def test_spans_1200_deep_are_rendered(sandbox):
    result = sandbox.run("""
        sfa_logging.SFAResultHandler("results"), sfa_logging.SFACheckpointHandler("checkpoints")
        spans = [run.node(f"n{depth}") for depth in range(1200)]
        for span in spans:
            span.__enter__()
        for span in reversed(spans):
            span.__exit__(KeyError, KeyError("deep"), None)
    """)
    assert (result.returncode, result.stderr) == (0, "")
    assert sandbox.cli("render", "last").returncode == 0
    (graph,) = sandbox.work.glob("checkpoints/*/graph.json")
    assert len(strict(graph.read_text())["nodes"]) == 1200


def test_an_event_with_a_wrong_type_is_skipped_with_a_message(sandbox, folder):
    (journal,) = sandbox.journals()
    journal.write_text(journal.read_text().replace('"exitCode":0', '"exitCode":"0"', 1))
    rendered = sandbox.cli("render", "last")
    assert (rendered.returncode, str(journal) in rendered.stderr) == (0, True)
    assert "node plan" in (folder / "agent.log").read_text()
