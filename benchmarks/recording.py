"""What a span costs, and how a recorded run scales."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path

from benchmarks.measure import (
    Figure,
    environment,
    medians,
    number_from,
    peak_megabytes,
    python,
    seconds_of,
)
from tests.support.llm_server import LlmServer

MICROSECONDS_EACH = """
import time
{set_up}
def work():
    {work}
work()
started = time.perf_counter()
for _ in range(5000):
    work()
print((time.perf_counter() - started) * 1e6 / 5000)
"""
ARGUMENTS = '{"query": "rotation across processes", "limit": 5}'
RESULT = '"three pages matched, the first is rotation.py"'
SPAN = MICROSECONDS_EACH.format(
    set_up="import sfa_logging; sfa_logging.configure(); run = sfa_logging.current_run()",
    work=f"with run.tool('search', {ARGUMENTS}) as tool: tool.set_output({RESULT})",
)
LOGGER_INFO = MICROSECONDS_EACH.format(
    set_up="import logging; logger = logging.Logger('app', logging.INFO); "
    "logger.addHandler(logging.NullHandler())",
    work=f"logger.info('search %s', {RESULT})",
)
ELIOT = MICROSECONDS_EACH.format(
    set_up="import eliot, os; eliot.to_file(open(os.environ['HOME'] + '/eliot.jsonl', 'ab'))",
    work=f"with eliot.start_action(action_type='search', arguments={ARGUMENTS}) as action: "
    f"action.add_success_fields(result={RESULT})",
)
REACT = """
import sys, sfa_logging
sfa_logging.configure()
run, (steps, size) = sfa_logging.current_run(), map(int, sys.argv[1:])
with run.node("loop", type="react"):
    for number in range(steps):
        with run.step("look again"), run.tool("read", {"page": number}) as tool:
            tool.set_output(f"{number} " + "x" * size)
"""
# Prints the bytes of its distinct messages. They are short, so that references weigh the most.
CONVERSATION = """
import json, os, sys, httpx, sfa_logging
sfa_logging.configure()
habit, turns = sys.argv[1], int(sys.argv[2])
history, distinct, client = [], {}, httpx.Client(base_url=os.environ["OPENAI_BASE_URL"])
for turn in range(turns):
    text = f"Question {turn}: what does the report say of the next quarter?"
    history.append({"role": "user", "content": text})
    system = {"role": "system", "content": f"It is minute {turn * (habit == 'changing prompt')}."}
    messages = [system, *history[-(200 if habit == "sliding window" else len(history)) :]]
    if habit == "moving cache marker":
        block = {"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}
        messages[-1] = {"role": "user", "content": [block]}
    reply = client.post("/chat/completions", json={"model": "gpt-4o", "messages": messages})
    history.append(reply.json()["choices"][0]["message"])
    distinct.update({each["content"]: each for each in (system, *history[-2:])})
print(sum(len(json.dumps(message, separators=",:")) for message in distinct.values()))
"""
HABITS = ("growing history", "sliding window", "changing prompt", "moving cache marker")


def figures(folder: Path) -> Iterator[Figure]:
    plain = environment(folder)
    journal = environment(folder, SFA_LOGGING_RECORD=1, OPENAI_API_KEY="a-key-to-look-for")
    results = {**journal, "SFA_LOGGING_RESULTDIR": str(folder / "results")}

    programs = {
        "off": (SPAN, plain),
        "info": (LOGGER_INFO, plain),
        "on": (SPAN, journal),
        "eliot": (ELIOT, plain),
    }
    cost = medians(
        {name: partial(number_from, python(code), env) for name, (code, env) in programs.items()},
        15,
    )
    yield Figure("span, recording off", cost["off"], cost["info"], "µs", "logger.info", at_most=3)
    yield Figure(
        "masked span in the journal", cost["on"], cost["eliot"], "µs", "eliot action", at_most=3
    )

    seconds = medians(
        {str(n): partial(seconds_of, python(REACT, n, 100), results) for n in (1000, 10_000)}, 3
    )
    title = "result folder of 10,000 steps, whole process"
    yield Figure(
        title, seconds["10000"] * 1000, seconds["1000"] * 1000, "ms", "1,000 steps", at_most=10
    )

    few, many = (peak_megabytes(python(REACT, steps, 2**20), results) for steps in (20, 200))
    yield Figure("peak memory, 200 MB of payloads", many, few, "MB", "20 MB", at_most=1.1)
    yield from journal_sizes(folder)


def journal_sizes(folder: Path) -> Iterator[Figure]:
    for habit, turns in product(HABITS, (100, 1000)):
        own = folder / f"{habit} {turns}"
        with LlmServer() as server:
            env = environment(own, SFA_LOGGING_RECORD=1, **server.env)
            allowed = 2 * number_from(python(CONVERSATION, habit, turns), env) / 1024 + 2 * turns
        (journal,) = own.glob("runs/*.jsonl")
        title, peer = f"journal of {turns:,} turns, {habit}", "twice its messages and 2 KB a call"
        yield Figure(title, journal.stat().st_size / 1024, allowed, "KB", peer, at_most=1)
