"""An hour of simulated churn through the core, at about the rate that an API server can bind."""

from collections import deque

import psutil

from bench._report import report
from bench._workloads import NOW, Workload, application, nodes, queue_file, started
from fairfill.model.durations import SECOND
from fairfill.model.events import Ended
from fairfill.model.records import Outcome
from fairfill.runtime.engine import tune_collector

APPLICATIONS_PER_SECOND, TASKS_EACH, RUN_SECONDS = 130, 10, 20


def mebibytes_each_minute(minutes: int) -> list[float]:
    """Users, queues and shapes never repeat, so anything kept for them would show."""
    rules = [{"name": "provided", "create": True}]
    limits = [{"users": ["*"], "maxapplications": 100}]
    scheduler = Workload(queue_file([], placementrules=rules, limits=limits), nodes(1000)).load()
    running, sizes = deque(), []
    for second in range(60 * minutes):
        now = NOW + second * SECOND
        arrivals = [
            application(
                f"app-{second}-{index}",
                f"q{second}",
                TASKS_EACH,
                500 + second % 499,
                user=f"u{second}-{index}",
            )
            for index in range(APPLICATIONS_PER_SECOND)
        ]
        leaving = running.popleft() if len(running) == RUN_SECONDS else []
        scheduler.apply(
            [*(Ended(place.task.id, now, Outcome.SUCCEEDED) for place in leaving), *arrivals], now
        )
        running.append(scheduler.schedule(now))
        assert len(running[-1]) == APPLICATIONS_PER_SECOND * TASKS_EACH
        scheduler.apply(started(running[-1], now), now)
        scheduler.take_journal(now)
        if second % 60 == 59:
            sizes.append(psutil.Process().memory_info().rss / 2**20)
    return sizes


if __name__ == "__main__":
    tune_collector()
    sizes = mebibytes_each_minute(60)
    early, late = max(sizes[:10]), max(sizes[-10:])
    report(
        "Memory at 1,300 tasks a second: first and last 10 minutes",
        f"{early:.0f} and {late:.0f} MiB",
        "flat",
        late <= 1.1 * early,
    )
