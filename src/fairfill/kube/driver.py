"""The driver that schedules a cluster: it joins the view of the cluster, the books and the writers."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import assert_never

from fairfill.kube.applications import Applications
from fairfill.kube.binding import Binder
from fairfill.kube.books import Books
from fairfill.kube.conditions import Conditions
from fairfill.kube.events import EventWriter
from fairfill.kube.lease import RENEW_SECONDS, Lease
from fairfill.kube.namespaces import NamespaceTerms
from fairfill.kube.pods import PodFacts, Role
from fairfill.kube.recovery import Billed, recover
from fairfill.kube.removing import Remover
from fairfill.kube.rivals import Rivals
from fairfill.kube.stand_ins import StandIns
from fairfill.kube.view import ClusterView
from fairfill.kubeclient.api import Api
from fairfill.ledger.database import LedgerError
from fairfill.model.decisions import Decision, Evict, Place, Refuse
from fairfill.model.events import Event, NodeChanged, NodeRemoved, SurroundingsChanged
from fairfill.model.records import Journal
from fairfill.model.specs import NodeSpec
from fairfill.runtime.engine import Engine

log = logging.getLogger(__name__)

PLACEHOLDER_WAIT_SECONDS = 30


class Follower:
    """The half of the driver that only reads. It is all that a shadow needs."""

    def __init__(self, api: Api, engine: Engine, view: ClusterView, billed: Billed, unique_ids: bool) -> None:
        self.events = EventWriter(api)
        self.books = Books(engine, view, Applications(view, unique_ids, self.events.warn))
        self._engine, self._view, self._billed = engine, view, billed

    async def rebuild(self) -> None:
        with self._view.holding_back(self):
            await recover(self._engine, self._view, self.books, self._billed)

    def pod_changed(self, pod: PodFacts, before: PodFacts | None) -> None:
        self.books.update(pod)

    def node_changed(self, name: str, spec: NodeSpec | None) -> None:
        self._engine.send(NodeChanged(spec) if spec else NodeRemoved(name))

    def surroundings_changed(self) -> None:
        self._engine.send(SurroundingsChanged())

    def defined(self, key: str) -> None:
        self.books.unpark(key)

    def quota_changed(self, terms: NamespaceTerms) -> None:
        self._engine.send(terms.quota)

    def priority_classes_changed(self) -> None:
        self.books.update_all(self.books.entries)

    def job_stopped(self, uid: str) -> None:
        self.books.job_stopped(uid)


class KubernetesDriver(Follower):
    def __init__(
        self, api: Api, engine: Engine, view: ClusterView, billed: Billed, unique_ids: bool, lease: Lease
    ) -> None:
        super().__init__(api, engine, view, billed, unique_ids)
        books, events = self.books, self.events
        self.binder = Binder(api, engine, view, books, lease, events)
        self._lease = lease
        self._remover = Remover(api, engine, view, lease, events)
        self._rivals = Rivals(books)
        self._stand_ins = StandIns(api, view, books.applications, lease, events, self._remover)
        self._conditions = Conditions(api, engine, view, books, self.binder, lease, events, self._stand_ins)
        engine.observers.append(self._stepped)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._remover.run())
            await self.rebuild()
            await self._clear_leftovers()
            if not self._lease.recorded:  # The very first leader.
                self._lease.recorded = self._view.told_version
                await self._lease.renew_early()
            self._engine.resume()
            log.info("Scheduling %d nodes", len(self._view.nodes.specs))
            for part in (self.binder, self.events, self._conditions, self._stand_ins, self._rivals):
                group.create_task(part.run())
            await self._mark_progress()
            await self._lease.renew_early()  # Or servers that kept dying young would let the mark grow old.
            while True:
                await asyncio.sleep(RENEW_SECONDS)
                await self._mark_progress()

    def act(self, decisions: Sequence[Decision]) -> None:
        for decision in decisions:
            match decision:
                case Place():
                    self.binder.place(decision)
                case Evict():
                    self._remover.evict(decision)
                case Refuse():
                    self.books.refuse(decision.task.id)
                    self.binder.cancel(decision.task.id)
                    self._remover.refuse(decision)
                case _:
                    assert_never(decision)

    def pod_changed(self, pod: PodFacts, before: PodFacts | None) -> None:
        if pod.role is Role.STAND_IN:
            self._stand_ins.pod_changed(pod)
        if pod.waits:
            self._conditions.stale.set()
        elif before is not None and before.waits:
            self.binder.settled(pod.task.id)
            if pod.node and pod.bound_by == self._lease.name:
                self.events.scheduled(pod)
            elif pod.node:
                self._rivals.bound_by_another(pod)
        self.books.update(pod)

    async def _mark_progress(self) -> None:
        """The next leader replays the pods' history from the version in the lease."""
        if version := self._view.told_version:
            with suppress(LedgerError):
                await self._engine.flush()
                self._lease.recorded = version

    async def _clear_leftovers(self) -> None:
        """Gangs' room is held in our books, so YuniKorn's placeholders must go before anyone is given it."""
        placeholders = set()
        for uid, pod in self._view.pods.items():
            if pod.role is Role.STAND_IN:
                self._stand_ins.pod_changed(pod)
            elif pod.role is Role.PLACEHOLDER and not pod.ended:
                placeholders.add(uid)
                self._remover.delete(pod)
        if placeholders:
            log.info("Deleting %d placeholder pods that YuniKorn left", len(placeholders))
            await self._remover.drained(PLACEHOLDER_WAIT_SECONDS)
            await self._view.pod_watch.catch_up()

    def _stepped(self, events: Sequence[Event], decisions: Sequence[Decision], journal: Journal) -> None:
        if events or decisions or journal.apps or journal.intervals:
            self._conditions.stale.set()
