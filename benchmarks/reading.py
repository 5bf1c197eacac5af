"""Questions to a large log, as whole processes, beside jq, ripgrep and a plain Python loop."""

from __future__ import annotations

import json
import random
import shutil
import statistics
import subprocess
import sys
import uuid
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.measure import Figure, environment, medians, peak_megabytes, python, seconds_of
from sfa_logging._base.clock import format_timestamp
from sfa_logging._base.settings import MEGABYTE
from sfa_logging._base.text import to_json

SFA_LOG = [sys.executable, "-m", "sfa_logging"]
FILE_MEGABYTES = 50
AGENTS = ["code-reviewer", "summarizer", "translator", "planner", "web-search", "test-runner"]
# This agent and session are in the oldest lines only, so that the whole log has to be searched.
RARE_AGENT, RARE_SESSION = "release-notes", "5e551011-0000-4000-8000-000000000000"
TEXT = 'review the "main" module and\nlist what fails in src/app.py café 3 files <b> ok'
PLAIN_LOOP = """
import json, sys
key, wanted, *paths = sys.argv[1:]
for path in paths:
    for line in open(path, "rb"):
        if json.loads(line)[key] == wanted:
            sys.stdout.buffer.write(line)
"""


def lines() -> Iterator[str]:
    chance = random.Random(1)
    words = TEXT.split(" ")
    texts = [" ".join(chance.choices(words, k=chance.randint(2, 45))) for _ in range(1000)]
    for number in range(sys.maxsize):
        if number % 4 == 0:
            session = str(uuid.UUID(int=chance.getrandbits(128))) if number else RARE_SESSION
        agent = chance.choice(AGENTS) if number else RARE_AGENT
        chain = [agent] if number % 4 == 3 else ["planner", agent]
        record = {
            "timestamp": format_timestamp(1_770_000_000 + number * 1.7),
            "agent": agent,
            "version": "1.2.0",
            "exitCode": int(chance.random() < 0.05),
            "durationMs": chance.randint(5, 90_000),
            "depth": len(chain) - 1,
            "callChain": chain,
            "inputSummary": chance.choice(texts),
            "outputSummary": chance.choice(texts),
            "sessionId": session,
        }
        if number % 3 == 0:
            tokens = chance.randint(100, 9000)
            record["meta"] = {"inputTokens": tokens, "outputTokens": 96, "costUsd": tokens / 1e6}
        yield to_json(record) + "\n"


def grow(folder: Path, source: Iterator[str], files: list[Path], megabytes: int) -> None:
    """Rotate and fill the log until it has this size. `files` are its files, oldest first."""
    live = folder / "executions.jsonl"
    while len(files) * FILE_MEGABYTES < megabytes:
        if files:
            files[-1] = live.rename(folder / f"executions-2026-02-{len(files):02d}T120000.jsonl")
        with live.open("wb") as file:
            size = 0
            while size < FILE_MEGABYTES * MEGABYTE:
                size += file.write(next(source).encode())
        files.append(live)


def figures(folder: Path) -> Iterator[Figure]:
    if not (shutil.which("jq") and shutil.which("rg")):
        sys.exit("the reading benchmark needs jq and rg")
    env, source, files = environment(folder), lines(), []
    small = folder / "small" / "executions.jsonl"
    small.parent.mkdir()
    small.write_text("".join(line for line, _ in zip(lines(), range(100), strict=False)), "utf-8")
    for megabytes, rounds in ((100, 3), (300, 2)):
        grow(folder, source, files, megabytes)
        yield from questions(f"{megabytes} MB", list(map(str, files)), env, rounds)
    recent = [*SFA_LOG, "--agent", "planner", "-n", "1", "--json"]
    commands = {"large": recent, "small": [*recent, "--file", str(small)]}
    ms = milliseconds(commands, env, 15)
    yield Figure("a recent last, 300 MB", ms["large"], ms["small"], "ms", "100 lines", at_most=1.25)
    for name in ("stats", "list -n 0 --json"):
        peak = peak_megabytes([*SFA_LOG, *name.split()], env)
        yield Figure(f"memory of {name}, 300 MB", peak, 100, "MB", "limit", at_most=1)


def questions(size: str, files: list[str], env: dict[str, str], rounds: int) -> Iterator[Figure]:
    searches = {
        "last run of an agent": ("agent", RARE_AGENT, ["--agent", RARE_AGENT, "-n", "1"]),
        "runs of a session": ("sessionId", RARE_SESSION, ["--session", RARE_SESSION[:8]]),
    }
    commands = {"stats": [*SFA_LOG, "stats", "--json"]}
    for title, (key, wanted, options) in searches.items():
        ours = [*SFA_LOG, *options, "--json"]
        ripgrep = ["rg", "-F", "--no-filename", f'"{key}":"{wanted}"', *files]
        if answer(ours, env)[::-1] != answer(ripgrep, env):
            sys.exit(f"{title}: sfa-log and ripgrep disagree")
        commands[f"jq {title}"] = ["jq", "-c", f'select(.{key} == "{wanted}")', *files]
        commands[title] = ours
        commands[f"ripgrep {title}"] = ripgrep
        commands[f"Python loop {title}"] = python(PLAIN_LOOP, key, wanted, *files)
    ms = milliseconds(commands, env, rounds)
    for title in searches:
        for peer, bound in (("jq", 0.1), ("Python loop", None), ("ripgrep", None)):
            theirs = ms[f"{peer} {title}"]
            yield Figure(f"{title}, {size}", ms[title], theirs, "ms", peer, at_most=bound)
    one_pass = statistics.mean(ms[f"jq {title}"] for title in searches)
    yield Figure(f"stats, {size}", ms["stats"], one_pass, "ms", "one jq pass")


def milliseconds(
    commands: dict[str, list[str]], env: dict[str, str], rounds: int
) -> dict[str, float]:
    timers = {name: partial(seconds_of, command, env) for name, command in commands.items()}
    return {name: 1000 * seconds for name, seconds in medians(timers, rounds).items()}


def answer(command: list[str], env: dict[str, str]) -> list[object]:
    output = subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE).stdout
    return [json.loads(line) for line in output.splitlines()]
