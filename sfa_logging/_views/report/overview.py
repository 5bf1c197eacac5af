"""The data of the history's page: its heading, the trends of failures, and a row for each run."""

from __future__ import annotations

import copy
import shlex
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import islice
from typing import Any

from sfa_logging._base.text import as_text, format_duration, truncate
from sfa_logging._history.cause import cause_of
from sfa_logging._history.statistics import Statistics
from sfa_logging._history.workers import usage_of_workers
from sfa_logging._history.wrappers import each_run_once
from sfa_logging._journal.finder import RunFinder, was_killed
from sfa_logging._journal.fold import status_of
from sfa_logging._journal.labels import LabelsError, RunLabels, read_labels
from sfa_logging._journal.model import RecordedSpan
from sfa_logging._journal.usage import NO_USAGE, Usage
from sfa_logging._log.entry import Entry, had_a_refusal, left_answers_unused
from sfa_logging._log.query import Query
from sfa_logging._masking.values import clean_text
from sfa_logging._views.report import facts
from sfa_logging._views.report.facts import Tile
from sfa_logging._views.report.failure_trends import failure_trends

MOST_RUNS = 5000
MOST_EXPLAINED = 200  # failed runs whose journals are read for the error
_LAST_STEPS = 6
_LONGEST_STEP = 160
_LONGEST_TRACEBACK = 10_000


class HistoryPage:
    """Makes the data for `overview.js`, and remembers each run's part for the next time.

    `query` has the filters by which the runs were chosen. The figures are those of `sfa-log stats`
    with the same filters, so they leave out replays and the runs that are still going on.
    """

    def __init__(self, finder: RunFinder, query: Query) -> None:
        self._finder = finder
        self._query = query
        self._workers_usage = lru_cache(2 * MOST_RUNS)(partial(usage_of_workers, finder))
        self._row_of = lru_cache(2 * MOST_RUNS)(_row_data)
        self._failure_of = lru_cache(2 * MOST_EXPLAINED)(self._read_failure)

    def data(self, newest_first: Iterable[Entry]) -> dict[str, Any]:
        """Return the page of the first `MOST_RUNS` entries."""
        entries = list(islice(newest_first, MOST_RUNS + 1))
        notices = list(self._notices(is_cut=len(entries) > MOST_RUNS))
        runs = list(each_run_once(map(self._with_workers_usage, entries[:MOST_RUNS])))
        runs.sort(key=lambda entry: entry.timestamp, reverse=True)
        counted = [run for run in runs if not run.is_replay and _status(run) != "running"]
        return {
            "title": "Recent runs",
            "subtitle": _period_text(runs),
            "tiles": list(_tiles(runs, counted)),
            "notices": notices,
            "failing": failure_trends(counted[::-1], has_only_failures=bool(self._query.failed)),
            "rows": self._rows(runs),
        }

    def _with_workers_usage(self, entry: Entry) -> Entry:
        """Count the calls of a run's workers, which have no lines, as its own."""
        of_workers = self._workers_usage(entry)
        if not of_workers.calls:
            return entry
        whole = copy.copy(entry)
        whole.meta = entry.meta | (Usage.of_line(entry) + of_workers).as_meta()
        return whole

    def labels(self) -> RunLabels:
        """Read the runs' labels. If they are damaged, `sfa-log label` says so; here are none."""
        with suppress(LabelsError, OSError):
            return read_labels(self._finder)
        return RunLabels()

    def _notices(self, *, is_cut: bool) -> Iterator[str]:
        filters = _filters_text(self._query)
        if filters:
            yield facts.one_line(
                f"The list and all figures have only the runs that match {filters}"
            )
        if is_cut:
            yield (
                f"Older runs are left out, also from the figures, since a page holds {MOST_RUNS:,}."
                " Choose others with --until, --agent or --failed."
            )
        if self._finder.skipped.count:
            yield f"Broken lines skipped in the log: {self._finder.skipped.count:,}."

    def _rows(self, newest_first: list[Entry]) -> list[dict[str, Any]]:
        """Return a row for each run. Its `id` is unique, and stays the same as runs are added."""
        journals = self._finder.run_ids()
        labels = self.labels()
        rows = [self._row_of(run, _totals_of(run)) for run in newest_first]
        oldest_first_ids = list(facts.numbered_keys(row["key"] for row in reversed(rows)))
        explained = 0
        whole_rows = []
        for entry, row in zip(newest_first, rows, strict=True):
            row = row | {"id": oldest_first_ids.pop(), "record": _record_state(entry, journals)}
            row["labels"] = [facts.one_line(label) for label in labels.of(entry.run_id)]
            if entry.failed and row["record"] == "recorded" and explained < MOST_EXPLAINED:
                explained += 1
                row.update(self._failure_of(entry))
            whole_rows.append(row)
        return whole_rows

    def _read_failure(self, entry: Entry) -> dict[str, Any]:
        """Read a failure from the journal. If a run set its output first, its line has no error."""
        run = self._finder.behind(entry)
        if run is None:
            return {}
        cause = cause_of(run, [])
        if cause is None:
            return {}
        traceback = run.error and run.error.traceback
        if not traceback and cause.span and cause.span.error:
            traceback = cause.span.error.traceback
        steps = [span for span in run.spans.values() if span.kind in ("llm", "tool")]
        return {
            "error": facts.one_line(run.problem or ""),
            "steps": "\n".join(_step_text(span) for span in steps[-_LAST_STEPS:]),
            "traceback": facts.visible((traceback or "")[-_LONGEST_TRACEBACK:]),
        }


def _step_text(span: RecordedSpan) -> str:
    """Return one line with an LLM call or a tool call, and how it ended."""
    call = f"{span.kind} {span.name}"
    if span.kind == "tool" and span.input is not None:
        call += f" {as_text(span.input)}"
    outcome = span.problem or span.status
    return facts.one_line(f"{truncate(call, _LONGEST_STEP)}: {truncate(outcome, _LONGEST_STEP)}")


def _period_text(newest_first: list[Entry]) -> str:
    if not newest_first:
        return ""
    earliest = facts.moment_text(newest_first[-1].end_time)
    latest = facts.moment_text(newest_first[0].end_time)
    return f"{earliest} to {latest}"


def _filters_text(query: Query) -> str:
    """Write a query as the options that ask for it; nothing if it lets all runs through."""
    options = []
    if query.failed:
        options.append("--failed")
    texts = {
        "--agent": query.agent,
        "--session": query.session,
        "--grep": query.text,
        "--label": query.label,
    }
    for option, text in texts.items():
        if text is not None:
            options.append(f"{option} {shlex.quote(text)}")
    for option, moment in {"--since": query.since, "--until": query.until}.items():
        if moment:
            options.append(f"{option} {moment:%Y-%m-%dT%H:%M:%SZ}")
    return " ".join(options)


def _tiles(runs: list[Entry], counted: list[Entry]) -> Iterator[Tile]:
    yield facts.count_tile("Runs", [entry.failed for entry in counted])
    killed = [entry for entry in counted if was_killed(entry)]
    if killed:
        yield _killed_tile(killed)
    sessions = {entry.session_id for entry in counted if entry.session_id}
    agents = {entry.agent for entry in counted}
    yield Tile("Sessions", f"{len(sessions):,}")
    yield Tile("Agents", f"{len(agents):,}")
    yield from facts.usage_tiles(Statistics(counted).usage)
    replays = len([entry for entry in runs if entry.is_replay])
    running = len(runs) - len(counted) - replays
    if running:
        yield Tile("Running (not counted)", f"{running:,}")
    if replays:
        yield Tile("Replays (not counted)", f"{replays:,}")


def _killed_tile(killed: list[Entry]) -> Tile:
    spent = facts.short_cost_text(sum(map(Usage.of_line, killed), NO_USAGE))
    if spent:
        return Tile("Killed", f"{len(killed):,}", f"spent {spent}")
    return Tile("Killed", f"{len(killed):,}")


def _record_state(entry: Entry, journals: Collection[str]) -> str:
    """Return `recorded`, `pruned`, or nothing for a run that never had a journal."""
    if entry.run_id is None:
        return ""
    if entry.run_id in journals:
        return "recorded"
    return "pruned"


def _status(entry: Entry) -> str:
    if entry.record["exitCode"] is None:  # It was made from the journal of a run without a line.
        return str(entry.record["status"])
    if entry.failed:
        return status_of(entry.exit_code)
    if had_a_refusal(entry.meta):  # The agent swallowed a replay's refusal.
        return "refused"
    if left_answers_unused(entry.meta):
        return "incomplete"
    return "ok"


def _totals_of(entry: Entry) -> tuple[tuple[str, float], ...]:
    return tuple(Usage.of_line(entry).as_meta().items())


def _row_data(entry: Entry, totals: tuple[tuple[str, float], ...]) -> dict[str, Any]:
    """`totals` come apart for the cache's sake: with a wrapper's line, an equal entry has more."""
    usage = Usage.of_line(entry)
    row_facts = [("Session", entry.session_id), ("Called by", " → ".join(entry.call_chain[:-1]))]
    row_facts += facts.usage_facts(usage)
    row_facts += facts.line_facts(entry)
    return {
        "key": facts.run_key(entry),
        "session": entry.session_id,
        "command": _view_command(entry),
        "time": entry.end_time,
        "agent": facts.one_line(entry.agent),
        "status": _status(entry),
        "failed": entry.failed,
        "replay": entry.is_replay,
        "ms": entry.duration_ms,
        "duration": format_duration(entry.duration_ms, is_lower_bound=was_killed(entry)),
        "usd": entry.cost or 0,
        "usage": dict(totals),
        "cost": facts.short_cost_text(usage),
        "input": _summary_text(entry.input_summary),
        "output": _summary_text(entry.output_summary),
        "facts": facts.known_facts(row_facts),
    }


def _summary_text(summary: str) -> str:
    """Mask a summary here, since agents in other languages do not mask their lines."""
    return facts.one_line(clean_text(summary, facts.LONGEST_FACT))


def _view_command(entry: Entry) -> str:
    """Return the command that opens a run; nothing if its id cannot be typed safely."""
    reference = entry.run_id or entry.session_id
    if not reference or not reference.isprintable() or reference.startswith("-"):
        return ""
    return f"sfa-log view {shlex.quote(reference)}"
