"""Tool calls with no instrumentation: a reply asks for a tool, and a later request has the result.

A span starts as soon as the reply ends, so that it is there if the tool kills the process. If the
program then records the call itself, the inferred span is dropped.

A real span is one that the program or its framework records. A step is the span around the tool
calls of one reply.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from sfa_logging._base.runtime import now
from sfa_logging._base.text import as_text
from sfa_logging._journal.events import Event
from sfa_logging._llm.exit_codes import describe_exit, exit_code_in
from sfa_logging._llm.json_values import parsed_arguments
from sfa_logging._llm.messages import latest_messages
from sfa_logging._llm.parts import Message, Part, ThinkingPart, ToolCall, ToolResult, without_blobs
from sfa_logging._llm.provider_tools import ProviderToolRun, readable
from sfa_logging._masking.values import clean, clean_name
from sfa_logging._recording.events import describe_failure
from sfa_logging._recording.recorder import Recorder
from sfa_logging._run.spans import Span

_MOST_WAITING = 1000  # Programs that use a tool only to shape a reply never answer it.
_MOST_EARLY = 100


@dataclass(eq=False)
class _ReplyStep:
    """The calls of one reply. Its own span is written once it is known to have any."""

    id: str
    parent: str | None
    thought: str
    time: float
    is_inferred: bool  # or else the program's own
    is_written: bool = False
    calls: list[_WaitingCall] = field(default_factory=list)  # that are still waiting


@dataclass(eq=False)
class _WaitingCall:
    """A tool call that a reply asked for, and whose result has not been sent yet."""

    asked: ToolCall
    arguments: Any
    step: _ReplyStep
    asked_by: str | None  # the span of the LLM call
    span: str = ""


@dataclass
class _ToolRound:
    """A part of a request: what the model said, and all that came before it spoke again."""

    said: list[Message] = field(default_factory=list)
    answers: list[Part] = field(default_factory=list)


class InferredTools:
    """The calls of one run that await their results."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._waiting: list[_WaitingCall] = []
        # Real spans that replaced none, as when a tool runs while its reply is still streaming.
        self._early_spans: deque[Event] = deque(maxlen=_MOST_EARLY)
        # The calls that have their results. Later requests repeat them, perhaps under an id
        # that a waiting call has too.
        self._answered: set[int] = set()

    def take_request(self, body: Any) -> None:
        """End the span of each call whose result a request carries."""
        self._recorder.exclusively(partial(self._take_results, body, now()))

    def awaited(self, name: str, call_id: object) -> tuple[str, Any, str] | None:
        """Return the id and arguments of a call that is about to run, and the words before it."""
        waiting = list(self._waiting)
        calls = _with_id(waiting, call_id) or _with_name(waiting, name)
        if not calls:
            return None
        return calls[0].asked.id, calls[0].arguments, calls[0].step.thought

    def take_reply(
        self, said: list[Message], call: Span, times: tuple[float, float], *, is_cut: bool
    ) -> None:
        """Start a span for each tool that a reply asks for, given the call's start and end.

        If the reply `is_cut`, a call is left out unless its arguments are a JSON object with
        members.
        """
        asked = []
        for message in said:
            for tool_call in message.tool_calls:
                arguments = parsed_arguments(tool_call.arguments)
                are_whole = isinstance(arguments, dict) and bool(arguments)
                if are_whole or not is_cut:
                    asked.append((tool_call, arguments))
        if asked:
            thought = _words_before_calls(said)
            self._recorder.exclusively(partial(self._start_calls, asked, thought, call, *times))

    def take_provider_tools(
        self, runs: list[ProviderToolRun], call: Span, start: float, end: float
    ) -> None:
        """Record the tools that the provider ran. Each is given the whole call's time."""
        around = _around_call(call.parent)
        parent = around.id if around else None
        for run in runs:
            span = self._recorder.new_span_id()
            fields = _start_fields(span, parent, "tool", start, run.name)
            attributes: dict[str, Any] = {
                "inferred": True,
                "askedBy": call.id,
                "ranByProvider": True,
            }
            if run.call_id:
                attributes["callId"] = run.call_id
            self._recorder.note("span.start", fields, attributes=attributes, input=run.arguments)
            output = readable(run.result)
            if isinstance(output, str):
                output = without_blobs(output)
            self._recorder.note("span.end", {"span": span, **_ending(output, run.is_error, end)})

    def _start_calls(
        self,
        asked: list[tuple[ToolCall, Any]],
        thought: str,
        llm_call: Span,
        start: float,
        time: float,
    ) -> None:
        """Start the spans of a reply's tools, except those that the program has started itself."""
        recorder = self._recorder
        recorder.before_end.add(self._end_with_run)
        around = _around_call(llm_call.parent)
        parent = around.id if around else None
        if around and parent and around.kind == "step":
            step = _ReplyStep(id=parent, parent=None, thought="", time=time, is_inferred=False)
        else:
            step = _ReplyStep(recorder.new_span_id(), parent, thought, time, is_inferred=True)
        step.calls = [_WaitingCall(one, arguments, step, llm_call.id) for one, arguments in asked]
        begun_during_call = [real for real in self._early_spans if real["time"] >= start]
        for real in begun_during_call:
            call = _replaced_by(real, step.calls)
            if call:
                step.calls.remove(call)
                self._early_spans.remove(real)
        for call in step.calls:
            self._start_span(call)
        self._waiting += step.calls
        self._give_up(kept=_MOST_WAITING)

    def _start_span(self, call: _WaitingCall) -> None:
        call.span = self._recorder.new_span_id()
        fields = _start_fields(call.span, call.step.id, "tool", call.step.time, call.asked.name)
        attributes: dict[str, Any] = {"inferred": True, "askedBy": call.asked_by}
        if call.asked.id:
            attributes["callId"] = call.asked.id
        self._recorder.note("span.start", fields, attributes=attributes, input=call.arguments)

    def _take_results(self, body: Any, time: float) -> None:
        """End the calls that a request answers, and listen for real spans from now on."""
        if self._on_event not in self._recorder.listeners:
            self._recorder.listeners.append(self._on_event)
        if not self._waiting:
            return
        for call, result in self._new_results(latest_messages(body)):
            self._answered.add(hash(call.asked))
            self._end_span(call, _ending(result.text, result.is_error, time))

    def _new_results(self, backwards: Iterable[Message]) -> list[tuple[_WaitingCall, ToolResult]]:
        """Return the waiting calls that a request answers, each with its result.

        The latest results are matched first, since earlier rounds may have used the same ids.
        """
        matched: list[tuple[_WaitingCall, ToolResult]] = []
        unmatched = list(self._waiting)
        for tool_round in _latest_rounds(backwards):
            found = []
            for result, repeated in self._results_in(tool_round):
                call = self._find_waiting(unmatched, result.call_id, repeated)
                if call and not _is_of_another_conversation(call, matched):
                    unmatched.remove(call)
                    found.append((call, result))
            matched[:0] = found
            # Calls that have ids may alternate with their results, so read the round before too.
            if not unmatched or not any(call.asked.id for call, _ in found):
                break
        return matched

    def _results_in(self, tool_round: _ToolRound) -> Iterable[tuple[ToolResult, ToolCall | None]]:
        """Return a round's results, each with the request's copy of its call if there is one."""
        results = [part for part in tool_round.answers if isinstance(part, ToolResult)]
        calls: list[ToolCall] = []
        for message in tool_round.said:
            calls += message.tool_calls
        if tool_round.said and not calls and not results:
            # Some frameworks retell calls as text, with their ids. All that follows is the result.
            words = set(re.findall(r"[\w-]+", tool_round.said[-1].content))
            retold = [call.asked.id for call in self._waiting if call.asked.id in words]
            results = [ToolResult(call_id, tuple(tool_round.answers)) for call_id in retold]
        return _pair_up(results, calls)

    def _find_waiting(
        self, waiting: list[_WaitingCall], call_id: str | None, repeated: ToolCall | None
    ) -> _WaitingCall | None:
        """Return the call that a result answers, given the request's copy of that call.

        Some servers give no ids, and some the same ones in every reply.
        """
        same_id = _with_id(waiting, call_id)
        if repeated is None:
            return next(iter(same_id), None)
        candidates = same_id or [call for call in waiting if not (call_id and call.asked.id)]
        named = _with_name(candidates, repeated.name)
        arguments = parsed_arguments(repeated.arguments)
        same = [call for call in named if call.arguments == arguments]
        if not same and hash(repeated) in self._answered:
            return None
        completed = [call for call in named if _is_part_of(call.arguments, arguments)]
        return next(iter(same or completed or same_id), None)

    def _end_span(self, call: _WaitingCall, ending: Event) -> None:
        """End a tool's span, having written the start of its step if that is still due."""
        step = call.step
        note = self._recorder.note
        if step.is_inferred and not step.is_written:
            step.is_written = True
            fields = _start_fields(step.id, step.parent, "step", step.time, step.thought)
            note("span.start", fields, attributes={"inferred": True}, input=step.thought)
        note("span.end", {"span": call.span, **ending})
        if ending["status"] == "unfinished":
            self._forget(call, step_status="unfinished")
        else:
            self._forget(call, step_status="ok")

    def _forget(self, call: _WaitingCall, step_status: str) -> None:
        """Stop waiting for a call, and end its inferred step if it was the last one there."""
        self._waiting.remove(call)
        call.step.calls.remove(call)
        if call.step.is_written and not call.step.calls:
            self._recorder.note("span.end", {"span": call.step.id, "status": step_status})

    def _end_with_run(self) -> None:
        self._recorder.exclusively(self._give_up)

    def _give_up(self, kept: int = 0) -> None:
        """End the oldest calls as unfinished, until no more than `kept` are waiting."""
        while len(self._waiting) > kept:
            error = describe_failure("its result was never sent to the model")
            self._end_span(self._waiting[0], {"status": "unfinished", "error": error})

    def _on_event(self, event: Event) -> None:
        """Let the program's own steps and tool spans take the place of inferred ones."""
        if event["type"] != "span.start" or event.get("attributes", {}).get("inferred"):
            return
        if event["kind"] == "step" and self._waiting:
            self._move_into(event)
        elif event["kind"] == "tool":
            call = _replaced_by(event, self._waiting)
            if call:
                self._recorder.note("span.drop", {"span": call.span})
                self._forget(call, step_status="ok")
            else:
                self._early_spans.append({**event, "input": None})  # which may be large

    def _move_into(self, real: Event) -> None:
        """Move the latest reply's inferred tools into a step that the program has just opened.

        A program may open a step of its own for the reply that it has just got.
        """
        step = self._waiting[-1].step
        if step.is_inferred and not step.is_written and step.parent == real.get("parent"):
            step.id = real["span"]
            step.time = real["time"]
            step.is_inferred = False
            for call in step.calls:
                self._recorder.note("span.drop", {"span": call.span})
                self._start_span(call)


def _around_call(span: Span | None) -> Span | None:
    """Return the span in which a call was made, passing over those that only wrap it."""
    while span and span.kind == "llm":
        span = span.parent
    return span


def _start_fields(span: str, parent: str | None, kind: str, time: float, name: str) -> Event:
    """Return the fields of a span's start."""
    return {"span": span, "parent": parent, "kind": kind, "time": time, "name": clean_name(name)}


def _ending(output: Any, is_error: bool, time: float) -> Event:
    """Return the fields of a tool's end. It has failed if it says so, or by its exit code."""
    ending: Event = {"status": "ok", "time": time, "output": clean(output)}
    exit_code = exit_code_in(output)
    if is_error:
        ending["status"] = "error"
        ending["error"] = describe_failure(as_text(output or "the tool failed"))
    elif exit_code:
        ending["status"] = "error"
        ending["error"] = describe_failure(describe_exit(exit_code, ending["output"]))
    return ending


def _latest_rounds(backwards: Iterable[Message]) -> Iterator[_ToolRound]:
    """Yield a conversation's rounds from the last backwards, reading no more than is asked for."""
    current = _ToolRound()
    for number, message in enumerate(backwards):
        if message.role != "assistant":
            if current.said:
                yield current
                current = _ToolRound()
            current.answers[:0] = message.parts
        elif number > 0:  # The last message may be the start of a reply.
            current.said.insert(0, message)
    yield current


def _replaced_by(real: Event, calls: list[_WaitingCall]) -> _WaitingCall | None:
    """Return the call that a real tool span is for: by its id, or its name and arguments."""
    call_id = real.get("attributes", {}).get("callId")
    candidates = _with_id(calls, call_id) or _with_name(calls, real["name"])
    if not candidates:
        return None
    for call in candidates:
        if call.arguments == real.get("input"):
            return call
    return candidates[-1]


def _is_of_another_conversation(
    call: _WaitingCall, later: list[tuple[_WaitingCall, ToolResult]]
) -> bool:
    """Tell whether a later result has taken the same id from another reply.

    One conversation cannot be waiting for the same id from two replies.
    """
    return any(
        other.asked.id == call.asked.id and other.step is not call.step for other, _ in later
    )


def _with_id(calls: list[_WaitingCall], call_id: object) -> list[_WaitingCall]:
    return [call for call in calls if call_id and call.asked.id == call_id]


def _with_name(calls: list[_WaitingCall], name: str) -> list[_WaitingCall]:
    return [call for call in calls if call.asked.name == name]


def _is_part_of(asked: Any, repeated: Any) -> bool:
    """Tell whether the repeated arguments have all that the model asked for.

    A program may fill in a call's defaults before it repeats the call to the model.
    """
    are_objects = isinstance(asked, dict) and isinstance(repeated, dict)
    return are_objects and asked.items() <= repeated.items()


def _pair_up(
    results: list[ToolResult], calls: list[ToolCall]
) -> Iterator[tuple[ToolResult, ToolCall | None]]:
    """Yield each result with the first call that it answers and that no earlier result did."""
    unanswered = list(calls)
    for result in results:
        call = next((call for call in unanswered if _answers(result, call)), None)
        if call:
            unanswered.remove(call)
        yield result, call


def _answers(result: ToolResult, call: ToolCall) -> bool:
    if result.call_id and call.id:
        return result.call_id == call.id
    return result.name in (None, call.name)


def _words_before_calls(said: list[Message]) -> str:
    """Return a reply's text or, if it has none, its reasoning."""
    texts = [message.content for message in said if message.content]
    if not texts:
        for message in said:
            texts += [part.text for part in message.parts if isinstance(part, ThinkingPart)]
    return "\n".join(texts)
