"""The short facts and figures that both pages give about runs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from sfa_logging._base.clock import format_timestamp
from sfa_logging._base.text import printable
from sfa_logging._journal.usage import NO_USAGE, Usage, format_cost
from sfa_logging._log.entry import Entry
from sfa_logging._masking.values import as_text, clean, truncate

LONGEST_FACT = 2000
Fact = tuple[str, Any]
_SHOWN_ELSEWHERE = {"runId", "parentRunId", *NO_USAGE.as_json()}


def shown(facts: Iterable[Fact]) -> list[tuple[str, str]]:
    """Return the facts that are known, each as one line of text."""
    known = ((name, value) for name, value in facts if value not in (None, ""))
    return [(name, one_line(as_text(value))) for name, value in known]


def one_line(text: str) -> str:
    return printable(truncate(text, LONGEST_FACT))


def line_facts(entry: Entry) -> Iterator[Fact]:
    yield "Exit code", entry.exit_code
    yield "Version", entry.version
    yield "Run id", entry.run_id
    own = {key: value for key, value in entry.meta.items() if key not in _SHOWN_ELSEWHERE}
    yield "Meta", clean(own) if own else None


def usage_facts(usage: Usage) -> Iterator[Fact]:
    counts = ((usage.input_tokens, "in"), (usage.output_tokens, "out"))
    more = "+" if usage.uncounted_calls else ""
    yield (
        "Tokens",
        ", ".join(f"{count:,}{more} {way}" for count, way in counts if count is not None),
    )
    yield "Cost", cost_text(usage)


def cost_text(usage: Usage) -> str:
    """Empty where no model was called, or every call was refused."""
    is_nothing = usage.known_cost is None and not usage.unpriced_calls
    return "" if is_nothing else format_cost(usage.cost, usage.unpriced_calls)


def short_cost_text(usage: Usage) -> str:
    """For a narrow column: a plus stands for the calls whose price is unknown."""
    dollars, plus, _ = cost_text(usage).partition(" + ")
    return dollars + plus.strip()


def tokens_text(usage: Usage) -> str:
    known = [count for count in (usage.input_tokens, usage.output_tokens) if count is not None]
    return f"{sum(known):,}{'+' if usage.uncounted_calls else ''}" if known else ""


def usage_tiles(parts: Iterable[Usage]) -> dict[str, Any]:
    total = sum(parts, NO_USAGE)
    tokens = {"input_tokens": total.input_tokens, "output_tokens": total.output_tokens}
    return {**tokens, "cost_text": cost_text(total)}


def tally(failures: Iterable[bool]) -> dict[str, Any]:
    """Count things and the failures among them, given whether each one failed."""
    outcomes = list(failures)
    failed = sum(outcomes)
    return {
        "count": len(outcomes),
        "failed": failed,
        "note": f"{failed:,} failed" if failed else "",
    }


def moment_text(unix_time: float) -> str:
    return format_timestamp(unix_time)[:-5].replace("T", " ") + " UTC"
