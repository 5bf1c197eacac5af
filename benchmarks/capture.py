"""What capturing adds to LLM calls, beside the bare OpenAI SDK, against a server on loopback."""

from __future__ import annotations

import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks.measure import (
    OWN_PEAK,
    Figure,
    environment,
    long_lived,
    medians,
    peak_megabytes,
    python,
    seconds_of,
    within_limit,
)
from benchmarks.recording import SET_UP
from tests.support.llm_server import LlmServer

PEER = "the bare SDK"
PROXY = [sys.executable, "-m", "sfa_logging", "run", "--proxy-var", "OPENAI_BASE_URL", "--"]
COMMON = """
import json, os, statistics, sys, time
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
headers = {"content-type": "application/json"}
text = ("The quick brown fox, who had read the report: jumps over a lazy dog. " * 150)[:10_000]
messages = [{"role": "user", "content": text}]
def body(**options):
    return json.dumps({"model": "gpt-4o", "messages": messages, **options}).encode()
"""
SDK = """
import openai
client = openai.OpenAI()
def call(**options):
    return client.chat.completions.create(model="gpt-4o", messages=messages, **options)
"""
URLLIB = """
import urllib.request
def call():
    with urllib.request.urlopen(urllib.request.Request(url, body(), headers)) as response:
        return response.read()
"""
REQUESTS = """
import requests
session = requests.Session()
def call():
    return session.post(url, body(), headers=headers).content
"""
AIOHTTP = """
import aiohttp, asyncio, atexit
run = asyncio.new_event_loop().run_until_complete
async def connect():
    return aiohttp.ClientSession(headers=headers)
session = run(connect())
atexit.register(lambda: run(session.close()))
async def post():
    async with session.post(url, data=body()) as response:
        return await response.read()
def call():
    return run(post())
"""
CLIENTS = {"the SDK": SDK, "urllib": URLLIB, "requests": REQUESTS, "aiohttp": AIOHTTP}
# For each line on stdin, makes so many calls and prints their median milliseconds.
BATCHES = """
def milliseconds():
    started = time.perf_counter()
    call()
    return (time.perf_counter() - started) * 1000
for line in sys.stdin:
    print(statistics.median(milliseconds() for _ in range(int(line))), flush=True)
"""
# For each line on stdin, prints the CPU seconds of a conversation of that many turns of 3 KB.
# It posts the bodies, since `create` spends far longer on checking types than on the call.
CONVERSATIONS = """
from contextlib import nullcontext
from openai.types.chat import ChatCompletion
own_run = sfa_logging.invocation if "sfa_logging" in globals() else nullcontext
call()
for line in sys.stdin:
    started, messages = time.process_time(), []
    with own_run():
        for turn in range(int(line)):
            messages.append({"role": "user", "content": f"{started} {turn} {text[:1500]}"})
            request = {"model": "gpt-4o", "messages": messages}
            reply = client.post("/chat/completions", body=request, cast_to=ChatCompletion)
            messages.append({"role": "assistant", "content": reply.choices[0].message.content})
    print(time.process_time() - started, flush=True)
"""
# Prints the seconds from the last chunk to the loop's end, the CPU seconds, and the peak in MB.
LONG_STREAM = """
call()
started = time.process_time()
for _ in call(stream=True, stream_options={"include_usage": True}):
    last = time.perf_counter()
pause, used = time.perf_counter() - last, time.process_time() - started
print(pause, used, own_peak_megabytes())
"""
# The prices are loaded once, however long a stream is, so they are no part of its memory.
WITHOUT_PRICES = "import sys; sys.modules['genai_prices'] = None\n"
STREAMS_AT_ONCE = """
import urllib.request
from concurrent.futures import ThreadPoolExecutor
for _ in range(3):
    request = urllib.request.Request(url, body(stream=True), headers)
    with ThreadPoolExecutor(100) as pool:
        responses = list(pool.map(urllib.request.urlopen, [request] * 100))
        assert all(response.read().endswith(b"[DONE]\\n\\n") for response in responses)
"""


def figures(folder: Path) -> Iterator[Figure]:
    with LlmServer() as server:
        plain = environment(folder, **server.env)
        recording = plain | {"SFA_LOGGING_RECORD": "1"}
        with_sessions = plain | {"SFA_LOGGING_SESSIONDIR": str(folder / "sessions")}
        yield whole_process(with_sessions)
        yield from single_calls(server, plain, with_sessions)
        yield conversation(server, recording)
        yield from long_stream(server, with_sessions)
        yield proxy_memory(server, plain)


def whole_process(env: dict[str, str]) -> Figure:
    code = COMMON + SDK + "call()"
    contestants = {
        PEER: partial(seconds_of, python(code), env),
        "ours": partial(seconds_of, python(SET_UP + code), env),
    }
    seconds = medians(contestants, 5)
    title = "a process that makes one call with the SDK"
    return Figure(title, seconds["ours"] * 1000, seconds[PEER] * 1000, "ms", PEER, at_most=1.3)


def single_calls(
    server: LlmServer, plain: dict[str, str], with_sessions: dict[str, str]
) -> Iterator[Figure]:
    """However quick a client is by itself, it may gain 1.5 times the SDK's own time for a call."""
    with ExitStack() as stack:

        def contestant(command: list[str], env: dict[str, str]) -> partial[float]:
            return partial(batch, stack.enter_context(long_lived(command, env)))

        def batch(caller) -> float:
            server.requests.clear()
            server.script(*["word" * 50] * 30)
            return caller(30)

        contestants = {}
        for name, client in CLIENTS.items():
            code = COMMON + client + BATCHES
            contestants[f"{name} alone"] = contestant(python(code), plain)
            contestants[name] = contestant(python(SET_UP + code), with_sessions)
        contestants["the proxy"] = contestant(PROXY + python(COMMON + SDK + BATCHES), plain)
        ms = medians(contestants, 11)

    bare_sdk = ms["the SDK alone"]
    for name in CLIENTS:
        added = ms[name] - ms[f"{name} alone"]
        yield Figure(f"added to a call of 10 KB with {name}", added, bare_sdk, "ms", PEER, 1.5)
    added = ms["the proxy"] - bare_sdk
    yield within_limit("added to a call of 10 KB behind the proxy", added, 3, "ms")


def conversation(server: LlmServer, env: dict[str, str]) -> Figure:
    turns = 300

    def converse(caller) -> float:
        answer = "Here is what I found, after reading the report. " * 31
        server.script(*(f"{time.time()} {turn} {answer}" for turn in range(turns)))
        seconds = caller(turns)
        server.requests.clear()
        return seconds * 1000

    code = COMMON + SDK + CONVERSATIONS
    with long_lived(python(SET_UP + code), env) as ours, long_lived(python(code), env) as bare:
        ms = medians({"ours": partial(converse, ours), PEER: partial(converse, bare)}, 5)
    return Figure(f"CPU of {turns} turns of 3 KB", ms["ours"], ms[PEER], "ms", PEER, at_most=1.7)


def long_stream(server: LlmServer, env: dict[str, str]) -> Iterator[Figure]:
    def read_stream(set_up: str) -> list[float]:
        server.script("Ready.", "Some words that go on, as a model writes them. " * 2554)
        code = set_up + OWN_PEAK + COMMON + SDK + LONG_STREAM
        printed = subprocess.check_output(python(code), env=env)
        return [float(number) for number in printed.split()]

    _, bare_cpu, bare_peak = read_stream("")
    rounds = [read_stream(WITHOUT_PRICES + SET_UP) for _ in range(3)]
    pause, cpu, peak = map(statistics.median, zip(*rounds, strict=True))
    yield Figure("CPU of a stream of 30,000 chunks", cpu * 1000, bare_cpu * 1000, "ms", PEER)
    yield within_limit("the pause at that stream's end", pause * 1000, 100, "ms")
    yield within_limit("the memory that it adds", peak - bare_peak, 20, "MB")


def proxy_memory(server: LlmServer, env: dict[str, str]) -> Figure:
    server.script(*["word" * 500] * 300)
    peak = peak_megabytes(PROXY + python(COMMON + STREAMS_AT_ONCE), env)
    return within_limit("the proxy's memory with 100 streams at once", peak, 100, "MB")
