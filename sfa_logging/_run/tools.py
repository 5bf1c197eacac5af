"""The span of a tool, which in a replay can return its recorded result without running."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, Protocol

from sfa_logging._base import settings
from sfa_logging._base.runtime import ErrorBoundary, ProcessWide, warn
from sfa_logging._journal.events import Event
from sfa_logging._masking.text import MASK
from sfa_logging._masking.values import clean_name, snapshot
from sfa_logging._run.outcomes import ToolOutcome, describe_exception, describe_result
from sfa_logging._run.spans import DecoratedCall, Span

_FINGERPRINTING = ErrorBoundary("note which secrets a tool was given")
_RECORDING_OUTCOME = ErrorBoundary("record the outcome of a tool")


class RecordedToolSource(Protocol):
    """What a tool needs from a replay. `_replay.tools.ToolAnswerer` is the one implementation."""

    def take_tool(
        self, name: str, arguments: Callable[[], Any], is_marked: bool
    ) -> ToolOutcome | None:
        """Return what this call of a tool did in the recorded run, or None if it is to run."""


class ToolReplay(ProcessWide):
    """The replay that this process's tools ask before they run, if there is one."""

    def __init__(self) -> None:
        self.source: RecordedToolSource | None = None


class ToolSpan(Span):
    """One call of a tool. As a decorator it also records what a replay needs to repeat it."""

    def __enter__(self) -> ToolSpan:
        if self.is_marked:
            warn(f"the tool {self.name} cannot be replayed, since only a function can be left out")
        # A `with` block cannot be skipped, so one that a replay wants to answer must not run.
        if self._recorded_outcome(lambda: self._input):
            raise RuntimeError(f"SFA_REPLAY: not run, because the tool {self.name} is no function")
        return super().__enter__()

    @property
    def is_marked(self) -> bool:
        """Whether the tool was given ``replay=True``."""
        return bool(self._attributes.get("replay"))

    def _start_event(self) -> Event:
        """Add a fingerprint of the masked arguments, by which a replay can tell calls apart."""
        event = super()._start_event()
        with _FINGERPRINTING:
            if MASK in str(event.get("input")):
                from sfa_logging._run.fingerprints import fingerprint_of  # Few runs need it.

                fingerprint = fingerprint_of(self._input, event["input"], settings.own_log())
                if fingerprint:
                    event.setdefault("attributes", {})["fingerprint"] = fingerprint
        return event

    def _recorded_outcome(self, get_arguments: Callable[[], object]) -> ToolOutcome | None:
        """In a replay, return what to give instead of running the tool; None if it is to run."""
        source = ToolReplay.get().source
        if source is None:
            return None
        name = clean_name(self.name)
        return source.take_tool(name, get_arguments, self.is_marked)

    def _as_call(self, get_arguments: Callable[[], object]) -> DecoratedCall:
        return _DecoratedToolCall(self, get_arguments)


class _DecoratedToolCall(DecoratedCall):
    """Takes the tool's outcome from a replay if it has one, and records the outcome."""

    def __init__(self, span: ToolSpan, get_arguments: Callable[[], object]) -> None:
        super().__init__(span)
        self._recorded_outcome = partial(span._recorded_outcome, get_arguments)
        self._call_facts: dict[str, Any] = {}  # what the kind of function adds to the outcome

    def call(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        outcome = self._recorded_outcome()
        if outcome:
            result = outcome.give()
        else:
            result = function(*args, **kwargs)
        if isinstance(result, CoroutineType):
            self._call_facts = {"awaited": True}
        elif _is_generator(result):
            self._call_facts = {"flaw": "it is a generator"}
        return result

    def finish(self, result: object) -> None:
        self._record_outcome(describe_result, result)
        super().finish(result)

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is not None:
            self._record_outcome(describe_exception, error)
        super().__exit__(kind, error, trace)

    def _record_outcome(self, describe: Callable[[Any], dict[str, Any]], value: object) -> None:
        if self.is_recorded:
            with _RECORDING_OUTCOME:
                self._span._result["outcome"] = snapshot(describe(value) | self._call_facts)


def _is_generator(result: object) -> bool:
    """Tell whether a result is a generator of either kind, or a `@contextmanager` around one."""
    if isinstance(result, (GeneratorType, AsyncGeneratorType)):
        return True
    return type(result).__module__ == "contextlib"
