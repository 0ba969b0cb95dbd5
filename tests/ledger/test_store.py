import random

import pytest
from msgspec.structs import replace

from fairfill.ledger.rows import Measured
from fairfill.ledger.store import FencedError, Ledger, Site
from fairfill.model.durations import DAY, HOUR, NEVER, SECOND
from fairfill.model.errors import UserError
from fairfill.model.events import PastRun, Restored
from fairfill.model.records import AppState, Journal, Measurement, Outcome
from fairfill.model.search import EVERYTHING, AppFilter, Sort
from fairfill.model.specs import GangSpec, TaskGroup
from tests.support.journals import job


def test_a_restart_finds_unfinished_applications_without_the_drivers_own_objects(ledger, place):
    running = job(2, HOUR, None)
    record, interval = running.apps[0], running.intervals[0]
    record.spec = replace(record.spec, gang=GangSpec((TaskGroup("workers", 3, {"vcore": 1}),)))
    gang = GangSpec((replace(record.spec.gang.groups[0], node_filter=object(), neighbour_rules=object()),))
    with_rules = Journal(
        2 * HOUR,
        [replace(record, spec=replace(record.spec, gang=gang))],
        [replace(interval, task=replace(interval.task, node_filter=object(), neighbour_rules=("a", 1)))],
    )
    ledger.write([job(1, 0, HOUR), with_rules])
    ledger.roll_up()

    with Ledger.open(*place) as restarted:
        recovery = restarted.take_over()

    assert (recovery.last_seen, recovery.restored) == (2 * HOUR, [Restored(record, [interval])])


def test_the_clock_resumes_past_every_run_number(ledger):
    ledger.write([job(HOUR + 5, 0, HOUR)])
    assert ledger.take_over().last_seen == HOUR + 6


def test_a_batch_is_stored_whole_or_not_at_all(ledger):
    impossible = job(2, 0, HOUR)
    impossible.intervals[0] = replace(impossible.intervals[0], start=-(2**70))

    with pytest.raises(Exception, match=r"too large|out of range"):
        ledger.write([job(1, 0, HOUR), impossible])

    assert (ledger.runs("app-1"), ledger.take_over().last_seen) == ([], 0)


def test_writing_an_old_journal_again_reopens_nothing(ledger):
    ledger.write([job(1, 0, HOUR)])
    ledger.write([job(1, 0, None)])

    assert ledger.take_over().restored == []
    assert [task.interval.end for task in ledger.tasks(1)] == [HOUR]


def test_a_deposed_leader_can_write_no_more(ledger, place):
    ledger.write([job(1, 0, None)])
    with Ledger.open(*place) as successor:
        successor.take_over()

        with pytest.raises(FencedError):
            ledger.write([job(1, 0, HOUR)])
        successor.write([job(1, 0, 2 * HOUR)])

    assert ledger.runs("app-1")[0].finished == 2 * HOUR


def test_unfinished_work_is_not_taken_over_from_another_site(ledger, place):
    ledger.write([job(1, 0, HOUR)])
    ledger.take_over(Site("east", "https://east"))
    ledger.write([job(2, HOUR, None)])
    with Ledger.open(*place) as other:
        for stranger in Site(), Site("west", "https://west"):
            with pytest.raises(UserError, match="applications of the Kubernetes cluster at https://east,"):
                other.take_over(stranger)
        ledger.write([job(3, 0, HOUR)])  # The rightful server is not shut out.

        moved, rebuilt = Site("east", "https://tunnel"), Site("rebuilt", "https://tunnel")
        assert other.take_over(moved).restored == other.take_over(rebuilt).restored != []
        assert other.take_over(Site(), adopt=True).restored == other.take_over(Site()).restored


def test_a_reused_id_is_a_new_run(ledger):
    ledger.write([job(1, 0, HOUR, id="etl"), job(2, HOUR, None, id="etl"), job(3, 0, HOUR, id="ETL")])
    assert [(record.run, record.state) for record in ledger.runs("etl")] == [(2, "Running"), (1, "Completed")]


def test_names_that_a_database_would_refuse_are_kept_as_they_are(ledger):
    name = "\0'%_\"é" + random.Random(0).randbytes(9000).hex()
    journal = job(1, 0, HOUR, id=name, task_id=name, user=name, groups=(name,), namespace=name, queue=name)
    ledger.write([journal, job(2, 0, HOUR)])

    assert ledger.runs(name) == ledger.find(AppFilter(user=name, group=name, queue=name)) == journal.apps
    assert ledger.find(AppFilter(search="%_")) == journal.apps
    assert ledger.billed([name, "task-2", "task-3"]) == {name, "task-2"}


def test_past_runs_are_the_closed_intervals_of_real_tasks(ledger):
    ledger.write(
        [job(1, 0, HOUR), job(2, 0, 3 * HOUR), job(3, 0, None), job(4, 0, 3 * HOUR, placeholder=True)]
    )
    ledger.roll_up()
    ledger.write([job(5, HOUR, 2 * HOUR, user="bo")])

    assert ledger.past_runs(since=HOUR + 1) == [
        PastRun("root.a", "bo", {"vcore": 1000}, HOUR, 2 * HOUR, None),
        PastRun("root.a", "ann", {"vcore": 1000}, 0, 3 * HOUR, None),
    ]


def test_counts_take_each_finished_application_once(ledger):
    ledger.write([job(1, 0, HOUR), job(2, 0, HOUR, state=AppState.FAILED), job(3, 0, None), job(4, 0, None)])
    ledger.roll_up()
    ledger.write([job(1, 0, HOUR), job(3, 0, HOUR)])
    assert ledger.counts() == {"Completed": 2, "Failed": 1}
    ledger.roll_up()
    assert ledger.counts() == {"Completed": 2, "Failed": 1}


def test_measurements_follow_a_task_through_a_resize_and_a_second_attempt(ledger):
    journal = job(1, 0, 10 * SECOND, outcome=Outcome.RESIZED)
    first = journal.intervals[0]
    resized = replace(first, number=1, start=10 * SECOND, end=20 * SECOND, outcome=Outcome.PREEMPTED)
    again = replace(first, number=2, start=20 * SECOND, end=None, outcome=None)
    journal.intervals.extend([resized, again])
    reports = [(9, 4, 100), (20, 11, 300), (15, 8, 200), (25, 2, 50), (25, 2, 50)]

    ledger.write([journal], [Measurement("unknown", SECOND, 1, 1)])
    for seconds, cpu_time, peak in reports:
        ledger.write([], [Measurement("task-1", seconds * SECOND, cpu_time, peak)])

    assert [(task.measured.cpu_time, task.measured.peak_memory) for task in ledger.tasks(1)] == [
        (4, 100),
        (7, 300),
        (2, 50),
    ]
    assert ledger.measured([1, 2]) == {1: Measured(25 * SECOND, 13, 300)}
    assert [task.interval for task in ledger.tasks(1, after=0, limit=1)] == [resized]


def test_pruning_drops_old_tasks_but_not_their_application_or_that_they_were_billed(ledger):
    old, recent, running = job(1, 0, HOUR), job(2, 0, 3 * HOUR), job(3, 0, None)
    ledger.write([old, recent, running])

    assert ledger.prune(before=2 * HOUR) == 1

    assert list(ledger.history()) == [(old.apps[0], []), (recent.apps[0], recent.intervals)]
    assert ledger.billed(["task-1"]) == {"task-1"}
    assert len(ledger.tasks(3)) == 1


def test_a_standby_can_keep_a_note(ledger, place):
    with Ledger.open(*place) as standby:
        standby.keep_note("queues", b"old")
        standby.keep_note("queues", b"\0new")
    assert (ledger.note("queues"), ledger.note("other")) == (b"\0new", None)


def test_samples_are_kept_for_a_day(ledger):
    for hour in (30, 1, 7, 30):
        ledger.keep_sample(hour * HOUR, bytes([0, hour]))
    assert (ledger.samples(0), ledger.samples(8 * HOUR)) == ([b"\0\7", b"\0\36"], [b"\0\36"])


def test_a_time_limit_too_long_for_a_column_does_not_stop_the_writing(ledger):
    journal = job(1, 0, HOUR)
    journal.intervals[0] = replace(
        journal.intervals[0], task=replace(journal.intervals[0].task, time_limit=2**70)
    )
    ledger.write([journal])
    assert ledger.counts() == {"Completed": 1}


def test_pages_of_any_filter_and_order_match_the_rules_for_live_applications(ledger, monkeypatch):
    monkeypatch.setattr("fairfill.ledger.finding._FEW", 40)
    rng = random.Random(3)
    lives = [0, HOUR, 9 * HOUR, 23 * HOUR, DAY, 3 * DAY]
    journals = [
        job(
            run,
            start := rng.randrange(3, 20) * HOUR,
            None if run % 5 == 0 else start + rng.choice(lives),
            user=rng.choice(["ann", "Ann", "bo"]),
            queue=rng.choice(["root.a", "root.a.x", "root.ab"]),
            groups=rng.choice([(), ("dev", "ops")]),
            namespace=rng.choice(["", "ml"]),
            labels=rng.choice([{}, {"name": "Nightly"}, {"name": "Nightly"}, {"name": "it's\\ É%"}]),
            wait=rng.randrange(3) * HOUR,
        )
        for run in range(150)
    ]
    finished = [each.apps[0] for each in journals if each.apps[0].finished]
    for record in rng.sample(finished, 50):
        record.state = rng.choice([AppState.FAILED, AppState.REJECTED])
    ledger.write(journals)
    choices = {
        "states": [frozenset({AppState.FAILED}), frozenset({AppState.COMPLETED, AppState.RUNNING})],
        "user": ["ann", "nobody"],
        "group": ["ops"],
        "namespace": ["", "ml"],
        "queue": ["ROOT.A", "root"],
        "subtree": [False],
        "since": [12 * HOUR, 25 * HOUR, 40 * HOUR, -NEVER],
        "until": [5 * HOUR, 14 * HOUR, NEVER],
        "search": ["NIGHT", "p-1", "-1", "ghtnig", '"or*', "7", "77", "y", "é%", "%", "'s\\", "\\", "\0"],
    }

    asked = [{name: rng.choice(choices[name]) for name in rng.sample(list(choices), 2)} for _ in range(60)]
    for filters in [*asked, *({"search": text} for text in choices["search"])]:
        where = replace(EVERYTHING, **filters)
        sort, descending = rng.choice(list(Sort)), rng.random() < 0.5
        found = []
        while page := ledger.find(
            where, sort, descending, sort.position(found[-1], 0) if found else None, 25
        ):
            found += page
        expected = sorted(filter(where.matches, finished), key=lambda record: sort.position(record, 0))
        assert found == (expected[::-1] if descending else expected), (where, sort)
