"""Workers, subagents and children with no handler: each call is recorded, budgeted and replayed."""

import json
import os
import shutil
import textwrap
import venv

import pytest

from sfa_logging import History
from tests.support.llm_server import LlmServer, Reply
from tests.support.sandbox import ROOT, wait_until

TALK = """
import json, os, urllib.error, urllib.request
def ask(text, base_url=None):
    body = json.dumps({"model": "local", "messages": [{"role": "user", "content": text}]})
    url = (base_url or os.environ["OPENAI_BASE_URL"]) + "/chat/completions"
    request = urllib.request.Request(url, body.encode(), {"content-type": "application/json"})
    try:
        with urllib.request.urlopen(request) as response:
            return json.load(response)["choices"][0]["message"]["content"]
    except urllib.error.HTTPError as error:
        return "refused: " + error.read().decode()
def say(text):
    print(text, ask(text), flush=True)
"""
# A call has 100 tokens in, and so costs a dollar.
SET_UP = """\
import concurrent.futures, multiprocessing, os, subprocess, sys
from talk import ask, say
def set_up(**options):
    import sfa_logging
    sfa_logging.configure(prices={"local": {"input": 10_000, "output": 0}}, **options)
    return sfa_logging.current_run()
def child(code, **options):
    subprocess.run([sys.executable, "-c", "from talk import *\\n" + code], check=True, **options)
"""
WORKERS = """
def work(method):
    context = multiprocessing.get_context(method)
    with context.Pool(2) as pool:  # It ends with `terminate`.
        print(pool.map(ask, [f"{method} pool 1", f"{method} pool 2"]), flush=True)
    process = context.Process(target=say, args=[f"{method} process"])
    process.start()
    process.join()
    with concurrent.futures.ProcessPoolExecutor(1, context) as executor:
        print(executor.submit(ask, f"{method} executor").result(), flush=True)
"""
METHODS = [
    "spawn",
    pytest.param("fork", marks=pytest.mark.posix),
    pytest.param("forkserver", marks=pytest.mark.posix),
]


@pytest.fixture(autouse=True)
def talking(sandbox, server):
    sandbox.write("talk.py", TALK)
    sandbox.env.update(server.env, SFA_LOGGING_PRICES=None)


def run(sandbox, code, *arguments, **options):
    result = sandbox.run(code, *arguments, set_up=SET_UP, **options)
    assert result.returncode == 0, result.stderr
    return result


def as_json(sandbox, *command):
    result = sandbox.cli(*command, "--json")
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def total(sandbox, *command):
    figures = as_json(sandbox, *command)[0]["total"]
    return figures.get("runs", figures.get("calls")), figures["failed"], figures["costUsd"]


def recorded_prompts(sandbox):
    history = History(sandbox.log)
    calls = [call for path in sandbox.journals() for call in history.load(path.stem).calls]
    return sorted(call.input["messages"][0]["content"] for call in calls)


def assert_replays(sandbox, server, recorded, *command):
    calls = len(server.requests)
    replayed = sandbox.cli(*(command or ("replay", "last", "--in-place")))
    assert (replayed.returncode, replayed.stdout) == (0, recorded.stdout), replayed.stderr
    assert f"{calls} answered" in replayed.stderr
    assert len(server.requests) == calls


@pytest.mark.posix
def test_every_kind_of_process_on_every_python(every_python, server):
    sandbox = every_python
    code = """
        if __name__ == "__main__":
            set_up(record=True)
            for method in ("fork", "spawn", "forkserver"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print(pool.apply(ask, [method]), flush=True)
            if os.fork() == 0:
                say("forked")
                os._exit(0)
            os.wait()
            child("say('child')")
            child("import sfa_logging; sfa_logging.configure(agent='sub'); say('subagent')")
            say("parent")
    """
    recorded = run(sandbox, code)

    expected = ["child", "fork", "forked", "forkserver", "parent", "spawn", "subagent"]
    assert recorded_prompts(sandbox) == expected
    subagent, parent = sandbox.lines()
    assert (subagent["meta"]["costUsd"], parent["meta"]["costUsd"]) == (1, 1)
    assert parent["meta"]["workerUsage"] == {
        "workers": 5,
        "inputTokens": 500,
        "outputTokens": 100,
        "costUsd": 5,
    }
    assert sorted((sandbox.log.parent / "runs").iterdir()) == sandbox.journals()
    assert_replays(sandbox, server, recorded)


@pytest.mark.parametrize("is_set_up_on_import", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_a_budget_holds_in_pools_processes_and_executors(
    sandbox, server, method, is_set_up_on_import
):
    set_up = "set_up(max_calls=3)"
    code = WORKERS + textwrap.dedent(f"""
        {set_up if is_set_up_on_import else ""}
        if __name__ == "__main__":
            {set_up}
            work({method!r})
    """)
    result = run(sandbox, code)

    assert len(server.requests) == 3
    assert "the budget of 3 calls" in result.stdout.splitlines()[-1]
    assert len(recorded_prompts(sandbox)) == 4
    assert sandbox.line()["meta"]["workerUsage"]["costUsd"] == 3


def test_every_command_counts_each_call_once(sandbox, server):
    code = """
        if __name__ == "__main__":
            set_up(record=True)
            with multiprocessing.Pool(1) as pool:
                pool.map(ask, ["one", "two"])
            child("say('three')")
            say("four")
    """
    run(sandbox, code)

    assert len(as_json(sandbox, "requests")) == 4
    assert len(as_json(sandbox, "requests", "--run", "last")) == 4
    assert total(sandbox, "stats") == total(sandbox, "tree") == (1, 0, 4)
    assert total(sandbox, "stats", "--by", "model") == (4, 0, 4)
    assert total(sandbox, "stats", "--by", "project", "--agent", "agent") == (1, 0, 4)
    assert [line["exitCode"] for line in as_json(sandbox, "list")] == [0]
    assert as_json(sandbox, "list", "--unfinished") == []
    shown = sandbox.cli("show", "last").stdout
    assert ("$4.0000" in shown, "killed" in shown) == (True, False), shown
    assert sandbox.cli("pack", "last", "-o", "run.pack").returncode == 0
    assert total(sandbox, "tree", "./run.pack") == (1, 0, 4)

    assert sandbox.cli("prune", "--older-than", "0s").returncode == 0
    assert (sandbox.journals(), total(sandbox, "stats")) == ([], (1, 0, 4))


@pytest.mark.posix
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_terminating_a_busy_pool_loses_no_finished_call(sandbox, server, method):
    server.script("first", Reply(after=0))
    code = f"""
        if __name__ == "__main__":
            set_up(max_cost_usd=100)
            pool = multiprocessing.get_context({method!r}).Pool(1)
            pool.apply(ask, ["finished"])
            pool.apply_async(ask, ["in flight"])
            input()
            pool.terminate()
            pool.join()
            say("afterwards")
    """
    agent = sandbox.start(sandbox.python, sandbox.agent(code, set_up=SET_UP))
    wait_until(lambda: len(server.requests) == 2)
    agent.communicate("\n", timeout=120)

    assert recorded_prompts(sandbox) == ["afterwards", "finished", "in flight"]
    figures = as_json(sandbox, "stats")[0]["total"]
    assert (figures["costUsd"], figures["unpricedCalls"], figures["failed"]) == (2, 1, 0)


def test_a_process_that_makes_no_call_loads_nothing_and_leaves_nothing(sandbox):
    sandbox.write("site/sitecustomize.py", "greeting = 'kept'")
    sandbox.write("other/mine.py", "")
    report = (
        "import sys, sitecustomize; "
        "print(sitecustomize.greeting, [x for x in [*sys.modules, *sys.path] if 'sfa_log' in x"
        " and 'editable' not in x])"
    )
    code = f"""
        set_up(max_calls=1)
        child({report!r})
        child("import mine; say('own path')", env=dict(os.environ, PYTHONPATH="other"))
    """
    result = run(sandbox, code, env={"PYTHONPATH": sandbox.work / "site"})

    assert result.stdout.splitlines() == ["kept []", "own path Reply 1"]
    assert (len(sandbox.journals()), recorded_prompts(sandbox)) == (2, ["own path"])


def test_a_child_that_is_given_few_variables_is_reached(sandbox, server):
    code = """
        set_up(max_calls=1)
        names = ("OPENAI_BASE_URL", "HOME", "SYSTEMROOT")
        child("say('a'); say('b')", env={name: os.getenv(name, "") for name in names})
    """
    run(sandbox, code)
    assert (len(server.requests), recorded_prompts(sandbox)) == (1, ["a", "b"])


def test_export_env_off_keeps_a_recording_to_the_process(sandbox):
    code = """
        run = set_up(record=True, export_env=False)
        assert not {"PYTHONPATH", "SFA_RECORDING", "SFA_WATCH"} & set(os.environ)
        child("say('apart')")
        child("say('linked')", env=run.child_env())
    """
    run(sandbox, code, env={"PYTHONPATH": None})
    assert recorded_prompts(sandbox) == ["linked"]


def test_a_log_that_is_chosen_in_code_has_the_whole_tree(sandbox):
    code = f"""
        set_up(record=True, file={str(sandbox.log)!r})
        child("say('child')")
        child("import sfa_logging; sfa_logging.configure(); say('subagent')")
    """
    run(sandbox, code, env={"SFA_LOG_FILE": None})
    assert (len(sandbox.lines()), recorded_prompts(sandbox)) == (2, ["child", "subagent"])


def test_a_child_may_set_up_a_handler_after_its_first_call(sandbox):
    code = """
        set_up(record=True)
        child("say('before'); import sfa_logging; sfa_logging.configure(); say('after')")
    """
    run(sandbox, code)
    assert recorded_prompts(sandbox) == ["after", "before"]
    assert total(sandbox, "stats") == (2, 0, 2)


def test_a_projects_own_tests_are_left_alone(sandbox, server):
    sandbox.write(
        "own_tests.py",
        """
        import asyncio, os, sys, httpcore, httpx, talk
        from unittest import mock
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        body = lambda text: {"model": "local", "messages": [{"role": "user", "content": text}]}

        mocked = httpx.MockTransport(lambda request: httpx.Response(200, text="mock"))
        print(httpx.Client(transport=mocked).post(url, json=body("mocked")).text)
        answer = lambda *_: httpcore.Response(200, content=b"patched")
        with mock.patch.object(httpcore.ConnectionPool, "handle_request", answer):
            print(httpx.post(url, json=body("patched"), verify=False).text)

        class Retrying(httpx.AsyncBaseTransport):
            def __init__(self):
                self.inner = httpx.AsyncHTTPTransport(verify=False)
            async def handle_async_request(self, request):
                return await self.inner.handle_async_request(request)
        client = httpx.AsyncClient(transport=Retrying())
        print(asyncio.run(client.post(url, json=body("real"))).status_code)

        os.environ["OPENAI_BASE_URL"] = sys.argv[1]
        print(talk.ask("the test's own server"))
        """,
    )
    with LlmServer() as own:
        own.script("own", "own")
        code = f"""
            set_up(max_calls=1)
            subprocess.run([sys.executable, "own_tests.py", "{own.url}/v1"], check=True)
        """
        recorded = run(sandbox, code)
        assert recorded.stdout.split() == ["mock", "patched", "200", "own"]
        assert recorded_prompts(sandbox) == ["real"]
        assert_replays(sandbox, server, recorded)


def test_a_worker_is_captured_wherever_its_code_sends(sandbox, server):
    code = f"""
        if __name__ == "__main__":
            set_up(record=True)
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                pool.apply(ask, ["fixed", "{server.url}/v1"])
    """
    run(sandbox, code, env={"OPENAI_BASE_URL": None, "ANTHROPIC_BASE_URL": None})
    assert recorded_prompts(sandbox) == ["fixed"]


@pytest.mark.parametrize(
    "call",
    [
        "import requests; requests.post(url, json=body)",
        "import openai; openai.OpenAI().chat.completions.create(**body)",
        "import aiohttp, asyncio\n"
        "async def main():\n"
        "    async with aiohttp.request('POST', url, json=body) as reply: await reply.read()\n"
        "asyncio.run(main())",
    ],
    ids=["requests", "openai", "aiohttp"],
)
def test_the_first_call_of_each_client_is_seen(sandbox, call):
    prelude = (
        "url = os.environ['OPENAI_BASE_URL'] + '/chat/completions'\n"
        "body = {'model': 'local', 'messages': [{'role': 'user', 'content': 'first'}]}\n"
    )
    run(sandbox, f"set_up(record=True)\nchild({prelude + call!r})")
    assert recorded_prompts(sandbox) == ["first"]


@pytest.mark.parametrize("flags", [[], ["--proxy"]])
def test_under_sfa_log_run(sandbox, server, flags):
    sandbox.write("job.py", "from talk import say\nsay('one')\nsay('two')")
    command = ["--", sandbox.python, "job.py"]
    env = {"SFA_LOGGING_RECORD": "1"}
    recorded = sandbox.cli("run", *flags, *command, env=env)

    assert (len(sandbox.lines()), recorded_prompts(sandbox)) == (1, ["one", "two"])
    assert as_json(sandbox, "stats")[0]["total"]["inputTokens"] == 200
    assert_replays(sandbox, server, recorded)
    sandbox.cli("run", *flags, "--max-calls", "1", *command)
    assert len(server.requests) == 3


@pytest.mark.posix
def test_a_worker_behind_the_proxy_is_recorded_once(sandbox):
    code = """
        if __name__ == "__main__":
            set_up()
            for method in ("fork", "spawn"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    pool.apply(ask, [method])
    """
    script = sandbox.agent(code, set_up=SET_UP)
    sandbox.cli("run", "--proxy", "--", sandbox.python, script)
    assert recorded_prompts(sandbox) == ["fork", "spawn"]


@pytest.mark.posix
def test_a_workers_marked_tool_is_not_run_again(sandbox, server):
    code = """
        run = set_up(record=True)
        @run.tool("pay", replay=True)
        def pay(amount):
            with open(os.environ["PAYMENTS"], "a") as payments:
                return payments.write(amount)
        with run.node("open at the fork"), multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.apply(pay, ["12"]), pool.apply(ask, ["done"]))
    """
    payments = sandbox.root / "payments"
    sandbox.env["PAYMENTS"] = str(payments)
    assert_replays(sandbox, server, run(sandbox, code))
    assert payments.read_text() == "12"


PRIVATE = """
    text = os.environ["TEXT"]
    if __name__ == "__main__":
        run = set_up(record=True, {options})
        {then}
        for method in multiprocessing.get_all_start_methods()[:2]:
            with multiprocessing.get_context(method).Pool(1) as pool:
                pool.apply(ask, [text])
        child("say(os.environ['TEXT'])")
        child("import sfa_logging; sfa_logging.configure(record_content=True)\\n"
              "say(os.environ['TEXT'])")
        print([value for name, value in os.environ.items() if name != "TEXT"])
"""


@pytest.mark.posix
def test_secrets_and_patterns_given_in_code_are_masked_everywhere(sandbox, tmp_path):
    then = "import sfa_logging; sfa_logging.SFAExecutionHandler(secret_patterns=['vel+um-[0-9]+'])"
    code = PRIVATE.format(options="secrets=['plum orchard']", then=then)
    (tmp_path / "temp").mkdir()
    env = {"TEXT": "a plum orchard, vellum-42", "TMPDIR": tmp_path / "temp"}
    variables = run(sandbox, code, env=env).stdout.splitlines()[-1]

    assert recorded_prompts(sandbox) == ["a ***, ***"] * 4
    assert ("orchard" in variables, "um-[" in variables) == (False, False)
    assert b"orchard" not in sandbox.stored_bytes()
    assert list((tmp_path / "temp").iterdir()) == []


@pytest.mark.warns("for lack of the caller's secrets")
def test_a_child_without_the_secrets_records_no_content(sandbox):
    code = """
        set_up(record=True, secrets=["plum orchard"])
        names = ("OPENAI_BASE_URL", "HOME", "SYSTEMROOT")
        child("ask('a plum orchard')", env={name: os.getenv(name, "") for name in names})
    """
    assert "for lack of" in run(sandbox, code).stderr
    assert b"orchard" not in sandbox.stored_bytes()
    assert total(sandbox, "stats") == (1, 0, 1)


@pytest.mark.posix
def test_record_content_off_holds_everywhere(sandbox):
    run(sandbox, PRIVATE.format(options="record_content=False", then=""), env={"TEXT": "quince"})
    assert b"quince" not in sandbox.stored_bytes()
    assert total(sandbox, "stats") == (2, 0, 4)


@pytest.mark.posix
@pytest.mark.parametrize(("arguments", "then"), [(["--no-log"], ""), ([], "run.suppress()")])
def test_no_log_holds_everywhere_and_so_does_the_budget(sandbox, server, arguments, then):
    code = PRIVATE.format(options="max_calls=1", then=then)
    run(sandbox, code, *arguments, env={"TEXT": "quince"})
    assert (len(server.requests), sandbox.log.parent.exists()) == (1, False)


def test_suppressing_a_run_removes_what_its_workers_recorded(sandbox):
    run(sandbox, "run = set_up(record=True)\nchild('say(\"quince\")')\nrun.suppress()")
    assert sandbox.journals() == []


@pytest.mark.parametrize("method", METHODS)
def test_suppressing_a_run_reaches_the_workers_that_are_running(sandbox, server, method):
    code = f"""
        if __name__ == "__main__":
            run = set_up(record=True)
            context = multiprocessing.get_context({method!r})
            with context.Pool(1) as busy, context.Pool(1) as idle:
                busy.apply(ask, ["quince"])
                run.suppress()
                busy.apply(ask, ["quince"])
                idle.apply(ask, ["quince"])
    """
    run(sandbox, code)
    assert (len(server.requests), b"quince" in sandbox.stored_bytes()) == (3, False)


@pytest.mark.posix
@pytest.mark.parametrize(("flags", "method"), [([], "forkserver"), (["-E"], "spawn")])
def test_workers_that_miss_the_variables_are_reached(sandbox, server, flags, method):
    code = f"""
        if __name__ == "__main__":
            context = multiprocessing.get_context({method!r})
            with context.Pool(1) as pool:
                pool.apply(len, ["A fork server starts here, before set-up."])
            set_up(max_calls=1)
            with context.Pool(1) as pool:
                pool.map(ask, ["a", "b"])
    """
    result = sandbox.execute(sandbox.python, *flags, sandbox.agent(code, set_up=SET_UP))
    assert (result.returncode, result.stderr) == (0, "")
    assert (len(server.requests), recorded_prompts(sandbox)) == (1, ["a", "b"])


def test_the_calls_of_a_killed_runs_workers_still_count(sandbox):
    code = "set_up(record=True)\nchild('say(1)')\nos.kill(os.getpid(), 9)"
    sandbox.run(code, set_up=SET_UP)
    assert total(sandbox, "stats") == total(sandbox, "tree") == (1, 1, 1)
    assert sandbox.cli("prune", "--older-than", "0s").returncode == 0
    assert list(sandbox.log.parent.glob("runs/*")) == []


def test_stored_sample(sandbox):
    shutil.copytree(ROOT / "tests/samples/workers-1", sandbox.log.parent)
    (root,) = History(sandbox.log).tree("last")

    workers = [(node.agent, node.status, node.recorded.cost) for node in root.children]
    assert workers == [("mapper", "completed", 2), ("check", "completed", 1)]
    assert root.entry.meta["workerUsage"]["costUsd"] == 3
    assert total(sandbox, "stats") == (1, 0, 4)


@pytest.mark.warns("lacks sfa-logging")
def test_a_child_without_the_package_runs_as_it_does_alone_and_says_so(sandbox):
    venv.create(sandbox.root / "bare", symlinks=os.name != "nt")
    python = shutil.which("python", path=str(next((sandbox.root / "bare").glob("[bS]*"))))
    code = f"""
        set_up(max_calls=5)
        subprocess.run([{python!r}, "-c", "from talk import *; " + sys.argv[1]], check=True)
    """
    result = run(sandbox, code, "say('unseen'); say('again')", env={"PYTHONPATH": None})
    assert result.stdout == "unseen Reply 1\nagain Reply 2\n"
    (warning,) = result.stderr.splitlines()
    assert "calls to 127.0.0.1 are not recorded, budgeted or replayed" in warning

    with LlmServer() as own:
        result = run(sandbox, code, f"ask('Hi', '{own.url}/v1')", env={"PYTHONPATH": None})
        assert (len(own.requests), result.stderr) == (1, "")
