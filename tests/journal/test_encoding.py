import base64
import json
import os
import random
import re
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sfa_logging import current_run
from sfa_logging._history.conversation import RequestReader
from sfa_logging._journal.encoding import LOST
from sfa_logging._llm.messages import request_messages
from sfa_logging._masking import repeats
from tests.support.llm_calls import client, recording
from tests.support.records import append, load_run


def said(number, size=300):
    text = f"message {number}: ".ljust(size, "z")
    return {"role": "assistant" if number % 2 else "user", "content": text}


def marked(message):
    block = {"type": "text", "text": message["content"], "cache_control": {"type": "ephemeral"}}
    return {**message, "content": [block]}


HABITS = {
    "grows": lambda history, turn: history,
    "slides": lambda history, turn: [history[0], *history[1:][-60:]],
    "new system prompt": lambda history, turn: [{"role": "system", "content": f"{turn}"}, *history],
    "marker moves": lambda history, turn: [*history[:-1], marked(history[-1])],
    "two at once": lambda history, turn: history[turn % 2 :: 2],
}


def converse(sandbox, requests):
    with recording(sandbox) as recorded:
        for request in requests:
            with current_run().llm("m", request) as call:
                call.set_output("ok", cost=0)
    return recorded.run


def requests_of(habit, turns, size=300):
    history = [said(number, size) for number in range(2 * turns)]
    return [{"messages": HABITS[habit](history[: 2 * turn + 1], turn)} for turn in range(turns)]


@pytest.mark.parametrize("habit", HABITS)
def test_each_message_is_stored_once_and_read_whole(sandbox, habit):
    requests = requests_of(habit, 120)

    run = converse(sandbox, requests)

    stored = sandbox.journals()[0].read_text()
    texts = re.findall(r"message \d+:", stored)
    assert len(texts) == len(set(texts)) > 100
    assert len(stored) < 120 * (2 * 330 + 1000)
    assert [call.input for call in run.calls] == requests
    assert [event["input"] for event in run.events("span.start")] == requests
    assert [call.shared_input for call in run.calls] == requests


def test_reply_tool_result_image_and_log_message_share_their_values(sandbox, server):
    image = base64.b64encode(random.Random(0).randbytes(3000)).decode()
    page, answer = "a long page " * 100, "a long answer " * 100
    picture = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{image}"}}
    messages = [{"role": "user", "content": [picture]}, {"role": "tool", "content": page}]
    server.script(answer)

    with recording(sandbox) as recorded, client("chat", server) as sdk:
        current_run().tool("look")(lambda: {"screenshot": image, "text": page})()
        current_run().info(page)
        sdk.chat.completions.create(model="local", messages=messages)
        messages.append({"role": "assistant", "content": answer})
        sdk.chat.completions.create(model="local", messages=messages)
        current_run().node("state")(lambda: {"messages": messages})()

    stored = sandbox.journals()[0].read_text()
    assert [stored.count(text) for text in (image, page, answer)] == [1, 1, 1]
    assert (
        recorded.calls[1].input["messages"] == recorded.run.nodes[0].output["messages"] == messages
    )
    assert page in [event["message"] for event in recorded.run.events("log")]


scalars = st.sampled_from(
    [None, True, False, 0, 1, 1.0, "", "x", "é" * 300, "data:a/b;base64," * 20]
)
keys = st.sampled_from(["$sfa", "role", "prefix", "value", "items"])
values = st.recursive(
    scalars,
    lambda inner: (
        st.lists(inner)
        | st.dictionaries(keys, inner)
        | st.tuples(st.lists(inner), st.integers(1, 30)).map(lambda pair: pair[0] * pair[1])
    ),
    max_leaves=8,
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(st.lists(values, max_size=4))
def test_any_values_come_back_exactly(sandbox, inputs):
    inputs += [[{"role": 1, "x": 0}], [{"role": True, "x": 0}], [{"x": 0, "role": 1}], *inputs]

    run = converse(sandbox, inputs)

    assert json.dumps([call.input for call in run.calls]) == json.dumps(inputs)


def test_a_long_conversation_keeps_true_apart_from_one(sandbox):
    start = [said(number) for number in range(12)]
    inputs = [[*start, {"role": "tool", "ok": flag}, said(13)] for flag in (1, True, 1.0, 1)]

    run = converse(sandbox, inputs)

    assert json.dumps([call.input for call in run.calls]) == json.dumps(inputs)


def test_the_deepest_value_comes_back_with_a_line_for_each_level(sandbox):
    deep = "end"
    for level in range(64):
        deep = [*(said(n)["content"] for n in range(level, level + 40)), deep]

    assert converse(sandbox, [deep]).calls[0].input == deep


def test_whole_values_are_the_callers_own(sandbox):
    first, second = converse(sandbox, [[said(0), said(0)], [said(0)]]).calls

    changed = first.input
    changed[0]["content"] = "changed"

    assert [changed[1], first.input[0]] == [said(0), said(0)]
    assert first.shared_input[0] == second.shared_input[0] == said(0)


def test_requests_give_the_same_messages_as_reading_each_whole(sandbox):
    call = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
    items = [
        said(0),
        said(1),
        call,
        {"type": "function_call_output", "call_id": "c", "output": "x"},
    ]
    growing = [{"instructions": "Be brief.", "input": (items * 2)[:end]} for end in range(9)]
    odd = ["text", ["a", "b"], [said(0)], {"messages": "text"}, {"messages": [1, 2]}, {"a": 1}, []]
    calls = converse(sandbox, [*growing, *odd]).calls
    requests = RequestReader(lambda message: message)

    assert list(map(requests.of, calls)) == [request_messages(call.input) for call in calls]


def test_only_new_messages_are_masked(sandbox, monkeypatch):
    masked, masker = [], repeats.masker
    monkeypatch.setattr(
        repeats, "masker", lambda: lambda text: masked.append(text) or masker()(text)
    )

    converse(sandbox, requests_of("slides", 50))

    assert masked.count(said(7)["content"]) == 1


def test_secret_learnt_late_is_masked_in_what_is_repeated(sandbox):
    told = {"role": "user", "content": "The gate opens to blue-heron-42. " * 40}
    pair = {"role": "user", "api_key": "stays-hidden-when-repeated"}

    with recording(sandbox) as recorded:
        for _ in range(3):
            with current_run().llm("m", [told, pair]) as call:
                call.set_output(told["content"], cost=0)
            os.environ["GATE_PASSWORD"] = "blue-heron-42"

    later = json.dumps([(call.input, call.output) for call in recorded.calls[1:]])
    assert (later.count("blue-heron-42"), later.count("opens to ***")) == (0, 160)
    assert b"stays-hidden" not in sandbox.stored_bytes()


def test_broken_line_costs_only_what_needs_it(sandbox, tmp_path):
    requests = requests_of("grows", 12)
    converse(sandbox, requests)
    lines = sandbox.journals()[0].read_bytes().splitlines(keepends=True)

    for index, line in enumerate(lines[1:], 1):
        damaged = append(tmp_path / f"{index}.jsonl", *lines[:index], b"?\n", *lines[index + 1 :])
        run = load_run(str(damaged))

        assert run.journal.skipped_lines == 1
        for call in run.calls:
            got, sent = call.input["messages"], requests[int(call.id) - 1]["messages"]
            if b'"content"' in line:
                assert len(got) == len(sent)
                assert sum(one != other for one, other in zip(got, sent, strict=True)) <= 1
            assert got == sent or LOST in json.dumps(got)
            assert got[-1] == sent[-1] or b'"type":"value"' in line


def test_any_beginning_of_a_journal_has_only_whole_values(sandbox, tmp_path):
    requests = requests_of("marker moves", 10)
    converse(sandbox, requests)
    stored = sandbox.journals()[0].read_bytes()

    for length in range(stored.index(b"\n"), len(stored), 97):
        inputs = [
            c.input for c in load_run(str(append(tmp_path / f"{length}", stored[:length]))).calls
        ]

        assert inputs == requests[: len(inputs)]
    assert len(inputs) == 10


@pytest.mark.parametrize(
    ("stored", "read"),
    [
        (lambda n: {"items": [n - 1, n - 1]}, "[not read: over 256 MB]"),
        (lambda n: {"value": [{"$sfa": n - 1}] * 2}, "[not read: over 256 MB]"),
        (lambda n: {"value": {"$sfa": n}}, LOST),
        (lambda n: {"value": {"$sfa": "text"}}, LOST),
        (lambda n: {"items": None}, LOST),
        (lambda n: {"value": [{"$sfa": n}, {"$sfa": n + 1}]}, [LOST, LOST]),
        (lambda n: {"value": [{"$sfa": n - 1, "prefix": "'"}]}, [LOST]),
        (lambda n: {"value": [[[[{"$sfa": n - 1}]]]]}, "[not read: nested too deeply]"),
        (
            lambda n: {"items": [n - 1, n - 1] if n > 40 else [["x"]]},
            "[not read: over 1,000 times the size of its journal]",
        ),
        # These are 100 MB as text, and twenty times that as lists.
        (
            lambda n: {"items": [n - 1] * (1 + (n > 45)) if n > 1 else [[[]] * 1000]},
            "[not read: over 256 MB]",
        ),
    ],
)
def test_references_that_make_no_sense_give_a_note(sandbox, stored, read):
    converse(sandbox, [])
    (path,) = sandbox.journals()
    lines = [{"v": 2, "type": "value", "id": n, **stored(n)} for n in range(1, 61)]
    large = {"v": 2, "type": "value", "id": 0, "value": "x" * 10_000}
    output = {"v": 2, "type": "run.output", "time": 1, "output": {"$sfa": 60}}

    run = load_run(str(append(path, large, *lines, output)))

    assert run.output == run.shared_output == read


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on memory")
@pytest.mark.parametrize(
    ("line_number", "status", "said"), [(1, 0, "skipped"), (-2, 1, "too long for the memory")]
)
def test_a_huge_line_in_a_pack_ends_in_no_memory_error(sandbox, line_number, status, said):
    converse(sandbox, [])
    assert sandbox.cli("pack", "last", "-o", "a.pack.jsonl").returncode == 0
    path = sandbox.work / "a.pack.jsonl"
    lines = path.read_bytes().splitlines(keepends=True)
    with path.open("wb") as file:
        file.writelines(lines[:line_number])
        file.seek(200 * 2**20, os.SEEK_CUR)
        file.writelines([b"\n", *lines[line_number:]])

    capped = "sh", "-c", 'ulimit -v 409600 && exec "$@"', "sh", sandbox.python
    result = sandbox.execute(*capped, "-m", "sfa_logging", "show", path)

    assert "Traceback" not in result.stderr
    assert (min(result.returncode, 1), said in result.stderr) == (status, True), result.stderr
