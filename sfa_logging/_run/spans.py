"""Spans: the nodes, steps, LLM calls and tool calls of a run.

A manual span is one that the program opens itself. A captured call is an LLM request that we saw
being sent. An `llm` span wraps the calls that are recorded inside it.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable
from contextvars import ContextVar
from types import EllipsisType, FunctionType, TracebackType
from typing import TYPE_CHECKING, Any, TypeVar, cast

from sfa_logging._base.files import with_spare_descriptor
from sfa_logging._base.runtime import ErrorBoundary, ProcessWide, now
from sfa_logging._journal.events import Event
from sfa_logging._llm.bills import Tokens
from sfa_logging._llm.prices import cost_of
from sfa_logging._masking.repeats import clean_plain, clean_sparingly
from sfa_logging._masking.values import clean, clean_name, snapshot
from sfa_logging._program import RunState, current_state
from sfa_logging._recording.events import describe_failure, new_event
from sfa_logging._recording.recorder import NextStep, Recorder
from sfa_logging._run.workers import WorkerRecording

if TYPE_CHECKING:
    from sfa_logging._recording.recording import Recording

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Self = TypeVar("_Self", bound="Span")

active_span: ContextVar[Span | None] = ContextVar("sfa_span", default=None)
# Captured calls never become the active span: a stream stays open while its reader does other
# work, which does not belong below it. They are listed here, to tag the messages logged meanwhile.
_open_requests: ContextVar[tuple[LlmSpan, ...]] = ContextVar("sfa_requests", default=())
_RECORDING = ErrorBoundary("record a span")


class _RequestCounter(ProcessWide):
    """Numbers the LLM requests of all runs in the process, for their ids."""

    def __init__(self) -> None:
        self.numbers = itertools.count()


class Span:
    """A context manager or decorator that records a piece of work and any exception from it.

    Integrations, whose work does not fit a block, call `start` and `finish` instead.
    """

    has_plain_input = False  # It is parsed JSON that nobody will change, so it needs no copy.

    def __init__(
        self,
        state: RunState | Recording | None,
        kind: str,
        name: object,
        input: object = None,
        attributes: dict[str, Any] | None = None,
    ) -> None:
        if type(name) is FunctionType and input is None:
            raise TypeError(f'a span needs a name, as in @run.{kind}("{name.__name__}")')
        self.state = state
        self.kind = kind
        self.name = name
        self.id: str | None = None  # set while, and after, it is recorded
        self.parent: Span | None = None
        self._input = input
        self._attributes = attributes or {}
        self._result: dict[str, Any] = {}  # fields for the end event
        self._is_open = False
        self._previously_active: Span | None = None
        self._is_active_until_finished = False  # by `activate`, and not by a `with` block
        self._inner_error: int | None = None  # the id of the exception that ended a span inside

    def set_output(self, value: object) -> None:
        """Say what the work produced. The value is copied at once.

        ::

            with run.tool("search", {"query": query}) as span:
                span.set_output(search(query))
        """
        if self._is_open:
            self._result["output"] = snapshot(value)

    def start(self, parent: Span | EllipsisType | None = ...) -> None:
        """Record the start, below `parent` (None for the top) or else the span that is open."""
        state = self._state_to_record_in()
        self.state = state
        recorder = state.recorder
        if not recorder:
            return
        with _RECORDING:
            if isinstance(parent, EllipsisType):
                parent = open_span(state)
            self.parent = parent
            self._before_start(recorder)
            self.id = recorder.new_span_id()
            self._is_open = True
            recorder.add(self._start_event())
        self._input = None

    def _state_to_record_in(self) -> RunState | Recording:
        """Return the run whose journal gets this span.

        In a worker process this may begin a journal, with the first LLM call or replayable tool.
        """
        if self.state:
            return self.state
        is_call = self.kind == "llm" or bool(self._attributes.get("replay"))
        return WorkerRecording.get().state_for(current_state(), may_begin=is_call)

    def _start_event(self) -> Event:
        event = new_event("span.start")
        event.update(span=self.id, parent=None, kind=self.kind, name=clean_name(self.name))
        if self.parent:
            event["parent"] = self.parent.id
        attributes = self._start_attributes()
        if attributes:
            event["attributes"] = clean(attributes)
        if self._input is None:
            return event
        if self.has_plain_input:
            event["input"] = clean_plain(self._input)
        else:
            event["input"] = clean_sparingly(self._input)
        return event

    def _before_start(self, recorder: Recorder) -> None:
        """Do what must be done before the start is recorded. The parent is known by now."""

    def _start_attributes(self) -> dict[str, Any]:
        """Return the attributes that are set, with a collection of tools as their names."""
        attributes = _without_nulls(self._attributes)
        if isinstance(attributes.get("tools"), (list, tuple, set, dict)):
            attributes["tools"] = [_tool_name(tool) for tool in attributes["tools"]]
        return attributes

    def finish(
        self, error: BaseException | str | None = None, *, status: str | None = None, **more: object
    ) -> None:
        """Record the end, with any further fields of the event. A second call does nothing."""
        if not self._is_open:
            return
        self._is_open = False
        recorder = self.state and self.state.recorder
        if not recorder:
            return
        with _RECORDING:
            recorder.add(self._end_event(error, status or _status_after(error), more))
        self._result = {}

    def _end_event(
        self, error: BaseException | str | None, status: str, more: dict[str, object]
    ) -> Event:
        event = new_event("span.end")
        event.update(span=self.id, status=status)
        if error is not None and status != "ok":
            # One exception passes through many spans, and only the innermost keeps its traceback.
            is_innermost = id(error) != self._inner_error
            event["error"] = describe_failure(error, with_traceback=is_innermost)
            if self.parent:
                self.parent._inner_error = id(error)
        for key, value in self._result.items():
            event[key] = clean_plain(value)
        for key, value in more.items():
            if key == "output":  # A later request repeats it, so its masking is cached.
                event[key] = clean_sparingly(value)
            else:
                event[key] = clean(value)
        return event

    def activate(self) -> None:
        """Make a started span the active one here, until it is finished in whichever context."""
        previous = active_span.get()
        while previous and previous._is_stale:
            previous = previous._previously_active
        self._previously_active = previous
        self._is_active_until_finished = True
        active_span.set(self)

    @property
    def _is_stale(self) -> bool:
        """Whether it was activated and has since been finished, which resets no context."""
        return self._is_active_until_finished and not self._is_open

    def __enter__(self: _Self) -> _Self:
        self.start()
        if self._is_open:
            self._previously_active = active_span.get()
            active_span.set(self)
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self.id is None:
            return
        # A generator can be closed much later, from code whose own active span must stay.
        if self._encloses_calling_code():
            active_span.set(self._previously_active)
        self.finish(error)

    def _encloses_calling_code(self) -> bool:
        """Tell whether this span is the active one here, or was active before the one that is."""
        span = active_span.get()
        while span and span is not self:
            span = span._previously_active
        return span is self

    async def __aenter__(self: _Self) -> _Self:
        return self.__enter__()

    async def __aexit__(self, *details: Any) -> None:
        self.__exit__(*details)

    @with_spare_descriptor
    def __call__(self, function: _Function) -> _Function:
        """Record each call of a function, with its arguments and what it returns.

        ::

            @run.tool("read")
            def read(path):
                return Path(path).read_text()
        """
        from sfa_logging._run.decoration import decorate  # It loads `inspect`, which is slow.

        return cast(_Function, decorate(function, self._start_for_call))

    def _start_for_call(self, get_arguments: Callable[[], object]) -> DecoratedCall:
        """Start a copy of this span for one call of the function that it decorates."""
        span_input = self._input
        state = self._state_to_record_in()
        if span_input is None and state.recorder:
            with _RECORDING:
                span_input = get_arguments()
        span = type(self)(self.state, self.kind, self.name, span_input, self._attributes)
        if span_input is None:
            return span._as_call(get_arguments)
        return span._as_call(lambda: span_input)

    def _as_call(self, get_arguments: Callable[[], object]) -> DecoratedCall:
        """Start this span as that of a decorated call. Only a tool's span needs the arguments."""
        return DecoratedCall(self)


class DecoratedCall:
    """The span of one call of a decorated function, which is active only inside ``with``.

    A generator enters the block once for each item. Between two items, the span that is active in
    the generator is put aside, so that its consumer does not find itself inside that span.
    """

    def __init__(self, span: Span) -> None:
        span.start()
        span._previously_active = active_span.get()
        self.is_recorded = span.id is not None
        self._span = span
        self._put_aside: Span | None = span

    def __enter__(self) -> None:
        self._swap_active_span()

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._swap_active_span()
        if error is not None:
            self._span.finish(error)

    def _swap_active_span(self) -> None:
        if self.is_recorded:
            active = active_span.get()
            active_span.set(self._put_aside)
            self._put_aside = active

    def call(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return function(*args, **kwargs)

    def finish(self, result: object) -> None:
        self._span.set_output(result)
        self._span.finish()


class LlmSpan(Span):
    """One call to a model. Messages logged while it is open carry its `request_id`."""

    request_id: str | None = None
    _cached = (0, 0)  # of the input tokens: read from a cache, and written to it
    _wraps_calls = False  # Another LLM call was recorded inside it.
    _wraps_replayed = False  # One of those was answered by a replay.

    def set_output(
        self,
        value: object,
        *,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cost: float | None = None,
    ) -> None:
        """Give the reply and, where known, the tokens and the cost in US dollars.

        With both counts of tokens and no cost, the call is priced by the model's name::

            with run.llm("gpt-4o", prompt) as call:
                call.set_output(reply, input_tokens=120, output_tokens=30)
        """
        super().set_output(value)
        if self._is_open:
            with ErrorBoundary("read the tokens or cost given to set_output"):
                self._result.update(_usage_fields(input_tokens, output_tokens, cost))

    def finish(
        self, error: BaseException | str | None = None, *, status: str | None = None, **more: object
    ) -> None:
        """Record the end, and price the call if it has tokens and no cost."""
        result = self._result
        if self._wraps_replayed:  # The program's figure counts replayed calls, which were free.
            result.pop("costUsd", None)
        # The calls inside know their cached tokens, so their price is the better one.
        if "inputTokens" in result and "costUsd" not in result and not self._wraps_calls:
            more.setdefault("time", now())  # The time that pricing takes is no part of the call.
            tokens = Tokens(result["inputTokens"], result.get("outputTokens"), *self._cached)
            cost = cost_of([clean_name(self.name)], tokens)
            if cost is not None:
                result["costUsd"] = float(cost)
        super().finish(error, status=status, **more)

    def tag_messages(self) -> None:
        """Put this request's id on what the calling code logs, until the span is finished."""
        requests = _open_requests.get()
        if requests and requests[-1] is self:
            return
        others = [span for span in requests if span._is_open and span is not self]
        _open_requests.set((*others, self))

    def _before_start(self, recorder: Recorder) -> None:
        # A manual span and the first call that is captured inside it are one call.
        is_first_in_wrapper = isinstance(self.parent, LlmSpan) and not self.parent._wraps_calls
        if not is_first_in_wrapper:
            recorder.run_hooks_before(NextStep.LLM_CALL)
        self._mark_wrappers()
        # The process id keeps apart the counters of a session's processes.
        count = next(_RequestCounter.get().numbers)
        number = f"{os.getpid()}{count % 10_000:04d}"
        self.request_id = f"req-{int(now() * 1000)}-{number}"

    def _mark_wrappers(self) -> None:
        """Tell each LLM span around this one that it has a call inside."""
        outer = self.parent
        while outer:
            if isinstance(outer, LlmSpan):
                outer._wraps_calls = True
                if self._attributes.get("replayed"):
                    outer._wraps_replayed = True
            outer = outer.parent

    def _start_attributes(self) -> dict[str, Any]:
        return {**super()._start_attributes(), "requestId": self.request_id}


def open_span(state: RunState | Recording) -> Span | None:
    """Return the innermost span of this run that the calling code is in."""
    span = active_span.get()
    while span and (span.state is not state or span._is_stale):
        span = span._previously_active
    return span


def request_context(state: RunState) -> dict[str, Any]:
    """Return what identifies the LLM request that the calling code is in, if any."""
    call = _current_request(state)
    if call is None:
        return {}
    context = {
        "requestId": call.request_id,
        "modelId": clean_name(call.name),
        "operation": call._attributes.get("api"),
    }
    return _without_nulls(context)


def _current_request(state: RunState) -> LlmSpan | None:
    """Of the manual span around the calling code and its latest captured call, return the newer."""
    manual = _enclosing_llm_span(state)
    captured = [call for call in _open_requests.get() if call._is_open and call.state is state]
    if not captured:
        return manual
    if manual is None:
        return captured[-1]
    return max(captured[-1], manual, key=lambda call: int(call.id or 0))


def _enclosing_llm_span(state: RunState) -> LlmSpan | None:
    span = open_span(state)
    while span:
        if isinstance(span, LlmSpan) and span._is_open and span.state is state:
            return span
        span = span.parent
    return None


def _status_after(error: BaseException | str | None) -> str:
    """Return the status of a span that ended with this error, or with none."""
    if error is None:
        return "ok"
    if isinstance(error, SystemExit) and error.code in (None, 0):
        return "ok"
    if isinstance(error, (Exception, SystemExit, str)):
        return "error"
    return "cancelled"


def _usage_fields(input_tokens: Any, output_tokens: Any, cost: Any) -> dict[str, float]:
    """Return the figures that are known, as fields of an end event. Raises if one is no number."""
    fields: dict[str, float] = {}
    if input_tokens is not None:
        fields["inputTokens"] = int(input_tokens)
    if output_tokens is not None:
        fields["outputTokens"] = int(output_tokens)
    if cost is not None:
        fields["costUsd"] = float(cost)
    return fields


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}


def _tool_name(tool: Any) -> Any:
    """Return the name of a tool that is given as a schema, an object, a function or a name."""
    if isinstance(tool, dict):
        return tool.get("function", tool).get("name")
    return getattr(tool, "name", None) or getattr(tool, "__name__", tool)
