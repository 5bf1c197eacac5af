"""Check that installing this package holds back no agent framework. Nothing is installed.

A resolver that meets a conflict does not fail: it goes back to a release that had none.
"""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from uv import find_uv_bin

from tests.support.sandbox import ROOT

FRAMEWORKS = [
    "agno",
    "autogen-agentchat",
    "claude-agent-sdk",
    "crewai",
    "dspy",
    "google-adk",
    "haystack-ai",
    "langchain",
    "langgraph",
    "litellm",
    "llama-index",
    "openai-agents",
    "pydantic-ai",
    "semantic-kernel",
    "smolagents",
    "strands-agents",
]
PYTHONS = ("3.10", "3.13")


def resolve(python, *requirements):
    """Return the chosen version of each package, or raise with what uv said."""
    result = subprocess.run(
        [find_uv_bin(), "pip", "compile", "--quiet", "--python-version", python, "-"],
        input="\n".join(requirements),
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    if result.returncode:
        raise LookupError(result.stderr.strip())
    return dict(re.findall(r"^([\w.-]+)==(\S+)", result.stdout, re.MULTILINE))


def check(framework, python):
    """Compare the framework's release beside us with the one that it has alone."""
    try:
        alone, beside = resolve(python, framework), resolve(python, ".[all]", framework)
    except LookupError as error:
        return f"FAILED: {error}"
    family = framework.split("-")[0]  # Some keep their code in a package such as llama-index-core.
    for name, version in alone.items():
        if name.startswith(family) and beside.get(name) != version:
            return f"FAILED: {name} is {version} alone, and {beside.get(name)} beside us"
    return alone[framework]


def main(frameworks):
    has_failed = False
    with ThreadPoolExecutor(4) as pool:  # The time goes in waiting for the index.
        cases = {
            (name, python): pool.submit(check, name, python)
            for python in PYTHONS
            for name in frameworks
        }
        for (name, python), outcome in cases.items():
            print(f"Python {python}  {name:20}{outcome.result()}", flush=True)
            has_failed |= outcome.result().startswith("FAILED")
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or FRAMEWORKS))
