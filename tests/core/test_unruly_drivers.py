"""Any events at all, in any order and with extreme values, leave the books sound."""

from copy import deepcopy
from itertools import pairwise
from random import Random

import pytest

from fairfill.config.loading import parse_config
from fairfill.core.scheduler import Scheduler
from fairfill.model import events
from fairfill.model.decisions import Evict, Place
from fairfill.model.durations import MINUTE, NEVER, SECOND
from fairfill.model.records import FINAL_STATES, AppState, Outcome
from fairfill.model.resources import LARGEST_AMOUNT
from fairfill.model.specs import AppSpec, GangSpec, NodeSpec, TaskGroup, TaskSpec
from tests.core.test_random_histories import HISTORIES, LEAVES, random_queues
from tests.support.neighbours import Neighbours
from tests.support.simulated import EPOCH, queue_file

NEXT_STATES = {
    "New": {"Accepted", "Rejected"},
    "Accepted": {"Running", "Resuming", "Completing", "Failing", "Completed", "Failed"},
    "Running": {"Accepted", "Resuming", "Completing", "Failing", "Completed", "Failed"},
    "Resuming": {"Accepted"},
    "Completing": {"Accepted", "Running", "Failing", "Completed", "Failed"},
    "Failing": {"Failed", "Rejected"},
}


class Driver:
    def __init__(self, seed):
        self.random, self.now = Random(seed), EPOCH
        # Each history leans its own way, since some faults show only while other events are rare.
        self.normality = self.random.choice([0.7, 0.85, 0.97])
        self.leanings = [self.random.choice([0, 0.3, 1, 1, 3]) for _ in range(20)]
        self.apps = self.random.choice([1, 2, 5])

    def usually(self, usual, *others):
        return usual if self.random.random() < self.normality else self.random.choice(others)

    def name(self, prefix, choices):
        return f"{prefix}{self.random.randrange(choices)}"

    def moment(self):
        return self.usually(self.now, 0, self.now - MINUTE, self.now + MINUTE, NEVER)

    def resources(self, most=3):
        cores = self.usually(1000 * self.random.randint(1, most), 0, LARGEST_AMOUNT)
        return self.usually({"vcore": cores}, {}, {"vcore": cores, "memory": LARGEST_AMOUNT}, {"odd": 1})

    def task(self, prefix):
        return TaskSpec(
            self.name(prefix, 6),
            self.resources(),
            self.moment(),
            labels=self.usually({}, {"app": "db"}),
            priority=self.usually(0, 1, 2**31 - 1, -(2**31)),
            time_limit=self.usually(None, 0, MINUTE, NEVER),
            group=self.usually("a", "b", ""),
            required_node=self.usually("", self.name("n", 4)),
            neighbour_rules=self.usually(None, ("avoid", "db"), ("need", "db")),
            held_back=self.usually("", "its claim is missing"),
        )

    def submission(self):
        random, app_id = self.random, self.name("app", self.apps)
        groups = tuple(
            TaskGroup(name, self.usually(2, 0, 1, 10**9), self.usually(self.resources(1), None))
            for name in self.usually("a", "ab", "")
        )
        gang = GangSpec(groups, self.usually(MINUTE, None, 0, NEVER), hard=random.random() < 0.5)
        app = AppSpec(
            app_id,
            self.name("user", 2),
            self.moment(),
            queue=self.usually(random.choice(LEAVES), "root.p", "", "root.new", "root.new"),
            gang=random.choice([None, gang]),
            sealed=self.usually(False, True),
        )
        tasks = [self.task(f"{app_id}-") for _ in range(random.randrange(4))]
        return events.Submitted(app, tasks, already_running=self.usually(False, True))

    def config(self):
        properties = {"quota.preemption.delay": "5s", "reservation.delay": "5s"}
        text = queue_file(
            random_queues(self.random),
            properties,
            preemption={"quotapreemptionenabled": True},
            placementrules=[{"name": "provided", "create": self.random.random() < 0.5}],
        )
        return parse_config(text).partition

    def event(self):
        random, node, app_id = self.random, self.name("n", 4), self.name("app", self.apps)
        task_id, outcome = self.name(f"{app_id}-", 6), random.choice(list(Outcome))
        weights = {
            self.submission: 10,
            lambda: events.Started(task_id, node, self.moment()): 3,
            lambda: events.Ended(task_id, self.moment(), outcome, requeue=self.usually(False, True)): 10,
            lambda: events.StartFailed(task_id, "500"): 2,
            lambda: events.EvictionFailed(task_id, "429"): 2,
            lambda: events.Aborted(app_id, "cancelled"): 0.3,
            lambda: events.KeptOpen(app_id, self.moment()): 0.3,
            lambda: events.Closed(app_id): 0.3,
            lambda: events.NodeChanged(
                NodeSpec(node, self.resources(6), schedulable=self.usually(True, False))
            ): 3,
            lambda: events.NodeRemoved(node): 0.5,
            lambda: events.ForeignChanged(self.task("foreign"), node): 0.5,
            lambda: events.ForeignEnded(self.name("foreign", 6)): 1,
            lambda: events.NamespaceQuotaChanged(
                "", *(random.choice([None, each]) for each in (self.resources(4), self.resources(2), 1))
            ): 0.5,
            lambda: events.Reconfigured(self.config()): 0.2,
        }
        leaning = [
            weight * (lean + 0.05) for weight, lean in zip(weights.values(), self.leanings, strict=False)
        ]
        return random.choices(list(weights), leaning)[0]()

    def answer(self, decision):
        if isinstance(decision, Place):
            return events.Started(decision.task.id, decision.node, self.now)
        return events.Ended(decision.task.id, self.now, Outcome.DELETED)


class Records:
    """What a ledger would hold."""

    def __init__(self):
        self.apps, self.intervals = {}, {}

    def keep(self, journal):
        for interval in journal.intervals:
            assert interval.end is None or interval.start <= interval.end
            self.intervals.setdefault(interval.run, {})[interval.number] = interval
        for record in journal.apps:
            assert record.run not in self.apps or self.apps[record.run].finished is None
            self.apps[record.run] = record
            self.check(record, self.intervals.get(record.run, {}).values())

    def check(self, record, intervals):
        states = [state for _, state in record.state_log]
        assert len(states) == 100 or all(after in NEXT_STATES[before] for before, after in pairwise(states))
        used = {}
        for interval in intervals:
            if interval.end is None:
                assert record.state not in (AppState.COMPLETING, *FINAL_STATES)
            else:
                interval.add_to(used, interval.end)
        assert (record.closed_usage, record.intervals) == (used, len(intervals))

    def restored(self):
        for run, record in self.apps.items():
            if record.finished is None:
                still_open = [each for each in self.intervals.get(run, {}).values() if each.end is None]
                yield events.Restored(deepcopy(record), still_open)


@pytest.mark.parametrize("seed", range(HISTORIES))
def test_no_events_break_the_books(seed, monkeypatch):
    if seed % 3 == 0:
        monkeypatch.setattr("fairfill.core.parking._CROWD", 0)
    driver = Driver(seed)
    core, random, answers = Scheduler(driver.config(), Neighbours()), driver.random, []
    records = Records()
    for _ in range(150):
        if random.random() < 0.02:
            nodes = [events.NodeChanged(spec) for spec in core.views.node_specs()]
            core, driver.now = Scheduler(driver.config(), Neighbours()), driver.now + 5 * MINUTE
            core.apply([*records.restored(), *nodes], driver.now)
        driver.now += random.choice([0, 0, SECOND, 40 * SECOND, -SECOND])
        core.apply([*answers, *(driver.event() for _ in range(random.randint(1, 4)))], driver.now)
        decisions = core.schedule(driver.now, limit=random.choice([None, 2]))
        answers = [
            driver.answer(each)
            for each in decisions
            if isinstance(each, Place | Evict) and driver.usually(True, False)
        ]

        assert [fault for step in core.audit() for fault in step] == []
        records.keep(core.take_journal(driver.now))
        assert all(wait.message for wait in (*core.waits(driver.now), *core.why("app0", driver.now)))
