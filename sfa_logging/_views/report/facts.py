"""The short facts and figures that the pages give about runs."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

from sfa_logging._base.clock import format_duration, format_timestamp
from sfa_logging._base.printable import printable, printable_lines
from sfa_logging._base.text import as_text, truncate
from sfa_logging._history.timeline import TimelineRow
from sfa_logging._journal.model import RecordedRun
from sfa_logging._journal.usage import NO_USAGE, Usage
from sfa_logging._log.entry import Entry
from sfa_logging._masking.values import clean

LONGEST_FACT = 2000
Fact = tuple[str, Any]
Tile = tuple[str, str, str]  # a label, a figure, and what is wrong
_SHOWN_ELSEWHERE = {"runId", "parentRunId", "estimatedCalls", *NO_USAGE.as_json()}


def shown(facts: Iterable[Fact]) -> list[tuple[str, str]]:
    """Return the facts that are known, each as one line of text."""
    known = ((name, value) for name, value in facts if value not in (None, ""))
    return [(name, one_line(as_text(value))) for name, value in known]


def one_line(text: str) -> str:
    return printable(truncate(text, LONGEST_FACT))


def visible(text: str) -> str:
    """Keep the lines, and spell out the control characters that a browser would hide or obey."""
    return printable_lines(text.replace("\r\n", "\n"))


def run_key(run: Entry | RecordedRun) -> str:
    """Name a run in a page's address, alike before and after it has its line."""
    return short_key(run.run_id or f"{run.agent} {run.start_time} {run.end_time}")


def short_key(name: str) -> str:
    return hashlib.blake2s(name.encode(errors="replace"), digest_size=5).hexdigest()


def duration_text(row: TimelineRow) -> str:
    """How long a span went on after its run's last event, nobody knows."""
    if row.status in ("missing", "unfinished"):
        return "no end" if row.span else ""
    return format_duration((row.end - row.start) * 1000, is_lower_bound=row.status == "killed")


def line_facts(entry: Entry) -> Iterator[Fact]:
    yield "Exit code", entry.record["exitCode"]
    yield "Version", entry.version
    yield "Run id", entry.run_id
    own = {key: value for key, value in entry.meta.items() if key not in _SHOWN_ELSEWHERE}
    yield "Meta", clean(own) if own else None


def usage_facts(usage: Usage) -> Iterator[Fact]:
    texts = []
    for count, direction in ((usage.input_tokens, "in"), (usage.output_tokens, "out")):
        if count is not None:
            texts.append(f"{usage.count_text(count)} {direction}")
    yield "Tokens", ", ".join(texts)
    yield "Cost", cost_text(usage)


def cost_text(usage: Usage) -> str:
    """Empty where no model was called, or every call was refused."""
    is_nothing = usage.known_cost is None and not usage.unpriced_calls
    return "" if is_nothing else usage.cost_text


def short_cost_text(usage: Usage) -> str:
    """For a narrow column: a plus stands for the calls whose price is unknown."""
    dollars, plus, _ = cost_text(usage).partition(" + ")
    return dollars + plus.strip()


def tokens_text(usage: Usage) -> str:
    known = [count for count in (usage.input_tokens, usage.output_tokens) if count is not None]
    if not known:
        return ""
    return usage.count_text(sum(known))


def usage_tiles(parts: Iterable[Usage]) -> Iterator[Tile]:
    total = sum(parts, NO_USAGE)
    counts = {"Tokens in": total.input_tokens, "Tokens out": total.output_tokens}
    for label, count in counts.items() if tokens_text(total) else ():
        yield label, "unknown" if count is None else total.count_text(count), ""
    if cost := cost_text(total):
        yield "Cost", cost, ""


def tally(label: str, failures: Iterable[bool]) -> list[Tile]:
    """Count things and the failures among them, given whether each one failed."""
    outcomes = list(failures)
    note = f"{sum(outcomes):,} failed" if any(outcomes) else ""
    return [(label, f"{len(outcomes):,}", note)] if outcomes else []


def moment_text(unix_time: float) -> str:
    return format_timestamp(unix_time)[:-5].replace("T", " ") + " UTC"
