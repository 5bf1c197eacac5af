"""Capture, resend, replay and a trial against a real model. `make test-model` runs this.

It needs `llama-server` on PATH. The model is the file that GGUF_MODEL names, or else
SmolLM2-135M-Instruct, which is downloaded and converted once.
"""

import os
import socket
import subprocess
from contextlib import suppress
from types import SimpleNamespace

import httpx
import pytest

import sfa_logging
from sfa_logging._llm.messages import reply_messages
from tests.support.llm_calls import APIS, call, recording, replaying
from tests.support.programs import require
from tests.support.replays import age
from tests.support.sandbox import ROOT, read_jsonl, wait_until

pytestmark = pytest.mark.real_model
QUESTION = "What is the capital of France?"


@pytest.fixture(scope="module")
def model_file(pytestconfig):
    require("llama-server")
    if named := os.environ.get("GGUF_MODEL"):
        return named
    from tests.real_model.conversion import convert

    path = pytestconfig.cache.mkdir("models") / "SmolLM2-135M-Instruct.gguf"
    if not path.exists():
        convert(path)
    return path


@pytest.fixture
def llama(sandbox, model_file):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = "--host", "127.0.0.1", "--port", port, "--ctx-size", 2048, "--jinja", "--temp", 0
    log = sandbox.work / ".server.log"
    with log.open("w") as file:
        command = require("llama-server"), "--model", model_file, *options
        process = sandbox.start(*command, stdout=file, stderr=subprocess.STDOUT)
    url = f"http://127.0.0.1:{port}"

    def is_ready():
        assert process.poll() is None, log.read_text()
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/health").is_success

    def stop():
        process.kill()
        process.wait()

    wait_until(is_ready)
    sandbox.env["OPENAI_BASE_URL"] = f"{url}/v1"
    return SimpleNamespace(url=url, stop=stop)


def test_every_format_is_captured_resent_and_replayed_without_the_server(sandbox, llama):
    def agent():
        ways = [(api, stream) for api in APIS for stream in (False, True)]
        return [call(api, llama, QUESTION, model="smollm2", stream=stream) for api, stream in ways]

    sessions, prices = sandbox.root / "sessions", {"smollm2": {"input": 1, "output": 2}}
    with recording(sandbox, session_dir=sessions, prices=prices) as recorded:
        answers = agent()
    assert len(recorded.calls) == 6
    for span in recorded.calls:
        (reply,) = reply_messages(span.output)
        way = span.attributes["api"], span.attributes["stream"]
        print(f"\n{way}: {span.usage} {reply.content!r}", end="")
        assert (span.status, span.attributes["finishReason"]) == ("ok", "stop")
        assert "Paris" in reply.content
        assert span.cost == pytest.approx((span.input_tokens + 2 * span.output_tokens) / 1e6)
    assert len({(span.input_tokens, span.output_tokens) for span in recorded.calls}) == 1

    (index,) = sessions.glob("*/requests.jsonl")
    for entry in read_jsonl(index):
        assert "Paris" in sandbox.cli("resend", sessions / entry["path"]).stdout

    llama.stop()
    with replaying(sandbox, recorded):
        assert agent() == answers


def test_the_example_agent_answers_and_answers_again_without_the_server(sandbox, llama):
    command = sandbox.python, ROOT / "examples" / "chat_agent.py", "--max-tokens", 60, QUESTION
    first = sandbox.execute(*command, env={"SFA_LOGGING_RECORD": 1})
    print(f"\n{first.stdout}{sandbox.cli('requests').stdout}")
    assert (first.returncode, first.stderr) == (0, "")
    meta = sandbox.line()["meta"]
    assert meta["outputTokens"] > 0

    llama.stop()
    second = sandbox.execute(*command, env={"SFA_REPLAY": meta["runId"]})
    assert (second.stdout, second.stderr) == (first.stdout, "")


def test_a_program_is_recorded_and_replayed_through_the_proxy(sandbox, llama):
    code = f"""
        import openai
        messages = [{{"role": "user", "content": {QUESTION!r}}}]
        create = openai.OpenAI(api_key="unused").chat.completions.create
        print(create(model="smollm2", messages=messages).choices[0].message.content)
        for chunk in create(model="smollm2", messages=messages, stream=True):
            print(*(choice.delta.content or "" for choice in chunk.choices), end="")
    """
    program = sandbox.python, sandbox.agent(code, set_up="")
    command = "run", "--proxy", "--proxy-var", "OPENAI_BASE_URL", "--", *program
    first = sandbox.cli(*command)
    assert (first.returncode, first.stdout.count("Paris") > 1) == (0, True), first.stderr
    run = sfa_logging.History(sandbox.log).load(sandbox.line()["meta"]["runId"])
    replies = [reply_messages(span.output)[0].content for span in run.calls]
    assert "\n".join(replies) == first.stdout

    llama.stop()
    assert sandbox.cli(*command, env={"SFA_REPLAY": run.run_id}).stdout == first.stdout


DAILY_AGENT = """
import datetime, os, signal, tempfile, time, openai
client = openai.OpenAI(api_key="unused")
today = datetime.date.today() - datetime.timedelta(int(os.environ.get("DAYS_AGO", 0)))
with tempfile.TemporaryDirectory() as folder:
    messages = [{"role": "system", "content": f"Today is {today}. Answer briefly."}]
    report = f"Repeat this path exactly: {folder}"
    for turn in range(1, 6):
        started = time.perf_counter()
        messages.append({"role": "user", "content": report})
        said = ""
        for chunk in client.chat.completions.create(
            model="smollm2", messages=messages, max_tokens=30, stream=True
        ):
            if turn == int(os.environ.get("DIE_AT", 0)):
                os.kill(os.getpid(), signal.SIGKILL)
            said += "".join(choice.delta.content or "" for choice in chunk.choices)
        print(turn, repr(said.replace(folder, "FOLDER")))
        messages.append({"role": "assistant", "content": said})
        report = f"{turn} passed in {time.perf_counter() - started:.4f}s. Repeat the path {folder}"
"""


def test_a_killed_run_is_resumed_and_replayed_a_week_later_without_the_server(sandbox, llama):
    env = {"SFA_LOGGING_RECORD": 1, "DAYS_AGO": 7, "DIE_AT": 4, "PYTHONUNBUFFERED": 1}
    killed = sandbox.run(DAILY_AGENT, env=env)
    assert (killed.returncode, len(killed.stdout.splitlines())) == (-9, 3)
    age(sandbox, 7)

    resumed = sandbox.cli("replay", "last", "--live")
    print(f"\n{resumed.stdout}{resumed.stderr}")
    assert resumed.stdout.startswith(killed.stdout)
    assert "3 answered of 3 recorded, 2 live, 0 refused" in resumed.stderr

    llama.stop()
    again = sandbox.cli("replay", "last")
    print(again.stderr)
    assert (again.stdout, "5 answered of 5 recorded" in again.stderr) == (resumed.stdout, True)


GEOGRAPHER = """
import json, os, pathlib, sys, urllib.request
system = "Answer the question."
messages = [{"role": "system", "content": system}, {"role": "user", "content": sys.argv[1]}]
body = json.dumps({"model": "smollm2", "messages": messages, "max_tokens": 20}).encode()
reply = urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
pathlib.Path("answer").write_text(json.load(reply)["choices"][0]["message"]["content"])
"""


def test_a_trial_tells_a_harmless_change_from_one_that_cuts_the_answers_short(sandbox, llama):
    sandbox.env["SFA_LOGGING_PRICES"] = '{"smollm2": {"input": 1, "output": 2}}'
    folder = sandbox.work / "geographer"  # The server's log keeps changing the folder above.
    record = {"SFA_LOGGING_RECORD": 1, "SFA_LOGGING_RECORDFILES": 1}
    for question in (QUESTION, "What is the capital of Italy?"):
        sandbox.run(GEOGRAPHER, question, name="geographer/agent.py", cwd=folder, env=record)
        (folder / "answer").unlink()
        sandbox.cli("label", "last", "good")

    def trial_of(new_code):
        sandbox.agent(new_code, "geographer/agent.py")
        options = "--label", "good", "--check", "grep -E 'Paris|Rome' answer", "--max-cost", 0.01
        done = sandbox.cli("trial", *options, cwd=folder)
        print(f"\n{done.stdout}{done.stderr}")
        return done.returncode, done.stdout.splitlines()[-1].partition(",")[0]

    assert trial_of(GEOGRAPHER) == (0, "2 same. 0 live calls")
    assert trial_of(GEOGRAPHER.replace("the question", "truthfully")) == (0, "2 same. 2 live calls")
    assert trial_of(GEOGRAPHER.replace('"max_tokens": 20', '"max_tokens": 2')) == (
        1,
        "2 worse. 2 live calls",
    )
