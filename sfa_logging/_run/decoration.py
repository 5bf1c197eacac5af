"""Putting each call of any callable into a span, and leaving it as it was in every other way.

A span also goes above `@classmethod`, `@property` or `@lru_cache`, and lasts until the coroutine,
generator or `@contextmanager` that the call gives is done. What the consumer of such a generator
does is not inside the span.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, Protocol

Function = Callable[..., Any]
_NOT_FORWARDED = {"__new__", "__init__", "__del__", "__class__", "__getattr__", "__init_subclass__"}


class SpanInProgress(Protocol):
    """A started span, which is the open one only inside ``with``. An exception there ends it."""

    is_recorded: bool

    def __enter__(self) -> None: ...
    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> None: ...
    def call(self, function: Function, args: Any, kwargs: Any) -> Any: ...
    def finish(self, result: object) -> None: ...


# It starts the span of one call, and is given a function that returns the call's arguments.
Starter = Callable[[Callable[[], object]], SpanInProgress]


def decorate(target: Any, start: Starter) -> Any:
    """Return a replacement for `target` that calls `start` for each of its calls."""
    if type(target) in (classmethod, staticmethod):
        return type(target)(decorate(target.__func__, start))
    if isinstance(target, property):
        return target.getter(decorate(target.fget, start))
    if isinstance(target, functools.cached_property):
        return type(target)(decorate(target.func, start))
    if inspect.isfunction(target) or inspect.ismethod(target) or inspect.isbuiltin(target):
        return _wrap_function(target, start)
    if isinstance(target, type) and _is_being_defined(target):
        # The class has to stay itself, for `except`, subclasses and pickle.
        if inspect.isfunction(target.__init__):  # type: ignore[misc]
            target.__init__ = _wrap_function(target.__init__, start)  # type: ignore[misc]
        elif inspect.isfunction(target.__new__):
            target.__new__ = staticmethod(_wrap_function(target.__new__, start))  # type: ignore
        return target
    return _make_proxy(target, start)


def _is_being_defined(cls: type) -> bool:
    """Tell whether we decorate a `class` statement, so that its name is not bound to it yet."""
    module = sys.modules.get(cls.__module__)
    return getattr(module, cls.__name__, None) is not cls


def _wrap_function(function: Function, start: Starter) -> Function:
    """Return a wrapper that puts each call of a function into a span.

    It is of the same kind (plain, async or generator), since frameworks choose by that how to call
    a function.
    """

    def begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, SpanInProgress]:
        span = start(lambda: _named_arguments(function, args, kwargs))
        with span:
            return span.call(function, args, kwargs), span

    def call(*args: Any, **kwargs: Any) -> Any:
        result, span = begin(args, kwargs)
        return _follow_result(result, span)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        coroutine, span = begin(args, kwargs)
        return await _await_in_span(coroutine, span)

    def generate(*args: Any, **kwargs: Any) -> Any:
        items, span = begin(args, kwargs)
        return (yield from _generate_in_span(items, span))

    if inspect.iscoroutinefunction(function):
        wrapper: Function = call_async
    elif inspect.isasyncgenfunction(function):
        wrapper = _wrap_async_generator(lambda *args, **kwargs: begin(args, kwargs))
    elif inspect.isgeneratorfunction(function):
        wrapper = generate
    else:
        wrapper = call
    return functools.wraps(function)(wrapper)


def _follow_result(result: Any, span: SpanInProgress) -> Any:
    """Finish the span with a call's result, unless the work is still to be done.

    A plain function, such as another decorator's wrapper, may return a coroutine, a generator or a
    `@contextmanager`. The span then stays open until that is done.
    """
    if not span.is_recorded:
        return result
    if type(result) is CoroutineType:
        return _await_in_span(result, span)
    if type(result) is GeneratorType and not inspect.isawaitable(result):
        return _generate_in_span(result, span)
    if type(result) is AsyncGeneratorType:
        generate = _wrap_async_generator(lambda: (result, span))
        return generate()
    is_manager = isinstance(result, (AbstractContextManager, AbstractAsyncContextManager))
    if is_manager and type(result).__module__ == "contextlib" and hasattr(result, "gen"):
        result.gen = _follow_result(result.gen, span)
    else:
        span.finish(result)
    return result


async def _await_in_span(coroutine: Coroutine[Any, Any, Any], span: SpanInProgress) -> Any:
    with span:
        result = await coroutine
    span.finish(result)
    return result


def _generate_in_span(
    items: Generator[Any, Any, Any], span: SpanInProgress
) -> Generator[Any, Any, Any]:
    """Do what ``yield from items`` does, with the span active only while `items` runs."""
    resume: Function = items.send
    sent = None
    while True:
        with span:
            try:
                item = resume(sent)
            except StopIteration as stop:
                span.finish(stop.value)
                return stop.value
        try:
            sent = yield item
            resume = items.send
        except BaseException as error:
            sent = error
            resume = items.throw


def _wrap_async_generator(
    begin: Callable[..., tuple[AsyncGenerator[Any, Any], SpanInProgress]],
) -> Function:
    """Return an async generator function that passes on the items of the one `begin` gives."""

    async def generate(*args: Any, **kwargs: Any) -> Any:
        items, span = begin(*args, **kwargs)
        step = _first_step(items)
        while True:
            with span:
                try:
                    item = await step
                except StopAsyncIteration:
                    span.finish(None)
                    return
            try:
                sent = yield item
                step = items.asend(sent)
            except BaseException as error:
                step = items.athrow(error)

    return generate


def _first_step(items: AsyncGenerator[Any, Any]) -> Any:
    """Start an async generator without the event loop learning of it.

    At its end the loop closes the wrapper, which closes this one. Closing it twice at once fails.
    """
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda items: None)
    try:
        return items.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)


def _make_proxy(target: Any, start: Starter) -> Any:
    """Return an object that passes everything on to `target`, and puts its calls into spans.

    It is for a target that is no function, such as a cache or a framework's tool object.
    """

    def forwarder(name: str) -> Function:
        def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
            method = getattr(type(target), name)
            return method(target, *args, **kwargs)

        return forward

    def get_attribute(self: Any, name: str) -> Any:
        if name in own_attributes:
            return own_attributes[name]
        return getattr(target, name)

    def bind(self: Any, instance: Any, owner: Any = None) -> Any:
        bound = target.__get__(instance, owner)
        if bound is target:
            return self
        return decorate(bound, start)

    # Python looks up special methods on the class, so `__getattribute__` does not cover them.
    members: dict[str, Any] = {}
    for name, _ in inspect.getmembers(type(target), callable):
        if name.startswith("__") and name not in _NOT_FORWARDED:
            members[name] = forwarder(name)
    members["__getattribute__"] = get_attribute
    if "__get__" in members:
        members["__get__"] = bind
    own_attributes: dict[str, Any] = {"__wrapped__": getattr(target, "__wrapped__", target)}
    if callable(target):
        own_attributes["__call__"] = _wrap_function(_call_method(target), start)
        members["__call__"] = staticmethod(own_attributes["__call__"])
    proxy_class = type(type(target).__name__, (), members)
    return proxy_class()


def _call_method(target: Any) -> Any:
    """Return an object's `__call__` if it is written in Python, which shows whether it is async."""
    if inspect.isfunction(type(target).__call__) and not isinstance(target, type):
        return target.__call__
    return target


def _named_arguments(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    """Name the arguments, so that one called `password` is masked."""
    try:
        named = inspect.signature(function).bind(*args, **kwargs).arguments
    except (TypeError, ValueError):  # The call itself is about to say what is wrong.
        return {"args": args, **kwargs}
    return {name: value for name, value in named.items() if name not in ("self", "cls")}
