"""A run that sets no output has what it printed as its result."""

import json

import pytest

from tests.support.checkpoints import Checkpoints
from tests.support.sandbox import wait_until

ANSWER = """
    import subprocess, sys
    print("thinking...", file=sys.stderr)
    print("The tides", flush=True)
    subprocess.run([sys.executable, "-c", "print('follow the moon.')"])
"""


@pytest.fixture(autouse=True)
def results(sandbox):
    sandbox.env["SFA_LOGGING_RESULTDIR"] = sandbox.root / "results"


def folder(sandbox):
    (only,) = (sandbox.root / "results/executions").iterdir()
    return only


def outputs(sandbox):
    """Return the text of `output.txt`, and the output in `result.json`."""
    document = json.loads((folder(sandbox) / "result.json").read_bytes())
    return (folder(sandbox) / "output.txt").read_text("utf-8"), document["result"]["output"]


def test_the_result_is_what_went_to_stdout(every_python):
    sandbox = every_python
    answer = "The tides\nfollow the moon.\n"

    result = sandbox.run(ANSWER)

    assert (result.stdout, result.stderr) == (answer, "thinking...\n")
    assert outputs(sandbox) == (answer, answer)
    names = {path.name for path in folder(sandbox).iterdir()}
    assert names == {"output.txt", "result.json", "trace.json"}


@pytest.mark.parametrize("output", ["The moon.", ""])
def test_an_output_that_is_set_wins(sandbox, output):
    sandbox.run(f"print('thinking'); run.set_output({output!r})")
    assert outputs(sandbox) == (output, output)


def test_it_is_whole_masked_and_plain(sandbox):
    code = r"""
        import os
        print("\x1b[1mBold\x1b[0m", os.environ["SERVICE_TOKEN"])
        print("10%\r100%")
        print("a row\n" * 300_000, end="")
    """
    sandbox.run(code, env={"SERVICE_TOKEN": "q7Zp2LmX9vRt4Kd8"})
    assert outputs(sandbox)[0] == "Bold ***\n100%\n" + "a row\n" * 300_000


@pytest.mark.parametrize("other", ["checkpoint", "captureOutput"])
def test_another_copy_still_has_both_streams(sandbox, other):
    if other == "checkpoint":
        Checkpoints(sandbox)
    else:
        sandbox.env["SFA_LOGGING_CAPTUREOUTPUT"] = 1

    result = sandbox.run(ANSWER)

    assert outputs(sandbox)[0] == result.stdout == "The tides\nfollow the moon.\n"
    printed = set(sandbox.line()["outputSummary"].splitlines())
    assert printed == {"thinking...", "The tides", "follow the moon."}


def test_a_wrapped_command_has_one_and_rendering_again_keeps_it(sandbox):
    sandbox.cli("run", "--", sandbox.python, "-c", "print(42)")
    assert outputs(sandbox) == ("42\n", "42\n")
    sandbox.cli("render", "last")
    assert outputs(sandbox) == ("42\n", "42\n")


@pytest.mark.posix
def test_a_killed_run_has_it_once_it_is_rendered(sandbox):
    sandbox.run("import os; print('Half an answer', flush=True); os.kill(os.getpid(), 9)")
    wait_until((folder(sandbox) / ".stdout").read_text)

    sandbox.cli("render", "last")
    assert outputs(sandbox)[0] == "Half an answer\n"

    sandbox.cli("prune", "--older-than", "0s")
    assert list((sandbox.root / "results/executions").iterdir()) == []


def test_what_was_printed_before_a_later_set_up_stays(sandbox):
    code = """
        run.info("violet.tractor.meadow")
        print("First violet.tractor.meadow", flush=True)
        sfa_logging.configure(secrets=["violet.tractor.meadow"])
        print("Second")
    """
    sandbox.run(code)
    assert outputs(sandbox)[0] == "First ***\nSecond\n"
