"""What recording and pricing add to a short agent that makes one call with no SDK."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.measure import Figure, environment, medians, seconds_of
from benchmarks.startup import plain_python
from tests.support.llm_server import LlmServer

ROUNDS = 60
BARE = "bare logging.config, json and urllib"
CALL = """
import json, logging.config, os, urllib.request
body = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Review main.py"}]}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
headers = {"content-type": "application/json"}
request = urllib.request.Request(url, json.dumps(body).encode(), headers)
with urllib.request.urlopen(request) as response:
    print(json.load(response)["choices"][0]["message"]["content"])
"""
SET_UP = """
import logging.config
import sfa_logging
logging.config.dictConfig(sfa_logging.SFA_CONFIG)
"""


def figures(folder: Path) -> Iterator[Figure]:
    python = plain_python(folder)
    work = folder / "work"
    work.mkdir()
    (work / "bare.py").write_text(CALL)
    (work / "agent.py").write_text(SET_UP + CALL)
    with LlmServer() as server:
        env = environment(folder, SFA_LOGGING_RECORD=1, no_proxy="127.0.0.1", **server.env)
        warm = env | {"XDG_CACHE_HOME": str(folder / "cache")}
        # No folder can be made inside a file, so these processes never find a cache.
        cold = env | {"XDG_CACHE_HOME": str(work / "bare.py")}
        bare_agent = partial(seconds_of, [python, "bare.py"], env, work)
        warm_agent = partial(seconds_of, [python, "agent.py"], warm, work)
        cold_agent = partial(seconds_of, [python, "agent.py"], cold, work)
        warm_agent()
        seconds = medians({BARE: bare_agent, "warm": warm_agent, "cold": cold_agent}, ROUNDS)

    lines = (folder / "executions.jsonl").read_text().splitlines()
    assert all(json.loads(line)["meta"]["costUsd"] > 0 for line in lines)
    bare = seconds[BARE] * 1000
    yield Figure("one priced call", seconds["warm"] * 1000, bare, "ms", BARE, at_most=2.5)
    yield Figure("the first call of its kind", seconds["cold"] * 1000, bare, "ms", BARE)
