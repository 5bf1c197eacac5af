"""What a click on a row of the timeline opens."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

from sfa_logging._base.clock import format_timestamp
from sfa_logging._base.printable import printable
from sfa_logging._base.text import as_text
from sfa_logging._history.conversation import RequestReader
from sfa_logging._history.timeline import TimelineRow
from sfa_logging._history.tree import TreeNode
from sfa_logging._journal.model import RecordedRun, RecordedSpan, SpanContainer
from sfa_logging._llm.messages import parameters_of, reply_messages
from sfa_logging._llm.parts import MediaPart, Message, Part, ThinkingPart, ToolCall, ToolResult
from sfa_logging._masking.text import mask
from sfa_logging._printed.reading import printed_by
from sfa_logging._views.report.facts import (
    Fact,
    duration_text,
    line_facts,
    shown,
    usage_facts,
    visible,
)
from sfa_logging._views.report.pool import Pool

Block = dict[str, str]  # `style`, `label`, `text`, and perhaps `image`
Section = tuple[str, list[Block]]

_ATTRIBUTES = {
    "type": "Type",
    "maxIterations": "Most steps",
    "tools": "Tools",
    "responseModel": "Answered by",
    "url": "URL",
    "statusCode": "HTTP status",
    "finishReason": "Finish reason",
    "replayed": "Replayed",
    "requestId": "Request id",
}
_PAYLOADS = {"tool": ("Arguments", "Result"), "step": ("Thought", "Output")}
_STYLES = {
    "developer": "system",
    **{role: role for role in ("system", "user", "assistant", "tool", "error")},
}
_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_OPENING_BLOCKS = 4  # The instructions and the user's task are among these.
_NO_ROOM = "Left out: the page has reached its limit of text."


class Logs:
    """Runs' log messages by the span in which each was logged. A journal is read on, not again."""

    def __init__(self) -> None:
        self._positions: dict[RecordedRun, int] = {}
        self._lines: dict[tuple[RecordedRun, str], list[str]] = defaultdict(list)
        self._complete: set[RecordedRun] = set()

    def of(self, run: RecordedRun, span: RecordedSpan | None) -> str:
        if run not in self._complete:
            self._read_on(run)
        return "\n".join(self._lines.get((run, span.id if span else ""), ()))

    def _read_on(self, run: RecordedRun) -> None:
        for position, line, stored in run.journal.lines(self._positions.get(run, 0)):
            self._positions[run] = position + len(line)
            if stored and stored["type"] == "log":
                event = run.journal.whole(stored)
                clock = format_timestamp(event["time"])[11:-1]
                lines = self._lines[run, as_text(event.get("span") or "")]
                lines.append(f"{clock} {event['level']} {event['message']}")
                lines += filter(None, [event.get("traceback")])
        if run.status != "running":
            self._complete.add(run)


class Details:
    """Gives rows' details, whose blocks and raw JSON are indexes into `pool`."""

    def __init__(self, pool: Pool, logs: Logs) -> None:
        self._pool, self._logs = pool, logs
        self._requests = RequestReader(self._message)
        self._tool_names: dict[str, str] = {}  # by the id of the call

    def of(self, row: TimelineRow, *, is_vital: bool = False) -> dict[str, Any]:
        """Once the pool is full, only a vital row still has its short texts."""
        facts, pool = shown(_facts(row)), self._pool
        if pool.is_full and not is_vital:
            pool.left_out += 1
            notice = _blocks(_NO_ROOM, "remark")
            return {"facts": facts, "sections": [("Details", pool.add(notice))]}
        sections = dict(self._sections(row))
        request = sections.get("Request", [])
        pool.add(sections.get("Problem", []) + sections.get("Reply", []))
        # When room runs out, the middle of a conversation is what is missed least.
        for block in chain(request[:_OPENING_BLOCKS], reversed(request)) if is_vital else ():
            pool.add(block)
        indexes = [(title, pool.add(blocks)) for title, blocks in sections.items() if blocks]
        return {"facts": facts, "sections": indexes, "raw": list(self._raw(row.span))}

    def _raw(self, span: RecordedSpan | None) -> Iterator[tuple[str, int]]:
        if span and span.kind == "llm":
            for title, value in (("Request", span.shared_input), ("Reply", span.shared_output)):
                with suppress(RecursionError):  # Only an edited journal nests so deeply.
                    yield from [] if value is None else [(title, self._pool.add(value))]

    def _sections(self, row: TimelineRow) -> Iterator[Section]:
        scope, entry = row.span or row.run, row.node and row.node.entry
        if scope:
            ended_it = row.run if row.run and row.status == "unfinished" else None
            yield "Problem", _problem(scope) + (_problem(ended_it) if ended_it else [])
            yield from self._payloads(scope, row.kind)
        elif entry:  # Agents in other languages do not mask their lines.
            yield "Input", _blocks(mask(entry.input_summary))
            yield "Output", _blocks(mask(entry.output_summary), "error" if entry.failed else "")
        if row.run:
            yield "Log", _blocks(self._logs.of(row.run, row.span))
        if row.run and not row.span:
            yield "Printed output", _blocks(printed_by(row.run))

    def _payloads(self, scope: SpanContainer, kind: str) -> Iterator[Section]:
        if isinstance(scope, RecordedSpan) and kind == "llm":
            yield "Request", list(chain.from_iterable(self._requests.of(scope)))
            reply = reply_messages(scope.output, scope.attributes.get("statusCode"))
            yield "Reply", list(chain.from_iterable(map(self._message, reply)))
            yield "Parameters", list(_parameters(scope))
        else:
            asked, answered = _PAYLOADS.get(kind, ("Input", "Output"))
            yield asked, _blocks(scope.input)
            yield answered, _blocks(scope.output)

    def _message(self, message: Message) -> list[Block]:
        style = _STYLES.get(message.role, "")
        return [block for part in message.parts for block in self._part(part, style, message.role)]

    def _part(self, part: Part, style: str, speaker: str) -> list[Block]:
        match part:
            case ToolCall():
                self._tool_names[part.id] = part.name
                return _blocks(part.arguments or "{}", "call", f"{speaker} calls {part.name}")
            case ToolResult():
                name = part.name or self._tool_names.get(part.call_id or "", speaker)
                style, verb = ("error", "fails") if part.is_error else ("tool", "returns")
                inner = (self._part(each, style, f"{name} {verb}") for each in part.parts)
                return [*chain.from_iterable(inner)] or _blocks("(nothing)", style, name)
            case ThinkingPart():
                return _blocks(part.text or "(encrypted)", "thinking", f"{speaker} thinks")
            case MediaPart(data=str()) if part.media_type in _PICTURES:
                image = f"data:{part.media_type};base64,{part.data}"
                return [block | {"image": image} for block in _blocks(part.text, style, speaker)]
        return _blocks(part.text, style, speaker)


def _blocks(value: Any, style: str = "", label: str = "") -> list[Block]:
    if value is None or value == "":
        return []
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)
    return [{"style": style, "label": printable(label), "text": visible(text)}]


def _problem(scope: SpanContainer) -> list[Block]:
    traceback = scope.error and scope.error.traceback
    return _blocks(scope.problem, "error") + _blocks(traceback, "traceback", "Traceback")


def _parameters(call: RecordedSpan) -> Iterator[Block]:
    """The short ones together, and each long one, such as the tools, by itself."""
    given = {k: v for k, v in parameters_of(call.shared_input).items() if v != call.name}
    long = [name for name, value in given.items() if isinstance(value, dict | list) and value]
    short = (f"{name}: {as_text(value)}" for name, value in given.items() if name not in long)
    yield from _blocks("\n".join(short))
    for name in long:
        yield from _blocks(given[name], "", name)


def _facts(row: TimelineRow) -> Iterator[Fact]:
    if row.status != "missing":
        yield "Started", format_timestamp(row.start)
        yield "Duration", None if row.status == "running" else duration_text(row)
    yield from usage_facts(row.usage)
    if row.node:
        yield from _run_facts(row.node, row.run)
    elif row.span:
        yield from ((name, row.span.attributes.get(key)) for key, name in _ATTRIBUTES.items())
        if row.span.attributes.get("estimated"):
            yield "Note", "The provider did not state all of these figures, so they are estimates."
        if row.span.attributes.get("ranByProvider"):
            yield "Note", "The provider ran it within the LLM call, whose times these are."
        elif row.span.attributes.get("inferred"):
            yield "Note", "Inferred from the conversation, so its times are approximate."


def _run_facts(node: TreeNode, run: RecordedRun | None) -> Iterator[Fact]:
    if node.entry:
        yield from line_facts(node.entry)
        if run is None:
            yield "Note", "There is no journal of this run, so only its line is shown."
    elif run:
        yield from (("Version", run.version), ("Run id", run.run_id))
    else:
        yield "Note", "This agent left no line. Only its subagents' call chains tell of it."
    if node.ambiguous:
        yield "Parent", "The lines do not settle who called this run; the likeliest was taken."
