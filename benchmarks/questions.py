"""`grep` in many recorded runs, `stats --by model` on them, and `cost` on one long run."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Figure, environment, peak_megabytes, python, seconds_of
from benchmarks.reading import SFA_LOG, milliseconds

RARE_WORD = "marmalade"
PRICES = '{"some-model": {"input": 3, "output": 15, "cacheRead": 0.3}}'
# A coding agent, whose provider caches all but the last turn. It has a tool call on each turn.
AGENT = """
import httpx, json, random, sys
import sfa_logging
sfa_logging.configure(agent="coder")
words = open(random.__file__).read().split()
def some_text(count):
    return " ".join(random.choices(words, k=count))
def answer(request):
    function = {"name": "read_file", "arguments": json.dumps({"path": f"part{len(messages)}.py"})}
    asked = {"id": f"call_{len(messages)}", "type": "function", "function": function}
    message = {"role": "assistant", "content": some_text(40), "tool_calls": [asked]}
    tokens = len(request.content) // 4
    usage = {"prompt_tokens": tokens, "completion_tokens": 90}
    usage["prompt_tokens_details"] = {"cached_tokens": max(0, tokens - 900)}
    choice = {"message": message, "finish_reason": "tool_calls"}
    return httpx.Response(200, json={"choices": [choice], "usage": usage})
random.seed(1)
client = httpx.Client(transport=httpx.MockTransport(answer))
messages = [{"role": "system", "content": some_text(600)}, {"role": "user", "content": "Fix it"}]
for turn in range(int(sys.argv[1])):
    body = {"model": "some-model", "messages": messages}
    reply = client.post("http://127.0.0.1/v1/chat/completions", json=body).json()
    messages.append(reply["choices"][0]["message"])
    call_id = messages[-1]["tool_calls"][0]["id"]
    messages.append({"role": "tool", "tool_call_id": call_id, "content": some_text(350)})
"""
ONLY_READING = """
import os, sys
for entry in os.scandir(sys.argv[1]):
    if entry.name.endswith(".jsonl"):
        with open(entry.path, "rb") as file:
            file.read()
"""


def figures(folder: Path) -> Iterator[Figure]:
    yield from _many_runs(folder / "many")
    yield from _long_run(folder / "long")


def _record(folder: Path, turns: int) -> dict[str, str]:
    """Record one run, and return the variables that lead to it."""
    folder.mkdir()
    env = environment(folder, SFA_LOGGING_RECORD=1, SFA_LOGGING_PRICES=PRICES)
    subprocess.run(python(AGENT, turns), env=env, cwd=folder, check=True)
    return env


def _many_runs(folder: Path) -> Iterator[Figure]:
    """Each run has 10 turns of 3 KB. The oldest has the rare word."""
    env = _record(folder, turns=10)
    (original,) = folder.glob("runs/*.jsonl")
    journal = original.read_text("utf-8")
    line = Path(env["SFA_LOG_FILE"]).read_text("utf-8")
    original.write_text(journal.replace("Fix it", f"Fix the {RARE_WORD}"), "utf-8")
    commands = {
        "ours": [*SFA_LOG, "grep", RARE_WORD],
        "loop": python(ONLY_READING, original.parent),
    }
    if shutil.which("rg"):
        commands["ripgrep"] = ["rg", "--count", RARE_WORD, str(original.parent)]
    made = 1
    for count, rounds in ((2_000, 15), (20_000, 5)):
        with open(env["SFA_LOG_FILE"], "a", encoding="utf-8") as log:
            for number in range(made, count):
                run_id = f"coder-{10**18 + number}"
                copy = original.with_stem(run_id)
                copy.write_text(journal.replace(original.stem, run_id), "utf-8")
                log.write(line.replace(original.stem, run_id))
        made = count
        os.sync()  # or the first contestant would wait for these writes
        ms = milliseconds(commands, env, rounds)
        title = f"grep for a rare word, {count:,} runs of {len(journal) // 1000} KB"
        yield Figure(title, ms["ours"], ms["loop"], "ms", "a loop that reads them", at_most=3)
        if "ripgrep" in ms:
            yield Figure(title, ms["ours"], ms["ripgrep"], "ms", "ripgrep")
        peak = peak_megabytes(commands["ours"], env)
        yield Figure(f"memory of grep, {count:,} runs", peak, 100, "MB", "limit", at_most=1)
        if count == 2_000:
            stats = 1000 * seconds_of([*SFA_LOG, "stats", "--by", "model"], env)
            yield Figure("stats --by model, 2,000 runs", stats, ms["loop"], "ms", "that loop")


def _long_run(folder: Path) -> Iterator[Figure]:
    env = _record(folder, turns=1000)
    commands = {name: [*SFA_LOG, name, "last"] for name in ("cost", "show")}
    ms = milliseconds(commands, env, rounds=3)
    yield Figure("cost, 1,000 turns", ms["cost"], ms["show"], "ms", "show", at_most=2)
