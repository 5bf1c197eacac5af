import sys

import pytest

from sfa_logging import RunCheckpoint
from tests.support.checkpoints import FILES, Checkpoint

IMPORT = "import sfa_logging\nfrom sfa_logging import RunCheckpoint\n"


def run(sandbox, code, *arguments):
    return sandbox.run(code, *arguments, set_up=IMPORT)


def kept(sandbox, name):
    return Checkpoint(sandbox.work / "k" / name)


def test_all_nine_methods(sandbox):
    sandbox.write("prompt.txt", "Be brief.")
    result = run(
        sandbox,
        """
        import argparse, os, subprocess, sys
        checkpoint = RunCheckpoint("k", "trial", code_snapshot=False)
        checkpoint.start()
        checkpoint.log_metadata(experiment="momentum")
        checkpoint.log_params(argparse.Namespace(window=5, api_key="not-for-you"), fee=0.1)
        checkpoint.snapshot_code(include=["*.txt"])
        checkpoint.log_llm_message("assistant", "Buy.", model="m", tokens=3, meta={"latency_ms": 9})
        checkpoint.log_graph_event("plan", outcome="made")
        checkpoint.log_graph_event("plan", "trade", "ok")
        print("before")
        with checkpoint.tee_process_output():
            subprocess.run([sys.executable, "-c", "print('child')"])
            print("inside")
        print("after")
        checkpoint.record_artifact("prompt.txt", description="The prompt")
        checkpoint.finalize()
        assert os.path.exists(os.path.join(checkpoint.path, "agent.log"))
        checkpoint.log_llm_message("user", "too late")
        checkpoint.finalize()
        """,
    )
    checkpoint = kept(sandbox, "trial")
    assert (result.stdout, result.stderr) == ("before\nchild\ninside\nafter\n", "")
    assert checkpoint.names == FILES
    assert checkpoint.printed.split() == [b"child", b"inside"]
    assert set(checkpoint.code) == {"agent.py", "prompt.txt"}
    params = checkpoint.json("params.json")
    assert params["parameters"] == {"window": 5, "api_key": "***", "fee": 0.1}
    assert (params["run_id"], params["metadata"]) == ("trial", {"experiment": "momentum"})
    (message,) = checkpoint.messages
    assert list(message.values())[1:] == ["assistant", "m", "Buy.", 3, {"latency_ms": 9}]
    graph = checkpoint.json("graph.json")
    assert (graph["nodes"][0]["output"], graph["edges"][0]["to"]) == ("made", "trade")
    assert "prompt.txt\ttext/plain\tThe prompt" in checkpoint.sections["ARTIFACTS INDEX"]
    assert "Exit status: 0 (completed)" in checkpoint.sections["METADATA"]


@pytest.mark.parametrize(
    "code",
    [
        "with RunCheckpoint('k', 'r'): raise KeyError('x')",
        "it = RunCheckpoint('k', 'r').start()\ntry: raise KeyError('x')\nfinally: it.finalize()",
        "RunCheckpoint('k', 'r').log_params(a=1)\nraise KeyError('x')",
    ],
    ids=["with", "finally", "never finalized"],
)
def test_an_exception_is_recorded_and_raised(sandbox, code):
    assert run(sandbox, code).returncode == 1
    metadata = kept(sandbox, "r").sections["METADATA"]
    assert "Exit status: 1 (failed)" in metadata
    assert "KeyError: 'x'" in metadata


def test_checkpoints_in_a_loop_each_hold_their_own_part(sandbox):
    code = """
        for name in ("a", "b"):
            with RunCheckpoint("k", name) as checkpoint, sfa_logging.current_run().node(name):
                checkpoint.log_params({name: 1})
                checkpoint.log_llm_message("user", name)
                open(name + ".txt", "w").close()
                checkpoint.record_artifact(name + ".txt")
            sfa_logging.configure()
        raise SystemExit(5)
    """
    assert run(sandbox, code).stderr == ""
    for _ in range(2):
        for name in ("a", "b"):
            checkpoint = kept(sandbox, name)
            assert [node["name"] for node in checkpoint.json("graph.json")["nodes"]] == [name]
            assert [row["content"] for row in checkpoint.messages] == [name]
            assert checkpoint.json("params.json")["parameters"] == {name: 1}
            assert checkpoint.sections["ARTIFACTS INDEX"].count(".txt") == 1
            assert "Exit status: 0" in checkpoint.sections["METADATA"]
        assert sandbox.cli("render", "a").returncode == 0


def test_inside_an_invocation_it_covers_that_call_only(sandbox):
    code = """
        for name in ("kept", "other"):
            with sfa_logging.invocation() as call:
                if name == "kept":
                    RunCheckpoint("k", "r").start()
                call.edge(name, "end")
    """
    assert run(sandbox, code).stderr == ""
    assert [path.name for path in (sandbox.work / "k").iterdir()] == ["r"]
    assert [edge["from"] for edge in kept(sandbox, "r").json("graph.json")["edges"]] == ["kept"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")
def test_render_completes_one_that_was_killed(sandbox):
    run(sandbox, "import os\nRunCheckpoint('k', 'r').log_params(a=1)\nos.kill(os.getpid(), 9)")
    sandbox.cli("render", "r")
    assert "none (killed)" in kept(sandbox, "r").sections["METADATA"]
    assert kept(sandbox, "r").json("params.json")["parameters"] == {"a": 1}


def test_with_no_log_it_all_works_and_writes_nothing(sandbox):
    code = """
        with RunCheckpoint("k") as checkpoint, checkpoint.tee_process_output():
            checkpoint.log_graph_event("a")
            checkpoint.snapshot_code()
            print(checkpoint.path)
    """
    assert run(sandbox, code, "--no-log").stdout == "None\n"
    assert [path.name for path in sandbox.root.rglob("*") if path.is_file()] == ["agent.py"]


def test_wrong_arguments_raise_at_once():
    with pytest.raises(ValueError, match="needs a directory"):
        RunCheckpoint()
    with pytest.raises(ValueError, match="include must be"):
        RunCheckpoint("k", include=[1])
