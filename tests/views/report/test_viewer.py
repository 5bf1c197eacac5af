import http.client
import json
import signal
import socket
import sys
from pathlib import Path
from urllib.parse import urlencode, urlsplit
from urllib.request import url2pathname

import pytest
from playwright.sync_api import expect

from sfa_logging._journal.file import Journal
from sfa_logging._journal.finder import RunFinder
from sfa_logging._views.report.live import LiveSession
from sfa_logging._views.report.pool import LONGEST_TEXT
from tests.support.pages import RECORD, chosen, copied_by, row, tile
from tests.support.records import append, record
from tests.support.sandbox import wait_until

OBEDIENT = """
    import subprocess, sys
    print(flush=True)
    for line in sys.stdin:
        exec(line.replace("|", "\\n"))
        print(flush=True)
"""
TASK = """
    import sys
    run.set_input(sys.argv[1])
    with run.llm("warm-up", "Hello") as call:
        call.set_output("Hi")
    with run.llm("decide", f"Please {sys.argv[1]} the <b>old</b> files.") as call:
        call.set_output("Very well", cost=len(sys.argv[1]))
"""


@pytest.fixture
def agent(sandbox):
    """A running agent, which does what `tell` says."""
    env = {**RECORD, "SFA_SESSION_ID": "live"}
    process = sandbox.start(sandbox.python, sandbox.agent(OBEDIENT), env=env)
    process.stdout.readline()
    return process


def tell(agent, code):
    print(code, file=agent.stdin, flush=True)
    assert agent.stdout.readline(), agent.stderr.read()


def ask(address, path=None, method="GET", **headers):
    parts = urlsplit(address)
    connection = http.client.HTTPConnection(parts.netloc)
    try:
        connection.request(method, path or f"{parts.path}?{parts.query}", headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def test_the_history_leads_to_the_cause_and_back_and_takes_in_new_runs(sandbox, view):
    page = view()
    expect(page.get_by_text("No run matches.")).to_be_visible()
    append(sandbox.log, record("fine"))
    sandbox.run("with run.tool('upload'): raise OSError('full')", env=RECORD)
    expect(page.locator("tr.summary .badge")).to_have_text(["failed", "ok"])
    page.get_by_role("button", name="Failures only").click()
    page.get_by_role("link", name="agent").click()
    expect(chosen(page)).to_have_text("upload")
    expect(page.locator(".block.error")).to_have_text("OSError: full")
    page.get_by_role("link", name="History").click()
    expect(page.locator("tr.summary .badge")).to_have_text(["failed"])


def test_a_running_agent_updates_in_place(sandbox, agent, view):
    sandbox.agent("with run.tool('late'): pass", "helper.py")
    tell(agent, "first = run.node('first'); first.__enter__(); env = run.child_env()")
    tell(agent, "first.__exit__(None, None, None)")
    tell(agent, "for n in range(90):|  with run.tool(f'tool {n}', 'some words'): pass")
    page = view("last")
    page.get_by_role("tree").evaluate("(tree) => tree.scrollTop = 1000")
    row(page, "tool 50").click()
    page.locator(".block pre", has_text="some words").select_text()
    place = row(page, "tool 50").bounding_box()
    tell(agent, "subprocess.run([sys.executable, 'helper.py'], env=env)")
    tell(agent, "with run.llm('model') as call: call.set_output('', cost=0.25)")
    expect(tile(page, "Cost")).to_have_text("$0.2500")
    expect(tile(page, "Runs")).to_have_text("2")
    agent.communicate()
    expect(page.locator(".heading .badge")).to_have_text("completed")
    expect(chosen(page)).to_have_text("tool 50")
    assert row(page, "tool 50").bounding_box() == place
    assert page.evaluate("String(getSelection())") == "some words"


def test_open_details_and_a_search_keep_up_until_the_viewer_ends(agent, serve, new_page):
    server, address = serve("last")
    page = new_page(address, address.rpartition("/")[0])
    tell(agent, "run.warning('a first word')")
    expect(page.locator("#section-Log")).to_contain_text("a first word")
    page.get_by_role("searchbox").fill("heron")
    expect(page.locator("#count")).to_have_text("0 of 1 row")
    tell(agent, "with run.tool('look', 'a heron'): pass")
    expect(page.locator(".row:not(.context) .name")).to_have_text(["look"])
    server.kill()
    expect(page.get_by_role("alert")).to_have_text("Not live: sfa-log view has ended.")


def test_the_history_shows_a_running_agent_and_then_its_death(agent, view):
    page = view()
    expect(page.locator("tr.summary .badge")).to_have_text("running")
    agent.kill()
    expect(page.locator("tr.summary .badge")).to_have_text("killed")


def test_a_long_text_comes_on_demand_and_whole(sandbox, view):
    half = f"'word ' * {LONGEST_TEXT // 8}"
    sandbox.run(f"with run.tool('long', {half} + 'middle' + {half}): pass", env=RECORD)
    page = view("last", permissions=["clipboard-read", "clipboard-write"])
    assert "word " * 20 not in page.content()
    page.get_by_role("searchbox").fill("middle")
    expect(page.locator("mark")).to_be_in_viewport()
    expect(page.get_by_role("button", name="All 1,250,006 characters")).to_be_visible()
    assert len(copied_by(page.get_by_label("Copy this text"))) == 1_250_006


def test_two_runs_stand_side_by_side_at_the_call_where_they_part(sandbox, view):
    for verb in ("keep", "delete"):
        sandbox.run(TASK, verb, env=RECORD)
    page = view()
    for number, name in ((1, "Compare…"), (0, "Compare with")):
        page.locator("tr.summary button").nth(number).click()
        page.get_by_role("button", name=name).click()
    expect(page.locator("h2")).to_have_text("They part at call 2 of agent")
    expect(page.locator("del, ins")).to_have_text(["keep", "delete"])
    expect(page.locator(".change pre").first).to_contain_text("the <b>old</b> files")
    expect(tile(page, "Cost")).to_contain_text(["$4.0000", "$6.0000"])
    for side, verb in (("A", "keep"), ("B", "delete")):
        frame = page.get_by_title(f"Timeline of run {side}").content_frame
        expect(frame.locator(".block.user")).to_contain_text(f"Please {verb}")


def test_a_pack_from_elsewhere_can_be_compared_with_a_run(sandbox, serve):
    sandbox.run(TASK, "keep", env={**RECORD, "SFA_LOG_FILE": "far/log.jsonl"})
    sandbox.cli("pack", "last", "-o", "far.pack", "--file", "far/log.jsonl")
    sandbox.run(TASK, "delete", env=RECORD)
    status, html = ask(serve("far.pack", "last")[1])
    assert (status, '["keep","delete"]' in html) == (200, True)


def test_only_what_was_appended_is_read(sandbox, agent, monkeypatch):
    tell(agent, "for n in range(50):|  with run.tool('early'): run.info('hello')")
    live = LiveSession(RunFinder(str(sandbox.log)), "live")
    top = live.advance().data([])["first"]
    live.details([top])
    size, starts, lines = sandbox.journals()[0].stat().st_size, [], Journal.lines

    def noting_lines(journal, position=0, **options):
        starts.append(position)
        return lines(journal, position, **options)

    monkeypatch.setattr(Journal, "lines", noting_lines)
    tell(agent, "with run.tool('late'): pass")
    assert live.advance().rows[-1].name == "late"
    live.details([top])
    assert starts == [size, size]


def test_it_serves_only_its_own_pages_to_those_who_have_the_address(sandbox, serve):
    sandbox.run("run.set_input('a private task')", env=RECORD)
    sandbox.run("run.set_input('elsewhere')", env={**RECORD, "SFA_LOG_FILE": "far/log.jsonl"})
    (far,) = (sandbox.work / "far" / "runs").glob("*.jsonl")
    _, address = serve()
    parts = urlsplit(address)
    assert parts.hostname == "127.0.0.1"
    assert "a private task" in ask(address)[1]
    assert ask(address, Host="localhost:8400")[0] == 200
    for status, request in [
        (403, {"path": "/"}),
        (403, {"path": parts.path[:-2] + "/"}),
        (403, {"path": "/%ff/session"}),
        (403, {"Host": f"example.test:{parts.port}"}),
        (403, {"Host": "127.0.0.1.example.test"}),
        (405, {"method": "POST"}),
        (405, {"method": "DELETE"}),
        (404, {"path": parts.path + "../../logs/executions.jsonl"}),
        (404, {"path": parts.path + "session?" + urlencode({"id": far})}),
        (404, {"path": parts.path + "details?id=x&source=7"}),
        (404, {"path": parts.path + "compare"}),
    ]:
        answer = ask(address, **request)
        assert (answer[0], "private" in answer[1]) == (status, False), request


@pytest.mark.skipif(sys.platform == "win32", reason="signals, and a script for a browser")
def test_it_prints_its_address_opens_a_browser_and_ends_with_the_command(sandbox):
    browser = sandbox.write("browser", '#!/bin/sh\necho "$1" > opening; mv opening opened\n')
    browser.chmod(0o700)
    command = sandbox.python, "-m", "sfa_logging", "view", "--json"
    process = sandbox.start(*command, env={"BROWSER": browser})
    address = json.loads(process.stdout.readline())["url"]
    wait_until((sandbox.work / "opened").exists)
    # Other users can see the browser's arguments, so the secret is in a private file.
    argument = (sandbox.work / "opened").read_text().strip()
    redirect = Path(url2pathname(urlsplit(argument).path))
    assert urlsplit(address).path.strip("/") not in argument
    assert redirect.parent.stat().st_mode & 0o077 == 0
    assert f'content="0; url={address}"' in redirect.read_text()
    assert ask(address)[0] == 200
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate()[1]
    with pytest.raises(ConnectionRefusedError):
        ask(address)
    assert not sandbox.log.parent.exists()
    assert not redirect.parent.exists()


def test_what_cannot_be_done_is_explained(sandbox):
    assert "no session matches 'unknown'" in sandbox.cli("view", "unknown").stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"cannot listen on port {port}" in sandbox.cli("view", "--port", port).stderr
    sandbox.write("aiohttp.py", "raise ImportError")
    assert sandbox.cli("view").stderr.endswith("pip install 'sfa-logging[view]'\n")
