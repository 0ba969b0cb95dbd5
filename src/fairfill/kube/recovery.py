"""Rebuilds the books from the cluster and the ledger, for a server that has just come to lead."""

import asyncio
from collections.abc import Awaitable, Callable, Collection

from msgspec.structs import replace

from fairfill.kube.books import Books
from fairfill.kube.pods import PodFacts, Role
from fairfill.kube.view import ClusterView
from fairfill.kubeclient.watch import version_order
from fairfill.model.durations import HOUR
from fairfill.model.events import Ended, NodeChanged
from fairfill.model.records import Outcome
from fairfill.runtime.engine import Engine

Billed = Callable[[Collection[str]], Awaitable[Collection[str]]]

PODS_PER_STEP = 2000
# A pod that ended earlier than this before the last record was recorded then, or is older than the ledger.
LOOK_BACK = HOUR


async def recover(engine: Engine, view: ClusterView, books: Books, billed: Billed) -> None:
    """The caller holds back the changes that come meanwhile, and passes them on afterwards."""
    views, last_seen = engine.scheduler.views, engine.last_seen
    changed = {}  # The quotas that were edited while no server ran.
    for app in views.apps():
        books.applications.restore(spec := app.record.spec)
        if (terms := view.namespaces.get(spec.namespace)) and terms.quota.applied_to(spec) != spec:
            changed[spec.namespace] = terms.quota
    engine.apply(*changed.values(), *map(NodeChanged, view.nodes.specs.values()))

    pods = list((view.pods | view.ended_unheard).values())
    view.ended_unheard.clear()
    restored, since = set(views.task_ids()), (last_seen or engine.now()) - LOOK_BACK
    ours = [pod for pod in pods if pod.role is Role.OURS]
    ran = (pod.task.id for pod in ours if pod.node and (not pod.ended or pod.ended.at > since))
    unknown = set(ran) - restored
    closed = await billed(unknown) if last_seen and unknown else ()
    owed = restored | unknown.difference(closed)
    # Oldest first, because the first pod of an application speaks for it. Versions order those of one second.
    ours.sort(key=lambda pod: (pod.task.created, _is_owned(pod), *version_order(pod.version)))

    for pod in ours:
        if pod.ended and pod.ended.estimated and pod.task.id in restored:
            pod.ended = replace(pod.ended, at=max(pod.ended.at, last_seen))
        elif pod.ended and pod.task.id in closed:
            books.expect_retry(pod)  # Its successor withdraws this, if it has come.
        elif pod.task.id in closed:  # Its scheduler name was not ours for a while.
            pod.start = last_seen
    await _tell(engine, books, [pod for pod in ours if not pod.ended or pod.task.id in owed])
    gone = restored.difference(pod.task.id for pod in ours)
    engine.apply(*(Ended(uid, last_seen, Outcome.DELETED, estimated=True) for uid in gone))
    await _tell(engine, books, [pod for pod in pods if pod.role is not Role.OURS])


def _is_owned(pod: PodFacts) -> bool:
    return bool(pod.request and pod.request.owner_pod)


async def _tell(engine: Engine, books: Books, pods: list[PodFacts]) -> None:
    for first in range(0, len(pods), PODS_PER_STEP):
        for pod in pods[first : first + PODS_PER_STEP]:
            books.update(pod)
        engine.apply()
        await asyncio.sleep(0.001)  # The lease must be renewed meanwhile.
