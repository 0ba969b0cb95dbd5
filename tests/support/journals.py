"""Builds the journals that the core would, for tests of the ledger and of what reads it."""

from datetime import datetime

from fairfill.model.durations import SECOND
from fairfill.model.records import AppRecord, AppState, Interval, Journal, Outcome
from fairfill.model.specs import AppSpec, TaskSpec


def at(text):
    """`2027-01-31T23:00Z` in nanoseconds."""
    return int(datetime.fromisoformat(text).timestamp()) * SECOND


def job(run, start, end, *, id=None, user="ann", queue="root.a", wait=0, resources=None, state=None, **more):
    """The journal of an application with one task, which still runs if it has no end."""
    about = {name: more.pop(name) for name in ("groups", "namespace", "labels") if name in more}
    spec = AppSpec(id or f"app-{run}", user, start - wait, **about)
    task = TaskSpec(
        more.pop("task_id", f"task-{run}"),
        resources or {"vcore": 1000},
        start - wait,
        labels=more.pop("task_labels", {}),
        placeholder=more.pop("placeholder", False),
    )
    more = {"instance_type": "", "outcome": None if end is None else Outcome.SUCCEEDED, **more}
    interval = Interval(run, 0, task, "node-1", start=start, end=end, **more)
    state = state or (AppState.RUNNING if end is None else AppState.COMPLETED)
    record = AppRecord(run, spec, queue, start - wait, state, first_start=start, last_end=end, finished=end)
    record.intervals, record.peak = 1, task.resources
    if end is not None:
        interval.add_to(record.closed_usage, end)
    return Journal(end or start, [record], [interval])
