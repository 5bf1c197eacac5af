"""`sfa-log tree`: who called whom in a session.

A run's line is its one record in the execution log.
"""

from __future__ import annotations

import argparse
from typing import NamedTuple

from sfa_logging._base.printable import printable
from sfa_logging._cli import cells, options, selection
from sfa_logging._cli.terminal import Cell, print_json, print_table, tree_guides
from sfa_logging._history.statistics import Statistics
from sfa_logging._history.tree import TreeNode, session_tree
from sfa_logging._history.wrappers import each_run_once
from sfa_logging._journal.finder import entry_for
from sfa_logging._journal.usage import Usage, counted
from sfa_logging._log.entry import Entry

EXAMPLES = """\
examples:
  sfa-log tree                     the latest session
  sfa-log tree 2c703f4b            by the start of its id, as `list` shows it
  sfa-log tree --json | jq .total.costUsd

Each row has the run's own LLM calls, so the total counts each call once.
"worker" is a pool's process or a child with no handler, and is no run of its own.
"no line" is a caller that only its children tell of, and "?" marks a run whose
parent is uncertain. From 120 columns, recorded runs show their ids.

--json gives sessionId, total and runs. Each run has agent, status, level,
parent (an index into runs), ambiguous and record."""


class _TreeRow(NamedTuple):
    """One run of the tree. `entry` is None for a caller that left no line."""

    level: int
    parent: int | None  # the index of the parent's row
    node: TreeNode
    entry: Entry | None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "session",
        nargs="?",
        default="last",
        metavar="SESSION",
        help=options.RUN_HELP,
    )


def run(args: argparse.Namespace) -> int:
    finder, session_id, entries = selection.named_session(args, args.session)
    rows = _flatten(session_tree(finder, session_id, entries))
    total = Statistics(each_run_once(row.entry for row in rows if row.entry))
    if args.json:
        counts = {"runs": total.count, "failed": total.failed, **total.usage.as_json()}
        print_json({"sessionId": session_id, "runs": list(map(_as_json, rows)), "total": counts})
        return 0
    print(f"session {printable(session_id)}")
    _print_table(rows, total)
    print(_summary(total))
    if any(row.node.ambiguous for row in rows):
        print("? marks a run whose parent the log does not settle; it is under the likeliest")
    return 0


def _flatten(roots: list[TreeNode]) -> list[_TreeRow]:
    """Return a row for each run, with every parent before its children."""
    rows: list[_TreeRow] = []
    latest_at_level: dict[int, int] = {}
    for root in roots:
        for level, node in root.walk():
            latest_at_level[level] = len(rows)
            entry = node.entry
            if node.recorded:
                entry = entry_for(node.recorded)
            rows.append(_TreeRow(level, latest_at_level.get(level - 1), node, entry))
    return rows


def _as_json(row: _TreeRow) -> dict[str, object]:
    return {
        "agent": row.node.agent,
        "status": row.node.status,
        "level": row.level,
        "parent": row.parent,
        "ambiguous": row.node.ambiguous,
        "record": row.entry.record if row.entry else None,
    }


def _print_table(rows: list[_TreeRow], total: Statistics) -> None:
    headers = _headers(rows, total)
    guides = tree_guides([row.level for row in rows])
    table = []
    for row, guide in zip(rows, guides, strict=True):
        by_header = _cells(row, guide)
        table.append([by_header.get(header, "") for header in headers])
    print_table(headers, table, numeric=["TOOK", *cells.USAGE_HEADERS], cropped=["INPUT", "OUTPUT"])


def _headers(rows: list[_TreeRow], total: Statistics) -> list[str]:
    """Choose the columns that have something to show, and that the terminal has room for."""
    has_calls = bool(total.usage.as_meta())
    has_run_ids = any(row.entry and row.entry.run_id for row in rows)
    headers = ["AGENT", "RESULT", "TOOK"]
    if has_calls:
        headers += cells.USAGE_HEADERS
    if has_run_ids and not cells.is_narrow():
        headers.append("RUN")
    if not (has_calls and cells.is_narrow()):
        headers.append("INPUT")
    return [*headers, "OUTPUT"]


def _cells(row: _TreeRow, guide: str) -> dict[str, Cell]:
    """Return a row's cells by their headers."""
    name = guide + row.node.agent
    if row.node.ambiguous:
        name += " ?"
    entry = row.entry
    if entry is None:
        return {"AGENT": (name, "dim"), "RESULT": ("no line", "yellow")}
    input_summary, output_summary = cells.summaries(entry)
    usage = cells.usage(Usage.of_line(entry))
    return {
        "AGENT": (name, cells.FAILURE if entry.failed else ""),
        "RESULT": cells.outcome(entry),
        "TOOK": cells.duration(entry),
        **dict(zip(cells.USAGE_HEADERS, usage, strict=True)),
        "RUN": (entry.run_id or "", "dim"),
        "INPUT": input_summary,
        "OUTPUT": output_summary,
    }


def _summary(total: Statistics) -> str:
    text = f"{counted(total.count, 'run')}, {total.failed:,} failed"
    if total.usage.as_meta():
        tokens_in, tokens_out, cost = cells.usage(total.usage)
        text += f", {tokens_in} tokens in, {tokens_out} out, cost {cost}"
    return text
