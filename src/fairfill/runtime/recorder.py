"""Writes the engine's journals to the ledger from a thread, so that scheduling does not wait for a disk."""

import asyncio
import logging
import threading
import time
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
# Records, of which each takes a kilobyte or two.
LARGEST_BACKLOG = 300_000


class LedgerRecorder:
    """The thread runs inside a `with` block. What it cannot write it keeps, and tries again."""

    def __init__(self, ledger: Ledger, retention: int | None = None, must_write: bool = False) -> None:
        """With `must_write`, the driver can start nothing while writes fail."""
        self._must_write = must_write
        self.fenced = False
        self._ledger = ledger
        self._retention = retention
        self._lock = threading.Lock()
        self._gathered = Batch()  # Newer versions replace older ones here, however long the thread is stuck.
        self._taken = Batch()  # By the thread, which keeps it until it is stored.
        self._waiters: list[Future[None]] = []
        self._stored_at = self._unrolled = 0
        self._upkeep_due = self._retry_at = 0.0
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
        cause = self._outage
        if self.full:
            return f"{cause or 'the ledger is too slow'}; no task is placed until it catches up"
        return cause or self._upkeep_error or self._ledger.database.damage

    @property
    def backlog(self) -> int:
        with self._lock:
            return len(self._taken) + len(self._gathered)

    @property
    def full(self) -> bool:
        """Nothing more should be started: it could not be, or memory would run out and lose the backlog."""
        return self.backlog >= LARGEST_BACKLOG or (self._must_write and self._outage is not None)

    @property
    def _outage(self) -> str | None:
        stuck = (since := self._busy_since) is not None and time.monotonic() - since >= _PATIENCE
        return self._silence if stuck else self._write_error

    def record(self, journal: Journal) -> None:
        with self._lock:
            self._gathered.add(journal)

    def measure(self, measurements: Iterable[Measurement]) -> None:
        with self._lock:
            self._gathered.measure(measurements)

    async def flush(self) -> None:
        """Raises `LedgerError` if the write fails. What was recorded is still written later."""
        if not self.backlog:
            return
        done: Future[None] = Future()
        with self._lock:
            self._waiters = [*(waiter for waiter in self._waiters if not waiter.cancelled()), done]
        self._hurry.set()
        try:
            async with asyncio.timeout(_PATIENCE):
                await asyncio.wrap_future(done)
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
            with self._lock:
                stopping, waiters, self._waiters = self._stopping, self._waiters, []
            seen_at = max(self._taken.at, self._gathered.at)
            has_news = self.backlog or seen_at > self._stored_at + (0 if stopping else SECOND)
            if has_news and (stopping or time.monotonic() >= self._retry_at):
                before = time.thread_time()
                self._write_error = self._attempt(self._store, self._write_error)
                # A full disk refuses a backlog only once it is encoded, which takes the scheduler's CPU.
                if self._write_error and (spent := time.thread_time() - before) > _PAUSE:
                    self._retry_at = time.monotonic() + 10 * spent
            for waiter in filter(Future.set_running_or_notify_cancel, waiters):
                if self._write_error:
                    waiter.set_exception(LedgerError(self._write_error))
                else:
                    waiter.set_result(None)
            due = time.monotonic() >= self._upkeep_due or self._unrolled >= _ROLL_UP_AFTER
            # A standby has stored nothing, and must leave the leader's ledger alone.
            if due and self._stored_at and not self._write_error and not stopping:
                before = time.thread_time()
                self._upkeep_error = self._attempt(self._keep_up, self._upkeep_error)
                if self._upkeep_error:  # The health check fails until it has worked again.
                    self._upkeep_due = time.monotonic() + max(
                        _RETRY_PAUSE, 10 * (time.thread_time() - before)
                    )

    def _attempt(self, step: Callable[[], None], earlier_error: str | None) -> str | None:
        self._busy_since = time.monotonic()
        try:
            step()
        except (
            Exception
        ) as error:  # The thread must outlive anything, or the backlog would be lost in silence.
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
        if self._taken:  # It was refused before.
            self._store_taken()
        with self._lock:
            self._taken, self._gathered = self._gathered, Batch()
        self._store_taken()

    def _store_taken(self) -> None:
        self._ledger.store(self._taken)
        self._unrolled += len(self._taken)
        self._stored_at, self._taken = max(self._stored_at, self._taken.at), Batch()

    def _keep_up(self) -> None:
        self._unrolled, self._upkeep_due = 0, time.monotonic() + _UPKEEP_EVERY
        more = self._ledger.roll_up()
        if self._retention is not None and not more:
            more = self._ledger.prune(self._stored_at - self._retention) == PRUNED_AT_ONCE
        if more:
            self._upkeep_due = time.monotonic() + _PAUSE
