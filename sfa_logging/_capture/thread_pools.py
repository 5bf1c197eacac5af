"""Keeping the work of a thread pool in the span and invocation that submitted it."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

from sfa_logging._base.process_wide import Patches
from sfa_logging._capture.interception import CaptureState
from sfa_logging._run.program import InvocationContext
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
    """Carry only our own variables: the program's stay as they would be."""
    active_invocation = InvocationContext.get().variable
    invocation, span = active_invocation.get(), active_span.get()
    if not (invocation or span):
        return work

    def carried(*args: Any, **kwargs: Any) -> Any:
        outer = active_invocation.set(invocation), active_span.set(span)
        try:
            return work(*args, **kwargs)
        finally:
            active_invocation.reset(outer[0])
            active_span.reset(outer[1])

    return carried
