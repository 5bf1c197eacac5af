"""Keeping the work of a thread pool in the span and invocation that submitted it."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

from sfa_logging._base.runtime import Patches
from sfa_logging._capture.state import CaptureState
from sfa_logging._program import InvocationContext
from sfa_logging._run.spans import active_span


def patch(module: ModuleType, patches: Patches) -> None:
    pool_class = module.ThreadPoolExecutor

    def submit(original: Any, pool: Any, work: Any, /, *args: Any, **kwargs: Any) -> Any:
        # A subclass may send its work to another interpreter, or carry the context itself.
        if CaptureState.get().capture and type(pool) is pool_class:
            work = _in_this_context(work)
        return original(pool, work, *args, **kwargs)

    patches.wrap(pool_class, "submit", submit)


def _in_this_context(work: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap work so that it sees our context variables as they are now, but not the program's."""
    active_invocation = InvocationContext.get().variable
    invocation = active_invocation.get()
    span = active_span.get()
    if invocation is None and span is None:
        return work

    def carried(*args: Any, **kwargs: Any) -> Any:
        invocation_token = active_invocation.set(invocation)
        span_token = active_span.set(span)
        try:
            return work(*args, **kwargs)
        finally:
            active_invocation.reset(invocation_token)
            active_span.reset(span_token)

    return carried
