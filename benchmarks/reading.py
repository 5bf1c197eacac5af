"""Questions to a large log, as whole processes, beside jq and ripgrep."""

from __future__ import annotations

import json
import random
import shutil
import subprocess
import sys
import uuid
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from benchmarks.measure import Figure, environment, medians, peak_megabytes, seconds_of
from sfa_logging._base.settings import MEGABYTE
from sfa_logging._base.text import format_timestamp, to_json

SFA_LOG = [sys.executable, "-m", "sfa_logging"]
FILE_MEGABYTES = 50
AGENTS = ["code-reviewer", "summarizer", "translator", "planner", "web-search", "test-runner"]
# This agent and session are in the oldest lines only, so that the whole log has to be searched.
RARE_AGENT, RARE_SESSION = "release-notes", "5e551011-0000-4000-8000-000000000000"
TEXT = 'review the "main" module and\nlist what fails in src/app.py café 3 files <b> ok'
# Each search's key and value in a line, and the options that ask sfa-log for the same.
SEARCHES = {
    "last run of an agent": ("agent", RARE_AGENT, ["--agent", RARE_AGENT, "-n", "1"]),
    "runs of a session": ("sessionId", RARE_SESSION, ["--session", RARE_SESSION[:8]]),
}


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
    env = environment(folder)
    source = lines()
    files: list[Path] = []

    grow(folder, source, files, 100)
    for title in SEARCHES:
        yield from search(title, files, env, rounds=3)
    yield stats(files, env)
    peak = peak_megabytes([*SFA_LOG, "list", "-n", "0", "--json"], env)
    yield Figure("memory of listing every run, 100 MB", peak, 100, "MB", "limit", at_most=1)

    grow(folder, source, files, 300)
    yield from search("runs of a session", files, env, rounds=2)
    yield recent_run(folder, env)
    peak = peak_megabytes([*SFA_LOG, "stats"], env)
    yield Figure("memory of stats, 300 MB", peak, 100, "MB", "limit", at_most=1)


def search(title: str, files: list[Path], env: dict[str, str], rounds: int) -> Iterator[Figure]:
    """Time one of `SEARCHES`, having checked that it finds what ripgrep does."""
    key, wanted, options = SEARCHES[title]
    paths = [str(path) for path in files]
    commands = {
        "ours": [*SFA_LOG, *options, "--json"],
        "jq": ["jq", "-c", f'select(.{key} == "{wanted}")', *paths],
        "ripgrep": ["rg", "-F", "--no-filename", f'"{key}":"{wanted}"', *paths],
    }
    if answer(commands["ours"], env)[::-1] != answer(commands["ripgrep"], env):
        sys.exit(f"{title}: sfa-log and ripgrep disagree")
    ms = milliseconds(commands, env, rounds)
    title += f", {len(files) * FILE_MEGABYTES} MB"
    yield Figure(title, ms["ours"], ms["jq"], "ms", "jq", at_most=0.1)
    yield Figure(title, ms["ours"], ms["ripgrep"], "ms", "ripgrep")


def stats(files: list[Path], env: dict[str, str]) -> Figure:
    commands = {
        "ours": [*SFA_LOG, "stats", "--json"],
        "jq": ["jq", "-c", f'select(.agent == "{RARE_AGENT}")', *map(str, files)],
    }
    ms = milliseconds(commands, env, rounds=2)
    title = f"stats, {len(files) * FILE_MEGABYTES} MB"
    return Figure(title, ms["ours"], ms["jq"], "ms", "one jq pass")


def recent_run(folder: Path, env: dict[str, str]) -> Figure:
    """Finding a recent run should take no longer in a large log than in a small one."""
    small = folder / "small" / "executions.jsonl"
    small.parent.mkdir()
    small.write_text("".join(islice(lines(), 100)), "utf-8")
    recent = [*SFA_LOG, "--agent", "planner", "-n", "1", "--json"]
    ms = milliseconds({"large": recent, "small": [*recent, "--file", str(small)]}, env, rounds=15)
    title = "a recent last, 300 MB"
    return Figure(title, ms["large"], ms["small"], "ms", "100 lines", at_most=1.25)


def milliseconds(
    commands: dict[str, list[str]], env: dict[str, str], rounds: int
) -> dict[str, float]:
    timers = {name: partial(seconds_of, command, env) for name, command in commands.items()}
    return {name: 1000 * seconds for name, seconds in medians(timers, rounds).items()}


def answer(command: list[str], env: dict[str, str]) -> list[object]:
    output = subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE).stdout
    return [json.loads(line) for line in output.splitlines()]
