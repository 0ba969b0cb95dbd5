"""Finished applications: in the ledger, or on their way there."""

import asyncio
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from fairfill.ledger.database import LedgerError
from fairfill.ledger.store import Ledger
from fairfill.model.records import AppRecord, AppState
from fairfill.runtime.recorder import LedgerRecorder

PATIENCE_SECONDS = 5.0
PATIENCE_WHILE_FAILING_SECONDS = 0.5


class Archive:
    """At every moment each run is in the core, in `unsaved` or in the ledger, and it only moves that way.

    A reader that looks in that order, with no pause between the first two, misses none.
    """

    def __init__(self, ledger: Ledger, recorder: LedgerRecorder) -> None:
        self.unsaved: dict[int, AppRecord] = {}
        self._ledger = ledger
        self._recorder = recorder
        # Its own threads, so that a database that hangs cannot use up those that the drivers need.
        self._threads = ThreadPoolExecutor(4, "api")
        self._finished_here: Counter[AppState] = Counter()
        self._finished_before: Counter[AppState] = Counter()
        self._counted = False

    def add(self, record: AppRecord) -> None:
        self.unsaved[record.run] = record
        self._finished_here[record.state] += 1

    async def ask[T](self, query: Callable[[Ledger], T]) -> T:
        try:
            async with asyncio.timeout(self._patience()):
                return await asyncio.get_running_loop().run_in_executor(self._threads, query, self._ledger)
        except TimeoutError:
            raise LedgerError("the ledger did not answer in time") from None

    async def save(self) -> None:
        """Return once the ledger holds everything so far, or raise `LedgerError`."""
        runs = list(self.unsaved)
        try:
            async with asyncio.timeout(self._patience()):
                await self._recorder.flush()
        except TimeoutError:
            raise LedgerError("the ledger is behind with its writing") from None
        for run in runs:
            self.unsaved.pop(run, None)

    async def counts(self) -> Counter[AppState]:
        """The ledger is asked only until one answer is known to count nothing twice."""
        if not self._counted:
            with suppress(LedgerError):
                so_far = self._finished_here.copy()
                await self.save()
                self._finished_before = Counter(await self.ask(Ledger.counts)) - so_far
                self._counted = so_far == self._finished_here
        return self._finished_before + self._finished_here

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _patience(self) -> float:
        return PATIENCE_WHILE_FAILING_SECONDS if self._recorder.error else PATIENCE_SECONDS
