import json
import os
import re
import shutil
import signal
import sys

import pytest

from tests.support.checkpoints import FILES, WITH_FLAGS, Checkpoint
from tests.support.llm_server import LlmServer, Reply
from tests.support.programs import require

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")
WORK = """
    import sys
    with run.node("research", type="react"), run.step("look it up"):
        with run.llm("m", request={"messages": [{"role": "user", "content": "why?"}]}) as call:
            call.set_output("because", input_tokens=7, output_tokens=2)
        with run.tool("search", {"q": "x"}) as tool:
            tool.set_output(["hit"])
    run.edge("research", "write", outcome="ok")
    with open("table.csv", "w") as file:
        file.write("a,b")
    run.artifact("table.csv", description="The table")
    with run.node("write"):
        print("working", flush=True)
        if sys.stdin.readline():
            raise ValueError("no ink")
"""


def assert_complete(checkpoint, status):
    sections = checkpoint.sections
    assert checkpoint.names == FILES
    assert f"Exit status: {status}\n" in sections["METADATA"]
    assert "assistant, model m, 2 tokens, 7 input tokens\n    because" in sections["LLM MESSAGES"]
    assert "edge research -> write (ok)" in sections["AGENT GRAPH"]
    assert sections["BACKTEST LOG"].startswith("working\n")
    assert "artifacts/table.csv\t" in sections["ARTIFACTS INDEX"]
    assert (checkpoint.path / "artifacts" / "table.csv").read_text() == "a,b"


def test_a_run_leaves_every_file(sandbox, checkpoints):
    sandbox.run(WORK, "--depth", "3")
    checkpoint = checkpoints.only()
    assert_complete(checkpoint, "0 (completed)")
    assert checkpoint.path.name == sandbox.line()["meta"]["runId"]
    assert checkpoint.json("params.json")["arguments"] == ["--depth", "3"]
    assert list(checkpoint.messages[1]) == [
        "timestamp",
        "role",
        "model",
        "content",
        "tokens",
        "meta",
    ]
    graph = checkpoint.json("graph.json")
    assert [node["name"] for node in graph["nodes"]] == ["research", "write"]
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.]{12}Z", graph["edges"][0]["timestamp"])
    (call,) = graph["tool_calls"]
    assert (call["arguments"], call["result"]) == ({"q": "x"}, ["hit"])
    assert call["node"] == graph["nodes"][0]["id"]


@posix
def test_all_of_it_is_private(sandbox, checkpoints, home):
    sandbox.run(WORK)
    made = [checkpoints.directory, *checkpoints.directory.rglob("*"), *home.rglob("*")]
    assert {path.stat().st_mode & 0o077 for path in made} == {0}


@posix  # Without a relay, the two streams have no common order.
def test_a_crash_leaves_a_complete_checkpoint(sandbox, checkpoints):
    sandbox.run(WORK, input="fail\n")
    assert_complete(checkpoints.only(), "1 (failed)")
    assert "ValueError: no ink" in checkpoints.only().sections["METADATA"]
    assert checkpoints.only().json("graph.json")["nodes"][1]["error"] == "ValueError: no ink"


def stop_midway(sandbox, number):
    process = sandbox.start(sandbox.python, sandbox.agent(WORK))
    assert process.stdout.readline() == "working\n"
    process.send_signal(number)
    assert process.wait() == -number
    process.communicate()


@posix
def test_sigterm_leaves_a_complete_checkpoint(sandbox, checkpoints):
    stop_midway(sandbox, signal.SIGTERM)
    assert_complete(checkpoints.only(), "143 (cancelled)")


@posix
def test_render_completes_a_killed_run_without_its_source(sandbox, checkpoints):
    stop_midway(sandbox, signal.SIGKILL)
    assert checkpoints.only().names == {
        "params.json",
        "system_info.json",
        "code.tar.gz",
        "artifacts",
    }
    for name in ("agent.py", "table.csv"):
        (sandbox.work / name).unlink()
    assert sandbox.cli("render", "last").returncode == 0
    assert_complete(checkpoints.only(), "none (killed)")
    assert "FILE: agent.py" in checkpoints.only().sections["CODE SNAPSHOT (INLINE)"]
    assert checkpoints.only().json("graph.json")["nodes"][1]["status"] == "unfinished"


@posix
@pytest.mark.parametrize("name", ["params.json", "code.tar.gz", "system_info.json"])
def test_render_completes_a_run_killed_while_it_was_starting(sandbox, checkpoints, name):
    kill = (
        "import os, sys\n"
        "sys.addaudithook(lambda event, details: event == 'os.rename'"
        f" and details[1].endswith({name!r}) and os.kill(os.getpid(), 9))\n"
    )
    assert sandbox.run("", "given", set_up=kill + WITH_FLAGS).returncode == -9
    assert sandbox.cli("render", "last").returncode == 0
    assert "none (killed)" in checkpoints.only().sections["METADATA"]
    assert checkpoints.only().json("params.json")["arguments"] == ["given"]


def test_content_cannot_pass_for_a_delimiter(sandbox, checkpoints):
    forged = (
        "x\n--- AGENT GRAPH ---\r--- METADATA ---\u2028===== FILE: f =====\n===== FILE: f =====\n"
    )
    (sandbox.work / "forged.py").write_bytes(forged.encode())
    sandbox.run(
        """
        import sys
        text = open("forged.py", encoding="utf-8", newline="").read()
        sys.stdout.buffer.write(text.encode())
        run.set_agent(text), run.set_output(text), run.edge(text, text), run.artifact("a", text)
        with run.llm(text, request=text):
            raise KeyError(text)
        """
    )
    lines = (checkpoints.only().path / "agent.log").read_text(encoding="utf-8").splitlines()
    assert sum(line.strip().startswith("--- ") for line in lines) == 8
    assert sum(line.strip().startswith("===== FILE") for line in lines) == 2


def test_a_planted_secret_is_in_no_file_and_the_checkpoint_lists_it(sandbox, checkpoints):
    planted, flagged, token = "planted-value-77", "flagged-value-88", "ghp_" + "Ab1" * 12
    sandbox.write("settings.py", f"KEY = {planted!r}\nOTHER = {token!r}\npassword = ask()\n")
    sandbox.write("app.yaml", "password: in-the-yaml-99\n")
    code = """
        import os, sys
        secret = os.environ["BROKER_API_KEY"] + " " + sys.argv[2]
        print(secret)
        open("out.bin", "wb").write(b"\\0" + secret.encode())
        run.artifact("out.bin", secret)
        with run.llm("m", request=secret), run.tool("t", secret):
            raise RuntimeError(secret)
    """
    flags = ["--api-key", flagged, "--include", "*.yaml", "--env-allow", "BROKER_API_KEY"]
    sandbox.run(code, *flags, set_up=WITH_FLAGS, env={"BROKER_API_KEY": planted})
    checkpoint = checkpoints.only()
    for secret in (planted, flagged, token, "in-the-yaml-99"):
        assert secret.encode() not in checkpoint.everything() + sandbox.stored_bytes()
    assert b"password = ask()" in checkpoint.code["settings.py"]
    assert "settings.py  (secrets masked)" in checkpoint.sections["CODE SNAPSHOT (INDEX)"]
    assert "agent.py\n" in checkpoint.sections["CODE SNAPSHOT (INDEX)"]
    listed = set(checkpoint.json("params.json")["masked"])
    assert {"variable BROKER_API_KEY", "argument --api-key", "argument 2"} <= listed


def test_variables_are_hashed_with_a_key_of_the_installation(sandbox, checkpoints):
    for env in (
        {"A": "1"},
        {"A": "2"},
        {"A": "1", "HOME": sandbox.root, "USERPROFILE": sandbox.root},
    ):
        sandbox.run("", "--env-allow", "B,C", set_up=WITH_FLAGS, env={"B": "b", "D": "d", **env})
    first, changed, elsewhere = (
        each.json("params.json")["environment"] for each in checkpoints.all()
    )
    assert first["B"] == "b"
    assert re.fullmatch("hmac:[0-9a-f]{16}", first["D"])
    assert first["D"] == changed["D"] != elsewhere["D"]
    assert first["A"] != changed["A"]


def test_artifacts_survive_deletion_change_and_equal_names(sandbox, checkpoints):
    result = sandbox.run("""
        import os, pathlib
        for name in ("a/r.txt", "b/r.txt", "backtest.log", "plots/1.svg", "plots/.env"):
            pathlib.Path(name).parent.mkdir(exist_ok=True)
            pathlib.Path(name).write_text(name)
        for name in ("a/r.txt", "b/r.txt", "backtest.log", "plots", "later.png", "never.png"):
            run.artifact(name, "about " + name)
        os.remove("a/r.txt")
        pathlib.Path("b/r.txt").write_text("changed since")
        pathlib.Path("later.png").write_text("made later")
    """)
    folder = checkpoints.only().path / "artifacts"
    files = (path for path in folder.rglob("*") if path.is_file())
    assert {path.relative_to(folder).as_posix(): path.read_text() for path in files} == {
        "backtest.log": "",
        "r.txt": "a/r.txt",
        "r-2.txt": "changed since",
        "backtest-2.log": "backtest.log",
        "plots/1.svg": "plots/1.svg",
        "later.png": "made later",
    }
    index = checkpoints.only().sections["ARTIFACTS INDEX"]
    assert "artifacts/later.png\timage/png\tabout later.png\n" in index
    assert "about never.png (not stored: " in index
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.warns("the run id")
def test_a_run_id_never_overwrites_or_escapes(sandbox, checkpoints):
    for name in ("mine", "mine", "../../out"):
        sandbox.run("", "--run-id", name, set_up=WITH_FLAGS)
    sandbox.run(
        "", "--run-id=mine", set_up=WITH_FLAGS, env={"SFA_LOG_FILE": sandbox.root / "other"}
    )
    assert [each.names for each in checkpoints.all()] == [FILES] * 4


def test_a_late_suppress_removes_the_checkpoint_and_keeps_the_output(sandbox, checkpoints):
    code = "print('before'); run.artifact('agent.py'); run.suppress(); print('after')"
    result = sandbox.run(code)
    assert (result.stdout, result.stderr) == ("before\nafter\n", "")
    assert not checkpoints.directory.exists()


def test_prune_deletes_only_what_was_written(sandbox, checkpoints):
    sandbox.write("plots/deep/1.svg", "")
    sandbox.run("run.artifact('plots'); run.artifact('notes.txt')")
    sandbox.run(WORK)
    notes = checkpoints.all()[0].path / "artifacts" / "notes.txt"
    notes.write_text("mine")
    assert sandbox.cli("prune", "--older-than", "0s").returncode == 0
    assert sorted(checkpoints.directory.rglob("*")) == [notes.parents[1], notes.parent, notes]
    assert (sandbox.work / "table.csv").exists()


@pytest.mark.warns("cannot write to")
def test_an_unwritable_directory_is_one_warning(sandbox):
    (sandbox.work / "file").touch()
    result = sandbox.run("print('fine')", "--checkpoint-dir", "file/x", set_up=WITH_FLAGS)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (0, "fine\n", 1)


def test_the_handler_works_from_a_dict_config(sandbox):
    handler = {"class": "sfa_logging.SFACheckpointHandler", "directory": "k", "tee": False}
    config = {"version": 1, "handlers": {"k": {**handler, "include": ["*.txt"]}}}
    sandbox.write("a.txt", "")
    set_up = f"import logging.config\nlogging.config.dictConfig({config})\n"
    assert sandbox.run("print('x')", set_up=set_up * 2).stderr == ""
    (checkpoint,) = map(Checkpoint, (sandbox.work / "k").iterdir())
    assert (set(checkpoint.code), checkpoint.printed) == ({"agent.py", "a.txt"}, b"")


def test_sfa_log_python_checkpoints_an_unchanged_program(sandbox):
    sandbox.write("plain.py", "import sys; print(sys.argv[1:])")
    result = sandbox.cli("python", "--checkpoint-dir", "k", "--run-id", "r", "plain.py", "-x")
    checkpoint = Checkpoint(sandbox.work / "k" / "r")
    assert checkpoint.printed.decode() == result.stdout == "['-x']\n"
    assert set(checkpoint.code) == {"plain.py"}
    assert checkpoint.json("params.json")["arguments"] == ["-x"]


def test_each_call_of_a_server_shares_the_snapshot_and_is_not_teed(sandbox, checkpoints):
    sandbox.run("""
        for number in range(2):
            with sfa_logging.invocation(input=number, agent="call") as call:
                print("serving", number)
                call.artifact("agent.py")
    """)
    process, *calls = checkpoints.all()
    assert process.printed.split() == b"serving 0 serving 1".split()
    assert [call.json("params.json")["input"] for call in calls] == [0, 1]
    for call in calls:
        assert (call.names, call.printed) == (FILES, b"")
        assert (call.path / "code.tar.gz").samefile(process.path / "code.tar.gz")
        assert "artifacts/agent.py" in call.sections["ARTIFACTS INDEX"]


def test_another_copy_can_be_run_from_the_checkpoint_alone(sandbox, checkpoints):
    sandbox.write("pyproject.toml", "")
    sandbox.write("app/prices.py", "def price(symbol): return len(symbol) * 11")
    code = """
        import json, os, sys, openai, prices
        client = openai.OpenAI(base_url=os.environ["OPENAI_BASE_URL"])
        messages = [{"role": "system", "content": "Be brief."}]
        messages.append({"role": "user", "content": " ".join(sys.argv[1:])})
        while True:
            reply = client.chat.completions.create(model="m", messages=messages).choices[0].message
            messages.append(reply.model_dump(exclude_none=True))
            for call in reply.tool_calls or sys.exit(print(reply.content)):
                answer = prices.price(**json.loads(call.function.arguments))
                print("price", answer)
                messages.append({"role": "tool", "tool_call_id": call.id, "content": str(answer)})
    """
    with LlmServer() as server:
        server.script(Reply(tool_calls=[("price", {"symbol": "ACME"})]), "Buy at 44.")
        first = sandbox.run(code, "Buy", "ACME?", name="app/agent.py", env=server.env)
        checkpoint, elsewhere = checkpoints.only(), sandbox.root / "elsewhere"
        shutil.rmtree(sandbox.work)
        elsewhere.mkdir()
        sandbox.execute(require("tar"), "xzf", checkpoint.path / "code.tar.gz", cwd=elsewhere)
        params = checkpoint.json("params.json")
        env = {**server.env, "SFA_REPLAY": params["run_id"]}
        command = sandbox.python, params["script"], *params["arguments"]
        again = sandbox.execute(*command, cwd=elsewhere, env=env)
    assert (again.returncode, again.stderr) == (0, "")
    assert again.stdout == first.stdout == "price 44\nBuy at 44.\n"
    assert len(server.requests) == 2
    said = [(row["role"], row["meta"].get("finish_reason")) for row in checkpoint.messages]
    assert said == [
        ("system", None),
        ("user", None),
        ("assistant", "tool_calls"),
        ("tool", None),
        ("assistant", "stop"),
    ]
    assert json.loads(checkpoint.messages[2]["meta"]["tool_calls"][0]["arguments"]) == {
        "symbol": "ACME"
    }


def test_run_id_that_arrives_after_recording_has_begun(sandbox, checkpoints):
    arguments = ["--run-id=late", "--env-allow=A", "--env-allow=B,C"]
    set_up = "import sfa_logging; sfa_logging.configure()\n" + WITH_FLAGS

    result = sandbox.run("print('after')", *arguments, set_up=set_up, env=dict.fromkeys("ABC", "1"))

    checkpoint = checkpoints.only()
    assert (result.stderr, checkpoint.path.name, checkpoint.printed) == ("", "late", b"after\n")
    assert (
        [path.stem for path in sandbox.journals()] == [sandbox.line()["meta"]["runId"]] == ["late"]
    )
    assert [checkpoint.json("params.json")["environment"][name] for name in "ABC"] == ["1"] * 3
    assert "agent.py" in checkpoint.code


def test_secrets_in_literals_and_in_coloured_output(sandbox, checkpoints):
    harmless = 'names = {"api_key": "SERVICE_API_KEY", "Authorization": "Bearer %s", "key": "sort"}'
    code = f"""
        API_KEY = "a1b2c3d4e5f6"
        db_password: str = 'hunter2'
        {harmless}
        print("acme-\\x1b[1m4821\\x1b[0m-live\\n\\x1b[1mplain")
    """

    sandbox.run(code, env={"MY_TOKEN": "acme-4821-live"})

    checkpoint = checkpoints.only()
    assert checkpoint.printed == b"***\n\x1b[1mplain\n"
    assert harmless.encode() in checkpoint.code["agent.py"]
    for secret in (b"a1b2c3d4e5f6", b"hunter2", b"acme-4821-live"):
        assert secret not in checkpoint.everything()


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.warns("cannot pass on")
@pytest.mark.posix
def test_output_that_the_relay_cannot_deliver_is_reported(sandbox, checkpoints):
    with open("/dev/full", "w") as full:
        result = sandbox.run("print('hello')", stdout=full)

    assert "cannot pass on the program's output" in result.stderr
    assert checkpoints.only().printed == b"hello\n"


def test_refused_request_is_an_error_and_not_the_models_word(sandbox, checkpoints):
    with LlmServer() as server:
        server.script(Reply("bad key query-secret-1", status=401))
        code = """
            import httpx, os
            url = os.environ["OPENAI_BASE_URL"] + "/chat/completions?key=query-" + "secret-1"
            body = {"model": "m", "messages": [{"role": "user", "content": "placeholder"}]}
            httpx.post(url, json=body, headers={"authorization": "Bearer " + "placeholder"})
        """
        sandbox.run(code, env=server.env)

    question, error = checkpoints.only().messages
    assert (question["content"], error["role"]) == ("placeholder", "error")
    assert b"query-secret-1" not in sandbox.stored_bytes()


def test_parameters_of_any_shape(sandbox):
    sandbox.run("""
        import collections
        with sfa_logging.RunCheckpoint("../ck", run_id="r") as checkpoint:
            checkpoint.log_params(["--x", "1"])
            checkpoint.log_params(collections.namedtuple("Config", "window")(20))
    """)

    parameters = json.loads((sandbox.root / "ck/r/params.json").read_text())["parameters"]
    assert parameters == {"values": ["--x", "1"], "window": 20}


def test_a_progress_bar_takes_one_line_of_agent_log(sandbox, checkpoints):
    sandbox.run("""
        import sys, tqdm
        for step in tqdm.trange(6000, mininterval=0, miniters=1, desc="outer"):
            if step == 2000:
                tqdm.tqdm.write("a real line", file=sys.stderr)
                for _ in tqdm.trange(50, mininterval=0, leave=False, desc="inner"):
                    pass
    """)
    assert len(checkpoints.only().printed) > 256 * 1024
    real, bar = checkpoints.only().sections["BACKTEST LOG"].split("\n")[:2]
    assert (real, bar[:11]) == ("a real line", "outer: 100%")
    assert len(checkpoints.only().sections["BACKTEST LOG"]) < 200


def test_images_and_long_values_are_notes_in_agent_log(sandbox, checkpoints):
    sandbox.run("""
        import base64, random
        data = base64.b64encode(random.Random(1).randbytes(300_000)).decode()
        run.set_input({"task": "describe it", "image": f"data:image/png;base64,{data}"})
        run.set_output("many words " * 50_000)
        run.meta["scan"] = data[:2000]
        print({"type": "base64", "data": data[:40_000]})
    """)
    checkpoint = checkpoints.only()
    shown = json.loads(checkpoint.sections["PARAMETERS"])["input"]
    assert shown == {"task": "describe it", "image": "[base64: image/png, 300,000 bytes]"}
    assert "[base64: 30,000 bytes]" in checkpoint.sections["BACKTEST LOG"]
    assert "all of it is in journal.jsonl" in checkpoint.sections["METADATA"]
    assert (checkpoint.path / "agent.log").stat().st_size < 60_000
    assert len(checkpoint.json("params.json")["input"]["image"]) > 400_000
