"""Keeps the core's books in step with the cluster, by telling the engine of each difference."""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from fairfill.kube import names
from fairfill.kube.applications import Application, Applications, NotYet
from fairfill.kube.pods import PodFacts, Request, Role
from fairfill.kube.view import ClusterView
from fairfill.model.decisions import Decision
from fairfill.model.durations import MINUTE, SECOND
from fairfill.model.events import Ended, Event, ForeignChanged, ForeignEnded, Started, StartFailed, Submitted
from fairfill.model.records import FINAL_STATES, Journal, Outcome
from fairfill.model.specs import TaskSpec
from fairfill.runtime.engine import Engine

# A Job waits this long before its first retry, and twice as long before each later one.
JOB_FIRST_RETRY = 10 * SECOND
JOB_LONGEST_RETRY = 10 * MINUTE
JOB_RETRY_SLACK = 20 * SECOND


class Entry(Struct, gc=False):
    """What the core has been told of one of our pods."""

    app: Application
    task: TaskSpec | None = None
    start: int | None = None
    leads: bool = False
    resting: str = ""  # Why it is not tried for the moment.


class Books:
    def __init__(self, engine: Engine, view: ClusterView, applications: Applications) -> None:
        self.entries: dict[str, Entry] = {}
        self.parked: dict[str, NotYet] = {}  # Pods that the core cannot be told of yet.
        self.withheld: dict[str, str] = {}  # Scheduler names whose pods we leave alone, and why.
        self.refused: set[str] = set()
        self.counts_placeholders = True
        self._engine, self._view, self._applications = engine, view, applications
        self._foreign: dict[str, TaskSpec] = {}
        engine.observers.append(self._forget_finished)

    def update(self, pod: PodFacts) -> None:
        """Telling of the same state twice does no harm."""
        uid = pod.task.id
        self.parked.pop(uid, None)
        if pod.request is None:
            if self.counts_placeholders or pod.role is not Role.PLACEHOLDER:
                self._update_foreign(pod)
        elif pod.ended and not pod.node:
            self.refused.discard(uid)
            self._end(uid, pod.ended, pod.request)
        elif pod.node or not (pod.gated or uid in self.refused):
            self.refused.discard(uid)
            self._update_ours(pod, pod.request)

    def update_all(self, uids: Iterable[str]) -> None:
        for uid in list(uids):
            if (pod := self._view.pods.get(uid)) and not pod.ended:
                self.update(pod)

    def started(self, uid: str, node: str, at: int) -> None:
        if (entry := self.entries.get(uid)) and entry.start is None:
            entry.start = at
            self._engine.send(Started(uid, node, at))

    def start_failed(self, uid: str, cause: str) -> None:
        """The pod waits again, but is not tried until `rested`."""
        if (entry := self.entries.get(uid)) and entry.start is None:
            entry.resting = cause
            self.update_all([uid])
            self._engine.send(StartFailed(uid, cause))

    def rested(self, uid: str) -> None:
        if entry := self.entries.get(uid):
            entry.resting = ""
            self.update_all([uid])

    def refuse(self, uid: str) -> None:
        if entry := self.entries.pop(uid, None):
            self.refused.add(uid)
            # A repeated rejection makes no record, and the next pod may ask for a better queue.
            if self._engine.scheduler.views.app(entry.app.spec.id) is None:
                self._applications.forget(entry.app.spec.id)

    def _update_foreign(self, pod: PodFacts) -> None:
        uid = pod.task.id
        if pod.ended:
            if self._foreign.pop(uid, None):
                self._engine.send(ForeignEnded(uid))
        elif pod.node and self._foreign.get(uid) != pod.task:
            self._foreign[uid] = pod.task
            self._engine.send(ForeignChanged(pod.task, pod.node))

    def _update_ours(self, pod: PodFacts, request: Request) -> None:
        uid = pod.task.id
        entry = self.entries.get(uid)
        if entry is None:
            try:
                app = self._applications.join(pod, request, self._engine.scheduler.views.app_of(uid))
            except NotYet as missing:
                self.parked[uid] = missing
                return
            entry = self.entries[uid] = Entry(app)
            self._note_leader(request.owner_pod, app)
        task = self._task(pod, request, entry)
        # A finished pod's statuses no longer show its size, so what we knew of it stands.
        if entry.task is None or (task != entry.task and not pod.ended):
            self._engine.send(Submitted(entry.app.spec, (task,), already_running=bool(pod.node)))
            entry.task = task
        elif task is pod.task and not pod.ended:
            pod.task = entry.task  # One copy is enough.
        if pod.node:
            # A stamp in whole seconds can seem to come before a submission that we saw happen.
            submitted = entry.app.spec.submitted
            self.started(
                uid, pod.node, submitted if pod.start == submitted - submitted % SECOND else pod.start
            )
        if pod.ended:
            self._end(uid, pod.ended, request)

    def _task(self, pod: PodFacts, request: Request, entry: Entry) -> TaskSpec:
        task = pod.task
        if entry.leads and not task.leads:
            task = replace(task, leads=True)
        if not self._allows_preemption(request):
            task = replace(task, preemptible=False)
        if (
            entry.start is None
            and not pod.node
            and (why := self.withheld.get(pod.scheduler) or entry.resting)
        ):
            task = replace(task, held_back=why)
        return task

    def _allows_preemption(self, request: Request) -> bool:
        answer = request.allow_preemption
        if answer not in ("true", "false") and request.priority_class:
            priority_class = self._view.priority_classes.objects.get(request.priority_class)
            answer = (
                priority_class.metadata.annotations.get(names.ALLOW_PREEMPTION, "") if priority_class else ""
            )
        return answer != "false"

    def _note_leader(self, owner_uid: str, app: Application) -> None:
        if (owner := self.entries.get(owner_uid)) and owner.app is app and not owner.leads:
            owner.leads = True
            self.update_all([owner_uid])

    def _end(self, uid: str, ended: Ended, request: Request) -> None:
        entry = self.entries.pop(uid, None)
        if entry is None:
            return
        app, successor_within = entry.app, 0
        if request.owned_by_job and ended.outcome is Outcome.SUCCEEDED:
            app.failures = 0
        elif request.owned_by_job:
            successor_within = (
                min(JOB_FIRST_RETRY << min(app.failures, 10), JOB_LONGEST_RETRY) + JOB_RETRY_SLACK
            )
            app.failures += ended.outcome is not Outcome.DELETED  # Most deletions are of the whole Job.
        at = max(ended.at, entry.start or app.spec.submitted)
        self._engine.send(replace(ended, at=at, successor_within=successor_within))

    def _forget_finished(self, _: Sequence[Event], __: Sequence[Decision], journal: Journal) -> None:
        for record in journal.apps:
            # The same step may have begun a new run under the id.
            if record.state in FINAL_STATES and self._engine.scheduler.views.app(record.spec.id) is None:
                self._applications.forget(record.spec.id)
