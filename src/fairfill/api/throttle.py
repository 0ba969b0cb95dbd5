"""Keeps readers from taking the time that scheduling needs."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Generic, TypeVar

T = TypeVar("T")

# Work this short is simply done, and longer work pauses this often to let the engine step.
SLICE_SECONDS = 0.01


class Throttled(Generic[T]):
    """A result that is always fresh while it is cheap, and otherwise takes at most `share` of the CPU."""

    def __init__(self, compute: Callable[[], T], share: float) -> None:
        self._compute = compute
        self._share = share
        self._stale_at = self._cost = 0.0

    def get(self) -> T:
        if time.monotonic() >= self._stale_at:
            before = time.thread_time()
            self._value = self._compute()
            earlier_cost, self._cost = self._cost, time.thread_time() - before
            # One slow turn may be only the garbage collector's doing.
            if min(earlier_cost, self._cost) > SLICE_SECONDS:
                self._stale_at = time.monotonic() + self._cost / self._share
        return self._value


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """The engine may step between two items, so each must be looked up in the books afresh."""
    pause_at = time.monotonic() + SLICE_SECONDS
    for item in items:
        yield item
        if time.monotonic() > pause_at:
            await asyncio.sleep(0)
            pause_at = time.monotonic() + SLICE_SECONDS
