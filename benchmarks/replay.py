"""A replay of a long agent through the real OpenAI SDK, beside that SDK and an instant server."""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import OWN_PEAK, Figure, environment, within_limit
from tests.support.llm_server import LlmServer, Reply

TURNS = 1000
LAUNCHER = [sys.executable, "-m", "sfa_logging", "python"]
REPLAY_LAUNCHER = [*LAUNCHER, "--replay", "last"]
# It prints its CPU seconds and its peak memory in MB. No two of its runs send the same request.
AGENT = """
import json, openai, os, random, sys, tempfile, time
from openai.types.chat import ChatCompletion
client = openai.OpenAI()
def call(**body):
    if "SKIP_TYPE_CHECKS" in os.environ:  # They take most of the SDK's time.
        return client.post("/chat/completions", body=body, cast_to=ChatCompletion)
    return client.chat.completions.create(**body)
lines = "def compare(left, right): return left.key < right.key\\n" * 8
with tempfile.TemporaryDirectory() as folder:
    messages = [{"role": "system", "content": f"It is {time.ctime()}. Work in {folder}."}]
    for turn in range(int(sys.argv[1])):
        result = f"{folder}/part{turn}.py\\n{lines}3 passed in {random.random():.4f}s"
        messages.append({"role": "user", "content": result})
        reply = call(messages=messages, model="gpt-4o")
        messages.append({"role": "assistant", "content": reply.choices[0].message.content})
print(json.dumps([time.process_time(), own_peak_megabytes()]))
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


class ForgetfulServer(LlmServer):
    """Keeps no request, since all of them would take gigabytes."""

    def next_reply(self, received: object) -> tuple[Reply, int]:
        return Reply("Now look at the next part of the project, and run its tests. " * 3), 1


def figures(folder: Path) -> Iterator[Figure]:
    yield from long_replay(folder / "long")
    many = milliseconds_to_refuse(folder / "many", 6000)
    few = milliseconds_to_refuse(folder / "few", 600)
    title = "refusing one of 6,000 ambiguous requests"
    yield Figure(title, many, few, "ms", "one of 600", at_most=1.3)


def long_replay(folder: Path) -> Iterator[Figure]:
    folder.mkdir()
    (folder / "agent.py").write_text(OWN_PEAK + AGENT)
    with ForgetfulServer() as server:

        def run(launcher: list[str], **variables: object) -> list[float]:
            env = environment(folder, **server.env, **variables)
            command = [*launcher, "agent.py", str(TURNS)]
            done = subprocess.run(command, env=env, cwd=folder, check=True, capture_output=True)
            return json.loads(done.stdout)

        run(LAUNCHER, SFA_LOGGING_RECORD=1, SKIP_TYPE_CHECKS=1)  # This one is not measured.
        cpu, peak = run(REPLAY_LAUNCHER, SFA_LOGGING_RECORD=1)
        bare_cpu, _ = run([sys.executable])
    yield Figure(f"CPU of replaying {TURNS:,} turns", cpu, bare_cpu, "s", "the bare SDK", at_most=2)
    yield within_limit("that replay's memory", peak, 150, "MB")


def milliseconds_to_refuse(folder: Path, count: int) -> float:
    """Return the CPU time of one refusal."""
    folder.mkdir()
    (folder / "agent.py").write_text(AT_ONCE)
    env = environment(folder, SFA_LOGGING_RECORD=1, PYTHONPATH=Path(__file__).parents[1])
    for launcher in (LAUNCHER, REPLAY_LAUNCHER):
        command = [*launcher, "agent.py", str(count)]
        done = subprocess.run(command, env=env, cwd=folder, capture_output=True)
    seconds, refused = json.loads(done.stdout)
    assert refused == count, done.stderr
    return seconds * 1000 / count
