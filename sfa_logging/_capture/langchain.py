"""Recording the nodes, edges, tool calls and model calls of LangGraph and LangChain programs.

An edge's outcome is what its routing function returned, or `goto`, `send` or `resumed`. The nodes
of a plain chain are its outermost links, and a retriever counts as a tool. A node that the cache
answers has its edges but no span, and a `@task` function gets no node.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from sfa_logging._base.diagnostics import ErrorBoundary
from sfa_logging._base.process_wide import Patches, ProcessWide
from sfa_logging._capture.graph_routes import START, Edge, Routes, starting_graph
from sfa_logging._capture.interception import CaptureState
from sfa_logging._run.program import RunState, current_state
from sfa_logging._run.spans import LlmSpan, Span, open_span


def patch(context: ModuleType, patches: Patches) -> None:
    from langchain_core.callbacks.base import BaseCallbackHandler  # The program has imported it.

    class Callbacks(BaseCallbackHandler):
        # In the caller's own task, so that the spans which are opened here hold for its code.
        run_inline = True

        def __init__(self) -> None:
            self.tracker = Tracker.get()

        # A program may copy or pickle its config, in which LangChain has put this handler.
        def __deepcopy__(self, memo: object) -> Callbacks:
            return self

        def __reduce__(self) -> tuple[Any, ...]:
            return BaseCallbackHandler, ()

        on_chain_start = _passing_on(Tracker.start_chain)
        on_chain_end = _passing_on(Tracker.end_chain)
        on_tool_start = _passing_on(Tracker.start_tool)
        on_tool_end = _passing_on(Tracker.end_tool)
        on_retriever_start = _passing_on(Tracker.start_tool)
        on_retriever_end = _passing_on(Tracker.end_tool)
        on_chat_model_start = _passing_on(Tracker.start_model)
        on_llm_start = _passing_on(Tracker.start_model)
        on_llm_end = _passing_on(Tracker.end_model)
        on_chain_error = on_tool_error = on_retriever_error = on_llm_error = _passing_on(
            Tracker.fail
        )

    context.register_configure_hook(_Hook(Callbacks()), True)


def _passing_on(action: Callable[..., None]) -> Any:
    def callback(handler: Any, *arguments: Any, **details: Any) -> None:
        with ErrorBoundary("record a LangChain program"), handler.tracker.lock:
            action(handler.tracker, *arguments, **details)

    return callback


class _Hook:
    """Stands where LangChain expects a context variable, so as to hold in every thread.

    LangChain cannot forget a hook, so after a reset this one stays and offers no handler.
    """

    def __init__(self, handler: object) -> None:
        self._handler, self._switches = handler, CaptureState.get()

    def get(self) -> object:
        is_on = self._switches is CaptureState.get() and self._switches.capture
        return self._handler if is_on else None


class _ModelSpan(LlmSpan):
    """A streaming model's span stays open while its reader starts other, unrelated work."""


@dataclass(eq=False)
class _Work:
    """One of LangChain's runs. Most are plumbing, and get no span."""

    state: RunState
    parent: _Work | None
    span: Span | None = None
    routes: Routes | None = None  # if its children are nodes
    is_graph: bool = False
    is_paused: bool = False
    node: tuple[str, int] | None = None  # its name and step
    is_whole_node: bool = False
    decisions: list[Any] = field(default_factory=list)
    step: Span | None = None  # around the tool calls that the model asked for at one time
    thought: str = ""
    batched_at: int | None = None

    @property
    def root(self) -> _Work:
        return self.parent.root if self.parent else self

    @property
    def enclosing_span(self) -> Span | None:
        return self.span or (self.parent.enclosing_span if self.parent else None)

    @property
    def enclosing_node(self) -> _Work:
        return self if self.node or not self.parent else self.parent.enclosing_node


class Tracker(ProcessWide):
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._running: dict[object, _Work] = {}
        self._late_calls = 0

    def after_fork(self) -> None:
        self.lock = threading.RLock()

    def _begin(self, details: dict[str, Any]) -> _Work | None:
        parent = self._running.get(details.get("parent_run_id"))
        state = parent.state if parent else current_state()
        if not state.recorder:
            return None
        work = self._running[details["run_id"]] = _Work(state, parent)
        return work

    def _begin_call(self, serialized: Any, details: dict[str, Any]) -> _Work | None:
        """A model or tool that is a link of a chain gets a node around it."""
        work = self._begin(details)
        if work and _enter_node(node := _Work(work.state, work.parent), serialized, details):
            work.parent, work.is_whole_node = node, True
        return work

    def start_chain(self, serialized: Any, inputs: Any, **details: Any) -> None:
        if not (work := self._begin(details)):
            return
        _enter_node(work, serialized, details)
        if (graph := starting_graph()) is not None:
            is_resumed = inputs is None or getattr(inputs, "resume", None) is not None
            work.routes, work.is_graph = Routes(graph, is_resumed=is_resumed), True

    def end_chain(self, outputs: Any, **details: Any) -> None:
        if work := self._running.pop(details["run_id"], None):
            _end_chain(work, outputs)

    def start_tool(self, serialized: Any, text: Any, **details: Any) -> None:
        if not (work := self._begin_call(serialized, details)):
            return
        place = _place(work)
        if not _is_in_step(place):
            owner = work.enclosing_node
            if owner.step is None:
                thought = work.root.thought
                owner.step = Span(work.state, "step", thought, thought)
                owner.step.start(place)
            place = owner.step
        arguments = text if details.get("inputs") is None else details["inputs"]
        work.span = Span(work.state, "tool", _name(serialized, details), arguments)
        work.span.start(place)
        work.span.activate()

    def end_tool(self, output: Any, **details: Any) -> None:
        if (work := self._running.pop(details["run_id"], None)) and work.span:
            is_message = getattr(output, "type", None) == "tool"
            work.span.set_output(output.content if is_message else output)
            has_failed = is_message and output.status == "error"
            work.span.finish(str(output.content) if has_failed else None)
            _end_call(work, output)

    def start_model(self, serialized: Any, prompts: list[Any], **details: Any) -> None:
        if not (work := self._begin_call(serialized, details)):
            return
        if not _is_in_step(_place(work)):
            _end_step(work.enclosing_node)
        given = {**(details.get("invocation_params") or {}), **(details.get("metadata") or {})}
        model = given.get("ls_model_name") or given.get("model") or _name(serialized, details)
        prompt = prompts[0]
        said = prompt if isinstance(prompt, str) else list(map(_plain_message, prompt))
        request = {"model": model, "messages": said}
        work.span = _ModelSpan(work.state, "llm", model, request, {"framework": "langchain"})
        if (details.get("batch_size") or 1) > 1:
            # A batch starts all at once, so a captured call could not tell which span is its own.
            work.batched_at = self._captured_calls(work)
        else:
            _open(work.span, work)

    def end_model(self, response: Any, **details: Any) -> None:
        work = self._running.pop(details["run_id"], None)
        if not (work and isinstance(span := work.span, LlmSpan)):
            return
        self._catch_up(work)
        generation = _first_generation(response)
        work.root.thought = str(getattr(generation, "text", ""))
        span.set_output(_plain_reply(generation), **_tokens(generation))
        read, written = span._cached = _cached_tokens(generation)
        cached = {"cacheReadTokens": read, "cacheWriteTokens": written} if read or written else {}
        span.finish(attributes={"finishReason": _finish_reason(generation), **cached})
        _end_call(work, work.root.thought)

    def fail(self, error: BaseException, **details: Any) -> None:
        if work := self._running.pop(details["run_id"], None):
            self._catch_up(work)
            _fail(work, error)

    def _captured_calls(self, work: _Work) -> int:
        recorder = work.state.recorder
        return recorder.run.usage.calls - self._late_calls if recorder else 0

    def _catch_up(self, work: _Work) -> None:
        """Start the span of a call in a batch at its end, unless the batch was captured."""
        if work.span and work.batched_at == self._captured_calls(work):
            work.span.start(_place(work))
            self._late_calls += 1


def _enter_node(work: _Work, serialized: Any, details: dict[str, Any]) -> bool:
    """Open a node if this work is one, and tell whether it is."""
    name, parent = _name(serialized, details), work.parent
    step = _step_number(details.get("tags") or (), parent)
    if parent is None or step is None:
        return False
    parent.routes = parent.routes or Routes()
    work.node = name, step
    if name != START:
        is_sent = "__pregel_push" in (details.get("metadata") or {}).get("langgraph_triggers", ())
        _note_edges(work, parent.routes.enter(name, step, is_sent=is_sent))
        work.span = Span(work.state, "node", name)
        _open(work.span, work)
    return True


def _end_chain(work: _Work, outputs: Any) -> None:
    _end_step(work)
    if work.span:
        work.span.set_output(outputs)
        work.span.finish()
    if (parent := work.parent) and parent.node:
        parent.decisions.append(outputs)
    if parent and parent.routes and work.node:
        parent.routes.leave(*work.node, work.decisions, outputs)
    if work.routes and not work.is_paused:
        _note_edges(work, work.routes.last_edges())


def _end_call(work: _Work, output: Any) -> None:
    _end_step(work)
    if work.is_whole_node and work.parent:
        _end_chain(work.parent, output)


def _fail(work: _Work, error: BaseException) -> None:
    kinds = {kind.__name__ for kind in type(error).__mro__}
    if work.parent and "GraphInterrupt" in kinds:
        work.parent.is_paused = True
    if work.node:
        _end_step(work)
    # LangGraph raises to pause for a person, and to hand over to the graph above.
    if work.span and "GraphBubbleUp" in kinds:
        work.span.finish(attributes={"interrupted": "GraphInterrupt" in kinds})
    elif work.span:
        work.span.finish(error)
    _end_step(work)
    if work.is_whole_node and work.parent:
        _fail(work.parent, error)


def _name(serialized: Any, details: dict[str, Any]) -> str:
    return str(details.get("name") or (serialized or {}).get("name") or "unnamed")


def _step_number(tags: Iterable[str], parent: _Work | None) -> int | None:
    """Return the step of a graph's node, or of a link in an outermost chain; else None."""
    is_link = parent is not None and parent.parent is None and not parent.is_graph
    for tag in tags:
        if tag.startswith("graph:step:") or (is_link and tag.startswith("seq:step:")):
            return int(tag.rpartition(":")[2])
        if is_link and tag.startswith("map:key:"):
            return 1
    return None


def _place(work: _Work) -> Span | None:
    """Return the span to nest under: LangChain's parent, or one the program opened inside it."""
    known = work.parent.enclosing_span if work.parent else None
    here = open_span(work.state)
    while isinstance(here, _ModelSpan) and here is not known:
        here = here.parent
    span = here
    while span and span is not known:
        span = span.parent
    return here if span is known else known


def _open(span: Span, work: _Work) -> None:
    span.start(_place(work))
    span.activate()


def _is_in_step(span: Span | None) -> bool:
    while span and span.kind not in ("step", "node"):
        span = span.parent
    return span is not None and span.kind == "step"


def _end_step(work: _Work) -> None:
    """A step lasts until its node ends, or asks the model again."""
    step, work.step = work.step, None
    if step:
        step.finish()


def _note_edges(work: _Work, edges: Iterable[Edge]) -> None:
    if recorder := work.state.recorder:
        for edge in edges:
            recorder.note_edge(*edge)


def _plain_message(message: Any) -> dict[str, Any]:
    kind = str(message.type).lower().removesuffix("messagechunk")
    plain = {
        "role": getattr(message, "role", None) or kind,
        "content": message.content,
        "tool_calls": getattr(message, "tool_calls", None) or None,
        "tool_call_id": getattr(message, "tool_call_id", None),
    }
    return {key: value for key, value in plain.items() if value is not None}


def _first_generation(response: Any) -> Any:
    return next((each for group in getattr(response, "generations", ()) for each in group), None)


def _plain_reply(generation: Any) -> dict[str, Any]:
    if message := getattr(generation, "message", None):
        return _plain_message(message)
    return {"role": "assistant", "content": getattr(generation, "text", "")}


def _tokens(generation: Any) -> dict[str, Any]:
    usage = getattr(getattr(generation, "message", None), "usage_metadata", None) or {}
    if usage.get("total_cost") == 0:  # LangChain's mark on an answer from its cache
        return {"input_tokens": 0, "output_tokens": 0, "cost": 0}
    return {key: usage.get(key) for key in ("input_tokens", "output_tokens")}


def _cached_tokens(generation: Any) -> tuple[int, int]:
    usage = getattr(getattr(generation, "message", None), "usage_metadata", None) or {}
    details = usage.get("input_token_details") or {}
    return details.get("cache_read") or 0, details.get("cache_creation") or 0


def _finish_reason(generation: Any) -> Any:
    details = {
        **(getattr(generation, "generation_info", None) or {}),
        **getattr(getattr(generation, "message", None), "response_metadata", {}),
    }
    return details.get("finish_reason") or details.get("stop_reason")
