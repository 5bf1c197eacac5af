"""What capture adds to a call by each HTTP client, and what the proxy adds, on loopback.

The capture benchmark lets a call through the OpenAI SDK take 2.5 times as long. So each client,
however quick it is by itself, may gain 1.5 times the length of that SDK's bare call.
"""

from __future__ import annotations

import functools
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from benchmarks import capture
from benchmarks.measure import Figure, environment, medians, peak_megabytes, python
from tests.support.llm_server import LlmServer, Reply

COMMON = """
import json, os, statistics, sys, time
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
kind = {"content-type": "application/json"}
def paced():
    time.sleep(0.005)
    return whole()
text = ("The quick brown fox, who had read the report: jumps over a lazy dog. " * 150)[:10_000]
def body(**options):
    messages = [{"role": "user", "content": text}]
    return json.dumps({"model": "gpt-4o", "messages": messages, **options}).encode()
"""
# Each `call` reads a reply to its end, a stream line by line.
CLIENTS = {
    "httpx": """
import httpx
client = httpx.Client(headers=kind)
def call(**options):
    with client.stream("POST", url, content=body(**options)) as response:
        return list(response.iter_lines())
""",
    "urllib": """
import urllib.request
def call(**options):
    with urllib.request.urlopen(urllib.request.Request(url, body(**options), kind)) as response:
        return list(response)
""",
    "requests": """
import requests
session = requests.Session()
def call(**options):
    return list(session.post(url, body(**options), headers=kind, stream=True).iter_lines())
""",
    "aiohttp": """
import aiohttp, asyncio, atexit
run = asyncio.new_event_loop().run_until_complete
async def connect():
    return aiohttp.ClientSession(headers=kind)
session = run(connect())
atexit.register(lambda: run(session.close()))
async def post(data):
    async with session.post(url, data=data) as response:
        return [line async for line in response.content]
def call(**options):
    return run(post(body(**options)))
""",
}
STREAMS_AT_ONCE = """
import urllib.request
from concurrent.futures import ThreadPoolExecutor
for _ in range(5):
    request = urllib.request.Request(url, body(stream=True), kind)
    with ThreadPoolExecutor(100) as pool:
        responses = list(pool.map(urllib.request.urlopen, [request] * 100))
        assert all(response.read().endswith(b"[DONE]\\n\\n") for response in responses)
"""
PROXY = [sys.executable, "-m", "sfa_logging", "run", "--proxy-var", "OPENAI_BASE_URL", "--"]
SHORT, LONG = "word" * 50, "word" * 500
WHOLE, PACED, STREAMED = ("whole", 30, SHORT), ("paced", 30, SHORT), ("streamed", 2, LONG)
SDK = capture.PEER


def figures(folder: Path) -> Iterator[Figure]:
    with LlmServer() as server:
        env = environment(folder, **server.env)
        with_sessions = {**env, "SFA_LOGGING_SESSIONDIR": str(folder / "sessions")}
        for name, client in CLIENTS.items():
            code = COMMON + client + capture.BATCHES
            commands = python(capture.SET_UP + code), python(code)
            whole, streamed = _compare(server, with_sessions, *commands, WHOLE, STREAMED)
            title = f"{name}: added to a call of 10 KB"
            yield Figure(title, whole["ours"] - whole["bare"], whole[SDK], "µs", SDK, at_most=1.5)
            added = streamed["ours"] - streamed["bare"]
            yield Figure(
                f"{name}: added to a stream of 500 chunks", added, streamed[SDK], "µs", SDK
            )

        bare = python(COMMON + CLIENTS["httpx"] + capture.BATCHES)
        paced, whole, streamed = _compare(server, env, PROXY + bare, bare, PACED, WHOLE, STREAMED)
        # It records a reply after passing it on, which delays only a call that follows at once.
        for times, way in ((paced, "after a pause"), (whole, "right after another")):
            title = f"the proxy: added to a call of 10 KB {way}"
            yield Figure(title, times["ours"] - times["bare"], 3000, "µs", "the limit", at_most=1)
        added = streamed["ours"] - streamed["bare"]
        yield Figure("the proxy: added to a stream of 500 chunks", added, streamed[SDK], "µs", SDK)

        server.script(*[Reply(LONG)] * 500)
        peak = peak_megabytes(PROXY + python(COMMON + STREAMS_AT_ONCE), env)
        title = "the proxy: peak memory with 100 streams of 500 chunks at once"
        yield Figure(title, peak, 100, "MB", "the limit", at_most=1)


def _compare(
    server: LlmServer, env: dict[str, str], ours: list[str], bare: list[str], *tasks: tuple
) -> list[dict[str, float]]:
    """Return each contestant's microseconds for each task."""
    commands = {"ours": ours, "bare": bare, SDK: python(COMMON + capture.CLIENT + capture.BATCHES)}
    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        callers = {
            name: stack.enter_context(subprocess.Popen(command, env=env, **pipes))
            for name, command in commands.items()
        }

        def batch(name: str, work: str, count: int, reply: str) -> float:
            server.script(*[reply] * count)
            print(work, count, file=callers[name].stdin, flush=True)
            return float(callers[name].stdout.readline()) * 1e6

        return [
            medians({name: functools.partial(batch, name, *task) for name in callers}, 11)
            for task in tasks
        ]
