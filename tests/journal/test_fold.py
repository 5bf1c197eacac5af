import pytest
from hypothesis import given
from hypothesis import strategies as st

from sfa_logging import History
from sfa_logging._journal.file import Journal
from sfa_logging._journal.fold import JournalCursor, JournalFold
from sfa_logging._journal.writer import JournalWriter
from sfa_logging._process import Lineage
from sfa_logging._recording.events import RunDescription, new_event
from sfa_logging._recording.recorder import Recorder
from tests.support.records import append, line, load_run

OTHER_PROGRAM = RunDescription(
    run_id="node-agent-1",
    agent="node-agent",
    version="2.0",
    lineage=Lineage("session-1", 0, [], None, None),
    start_time=100,
    process={"argv": ["node", "agent.js"], "pid": 7},
    input="a task",
)
START = OTHER_PROGRAM.start_event()
END = {**new_event("run.end"), "time": 200, "exitCode": 0, "durationMs": 100_000, "meta": {}}


def span(name, kind, parent, start, end, **figures):
    opening = {"span": name, "parent": parent, "kind": kind, "name": name, "time": 100 + start}
    closing = {"span": name, "status": "ok", "time": 100 + end, **figures}
    return [{**new_event("span.start"), **opening}, {**new_event("span.end"), **closing}]


SPANS = [
    *span("plan", "node", None, 1, 20),
    *span("first", "step", "plan", 2, 9),
    *span("wrapper", "llm", "first", 3, 6, costUsd=1),
    *span("inner", "llm", "wrapper", 4, 5, costUsd=0.25, inputTokens=7),
    *span("afterwards", "llm", "wrapper", 7, 8, costUsd=0.5),
    *span("second", "step", "plan", 10, 19),
    *span("search", "tool", "second", 11, 12),
    *span("outside", "step", None, 21, 22),
]


def outline(scope):
    return [(each.name, each.iteration, each.cost, outline(each)) for each in scope.children]


@given(st.permutations(SPANS))
def test_spans_in_any_order_give_the_same_run(events):
    numbered = list(enumerate([*events, END], 1))
    at_once, live = JournalFold(Journal(""), 0, START), JournalFold(Journal(""), 0, START)
    small = JournalFold(Journal(""), 0, START, totals_only=True)

    at_once.extend(numbered)
    for position, event in numbered:
        live.apply(position, event)
        small.apply(position, event)

    calls = [("wrapper", None, 1, [("inner", None, 0.25, [])]), ("afterwards", None, 0.5, [])]
    steps = [("first", 1, 1.5, calls), ("second", 2, 0, [("search", None, 0, [])])]
    for run in (at_once.run, live.run):
        assert outline(run) == [("plan", None, 1.5, steps), ("outside", 1, 0, [])]
        assert [call.name for call in run.calls] == ["inner", "afterwards"]
        assert (run.steps, run.nodes[0].steps) == (1, 2)
    for run in (at_once.run, live.run, small.run):
        assert (run.usage.calls, run.cost, run.input_tokens) == (2, 1.5, 7)


@pytest.mark.parametrize("parents", ["a", "ba", "bca", "cab", "x"])
def test_span_in_a_circle_or_without_its_parent_is_kept(tmp_path, parents):
    path = append(tmp_path / "run.jsonl", START)
    for name, parent in zip("abc", parents, strict=False):
        append(path, *span(name, "tool", parent, 1, 2))

    run = load_run(str(path))

    assert len(list(run.walk())) == len(parents)


def test_fold_for_totals_forgets_old_spans_but_not_their_cost():
    fold = JournalFold(Journal(""), 0, START, totals_only=True)

    for number in range(3000):
        for event in span(str(number), "llm", f"lost {number}", 1, 2, costUsd=1):
            fold.apply(0, event)

    assert fold.run.cost == 3000
    assert max(map(len, (fold.run.spans, fold.run.children, fold._orphans))) <= 1000


def test_cursor_reads_on_and_waits_for_the_rest_of_a_line(sandbox):
    writer = JournalWriter(str(sandbox.log), "run")
    writer.create()
    writer.append(START)
    (path,), (opening, closing) = sandbox.journals(), map(line, SPANS[:2])
    cursor = JournalCursor(Journal(str(path)))
    run = cursor.run

    append(path, opening, closing[:20])
    assert (cursor.advance(), cursor.advance()) == (True, False)
    assert (run.nodes[0].status, run.journal.skipped_lines) == ("running", 0)

    append(path, closing[20:], opening[:20])
    assert (cursor.advance(), run.nodes[0].status, run.status) == (True, "ok", "running")

    writer.close()
    assert (cursor.advance(), run.status, run.journal.skipped_lines) == (True, "killed", 1)


def test_recorder_takes_another_programs_run_with_its_own_ids_and_times(sandbox):
    recorder = Recorder(OTHER_PROGRAM, str(sandbox.log))

    for event in (*SPANS[6:8], *SPANS[:6], END):
        recorder.add(event)
    recorder.close()

    run = History(sandbox.log).load("node-agent-1")
    (call,) = run.calls
    assert (run.agent, run.process["pid"], run.status) == ("node-agent", 7, "completed")
    assert (call.id, call.parent.id, call.start_time, call.end_time) == (
        "inner",
        "wrapper",
        104,
        105,
    )
    assert recorder.run.cost == run.cost == 1


@pytest.mark.parametrize("order", [1, -1], ids=["outermost first", "innermost first"])
def test_very_deep_spans_with_a_call_on_each_level(tmp_path, order):
    depth, path = 5000, append(tmp_path / "run.jsonl", START, *span("0", "node", None, 0, 99))
    levels = [
        span(f"{level}", "step", f"{level - 1}", level / depth, 99)
        + span(f"call {level}", "llm", f"{level}", 2, 3, costUsd=1)
        for level in range(1, depth + 1)
    ]

    run = load_run(str(append(path, *(event for level in levels[::order] for event in level))))

    (node,) = run.children
    assert (run.cost, node.steps, run.spans[f"{depth}"].iteration) == (depth, depth, depth)
    assert {call.enclosing("node") for call in run.calls} == {node}


def test_calls_are_numbered_as_they_began_and_a_tool_stands_under_the_call_that_asked():
    events = [
        *span("early", "tool", None, 0.5, 0.6),
        *span("slow", "llm", None, 2, 9),
        *span("failed", "llm", None, 1, 1.5, status="error"),
        *span("wrapper", "llm", None, 3, 6),
        *span("quick", "llm", "wrapper", 4, 5),
        *span("asked by slow", "tool", None, 9.01, 10, attributes={"inferred": True}),
        *span("later", "tool", None, 11, 12),
    ]
    fold = JournalFold(Journal(""), 0, START)
    fold.extend(enumerate(events, 1))
    run = fold.run

    assert [run.call(number).name for number in (1, 2, 3)] == ["failed", "slow", "quick"]
    assert run.spans["wrapper"].call_number is None
    assert [run.call_number_of(tool) for tool in run.tool_calls] == [0, 2, 3]
    assert [run.calls_sent_by(100 + time) for time in (0, 2, 3.9, 50)] == [0, 2, 2, 3]
    for missing in (0, 4):
        with pytest.raises(LookupError, match=f"no call {missing}: it made 3"):
            run.call(missing)
