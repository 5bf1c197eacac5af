"""The data of the picture of each call's tokens, with the breaks of the prompt cache."""

from __future__ import annotations

from typing import Any

from sfa_logging._base.text import format_duration
from sfa_logging._history.cost.breaks import BreakCause, CacheBreak
from sfa_logging._history.cost.findings import CostFinding
from sfa_logging._history.cost.pricing import PricedCall
from sfa_logging._history.cost.report import CostReport
from sfa_logging._journal.call_figures import with_cached_tokens
from sfa_logging._journal.model import RecordedRun
from sfa_logging._journal.usage import format_cost
from sfa_logging._views.report import facts
from sfa_logging._views.report.session import SessionPage

MOST_CHARTS = 30
MOST_BARS = 5000  # in one chart


def token_chart_data(session: SessionPage) -> dict[str, Any]:
    """Return the data for `tokens.js`: what `sfa-log cost` finds, and a chart for each run."""
    runs = [run for run in session.runs if run.usage.calls]
    report = CostReport(runs)
    breaks = {cache_break.call: cache_break for cache_break in report.breaks}
    calls_by_run: dict[RecordedRun, list[PricedCall]] = {}
    for call in sorted(report.calls, key=lambda call: call.number):
        calls_by_run.setdefault(call.run, []).append(call)

    notices = []
    dearest = sorted(calls_by_run, key=lambda run: -(run.usage.cost or 0))[:MOST_CHARTS]
    if len(calls_by_run) > MOST_CHARTS:
        notices.append(f"Of {len(calls_by_run):,} runs, the {MOST_CHARTS} dearest are drawn.")
    if any(len(calls_by_run[run]) > MOST_BARS for run in dearest):
        notices.append(f"Only a run's first {MOST_BARS:,} calls are drawn.")
    charts = []
    for run in sorted(dearest, key=lambda run: run.start_time):
        calls = calls_by_run[run]
        bars = [_bar_data(session, call, breaks.get(call)) for call in calls[:MOST_BARS]]
        charts.append({"agent": facts.one_line(run.agent), "total": _total_text(run), "bars": bars})
    findings = [_finding_data(session, finding) for finding in report.findings()]
    return {"findings": findings, "charts": charts, "notices": notices}


def _total_text(run: RecordedRun) -> str:
    """Sum up a run's own calls, without those of its subagents."""
    usage = with_cached_tokens(run.usage, [run])
    for call in run.calls:
        if call.status == "running":  # It has no figures yet, and is not known to lack a price.
            usage -= call.usage
    parts = [facts.cost_text(usage)]
    if usage.cached_tokens:
        parts.append(f"{usage.cached_share_text} of its input cached")
    return ", ".join(part for part in parts if part)


def _bar_data(
    session: SessionPage, call: PricedCall, cache_break: CacheBreak | None
) -> dict[str, Any]:
    data: dict[str, Any] = {
        "row": session.key_of(call.span),
        "call": call.number,
        "cached": call.tokens.cache_read,
        "new": call.uncached_tokens,
        "output": call.tokens.output or 0,
        "text": _tokens_text(call),
    }
    if cache_break:
        data["break"] = _break_data(cache_break)
    return data


def _tokens_text(call: PricedCall) -> str:
    """Word a call's tokens and cost. A count that nobody stated is left out, and not taken as 0."""
    usage = call.usage
    parts = []
    if call.tokens.cache_read:
        parts.append(f"{usage.count_text(call.tokens.cache_read)} cached")
    if call.tokens.input is not None:
        parts.append(f"{usage.count_text(call.uncached_tokens)} new")
    if call.tokens.output is not None:
        parts.append(f"{usage.count_text(call.tokens.output)} output")
    if not parts:
        parts.append("tokens unknown")
    if usage.known_cost is not None:
        parts.append(usage.cost_text)
    if call.span.status != "ok":
        parts.append(call.span.status)
    return ", ".join(parts)


def _break_data(cache_break: CacheBreak) -> dict[str, Any]:
    text = (
        f"The prompt cache broke: {_reason(cache_break)}."
        f" About {cache_break.lost_tokens:,} tokens were paid for again"
    )
    if cache_break.lost_dollars is not None:
        text += f", which cost {format_cost(cache_break.lost_dollars, is_estimated=True)} more"
    data: dict[str, Any] = {
        "text": facts.one_line(f"{text}."),
        "previous": cache_break.previous.number,
    }
    if cache_break.change:
        data["before"] = facts.visible(cache_break.change.before)
        data["after"] = facts.visible(cache_break.change.after)
    return data


def _reason(cache_break: CacheBreak) -> str:
    cause = cache_break.cause
    if cause is BreakCause.TEXT and cache_break.change:
        return f"{cache_break.change.where} changed"
    if cause is BreakCause.MODEL:
        earlier_model = cache_break.previous.span.name
        return f"the model changed from {earlier_model} to {cache_break.call.span.name}"
    if cause is BreakCause.PAUSE:
        return f"it expired in a pause of {format_duration(cache_break.pause_seconds * 1000)}"
    if cause is BreakCause.COMPACTION:
        return "the conversation was compacted"
    return "the record does not show why"


def _finding_data(session: SessionPage, finding: CostFinding) -> dict[str, Any]:
    row = None
    if finding.call:
        row = session.key_of(finding.run.call(finding.call))
    return {
        "saving": format_cost(finding.dollars, is_estimated=True),
        "text": facts.one_line(finding.text),
        "place": facts.one_line(f"call {finding.call} of {finding.run.agent}"),
        "row": row,
    }
