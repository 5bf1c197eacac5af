"""Conversations within one process, and the share of each call in a run's cost."""

import json

import pytest

import sfa_logging
from sfa_logging._history.groups import conversation_groups
from sfa_logging._history.timeline import timeline
from sfa_logging._history.tree import run_tree
from sfa_logging._journal.call_usage import usage_by_call
from sfa_logging._journal.file import Journal
from sfa_logging._journal.finder import RunFinder
from sfa_logging._views.report.session import SessionPage
from tests.support.llm_calls import recording
from tests.support.mocked_calls import post

PRICES = {"m": {"input": 1000, "output": 0}}
URL = "http://127.0.0.1/v1"


class Agent:
    """Each of its calls costs a tenth of a cent for each of its `tokens`."""

    def __init__(self, task, tokens=1):
        self.messages = [{"role": "user", "content": task}]
        self.tokens = tokens

    def turn(self, text, status=200):
        said = {"role": "assistant", "content": text}
        usage = {"prompt_tokens": self.tokens, "completion_tokens": 1}
        system = {"role": "system", "content": f"This is turn {len(self.messages)}."}
        request = {"model": "m", "messages": [system, *self.messages]}
        reply = {"choices": [{"message": said}], "usage": usage}
        post(f"{URL}/chat/completions", request, reply if status == 200 else {}, status=status)
        if status == 200:
            self.messages += [said, {"role": "user", "content": "Go on"}]


def numbers(recorded):
    groups = conversation_groups(recorded.run)
    return [[call.call_number for call in group.calls] for group in groups]


@pytest.fixture
def team(sandbox):
    """A parent, and two subagents whose calls alternate and whose replies are alike."""
    with recording(sandbox, prices=PRICES) as recorded:
        parent, finder, tester = Agent("Fix it", 100), Agent("Find it", 10), Agent("Test it")
        parent.turn("I delegate")
        for agent in (finder, tester, finder, tester, tester):
            agent.turn("Working")
        parent.turn("Done")
    return recorded


def test_each_conversation_is_a_group_with_its_own_cost(team):
    groups = conversation_groups(team.run)
    assert numbers(team) == [[1, 7], [2, 4], [3, 5, 6]]
    costs = [(group.label, group.usage.cost) for group in groups]
    assert costs == [("Fix it", 0.2), ("Find it", 0.02), ("Test it", 0.003)]


def test_show_and_the_viewer_have_the_groups(sandbox, team):
    printed = sandbox.cli("show", "last").stdout
    assert "llm m #4 [2]" in printed
    assert "[2] 2 20 2 $0.0200 Find it" in " ".join(printed.split())

    shown = json.loads(sandbox.cli("show", "last", "--json").stdout)
    finder = RunFinder(str(sandbox.log))
    session = SessionPage("s", timeline(finder, [run_tree(finder, team.run)]))
    page = session.data(session.rows)
    for groups, rows in (
        (shown["conversations"], shown["outline"]),
        (page["conversations"], page["rows"]),
    ):
        assert [group["costUsd"] for group in groups] == [0.2, 0.02, 0.003]
        assert [row["conversation"] for row in rows[1:]] == [1, 2, 3, 2, 3, 3, 1]


def test_a_retry_a_sliding_window_and_a_rewritten_reply_stay_in_the_conversation(sandbox):
    with recording(sandbox) as recorded:
        agent = Agent("Fix it")
        agent.turn("", status=429)
        agent.turn("One")
        agent.messages[1] = {"role": "assistant", "content": "(shortened)"}
        agent.turn("Two")
        del agent.messages[:2]
        agent.turn("Three")
        Agent("Fix it").turn("Again from the start")
    assert numbers(recorded) == [[1, 2, 3, 4], [5]]


def test_two_conversations_with_one_task_are_told_apart_by_their_replies(sandbox):
    with recording(sandbox) as recorded:
        first, second = Agent("Fix it"), Agent("Fix it")
        for turn in range(12):
            first.turn(f"Left {turn}")
            second.turn(f"Right {turn}")
    assert numbers(recorded) == [list(range(1, 25, 2)), list(range(2, 25, 2))]


@pytest.mark.parametrize("turns_at_once", [1, 6])
def test_windows_that_slide_to_equal_messages_stay_apart(sandbox, turns_at_once):
    with recording(sandbox) as recorded:
        agents = {"Left": Agent("Fix it"), "Right": Agent("Test it")}
        for turn in range(1, 13):
            for side, agent in agents.items():
                agent.turn(f"{side} {turn}")
                if turn % turns_at_once == 0:
                    del agent.messages[:-3]
    assert numbers(recorded) == [list(range(1, 25, 2)), list(range(2, 25, 2))]


def test_the_first_reply_may_come_after_many_messages(sandbox):
    with recording(sandbox) as recorded:
        agent = Agent("Fix it")
        agent.messages += [{"role": "user", "content": f"File {number}"} for number in range(80)]
        agent.turn("One")
        agent.turn("Two")
        del agent.messages[81:]
        agent.turn("Again from the start")
    assert numbers(recorded) == [[1, 2], [3]]


def test_only_the_start_of_a_growing_conversation_is_read(sandbox, monkeypatch):
    with recording(sandbox) as recorded:
        agent = Agent("Fix it")
        for turn in range(60):
            agent.turn(f"Reply {turn}")
    run = recorded.run
    lines_read = []
    read_line = Journal._value_line

    def note_and_read(*arguments):
        lines_read.append(read_line(*arguments))
        return lines_read[-1]

    monkeypatch.setattr(Journal, "_value_line", note_and_read)

    assert [len(group.calls) for group in conversation_groups(run)] == [60]
    assert "Reply 1" in str(lines_read)
    assert "Reply 50" not in str(lines_read)


def test_a_reply_may_be_followed_by_its_id(sandbox):
    with recording(sandbox) as recorded:
        for reply_id, previous in (("a", None), ("b", None), ("c", "a"), ("d", "b"), ("e", "c")):
            request = {"model": "m", "input": "Go on", "previous_response_id": previous}
            post(f"{URL}/responses", request, {"id": reply_id, "object": "response", "output": []})
    assert numbers(recorded) == [[1, 3, 5], [2, 4]]


@pytest.mark.parametrize(("reported", "costs"), [({}, [0.001, 0.01]), ({"cost": 5}, [0, 5])])
def test_what_a_wrapper_reports_goes_to_its_last_call(sandbox, reported, costs):
    with recording(sandbox, prices=PRICES) as recorded, sfa_logging.current_run().llm("m") as span:
        Agent("One").turn("Hi")
        Agent("Two", tokens=10).turn("Hi")
        span.set_output("Hi", **reported)
    shares = usage_by_call(recorded.run).values()
    assert [(share.cost, share.input_tokens) for share in shares] == [(costs[0], 1), (costs[1], 10)]
    assert sum(costs) == pytest.approx(recorded.run.cost)
