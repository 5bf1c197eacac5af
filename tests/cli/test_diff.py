import json
from contextlib import suppress

import pytest

from sfa_logging._llm.word_diff import WordDiff
from tests.support.coder import run_coder, uses, writes
from tests.support.llm_calls import call, recording
from tests.support.llm_server import Reply

CHECKS = uses("run_python", code="print(6 * 7)")
NIGHT = (writes(1), CHECKS, uses("delegate", task="Review"), CHECKS, "Fine", writes(2), "Done")


def compared(sandbox, a, b):
    result = sandbox.cli("diff", a, b, "--json")
    found = json.loads(result.stdout)
    assert (result.returncode, result.stderr) == (int(not found["same"]), "")
    return found


def place(found):
    first = found["firstDifference"]
    return first and (first["agent"], first["call"], first["kind"], first["changes"][0]["text"])


def test_volatile_values_and_the_providers_ids_are_no_difference(sandbox, server):
    a, b = (run_coder(sandbox, server, *NIGHT) for _ in range(2))
    sandbox.cli("pack", a, "-o", "a.pack.jsonl")

    for pair in ((a, b), (b, "a.pack.jsonl")):
        found = compared(sandbox, *pair)
        assert (found["same"], found["firstDifference"]) == (True, None)
    assert [found["a"][key] for key in ("calls", "toolCalls", "costUsd")] == [7, 5, 0.07]


def test_two_words_and_one_decision_fit_on_a_screen(sandbox, server):
    opening = [writes(number) for number in range(20)]
    a = run_coder(sandbox, server, *opening, CHECKS, "Done")
    b = run_coder(sandbox, server, Reply(status=429), *opening, uses("crash"), MANNER="one quick")

    result = sandbox.cli("diff", a, b)

    assert (result.returncode, len(result.stdout.splitlines()) <= 24) == (1, True)
    assert "They part at call 1 of coder:" in result.stdout
    assert "You are [-a careful-]{+one quick+} coder." in result.stdout
    assert "decision is at call 21 of coder:" in result.stdout
    assert "[-run_python-]{+crash+}" in result.stdout
    assert result.stdout.partition("outcome")[2].split()[:2] == ["completed", "killed"]


def test_the_first_difference_can_lie_in_a_subagent(sandbox, server):
    a = run_coder(sandbox, server, *NIGHT)
    b = run_coder(sandbox, server, *NIGHT[:4], "Broken", *NIGHT[5:])

    found = compared(sandbox, a, b)

    assert place(found) == ("coder", 2, "reply", "[-Fine-]{+Broken+}")


def test_a_tools_result_differs_at_the_call_that_is_told_of_it(sandbox, server):
    reads = uses("run_python", code="import os; print(os.environ['COLOUR'])")
    a, b = (run_coder(sandbox, server, reads, "Done", COLOUR=each) for each in ("red", "blue"))

    agent, number, kind, text = place(compared(sandbox, a, b))

    assert (agent, number, kind) == ("coder", 2, "result")
    assert text.startswith("tool: [-red-]{+blue+}\nfinished in")


@pytest.mark.parametrize(
    ("options", "reply", "kind", "text"),
    [
        ({"temperature": 1}, "Hi", "parameters", '"temperature": [-0-]{+1+}'),
        ({"model": "o3"}, "Hi", "parameters", '"model": "[-gpt-4o-]{+o3+}"'),
        ({}, Reply("Busy", status=429), "reply", "[-Hi-]{+HTTP 429: Busy+}"),
    ],
)
def test_parameters_models_and_errors_differ(sandbox, server, options, reply, kind, text):
    import openai

    runs = []
    for given, answer in (({}, "Hi"), (options, reply)):
        server.script(answer)
        with recording(sandbox) as recorded, suppress(openai.RateLimitError):
            call("chat", server, **{"temperature": 0, **given})
        runs.append(recorded.run.run_id)

    found = place(compared(sandbox, *runs))

    assert (found[1:3], text in found[3]) == ((1, kind), True)


IN_ANY_ORDER = """
    import sys
    run.set_input("both")
    spans = [run.llm("m", question) for question in sys.argv[2:]]
    for span in spans:
        span.start()
    for span, question in zip(spans, sys.argv[2:]):
        span.set_output(question.upper())
        span.finish()
    exit(int(sys.argv[1]))
"""


def test_calls_that_overlapped_may_begin_in_either_order(sandbox):
    for arguments in ("0 one two", "0 two one", "3 one two", "0 one two three"):
        sandbox.run(IN_ANY_ORDER, *arguments.split(), env={"SFA_LOGGING_RECORD": 1})
    first, swapped, failed, longer = (path.stem for path in sandbox.journals())

    assert compared(sandbox, first, swapped)["same"]
    assert place(compared(sandbox, first, failed))[:3] == ("agent", 2, "outcome")
    assert place(compared(sandbox, first, longer))[1:] == (
        *(3, "prompt", "[-(nothing)-]{+a call to m+}"),
    )


def test_an_error_gives_the_status_2(sandbox):
    result = sandbox.cli("diff", "last", "no-such-run")

    assert (result.returncode, result.stdout, result.stderr[:9]) == (2, "", "sfa-log: ")


def test_a_change_in_a_long_text_is_shown_with_little_around_it():
    words = [f"word{number}" for number in range(50_000)]
    changed = [*words[:30_000], "other", *words[30_001:]]

    before, change, after = WordDiff().between(" ".join(words), " ".join(changed))

    assert change == ("word30000", "other", True)
    assert (before.old[:3], before.old[-10:], len(after.old)) == ("...", "word29999 ", 63)
