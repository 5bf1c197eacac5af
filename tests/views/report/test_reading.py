"""Reading a realistic history, on a laptop and on a phone. All tests share one log and viewer."""

import json
import re
from datetime import datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.support.busy_history import CODE, HEBREW, make_busy_history
from tests.support.pages import SCREENS, chosen, copied_by, fits_the_screen, open_row, tile

pytestmark = pytest.mark.posix
CLIPBOARD = ["clipboard-read", "clipboard-write"]


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    sandbox = make_busy_history(tmp_path_factory.mktemp("busy"))
    yield sandbox
    assert "[sfa] warning" not in sandbox.stop_processes()


def start_viewer(sandbox, *arguments):
    command = [sandbox.python, "-m", "sfa_logging", "view", "--no-browser", *arguments]
    return sandbox.start(*command).stdout.readline().strip()


@pytest.fixture(scope="module")
def viewer(history):
    return start_viewer(history)


@pytest.fixture(scope="module")
def report(history):
    path = history.work / "clock.html"
    assert history.cli("report", "clock", "-o", path).returncode == 0
    return path.as_uri()


@pytest.fixture(params=SCREENS)
def screen(request):
    return request.param


@pytest.fixture
def go(viewer, new_page, screen):
    """Open an address below the viewer's."""
    return lambda path="", **options: new_page(viewer + path, viewer, **SCREENS[screen], **options)


@pytest.fixture(params=["viewer on a laptop", "viewer on a phone", "file on a laptop"])
def go_to_session(request, viewer, report, new_page):
    """Open the session whose prompt has a clock, with some view."""
    address = report if "file" in request.param else f"{viewer}session?id=clock"
    size = SCREENS[request.param.split()[-1]]
    own = report if "file" in request.param else viewer
    return lambda view="closed=true": new_page(f"{address}#{view}", own, **size)


def matching_names(page):
    return page.locator(".row:not(.context) .name")


# Files, tokens, conversations and other requests


def test_a_diff_stands_beside_its_tool_and_the_files_lead_to_theirs(go_to_session):
    page = go_to_session()
    details = open_row(page, "write_file")
    expect(page.locator("[aria-selected=true] .tag")).to_have_text("1 file")
    expect(page.locator("[aria-selected=true] .hint")).to_have_text("billing/total.py")
    expect(tile(page, "Tool calls")).to_have_text("38 4 failed, 2 unfinished")
    expect(details.locator(".diff b")).to_have_text("added billing/total.py (+3 -0)")
    expect(details.locator(".diff .added").last).to_have_text("+    return sum(prices)\n")
    page.get_by_role("button", name="Close").click()

    page.get_by_role("button", name="Files 3").click()
    files = page.locator(".files li")
    expect(files.locator(".path")).to_have_text(["app.py", "billing/total.py", "notes.md"])
    expect(files.locator(".change-kind")).to_have_text(["modified", "added", "deleted"])
    expect(files.first.locator(".steps button")).to_have_text(["call 8, bash", "call 16, bash"])
    page.get_by_role("button", name="app.py").click()
    expect(files.first.locator(".diff .added")).to_have_text(["+mended 8", "+mended 16"])
    assert fits_the_screen(page)
    page.get_by_role("button", name="call 16, bash").click()
    expect(details.locator(".diff :is(.removed, .added)")).to_have_text(["-line 16", "+mended 16"])


@pytest.fixture(scope="module")
def cost(history):
    return json.loads(history.cli("cost", "clock", "--json").stdout)


def test_the_picture_of_tokens_is_what_cost_says_and_a_break_leads_to_its_text(go_to_session, cost):
    page = go_to_session("tab=tokens&closed=true")
    chart = page.locator(".token-chart").first
    bars = chart.locator(".bars button")
    expect(bars).to_have_count(31)
    calls = [call for call in cost["calls"] if call["runId"] == cost["runId"]]
    wanted = [[call[f"{kind}Tokens"] for kind in ("cached", "new", "output")] for call in calls]
    drawn = bars.evaluate_all(
        """(bars) => bars.map((bar) => ["cached", "new", "output"].map(
            (kind) => (bar.querySelector(`.${kind}`)?.offsetHeight ?? 0) / bar.offsetHeight))"""
    )
    highest = max(map(sum, wanted))
    for shares, counts in zip(drawn, wanted, strict=True):
        assert shares == pytest.approx([count / highest for count in counts], abs=0.02)
    broken = [re.compile(f"^Call {each['call']}: ") for each in cost["cacheBreaks"]]
    assert len(broken) == 19
    for bar, name in zip(chart.locator(".bars .break").all(), broken, strict=True):
        assert name.match(bar.get_attribute("aria-label"))

    expect(chart.locator(".break-text")).to_contain_text("the system prompt changed")
    expect(chart.locator(".change b")).to_have_text(["Call 11 sent", "Call 12 sent"])
    expect(chart.locator("del, ins")).to_have_text([re.compile(r"^It is \S+ \S+ $")])
    page.get_by_role("button", name="Next break").click()
    expect(chart.locator("del, ins")).to_have_text([re.compile(r"^[\d:.]+ $")] * 2)
    bars.nth(19).click()
    expect(chart.locator(".change b")).to_have_text(["Call 19 sent", "Call 20 sent"])
    expect(page.locator(".findings b").first).to_have_text(re.compile(r"^~\$0\.\d+$"))
    assert fits_the_screen(page)
    page.get_by_role("button", name="Call 20", exact=True).click()
    expect(page.locator("#details .kind")).to_have_text("llm 20")


def test_each_conversation_has_its_cost_and_estimates_are_marked(go):
    page = go("session?id=clock#closed=true")
    expect(tile(page, "Cost")).to_have_text(re.compile(r"^~\$1\.\d+"))
    expect(tile(page, "Cached")).to_have_text("16%")
    groups = page.get_by_role("group", name="Conversations").get_by_role("button")
    costs = [r"^2 calls, \$0\.007\d$", r"^2 calls, \$0\.007\d$", r"^1 call, ~\$0\.0000\d+$"]
    expect(groups.locator("b")).to_have_text(list(map(re.compile, costs)))
    groups.filter(has_text="Find callers").click()
    kinds = page.locator(".row:not(.context) .kind")
    expect(kinds).to_have_text(["llm 2", "tool", "llm 4", "tool"])
    groups.last.click()
    expect(page.locator(".row:not(.context) .cost")).to_have_text(re.compile(r"^~\$"))


def test_a_request_that_is_no_llm_call_has_a_row(go):
    page = go("session?id=clock#closed=true")
    details = open_row(page, "POST /v1/files")
    expect(details.locator(".kind")).to_have_text("http")
    expect(details.locator("#section-Sent pre")).to_contain_text("memo.mp3 binary: 1,200 bytes")
    expect(details.locator("#section-Received pre")).to_have_text("object: list data: []")
    expect(tile(page, "LLM calls")).to_have_text("36")


# Search and the address


def test_a_search_finds_what_a_person_reads_in_any_order(go):
    page = go("session?id=clock#order=usd&closed=true")
    for text, names in [
        ("kestrel", ["bash"] * 3),
        (r"c:\users", ["lookup"]),
        ('a "fair" price', ["lookup"]),
        ("ZÜRICH", ["lookup"]),
        ('"city": "z', ["lookup"]),
        ("3 failed quickly", ["colours"]),
        ("notes.md (+0", ["bash"]),
    ]:
        page.get_by_role("searchbox").fill(text)
        expect(page.locator("#count")).to_have_text(f"{len(names)} of 112 rows")
        expect(matching_names(page)).to_have_text(names)


def test_matches_are_counted_and_stepped_through(go):
    page = go("session?id=clock#q=kestrel")
    expect(page.locator("#position")).to_have_text("1 of 6")
    page.get_by_role("searchbox").press("Enter")
    rows = []
    for direction, number in [("Next", 2), ("Next", 3), ("Previous", 2), ("Previous", 1)]:
        page.get_by_role("button", name=f"{direction} match").last.click()
        expect(page.locator("#position")).to_have_text(f"{number} of 6")
        expect(page.locator("mark.current")).to_be_in_viewport()
        rows.append(page.locator("[aria-selected=true]").get_attribute("id"))
    assert rows[0] == rows[2] == rows[3] != rows[1]
    page.get_by_role("button", name="Previous match").last.click()
    expect(page.locator("#position")).to_have_text("6 of 6")


def test_a_hit_far_back_in_a_request_is_not_shown_as_next_to_its_end(go):
    page = go("session?id=clock#q=It+is+20")
    expect(page.locator("#position")).to_have_text("1 of 19")
    page.get_by_role("searchbox").press("Enter")
    expect(page.locator("#section-Request .block").first).to_contain_text("It is 20")
    expect(page.locator("#section-Request .block + .gap")).to_have_text("21 more in between")


def test_an_address_with_an_unknown_row_says_so_and_opens_no_other(go):
    for view in ("row=0123456789", "run=0123456789"):
        page = go(f"session?id=clock#{view}")
        expect(page.locator("#status-notice")).to_contain_text("does not have")
        expect(page.get_by_role("treeitem").first).to_be_visible()
        expect(chosen(page)).to_have_count(0)
        expect(page.get_by_label("Details")).to_be_hidden()
    open_row(page, "coder")
    expect(page.locator("#status-notice")).to_be_hidden()
    expect(go("#open=0123456789").locator("#status-notice")).to_contain_text("does not have")


def test_the_history_searches_as_grep_does_and_a_hit_opens_its_row(history, go):
    page = go()
    page.get_by_role("searchbox").fill("zürich")
    lines = history.cli("grep", "-iF", "zürich", "--json").stdout.splitlines()
    hits = [json.loads(line) for line in lines]
    assert len(hits) == 2
    wanted = [f"call {hit['call']}, {hit['where']} ({hit['tool']}) {hit['text']}" for hit in hits]
    expect(page.locator(".hits a")).to_have_text(wanted)
    expect(page.locator("#count")).to_have_text("2 of 185")
    page.locator(".hits a").first.click()
    expect(chosen(page)).to_have_text("lookup")
    expect(page.locator("mark.current")).to_have_text("Zürich")
    expect(page.locator("mark.current")).to_be_in_viewport()


def test_a_file_says_that_it_searches_only_lines(history, new_page):
    path = history.work / "history.html"
    history.cli("report", "-o", path)
    page = new_page(f"{path.as_uri()}#q=kestrel", path.as_uri())
    expect(page.locator("#search-note")).to_contain_text("only the runs' lines")
    expect(page.get_by_role("note")).to_have_text("Broken lines skipped in the log: 1.")


# A row's details


def test_code_has_its_lines_and_a_copy_is_what_was_logged(go):
    page = go("session?id=clock#closed=true", permissions=CLIPBOARD)
    arguments = open_row(page, "write_file").locator("#section-Arguments")
    expect(arguments.locator("pre")).to_have_count(2)
    assert arguments.locator("pre").all_text_contents() == ["path: billing/total.py", CODE]
    assert copied_by(arguments.get_by_label("Copy this text").last) == CODE
    page.get_by_role("button", name="Close").click()

    copy = open_row(page, "colours").get_by_label("Copy this text")
    assert copied_by(copy) == "3 \x1b[31mfailed\x1b[0m quickly"
    page.get_by_role("button", name="Close").click()

    copy = open_row(page, "unstated").get_by_label("Copy the request as JSON")
    assert list(json.loads(copied_by(copy))["logit_bias"]) == ["50256", "13"]


def test_a_row_that_is_being_fetched_does_not_show_the_texts_of_another(go):
    page = go("session?id=clock#closed=true")
    details = open_row(page, "write_file")
    expect(details).to_contain_text("def total")
    page.get_by_role("button", name="Close").click()
    page.evaluate("() => { window.fetch = () => new Promise(() => {}); }")
    open_row(page, "lookup")
    expect(details.locator("h2")).to_have_text("lookup")
    expect(details.locator("pre")).to_have_count(0)


def test_right_to_left_text_keeps_its_direction_controls(go):
    shown = open_row(go("session?id=clock#closed=true"), "greet").locator("pre")
    assert shown.text_content() == HEBREW


def test_a_traceback_wraps(go):
    traceback = open_row(go("session?id=clock#closed=true"), "parse").locator(".traceback pre")
    expect(traceback).to_contain_text("a very long line")
    assert traceback.evaluate("(text) => text.scrollWidth <= text.clientWidth")


def test_the_pane_can_be_widened_and_on_a_phone_has_the_whole_width(go, screen):
    page = go("session?id=clock#closed=true")
    details = open_row(page, "parse")
    if screen == "phone":
        assert details.bounding_box()["width"] == SCREENS["phone"]["width"]
        return
    edge = page.get_by_role("separator")
    edge.hover()
    page.mouse.down()
    page.mouse.move(480, 400)
    page.mouse.up()
    assert details.bounding_box()["width"] == pytest.approx(778, abs=3)
    edge.press("ArrowRight")
    page.reload()
    expect(details).to_be_visible()
    assert details.bounding_box()["width"] == pytest.approx(718, abs=3)


def test_a_sorted_list_names_each_rows_agent(go):
    page = go("session?id=clock#order=usd&closed=true")
    expect(page.locator(".row .owner").first).to_have_text("coder")
    page.get_by_role("tree").press("End")
    expect(page.locator("[aria-selected=true] .owner")).to_have_text("checker")
    expect(page.locator("[aria-selected=true] .owner")).to_be_in_viewport()


def test_back_closes_a_phones_details_and_stays_on_the_page(viewer, new_page):
    page = new_page(viewer, viewer, **SCREENS["phone"])
    page.goto(f"{viewer}session?id=clock")
    for leave in (page.go_back, page.get_by_role("button", name="Close").click):
        details = open_row(page, "lookup")
        expect(details).to_be_visible()
        leave()
        expect(details).to_be_hidden()
        expect(chosen(page)).to_have_text("lookup")
        expect(chosen(page)).to_be_in_viewport()
    page.go_back()
    expect(page.locator("h1")).to_have_text("Recent runs")


def test_a_killed_runs_time_is_a_lower_bound_everywhere(go):
    lower_bound = re.compile(r"^>\d")
    page = go()
    expect(page.locator("tr.summary .duration").first).to_have_text(lower_bound)
    waiter = page.locator("#agent-rows tr", has_text="waiter")
    expect(waiter.locator("td").nth(2)).to_have_text(lower_bound)
    page = go("session?id=hung#closed=true")
    expect(tile(page, "Duration")).to_have_text(lower_bound)
    expect(page.locator("[data-tab=files]")).to_have_text("Files")  # Nor is it known to be 0.
    expect(page.locator(".row.run .figure").first).to_have_text(lower_bound)
    expect(open_row(page, "waiter").locator("dd").nth(1)).to_have_text(lower_bound)
    expect(tile(go("compare?id=hung&id=clock"), "Time").first).to_have_text(lower_bound)


# The history


def agent_table(page):
    rows = page.locator("#agent-rows tr").all()
    return [row.locator("th, td").all_text_contents() for row in rows]


def stats_table(sandbox, *filters):
    """Return the page's columns from the table that `stats` prints."""
    header, *lines = sandbox.cli("stats", *filters).stdout.splitlines()
    table = []
    for line in lines:
        name, runs, failed, _, p50, p95, *usage = line.split()
        if name == "total":
            break
        tokens = cost = ""
        if usage:
            counts = [int(re.sub(r"\D", "", text)) for text in (usage[0], usage[-2])]
            tokens = "~" * usage[0].startswith("~") + f"{sum(counts):,}"
            cost = usage[-1]
        table.append([name, runs, failed, p50, p95, tokens, cost])
    assert header.split()[:3] == ["AGENT", "RUNS", "FAILED"]
    return table


def test_every_agent_is_listed_as_stats_has_it_for_the_chosen_period(history, go):
    page = go()
    expect(page.locator("#agent-rows tr")).to_have_count(12)
    assert agent_table(page) == stats_table(history)
    last = page.locator("#agent-rows tr").last
    page.evaluate("byId('agents').scrollIntoView()")
    expect(last).to_be_in_viewport()

    page.locator("#agents").get_by_role("button", name="Failed").click()
    assert agent_table(page)[0][:3] == ["scraper", "20", "7"]
    page.locator("#agents").get_by_role("button", name="Runs").click()

    page.locator("#chart button").nth(3).click()
    start, end = map(
        datetime.fromisoformat, page.locator("#agents-note").inner_text().split(" to ")
    )
    last_minute = end - timedelta(minutes=1)  # `--until` includes all of the minute that it names.
    period = ["--since", f"{start:%Y-%m-%dT%H:%MZ}", "--until", f"{last_minute:%Y-%m-%dT%H:%MZ}"]
    assert 0 < len(agent_table(page)) < 6
    assert agent_table(page) == stats_table(history, *period)


def test_the_runs_begin_above_the_fold_are_marked_and_filter_by_status(go):
    page = go()
    expect(page.locator("tr.summary").first).to_be_in_viewport(ratio=1)
    assert fits_the_screen(page)
    expect(page.locator("tr.summary .record")).to_have_text(["recorded"] * 5)
    page.get_by_role("button", name="Recorded").click()
    expect(page.locator("tr.summary")).to_have_count(5)
    expect(page.locator("#agents-note")).to_have_text("without the list's filters")
    page.get_by_label("Status").select_option("killed")
    expect(page.locator("tr.summary .name")).to_have_text(["waiter"])


@pytest.fixture(scope="module")
def viewer_of_failures(history):
    return start_viewer(history, "--failed", "--since", "2020-01-01")


def test_a_filtered_history_names_its_filters_and_states_no_rate(
    history, viewer_of_failures, new_page, screen
):
    page = new_page(viewer_of_failures, viewer_of_failures, **SCREENS[screen])
    filters = "only the runs that match --failed --since 2020-01-01T00:00:00Z"
    expect(page.get_by_role("note").first).to_contain_text(filters)
    expect(page.locator("#failing li").first).to_contain_text("scraper 7 failed, first at")
    assert "%" not in page.locator("#by-agent").inner_text()
    assert agent_table(page) == stats_table(history, "--failed")


def test_back_returns_to_the_place_in_the_list(go):
    page = go()
    while page.locator("tr.summary").count() < 130:
        page.get_by_role("button", name="Show more").click()
    link = page.locator("tr.summary a").nth(120)
    link.evaluate("(link) => link.scrollIntoView({ block: 'center' })")
    place = link.bounding_box()["y"]
    for come_back in (page.go_back, page.get_by_role("link", name="History").click):
        link.click()
        expect(page.get_by_role("tree")).to_be_visible()
        come_back()
        expect(link).to_be_in_viewport()
        assert link.bounding_box()["y"] == pytest.approx(place, abs=2)


def test_the_first_of_two_runs_to_compare_stays_chosen(go):
    page = go()
    coders = page.locator("tr.summary", has_text="coder")
    coders.last.get_by_role("button").click()
    page.get_by_role("button", name="Compare…").click()
    coders.first.get_by_role("link", name="coder").click()
    page.go_back()
    page.reload()
    page.get_by_label("Agent", exact=True).select_option("coder")
    expect(page.locator("#comparing")).to_be_in_viewport()
    expect(coders.last).to_contain_text("chosen")
    coders.first.get_by_role("link", name="compare").click()
    expect(page.locator("#places h2")).to_have_text("They part at call 12 of coder")
    expect(page.locator("#places > p")).to_contain_text("93% of A's input and 16% of B's")
    assert fits_the_screen(page)
