"""An application as the wire shows it, whether it is live or finished."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import starmap
from typing import Any, TypeVar

from msgspec import Raw

from fairfill.api import tasks
from fairfill.api.responses import encode
from fairfill.api.waits import Diagnosis
from fairfill.client.wire import NO_PRIORITY, PARTITION
from fairfill.client.wire.apps import Application, PlaceholderData, ResourceHistory, StateChange
from fairfill.model.durations import MILLISECOND, SECOND
from fairfill.model.records import AppRecord, AppState, Interval, Usage, UsageKind
from fairfill.model.resources import Resources
from fairfill.model.views import AppView

Form = TypeVar("Form", bound=Application)

_NO_HISTORY = ResourceHistory()
# Looking up an enum's member is slow, and a list does it for every application.
_KINDS = _USED, _PREEMPTED, _HELD = UsageKind.USED, UsageKind.PREEMPTED, UsageKind.HELD
_RUNNING, _REJECTED = AppState.RUNNING, AppState.REJECTED
# `Application` ends with the fields that move with the clock.
_CLOCK_FIELDS = b',"waitTime":'


def finished_view(record: AppRecord) -> AppView:
    return AppView(record, (), (), {}, {}, None, (), ())


def application(
    form: type[Form], view: AppView, diagnosis: Diagnosis | None, now: int, brief: bool = False
) -> Form:
    shown = _without_clock(form, view, diagnosis, brief)
    shown.wait_time, shown.elapsed_time = view.record.wait_time(now), view.record.elapsed_time(now)
    usage = _closed_usage(view.record)
    for interval in view.running:
        interval.add_to(usage, now)
    shown.resource_history = _history(usage)
    return shown


def encode_finished(record: AppRecord, now: int) -> bytes:
    return encode(application(Application, finished_view(record), None, now))


class Encoding:
    """A live application's JSON. Until the application changes, only a few numbers need filling in."""

    __slots__ = ("_head", "_lines", "_tail", "_valid_from", "diagnosis", "view")

    def __init__(self, view: AppView, diagnosis: Diagnosis | None, brief: bool) -> None:
        self.view, self.diagnosis = view, diagnosis
        whole = encode(_without_clock(Application, view, diagnosis, brief))
        self._head = whole[: whole.rindex(_CLOCK_FIELDS)]
        lines, self._valid_from = _usage_lines(view.record, view.running)
        self._lines: list[tuple[int, int]] = []
        layout = []
        for kind in _KINDS:
            if kind in lines:
                for where, sums in lines[kind].items():
                    layout.append((kind, where, *sums))
                    self._lines += sums.values()
        self._tail = _tail(*layout)

    def at(self, now: int) -> tuple[bytes, bytes]:
        """The JSON, in two pieces so that the long one is not copied."""
        record = self.view.record
        if now < self._valid_from:  # A node's clock is ahead of ours, so some usage has yet to begin.
            whole = encode(application(Application, self.view, None, now, brief=True))
            return self._head, whole[whole.rindex(_CLOCK_FIELDS) :]
        sums = [(offset + rate * now) // SECOND for offset, rate in self._lines]
        return self._head, self._tail % (record.wait_time(now), record.elapsed_time(now), *sums)


# Each sum of usage is a straight line in time: offset + rate * now.
_Lines = dict[UsageKind, dict[str, dict[str, tuple[int, int]]]]


def _usage_lines(record: AppRecord, running: Sequence[Interval]) -> tuple[_Lines, int]:
    """And the latest start, from when they hold."""
    lines: _Lines = {}
    for kind, by_type in record.closed_usage.items():
        lines[kind] = {
            where: {name: (done, 0) for name, done in sums.items()} for where, sums in by_type.items()
        }
    latest = 0
    for held, where, resources, starts in _alike(running):
        count, together, latest = len(starts), sum(starts), max(latest, *starts)
        sums = lines.setdefault(_HELD if held else _USED, {}).setdefault(where, {})
        for name, amount in resources.items():
            offset, rate = sums.get(name, (0, 0))
            sums[name] = offset - amount * together, rate + amount * count
    return lines, latest


def _alike(running: Sequence[Interval]) -> list[tuple[bool, str, Resources, list[int]]]:
    """Neighbours of one kind, instance type and size, with their starts."""
    groups = []
    held, where, resources = None, None, None
    for interval in running:
        task = interval.task
        same_size = task.resources is resources or task.resources == resources
        if not (same_size and interval.instance_type == where and task.placeholder == held):
            held, where, resources = task.placeholder, interval.instance_type, task.resources
            starts: list[int] = []
            groups.append((held, where, resources, starts))
        starts.append(interval.start)
    return groups


@lru_cache(maxsize=1024)
def _tail(*layout: tuple[str, ...]) -> bytes:
    """The clock's fields with `%d` for each number. JSON never holds a raw NUL, so it can mark them."""
    gap = Raw(b"\0")
    parts: list[Any] = [
        {where: dict.fromkeys(names, gap) for its_kind, where, *names in layout if its_kind == kind}
        for kind in _KINDS
    ]
    fields = encode({"waitTime": gap, "elapsedTime": gap, "resourceHistory": ResourceHistory(*parts)})
    return b"," + fields[1:].replace(b"%", b"%%").replace(b"\0", b"%d")


def _closed_usage(record: AppRecord) -> Usage:
    return {
        kind: {where: dict(sums) for where, sums in by_type.items()}
        for kind, by_type in record.closed_usage.items()
    }


def _history(usage: Usage) -> ResourceHistory:
    """Rounds each whole sum down once, so that short tasks add up."""
    return ResourceHistory(
        *(
            {
                where: {name: amount // SECOND for name, amount in sums.items()}
                for where, sums in usage.get(kind, {}).items()
            }
            for kind in _KINDS
        )
    )


def _without_clock(form: type[Form], view: AppView, diagnosis: Diagnosis | None, brief: bool) -> Form:
    record, spec = view.record, view.record.spec
    shown = form(
        application_id=spec.id,
        run=str(record.run),
        partition=PARTITION,
        queue_name=record.queue,
        application_state=record.state,
        user=spec.user,
        groups=list(spec.groups),
        namespace=spec.namespace,
        labels=spec.labels,
        submission_time=record.submitted,
        finished_time=record.finished,
        used_resource=view.used,
        max_used_resource=record.peak,
        pending_resource=view.pending,
        message=record.message,
        state_log=list(starmap(StateChange, record.state_log)),
        max_request_priority=NO_PRIORITY if view.priority is None else view.priority,
        wait_time=0,
        elapsed_time=0,
        resource_history=_NO_HISTORY,
    )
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
    if view.running and not brief:
        shown.allocations = tasks.allocations(record, view.running, frozenset(view.leaving))
    if view.waiting and not brief:
        shown.requests = tasks.asks(spec.id, view.waiting, diagnosis)
    return shown
