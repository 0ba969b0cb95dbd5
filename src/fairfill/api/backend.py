"""Everything that the routes answer from."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from operator import methodcaller

from litestar.exceptions import HTTPException
from msgspec.structs import replace
from prometheus_client import CollectorRegistry, ProcessCollector

from fairfill.api import health, history
from fairfill.api.agents import Agents
from fairfill.api.archive import Archive
from fairfill.api.events import EventLog
from fairfill.api.follower import Follower
from fairfill.api.nodes import each_node
from fairfill.api.pacing import Throttled, paced
from fairfill.api.queues import root_queue
from fairfill.api.responses import encode
from fairfill.api.surveyor import Surveyor
from fairfill.api.tally import Tally
from fairfill.api.waits import Waits
from fairfill.client.wire.monitoring import QUEUE_FILE_CHECK, CapacitySample, HealthCheck
from fairfill.config.live import LiveConfig
from fairfill.ledger.database import LedgerError
from fairfill.ledger.store import Ledger
from fairfill.model.access import Caller
from fairfill.model.decisions import Decision
from fairfill.model.durations import DAY, MILLISECOND
from fairfill.model.events import Event
from fairfill.model.prices import Prices
from fairfill.model.records import FINAL_STATES, Journal
from fairfill.model.views import QueueView
from fairfill.runtime.engine import Engine
from fairfill.runtime.recorder import LedgerRecorder

log = logging.getLogger(__name__)

READY_PATIENCE_SECONDS = 10
LARGE_CLUSTER = 1000


class Backend:
    """Build it before the engine's first step, because it follows every one."""

    def __init__(
        self,
        engine: Engine,
        ledger: Ledger,
        recorder: LedgerRecorder,
        queue_file: LiveConfig,
        kubernetes: bool = False,
        prices: Prices | None = None,
    ) -> None:
        self.engine, self.ledger, self.recorder = engine, ledger, recorder
        self.queue_file, self.kubernetes, self.prices = queue_file, kubernetes, prices
        self.started = engine.now()
        self.ready: Callable[[], bool] = lambda: engine.scheduling
        self.checks: list[Callable[[], HealthCheck]] = []
        # Work in a thread takes turns with the engine, so there is only one of each kind at a time.
        self.rendering, self.validating = asyncio.Lock(), asyncio.Lock()
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)

        self.archive = Archive(ledger, recorder)
        self.waits = Waits(engine)
        self.agents = Agents(engine, recorder)
        self.events = EventLog()
        self.tally = Tally(self.started)
        self.history = history.History()
        self._surveyor = Surveyor(engine, self.events, self.tally)
        self._follower = Follower(engine, self.events, self.tally)
        self._audit = Throttled(lambda: health.audit(engine), share=0.003)
        self._fault = ""
        engine.observers.append(self._observe)

    async def until_ready(self) -> None:
        """Books that are still being filled, or a standby's empty ones, would give wrong answers."""
        deadline = time.monotonic() + READY_PATIENCE_SECONDS
        while not self.ready():
            if time.monotonic() > deadline or self.events.closed:
                raise HTTPException("This server is starting, or is a standby", status_code=503)
            await asyncio.sleep(0.02)

    async def health(self, caller: Caller) -> list[HealthCheck]:
        checks = [
            *await self._audit.get(),
            health.failed_nodes(list(self.agents.all(self.engine.now()))),
            health.check(QUEUE_FILE_CHECK, "The latest change to it is in force", [self.queue_file.error]),
            health.check("Ledger", "Everything that happens can be stored", [self.recorder.error]),
            health.check("Events and metrics", "They have followed every step", [self._fault]),
            *(check() for check in self.checks),
        ]
        # A diagnosis may name other people's work.
        return checks if caller.sees_all else [replace(check, diagnosis_message="") for check in checks]

    async def survey(self) -> CapacitySample:
        """Look at what the core does not announce, tell of its changes as events, and sum it up."""
        async for view in paced(each_node(self.engine)):
            self._surveyor.survey_node(view, self.engine.now())
        if self.events.streams:
            await self.explain_waits()
        root = await root_queue(self.engine)
        self._surveyor.survey_queues(root, self.engine.now())
        return self.sample(root)

    def sample(self, root: QueueView) -> CapacitySample:
        now = self.engine.now()
        return history.sample(root, self.engine.scheduler.views.occupied(), self.agents.all(now), now)

    async def explain_waits(self) -> None:
        """Tell as events why applications wait. That takes work, so it is done only for a reader."""
        self._follower.explain(await self.waits.by_application(), self.engine.now())

    async def keep_up(self) -> None:
        while not self.ready():
            await asyncio.sleep(0.1)
        for second in count():
            try:
                await self._do_chores(second)
            except Exception:
                log.exception("the API's history and events may have a gap")
            await asyncio.sleep(1)

    def close(self) -> None:
        self.events.close()
        self.archive.close()

    async def _do_chores(self, second: int) -> None:
        # A survey reads every node, so a large cluster gets fewer of them.
        is_large = len(self.engine.scheduler.views.node_specs()) >= LARGE_CLUSTER
        if second % (60 if is_large else history.SAMPLE_SECONDS) == 0:
            latest = await self.survey()
            with suppress(LedgerError):  # The health check tells of the ledger's troubles.
                if self.history.add(latest):
                    await self.archive.ask(methodcaller("keep_sample", latest.timestamp, encode(latest)))
                if not self.history.restored:
                    self.history.restore(await self.archive.ask(methodcaller("samples", self.started - DAY)))
        if second % 60 == 59:
            self._follower.tidy(self.engine.now())
        if self.archive.unsaved:
            with suppress(LedgerError):
                await self.archive.save()

    def _observe(self, events: Sequence[Event], decisions: Sequence[Decision], journal: Journal) -> None:
        spent = (self.engine.now() - journal.at) / MILLISECOND
        self.tally.cycles.observe(spent)
        if decisions:
            self.tally.deciding_cycles.observe(spent)
        for record in journal.apps:
            if record.state in FINAL_STATES:
                self.archive.add(record)
        try:
            self.agents.observe(events, journal.intervals)
            self._surveyor.observe(events, journal)
            self._follower.observe(events, decisions, journal)
        except Exception as error:  # A fault in the telling must not stop the scheduling.
            if not self._fault:
                log.exception("events and metrics may have gaps from here on")
            self._fault = repr(error)
