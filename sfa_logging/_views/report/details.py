"""What a click on a row of the timeline opens: its facts, and its texts in sections."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

from sfa_logging._base.text import as_text, format_timestamp
from sfa_logging._history.conversation import RequestReader
from sfa_logging._history.timeline import TimelineRow
from sfa_logging._history.tree import TreeNode
from sfa_logging._journal.model import RecordedRun, RecordedSpan, SpanContainer
from sfa_logging._llm.messages import parameters_of, reply_messages
from sfa_logging._llm.opaque import OPAQUE_API
from sfa_logging._log.entry import Entry
from sfa_logging._masking.text import mask
from sfa_logging._printed.reading import printed_by
from sfa_logging._views.report import facts
from sfa_logging._views.report.blocks import MessageBlocks, TextBlock, blocks_of, field_blocks
from sfa_logging._views.report.changed_files import diff_blocks
from sfa_logging._views.report.log_messages import SpanLogReader
from sfa_logging._views.report.pool import ValuePool
from sfa_logging._views.report.session import SessionPage

_Sections = dict[str, list[TextBlock]]  # by their titles, in the order in which they are shown

_ATTRIBUTE_NAMES = {
    "type": "Type",
    "maxIterations": "Most steps",
    "tools": "Tools",
    "responseModel": "Answered by",
    "url": "URL",
    "statusCode": "HTTP status",
    "finishReason": "Finish reason",
    "replayed": "Replayed",
    "refused": "Refused",
    "requestId": "Request id",
}
# What the input and the output are called, by the kind of row.
_PAYLOAD_TITLES = {"tool": ("Arguments", "Result"), "step": ("Thought", "Output")}
_OPENING_BLOCKS = 4  # The instructions and the user's task are among these.
_NO_ROOM = "Left out: the page has reached its limit of text."
_NO_CONTENT = "Not recorded: this run had recordContent off, so it has only names and figures."


def details_data(
    session: SessionPage,
    rows: list[TimelineRow],
    pool: ValuePool,
    vital: Collection[TimelineRow] = (),
) -> dict[str, Any]:
    """Return some rows' details by key, and the pool of their texts, for `contents.js`."""
    details = _RowDetails(pool, session.readers.logs, diff_blocks(session, rows))
    by_key = {session.keys[row]: details.of(row, is_vital=row in vital) for row in rows}
    return {"rows": by_key, "pool": pool.entries}


class _RowDetails:
    """Gives rows' details. Their blocks and raw JSON go into `pool`, and are named by index."""

    def __init__(
        self, pool: ValuePool, logs: SpanLogReader, diffs: dict[TimelineRow, list[TextBlock]]
    ) -> None:
        self._pool = pool
        self._logs = logs
        self._diffs = diffs
        self._message_blocks = MessageBlocks()
        self._requests = RequestReader(self._message_blocks.of)

    def of(self, row: TimelineRow, *, is_vital: bool) -> dict[str, Any]:
        """Return a row's details. Once the pool is full, only a vital row still has its texts."""
        row_facts = facts.known_facts(_row_facts(row))
        if self._pool.is_full and not is_vital:
            self._pool.left_out += 1
            remark = self._pool.add(blocks_of(_NO_ROOM, "remark"))
            return {"facts": row_facts, "sections": [("Details", remark)]}
        sections = self._sections(row)
        self._store_most_needed(sections, is_vital)
        indexes = [(title, self._pool.add(blocks)) for title, blocks in sections.items() if blocks]
        return {"facts": row_facts, "sections": indexes, "raw": self._raw_json(row.span)}

    def _store_most_needed(self, sections: _Sections, is_vital: bool) -> None:
        """Store these first, so that if room runs out, it is a conversation's middle that goes."""
        self._pool.add(sections.get("Problem", []) + sections.get("Reply", []))
        if is_vital:
            request = sections.get("Request", [])
            for block in chain(request[:_OPENING_BLOCKS], reversed(request)):
                self._pool.add(block)

    def _raw_json(self, span: RecordedSpan | None) -> list[tuple[str, int]]:
        """Store an LLM call's request and reply as they were, and return titles and indexes."""
        if span is None or span.kind != "llm":
            return []
        stored = []
        for title, value in {"Request": span.shared_input, "Reply": span.shared_output}.items():
            if value is not None:
                with suppress(RecursionError):  # Only an edited journal nests so deeply.
                    stored.append((title, self._pool.add(value)))
        return stored

    def _sections(self, row: TimelineRow) -> _Sections:
        if row.run:
            return self._recorded_sections(row, row.run)
        if row.node and row.node.entry:
            return _line_sections(row.node.entry)
        return {}

    def _recorded_sections(self, row: TimelineRow, run: RecordedRun) -> _Sections:
        scope = row.span or run
        sections = {"Problem": _problem_blocks(scope)}
        if row.status == "unfinished":  # What ended the run ended this span too.
            sections["Problem"] += _problem_blocks(run)
        if not run.has_content:
            sections["Content"] = blocks_of(_NO_CONTENT, "remark")
        elif row.span and row.kind == "llm" and not _is_opaque(row.span):
            sections.update(self._call_sections(row.span))
        else:
            sections.update(_payload_sections(scope, row.kind))
        sections["Changed files"] = self._diffs.get(row, [])
        sections["Log"] = blocks_of(self._logs.text_of(run, row.span))
        if row.span is None:
            sections["Printed output"] = blocks_of(printed_by(run))
        return sections

    def _call_sections(self, call: RecordedSpan) -> _Sections:
        sent = call.shared_input
        request = list(chain.from_iterable(self._requests.of_request(sent)))
        reply = []
        for message in reply_messages(call.shared_output, call.attributes.get("statusCode")):
            reply += self._message_blocks.of(message)
        parameters = _parameter_blocks(sent, model=call.name)
        return {"Request": request, "Reply": reply, "Parameters": parameters}


def _is_opaque(span: RecordedSpan) -> bool:
    """Tell a request that was recorded as it was, since no wire format reads it."""
    return span.kind == "exchange" or span.attributes.get("api") == OPAQUE_API


def _payload_sections(scope: SpanContainer, kind: str) -> _Sections:
    """Show the input and the output of anything that is no conversation."""
    if isinstance(scope, RecordedSpan) and _is_opaque(scope):
        return {"Sent": _body_blocks(scope.input), "Received": _body_blocks(_response_body(scope))}
    input_title, output_title = _PAYLOAD_TITLES.get(kind, ("Input", "Output"))
    return {input_title: field_blocks(scope.input), output_title: field_blocks(scope.output)}


def _response_body(span: RecordedSpan) -> Any:
    """Return the exact body, where the journal has one beside what it could read of it."""
    end = span.end_event
    if "outputBase64" in end:
        return {"base64": end["outputBase64"]}
    return end.get("output") or end.get("outputText")


def _body_blocks(body: Any) -> list[TextBlock]:
    """Show an HTTP body. Of bytes, such as audio or an uploaded file, only the size is shown."""
    if not isinstance(body, dict):
        return field_blocks(body)
    members = {name: _without_bytes(member) for name, member in body.items()}
    return field_blocks(_without_bytes(members))


def _without_bytes(value: Any) -> Any:
    if not isinstance(value, dict) or not isinstance(value.get("base64"), str):
        return value
    size = len(value["base64"].rstrip("=")) * 3 // 4
    rest = {name: member for name, member in value.items() if name != "base64"}
    return {**rest, "binary": f"{size:,} bytes"}


def _line_sections(entry: Entry) -> _Sections:
    """Show a line's summaries. They are masked here, since other languages' agents do not."""
    output_style = ""
    if entry.failed:
        output_style = "error"
    return {
        "Input": blocks_of(mask(entry.input_summary)),
        "Output": blocks_of(mask(entry.output_summary), output_style),
    }


def _problem_blocks(scope: SpanContainer) -> list[TextBlock]:
    traceback = scope.error and scope.error.traceback
    return blocks_of(scope.problem, "error") + blocks_of(traceback, "traceback", "Traceback")


def _parameter_blocks(request: Any, model: str) -> list[TextBlock]:
    """Put the short parameters in one block, and each long one, such as the tools, in its own."""
    short_lines = []
    long_blocks = []
    for name, value in parameters_of(request).items():
        if value == model:
            continue  # The model is the row's name already.
        if value and isinstance(value, dict | list):
            long_blocks += blocks_of(value, label=name)
        else:
            short_lines.append(f"{name}: {as_text(value)}")
    return blocks_of("\n".join(short_lines)) + long_blocks


def _row_facts(row: TimelineRow) -> Iterator[facts.Fact]:
    if row.status != "missing":
        yield "Started", format_timestamp(row.start)
    if row.status != "running":
        yield "Duration", facts.duration_text(row)
    yield from facts.usage_facts(row.usage)
    if row.node:
        yield from _run_facts(row.node, row.run)
    elif row.span:
        yield from _span_facts(row.span)


def _span_facts(span: RecordedSpan) -> Iterator[facts.Fact]:
    for key, name in _ATTRIBUTE_NAMES.items():
        yield name, span.attributes.get(key)
    if _is_opaque(span):
        yield "Note", "No wire format reads this request, so its bodies are shown as they were."
    if span.attributes.get("estimated"):
        yield "Note", "The provider did not state all of these figures, so they are estimates."
    if span.attributes.get("ranByProvider"):
        yield "Note", "The provider ran it within the LLM call, whose times these are."
    elif span.attributes.get("inferred"):
        yield "Note", "Inferred from the conversation, so its times are approximate."


def _run_facts(node: TreeNode, run: RecordedRun | None) -> Iterator[facts.Fact]:
    if node.entry:
        yield from facts.line_facts(node.entry)
        if run is None and node.entry.run_id:
            yield (
                "Note",
                "Its journal has been pruned or cannot be read, so only its line is shown.",
            )
        elif run is None:
            yield "Note", "This run was not recorded, so only its line is shown."
    elif run:
        yield facts.version_fact(run.version)
        yield "Run id", run.run_id
    else:
        yield "Note", "This agent left no line. Only its subagents' call chains tell of it."
    if node.ambiguous:
        yield "Parent", "The lines do not settle who called this run; the likeliest was taken."
