"""Writes the engine's journals to the ledger from a thread, so that scheduling never waits for a disk."""

import asyncio
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Self

from fairfill.ledger.database import LedgerError
from fairfill.ledger.store import PRUNED_AT_ONCE, FencedError, Ledger
from fairfill.ledger.writing import Batch
from fairfill.model.durations import SECOND
from fairfill.model.records import Journal, Measurement

log = logging.getLogger(__name__)

# In seconds. Whatever changes several times within one pause is written once.
_PAUSE = 0.2
_RETRY_PAUSE = 1.0
_PATIENCE = 20.0
_UPKEEP_EVERY = 60.0
# Until changes are rolled up, every report reads them one by one.
_ROLL_UP_AFTER = 5000


class LedgerRecorder:
    """The thread runs inside a `with` block. What it cannot write it keeps, and tries again."""

    def __init__(self, ledger: Ledger, retention: int | None = None) -> None:
        self.fenced = False
        self._ledger = ledger
        self._retention = retention
        self._queue: deque[Journal | list[Measurement] | Future[None]] = deque()
        self._batch = Batch()
        self._seen_at = self._stored_at = 0
        # How many changes have come this far. Each count is written by one thread only.
        self._recorded = self._batched = self._stored = self._rolled = 0
        self._upkeep_due = time.monotonic() + _UPKEEP_EVERY
        self._retry_at = 0.0
        self._busy_since: float | None = None
        self._write_error: str | None = None
        self._upkeep_error: str | None = None
        self._stopping = False
        self._hurry = threading.Event()
        self._thread = threading.Thread(target=self._run, name="ledger", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping = True
        self._hurry.set()
        self._thread.join(_PATIENCE)
        if self.backlog:
            log.error("%d changes were not written: %s", self.backlog, self.error)

    @property
    def error(self) -> str | None:
        if (since := self._busy_since) is not None and time.monotonic() - since >= _PATIENCE:
            return self._silence
        return self._write_error or self._upkeep_error or self._ledger.database.damage

    @property
    def backlog(self) -> int:
        return self._recorded - self._stored

    def record(self, journal: Journal) -> None:
        if journal.apps or journal.intervals:
            self._recorded += len(journal.apps) + len(journal.intervals)
            self._queue.append(journal)
        self._seen_at = journal.at

    def measure(self, measurements: Iterable[Measurement]) -> None:
        if reports := list(measurements):
            self._recorded += len(reports)
            self._queue.append(reports)

    async def flush(self) -> None:
        """Raises `LedgerError` if the write fails. What was recorded is still written later."""
        if not self.backlog:
            return
        done: Future[None] = Future()
        self._queue.append(done)
        self._hurry.set()
        try:
            await asyncio.wait_for(asyncio.wrap_future(done), _PATIENCE)
        except TimeoutError:
            raise LedgerError(self._silence) from None

    @property
    def _silence(self) -> str:
        return f"the ledger at {self._ledger.database.name} has not answered for {_PATIENCE:g} s"

    def _run(self) -> None:
        stopping = False
        while not stopping:
            self._hurry.wait(_RETRY_PAUSE if self._write_error else _PAUSE)
            self._hurry.clear()
            # Read before the queue is, so that the ledger never claims to have seen more than it holds.
            stopping, self._batch.at = self._stopping, self._seen_at
            waiters = self._drain_queue()
            has_news = self._batch or self._batch.at > self._stored_at + (0 if stopping else SECOND)
            if has_news and (stopping or time.monotonic() >= self._retry_at):
                before = time.thread_time()
                self._write_error = self._attempt(self._store, self._write_error)
                # A full disk refuses a backlog only once it is encoded, which takes the scheduler's CPU.
                if self._write_error and (spent := time.thread_time() - before) > _PAUSE:
                    self._retry_at = time.monotonic() + 10 * spent
            for waiter in waiters:
                if self._write_error:
                    waiter.set_exception(LedgerError(self._write_error))
                else:
                    waiter.set_result(None)
            due = time.monotonic() >= self._upkeep_due or self._stored - self._rolled >= _ROLL_UP_AFTER
            if due and not self._write_error and not stopping:
                self._upkeep_error = self._attempt(self._keep_up, self._upkeep_error)

    def _drain_queue(self) -> list[Future[None]]:
        waiters = []
        for _ in range(len(self._queue)):
            match self._queue.popleft():
                case Journal() as journal:
                    self._batch.add(journal)
                    self._batched += len(journal.apps) + len(journal.intervals)
                case list() as reports:
                    self._batch.measure(reports)
                    self._batched += len(reports)
                case waiter if waiter.set_running_or_notify_cancel():
                    waiters.append(waiter)
        return waiters

    def _attempt(self, step: Callable[[], None], earlier_error: str | None) -> str | None:
        self._busy_since = time.monotonic()
        try:
            step()
        except Exception as error:  # The thread must outlive anything, or the queue would be lost in silence.
            self.fenced |= isinstance(error, FencedError)
            expected = isinstance(error, LedgerError)
            message = str(error) if expected else f"the ledger could not be written: {error!r}"
            if message != earlier_error:
                log.error("%s", message, exc_info=not expected)
            return message
        finally:
            self._busy_since = None
        if earlier_error:
            log.warning("the ledger at %s is working again", self._ledger.database.name)
        return None

    def _store(self) -> None:
        self._ledger.store(self._batch)
        self._stored, self._stored_at, self._batch = self._batched, self._batch.at, Batch()

    def _keep_up(self) -> None:
        self._rolled, self._upkeep_due = self._stored, time.monotonic() + _UPKEEP_EVERY
        self._ledger.roll_up()
        if (
            self._retention is not None
            and self._ledger.prune(self._stored_at - self._retention) == PRUNED_AT_ONCE
        ):
            self._upkeep_due = time.monotonic() + _RETRY_PAUSE  # There may be more.
