"""Shows why each pod waits, in its PodScheduled condition. Only `Unschedulable` makes autoscalers act."""

import asyncio
import heapq
import logging
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

from fairfill.kube.binding import Binder
from fairfill.kube.books import Books
from fairfill.kube.events import EventWriter
from fairfill.kube.lease import Lease
from fairfill.kube.pods import PodFacts
from fairfill.kube.removing import condition_patch
from fairfill.kube.stand_ins import StandIns
from fairfill.kube.view import ClusterView
from fairfill.kubeclient.api import Api, ApiError
from fairfill.model.views import Cause, Wait
from fairfill.runtime.engine import Engine

log = logging.getLogger(__name__)

UNSCHEDULABLE = "Unschedulable"
REASONS = {
    Cause.NO_NODE: UNSCHEDULABLE,
    Cause.HELD_BACK: "HeldBack",
    Cause.GANG_MEMBERS: "WaitingForGangMembers",
    Cause.MAX_APPS: "ApplicationLimit",
    Cause.USER_LIMIT: "UserLimit",
    Cause.QUEUE_MAX: "QueueMaximum",
    Cause.RESERVED: "RoomReserved",
    Cause.PREEMPTING: "Preempting",
}
SHORTEST_PAUSE_SECONDS = 0.5
LONGEST_YIELD_SECONDS = 10
IDLE_REVIEW_SECONDS = 15  # Some causes change with time alone.
CPU_SHARE = 0.05
PODS_PER_STEP = 1000
WRITERS = 4
WRITES_PER_SECOND = 400
# A message holds numbers that change all the time, so a new one with the same reason is not urgent.
REWORDING_SECONDS = 30
REWORDINGS_PER_SECOND = 10

Shown = tuple[str, str]


class Conditions:
    def __init__(
        self,
        api: Api,
        engine: Engine,
        view: ClusterView,
        books: Books,
        binder: Binder,
        lease: Lease,
        events: EventWriter,
        stand_ins: StandIns,
    ) -> None:
        self.stale = asyncio.Event()
        self._api, self._engine, self._view, self._books = api, engine, view, books
        self._binder, self._lease, self._events, self._stand_ins = binder, lease, events, stand_ins
        self._due: deque[tuple[PodFacts, Shown]] = deque()
        self._has_due = asyncio.Event()
        self._written: dict[str, tuple[str, float]] = {}  # By uid: the version that we patched, and when.
        self._forbidden = False

    async def run(self) -> None:
        await asyncio.gather(self._review_regularly(), *(self._write_due() for _ in range(WRITERS)))

    async def _review_regularly(self) -> None:
        pause = SHORTEST_PAUSE_SECONDS
        while True:
            await asyncio.sleep(pause)
            await _wait(self._events.binder_idle, LONGEST_YIELD_SECONDS)
            self.stale.clear()
            spent, began = 0.0, time.thread_time()
            for _ in self._review(int(pause * REWORDINGS_PER_SECOND)):
                spent += time.thread_time() - began
                await asyncio.sleep(0)
                began = time.thread_time()
            pause = max(SHORTEST_PAUSE_SECONDS, spent / CPU_SHARE)
            await _wait(self.stale, max(IDLE_REVIEW_SECONDS, 5 * pause))

    def _review(self, rewordings: int) -> Iterator[None]:
        """Work out what is due. It yields after each step, so that scheduling goes on meanwhile."""
        for_autoscalers: list[tuple[PodFacts, Shown]] = []
        others: list[tuple[PodFacts, Shown]] = []
        reworded: list[tuple[float, PodFacts, Shown]] = []
        gone, now = set(self._written), time.monotonic()
        for number, (uid, wanted) in enumerate(self._wanted(), 1):
            if not number % PODS_PER_STEP:
                yield
            pod = self._view.pods.get(uid)
            if pod is None or not pod.waits or pod.scheduler in self._books.withheld:
                continue
            gone.discard(uid)
            version, at = self._written.get(uid, ("", -REWORDING_SECONDS))
            if pod.shown == wanted or (version == pod.version and now - at < REWORDING_SECONDS):
                continue
            if pod.shown[0] != wanted[0]:
                is_urgent = UNSCHEDULABLE in (pod.shown[0], wanted[0])
                (for_autoscalers if is_urgent else others).append((pod, wanted))
            elif now - at >= REWORDING_SECONDS:
                reworded.append((at, pod, wanted))
        for uid in gone:
            self._written.pop(uid, None)
        oldest = heapq.nsmallest(rewordings, reworded, key=lambda each: each[0])
        self._due = deque([*for_autoscalers, *others, *(each[1:] for each in oldest)])
        self._has_due.set()
        yield

    def _wanted(self) -> Iterator[tuple[str, Shown]]:
        short_of_nodes: list[Wait] = []
        for wait in self._engine.scheduler.waits(self._engine.now()):
            if wait.cause is Cause.NO_NODE and any(task.placeholder for task in wait.tasks):
                short_of_nodes.append(wait)
            if reason := REASONS.get(wait.cause):
                shown = (reason, wait.message)
                yield from ((task.id, shown) for task in wait.tasks if not task.placeholder)
        for uid, missing in list(self._books.parked.items()):
            yield uid, (missing.reason, missing.message)
        for uid, message in self._stand_ins.plan(short_of_nodes):
            yield uid, (UNSCHEDULABLE, message)

    async def _write_due(self) -> None:
        while True:
            await self._has_due.wait()
            await self._lease.held()
            if not self._due:
                self._has_due.clear()
                continue
            pod, wanted = self._due.popleft()
            if self._view.pods.get(pod.task.id) is pod and not self._binder.is_binding(pod.task.id):
                await asyncio.gather(self._write(pod, *wanted), asyncio.sleep(WRITERS / WRITES_PER_SECOND))
            else:
                self.stale.set()

    async def _write(self, pod: PodFacts, reason: str, message: str) -> None:
        patch = condition_patch(pod, "PodScheduled", "False", reason, message)
        # It must not land on a pod that has just been bound.
        patch["metadata"]["resourceVersion"] = pod.version
        self._written[pod.task.id] = (pod.version, time.monotonic())
        try:
            await self._api.patch(f"{pod.path}/status", patch, "strategic", tries=1)
        except ApiError as error:
            if error.transient or error.status == 409:
                self._written.pop(pod.task.id, None)
                self.stale.set()
                await error.wait(2)
            elif error.status == 403 and not self._forbidden:
                self._forbidden = True
                log.warning("cannot tell pods why they wait: %s", error)
        else:
            # `kubectl describe` shows a condition's message only through events.
            if pod.request and pod.shown[0] != reason:
                self._events.warn(pod, "FailedScheduling", message)


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
