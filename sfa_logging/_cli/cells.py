"""How the facts of a run are worded and coloured for people."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from datetime import datetime

from sfa_logging._base.clock import format_duration
from sfa_logging._base.times import UTC
from sfa_logging._cli.terminal import Cell, TablePrinter, is_terminal
from sfa_logging._journal.usage import Usage
from sfa_logging._log.entry import Entry

FAILURE = "bold red"
USAGE_HEADERS = ("TOKENS IN", "OUT", "COST")
_WIDE = 120


def is_narrow() -> bool:
    return is_terminal() and shutil.get_terminal_size().columns < _WIDE


def outcome(entry: Entry) -> Cell:
    """`ok`, the exit code of a failure, or the state of a run that has not ended."""
    text, style = (f"exit {entry.exit_code}", FAILURE) if entry.failed else ("ok", "green")
    if entry.record["exitCode"] is None:
        text, style = entry.record["status"], FAILURE if entry.failed else "bold yellow"
    return (f"replay {text}", "dim") if entry.is_replay else (text, style)


def summaries(entry: Entry) -> list[Cell]:
    return [entry.input_summary, (entry.output_summary, "red" if entry.failed else "")]


def usage(totals: Usage) -> list[str]:
    """The cells under `USAGE_HEADERS`. They are empty for runs without LLM calls."""
    if not totals.as_meta():
        return ["", "", ""]
    counts = (totals.input_tokens, totals.output_tokens)
    more = "+" if totals.uncounted_calls else ""
    tokens = ["?" if count is None else f"{count:,}{more}" for count in counts]
    return [*tokens, totals.cost_text]


class RunTable:
    """The table of `list` and `tail`: one line for each run."""

    def __init__(self, *, by_run_id: bool = False, is_live: bool = False) -> None:
        self._by_run_id = by_run_id
        self._is_terminal, self._is_narrow = is_terminal(), is_narrow()
        when, which = ("SEEN (UTC)", "RUN") if by_run_id else ("ENDED (UTC)", "SESSION")
        headers = (when, "AGENT", "RESULT", "TOOK", which, "INPUT", "OUTPUT")
        # The start of a session's id may do as a prefix; that of a run's hardly ever does.
        cropped = ["AGENT", "SESSION", "INPUT", "OUTPUT"]
        self._table = TablePrinter(headers, numeric=["TOOK"], cropped=cropped)
        if is_live:
            text = _WIDE if self._is_terminal else 0
            self._table.reserve(
                {"AGENT": 14, "RESULT": 8, "TOOK": 6, "INPUT": text, "OUTPUT": text}
            )

    def print(self, entries: Sequence[Entry]) -> None:
        short = _short_ids({entry.session_id for entry in entries}) if self._is_terminal else {}
        rows = [
            self._row(entry, short.get(entry.session_id, entry.session_id)) for entry in entries
        ]
        self._table.print(rows)

    def _row(self, entry: Entry, session: str) -> list[Cell]:
        return [
            (self._time(entry.timestamp), "dim"),
            (entry.agent, FAILURE if entry.failed else "cyan"),
            outcome(entry),
            format_duration(entry.duration_ms),
            (entry.run_id or "" if self._by_run_id else session, "dim"),
            *summaries(entry),
        ]

    def _time(self, moment: datetime) -> str:
        text = moment.isoformat()[:19]
        if not self._is_terminal:
            return text + "Z"
        if not self._is_narrow:
            return text.replace("T", " ")
        today = datetime.now(UTC).date()
        if moment.date() == today:
            return text[11:]
        return text[5:16].replace("T", " ") if moment.year == today.year else text[:10]


def _short_ids(session_ids: set[str]) -> dict[str, str]:
    """Cut the UUIDs to a start that tells them apart. Ids of the user's choice stay whole."""
    uuids = [each for each in session_ids if len(each) == 36 and each[8:24:5] == "----"]
    length = next(n for n in (8, 13, 36) if len({each[:n] for each in uuids}) == len(uuids))
    return {each: each[:length] for each in uuids}
