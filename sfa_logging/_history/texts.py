"""Every text of a recorded run, with its place, and as a person reads it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from functools import partial
from typing import Any, NamedTuple

from sfa_logging._base.printable import without_colour
from sfa_logging._base.text import as_text
from sfa_logging._files.errors import FilesError
from sfa_logging._files.store import FileStore
from sfa_logging._history.conversation import ConversationTurn, conversation
from sfa_logging._journal.model import RecordedRun, RecordedSpan, SpanContainer
from sfa_logging._journal.pack import PackedJournal
from sfa_logging._llm.parts import ThinkingPart
from sfa_logging._masking.parsing import parse_json
from sfa_logging._masking.text import mask
from sfa_logging._printed.reading import printed_by

_ERROR_LEVEL = 40  # as in `logging`, which no reader needs to import
_UNICODE_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4})+")


class TextKind(str, Enum):
    """What a text is. The values are `where` in the output of `sfa-log grep`."""

    INPUT = "input"
    SYSTEM = "system prompt"
    PROMPT = "prompt"
    REASONING = "reasoning"
    REPLY = "reply"
    ARGUMENTS = "tool arguments"
    RESULT = "tool result"
    STEP = "step"
    LOG = "log"
    PATH = "changed path"
    OUTPUT = "output"
    ERROR = "error"


_KINDS_BY_ROLE = {
    "system": TextKind.SYSTEM,
    "developer": TextKind.SYSTEM,
    "assistant": TextKind.REPLY,
    "tool": TextKind.RESULT,
    "error": TextKind.ERROR,
}


class RunText(NamedTuple):
    """A text, or another plain value, and where in its run it stands."""

    value: Any
    kind: TextKind
    time: float
    call: int  # 0 before the first call
    span: RecordedSpan | None = None  # None for a text of the run as a whole
    tool: str | None = None
    is_error: bool = False  # It is an error, or belongs to a tool call that failed.

    @property
    def is_part_of_a_call(self) -> bool:
        """Whether an LLM call or a tool was given this text, or gave it."""
        if self.span is None or self.kind in (TextKind.LOG, TextKind.PATH):
            return False
        return self.span.kind in ("llm", "tool")


def texts_of(run: RecordedRun) -> Iterator[RunText]:
    """Yield a run's texts in no certain order. One may come twice, as a tool's result does."""
    yield RunText(run.input, TextKind.INPUT, run.start_time, call=0)
    for turn in conversation(run):
        yield from _texts_of_turn(run, turn)
    for span in run.spans.values():
        yield from _texts_of_span(run, span)
    yield from _logged_messages(run)
    yield from _changed_paths(run)
    end = float("inf")
    last_call = run.calls_sent_by(end)
    yield RunText(run.output, TextKind.OUTPUT, end, last_call)
    yield RunText(printed_by(run), TextKind.OUTPUT, end, last_call)
    yield RunText(_error_of(run), TextKind.ERROR, end, last_call, is_error=True)


def _texts_of_turn(run: RecordedRun, turn: ConversationTurn) -> Iterator[RunText]:
    message = turn.message
    kind = _KINDS_BY_ROLE.get(message.role, TextKind.PROMPT)
    number = run.calls_sent_by(turn.time)
    if turn.call:
        number = run.call_number_of(turn.call)
    text = RunText(message.content, kind, turn.time, number, turn.call)
    for part in message.parts:
        if isinstance(part, ThinkingPart):
            yield text._replace(value=part.text, kind=TextKind.REASONING)
    yield text._replace(is_error=kind is TextKind.ERROR)
    for asked in message.tool_calls:
        yield text._replace(value=asked.arguments, kind=TextKind.ARGUMENTS, tool=asked.name)


def _texts_of_span(run: RecordedRun, span: RecordedSpan) -> Iterator[RunText]:
    """Yield a tool's arguments and result, a step's text, and any span's error.

    An LLM call's own texts are in the conversation, and a node's state is not searched.
    """
    number = run.call_number_of(span)
    start = span.start_time
    end = span.end_time or start
    if span.kind == "tool":
        has_failed = span.status == "error"
        of_tool = partial(RunText, call=number, span=span, tool=span.name, is_error=has_failed)
        yield of_tool(span.shared_input, TextKind.ARGUMENTS, start)
        yield of_tool(span.shared_output, TextKind.RESULT, end)
        if has_failed:
            yield of_tool(_error_of(span), TextKind.ERROR, end)
        return
    if span.kind == "step" and not span.attributes.get("inferred"):
        yield RunText(span.shared_input, TextKind.STEP, start, number, span)
    yield RunText(_error_of(span), TextKind.ERROR, end, number, span, is_error=True)


def _error_of(scope: SpanContainer) -> str:
    if scope.error is None:
        return ""
    return f"{scope.error.message}\n{scope.error.traceback or ''}"


def _logged_messages(run: RecordedRun) -> Iterator[RunText]:
    for event in run.events("log", shared=True):
        yield RunText(
            value=f"{event['message']}\n{event.get('traceback') or ''}",
            kind=TextKind.LOG,
            time=event["time"],
            call=run.calls_sent_by(event["time"]),
            span=run.spans.get(str(event.get("span"))),
            is_error=event["levelNumber"] >= _ERROR_LEVEL,
        )


def _may_have_files(run: RecordedRun) -> bool:
    if isinstance(run.journal, PackedJournal):
        return True
    folder, name = os.path.split(run.journal.path)
    return os.path.exists(FileStore(folder).manifest_path(name.removesuffix(".jsonl")))


def _changed_paths(run: RecordedRun) -> Iterator[RunText]:
    if not _may_have_files(run):
        return
    from sfa_logging._files.reading import files_of  # It is slow to import.

    try:
        files = files_of(run)
        changes = files.changes if files else []
    except FilesError:
        return  # `sfa-log files` says what is wrong with them.
    for change in changes:
        text = RunText(mask(change.path), TextKind.PATH, run.start_time, change.call)
        if change.tools:
            tool = change.tools[-1]
            yield text._replace(time=tool.end_time or tool.start_time, span=tool, tool=change.tool)
        elif change.call:
            call = run.call(change.call)
            yield text._replace(time=call.end_time or call.start_time, span=call)
        else:
            yield text


def readings_of(value: Any) -> Iterator[str]:
    """Yield a value as a person reads it, and then as it was written, if that is otherwise.

    JSON is read as lines of ``name: value``, without its quotes and escapes.
    """
    if value is None:
        return
    if not isinstance(value, str):
        yield "\n".join(_lines_of(value))
        return
    plain = _without_escapes(value)
    yield plain
    if plain != value:
        yield value


def _without_escapes(text: str) -> str:
    if text.lstrip()[:1] in ("{", "["):
        with suppress(ValueError, RecursionError):
            return "\n".join(_lines_of(parse_json(text)))
    if "\\u" in text:
        text = _UNICODE_ESCAPES.sub(lambda escapes: parse_json(f'"{escapes[0]}"'), text)
    return without_colour(text).replace("\r\n", "\n")


def _lines_of(value: Any, label: str = "") -> Iterator[str]:
    """Yield each text or number in a value, after the name of the member that it is in."""
    if isinstance(value, dict) and value:
        if label:
            yield label.rstrip()
        for name, member in value.items():
            yield from _lines_of(member, f"{name}: ")
    elif isinstance(value, list) and value:
        for item in value:
            yield from _lines_of(item, label)
    else:
        text = as_text(value)
        if isinstance(value, str):
            text = _without_escapes(value)
        if label and "\n" in text:  # such as code, whose first line should begin a line too
            yield label.rstrip()
            yield text
        else:
            yield label + text
