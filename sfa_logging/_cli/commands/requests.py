"""`sfa-log requests`: the recorded LLM calls, or one of them in full."""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable
from typing import Any

from sfa_logging._base.errors import NotFoundError
from sfa_logging._base.printable import printable
from sfa_logging._cli import options, selection
from sfa_logging._cli.terminal import Cell, note, print_json, print_table, print_table_that_fits
from sfa_logging._history.grep import RunSieve, TextHit, TextSearch, compile_pattern, hits_in
from sfa_logging._history.texts import TextKind
from sfa_logging._journal.call_figures import tokens_of
from sfa_logging._journal.calls import (
    RecordedCall,
    find_call,
    newest_calls,
    request_id,
    said_in,
    summarize_call,
)
from sfa_logging._journal.finder import RunFinder, RunHead
from sfa_logging._journal.labels import read_labels
from sfa_logging._journal.model import RecordedSpan
from sfa_logging._journal.usage import NO_USAGE, Usage
from sfa_logging._llm.messages import request_messages
from sfa_logging._llm.parts import Message

EXAMPLES = """\
examples:
  sfa-log requests                         the last 20 calls
  sfa-log requests --failed --since 2h     those that failed lately
  sfa-log requests --finish length         replies that were cut off
  sfa-log requests last                    the latest conversation, in full
  sfa-log requests last --failed           that of the latest call that failed
  sfa-log requests last --json | jq .request

With --grep, each call is listed with its run, its number and the line that has
the text. --json gives that line as text."""

_HEADERS = ("REQUEST", "AGENT", "MODEL", "TIME", "IN", "CACHED", "OUT", "COST", "RESULT")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("request", nargs="?", help="show this call: id, prefix or 'last'")
    group = parser.add_argument_group("filters")
    group.add_argument("--run", metavar="ID", help="calls of this run: id, prefix, 'last' or path")
    group.add_argument("--session", metavar="ID", help="of this session, likewise")
    group.add_argument("--agent", metavar="NAME", help="of this agent")
    group.add_argument("--label", metavar="NAME", help="of the runs with this label")
    group.add_argument("--model", metavar="TEXT", help="to a model with this in its name")
    group.add_argument("--failed", action="store_true", help="that failed or never ended")
    group.add_argument("--finish", metavar="REASON", help="that ended by stop, length, tool_calls")
    when = "2h, 7d, a date (UTC) or a timestamp"
    group.add_argument("--since", type=options.since_moment, metavar="WHEN", help=when)
    group.add_argument("--until", type=options.until_moment, metavar="WHEN", help="likewise")
    group.add_argument("--grep", metavar="TEXT", help="in which this text first appears; any case")
    most = "at most N calls (default 20; 0 for all)"
    group.add_argument("-n", dest="limit", type=options.count, default=20, metavar="N", help=most)


def run(args: argparse.Namespace) -> int:
    finder, is_wanted_run = _choose_runs(args)
    if args.request not in (None, "last"):
        _show(find_call(finder, args.request), args.json)
        return 0
    search = None
    if args.grep:
        search = _CallSearch(finder, args.grep)

    def is_worth_loading(head: RunHead) -> bool:
        return is_wanted_run(head) and (search is None or search.sieve.passes(head.run_id))

    def is_wanted(call: RecordedCall) -> bool:
        return _matches(call, args) and (search is None or search.has_hit(call))

    since = args.since.timestamp() if args.since else 0
    limit = 1 if args.request == "last" else args.limit
    calls = newest_calls(finder, is_worth_loading, is_wanted, limit=limit, since=since)
    if args.request == "last":
        if not calls:
            raise NotFoundError(_why_there_is_no_call(finder))
        _show(calls[0], args.json)
    elif args.json:
        _print_as_json(calls, search)
    elif not calls:
        note(f"sfa-log: {_why_there_is_no_call(finder)}")
    elif search:
        _print_hits(calls, search)
    else:
        _print_calls(calls)
    return 0


def _why_there_is_no_call(finder: RunFinder) -> str:
    if finder.run_ids():
        return "no recorded LLM call matches"
    return "no LLM call has been recorded; switch recording on with SFA_LOGGING_RECORD=1"


def _choose_runs(args: argparse.Namespace) -> tuple[RunFinder, Callable[[RunHead], bool]]:
    """Return where to look for calls, and a test for the runs that the filters allow."""
    finder = selection.local_finder(args)
    run_id = None
    session_id = None
    if args.run:
        finder, recorded = selection.named_run(args, args.run)
        run_id = recorded.run_id
    if args.session and args.run:
        session_id, _ = finder.session(args.session)
    elif args.session:
        finder, session_id, _ = selection.named_session(args, args.session)
    labelled_ids = None
    if args.label is not None:
        labelled_ids = read_labels(finder).runs_with(args.label)

    def is_wanted(head: RunHead) -> bool:
        ids = {head.run_id}
        if head.is_worker and head.parent_run_id:  # Its calls are also its run's.
            ids.add(head.parent_run_id)
        if labelled_ids is not None and ids.isdisjoint(labelled_ids):
            return False
        return run_id in (None, *ids) and session_id in (None, head.session_id)

    return finder, is_wanted


def _matches(call: RecordedCall, args: argparse.Namespace) -> bool:
    span = call.span
    return (
        args.agent in (None, call.run.agent)
        and (args.model or "").casefold() in span.name.casefold()
        and (not args.failed or span.status in ("error", "unfinished"))
        and args.finish in (None, span.attributes.get("finishReason"))
        and (args.since is None or args.since.timestamp() <= span.start_time)
        and (args.until is None or span.start_time <= args.until.timestamp())
    )


class _CallSearch:
    """Finds the calls that bring a text up, and not the later ones that repeat it."""

    def __init__(self, finder: RunFinder, text: str) -> None:
        pattern = compile_pattern(text, is_literal=True, ignore_case=True)
        self._search = TextSearch(pattern, only_calls=True)
        self.sieve = RunSieve(finder, self._search)
        self._lines: dict[str, dict[int | None, str]] = {}  # by run id and call number

    def has_hit(self, call: RecordedCall) -> bool:
        return self.line_of(call) is not None

    def line_of(self, call: RecordedCall) -> str | None:
        """Return the first line with the text, in what a call is the first to send or to say."""
        run = call.run
        if run.run_id not in self._lines:
            hits = reversed(hits_in(run, self._search))
            self._lines[run.run_id] = {_carrying_call(hit): hit.line for hit in hits}
        return self._lines[run.run_id].get(call.span.call_number)


def _carrying_call(hit: TextHit) -> int:
    """Return the number of the LLM call under which a hit is listed.

    A tool's result belongs to the next request, which sends it, or else to the last one.
    """
    text = hit.text
    is_from_a_tool = text.span and text.span.kind == "tool" and text.kind is not TextKind.ARGUMENTS
    if is_from_a_tool:
        just_before = math.nextafter(text.time, 0)
        next_call = hit.run.calls_sent_by(just_before) + 1
        last_call = hit.run.calls_sent_by(math.inf)
        return min(next_call, last_call)
    return max(1, text.call)


def _facts(call: RecordedCall) -> dict[str, Any]:
    span = call.span
    return {
        **summarize_call(span, call.run),
        **span.duration_as_json(),
        "call": span.call_number,
        "cachedTokens": _cached_tokens(span),
        "status": span.status,
        "sessionId": call.run.session_id,
        "agent": call.run.agent,
        **{key: span.attributes.get(key) for key in ("provider", "api", "url", "statusCode")},
    }


def _cached_tokens(call: RecordedSpan) -> int | None:
    if call.input_tokens is None:
        return None
    return tokens_of(call).cache_read


def _print_as_json(calls: list[RecordedCall], search: _CallSearch | None) -> None:
    for call in calls:
        facts = _facts(call)
        if search:
            facts["text"] = search.line_of(call)
        print_json(facts)


def _print_calls(calls: list[RecordedCall]) -> None:
    headers = list(_HEADERS)
    if not any(_cached_tokens(call.span) for call in calls):
        headers.remove("CACHED")
    rows = []
    for call in calls:
        by_header = _cells(call)
        rows.append([by_header[header] for header in headers])
    print_table_that_fits(
        headers,
        rows,
        numeric=("TIME", "IN", "CACHED", "OUT", "COST"),
        cropped=("AGENT", "MODEL", "RESULT"),
        optional=("AGENT", "OUT", "TIME"),
    )


def _print_hits(calls: list[RecordedCall], search: _CallSearch) -> None:
    rows = []
    for call in calls:
        place = [request_id(call.span), call.run.run_id, str(call.span.call_number)]
        rows.append([*place, search.line_of(call) or ""])
    print_table(["REQUEST", "RUN", "CALL", "TEXT"], rows, numeric=["CALL"], cropped=["TEXT"])


def _cells(call: RecordedCall) -> dict[str, Cell]:
    """Return a call's cells by their headers."""
    span = call.span
    result = span.problem or span.attributes.get("finishReason") or span.status
    style = {"ok": "", "error": "red"}.get(span.status, "yellow")
    cost = "-"
    if span.cost is not None:
        cost = span.usage.cost_text
    return {
        "REQUEST": request_id(span),
        "AGENT": call.run.agent,
        "MODEL": span.name,
        "TIME": span.duration_text or "-",
        "IN": _count(span.input_tokens, span.usage),
        "CACHED": _count(_cached_tokens(span)),
        "OUT": _count(span.output_tokens, span.usage),
        "COST": cost,
        "RESULT": (str(result), style),
    }


def _count(tokens: int | None, usage: Usage = NO_USAGE) -> str:
    if tokens is None:
        return "-"
    return usage.count_text(tokens)


def _show(call: RecordedCall, as_json: bool) -> None:
    facts = _facts(call)
    if as_json:
        print_json({**facts, "request": call.span.input, "response": call.span.output})
        return
    for key, value in facts.items():
        if value is not None:
            print(printable(f"{key + ':':<18}{value}"))
    for message in request_messages(call.span.input) + said_in(call.span):
        print(f"\n{printable(message.role)}:")
        print_message(message, indent="  ")


def print_message(message: Message, indent: str = "") -> None:
    """Print a message's text, and then a line for each tool that it asks for."""
    lines = message.content.expandtabs(4).splitlines()
    lines += [f"-> {call.name}({call.arguments})" for call in message.tool_calls]
    for line in lines:
        print(indent + printable(line))
