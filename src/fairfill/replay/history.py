"""Turns what a ledger recorded back into work that can be submitted again."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from fairfill.model.records import AppRecord, Interval, Outcome, UsageKind
from fairfill.model.resources import PODS, Resources
from fairfill.model.specs import GangSpec, NodeSpec
from fairfill.replay.workload import UNLIMITED_PODS, Job, Work, Workload

_NODES_NOTE = "The ledger keeps no node sizes, so each node is as large as its recorded peak; see --nodes."


def read_history(history: Iterable[tuple[AppRecord, Sequence[Interval]]]) -> Workload:
    jobs = []
    skipped = 0
    by_node: dict[str, list[Interval]] = defaultdict(list)
    runs_of_id: Counter[str] = Counter()
    for record, intervals in history:
        real = [each for each in intervals if each.kind is not UsageKind.HELD and each.end is not None]
        if not real:
            skipped += 1
            continue
        runs_of_id[record.spec.id] += 1
        again = runs_of_id[record.spec.id]
        jobs.append(_job(record, real, f"{record.spec.id} (run {again})" if again > 1 else record.spec.id))
        for interval in real:
            by_node[interval.node].append(interval)
    nodes = [NodeSpec(name, {**_peak(each), PODS: UNLIMITED_PODS}) for name, each in by_node.items()]
    return Workload(sorted(jobs, key=lambda job: job.app.submitted), skipped, nodes, _NODES_NOTE)


def _job(record: AppRecord, intervals: list[Interval], app_id: str) -> Job:
    by_task: dict[str, list[Interval]] = defaultdict(list)
    for interval in intervals:
        by_task[interval.task.id].append(interval)
    first_start = min(interval.start for interval in intervals)
    work = []
    for index, each in enumerate(_without_replaced(by_task.values())):
        late = each.task.created > first_start
        task = replace(each.task, id=f"{record.run}/{index}", created=record.submitted, held_back="")
        work.append(replace(each, task=task, after_start=each.task.created - first_start if late else None))
    # Clocks differ between machines, so every task can seem to have been made after the first one started.
    work[0] = replace(work[0], after_start=None)
    app = replace(
        record.spec,
        id=app_id,
        submitted=record.submitted,
        gang=_gang(record.spec.gang, work),
        sealed=all(each.after_start is None for each in work),
    )
    return Job(app, work, record.queue)


def _last_attempt(intervals: list[Interval]) -> Work:
    """Earlier attempts were the old policy's doing. A resized task keeps the size it held longest."""
    attempt = [intervals[-1]]
    for earlier in reversed(intervals[:-1]):
        if earlier.outcome is not Outcome.RESIZED:
            break
        attempt.append(earlier)
    task, run_time = max(attempt, key=_length).task, sum(map(_length, attempt))
    limit = None if task.time_limit is None else max(task.time_limit, run_time)
    return Work(replace(task, time_limit=limit), run_time, attempt[0].outcome or Outcome.SUCCEEDED)


def _without_replaced(tasks: Iterable[list[Interval]]) -> list[Work]:
    """A preempted pod comes back as a new pod. The two are one task, which arrived when the first did."""
    kept: list[Work] = []
    victims: dict[object, deque[tuple[int, int]]] = defaultdict(deque)  # When each started, and its position.
    for intervals in sorted(tasks, key=lambda intervals: intervals[0].task.created):
        work = _last_attempt(intervals)
        alike = victims[work.task.group, frozenset(work.task.resources.items())]
        if alike and alike[0][0] < work.task.created:
            position = alike.popleft()[1]
            kept[position] = replace(work, task=replace(work.task, created=kept[position].task.created))
        else:
            position = len(kept)
            kept.append(work)
        if work.outcome in (Outcome.PREEMPTED, Outcome.EVICTED):
            kept[position] = replace(kept[position], outcome=Outcome.DELETED)
            alike.append((intervals[-1].start, position))
    return kept


def _gang(gang: GangSpec | None, work: list[Work]) -> GangSpec | None:
    """Members that never ran left no record, and a gang with no room held for them must not wait for them."""
    if gang is None:
        return None
    present = Counter(each.task.group for each in work if each.after_start is None)
    groups = [
        group if group.resources else replace(group, min_members=min(group.min_members, present[group.name]))
        for group in gang.groups
    ]
    needed = tuple(group for group in groups if group.min_members)
    return replace(gang, groups=needed) if needed else None


def _peak(intervals: list[Interval]) -> Resources:
    # At one moment, ends come before starts. Even an interval of no length needed its room.
    changes = [
        (moment, sign, each.task.resources)
        for each in intervals
        for moment, sign in ((each.start, 1), (each.start + max(1, _length(each)), -1))
    ]
    used: Counter[str] = Counter()
    peak: dict[str, int] = {}
    for _, sign, resources in sorted(changes, key=lambda change: change[:2]):
        for name, amount in resources.items():
            used[name] += sign * amount
            peak[name] = max(peak.get(name, 0), used[name])
    return peak


def _length(interval: Interval) -> int:
    return max(0, (interval.end or 0) - interval.start)
