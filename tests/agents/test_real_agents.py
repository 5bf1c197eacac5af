"""Real, unchanged coding agents are recorded, replayed, packed and resumed: `make test-agents`."""

import shutil
import tempfile
from pathlib import Path

import pytest

from tests.agents.coding_agents import AGENTS
from tests.agents.desk import Desk, kill_with_children
from tests.agents.scripted_model import TASK, ScriptedModel
from tests.support.sandbox import wait_until

pytestmark = [pytest.mark.agents, pytest.mark.timeout(1800)]


class Recording:
    """An agent's finished run, which the tests share."""

    def __init__(self, model, root):
        self.model = model
        self.root = root
        self.desk = Desk(model, root / "ann")
        shutil.copytree(self.desk.folder, root / "origin")
        model.folder = self.desk.folder
        self.outcome = self.desk.run(*self.desk.behind_proxy())
        self.requests = list(model.requests)
        self.calls = len(self.requests)
        assert self.outcome.status == 0, self.outcome.printed
        self.pack = root / "run.pack.jsonl"
        assert self.desk.sfa_log("pack", "last", "-o", self.pack).status == 0

    def new_desk(self, name, folder_name="calc"):
        desk = Desk(self.model, self.root / name, folder_name, self.root / "origin")
        self.model.folder = desk.folder
        return desk

    def assert_answers_all(self, desk, *command):
        before = desk.state(), len(self.model.requests)
        outcome = desk.run(*command)
        assert (outcome.status, desk.counts()) == (0, (self.calls, 0, 0)), outcome.printed
        assert (desk.state(), len(self.model.requests)) == before
        print(outcome.printed[outcome.printed.rindex("sfa-log: replay of") :])


@pytest.fixture(scope="module", params=AGENTS, ids=lambda agent: agent.name)
def recording(request):
    # Not in the system's temporary folder, where made-up names may differ anyway.
    root = Path(tempfile.mkdtemp(prefix="sfa-agents-", dir="/var/tmp")).resolve()
    with ScriptedModel(request.param) as model:
        yield Recording(model, root)
    shutil.rmtree(root)


def test_1_recording_does_not_change_the_agent(recording):
    model, agent = recording.model, recording.model.agent
    files, history, uncommitted = recording.desk.state()
    assert ("a + b" in files["calc.py"], history.count("\n") > 2, uncommitted) == (True, True, "")
    assert (recording.calls >= 10, bool(model.subagent_calls)) == (True, bool(agent.delegate))

    desk = recording.new_desk("alone")
    first = len(model.requests)
    outcome = desk.run(*agent.alone(agent.command(TASK, desk.home), model.url))

    assert (outcome.status, desk.state()) == (0, recording.desk.state()), outcome.printed
    assert outlines(model.requests[first:]) == outlines(recording.requests)


def outlines(requests):
    """Return what each request asks for: its endpoint, options, tools and number of turns."""
    found = []
    for request in requests:
        body = request.body
        turns = body.get("messages") or body.get("input") or body.get("contents")
        found.append((request.path, sorted(body), len(body.get("tools", ())), len(turns)))
    return sorted(found)


def test_2_it_is_replayed_at_once(recording):
    desk = recording.desk
    recording.assert_answers_all(desk, *desk.cli("replay", "last"))


def test_3_its_pack_is_replayed_in_a_clone_of_another_name_in_another_home(recording):
    desk = recording.new_desk("bob", "their-copy")
    recording.assert_answers_all(desk, *desk.behind_proxy("--replay", recording.pack))


def test_4_a_changed_task_is_refused(recording):
    desk = recording.desk
    paid = len(recording.model.requests)
    other = TASK.replace("and commit", "but do not commit")
    outcome = desk.run(*desk.behind_proxy("--replay", "last", task=other))

    answered, live, refused = desk.counts()
    assert (answered, live, refused > 0, len(recording.model.requests)) == (0, 0, True, paid)
    assert outcome.status != 0, outcome.printed


def test_5_after_a_kill_only_the_rest_is_paid_for(recording):
    model = recording.model
    desk = recording.new_desk("killed")
    finished = recording.calls // 2
    model.hangs_at = len(model.requests) + finished + 1
    process = desk.start(*desk.behind_proxy())
    try:
        wait_until(lambda: len(model.requests) == model.hangs_at, 600)
        wait_until(lambda: desk.finished_calls() == finished)
    finally:
        kill_with_children(process)

    outcome = desk.sfa_log("replay", "last", "--live")

    rest = recording.calls - finished
    assert (outcome.status, desk.counts()) == (0, (finished, rest, 0)), outcome.printed
    assert len(model.requests) - model.hangs_at == rest


def test_6_it_is_replayed_a_week_later(recording):
    desk = recording.desk
    desk.backdate(7)
    recording.assert_answers_all(desk, *desk.cli("replay", "last"))
