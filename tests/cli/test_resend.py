import json

import pytest

from sfa_logging._cli.resending import Destination, choose_destination, guess_wire
from sfa_logging._llm.formats import WIRES
from tests.support import llm_calls
from tests.support.llm_calls import APIS, call, recording
from tests.support.llm_server import ANTHROPIC_KEY, OPENAI_KEY, LlmServer, Reply

server = llm_calls.server
BODY = {"model": "local", "messages": [{"role": "user", "content": "Zoë"}]}


def key_of(received):
    header = received.headers.get("authorization") or received.headers.get("x-api-key")
    return header and header.removeprefix("Bearer ")


@pytest.mark.parametrize("api", APIS)
def test_a_call_is_sent_again_from_its_id_its_file_or_stdin(sandbox, server, api):
    with recording(sandbox, session_dir=sandbox.root / "sessions") as recorded:
        call(api, server, stream=api != "chat")
    (file,) = sandbox.root.glob("sessions/*/requests/*/request.json")
    stored = sandbox.stored_bytes()
    outputs = [
        sandbox.cli("resend", recorded.calls[0].attributes["requestId"]).stdout,
        sandbox.cli("resend", file).stdout,
        sandbox.cli("resend", "-", input=file.read_text()).stdout,
    ]
    assert outputs == ["Reply 2\n", "Reply 3\n", "Reply 4\n"]
    first, *others = ((one.path, one.body, key_of(one)) for one in server.requests)
    assert others == [first] * 3
    assert sandbox.stored_bytes() == stored


def test_it_can_go_to_another_url_and_model(sandbox, server):
    with recording(sandbox):
        call("messages", server, extra_headers={"anthropic-beta": "a-feature"})
    with LlmServer() as other:
        done = sandbox.cli("resend", "last", "--url", other.url, "--model", "newer", "--json")
    (received,) = other.requests
    assert (received.path, key_of(received)) == ("/v1/messages", ANTHROPIC_KEY)
    assert received.headers["anthropic-beta"] == "a-feature"
    assert received.body == {**server.requests[0].body, "model": "newer"}
    assert json.loads(done.stdout)["content"] == [{"type": "text", "text": "Reply 1"}]


def test_a_recorded_url_that_is_not_configured_gets_no_key(sandbox, server):
    with LlmServer() as other:
        with recording(sandbox):
            call("chat", other)
        done = sandbox.cli("resend", "last")
    assert (done.stdout, key_of(other.requests[1]), server.requests) == ("Reply 2\n", None, [])
    assert "Sending no key" in done.stderr


@pytest.mark.parametrize(
    ("configured", "recorded", "is_trusted"),
    [
        ("", "https://api.openai.com/v1/chat/completions", True),
        ("", "http://api.openai.com/v1/chat/completions", False),
        ("", "https://api.openai.com.example/v1/chat/completions", False),
        ("https://gateway.example/a/v1/", "https://gateway.example/a/v1/chat/completions", True),
        ("https://gateway.example/a/v1", "https://gateway.example/b/v1/chat/completions", False),
        ("https://gateway.example/a/v1", "https://api.openai.com/v1/chat/completions", False),
    ],
)
def test_only_the_configured_endpoint_is_trusted(monkeypatch, configured, recorded, is_trusted):
    monkeypatch.setenv("OPENAI_BASE_URL", configured)
    assert choose_destination(WIRES["chat"], None, recorded) == Destination(recorded, is_trusted)


@pytest.mark.parametrize(
    ("recorded", "is_trusted"),
    [
        ("https://gateway.example/a/v1/models/any:streamGenerateContent?alt=sse", True),
        ("https://gateway.example/b/v1beta/models/any:generateContent", False),
        ("https://gateway.example/a/../b/v1beta/models/any:generateContent", False),
        ("https://other.example/a/v1beta/models/https:generateContent", False),
    ],
)
def test_a_model_in_the_url_does_not_widen_the_trust(monkeypatch, recorded, is_trusted):
    monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", "https://gateway.example/a")
    assert choose_destination(WIRES["gemini"], None, recorded, "m").is_trusted == is_trusted


def test_a_redirect_is_not_followed(sandbox, server):
    with LlmServer() as other:
        server.script(Reply(status=302, body=b"", headers={"location": f"{other.url}/v1/models"}))
        done = sandbox.cli("resend", "-", input=json.dumps(BODY))
    assert (done.returncode, done.stderr) == (1, "sfa-log: HTTP 302\n")


def test_a_refusal_is_shown_without_the_key(sandbox, server):
    server.script(Reply("Wrong key plain-words-here", status=401))
    options = {"input": json.dumps(BODY), "env": {"MINE": "plain-words-here"}}
    done = sandbox.cli("resend", "-", "--key-env", "MINE", **options)
    assert (done.returncode, done.stderr) == (1, "sfa-log: HTTP 401: Wrong key ***\n")
    assert key_of(server.requests[0]) == "plain-words-here"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_sent_like_a_clean_one(sandbox, server, encoding):
    text = json.dumps(BODY, ensure_ascii=False, indent=2).replace("\n", "\r\n")
    (sandbox.work / "request.json").write_bytes(text.encode(encoding))
    assert sandbox.cli("resend", "request.json").returncode == 0
    assert (server.requests[0].body, key_of(server.requests[0])) == (BODY, OPENAI_KEY)


@pytest.mark.parametrize(
    ("arguments", "text", "env", "message"),
    [
        (["-"], "{oops", {}, "stdin is not JSON"),
        (["-"], "[" * 200_000, {}, "nested too deeply"),
        (["-"], '{"body": 1}', {}, "not a request body"),
        (["-"], None, {"OPENAI_BASE_URL": None}, "give --url or set OPENAI_BASE_URL"),
        (["-"], None, {"SFA_REPLAY": "a-run"}, "nothing is sent while SFA_REPLAY is set"),
        (["-", "--url", "not-a-url"], None, {}, "not an http:// or https:// URL"),
        (["-", "--key-env", "UNSET"], None, {}, "UNSET is not set"),
        (["missing.json"], "", {}, "No such file"),
        (["last"], "", {}, "no LLM call has been recorded"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_gets_one_clear_line(sandbox, server, arguments, text, env, message):
    done = sandbox.cli("resend", *arguments, input=text or json.dumps(BODY), env=env)
    assert (done.returncode, len(done.stderr.splitlines()), server.requests) == (1, 1, [])
    assert message in done.stderr


def test_a_dropped_connection_is_an_error(sandbox, server):
    server.script(Reply(after=0, then="cut"))
    done = sandbox.cli("resend", "-", input=json.dumps(BODY))
    assert (done.returncode, done.stderr.startswith("sfa-log: no whole answer from")) == (1, True)


@pytest.mark.parametrize(
    ("role", "url", "api"),
    [
        ("user", "http://127.0.0.1:1/v1", "chat"),
        ("user", "http://127.0.0.1:2", "messages"),
        ("system", None, "chat"),
        ("user", None, "messages"),
    ],
)
def test_format_follows_the_configured_url_and_the_roles_before_the_name(
    monkeypatch, role, url, api
):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1/v1")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:2")
    body = {"model": "claude-x", "max_tokens": 1, "messages": [{"role": role, "content": "a"}]}

    assert guess_wire(body, url).api == api
