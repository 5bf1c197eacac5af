"""How the facts of a run are worded and coloured for people."""

from __future__ import annotations

import re
import shutil
from collections.abc import Sequence
from datetime import datetime

from sfa_logging._base.text import format_duration
from sfa_logging._base.times import UTC
from sfa_logging._cli.terminal import Cell, TablePrinter, is_terminal
from sfa_logging._journal.finder import is_worker, was_killed
from sfa_logging._journal.labels import RunLabels
from sfa_logging._journal.usage import Usage
from sfa_logging._log.entry import Entry, had_a_refusal, left_answers_unused

FAILURE = "bold red"
USAGE_HEADERS = ("TOKENS IN", "OUT", "COST")
_WIDE = 120  # columns
_UUID = re.compile(r".{8}-.{4}-.{4}-.{4}-.{12}")


def is_narrow() -> bool:
    """Tell whether the output goes to a terminal that is too narrow for the full tables."""
    return is_terminal() and shutil.get_terminal_size().columns < _WIDE


def outcome(entry: Entry) -> Cell:
    """`ok`, how a replay fell short, a failure's exit code, or the state of an unfinished run."""
    if is_worker(entry) and entry.record["status"] != "running":
        text, style = "worker", "dim"
    elif entry.record["exitCode"] is None:
        text, style = entry.record["status"], "bold yellow"
    elif entry.failed:
        text, style = f"exit {entry.exit_code}", FAILURE
    elif had_a_refusal(entry.meta):
        text, style = "refused", FAILURE
    elif left_answers_unused(entry.meta):
        text, style = "incomplete", FAILURE
    else:
        text, style = "ok", "green"
    if entry.is_replay:
        return f"replay {text}", "dim"
    if entry.failed:
        return text, FAILURE
    return text, style


def summaries(entry: Entry) -> list[Cell]:
    """The cells of a run's input and output. The output of a failure is red."""
    if entry.failed:
        return [entry.input_summary, (entry.output_summary, "red")]
    return [entry.input_summary, entry.output_summary]


def duration(entry: Entry) -> str:
    """How long a run took. A killed one lived on after its last event, so ``>`` marks its time."""
    return format_duration(entry.duration_ms, is_lower_bound=was_killed(entry))


def usage(totals: Usage) -> list[str]:
    """The cells under `USAGE_HEADERS`. They are empty for runs without LLM calls."""
    if not totals.as_meta():
        return ["", "", ""]
    tokens_in = _token_count(totals.input_tokens, totals)
    tokens_out = _token_count(totals.output_tokens, totals)
    return [tokens_in, tokens_out, totals.cost_text]


def _token_count(count: int | None, totals: Usage) -> str:
    if count is None:
        return "?"
    return totals.count_text(count)


class RunTable:
    """The table of `list` and `tail`: one line for each run."""

    def __init__(
        self, labels: RunLabels, *, by_run_id: bool = False, is_live: bool = False
    ) -> None:
        """`by_run_id` is for unfinished runs. `is_live` reserves room for rows that come later."""
        self._labels = labels
        self._by_run_id = by_run_id
        self._is_terminal = is_terminal()
        self._is_narrow = is_narrow()
        if by_run_id:
            headers = ("SEEN (UTC)", "AGENT", "RESULT", "TOOK", "RUN", "INPUT", "OUTPUT")
        else:
            headers = ("ENDED (UTC)", "AGENT", "RESULT", "TOOK", "SESSION", "INPUT", "OUTPUT")
        # A cropped session id still works as a prefix. Run ids differ at their end, so stay whole.
        cropped = ["AGENT", "SESSION", "LABELS", "INPUT", "OUTPUT"]
        columns = list(headers)
        if labels:
            columns.insert(headers.index("INPUT"), "LABELS")
        self._table = TablePrinter(columns, numeric=["TOOK"], cropped=cropped)
        if is_live:
            self._table.reserve({"AGENT": 14, "RESULT": 8, "TOOK": 6})
        if is_live and self._is_terminal:
            self._table.reserve({"INPUT": _WIDE, "OUTPUT": _WIDE})

    def print(self, entries: Sequence[Entry]) -> None:
        short_ids = {}
        if self._is_terminal:
            short_ids = _short_ids({entry.session_id for entry in entries})
        self._table.print([self._row(entry, short_ids) for entry in entries])

    def _row(self, entry: Entry, short_ids: dict[str, str]) -> list[Cell]:
        if self._by_run_id:
            shown_id = entry.run_id or ""
        else:
            shown_id = short_ids.get(entry.session_id, entry.session_id)
        row: list[Cell] = [
            (self._time(entry.timestamp), "dim"),
            (entry.agent, FAILURE if entry.failed else "cyan"),
            outcome(entry),
            duration(entry),
            (shown_id, "dim"),
        ]
        if self._labels:
            row.append((", ".join(self._labels.of(entry.run_id)), "magenta"))
        return row + summaries(entry)

    def _time(self, moment: datetime) -> str:
        """Format a run's time. A narrow terminal gets only the part that tells most."""
        whole = moment.isoformat()[: len("2026-02-21T14:30:22")]
        if not self._is_terminal:
            return whole + "Z"
        if not self._is_narrow:
            return whole.replace("T", " ")
        today = datetime.now(UTC).date()
        if moment.date() == today:
            return f"{moment:%H:%M:%S}"
        if moment.year == today.year:
            return f"{moment:%m-%d %H:%M}"
        return moment.date().isoformat()


def _short_ids(session_ids: set[str]) -> dict[str, str]:
    """Cut the UUIDs to a start that tells them apart. Ids of the user's choice stay whole."""
    uuids = [each for each in session_ids if _UUID.fullmatch(each)]
    for length in (8, 13):
        short_ids = {uuid: uuid[:length] for uuid in uuids}
        if len(set(short_ids.values())) == len(uuids):
            return short_ids
    return {}
