import asyncio
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sfa_logging import current_run, invocation
from sfa_logging.testing import capture_runs

run = current_run()


def recorded(action, **options):
    with capture_runs(record=True, **options) as captured:
        action()
    return captured.history.load(captured.last.run_id), captured.last


def shape(scope):
    return {span.name: shape(span) for span in scope.children}


def spend(name, cost, tokens=10):
    with run.llm(name) as call:
        call.set_output("reply", input_tokens=tokens, output_tokens=1, cost=cost)


def test_tokens_and_cost_sum_upward_into_the_line():
    def agent():
        with run.node("research"):
            for cost in (0.1, 0.2):
                with run.step("think"):
                    spend("m", cost)
        spend("m", 0.004)

    model, line = recorded(agent)

    (node,) = model.nodes
    assert [(step.iteration, step.cost) for step in node.children] == [(1, 0.1), (2, 0.2)]
    assert (node.cost, node.input_tokens, model.cost, len(model.calls)) == (0.3, 20, 0.304, 3)
    assert line.meta == {
        "runId": model.run_id,
        "inputTokens": 30,
        "outputTokens": 3,
        "costUsd": 0.304,
    }


@pytest.mark.parametrize(("costs", "total"), [([None], None), ([None, 0.5], 0.5)])
def test_unknown_cost_is_never_zero(costs, total):
    model, line = recorded(lambda: [spend("no-such-model", cost) for cost in costs])

    assert (model.calls[0].cost, model.cost, line.cost, line.unpriced_calls) == (
        None,
        total,
        total,
        1,
    )


def test_call_inside_a_call_counts_once():
    def agent():
        with run.llm("wrapper") as outer:
            spend("inner", 0.25)
            outer.set_output("reply", input_tokens=10, output_tokens=1)

    model, _ = recorded(agent)

    assert ([call.name for call in model.calls], model.cost, model.input_tokens) == (
        ["inner"],
        0.25,
        10,
    )


def test_exception_is_recorded_and_raised_again():
    error = KeyError("x")

    def agent():
        with pytest.raises(KeyError) as caught, run.node("n"), run.tool("t", [1]):
            raise error
        assert caught.value is error

    model, line = recorded(agent)

    (tool,) = model.tool_calls
    assert (model.nodes[0].status, tool.status, tool.error.message) == (
        "error",
        "error",
        "KeyError: 'x'",
    )
    assert "raise error" in tool.error.traceback
    assert (model.status, line.exit_code) == ("completed", 0)


def test_threads_and_tasks_each_nest_on_their_own():
    barrier = threading.Barrier(3)

    def in_thread(name):
        with run.node(name):
            barrier.wait()
            with run.tool(f"{name} tool"):
                barrier.wait()

    async def in_task(name):
        with run.step(name):
            await asyncio.sleep(0)
            await asyncio.to_thread(spend, f"{name} call", 1)

    async def tasks():
        with run.node("async"):
            await asyncio.gather(in_task("x"), in_task("y"))

    def agent():
        threads = [threading.Thread(target=in_thread, args=[name]) for name in "abc"]
        for action in ("start", "join"):
            for thread in threads:
                getattr(thread, action)()
        asyncio.run(tasks())

    model, _ = recorded(agent)

    assert shape(model) == {
        **{name: {f"{name} tool": {}} for name in "abc"},
        "async": {"x": {"x call": {}}, "y": {"y call": {}}},
    }


def test_generator_that_is_left_open_does_not_adopt_later_spans():
    def pages():
        with run.tool("pages"):
            yield 1

    def agent():
        with run.node("first"):
            reader = pages()
            next(reader)
        with run.node("second"):
            reader.close()
            spend("call", 1)

    assert shape(recorded(agent)[0]) == {"first": {"pages": {}}, "second": {"call": {}}}


@run.tool("log in")
def log_in(user, password):
    """Its own docstring."""
    return [user]


@run.node("wait")
async def wait():
    await asyncio.sleep(60)


def test_decorators_record_arguments_results_and_cancellation():
    async def impatient():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(wait(), 0.01)

    model, _ = recorded(
        lambda: (log_in("a", "hunter2"), log_in("b", password="x"), asyncio.run(impatient()))
    )

    assert [(call.input, call.output) for call in model.tool_calls] == [
        ({"user": user, "password": "***"}, [user]) for user in "ab"
    ]
    assert (model.nodes[0].status, log_in.__doc__) == ("cancelled", "Its own docstring.")


def test_invocation_has_its_own_journal_also_for_a_global_run():
    with capture_runs(record=True) as captured, run.node("serve"), invocation("task") as call:
        log_in("a", "b")
        with call.node("inner"):
            spend("m", 2)

    inner, outer = (captured.history.load(entry.run_id) for entry in captured.entries)
    assert (shape(inner), shape(outer)) == ({"log in": {}, "inner": {"m": {}}}, {"serve": {}})
    assert (inner.parent_run_id, inner.input, inner.cost, outer.cost) == (
        outer.run_id,
        "task",
        2,
        0,
    )


def test_payload_is_the_value_at_the_time_of_the_call():
    def agent():
        items = [1]
        with run.tool("t", items) as tool:
            tool.set_output(items)
            items.append(2)

    (tool,) = recorded(agent)[0].tool_calls

    assert (tool.input, tool.output) == ([1], [1])


@pytest.mark.parametrize(
    ("level", "expected"),
    [("trace", ["trace", "info", "other"]), (None, ["info", "other"]), ("off", [])],
)
def test_messages_are_recorded_from_the_level_up(level, expected):
    other = logging.Logger("other", logging.WARNING)
    other.addHandler(logging.NullHandler())

    def agent():
        run.trace("trace")
        run.info("info")
        other.info("held back by its logger")
        other.warning("other")

    model, _ = recorded(agent, level=level)

    assert [event["message"] for event in model.events("log")] == expected
    assert run.logger.level == logging.NOTSET


def test_payloads_never_reach_the_apps_handlers(sandbox):
    result = sandbox.run(
        """
        logging.basicConfig(level=1)
        run.set_input("prompt"), run.set_spec({"goal": "prompt"})
        with run.llm("m", "prompt") as call:
            call.set_output("reply")
        run.info("once")
        """,
        env={"SFA_LOGGING_RESULTDIR": "results"},
    )

    assert result.stderr == "INFO:sfa:once\n"
    assert sandbox.journals()[0].read_text().count('"once"') == 1


def test_subagent_links_to_the_span_that_started_it(sandbox):
    from sfa_logging import History

    sandbox.agent("pass", name="child.py")

    sandbox.run(
        """
        import subprocess, sys
        with run.node("n"), run.tool("delegate"):
            subprocess.run([sys.executable, "child.py"], env=run.child_env())
            subprocess.run([sys.executable, "child.py"])
        """,
        env={"SFA_LOGGING_RECORD": "1", "SFA_PARENT_SPAN_ID": "inherited"},
    )

    linked, plain, parent = (
        History(sandbox.log).load(line["meta"]["runId"]) for line in sandbox.lines()
    )
    assert linked.parent_run_id == plain.parent_run_id == parent.run_id
    assert (parent.spans[linked.parent_span_id].name, plain.parent_span_id) == ("delegate", None)


def test_work_of_a_thread_pool_stays_in_the_span_and_invocation_that_submit_it():
    with capture_runs(record=True) as captured, ThreadPoolExecutor(1) as pool:
        with invocation(), run.node("fan out"):
            list(pool.map(spend, "ab", [1, 2]))
        pool.submit(spend, "later", 4).result()

    call, process = (captured.history.load(entry.run_id) for entry in captured.entries)
    assert (shape(call), call.cost) == ({"fan out": {"a": {}, "b": {}}}, 3)
    assert shape(process) == {"later": {}}


def test_decorated_generators_and_async_with():
    @run.node("sync")
    def produce():
        spend((yield "first"), 1)
        raise KeyError("x")

    @run.node("async")
    async def produce_async():
        try:
            spend((yield "first"), 2)
            yield "second"
        except KeyError:
            yield "caught"

    async def consume():
        async with run.node("outer"):
            items = produce_async()
            got = [await anext(items), await items.asend("sent"), await items.athrow(KeyError())]
            assert got + [item async for item in items] == ["first", "second", "caught"]

    def agent():
        items = produce()
        assert next(items) == "first"
        with pytest.raises(KeyError):
            items.send("sent")
        asyncio.run(consume())

    model, _ = recorded(agent)

    assert [(node.name, node.status, node.cost) for node in model.nodes] == [
        ("sync", "error", 1),
        ("outer", "ok", 2),
        ("async", "ok", 2),
    ]


def test_decorator_without_a_name_is_refused():
    with pytest.raises(TypeError, match=r'@run.tool\("spend"\)'):
        run.tool(spend)


def test_traceback_is_stored_once_and_known_to_every_span_that_it_ended():
    @run.node("level")
    def descend(depth):
        return descend(depth - 1) if depth else 1 / 0

    def agent():
        with pytest.raises(ZeroDivisionError):
            descend(50)

    model, _ = recorded(agent)

    assert sum("traceback" in event["error"] for event in model.events("span.end")) == 1
    assert all("1 / 0" in node.error.traceback for node in model.nodes)


def test_value_that_logs_itself_when_it_is_printed():
    class Vain:
        def __repr__(self):
            run.info("printing %r", self)
            run.info("still printing %r", self)
            return "vain"

    model, line = recorded(lambda: run.set_output(Vain()))

    assert (line.output_summary, model.output) == ("vain", "vain")
    assert {event["message"] for event in model.events("log")} == {
        "printing vain",
        "still printing vain",
    }
