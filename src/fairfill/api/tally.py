"""Running counts since this server started, for the metrics."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Container, Sequence

from fairfill.model.durations import MINUTE, SECOND
from fairfill.model.records import AppState, Interval, Outcome, UsageKind

WAIT_SECONDS = (0.1, 1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 24 * 3600)
STEP_MILLISECONDS = (0.1, 1, 10, 100, 1000, 10_000)
# Long enough for Prometheus to have read the last counts of a queue that has gone.
KEEP_UNUSED = 10 * MINUTE


class Histogram:
    def __init__(self, bounds: Sequence[float]) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        self.sum = 0.0

    def observe(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.sum += value


class QueueTally:
    def __init__(self, since: int) -> None:
        self.live = 0
        self.last_used = since
        self.allocated = 0
        self.outcomes: Counter[Outcome | None] = Counter()
        self.finished: Counter[AppState] = Counter()
        self.waits = Histogram(WAIT_SECONDS)
        self.preempted: Counter[str] = Counter()  # Resource-nanoseconds of the runs that were cut short.
        self._since = since
        # Usage is offset + rate * (now - since), in resource-nanoseconds.
        self._lines: dict[str, list[int]] = {}
        self._shown: dict[str, int] = {}

    def opened(self, interval: Interval) -> None:
        self.allocated += 1
        self.change_use(interval, interval.start, +1)

    def closed(self, interval: Interval, end: int) -> None:
        self.outcomes[interval.outcome] += 1
        self.change_use(interval, end, -1)
        if interval.kind is UsageKind.PREEMPTED:
            for name, amount in interval.task.resources.items():
                self.preempted[name] += amount * (end - interval.start)

    def change_use(self, interval: Interval, at: int, sign: int) -> None:
        age = at - self._since if at > self._since else 0
        for name, amount in interval.task.resources.items():
            line = self._lines.get(name) or self._lines.setdefault(name, [0, 0])
            amount *= sign
            line[0] -= amount * age
            line[1] += amount

    def waited(self, duration: int) -> None:
        self.waits.observe(duration / SECOND)

    def usage(self, now: int) -> dict[str, int]:
        """News of a task's end can come late. A counter may not fall, so it then rests until it is right."""
        for name, (offset, rate) in self._lines.items():
            self._shown[name] = max(self._shown.get(name, 0), offset + rate * (now - self._since))
        return self._shown


class Tally:
    def __init__(self, since: int) -> None:
        self.queues: dict[str, QueueTally] = {}
        self.submissions = Counter(new=0, accepted=0, rejected=0)
        self.finished: Counter[AppState] = Counter()
        self.failed_starts = self.refused_tasks = self.removed_nodes = 0
        self.cycles = Histogram(STEP_MILLISECONDS)
        self.deciding_cycles = Histogram(STEP_MILLISECONDS)
        self._since = since
        self._dropped = Counter(allocated=0, released=0)

    def enter(self, queue: str) -> QueueTally:
        tally = self.queues.get(queue) or self.queues.setdefault(queue, QueueTally(self._since))
        tally.live += 1
        return tally

    def leave(self, tally: QueueTally, state: AppState, at: int) -> None:
        tally.live -= 1
        tally.last_used = at
        tally.finished[state] += 1
        self.finished[state] += 1

    def attempts(self) -> dict[str, int]:
        return {
            "allocated": self._dropped["allocated"] + sum(each.allocated for each in self.queues.values()),
            "released": self._dropped["released"]
            + sum(each.outcomes.total() for each in self.queues.values()),
            "rejected": self.refused_tasks,
            "error": self.failed_starts,
        }

    def drop_unused(self, existing: Container[str], now: int) -> None:
        """Dynamic queues come and go without limit."""
        for path, tally in list(self.queues.items()):
            if not tally.live and path not in existing and now - tally.last_used > KEEP_UNUSED:
                self._dropped.update(allocated=tally.allocated, released=tally.outcomes.total())
                del self.queues[path]
