"""An application as the wire shows it, whether it is live or finished."""

from collections.abc import Sequence
from functools import partial
from itertools import starmap

from fairfill.api import tasks
from fairfill.api.streaming import SLICE_ITEMS, Extended, in_slices
from fairfill.api.waits import Diagnosis
from fairfill.client.wire import NO_PRIORITY, PARTITION
from fairfill.client.wire.apps import Application, PlaceholderData, ResourceHistory, StateChange
from fairfill.model.durations import MILLISECOND, SECOND
from fairfill.model.records import AppRecord, AppState, Interval, Usage, UsageKind
from fairfill.model.resources import Resources
from fairfill.model.views import AppView

# Looking up an enum's member is slow, and a list does it for every application.
_USED, _HELD = UsageKind.USED, UsageKind.HELD
_RUNNING, _REJECTED = AppState.RUNNING, AppState.REJECTED
_HISTORY_FIELDS = {
    UsageKind.USED: "resource_usage",
    UsageKind.PREEMPTED: "preempted_resource",
    UsageKind.HELD: "placeholder_resource",
}


def finished_view(record: AppRecord) -> AppView:
    return AppView(record, (), (), {}, {}, None, (), ())


def application[Form: Application](form: type[Form], view: AppView, now: int) -> Form:
    """Without its allocations and requests."""
    record, spec = view.record, view.record.spec
    shown = form(
        application_id=spec.id,
        run=str(record.run),
        partition=PARTITION,
        queue_name=record.queue,
        application_state=record.state,
        user=spec.user,
        submission_time=record.submitted,
        finished_time=record.finished,
        used_resource=view.used,
        max_used_resource=record.peak,
        state_log=list(starmap(StateChange, record.state_log)),
        max_request_priority=NO_PRIORITY if view.priority is None else view.priority,
        wait_time=record.wait_time(now),
        elapsed_time=record.elapsed_time(now),
        resource_history=_history(record.closed_usage, view.running, now),
    )
    # Apart, because a call with over 15 keywords takes three times as long.
    shown.namespace, shown.labels, shown.message = spec.namespace, spec.labels, record.message
    shown.groups, shown.pending_resource = list(spec.groups), view.pending
    for at, state in record.state_log:
        if state is _RUNNING:
            shown.start_time = at // MILLISECOND
        elif state is _REJECTED:
            shown.rejected_message = record.message
    if spec.gang:
        shown.placeholder_data = [
            PlaceholderData(
                each.name, each.min_members, each.resources, *record.held_rooms.get(each.name, ())
            )
            for each in spec.gang.groups
            if each.resources
        ]
    if view.reserved:
        shown.has_reserved, shown.reservations = True, list(view.reserved)
    return shown


def with_tasks(shown: Application, view: AppView, diagnosis: Diagnosis | None) -> Application | Extended:
    """Add its allocations and requests. Those of a large application are made only as they are sent."""
    record, running, waiting = view.record, view.running, view.waiting
    leaving = frozenset(view.leaving) if view.leaving else ()
    if len(running) + len(waiting) <= SLICE_ITEMS:
        shown.allocations = tasks.allocations(record, leaving, running)
        if waiting:
            shown.requests = tasks.asks(record, tasks.remarks(diagnosis), waiting)
        return shown
    more = {}
    if waiting:
        more["requests"] = in_slices(waiting, partial(tasks.asks, record, tasks.remarks(diagnosis)))
    if running:
        more["allocations"] = in_slices(running, partial(tasks.allocations, record, leaving))
    return Extended(shown, more)


def _history(closed: Usage, running: Sequence[Interval], now: int) -> ResourceHistory:
    """Rounds each whole sum down once, so that short tasks add up."""
    groups = _alike(running, now)
    if len(groups) == 1 and not closed:  # The usual case, which needs no sums.
        held, where, resources, duration = groups[0]
        by_type = {where: {name: amount * duration // SECOND for name, amount in resources.items()}}
        return ResourceHistory(placeholder_resource=by_type) if held else ResourceHistory(by_type)
    usage: Usage = {}
    for kind, by_type in closed.items():
        usage[kind] = {where: sums.copy() for where, sums in by_type.items()}
    for held, where, resources, duration in groups:
        sums = usage.setdefault(_HELD if held else _USED, {}).setdefault(where, {})
        for name, amount in resources.items():
            sums[name] = sums.get(name, 0) + amount * duration
    history = ResourceHistory()
    for kind, by_type in usage.items():
        for sums in by_type.values():
            for name in sums:
                sums[name] //= SECOND
        setattr(history, _HISTORY_FIELDS[kind], by_type)
    return history


def _alike(running: Sequence[Interval], now: int) -> list[tuple[bool, str, Resources, int]]:
    """Neighbours of one kind, instance type and size, with how long they have run in all."""
    groups: list[tuple[bool, str, Resources, int]] = []
    if not running:
        return groups
    first, duration = running[0], 0
    held, where, resources = first.task.placeholder, first.instance_type, first.task.resources
    for interval in running:
        task = interval.task
        same_size = task.resources is resources or task.resources == resources
        if not (same_size and interval.instance_type == where and task.placeholder is held):
            groups.append((held, where, resources, duration))
            held, where, resources, duration = task.placeholder, interval.instance_type, task.resources, 0
        if interval.start < now:  # A node's clock may be ahead of ours.
            duration += now - interval.start
    groups.append((held, where, resources, duration))
    return groups
