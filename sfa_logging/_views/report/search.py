"""Searching the history's recorded runs for the viewer, with the code of `sfa-log grep -i -F`."""

from __future__ import annotations

from typing import Any

from sfa_logging._history.grep import TextHit, TextSearch, compile_pattern, search_runs
from sfa_logging._history.timeline import only_wraps_a_call
from sfa_logging._journal.finder import RunFinder
from sfa_logging._journal.model import RecordedRun
from sfa_logging._log.query import Query
from sfa_logging._views.report import facts

MOST_RUNS_FOUND = 200
_HITS_SHOWN = 3  # of each run


def search_data(finder: RunFinder, text: str, query: Query) -> dict[str, Any]:
    """Return each run's first hits, by the run's key. `isCut` says that older runs match too."""
    runs: dict[str, Any] = {}
    if not text:
        return {"runs": runs, "isCut": False}
    search = TextSearch(compile_pattern(text, is_literal=True, ignore_case=True))
    for hit in search_runs(finder, search, query):
        key = _listed_key(hit.run)
        if key not in runs and len(runs) == MOST_RUNS_FOUND:
            return {"runs": runs, "isCut": True}
        found = runs.setdefault(key, {"hits": [], "more": 0})
        if len(found["hits"]) < _HITS_SHOWN:
            found["hits"].append(_hit_data(hit))
        else:
            found["more"] += 1
    return {"runs": runs, "isCut": False}


def _listed_key(run: RecordedRun) -> str:
    """Return the key of the history's row for a run. A worker is listed as the run that has it."""
    if run.is_worker and run.parent_run_id:
        return facts.short_key(run.parent_run_id)
    return facts.run_key(run)


def _hit_data(hit: TextHit) -> dict[str, Any]:
    """Describe a hit. Its `line` is the text before the match, the match, and the text after."""
    where = hit.text.kind.value
    if hit.text.tool:
        where += f" ({hit.text.tool})"
    if hit.text.call:
        where = f"call {hit.text.call}, {where}"
    pieces = hit.line[: hit.start], hit.line[hit.start : hit.end], hit.line[hit.end :]
    return {
        "row": _row_key(hit),
        "where": facts.one_line(where),
        "line": [facts.one_line(piece) for piece in pieces],
    }


def _row_key(hit: TextHit) -> str:
    """Return the key of the row of the session's page that has a hit's text."""
    span = hit.text.span
    if span is None:
        return facts.run_key(hit.run)
    if only_wraps_a_call(span):
        span = span.children[0]
    return facts.span_key(hit.run, span)
