"""The core on awkward inputs, each at two sizes ten times apart, from submission to exit."""

import time
from collections.abc import Callable
from random import Random

from bench._report import report
from bench._workloads import NOW, TWO_QUEUES, Workload, application, nodes, queue_file, started
from fairfill.model.durations import MILLISECOND
from fairfill.model.events import Ended
from fairfill.model.records import Outcome
from fairfill.runtime.engine import tune_collector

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


def microseconds_per_task(workload: Workload) -> float:
    random, now, done = Random(1), NOW, 0
    scheduler = Workload(workload.queues, []).load()
    start = time.perf_counter()
    scheduler.apply(workload.events, now)
    running = []
    while running or not done:
        placed = scheduler.schedule(now)
        scheduler.apply(started(placed, now), now)
        running += placed
        now += 10 * MILLISECOND
        exits = []
        while running and len(exits) < EXITS_PER_PASS:
            index = random.randrange(len(running))
            running[index], running[-1] = running[-1], running[index]
            exits.append(Ended(running.pop().task.id, now, Outcome.SUCCEEDED))
        scheduler.apply(exits, now)
        scheduler.take_journal(now)
        done += len(exits)
    return (time.perf_counter() - start) / done * 1e6


CASES: dict[str, Callable[[int], Workload]] = {
    "One huge application": one_huge_application,
    "Applications of one task": tiny_applications,
    "Fair applications": fair_applications,
    "1,024 queues, ten deep": deep_tree,
    "Every application its own shape": distinct_shapes,
    "The same, bin-packing": lambda size: distinct_shapes(size, nodesortpolicy={"type": "binpacking"}),
}

if __name__ == "__main__":
    tune_collector()
    for name, make in CASES.items():
        small, large = (microseconds_per_task(make(size)) for size in (10_000, 100_000))
        report(
            f"{name}: 10,000 and 100,000 tasks",
            f"{small:.0f} and {large:.0f} µs a task",
            "2x",
            large <= 2 * small,
        )
