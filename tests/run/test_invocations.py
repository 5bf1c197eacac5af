import asyncio
import subprocess
import sys

import pytest

import sfa_logging
from sfa_logging import current_run, invocation
from sfa_logging.testing import capture_runs


def test_each_call_has_its_own_line_in_the_processes_session():
    with capture_runs(agent="server", version="2") as captured:
        with invocation({"path": "a.py"}, meta={"mcpTool": "review"}) as call:
            assert current_run() is call
            call.set_output("fine")
        with pytest.raises(KeyError), invocation(agent="other", session_id="theirs"):
            raise KeyError("x")
        with invocation() as call:
            call.suppress()

    good, bad, process = captured.entries
    assert (good.agent, good.version, good.call_chain) == ("server", "2", process.call_chain)
    assert (good.input_summary, good.output_summary) == ('{"path":"a.py"}', "fine")
    assert (good.meta, good.session_id, good.exit_code) == (
        {"mcpTool": "review"},
        process.session_id,
        0,
    )
    assert (bad.agent, bad.session_id, bad.exit_code) == ("other", "theirs", 1)
    assert (bad.output_summary, process.exit_code, process.output_summary) == (
        "KeyError: 'x'",
        0,
        "",
    )


def test_concurrent_calls_keep_apart():
    async def serve(number):
        with invocation(number):
            await asyncio.sleep(0.001 * (number % 3))
            await asyncio.to_thread(lambda: current_run().set_output(number))

    async def main():
        await asyncio.gather(*map(serve, range(20)))

    with capture_runs() as captured:
        asyncio.run(main())

    pairs = {(entry.input_summary, entry.output_summary) for entry in captured.entries[:-1]}
    assert pairs == {(str(number), str(number)) for number in range(20)}


def test_call_that_answers_with_an_error_instead_of_raising():
    with capture_runs() as captured, invocation() as call:
        call.fail("HTTP 500")

    call_line, process = captured.entries
    assert (call_line.exit_code, call_line.output_summary, process.exit_code) == (1, "HTTP 500", 0)


def test_the_process_cannot_claim_a_status():
    with capture_runs(), pytest.raises(RuntimeError, match="exit"):
        current_run().fail("no")


@pytest.mark.parametrize(
    ("ending", "status"), [("os.kill(os.getpid(), 15)", 143), ("os._exit(0)", 1)]
)
def test_call_that_the_end_of_the_process_cuts_short(sandbox, ending, status):
    sandbox.run(f"import os\nwith sfa_logging.invocation('open'): {ending}")

    call, _ = sandbox.lines()
    assert (call["inputSummary"], call["exitCode"]) == ("open", status)


def test_capture_runs_sees_an_agents_own_set_up_and_subagents(tmp_path, home):
    before = sys.exit, current_run().session_id
    child = "import sfa_logging; sfa_logging.configure(agent='child')"

    def main():
        sfa_logging.SFAExecutionHandler(tmp_path / "real.jsonl", agent="parent")
        subprocess.run([sys.executable, "-c", child], check=True)
        sys.exit(3)

    with pytest.raises(SystemExit), capture_runs() as captured:
        main()

    assert [list(entry.call_chain) for entry in captured.entries] == [
        ["parent", "child"],
        ["parent"],
    ]
    assert captured.last.exit_code == 3
    assert (sys.exit, current_run().session_id) == before
    assert list(tmp_path.rglob("*")) == [home]
