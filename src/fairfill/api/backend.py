"""Everything that the routes answer from."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count

from litestar.exceptions import HTTPException
from msgspec.structs import replace
from prometheus_client import CollectorRegistry, ProcessCollector

from fairfill.api import health, history
from fairfill.api.agents import Agents
from fairfill.api.archive import Archive
from fairfill.api.events import EventLog
from fairfill.api.follower import Follower
from fairfill.api.listing import Listing
from fairfill.api.queues import root_queue
from fairfill.api.surveyor import Surveyor
from fairfill.api.tally import Tally
from fairfill.api.throttle import Throttled, paced
from fairfill.api.waits import Waits
from fairfill.client.wire.monitoring import QUEUE_FILE_CHECK, CapacitySample, HealthCheck
from fairfill.config.live import LiveConfig
from fairfill.ledger.database import LedgerError
from fairfill.ledger.store import Ledger
from fairfill.model.access import Caller
from fairfill.model.decisions import Decision
from fairfill.model.durations import MILLISECOND
from fairfill.model.events import Event
from fairfill.model.prices import Prices
from fairfill.model.records import FINAL_STATES, Journal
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
        self.one_at_a_time = asyncio.Lock()  # For work in a thread, which takes turns with the engine.
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)

        self.archive = Archive(ledger, recorder)
        self.waits = Waits(engine)
        self.listing = Listing(engine, self.archive, self.waits)
        self.agents = Agents(engine, recorder)
        self.events = EventLog()
        self.tally = Tally(self.started)
        self.history = history.History()
        self.surveyor = Surveyor(engine, self.events, self.tally)
        self._follower = Follower(engine, self.events, self.tally)
        self._audit = Throttled(lambda: health.audit(engine), share=0.003)
        self.sample = Throttled(self._sample, share=0.02)
        self._fault = ""
        engine.observers.append(self._observe)

    async def until_ready(self) -> None:
        """Books that are still being filled, or a standby's empty ones, would give wrong answers."""
        deadline = time.monotonic() + READY_PATIENCE_SECONDS
        while not self.ready():
            if time.monotonic() > deadline or self.events.closed:
                raise HTTPException("This server is starting, or is a standby", status_code=503)
            await asyncio.sleep(0.02)

    def health(self, caller: Caller) -> list[HealthCheck]:
        checks = [
            *self._audit.get(),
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
        views, now = self.engine.scheduler.views, self.engine.now()
        nodes = []
        async for name in paced(list(self.surveyor.nodes)):
            if view := views.node(name):
                self.surveyor.survey_node(view, now)
                nodes.append(view)
        now = self.engine.now()
        self.surveyor.survey_queues(now)
        if self.events.streams:
            self.explain_waits()
        return history.sample(root_queue(self.engine), nodes, self.agents.all(now), now)

    def explain_waits(self) -> None:
        """Tell as events why applications wait. That takes work, so it is done only for a reader."""
        self._follower.explain(self.waits.by_application(), self.engine.now())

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

    def _sample(self) -> CapacitySample:
        now, views = self.engine.now(), self.engine.scheduler.views
        return history.sample(root_queue(self.engine), views.nodes(), self.agents.all(now), now)

    async def _do_chores(self, second: int) -> None:
        # A survey reads every node, so a large cluster gets fewer of them.
        if second % (history.SAMPLE_SECONDS if len(self.surveyor.nodes) < LARGE_CLUSTER else 60) == 0:
            self.history.add(await self.survey())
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
                self.listing.forget(record.run)
        try:
            self.agents.observe(events, journal.intervals)
            self.surveyor.observe(events, journal)
            self._follower.observe(events, decisions, journal)
        except Exception as error:  # A fault in the telling must not stop the scheduling.
            if not self._fault:
                log.exception("events and metrics may have gaps from here on")
            self._fault = repr(error)
