import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairfill.model.durations import DAY, HOUR, MINUTE
from fairfill.model.errors import UserError
from fairfill.model.moments import Step, edges, format_moment, parse_span, parse_window, parse_zone
from tests.support.journals import at

PARIS = parse_zone("europe/paris")
NOW = at("2027-03-31T12:00Z")


@pytest.mark.parametrize(
    ("texts", "start", "end"),
    [
        (["2026", "last-year"], "2026-01-01T00:00+01", "2027-01-01T00:00+01"),
        (
            ["2027-03", " 2027/3 ", "03/2027", "March 2027", "this month"],
            "2027-03-01T00:00+01",
            "2027-04-01T00:00+02",
        ),
        (["last-month", "feb 2027"], "2027-02-01T00:00+01", "2027-03-01T00:00+01"),
        (
            [
                "2027-03-28",
                "20270328",
                "28 Mar 2027",
                "March 28, 2027",
                "28th March 2027",
                "2027\u201303\u201328",
            ],
            "2027-03-28T00:00+01",
            "2027-03-29T00:00+02",
        ),
        (["2027-W12", "last-week"], "2027-03-22T00:00+01", "2027-03-29T00:00+02"),
        (["2026-Q4", "q4 2026", "2026Q4"], "2026-10-01T00:00+02", "2027-01-01T00:00+01"),
        (["Sept 2026"], "2026-09-01T00:00+02", "2026-10-01T00:00+02"),
        (["2027-1-5 9:30", "2027-01-05 8:30 GMT", "2027-01-05 09:30:00.0 +01"], "2027-01-05T08:30Z", None),
        (["Yesterday"], "2027-03-30T00:00+02", "2027-03-31T00:00+02"),
        (["7d", "-7d", "1w", "7 days ago", "last 7 days", "168h", "7D"], "2027-03-24T12:00Z", None),
        (["5min", "5 minutes", "300s"], "2027-03-31T11:55Z", None),
        (["90m", "1h30m"], "2027-03-31T10:30Z", None),
        (["2027-01-05 10:30", "2027/01/05 10:30:00", "2027-01-05t09:30z"], "2027-01-05T09:30Z", None),
        (["2027-01-05T15:00+05:30", "2027-01-05 09:30 UTC", "20270105T093000Z"], "2027-01-05T09:30Z", None),
        (["1799141400", "1799141400000", "1799141400000000000"], "2027-01-05T09:30Z", None),
    ],
)
def test_dates_are_taken_as_people_type_them(texts, start, end):
    assert {parse_span(text, PARIS, NOW) for text in texts} == {(at(start), at(end) if end else NOW)}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("01/02/2027", "ambiguous: the day or the month"),
        ("1.2.27 10:00", "ambiguous: the day or the month"),
        ("3m", "ambiguous: minutes or months"),
        ("2026-10-25 02:30", "ambiguous: clocks change"),
        ("2027-03-28T02:30", "ambiguous: clocks change"),
        ("2027013109", "ambiguous: a date and an hour"),
        ("2027-01-31T09.5", "not a date"),
        ("2027-01-31T09:30.5", "not a date"),
        ("2027-02-30", "not a date"),
        ("2027-01-31T09:00:00 05:30", "write \\+ as %2B"),
        ("202701", "not a date"),
        ("7", "not a date"),
        ("", "not a date"),
        ("1901", "out of range"),
    ],
)
def test_a_doubtful_date_is_refused(text, cause):
    with pytest.raises(UserError, match=cause):
        parse_span(text, PARIS, NOW)


def test_a_window_that_ends_where_it_begins_is_explained():
    with pytest.raises(UserError, match="January is since 2027-01 until 2027-02"):
        parse_window("2027-01", "2027-01", PARIS, NOW)


@pytest.mark.parametrize("name", ["Mars/Olympus", "../../etc/passwd", "+25:00", ""])
def test_an_unknown_or_misleading_zone_is_refused(name):
    with pytest.raises(UserError, match="not a time zone"):
        parse_zone(name)


@pytest.mark.parametrize("name", ["EST", "CET"])
def test_a_zone_that_leaves_summer_time_in_doubt_is_refused(name):
    with pytest.raises(UserError, match="summer time"):
        parse_zone(name)


@pytest.mark.parametrize(
    ("zone", "first", "step", "minutes"),
    [
        ("Europe/Paris", "2027-03-27", Step.DAY, [1440, 1380, 1440]),
        ("America/New_York", "2027-11-06", Step.DAY, [1440, 1500, 1440]),
        ("Australia/Lord_Howe", "2027-04-03", Step.DAY, [1440, 1470, 1440]),
        ("America/Havana", "2027-03-13", Step.DAY, [1440, 1380, 1440]),  # It skips midnight.
        ("Pacific/Apia", "2011-12-29", Step.DAY, [1440, 1440]),  # It skipped the 30th.
        ("Asia/Kathmandu", "2027-01-01T00:00Z", Step.HOUR, [15, 60, 60]),
        ("+05:30", "2028-01-01", Step.MONTH, [31 * 1440, 29 * 1440]),
    ],
)
def test_periods_follow_the_zones_own_clock(zone, first, step, minutes):
    since, _ = parse_span(first, parse_zone(zone), NOW)
    cuts = edges(since, since + sum(minutes) * MINUTE, step, parse_zone(zone))
    assert [(end - start) / MINUTE for start, end in pairwise(cuts)] == minutes


def test_too_many_periods_are_refused():
    with pytest.raises(UserError, match="over 10,000 periods"):
        edges(0, 10_001 * HOUR, Step.HOUR, PARIS)


@given(st.integers(0, 200 * 365 * DAY))
def test_a_printed_moment_reads_back_to_the_nanosecond(moment):
    assert parse_span(format_moment(moment, PARIS), PARIS, NOW)[0] == moment


PIECES = "2027 1970 2199 9999 0000 01 1 12 31 24 - - / . : T Z W Q + 02:30 23:59:60 d w m ago last ² ٣"
NEARLY_DATES = st.lists(st.sampled_from([*PIECES.split(), " ", "2027-03-28"]), max_size=8).map("".join)


@given(NEARLY_DATES | st.text())
def test_any_text_gives_a_moment_or_a_clear_error(text):
    try:
        start, _ = parse_span(text, PARIS, NOW)
    except UserError as error:
        assert re.search("is (not a date|ambiguous|out of range)", str(error))
    else:
        assert parse_span(format_moment(start, PARIS), PARIS, NOW)[0] == start
