"""Spans: the nodes, steps, LLM calls and tool calls of a run."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable
from contextvars import ContextVar
from types import EllipsisType, FunctionType, TracebackType
from typing import TYPE_CHECKING, Any, TypeVar, cast

from sfa_logging._base.clock import now
from sfa_logging._base.diagnostics import ErrorBoundary
from sfa_logging._llm.prices import Tokens, cost_of
from sfa_logging._masking.repeats import clean_plain, clean_sparingly
from sfa_logging._masking.values import clean, clean_name, snapshot
from sfa_logging._run.decoration import decorate
from sfa_logging._run.events import describe_failure, new_event
from sfa_logging._run.program import RunState, current_state
from sfa_logging._run.recorder import NextStep, Recorder

if TYPE_CHECKING:
    from sfa_logging._run.recording import Recording

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Self = TypeVar("_Self", bound="Span")

active_span: ContextVar[Span | None] = ContextVar("sfa_span", default=None)
# A stream stays open while its reader does other work, which does not belong below its span.
_open_requests: ContextVar[tuple[LlmSpan, ...]] = ContextVar("sfa_requests", default=())
_RECORDING = ErrorBoundary("record a span")
_request_numbers = itertools.count()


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
        self._attributes = attributes
        self._result: dict[str, Any] = {}
        self._is_open = False
        self._outer: Span | None = None
        self._lapses = False
        self._inner_error: int | None = None  # the id of the exception that ended a span inside

    def set_output(self, value: object) -> None:
        """Say what the work produced. The value is copied at once."""
        if self._is_open:
            self._result["output"] = snapshot(value)

    def start(self, parent: Span | EllipsisType | None = ...) -> None:
        """Record the start, below `parent` (None for the top) or else the span that is open."""
        state = self.state = self.state or current_state()
        if not state.recorder:
            return
        with _RECORDING:
            self.parent = open_span(state) if parent is ... else parent
            self._before_start(state.recorder)
            self.id, self._is_open = state.recorder.new_span_id(), True
            event = {
                **new_event("span.start"),
                "span": self.id,
                "parent": self.parent.id if self.parent else None,
                "kind": self.kind,
                "name": clean_name(self.name),
            }
            if attributes := self._start_attributes():
                event["attributes"] = clean(attributes)
            if self._input is not None:
                treat = clean_plain if self.has_plain_input else clean_sparingly
                event["input"] = treat(self._input)
            state.recorder.add(event)
        self._input = None

    def _before_start(self, recorder: Recorder) -> None:
        """Do what must be done before the start is recorded. The parent is known by now."""

    def _start_attributes(self) -> dict[str, Any] | None:
        if not self._attributes:
            return None
        attributes = _without_nulls(self._attributes)
        if isinstance(attributes.get("tools"), (list, tuple, set, dict)):
            attributes["tools"] = [_tool_name(tool) for tool in attributes["tools"]]
        return attributes or None

    def finish(
        self, error: BaseException | str | None = None, *, status: str | None = None, **more: object
    ) -> None:
        """Record the end, with any further fields of the event. A second call does nothing."""
        was_open, self._is_open = self._is_open, False
        if not (was_open and self.state and (recorder := self.state.recorder)):
            return
        with _RECORDING:
            status = status or ("ok" if error is None else _status_after(error))
            event = {**new_event("span.end"), "span": self.id, "status": status}
            if error is not None and status != "ok":
                # One exception passes through many spans, and the innermost has its traceback.
                is_new = id(error) != self._inner_error
                event["error"] = describe_failure(error, with_traceback=is_new)
                if self.parent:
                    self.parent._inner_error = id(error)
            for key, value in self._result.items():
                event[key] = clean_plain(value)
            for key, value in more.items():
                event[key] = clean_sparingly(value) if key == "output" else clean(value)
            recorder.add(event)
        self._result = {}

    def activate(self) -> None:
        """Make a started span the open one here, until it is finished in whichever context."""
        outer = active_span.get()
        while outer and outer._has_lapsed:
            outer = outer._outer
        self._outer, self._lapses = outer, True
        active_span.set(self)

    @property
    def _has_lapsed(self) -> bool:
        return self._lapses and not self._is_open

    def __enter__(self: _Self) -> _Self:
        self.start()
        if self._is_open:
            self._outer = active_span.get()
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
        # A generator can be closed much later, from code that has its own span open.
        span = active_span.get()
        while span and span is not self:
            span = span._outer
        if span:
            active_span.set(self._outer)
        self.finish(error)

    async def __aenter__(self: _Self) -> _Self:
        return self.__enter__()

    async def __aexit__(self, *details: Any) -> None:
        self.__exit__(*details)

    def __call__(self, function: _Function) -> _Function:
        """Record each call of a function, with its arguments and what it returns."""
        invocation = self.state

        def start(arguments: Callable[[], object]) -> DecoratedCall:
            given = self._input
            if given is None and (invocation or current_state()).recorder:
                with _RECORDING:
                    given = arguments()
            span = type(self)(invocation, self.kind, self.name, given, self._attributes)
            return span._work(arguments if given is None else lambda: given)

        return cast(_Function, decorate(function, start))

    def _work(self, arguments: Callable[[], object]) -> DecoratedCall:
        return DecoratedCall(self)


class DecoratedCall:
    """A decorated call. A generator keeps its open span to itself between its turns."""

    def __init__(self, span: Span) -> None:
        span.start()
        span._outer = active_span.get()
        self.is_recorded = span.id is not None
        self._span = span
        self._other: Span | None = span

    def __enter__(self) -> None:
        if self.is_recorded:
            other, self._other = self._other, active_span.get()
            active_span.set(other)

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.__enter__()  # which swaps them back
        if error is not None:
            self._span.finish(error)

    def call(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return function(*args, **kwargs)

    def finish(self, result: object) -> None:
        self._span.set_output(result)
        self._span.finish()


class LlmSpan(Span):
    """One call to a model. Messages logged while it is open carry its `request_id`."""

    request_id: str | None = None
    _cached = (0, 0)  # of the input tokens: read from a cache, and written to it
    _wraps_calls = _wraps_replayed = False

    def set_output(
        self,
        value: object,
        *,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cost: float | None = None,
    ) -> None:
        """Give the reply and, where known, the tokens and the cost in US dollars.

        With both counts of tokens and no cost, the call is priced by the model's name.
        """
        super().set_output(value)
        if self._is_open:
            with ErrorBoundary("read the tokens or cost given to set_output"):
                self._result.update(_figures(input_tokens, output_tokens, cost))

    def finish(
        self, error: BaseException | str | None = None, *, status: str | None = None, **more: object
    ) -> None:
        given = self._result
        if self._wraps_replayed:  # The program cannot know which of them cost nothing.
            given.pop("costUsd", None)
        # The calls inside know their cached tokens, so their price is the better one.
        if "inputTokens" in given and "costUsd" not in given and not self._wraps_calls:
            more.setdefault("time", now())  # Pricing is no part of the call.
            tokens = Tokens(given["inputTokens"], given.get("outputTokens"), *self._cached)
            given.update(_figures(None, None, cost_of([clean_name(self.name)], tokens)))
        super().finish(error, status=status, **more)

    def tag_messages(self) -> None:
        """Put this request's id on what the calling code logs, until the span is finished."""
        requests = _open_requests.get()
        if not requests or requests[-1] is not self:
            others = (span for span in requests if span._is_open and span is not self)
            _open_requests.set((*others, self))

    def _before_start(self, recorder: Recorder) -> None:
        # A manual span and the first call that is captured inside it are one call.
        is_first_in_wrapper = isinstance(self.parent, LlmSpan) and not self.parent._wraps_calls
        if not is_first_in_wrapper:
            recorder.run_hooks_before(NextStep.LLM_CALL)

    def _start_attributes(self) -> dict[str, Any]:
        outer = self.parent
        while outer:
            if isinstance(outer, LlmSpan):
                outer._wraps_calls = True
                outer._wraps_replayed |= bool((self._attributes or {}).get("replayed"))
            outer = outer.parent
        # The process id keeps apart the counters of a session's processes.
        number = f"{os.getpid()}{next(_request_numbers) % 10_000:04d}"
        self.request_id = f"req-{int(now() * 1000)}-{number}"
        return {**(super()._start_attributes() or {}), "requestId": self.request_id}


def open_span(state: RunState | Recording) -> Span | None:
    """Return the innermost span of this run that the calling code is in."""
    span = active_span.get()
    while span and (span.state is not state or span._has_lapsed):
        span = span._outer
    return span


def request_context(state: RunState) -> dict[str, Any]:
    """Return what identifies the LLM request that the calling code is in, if any."""
    span = open_span(state)
    while span and not (isinstance(span, LlmSpan) and span._is_open):
        span = span.parent
    candidates = [
        call
        for call in (*_open_requests.get(), span)
        if isinstance(call, LlmSpan) and call._is_open and call.state is state
    ]
    if not candidates:
        return {}
    # A captured call inside a manual span is the request; so is a manual span inside a stream.
    is_manual = candidates[-1] is span
    call = max(candidates[-2:], key=lambda call: int(call.id or 0)) if is_manual else candidates[-1]
    ids = {"requestId": call.request_id, "modelId": clean_name(call.name)}
    return _without_nulls({**ids, "operation": (call._attributes or {}).get("api")})


def _status_after(error: BaseException | str) -> str:
    if isinstance(error, SystemExit) and error.code in (None, 0):
        return "ok"
    return "error" if isinstance(error, (Exception, SystemExit, str)) else "cancelled"


def _figures(input_tokens: Any, output_tokens: Any, cost: Any) -> dict[str, Any]:
    return _without_nulls(
        {
            "inputTokens": None if input_tokens is None else int(input_tokens),
            "outputTokens": None if output_tokens is None else int(output_tokens),
            "costUsd": None if cost is None else float(cost),
        }
    )


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}


def _tool_name(tool: Any) -> Any:
    if isinstance(tool, dict):
        return tool.get("function", tool).get("name")
    return getattr(tool, "name", None) or getattr(tool, "__name__", tool)
