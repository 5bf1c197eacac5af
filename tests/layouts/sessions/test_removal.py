import os
import sys

import pytest

import sfa_logging
from sfa_logging._layouts.stored import layouts_of
from sfa_logging._program import main_state
from tests.support.llm_calls import call, recording
from tests.support.llm_server import Reply
from tests.support.sandbox import read_jsonl


def agent(sandbox, server, sessions, word, session_id="shared", then=None, **options):
    server.script(Reply(f"{word} failed", status=500))
    with recording(sandbox, record=False, **options) as recorded:
        main_state().lineage.session_id = session_id
        sfa_logging.SFASessionHandler(sessions)
        call("chat", server, word, retries=1)
        for _ in range(10):
            sfa_logging.current_run().error("%s\nand %s again", word, word)
        if then:
            then(sfa_logging.current_run())
    return recorded.run


def contents(sessions):
    """Return what the files say, whichever archive of a log it has moved to."""
    files = (path for path in sessions.rglob("*") if path.is_file())
    return sorted(line for path in files for line in path.read_text().splitlines())


@pytest.mark.parametrize("log_format", ["text", "json"])
@pytest.mark.parametrize("way", ["suppress", "remove"])
def test_one_run_is_taken_out_of_a_shared_folder(sandbox, server, sessions, way, log_format):
    env = {"SFA_LOGGING_MAXSIZEMB": "0.001", "SFA_LOGGING_RETAINCOUNT": "99"}
    options = {"format": log_format, "env": env}
    agent(sandbox, server, sessions, "kept", **options)
    before = contents(sessions)
    if way == "suppress":
        agent(sandbox, server, sessions, "dropped", then=sfa_logging.Run.suppress, **options)
    else:
        (layout,) = layouts_of(agent(sandbox, server, sessions, "dropped", **options))
        assert contents(sessions) != before
        layout.remove()
    assert contents(sessions) == before
    assert len(list(sessions.glob("*/requests/*"))) == 2
    assert len(list(sessions.glob("*/gateway-*.log"))) > 0


def test_the_last_run_takes_the_session_with_it_and_no_other(sandbox, server, sessions):
    other = agent(sandbox, server, sessions, "other", session_id="another")
    before = contents(sessions)
    runs = [agent(sandbox, server, sessions, word) for word in ("first", "second")]
    first, second = (layouts_of(run)[0] for run in runs)
    assert {os.path.basename(path) for path in first.files()} == {
        "request.json",
        "response.json",
        runs[0].run_id,
    }
    first.remove()
    assert os.path.join(second.place, "gateway.log") in second.files()
    second.remove()
    assert not os.path.exists(second.place)
    assert contents(sessions) == before
    assert [one["sessionId"] for one in read_jsonl(sessions / "sessions.jsonl")] == ["another"]
    layouts_of(other)[0].remove()
    assert contents(sessions) == []


@pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")
def test_users_files_and_what_links_lead_to_are_never_deleted(sandbox, server, sessions):
    (layout,) = layouts_of(agent(sandbox, server, sessions, "word"))
    first, second = sorted(sessions.glob("*/requests/*"))
    (first / "notes.txt").write_text("mine")
    second.rename(sandbox.work / "moved")
    second.symlink_to(sandbox.work / "moved")
    layout.remove()
    assert os.listdir(first) == ["notes.txt"]
    assert sorted(os.listdir(sandbox.work / "moved")) == ["request.json", "response.json"]


def test_rendering_a_finished_run_changes_nothing(sandbox, server, sessions):
    (layout,) = layouts_of(agent(sandbox, server, sessions, "word"))
    before = contents(sessions)
    layout.render()
    assert contents(sessions) == before


def test_prune_takes_runs_out_of_their_sessions_and_ends_the_empty_ones(sandbox, server, sessions):
    def costs_a_dollar(run):
        with run.llm("dear") as span:
            span.set_output("Hi", cost=1)

    agent(sandbox, server, sessions, "kept", then=costs_a_dollar)
    before = contents(sessions)
    for session_id in ("shared", "shared", "another", "another"):
        agent(sandbox, server, sessions, "cheap", session_id)
    done = sandbox.cli("prune", "--cheaper-than", "0.5")
    assert (done.stderr, "Deleted 4 runs" in done.stdout) == ("", True)
    assert contents(sessions) == before
    assert len([path for path in sessions.iterdir() if path.is_dir()]) == 1
