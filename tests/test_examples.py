import json
import re

from tests.support.programs import require
from tests.support.sandbox import ROOT

EXAMPLES = ROOT / "examples"


def test_demo_shows_lines_that_the_four_searches_find_replays_and_bisects(sandbox, home):
    result = sandbox.execute(sandbox.python, EXAMPLES / "demo.py")

    failed, *children, parent, explainer, crash, replay, coder = sandbox.lines()
    assert (result.returncode, result.stderr) == (0, "")
    assert all(line in result.stdout for line in sandbox.log.read_text().splitlines()[:4])
    assert failed["outputSummary"].startswith("JSONDecodeError")
    assert [child["meta"]["files"] for child in children] == [
        len(list((ROOT / folder).rglob("*.py"))) for folder in ("sfa_logging", "tests")
    ]
    assert explainer["outputSummary"].startswith("fit_meta (sfa_logging/_writing.py")
    assert "turn 3 " in result.stdout
    *_, replayed, _, _, bisected = result.stdout.split("\n$ ")
    assert "3 answered of 3 recorded, 0 live, 0 refused" in replayed
    assert (coder["exitCode"], "began to fail after call 6." in bisected) == (0, True)
    assert "+    return sum(prices) + discount" in bisected
    assert list(home.iterdir()) == []
    assert {run["outputSummary"].partition(":")[0] for run in (crash, replay)} == {
        "FileNotFoundError"
    }
    for pattern, expected in {
        '"agent":"line-counter"': children,
        '"exitCode":[^0]': [failed, crash, replay],
        f'"sessionId":"{parent["sessionId"]}"': [*children, parent],
        f'"timestamp":"{parent["timestamp"]}': [parent],
    }.items():
        found = sandbox.execute(require("rg"), pattern, sandbox.log).stdout
        assert [json.loads(line) for line in found.splitlines()] == expected


def test_ini_example(sandbox):
    sandbox.write("text.txt", "tide tide moon")

    result = sandbox.execute(sandbox.python, EXAMPLES / "ini/word_counter.py", "text.txt")

    line = sandbox.line()
    assert (line["agent"], line["outputSummary"]) == ("word-counter", '{"tide":2,"moon":1}')
    assert (line["meta"], result.stderr) == ({"words": 3}, "INFO counted\n")


def test_existing_app(sandbox):
    sandbox.write("a.txt", "four")
    requests = "".join(json.dumps({"tool": "size", "path": path}) + "\n" for path in ("a.txt", "b"))

    result = sandbox.execute(sandbox.python, EXAMPLES / "existing_app.py", input=requests)

    assert [(line["exitCode"], line["outputSummary"][:17]) for line in sandbox.lines()] == [
        *((0, "4"), (1, "FileNotFoundError"), (0, ""))
    ]
    assert result.stderr.startswith("INFO server: ready\nWARNING server: request failed")


def test_an_mcp_server_joins_its_clients_session(sandbox):
    sandbox.execute(sandbox.python, EXAMPLES / "mcp_client.py")

    call, *_, client = sandbox.lines()
    assert (call["callChain"], call["outputSummary"]) == (["accountant", "calculator"], "3")
    assert (client["agent"], client["sessionId"]) == ("accountant", call["sessionId"])


def test_react_agent(sandbox):
    sandbox.write("code/a.py", 'def greet():\n    """Say hello."""\ngreet()\n')

    sandbox.execute(
        sandbox.python, EXAMPLES / "react_agent.py", "greet", "code", "--results", "out"
    )

    (folder,) = (sandbox.work / "out/executions").iterdir()
    research = json.loads((folder / "trace.json").read_text())["metadata"]["node_results"][0]
    steps = research["react_trace"]["thinking_steps"]
    assert [call["tool_name"] for step in steps for call in step["tool_calls"]] == [
        *("search", "read_docstring", "search")
    ]
    assert (
        folder / "output.txt"
    ).read_text() == "greet (code/a.py:1): Say hello. Called from: code/a.py:3."


def test_replay_demo_pays_for_no_call_twice(sandbox):
    result = sandbox.execute(sandbox.python, EXAMPLES / "replay_demo.py")

    assert re.findall(r"Calls to the model: (\d+)", result.stdout) == ["20", "11", "0", "19"]
    assert result.stdout.count("All checks are done. (29 files in ") == 3
    assert "[sfa] warning" not in result.stdout
