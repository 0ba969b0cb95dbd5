"""The core on awkward inputs, each at two sizes ten times apart, from submission to exit."""

import time
from collections.abc import Callable
from random import Random

from bench._report import report
from bench._workloads import NOW, TWO_QUEUES, Workload, application, nodes, queue_file, started
from fairfill.model.decisions import Evict, Place
from fairfill.model.durations import HOUR, MILLISECOND, SECOND
from fairfill.model.events import Ended
from fairfill.model.records import Outcome
from fairfill.model.specs import GangSpec, TaskGroup
from fairfill.runtime.collector import tune_collector

# Each workload asks for about twice its cluster, so half of it waits for exits, which come a few to a pass.
EXITS_PER_PASS = 20


def one_huge_application(size: int) -> Workload:
    return Workload(queue_file(TWO_QUEUES), [*nodes(size // 64), application("huge", "root.q0", size)])


def tiny_applications(size: int, queues=TWO_QUEUES, paths=("root.q0", "root.q1"), **partition) -> Workload:
    apps = [application(f"app-{index}", paths[index % len(paths)], 1) for index in range(size)]
    return Workload(queue_file(queues, **partition), [*nodes(size // 64), *apps])


def fair_applications(size: int) -> Workload:
    queues = [{**queue, "properties": {"application.sort.policy": "fair"}} for queue in TWO_QUEUES]
    apps = [application(f"app-{index}", f"root.q{index % 2}", 10) for index in range(size // 10)]
    return Workload(queue_file(queues), [*nodes(size // 64), *apps])


def distinct_shapes(size: int, **partition) -> Workload:
    """No two applications ask for the same, so the cluster ends up nearly full and fragmented."""
    random = Random(1)
    apps = [
        application(
            f"app-{index}", f"root.q{index % 2}", 10, random.randint(100, 8000), random.randint(1, 32)
        )
        for index in range(size // 10)
    ]
    return Workload(queue_file(TWO_QUEUES, **partition), [*nodes(size // 16), *apps])


def deep_tree(size: int) -> Workload:
    def tree(depth: int) -> list[dict]:
        return [{"name": name, "queues": tree(depth - 1)} for name in "01"] if depth else []

    return tiny_applications(size, tree(10), ["root." + ".".join(f"{index:010b}") for index in range(1024)])


def each_its_own(size: int, key: str, values: Callable[[int], object], **partition) -> Workload:
    apps = [
        application(f"app-{index}", f"root.q{index % 2}", 10, **{key: values(index * 7919 % size)})
        for index in range(size // 10)
    ]
    return Workload(queue_file(TWO_QUEUES, **partition), [*nodes(size // 64), *apps])


def many_users(size: int) -> Workload:
    limits = [{"users": ["*"], "maxresources": {"vcore": 16}}]
    queues = [{**queue, "properties": {"fairshare.halflife": "1h"}, "limits": limits} for queue in TWO_QUEUES]
    apps = [
        application(f"app-{index}", f"root.q{index % 2}", 10, user=f"user-{index // 4}")
        for index in range(size // 10)
    ]
    return Workload(queue_file(queues), [*nodes(size // 64), *apps])


def gangs(size: int, sizes: range = range(1000, 1001)) -> Workload:
    random, apps = Random(1), []
    for index in range(size // 20):
        members = random.randint(2, 38)
        gang = GangSpec((TaskGroup("all", members),), timeout=None)
        cores = random.choice(sizes)
        apps.append(application(f"app-{index}", f"root.q{index % 2}", members, cores, gang=gang, group="all"))
    return Workload(queue_file(TWO_QUEUES), [*nodes(size // 64), *apps])


def preempting(size: int) -> Workload:
    properties = {"preemption.delay": "1s", "preemption.priority": "enabled"}
    queues = [
        {"name": f"q{number}", "properties": properties, "resources": {"guaranteed": {"vcore": size // 40}}}
        for number in range(10)
    ]
    apps = [
        application(f"app-{index}", f"root.q{index % 10}", 10, 1000 << index % 3, priority=index // 10 % 3)
        for index in range(size // 10)
    ]
    return Workload(queue_file(queues), [*nodes(size // 32), *apps])


def microseconds_per_task(workload: Workload) -> tuple[float, float]:
    """To run each task, and to say once why each of those that wait does so."""
    random, now, done = Random(1), NOW, 0
    scheduler = Workload(workload.queues, []).load()
    start = time.process_time()
    scheduler.apply(workload.events, now)
    running, explaining = [], 0.0
    while running or not done:
        decisions = scheduler.schedule(now)
        placed = [decision for decision in decisions if isinstance(decision, Place)]
        scheduler.apply(started(placed, now), now)
        if not done:
            before = time.process_time()
            waiting = sum(len(wait.tasks) for wait in scheduler.waits(now))
            explaining = time.process_time() - before
        running += placed
        now += 10 * MILLISECOND
        exits = [Ended(each.task.id, now, Outcome.DELETED) for each in decisions if isinstance(each, Evict)]
        while running and len(exits) < EXITS_PER_PASS:
            index = random.randrange(len(running))
            running[index], running[-1] = running[-1], running[index]
            exits.append(Ended(running.pop().task.id, now, Outcome.SUCCEEDED))
        scheduler.apply(exits, now)
        scheduler.take_journal(now)
        done += len(exits)
    return (time.process_time() - start - explaining) / done * 1e6, explaining / waiting * 1e6


CASES: dict[str, Callable[[int], Workload]] = {
    "One huge application": one_huge_application,
    "Applications of one task": tiny_applications,
    "Fair applications": fair_applications,
    "1,024 queues, ten deep": deep_tree,
    "Every application its own shape": distinct_shapes,
    "The same, bin-packing": lambda size: distinct_shapes(size, nodesortpolicy={"type": "binpacking"}),
    "Every application its own priority": lambda size: each_its_own(size, "priority", int),
    "Every application its own time limit": lambda size: each_its_own(
        size, "time_limit", lambda number: HOUR + number * SECOND
    ),
    "Users under limits, with past use": many_users,
    "Gangs of 2 to 38": gangs,
    "Every gang its own shape": lambda size: gangs(size, range(500, 4000)),
    "Guarantees and priority preemption": preempting,
}

if __name__ == "__main__":
    tune_collector()
    for name, make in CASES.items():
        (small, _), (large, why) = (microseconds_per_task(make(size)) for size in (10_000, 100_000))
        report(
            f"{name}: 10,000 and 100,000 tasks",
            f"{small:.0f} and {large:.0f} µs a task; {why:.1f} µs to explain",
            "2x",
            large <= 2 * small,
        )
