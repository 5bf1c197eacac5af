import pytest
from hypothesis import given
from hypothesis import strategies as st

from sfa_logging import Entry, History
from sfa_logging._history.tree import build_tree
from tests.support.records import append, record


def run(label, chain, start, end, own=None, parent=None, **fields):
    meta = {"runId": own, "parentRunId": parent}
    return record(chain, start, end, inputSummary=label, meta=meta, **fields)


def sketch(nodes):
    """Return ``a(b c?)``: labels, children in brackets, doubt, and <name> for no line."""
    return " ".join(
        (node.entry.input_summary if node.entry else f"<{node.agent}>")
        + "?" * node.ambiguous
        + (f"({sketch(node.children)})" if node.children else "")
        for node in nodes
    )


def tree_of(*records):
    return build_tree(map(Entry, sorted(records, key=lambda each: each["timestamp"])))


CASES = {
    "one agent called twice": (
        "a(b1(c1) b2(c2))",
        [("a", "a", 0, 9), ("b1", "a/b", 1, 4), ("b2", "a/b", 4.02, 8)],
        [("c1", "a/b/c", 2, 3.99), ("c2", "a/b/c", 4.04, 5)],
    ),
    "siblings at once": (
        "a(b(x1) c(x2))",
        [("a", "a", 0, 9), ("b", "a/b", 1, 8), ("c", "a/c", 1.1, 8)],
        [("x1", "a/b/x", 2, 3), ("x2", "a/c/x", 2, 3)],
    ),
    "overlapping calls that times tell apart": (
        "b1(c1) b2(c2)",
        [("b1", "b", 0, 5), ("b2", "b", 2, 9), ("c1", "b/c", 1, 4), ("c2", "b/c", 3, 8)],
    ),
    "overlapping calls that they do not": (
        "b1(c?) b2",
        [("b1", "b", 0, 5), ("b2", "b", 1, 9), ("c", "b/c", 2, 4)],
    ),
    "recursion": ("1(2(3))", [("1", "a", 0, 9), ("2", "a/a", 1, 8), ("3", "a/a/a", 2, 7)]),
    "a child that outlives its parent": ("a(b)", [("a", "a", 0, 2), ("b", "a/b", 1, 50)]),
    "a child that gets going just after": ("a(b?)", [("a", "a", 0, 2), ("b", "a/b", 2.1, 50)]),
    "missing ancestors": ("<a>(<b>(c1 c2))", [("c1", "a/b/c", 0, 1), ("c2", "a/b/c", 2, 3)]),
    "one of two calls left no line": (
        "a(b1 <b>(c))",
        [("a", "a", 0, 20), ("b1", "a/b", 1, 2), ("c", "a/b/c", 10, 11)],
    ),
    "a missing parent below each of two runs": (
        "a1(<b>(c1)) a2(<b>(c2))",
        [("a1", "a", 0, 5), ("a2", "a", 6, 9), ("c1", "a/b/c", 1, 2), ("c2", "a/b/c", 7, 8)],
    ),
    "ids settle what times do not": (
        "b1 b2(c)",
        [("b1", "b", 0, 5, "1"), ("b2", "b", 1, 9, "2"), ("c", "b/c", 2, 4, "3", "2")],
    ),
    "ids survive a late change of name": (
        "a(b)",
        [("a", "new", 0, 5, "1"), ("b", "old/b", 1, 2, "2", "1")],
    ),
    "an invocation is below its process": (
        "server(call(tool))",
        [
            ("server", "s", 0, 9, "1"),
            ("call", "s", 1, 5, "2", "1"),
            ("tool", "s/t", 2, 3, "3", "2"),
        ],
    ),
    "an id passed through an agent that does not record": (
        "a(go(c))",
        [("a", "a", 0, 9, "1"), ("go", "a/go", 1, 8), ("c", "a/go/c", 2, 3, "3", "1")],
    ),
    "an id that names none of the lines": (
        "b(c1) <b>(c2 c3)",
        [("b", "b", 0, 9, "1"), ("c1", "b/c", 1, 2, "2", "1"), ("c2", "b/c", 3, 4, "3", "gone")],
        [("c3", "b/c", 30, 40)],
    ),
    "ids in a circle": ("y(x)", [("x", "a", 0, 1, "1", "2"), ("y", "a", 0, 2, "2", "1")]),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_who_called_whom(case):
    expected, *groups = case
    assert sketch(tree_of(*(run(*each) for group in groups for each in group))) == expected


def test_within_one_whole_second_the_order_of_lines_decides():
    second = {"timestamp": "2026-02-21T12:00:00Z"}
    calls = [("c1", "b/c", 0, 0.001), ("b1", "b", 0, 0.006), ("b2", "b", 0, 0.005)]
    assert sketch(tree_of(*(run(*each, **second) for each in calls[:2]))) == "b1(c1)"
    calls.insert(2, ("c2", "b/c", 0, 0.001))
    assert sketch(tree_of(*(run(*each, **second) for each in calls))) == "b1(c1?) b2(c2)"


def test_the_longest_chain_needs_no_recursion():
    (root,) = tree_of(record("/".join(["a"] * 1000)))
    assert [level for level, _ in root.walk()] == list(range(1000))


def test_a_tree_holds_only_its_session(tmp_path):
    log = append(tmp_path / "log", run("b", "a/b", 1, 2), run("x", "a", 0, 3, sessionId="other"))
    assert sketch(History(log).tree("session-1")) == "<a>(b)"
    assert History(log).tree("session") == []


@st.composite
def calls(draw, chain=(), start=0, end=100_000, parent=None):
    """Draw runs that wait for their children, which may overlap and share names."""
    runs = []
    for _ in range(draw(st.integers(0, 3 if len(chain) < 3 and end - start > 9 else 0))):
        begins = draw(st.integers(start + 1, end - 2))
        ends = draw(st.integers(begins + 1, end - 1))
        names, label = (*chain, draw(st.sampled_from("ab"))), f"{parent}.{len(runs)}"
        runs.append((run(label, "/".join(names), begins / 100, ends / 100), parent))
        runs += draw(calls(names, begins, ends, label))
    return runs


@given(calls(), st.booleans())
def test_every_run_appears_once_and_an_unmarked_parent_is_the_true_one(runs, is_recorded):
    truth = {each["inputSummary"]: parent for each, parent in runs}
    for each, parent in runs if is_recorded else ():
        each["meta"] = {"runId": each["inputSummary"], "parentRunId": parent}
    nodes = [node for root in tree_of(*(each for each, _ in runs)) for _, node in root.walk()]
    assert sorted(node.entry.input_summary for node in nodes) == sorted(truth)
    for node in nodes:
        for child in node.children:
            is_right = truth[child.entry.input_summary] == node.entry.input_summary
            assert is_right or child.ambiguous
            assert not (is_recorded and child.ambiguous)
