"""Pending pods for gang members that do not exist yet, so that an autoscaler brings nodes for them too."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from msgspec import Struct

from fairfill.kube import names
from fairfill.kube.applications import Applications
from fairfill.kube.asking import digest
from fairfill.kube.events import EventWriter
from fairfill.kube.lease import Lease
from fairfill.kube.pods import PodFacts
from fairfill.kube.removing import Remover
from fairfill.kube.task_groups import WrittenGroup, written_groups
from fairfill.kube.view import ClusterView
from fairfill.kubeclient.api import Api, ApiError
from fairfill.model.views import Wait

MOST = 5000  # In the whole cluster. Gangs get theirs in scheduling order.
REST_AFTER_REFUSAL_SECONDS = 60
IMAGE = "pause"  # Never pulled, as a stand-in is never bound.


class _Wanted(Struct, gc=False):
    app_id: str
    declarer: PodFacts
    group: WrittenGroup
    message: str


class StandIns:
    def __init__(
        self,
        api: Api,
        view: ClusterView,
        applications: Applications,
        lease: Lease,
        events: EventWriter,
        remover: Remover,
    ) -> None:
        self._api, self._view, self._applications = api, view, applications
        self._lease, self._events, self._remover = lease, events, remover
        self._existing: dict[str, PodFacts] = {}  # By uid.
        self._missing: dict[str, _Wanted] = {}  # By `namespace/name`.
        self._has_missing = asyncio.Event()
        self._refused: dict[str, float] = {}  # When, by application.

    def pod_changed(self, pod: PodFacts) -> None:
        if pod.ended:
            self._existing.pop(pod.task.id, None)
        else:
            self._existing[pod.task.id] = pod

    def plan(self, short_of_nodes: Iterable[Wait]) -> list[tuple[str, str]]:
        """Begin to create and delete. Returns the uid and message of each one that exists and is wanted."""
        long_ago = time.monotonic() - REST_AFTER_REFUSAL_SECONDS
        self._refused = {app_id: at for app_id, at in self._refused.items() if at > long_ago}
        self._missing = dict(islice(self._wanted(short_of_nodes), MOST))
        kept = []
        for uid, pod in list(self._existing.items()):
            if wanted := self._missing.pop(pod.task.name, None):
                kept.append((uid, wanted.message))
            else:
                del self._existing[uid]
                self._remover.delete(pod)
        self._has_missing.set()
        return kept

    async def run(self) -> None:
        while True:
            await self._has_missing.wait()
            await self._lease.held()
            if self._missing:
                await self._create(*self._missing.popitem())
            else:
                self._has_missing.clear()

    def _wanted(self, waits: Iterable[Wait]) -> Iterator[tuple[str, _Wanted]]:
        made: Counter[tuple[str, str]] = Counter()
        for wait in waits:
            app = self._applications.live.get(wait.app_id)
            if not (app and app.spec.gang and app.declarer and app.declarer.request):
                continue
            try:
                groups = {group.name: group for group in written_groups(app.declarer.request.task_groups)}
            except ValueError:
                continue
            for task in wait.tasks:
                if task.placeholder and task.group in groups:
                    key = (wait.app_id, task.group)
                    made[key] += 1
                    wanted = _Wanted(wait.app_id, app.declarer, groups[task.group], wait.message)
                    yield f"{app.spec.namespace}/{names.STAND_IN_PREFIX}{digest(key, 12)}-{made[key]}", wanted

    async def _create(self, key: str, wanted: _Wanted) -> None:
        if wanted.app_id in self._refused:
            return
        namespace, _, name = key.partition("/")
        try:
            await self._api.post(
                f"/api/v1/namespaces/{namespace}/pods", self._manifest(name, wanted), tries=1
            )
        except ApiError as error:
            if error.transient:
                await error.wait(3)
            elif error.status != 409:
                self._refused[wanted.app_id] = time.monotonic()
                message = f"No nodes are requested for the gang's missing members: {error.message}"
                self._events.warn(wanted.declarer, "StandInRefused", message)

    def _manifest(self, name: str, wanted: _Wanted) -> dict[str, Any]:
        declarer, group, request = wanted.declarer, wanted.group, wanted.declarer.request
        assert request is not None
        owner = {"apiVersion": "v1", "kind": "Pod", "name": declarer.name, "uid": declarer.task.id}
        annotations = {
            key: text for key, text in group.annotations.items() if not key.startswith(names.YUNIKORN)
        }
        return {
            "metadata": {
                "name": name,
                "labels": {**group.labels, names.STAND_IN: "true"},
                "annotations": {
                    **annotations,
                    names.APP_ID: wanted.app_id,
                    names.TASK_GROUP_NAME: group.name,
                },
                "ownerReferences": [owner] if declarer.task.id in self._view.pods else [],
            },
            "spec": {
                **group.placement,
                "schedulerName": declarer.scheduler,
                "priorityClassName": request.priority_class,
                "restartPolicy": "Never",
                "terminationGracePeriodSeconds": 0,
                "automountServiceAccountToken": False,
                # What the `restricted` Pod Security level asks for.
                "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
                "containers": [
                    {
                        "name": "pause",
                        "image": IMAGE,
                        "resources": {"requests": group.requests, "limits": group.requests},
                        "securityContext": {
                            "allowPrivilegeEscalation": False,
                            "readOnlyRootFilesystem": True,
                            "capabilities": {"drop": ["ALL"]},
                        },
                    }
                ],
            },
        }
