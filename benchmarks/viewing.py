"""Views of a long run, opening a large page in Chromium, and exporting a full log to loopback."""

from __future__ import annotations

import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.measure import Figure, environment, medians, peak_megabytes, python, seconds_of
from benchmarks.reading import SFA_LOG, grow, lines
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
    yield from long_conversation(folder / "turns")
    yield from page(folder / "page")
    yield from export(folder / "export")


def long_conversation(folder: Path) -> Iterator[Figure]:
    """Every request repeats all earlier turns, of 3 KB each."""
    envs = {turns: environment(folder / turns, SFA_LOGGING_RECORD=1) for turns in ("100", "1000")}
    for turns, env in envs.items():
        subprocess.run(python(LONG_AGENT, turns), env=env, check=True)
    for view in ("show last", "report last -o -", "bundle last"):
        name, command = view.split()[0], [*SFA_LOG, *view.split()]
        seconds = medians({n: partial(seconds_of, command, env) for n, env in envs.items()}, 3)
        short, long = 1000 * seconds["100"], 1000 * seconds["1000"]
        yield Figure(f"{name}, 1,000 turns", long, short, "ms", "100 turns", at_most=12)
        peak = peak_megabytes(command, envs["1000"])
        yield Figure(f"memory of {name}, 1,000 turns", peak, 150, "MB", "limit", at_most=1)


def page(folder: Path) -> Iterator[Figure]:
    program = next(filter(None, map(shutil.which, NAMES)), None)
    if program is None:
        sys.exit("the viewing benchmark needs chromium")
    env = environment(folder, SFA_LOGGING_RECORD=1)
    pages = {spans: folder / f"{spans}.html" for spans in (10, 5000)}
    for spans, path in pages.items():
        subprocess.run(python(AGENT, spans), env=env, check=True)
        seconds_of([*SFA_LOG, "report", "last", "-o", str(path)], env)
    with chromium(program) as browser:

        def opening(path: Path) -> float:
            with browser.new_page(viewport={"width": 1400, "height": 900}) as tab:
                started = time.perf_counter()
                tab.goto(path.as_uri())
                tab.locator("#details h2").wait_for()
                tab.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
                return 1000 * (time.perf_counter() - started)

        ms = medians({str(spans): partial(opening, path) for spans, path in pages.items()}, 5)
    yield Figure("opening a page of 5,000 spans", ms["5000"], 1000, "ms", "limit", at_most=1)
    yield Figure("opening a page of 5,000 spans", ms["5000"], ms["10"], "ms", "10 spans")


def export(folder: Path) -> Iterator[Figure]:
    small = folder / "small" / "executions.jsonl"
    small.parent.mkdir(parents=True)
    small.write_text(
        "".join(line for line, _ in zip(lines(), range(20_000), strict=False)), "utf-8"
    )
    grow(folder, lines(), [], 300)
    with Receiver(keep=False) as receiver:
        env = environment(folder, OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=receiver.url, no_proxy="*")
        commands = {
            "ours": [*SFA_LOG, "export", "--file", str(small)],
            "SDK": python(PLAIN_SDK, small),
        }
        timers = {name: partial(seconds_of, command, env) for name, command in commands.items()}
        seconds = medians(timers, 3)
        yield Figure("export of 20,000 runs", seconds["ours"], seconds["SDK"], "s", "plain SDK")
        least, most = (
            peak_megabytes(each, env) for each in (commands["ours"], [*SFA_LOG, "export"])
        )
    yield Figure("memory of export, 300 MB", most, least, "MB", "20,000 runs", at_most=1.25)
