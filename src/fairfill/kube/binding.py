"""Carries out placements. Room stays booked for as long as it is unknown whether a binding took effect."""

import asyncio
import logging

from msgspec import Struct

from fairfill.kube import names
from fairfill.kube.books import Books
from fairfill.kube.events import EventWriter
from fairfill.kube.lease import Lease
from fairfill.kube.pods import PodFacts
from fairfill.kube.view import ClusterView
from fairfill.kubeclient.api import Api, ApiError, backoff
from fairfill.kubeclient.express import ExpressLane
from fairfill.kubeclient.objects import Pod
from fairfill.model.decisions import Place
from fairfill.model.specs import TaskSpec
from fairfill.runtime.engine import Engine

log = logging.getLogger(__name__)

WORKERS = 64
TRIES = 5
TIMEOUT_SECONDS = 10
LONGEST_REST_SECONDS = 60
# The watch shows a binding within milliseconds; after this long its connection is taken to be dead.
ECHO_SECONDS = 3
SLOW_VOLUME_SECONDS = 20


class _Job(Struct, gc=False):
    task: TaskSpec
    node: str
    preparing: asyncio.Task[None] | None = None


class Binder:
    def __init__(
        self, api: Api, engine: Engine, view: ClusterView, books: Books, lease: Lease, events: EventWriter
    ) -> None:
        self.failed = 0
        self._events = events
        self._api, self._engine, self._view, self._books, self._lease = api, engine, view, books, lease
        self._jobs: dict[str, _Job] = {}
        self._ready: asyncio.Queue[_Job] = asyncio.Queue()
        self._lanes = [ExpressLane(api, TIMEOUT_SECONDS) for _ in range(WORKERS)]
        self._busy = 0
        self._failures: dict[str, int] = {}
        self._latest: str | None = None  # The uid of a pod that we have bound lately.

    @property
    def backlog(self) -> int:
        return len(self._jobs)

    def is_binding(self, uid: str) -> bool:
        return uid in self._jobs

    def place(self, place: Place) -> None:
        uid = place.task.id
        self.cancel(uid)
        job = self._jobs[uid] = _Job(place.task, place.node)
        if self._view.constraints.must_prepare(place.task):
            job.preparing = asyncio.create_task(self._prepare(job))
        else:
            self._enqueue(job)

    def cancel(self, uid: str) -> None:
        if (job := self._jobs.pop(uid, None)) and job.preparing:
            job.preparing.cancel()

    def settled(self, uid: str) -> None:
        """The watch shows that the pod waits no longer."""
        self.cancel(uid)
        self._failures.pop(uid, None)

    async def run(self) -> None:
        try:
            await asyncio.gather(self._check_echoes(), *(self._work() for _ in range(WORKERS)))
        finally:
            for uid in list(self._jobs):
                self.cancel(uid)
            for lane in self._lanes:
                lane.close()

    def _enqueue(self, job: _Job) -> None:
        self._busy += 1
        self._events.binder_idle.clear()
        self._ready.put_nowait(job)

    async def _prepare(self, job: _Job) -> None:
        telling = asyncio.get_running_loop().call_later(SLOW_VOLUME_SECONDS, self._tell_of_volumes, job)
        try:
            await self._lease.held()
            await self._view.constraints.prepare(job.task, job.node)
        except (ApiError, TimeoutError, ValueError) as error:
            job.preparing = None
            self._give_up(job, "PodVolumesBindFailure", f"its volumes are not ready on {job.node}: {error}")
        else:
            self._enqueue(job)
        finally:
            telling.cancel()

    def _tell_of_volumes(self, job: _Job) -> None:
        if pod := self._view.pods.get(job.task.id):
            message = (
                f"It has the node {job.node}, and waits for its volume claims to be bound; see their events"
            )
            self._events.warn(pod, "WaitingForVolumes", message)

    async def _work(self) -> None:
        while True:
            job = await self._ready.get()
            lane = self._lanes.pop()  # The latest, whose connection is the likeliest to be open.
            try:
                await self._bind(job, lane)
            finally:
                self._lanes.append(lane)
            self._busy -= 1
            if not self._busy:
                self._events.binder_idle.set()

    async def _bind(self, job: _Job, lane: ExpressLane) -> None:
        uid, version, failures = job.task.id, "", 0
        while True:
            await self._lease.held()
            pod = self._view.pods.get(uid)
            if self._jobs.get(uid) is not job or pod is None or not pod.waits:
                return
            if obstacle := self._obstacle(job, pod):
                self._give_up(job, "PodBindFailure", obstacle)
                return
            try:
                await self._post(job, pod, version or pod.version, lane)
                return
            except ApiError as error:
                failures += 1
                if error.status != 409:
                    # Sleeping in the worker slows all binding down, which is what an overloaded server asks.
                    await error.wait(failures)
                if not (version := await self._version_if_unbound(job, pod)):
                    return
                if failures >= TRIES or not (error.transient or error.status == 409):
                    self._give_up(job, "PodBindFailure", f"binding it to {job.node} failed: {error}")
                    return

    def _obstacle(self, job: _Job, pod: PodFacts) -> str:
        """A placement may wait its turn for seconds, in which the world moves on."""
        if why := self._books.withheld.get(pod.scheduler):
            return why
        node, rules = self._view.nodes.specs.get(job.node), job.task.node_filter
        if node is None:
            return f"node {job.node} has gone"
        if rules and rules.rejects(node):
            return f"node {job.node} no longer accepts it"
        return ""

    async def _post(self, job: _Job, pod: PodFacts, version: str, lane: ExpressLane) -> None:
        uid, at = job.task.id, self._engine.now()
        binding = {
            "metadata": {
                "name": pod.name,
                "uid": uid,
                # If this request is held up, it is void as soon as a later leader has touched the pod.
                "resourceVersion": version,
                "annotations": {names.BOUND_BY: self._lease.name, names.BOUND_AT: str(at)},
            },
            "target": {"name": job.node},
        }
        # Strict decoding would only cost the API server time.
        await lane.post(f"{pod.path}/binding?fieldValidation=Ignore", binding)
        self._latest = uid
        self.settled(uid)
        self._books.started(uid, job.node, at)

    async def _version_if_unbound(self, job: _Job, pod: PodFacts) -> str:
        """Find out what became of a binding that failed or got no answer, however long that takes."""
        failures = 0
        while self._jobs.get(job.task.id) is job:
            try:
                found = await self._api.get(pod.path, Pod, tries=1, timeout=TIMEOUT_SECONDS)
            except ApiError as error:
                if error.transient:
                    failures += 1
                    await error.wait(failures, longest=3)
                    continue
                if error.reason != "NotFound":
                    return pod.version
            else:
                meta, over = found.metadata, found.spec.node_name or found.finished
                if meta.uid == job.task.id and not (over or meta.deletion_timestamp):
                    return meta.resource_version
            self._latest = job.task.id  # The watch will tell the books what happened, if it is alive.
            break
        return ""

    def _give_up(self, job: _Job, reason: str, cause: str) -> None:
        uid = job.task.id
        if self._jobs.get(uid) is not job:
            return
        del self._jobs[uid]
        self.failed += 1
        failures = self._failures[uid] = self._failures.get(uid, 0) + 1
        self._books.start_failed(uid, cause)
        rest = backoff(failures + 3, LONGEST_REST_SECONDS)
        asyncio.get_running_loop().call_later(rest, self._books.rested, uid)
        if failures == 1 and (pod := self._view.pods.get(uid)):
            log.warning("%s: %s", job.task.name, cause)
            self._events.warn(pod, reason, cause)

    async def _check_echoes(self) -> None:
        while True:
            uid, self._latest = self._latest, None
            version = self._view.pod_watch.version
            await asyncio.sleep(ECHO_SECONDS)
            pod = self._view.pods.get(uid) if uid else None
            if pod and pod.waits and self._view.pod_watch.version == version:
                self._view.pod_watch.reconnect()
                self._latest = uid
