"""The real pydantic-ai and OpenAI Agents SDK, in programs that know nothing of this package."""

import asyncio
import json
import time

import pytest

from sfa_logging import History
from tests.support.llm_calls import client, recording
from tests.support.llm_server import Reply

PRIVATE = "the plan is to buy Atlantis"


def add(a: int, b: int) -> int:
    """Add two numbers."""
    time.sleep(0.05)
    return a + b


def divide(a: int, b: int) -> float:
    """Divide two numbers."""
    return a / b


def outline(scope):
    """Return the spans below as nested lists. What is inferred from the conversation is marked."""
    return [
        [span.kind, span.name + "?" * span.attributes.get("inferred", 0), *outline(span)]
        if span.kind in ("node", "tool")
        else [span.kind, *outline(span)]
        for span in scope.children
    ]


def pydantic_agent(server, *tools):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    provider = OpenAIProvider(openai_client=client("chat", server, is_async=True))
    return Agent(OpenAIChatModel("gpt-4o", provider=provider), name="clerk", tools=tools)


def test_pydantic_ai_shows_its_agent_and_tools(sandbox, server):
    server.script(Reply("Adding", [("add", {"a": 1, "b": 2}), ("add", {"a": 3, "b": 4})]), "3, 7")

    with recording(sandbox) as recorded:
        asyncio.run(pydantic_agent(server, add).run("Add them"))

    run = recorded.run
    tools = ["step", ["tool", "add"], ["tool", "add"]]
    assert outline(run) == [["node", "clerk", ["llm"], tools, ["llm"]]]
    assert [(call.input, call.output) for call in run.tool_calls] == [
        ({"a": 1, "b": 2}, "3"),
        ({"a": 3, "b": 4}, "7"),
    ]
    assert min(call.duration_ms for call in run.tool_calls) >= 50
    assert next(run.walk("step")).input == "Adding"
    assert (run.usage.calls, run.input_tokens) == (2, 200)


def test_a_tool_that_raises_fails_with_its_agent(sandbox, server):
    server.script(Reply("", [("divide", {"a": 1, "b": 0})]))

    with recording(sandbox) as recorded, pytest.raises(ZeroDivisionError):
        asyncio.run(pydantic_agent(server, divide).run("Divide them"))

    failed = (*recorded.run.tool_calls, *recorded.run.nodes)
    assert [span.problem for span in failed] == ["ZeroDivisionError: division by zero"] * 2


OWN_TRACING = f"""
    import json, sys
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
    from pydantic_ai import Agent, InstrumentationSettings
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    tracer = trace.get_tracer("app")
    def look_up(place: str) -> str:
        trace.get_current_span().set_attribute("app.place", "known")
        with tracer.start_as_current_span("query"):
            return "found"
    for is_instrumented in (False, True):
        if is_instrumented:
            Agent.instrument_all(InstrumentationSettings(include_content=False))
        with tracer.start_as_current_span("job"):
            Agent("openai-chat:gpt-4o", name="clerk", tools=[look_up]).run_sync({PRIVATE!r})
    spans = exporter.get_finished_spans()
    names = {{span.context.span_id: span.name for span in spans}}
    assert {PRIVATE!r} not in "".join(span.to_json() for span in spans)
    print(json.dumps([
        [span.name, span.parent and names[span.parent.span_id], sorted(span.attributes)]
        for span in spans
    ]))
"""


def test_the_apps_own_tracing_is_as_without_us(sandbox, server):
    results = []
    for is_recording in (0, 1):
        server.script(*[Reply("", [("look_up", {"place": "Atlantis"})]), "Done"] * 2)
        results.append(sandbox.run(OWN_TRACING, env={"SFA_LOGGING_RECORD": is_recording}))

    assert results[1].returncode == 0, results[1].stderr
    assert json.loads(results[1].stdout) == json.loads(results[0].stdout)
    headers = [sorted(request.headers) for request in server.requests]
    assert headers[4:] == headers[:4]
    run = History(sandbox.log).load("last")
    assert outline(run) == [["node", "clerk", ["llm"], ["step", ["tool", "look_up"]], ["llm"]]] * 2
    assert [call.input for call in run.tool_calls] == [{"place": "Atlantis"}] * 2


def test_spans_that_follow_the_conventions_by_name_alone(sandbox):
    # Before that, a tracer with no provider starts no span in `start_as_current_span`.
    pytest.importorskip("opentelemetry.version", "1.40")
    from opentelemetry import trace

    with recording(sandbox) as recorded:
        tracer = trace.NoOpTracer()
        with tracer.start_as_current_span("invoke_agent planner"):
            tool = tracer.start_span("execute_tool search")
            with trace.use_span(tool), tracer.start_as_current_span("plumbing") as plumbing:
                assert (plumbing.is_recording(), tool.get_span_context().is_valid) == (False, False)
            tool.set_attributes({"gen_ai.tool.call.arguments": '{"q": "x"}'})
            tool.set_status(trace.Status(trace.StatusCode.ERROR, "no index"))
            tool.end()

    assert outline(recorded.run) == [["node", "planner", ["step", ["tool", "search"]]]]
    (call,) = recorded.run.tool_calls
    assert (call.input, call.problem) == ({"q": "x"}, "no index")


@pytest.mark.parametrize("is_traced", [False, True])
def test_openai_agents_shows_agents_handoffs_and_tools(sandbox, server, is_traced):
    import agents

    agents.set_trace_processors([])  # Its own would send the trace to OpenAI.
    agents.set_tracing_disabled(not is_traced)
    model = agents.OpenAIResponsesModel("gpt-4o", client("responses", server, is_async=True))
    tools = [agents.function_tool(add), agents.function_tool(divide)]
    clerk = agents.Agent(name="clerk", model=model, tools=tools)
    server.script(
        Reply("", [("transfer_to_clerk", {})]),
        Reply("", [("add", {"a": 1, "b": 2})]),
        Reply("", [("divide", {"a": 3, "b": 0})]),
        "No luck",
    )

    with recording(sandbox) as recorded:
        desk = agents.Agent(name="desk", model=model, handoffs=[clerk])
        asyncio.run(agents.Runner.run(desk, "Work it out"))

    run = recorded.run
    steps = [["step", ["tool", name]] for name in ("add", "divide")]
    assert outline(run)[1] == ["node", "clerk", ["llm"], steps[0], ["llm"], steps[1], ["llm"]]
    assert [(edge.source, edge.target, edge.outcome) for edge in run.edges] == [
        ("desk", "clerk", "handoff")
    ]
    added, divided = run.nodes[1].walk("tool")
    assert (added.input, added.output, added.status) == ({"a": 1, "b": 2}, 3, "ok")
    assert divided.problem.startswith("Error running tool")
    assert (run.nodes[0].name, run.usage.calls) == ("desk", 4)
