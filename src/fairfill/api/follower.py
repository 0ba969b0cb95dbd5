"""Follows the engine's steps, and tells of the work in them as events and counts.

This runs on the scheduling path, so it does a small, fixed amount of work for each task.
"""

from collections.abc import Sequence
from itertools import takewhile

from fairfill.api.events import Change, Entry, EventLog, Kind, Subject
from fairfill.api.tally import QueueTally, Tally
from fairfill.api.waits import Diagnosis
from fairfill.model.decisions import Decision, Refuse
from fairfill.model.events import Ended, Event, Restored, StartFailed, Submitted
from fairfill.model.records import FINAL_STATES, AppRecord, AppState, Interval, Journal, Outcome
from fairfill.model.specs import TaskSpec
from fairfill.model.views import Cause
from fairfill.runtime.engine import Engine

_APP, _NODE, _QUEUE, _PEOPLE = Subject.APP, Subject.NODE, Subject.QUEUE, Subject.USER_GROUP
_SET, _ADD, _REMOVE = Change.SET, Change.ADD, Change.REMOVE

_ARRIVED, _LEFT = (_APP, _ADD, 203), (_APP, _REMOVE, 0)
_QUEUED, _UNQUEUED = (_QUEUE, _ADD, 405), (_QUEUE, _REMOVE, 405)
_LINKED, _UNLINKED = (_PEOPLE, _SET, 602), (_PEOPLE, _REMOVE, 602)
_ASKED, _CANCELLED, _TIMED_OUT = (_APP, _ADD, 201), (_APP, _REMOVE, 100), (_APP, _REMOVE, 102)
_EXPLAINED = (Subject.REQUEST, Change.NONE, 0)
_GATED, _UNGATED = (_APP, Change.NONE, 213), (_APP, Change.NONE, 214)
_STATES = {
    AppState.REJECTED: 202,
    AppState.ACCEPTED: 204,
    AppState.RUNNING: 206,
    AppState.COMPLETING: 207,
    AppState.COMPLETED: 208,
    AppState.FAILING: 209,
    AppState.FAILED: 210,
    AppState.RESUMING: 211,
}
_RELEASES = {
    Outcome.PREEMPTED: 501,
    Outcome.EVICTED: 501,
    Outcome.RELEASED: 502,
    Outcome.REPLACED: 503,
    Outcome.LOST: 504,
}


def _kinds(change: Change, app_detail: int) -> tuple[Kind, Kind, Kind, Kind]:
    return (_APP, change, app_detail), (_NODE, change, 303), (_PEOPLE, change, 603), (_PEOPLE, change, 604)


# For the application, node, user and group, by the interval's outcome; an open one has none.
_INTERVAL_KINDS = {None: _kinds(_ADD, 200)} | {
    outcome: _kinds(_REMOVE, _RELEASES.get(outcome, 500)) for outcome in Outcome
}


class _App:
    __slots__ = ("cause", "group", "id", "logged", "queue", "started", "tally", "user")

    def __init__(self, record: AppRecord, group: str | None, tally: QueueTally) -> None:
        self.id, self.user, self.queue = record.spec.id, record.spec.user, record.queue
        self.group, self.tally = group, tally
        self.logged: object = None  # The last entry of its state log that has been told.
        self.started = False
        self.cause: Cause | None = None


class Follower:
    def __init__(self, engine: Engine, log: EventLog, tally: Tally) -> None:
        self._engine = engine
        self._log = log
        self._tally = tally
        self._by_run: dict[int, _App] = {}
        self._by_id: dict[str, _App] = {}
        self._asks: dict[str, _App] = {}  # By the id of the waiting task.
        self._told: list[Entry] = []

    def observe(self, events: Sequence[Event], decisions: Sequence[Decision], journal: Journal) -> None:
        now = journal.at
        for event in events:
            if type(event) is Restored:
                self._restore(event)
        for record in journal.apps:
            if record.run not in self._by_run:
                self._arrive(record, now)
        for event in events:
            if type(event) is Submitted and not event.already_running:
                self._ask(event.app.id, event.tasks, now)
            elif type(event) is StartFailed:
                self._tally.failed_starts += 1
        self._follow_intervals(journal.intervals)
        for event in events:
            if type(event) is Ended and not event.requeue:
                self._drop_ask(event.task_id, _CANCELLED, now)
        for decision in decisions:
            if type(decision) is Refuse:
                self._tally.refused_tasks += 1
                timed_out = decision.reason == "ResourceReservationTimeout"
                self._drop_ask(decision.task.id, _TIMED_OUT if timed_out else _CANCELLED, now)
        for record in journal.apps:
            self._follow_states(record)
        self._publish()

    def explain(self, diagnoses: dict[str, Diagnosis], now: int) -> None:
        """Tell of each application whose main cause for waiting has changed."""
        for app in self._by_id.values():
            wait = diagnoses[app.id].waits[0] if app.id in diagnoses else None
            cause = wait.cause if wait else None
            if cause is not app.cause:
                if Cause.MAX_APPS in (cause, app.cause):
                    self._told.append(
                        Entry(_GATED if cause is Cause.MAX_APPS else _UNGATED, now, app.user, app.id)
                    )
                if wait and wait.tasks and cause is not Cause.TURN:
                    task = wait.tasks[0]
                    self._told.append(
                        Entry(_EXPLAINED, now, app.user, task.id, app.id, task.resources, wait.message)
                    )
                app.cause = cause
        self._publish()

    def tidy(self, now: int) -> None:
        """An aborted application's tasks can leave without a word of their own."""
        app_of = self._engine.scheduler.views.app_of
        for task_id in [task_id for task_id in self._asks if app_of(task_id) is None]:
            self._drop_ask(task_id, _CANCELLED, now)
        self._publish()

    def _publish(self) -> None:
        self._log.extend(self._told)
        self._told.clear()

    def _track(self, record: AppRecord) -> _App:
        group = self._engine.scheduler.views.charged_group(record.spec.id) if record.queue else None
        app = self._by_run[record.run] = _App(record, group, self._tally.enter(record.queue))
        if record.queue:
            self._by_id[app.id] = app
        return app

    def _restore(self, event: Restored) -> None:
        if event.record.run not in self._by_run:
            app = self._track(event.record)
            app.logged, app.started = event.record.state_log[-1], event.record.first_start is not None
            for interval in event.open_intervals:
                app.tally.change_use(interval, interval.start, +1)

    def _arrive(self, record: AppRecord, now: int) -> None:
        app = self._track(record)
        self._told.append(Entry(_ARRIVED, now, app.user, app.id))
        if app.queue:
            self._tally.submissions["new"] += 1
            self._told.append(Entry(_QUEUED, now, app.user, app.queue, app.id))
        if app.group:
            self._told.append(Entry(_LINKED, now, app.user, app.group, app.id))

    def _ask(self, app_id: str, tasks: Sequence[TaskSpec], now: int) -> None:
        if app := self._by_id.get(app_id):
            started_at = self._engine.scheduler.views.started_at
            for task in tasks:
                if task.id not in self._asks and started_at(task.id) is None:
                    self._asks[task.id] = app
                    self._told.append(Entry(_ASKED, now, app.user, app_id, task.id, task.resources))

    def _drop_ask(self, task_id: str, kind: Kind, now: int) -> None:
        if app := self._asks.pop(task_id, None):
            self._told.append(Entry(kind, now, app.user, app.id, task_id))

    def _follow_intervals(self, intervals: Sequence[Interval]) -> None:
        told = self._told
        for interval in intervals:
            app, task = self._by_run[interval.run], interval.task
            user, size = app.user, task.resources
            if interval.end is None:
                at = interval.start
                self._asks.pop(task.id, None)
                app.tally.opened(interval)
            else:
                at = interval.end
                app.tally.closed(interval, at)
            of_app, of_node, of_user, of_group = _INTERVAL_KINDS[interval.outcome]
            told += (
                Entry(of_node, at, user, interval.node, task.id, size),
                Entry(of_user, at, user, user, app.queue, size),
                Entry(of_app, at, user, app.id, task.id, size, interval.detail),
            )
            if app.group:
                told.append(Entry(of_group, at, user, app.group, app.queue, size))

    def _follow_states(self, record: AppRecord) -> None:
        app = self._by_run[record.run]
        untold = takewhile(lambda entry: entry is not app.logged, reversed(record.state_log))
        for at, state in reversed(list(untold)):
            message = record.message if state in FINAL_STATES else ""
            self._told.append(
                Entry((_APP, _SET, _STATES.get(state, 0)), at, app.user, app.id, message=message)
            )
            if state in (AppState.ACCEPTED, AppState.REJECTED):
                self._tally.submissions[state.lower()] += 1
        app.logged = record.state_log[-1]
        if record.first_start is not None and not app.started:
            app.started = True
            app.tally.waited(record.wait_time(record.first_start))
        if record.state in FINAL_STATES:
            self._leave(app, record)

    def _leave(self, app: _App, record: AppRecord) -> None:
        at = record.state_log[-1][0]
        del self._by_run[record.run]
        self._tally.leave(app.tally, record.state, at)
        if self._by_id.get(app.id) is app:
            del self._by_id[app.id]
        if app.group:
            self._told.append(Entry(_UNLINKED, at, app.user, app.group, app.id))
        if app.queue:
            self._told.append(Entry(_UNQUEUED, at, app.user, app.queue, app.id))
            self._told.append(Entry(_LEFT, at, app.user, app.id))
