import json
import random
import re
import stat
import time

import pytest

from tests.support.sandbox import IS_WINDOWS, limit_file_size, wait_until

RESEARCHER = """
run.set_agent("researcher", "2.0")
run.set_input("tides")
with run.node("research", type="react", max_iterations=15, tools=["search", "read"]) as node:
    with run.step("search first"):
        with run.llm("m") as call:
            call.set_output("search", cost=0.25)
        with run.tool("search", {"q": "tides"}) as tool:
            tool.set_output(["moon"])
    with run.step("read it"):
        try:
            with run.tool("read", "moon"):
                raise OSError("gone")
        except OSError:
            run.info("two\\n[2020-01-01T00:00:00Z] [ERROR] \\x1b[2Jlines")
    node.set_output("notes")
run.edge("research", "write", outcome="ok")
with run.node("write"), run.llm("unpriced"):
    run.set_output("Tides.\\n" * 200)
"""


@pytest.fixture
def results(sandbox):
    folder = sandbox.root / "results"
    sandbox.env["SFA_LOGGING_RESULTDIR"] = str(folder)
    return folder


def only_run(results):
    (folder,) = (results / "executions").iterdir()
    return folder


def document(results, name):
    return json.loads((only_run(results) / name).read_text())


def without_times(value):
    if isinstance(value, list):
        return [without_times(item) for item in value]
    if isinstance(value, dict):
        timed = {key: type(value[key]) for key in value if key.endswith(("_ms", "_at"))}
        return {key: without_times(item) for key, item in value.items()} | timed
    return value


def test_documents(sandbox, results):
    assert sandbox.run(RESEARCHER).stderr == ""

    search = {
        "tool_name": "search",
        "arguments": {"q": "tides"},
        "result": ["moon"],
        "duration_ms": int,
    }
    read = {
        "tool_name": "read",
        "arguments": "moon",
        "result": None,
        "duration_ms": int,
        "error": "OSError: gone",
    }
    steps = [
        {
            "iteration": 1,
            "thought": "search first",
            "duration_ms": int,
            "cost": 0.25,
            "tool_calls": [search],
        },
        {"iteration": 2, "thought": "read it", "duration_ms": int, "cost": 0, "tool_calls": [read]},
    ]
    done = {"status": "success", "execution_time_ms": int}
    nodes = [
        {
            "node_id": "research",
            **done,
            "cost": 0.25,
            "output": "notes",
            "react_trace": {"iterations": 2, "thinking_steps": steps},
        },
        {"node_id": "write", **done, "cost": None, "unpriced_calls": 1, "output": None},
    ]
    spec = {
        "id": "researcher",
        "version": "2.0",
        "goal": "tides",
        "nodes": [
            {"id": "research", "name": "research", "type": "react"},
            {"id": "write", "name": "write", "type": None},
        ],
        "routes": [{"from": "research", "to": "write"}],
    }
    total, output = {"total_cost": 0.25, "unpriced_calls": 1}, "Tides.\n" * 200
    metadata = {"executed_at": str, "execution_time_ms": int, **total, "node_results": nodes}
    assert without_times(document(results, "trace.json")) == {**spec, "metadata": metadata}
    assert without_times(document(results, "result.json")) == {
        "id": sandbox.line()["meta"]["runId"],
        "spec": spec,
        "status": "completed",
        **dict.fromkeys(("created_at", "started_at", "ended_at"), str),
        "result": {
            "output": output,
            "duration_ms": int,
            **total,
            "metadata": {"node_results": nodes},
        },
    }
    assert (only_run(results) / "output.txt").read_text() == output
    modes = {stat.S_IMODE(path.stat().st_mode) for path in results.rglob("*")}
    assert IS_WINDOWS or modes == {0o600, 0o700}


def test_log_tells_the_story(sandbox, results):
    sandbox.run(
        "run.set_spec({'goal': 'Explain tides'})\n" + RESEARCHER,
        env={"SFA_LOGGING_RESULTLOGDIR": "elsewhere"},
    )

    text = (sandbox.work / "elsewhere" / f"{only_run(results).name}.log").read_text()
    text = re.sub(
        r"(?m)^\[\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ\] ", "", re.sub(r" in [\d.]+m?s", "", text)
    )
    assert text.splitlines() == [
        "[INFO] Starting agent agent, version unknown",
        "[INFO] Goal: Explain tides",
        "[INFO] Agent: researcher, version 2.0",
        "[INFO] Input: tides",
        "[INFO] Node research started (react)",
        "[INFO] Tools available: 2",
        "[INFO] ReAct iteration 1/15: search first",
        "[INFO] LLM call m completed, cost $0.2500",
        "[INFO] Tool search completed",
        "[INFO] ReAct iteration 2/15: read it",
        "[ERROR] Tool read failed: OSError: gone",
        "[INFO] two",
        "    [2020-01-01T00:00:00Z] [ERROR] \\x1b[2Jlines",
        "[INFO] Node research completed, cost $0.2500",
        "[INFO] Route: research -> write (ok)",
        "[INFO] Node write started",
        "[INFO] LLM call unpriced completed, cost unknown",
        "[INFO] Node write completed, cost unknown",
        "[INFO] Run completed, total cost $0.2500 + 1 unpriced",
    ]
    assert document(results, "trace.json")["goal"] == "Explain tides"


@pytest.mark.parametrize(
    ("ending", "status", "error"),
    [
        ("1 / 0", "failed", "ZeroDivisionError: division by zero"),
        ("os._exit(4)", "failed", "exit status 4"),
        ("raise KeyboardInterrupt", "cancelled", "KeyboardInterrupt"),
        pytest.param(
            "os.kill(os.getpid(), 15)",
            "cancelled",
            "terminated by SIGTERM",
            marks=pytest.mark.posix,
        ),
    ],
)
def test_status_after_each_ending(every_python, results, ending, status, error):
    every_python.run(f"import os\nwith run.node('n'): {ending}")

    result = document(results, "result.json")
    assert (result["status"], result["result"]["error"]) == (status, error)
    assert result["result"]["metadata"]["node_results"][0]["status"] == "failed"


def test_files_can_be_followed_while_it_runs(sandbox, results):
    script = sandbox.agent("with run.node('slow'): print(flush=True); input()")
    process = sandbox.start(sandbox.python, script)
    process.stdout.readline()

    assert document(results, "result.json")["status"] == "running"
    assert "Node slow started" in next((results / "logs").iterdir()).read_text()
    assert json.loads(sandbox.cli("show", "--json").stdout)["status"] == "running"
    assert "still running" in sandbox.cli("render", "last").stderr


BUSY = """
import itertools
for number in itertools.count():
    with sfa_logging.invocation(number) if number % 3 else run.node("outer"):
        with run.node("n"), run.step("s"), run.tool("t", "x" * 9000) as tool:
            tool.set_output(number)
    if not number:
        print(flush=True)
"""


@pytest.mark.parametrize("seed", range(20))
def test_killed_at_any_moment(sandbox, results, seed, capfd):
    from sfa_logging._cli.main import main
    from sfa_logging._journal.finder import RunFinder

    process = sandbox.start(sandbox.python, sandbox.agent(BUSY))
    process.stdout.readline()
    time.sleep(random.Random(seed).uniform(0, 0.03))
    process.kill()
    process.wait()

    for path in results.rglob("*.json"):
        json.loads(path.read_text())
    runs = list(RunFinder(str(sandbox.log)).runs())
    assert {run.status for run in runs if not run.process["invocation"]} == {"killed"}
    for run in runs:
        assert main(["render", run.run_id, "--file", str(sandbox.log)]) == 0
        if run.layouts:
            folder = results / "executions" / run.run_id
            assert json.loads((folder / "result.json").read_text())["status"] == run.status
            assert {"output.txt", "trace.json"} < {path.name for path in folder.iterdir()}
            assert f"Run {run.status}" in (results / "logs" / f"{run.run_id}.log").read_text()


@pytest.mark.posix
def test_runs_that_start_in_the_same_nanosecond(sandbox, results):
    sandbox.run(
        """
        import os, time, sfa_logging._handlers.layouts, portalocker
        time.time_ns = lambda: 1_800_000_000_000_000_000
        reader, writer = os.pipe()
        for number in range(50):
            if os.fork() == 0:
                os.close(writer), os.read(reader, 1)
                sfa_logging.configure()
                raise SystemExit(sfa_logging.current_run().set_output(number))
        os.close(writer)
        for _ in range(50):
            os.wait()
        """,
        set_up="",
    )

    outputs = {path.parent.name: path.read_text() for path in results.rglob("output.txt")}
    assert outputs == {line["meta"]["runId"]: line["outputSummary"] for line in sandbox.lines()}
    assert len(outputs) == 50


@pytest.mark.parametrize(
    "fault",
    [
        "sfa_logging.SFAResultHandler(__file__)",
        "sfa_logging.SFAResultHandler('filtered').addFilter(lambda record: 1 / 0)",
        "sfa_logging.SFAResultHandler('logless', log_directory=__file__)",
    ],
)
@pytest.mark.warns("cannot write to")
def test_failing_layout_costs_no_other_output(sandbox, fault):
    result = sandbox.run(f"sfa_logging.SFAResultHandler('../results')\n{fault}\n{RESEARCHER}")

    assert (result.returncode, result.stderr.count("\n")) == (0, 1)
    assert document(sandbox.root / "results", "result.json")["status"] == "completed"
    assert sandbox.line()["meta"]["costUsd"] == 0.25


@pytest.mark.warns("cannot write")
def test_layout_is_whole_when_the_journal_cannot_be_written(sandbox, results):
    sandbox.log.parent.mkdir()
    (sandbox.log.parent / "runs").touch()

    result = sandbox.run(RESEARCHER)

    assert (result.stderr.count("\n"), sandbox.line()["exitCode"]) == (1, 0)
    assert document(results, "trace.json")["metadata"]["node_results"][0]["output"] == "notes"


@pytest.mark.warns("File too large")
@pytest.mark.posix
def test_full_disk_is_one_warning_and_the_line_is_written(sandbox, results):
    limit = limit_file_size(1200)

    result = sandbox.run(limit + RESEARCHER)

    assert (result.returncode, result.stderr.count("\n")) == (0, 1)
    assert sandbox.line()["meta"]["costUsd"] == 0.25
    assert document(results, "result.json")["status"] == "running"


def test_late_suppress_removes_what_was_this_runs_alone(sandbox, results):
    sandbox.run(RESEARCHER + "run.suppress()\nwith sfa_logging.invocation(), run.node('n'): pass")
    assert sorted(path.name for path in sandbox.root.iterdir()) == ["home", "work"]

    sandbox.run(RESEARCHER)
    before = sorted(sandbox.root.rglob("*"))
    sandbox.run(RESEARCHER + "run.suppress()")
    assert sorted(sandbox.root.rglob("*")) == before


CONFIG = """
import logging.config, sfa_logging
logging.config.dictConfig({
    "version": 1,
    "handlers": {
        "a": {"class": "sfa_logging.SFAResultHandler", "directory": "../results"},
        "z": {"class": "sfa_logging.SFAExecutionHandler", "filename": "../logs/executions.jsonl"},
    },
})
run = sfa_logging.current_run()
"""


def test_layout_that_is_built_before_the_execution_handler_and_then_again(sandbox, home):
    sandbox.run(RESEARCHER + CONFIG, set_up=CONFIG, env={"SFA_LOG_FILE": None})

    (journal,) = sandbox.journals()
    assert document(sandbox.root / "results", "result.json")["result"]["total_cost"] == 0.25
    assert (journal.stem, list(home.iterdir())) == (sandbox.line()["meta"]["runId"], [])


def test_handler_argument_beats_the_shared_config_and_sees_the_whole_run(sandbox):
    config = sandbox.write("config.json", '{"logging": {"resultDir": "from-config"}}')

    sandbox.run(RESEARCHER + "sfa_logging.SFAResultHandler('own')", env={"SFA_CONFIG": config})

    assert not (sandbox.work / "from-config").exists()
    assert "Node research started" in next((sandbox.work / "own/logs").iterdir()).read_text()


def test_one_variable_switches_on_a_tree_of_unchanged_agents(sandbox, results):
    sandbox.agent("pass", name="child.py")

    sandbox.run("import subprocess, sys; subprocess.Popen([sys.executable, 'child.py'])")

    assert wait_until(lambda: len(list(results.rglob("trace.json"))) == 2)


@pytest.mark.posix
@pytest.mark.warns("was deleted")
def test_log_folder_deleted_mid_run(sandbox, results):
    result = sandbox.run(f"import shutil; shutil.rmtree({str(sandbox.log.parent)!r})\n{RESEARCHER}")

    assert result.stderr.count("\n") == 1
    assert document(results, "result.json")["spec"]["goal"] == "tides"


def test_descriptor_that_the_program_closed_and_used_again_is_left_alone(sandbox, results):
    sandbox.run("import os; os.closerange(3, 64); own = open('own', 'w')\n" + RESEARCHER)

    assert (sandbox.work / "own").read_text() == ""
    assert document(results, "result.json")["status"] == "completed"


def test_render_of_a_finished_run_keeps_its_filtered_log(sandbox, results):
    sandbox.run("sfa_logging.SFAResultHandler().setLevel('ERROR'); run.info('private')")

    assert sandbox.cli("render", "last").returncode == 0
    assert "private" not in next((results / "logs").iterdir()).read_text()
