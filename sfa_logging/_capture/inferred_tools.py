"""Tool calls with no instrumentation: a reply asks for a tool, and a later request has the result.

A span starts as soon as the reply ends, so that it is there if the tool kills the process. If the
program then records the call itself, the inferred span is dropped.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

from sfa_logging._base.clock import now
from sfa_logging._journal.events import Event
from sfa_logging._llm.formats.wire import parsed_arguments
from sfa_logging._llm.messages import latest_messages
from sfa_logging._llm.parts import Message, Part, ThinkingPart, ToolCall, ToolResult
from sfa_logging._masking.values import clean, clean_name
from sfa_logging._run.events import describe_failure
from sfa_logging._run.recorder import Recorder
from sfa_logging._run.spans import Span

_MOST_WAITING = 1000  # Programs that use a tool only to shape a reply never answer it.
_MOST_EARLY = 100


@dataclass(eq=False)
class _Step:
    """The calls of one reply. Its own span is written once it is known to have any."""

    id: str
    parent: str | None
    thought: str
    time: float
    is_inferred: bool  # or else the program's own
    is_written: bool = False
    calls: list[_Call] = field(default_factory=list)  # that are still waiting


@dataclass(eq=False)
class _Call:
    asked: ToolCall
    arguments: Any
    step: _Step
    span: str = ""


class InferredTools:
    """The calls of one run that await their results."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._waiting: list[_Call] = []
        # Real spans that replaced none, as when a tool runs while its reply is still streaming.
        self._early: deque[Event] = deque(maxlen=_MOST_EARLY)

    def take_request(self, body: Any) -> None:
        self._recorder.exclusively(partial(self._answer, body, now()))

    def awaited(self, name: str, call_id: object) -> tuple[str, Any, str] | None:
        """Return the id and arguments of a call that is about to run, and the words before it."""
        waiting = list(self._waiting)
        calls = [one for one in waiting if call_id and one.asked.id == call_id]
        calls = calls or [one for one in waiting if one.asked.name == name]
        return (calls[0].asked.id, calls[0].arguments, calls[0].step.thought) if calls else None

    def take_reply(
        self, said: list[Message], call: Span, times: tuple[float, float], *, is_cut: bool
    ) -> None:
        """`times` are those of the call's start and end."""
        asked = [(one, parsed_arguments(one.arguments)) for each in said for one in each.tool_calls]
        if is_cut:
            asked = [(one, given) for one, given in asked if given and isinstance(given, dict)]
        if asked:
            self._recorder.exclusively(
                partial(self._begin, asked, _thought(said), call.parent, *times)
            )

    def _begin(
        self,
        asked: list[tuple[ToolCall, Any]],
        thought: str,
        around: Span | None,
        start: float,
        time: float,
    ) -> None:
        recorder = self._recorder
        recorder.before_end.add(self._end_with_run)
        while around and around.kind == "llm":
            around = around.parent
        parent = around.id if around else None
        if around and parent and around.kind == "step":
            step = _Step(parent, None, "", time, is_inferred=False)
        else:
            step = _Step(recorder.new_span_id(), parent, thought, time, is_inferred=True)
        step.calls = [_Call(one, arguments, step) for one, arguments in asked]
        for real in [real for real in self._early if real["time"] >= start]:
            if call := _replaced_by(real, step.calls):
                step.calls.remove(call)
                self._early.remove(real)
        for call in step.calls:
            self._start(call)
        self._waiting += step.calls
        self._give_up(kept=_MOST_WAITING)

    def _start(self, call: _Call) -> None:
        call.span = self._recorder.new_span_id()
        fields = {"span": call.span, "parent": call.step.id, "kind": "tool", "time": call.step.time}
        attributes = {"inferred": True} | ({"callId": call.asked.id} if call.asked.id else {})
        fields["name"] = clean_name(call.asked.name)
        self._recorder.note("span.start", fields, attributes=attributes, input=call.arguments)

    def _answer(self, body: Any, time: float) -> None:
        if self._hear not in self._recorder.listeners:
            self._recorder.listeners.append(self._hear)
        for result, repeated in self._new_results(latest_messages(body) if self._waiting else ()):
            if call := self._find(result.call_id, repeated):
                ending: Event = {"status": "error" if result.is_error else "ok", "time": time}
                if result.is_error:
                    ending["error"] = describe_failure(result.text or "the tool failed")
                self._end(call, {**ending, "output": clean(result.text)})

    def _new_results(
        self, backwards: Iterable[Message]
    ) -> list[tuple[ToolResult, ToolCall | None]]:
        """Return the results since the model last spoke, each with the copy of its call."""
        results: list[ToolResult] = []
        calls: list[ToolCall] = []
        later: list[Part] = []
        is_done = False
        for number, message in enumerate(backwards):
            if message.role != "assistant":
                if is_done:
                    break
                results += (part for part in message.parts if isinstance(part, ToolResult))
                later[:0] = message.parts
            elif number:  # The last may be the start of a reply.
                calls[:0] = message.tool_calls
                if not (calls or results):  # Some frameworks retell calls and results as text.
                    words = set(re.findall(r"[\w-]+", message.content))
                    retold = (one.asked.id for one in self._waiting if one.asked.id in words)
                    results += (ToolResult(call_id, tuple(later)) for call_id in retold)
                # Calls that have ids may alternate with their results.
                is_done = not any(one.id and self._find(one.id, one) for one in message.tool_calls)
        pairs: list[tuple[ToolResult, ToolCall | None]] = []
        for result in reversed(results):
            call = next((call for call in calls if _answers(result, call)), None)
            if call:
                calls.remove(call)
            pairs.append((result, call))
        return pairs

    def _find(self, call_id: str | None, repeated: ToolCall | None) -> _Call | None:
        """Some servers give no ids, and some the same ones in every conversation."""
        same_id = [call for call in self._waiting if call_id and call.asked.id == call_id]
        if repeated is None or len(same_id) == 1:
            return same_id[0] if same_id else None
        wanted = parsed_arguments(repeated.arguments)
        candidates = same_id or (one for one in self._waiting if not (call_id and one.asked.id))
        named = [call for call in candidates if call.asked.name == repeated.name]
        same = (call for call in named if call.arguments == wanted)
        completed = (call for call in named if _is_part_of(call.arguments, wanted))
        return next(chain(same, completed, same_id), None)

    def _end(self, call: _Call, ending: Event) -> None:
        step, note = call.step, self._recorder.note
        if step.is_inferred and not step.is_written:
            step.is_written = True
            fields = {"span": step.id, "parent": step.parent, "kind": "step", "time": step.time}
            fields["name"] = clean_name(step.thought)
            note("span.start", fields, attributes={"inferred": True}, input=step.thought)
        note("span.end", {"span": call.span, **ending})
        self._forget(call, "unfinished" if ending["status"] == "unfinished" else "ok")

    def _forget(self, call: _Call, step_status: str) -> None:
        self._waiting.remove(call)
        call.step.calls.remove(call)
        if call.step.is_written and not call.step.calls:
            self._recorder.note("span.end", {"span": call.step.id, "status": step_status})

    def _end_with_run(self) -> None:
        self._recorder.exclusively(self._give_up)

    def _give_up(self, kept: int = 0) -> None:
        while len(self._waiting) > kept:
            error = describe_failure("its result was never sent to the model")
            self._end(self._waiting[0], {"status": "unfinished", "error": error})

    def _hear(self, event: Event) -> None:
        if event["type"] != "span.start" or event.get("attributes", {}).get("inferred"):
            return
        if event["kind"] == "step" and self._waiting:
            self._move_into(event)
        elif event["kind"] == "tool" and (call := _replaced_by(event, self._waiting)):
            self._recorder.note("span.drop", {"span": call.span})
            self._forget(call, "ok")
        elif event["kind"] == "tool":
            self._early.append({**event, "input": None})  # which may be large

    def _move_into(self, real: Event) -> None:
        """A program may open a step of its own for the reply that it has just got."""
        step = self._waiting[-1].step
        if step.is_inferred and not step.is_written and step.parent == real.get("parent"):
            step.id, step.time, step.is_inferred = real["span"], real["time"], False
            for call in step.calls:
                self._recorder.note("span.drop", {"span": call.span})
                self._start(call)


def _replaced_by(real: Event, calls: list[_Call]) -> _Call | None:
    call_id = real.get("attributes", {}).get("callId")
    named = [call for call in calls if call_id and call.asked.id == call_id]
    named = named or [call for call in calls if call.asked.name == real["name"]]
    same = (call for call in named if call.arguments == real.get("input"))
    return next(same, named[-1] if named else None)


def _is_part_of(asked: Any, repeated: Any) -> bool:
    """A program may fill in a call's defaults before it repeats the call to the model."""
    are_objects = isinstance(asked, dict) and isinstance(repeated, dict)
    return are_objects and asked.items() <= repeated.items()


def _answers(result: ToolResult, call: ToolCall) -> bool:
    return (
        result.call_id == call.id
        if result.call_id and call.id
        else result.name in (None, call.name)
    )


def _thought(said: list[Message]) -> str:
    thoughts = (part.text for one in said for part in one.parts if isinstance(part, ThinkingPart))
    return "\n".join(filter(None, (one.content for one in said))) or "\n".join(thoughts)
