"""Dates as people type them, and calendars in named time zones."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, tzinfo
from enum import StrEnum
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from fairfill.model.durations import DAY, HOUR, MINUTE, SECOND, parse_duration
from fairfill.model.errors import UserError

MOST_PERIODS = 10_000

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LATEST = 230 * 365 * DAY
# Only seconds may have a fraction: `fromisoformat` would read 09.5 as half a second past nine.
_TIMESTAMP = re.compile(
    r"(\d{4}[-/]?\d\d[-/]?\d\d[T ]\d\d(?::?\d\d){0,2})(?:(?:(?<=:\d\d:\d\d)|(?<=\d{6}))[.,](\d+))?"
    r" ?(Z|UTC|GMT|[-+]\d\d(?::?\d\d){0,2})?"
)
_EXAMPLES = "write one such as 2027-01, 2027-01-31, 2027-01-31T09:00Z, 7d, yesterday or last-month"


class Step(StrEnum):
    HOUR = "hour"
    DAY = "day"
    WEEK = "week"  # From Monday.
    MONTH = "month"
    YEAR = "year"


_CALENDAR_FORMS = {
    Step.YEAR: ("%Y",),
    Step.MONTH: ("%Y %m", "%m %Y", "%b %Y", "%B %Y"),
    Step.DAY: ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"),
}
_NAMED = {
    "today": (Step.DAY, False),
    "yesterday": (Step.DAY, True),
    **{f"{which} {step}": (step, which == "last") for which in ("this", "last") for step in list(Step)[2:]},
}


def parse_zone(name: str) -> tzinfo:
    """A name such as `Asia/Kolkata`, in any case, or a fixed offset such as `+05:30`."""
    name = name.strip().replace(" ", "_")
    if name.upper() in ("UTC", "GMT", "Z"):
        return UTC
    with suppress(ValueError):
        if name.startswith(("+", "-")):
            return datetime.fromisoformat(f"1970-01-01T00:00{name}").tzinfo or UTC
    # EST and its like are in the database, but never change to summer time as those who type them expect.
    if "/" not in name and name.lower() in _zone_names():
        raise UserError(f"{name!r} may or may not mean summer time too; name a place, such as Europe/Paris")
    if name.lower() not in _zone_names():
        advice = "; in a URL, write + as %2B" if name[:1].isdecimal() else ""
        raise UserError(
            f"{name[:40]!r} is not a time zone; write one such as UTC, Europe/Paris or +05:30{advice}"
        )
    return ZoneInfo(_zone_names()[name.lower()])


def parse_window(
    since: str | None, until: str | None, zone: tzinfo, now: int
) -> tuple[int | None, int | None]:
    """Both ends stand for the start of what they name, so that one window's `until` is the next's `since`."""
    start, end = (None if text is None else parse_span(text, zone, now)[0] for text in (since, until))
    if start is not None and end is not None and end <= start:
        raise UserError(
            f"the window from {format_moment(start, zone)} to {format_moment(end, zone)} is empty;"
            " it ends where `until` begins, so January is since 2027-01 until 2027-02"
        )
    return start, end


def parse_span(text: str, zone: tzinfo, now: int) -> tuple[int, int]:
    """A year, month or day from its start to its end. Any other moment runs up to now."""
    try:
        start, end = _span(text.strip(), zone, now)
    except ValueError, OverflowError:
        advice = "in a URL, write + as %2B" if re.search(r":\d\d \d\d:?\d\d$", text[:60]) else _EXAMPLES
        raise UserError(f"{text[:40]!r} is not a date; {advice}") from None
    if not -DAY <= start <= _LATEST:
        raise UserError(f"{text[:40]!r} is out of range; dates run from 1970 to 2199")
    return start, end


def edges(since: int, until: int, step: Step | None, zone: tzinfo) -> list[int]:
    """The window cut wherever an hour, day, week or month begins in the zone."""
    cuts = [since]
    for cut in _starts_after(since, step, zone) if step else ():
        if cut >= until:
            break
        if cut > cuts[-1]:  # A zone may skip a day.
            cuts.append(cut)
        if len(cuts) > MOST_PERIODS:
            raise UserError(f"that is over {MOST_PERIODS:,} periods; shorten the window or use a longer step")
    return [*cuts, until]


def format_moment(moment: int, zone: tzinfo) -> str:
    """RFC 3339, with every digit."""
    text = _local(moment, zone).isoformat()
    fraction = f".{moment % SECOND:09}".rstrip("0").rstrip(".")
    return text[:19] + fraction + text[19:].replace("+00:00", "Z")


def _span(text: str, zone: tzinfo, now: int) -> tuple[int, int]:
    if len(text) > 60:
        raise ValueError(text)
    words = " ".join(re.split(r"[-\u2013/.,_\s]+", text.lower()))
    words = re.sub(r"(?<=\d)(st|nd|rd|th)\b|(?<=sep)t\b", "", words)
    if words == "now":
        return now, now
    if words in _NAMED:
        step, previous = _NAMED[words]
        first = _first_day(_local(now, zone).date(), step)
        return _days(_first_day(first - timedelta(1), step) if previous else first, step, zone)
    if re.fullmatch(r"\d\d? \d\d? \d{2,4}( .*)?", words):
        raise UserError(f"{text!r} is ambiguous: the day or the month may come first; write it as YYYY-MM-DD")
    for step, forms in _CALENDAR_FORMS.items():
        for form in forms:
            with suppress(ValueError):
                return _days(datetime.strptime(words, form).date(), step, zone)
    if quarter := re.fullmatch(r"(\d{4}) ?q([1-4])|q([1-4]) (\d{4})", words):
        year, last = int(quarter[1] or quarter[4]), 3 * int(quarter[2] or quarter[3])
        return _midnight(date(year, last - 2, 1), zone), _days(date(year, last, 1), Step.MONTH, zone)[1]
    if re.fullmatch(r"20\d\d(0\d|1[0-2])[0-3]\d[0-2]\d", text):
        raise UserError(f"{text!r} is ambiguous: a date and an hour, or Unix time; write YYYY-MM-DD HH:MM")
    if re.fullmatch(r"\d{10}|\d{13}|\d{19}", text):  # Unix time, in seconds, milliseconds or nanoseconds.
        return int(text.ljust(19, "0")), now
    if re.fullmatch(r"\d{8}|\d{4}-?W\d\d(-?\d)?", text):
        return _days(date.fromisoformat(text), Step.WEEK if text[-3] == "W" else Step.DAY, zone)
    padded = re.sub(r"(?<=[-/T ])(?=\d(?!\d))", "0", text.upper())
    if stamp := _TIMESTAMP.fullmatch(padded):
        return _timestamp(stamp, zone), now
    return now - _age(text), now


def _timestamp(stamp: re.Match[str], zone: tzinfo) -> int:
    whole, fraction, offset = stamp.groups("")
    local = datetime.fromisoformat(whole.replace("/", "-") + re.sub("UTC|GMT", "Z", offset))
    if local.tzinfo is None:
        local = local.replace(tzinfo=zone)
        if local.utcoffset() != local.replace(fold=1).utcoffset():
            raise UserError(
                f"{stamp[0]!r} is ambiguous: clocks change then in {zone}; add an offset: {local:%FT%R%z}"
            )
    return _moment(local) + int(fraction[:9].ljust(9, "0"))


def _age(text: str) -> int:
    age = text.removeprefix("-").removeprefix("last").removesuffix("ago").strip()
    if re.fullmatch(r"(\d|1[0-2]) ?m|\d+ ?M", age):
        raise UserError(
            f"{text!r} is ambiguous: minutes or months; write min for minutes, or a number of days"
        )
    age = re.sub(r"(?<=[\d ])([wdhms])(eek|ay|our|in|inute|ec|econd)s?\b", r"\1", age.lower())
    return parse_duration(age[:-1] + "d") * 7 if age.endswith("w") else parse_duration(age)


def _starts_after(moment: int, step: Step, zone: tzinfo) -> Iterator[int]:
    day = _first_day(_local(moment, zone).date(), step)
    while True:
        if step is Step.HOUR:
            local = _local(moment, zone)
            moment += HOUR - local.minute * MINUTE - local.second * SECOND - moment % SECOND
            yield moment
        else:
            day = _next_first_day(day, step)
            yield _midnight(day, zone)


def _first_day(day: date, step: Step) -> date:
    into = {Step.WEEK: day.weekday(), Step.MONTH: day.day - 1, Step.YEAR: day.timetuple().tm_yday - 1}
    return day - timedelta(into.get(step, 0))


def _next_first_day(first: date, step: Step) -> date:
    return _first_day(first + timedelta({Step.WEEK: 7, Step.MONTH: 31, Step.YEAR: 366}.get(step, 1)), step)


def _days(first: date, step: Step, zone: tzinfo) -> tuple[int, int]:
    return _midnight(first, zone), _midnight(_next_first_day(first, step), zone)


def _midnight(day: date, zone: tzinfo) -> int:
    # Where the clocks skip midnight, this is the moment that they do.
    return _moment(datetime(day.year, day.month, day.day, tzinfo=zone))


def _moment(local: datetime) -> int:
    return (local - _EPOCH) // timedelta(microseconds=1) * 1000


def _local(moment: int, zone: tzinfo) -> datetime:
    return (_EPOCH + timedelta(seconds=moment // SECOND)).astimezone(zone)


@cache
def _zone_names() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}
