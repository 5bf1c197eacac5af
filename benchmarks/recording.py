"""What recording adds to a whole short process and to its children, and how a journal grows."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.measure import Figure, environment, medians, number_from, python, seconds_of
from benchmarks.startup import BARE, OURS, PROGRAMS, plain_python
from tests.support.llm_server import LlmServer

ROUNDS = 40
SET_UP = """
import logging.config, sfa_logging
logging.config.dictConfig(sfa_logging.SFA_CONFIG)
"""
CALL = """
import json, logging.config, os, urllib.request
body = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Review main.py"}]}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
headers = {"content-type": "application/json"}
request = urllib.request.Request(url, json.dumps(body).encode(), headers)
with urllib.request.urlopen(request) as response:
    print(json.load(response)["choices"][0]["message"]["content"])
"""
PRINT_ENVIRONMENT = """
import json, os, sfa_logging
sfa_logging.configure(record=True, max_calls=100)
print(json.dumps(dict(os.environ)))
"""
CHILDREN = (("does nothing", "pass", 150), ("imports urllib", "import urllib.request", ROUNDS))
# Prints the bytes of its distinct messages. They are short, so that references weigh the most.
CONVERSATION = """
import json, os, sys, httpx, sfa_logging
sfa_logging.configure()
habit, turns = sys.argv[1], int(sys.argv[2])
history, distinct, client = [], {}, httpx.Client(base_url=os.environ["OPENAI_BASE_URL"])
for turn in range(turns):
    text = f"Question {turn}: what does the report say of the next quarter?"
    history.append({"role": "user", "content": text})
    messages = [{"role": "system", "content": "It is noon."}, *history]
    if habit == "sliding window":
        del messages[1:-200]
    if habit == "changing prompt":
        messages[0] = {"role": "system", "content": f"It is minute {turn}."}
    if habit == "moving cache marker":
        block = {"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}
        messages[-1] = {"role": "user", "content": [block]}
    reply = client.post("/chat/completions", json={"model": "gpt-4o", "messages": messages})
    history.append(reply.json()["choices"][0]["message"])
    distinct.update({each["content"]: each for each in (messages[0], *history[-2:])})
print(sum(len(json.dumps(message, separators=",:")) for message in distinct.values()))
"""
HABITS = ("growing history", "sliding window", "changing prompt", "moving cache marker")
TURNS = 1000


def figures(folder: Path) -> Iterator[Figure]:
    interpreter = plain_python(folder)
    yield from idle_process(interpreter, folder / "idle")
    yield from priced_call(interpreter, folder / "priced")
    yield from children(interpreter, folder)
    sizes = [journal_size(habit, folder / habit) for habit in HABITS]
    yield max(sizes, key=lambda figure: figure.ratio)


def idle_process(interpreter: Path, folder: Path) -> Iterator[Figure]:
    plain = folder / "plain"
    repository = folder / "repository"
    for work in (plain, repository):
        work.mkdir(parents=True)
        (work / "bare.py").write_text(PROGRAMS[BARE])
        (work / "agent.py").write_text(PROGRAMS[OURS])
    subprocess.run(["git", "init", "--quiet"], cwd=repository, check=True)
    subprocess.run(["git", "add", "."], cwd=repository, check=True)

    env = environment(folder, SFA_LOGGING_RECORD=1, GIT_CEILING_DIRECTORIES=folder)
    del env["SFA_LOGGING_RECORDFILES"]
    contestants = {
        "bare": partial(seconds_of, [interpreter, "bare.py"], env, plain),
        "outside": partial(seconds_of, [interpreter, "agent.py"], env, plain),
        "inside": partial(seconds_of, [interpreter, "agent.py"], env, repository),
    }
    seconds = medians(contestants, ROUNDS)
    peer = seconds["bare"] * 1000, "ms", "the bare process"
    title = "a process that records and does nothing"
    yield Figure(title, seconds["outside"] * 1000, *peer, at_most=2.2)
    yield Figure("the same in a git work tree", seconds["inside"] * 1000, *peer)


def priced_call(interpreter: Path, folder: Path) -> Iterator[Figure]:
    """An agent with no SDK makes one call, so that nothing hides the time that pricing takes."""
    folder.mkdir()
    (folder / "bare.py").write_text(CALL)
    (folder / "agent.py").write_text(SET_UP + CALL)
    with LlmServer() as server:
        env = environment(folder, SFA_LOGGING_RECORD=1, no_proxy="127.0.0.1", **server.env)
        warm = env | {"XDG_CACHE_HOME": str(folder / "cache")}
        # No folder can be made inside a file, so these processes never find a cache.
        cold = env | {"XDG_CACHE_HOME": str(folder / "bare.py")}
        bare_agent = partial(seconds_of, [interpreter, "bare.py"], env, folder)
        warm_agent = partial(seconds_of, [interpreter, "agent.py"], warm, folder)
        cold_agent = partial(seconds_of, [interpreter, "agent.py"], cold, folder)
        warm_agent()
        cached = medians({"bare": bare_agent, "ours": warm_agent}, ROUNDS)
        uncached = medians({"bare": bare_agent, "ours": cold_agent}, 5)

    lines = (folder / "executions.jsonl").read_text().splitlines()
    assert all(json.loads(line)["meta"]["costUsd"] > 0 for line in lines)
    for title, seconds, bound in (
        ("a process that makes one priced call", cached, 2.5),
        ("the same before the rates are cached", uncached, None),
    ):
        ours = seconds["ours"] * 1000
        yield Figure(title, ours, seconds["bare"] * 1000, "ms", "urllib alone", at_most=bound)


def children(interpreter: Path, folder: Path) -> Iterator[Figure]:
    """The children make no call, and have the variables of a caller with a recording and budget."""
    plain_env = environment(folder)
    caller = [interpreter, "-c", PRINT_ENVIRONMENT]
    inherited_env = json.loads(subprocess.check_output(caller, env=plain_env, cwd=folder))
    for name, code, rounds in CHILDREN:
        command = [interpreter, "-c", code]
        contestants = {
            "alone": partial(seconds_of, command, plain_env, folder),
            "ours": partial(seconds_of, command, inherited_env, folder),
        }
        seconds = medians(contestants, rounds)
        ours = seconds["ours"] * 1000
        alone = seconds["alone"] * 1000
        yield Figure(f"a Python child that {name}", ours, alone, "ms", "alone", at_most=1.15)


def journal_size(habit: str, folder: Path) -> Figure:
    with LlmServer() as server:
        env = environment(folder, SFA_LOGGING_RECORD=1, **server.env)
        message_bytes = number_from(python(CONVERSATION, habit, TURNS), env)
    (journal,) = folder.glob("runs/*.jsonl")
    size = journal.stat().st_size / 1024
    allowed = 2 * message_bytes / 1024 + 2 * TURNS
    title = f"the journal of {TURNS:,} short turns"
    return Figure(title, size, allowed, "KB", "twice its messages and 2 KB a call", at_most=1)
