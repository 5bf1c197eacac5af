"""What a release has stored opens, whole, in every later one.

`samples/1` is what two agents and a killed one left with every output on. Its LLM replies came
from the tests' loopback server, as did those of the conversation in `samples/2`. Never change
them; a new format version gets a new folder.
"""

import hashlib
import json
import shutil

import pytest

from sfa_logging import History
from sfa_logging._journal.call_figures import rates_of, tokens_of
from tests.support.networks import closed_port
from tests.support.replays import TALK
from tests.support.sandbox import ROOT

WRITTEN_AT = b"/tmp/agents/out"


@pytest.fixture
def stored(sandbox):
    folder = shutil.copytree(ROOT / "tests/samples/1", sandbox.log.parent)
    for journal in sandbox.journals():
        journal.write_bytes(journal.read_bytes().replace(WRITTEN_AT, bytes(folder)))
    return folder


def succeed(sandbox, *arguments):
    result = sandbox.cli(*arguments)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def contains(new, old):
    """Later releases may add keys, but not change what was there."""
    if isinstance(old, dict):
        return all(key in new and contains(new[key], old[key]) for key in old)
    if isinstance(old, list):
        return len(new) == len(old) and all(map(contains, new, old))
    return new == old


def test_log_and_journals(sandbox, stored):
    history = History(sandbox.log)

    parent, child = history.find()
    run = history.load(parent.run_id)

    assert (parent.exit_code, parent.input_summary, parent.cost) == (1, '{"topic":"marées"}', 0.002)
    assert [node.agent for _, node in history.tree(child.session_id)[0].walk()] == [
        "parent",
        "child",
    ]
    assert [(span.kind, span.name, span.status) for span in run.walk()] == [
        ("node", "research", "ok"),
        ("step", "Ask a colleague", "ok"),
        ("llm", "some-model", "ok"),
        ("llm", "gpt-4o", "ok"),
        ("tool", "ask", "ok"),
        ("node", "write", "error"),
    ]
    assert (run.output, run.error.type, run.journal.skipped_lines) == (
        "The moon.",
        "LookupError",
        0,
    )
    assert run.spans[history.load("child").parent_span_id].name == "ask"
    assert history.load("killed").status == "killed"


def test_documents_render_to_what_was_stored(sandbox, stored):
    patterns = (
        "results/*/parent*/*.json",
        "checkpoints/parent*/graph.json",
        "sessions/**/re*.json",
    )
    paths = [path for pattern in patterns for path in stored.glob(pattern)]
    documents = {path: json.loads(path.read_bytes()) for path in paths}
    for path in paths:
        path.unlink()

    succeed(sandbox, "render", "parent")
    succeed(sandbox, "render", "killed")

    assert len(documents) == 7
    assert [
        p for p, old in documents.items() if not contains(json.loads(p.read_bytes()), old)
    ] == []
    assert '"killed"' in next(stored.glob("results/executions/killed*/result.json")).read_text()


def test_commands_read_sessions_and_checkpoints(sandbox, stored):
    bundle = succeed(sandbox, "bundle", "parent")

    for part in ("no template", "Quite sure.", "the stream ends in [DONE]", "run.set_spec("):
        assert part in bundle
    assert "Quite sure." in succeed(sandbox, "requests", "last")
    succeed(sandbox, "prune", "--older-than", "0s")
    left = {path.name for path in stored.rglob("*") if path.is_file() and path.stat().st_size}
    assert left == {"executions.jsonl"}


def test_replay(sandbox, stored):
    result = sandbox.run(
        """
        import httpx
        body = dict(model="gpt-4o", stream=True, messages=[{"role": "user", "content": "Sure?"}])
        print(httpx.post("http://127.0.0.1:0/v1/chat/completions", json=body).text)
        """,
        env={"SFA_REPLAY": History(sandbox.log).load("parent").run_id},
    )

    assert result.stdout.split()[-1] == "[DONE]"


def test_journal_of_version_2(sandbox):
    shutil.copytree(ROOT / "tests/samples/2", sandbox.log.parent)
    what_the_server_got = "60d112271b9c7453507436e201c6a9ba2bb97409bfa56f7a1587f7d40c34e973"

    run = History(sandbox.log).load("reader")

    requests = json.dumps([call.input for call in run.calls])
    assert hashlib.sha256(requests.encode()).hexdigest() == what_the_server_got
    assert (run.status, run.output, run.journal.skipped_lines) == (
        "completed",
        "It is the moon.",
        0,
    )
    drawn, *read = run.tool_calls
    assert (len(drawn.output["png"]), drawn.output["$sfa"], len(read)) == (344, 1, 10)
    assert read[-1].output in [event["message"] for event in run.events("log")]
    assert run.calls[-1].end_event["events"][1]["data"]["choices"][0]["delta"] == {
        "content": "It i"
    }


def test_estimates_finer_counts_and_a_providers_tool(sandbox):
    """`samples/calls-2` has two calls to a mock: an interaction, and a stream without usage."""
    shutil.copytree(ROOT / "tests/samples/calls-2", sandbox.log.parent)
    history = History(sandbox.log)

    run = history.load("searcher")

    searched, streamed = run.calls
    assert tokens_of(searched) == (1000, 100, 400, 0, 40)
    assert (streamed.usage.cost_text[0], rates_of(streamed)) == ("~", (2, 8, 2, 2))
    assert [(tool.name, tool.output) for tool in run.tool_calls] == [
        ("google_search", "The moon pulls.")
    ]
    assert (run.usage.estimated_calls, sandbox.line()["meta"]["estimatedCalls"]) == (1, 1)


def test_opaque_exchanges_are_read_and_replayed(sandbox):
    shutil.copytree(ROOT / "tests/samples/exchanges-1", sandbox.log.parent)
    run = History(sandbox.log).load("narrator")
    assert [(exchange.name, exchange.status) for exchange in run.exchanges.values()] == [
        ("GET 127.0.0.1/search", "ok"),
        ("POST /v1/conversations", "ok"),
    ]

    code = """
        import os
        from urllib.request import urlopen
        base = os.environ["OPENAI_BASE_URL"]
        print(urlopen(base.removesuffix("v1") + "search?q=tides").read())
        print(urlopen(base + "/conversations", b"{}").read())
        print(urlopen(base + "/audio/speech", b'{"model": "tts-1", "input": "Tides"}').read())
    """
    with closed_port() as nowhere:
        done = sandbox.run(code, env={"SFA_REPLAY": run.run_id, "OPENAI_BASE_URL": f"{nowhere}/v1"})
    assert done.stdout.splitlines() == [
        repr(b"The moon.\r\n"),
        repr(b'{ "id" : "thing_1", "text": "Heard", "input_tokens": 7 }'),
        repr(b"\xff\xfb\x90\0"),
    ]


def test_a_requests_fingerprint_and_a_replays_unused_answers_are_read(sandbox):
    shutil.copytree(ROOT / "tests/samples/masked-requests-1", sandbox.log.parent)
    assert "replay incomplete" in sandbox.cli("list").stdout

    code = """
        import httpx, os
        url = os.environ["OPENAI_BASE_URL"].removesuffix("v1") + "users"
        for password in ("other-Secret-2", "first-Secret-1"):
            print(httpx.post(url, json={"password": password}).status_code)
    """
    with closed_port() as nowhere:
        done = sandbox.run(code, env={"SFA_REPLAY": "last", "OPENAI_BASE_URL": f"{nowhere}/v1"})
    assert done.stdout.split() == ["400", "200"]


def test_recorded_standard_input_is_given_again(sandbox):
    shutil.copytree(ROOT / "tests/samples/stdin-1", sandbox.log.parent)
    code = "import sys\nprint(ask(sys.stdin.buffer.read().decode('latin-1')))"
    script = sandbox.write("reader.py", TALK + code)
    with closed_port() as nowhere:
        variables = {"OPENAI_BASE_URL": f"{nowhere}/v1"}
        done = sandbox.cli("python", "--replay", "reader", script, env=variables)
    assert (done.returncode, done.stdout) == (0, "Reply 1\n")


def test_the_time_zone_and_the_fingerprint_of_a_secret_are_used_in_a_replay(sandbox):
    """`samples/matching-1` was recorded nine hours east of UTC. Its key is made up."""
    shutil.copytree(ROOT / "tests/samples/matching-1", sandbox.log.parent)
    code = """
import datetime, sfa_logging
@sfa_logging.current_run().tool("sign_in", replay=True)
def sign_in(password):
    return "ran again"
print(ask(f"It is {datetime.datetime.now():%Y-%m-%d %H:%M:%S}"))
for password in ("other-Secret-2", "first-Secret-1"):
    try:
        print(sign_in(password))
    except RuntimeError:
        print("refused")
"""
    with closed_port() as nowhere:
        variables = {"SFA_REPLAY": "signer", "OPENAI_BASE_URL": f"{nowhere}/v1"}
        done = sandbox.run(TALK + code, env=variables)
    assert done.stdout.splitlines() == ["Reply 1", "refused", "signed in"]
