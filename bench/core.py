"""The core alone: decisions a second, refills, gangs and memory. Loading is not timed."""

import asyncio
import gc
import subprocess
import sys
import time
from random import Random
from statistics import median

from bench._report import report
from bench._workloads import (
    NOW,
    TWO_QUEUES,
    Workload,
    application,
    nodes,
    queue_file,
    started,
    workload_a,
    workload_b,
)
from fairfill.model.decisions import Evict, Place
from fairfill.model.durations import MILLISECOND, MINUTE
from fairfill.model.events import Ended
from fairfill.model.records import Outcome
from fairfill.model.specs import GangSpec, TaskGroup
from fairfill.runtime.collector import tune_collector
from fairfill.runtime.engine import Engine

REPEATS = 3


def timed(work):
    gc.collect()
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def rate(workload: Workload) -> float:
    def once() -> float:
        scheduler = workload.load()
        seconds, decisions = timed(lambda: scheduler.schedule(NOW))
        assert len(decisions) > 0.6 * len(scheduler.views.task_ids()) and not any(scheduler.audit())
        return len(decisions) / seconds

    return median(once() for _ in range(REPEATS))


def filled(queues, cluster, *apps):
    scheduler = Workload(queue_file(queues), [*cluster, *apps]).load()
    placed = scheduler.schedule(NOW)
    scheduler.apply(started(placed), NOW)
    scheduler.take_journal(NOW)
    return scheduler, placed


def workload_c():
    scheduler, placed = filled(TWO_QUEUES, nodes(1000, cores=16), application("old", "root.q0", 16_000))
    scheduler.apply([application(f"app-{index}", f"root.q{index % 2}", 100) for index in range(200)], NOW)
    assert not scheduler.schedule(NOW)
    return scheduler, {place.node: place.task.id for place in placed}.values()


def refill() -> float:
    scheduler, ending = workload_c()
    events = [Ended(task, NOW, Outcome.SUCCEEDED) for task in ending]
    seconds, decisions = timed(lambda: scheduler.apply(events, NOW) or scheduler.schedule(NOW))
    assert len(decisions) == 1000
    return seconds


async def cores_while_nothing_fits(seconds: float = 6) -> float:
    class Nothing:
        full = False
        record = act = staticmethod(lambda _: None)
        run = staticmethod(asyncio.Event().wait)

    engine = Engine(workload_c()[0], Nothing())
    engine.resume()
    start = time.process_time()
    running = asyncio.create_task(engine.run(Nothing()))
    await asyncio.sleep(seconds)
    running.cancel()
    return (time.process_time() - start) / seconds


def gang(preempting: bool) -> float:
    """From its submission to the last placement; when it preempts, its victims exit at once."""
    queues = [{"name": "q0"}, {"name": "q1", "resources": {"guaranteed": {"vcore": 8000}}}]
    others = [application(f"old-{index}", "root.q0", 1600) for index in range(100 if preempting else 0)]
    scheduler, _ = filled(queues, nodes(5000), *others)
    spec = GangSpec((TaskGroup("all", 1000),))
    submitted = application("gang", "root.q1", 1000, 4000, 16, gang=spec, group="all")
    later = NOW + MINUTE

    def place():
        scheduler.apply([submitted], later)
        decisions = scheduler.schedule(later)
        if preempting:
            assert [type(decision) for decision in decisions] == [Evict] * 4000
            scheduler.apply([Ended(victim.task.id, later, Outcome.DELETED) for victim in decisions], later)
            decisions = scheduler.schedule(later)
        return decisions

    seconds, decisions = timed(place)
    assert [type(decision) for decision in decisions] == [Place] * 1000
    return seconds


def churn(workload: Workload, steps: int = 3000) -> float:
    """Exits a second on a full cluster with a backlog, one exit to a pass, all bookkeeping included."""
    scheduler, random = workload.load(), Random(1)
    running = scheduler.schedule(NOW)
    scheduler.apply(started(running), NOW)

    def run():
        for step in range(steps):
            now = NOW + 2 * MINUTE + step * MILLISECOND
            index = random.randrange(len(running))
            running[index], running[-1] = running[-1], running[index]
            scheduler.apply([Ended(running.pop().task.id, now, Outcome.SUCCEEDED)], now)
            placed = scheduler.schedule(now)
            scheduler.apply(started(placed, now), now)
            scheduler.take_journal(now)
            running.extend(placed)

    return steps / timed(run)[0]


def peak_mebibytes(name: str) -> float:
    command = [sys.executable, "-m", "bench.core", name]
    return float(subprocess.run(command, check=True, capture_output=True).stdout)


def print_own_peak(name: str) -> None:
    scheduler = (workload_b() if name == "b" else workload_b(tasks=30)).load()
    scheduler.apply(started(scheduler.schedule(NOW)), NOW)
    scheduler.take_journal(NOW)
    # The kernel's figure for the process would include the parent's, from before the exec.
    with open("/proc/self/status") as status:
        print(next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024)


def main() -> None:
    a, b = rate(workload_a()), rate(workload_b())
    for name, measured in ("A", a), ("B", b):
        report(f"Workload {name}", f"{measured:,.0f} a second", "60,000", measured >= 60_000)
    packed = rate(workload_b(nodesortpolicy={"type": "binpacking"}))
    report("Workload B, bin-packing", f"{packed:,.0f} a second")
    ratio = b / rate(workload_b(limited=True))
    report("B with 1,000 users, 1,000 queues and priorities", f"{ratio:.2f}x B's time", "2x", ratio <= 2)
    seconds = median(refill() for _ in range(REPEATS))
    report("Workload C, refill", f"{seconds * 1000:.0f} ms", "50 ms", seconds <= 0.05)
    cores = asyncio.run(cores_while_nothing_fits())
    report("Workload C, while nothing fits", f"{cores:.4f} cores", "0.01", cores <= 0.01)
    seconds = median(gang(preempting=False) for _ in range(REPEATS))
    report("A gang of 1,000 on 5,000 nodes", f"{seconds * 1000:.0f} ms", "100 ms", seconds <= 0.1)
    seconds = gang(preempting=True)
    report("The same, preempting 4,000 of 160,000 tasks", f"{seconds * 1000:.0f} ms", "1 s", seconds <= 1)
    ratio = rate(workload_b(500, 500, tasks=30)) / rate(workload_b(tasks=30))
    report("5,000 nodes and 150,000 tasks, cost of a decision", f"{ratio:.2f}x a tenth's", "2x", ratio <= 2)
    for name, workload in ("B", workload_b(500)), ("B with limits", workload_b(500, limited=True)):
        report(f"Churn: {name} on 500 nodes, one exit to a pass", f"{churn(workload):,.0f} a second")
    peak = peak_mebibytes("b")
    report("Peak memory, workload B", f"{peak:.0f} MiB", "200 MiB", peak <= 200)
    peak = peak_mebibytes("large")
    report("Peak memory, 5,000 nodes and 150,000 tasks", f"{peak:.0f} MiB", "1 GiB", peak <= 1024)


if __name__ == "__main__":
    tune_collector()
    print_own_peak(sys.argv[1]) if sys.argv[1:] else main()
