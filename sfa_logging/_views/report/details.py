"""What a click on a row of the timeline opens."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from sfa_logging._base.clock import format_timestamp
from sfa_logging._base.text import printable
from sfa_logging._history.conversation import Requests
from sfa_logging._history.timeline import TimelineRow
from sfa_logging._history.tree import TreeNode
from sfa_logging._journal.model import RecordedRun, Scope, Span
from sfa_logging._journal.printed import printed_by
from sfa_logging._llm.messages import (
    Message,
    reply_messages,
)
from sfa_logging._masking import mask
from sfa_logging._masking.values import as_text
from sfa_logging._views.report.facts import Fact, line_facts, shown, usage_facts

MOST_MESSAGES = 100
Block = tuple[str, str, int | None]  # style, label, and index of the text; without one, a remark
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
    **{role: role for role in ("system", "user", "assistant", "tool")},
}
_NO_ROOM: Block = ("", "Left out: the page has reached its limit of text.", None)
LONGEST_TEXT = 50_000
ALL_TEXT = 10_000_000


class Details:
    def __init__(self, texts: Texts) -> None:
        self._texts = texts
        self._requests = Requests(lambda message: message)
        self._logs: dict[RecordedRun, dict[str | None, list[str]]] = {}

    def of(self, row: TimelineRow, duration: str) -> dict[str, Any]:
        times = [("Started", format_timestamp(row.start)), ("Duration", duration)]
        facts: list[Fact] = [*(times if duration else ()), *usage_facts(row.usage)]
        if row.node:
            facts += _run_facts(row.node, row.run)
        elif row.span:
            facts += [(name, row.span.attributes.get(key)) for key, name in _ATTRIBUTES.items()]
        sections = [("Details", [_NO_ROOM])] if self._texts.is_full else self._sections(row)
        return {"facts": shown(facts), "sections": [each for each in sections if each[1]]}

    def _sections(self, row: TimelineRow) -> Iterator[Section]:
        scope, entry = row.span or row.run, row.node and row.node.entry
        if scope:
            yield "Problem", self._problem(scope)
            yield from self._payloads(scope, row.kind)
        elif entry:  # Agents in other languages do not mask their lines.
            yield "Input", self._blocks(mask(entry.input_summary))
            style = "error" if entry.failed else ""
            yield "Output", self._blocks(mask(entry.output_summary), style)
        if row.run:
            lines = self._log_of(row.run).get(row.span.id if row.span else None, [])
            yield "Log", self._blocks("\n".join(lines))
        if row.run and not row.span:
            yield "Printed output", self._blocks(printed_by(row.run))

    def _problem(self, scope: Scope) -> list[Block]:
        traceback = scope.error and scope.error.traceback
        return self._blocks(scope.problem, "error") + self._blocks(
            traceback, "traceback", "Traceback"
        )

    def _payloads(self, scope: Scope, kind: str) -> Iterator[Section]:
        if isinstance(scope, Span) and kind == "llm":
            yield "Request", self._conversation(self._requests.of(scope))
            reply = reply_messages(scope.output, scope.attributes.get("statusCode"))
            yield "Reply", self._conversation(reply)
        else:
            asked, answered = _PAYLOADS.get(kind, ("Input", "Output"))
            yield asked, self._blocks(scope.input)
            yield answered, self._blocks(scope.output)

    def _conversation(self, messages: list[Message]) -> list[Block]:
        if (excess := len(messages) - MOST_MESSAGES) > 0:
            remark = ("", f"Messages left out: {excess:,}.", None)
            first, latest = messages[:1], messages[1 + excess :]
            return [*self._conversation(first), remark, *self._conversation(latest)]
        blocks: list[Block] = []
        tools: dict[str, str] = {}
        for message in messages:
            style = _STYLES.get(message.role, "")
            speaker = tools.get(message.tool_call_id or "", message.role)
            blocks += self._blocks(message.content, style, speaker)
            for call in message.tool_calls:
                if call.id:
                    tools[call.id] = f"{call.name} returns"
                blocks += self._blocks(call.arguments, "call", f"{message.role} calls {call.name}")
        return blocks

    def _blocks(self, value: Any, style: str = "", label: str = "") -> list[Block]:
        if value is None or value == "":
            return []
        index = self._texts.add(value)
        return [_NO_ROOM if index is None else (style, printable(label), index)]

    def _log_of(self, run: RecordedRun) -> dict[str | None, list[str]]:
        """Return a run's messages, by the span in which each was logged."""
        if run not in self._logs:
            by_span = self._logs[run] = {}
            for event in run.events("log"):
                clock = format_timestamp(event["time"])[11:-1]
                lines = by_span.setdefault(as_text(event.get("span") or "") or None, [])
                lines.append(f"{clock} {event['level']} {event['message']}")
                lines += filter(None, [event.get("traceback")])
        return self._logs[run]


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


class Texts:
    """A conversation repeats its messages in every request, so details refer to texts by index."""

    def __init__(self) -> None:
        self.shortened = 0
        self._indexes: dict[str, int] = {}
        self._size = 0

    @property
    def is_full(self) -> bool:
        return self._size >= ALL_TEXT

    def add(self, value: Any) -> int | None:
        """Return the index of a value's text, or None if there is no room for it."""
        whole = as_indented_text(value)
        text = _shorten(whole)
        if text not in self._indexes:
            if self.is_full:
                return None
            self._indexes[text] = len(self._indexes)
            self._size += len(text)
            self.shortened += len(whole) > LONGEST_TEXT
        return self._indexes[text]

    def to_show(self) -> list[str]:
        return list(map(visible, self._indexes))


def as_indented_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)


def visible(text: str) -> str:
    """Keep the lines, and spell out the control characters that a browser would hide or obey."""
    lines = text.replace("\r\n", "\n").rstrip("\n").expandtabs(4).split("\n")
    return "\n".join(map(printable, lines))


def _shorten(text: str) -> str:
    """Keep both ends, since the point of a traceback or a log comes last."""
    if len(text) <= LONGEST_TEXT:
        return text
    half = LONGEST_TEXT // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[-half:]}"
