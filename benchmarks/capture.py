"""What capturing adds to a call through the real OpenAI SDK, against a server on loopback."""

from __future__ import annotations

import functools
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.measure import Figure, environment, medians, python, seconds_of
from tests.support.llm_server import LlmServer

SET_UP = """
import logging.config, sfa_logging
logging.config.dictConfig(sfa_logging.SFA_CONFIG)
"""
WITHOUT_COST = "import sys; sys.modules['genai_prices'] = None\n"
CLIENT = """
import openai, os, statistics, sys, time
client = openai.OpenAI(base_url=os.environ["OPENAI_BASE_URL"])
text = ("The quick brown fox, who had read the report: jumps over a lazy dog. " * 150)[:10_000]
def call(**options):
    messages = [{"role": "user", "content": text}]
    return client.chat.completions.create(model="gpt-4o", messages=messages, **options)
"""
# For each line on stdin, prints the median seconds of a batch.
BATCHES = """
def whole():
    started = time.perf_counter()
    call()
    return time.perf_counter() - started
def streamed():
    started = time.perf_counter()
    for _ in call(stream=True, stream_options={"include_usage": True}):
        pass
    return time.perf_counter() - started
def between_chunks():
    times = [time.perf_counter() for _ in call(stream=True)]
    return (times[-1] - times[0]) / (len(times) - 1)
for line in sys.stdin:
    name, count = line.split()
    print(statistics.median(globals()[name]() for _ in range(int(count))), flush=True)
"""
# Prints the seconds from the last chunk to the loop's end, the CPU seconds, and the peak in MB.
LONG_STREAM = """
import resource
call()
started = time.process_time()
for _ in call(stream=True, stream_options={"include_usage": True}):
    last = time.perf_counter()
pause, used = time.perf_counter() - last, time.process_time() - started
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(pause, used, peak / (2**20 if sys.platform == "darwin" else 2**10))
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
            body = {"model": "gpt-4o", "messages": messages}
            reply = client.post("/chat/completions", body=body, cast_to=ChatCompletion)
            messages.append({"role": "assistant", "content": reply.choices[0].message.content})
    print(time.process_time() - started, flush=True)
"""
PEER = "the bare SDK"


def figures(folder: Path) -> Iterator[Figure]:
    with LlmServer() as server:
        env = environment(folder, SFA_LOGGING_SESSIONDIR=folder / "sessions", **server.env)
        yield from _calls(server, env)
        yield from _long_stream(server, env)
        yield from _conversations(server, environment(folder, SFA_LOGGING_RECORD=1, **server.env))
        yield from _processes(env)


@contextmanager
def _callers(loop: str, env: dict[str, str]) -> Iterator[dict[str, subprocess.Popen[str]]]:
    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        yield {
            name: stack.enter_context(subprocess.Popen(python(code), env=env, **pipes))
            for name, code in (("ours", SET_UP + CLIENT + loop), (PEER, CLIENT + loop))
        }


def _conversations(server: LlmServer, env: dict[str, str]) -> Iterator[Figure]:
    with _callers(CONVERSATIONS, env) as callers:

        def converse(name: str, turns: int) -> float:
            answer = "Here is what I found, after reading the report. " * 31
            server.script(*(f"{time.time()} {turn} {answer}" for turn in range(turns)))
            print(turns, file=callers[name].stdin, flush=True)
            seconds = float(callers[name].stdout.readline())
            server.requests.clear()
            return seconds

        for turns, rounds, bound in ((100, 5, None), (300, 5, 1.7), (1000, 1, None)):
            each = {name: functools.partial(converse, name, turns) for name in callers}
            cpu = {name: seconds * 1000 for name, seconds in medians(each, rounds).items()}
            title = f"CPU of {turns:,} turns of 3 KB"
            yield Figure(title, cpu["ours"], cpu[PEER], "ms", PEER, at_most=bound)


def _calls(server: LlmServer, env: dict[str, str]) -> Iterator[Figure]:
    with _callers(BATCHES, env) as callers:

        def batch(name: str, work: str, count: int, reply: str) -> float:
            server.script(*[reply] * count)
            print(work, count, file=callers[name].stdin, flush=True)
            return float(callers[name].stdout.readline())

        def compare(*task: object) -> tuple[float, float]:
            times = medians({name: functools.partial(batch, name, *task) for name in callers}, 15)
            return times["ours"] * 1e6, times[PEER] * 1e6

        short, long = "word" * 50, "word" * 500
        yield Figure("a call of 10 KB", *compare("whole", 40, short), "µs", PEER, at_most=2.5)
        yield Figure("a stream of 500 chunks", *compare("streamed", 2, long), "µs", PEER)
        yield Figure("from one chunk to the next", *compare("between_chunks", 2, long), "µs", PEER)


def _long_stream(server: LlmServer, env: dict[str, str]) -> Iterator[Figure]:
    def measured(start: str) -> list[float]:
        rounds = []
        for _ in range(3):
            server.script("Ready.", "Some words that go on, as a model writes them. " * 2554)
            printed = subprocess.check_output(python(start + CLIENT + LONG_STREAM), env=env)
            rounds.append(map(float, printed.split()))
        return [statistics.median(each) for each in zip(*rounds, strict=True)]

    # The prices are loaded once, however long the stream is.
    (pause, used, peak), (_, bare_used, bare_peak) = map(measured, (WITHOUT_COST + SET_UP, ""))
    title = "a stream of 30,000 chunks"
    yield Figure(f"{title}, CPU", used * 1000, bare_used * 1000, "ms", PEER)
    yield Figure(f"{title}, pause at its end", pause * 1000, 100, "ms", "the limit", at_most=1)
    yield Figure(f"{title}, added memory", peak - bare_peak, 20, "MB", "the limit", at_most=1)


def _processes(env: dict[str, str]) -> Iterator[Figure]:
    starts = {PEER: "", "without": WITHOUT_COST + SET_UP, "with": SET_UP}
    commands = {name: python(f"{start}{CLIENT}call()") for name, start in starts.items()}
    runs = {name: functools.partial(seconds_of, command, env) for name, command in commands.items()}
    times = {name: seconds * 1000 for name, seconds in medians(runs, 11).items()}
    for name, bound in (("without", 1.15), ("with", 1.3)):
        title = f"a process that makes one call, {name} the cost extra"
        yield Figure(title, times[name], times[PEER], "ms", PEER, at_most=bound)
