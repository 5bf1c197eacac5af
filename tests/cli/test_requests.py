import json

import pytest

import sfa_logging
from tests.support import llm_calls
from tests.support.llm_calls import call, recording
from tests.support.llm_server import Reply

server = llm_calls.server


@pytest.fixture
def runs(sandbox, server):
    """Two runs, whose four calls have the answers 1 (refused), 2, 3 and 4."""
    server.script(
        Reply("Busy", status=429), "Paris \x1b[2J", Reply(tool_calls=[("look", {"q": 1})])
    )
    with recording(sandbox, agent="first") as first:
        call("chat", server, "Capital of France?", retries=1)
    with recording(sandbox, agent="second") as second:
        call("messages", server, "Weather?")
        with sfa_logging.current_run().llm("own", "Hi") as span:
            span.set_output("Hello")
    return first, second


def test_the_filters_choose_calls_newest_first(sandbox, runs):
    first, second = runs
    ids = [span.attributes["requestId"] for span in (*first.calls, *second.calls)]
    cases = {
        (): [4, 3, 2, 1],
        ("-n", 3): [4, 3, 2],
        ("--failed",): [1],
        ("--run", "last"): [4, 3],
        ("--session", first.run.session_id[:8]): [2, 1],
        ("--agent", "second", "--model", "CLAUDE"): [3],
        ("--finish", "stop", "--since", "1h"): [2],
        ("--grep", "paris"): [2],
        ("--until", "2020-01-01"): [],
    }
    for options, expected in cases.items():
        lines = sandbox.cli("requests", "--json", *options).stdout.splitlines()
        assert [ids.index(json.loads(line)["chatId"]) + 1 for line in lines] == expected, options


def test_the_table_shows_each_calls_figures_and_result(sandbox, runs):
    header, *rows = sandbox.cli("requests").stdout.splitlines()
    assert header.split() == ["REQUEST", "AGENT", "MODEL", "TIME", "IN", "OUT", "COST", "RESULT"]
    assert rows[1].split()[4:] == ["100", "20", "$0.0002", "tool_calls"]
    assert rows[3].endswith("-  HTTP 429: Busy")


def test_one_call_is_shown_in_full_and_as_text(sandbox, server, runs):
    request_id = runs[0].calls[1].attributes["requestId"]
    shown = sandbox.cli("requests", request_id).stdout
    assert shown.endswith("user:\n  Capital of France?\n\nassistant:\n  Paris \\x1b[2J\n")
    whole = json.loads(sandbox.cli("requests", request_id, "--json").stdout)
    assert (whole["request"], whole["response"]["id"]) == (server.requests[1].body, "chatcmpl-2")
    for reference, message in (("req-", "more than one request"), ("nope", "no request matches")):
        done = sandbox.cli("requests", reference)
        assert (done.returncode, message in done.stderr) == (1, True)


def test_the_filters_also_choose_the_last_call(sandbox, runs):
    ids = [span.attributes["requestId"] for span in runs[0].calls]
    for options, expected in [(["--failed"], ids[0]), (["--agent", "first"], ids[1])]:
        shown = json.loads(sandbox.cli("requests", "last", "--json", *options).stdout)
        assert shown["chatId"] == expected
    done = sandbox.cli("requests", "last", "--model", "unheard-of")
    assert (done.returncode, done.stderr) == (1, "sfa-log: no recorded LLM call matches\n")


def test_the_json_of_a_search_has_the_line_that_was_found(sandbox, runs):
    found = json.loads(sandbox.cli("requests", "--grep", "weather", "--json").stdout)
    assert (found["runId"], found["call"], found["text"]) == (runs[1].run.run_id, 1, "Weather?")


def test_with_nothing_recorded_it_says_how_to_start(sandbox):
    done = sandbox.cli("requests")
    assert (done.returncode, done.stdout) == (0, "")
    assert "SFA_LOGGING_RECORD=1" in done.stderr
    assert not sandbox.log.parent.exists()
