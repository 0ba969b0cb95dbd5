"""No input makes a parser raise anything but its own error."""

import json
import random
import re
from collections import Counter
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import yaml
from hypothesis import given
from hypothesis import strategies as st

from fairfill.config.access import read_acl
from fairfill.config.loading import parse_config
from fairfill.config.outline import outline
from fairfill.config.problems import ConfigError, Findings, Place
from fairfill.model.durations import NEVER, format_duration, parse_duration
from fairfill.model.queues import Acl
from fairfill.model.resources import LARGEST_AMOUNT, format_amount, parse_amount, parse_quantity
from tests.support.queue_files import FUZZ

FILES = [case["config"] for case in json.loads(Path(__file__).with_name("configs.json").read_text())]
ODD_VALUES = [
    *(None, True, -1, 0, 2**70, 1.5, float("inf"), float("nan"), [], {}, [None], [[]], {"": None}, [{}]),
    *(
        "",
        " ",
        "*",
        "root",
        "ROOT.a",
        "cpu",
        "1e99",
        "0x",
        "٣",
        "²",
        "a\x1bb",
        "(",
        "a, b",
        "9" * 5000,
        "fixed",
    ),
]
NOISE = [*b"\t\n\r :-[]{},&*!|>'\"%@`#?<\\\0\xff", b"\n---\n", b"<<: ", b"!!binary ", b"&a ", b"*a", b"!%ff "]
NOISE += [text.encode() for text in ("\xa0", "\u200b", "\u201c", "\ufeff", "\\ud83d\\ude00", "\\ud83d")]


def loads_or_explains(text):
    try:
        lines = list(outline(parse_config(text).partition))
    except ConfigError as error:
        assert error.problems
        assert all(problem.cause and str(problem).isprintable() for problem in error.problems)
        return False
    assert lines[0] == "root"
    return True


def slots(value):
    if isinstance(value, list | dict):
        for key in range(len(value)) if isinstance(value, list) else value:
            yield value, key
            yield from slots(value[key])


def test_any_value_in_any_place():
    chance = random.Random(1)
    documents = [document for text in FILES if (document := yaml.load(text, yaml.CSafeLoader))]
    parts = [holder[key] for document in documents for holder, key in slots(document)]
    keys = sorted({key for document in documents for _, key in slots(document) if isinstance(key, str)})
    verdicts = set()
    for _ in range(2000 * FUZZ):
        document = json.loads(json.dumps(chance.choice(documents)))
        holder, key = chance.choice(list(slots(document)))
        if isinstance(holder, dict) and chance.random() < 0.4:
            key = chance.choice([*keys, "cpu", "kind", "data", "yunikornDefaults", "queues.yaml"])
        holder[key] = chance.choice(chance.choice([ODD_VALUES, parts]))
        verdicts.add(loads_or_explains(yaml.dump(document, Dumper=yaml.CSafeDumper)))
    assert verdicts == {True, False}


def test_damaged_text():
    chance = random.Random(2)
    verdicts = set()
    for _ in range(3000 * FUZZ):
        data = bytearray(chance.choice(FILES).encode())
        for _ in range(chance.randint(1, 3)):
            start, noise = chance.randint(0, len(data)), chance.choice(NOISE)
            data[start : start + chance.choice([0, 1, 8])] = [noise] if isinstance(noise, int) else noise
        verdicts.add(loads_or_explains(bytes(data)))
    assert verdicts == {True, False}


def test_quantities_and_durations_are_in_range_or_refused():
    chance, read = random.Random(3), Counter()
    pieces = [*"0019..eE+- _/\n\u0663\xb2kKMGunµhsmd", "Gi", "Ei", "ms", "99", "9" * 19, "9" * 40]
    for _ in range(10_000 * FUZZ):
        text = "".join(chance.choices(pieces, k=chance.randint(0, 5)))
        with suppress(ValueError):
            assert 0 <= parse_amount("vcore", text) <= LARGEST_AMOUNT
            assert text.strip().isascii() and "-" not in text.lower().replace("e-", "")
            read["quantities"] += 1
        with suppress(ValueError):
            assert 0 <= parse_duration(text) < NEVER
            assert "-" not in text
            read["durations"] += 1
    assert min(read["quantities"], read["durations"]) > 50


def test_a_duration_is_the_sum_of_its_parts():
    chance = random.Random(4)
    units = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9}
    for _ in range(300 * FUZZ):
        parts = [(chance.randrange(1000), unit) for unit in chance.sample(list(units), chance.randint(1, 6))]
        text = "".join(f"{number}{unit}" for number, unit in parts)
        assert parse_duration(text) == sum(number * units[unit] for number, unit in parts)


def test_an_acl_admits_only_whom_it_names_and_differs_from_yunikorns_only_with_a_warning():
    chance, silent = random.Random(5), 0
    for _ in range(5000 * FUZZ):
        text = "".join(
            chance.choices(["ann", "dev", " ", " ", ",", "*", "\t", ":", "1"], k=chance.randint(0, 6))
        )
        at = Place(Findings(), "file")
        acl = read_acl(text, at)
        assert acl.users | acl.groups <= set(re.split(r"[\s,]", text))
        assert "*" in text or not acl.everyone
        fields = text.split(" ")
        if re.fullmatch(r"([a-z]+(,[a-z]+)*)?( [a-z]+(,[a-z]+)*)?", text):
            assert not at.findings.warnings, repr(text)
        if len(fields) <= 2 and not at.findings.errors and not at.findings.warnings:
            silent += 1
            users, groups = (frozenset(filter(None, field.split(","))) for field in [*fields, ""][:2])
            everyone = "*" in fields or text.strip() == "*"
            assert acl == (Acl(everyone=True) if everyone else Acl(users, groups)), repr(text)
    assert silent > 1000


@given(st.integers(0, 10**12), st.integers(0, 6), st.sampled_from([("", 1), ("k", 1000), ("Gi", 2**30)]))
def test_quantities_are_exact(digits, places, unit):
    whole, part = divmod(digits, 10**places)
    text = f"{whole}.{part:0{places}d}" if places else str(whole)
    assert parse_quantity(text + unit[0]) == Fraction(digits, 10**places) * unit[1]


@given(st.integers(0, 10**12))
def test_what_is_shown_can_be_read_back(amount):
    assert parse_amount("vcore", format_amount("vcore", amount)) == amount
    assert abs(parse_amount("memory", format_amount("memory", amount)) - amount) <= amount / 100 + 1
    duration = amount * 10**6
    assert 0.9 * duration <= parse_duration(format_duration(duration)) <= duration
