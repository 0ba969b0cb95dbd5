"""With very many waiting, the core takes short cuts. They must save work and change no result."""

from random import Random

import pytest

from fairfill.model.events import Ended
from fairfill.model.records import Outcome
from fairfill.model.specs import GangSpec, TaskGroup
from tests.support.neighbours import Neighbours
from tests.support.simulated import Cluster


class Counting(Neighbours):
    bookings = 0

    def add(self, task, node):
        self.bookings += 1
        super().add(task, node)


def gang(cluster, members, cpu):
    job = cluster.job("a", gang=GangSpec((TaskGroup("all", members),), timeout=None))
    return job, job.new_tasks(members, cpu=cpu, group="all")


def starts(seed):
    random, cluster = Random(seed), Cluster()
    properties = {"reservation.delay": "1000h", "application.sort.policy": random.choice(["fifo", "fair"])}
    queues = {"a": {"max": {"vcore": 5}}, "b": {"maxapplications": 3}, "c": {}}
    cluster.given(queues, nodes=3, properties=properties)
    for _ in range(120):
        if tasks := cluster.core.views.task_ids():
            cluster.send(Ended(random.choice([*cluster.running, tasks[-1]]), cluster.now, Outcome.DELETED))
        cluster.submit(random.choice("abc"), random.randint(1, 3), cpu=random.randint(2, 8) / 4, sealed=True)
        cluster.advance("1s")
    return sorted((each.task.id, each.node, each.start) for each in cluster.intervals.values())


@pytest.mark.parametrize("seed", range(4))
def test_waking_lines_one_at_a_time_starts_the_same_tasks_as_waking_all(seed, monkeypatch):
    expected = starts(seed)
    monkeypatch.setattr("fairfill.core.parking._CROWD", 0)

    assert starts(seed) == expected


def test_the_sort_policy_may_change_while_room_is_on_offer(cluster, monkeypatch):
    monkeypatch.setattr("fairfill.core.parking._CROWD", 0)
    cluster.given({"a": {}}, nodes=1, cpu=4)
    running = cluster.submit("a", cpu=4)
    jobs = [cluster.submit("a", cpu=f"{1000 - index}m") for index in range(5)]
    cluster.core.apply([Ended(running.tasks[0].id, cluster.now, Outcome.SUCCEEDED)], cluster.now)
    (first,) = cluster.core.schedule(cluster.now, limit=1)
    cluster.reload({"a": {}}, properties={"application.sort.policy": "fair"})

    assert first.task == jobs[0].tasks[0]
    assert [job.running for job in jobs[1:]] == [1, 1, 1, 0]


def test_one_failed_trial_answers_for_all_the_gangs_like_it(cluster):
    cluster.given(nodes=2, surroundings=(counting := Counting()))
    running = cluster.submit("b", tasks=8)
    jobs, events = zip(*(gang(cluster, 5, cpu=1) for _ in range(200)), strict=True)
    cluster.send(*events)
    counting.bookings = 0
    running.end(slice(4))
    assert counting.bookings == 4

    running.end(4)
    assert [job.running for job in jobs[:2]] == [5, 0]


def test_gangs_of_many_shapes_are_tried_in_order_but_not_at_every_exit(cluster):
    cluster.given(nodes=1, cpu=400, surroundings=(counting := Counting()))
    running = cluster.submit("b", tasks=400)
    jobs, events = zip(*(gang(cluster, 2, cpu=f"{50_000 - index}m") for index in range(500)), strict=True)
    cluster.send(*events)
    counting.bookings = 0
    for index in range(100):
        cluster.core.apply([Ended(running.tasks[index].id, cluster.now, Outcome.SUCCEEDED)], cluster.now)
        assert cluster.core.schedule(cluster.now) == []
    cluster.advance("1s")

    assert [job.running for job in jobs[:2]] == [2, 0]
    assert counting.bookings < 10


def test_a_gang_that_its_neighbours_refuse_does_not_speak_for_its_like(cluster):
    cluster.given(surroundings=Neighbours())
    cluster.submit("b", labels={"app": "db"})
    shy = cluster.submit("a", tasks=2, gang=2, neighbour_rules=("avoid", "db"))

    assert (cluster.submit("a", tasks=2, gang=2).running, shy.running) == (2, 0)
