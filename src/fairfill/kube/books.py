"""Keeps the core's books in step with the cluster, by telling the engine of each difference."""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from fairfill.kube.applications import Application, Applications, NotYet, gangs_of
from fairfill.kube.asking import Request
from fairfill.kube.jobs import LONGEST_RETRY
from fairfill.kube.pods import PodFacts, Role
from fairfill.kube.view import ClusterView
from fairfill.model.decisions import Decision
from fairfill.model.durations import SECOND
from fairfill.model.events import (
    Closed,
    Ended,
    Event,
    ForeignChanged,
    ForeignEnded,
    KeptOpen,
    Started,
    StartFailed,
    Submitted,
)
from fairfill.model.records import FINAL_STATES, Journal, Outcome
from fairfill.model.specs import TaskSpec
from fairfill.runtime.engine import Engine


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
        self.applications = applications
        self._engine, self._view = engine, view
        self._retried_by: dict[str, set[str]] = {}  # The applications that wait for each Job.
        self._parked_on: dict[str, dict[str, None]] = {}  # By what they wait for, in order of arrival.
        self._foreign: dict[str, TaskSpec] = {}
        engine.observers.append(self._forget_finished)

    def update(self, pod: PodFacts) -> None:
        """Telling of the same state twice does no harm."""
        uid = pod.task.id
        if missing := self.parked.pop(uid, None):
            del (others := self._parked_on[missing.key])[uid]
            if not others:
                del self._parked_on[missing.key]
        if pod.request is None:
            if self.counts_placeholders or pod.role is not Role.PLACEHOLDER:
                self._update_foreign(pod)
        elif pod.ended and not pod.node:
            self.refused.discard(uid)
            self._end(pod, pod.ended)
        elif pod.node or not (pod.gated or uid in self.refused):
            self.refused.discard(uid)
            self._update_ours(pod, pod.request)

    def update_all(self, uids: Iterable[str]) -> None:
        for uid in list(uids):
            if (pod := self._view.pods.get(uid)) and not pod.ended:
                self.update(pod)

    def unpark(self, key: str) -> None:
        self.update_all(self._parked_on.get(key, ()))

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
            entry.app.pods -= 1

    def expect_retry(self, pod: PodFacts, app: Application | None = None) -> None:
        """Keep the application of a pod that has ended open, if its Job may make another in its place."""
        request, ended = pod.request, pod.ended
        if not (request and ended and request.owner_job in self._view.jobs.active):
            return
        app = app or self.applications.live.get(self.applications.id_for(pod, request))
        # An id that was made from the pod's uid will not be the next pod's.
        if app and ended.outcome is not Outcome.SUCCEEDED and not app.spec.id.endswith(pod.task.id):
            app.retries[request.owner_job] = ended.at + LONGEST_RETRY
            self._retried_by.setdefault(request.owner_job, set()).add(app.spec.id)
            self._keep_open(app)

    def job_stopped(self, uid: str) -> None:
        for app_id in self._retried_by.pop(uid, ()):
            if (app := self.applications.live.get(app_id)) and app.retries.pop(uid, None):
                self._keep_open(app)

    def _keep_open(self, app: Application) -> None:
        self._engine.send(KeptOpen(app.spec.id, max(app.retries.values(), default=0)))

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
        try:
            entry = self.entries.get(uid) or self._enter(pod, request)
        except NotYet as missing:
            self.parked[uid] = missing.with_traceback(None)
            self._parked_on.setdefault(missing.key, {})[uid] = None
            return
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
            self._end(pod, pod.ended)

    def _enter(self, pod: PodFacts, request: Request) -> Entry:
        owner = self.entries.get(request.owner_pod)
        restored_id = self._engine.scheduler.views.app_of(pod.task.id)
        app_id = restored_id or self.applications.id_for(pod, request, owner.app if owner else None)
        known = self.applications.live.get(app_id)
        # Until the engine schedules, we may not have met all of an application's pods.
        if known and self._engine.scheduling and self.applications.is_superseded(known, pod, request):
            self.applications.forget(app_id)
            self._engine.send(Closed(app_id))
        is_first = app_id not in self.applications.live
        app = self.applications.join(pod, request, app_id)
        if (
            is_first
            and pod.waits
            and request.queue
            and (why := self._engine.scheduler.route(app.spec).detour)
        ):
            self.applications.warn(pod, "QueueIgnored", f"Application {app_id}: {why}")
        entry = self.entries[pod.task.id] = Entry(app)
        app.pods += 1
        if app.retries.pop(request.owner_job, None):
            self._keep_open(app)
        if owner and owner.app is app and not owner.leads:
            owner.leads = True
            self.update_all([request.owner_pod])
        return entry

    def _task(self, pod: PodFacts, request: Request, entry: Entry) -> TaskSpec:
        task = pod.task
        if entry.leads and not task.leads:
            task = replace(task, leads=True)
        by_class = request.preemptible is None and request.priority_class in self._view.protected_classes
        if by_class or request.preemptible is False:
            task = replace(task, preemptible=False)
        why = self.withheld.get(pod.scheduler) or entry.resting
        if why and entry.start is None and not pod.node:
            task = replace(task, held_back=why)
        return task

    def _end(self, pod: PodFacts, ended: Ended) -> None:
        if entry := self.entries.pop(pod.task.id, None):
            entry.app.pods -= 1
            self.expect_retry(pod, entry.app)
            self._engine.send(replace(ended, at=max(ended.at, entry.start or entry.app.spec.submitted)))

    def _forget_finished(self, events: Sequence[Event], _: Sequence[Decision], journal: Journal) -> None:
        # A repeated rejection makes no record, and the next pod may ask for a better queue.
        apps = [event.app for event in events if isinstance(event, Submitted)]
        apps += (record.spec for record in journal.apps if record.state in FINAL_STATES)
        for app in apps:
            # The same step may have begun a new run under the id.
            if not self._engine.scheduler.views.has_app(app.id):
                self.applications.forget(app.id)
                if app.gang:
                    self.unpark(gangs_of(app.namespace))
