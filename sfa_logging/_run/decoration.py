"""Putting each call of a function, coroutine or generator into a span."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, aclosing
from typing import Any

Function = Callable[..., Any]
# Given a way to get the call's arguments, it returns the span.
SpanMaker = Callable[[Callable[[], object]], AbstractContextManager[Any]]


def decorate(function: Function, make_span: SpanMaker) -> Function:
    def span_for(args: tuple[Any, ...], kwargs: dict[str, Any]) -> AbstractContextManager[Any]:
        return make_span(lambda: _named_arguments(function, args, kwargs))

    def call(*args: Any, **kwargs: Any) -> Any:
        with span_for(args, kwargs) as span:
            result = function(*args, **kwargs)
            span.set_output(result)
            return result

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        with span_for(args, kwargs) as span:
            result = await function(*args, **kwargs)
            span.set_output(result)
            return result

    def generate(*args: Any, **kwargs: Any) -> Any:
        with span_for(args, kwargs):
            return (yield from function(*args, **kwargs))

    async def generate_async(*args: Any, **kwargs: Any) -> Any:
        with span_for(args, kwargs):
            async with aclosing(function(*args, **kwargs)) as items:
                resume, sent = items.asend, None
                while True:  # There is no `yield from` for what the consumer sends or throws in.
                    try:
                        item = await resume(sent)
                    except StopAsyncIteration:
                        return
                    try:
                        resume, sent = items.asend, (yield item)
                    except Exception as error:
                        resume, sent = items.athrow, error

    wrappers: dict[Callable[[Function], bool], Function] = {
        inspect.iscoroutinefunction: call_async,
        inspect.isgeneratorfunction: generate,
        inspect.isasyncgenfunction: generate_async,
    }
    wrapper = next((wrappers[is_kind] for is_kind in wrappers if is_kind(function)), call)
    return functools.wraps(function)(wrapper)


def _named_arguments(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    """Name the arguments, so that one called `password` is masked."""
    try:
        named = inspect.signature(function).bind(*args, **kwargs).arguments
    except (TypeError, ValueError):  # The call itself is about to say what is wrong.
        return {"args": args, **kwargs}
    return {name: value for name, value in named.items() if name not in ("self", "cls")}
