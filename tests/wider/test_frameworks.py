"""Further frameworks, unchanged, each in its own environment, against the manual's table."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sfa_logging import History
from tests.support.llm_server import Reply
from tests.support.sandbox import ROOT

pytestmark = pytest.mark.wider
PROGRAMS = Path(__file__).with_name("programs")
ASKS_TO_ADD = Reply("", [("add", {"a": 1, "b": 2})])
FRAMEWORKS = {
    "litellm": ("litellm", [ASKS_TO_ADD, "It is 3"]),
    "litellm-async": ("litellm", [ASKS_TO_ADD, "It is 3"]),
    "smolagents": (
        "smolagents[openai]",
        [ASKS_TO_ADD, Reply("", [("final_answer", {"answer": "It is 3"})])],
    ),
    "llama-index": ("llama-index-llms-openai", [ASKS_TO_ADD, "It is 3"]),
    "crewai": ("crewai", [ASKS_TO_ADD, "It is 3"]),
    "dspy": ("dspy", ["<answer>It is 3</answer>"]),
}
QUIET = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "HF_HUB_OFFLINE": "1",
}


@pytest.fixture(scope="module", params=FRAMEWORKS)
def framework(request):
    """Its name and its Python. Made before the home folder is replaced, for the package cache."""
    folder = ROOT / "build" / "wider" / request.param
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
    wanted = [FRAMEWORKS[request.param][0], "--editable", f"{ROOT}[cost,proxy]"]
    subprocess.run([*uv, "pip", "install", "--python", folder, *wanted], check=True)
    return request.param, shutil.which("python", path=folder / "bin")


def test_what_the_manual_says_of_it(sandbox, server, framework):
    name, python = framework
    server.script(*FRAMEWORKS[name][1])
    program = PROGRAMS / f"with_{name.replace('-', '_')}.py"
    launcher = ["run", "--proxy", "--", python] if name == "dspy" else ["python"]
    env = {**QUIET, "SFA_LOGGING_RECORD": 1, "PYTHONPATH": PROGRAMS}

    result = sandbox.execute(python, "-m", "sfa_logging", *launcher, program, env=env, timeout=600)

    assert (result.returncode, "It is 3" in result.stdout) == (0, True), result.stderr
    run = History(sandbox.log).load("last")
    assert (run.usage.calls, run.cost > 0) == (len(server.requests), True)
    tools = [f"{call.name}: {(call.output or call.status).split()[-1]}" for call in run.tool_calls]
    seen = [
        name,
        " ".join(launcher[:2]),
        str(run.usage.calls),
        "estimated" if run.meta.get("estimatedCalls") else "yes",
        ", ".join(tools) or "none",
    ]
    manual = (ROOT / "docs/frameworks.rst").read_text(encoding="utf-8")
    assert seen in [re.split(r"\s{2,}", line.replace("``", "")) for line in manual.splitlines()]


def test_each_call_is_counted_once_by_a_budget_and_answered_once_by_a_replay(
    sandbox, server, framework
):
    name, python = framework
    if not name.startswith("litellm"):
        pytest.skip("only LiteLLM sends through one client on top of another")
    server.script(*FRAMEWORKS[name][1])
    program = PROGRAMS / f"with_{name.replace('-', '_')}.py"
    launcher = [python, "-m", "sfa_logging", "python"]
    env = {**QUIET, "PYTHONPATH": PROGRAMS}

    first = sandbox.execute(*launcher, "--max-calls", 2, program, env=env, timeout=600)
    again = sandbox.execute(*launcher, "--replay", "last", program, env=env, timeout=600)

    assert (first.stdout, again.stdout) == ("It is 3\n", "It is 3\n"), first.stderr + again.stderr
    assert (len(server.requests), sandbox.lines()[0]["meta"]["inputTokens"]) == (2, 200)
    assert "2 answered of 2 recorded" in again.stderr
