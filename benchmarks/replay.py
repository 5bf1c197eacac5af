"""A replay of a long agent through the real OpenAI SDK, beside that SDK and an instant server."""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Figure, environment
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
PEER = "the bare SDK"


class _ForgetfulServer(LlmServer):
    def next_reply(self, received: object) -> tuple[Reply, int]:
        return Reply("Now look at the next part of the project, and run its tests. " * 3), 1


def figures(folder: Path) -> Iterator[Figure]:
    (script := folder / "agent.py").write_text(AGENT)
    with _ForgetfulServer() as server:
        env = environment(folder, SFA_LOGGING_RECORD=1, **server.env)

        def run(*words: object) -> list[float]:
            command = [sys.executable, *map(str, words)]
            done = subprocess.run(command, env=env, cwd=folder, check=True, capture_output=True)
            return json.loads(done.stdout)

        def replayed(*arguments: object) -> list[float]:
            run("-m", "sfa_logging", "python", script, *arguments)
            return run("-m", "sfa_logging", "python", "--replay", "last", script, *arguments)

        ours, bare = replayed(TURNS, "conversation"), run(script, TURNS, "conversation")
        title = f"a replay of {TURNS:,} turns"
        yield Figure(f"{title}, CPU", ours[0], bare[0], "s", PEER, at_most=2)
        yield Figure(f"{title}, memory", ours[2], 150, "MB", "the limit", at_most=1)
        many, few = (replayed(count, "apart")[1] * 1e6 for count in (4000, 200))
        yield Figure("one call of 4,000 recorded, CPU", many, few, "µs", "one of 200", at_most=1.3)
