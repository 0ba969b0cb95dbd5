"""Labels with few values have sums of their own. Any other costs no room, and is still exact."""

import pytest
from sqlalchemy import func, select

from fairfill.ledger import labels, schema, series
from fairfill.model.durations import DAY, HOUR
from fairfill.model.moments import parse_span, parse_zone
from fairfill.model.usage import UsageQuery
from tests.support.journals import job


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(labels, "MOST_VALUES", 5)
    monkeypatch.setattr(labels, "MOST_KEYS", 4)


def run_jobs(ledger, runs, labels_of):
    for run in runs:
        ledger.write([job(run, 0, HOUR, task_labels=labels_of(run))])
        ledger.roll_up()


def core_hours(ledger, *by, since=0):
    report = ledger.report(UsageQuery([since, DAY], by), DAY)
    used = {" ".join(row.key.values()): row.totals.amounts.get("requested") for row in report.rows}
    return {key: amounts["vcore"] / 1000 / HOUR for key, amounts in used.items() if amounts}


def room(ledger):
    tables = (schema.sums, schema.label_keys, schema.label_values, schema.label_sets)
    with ledger.database.reading() as connection:
        return [connection.scalar(select(func.count()).select_from(table)) for table in tables]


def test_ever_new_values_and_keys_take_no_more_room(ledger):
    def labels_of(run):
        return {"team": "red", "uid": f"u{run}", f"key-{run}": "yes"}

    run_jobs(ledger, range(8), labels_of)
    before = room(ledger)
    run_jobs(ledger, range(8, 16), labels_of)

    assert room(ledger) == before
    assert core_hours(ledger, "label:team") == {"red": 16}
    assert core_hours(ledger, "label:uid") == {f"u{run}": 1 for run in range(16)}
    assert core_hours(ledger, "label:key-1") == core_hours(ledger, "label:key-12") == {"yes": 1, "": 15}


def test_a_bill_by_label_reads_no_task_in_a_whole_bucket(ledger):
    run_jobs(ledger, range(3), lambda run: {"team": "red", "tier": str(run)} if run else {})
    with ledger.database.writing() as connection:
        connection.execute(schema.intervals.delete())

    assert core_hours(ledger, "label:team") == {"": 1, "red": 2}
    assert core_hours(ledger, "namespace", "label:team") == {" ": 1, " red": 2}
    assert core_hours(ledger, "user", "label:team") == {"ann ": 1, "ann red": 2}
    assert core_hours(ledger, "label:team", "label:tier") == {" ": 1, "red 1": 1, "red 2": 1}


def test_the_numbers_of_pods_take_no_room(ledger):
    key = "batch.kubernetes.io/job-completion-index"
    run_jobs(ledger, [0], lambda run: {key: str(run)})
    before = room(ledger)
    run_jobs(ledger, [1], lambda run: {key: str(run)})

    assert (room(ledger), core_hours(ledger, f"label:{key}")) == (before, {"0": 1, "1": 1})


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kolkata", "Pacific/Kiritimati", "-12:00"])
def test_a_month_is_a_few_buckets_in_any_zone(zone):
    for month in "2027-01", "2028-02", "2027-12":
        since, until = parse_span(month, parse_zone(zone), 0)
        finest = series.BY_ACCOUNT_AND_LABELS.levels[0]
        first, end = -(-since // series.TICK // finest) * finest, until // series.TICK // finest * finest
        count = 0
        for level, tick, last in series.BY_ACCOUNT_AND_LABELS.cover(first, end):
            while tick < last:
                count, tick = count + 1, series.bucket(level, tick)[1]
        assert 1 <= count <= 6


def test_a_bill_by_label_outlives_the_details_of_its_tasks(ledger):
    ledger.write([job(1, 0, HOUR, labels={"team": "red"}, task_labels={"team": "blue"})])
    assert ledger.prune(DAY) == 1

    assert core_hours(ledger, "label:team") == {"blue": 1}
    assert core_hours(ledger, "label:team", since=HOUR // 4) == {"blue": 0.75}
    assert core_hours(ledger, "user", "label:team") == {"ann blue": 1}
    assert core_hours(ledger, "application", "label:team") == {"app-1 1 blue": 1}
