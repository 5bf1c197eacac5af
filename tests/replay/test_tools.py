import asyncio
import datetime
import functools

import pytest

from sfa_logging import current_run
from sfa_logging._capture.state import CaptureState
from tests.support.llm_calls import FREE, recording
from tests.support.replays import ask

TODAY = datetime.date.today()


class BouncedError(Exception):
    def __init__(self, address, *, code):
        super().__init__(f"{address} bounced")
        self.code = code


def replay(sandbox, recorded, **flags):
    env = {f"SFA_REPLAY_{name.upper()}": value for name, value in flags.items()}
    return recording(sandbox, {**FREE, "SFA_REPLAY": recorded.run.run_id, **env})


def tool(outcome, ran, name="send", **options):
    @current_run().tool(name, **options)
    def send(to):
        ran.append(to)
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    return send


@pytest.mark.parametrize(
    "result", [None, "sent 🙂", {"id": [1, 2.0, True], "more": {}}, "x" * 9000]
)
def test_a_marked_tool_returns_what_it_did_and_others_run_again(sandbox, result):
    ran = []
    with recording(sandbox) as recorded:
        tool(result, ran, replay=True)("ann"), tool(1, ran, "read")("file")
    for _ in range(2):
        with replay(sandbox, recorded) as recorded:
            assert repr(tool("new", ran, replay=True)("ann")) == repr(result)
            assert tool(2, ran, "read")("file") == 2
    assert ran == ["ann", "file", "file", "file"]


@pytest.mark.parametrize(
    "error",
    [BouncedError("ann", code=550), FileNotFoundError(2, "No such file", "a"), KeyError("k")],
)
def test_a_tool_named_by_the_flag_raises_what_it_did(sandbox, error):
    ran = []
    with recording(sandbox) as recorded, pytest.raises(type(error)):
        tool(error, ran)("ann")
    with replay(sandbox, recorded, recorded_tool="send"), pytest.raises(type(error)) as raised:
        tool("new", ran)("ann")
    assert (str(raised.value), vars(raised.value), ran) == (str(error), vars(error), ["ann"])


@pytest.mark.parametrize("live", ["0", "1"])
@pytest.mark.parametrize(
    ("outcome", "cause"),
    [
        ({"password": "hunter2-hunter2"}, "was masked"),
        ((1, 2), "not plain data"),
        ({1: "a"}, "not plain data"),
        ([datetime.date(2020, 1, 1)], "not plain data"),
        (float("nan"), "was cut"),
        (ValueError(b"bytes"), "ValueError that it raised is not plain"),
        (KeyboardInterrupt(), "may have done its work"),
    ],
)
def test_a_result_that_cannot_be_given_back_faithfully_is_refused(sandbox, outcome, cause, live):
    ran = []
    with recording(sandbox) as recorded:
        try:
            tool(outcome, ran, replay=True)("ann")
        except BaseException as error:
            assert error is outcome  # noqa: PT017
    with replay(sandbox, recorded, live=live), pytest.raises(RuntimeError, match=cause):
        tool("new", ran, replay=True)("ann")
    assert (ran, sandbox.lines()[-1]["meta"]["replay"]["refused"]) == (["ann"], 1)


def test_other_arguments_are_refused_and_run_only_when_live(sandbox):
    ran = []
    with recording(sandbox) as recorded:
        tool("old", ran, replay=True)("ann")
    with replay(sandbox, recorded, match="order"), pytest.raises(RuntimeError, match='"bob"'):
        tool("new", ran, replay=True)("bob")
    with replay(sandbox, recorded, live="1"):
        assert [tool("new", ran, replay=True)(to) for to in ("bob", "ann")] == ["new", "old"]
    assert ran == ["ann", "bob"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("0b9c6b0e-6f0f-4d5c-9a35-0c1c4f6b7a11", "5d1f2a3c-7e4b-4c6d-8f90-a1b2c3d4e5f6"),
        pytest.param(f"{TODAY}", f"{TODAY + datetime.timedelta(days=1)}", id="tomorrow"),
        ("/tmp/tmpaaaa1111", "/tmp/tmpbbbb2222"),
        ("took 0.0123s", "took 0.0456s"),
        ({"user": "ann"}, {"user": "bob"}),
        ({"password": "first-Secret-1"}, {"password": "other-Secret-2"}),
        ("postgres://ann:first-Secret-1@db/x", "postgres://ann:other-Secret-2@db/x"),
        ({7: {"password": "first-Secret-1"}}, {7: {"password": "other-Secret-2"}}),
        ({"postgres://ann:first-Secret-1@db/x": 1}, {"postgres://ann:other-Secret-2@db/x": 1}),
    ],
)
def test_no_argument_is_volatile(sandbox, old, new):
    ran = []
    with recording(sandbox) as recorded:
        tool("old", ran, replay=True)(old)
    with replay(sandbox, recorded), pytest.raises(RuntimeError, match="differs in"):
        tool("new", ran, replay=True)(new)
    with replay(sandbox, recorded, live="1"):
        assert [tool("new", ran, replay=True)(to) for to in (new, old)] == ["new", "old"]
    assert ran == [old, new]
    assert not any("-Secret-" in path.read_text() for path in sandbox.journals())


def test_without_the_key_of_its_fingerprints_a_masked_argument_matches_any(sandbox):
    with recording(sandbox) as recorded:
        tool("old", [], replay=True)({"password": "first-Secret-1"})
    (key,) = sandbox.log.parent.rglob("fingerprint.key")
    key.unlink()
    with replay(sandbox, recorded):
        assert tool("new", [], replay=True)({"password": "a colleague's"}) == "old"


def test_a_mask_that_an_answer_gave_the_tool_stands_for_the_recorded_secret(sandbox):
    def agent(outcome, ran):
        order = ask("Add a user", 'Use password="first-Secret-1"')
        arguments = {"password": order.split('"')[1], "api_key": "the-Programs-Own-1"}
        return tool(outcome, ran, replay=True)(arguments)

    with recording(sandbox, FREE) as recorded:
        agent("old", [])
    ran = []
    with replay(sandbox, recorded, live="1"):
        assert (agent("new", ran), ran) == ("old", [])


def test_a_tool_that_never_ended_runs_again_only_when_asked_to(sandbox):
    with recording(sandbox) as recorded, pytest.raises(KeyboardInterrupt):
        tool(KeyboardInterrupt(), [], replay=True)("ann")
    with replay(sandbox, recorded, live_from="1"):
        assert tool("new", [], replay=True)("ann") == "new"


def test_an_async_tool_gets_new_paths_and_spares_the_calls_inside_it(sandbox):
    async def write(folder):
        return [ask("Draft it", "draft"), f"{folder}/mail.txt"]

    @functools.wraps(write)
    def behind_a_decorator(folder):
        return write(folder)

    def agent(folder):
        ask(f"Work in {folder}")
        marked = (current_run().tool("write", replay=True)(f) for f in (write, behind_a_decorator))
        return [asyncio.run(function(folder)) for function in marked]

    with recording(sandbox, FREE) as recorded:
        agent("/tmp/tmpaaaa1111")
    with replay(sandbox, recorded) as replayed:
        assert agent("/tmp/tmpbbbb2222") == [["draft", "/tmp/tmpbbbb2222/mail.txt"]] * 2
        assert CaptureState.get().replay.tally.unused == 0
    assert len(replayed.calls) == 1


@pytest.mark.warns("only a function")
def test_a_generator_or_a_block_is_refused_rather_than_run(sandbox):
    ran = []

    def generate():
        yield ran.append("generator")

    def block():
        with current_run().tool("block", replay=True):
            ran.append("block")

    agents = [lambda: list(current_run().tool("generate", replay=True)(generate)()), block]
    with recording(sandbox) as recorded:
        [agent() for agent in agents]
    with replay(sandbox, recorded):
        for agent in agents:
            with pytest.raises(RuntimeError, match="not run"):
                agent()
    assert ran == ["generator", "block"]
