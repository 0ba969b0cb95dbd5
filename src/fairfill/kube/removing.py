"""Carries out evictions and refusals, and clears away what YuniKorn left."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

from fairfill.kube.events import EventWriter
from fairfill.kube.lease import Lease
from fairfill.kube.names import PREEMPTING
from fairfill.kube.pods import PodFacts
from fairfill.kube.timing import DISRUPTION_TARGET, PREEMPTED
from fairfill.kube.view import ClusterView
from fairfill.kubeclient.api import Api, ApiError
from fairfill.model.decisions import Evict, Refuse
from fairfill.model.events import EvictionFailed
from fairfill.runtime.engine import Engine

log = logging.getLogger(__name__)

AT_ONCE = 16
EVICTION_TRIES = 5


def condition_patch(pod: PodFacts, kind: str, status: str, reason: str, message: str) -> dict[str, Any]:
    """A strategic patch of a pod's status. The uid keeps it off a later pod of the same name."""
    condition = {"type": kind, "status": status, "reason": reason, "message": message}
    if (kind, status) != ("PodScheduled", "False") or not pod.shown[0]:
        condition["lastTransitionTime"] = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {"metadata": {"uid": pod.task.id}, "status": {"conditions": [condition]}}


class Remover:
    def __init__(
        self, api: Api, engine: Engine, view: ClusterView, lease: Lease, events: EventWriter
    ) -> None:
        self._api, self._engine, self._view, self._lease, self._events = api, engine, view, lease, events
        self._work: asyncio.Queue[Callable[[], Awaitable[None]]] = asyncio.Queue()

    def evict(self, eviction: Evict) -> None:
        self._work.put_nowait(partial(self._evict, eviction))

    def refuse(self, refusal: Refuse) -> None:
        self._work.put_nowait(partial(self._refuse, refusal))

    def delete(self, pod: PodFacts) -> None:
        self._work.put_nowait(partial(self._delete, pod))

    async def drained(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._work.join()

    async def run(self) -> None:
        await asyncio.gather(*(self._serve() for _ in range(AT_ONCE)))

    async def _serve(self) -> None:
        while True:
            await (await self._work.get())()
            self._work.task_done()

    async def _evict(self, eviction: Evict) -> None:
        """The Eviction API has the last word on disruption budgets, which may have changed since the plan."""
        uid, failures = eviction.task.id, 0
        # The eviction does not say who asked for it, and a server that comes after us must know.
        await self._mark(uid, PREEMPTING, "True", eviction.cause)
        while (pod := await self._live(uid)) and not pod.terminating:
            body = {
                "apiVersion": "policy/v1",
                "kind": "Eviction",
                "metadata": {"name": pod.name},
                "deleteOptions": {"preconditions": {"uid": uid}},
            }
            try:
                await self._api.post(f"{pod.path}/eviction", body, tries=1)
            except ApiError as error:
                failures += 1
                if error.reason == "NotFound":
                    return
                budget = "disruption budget" in error.message
                if budget or failures >= EVICTION_TRIES or not (error.transient or error.status == 409):
                    log.warning("cannot evict %s: %s", pod.task.name, error)
                    self._engine.send(EvictionFailed(uid, error.message))
                    await self._mark(uid, PREEMPTING, "False", error.message)
                    return
                await error.wait(failures)
                continue
            self._events.warn(pod, "Preempted", eviction.cause)
            # The eviction has set the condition. This gives it the reason that Jobs' failure policies know.
            await self._mark(uid, DISRUPTION_TARGET, "True", eviction.cause)
            return

    async def _mark(self, uid: str, kind: str, status: str, message: str) -> None:
        if pod := await self._live(uid):
            with suppress(ApiError):
                patch = condition_patch(pod, kind, status, PREEMPTED, message)
                await self._api.patch(f"{pod.path}/status", patch, "strategic")

    async def _refuse(self, refusal: Refuse) -> None:
        failures = 0
        while (pod := await self._live(refusal.task.id)) and pod.waits:
            if not failures:
                self._events.warn(pod, refusal.reason, refusal.message)
            patch = condition_patch(pod, "PodScheduled", "False", refusal.reason, refusal.message)
            patch["metadata"]["resourceVersion"] = pod.version
            patch["status"].update(phase="Failed", reason=refusal.reason, message=refusal.message)
            try:
                await self._api.patch(f"{pod.path}/status", patch, "strategic", tries=1)
                return
            except ApiError as error:
                if not (error.transient or error.status == 409):
                    log.warning("cannot mark %s as failed: %s", pod.task.name, error)
                    return
                failures += 1
                await error.wait(failures)

    async def _delete(self, pod: PodFacts) -> None:
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.task.id}}
        failures = 0
        while await self._live(pod.task.id):
            try:
                await self._api.delete(pod.path, options, tries=1)
                return
            except ApiError as error:
                if error.status in (404, 409):
                    return
                if not error.transient:
                    log.warning("cannot delete %s: %s", pod.task.name, error)
                    return
                failures += 1
                await error.wait(failures)

    async def _live(self, uid: str) -> PodFacts | None:
        await self._lease.held()
        pod = self._view.pods.get(uid)
        return None if pod is None or pod.ended else pod
