"""Rows for tools: those that the provider runs, ids that repeat, and exit codes."""

import json

import pytest

from sfa_logging._llm import accounting
from sfa_logging._llm.exit_codes import exit_code_in
from sfa_logging._llm.messages import reply_messages
from sfa_logging._llm.tool_definitions import tool_definitions
from tests.support.llm_calls import recording
from tests.support.mocked_calls import HELLO, post

SERVER = "http://127.0.0.1"
PAGE = {"url": "https://example.org", "title": "Rain"}
ANTHROPIC = {
    "role": "assistant",
    "content": [
        {"type": "server_tool_use", "id": "a", "name": "web_search", "input": {"query": "rain"}},
        {
            "type": "web_search_tool_result",
            "tool_use_id": "a",
            "content": [PAGE | {"encrypted_content": "CIPHERTEXT"}],
        },
        {"type": "server_tool_use", "id": "b", "name": "web_fetch", "input": {}},
        {
            "type": "web_fetch_tool_result",
            "tool_use_id": "b",
            "content": {"type": "web_fetch_tool_result_error"},
        },
    ],
}
RESPONSES = {
    "object": "response",
    "output": [
        {"type": "web_search_call", "id": "a", "action": {"query": "rain"}},
        {"type": "mcp_call", "id": "b", "name": "ask", "arguments": '{"q":1}', "error": "down"},
        {
            "type": "shell_call",
            "action": {"commands": ["false"]},
            "environment": {"type": "container_reference"},
        },
        {"type": "shell_call_output", "output": [{"outcome": {"type": "exit", "exit_code": 1}}]},
    ],
}
GEMINI = {
    "candidates": [
        {
            "content": {
                "parts": [
                    {"executableCode": {"code": "1/0"}},
                    {"codeExecutionResult": {"outcome": "OUTCOME_FAILED", "output": "no"}},
                ]
            },
            "groundingMetadata": {"webSearchQueries": ["rain"], "groundingChunks": [PAGE]},
        }
    ]
}
CONVERSE_BLOCKS = [
    {"toolUse": {"type": "server_tool_use", "toolUseId": "a", "name": "code", "input": {"n": 1}}},
    {"toolResult": {"type": "code_result", "toolUseId": "a", "content": [{"text": "1"}]}},
]
CONVERSE = {"output": {"message": {"role": "assistant", "content": CONVERSE_BLOCKS}}}
GROQ_TOOLS = [{"index": 0, "type": "search", "arguments": '{"q":1}', "output": "rain"}]
GROQ = {"choices": [{"message": {"content": "Hi", "executed_tools": GROQ_TOOLS}}]}
NO_TOOL = {"choices": [{"message": {"content": "Hi", "function_call": {"name": ""}}}]}


@pytest.mark.parametrize(
    ("path", "reply", "rows"),
    [
        (
            "/v1/messages",
            ANTHROPIC,
            [("web_search", {"query": "rain"}, "ok"), ("web_fetch", {}, "error")],
        ),
        (
            "/v1/responses",
            RESPONSES,
            [
                ("web_search", {"query": "rain"}, "ok"),
                ("ask", {"q": 1}, "error"),
                ("shell", {"commands": ["false"]}, "error"),
            ],
        ),
        (
            "/v1/models/m:generateContent",
            GEMINI,
            [
                ("code_execution", {"code": "1/0"}, "error"),
                ("google_search", {"queries": ["rain"]}, "ok"),
            ],
        ),
        ("/model/m/converse", CONVERSE, [("code", {"n": 1}, "ok")]),
        ("/v1/chat/completions", GROQ, [("search", {"q": 1}, "ok")]),
        ("/v1/chat/completions", NO_TOOL, []),
    ],
    ids=["anthropic", "responses", "gemini", "converse", "groq", "nameless"],
)
def test_each_tool_that_the_provider_runs_has_a_row(sandbox, path, reply, rows):
    with recording(sandbox) as recorded:
        post(SERVER + path, {"model": "m", "messages": HELLO, "contents": []}, reply)
    tools = recorded.run.tool_calls
    assert [(tool.name, tool.input, tool.status) for tool in tools] == rows
    assert all(tool.attributes["ranByProvider"] for tool in tools)
    (call,) = recorded.calls
    assert all(call.start_time <= tool.start_time for tool in tools)
    assert all(recorded.run.call_number_of(tool) == 1 for tool in tools)
    assert call.attributes["toolCallsEmitted"] == 0


def test_a_searchs_ciphertext_is_neither_the_reply_nor_the_result(sandbox):
    with recording(sandbox) as recorded:
        post(f"{SERVER}/v1/messages", {"model": "m", "messages": HELLO}, ANTHROPIC)
    (said,) = reply_messages(recorded.calls[0].output)
    assert "example.org" in said.content
    assert "CIPHERTEXT" not in said.content
    assert recorded.run.tool_calls[0].output == [PAGE]
    assert recorded.calls[0].output_tokens == 0  # Nor is a result estimated as the model's output.


class Chat:
    """A conversation with a server that numbers the calls of each reply from `call_0`."""

    def __init__(self):
        self.messages = list(HELLO)

    def ask(self, *commands):
        calls = [
            {
                "id": f"call_{number}",
                "function": {"name": "sh", "arguments": json.dumps({"run": command})},
            }
            for number, command in enumerate(commands)
        ]
        said = {"role": "assistant", "tool_calls": calls}
        request = {"model": "m", "messages": self.messages}
        post(f"{SERVER}/v1/chat/completions", request, {"choices": [{"message": said}]})
        self.messages.append(said)

    def answer(self, *results):
        for number, result in enumerate(results):
            self.messages.append(
                {"role": "tool", "tool_call_id": f"call_{number}", "content": result}
            )


def results(recorded):
    return [(tool.input["run"], tool.output) for tool in recorded.run.tool_calls]


def test_tools_with_the_same_id_each_have_their_own_result(sandbox):
    turns = [{"ls": "a b"}, {"cat": "text", "pwd": "/"}, {"ls": "a"}, {"ls": "empty", "rm": "gone"}]
    expected = []
    with recording(sandbox) as recorded:
        chat = Chat()
        for turn in turns:
            chat.ask(*turn)
            chat.answer(*turn.values())
            expected += turn.items()
        chat.ask()
    assert results(recorded) == expected


def test_a_conversations_old_results_do_not_answer_anothers_calls(sandbox):
    with recording(sandbox) as recorded:
        first, second = Chat(), Chat()
        first.ask("ls")
        first.answer("one")
        first.ask("pwd")
        second.ask("ls")
        first.answer("two")
        first.ask()
        first.messages.pop()
        first.ask()  # once more, as a retry does
        second.answer("three")
        second.ask()
    assert results(recorded) == [("ls", "one"), ("pwd", "two"), ("ls", "three")]


def test_a_tool_stands_under_its_own_call_though_another_ends_during_pricing(sandbox, monkeypatch):
    def price_while_another_call_ends(*arguments):
        monkeypatch.setattr(accounting, "price_of", price_of)
        Chat().ask("second")

    price_of = accounting.price_of
    monkeypatch.setattr(accounting, "price_of", price_while_another_call_ends)
    with recording(sandbox) as recorded:
        Chat().ask("first")
    run = recorded.run
    numbers = {tool.input["run"]: run.call_number_of(tool) for tool in run.tool_calls}
    assert numbers == {"first": 1, "second": 2}


def test_a_stated_exit_code_decides_a_tools_status(sandbox):
    with recording(sandbox) as recorded:
        chat = Chat()
        chat.ask("false", "true")
        chat.answer(
            "Process exited with code 1\nOutput:\nA\n2 failed\n", "Process exited with code 0"
        )
        chat.ask()
    assert [tool.problem for tool in recorded.run.tool_calls] == ["exit code 1: 2 failed", None]


@pytest.mark.parametrize(
    ("result", "code"),
    [
        ("Chunk ID: f54045\nWall time: 0.1 seconds\nProcess exited with code 2\nOutput:\nx", 2),
        ("Exit code: 0\nWall time: 0 seconds\nOutput:\nExit code: 1", 0),
        ("Exit code 127\nsh: nope: not found", 127),
        ("Output: a\nb\nc\nd\ne\nExit Code: 1\nProcess Group PGID: 7", 1),
        ("<returncode>-9</returncode>\n<output></output>", -9),
        ('{"output": "no", "metadata": {"exit_code": 3}}', 3),
        ('[{"outcome": {"exit_code": 0}}, {"outcome": {"exit_code": 4}}]', 4),
        ('{"exit_code": true}', None),
        ('{"job": {"exit_code": 1}}', None),
        ("The log says that the process exited with code 1 yesterday.", None),
        ("line\n" * 9 + "Exit code: 1\n" + "line\n" * 9, None),
        ("{not JSON", None),
    ],
)
def test_an_exit_code_counts_only_where_a_tool_states_its_own(result, code):
    assert exit_code_in(result) == code


SCHEMA = {"type": "object"}


@pytest.mark.parametrize(
    "offer",
    [
        {"tools": [{"type": "function", "name": "read", "parameters": SCHEMA}]},
        {"tools": [{"name": "read", "input_schema": SCHEMA}]},
        {"tools": [{"functionDeclarations": [{"name": "read", "parameters": SCHEMA}]}]},
        {
            "toolConfig": {
                "tools": [{"toolSpec": {"name": "read", "inputSchema": {"json": SCHEMA}}}]
            }
        },
    ],
)
def test_a_tools_definition_is_the_same_in_every_format(offer):
    expected = [{"type": "function", "name": "read", "parameters": SCHEMA}]
    assert tool_definitions({"messages": HELLO, **offer}) == expected
