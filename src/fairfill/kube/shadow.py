"""Runs beside YuniKorn: keeps the ledger, writes nothing, and notes where we would choose another queue."""

import asyncio
import logging
from collections.abc import Collection, Sequence
from urllib.parse import quote

import aiohttp
import msgspec

from fairfill.kube.driver import Follower
from fairfill.kube.recovery import Billed
from fairfill.kube.view import ClusterView
from fairfill.kubeclient.api import Api
from fairfill.model.decisions import Decision, Evict, Refuse
from fairfill.model.events import Event, EvictionFailed
from fairfill.model.queues import ROOT
from fairfill.model.records import FINAL_STATES, Journal
from fairfill.model.specs import AppSpec
from fairfill.runtime.engine import Engine

log = logging.getLogger(__name__)

WHY = "this server is a shadow, and leaves all binding to the other scheduler"
DIFFERENCES_KEPT = 1000
LONGEST_BACKLOG = 1000  # Past this, YuniKorn answers too slowly to be asked about every application.


class Difference(msgspec.Struct, rename="camel"):
    application_id: str
    user: str
    our_queue: str | None  # None when we would reject it.
    their_queue: str  # Empty when it is not known.
    source: str  # Of `their_queue`: "yunikorn", or "pod" for the queue that the pod asked for.
    rules: Sequence[str]


class Comparison(msgspec.Struct, rename="camel"):
    compared: int = 0
    different: int = 0
    differences: list[Difference] = []  # The latest.


class _TheirApplication(msgspec.Struct, rename="camel"):
    queue_name: str


class ShadowDriver(Follower):
    def __init__(
        self,
        api: Api,
        engine: Engine,
        view: ClusterView,
        billed: Billed,
        unique_ids: bool,
        scheduler_names: Collection[str],
        yunikorn_url: str | None,
        comparison: Comparison,
    ) -> None:
        super().__init__(api, engine, view, billed, unique_ids)
        self.books.withheld = dict.fromkeys(scheduler_names, WHY)
        self.books.counts_placeholders = False  # Our books hold a gang's room too, ready for a take-over.
        self._url, self._comparison = yunikorn_url, comparison
        self._compared: set[int] = set()  # The runs of live applications.
        self._due: asyncio.Queue[AppSpec] = asyncio.Queue()
        self._unreachable = False
        engine.observers.append(self._note_starts)

    async def run(self) -> None:
        await self.rebuild()
        self._engine.resume()
        log.info("Shadowing %d nodes; nothing is written to the cluster", len(self._view.nodes.specs))
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=5)) as session:
            while True:
                app = await self._due.get()
                self._compare(app, await self._their_queue(session, app.id))

    def act(self, decisions: Sequence[Decision]) -> None:
        for decision in decisions:
            if isinstance(decision, Refuse):
                self.books.refuse(decision.task.id)
            elif isinstance(decision, Evict):
                self._engine.send(EvictionFailed(decision.task.id, WHY))

    def _note_starts(self, _: Sequence[Event], __: Sequence[Decision], journal: Journal) -> None:
        """Once a pod of it has a node, the other scheduler has surely taken the application."""
        for app in journal.apps:
            if app.first_start is not None and app.run not in self._compared:
                self._compared.add(app.run)
                self._due.put_nowait(app.spec)
            if app.state in FINAL_STATES:
                self._compared.discard(app.run)

    async def _their_queue(self, session: aiohttp.ClientSession, app_id: str) -> str | None:
        if self._url is None or self._due.qsize() > LONGEST_BACKLOG:
            return None
        url = f"{self._url.rstrip('/')}/ws/v1/partition/default/application/{quote(app_id, safe='')}"
        try:
            async with session.get(url, raise_for_status=True, allow_redirects=False) as response:
                return msgspec.json.decode(await response.read(), type=_TheirApplication).queue_name
        except (aiohttp.ClientError, OSError, ValueError, RecursionError) as error:
            if not self._unreachable:
                self._unreachable = True
                log.warning(
                    "cannot ask YuniKorn, so comparing with the queue that the pod asks for: %s", error
                )
            return None

    def _compare(self, app: AppSpec, answer: str | None) -> None:
        routing, theirs = self._engine.scheduler.route(app), (answer or app.queue).lower()
        if theirs and not f"{theirs}.".startswith(f"{ROOT}."):
            theirs = f"{ROOT}.{theirs}"
        self._comparison.compared += 1
        if routing.queue is not None and theirs in ("", routing.queue):
            return
        source = "yunikorn" if answer else "pod"
        self._comparison.different += 1
        self._comparison.differences.append(
            Difference(app.id, app.user, routing.queue, theirs, source, routing.trail)
        )
        del self._comparison.differences[:-DIFFERENCES_KEPT]
        log.warning(
            "Queue choice differs for %r: %s %r; Fairfill would %s",
            app.id,
            "YuniKorn chose" if answer else "it runs, and asked for",
            theirs,
            f"choose {routing.queue}" if routing.queue else "reject it",
        )
