"""Evicts pods through the Eviction API, and leaves the cause where the scheduler and people can read it."""

import logging
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime

from fairfill.colocation.governor import Eviction
from fairfill.kubeclient.api import Api, ApiError
from fairfill.kubeclient.objects import Meta
from fairfill.model.colocation import EVICTED_CONDITION

log = logging.getLogger(__name__)

# With none at all, the pod would leave the API while its processes still held their memory.
URGENT_GRACE_SECONDS = 1


class Evictor:
    def __init__(self, api: Api, node: str) -> None:
        self.counts: Counter[str] = Counter()
        self._api = api
        self._node = node

    async def evict(self, eviction: Eviction) -> None:
        """Raises ApiError if it is refused, as by a disruption budget."""
        namespace, _, name = eviction.workload.name.partition("/")
        pod = Meta(name=name, namespace=namespace, uid=eviction.workload.id)
        cause = f"Evict offline pod due to {eviction.cause}"
        try:
            await self.ask(pod, dry_run=True)
            # The pod may be gone the moment that it is evicted, so the cause goes on first.
            await self._mark(pod, "True", cause)
            try:
                await self.ask(pod, urgent=eviction.urgent)
            except ApiError as error:
                if 400 <= error.status < 500 and not eviction.workload.leaving:
                    await self._mark(pod, "False", f"the eviction was refused: {error.message}")
                raise
        except ApiError as error:
            if error.status in (404, 409):  # It has gone, or a namesake has taken its place.
                return
            raise
        log.info("Evicted %s: %s", pod.key, eviction.cause)
        self.counts[eviction.resource or "none"] += 1
        await self.tell(pod, "Warning", "Evicted", cause)

    async def ask(self, pod: Meta, urgent: bool = False, dry_run: bool = False) -> None:
        options: dict[str, object] = {"preconditions": {"uid": pod.uid}}
        if urgent:
            options["gracePeriodSeconds"] = URGENT_GRACE_SECONDS
        if dry_run:
            options["dryRun"] = ["All"]
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": options,
        }
        await self._api.post(f"{_path(pod)}/eviction", body, tries=1, timeout=10)

    async def tell(self, pod: Meta, kind: str, reason: str, message: str) -> None:
        """An event is a courtesy, so one that cannot be written is dropped."""
        now = datetime.now(UTC).replace(microsecond=0)
        event = {
            "metadata": {"generateName": f"{pod.name[:200]}."},
            "involvedObject": {"kind": "Pod", "name": pod.name, "namespace": pod.namespace, "uid": pod.uid},
            "type": kind,
            "reason": reason,
            "message": message[:1024],
            "source": {"component": "fairfill-agent", "host": self._node},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        with suppress(ApiError):
            await self._api.post(f"/api/v1/namespaces/{pod.namespace}/events", event, tries=1, timeout=10)

    async def _mark(self, pod: Meta, status: str, message: str) -> None:
        condition = {"type": EVICTED_CONDITION, "status": status, "reason": "Evicted", "message": message}
        body = {"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}}
        try:
            await self._api.patch(f"{_path(pod)}/status", body, "strategic", tries=1, timeout=10)
        except ApiError as error:  # The services matter more than the record.
            log.warning("cannot record on %s why it is evicted: %s", pod.key, error)


def _path(pod: Meta) -> str:
    return f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"
