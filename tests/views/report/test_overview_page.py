from itertools import pairwise

import pytest
from playwright.sync_api import expect

from sfa_logging._views.report.overview import MOST_RUNS
from tests.support.pages import RECORD, tile
from tests.support.records import append, record

HOUR = 3600


@pytest.fixture
def history(sandbox):
    append(
        sandbox.log,
        record("reviewer", 0, 2, inputSummary="first", meta={"costUsd": 0.25, "ticket": "T-9"}),
        record("reviewer", 10, 14, inputSummary="second", exitCode=1, meta={"costUsd": 0.5}),
        record("translator", 20 * HOUR, 20 * HOUR + 1, inputSummary="third", sessionId="other"),
    )


def inputs(page):
    return page.locator("tr.summary td:nth-child(6)")


def test_it_shows_runs_over_time_and_each_agents_figures(history, visit):
    page = visit()
    expect(page.locator(".tile dd")).to_have_text(["3 1 failed", "2", "2", "$0.7500"])
    bars = page.locator("#chart button")
    expect(bars).to_have_count(21)
    expect(bars.first).to_have_accessible_name("2026-02-21 12:00: 2 runs, 1 failed")
    reviewer = page.locator("#agents tbody tr").first
    assert reviewer.inner_text().split() == ["reviewer", "2", "1", "2.0s", "4.0s", "$0.7500"]
    expect(inputs(page)).to_have_text(["third", "second", "first"])


def test_the_table_can_be_filtered_sorted_and_opened(history, visit):
    page = visit()
    for control, expected in [
        (page.get_by_role("button", name="Failures only"), ["second"]),
        (page.locator("#agents").get_by_role("button", name="translator"), ["third"]),
        (page.locator("#chart button").first, ["second", "first"]),
    ]:
        control.press("Enter")
        expect(inputs(page)).to_have_text(expected)
        page.get_by_role("button", name="Clear filters").click()
    page.get_by_role("button", name="Duration").click()
    expect(inputs(page)).to_have_text(["second", "first", "third"])
    page.keyboard.press("/")
    page.keyboard.type("t-9")
    expect(page.locator("#count")).to_have_text("1 of 3")
    page.locator("tr.summary button").press("Enter")
    expect(page.locator("tr.more")).to_contain_text('{"ticket":"T-9"}')


def test_the_filters_of_list_choose_the_runs(history, visit):
    expect(inputs(visit("--agent", "reviewer", "--failed"))).to_have_text(["second"])


def test_logged_text_stays_text_and_fits_a_narrow_screen(sandbox, visit):
    markup = '</script>"><img src=x onerror=alert(1)>' * 5
    append(sandbox.log, record(agent=markup, inputSummary=markup, meta={"password": "hunter2"}))
    page = visit(width=360, color_scheme="dark")
    page.locator("#agent-rows button").click()
    page.locator("tr.summary").click()
    expect(page.locator("#agent-rows button")).to_have_text(markup)
    expect(page.locator("tr.more dd").first).to_have_text(markup)
    assert page.locator("img").count() == 0
    assert "hunter2" not in page.content()
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_runs_that_are_centuries_apart_still_make_a_chart(sandbox, visit):
    append(sandbox.log, *(record(timestamp=f"{year}-01-01T00:00:00Z") for year in (1970, 9999)))
    assert 2 <= visit().locator("#chart button").count() <= 50


def test_past_the_limit_the_page_says_what_it_left_out(sandbox, visit):
    append(sandbox.log, *(record(end=n, inputSummary=f"#{n}.") for n in range(MOST_RUNS + 1)))
    page = visit()
    expect(page.get_by_role("note")).to_contain_text("Older runs are left out")
    page.get_by_role("button", name="Show more").click()
    expect(inputs(page)).to_have_count(200)
    for text, count in [("#1.", 1), ("#0.", 0)]:
        page.get_by_role("searchbox").fill(text)
        expect(inputs(page)).to_have_count(count)


def test_a_failed_run_shows_its_error_its_last_steps_and_a_way_in(sandbox, visit):
    code = """
        run.set_output("All done")
        with run.tool("upload", {"to": "shelf"}):
            raise OSError("disk full")
    """
    sandbox.run(code, env=RECORD)
    page = visit()
    expect(page.locator("tr.summary")).to_contain_text("OSError: disk full")
    page.locator("tr.summary").click()
    texts = ["OSError: disk full", 'tool upload {"to":"shelf"}: OSError', "raise OSError"]
    expect(page.locator("tr.more pre")).to_contain_text(texts)
    expect(page.locator(".ways code")).to_have_text(f"sfa-log view {sandbox.journals()[0].stem}")


def test_a_killed_subagent_counts_with_its_spend_and_replays_are_apart(sandbox, visit):
    worker = """
        import os
        with run.llm("model") as call:
            call.set_output("", cost=0.54)
        os.kill(os.getpid(), 9)
    """
    sandbox.agent(worker, "worker.py")
    lead = "import subprocess, sys; subprocess.run([sys.executable, 'worker.py'])"
    sandbox.run(lead, env=RECORD)
    append(sandbox.log, record("again", exitCode=1, meta={"replay": {"live": 0}, "costUsd": 9}))
    page = visit()
    expect(tile(page, "Runs")).to_have_text("2 1 failed")
    expect(tile(page, "Killed")).to_have_text("1 spent $0.5400")
    expect(tile(page, "Cost")).to_have_text("$0.5400")
    expect(page.locator("tr.summary .badge")).to_have_text(["ok", "killed"])
    page.get_by_role("button", name="Replays").click()
    expect(page.locator("tr.summary")).to_contain_text(["again"])


def test_the_address_is_the_view(history, visit):
    page = visit()
    page.get_by_role("searchbox").fill("s")
    page.get_by_label("Agent", exact=True).select_option("reviewer")
    page.locator("#chart button").first.click()
    page.locator("#runs").get_by_role("button", name="Cost").click(click_count=2)
    page.locator("tr.summary").first.click()
    before = page.locator("main").inner_text()
    page.reload()
    expect(inputs(page)).to_have_text(["first", "second"])
    expect(page.get_by_role("searchbox")).to_have_value("s")
    assert page.locator("main").inner_text() == before


def test_a_phone_shows_which_agent_began_to_fail_and_when(sandbox, visit):
    for hour in range(40):
        times = hour * HOUR, hour * HOUR + 1
        append(sandbox.log, record("flaky", *times, exitCode=int(hour % 5 == 2)))
        append(sandbox.log, record("broken", *times, exitCode=int(hour >= 30 and hour != 34)))
    page = visit(width=360)
    expect(page.locator("#failing li")).to_have_text(
        [
            "broken 90% failed (9 of 10) since 2026-02-22 18:00:01 UTC;"
            " before, 0% failed (0 of 30)",
            "flaky 20% failed (8 of 40), first at 2026-02-21 14:00:01 UTC",
        ]
    )
    boxes = [label.bounding_box() for label in page.locator("#axis > span").all()]
    assert len(boxes) == 6
    assert all(a["x"] + a["width"] < b["x"] for a, b in pairwise(boxes))
    page.locator("#chart button").last.click()
    expect(page.locator("#chart-note")).to_contain_text("2026-02-23 03:00: 2 runs, 1 failed")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
