"""Every time and duration in Fairfill is a whole number of nanoseconds; times count from the Unix epoch."""

import re
from fractions import Fraction

MILLISECOND = 1_000_000
SECOND = 1000 * MILLISECOND
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
NEVER = 2**63 - 1

_UNITS = {"ns": 1, "us": 1000, "µs": 1000, "ms": MILLISECOND, "s": SECOND, "m": MINUTE, "h": HOUR, "d": DAY}
_PART = re.compile(rf"([0-9]{{1,20}}(?:\.[0-9]{{0,20}})?|\.[0-9]{{1,20}}) *({'|'.join(_UNITS)}) *")
_DURATION = re.compile(rf"\+?(?:{_PART.pattern}){{1,8}}|0")


def parse_duration(text: str) -> int:
    """Read a Go duration such as `90s` or `1h30m`; `d` for days is taken too."""
    if not _DURATION.fullmatch(text.strip()):
        raise ValueError(
            f"{text[:40]!r} is not a duration; write a number with a unit, such as 90s, 1h30m or 2d"
        )
    duration = int(sum(Fraction(number) * _UNITS[unit] for number, unit in _PART.findall(text)))
    if duration >= NEVER:
        raise ValueError(f"{text[:40]!r} is too long; the limit is 292 years")
    return duration


def format_duration(duration: int) -> str:
    """Round for people, to the two largest units: `250ms`, `4.2s`, `3m20s`, `2d4h`."""
    if 0 < duration < SECOND:
        return f"{duration // MILLISECOND}ms"
    for large, small in ("dh", "hm", "ms"):
        whole, rest = divmod(duration, _UNITS[large])
        if whole > 0:
            part = rest // _UNITS[small]
            return f"{whole}{large}{part}{small}" if part else f"{whole}{large}"
    return f"{duration // (SECOND // 10) / 10:g}s"
