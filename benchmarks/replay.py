"""A replay of a long agent through the real OpenAI SDK, beside that SDK and an instant server."""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Figure, environment, first_release
from tests.support.llm_server import LlmServer, Reply

TURNS = 1000
# It prints its own CPU time, and that of each call. No two of its runs send the same request.
AGENT = """
import json, openai, random, resource, sys, tempfile, time
client = openai.OpenAI()
count, is_conversation = int(sys.argv[1]), sys.argv[2] == "conversation"
lines = "def compare(left, right): return left.key < right.key\\n" * 8
with tempfile.TemporaryDirectory() as folder:
    opening = [{"role": "system", "content": f"It is {time.ctime()}. Work in {folder}."}]
    messages, seconds = list(opening), []
    for turn in range(count):
        result = f"{folder}/part{turn}.py\\n{lines}3 passed in {random.random():.4f}s"
        messages = messages if is_conversation else list(opening)
        messages.append({"role": "user", "content": result})
        started = time.process_time()
        reply = client.chat.completions.create(model="gpt-4o", messages=messages)
        seconds.append(time.process_time() - started)
        messages.append({"role": "assistant", "content": reply.choices[0].message.content})
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
if sys.platform == "linux":  # There, that figure begins at the size of the parent.
    peak = int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) * 1024
print(json.dumps([time.process_time(), sorted(seconds)[count // 2], peak / 2**20]))
"""
# Its requests are all in flight at once, as from asyncio's tasks, and differ only in a timestamp.
AT_ONCE = """
import contextvars, datetime, json, sys, time
from tests.support.replays import RefusedError, begin
count = int(sys.argv[1])
started = time.process_time()
refused = 0
prompts = (f"It is {datetime.datetime.now()}. What next?" for _ in range(count))
for end in [contextvars.copy_context().run(begin, prompt) for prompt in prompts]:
    try:
        end("Go on.")
    except RefusedError as error:
        refused += "nothing tells them apart" in str(error)
print(json.dumps([time.process_time() - started, refused]))
"""
PEER = "the bare SDK"
VERSION_0_1 = "87dd84c"


class _ForgetfulServer(LlmServer):
    def next_reply(self, received: object) -> tuple[Reply, int]:
        return Reply("Now look at the next part of the project, and run its tests. " * 3), 1


def figures(folder: Path) -> Iterator[Figure]:
    (script := folder / "agent.py").write_text(AGENT)
    with _ForgetfulServer() as server:
        env = environment(folder, SFA_LOGGING_RECORD=1, **server.env)

        def run(*words: object, cwd: Path = folder) -> list[float]:
            command = [sys.executable, *map(str, words)]
            done = subprocess.run(command, env=env, cwd=cwd, check=True, capture_output=True)
            return json.loads(done.stdout)

        def replayed(*arguments: object, cwd: Path = folder) -> list[float]:
            launcher = "-m", "sfa_logging", "python"
            run(*launcher, script, *arguments, cwd=cwd)
            return run(*launcher, "--replay", "last", script, *arguments, cwd=cwd)

        released = replayed(TURNS, "conversation", cwd=first_release(folder / "old", VERSION_0_1))
        ours, bare = replayed(TURNS, "conversation"), run(script, TURNS, "conversation")
        title = f"a replay of {TURNS:,} turns"
        yield Figure(f"{title}, CPU", ours[0], bare[0], "s", PEER, at_most=2)
        yield Figure(f"{title}, CPU", ours[0], released[0], "s", "0.1.0", at_most=1)
        yield Figure(f"{title}, memory", ours[2], 150, "MB", "the limit", at_most=1)
        many, few = (replayed(count, "apart")[1] * 1e6 for count in (4000, 200))
        yield Figure("one call of 4,000 recorded, CPU", many, few, "µs", "one of 200", at_most=1.3)
    many, few = (_microseconds_to_refuse(folder, count) for count in (6000, 600))
    title = "refusing one of 6,000 ambiguous requests, CPU"
    yield Figure(title, many, few, "µs", "one of 600", at_most=1.3)


def _microseconds_to_refuse(folder: Path, count: int) -> float:
    script = folder / "at_once.py"
    script.write_text(AT_ONCE)
    env = environment(folder, SFA_LOGGING_RECORD=1, PYTHONPATH=Path(__file__).parents[1])
    for flags in ([], ["--replay", "last"]):
        command = [sys.executable, "-m", "sfa_logging", "python", *flags, str(script), str(count)]
        done = subprocess.run(command, env=env, cwd=folder, capture_output=True)
    seconds, refused = json.loads(done.stdout)
    assert refused == count, done.stderr
    return float(seconds / count * 1e6)
