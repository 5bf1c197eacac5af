"""The real LangGraph and LangChain, in a program that knows nothing of this package."""

import json
import os
from itertools import pairwise

import pytest

from sfa_logging import History
from tests.support.checkpoints import Checkpoints
from tests.support.llm_server import LlmServer
from tests.support.sandbox import Sandbox

# Importing the libraries takes seconds, so one process plays every scene, each as an invocation.
LIBRARY = '''
import asyncio, operator, os
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, TypedDict
import openai
from langchain_core.language_models import BaseChatModel, GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, Send, interrupt

USAGE = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}

@tool
def add(a: int, b: int) -> int:
    """Add."""
    return a + b

def scripted():
    calls = [{"name": "add", "args": {"a": n, "b": 2}, "id": f"c{n}"} for n in (1, 5)]
    first = AIMessage("I should add", tool_calls=calls, usage_metadata=USAGE)
    return GenericFakeChatModel(messages=iter([first, AIMessage("3 and 7", usage_metadata=USAGE)]))

def react(model, is_async=False):
    def think(state):
        return {"messages": [model.invoke(state["messages"])]}
    async def think_async(state):
        return {"messages": [await model.ainvoke(state["messages"])]}
    graph = StateGraph(MessagesState).add_node("agent", think_async if is_async else think)
    graph.add_node("tools", ToolNode([add])).add_edge(START, "agent").add_edge("tools", "agent")
    return graph.add_conditional_edges("agent", tools_condition).compile()

QUESTION = {"messages": [("user", "Add them")]}
'''
SCENES = """
class State(TypedDict):
    seen: Annotated[list, operator.add]

def graph_of(edges, **special):
    graph = StateGraph(State)
    pairs = [edge.split(">") for edge in edges.split()]
    for name in {name for pair in pairs for name in pair if name} | special.keys():
        graph.add_node(name, special.get(name, lambda state: {"seen": [1]}))
    for source, target in pairs:
        graph.add_edge(source or START, target or END)
    return graph

class OverHttp(BaseChatModel):
    _llm_type = property(lambda self: "http")
    def _generate(self, messages, *others, **options):
        said = [{"role": "user", "content": messages[-1].content}]
        reply = client.chat.completions.create(model="m", messages=said).choices[0].message
        message = AIMessage(reply.content, usage_metadata=USAGE)
        return ChatResult(generations=[ChatGeneration(message=message)])

client = openai.OpenAI(base_url=os.environ["OPENAI_BASE_URL"])
EMPTY = {"seen": []}
scenes = []

@scenes.append
def in_a_task():
    asyncio.run(react(scripted(), is_async=True).ainvoke(QUESTION))

@scenes.append
def streamed():
    list(react(scripted()).stream(QUESTION))

@scenes.append
def parallel():
    graph = graph_of(">a a>b a>c b>d c>e f>", f=lambda state: {})
    graph.add_edge(["d", "e"], "f").compile().invoke(EMPTY)

@scenes.append
def decisions():
    graph = graph_of("work>", first=lambda state: Command(goto="split"), split=lambda state: {})
    graph.add_conditional_edges(START, lambda state: "yes", {"yes": "first", "no": END})
    graph.add_conditional_edges("split", lambda state: [Send("work", EMPTY)] * 2)
    graph.compile().invoke(EMPTY)

@scenes.append
def nested():
    graph_of(">outer outer>", outer=graph_of(">inner inner>").compile()).compile().invoke(EMPTY)

@scenes.append
def paused():
    graph = graph_of(">ask ask>", ask=lambda state: {"seen": [interrupt("Go on?")]})
    app, thread = graph.compile(InMemorySaver()), {"configurable": {"thread_id": "1"}}
    app.invoke(EMPTY, thread)
    app.invoke(Command(resume="yes"), thread)

@scenes.append
def failing():
    graph_of(">bad bad>", bad=lambda state: 1 / 0).compile().invoke(EMPTY)

@scenes.append
def chain():
    model = GenericFakeChatModel(messages=iter(["Paris"]))
    (ChatPromptTemplate([("user", "{q}")]) | model | StrOutputParser()).invoke({"q": "Capital?"})

@scenes.append
def lone_tool():
    add.invoke({"a": 1, "b": 1})

@scenes.append
def captured():
    async def ask(state):
        await OverHttp().ainvoke("through LangChain")
        client.chat.completions.create(model="m", messages=[{"role": "user", "content": "direct"}])
        with run.tool("mine"):
            return {}
    asyncio.run(graph_of(">ask ask>", ask=ask).compile().ainvoke(EMPTY))

@scenes.append
def batches():
    from langchain_core.messages import HumanMessage
    prompts = [[HumanMessage("one")], [HumanMessage("two")]]
    OverHttp().generate(prompts)
    scripted().generate(prompts)

@scenes.append
def cached():
    from langchain_core.caches import InMemoryCache
    model = scripted()
    model.cache = InMemoryCache()
    for _ in range(3):
        model.invoke("again")

@scenes.append
def interleaved():
    models = [GenericFakeChatModel(messages=iter(["a b c"])) for _ in range(2)]
    list(zip(*(model.stream("go") for model in models), strict=True))

@scenes.append
def copied():
    import copy, pickle
    from langchain_core.runnables import RunnableLambda
    RunnableLambda(lambda _, config: pickle.dumps(copy.deepcopy(config))).invoke(1)

@scenes.append
def prebuilt():
    from langchain.agents import create_agent
    type(scripted()).bind_tools = lambda self, *tools, **options: self
    create_agent(scripted(), [add]).invoke(QUESTION)

@scenes.append
def cached_nodes():
    from langgraph.cache.memory import InMemoryCache
    from langgraph.types import CachePolicy
    graph = StateGraph(State).add_edge(START, "a").add_edge("d", END)
    for name, following in zip("abcd", "bcd "):
        policy = None if name == "c" else CachePolicy()
        graph.add_node(name, lambda state: {"seen": []}, cache_policy=policy)
        if name != "d":
            graph.add_edge(name, following)
    app = graph.compile(cache=InMemoryCache())
    app.invoke(EMPTY)
    app.invoke(EMPTY)

for scene in scenes:
    try:
        with sfa_logging.invocation(agent=scene.__name__):
            scene()
    except ZeroDivisionError:
        pass
with ThreadPoolExecutor() as pool:
    pool.submit(graph_of(">threaded threaded>").compile().invoke, EMPTY).result()
"""
REACT_EDGES = [
    ("__start__", "agent", None),
    ("agent", "tools", "tools"),
    ("tools", "agent", None),
    ("agent", "__end__", "__end__"),
]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    sandbox = Sandbox(tmp_path_factory.mktemp("scenes"))
    unwanted = (name for name in os.environ if is_outside_setting(name))
    env = {**dict.fromkeys(unwanted), **sandbox.env, "SFA_LOGGING_RECORD": "1"}
    with LlmServer() as server:
        env.update(server.env, HOME=sandbox.root, USERPROFILE=sandbox.root)
        result = sandbox.run(LIBRARY + SCENES, env=env)
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    history = History(sandbox.log)
    return {entry.agent: history.load(entry.run_id) for entry in history.find()}


def is_outside_setting(name):
    prefixes = ("SFA_", "LANGSMITH_", "LANGCHAIN_", "OPENAI_")
    return name.startswith(prefixes) or name.lower().endswith("_proxy")


def edges(run):
    return [(edge.source, edge.target, edge.outcome) for edge in run.edges]


def test_an_unchanged_program_fills_graph_json_and_trace_json(sandbox):
    checkpoints = Checkpoints(sandbox)
    code = 'print(react(scripted()).invoke(QUESTION)["messages"][-1].content)'
    sandbox.write("plain.py", LIBRARY + code)
    result = sandbox.cli("python", "plain.py", env={"SFA_LOGGING_RESULTDIR": sandbox.root / "r"})
    assert (result.stdout, result.stderr) == ("3 and 7\n", "")
    graph = checkpoints.only().json("graph.json")
    assert [node["name"] for node in graph["nodes"]] == ["agent", "tools", "agent"]
    assert [(each["from"], each["to"], each["outcome"]) for each in graph["edges"]] == REACT_EDGES
    assert sorted(call["result"] for call in graph["tool_calls"]) == ["3", "7"]
    said = [row["content"] for row in checkpoints.only().messages]
    assert said == ["Add them", "I should add", "3", "7", "3 and 7"]
    (path,) = (sandbox.root / "r").rglob("trace.json")
    trace = json.loads(path.read_bytes())
    assert {"from": "agent", "to": "tools"} in trace["routes"]
    (step,) = trace["metadata"]["node_results"][1]["react_trace"]["thinking_steps"]
    assert step["thought"] == "I should add"
    assert sorted(call["arguments"]["a"] for call in step["tool_calls"]) == [1, 5]
    assert sandbox.line()["meta"]["inputTokens"] == 200


@pytest.mark.parametrize("scene", ["in_a_task", "streamed"])
def test_async_and_streamed_graphs_are_recorded_alike(runs, scene):
    run = runs[scene]
    assert edges(run) == REACT_EDGES
    assert [call.parent.name for call in run.calls] == ["agent", "agent"]
    assert [call.enclosing("node").name for call in run.tool_calls] == ["tools", "tools"]
    assert {span.status for span in run.walk()} == {"ok"}


def test_parallel_branches_get_only_their_own_edges(runs):
    taken = sorted(f"{source}>{target}" for source, target, _ in edges(runs["parallel"]))
    assert taken == ["__start__>a", "a>b", "a>c", "b>d", "c>e", "d>f", "e>f", "f>__end__"]


def test_decisions_are_the_outcomes_of_edges(runs):
    assert edges(runs["decisions"]) == [
        ("__start__", "first", "yes"),
        ("first", "split", "goto"),
        ("split", "work", "send"),
        ("work", "__end__", None),
    ]
    assert [node.name for node in runs["decisions"].nodes] == ["first", "split", "work", "work"]


def test_a_subgraph_is_inside_its_node(runs):
    outer, inner = runs["nested"].nodes
    assert (outer.name, inner.name, inner.parent) == ("outer", "inner", outer)


def test_an_interrupt_is_no_failure(runs):
    run = runs["paused"]
    visits = [(node.status, node.attributes.get("interrupted")) for node in run.nodes]
    assert visits == [("ok", True), ("ok", None)]
    assert edges(run) == [
        ("__start__", "ask", None),
        ("__start__", "ask", "resumed"),
        ("ask", "__end__", None),
    ]


def test_an_error_belongs_to_its_node(runs):
    (node,) = runs["failing"].nodes
    assert node.problem == "ZeroDivisionError: division by zero"
    assert edges(runs["failing"]) == [("__start__", "bad", None)]


def test_the_links_of_a_chain_are_nodes(runs):
    names = ["ChatPromptTemplate", "GenericFakeChatModel", "StrOutputParser"]
    assert [node.name for node in runs["chain"].nodes] == names
    assert [target for _, target, _ in edges(runs["chain"])] == [*names, "__end__"]
    assert runs["chain"].calls[0].output["content"] == "Paris"
    assert {span.status for span in runs["chain"].walk()} == {"ok"}


def test_a_tool_outside_any_graph_is_a_step(runs):
    found = [(span.kind, span.status) for span in runs["lone_tool"].walk()]
    assert found == [("step", "ok"), ("tool", "ok")]
    assert runs["lone_tool"].tool_calls[0].output == 2


def test_a_captured_call_counts_once_and_nests_in_its_node(runs):
    run = runs["captured"]
    assert (run.usage.calls, run.input_tokens) == (2, 200)
    assert [span.kind for span in run.nodes[0].children] == ["llm", "llm", "tool"]


def test_a_captured_call_is_one_row(runs, sandbox):
    shown = json.loads(sandbox.cli("show", runs["captured"].journal.path, "--json").stdout)
    rows = [(row["level"], row["kind"]) for row in shown["outline"]]
    assert rows == [(0, "run"), (1, "node"), (2, "llm"), (2, "llm"), (2, "tool")]


def test_the_edges_of_a_prebuilt_agent_have_outcomes(runs):
    assert edges(runs["prebuilt"]) == [
        ("__start__", "model", None),
        ("model", "tools", "send"),
        ("tools", "model", "model"),
        ("model", "__end__", "__end__"),
    ]


def test_nodes_that_the_cache_answers_keep_their_edges(runs):
    names = ["__start__", *"abcd", "__end__"]
    assert edges(runs["cached_nodes"]) == [(*pair, None) for pair in pairwise(names)] * 2
    assert "".join(node.name for node in runs["cached_nodes"].nodes) == "abcdc"


def test_the_calls_of_a_batch_count_once(runs):
    assert (runs["batches"].usage.calls, runs["batches"].input_tokens) == (4, 400)


def test_a_graph_on_another_thread_is_recorded(runs):
    assert [node.name for node in runs["agent"].nodes] == ["threaded"]


def test_the_capture_setting_switches_it_off(sandbox):
    env = {"SFA_LOGGING_RECORD": "1", "SFA_LOGGING_CAPTURE": "0"}
    code = """
        from langchain_core.tools import tool
        print(tool(lambda: 5, description="Five").invoke({}))
    """
    assert sandbox.run(code, env=env).stdout == "5\n"
    assert History(sandbox.log).load("last").spans == {}


def test_answers_from_the_cache_use_no_tokens(runs):
    assert [call.input_tokens for call in runs["cached"].calls] == [100, 0, 0]


def test_streams_that_are_read_in_turn_are_separate_calls(runs):
    assert [call.parent for call in runs["interleaved"].calls] == [None, None]


def test_a_program_can_still_copy_and_pickle_its_config(runs):
    assert runs["copied"].status == "completed"
