"""Replays of what a real core recorded in a real ledger."""

import pytest

from fairfill.config.builtin import ONE_MACHINE
from fairfill.config.loading import parse_config
from fairfill.core.scheduler import Scheduler
from fairfill.ledger.store import Ledger
from fairfill.model.durations import DAY, SECOND
from fairfill.model.errors import UserError
from fairfill.model.events import Ended, KeptOpen, NodeChanged, Started, Submitted
from fairfill.model.records import Outcome
from fairfill.model.specs import AppSpec, GangSpec, NodeSpec, TaskGroup, TaskSpec
from fairfill.replay.results import replay
from fairfill.replay.scenario import Scenario
from fairfill.replay.traces import read_trace
from tests.support.postgres import postgres, postgres_url  # noqa: F401
from tests.support.queue_files import queue_file

BEGINNING = 20_000 * DAY


class Past:
    """Tells a core what ran when, in seconds, and keeps its journals in a state folder."""

    def __init__(self, folder):
        self.folder, self.events = folder, [(0, NodeChanged(NodeSpec("big", {"vcore": 64_000, "pods": 99})))]

    def ran(self, name, start, end, cores=1, made=0, app=None, outcome=Outcome.SUCCEEDED, about=(), **task):
        spec = TaskSpec(name, {"vcore": cores * 1000, "pods": 1}, moment(made), **task)
        app = AppSpec(app or name, "ann", moment(made), **{"queue": "a", **dict(about)})
        self.events += [
            (made, Submitted(app, [spec])),
            (start, Started(name, "big", moment(start))),
            (end, KeptOpen(app.id, moment(end + 20))),
            (end, Ended(name, moment(end), outcome)),
        ]

    def replay(self, cores=None, queues=None, url=None):
        core = Scheduler(parse_config(ONE_MACHINE).partition)
        with Ledger.open(self.folder, url) as ledger:
            ledger.take_over()
            for at, event in sorted(self.events, key=lambda each: each[0]):
                core.apply([event], moment(at))
            core.apply([], moment(10**6))
            core.schedule(moment(10**6))
            ledger.write([core.take_journal(moment(10**6))])
        nodes = cores and [NodeSpec("other", {"vcore": cores * 1000, "pods": 99})]
        config = queues and parse_config(queues).partition
        return replay(read_trace(url or str(self.folder)), Scenario("what if", config, nodes))


def moment(seconds):
    return BEGINNING + seconds * SECOND


def spans(result):
    return {
        job.id: ((job.start - BEGINNING) // SECOND, (job.end - BEGINNING) // SECOND) for job in result.jobs
    }


@pytest.fixture
def past(tmp_path):
    return Past(tmp_path)


def test_with_nothing_changed_the_past_repeats_itself(past):
    past.ran("first", 0, 100, cores=4)
    past.ran("second", 100, 150, cores=3, made=10, about={"queue": "b"})
    result = past.replay()
    assert spans(result) == {"first": (0, 100), "second": (100, 150)}
    assert {path: each.core_seconds for path, each in result.queues.items()} == {"root.a": 400, "root.b": 150}
    assert read_trace(str(past.folder / "ledger.sqlite")) == read_trace(str(past.folder))


def test_a_shared_database_replays_too(past, postgres_url):  # noqa: F811
    past.ran("first", 0, 100, cores=4)
    assert past.replay(url=postgres_url).figures.core_seconds == 400


def test_a_lower_quota_makes_jobs_wait_in_order_of_priority(past):
    past.ran("first", 0, 100, cores=2)
    past.ran("humble", 10, 20, cores=2, made=10)
    past.ran("urgent", 20, 50, cores=2, made=20, priority=5)
    result = past.replay(cores=64, queues=queue_file("- {name: a, resources: {max: {vcore: 2}}}"))
    assert spans(result) == {"first": (0, 100), "urgent": (100, 130), "humble": (130, 140)}


def test_a_gang_still_starts_whole(past):
    gang = {"gang": GangSpec((TaskGroup("ranks", 2),))}
    past.ran("first", 0, 100, cores=2)
    for rank in ("rank-0", "rank-1"):
        past.ran(rank, 10, 60, cores=2, made=10, app="mpi", about=gang, group="ranks")
    assert spans(past.replay(cores=4))["mpi"] == (100, 150)


def test_executors_come_after_their_driver_however_long_it_waits(past):
    past.ran("first", 0, 1000, cores=2)
    past.ran("driver", 1, 101, made=1, app="spark", leads=True)
    past.ran("executor", 51, 121, made=51, app="spark")
    assert spans(past.replay(cores=2))["spark"] == (1000, 1120)


def test_tasks_with_a_pause_between_them_stay_one_job(past):
    past.ran("step-1", 0, 10, app="steps")
    past.ran("step-2", 50, 60, made=50, app="steps")
    result = past.replay()
    assert (spans(result), result.figures.jobs) == ({"steps": (0, 60)}, 1)


def test_a_preempted_pod_and_its_replacement_are_one_task(past):
    past.ran("victim", 0, 40, app="job", outcome=Outcome.PREEMPTED)
    past.ran("replacement", 300, 400, made=41, app="job")
    result = past.replay()
    assert (spans(result), result.figures.core_seconds) == ({"job": (0, 100)}, 100)


def test_a_folder_with_no_history_says_so(past):
    with pytest.raises(UserError, match="no ledger"):
        read_trace(str(past.folder))
    with pytest.raises(UserError, match="no application has run"):
        past.replay()
