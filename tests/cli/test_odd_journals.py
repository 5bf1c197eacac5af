"""Journals that were edited or damaged: the file is named, and the rest is read."""

import json
import math
import random

import pytest

from sfa_logging import History
from sfa_logging._cli.main import main
from tests.support.otlp_receiver import Receiver
from tests.support.records import append

AGENT = """
    import logging
    run.set_spec({"goal": "g", "nodes": [{"id": "n"}]})
    with run.node("n", tools=["t"]), run.step("think"):
        with run.llm("m", {"messages": [{"role": "user", "content": "Why?"}]}) as call:
            call.set_output("Tides.", input_tokens=2, output_tokens=1, cost=0.5)
        run.warning("careful")
        run.edge("n", "o", "ok")
        run.artifact("a.txt", "notes")
        with run.tool("t", {"a": 1}):
            raise KeyError("lost")
"""
ODD_VALUES = [None, math.nan, -math.inf, 10**400, -1, 1e11, True, "\ud800", [[]], {"a": {}}]
VIEWS = [
    "show agent --json",
    "show agent --events",
    "show agent",
    "tree agent",
    "cost agent",
    "cost agent --json",
    "grep .",
    "stats --by tool --by project",
    "requests",
    "requests last",
    "bundle agent",
    "report agent -o -",
    "export --include-content",
    "pack agent -o -",
    "list --unfinished",
    "du",
    "prune --cheaper-than 9 --dry-run",
]


@pytest.fixture
def journal(sandbox):
    sandbox.run(AGENT, env={"SFA_LOGGING_RESULTDIR": sandbox.root / "results"})
    return sandbox.journals()[0]


@pytest.fixture
def view_all(sandbox, monkeypatch, capfd):
    """Run every view in this process, where a traceback fails the test."""

    def view_all():
        statuses = {view: main([*view.split(), "--file", str(sandbox.log)]) for view in VIEWS}
        return statuses, capfd.readouterr()

    with Receiver() as receiver:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", receiver.url)
        monkeypatch.setenv("no_proxy", "*")
        yield view_all


def spoilt(value, odd):
    """Yield copies of a JSON value in which one part, at any depth, is odd."""
    for key in value if isinstance(value, dict) else range(len(value)):
        inner = spoilt(value[key], odd) if isinstance(value[key], (dict, list)) else ()
        for replacement in () if key == "v" else (odd, *inner):  # A newer version is refused.
            copy = value.copy()
            copy[key] = replacement
            yield copy


def test_no_odd_value_ends_a_view(journal, view_all):
    events = list(map(json.loads, journal.read_bytes().splitlines()))
    variants = [each for odd in ODD_VALUES for each in spoilt(events, odd)]
    for variant in random.Random(1).sample(variants, 40):
        journal.write_text("".join(json.dumps(event) + "\n" for event in variant))
        statuses, printed = view_all()
        # The line that is lost may be the call's.
        assert {view for view in VIEWS if statuses[view]} <= {"requests last"}, printed.err


def test_a_broken_line_is_told_of_with_its_file(sandbox, journal):
    append(journal, b"<<<<<<< HEAD\n")
    for view in ("show", "bundle last", "report last -o -", "requests"):
        assert f"skipped 1 broken line in {journal}" in sandbox.cli(*view.split()).stderr


def test_a_journal_without_its_first_line_is_read_from_the_second(sandbox, journal):
    journal.write_bytes(journal.read_bytes()[9:])

    result = sandbox.cli("show", "agent")
    run = History(sandbox.log).load("agent")

    assert (run.session_id, run.status, run.cost) == (sandbox.line()["sessionId"], "failed", 0.5)
    assert (result.returncode, str(journal) in result.stderr) == (0, True)
    assert json.loads(sandbox.cli("du", "--json").stdout)["total"]["results"] > 0
    assert str(journal) in sandbox.cli("prune", "--older-than", "0s").stderr
    assert (sandbox.journals(), list(sandbox.root.glob("results/*/*"))) == ([], [])


def test_spans_1200_deep_are_shown(sandbox, view_all):
    code = """
        from contextlib import ExitStack
        with ExitStack() as stack:
            for level in range(1200):
                stack.enter_context(run.node(f"level {level}"))
            with run.llm("m", "Why?"):
                raise KeyError("at the bottom")
    """
    sandbox.run(code, env={"SFA_LOGGING_RECORD": 1})

    statuses, printed = view_all()

    assert set(statuses.values()) == {0}
    assert "node level 1199 > llm m" in printed.out
