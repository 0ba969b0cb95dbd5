"""Things to do later, and a ration for searches that may find nothing. Both run on injected time."""

from collections.abc import Callable
from dataclasses import dataclass
from heapq import heapify, heappop, heappush
from itertools import count

from fairfill.model.durations import NEVER


@dataclass(slots=True)
class Timer:
    action: Callable[[], object] | None


def cancel(timer: Timer | None) -> None:
    if timer is not None:
        timer.action = None


class Timers:
    def __init__(self) -> None:
        self._heap: list[tuple[int, int, Timer]] = []
        self._serials = count()
        self._sweep_at_size = 1024

    def call_at(self, moment: int, action: Callable[[], object]) -> Timer:
        if len(self._heap) > self._sweep_at_size:
            self._heap = [entry for entry in self._heap if entry[2].action is not None]
            heapify(self._heap)
            self._sweep_at_size = 2 * len(self._heap) + 1024
        timer = Timer(action)
        heappush(self._heap, (moment, next(self._serials), timer))
        return timer

    def fire(self, now: int) -> None:
        while self._heap and self._heap[0][0] <= now:
            action = heappop(self._heap)[2].action
            if action is not None:
                action()

    def next_moment(self) -> int:
        heap = self._heap
        while heap and heap[0][2].action is None:
            heappop(heap)
        return heap[0][0] if heap else NEVER


class Ration:
    """Keeps a kind of search to a few percent of a core. A step is one node, task or line looked at."""

    _NANOSECONDS_PER_STEP = 30_000
    _BURST = 50_000 * _NANOSECONDS_PER_STEP

    def __init__(self) -> None:
        self.available_at = -self._BURST

    def spend(self, steps: int, now: int) -> None:
        self.available_at = max(self.available_at, now - self._BURST) + steps * self._NANOSECONDS_PER_STEP
