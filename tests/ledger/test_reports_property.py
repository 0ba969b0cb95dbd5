"""Reports against a sum that knows nothing of rollups."""

import random
from collections import Counter
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise

from msgspec.structs import replace

from fairfill.model.durations import DAY, HOUR, MINUTE, SECOND
from fairfill.model.moments import Step, edges, parse_span, parse_zone
from fairfill.model.prices import Factors, Prices
from fairfill.model.records import Journal, Measurement, Outcome
from fairfill.model.resources import BATCH_CPU, BATCH_MEMORY, GPU
from fairfill.model.search import AppFilter
from fairfill.model.usage import UsageQuery
from tests.support.journals import at, job

BEGIN = at("2027-02-20T00:00Z")
NOW = BEGIN + 50 * DAY + 12345  # Both hemispheres change their clocks in between.
ZONES = ["UTC", "Asia/Kathmandu", "America/New_York", "Australia/Lord_Howe", "America/Havana"]
SIZES = [
    {"vcore": 250, "pods": 1},
    {"vcore": 64000, "memory": 2**62, GPU: 8},
    {BATCH_CPU: 3, BATCH_MEMORY: 7},
]
PRICES = Prices(
    {"vcore": Decimal("0.031"), GPU: Decimal(2)},
    {"large": {GPU: Decimal("2.75")}},
    Factors(borrowed=Decimal("0.3"), preempted=Decimal("0.5"), held=Decimal(0)),
)


def moment(rng):
    grain = rng.choice([1, 15 * MINUTE, HOUR, DAY])
    return rng.randrange(BEGIN, NOW) // grain * grain


def random_job(rng, run):
    start = moment(rng)
    end = start + rng.choice([0, HOUR, *(rng.randrange(most) for most in (MINUTE, HOUR, DAY, 40 * DAY))])
    return job(
        run,
        start,
        end if end < NOW else None,
        id=f"app-{run % 50}",
        user=rng.choice(["ann", "bo", "cy"]),
        queue=rng.choice(["root.a", "root.a.x", "root.ab", "root.b.y"]),
        groups=rng.choice([(), ("dev",), ("dev", "ops")]),
        namespace=rng.choice(["", "ml"]),
        labels=rng.choice([{}, {"team": "red"}, {"team": "green", "job": str(run)}]),
        task_labels=rng.choice([{}, {"team": ""}, {"team": "blue", "tier": "low"}]),
        wait=rng.randrange(HOUR),
        resources=rng.choice(SIZES),
        instance_type=rng.choice(["", "large"]),
        placeholder=rng.random() < 0.1,
        outcome=rng.choice([Outcome.SUCCEEDED, Outcome.FAILED, Outcome.PREEMPTED]) if end < NOW else None,
        estimated=end < NOW and rng.random() < 0.1,
    )


def fill(ledger, rng):
    """Some jobs are seen open first, some are written twice, and the last are left out of the rollups."""
    jobs = [random_job(rng, run) for run in range(1, 241)]
    cpu_times = {}
    for first in range(0, len(jobs), 40):
        some = jobs[first : first + 40]
        ledger.write(opened(each) for each in rng.sample(some, 15))
        ledger.roll_up(most=rng.choice([30, 1000]))
        ledger.write([*some, *rng.sample(jobs[: first + 40], 10)])
        late = [each.intervals[0] for each in rng.sample(jobs[: first + 40], 10)]
        for interval in late:
            cpu_times[interval.run] = cpu_times.get(interval.run, 0) + rng.randrange(100 * SECOND)
        ledger.write([], [Measurement(each.task.id, NOW, cpu_times[each.run], 5) for each in late])
    return jobs, cpu_times


def opened(journal):
    record, interval = journal.apps[0], journal.intervals[0]
    interval = replace(interval, end=None, outcome=None, estimated=False)
    return Journal(interval.start, [replace(record, finished=None, last_end=None)], [interval])


def random_query(rng):
    since, until = sorted({moment(rng) - DAY, moment(rng) + DAY + 1})
    zone = parse_zone(rng.choice(ZONES))
    if rng.random() < 0.2:
        since, until = parse_span(rng.choice(["2027-03", "2027-04"]), zone, NOW)
    elif rng.random() < 0.2:
        until = NOW
    step = rng.choice([None, None, Step.DAY, Step.WEEK, Step.MONTH, Step.HOUR])
    if step is Step.HOUR:
        until = min(until, since + DAY)
    names = ["user", "group", "queue", "namespace", "application", "instanceType"]
    names += ["label:team", "label:team", "label:tier", "label:job", "label:absent"]
    filters = [{}, {}, {}, {"user": ["bo"]}, {"queue": ["ROOT.a"]}, {"group": ["ops"], "namespace": ["ml"]}]
    filters += [{"user": ["bo", "cy"], "queue": ["root.a.x", "root.b"]}]
    return UsageQuery(
        edges(since, until, step, zone),
        list(dict.fromkeys(rng.sample(names, rng.choice([0, 1, 1, 2, 2, 3])))),
        rng.choice(filters),
        application="app-7" if rng.random() < 0.1 else None,
        prices=PRICES,
    )


def keys_of(by, record, interval):
    """Each row's key, and whether it is a subtotal. A wait has no interval."""
    keys = [({}, False)]
    for name in by:
        parts = record.queue.split(".")
        labels = interval.task.labels if interval else {}
        label = name.removeprefix("label:")
        values = {
            "user": [record.spec.user],
            "group": record.spec.groups or [""],
            "queue": [".".join(parts[:depth]) for depth in range(1, len(parts) + 1)],
            "namespace": [record.spec.namespace],
            "application": [record.spec.id],
            "instanceType": [interval.instance_type] if interval else [],
        }.get(name, [labels.get(label) or record.spec.labels.get(label, "")])
        run = {"run": str(record.run)} if name == "application" else {}
        keys = [
            ({**key, name: value, **run}, above or (name == "queue" and value != record.queue))
            for key, above in keys
            for value in values
        ]
    return [(frozenset(key.items()), above) for key, above in keys]


def figures(interval, start, end):
    inside = max(0, min(end, NOW if interval.end is None else interval.end) - max(start, interval.start))
    found = Counter(estimated=interval.estimated and start <= interval.end < end)
    for name, amount in interval.task.resources.items():
        own = {BATCH_CPU: "vcore", BATCH_MEMORY: "memory"}.get(name, name)
        if interval.kind == "used":
            found["requested" if own == name else "borrowed", own] = amount * inside
        else:
            found[interval.kind, name] = amount * inside
        hourly = {"vcore": Fraction(31, 10**6), GPU: Fraction(11, 4) if interval.instance_type else 2}.get(
            own, 0
        )
        share = {"used": 1, "preempted": Fraction(1, 2), "held": 0}[interval.kind]
        found["cost"] += (
            Fraction(amount * inside, HOUR) * hourly * share * (Fraction(3, 10) if own != name else 1)
        )
    return found


def brute_force(jobs, query):
    rows, longest = {}, {}
    for journal in jobs:
        record, interval = journal.apps[0], journal.intervals[0]
        passes = (
            any(AppFilter(**{name: value}).matches(record) for value in values)
            for name, values in query.where.items()
        )
        if not all(passes) or query.application not in (None, record.spec.id):
            continue
        for period, (start, end) in enumerate(pairwise(query.edges)):
            if interval.start >= end or (interval.end or NOW) < start:
                continue
            found = figures(interval, start, end)
            for key in ["total", *((period, *key) for key in keys_of(query.by, record, interval))]:
                rows.setdefault(key, Counter()).update(found)
            if start <= record.first_start < end:
                for key in ["total", *((period, *key) for key in keys_of(query.by, record, None))]:
                    rows.setdefault(key, Counter()).update(started=1, waited=record.wait_time(NOW))
                    longest[key] = max(longest.get(key, 0), record.wait_time(NOW))
    return {key: +found + Counter(longest=longest.get(key, 0)) for key, found in rows.items() if +found}


def flat(totals, kinds=("requested", "borrowed", "preempted", "held")):
    found = Counter({(kind, name): n for kind in kinds for name, n in totals.amounts.get(kind, {}).items()})
    found.update(cost=totals.cost, estimated=totals.estimated, started=totals.started, waited=totals.waited)
    return +found


def test_every_report_equals_a_brute_force_sum(ledger, monkeypatch):
    monkeypatch.setattr("fairfill.ledger.labels.MOST_VALUES", 30)  # `job` passes this on the way.
    rng = random.Random(7)
    jobs, _ = fill(ledger, rng)
    for _ in range(80):
        query = random_query(rng)
        report = ledger.report(query, NOW)
        rows = {(row.period, frozenset(row.key.items()), row.subtotal): row.totals for row in report.rows}
        rows["total"] = report.total
        found = {
            key: flat(each) + Counter(longest=each.longest_wait) for key, each in rows.items() if flat(each)
        }
        assert found == brute_force(jobs, query), query


def test_the_most_wasteful_are_those_that_a_full_ranking_would_give(ledger, monkeypatch):
    monkeypatch.setattr("fairfill.ledger.waste._SUSPECTS_AT_ONCE", 5)
    rng = random.Random(9)
    jobs = [random_job(rng, run) for run in range(1, 400)]
    spans = [each.intervals[0] for each in jobs]
    shares = {each.run: rng.random() for each in spans}
    cores = {each.run: each.task.resources.get("vcore", 3) / 1000 for each in spans}
    used = {each.run: shares[each.run] * cores[each.run] * ((each.end or NOW) - each.start) for each in spans}
    ledger.write(jobs, [Measurement(each.task.id, NOW, int(used[each.run]), 2**62) for each in spans])
    ledger.roll_up(most=300)
    prices = Prices({"vcore": Decimal(1)}, {"large": {"vcore": Decimal(7)}})

    for count in (1, 20, 40):
        since, until = sorted([moment(rng), moment(rng)])
        idle = {
            each.run: (1 - shares[each.run])
            * cores[each.run]
            * (7 if each.instance_type else 1)
            * (min(until, each.end or NOW) - max(since, each.start))
            for each in spans
        }
        expected = sorted((run for run in idle if idle[run] > 0), key=idle.get, reverse=True)[:count]
        report = ledger.report(UsageQuery([since, until], prices=prices, waste=count), NOW)
        assert [each.record.run for each in report.waste] == expected


def test_adjacent_windows_add_up_to_the_whole_even_after_pruning(ledger):
    rng = random.Random(8)
    jobs, cpu_times = fill(ledger, rng)
    whole = ledger.report(UsageQuery([0, NOW], prices=PRICES), NOW).total
    lasted = {each.intervals[0].run for each in jobs if each.intervals[0].end != each.intervals[0].start}
    assert whole.amounts["measured"]["vcore"] == 1000 * sum(
        cpu_times[run] for run in cpu_times.keys() & lasted
    )

    assert ledger.prune(NOW) > 100
    for _ in range(10):
        cuts = sorted({0, NOW, *(moment(rng) for _ in range(4))})
        parts = [ledger.report(UsageQuery(window, prices=PRICES), NOW).total for window in pairwise(cuts)]
        assert sum(map(flat, parts), Counter()) == flat(whole)
        # Measured CPU is spread over its interval, so each part may be rounded by half a unit.
        measured = sum(part.amounts.get("measured", {}).get("vcore", 0) for part in parts)
        assert abs(measured - whole.amounts["measured"]["vcore"]) <= len(parts) / 2
