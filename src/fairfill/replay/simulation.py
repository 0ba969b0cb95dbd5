"""The replay driver: it plays the part of the machine, and jumps the clock from one event to the next."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from heapq import heappop, heappush
from itertools import count

from msgspec.structs import replace

from fairfill.core.scheduler import Scheduler
from fairfill.model.decisions import Decision, Evict, Place
from fairfill.model.durations import NEVER, SECOND
from fairfill.model.errors import UserError
from fairfill.model.events import Aborted, Ended, Event, KeptOpen, NodeChanged, Started, Submitted
from fairfill.model.queues import PartitionConfig
from fairfill.model.records import Journal, Outcome
from fairfill.model.specs import NodeSpec
from fairfill.replay.workload import Job, Work

_JOBS_PER_JOURNAL = 1000
# With nothing running or to come, a few timers can still start work, such as a soft gang's. This many cannot.
_IDLE_WAKES = 1000
_ARRIVAL, _END = 0, 1  # At one moment, in this order.


class Simulation:
    def __init__(self, config: PartitionConfig, nodes: Sequence[NodeSpec]) -> None:
        self.unfinished: dict[str, str] = {}  # Why, by application id.
        self._core = Scheduler(config)
        self._now = 0
        self._events: list[Event] = [NodeChanged(node) for node in nodes]
        self._known: dict[str, tuple[Job, Work]] = {}  # Tasks that are waiting or running.
        # Late arrivals and ends, by time. An end is void once its task has another ticket.
        self._agenda: list[tuple[int, int, int, Job, Work]] = []
        self._tickets = count()
        self._running: dict[str, int] = {}
        self._awaiting_start: set[str] = set()

    def run(self, jobs: Iterable[Job], progress: Callable[[int], object]) -> Iterator[Journal]:
        """Yields what the core records. `progress` is told how many more jobs have been submitted."""
        core, agenda, coming = self._core, self._agenda, iter(jobs)
        job = next(coming, None)
        self._now = job.app.submitted if job else 0
        unreported = idle_wakes = 0
        while True:
            while job and job.app.submitted <= self._now:
                self._submit(job)
                job = next(coming, None)
                unreported += 1
            wake_at = self._settle()
            if unreported >= _JOBS_PER_JOURNAL:
                self._drop_hopeless()
                wake_at = self._settle()
                yield core.take_journal(self._now)
                progress(unreported)
                unreported = 0

            idle_wakes = 0 if agenda or job else idle_wakes + 1
            if agenda and agenda[0][0] >= NEVER:
                raise UserError("the replay runs past the year 2262; give it more nodes or a shorter log")
            following = min(job.app.submitted if job else NEVER, agenda[0][0] if agenda else NEVER, wake_at)
            if following == NEVER or idle_wakes > _IDLE_WAKES:
                break
            self._now = max(self._now, following)
            while agenda and agenda[0][0] <= self._now:
                self._come_due(*heappop(agenda)[1:])
        self._give_up()
        yield core.take_journal(self._now)
        progress(unreported)

    def _submit(self, job: Job) -> None:
        tasks = []
        for work in job.work:
            if work.after_start is None:
                self._known[work.task.id] = job, work
                tasks.append(work.task)
            else:
                self._awaiting_start.add(job.app.id)
        self._events.append(Submitted(job.app, tasks))

    def _come_due(self, what: int, ticket: int, job: Job, work: Work) -> None:
        task = work.task
        if what == _ARRIVAL:
            if job.app.id not in self.unfinished:
                self._known[task.id] = job, work
                self._events.append(Submitted(job.app, [replace(task, created=self._now)]))
        elif self._running.get(task.id) == ticket:
            del self._running[task.id], self._known[task.id]
            self._events.append(Ended(task.id, self._now, work.outcome))

    def _settle(self) -> int:
        """Decide and carry out until this moment has nothing more to give, and say when the core next has."""
        core, now = self._core, self._now
        while True:
            events, self._events = self._events, []
            core.apply(events, now)
            if (wake_at := core.wake_at) > now:
                return wake_at
            for decision in core.schedule(now):
                self._carry_out(decision)
            if not self._events:
                return core.wake_at

    def _carry_out(self, decision: Decision) -> None:
        task_id, now = decision.task.id, self._now
        if isinstance(decision, Place):
            job, work = self._known[task_id]
            self._events.append(Started(task_id, decision.node, now))
            ticket = self._running[task_id] = next(self._tickets)
            heappush(self._agenda, (now + work.run_time, _END, ticket, job, work))
            if job.app.id in self._awaiting_start:
                self._plan_late_tasks(job)
        elif isinstance(decision, Evict):
            del self._running[task_id]
            self._events.append(Ended(task_id, now, Outcome.PREEMPTED, requeue=True))
        else:
            self.unfinished.setdefault(self._known.pop(task_id)[0].app.id, decision.message)

    def _plan_late_tasks(self, job: Job) -> None:
        self._awaiting_start.remove(job.app.id)
        late = [(self._now + work.after_start, work) for work in job.work if work.after_start is not None]
        for at, work in late:
            heappush(self._agenda, (at, _ARRIVAL, next(self._tickets), job, work))
        self._events.append(KeptOpen(job.app.id, max(at for at, _ in late) + SECOND))

    def _drop_hopeless(self) -> None:
        """Nothing here adds nodes or raises a quota, so a job that can never fit only slows the replay."""
        waits = list(self._core.waits(self._now))
        hopeful = {wait.app_id for wait in waits if not wait.never_fits}
        for wait in waits:
            if wait.app_id not in hopeful:
                self.unfinished.setdefault(wait.app_id, wait.message)
                self._events.append(Aborted(wait.app_id, wait.message))

    def _give_up(self) -> None:
        """The machine is empty and nothing more will come, so what still waits would wait for ever."""
        for wait in self._core.waits(self._now):
            self.unfinished.setdefault(wait.app_id, wait.message)
        for job, _ in self._known.values():
            self.unfinished.setdefault(job.app.id, "it was never placed")
        live = [view.record.spec.id for view in self._core.views.apps()]
        self._core.apply([Aborted(app_id, "the replay ended") for app_id in live], self._now)
        self._core.schedule(self._now)
