from datetime import datetime, timedelta, timezone

import pytest

from sfa_logging._base.times import parse_duration, parse_moment


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90s", 90),
        ("15m", 900),
        ("2H", 7200),
        ("1h30m", 5400),
        ("1.5 days", 129_600),
        ("1w", 604_800),
    ],
)
def test_durations(text, seconds):
    assert parse_duration(text) == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    "text",
    [
        "2026-02-21T14:30:00Z",
        "2026-02-21t14:30:00.000z",
        " 2026-02-21 14:30 ",
        "2026/2/21 14:30 UTC",
        "2026-02-21T09:00:00-0530",
        "2026-02-21T15:30:00,0+01",
    ],
)
def test_spellings_of_one_moment(text):
    assert parse_moment(text) == datetime(2026, 2, 21, 14, 30, tzinfo=timezone.utc)


def test_a_date_is_the_start_or_the_end_of_that_day_in_utc():
    assert parse_moment("2026-02-21").isoformat() == "2026-02-21T00:00:00+00:00"
    end = parse_moment("2026-02-21", end_of_day=True)
    assert end.isoformat() == "2026-02-21T23:59:59.999999+00:00"


@pytest.mark.parametrize(
    "text", ["", "2", "-2h", "2mo", "01/02/2026", "2026-02-30", "2026-02-21T25:00", "9" * 400 + "d"]
)
def test_what_is_unclear_is_refused_with_examples(text):
    with pytest.raises(ValueError, match=r"is not a duration \(2h, 7d\), a date"):
        parse_moment(text)


@pytest.mark.parametrize(
    ("text", "end"),
    [
        ("14:30", "14:30:59.999999"),
        ("14:30:22Z", "14:30:22.999999"),
        ("14:30:22.1", "14:30:22.100000"),
    ],
)
def test_the_end_of_a_period_includes_all_of_what_was_typed(text, end):
    assert (
        parse_moment(f"2026-02-21T{text}", end_of_day=True).isoformat() == f"2026-02-21T{end}+00:00"
    )


def test_unix_seconds_are_read_but_months_are_not_taken_for_minutes():
    assert parse_moment(86_400.5).isoformat() == "1970-01-02T00:00:00.500000+00:00"
    with pytest.raises(ValueError, match="not a duration"):
        parse_moment("1M")
