"""`sfa-log tree`."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from typing import NamedTuple

from sfa_logging._base.clock import format_duration
from sfa_logging._base.printable import printable
from sfa_logging._cli import cells, options
from sfa_logging._cli.terminal import Cell, print_json, print_table, tree_guides
from sfa_logging._history.statistics import Statistics
from sfa_logging._history.tree import TreeNode, session_tree
from sfa_logging._journal.finder import entry_for
from sfa_logging._journal.usage import Usage
from sfa_logging._log.entry import Entry

EXAMPLES = """\
examples:
  sfa-log tree                     the latest session
  sfa-log tree 2c703f4b            by the start of its id, as `list` shows it
  sfa-log tree --json | jq .total.costUsd

Each row has the run's own LLM calls, so the total counts each call once.
"no line" is a caller that only its children tell of, and "?" marks a run whose
parent is uncertain. From 120 columns, recorded runs show their ids.

--json gives sessionId, total and runs. Each run has agent, status, level,
parent (an index into runs), ambiguous and record."""


class _Row(NamedTuple):
    level: int
    parent: int | None  # the place of its row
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
    session_id, entries = options.named_session(args, args.session)
    rows = list(_rows(session_tree(options.finder(args), session_id, entries)))
    total = Statistics(row.entry for row in rows if row.entry)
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


def _rows(roots: list[TreeNode]) -> Iterator[_Row]:
    ancestors: list[int] = []
    for place, (level, node) in enumerate(step for root in roots for step in root.walk()):
        ancestors[level:] = [place]
        entry = entry_for(node.recorded) if node.recorded else node.entry
        yield _Row(level, ancestors[-2] if level else None, node, entry)


def _as_json(row: _Row) -> dict[str, object]:
    return {
        "agent": row.node.agent,
        "status": row.node.status,
        "level": row.level,
        "parent": row.parent,
        "ambiguous": row.node.ambiguous,
        "record": row.entry and row.entry.record,
    }


def _print_table(rows: list[_Row], total: Statistics) -> None:
    headers = ["AGENT", "RESULT", "TOOK", *cells.USAGE_HEADERS, "RUN", "INPUT", "OUTPUT"]
    hidden = [] if total.usage.as_meta() else list(cells.USAGE_HEADERS)
    if cells.is_narrow() or not any(row.entry and row.entry.run_id for row in rows):
        hidden.append("RUN")
    if cells.is_narrow() and total.usage.as_meta():
        hidden.append("INPUT")
    shown = [index for index, header in enumerate(headers) if header not in hidden]
    guides = tree_guides([row.level for row in rows])
    table = (_cells(row, guide) for row, guide in zip(rows, guides, strict=True))
    print_table(
        [headers[index] for index in shown],
        ([row[index] for index in shown] for row in table),
        numeric=["TOOK", *cells.USAGE_HEADERS],
        cropped=["INPUT", "OUTPUT"],
    )


def _cells(row: _Row, guide: str) -> list[Cell]:
    name, entry = guide + row.node.agent + (" ?" if row.node.ambiguous else ""), row.entry
    if entry is None:
        return [(name, "dim"), ("no line", "yellow"), *[""] * 7]
    return [
        (name, cells.FAILURE if entry.failed else ""),
        cells.outcome(entry),
        format_duration(entry.duration_ms),
        *cells.usage(Usage.of_line(entry)),
        (entry.run_id or "", "dim"),
        *cells.summaries(entry),
    ]


def _summary(total: Statistics) -> str:
    text = f"{total.count:,} run{'' if total.count == 1 else 's'}, {total.failed:,} failed"
    if total.usage.as_meta():
        text += ", {} tokens in, {} out, cost {}".format(*cells.usage(total.usage))
    return text
