"""Tasks as the wire shows them: allocations, asks and runs."""

from collections.abc import Container, Iterable, Sequence

from fairfill.api.waits import Diagnosis
from fairfill.client.wire.apps import Allocation, Ask, LogEntry, MeasuredUse, TaskRun, Waiting
from fairfill.client.wire.cluster import ForeignAllocation
from fairfill.ledger.rows import TaskRecord
from fairfill.model.durations import SECOND
from fairfill.model.records import AppRecord, Interval
from fairfill.model.resources import BATCH_CPU, BATCH_MEMORY, MEMORY, VCORE, total
from fairfill.model.specs import TaskSpec
from fairfill.model.views import Cause, Wait

# Clients look for these words in `allocationLog`.
_YUNIKORN_WORDS = {Cause.QUEUE_MAX: "Not enough queue quota", Cause.USER_LIMIT: "Not enough user quota"}


def allocations(record: AppRecord, running: Iterable[Interval], leaving: Container[str]) -> list[Allocation]:
    app_id = record.spec.id
    rooms = record.held_rooms
    groups_with_room = [group for group, (replaced, _) in rooms.items() if replaced] if rooms else ()
    # The arguments are positional because a list builds tens of thousands of these.
    return [
        Allocation(
            task.id,
            task.resources,
            str(task.priority) if task.priority else "0",
            interval.node,
            app_id,
            asked := task.created if task.created < interval.start else interval.start,
            interval.start,
            interval.start - asked,
            _tags(task) if task.name or task.labels else None,
            task.group,
            task.placeholder,
            task.group in groups_with_room and not task.placeholder,
            task.id in leaving,
            task.leads,
        )
        for interval in running
        for task in (interval.task,)
    ]


def asks(app_id: str, waiting: Iterable[TaskSpec], diagnosis: Diagnosis | None) -> list[Ask]:
    found = {
        task.id: Ask(
            task.id,
            task.resources,
            str(task.priority),
            app_id,
            task.created,
            _tags(task) if task.name or task.labels else None,
            task.group,
            task.placeholder,
            task.leads,
            task.required_node,
        )
        for task in waiting
    }
    if diagnosis is not None:
        for wait in diagnosis.waits:
            messages = filter(None, (_YUNIKORN_WORDS.get(wait.cause), wait.message))
            entries = [LogEntry(message, diagnosis.at, diagnosis.count) for message in messages]
            attempted = wait.cause in (Cause.NO_NODE, Cause.RESERVED, Cause.PREEMPTING)
            preempting, lacks_node = wait.cause is Cause.PREEMPTING, wait.cause is Cause.NO_NODE
            for task in wait.tasks:
                if ask := found.get(task.id):
                    ask.allocation_log, ask.scheduling_attempted = entries, attempted
                    ask.triggered_preemption, ask.triggered_scale_up = preempting, lacks_node
    return list(found.values())


def foreign_allocation(task: TaskSpec, node: str) -> ForeignAllocation:
    tags = {**_tags(task), "foreign": "default" if task.preemptible else "static"}
    return ForeignAllocation(
        task.id, task.resources, str(task.priority), node, task.created, tags, task.preemptible
    )


def waiting(wait: Wait) -> Waiting:
    size = total(task.resources for task in wait.tasks)
    return Waiting(
        wait.cause, wait.message, len(wait.tasks), size, wait.position, wait.expected_start, wait.never_fits
    )


def task_run(record: TaskRecord) -> TaskRun:
    interval, measured, task = record.interval, record.measured, record.interval.task
    return TaskRun(
        task_id=task.id,
        node_id=interval.node,
        resource=task.resources,
        start=interval.start,
        end=interval.end,
        name=task.name,
        instance_type=interval.instance_type,
        task_group_name=task.group,
        placeholder=task.placeholder,
        outcome=interval.outcome,
        detail=interval.detail,
        exit_code=interval.exit_code,
        estimated=interval.estimated,
        cpu_time=measured.cpu_time if measured else None,
        peak_memory=measured.peak_memory if measured else None,
    )


def measured_use(records: Sequence[TaskRecord]) -> MeasuredUse | None:
    """A task counts once for memory, at its largest, however often it was resized or run again."""
    millicore_time = cpu_time = 0
    asked: dict[str, int] = {}
    peaks: dict[str, int] = {}
    for record in records:
        if measured := record.measured:
            interval, task, size = record.interval, record.interval.task.id, record.interval.task.resources
            span = max(0, min(measured.at, interval.end or measured.at) - interval.start)
            millicore_time += (size.get(VCORE, 0) + size.get(BATCH_CPU, 0)) * span
            cpu_time += measured.cpu_time
            asked[task] = max(asked.get(task, 0), size.get(MEMORY, 0) + size.get(BATCH_MEMORY, 0))
            peaks[task] = max(peaks.get(task, 0), measured.peak_memory)
    if not peaks:
        return None
    return MeasuredUse(len(peaks), millicore_time // 1000, cpu_time, sum(asked.values()), sum(peaks.values()))


def _tags(task: TaskSpec) -> dict[str, str]:
    namespace, _, name = task.name.rpartition("/")
    tags = {"kubernetes.io/meta/podName": name} if name else {}
    if namespace:
        tags["kubernetes.io/meta/namespace"] = namespace
        tags["creationTime"] = str(task.created // SECOND)
        if task.required_node:
            tags["yunikorn.apache.org/requiredNode"] = task.required_node
    if task.labels:
        for key, value in task.labels.items():
            tags["kubernetes.io/label/" + key] = value
    return tags
