"""The one writer of the core: events in, decisions to the driver, journals to the ledger."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Protocol

from msgspec.structs import replace

from fairfill.core.scheduler import Scheduler
from fairfill.model.decisions import Decision
from fairfill.model.durations import SECOND
from fairfill.model.events import Event
from fairfill.model.records import Journal

# A step of this many decisions takes about 10 ms, so the API and the lease stay alive between steps.
DECISIONS_PER_STEP = 1000
# An idle engine still writes a journal this often, which bounds the error of an estimated end.
HEARTBEAT = 5 * SECOND

Observer = Callable[[Sequence[Event], Sequence[Decision], Journal], None]


class Driver(Protocol):
    """Kubernetes or this machine: turns what happens into events, and decisions into actions."""

    async def run(self) -> None:
        """Report the present state, call `Engine.resume`, then follow changes until cancelled."""

    def act(self, decisions: Sequence[Decision]) -> None:
        """Begin to carry these out, without blocking."""


class Recorder(Protocol):
    @property
    def full(self) -> bool:
        """Whether so much is unwritten that no more should be started."""

    def record(self, journal: Journal) -> None:
        """Queue the journal for writing, without blocking."""

    async def flush(self) -> None:
        """Return once everything recorded so far is durable."""


class Engine:
    def __init__(self, scheduler: Scheduler, recorder: Recorder, last_seen: int = 0) -> None:
        self.scheduler = scheduler
        self.recorder = recorder
        self.last_seen = last_seen  # The last moment that the previous server recorded.
        self.observers: list[Observer] = []
        self.scheduling = False
        self._now = last_seen
        self._inbox: list[Event] = []
        self._wake = asyncio.Event()

    def now(self) -> int:
        """The wall clock, except that it never steps back."""
        self._now = max(self._now, time.time_ns())
        return self._now

    def continue_from(self, last_seen: int) -> None:
        self.last_seen = last_seen
        self._now = max(self._now, last_seen)

    def send(self, *events: Event) -> None:
        self._inbox += events
        self._wake.set()

    def resume(self) -> None:
        """Start to schedule. Until then events only fill the books, which may be incomplete."""
        self.scheduling = True
        self._wake.set()

    def apply(self, *events: Event) -> None:
        """Like `send`, but the books show the events on return."""
        self.send(*events)
        self._step(schedule=False)

    async def flush(self) -> None:
        """Return once the effect of every event sent so far is durable."""
        if self._inbox:
            self.apply()
        await self.recorder.flush()

    async def run(self, driver: Driver) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(driver.run())
                while True:
                    self._wake.clear()
                    if decisions := self._step(self._may_place()):
                        driver.act(decisions)
                    await self._rest()
        finally:
            self.apply()

    def _may_place(self) -> bool:
        return self.scheduling and not self.recorder.full

    def _step(self, schedule: bool) -> list[Decision]:
        now = self.now()
        events, self._inbox = self._inbox, []
        self.scheduler.apply(events, now)
        decisions = self.scheduler.schedule(now, DECISIONS_PER_STEP) if schedule else []
        journal = self.scheduler.take_journal(now)
        # Until the driver has caught up, the books are only known to be true as of the last server.
        self.recorder.record(journal if self.scheduling else replace(journal, at=self.last_seen))
        for observer in self.observers:
            observer(events, decisions, journal)
        return decisions

    async def _rest(self) -> None:
        await asyncio.sleep(0)
        pause = min(HEARTBEAT, self.scheduler.wake_at - self.now()) if self._may_place() else HEARTBEAT
        if pause > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(pause / SECOND):
                    await self._wake.wait()
