import random

import pytest

from fairfill.client.sizes import parse_cpu, parse_memory, parse_time_limit
from fairfill.model.durations import DAY, HOUR, MINUTE, SECOND
from fairfill.model.errors import UserError

MEANINGS = [
    (parse_cpu, 500, ["500m", "0.5", ".5", " 500 m "]),
    (parse_cpu, 2000, ["2", "2.0"]),
    (parse_memory, 4 * 1000**3, ["4G", "4GB", "4g", "4gb", "4 GB", "4000M", "4000000000"]),
    (parse_memory, 4 * 1024**3, ["4Gi", "4GiB", "4gi", "4096Mi", "4294967296"]),
    (parse_memory, 512 * 1000**2, ["512m", "512M", "512MB", "512000K", "0.512G"]),
    (
        parse_time_limit,
        90 * MINUTE,
        ["90m", "1h30m", "1.5h", "1H 30M", "90min", "1 hour 30 minutes", "1:30:00"],
    ),
    (parse_time_limit, 2 * DAY + 12 * HOUR, ["2d12h", "2-12:00:00", "60:00:00", "2.5 days", "60hrs"]),
    (parse_time_limit, SECOND // 2, ["500ms", "0.5s", "0.5 sec"]),
]


@pytest.mark.parametrize(("parse", "meant", "spellings"), MEANINGS)
def test_each_spelling_gives_what_was_meant(parse, meant, spellings):
    assert {typed: parse(typed) for typed in spellings} == dict.fromkeys(spellings, meant)


@pytest.mark.parametrize(
    ("parse", "typed", "message"),
    [
        (parse_memory, "4096", "--memory: '4096' needs a unit; write 4096Mi or 4096Gi"),
        (parse_memory, "4k", "too little"),
        (parse_memory, "1,5G", "is not a size"),
        (parse_memory, "-1G", "is not a size"),
        (parse_memory, "99999999P", "too large"),
        (parse_cpu, "500M", "--cpu: '500M' is not a number of cores"),
        (parse_cpu, "0", "above zero"),
        (parse_time_limit, "10", "--time: '10' is not a duration; write a number with a unit"),
        (parse_time_limit, "1:30", "could be 1h30m or 1m30s"),
        (parse_time_limit, "0s", "above zero"),
        (parse_time_limit, "1 month", "not a duration"),
    ],
)
def test_what_is_unclear_is_refused_with_the_fix(parse, typed, message):
    with pytest.raises(UserError, match=message):
        parse(typed)


def test_any_text_gives_a_positive_amount_or_a_message():
    chance = random.Random(1)
    pieces = [*"0019.:-, eEmMGgiBkhds\n٣", "min", "days", "9" * 40]
    accepted = 0
    for _ in range(5000):
        typed = "".join(chance.choices(pieces, k=chance.randint(0, 6)))
        for parse in (parse_cpu, parse_memory, parse_time_limit):
            try:
                assert 0 < parse(typed) < 2**63
                accepted += 1
            except UserError as error:
                assert str(error).startswith("--")
    assert accepted > 100
