"""Why each waiting task waits, in plain words with numbers. Worked out when asked, never while scheduling."""

from collections import Counter
from collections.abc import Hashable, Iterator

from fairfill.core.books import Books
from fairfill.core.forecast import Forecast, quota_too_small
from fairfill.core.holds import Holds
from fairfill.core.lines import Batch, Line
from fairfill.core.preemption import Preemption
from fairfill.core.promises import Promise, Promises
from fairfill.core.queues import Queue
from fairfill.core.shortage import Shortage, Verdict, reserved
from fairfill.core.spaces import Account, Quota
from fairfill.core.work import App, GangState, Task
from fairfill.model.resources import BATCH_CPU, format_amount
from fairfill.model.text import plural
from fairfill.model.views import Cause, Wait

# Starts are forecast for this many waiting tasks at the front of a queue.
_FORECAST_DEPTH = 50


class Explainer:
    """For one question. Tasks explained earlier use up quota on paper, as they would if they had nodes."""

    def __init__(self, books: Books, promises: Promises, holds: Holds, preemption: Preemption) -> None:
        self._preemption = preemption
        self._holds = holds
        self._books = books
        self._promises = promises
        self._shortage = Shortage(books)
        self._spent: dict[Quota, int] = {}
        self._slots: Counter[Quota] = Counter()
        self._given_slots: set[App] = set()
        self._verdicts: dict[Hashable, Verdict] = {}

    def of_queue(self, queue: Queue) -> Iterator[Wait]:
        """Scheduling may go on between one answer and the next."""
        batches, positions = _in_order(queue)
        for batch in batches:
            yield from list(self._of_batch(batch, positions[batch.app], None))
        for app in list(queue.apps):
            yield from self._outside_backlog(app, positions.get(app, 1))

    def of_app(self, app: App) -> list[Wait]:
        batches, positions = _in_order(app.queue)
        position = positions.get(app, 1)
        starts = self._forecast(batches) if self._books.deadlines else {}
        own = (batch for batch in batches if batch.app is app)
        waits = [wait for batch in own for wait in self._of_batch(batch, position, starts.get(batch))]
        return waits + self._outside_backlog(app, position)

    def never_fits(self, app: App) -> str | None:
        waits = (wait for batch in app.batches.values() for wait in self._of_batch(batch, 1, None))
        return next((wait.message for wait in waits if wait.never_fits), None)

    def _forecast(self, batches: list[Batch]) -> dict[Batch, int]:
        forecast, nodes = Forecast(self._books), self._books.nodes.present()
        starts: dict[Batch, int] = {}
        depth = max(1, min(_FORECAST_DEPTH, 10_000 // (len(nodes) + 1)))
        for batch in batches:
            if batch.line.quota_without_slot() is not None:
                break
            for task in batch.in_order()[:depth]:
                needs = (
                    forecast.reach_nodes(task, nodes)
                    if forecast.reach_quotas(task, task.app.quotas)
                    else None
                )
                if needs is None:
                    return starts
                starts.setdefault(batch, forecast.at)
                forecast.expect(task, needs)
                depth -= 1
            if not depth:
                break
        return starts

    def _of_batch(self, batch: Batch, position: int, start: int | None) -> Iterator[Wait]:
        def wait(tasks: list[Task], verdict: Verdict, start: int | None) -> Wait:
            cause, message, never_fits = verdict
            if (
                cause is Cause.NO_NODE
                and not never_fits
                and (prospect := self._preemption.prospect(tasks[0]))
            ):
                message += f"; {prospect}"
            specs = [member.spec for task in tasks for member in task.members]
            return Wait(batch.app.record.spec.id, specs, cause, message, position, start, never_fits)

        line, tasks = batch.line, batch.in_order()
        if not tasks:
            return
        first = tasks[0]
        if (quota := quota_too_small(first)) is not None:
            yield wait(tasks, self._quota_verdict(first, quota), None)
            return
        verdict = self._node_verdict(first, line)
        if not verdict[2] and (quota := self._take_slot(batch)) is not None:
            message = f"{quota.label} may run {plural(quota.max_apps, 'application')} at once"
            message += f", with {quota.running_apps} running"
            message += f" and {self._slots[quota]} ahead" if self._slots[quota] else ""
            yield wait(tasks, (Cause.MAX_APPS, message, False), None)
            return
        fitting, quota = self._take_quota(line, len(tasks))
        if fitting:
            yield wait(tasks[:fitting], verdict, start)
        if quota is not None:
            cause, message, _ = self._quota_verdict(first, quota)
            if verdict[2]:
                message = f"{verdict[1]}; also, {message}"
            yield wait(tasks[fitting:], (cause, message, verdict[2]), None if fitting else start)
        if verdict[2]:  # What can never start uses no quota.
            for quota in line.quotas:
                self._spent[quota] -= fitting * line.shape.vector

    def _take_slot(self, batch: Batch) -> Quota | None:
        line = batch.line
        if not line.needs_slot or batch.app in self._given_slots:
            return None
        for quota in line.quotas:
            if quota.max_apps and quota.running_apps + self._slots[quota] >= quota.max_apps:
                return quota
        self._given_slots.add(batch.app)
        self._slots.update(line.quotas)
        return None

    def _take_quota(self, line: Line, wanted: int) -> tuple[int, Quota | None]:
        """How many tasks the quotas have room for, and the one that stops the rest."""
        lanes, tightest = self._books.lanes, None
        for quota in line.quotas:
            free = lanes.unpack(quota.free - self._spent.get(quota, 0))
            for name in lanes.names(quota.limited & line.shape.guard):
                room = max(0, free.get(name, 0)) // line.shape.resources[name]
                if room < wanted:
                    wanted, tightest = room, quota
        for quota in line.quotas:
            self._spent[quota] = self._spent.get(quota, 0) + wanted * line.shape.vector
        return wanted, tightest

    def _quota_verdict(self, task: Task, quota: Quota) -> Verdict:
        lanes, shape = self._books.lanes, task.shape
        spent = self._spent.get(quota, 0)
        too_large = shape.lacks(quota.limit, quota.limited)
        name = lanes.names(too_large or shape.lacks(quota.free - spent, quota.limited))[0]
        unit = f" {name}" if name == BATCH_CPU else ""  # So that `with_plain_names` finds every amount.
        limit, used, ahead = (
            format_amount(name, lanes.unpack(vector).get(name, 0)) + unit
            for vector in (quota.limit, quota.used, spent)
        )
        need = format_amount(name, shape.resources[name])
        is_account = isinstance(quota, Account)
        message = f"{_subject(task)} needs {need} {name}, and {quota.label} has a "
        message += f"{'limit' if is_account else 'maximum'} of {limit}"
        if not too_large:
            message += f", with {used} in use" + (
                f" and {ahead} asked for by tasks ahead" if ahead != f"0{unit}" else ""
            )
        return (Cause.USER_LIMIT if is_account else Cause.QUEUE_MAX, message, bool(too_large))

    def _node_verdict(self, task: Task, line: Line) -> Verdict:
        ahead = self._holds.ahead_of(line)
        key = (line.demand, *ahead)
        verdict = self._verdicts.get(key) or self._verdicts.setdefault(
            key, self._shortage.survey(task, ahead)
        )
        if verdict[0] is Cause.TURN:
            for quota in line.quotas:
                if claim := quota.barring_claim(task, ahead, self._books.now):
                    return reserved(f"what is left to {quota.label}", claim, self._books.now)
        return verdict

    def _outside_backlog(self, app: App, position: int) -> list[Wait]:
        gang = app.gang
        members = set(gang.members) if gang is not None else ()
        groups: dict[tuple[Cause, str], list[Task]] = {}
        gang_verdict = None
        promised: dict[Promise, tuple[Cause, str]] = {}
        for task in app.tasks:
            if task.interval is not None or task.batch is not None or task in members:
                continue
            if (promise := self._promises.by_member.get(task)) is not None:
                verdict = promised.get(promise) or promised.setdefault(promise, self._preempting(promise))
            elif task.node is not None:
                verdict = (Cause.TURN, "it has a node, and is being started")
            elif task.spec.held_back:
                verdict = (Cause.HELD_BACK, task.spec.held_back)
            else:
                verdict = gang_verdict = gang_verdict or (Cause.GANG_MEMBERS, _gang_delay(app))
            groups.setdefault(verdict, []).append(task)
        return [
            Wait(app.record.spec.id, [task.spec for task in tasks], cause, message, position)
            for (cause, message), tasks in groups.items()
        ]

    def _preempting(self, promise: Promise) -> tuple[Cause, str]:
        leaving = sum(bool(victim.leaving) for victim in promise.victims) or len(self._promises.leaving)
        return (Cause.PREEMPTING, f"waiting for {plural(leaving, 'preempted task')} to exit")


def _in_order(queue: Queue) -> tuple[list[Batch], dict[App, int]]:
    batches = [entry[-1] for entry in sorted(entry for line in queue.lines for entry in line.batches)]
    return batches, {app: place for place, app in enumerate({batch.app: None for batch in batches}, 1)}


def _subject(task: Task) -> str:
    return "it" if task.members[0] is task else "its gang"


def _gang_delay(app: App) -> str:
    gang = app.gang
    assert gang is not None
    if gang.state is GangState.BROKEN:
        return "its gang was preempted, and forms again once all its members have exited"
    if gang.state is GangState.FORMING and gang.ticket is None:
        for group in gang.groups.values():
            wanted = gang.empty_seats(group)
            ready = len(gang.ready(group, at_most=wanted))
            if ready < wanted:
                return (
                    f"its gang needs {plural(wanted, 'member')} in group {group.name}, and {ready} can start"
                )
    return "it starts after the first members of its gang"
