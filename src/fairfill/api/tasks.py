"""Tasks as the wire shows them: allocations, asks and runs."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from msgspec import Raw

from fairfill.api.responses import encode
from fairfill.api.waits import Diagnosis
from fairfill.client.wire.apps import Allocation, Ask, LogEntry, MeasuredUse, TaskRun, Waiting
from fairfill.client.wire.cluster import ForeignAllocation
from fairfill.ledger.rows import TaskRecord
from fairfill.model.durations import SECOND
from fairfill.model.records import AppRecord, Interval
from fairfill.model.resources import BATCH_CPU, BATCH_MEMORY, MEMORY, VCORE, Resources, total
from fairfill.model.specs import TaskSpec
from fairfill.model.views import Cause, Wait

# Clients look for these words in `allocationLog`.
_YUNIKORN_WORDS = {Cause.QUEUE_MAX: "Not enough queue quota", Cause.USER_LIMIT: "Not enough user quota"}
# Whether nodes were tried, whether it has preempted, and whether it calls for more nodes.
_PROGRESS = {
    Cause.NO_NODE: (True, False, True),
    Cause.RESERVED: (True, False, False),
    Cause.PREEMPTING: (True, True, False),
}
_POD_NAME = "kubernetes.io/meta/podName"

# The last four fields of an `Ask`.
Remark = tuple[Sequence[LogEntry], bool, bool, bool]


def allocations(record: AppRecord, leaving: Collection[str], running: Iterable[Interval]) -> list[Allocation]:
    """A list makes tens of thousands of these, so the usual one is given the least work."""
    app_id, found = record.spec.id, []
    size: Resources | None = None
    encoded_size: Any = None
    for interval in running:
        task, start = interval.task, interval.start
        if task.resources is not size:
            size = task.resources
            encoded_size = Raw(encode(size))
        priority = str(task.priority) if task.priority else "0"
        shown = Allocation(task.id, encoded_size, priority, interval.node, app_id, start, start)
        if task.created < start:
            shown.request_time, shown.allocation_delay = task.created, start - task.created
        if task.labels or "/" in task.name:
            shown.allocation_tags = _tags(task)
        elif task.name:
            shown.allocation_tags = {_POD_NAME: task.name}
        if task.group or task.placeholder or task.leads or leaving:
            shown.task_group_name, shown.placeholder = task.group, task.placeholder
            shown.placeholder_used = not task.placeholder and record.held_rooms.get(task.group, (0, 0))[0] > 0
            shown.preempted, shown.originator = task.id in leaving, task.leads
        found.append(shown)
    return found


def asks(record: AppRecord, remarks: Mapping[str, Remark], waiting: Iterable[TaskSpec]) -> list[Ask]:
    return [
        Ask(
            task.id,
            task.resources,
            str(task.priority),
            record.spec.id,
            task.created,
            _tags(task) or None,
            task.group,
            task.placeholder,
            task.leads,
            task.required_node,
            *remarks.get(task.id, ()),
        )
        for task in waiting
    ]


def remarks(diagnosis: Diagnosis | None) -> dict[str, Remark]:
    """Why each task waits, by its id."""
    found: dict[str, Remark] = {}
    if diagnosis is not None:
        for wait in diagnosis.waits:
            messages = filter(None, (_YUNIKORN_WORDS.get(wait.cause), wait.message))
            entries = [LogEntry(message, diagnosis.at, diagnosis.count) for message in messages]
            remark = entries, *_PROGRESS.get(wait.cause, (False, False, False))
            for task in wait.tasks:
                found[task.id] = remark
    return found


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
    if "/" in task.name:
        namespace, _, name = task.name.rpartition("/")
        created = str(task.created // SECOND)
        tags = {_POD_NAME: name, "kubernetes.io/meta/namespace": namespace, "creationTime": created}
        if task.required_node:
            tags["yunikorn.apache.org/requiredNode"] = task.required_node
    else:
        tags = {_POD_NAME: task.name} if task.name else {}
    if task.labels:
        for key, value in task.labels.items():
            tags["kubernetes.io/label/" + key] = value
    return tags
