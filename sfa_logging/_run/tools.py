"""The span of a tool, which a replay can have give its recorded result instead of running."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from sfa_logging._base.diagnostics import ErrorBoundary, warn
from sfa_logging._masking.values import clean_name, snapshot
from sfa_logging._run.outcomes import ToolOutcome, note_on_error, note_on_result
from sfa_logging._run.program import Program
from sfa_logging._run.spans import DecoratedCall, Span

_NOTING = ErrorBoundary("record the outcome of a tool")


class ToolSpan(Span):
    def __enter__(self) -> ToolSpan:
        if self.is_marked:
            warn(f"the tool {self.name} cannot be replayed, since only a function can be left out")
        if self._recorded_outcome(lambda: self._input):
            raise RuntimeError(f"SFA_REPLAY: not run, because the tool {self.name} is no function")
        return super().__enter__()

    @property
    def is_marked(self) -> bool:
        return bool(self._attributes and self._attributes.get("replay"))

    def _recorded_outcome(self, arguments: Callable[[], object]) -> ToolOutcome | None:
        take = Program.get().recorded_tool
        return take and take(clean_name(self.name), lambda: snapshot(arguments()), self.is_marked)

    def _work(self, arguments: Callable[[], object]) -> DecoratedCall:
        return _ToolWork(self, arguments)


class _ToolWork(DecoratedCall):
    def __init__(self, span: ToolSpan, arguments: Callable[[], object]) -> None:
        super().__init__(span)
        self._recorded_outcome = partial(span._recorded_outcome, arguments)
        self._note: dict[str, Any] = {}

    def call(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        outcome = self._recorded_outcome()
        result = outcome.give() if outcome else super().call(function, args, kwargs)
        if inspect.iscoroutine(result):
            self._note = {"awaited": True}
        elif inspect.isgenerator(result) or inspect.isasyncgen(result) or _is_manager(result):
            self._note = {"flaw": "it is a generator"}
        return result

    def finish(self, result: object) -> None:
        self._keep(lambda: note_on_result(result))
        super().finish(result)

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is not None:
            self._keep(lambda: note_on_error(error))
        super().__exit__(kind, error, trace)

    def _keep(self, note: Callable[[], dict[str, Any]]) -> None:
        if self.is_recorded:
            with _NOTING:
                self._span._result["outcome"] = snapshot(note() | self._note)


def _is_manager(result: object) -> bool:
    return type(result).__module__ == "contextlib"
