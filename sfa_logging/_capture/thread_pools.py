"""Keeping the work of a thread pool in the span and invocation that submitted it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from sfa_logging._base import settings
from sfa_logging._process import on_import
from sfa_logging._run.invocations import active_invocation
from sfa_logging._run.spans import active_span


class _Switch:
    is_on = False
    is_patched = False


def install() -> None:
    _Switch.is_on = settings.get("capture")
    if _Switch.is_on and not _Switch.is_patched:
        on_import.when_imported("concurrent.futures.thread", _patch)


def uninstall() -> None:
    """Another library may have wrapped ours since, so it stays and does nothing."""
    _Switch.is_on = False


def _patch(module: ModuleType) -> None:
    pool_class = module.ThreadPoolExecutor
    submit = pool_class.submit

    @functools.wraps(submit)
    def submit_in_context(pool: Any, work: Any, /, *args: Any, **kwargs: Any) -> Any:
        # A subclass may send its work to another interpreter, or carry the context itself.
        if _Switch.is_on and type(pool) is pool_class:
            work = _in_this_context(work)
        return submit(pool, work, *args, **kwargs)

    _Switch.is_patched = True
    pool_class.submit = submit_in_context


def _in_this_context(work: Callable[..., Any]) -> Callable[..., Any]:
    """Carry only our own variables: the program's stay as they would be."""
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
