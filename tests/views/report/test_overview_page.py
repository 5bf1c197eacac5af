import pytest
from playwright.sync_api import expect

from sfa_logging._views.report.overview import MOST_RUNS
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
    page.locator("#agents button").click()
    page.locator("tr.summary").click()
    expect(page.locator("#agents button")).to_have_text(markup)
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
