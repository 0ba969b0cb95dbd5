"""Rebuilds the books from the cluster and the ledger, for a server that has just come to lead."""

import asyncio
from collections.abc import Awaitable, Callable, Collection

from msgspec.structs import replace

from fairfill.kube.applications import Applications
from fairfill.kube.books import Books
from fairfill.kube.pods import PodFacts, Role
from fairfill.kube.view import ClusterView
from fairfill.model.durations import HOUR
from fairfill.model.events import Ended, NodeChanged
from fairfill.model.records import Outcome
from fairfill.runtime.engine import Engine

Billed = Callable[[Collection[str]], Awaitable[Collection[str]]]

PODS_PER_STEP = 2000
# A pod that ended earlier than this before the last record was recorded then, and may have been pruned since.
LOOK_BACK = HOUR


async def recover(
    engine: Engine, view: ClusterView, applications: Applications, books: Books, billed: Billed
) -> None:
    """The caller holds back the changes that come meanwhile, and passes them on afterwards."""
    views, last_seen = engine.scheduler.views, engine.last_seen
    for app in views.apps():
        applications.restore(app.record.spec, app.record.failed_tasks)
    engine.apply(*map(NodeChanged, view.nodes.specs.values()))

    pods = [*view.deleted.values(), *view.pods.values()]
    view.deleted.clear()
    restored = set(views.task_ids())
    ours = [pod for pod in pods if pod.role is Role.OURS]
    unknown = {pod.task.id for pod in ours if pod.task.id not in restored and _ran_lately(pod, last_seen)}
    closed = await billed(unknown) if unknown else ()
    owed = restored | unknown.difference(closed)
    ours = [pod for pod in ours if not pod.ended or pod.task.id in owed]
    # Oldest first, because the first pod of an application speaks for it. Versions order those of one second.
    ours.sort(key=lambda pod: (pod.task.created, _is_owned(pod), len(pod.version), pod.version))

    for pod in ours:
        if pod.ended and pod.ended.estimated and pod.task.id in restored:
            pod.ended = replace(pod.ended, at=max(pod.ended.at, last_seen))
        elif pod.task.id in closed:  # Its scheduler name was not ours for a while.
            pod.start = last_seen
    await _tell(engine, books, ours)
    gone = restored.difference(pod.task.id for pod in ours)
    engine.apply(*(Ended(uid, last_seen, Outcome.DELETED, estimated=True) for uid in gone))
    await _tell(engine, books, [pod for pod in pods if pod.role is not Role.OURS])


def _is_owned(pod: PodFacts) -> bool:
    return bool(pod.request and pod.request.owner_pod)


def _ran_lately(pod: PodFacts, last_seen: int) -> bool:
    """A new ledger starts with the present: what ended before its first record is not its business."""
    return bool(last_seen and pod.node and (not pod.ended or pod.ended.at > last_seen - LOOK_BACK))


async def _tell(engine: Engine, books: Books, pods: list[PodFacts]) -> None:
    for first in range(0, len(pods), PODS_PER_STEP):
        for pod in pods[first : first + PODS_PER_STEP]:
            books.update(pod)
        engine.apply()
        await asyncio.sleep(0.001)  # The lease must be renewed meanwhile.
