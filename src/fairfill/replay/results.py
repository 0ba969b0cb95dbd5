"""What a replay shows, worked out from the journals that a server would write to its ledger."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from statistics import fmean

from msgspec import Struct

from fairfill.model.durations import SECOND
from fairfill.model.records import AppRecord, Journal, UsageKind
from fairfill.model.resources import BATCH_CPU, GPU, VCORE, Resources, total
from fairfill.replay.scenario import Scenario, fitted
from fairfill.replay.simulation import Simulation
from fairfill.replay.workload import Workload

_SHORTEST_RUN = 10 * SECOND  # Bounded slowdown counts a shorter job as this long.
_REASONS_SHOWN = 5
_CORE_SECOND = 1000 * SECOND
_COUNTED = (UsageKind.USED, UsageKind.PREEMPTED)


class JobResult(Struct, frozen=True, gc=False):
    id: str
    queue: str  # Empty if it was rejected.
    user: str
    resources: Resources  # At its peak.
    submitted: int
    start: int | None
    end: int | None
    run_time: int  # With nothing in its way.
    # In resource-nanoseconds, by the attempts that ran to their end; `lost` is by those that were preempted.
    cores: int
    lent_cores: int
    gpus: int
    lost: int
    preemptions: int
    unfinished: str  # Why it did not run to its end; empty if it did.


class Figures(Struct, frozen=True, rename="camel"):
    jobs: int
    unfinished: int
    core_seconds: int
    gpu_seconds: int
    mean_wait_seconds: float
    p95_wait_seconds: float
    max_wait_seconds: float
    mean_bounded_slowdown: float
    utilization: float
    gpu_utilization: float
    preemptions: int
    preempted_core_seconds: int


class Unfinished(Struct, frozen=True):
    jobs: int
    example: str
    reason: str


class Result(Struct, frozen=True):
    name: str
    skipped: int
    capacity: Resources
    span: int  # From the first submission to the last end.
    figures: Figures
    queues: Mapping[str, Figures]
    unfinished: Sequence[Unfinished]  # The commonest reasons.
    jobs: Sequence[JobResult]


def replay(workload: Workload, scenario: Scenario, progress: Callable[[int], object] = int) -> Result:
    config, nodes = scenario.queues_for(workload), scenario.nodes or workload.nodes
    machine, jobs = fitted(workload, nodes, scenario.submitted(workload, config))
    simulation = Simulation(config, machine)
    run_times = {job.app.id: job.run_time for job in workload.jobs}
    finished = {
        record.run: _job_result(record, preemptions, run_times, simulation.unfinished)
        for record, preemptions in _finished(simulation.run(jobs, progress))
    }
    results = [finished[run] for run in sorted(finished)]
    capacity = total(node.capacity for node in nodes)
    ends = [job.end for job in results if job.end is not None]
    span = max(ends) - workload.jobs[0].app.submitted if ends else 0
    by_queue: dict[str, list[JobResult]] = defaultdict(list)
    for job in results:
        by_queue[job.queue].append(job)
    queues = {path: _figures(by_queue[path], capacity, span) for path in sorted(by_queue) if path}
    overall = _figures(results, capacity, span)
    return Result(
        scenario.name, workload.skipped, capacity, span, overall, queues, _reasons(results), results
    )


def _finished(journals: Iterable[Journal]) -> Iterator[tuple[AppRecord, int]]:
    """Each application's last record, and how many of its tasks were preempted."""
    preemptions: Counter[int] = Counter()
    for journal in journals:
        preemptions.update(each.run for each in journal.intervals if each.kind is UsageKind.PREEMPTED)
        for record in journal.apps:
            if record.finished is not None:
                yield record, preemptions.pop(record.run, 0)


def _job_result(
    record: AppRecord, preemptions: int, run_times: Mapping[str, int], unfinished: Mapping[str, str]
) -> JobResult:
    used, lost = (total(record.closed_usage.get(kind, {}).values()) for kind in _COUNTED)
    return JobResult(
        record.spec.id,
        record.queue,
        record.spec.user,
        record.peak,
        record.submitted,
        record.first_start,
        None if record.first_start is None else record.first_start + record.elapsed_time(record.first_start),
        run_times[record.spec.id],
        used.get(VCORE, 0),
        used.get(BATCH_CPU, 0),
        used.get(GPU, 0),
        lost.get(VCORE, 0) + lost.get(BATCH_CPU, 0),
        preemptions,
        unfinished.get(record.spec.id, ""),
    )


def _figures(jobs: Sequence[JobResult], capacity: Resources, span: int) -> Figures:
    waits, slowdowns = [], []
    for job in jobs:
        if job.start is not None and job.end is not None and not job.unfinished:
            waits.append((job.start - job.submitted) / SECOND)
            # From submission to end is wait + run, and after a preemption also all that it cost.
            slowdowns.append(max(1, (job.end - job.submitted) / max(job.run_time, _SHORTEST_RUN)))
    waits.sort()
    cores, gpus = sum(job.cores for job in jobs), sum(job.gpus for job in jobs)

    def share(used: int, resource: str) -> float:
        return used / (capacity.get(resource, 0) * span or float("inf"))

    return Figures(
        jobs=len(waits),
        unfinished=len(jobs) - len(waits),
        core_seconds=(cores + sum(job.lent_cores for job in jobs)) // _CORE_SECOND,
        gpu_seconds=gpus // SECOND,
        mean_wait_seconds=fmean(waits or [0]),
        p95_wait_seconds=waits[-(-95 * len(waits) // 100) - 1] if waits else 0.0,
        max_wait_seconds=waits[-1] if waits else 0.0,
        mean_bounded_slowdown=fmean(slowdowns or [0]),
        utilization=share(cores, VCORE),
        gpu_utilization=share(gpus, GPU),
        preemptions=sum(job.preemptions for job in jobs),
        preempted_core_seconds=sum(job.lost for job in jobs) // _CORE_SECOND,
    )


def _reasons(jobs: Iterable[JobResult]) -> list[Unfinished]:
    counts: Counter[str] = Counter()
    examples: dict[str, str] = {}
    for job in jobs:
        if job.unfinished:
            counts[job.unfinished] += 1
            examples.setdefault(job.unfinished, job.id)
    return [Unfinished(count, examples[why], why) for why, count in counts.most_common(_REASONS_SHOWN)]
