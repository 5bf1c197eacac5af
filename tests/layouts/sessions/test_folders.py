import base64
import json
import os
import random
import re
import stat
import sys
import time

import openai
import pytest

import sfa_logging
from sfa_logging._program import main_state
from tests.support.llm_calls import ASK, call, recording
from tests.support.llm_server import Reply
from tests.support.programs import require
from tests.support.sandbox import read_jsonl, wait_until


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def test_a_session_has_the_files_and_fields_of_the_format(sandbox, server, sessions):
    server.script(Reply("Busy", status=429), Reply("Looking", [("search", {"q": "x"})]))
    prices = {"gpt-4o": {"input": 1, "output": 10}}
    with recording(sandbox, session_dir=sessions, prices=prices) as recorded:
        sfa_logging.current_run().set_agent("helper", version="1.2")
        call("chat", server, retries=1, stream=True)

    line, (session,) = sandbox.line(), read_jsonl(sessions / "sessions.jsonl")
    name = f"{line['sessionId'][:8]}-{session['timestamp'][:10]}"
    assert session == read_json(sessions / name / "session.json")
    assert session == {
        "timestamp": session["timestamp"],
        "sessionId": line["sessionId"],
        "path": name,
        "agent": "helper",
        "version": "1.2",
    }
    failed, good = read_jsonl(sessions / name / "requests.jsonl")
    assert re.fullmatch(r"req-\d{13}-\d+", good["chatId"])
    assert good == {
        "timestamp": good["timestamp"],
        "chatId": good["chatId"],
        "runId": line["meta"]["runId"],
        "model": "gpt-4o",
        "durationMs": recorded.calls[1].duration_ms,
        "finishReason": "tool_calls",
        "toolCallsEmitted": 1,
        "inputTokens": 100,
        "outputTokens": 20,
        "costUsd": 0.0003,
        "error": None,
        "path": f"{name}/requests/{good['chatId']}",
    }
    folder = sessions / good["path"]
    assert sorted(os.listdir(folder)) == ["request.json", "response.json"]
    assert read_json(folder / "request.json") == server.requests[1].body
    response = read_json(folder / "response.json")
    assert (response["responseId"], response["error"]) == ("chatcmpl-2", None)
    assert response["summary"] == {"textParts": 1, "toolCallsEmitted": 1, "eventCount": 10}
    assert response["usage"]["raw"] == response["body"]["usage"]
    assert response["timing"]["startedAt"] <= response["timing"]["completedAt"]
    (error,) = read_jsonl(sessions / "errors.jsonl")
    assert error["sessionId"] == line["sessionId"]
    assert [error[key] for key in ("chatId", "path")] == [failed["chatId"], failed["path"]]
    assert error["error"] == failed["error"] == "HTTP 429"  # The SDK retries without reading on.
    if sys.platform != "win32":
        modes = {stat.S_IMODE(path.stat().st_mode) for path in sessions.rglob("*")}
        assert modes == {0o600, 0o700}


@pytest.mark.skipif(sys.platform == "win32", reason="needs sh")
def test_the_four_shell_queries_work_as_typed(sandbox, server, sessions):
    require("jq")
    for reply in (Reply(tool_calls=[("search", {})]), "Done"):
        server.script(reply)
        with recording(sandbox, session_dir=sessions):
            call("chat", server)

    def shell(command):
        env = {"PATH": os.pathsep.join((os.path.dirname(sys.executable), os.environ["PATH"]))}
        done = sandbox.execute("sh", "-ec", command, cwd=sessions, env=env)
        assert done.returncode == 0, done.stderr
        return done.stdout

    name = shell("tail -1 sessions.jsonl | jq -r .path").strip()
    assert name.startswith(sandbox.lines()[-1]["sessionId"][:8])
    entry = json.loads(shell('cat "$(tail -1 sessions.jsonl | jq -r .path)/requests.jsonl"'))
    query = """jq 'select(.toolCallsEmitted == 0 and .finishReason == "stop")' */requests.jsonl"""
    assert json.loads(shell(query)) == entry
    request, endpoint = f"{name}/requests/{entry['chatId']}/request.json", f"{server.url}/v1"
    assert shell(f"cat {request} | sfa-log resend - --url {endpoint}") == "Reply 3\n"
    assert server.requests[2].body == server.requests[1].body


def test_processes_of_one_session_share_a_folder_and_lose_nothing(sandbox, server, sessions):
    code = ASK + "for n in range(25):\n    ask('Hi')\n    run.info('line %s', n)"
    env = {
        "SFA_SESSION_ID": "one-session",
        "SFA_LOGGING_SESSIONDIR": sessions,
        "SFA_LOGGING_MAXSIZEMB": 0.004,
        "SFA_LOGGING_RETAINCOUNT": 1000,
    }
    script = sandbox.agent(code)
    agents = [sandbox.start(sandbox.python, script, env=env) for _ in range(4)]
    assert [agent.communicate() for agent in agents] == [("", "")] * 4
    (session,) = read_jsonl(sessions / "sessions.jsonl")
    folder = sessions / session["path"]
    entries = read_jsonl(folder / "requests.jsonl")
    assert sorted(entry["chatId"] for entry in entries) == sorted(os.listdir(folder / "requests"))
    logs = list(folder.glob("gateway*.log"))
    messages = re.findall(r"\[\S+\] sfa: line \d+", "".join(log.read_text() for log in logs))
    assert (len(entries), len(messages), len(set(messages))) == (100, 100, 100)
    assert len(logs) > 5


def test_a_session_keeps_its_folder_past_midnight_and_alike_ids_do_not_share(sandbox, sessions):
    for session_id, days_ago in (("abcdefgh-1", 1), ("abcdefgh-1", 0), ("abcdefgh-2", 1)):
        with recording(sandbox, record=False):
            main_state().lineage.session_id = session_id
            main_state().start_time = 1_700_000_000 - days_ago * 86_400
            sfa_logging.SFASessionHandler(sessions)
    found = [(one["sessionId"], one["path"]) for one in read_jsonl(sessions / "sessions.jsonl")]
    name = "abcdefgh-2023-11-13"
    assert found == [("abcdefgh-1", name), ("abcdefgh-2", f"{name}-2")]
    assert (sessions / name / "gateway.log").read_text().count("Run started") == 2


@pytest.mark.parametrize("session_id", ["../../up", "a\nb/c", "...", "\udcff"])
def test_no_session_id_leaves_the_directory(sandbox, sessions, session_id):
    with recording(sandbox, session_dir=sessions):
        for _ in range(2):
            with sfa_logging.invocation(session_id=session_id):
                pass
    _, session = read_jsonl(sessions / "sessions.jsonl")
    assert re.fullmatch(r"\w[\w.-]*", session["path"])
    assert (sessions / session["path"] / "session.json").exists()


def test_the_request_in_flight_survives_a_kill_and_render_completes_it(sandbox, server, sessions):
    server.script("First", Reply(after=0))
    script = sandbox.agent(ASK + "ask('One')\nask('Two')")
    agent = sandbox.start(sandbox.python, script, env={"SFA_LOGGING_SESSIONDIR": sessions})
    wait_until(lambda: len(server.requests) == 2)
    agent.kill()
    agent.wait()
    _, in_flight = sorted(sessions.glob("*/requests/*"))
    assert os.listdir(in_flight) == ["request.json"]
    assert read_json(in_flight / "request.json") == server.requests[1].body

    for _ in range(2):
        assert sandbox.cli("render", "last").returncode == 0
    assert read_json(in_flight / "response.json")["status"] == "unfinished"
    entries = read_jsonl(in_flight.parents[1] / "requests.jsonl")
    assert [entry["error"] for entry in entries] == [None, "still in progress when the run ended"]
    assert [error["kind"] for error in read_jsonl(sessions / "errors.jsonl")] == ["request", "run"]


def test_a_large_image_is_whole_in_its_file_and_a_note_in_transcripts(sandbox, server, sessions):
    url = (
        "data:image/png;base64," + base64.b64encode(random.Random(1).randbytes(15_000_000)).decode()
    )
    with recording(sandbox, session_dir=sessions):
        call("chat", server, [{"type": "image_url", "image_url": {"url": url}}])
    (request,) = sessions.glob("*/requests/*/request.json")
    is_whole = read_json(request) == server.requests[0].body
    assert is_whole
    assert "  [image: image/png, 15,000,000 bytes]\n" in sandbox.cli("requests", "last").stdout


def test_without_capture_requests_there_are_indexes_and_no_bodies(sandbox, server, sessions):
    with recording(sandbox, session_dir=sessions):
        sfa_logging.SFASessionHandler(sessions, capture_requests=False)
        call("chat", server)
    (index,) = sessions.glob("*/requests.jsonl")
    assert [(one["inputTokens"], one["path"]) for one in read_jsonl(index)] == [(100, None)]
    assert list(sessions.glob("*/requests")) == []


@pytest.mark.parametrize("level", ["debug", "trace"])
@pytest.mark.parametrize("is_on", [False, True])
def test_events_are_written_only_at_trace_with_capture_events(
    sandbox, server, sessions, level, is_on
):
    with recording(sandbox, session_dir=sessions, level=level, capture_events=is_on):
        seen = call("messages", server, stream=True)
    files = list(sessions.glob("*/requests/*/events.jsonl"))
    assert len(files) == (is_on and level == "trace")
    for file in files:
        events = read_jsonl(file)
        assert [event["data"] for event in events] == seen
        assert [(one["seq"], one["type"]) for one in events[:1]] == [(1, "message_start")]
        assert events[0]["timestamp"].startswith(time.strftime("%Y", time.gmtime()))


def test_a_manual_span_is_a_request_unless_it_wraps_one(sandbox, server, sessions):
    with recording(sandbox, session_dir=sessions):
        run = sfa_logging.current_run()
        with run.llm("wrapper", request="Hi"):
            call("chat", server)
        with run.llm("own", request={"prompt": "Hi"}) as span:
            span.set_output("Hello", input_tokens=1, output_tokens=2, cost=0.5)
    (index,) = sessions.glob("*/requests.jsonl")
    entries = read_jsonl(index)
    assert [entry["model"] for entry in entries] == ["gpt-4o", "own"]
    assert sorted(sessions.glob("*/requests/*")) == [sessions / one["path"] for one in entries]
    assert read_json(sessions / entries[1]["path"] / "response.json")["body"] == "Hello"


def test_failed_requests_messages_and_runs_are_all_errors(sandbox, server, sessions):
    def agent():
        with recording(sandbox, session_dir=sessions):
            sfa_logging.current_run().error("Out of ideas")
            call("chat", server)

    server.script(Reply("No such model", status=404))
    with pytest.raises(openai.NotFoundError):
        agent()
    errors = read_jsonl(sessions / "errors.jsonl")
    assert [error["kind"] for error in errors] == ["message", "request", "run"]
    (log,) = sessions.glob("*/errors.log")
    assert len(re.findall(r"^\S+ ERROR ", log.read_text(), re.MULTILINE)) == 3
    assert "\n    Traceback" in log.read_text()


@pytest.mark.warns("cannot write to")
def test_a_directory_that_cannot_be_written_costs_one_warning(sandbox, server, sessions, capsys):
    sessions.write_text("a file")
    with recording(sandbox, session_dir=sessions) as recorded:
        call("chat", server)
    assert (len(recorded.calls), capsys.readouterr().err.count("[sfa] warning")) == (1, 1)
