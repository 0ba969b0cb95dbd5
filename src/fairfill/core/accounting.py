"""Application states and task intervals, gathered into journals for the ledger."""

from copy import copy

from msgspec.structs import replace

from fairfill.core.history import History
from fairfill.core.vectors import Lanes
from fairfill.core.work import App, Task
from fairfill.model.records import AppRecord, AppState, Interval, Journal, Outcome, UsageKind
from fairfill.model.specs import AppSpec

# An application that a CronJob keeps reopening would otherwise log two more states at each run, for ever.
_FIRST_STATES, _LAST_STATES = 10, 90


class Accounting:
    def __init__(self, lanes: Lanes, history: History) -> None:
        self._lanes = lanes
        self._history = history
        self._last_run = 0
        self._changed: dict[App, None] = {}
        self._rejected: list[AppRecord] = []
        self._intervals: list[Interval] = []

    def new_record(self, spec: AppSpec, queue: str, now: int) -> AppRecord:
        # Runs are numbered from the clock, so that they stay unique across restarts with no counter to store.
        self._last_run = max(self._last_run + 1, now)
        return AppRecord(self._last_run, spec, queue, min(spec.submitted, now), closed_usage={})

    def reject(self, spec: AppSpec, message: str, now: int) -> None:
        record = self.new_record(spec, "", now)
        record.state, record.state_log = AppState.REJECTED, ((now, AppState.REJECTED),)
        record.message, record.finished = message, now
        self._rejected.append(record)

    def touch(self, app: App) -> None:
        app.view = None
        self._changed[app] = None

    def enter(self, app: App, state: AppState, at: int) -> int:
        """Give the time that was logged, which is never before the previous entry."""
        record = app.record
        at = max(at, record.state_log[-1][0] if record.state_log else record.submitted)
        record.state = state
        log = (*record.state_log, (at, state))
        record.state_log = log[:_FIRST_STATES] + log[_FIRST_STATES:][-_LAST_STATES:]
        self.touch(app)
        return at

    def open(self, task: Task, at: int) -> None:
        app, node = task.app, task.node
        assert node is not None
        record = app.record
        interval = Interval(
            record.run, record.intervals, task.spec, node.spec.name, node.spec.instance_type, at
        )
        record.intervals += 1
        self._intervals.append(interval)
        self.resume(task, interval)
        if not task.spec.placeholder:
            if record.first_start is None or at < record.first_start:
                record.first_start = at
                record.submitted = min(record.submitted, at)
            if record.state is AppState.ACCEPTED:
                self.enter(app, AppState.RUNNING, at)

    def resume(self, task: Task, interval: Interval) -> None:
        app = task.app
        task.interval = interval
        if task.spec.placeholder:
            app.held += task.shape.vector
        else:
            app.running += task.shape.vector
        app.peak_is_stale = True
        self.touch(app)
        if self._history.span:
            self._history.change_use(
                app.queue.path, app.record.spec.user, task.spec.resources, +1, interval.start
            )

    def close(
        self,
        task: Task,
        at: int,
        outcome: Outcome,
        detail: str = "",
        exit_code: int | None = None,
        estimated: bool = False,
    ) -> None:
        app, opened = task.app, task.interval
        if opened is None:
            return
        record = self.current_record(app)
        end = max(at, opened.start)
        closed = replace(
            opened, end=end, outcome=outcome, detail=detail, exit_code=exit_code, estimated=estimated
        )
        closed.add_to(record.closed_usage, end)
        self._intervals.append(closed)
        task.interval = None
        if task.spec.placeholder:
            app.held -= task.shape.vector
            replaced, released = record.held_rooms.get(task.spec.group, (0, 0))
            taken = outcome is Outcome.REPLACED
            record.held_rooms = {
                **record.held_rooms,
                task.spec.group: (replaced + taken, released + (not taken)),
            }
        else:
            app.running -= task.shape.vector
            record.latest_end = max(end, record.latest_end or 0)
        self.touch(app)
        if self._history.span:
            self._history.change_use(app.queue.path, record.spec.user, task.spec.resources, -1, end)
            if outcome in (Outcome.SUCCEEDED, Outcome.FAILED):
                self._history.note_run(record.spec.user, end - opened.start, end)

    def unstart(self, app: App) -> None:
        """A start that was taken back at once does not end its application's wait."""
        record = app.record
        ran = (
            sums
            for kind, by_type in record.closed_usage.items()
            if kind is not UsageKind.HELD
            for sums in by_type.values()
        )
        if (
            record.state is AppState.RUNNING
            and not any(any(sums.values()) for sums in ran)
            and not any(task.interval for task in app.tasks)
        ):
            record.first_start = record.latest_end = None
            self.enter(app, AppState.ACCEPTED, record.submitted)

    def current_record(self, app: App) -> AppRecord:
        """The peak is brought up to date only here: before use falls, and before anyone looks."""
        record = app.record
        if app.peak_is_stale:
            app.peak_is_stale = False
            peak = dict(record.peak)
            for vector in filter(None, (app.running, app.held)):
                for name, amount in self._lanes.unpack(vector).items():
                    peak[name] = max(amount, peak.get(name, 0))
            record.peak = peak
        return record

    def take_journal(self, now: int) -> Journal:
        journal = Journal(now, self._rejected, self._intervals)
        for app in self._changed:
            record = copy(self.current_record(app))
            record.closed_usage = {
                kind: {instance_type: sums.copy() for instance_type, sums in by_type.items()}
                for kind, by_type in record.closed_usage.items()
            }
            journal.apps.append(record)
        self._changed, self._rejected, self._intervals = {}, [], []
        return journal
