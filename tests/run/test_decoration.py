import asyncio
import contextlib
import functools
import inspect
import pickle
from dataclasses import dataclass
from fractions import Fraction

import pytest

from sfa_logging import current_run
from sfa_logging.testing import capture_runs

run = current_run()


def outline(scope):
    return [(span.name, span.status, outline(span)) for span in scope.children]


def inner():
    with run.step("inner"):
        return 1


COVERED = [("t", "ok", [("inner", "ok", [])])]


class Agent:
    @run.tool("t")
    @classmethod
    def of_class(cls):
        return inner() * (cls is Agent)

    @run.tool("t")
    @staticmethod
    def static():
        return inner()

    @run.tool("t")
    @property
    def size(self):
        return inner()

    @run.tool("t")
    @functools.cached_property
    def cached(self):
        return inner()

    @run.tool("t")
    @functools.lru_cache  # noqa: B019
    def remembered(self):
        return inner()

    @run.tool("t")
    @functools.singledispatchmethod
    def dispatched(self, value):
        return inner()

    bound = run.tool("t")(functools.partialmethod(lambda self, factor: inner() * factor, 1))


@run.tool("t")
@dataclass
class Built:
    value: int = 0

    def __post_init__(self):
        self.value = inner()


class Tool:
    description = "searches"

    def __call__(self, query: str) -> int:
        return inner()

    def __or__(self, other):
        return "piped"


class AsyncTool:
    async def __call__(self):
        return await waiting()


async def waiting():
    await asyncio.sleep(0)
    return inner()


def yielding():
    yield inner()


async def yielding_async():
    yield await waiting()


async def collect(items):
    return sum([item async for item in items])


def enter(manager):
    with manager as value:
        return value


async def enter_async(manager):
    async with manager as value:
        return value


def tool(target):
    return run.tool("t")(target)


CALLS = {
    "classmethod": Agent.of_class,
    "staticmethod": lambda: Agent().static(),
    "property": lambda: Agent().size,
    "cached_property": lambda: Agent().cached,
    "lru_cache": lambda: Agent().remembered(),
    "singledispatchmethod": lambda: Agent().dispatched(0),
    "partialmethod": lambda: Agent().bound(),
    "class": lambda: Built().value,
    "object": lambda: tool(Tool())("x"),
    "async object": lambda: asyncio.run(tool(AsyncTool())()),
    "partial": lambda: asyncio.run(tool(functools.partial(waiting))()),
    "gives a coroutine": lambda: asyncio.run(tool(lambda: waiting())()),
    "gives a generator": lambda: sum(tool(lambda: yielding())()),
    "gives an async generator": lambda: asyncio.run(collect(tool(lambda: yielding_async())())),
    "contextmanager": lambda: enter(tool(contextlib.contextmanager(yielding))()),
    "asynccontextmanager": lambda: asyncio.run(
        enter_async(tool(contextlib.asynccontextmanager(yielding_async))())
    ),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_any_callable_works_as_before_and_the_span_covers_its_work(call):
    with capture_runs():
        assert call() == 1
    with capture_runs(record=True) as captured:
        assert call() == 1

    assert outline(captured.history.load("last")) == COVERED


@run.tool("t")
@functools.lru_cache
def remembered(number):
    return number


def test_decorated_objects_keep_their_type_attributes_and_signature():
    target, constructor = tool(Tool()), Fraction.__new__

    assert (isinstance(target, Tool), target.description, target | 1) == (True, "searches", "piped")
    assert inspect.signature(target) == inspect.signature(Tool())
    assert inspect.iscoroutinefunction(tool(AsyncTool()).__call__)
    assert inspect.iscoroutinefunction(tool(functools.partial(waiting)))
    assert (remembered(2), remembered.cache_info().misses) == (2, 1)
    assert remembered.__name__ == "remembered"
    assert pickle.loads(pickle.dumps(remembered)) is remembered
    assert pickle.loads(pickle.dumps(Built())) == Built()
    assert isinstance(tool(Fraction)(1, 2), tool(Fraction))
    assert Fraction.__new__ is constructor


def test_generator_is_not_the_parent_of_its_consumers_spans():
    @run.llm("stream")
    def pieces():
        with run.step("whole"):
            yield inner()
            yield inner()

    @run.llm("stream")
    async def pieces_async():
        with run.step("whole"):
            yield await waiting()
            yield await waiting()

    async def consume():
        async for _ in pieces_async():
            run.llm("own")(str)()

    with capture_runs(record=True) as captured:
        for _ in pieces():
            run.llm("own")(str)()
        asyncio.run(consume())

    recorded = captured.history.load("last")
    stream = ("stream", "ok", [("whole", "ok", [("inner", "ok", [])] * 2)])
    assert outline(recorded) == [stream, ("own", "ok", []), ("own", "ok", [])] * 2
    assert [call.name for call in recorded.calls] == ["stream", "own", "own"] * 2


def test_async_generator_left_open_is_closed_once_by_its_loop(caplog):
    kept, closed = [], []

    @run.tool("t")
    async def pieces():
        try:
            yield 1
        finally:
            await asyncio.sleep(0)
            closed.append(True)

    async def consume():
        kept.append(pieces())
        await anext(kept[0])

    with capture_runs(record=True) as captured:
        asyncio.run(consume())

    assert (closed, caplog.text) == ([True], "")
    assert outline(captured.history.load("last")) == [("t", "cancelled", [])]


def test_call_that_a_task_makes_after_its_span_has_one_cost_everywhere():
    async def later():
        await asyncio.sleep(0.01)
        with run.llm("later") as call:
            call.set_output("", cost=0.5)

    async def main():
        with run.llm("first") as call:
            task = asyncio.create_task(later())
            call.set_output("", cost=1)
        await task

    with capture_runs(record=True) as captured:
        asyncio.run(main())

    recorded = captured.history.load("last")
    assert recorded.meta["costUsd"] == recorded.cost == 1.5
    assert [call.cost for call in recorded.calls] == [1, 0.5]
