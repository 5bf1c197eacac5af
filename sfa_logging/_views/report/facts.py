"""How the pages word the short facts and figures of runs."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from sfa_logging._base.printable import printable_lines
from sfa_logging._base.text import as_text, brief, format_duration, format_timestamp, truncate
from sfa_logging._history.timeline import TimelineRow
from sfa_logging._journal.model import RecordedRun, RecordedSpan
from sfa_logging._journal.usage import NO_USAGE, Usage
from sfa_logging._log.entry import Entry
from sfa_logging._masking.values import clean

LONGEST_FACT = 2000
_LONGEST_HINT = 80
Fact = tuple[str, Any]  # a name and a value, which is None or "" if it is not known
_META_SHOWN_ELSEWHERE = {
    "runId",
    "parentRunId",
    "cachedTokens",
    "workerUsage",
    "estimatedCalls",
    *NO_USAGE.as_json(),
}
# The letters of Hebrew, Arabic and the other scripts that run from right to left.
_RIGHT_TO_LEFT_LETTER = re.compile(r"[\u0590-\u061b\u061d-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
# Marks, embeddings and isolates. The two overrides, which can reverse a word, are not among them.
_DIRECTION_CONTROLS = re.compile(r"([\u061c\u200e\u200f\u202a-\u202c\u2066-\u2069]+)")


class Tile(NamedTuple):
    """One large figure at the head of a page. `trouble` is a few words in red beside it."""

    label: str
    figure: str
    trouble: str = ""


def known_facts(facts: Iterable[Fact]) -> list[tuple[str, str]]:
    """Return the facts that have a value, each as one line of text."""
    return [(name, one_line(as_text(value))) for name, value in facts if value not in (None, "")]


def one_line(text: str) -> str:
    """Return the start of users' text as one line, with its control characters spelt out."""
    start = _without_controls(truncate(text, LONGEST_FACT))
    return start.replace("\n", r"\n").replace("\t", r"\t")


def visible(text: str) -> str:
    """Keep the lines, and spell out the control characters that a browser would hide or obey."""
    return _without_controls(text.replace("\r\n", "\n"))


def _without_controls(text: str) -> str:
    """Spell out control characters, apart from those that right-to-left text needs.

    A browser ends their effect with the line. In a line with no such text, they can only deceive.
    """
    if text.isascii() or not _DIRECTION_CONTROLS.search(text):
        return printable_lines(text)
    lines = []
    for line in text.split("\n"):
        if _RIGHT_TO_LEFT_LETTER.search(line):
            pieces = _DIRECTION_CONTROLS.split(line)  # text and controls, by turns
            pieces[::2] = map(printable_lines, pieces[::2])
            lines.append("".join(pieces))
        else:
            lines.append(printable_lines(line))
    return "\n".join(lines)


def run_key(run: Entry | RecordedRun) -> str:
    """Name a run in a page's address, alike before and after it has its line."""
    return short_key(run.run_id or f"{run.agent} {run.start_time} {run.end_time}")


def span_key(run: RecordedRun, span: RecordedSpan) -> str:
    """Name a span in a page's address."""
    return short_key(f"{run.run_id} {span.id}")


def short_key(name: str) -> str:
    return hashlib.blake2s(name.encode(errors="replace"), digest_size=5).hexdigest()


def numbered_keys(keys: Iterable[str]) -> Iterator[str]:
    """Make keys unique by numbering their repeats. Two lines of a log can be alike in all."""
    repeats: dict[str, int] = {}
    for key in keys:
        if key in repeats:
            repeats[key] += 1
            yield f"{key}-{repeats[key]}"
        else:
            repeats[key] = 0
            yield key


def duration_text(row: TimelineRow) -> str:
    """Say how long a row took. For a span that outlived its run's last event, nobody knows."""
    if row.status == "missing":
        return ""
    if row.status == "unfinished":
        return "no end"
    return format_duration((row.end - row.start) * 1000, is_lower_bound=row.status == "killed")


def moment_text(unix_time: float) -> str:
    """Return a time such as ``2026-02-21 14:30:22 UTC``."""
    to_the_second, _, _ = format_timestamp(unix_time).partition(".")
    return to_the_second.replace("T", " ") + " UTC"


def line_facts(entry: Entry) -> Iterator[Fact]:
    """Yield what a run's line says, apart from its summaries, times and usage."""
    yield "Exit code", entry.record["exitCode"]
    yield version_fact(entry.version)
    yield "Run id", entry.run_id
    meta = {key: value for key, value in entry.meta.items() if key not in _META_SHOWN_ELSEWHERE}
    if meta:
        yield "Meta", clean(meta)


def version_fact(version: str) -> Fact:
    """Leave out the word that stands for the version of an agent that states none."""
    if version == "unknown":
        return "Version", None
    return "Version", version


def argument_hint(arguments: Any) -> str:
    """Return what tells a tool call from others: its first text of one line, such as a path."""
    if isinstance(arguments, dict):
        texts = [value for value in arguments.values() if value and isinstance(value, str)]
        texts.sort(key=lambda text: "\n" in text)
        if texts:
            arguments = texts[0]
    if not arguments:
        return ""
    return one_line(brief(arguments, _LONGEST_HINT))


def usage_facts(usage: Usage) -> Iterator[Fact]:
    texts = []
    for count, direction in ((usage.input_tokens, "in"), (usage.output_tokens, "out")):
        if count is not None:
            texts.append(f"{usage.count_text(count)} {direction}")
    yield "Tokens", ", ".join(texts)
    if usage.cached_tokens:
        yield "Cached", f"{usage.cached_tokens:,} tokens, {usage.cached_share_text} of the input"
    yield "Cost", cost_text(usage)


def cost_text(usage: Usage) -> str:
    """Return the cost; nothing where no model was called, or every call was refused."""
    if usage.known_cost is None and not usage.unpriced_calls:
        return ""
    return usage.cost_text


def short_cost_text(usage: Usage) -> str:
    """Return the cost for a narrow column. A plus stands for the calls whose price is unknown."""
    dollars, plus, _ = cost_text(usage).partition(" + ")
    return dollars + plus.strip()


def tokens_text(usage: Usage) -> str:
    """Return the sum of the tokens in and out; nothing if neither is known."""
    known = [count for count in (usage.input_tokens, usage.output_tokens) if count is not None]
    if not known:
        return ""
    return usage.count_text(sum(known))


def usage_tiles(total: Usage) -> Iterator[Tile]:
    """Yield the tiles of tokens and cost, unless nothing is known of them."""
    if tokens_text(total):
        yield Tile("Tokens in", _count_or_unknown(total.input_tokens, total))
        if total.cached_tokens:
            yield Tile("Cached", total.cached_share_text)
        yield Tile("Tokens out", _count_or_unknown(total.output_tokens, total))
    if cost_text(total):
        yield Tile("Cost", cost_text(total))


def _count_or_unknown(count: int | None, usage: Usage) -> str:
    if count is None:
        return "unknown"
    return usage.count_text(count)


def count_tile(label: str, have_failed: list[bool]) -> Tile:
    """Count things and the failures among them, given whether each one failed."""
    failures = have_failed.count(True)
    if failures:
        return Tile(label, f"{len(have_failed):,}", f"{failures:,} failed")
    return Tile(label, f"{len(have_failed):,}")
