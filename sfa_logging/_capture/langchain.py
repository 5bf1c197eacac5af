"""Recording the nodes, edges, tool calls and model calls of LangGraph and LangChain programs.

An edge's outcome is what its routing function returned, or `goto`, `send` or `resumed`. The nodes
of a plain chain are its outermost links, and a retriever counts as a tool. A node that the cache
answers has its edges but no span, and a `@task` function gets no node.

Here a run is LangChain's: one call of a chain, a model or a tool. A graph's step is a number, its
superstep, whereas a step span groups the tool calls of one reply.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from sfa_logging._base.runtime import ErrorBoundary, Patches, ProcessWide
from sfa_logging._capture.graph_routes import START, GraphEdge, GraphRoutes, starting_graph
from sfa_logging._capture.langchain_messages import LangChainReply, plain_prompt
from sfa_logging._capture.state import CaptureState
from sfa_logging._program import RunState, current_state
from sfa_logging._run.spans import LlmSpan, Span, open_span


def patch(context: ModuleType, patches: Patches) -> None:
    """Have LangChain give our callback handler to every run."""
    from langchain_core.callbacks.base import BaseCallbackHandler  # The program has imported it.

    class Callbacks(BaseCallbackHandler):
        """Passes each of LangChain's callbacks on to the tracker."""

        # In the caller's own task, so that the spans which are opened here hold for its code.
        run_inline = True

        def __init__(self) -> None:
            self.tracker = LangChainTracker.get()

        # A program may copy or pickle its config, in which LangChain has put this handler.
        def __deepcopy__(self, memo: object) -> Callbacks:
            return self

        def __reduce__(self) -> tuple[Any, ...]:
            return BaseCallbackHandler, ()

        on_chain_start = _callback(LangChainTracker.start_chain)
        on_chain_end = _callback(LangChainTracker.end_chain)
        on_tool_start = _callback(LangChainTracker.start_tool)
        on_tool_end = _callback(LangChainTracker.end_tool)
        on_retriever_start = _callback(LangChainTracker.start_tool)
        on_retriever_end = _callback(LangChainTracker.end_tool)
        on_chat_model_start = _callback(LangChainTracker.start_model)
        on_llm_start = _callback(LangChainTracker.start_model)
        on_llm_end = _callback(LangChainTracker.end_model)
        on_chain_error = _callback(LangChainTracker.fail)
        on_tool_error = _callback(LangChainTracker.fail)
        on_retriever_error = _callback(LangChainTracker.fail)
        on_llm_error = _callback(LangChainTracker.fail)

    context.register_configure_hook(_HandlerHook(Callbacks()), True)


def _callback(action: Callable[..., None]) -> Any:
    """Turn a method of the tracker into a callback that holds its lock and never raises."""

    def callback(handler: Any, *arguments: Any, **details: Any) -> None:
        with ErrorBoundary("record a LangChain program"), handler.tracker.lock:
            action(handler.tracker, *arguments, **details)

    return callback


class _HandlerHook:
    """Stands where LangChain expects a context variable, so as to hold in every thread.

    LangChain cannot forget a hook, so after a reset this one stays and offers no handler.
    """

    def __init__(self, handler: object) -> None:
        self._handler = handler
        self._state = CaptureState.get()

    def get(self) -> object:
        if self._state is CaptureState.get() and self._state.capture:
            return self._handler
        return None


class _LangChainLlmSpan(LlmSpan):
    """A streaming model's span stays open while its reader starts other, unrelated work."""


@dataclass(eq=False)
class _LangChainRun:
    """One of LangChain's runs. Most are plumbing, and get no span."""

    state: RunState
    parent: _LangChainRun | None
    span: Span | None = None
    routes: GraphRoutes | None = None  # if its children are nodes
    is_graph: bool = False
    is_paused: bool = False  # by an interrupt, so that it has not reached its end
    node: tuple[str, int] | None = None  # its name and step
    has_own_node: bool = False  # Its parent is a node that we made up, which ends with it.
    decisions: list[Any] = field(default_factory=list)  # what a node's children returned
    step: Span | None = None  # around the tool calls that the model asked for at one time
    thought: str = ""  # of the root: the text of the latest reply
    calls_before_batch: int | None = None  # set for a model's call that is one of a batch

    @property
    def root(self) -> _LangChainRun:
        if self.parent is None:
            return self
        return self.parent.root

    @property
    def enclosing_span(self) -> Span | None:
        if self.span or self.parent is None:
            return self.span
        return self.parent.enclosing_span

    @property
    def enclosing_node(self) -> _LangChainRun:
        if self.node or self.parent is None:
            return self
        return self.parent.enclosing_node


class LangChainTracker(ProcessWide):
    """Turns the starts and ends of LangChain's runs into spans and edges."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._running: dict[object, _LangChainRun] = {}
        self._late_calls = 0  # the spans that `_start_if_uncaptured` has started

    def after_fork(self) -> None:
        self.lock = threading.RLock()

    def _begin(self, details: dict[str, Any]) -> _LangChainRun | None:
        """Start to follow a run, unless nothing is being recorded."""
        parent = self._running.get(details.get("parent_run_id"))
        state = parent.state if parent else current_state()
        if not state.recorder:
            return None
        run = _LangChainRun(state, parent)
        self._running[details["run_id"]] = run
        return run

    def _begin_call(self, serialized: Any, details: dict[str, Any]) -> _LangChainRun | None:
        """Start to follow the run of a model or a tool.

        A model or tool that is a link of a chain gets a node around it.
        """
        run = self._begin(details)
        if run is None:
            return None
        wrapper = _LangChainRun(run.state, run.parent)
        _enter_if_node(wrapper, serialized, details)
        if wrapper.node:
            run.parent = wrapper
            run.has_own_node = True
        return run

    def start_chain(self, serialized: Any, inputs: Any, **details: Any) -> None:
        run = self._begin(details)
        if run is None:
            return
        _enter_if_node(run, serialized, details)
        graph = starting_graph()
        if graph is not None:
            is_resumed = inputs is None or getattr(inputs, "resume", None) is not None
            run.routes = GraphRoutes(graph, is_resumed=is_resumed)
            run.is_graph = True

    def end_chain(self, outputs: Any, **details: Any) -> None:
        run = self._running.pop(details["run_id"], None)
        if run:
            _end_chain(run, outputs)

    def start_tool(self, serialized: Any, text: Any, **details: Any) -> None:
        run = self._begin_call(serialized, details)
        if run is None:
            return
        parent_span = _parent_span(run)
        if not _is_in_step(parent_span):
            owner = run.enclosing_node
            if owner.step is None:
                thought = run.root.thought
                owner.step = Span(run.state, "step", thought, thought)
                owner.step.start(parent_span)
            parent_span = owner.step
        arguments = details.get("inputs")
        if arguments is None:
            arguments = text
        run.span = Span(run.state, "tool", _name(serialized, details), arguments)
        run.span.start(parent_span)
        run.span.activate()

    def end_tool(self, output: Any, **details: Any) -> None:
        run = self._running.pop(details["run_id"], None)
        if run is None or run.span is None:
            return
        result = output
        error = None
        if getattr(output, "type", None) == "tool":  # a `ToolMessage`
            result = output.content
            if output.status == "error":
                error = str(result)
        run.span.set_output(result)
        run.span.finish(error)
        _end_call(run, output)

    def start_model(self, serialized: Any, prompts: list[Any], **details: Any) -> None:
        run = self._begin_call(serialized, details)
        if run is None:
            return
        if not _is_in_step(_parent_span(run)):
            _end_step(run.enclosing_node)
        given = {**(details.get("invocation_params") or {}), **(details.get("metadata") or {})}
        model = given.get("ls_model_name") or given.get("model") or _name(serialized, details)
        request = {"model": model, "messages": plain_prompt(prompts[0])}
        run.span = _LangChainLlmSpan(run.state, "llm", model, request, {"framework": "langchain"})
        if (details.get("batch_size") or 1) > 1:
            # A batch starts all at once, so a captured call could not tell which span is its own.
            run.calls_before_batch = self._captured_calls(run)
        else:
            _start_span(run.span, run)

    def end_model(self, response: Any, **details: Any) -> None:
        run = self._running.pop(details["run_id"], None)
        if run is None or not isinstance(run.span, LlmSpan):
            return
        self._start_if_uncaptured(run)
        reply = LangChainReply(response)
        run.root.thought = str(reply.text)
        run.span.set_output(reply.plain_message(), **reply.figures())
        attributes = {"finishReason": reply.finish_reason()}
        read, written = reply.cached_tokens()
        run.span._cached = (read, written)
        if read or written:
            attributes.update(cacheReadTokens=read, cacheWriteTokens=written)
        run.span.finish(attributes=attributes)
        _end_call(run, run.root.thought)

    def fail(self, error: BaseException, **details: Any) -> None:
        run = self._running.pop(details["run_id"], None)
        if run:
            self._start_if_uncaptured(run)
            _fail(run, error)

    def _captured_calls(self, run: _LangChainRun) -> int:
        """Return how many LLM calls are recorded so far, less those started late for a batch."""
        recorder = run.state.recorder
        if recorder is None:
            return 0
        return recorder.run.usage.calls - self._late_calls

    def _start_if_uncaptured(self, run: _LangChainRun) -> None:
        """Start the span of a call in a batch at its end, unless the batch was captured."""
        if run.span and run.calls_before_batch == self._captured_calls(run):
            run.span.start(_parent_span(run))
            self._late_calls += 1


def _enter_if_node(run: _LangChainRun, serialized: Any, details: dict[str, Any]) -> None:
    """If the run is a node, set its `node`, record the edges to it, and start its span."""
    parent = run.parent
    if parent is None:
        return
    step = _step_number(details.get("tags") or (), parent)
    if step is None:
        return
    name = _name(serialized, details)
    parent.routes = parent.routes or GraphRoutes()
    run.node = name, step
    if name != START:
        metadata = details.get("metadata") or {}
        is_sent = "__pregel_push" in metadata.get("langgraph_triggers", ())
        _note_edges(run, parent.routes.enter(name, step, is_sent=is_sent))
        run.span = Span(run.state, "node", name)
        _start_span(run.span, run)


def _end_chain(run: _LangChainRun, outputs: Any) -> None:
    """End a run's span, tell its graph where it leads, and record a graph's last edges."""
    _end_step(run)
    if run.span:
        run.span.set_output(outputs)
        run.span.finish()
    parent = run.parent
    if parent and parent.node:
        parent.decisions.append(outputs)
    if parent and parent.routes and run.node:
        parent.routes.leave(*run.node, run.decisions, outputs)
    if run.routes and not run.is_paused:
        _note_edges(run, run.routes.last_edges())


def _end_call(run: _LangChainRun, output: Any) -> None:
    """End what we have put around or inside a model's or a tool's run."""
    _end_step(run)
    if run.has_own_node and run.parent:
        _end_chain(run.parent, output)


def _fail(run: _LangChainRun, error: BaseException) -> None:
    """End a run's spans with an error, or as interrupted if LangGraph only paused or left it."""
    kinds = {kind.__name__ for kind in type(error).__mro__}
    if run.parent and "GraphInterrupt" in kinds:
        run.parent.is_paused = True
    if run.node:  # A node's step lies inside its span, and a lone tool's step around it.
        _end_step(run)
    # LangGraph raises to pause for a person, and to hand over to the graph above.
    if run.span and "GraphBubbleUp" in kinds:
        run.span.finish(attributes={"interrupted": "GraphInterrupt" in kinds})
    elif run.span:
        run.span.finish(error)
    _end_step(run)
    if run.has_own_node and run.parent:
        _fail(run.parent, error)


def _name(serialized: Any, details: dict[str, Any]) -> str:
    return str(details.get("name") or (serialized or {}).get("name") or "unnamed")


def _step_number(tags: Iterable[str], parent: _LangChainRun) -> int | None:
    """Return the step of a graph's node, or of a link in an outermost chain; else None."""
    is_link = parent.parent is None and not parent.is_graph
    for tag in tags:
        if tag.startswith("graph:step:") or (is_link and tag.startswith("seq:step:")):
            return int(tag.rpartition(":")[2])
        if is_link and tag.startswith("map:key:"):
            return 1
    return None


def _parent_span(run: _LangChainRun) -> Span | None:
    """Return the span to nest under: LangChain's parent, or one the program opened inside it."""
    known = None
    if run.parent:
        known = run.parent.enclosing_span
    here = open_span(run.state)
    while isinstance(here, _LangChainLlmSpan) and here is not known:
        here = here.parent
    ancestor = here
    while ancestor and ancestor is not known:
        ancestor = ancestor.parent
    if ancestor is known:
        return here
    return known


def _start_span(span: Span, run: _LangChainRun) -> None:
    span.start(_parent_span(run))
    span.activate()


def _is_in_step(span: Span | None) -> bool:
    """Tell whether a span is a step or lies in one, with no node between them."""
    while span and span.kind not in ("step", "node"):
        span = span.parent
    return span is not None and span.kind == "step"


def _end_step(run: _LangChainRun) -> None:
    """End a node's open step, if it has one.

    A step lasts until its node ends, or asks the model again.
    """
    if run.step:
        run.step.finish()
        run.step = None


def _note_edges(run: _LangChainRun, edges: Iterable[GraphEdge]) -> None:
    recorder = run.state.recorder
    if recorder:
        for edge in edges:
            recorder.note_edge(*edge)
