"""Seeded random arrivals, exits, failed binds, node losses, reloads and restarts, checked from outside."""

import os
from collections import Counter
from random import Random

import pytest

from fairfill.model.decisions import Evict, Place
from fairfill.model.durations import SECOND
from fairfill.model.events import Aborted, Ended, EvictionFailed, NodeRemoved, StartFailed
from fairfill.model.records import FINAL_STATES, Outcome
from fairfill.model.resources import total
from fairfill.model.specs import GangSpec, TaskGroup
from fairfill.model.views import Cause
from tests.support.neighbours import Neighbours
from tests.support.simulated import Cluster, amounts

LEAVES = ["root.a", "root.p.b", "root.p.c"]
HISTORIES = int(os.environ.get("FAIRFILL_HISTORIES", 60))


def random_queues(random):
    def leaf():
        properties = {
            "application.sort.policy": random.choice(["fifo", "fair", "shortest"]),
            "preemption.delay": random.choice(["1s", "30s"]),
            "preemption.priority": random.choice(["enabled", "disabled", "disabled"]),
            "priority.offset": random.choice([0, 0, 0, 1]),
        }
        options = {
            "guaranteed": {"vcore": random.randint(1, 4)},
            "max": {"vcore": random.randint(8, 10)},
            "maxapplications": random.randint(2, 4),
            "limits": [{"users": ["*"], "maxresources": {"vcore": 8}}],
        }
        if random.random() < 0.2:
            properties["fairshare.halflife"] = "10m"
        return {
            "properties": properties,
            **{key: value for key, value in options.items() if random.random() < 0.5},
        }

    parent = {"max": {"vcore": 10}} if random.random() < 0.5 else {}
    return {"a": leaf(), "p": {**parent, "queues": {"b": leaf(), "c": leaf()}}}


def fits(need, limit, missing=0):
    return all(amount <= limit.get(name, missing) for name, amount in need.items())


class Checked(Cluster):
    """Checks each decision against its own count of what runs where."""

    def __init__(self, random):
        super().__init__()
        self.random, self.bind_failures = random, 0.05
        self.tasks = {}
        self.used_ever = Counter()

    def keep(self, journal):
        super().keep(journal)
        self.tasks = {task.id: (task, job) for job in self.jobs for task in job.tasks}

    def use(self, counts):
        running = [(*self.tasks[task], node) for task, node in self.running.items()]
        return total(task.resources for task, job, node in running if counts(job.record.queue, node))

    def decided(self, decisions):
        placed = [decision for decision in decisions if isinstance(decision, Place)]
        for job, members in Counter(self.tasks[place.task.id][1] for place in placed).items():
            if (
                job.spec.gang
                and not job.running
                and "Resuming" not in dict(map(reversed, job.record.state_log))
            ):
                done = sum(interval.outcome is Outcome.SUCCEEDED for interval in job.intervals)
                wanted = job.spec.gang.groups[0].min_members
                assert members + job.held + done >= wanted, "part of a gang started"
        for eviction in decisions:
            if isinstance(eviction, Evict):
                self.check_eviction(eviction, decisions)

    def check_eviction(self, eviction, decisions):
        views = self.core.views
        asker = views.app(eviction.cause.split()[3])
        started = [
            each
            for each in decisions
            if isinstance(each, Place) and views.app_of(each.task.id) == asker.record.spec.id
        ]
        assert asker.reserved or started, "an eviction that places nobody"
        task, job = self.tasks[eviction.task.id]
        if job.spec.gang or "app" in task.labels or started:
            return
        # Once every victim has left and every preemptor has started, this one must have no room to stay in.
        books = self.core._books
        leaving = [other for other in books.tasks.values() if other.leaving and other.spec.id != task.id]
        victim = books.tasks[task.id]
        assert any(
            books.lanes.negative(
                space.free
                + sum(other.shape.vector for other in leaving if space in (other.node, *other.app.quotas))
            )
            & space.limited
            for space in (victim.node, *victim.app.quotas)
        ), "a needless eviction"

    def carry_out(self, decision):
        if not isinstance(decision, Place):
            return super().carry_out(decision)
        task, job = self.tasks[decision.task.id]
        assert task.id not in self.running
        on_node = self.use(lambda _, node: node == decision.node)
        assert fits(total([on_node, task.resources]), self.nodes[decision.node].capacity), (
            "a node is overcommitted"
        )
        path = job.record.queue
        # A gang's held room is its own, even under a maximum that has been lowered since.
        while path != "root" and not job.record.held_rooms:
            in_queue = self.use(lambda queue, _, path=path: f"{queue}.".startswith(f"{path}."))
            maximum = self.core.views.queue(path).settings.max
            assert fits(total([in_queue, task.resources]), maximum, float("inf")), "a queue is overcommitted"
            path = path.rpartition(".")[0]
        if self.random.random() < self.bind_failures:
            return StartFailed(task.id, "500")
        return super().carry_out(decision)

    def advance_to(self, moment):
        for task in self.running:
            self.used_ever[self.tasks[task][1].id] += self.tasks[task][0].resources["vcore"] * (
                moment - self.now
            )
        super().advance_to(moment)


class History:
    def __init__(self, seed):
        self.random = random = Random(seed)
        self.cluster = cluster = Checked(random)
        self.policy = {"nodesortpolicy": {"type": random.choice(["fair", "binpacking"])}}
        cluster.given(
            random_queues(random),
            nodes=3,
            grace=random.choice(["0s", "20s"]),
            surroundings=Neighbours(),
            **self.policy,
        )
        cluster.requeue_victims = True
        self.fallen = []
        self.leanings = [random.choice([0.1, 1, 1, 4]) for _ in range(20)]  # Each history has its own mix.

    def step(self):
        actions = {
            self.arrive: 8, self.arrive_as_gang: 3, self.grow: 2, self.exit: 5, self.wait: 8, self.abort: 0.5,
            self.lose_node: 0.5, self.refuse_eviction: 0.5, self.reload: 0.5, self.restart: 0.5,
            self.withdraw: 0.5,
        }  # fmt: skip
        weights = [weight * lean for weight, lean in zip(actions.values(), self.leanings, strict=False)]
        self.random.choices(list(actions), weights)[0]()

    def task(self):
        random = self.random
        limit = random.choice([None, None, "1m", "10m"])
        return {"memory": random.choice(["1Gi", "8Gi"]), "limit": limit, "priority": random.choice([0, 0, 1])}

    def job(self, **spec):
        return self.cluster.job(self.random.choice(LEAVES), self.random.choice(["ann", "bob"]), **spec)

    def arrive(self):
        random = self.random
        rules = {"labels": {"app": "db"}, "neighbour_rules": ("avoid", "db")} if random.random() < 0.1 else {}
        self.job(sealed=random.random() < 0.5).add(
            random.randint(1, 4), cpu=random.randint(1, 4), **self.task(), **rules
        )

    def arrive_as_gang(self):
        random = self.random
        size, members = amounts(cpu=random.randint(1, 2)), random.randint(2, 4)
        timeout = random.choice([None, 120 * SECOND])
        job = self.job(gang=GangSpec((TaskGroup("all", members, size),), timeout, hard=random.random() < 0.5))
        job.add(random.randint(1, members + 1), resources=size, group="all", limit=self.task()["limit"])

    def grow(self):
        views = self.cluster.core.views
        if jobs := [job for job in self.cluster.jobs if not job.spec.sealed and views.app(job.id)]:
            job = self.random.choice(jobs)
            job.add(resources=job.tasks[0].resources, group=job.tasks[0].group)

    def exit(self):
        if tasks := self.cluster.core.views.task_ids():
            task = self.random.choice(tasks)
            outcomes = (
                [Outcome.SUCCEEDED, Outcome.FAILED] if task in self.cluster.running else [Outcome.DELETED]
            )
            self.cluster.send(Ended(task, self.cluster.now, self.random.choice(outcomes)))

    def withdraw(self):
        cluster, views = self.cluster, self.cluster.core.views
        if tasks := views.task_ids():
            app_id = views.app_of(self.random.choice(tasks))
            doomed = [task for task in tasks if views.app_of(task) == app_id]
            cluster.send(*(Ended(task, cluster.now, Outcome.DELETED) for task in doomed))

    def wait(self):
        self.cluster.advance(self.random.choice(["1s", "10s", "1m", "6m"]))

    def abort(self):
        if jobs := [job for job in self.cluster.jobs if job.spec.sealed]:
            self.cluster.send(Aborted(self.random.choice(jobs).id, "cancelled"))

    def lose_node(self):
        cluster = self.cluster
        if self.fallen:
            cluster.add_node(self.fallen.pop(), cpu=4, memory="16Gi")
            return
        self.fallen.append(name := self.random.choice(sorted(cluster.nodes)))
        del cluster.nodes[name]
        lost = [task for task, node in cluster.running.items() if node == name]
        cluster.send(
            NodeRemoved(name), *(Ended(task, cluster.now, Outcome.LOST, requeue=True) for task in lost)
        )

    def refuse_eviction(self):
        if victims := [task for task, ending in self.cluster.endings.items() if ending.requeue]:
            del self.cluster.endings[victims[0]]
            self.cluster.send(EvictionFailed(victims[0], "429"))

    def reload(self):
        self.cluster.reload(random_queues(self.random), **self.policy)

    def restart(self):
        self.cluster.advance("1ms")
        self.cluster.restart()


@pytest.mark.parametrize("seed", range(HISTORIES))
def test_no_history_breaks_a_promise(seed, monkeypatch):
    if seed % 3 == 0:  # As if there were very many shapes.
        monkeypatch.setattr("fairfill.core.parking._CROWD", 0)
    history = History(seed)
    cluster = history.cluster
    for _ in range(80):
        history.step()
        idle = [wait for wait in cluster.core.waits(cluster.now) if wait.cause is Cause.TURN]
        assert idle == [], f"left asleep: {idle}"

    cluster.advance("3h")
    evictions = len(cluster.evictions)
    cluster.advance("3h")
    assert len(cluster.evictions) == evictions, "preemption goes round in a loop"

    if history.fallen:
        history.lose_node()
    while cluster.running:
        cluster.send(*(Ended(task, cluster.now, Outcome.SUCCEEDED) for task in cluster.running))
        cluster.advance("1m")
    cluster.advance("30s")
    assert cluster.core.views.task_ids() == [], "a job starved"
    assert all(job.state in FINAL_STATES for job in cluster.jobs)
    assert [(node.allocated, node.reserved) for node in cluster.core.views.nodes()] == [({}, [])] * 3, (
        "a leak"
    )

    billed = Counter()
    for job in cluster.jobs:
        kinds = (
            sums
            for kind, by_type in job.record.closed_usage.items()
            if kind != "held"
            for sums in by_type.values()
        )
        billed[job.id] = sum(sums["vcore"] for sums in kinds)
    assert billed == cluster.used_ever
