"""No page states what it does not know. Each test watches on a laptop and a phone at once."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.support.pages import RECORD, SCREENS, chosen, open_row, row, tile
from tests.support.records import append, record

# It makes a call for each line of its input, and has each in flight until the next line comes.
ASKER = """
    import datetime, os, sys
    instructions = f"It is {datetime.datetime.now()}, and you work in {os.getcwd()} on: "
    print(flush=True)
    for line in sys.stdin:
        system = {"role": "system", "content": instructions + line.strip()}
        with run.llm("model", {"messages": [system]}) as call:
            print(flush=True)
            call.set_output(input(), cost=float(os.environ.get("PRICE", 1)))
"""


@pytest.fixture
def on_both(new_page):
    """Open an address on each screen."""

    def on_both(address):
        root = address.rpartition("/")[0]
        return [new_page(address, root, **size) for size in SCREENS.values()]

    return on_both


def start_asker(sandbox, session, **variables):
    folder = sandbox.work / session
    folder.mkdir()
    env = {**RECORD, "SFA_SESSION_ID": session, **variables}
    process = sandbox.start(sandbox.python, sandbox.agent(ASKER), env=env, cwd=folder)
    process.stdout.readline()
    return process


def begin_call(asker, *lines):
    print(*lines, sep="\n", file=asker.stdin, flush=True)
    assert asker.stdout.readline(), asker.stderr.read()


def test_a_comparison_is_live_and_each_side_quotes_its_own_text(sandbox, serve, on_both):
    start_asker(sandbox, "first").communicate("tides\nYes\nmoons\nYes\n")
    second = start_asker(sandbox, "second")
    begin_call(second, "tides")
    pages = on_both(serve("first", "second")[1])
    for page in pages:
        expect(page.locator("#places h2")).to_contain_text("They are the same so far")
        expect(tile(page, "Run B")).to_have_text("running")
    so_far = json.loads(sandbox.cli("diff", "first", "second", "--json").stdout)
    assert (so_far["same"], so_far["soFar"]) == (True, True)

    begin_call(second, "Yes", "stars")
    for page in pages:
        expect(page.locator("#places h2")).to_have_text("They part at call 2 of agent")
        expect(page.locator("del, ins")).to_have_text(["moons", "stars"])
        expect(page.locator(".change pre")).to_contain_text(["first on: ", "second on: "])
        frame = page.get_by_title("Timeline of run B").content_frame
        expect(frame.locator("#details .kind")).to_have_text("llm 2")


def test_runs_that_did_the_same_say_what_was_set_aside_and_what_it_cost(sandbox, serve, on_both):
    start_asker(sandbox, "first").communicate("tides\nYes\n")
    start_asker(sandbox, "second", PRICE=2).communicate("tides\nYes\n")
    for page in on_both(serve("first", "second")[1]):
        expect(page.locator("#places h2")).to_contain_text("apart from what was set aside")
        expect(page.locator(".set-aside")).to_contain_text(re.compile(r"clock: \d+.* in A, \d+"))
        expect(page.locator("#places > p")).to_have_text(
            "The cost differs: A cost $1.0000 and B $2.0000 (+100%)."
        )


def test_unrecorded_runs_have_unknown_calls_and_part_at_no_call(sandbox, serve, on_both):
    for session, output in [("a", "fine"), ("b", "fine"), ("c", "broken")]:
        append(sandbox.log, record(sessionId=session, outputSummary=output))
    _, root = serve()
    for page in on_both(f"{root}compare?id=a&id=b"):
        expect(page.locator("#places h2")).to_have_text("Whether they did the same is unknown.")
        expect(tile(page, "LLM calls")).to_have_text(["unknown"] * 2)
        page.goto(f"{root}compare?id=a&id=c")
        expect(page.locator("#places h2")).to_have_text("They part in agent")
        expect(page.get_by_role("note")).to_contain_text("The calls of agent are not compared")


def test_a_running_agent_is_in_no_figure_and_a_poll_brings_only_news(sandbox, serve, on_both):
    append(sandbox.log, *(record(end=60 + number, exitCode=1) for number in range(300)))
    asker = start_asker(sandbox, "live")
    pages = on_both(serve()[1])
    for page in pages:
        expect(tile(page, "Running")).to_have_text("1")
        expect(page.locator(".tile dd").first).to_have_text("300 300 failed")
        expect(page.locator("#agent-rows td").nth(2)).to_have_text("3m29s")
        expect(page.locator("#chart .ok")).to_have_count(0)
        with page.expect_response(lambda response: response.status == 200) as poll:
            pass
        changed_row, known_rows = poll.value.json()["rows"]
        assert (changed_row["status"], known_rows) == ("running", [1, 301])
        assert len(poll.value.body()) < 3000
    asker.communicate()
    append(sandbox.log, b"{broken\n")
    for page in pages:
        expect(page.locator(".tile dd").first).to_have_text("301 300 failed")
        expect(page.locator("#count")).to_have_text("301")
        expect(page.get_by_role("note")).to_have_text("Broken lines skipped in the log: 1.")


@pytest.mark.posix
def test_after_a_prune_the_pages_say_what_is_gone(sandbox, serve, on_both):
    start_asker(sandbox, "ended").communicate("tides\nYes\n")
    killed = start_asker(sandbox, "killed")
    killed.kill()
    killed.wait()
    _, root = serve()
    histories = on_both(root)
    ended = on_both(f"{root}session?id=ended")
    without_line = on_both(f"{root}session?id=killed")
    for page in histories:
        expect(page.locator("tr.summary .record")).to_have_text(["recorded"] * 2)
    for page in ended:
        expect(open_row(page, "model")).to_contain_text("tides")

    assert sandbox.cli("prune", "--older-than", "0s").returncode == 0
    assert sandbox.journals() == []

    for page in histories:
        expect(page.locator("tr.summary .record")).to_have_text(["pruned"])
    for page in ended:
        expect(page.locator("#status-notice")).to_contain_text("its run has been pruned")
        expect(page.get_by_role("note")).to_contain_text("has been pruned or cannot be read: 1")
        expect(page.get_by_role("treeitem")).to_have_count(1)
        expect(open_row(page, "agent")).to_contain_text("only its line is shown")
    for page in without_line:
        expect(page.get_by_role("alert")).to_contain_text("all of its runs have been pruned")


def test_with_the_server_stopped_no_pane_is_blank_and_no_search_is_empty(sandbox, serve, on_both):
    start_asker(sandbox, "ended").communicate("tides\nYes\n")
    server, root = serve()
    histories = on_both(root)
    sessions = on_both(f"{root}session?id=ended#closed=true")
    server.kill()
    server.wait()
    for page in histories:
        page.get_by_role("searchbox").fill("tides")
        expect(page.locator("#search-note")).to_contain_text("sfa-log view has ended")
    for page in sessions:
        expect(open_row(page, "model")).to_contain_text("cannot be loaded: sfa-log view has ended")
        page.get_by_role("button", name="Close").click()
        page.get_by_role("searchbox").fill("tides")
        expect(page.locator("#search-problem")).to_contain_text("Only names")
        page.get_by_role("button", name="Tokens").click()
        expect(page.locator("#tokens-tab")).to_contain_text("sfa-log view has ended")


def test_a_file_says_that_a_run_was_going_on_or_kept_no_content(sandbox, visit):
    asker = start_asker(sandbox, "live", SFA_LOGGING_RECORDCONTENT=0)
    begin_call(asker, "tides")
    page = visit("live")
    expect(page.get_by_role("note")).to_contain_text(["It was going on", "recordContent off"])
    expect(tile(page, "Duration so far")).to_be_visible()
    row(page, "model").click()
    expect(chosen(page)).to_have_text("model")
    expect(page.locator("#section-Content")).to_contain_text("Not recorded")
    page.get_by_role("button", name="Tokens").click()
    expect(page.locator(".chosen-call")).to_have_text("Call 1: tokens unknown, running")
