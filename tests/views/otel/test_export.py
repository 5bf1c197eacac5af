import json
import os
import socket
import sys
from contextlib import suppress

import httpx
import pytest
from google.rpc.status_pb2 import Status as RpcStatus
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

import sfa_logging
from sfa_logging import History
from sfa_logging._views.otel import content, runs, sender
from tests.support.llm_calls import recording
from tests.support.llm_server import LlmServer, Reply
from tests.support.otlp_receiver import Receiver
from tests.support.records import append, record
from tests.support.tool_loops import agent

RECORD = {"SFA_LOGGING_RECORD": "1"}
TEAM = """
    import os, subprocess, sys
    run.set_agent("lead", "1.2.3")
    run.set_input("PRIVATE input")
    run.meta["customer"] = "PRIVATE meta"
    run.warning("PRIVATE message")
    with run.node("research", type="react") as node, run.step("PRIVATE thought"):
        with run.llm("model-a", [{"role": "user", "content": "PRIVATE prompt"}]) as call:
            call.set_output("PRIVATE reply", input_tokens=800, output_tokens=90, cost=0.004)
        with run.tool("delegate", {"task": "PRIVATE argument"}) as tool:
            elsewhere = {"SFA_LOG_FILE": os.environ.get("CHILD_LOG", os.environ["SFA_LOG_FILE"])}
            command = [sys.executable, "worker.py", "PRIVATE flag"]
            subprocess.run(command, env={**run.child_env(), **elsewhere})
            tool.set_output("PRIVATE result")
        node.set_output("PRIVATE finding")
    run.set_output("PRIVATE output")
"""
WORKER = """
    with run.tool("parse"):
        raise ValueError("PRIVATE error")
"""


@pytest.fixture
def backend():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def export(sandbox, backend):
    """Run the command, which must succeed, and return the spans that it sent."""
    sandbox.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = backend.url

    def export(*arguments, **variables):
        backend.requests.clear()
        result = sandbox.cli("export", *arguments, env=variables)
        assert result.returncode == 0, result.stderr
        return backend.spans()

    return export


def run_team(sandbox, **variables):
    sandbox.agent(WORKER, "worker.py")
    assert sandbox.run(TEAM, env=variables).returncode == 0


def named(spans):
    by_name = {span.name: span for span in spans}
    assert len(by_name) == len(spans)
    return by_name


def parents(spans):
    names = {"": None, **{span.id: span.name for span in spans}}
    return {span.name: names.get(span.parent_id, "not sent") for span in spans}


def total(spans, attribute):
    return sum(span.attributes.get(attribute, 0) for span in spans)


TEAM_PARENTS = {
    "invoke_agent lead": None,
    "node research": "invoke_agent lead",
    "step 1": "node research",
    "chat model-a": "step 1",
    "execute_tool delegate": "step 1",
    "invoke_agent worker": "execute_tool delegate",
    "execute_tool parse": "invoke_agent worker",
}


def test_a_session_is_one_trace_at_its_true_times(sandbox, export):
    run_team(sandbox, **RECORD)
    spans = export()
    assert parents(spans) == TEAM_PARENTS
    last = sandbox.lines()[-1]
    assert {span.trace_id for span in spans} == {last["sessionId"].replace("-", "")}
    recorded, sent = History(sandbox.log).load(last["meta"]["runId"]), named(spans)
    for scope, name in [(recorded, "invoke_agent lead"), (recorded.calls[0], "chat model-a")]:
        proto = sent[name].proto
        assert proto.start_time_unix_nano / 1e9 == pytest.approx(scope.start_time, abs=1e-5)
        assert proto.end_time_unix_nano / 1e9 == pytest.approx(scope.end_time, abs=2e-3)


def test_spans_follow_the_semantic_conventions(sandbox, export):
    run_team(sandbox, **RECORD)
    sent = named(export())
    lead, worker, call = (
        sent[name] for name in ("invoke_agent lead", "invoke_agent worker", "chat model-a")
    )
    assert lead.attributes["gen_ai.operation.name"] == "invoke_agent"
    assert lead.attributes["gen_ai.agent.name"] == lead.resource["service.name"] == "lead"
    assert lead.resource["service.version"] == "1.2.3"
    assert lead.resource["host.name"] == socket.gethostname()
    assert (lead.attributes["process.exit.code"], worker.attributes["process.exit.code"]) == (0, 1)
    assert lead.proto.status.code == Status.STATUS_CODE_UNSET
    assert worker.proto.status.code == Status.STATUS_CODE_ERROR
    assert worker.attributes["error.type"] == "ValueError"
    assert call.proto.kind == Span.SPAN_KIND_CLIENT
    assert call.attributes["gen_ai.request.model"] == "model-a"
    assert sent["execute_tool parse"].attributes["gen_ai.tool.name"] == "parse"
    assert total(sent.values(), "gen_ai.usage.input_tokens") == 800
    assert total(sent.values(), "gen_ai.usage.cost") == lead.attributes["sfa.run.cost"] == 0.004


@pytest.mark.parametrize("variables", [RECORD, {}], ids=["recorded", "only lines"])
def test_no_content_leaves_unless_asked_for(sandbox, export, backend, variables):
    run_team(sandbox, **variables)
    append(sandbox.log, record("go-agent", meta={"runId": "PRIVATE id", "costUsd": 5}))
    assert len(export()) == (8 if variables else 3)
    assert b"PRIVATE" not in backend.bytes()
    export("--include-content")
    expected = ["input", "output", "meta", "flag", "error"]
    if variables:
        expected += ["thought", "prompt", "reply", "argument", "result", "finding"]
    assert [word for word in expected if f"PRIVATE {word}".encode() not in backend.bytes()] == []


def test_a_traceback_is_an_exception_event(sandbox, export):
    sandbox.run(WORKER, env=RECORD)
    tool = named(export("--include-content"))["execute_tool parse"]
    assert tool.proto.status.message == "ValueError: PRIVATE error"
    assert "raise ValueError" in tool.events["exception"]["exception.stacktrace"]


def test_captured_calls_are_counted_once_with_their_messages(sandbox, export):
    code = """
        import openai
        ask = openai.OpenAI().chat.completions.create
        with run.llm("my-model") as wrapper:
            ask(model="my-model", messages=[{"role": "user", "content": "Find x"}])
            wrapper.set_output("done", cost=0.5)
    """
    with LlmServer() as server:
        server.script(Reply(status=429), Reply("On it", [("search", {"q": "x"})]))
        sandbox.run(code, env={**server.env, **RECORD})
    spans = export("--include-content")
    refused, answered = (span for span in spans if span.name == "chat my-model")
    meta = sandbox.line()["meta"]
    assert total(spans, "gen_ai.usage.input_tokens") == meta["inputTokens"] == 100
    assert total(spans, "gen_ai.usage.cost") == meta["costUsd"] == 0.5
    assert refused.attributes["error.type"] == "429"
    assert answered.attributes["gen_ai.provider.name"] == "openai"
    assert answered.attributes["server.address"] == "127.0.0.1"
    assert answered.attributes["gen_ai.response.finish_reasons"] == ["tool_calls"]
    assert json.loads(answered.attributes["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "Find x"}]}
    ]
    (reply,) = json.loads(answered.attributes["gen_ai.output.messages"])
    assert [part.get("name") or part["content"] for part in reply["parts"]] == ["On it", "search"]


def test_a_session_that_spans_hosts_joins_up(sandbox, export):
    other_host = sandbox.root / "other" / "executions.jsonl"
    run_team(sandbox, CHILD_LOG=other_host, **RECORD)
    spans = export("--file", other_host) + export()
    assert parents(spans) == TEAM_PARENTS
    assert len({span.trace_id for span in spans}) == 1


def test_lines_alone_share_a_trace_across_hosts_and_nest_within_one(sandbox, export):
    other_host = sandbox.root / "other" / "executions.jsonl"
    run_team(sandbox, CHILD_LOG=other_host, SFA_SESSION_ID="apart")
    apart = export("--file", other_host) + export()
    assert parents(apart) == {"invoke_agent lead": None, "invoke_agent worker": None}
    assert len({span.trace_id for span in apart}) == 1
    run_team(sandbox, SFA_SESSION_ID="together")
    assert parents(export("--session", "tog"))["invoke_agent worker"] == "invoke_agent lead"


def test_a_recorded_child_finds_a_parent_that_has_only_its_line(sandbox, export):
    sandbox.agent("", "worker.py")
    sandbox.run("""
        import subprocess, sys
        variables = {**run.child_env(), "SFA_LOGGING_RECORD": "1"}
        subprocess.run([sys.executable, "worker.py"], env=variables)
    """)
    assert parents(export())["invoke_agent worker"] == "invoke_agent agent"


@pytest.mark.parametrize("variables", [RECORD, {}], ids=["recorded", "only lines"])
def test_ids_do_not_depend_on_the_filters_or_on_later_runs(sandbox, export, variables):
    def places(*arguments):
        return {(span.trace_id, span.id, span.parent_id) for span in export(*arguments)}

    run_team(sandbox, **variables)
    everything, failed = places(), places("--failed")
    assert len(failed) == (2 if variables else 1)
    assert failed < everything
    run_team(sandbox, **variables)
    assert everything < places("--since", "1h")


def test_ids_are_the_same_in_every_release(sandbox, export):
    recorded = {"runId": "b-1771684222104000000", "parentRunId": "a-1771684222000000000"}
    append(sandbox.log, record("c"), record("a/b", meta=recorded))
    child, alone = export()
    assert child.trace_id == "39c5501aac89fac58f9e0590112f198c"
    assert (child.id, child.parent_id) == ("4018f757308835bc", "ccded9485dbc1244")
    assert alone.id == "3d905d476a904278"


def test_runs_that_look_alike_get_ids_of_their_own(sandbox, export):
    append(sandbox.log, *[record("server")] * 3, *[record("loner", sessionId="")] * 2)
    spans = export()
    assert len({span.id for span in spans}) == 5
    assert len({span.trace_id for span in spans}) == 3


def test_an_invocation_with_its_own_session_is_the_root_of_its_trace(sandbox, export):
    code = """
        with sfa_logging.invocation(agent="shared"): pass
        with sfa_logging.invocation(agent="own", session_id="client-7"): pass
    """
    sandbox.run(code, env={**RECORD, "SFA_CALL_CHAIN": "editor", "SFA_DEPTH": "1"})
    found = parents(export())
    assert (found["invoke_agent shared"], found["invoke_agent own"]) == ("invoke_agent agent", None)


@pytest.mark.skipif(sys.platform == "win32", reason="kills by signal")
def test_a_running_run_waits_and_a_killed_one_is_sent(sandbox, export):
    sandbox.agent("", "worker.py")
    code = """
        import subprocess, sys
        with run.tool("wait"):
            variables = {**run.child_env(), "SFA_LOGGING_RECORD": "0"}
            subprocess.run([sys.executable, "worker.py"], env=variables)
            print(flush=True)
            input()
    """
    process = sandbox.start(sandbox.python, sandbox.agent(code), env=RECORD)
    process.stdout.readline()
    (early_child,) = export()
    process.kill()
    process.wait()
    sent = named(export())
    killed = sent["invoke_agent agent"]
    assert early_child.parent_id == sent["invoke_agent worker"].parent_id == killed.id
    assert killed.attributes["error.type"] == "killed"
    assert "process.exit.code" not in killed.attributes
    assert sent["execute_tool wait"].attributes["sfa.status"] == "unfinished"
    assert export("--agent", "nobody") == []


def test_a_parent_is_found_however_many_lines_lie_between(sandbox, export, backend):
    count = 3 * runs.LINES_AT_ONCE
    children = [record("lead/worker", second - 1, second) for second in range(1, count + 1)]
    append(sandbox.log, *children, record("lead", 0, count + 1))
    lead, *workers = export()
    assert [worker.parent_id for worker in workers] == [lead.id] * count
    assert len(backend.requests) == count // sender.SPANS_IN_A_BATCH + 1


def test_the_filters_of_list_choose_the_runs(sandbox, export):
    lines = [
        record("old"),
        record("bad", end=100, exitCode=2),
        record("new", end=200, inputSummary="X"),
    ]
    append(sandbox.log, *lines)
    for arguments, expected in [
        (["--since", lines[1]["timestamp"]], ["new", "bad"]),
        (["--until", lines[1]["timestamp"]], ["bad", "old"]),
        (["--grep", "x"], ["new"]),
        (["--agent", "old"], ["old"]),
        (["-n", "2"], ["new", "bad"]),
    ]:
        assert [span.attributes["gen_ai.agent.name"] for span in export(*arguments)] == expected
    assert json.loads(sandbox.cli("export", "--json").stdout) == {"runs": 3, "spans": 3}


def test_odd_lines_are_sent_and_their_secrets_are_masked(sandbox, export, backend):
    odd = [
        record("half \ud800", timestamp="1970-01-01T00:00:00Z", outputSummary="\udc00"),
        record("late", timestamp="9999-01-01T00:00:00Z", meta={"runId": "../../x", "a": "\ud800"}),
        record("leaky", exitCode=1, outputSummary="postgres://me:hunter2hunter2@db/x refused"),
    ]
    append(sandbox.log, *odd)
    spans = export("--include-content")
    assert len(spans) == 3
    assert json.loads(spans[1].attributes["sfa.meta"])["a"] == "\ufffd"
    assert b"hunter2" not in backend.bytes()


def test_large_content_is_cut_and_stays_json(sandbox, export):
    code = """
        with run.llm("m", [{"role": "user", "content": f"{n} " * 100_000} for n in range(10)]):
            pass
    """
    sandbox.run(code, env=RECORD)
    attributes = named(export("--include-content"))["chat m"].attributes
    kept = [each["parts"][0]["content"] for each in json.loads(attributes["gen_ai.input.messages"])]
    assert [text[0] for text in kept] == list("6789")
    assert {len(text) for text in kept} == {content.LONGEST_TEXT}
    assert attributes["sfa.input.messages_left_out"] == 6


def record_chats(sandbox, urls, **request):
    usage = {"prompt_tokens": 9, "completion_tokens": 7}
    usage["completion_tokens_details"] = {"reasoning_tokens": 5}
    reply = {"choices": [{"message": {"content": "Hi " * 500}}], "usage": usage}
    transport = httpx.MockTransport(lambda _: httpx.Response(200, json=reply))
    with recording(sandbox), httpx.Client(transport=transport) as mocked:
        for url in urls:
            body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], **request}
            mocked.post(f"{url}/chat/completions", json=body)


def test_the_provider_is_told_by_its_host_and_reasoning_is_counted(sandbox, export):
    providers = {
        "https://team.openai.azure.com/openai/v1": "azure.ai.openai",
        "https://api.groq.com/openai/v1": "groq",
        "https://bedrock-mantle.us-east-1.api.aws/v1": "aws.bedrock",
        "https://generativelanguage.googleapis.com/v1beta/openai": "gcp.gemini",
        "https://api.openai.com/v1": "openai",
    }
    record_chats(sandbox, providers)
    calls = [span.attributes for span in export() if span.name == "chat m"]
    assert [call["gen_ai.provider.name"] for call in calls] == list(providers.values())
    assert {call["gen_ai.usage.reasoning.output_tokens"] for call in calls} == {5}


def test_tools_are_defined_and_a_length_limit_leaves_valid_json(sandbox, export):
    function = {"name": "read", "description": "Read a file.", "parameters": {"type": "object"}}
    messages = [{"role": "user", "content": f'"{number}" ' * 200} for number in range(3)]
    tools = [{"type": "function", "function": function}]
    record_chats(sandbox, ["http://127.0.0.1/v1"], messages=messages, tools=tools)
    assert "gen_ai.tool.definitions" not in named(export())["chat m"].attributes

    spans = export("--include-content", OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT="300")
    attributes = named(spans)["chat m"].attributes
    assert json.loads(attributes["gen_ai.tool.definitions"]) == [{"type": "function", **function}]
    for name, start in (("gen_ai.input.messages", '"2" "2"'), ("gen_ai.output.messages", "Hi Hi")):
        assert 150 < len(attributes[name]) <= 300
        (message,) = json.loads(attributes[name])
        assert message["parts"][0]["content"].startswith(start)
    assert attributes["sfa.input.messages_left_out"] == 2


def test_the_standard_variables_apply(sandbox, export, backend):
    append(sandbox.log, record("reviewer"))
    (span,) = export(
        OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=f"{backend.url}/custom",
        OTEL_EXPORTER_OTLP_HEADERS="x-team=blue",
        OTEL_EXPORTER_OTLP_COMPRESSION="gzip",
        OTEL_SERVICE_NAME="fleet",
        OTEL_RESOURCE_ATTRIBUTES="host.name=box-1,service.instance.id=7",
        OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT="4",
    )
    ((path, headers, _),) = backend.requests
    assert (path, headers["x-team"], headers["Content-Encoding"]) == ("/custom", "blue", "gzip")
    assert span.resource["service.name"] == "fleet"
    assert (span.resource["host.name"], span.resource["service.instance.id"]) == ("box-1", "7")
    assert span.attributes["gen_ai.agent.name"] == "revi"


def partial_refusal():
    response = ExportTraceServiceResponse()
    response.partial_success.rejected_spans = 1
    response.partial_success.error_message = "too old"
    return 200, "application/x-protobuf", response.SerializeToString()


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((401, "text/plain", b""), "refused the spans: 401 Unauthorized; OTEL_EXPORTER_OTLP_HEA"),
        ((400, "text/plain", b"too\nlong"), "refused the spans: 400 Bad Request (too long)"),
        ((400, "application/json", b'{"message":"x"}'), "refused the spans: 400 Bad Request (x)"),
        (
            (400, "application/x-protobuf", RpcStatus(message="no project").SerializeToString()),
            "refused the spans: 400 Bad Request (no project)",
        ),
        ((302, "text/plain", b""), "refused the spans: 302"),
        ((200, "text/html", b"<html>"), "answered with a web page"),
        ((200, "application/json", b'{"partialSuccess":{"rejectedSpans":3}}'), "rejected 3 of the"),
        (partial_refusal(), "rejected 1 of the spans: too old"),
    ],
)
def test_a_refusal_is_one_clear_line_and_a_failure(sandbox, export, backend, answer, message):
    append(sandbox.log, *[record("a", end=second) for second in range(600)])
    backend.answers += [Receiver.ACCEPT, answer]
    result = sandbox.cli("export")
    assert (result.returncode, result.stdout) == (1, "")
    (error,) = result.stderr.splitlines()
    assert f"{backend.url}/v1/traces {message}" in error
    assert "512 spans were accepted earlier" in error


def test_a_busy_backend_is_tried_again(sandbox, export, backend):
    append(sandbox.log, record("a"))
    backend.answers += [(503, "text/plain", b""), (200, "application/json", b"{}")]
    first, second = export()
    assert first == second


def test_a_backend_that_is_down_is_one_clear_line_and_a_failure(sandbox):
    append(sandbox.log, record("a"))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://me:hunter2hunter2@{address}",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "1",
        }
        result = sandbox.cli("export", env=variables)
    (error,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert error.startswith(f"sfa-log: cannot reach http://me:***@{address}/v1/traces: ")


@pytest.mark.parametrize(
    ("name", "value"), [("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"), ("OTEL_SDK_DISABLED", "true")]
)
def test_a_setting_that_rules_out_the_export_is_named(sandbox, export, backend, name, value):
    append(sandbox.log, record("a"))
    result = sandbox.cli("export", env={name: value})
    assert (result.returncode, backend.spans()) == (1, [])
    assert f"{name} is {value}" in result.stderr


def test_nothing_to_send_is_no_failure(sandbox, export):
    assert export() == []
    assert not sandbox.log.parent.exists()


def test_a_missing_extra_gives_the_install_command(sandbox, export):
    sandbox.write("opentelemetry.py", "raise ImportError")
    result = sandbox.cli("export")
    assert result.returncode == 1
    assert result.stderr.endswith("pip install 'sfa-logging[otel]'\n")


def test_progress_is_shown_on_a_terminal_only(sandbox, export):
    pty = pytest.importorskip("pty")
    append(sandbox.log, *(record(end=second) for second in range(600)))
    assert sandbox.cli("export").stderr == ""
    screen, device = pty.openpty()
    command = [sandbox.python, "-m", "sfa_logging", "export"]
    process = sandbox.start(*command, stderr=device, env={"TERM": "xterm", "TTY_COMPATIBLE": "1"})
    os.close(device)
    shown = b""
    with open(screen, "rb", buffering=0) as terminal, suppress(OSError):  # Linux ends with EIO.
        while chunk := terminal.read(4096):
            shown += chunk
    assert b"600 runs read, 600 spans sent" in shown
    assert process.stdout.read() == "runs sent: 600; spans: 600\n"


def test_calls_follow_the_current_conventions(sandbox, export):
    with LlmServer() as server, recording(sandbox):
        looking = Reply("", [("read", {"path": "a"})], cached_tokens=40)
        server.script(looking, Reply("Slow down", status=429))
        with pytest.raises(Exception, match="Slow down"):
            agent("gemini", server)
        with sfa_logging.current_run().llm("claude-haiku-4-5", "Hi"):
            pass
    spans = export("--include-content")
    first, refused = (
        one.attributes for one in spans if one.name == "generate_content gemini-2.5-flash"
    )
    (manual,) = (one.attributes for one in spans if one.name == "chat claude-haiku-4-5")
    (tool,) = (one.attributes for one in spans if one.name == "execute_tool read")
    assert [one["gen_ai.provider.name"] for one in (first, manual)] == ["gcp.gemini", "anthropic"]
    assert first["gen_ai.usage.cache_read.input_tokens"] == 40
    assert json.loads(first["gen_ai.system_instructions"]) == [
        {"type": "text", "content": "Be brief."}
    ]
    assert [one["role"] for one in json.loads(first["gen_ai.input.messages"])] == ["user"]
    assert json.loads(first["gen_ai.output.messages"])[0]["finish_reason"] == "tool_call"
    assert "gen_ai.output.messages" not in refused
    assert tool["sfa.inferred"] is True


def test_the_calls_of_a_worker_are_exported_below_its_run(sandbox, export):
    code = """
        import multiprocessing
        def work():
            with run.llm("model-a") as call:
                call.set_output("done", cost=0.5)
        if __name__ == "__main__":
            worker = multiprocessing.Process(target=work)
            worker.start()
            worker.join()
    """
    sandbox.run(code, env=RECORD)

    spans = {span.proto.span_id: span for span in export()}
    (call,) = [span for span in spans.values() if "model-a" in span.proto.name]
    worker = spans[call.proto.parent_span_id]
    assert (worker.attributes["sfa.status"], len(spans)) == ("completed", 3)
    assert worker.proto.status.code != Status.STATUS_CODE_ERROR
    assert worker.proto.parent_span_id in spans
