"""The callback handler that LangChain calls. It passes everything on, and lets nothing escape."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from langchain_core.callbacks.base import BaseCallbackHandler

from sfa_logging._base.diagnostics import Boundary
from sfa_logging._capture.langchain.tracker import Tracker

_boundary = Boundary("record a LangChain program")


def _passing_on(action: Callable[..., None]) -> Any:
    def callback(self: Callbacks, *arguments: Any, **details: Any) -> None:
        with _boundary, self.tracker.lock:
            action(self.tracker, *arguments, **details)

    return callback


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
    on_chain_error = on_tool_error = on_retriever_error = on_llm_error = _passing_on(Tracker.fail)
