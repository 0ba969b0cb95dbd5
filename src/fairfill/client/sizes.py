"""`--cpu`, `--memory` and `--time` as people type them. What could mean two things is refused."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from fairfill.model.durations import parse_duration
from fairfill.model.errors import UserError
from fairfill.model.resources import MEMORY, VCORE, parse_amount

MEBIBYTE = 1024**2
# No machine has this many megabytes, and no program fits in fewer bytes.
PLAINLY_BYTES = 16 * MEBIBYTE

_SIZE = re.compile(r"([0-9.]+) *(?:([kmgtp])(i?))?(b?)")
_CLOCK = re.compile(r"(?:([0-9]+)-)?([0-9]+):([0-5][0-9]):([0-5][0-9])")
_TIME_WORD = re.compile(r"(?<![a-z])(?:(s)ec(?:ond)?|(m)in(?:ute)?|(h)(?:ou)?r|(d)ay)s?(?![a-z])")


@contextmanager
def _blaming(option: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise UserError(f"{option}: {error}") from None


def parse_cpu(text: str) -> int:
    """In millicores."""
    with _blaming("--cpu"):
        if not re.fullmatch(r"[0-9.]+ *m?", text.strip()) or not (millicores := parse_amount(VCORE, text)):
            raise ValueError(f"{text[:40]!r} is not a number of cores above zero; write 2, 0.5 or 500m")
        return millicores


def parse_memory(text: str) -> int:
    """In bytes. As in queue files, 4G is 4 * 1000^3 and 4Gi is 4 * 1024^3; here 512m is megabytes too."""
    with _blaming("--memory"):
        match = _SIZE.fullmatch(text.strip().lower())
        if match is None:
            raise ValueError(f"{text[:40]!r} is not a size; write one such as 512Mi, 4Gi or 1.5G")
        number, prefix, binary, bytes_named = match.groups("")
        unit = "k" if prefix + binary == "k" else prefix.upper() + binary
        size = parse_amount(MEMORY, number + unit)
        if not (unit or bytes_named) and size < PLAINLY_BYTES:
            raise ValueError(f"{number!r} needs a unit; write {number}Mi or {number}Gi")
        if size < 1000**2:
            raise ValueError(f"{text[:40]!r} is too little for any program; the least is 1M")
        return size


def parse_time_limit(text: str) -> int:
    """In nanoseconds. Takes `90s`, `1h30m`, `2 hours`, and Slurm's `1:30:00` and `2-12:00:00`."""
    typed = text.strip().lower()
    with _blaming("--time"):
        if clock := _CLOCK.fullmatch(typed):
            typed = "{}d{}h{}m{}s".format(*clock.groups("0"))
        elif short := re.fullmatch(r"([0-9]{1,9}):([0-9]{2})", typed):
            raise ValueError(
                "{0}:{1} could be {0}h{1}m or {0}m{1}s; write one of those".format(*short.groups())
            )
        limit = parse_duration(_TIME_WORD.sub(lambda word: "".join(word.groups("")), typed))
        if not limit:
            raise ValueError("must be above zero; leave it out for no limit")
        return limit
