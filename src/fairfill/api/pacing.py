"""Keeps readers from taking the time that scheduling needs, since both run on one event loop."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from functools import lru_cache

from litestar.exceptions import HTTPException

from fairfill.model.access import Caller

SLICE_SECONDS = 0.005
# A result that takes no more CPU than this is worked out afresh for every reader.
CHEAP_SECONDS = 0.01
MAX_REQUESTS_OF_A_CALLER = 256
ANSWERED_AT_ONCE = 16


@lru_cache(maxsize=4)
def _turnstile(loop: asyncio.AbstractEventLoop) -> asyncio.Lock:
    return asyncio.Lock()


async def give_way() -> None:
    """Readers go on one at a time, so the engine steps after each slice, however many of them there are."""
    async with _turnstile(asyncio.get_running_loop()):
        await asyncio.sleep(0)


class Pace:
    def __init__(self) -> None:
        self._pause_at = time.monotonic() + SLICE_SECONDS

    def is_due(self) -> bool:
        return time.monotonic() > self._pause_at

    async def pause(self) -> None:
        await give_way()
        self._pause_at = time.monotonic() + SLICE_SECONDS


async def paced[T](items: Iterable[T]) -> AsyncIterator[T]:
    """The engine may step between two items, so `items` must not be one of its own collections."""
    pace = Pace()
    for item in items:
        yield item
        if pace.is_due():
            await pace.pause()


class InProgress:
    """A request holds memory until its answer is read, so a caller's are answered only a few at a time."""

    def __init__(self) -> None:
        self._counts: Counter[Caller] = Counter()
        self._places: dict[Caller, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(ANSWERED_AT_ONCE)
        )

    async def enter(self, caller: Caller, in_turn: bool) -> None:
        """The request counts until its task ends."""
        if self._counts[caller] >= MAX_REQUESTS_OF_A_CALLER:
            message = f"You have {MAX_REQUESTS_OF_A_CALLER} requests in progress; wait for their answers"
            raise HTTPException(message, status_code=429, headers={"Retry-After": "1"})
        task, places = asyncio.current_task(), self._places[caller]
        assert task is not None
        self._counts[caller] += 1
        task.add_done_callback(lambda _: self._leave(caller))
        if in_turn:
            await places.acquire()
            task.add_done_callback(lambda _: places.release())

    def _leave(self, caller: Caller) -> None:
        self._counts[caller] -= 1
        if not self._counts[caller]:
            del self._counts[caller], self._places[caller]


class Throttled[T]:
    """A result that is always fresh while it is cheap, and otherwise takes at most `share` of the CPU."""

    def __init__(self, compute: Callable[[], Awaitable[T]], share: float) -> None:
        self._compute = compute
        self._share = share
        self._stale_at = self._cost = 0.0
        self._computing = asyncio.Lock()

    async def get(self) -> T:
        async with self._computing:
            if time.monotonic() >= self._stale_at:
                before = time.thread_time()
                self._value = await self._compute()
                earlier_cost, self._cost = self._cost, time.thread_time() - before
                # One slow turn may be only the garbage collector's doing.
                if (cost := min(earlier_cost, self._cost)) > CHEAP_SECONDS:
                    self._stale_at = time.monotonic() + cost / self._share
            return self._value
