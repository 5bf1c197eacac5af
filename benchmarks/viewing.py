"""Views of a long run, the page and the viewer in Chromium, and exporting a log."""

from __future__ import annotations

import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path

from playwright.sync_api import Browser

from benchmarks.measure import (
    Figure,
    environment,
    medians,
    peak_megabytes,
    python,
    seconds_of,
    within_limit,
)
from benchmarks.reading import SFA_LOG, lines
from tests.support.browser import NAMES, chromium
from tests.support.otlp_receiver import Receiver

AGENT = """
import logging.config, sys
import sfa_logging
logging.config.dictConfig(sfa_logging.SFA_CONFIG)
run = sfa_logging.current_run()
text = "The quarterly figures were checked against the ledger, line by line. " * 12
for node in range(int(sys.argv[1]) // 10):
    with run.node(f"batch {node}"):
        messages = [{"role": "user", "content": f"{node} {text}"}]
        for step in range(3):
            with run.step("Check the next line"):
                with run.llm("some-model", {"messages": messages}) as call:
                    reply = f"{node}.{step} {text}"
                    call.set_output(reply, input_tokens=900, output_tokens=200, cost=0.002)
                with run.tool("ledger", {"line": step}) as tool:
                    tool.set_output(f"{reply} Agreed.")
                messages.append({"role": "assistant", "content": reply})
"""
LONG_AGENT = """
import sys
import sfa_logging
sfa_logging.configure()
run, messages = sfa_logging.current_run(), []
text = "The quarterly figures were checked against the ledger, line by line. " * 22
for turn in range(int(sys.argv[1])):
    messages.append({"role": "user", "content": f"Question {turn}. {text}"})
    with run.llm("some-model", {"messages": messages}) as call:
        messages.append({"role": "assistant", "content": f"Answer {turn}. {text}"})
        call.set_output(messages[-1]["content"], input_tokens=900, output_tokens=200, cost=0.002)
while sys.argv[2:] and input("\\n"):
    with run.tool("one more"):
        pass
"""
# What a program that uses the SDK pays to send a span for each line.
PLAIN_SDK = """
import json, sys
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
provider, batch, exporter = TracerProvider(), InMemorySpanExporter(), OTLPSpanExporter()
provider.add_span_processor(SimpleSpanProcessor(batch))
tracer = provider.get_tracer("plain")
for number, line in enumerate(open(sys.argv[1], "rb"), 1):
    record = json.loads(line)
    attributes = {key: value for key, value in record.items() if key != "meta"}
    tracer.start_span(record["agent"], attributes=attributes).end()
    if number % 512 == 0:
        exporter.export(batch.get_finished_spans())
        batch.clear()
exporter.export(batch.get_finished_spans())
"""


def figures(folder: Path) -> Iterator[Figure]:
    installed = [name for name in NAMES if shutil.which(name)]
    if not installed:
        sys.exit("the viewing benchmark needs chromium")
    short_env = record_twice(folder / "short", turns=100)
    long_env = record_twice(folder / "long", turns=1000)
    yield from commands(short_env, long_env)
    with chromium(shutil.which(installed[0])) as browser:
        yield from opening(folder / "page", long_env, browser)
        yield from keeping_up(folder / "live", browser)
    yield from export(folder / "export")


def record_twice(folder: Path, turns: int) -> dict[str, str]:
    """Record the runs `first` and `second`. Every request repeats all earlier turns, of 3 KB."""
    env = environment(folder, SFA_LOGGING_RECORD=1)
    agents = []
    for run_id in ("first", "second"):
        command = [*SFA_LOG, "python", "--run-id", run_id, "-c", LONG_AGENT, str(turns)]
        agents.append(subprocess.Popen(command, env=env))
    statuses = [agent.wait() for agent in agents]
    if any(statuses):
        sys.exit("the agent of the viewing benchmark failed")
    return env


def commands(short_env: dict[str, str], long_env: dict[str, str]) -> Iterator[Figure]:
    """The requests of ten times the turns have a hundred times the text, but may not take that."""
    peaks = []
    for view in ("show last", "report last -o -", "bundle last", "diff first second"):
        words = view.split()
        command = [*SFA_LOG, *words]
        peaks.append(peak_megabytes(command, long_env))
        timers = {
            "long": partial(seconds_of, command, long_env),
            "short": partial(seconds_of, command, short_env),
        }
        seconds = medians(timers, 2)
        long = 1000 * seconds["long"]
        short = 1000 * seconds["short"]
        yield Figure(f"{words[0]}, 1,000 turns", long, short, "ms", "100 turns", at_most=12)
    yield within_limit("most memory of show, report, bundle and diff", max(peaks), 150, "MB")


def opening(folder: Path, long_env: dict[str, str], browser: Browser) -> Iterator[Figure]:
    """Each time the viewer is new. It reads the run while the tab opens."""
    env = environment(folder, SFA_LOGGING_RECORD=1)
    page = folder / "page.html"
    seconds_of(python(AGENT, 5000), env)
    seconds_of([*SFA_LOG, "report", "last", "-o", str(page)], env)

    def until_shown(address: str) -> float:
        with browser.new_page(viewport={"width": 1400, "height": 900}) as tab:
            started = time.perf_counter()
            tab.goto(address)
            tab.wait_for_function("() => document.querySelector('#details dd')")
            tab.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
            return 1000 * (time.perf_counter() - started)

    def in_viewer() -> float:
        with viewer(long_env) as (_, address):
            return until_shown(address)

    ms = medians({"file": partial(until_shown, page.as_uri()), "viewer": in_viewer}, 5)
    yield within_limit("opening a file of 5,000 spans", ms["file"], 1000, "ms")
    yield within_limit("opening 1,000 turns in the viewer", ms["viewer"], 500, "ms")


def keeping_up(folder: Path, browser: Browser) -> Iterator[Figure]:
    """An agent has had 1,000 turns, and goes on."""
    env = environment(folder, SFA_LOGGING_RECORD=1)
    pipe = subprocess.PIPE
    delays = []
    command = python(LONG_AGENT, 1000, "and more")
    with subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, bufsize=0) as agent:
        agent.stdout.readline()
        with viewer(env) as (server, address), browser.new_page() as tab:
            tab.goto(address)
            tab.locator("#details dd").first.wait_for()
            before = bytes_read(server)
            for rows in range(1002, 1022):
                time.sleep(rows % 7 / 20)  # so that events come at any point between two polls
                started = time.perf_counter()
                agent.stdin.write(b"go\n")
                tab.wait_for_function(f"() => byId('count').value == '{rows:,} rows'")
                delays.append(1000 * (time.perf_counter() - started))
            read = bytes_read(server) - before
        agent.stdin.write(b"\n")
    yield within_limit("slowest of 20 new events in the viewer", max(delays), 1000, "ms")
    size = sum(path.stat().st_size for path in folder.glob("runs/*.jsonl"))
    yield Figure("read for those 20 events", read / 1000, size / 1000, "KB", "the journal", 0.25)


@contextmanager
def viewer(env: dict[str, str]) -> Iterator[tuple[int, str]]:
    """Yield the process id and the address of a viewer of the last session."""
    command = [*SFA_LOG, "view", "last", "--no-browser"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=env, text=True, **pipes) as server:
        try:
            yield server.pid, server.stdout.readline().strip()
        finally:
            server.kill()


def bytes_read(pid: int) -> int:
    """Linux counts them for each process."""
    return int(Path(f"/proc/{pid}/io").read_text().split()[1])


def export(folder: Path) -> Iterator[Figure]:
    folder.mkdir(parents=True)
    small = folder / "small.jsonl"
    large = folder / "large.jsonl"
    small.write_text("".join(islice(lines(), 5000)), "utf-8")
    large.write_text("".join(islice(lines(), 40_000)), "utf-8")
    export_file = [*SFA_LOG, "export", "--file"]
    with Receiver(keep=False) as receiver:
        env = environment(folder, OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=receiver.url, no_proxy="*")
        least = peak_megabytes([*export_file, str(small)], env)
        most = peak_megabytes([*export_file, str(large)], env)
        timers = {
            "ours": partial(seconds_of, [*export_file, str(small)], env),
            "SDK": partial(seconds_of, python(PLAIN_SDK, small), env),
        }
        seconds = medians(timers, 3)
    yield Figure("export of 5,000 runs", seconds["ours"], seconds["SDK"], "s", "plain SDK")
    yield Figure("memory of export, 40,000 runs", most, least, "MB", "5,000 runs", at_most=1.25)
