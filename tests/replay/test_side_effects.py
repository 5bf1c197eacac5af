"""A replay repeats no write that it can see, and a resume stops before it pays for a guess.

`pay.example` is a made-up name. Each agent leads it to the test's own server by itself.
"""

import json
import signal

import pytest

from sfa_logging._llm.credential_endpoints import is_credential_endpoint
from sfa_logging._llm.hosts import asks_for_credentials
from sfa_logging._llm.request import HttpRequest
from sfa_logging._replay.side_effects import may_change_something
from tests.support.any_server import any_server
from tests.support.replays import TALK

RECORD = {"SFA_LOGGING_RECORD": 1}
CAPTURE = {"SFA_LOGGING_CAPTUREHOSTS": "pay.example"}
SHOP = """
import os, socket, urllib.request
look_up = socket.getaddrinfo
socket.getaddrinfo = lambda host, *rest, **more: look_up("127.0.0.1", *rest, **more)
URL = "http://pay.example:" + os.environ["SHOP_PORT"]
def pay(body=b"{}", path="/charge"):
    try:
        return str(urllib.request.urlopen(URL + path, body).status)
    except OSError as error:
        return str(error)
"""
# It pays after the answers in PAY_AT, and is killed after the tools of the answer KILL_AT.
AGENT = """
import json, os, signal, subprocess, sys
from shop import pay
from talking import talk
get = os.environ.get
messages = [{"role": "user", "content": "Settle the bills"}]
for turn in "123456":
    try:
        messages.append(talk(messages))
    except SystemExit:
        if not get("STUBBORN"):
            raise
    result = "changed" if turn == get("CHANGE_AT") else "done"
    if turn in get("PAY_AT", ""):
        bill = json.dumps({"bill": turn, "note": get("NOTE")}).encode()
        if get("IN_A_CHILD"):
            child = [sys.executable, "-c", f"import shop; print(shop.pay({bill}))"]
            paid = subprocess.check_output(child, text=True)
        else:
            paid = pay(bill)
        result = result if get("CARELESS") else paid
    if turn == get("KILL_AT"):
        os.kill(os.getpid(), signal.SIGKILL)
    messages.append({"role": "user", "content": result})
"""


@pytest.fixture
def shop(sandbox, server):
    sandbox.write("talking.py", TALK)
    sandbox.write("shop.py", SHOP)
    sandbox.agent(AGENT)
    with any_server() as shop:
        sandbox.env["SHOP_PORT"] = shop.server_port
        yield shop


def record(sandbox, **variables):
    return sandbox.execute(sandbox.python, "agent.py", env={**RECORD, **variables})


def bills(shop):
    return "".join(request.body["bill"] for request in shop.requests)


def test_an_offline_replay_posts_nothing_and_does_not_look_like_a_success(sandbox, server, shop):
    sandbox.env.update(PAY_AT="26", CARELESS=1)
    record(sandbox)
    held = sandbox.cli("replay", "last")
    assert (held.returncode, bills(shop)) == (1, "26")
    assert "6 answered of 6 recorded, 0 live, 2 refused" in held.stderr
    assert "pay.example in captureHosts" in held.stderr
    assert "--allow-host pay.example" in held.stderr
    assert sandbox.lines()[-1]["exitCode"] == 0
    assert "replay refused" in sandbox.cli("list").stdout
    assert "but a request was refused" in sandbox.cli("show", "last").stdout

    assert sandbox.cli("replay", "last", "--allow-host", "other.example").returncode == 1
    allowed = sandbox.cli("replay", "last", "--allow-host", "pay.example")
    assert (allowed.returncode, bills(shop), len(server.requests)) == (0, "2626", 6)


@pytest.mark.warns("not sent")
def test_every_client_and_child_is_held_back_but_reads_and_mocks_are_not(sandbox, server, shop):
    code = """
        import os, smtplib, subprocess, sys, urllib.request
        import httpcore, httpx, shop, talking
        talking.ask("Hi")
        def attempt(send):
            try:
                print(send(), flush=True)
            except Exception:
                print("raised", flush=True)
        if "SFA_REPLAY" in os.environ:
            attempt(lambda: httpx.delete(shop.URL).status_code)
            attempt(lambda: httpcore.request("PUT", shop.URL, content=b"{}").status)
            child = "import shop; print('not sent' in shop.pay())"
            subprocess.run([sys.executable, "-c", child])
            mail = smtplib.SMTP(local_hostname="me")
            mail._host, mail.ehlo_resp = "pay.example", b"hello"
            try:
                mail.sendmail("a@pay.example", "b@pay.example", "Paid")
            except PermissionError as error:
                print("MAIL to pay.example" in str(error))
            attempt(lambda: urllib.request.urlopen(shop.URL + "/prices").status)
            attempt(lambda: httpx.post(shop.URL.replace("pay.example", "localhost")).status_code)
            mocked = httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(201)))
            attempt(lambda: mocked.post(shop.URL).status_code)
            print(shop.pay(path="/v1/traces"))
    """
    sandbox.run(code, env=RECORD)
    result = sandbox.cli("replay", "last")
    expected = ["400", "raised", "True", "True", "200", "200", "201", "200"]
    assert result.stdout.split() == expected, result.stderr
    assert [request.path for request in shop.requests] == ["/prices", "/"]
    assert "0 live, 4 refused" in result.stderr
    assert "telemetry that was not sent: POST to pay.example" in result.stderr


@pytest.mark.posix
@pytest.mark.parametrize("stop", [{"KILL_AT": 4}, {"SFA_LOGGING_MAXCALLS": 4}])
@pytest.mark.parametrize("preparation", [CAPTURE, {"CARELESS": 1}])
def test_a_resume_posts_only_what_is_new(sandbox, server, shop, stop, preparation):
    sandbox.env.update(PAY_AT="25", CARELESS=preparation.get("CARELESS"))
    record(sandbox, **stop, **preparation)
    resumed = sandbox.cli("replay", "last", "--live")
    assert "4 answered of 4 recorded, 2 live" in resumed.stderr
    assert (bills(shop), len(server.requests)) == ("25", 6)
    assert ("held back: POST to pay.example" in resumed.stderr) == (preparation is not CAPTURE)


@pytest.mark.parametrize("pay_at", ["2", "4"])
def test_a_model_is_never_told_that_a_repeated_payment_failed(sandbox, server, shop, pay_at):
    sandbox.env.update(PAY_AT=pay_at)
    record(sandbox, SFA_LOGGING_MAXCALLS=4)
    stopped = sandbox.cli("replay", "last", "--live", env={"STUBBORN": 1})
    assert (stopped.returncode, bills(shop), len(server.requests)) == (1, pay_at, 4)
    assert "stopped, because a POST to pay.example was held back" in stopped.stderr
    assert f"add --live-from {int(pay_at) + 1}" in stopped.stderr

    sandbox.cli("replay", "last", "--live-from", int(pay_at) + 1)
    assert (bills(shop), len(server.requests)) == (pay_at, 10 - int(pay_at))


def test_a_stopped_resume_names_the_tool_whose_result_gets_it_through(sandbox, server, shop):
    code = """
        import shop, talking
        charge = run.tool("charge")(shop.pay)
        talking.ask("Bill?"), talking.ask(charge("{}".encode())), print(talking.ask("More?"))
    """
    sandbox.run(code, env={"SFA_LOGGING_MAXCALLS": 2})
    assert "add --recorded-tool charge\n" in sandbox.cli("replay", "last", "--live").stderr

    resumed = sandbox.cli("replay", "last", "--live", "--recorded-tool", "charge")
    assert (resumed.returncode, resumed.stdout, len(shop.requests)) == (0, "Reply 3\n", 1)


@pytest.mark.posix
@pytest.mark.warns("not sent")
@pytest.mark.parametrize("in_a_child", [None, 1])
def test_a_payment_left_in_doubt_is_sent_only_on_request(sandbox, server, shop, in_a_child):
    sandbox.env.update(PAY_AT="4", IN_A_CHILD=in_a_child)
    assert record(sandbox, KILL_AT=4).returncode == -signal.SIGKILL
    stopped = sandbox.cli("replay", "last", "--live")
    assert (stopped.returncode, bills(shop), len(server.requests)) == (1, "4", 4)
    assert "If it was not, --live-from 5 sends it" in stopped.stderr
    assert sandbox.cli("replay", "last", "--live-from", 5).returncode == 0
    assert (bills(shop), len(server.requests)) == ("44", 6)


@pytest.mark.posix
def test_a_recorded_payment_with_another_body_is_not_sent_again(sandbox, server, shop):
    sandbox.env.update(PAY_AT="4")
    record(sandbox, KILL_AT=4, NOTE="first", **CAPTURE)
    stopped = sandbox.cli("replay", "last", "--live", env={"NOTE": "second"})
    assert (stopped.returncode, bills(shop), len(server.requests)) == (1, "4", 4)


@pytest.mark.parametrize(
    "request_with",
    ["body=json.dumps({'password': secret}).encode()", "path='/charge?key=' + secret"],
)
def test_a_request_with_another_secret_does_not_get_the_recorded_answer(
    sandbox, server, shop, request_with
):
    code = f"""
        import json, os, shop
        for secret in os.environ["WORDS"].split():
            print(shop.pay({request_with}))
    """
    sandbox.run(code, env={**RECORD, **CAPTURE, "WORDS": "first-Secret-1 other-Secret-2"})
    assert not any(b"-Secret-" in path.read_bytes() for path in sandbox.journals())

    words = {"WORDS": "other-Secret-2 third-Secret-3 first-Secret-1"}
    result = sandbox.cli("replay", "last", env=words)

    assert result.stdout.splitlines() == ["200", "HTTP Error 400: Bad Request", "200"]
    assert ("a masked value" in result.stderr, len(shop.requests)) == (True, 2)
    assert sandbox.cli("replay", "last", env={"WORDS": "*** ***"}).stdout == "200\n200\n"


def test_a_request_is_answered_although_the_users_own_key_is_another(sandbox, server, shop):
    code = """
        import json, os, shop
        key = os.environ["SHOP_API_KEY"]
        print(shop.pay(json.dumps({"api_key": key}).encode(), "/charge?token=" + key))
    """
    sandbox.run(code, env={**RECORD, **CAPTURE, "SHOP_API_KEY": "first-Secret-1"})
    for key in ("other-Secret-2", "none"):
        assert sandbox.cli("replay", "last", env={"SHOP_API_KEY": key}).stdout == "200\n"
    assert len(shop.requests) == 1


def test_a_trial_holds_back_after_its_live_calls_too(sandbox, server, shop):
    record(sandbox, SFA_LOGGING_MAXCALLS=4)
    variables = {"SFA_REPLAY_TRIAL": 1, "CHANGE_AT": 1, "PAY_AT": "5"}
    tried = sandbox.cli("replay", "last", "--live", env=variables)
    assert "1 answered of 4 recorded, 5 live, 1 refused" in tried.stderr
    assert shop.requests == []


@pytest.mark.posix
@pytest.mark.parametrize("stop", [{"KILL_AT": 4}, {"SFA_LOGGING_MAXCALLS": 4}])
def test_a_resume_that_parts_early_stops_and_can_be_forked_on_purpose(sandbox, server, shop, stop):
    record(sandbox, **stop)
    stopped = sandbox.cli("replay", "last", "--live", env={"CHANGE_AT": 2, "STUBBORN": 1})
    assert (stopped.returncode, len(server.requests)) == (1, 4)
    assert "with 2 of its answers unused" in stopped.stderr
    assert "add --live-from 3" in stopped.stderr
    assert "changed" in stopped.stderr

    forked = sandbox.cli("replay", "last", "--live-from", 3, env={"CHANGE_AT": 2})
    assert (forked.returncode, len(server.requests)) == (0, 8)


def test_a_resume_does_not_run_a_marked_tool_again_for_new_arguments(sandbox, server, shop):
    code = """
        import os, talking
        @run.tool("mail", replay=True)
        def mail(text):
            print("mailed")
        talking.ask("One"), mail(os.environ["TEXT"]), talking.ask("Two")
    """
    assert sandbox.run(code, env={"SFA_LOGGING_MAXCALLS": 1, "TEXT": "Hi"}).stdout == "mailed\n"
    stopped = sandbox.cli("replay", "last", "--live", env={"TEXT": "Hello"})
    assert (stopped.returncode, stopped.stdout, len(server.requests)) == (1, "", 1)
    assert "add --live-from 2" in stopped.stderr


def test_a_batch_of_threads_is_resumed_though_its_answers_are_taken_in_any_order(sandbox, server):
    sandbox.write("talking.py", TALK)
    code = """
        from concurrent.futures import ThreadPoolExecutor
        from talking import ask
        list(ThreadPoolExecutor(4).map(ask, [f"Item {letter}" for letter in "abcdefghijklmnop"]))
    """
    sandbox.run(code, env={"SFA_LOGGING_MAXCALLS": 9})
    resumed = sandbox.cli("replay", "last", "--live")
    assert (resumed.returncode, len(server.requests)) == (0, 16), resumed.stderr


def test_a_record_with_lost_events_or_a_pruned_subagent_is_not_resumed(sandbox, server, shop):
    sandbox.agent("from talking import ask\nask('Part')", name="child.py")
    code = """
        import subprocess, sys
        from talking import ask
        ask("One"), subprocess.run([sys.executable, "child.py"]), ask("Two")
    """
    sandbox.run(code, env={"SFA_LOGGING_MAXCALLS": 2})
    parent, child = sandbox.journals()
    whole = parent.read_text()

    lines = whole.splitlines(keepends=True)
    gap = json.dumps({"v": 2, "type": "gap", "time": json.loads(lines[0])["time"]})
    for damage in (gap, "broken"):
        parent.write_text("".join([*lines[:-1], damage + "\n", lines[-1]]))
        refused = sandbox.cli("replay", parent.stem, "--live")
        assert (refused.returncode, "has lost events" in refused.stderr) == (1, True)

    parent.write_text(whole)
    child.unlink()
    refused = sandbox.cli("replay", parent.stem, "--live")
    assert (refused.returncode, f"{child.stem} is pruned" in refused.stderr) == (1, True)
    assert len(server.requests) == 2


def test_unused_answers_fail_a_replay_whose_calls_may_have_gone_past_it(sandbox, server, shop):
    code = f"""
        import os, subprocess, sys, talking
        talking.ask("One")
        if "SFA_REPLAY" in os.environ:
            child = "import os; os.environ['OPENAI_BASE_URL'] = '{server.url}/v1'\\n"
            child += open("talking.py").read() + "ask('Two')"
            subprocess.run([sys.executable, "-S", "-c", child])
        else:
            talking.ask("Two")
    """
    sandbox.run(code, env=RECORD)
    result = sandbox.cli("replay", "last")
    assert (result.returncode, len(server.requests), "0 live" in result.stderr) == (1, 3, False)
    assert "may have gone past the replay" in result.stderr
    assert sandbox.lines()[-1]["meta"]["replay"]["unused"] == 1
    assert "replay incomplete" in sandbox.cli("list").stdout
    assert "but recorded answers were left unused" in sandbox.cli("show", "last").stdout
    assert '"incomplete"' in sandbox.cli("report", "-o", "-").stdout


@pytest.mark.warns("not sent")
@pytest.mark.parametrize(
    "patch",
    [
        "pass",
        "from gevent import monkey; monkey.patch_all()",
        "import eventlet; eventlet.monkey_patch()",
    ],
)
def test_httpcore_is_refused_at_once(sandbox, server, shop, patch):
    sandbox.run("import talking; talking.ask('Hi')", env=RECORD)
    code = f"""
        {patch}
        import httpcore, os
        httpcore.request("POST", os.environ["OPENAI_BASE_URL"] + "/chat/completions", content=b"1")
    """
    result = sandbox.cli("python", "--replay", "last", sandbox.write("plain.py", code))
    assert (result.returncode, len(server.requests)) == (1, 1)
    assert "0 live, 1 refused" in result.stderr


def test_a_shared_fixture_of_a_replayed_test_calls_no_model(sandbox, server, shop):
    code = """
        import subprocess, sys, pytest, talking

        @pytest.fixture(scope="module")
        def plan():
            subprocess.run([sys.executable, "-c", "import talking; talking.ask('Child')"])
            try:
                return talking.ask("Plan")
            except OSError:
                return None

        @pytest.mark.sfa_replay
        def test_it(plan):
            talking.ask("Go")
    """
    sandbox.write("test_agent.py", code)
    command = sandbox.python, "-m", "pytest", "-q", "-p", "sfa_logging._pytest_plugin"
    variables = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1}
    assert sandbox.execute(*command, "--sfa-record=all", env=variables).returncode == 0
    result = sandbox.execute(*command, env=variables)
    assert (result.returncode, len(server.requests)) == (1, 3)
    assert "tests share the fixture plan" in result.stdout


@pytest.mark.parametrize(
    "url",
    [
        "http://169.254.169.254/latest/api/token",
        "http://[fd00:ec2::254]/latest/api/token",
        "https://sts.amazonaws.com/",
        "https://sts.eu-central-1.amazonaws.com/",
        "https://oidc.us-east-1.amazonaws.com/token",
        "https://oauth2.googleapis.com/token",
        "https://sts.googleapis.com/v1/token",
        "https://iamcredentials.googleapis.com/v1/projects/-/serviceAccounts/a:generateAccessToken",
        "https://login.microsoftonline.com/tenant/oauth2/v2.0/token",
    ],
)
def test_the_clouds_credential_endpoints_are_let_through_and_never_stored(url):
    request = HttpRequest("POST", url, {}, None)
    assert (may_change_something(request), asks_for_credentials(request)) == (False, True)


@pytest.mark.parametrize(
    "url",
    [
        "https://sts.s3.amazonaws.com/",
        "https://sts.amazonaws.com.pay.example/",
        "https://oauth2.googleapis.com/revoke",
        "https://pay.example/token",
        "http://localhost.pay.example/",
        "http://127.0.0.1.pay.example/",
        "http://localhost@pay.example/",
        "http://10.0.0.1/",
    ],
)
def test_a_look_alike_is_held_back(url):
    assert not is_credential_endpoint(url)
    assert may_change_something(HttpRequest("POST", url, {}, None))
    assert not may_change_something(HttpRequest("HEAD", url, {}, None))
