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
_NOT_PASSED_ON = {"__new__", "__init__", "__del__", "__class__", "__getattr__", "__init_subclass__"}


class SpanInProgress(Protocol):
    """A started span, which is the open one only inside ``with``. An exception there ends it."""

    is_recorded: bool

    def __enter__(self) -> None: ...
    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> None: ...
    def call(self, function: Function, args: Any, kwargs: Any) -> Any: ...
    def finish(self, result: object) -> None: ...


# Given a way to get the call's arguments, it starts the span.
Starter = Callable[[Callable[[], object]], SpanInProgress]


def decorate(target: Any, start: Starter) -> Any:
    if type(target) in (classmethod, staticmethod):
        return type(target)(decorate(target.__func__, start))
    if isinstance(target, property):
        return target.getter(decorate(target.fget, start))
    if isinstance(target, functools.cached_property):
        return type(target)(decorate(target.func, start))
    if inspect.isfunction(target) or inspect.ismethod(target) or inspect.isbuiltin(target):
        return _wrapped(target, start)
    if isinstance(target, type) and _is_being_defined(target):
        # The class has to stay itself, for `except`, subclasses and pickle.
        if inspect.isfunction(target.__init__):  # type: ignore[misc]
            target.__init__ = _wrapped(target.__init__, start)  # type: ignore[misc]
        elif inspect.isfunction(target.__new__):
            target.__new__ = staticmethod(_wrapped(target.__new__, start))  # type: ignore
        return target
    return _stand_in(target, start)


def _is_being_defined(cls: type) -> bool:
    return getattr(sys.modules.get(cls.__module__), cls.__name__, None) is not cls


def _wrapped(function: Function, start: Starter) -> Function:
    """Return a function of the same kind, since frameworks choose by it how to call one."""

    def begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, SpanInProgress]:
        work = start(lambda: _named_arguments(function, args, kwargs))
        with work:
            return work.call(function, args, kwargs), work

    def call(*args: Any, **kwargs: Any) -> Any:
        return _followed(*begin(args, kwargs))

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await _await(*begin(args, kwargs))

    def generate(*args: Any, **kwargs: Any) -> Any:
        return (yield from _generate(*begin(args, kwargs)))

    if inspect.iscoroutinefunction(function):
        wrapper: Function = call_async
    elif inspect.isasyncgenfunction(function):
        wrapper = _async_generator(lambda *args, **kwargs: begin(args, kwargs))
    else:
        wrapper = generate if inspect.isgeneratorfunction(function) else call
    return functools.wraps(function)(wrapper)


def _followed(result: Any, work: SpanInProgress) -> Any:
    """Keep the span open if the call has only prepared its work, as another decorator's does."""
    if not work.is_recorded:
        return result
    if type(result) is CoroutineType:
        return _await(result, work)
    if type(result) is GeneratorType and not inspect.isawaitable(result):
        return _generate(result, work)
    if type(result) is AsyncGeneratorType:
        return _async_generator(lambda: (result, work))()
    is_manager = isinstance(result, (AbstractContextManager, AbstractAsyncContextManager))
    if is_manager and type(result).__module__ == "contextlib" and hasattr(result, "gen"):
        result.gen = _followed(result.gen, work)
    else:
        work.finish(result)
    return result


async def _await(coroutine: Coroutine[Any, Any, Any], work: SpanInProgress) -> Any:
    with work:
        result = await coroutine
    work.finish(result)
    return result


def _generate(items: Generator[Any, Any, Any], work: SpanInProgress) -> Generator[Any, Any, Any]:
    resume: Function = items.send
    sent = None
    while True:
        with work:
            try:
                item = resume(sent)
            except StopIteration as stop:
                work.finish(stop.value)
                return stop.value
        try:
            resume, sent = items.send, (yield item)
        except BaseException as error:
            resume, sent = items.throw, error


def _async_generator(
    begin: Callable[..., tuple[AsyncGenerator[Any, Any], SpanInProgress]],
) -> Function:
    async def generate(*args: Any, **kwargs: Any) -> Any:
        items, work = begin(*args, **kwargs)
        step = _first_step(items)
        while True:
            with work:
                try:
                    item = await step
                except StopAsyncIteration:
                    work.finish(None)
                    return
            try:
                step = items.asend((yield item))
            except BaseException as error:
                step = items.athrow(error)

    return generate


def _first_step(items: AsyncGenerator[Any, Any]) -> Any:
    """The event loop closes the wrapper. It must not close this one too, at the same time."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, lambda items: None)
    try:
        return items.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)


def _stand_in(target: Any, start: Starter) -> Any:
    """Return an object that passes everything on to another, such as a cache or a tool."""

    def passed_on(name: str) -> Function:
        return lambda self, *args, **kwargs: getattr(type(target), name)(target, *args, **kwargs)

    def attribute(self: Any, name: str) -> Any:
        return own[name] if name in own else getattr(target, name)

    def bind(self: Any, instance: Any, owner: Any = None) -> Any:
        bound = target.__get__(instance, owner)
        return self if bound is target else decorate(bound, start)

    methods = {name for name, _ in inspect.getmembers(type(target), callable)} - _NOT_PASSED_ON
    members = {name: passed_on(name) for name in methods if name.startswith("__")}
    members["__getattribute__"] = attribute
    own: dict[str, Any] = {"__wrapped__": getattr(target, "__wrapped__", target)}
    if "__get__" in members:
        members["__get__"] = bind
    if callable(target):
        is_plain = inspect.isfunction(type(target).__call__) and not isinstance(target, type)
        own["__call__"] = _wrapped(target.__call__ if is_plain else target, start)
        members["__call__"] = staticmethod(own["__call__"])
    return type(type(target).__name__, (), members)()


def _named_arguments(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    """Name the arguments, so that one called `password` is masked."""
    try:
        named = inspect.signature(function).bind(*args, **kwargs).arguments
    except (TypeError, ValueError):  # The call itself is about to say what is wrong.
        return {"args": args, **kwargs}
    return {name: value for name, value in named.items() if name not in ("self", "cls")}
