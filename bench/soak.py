"""Simulated churn through the core, the ledger and the API, at about the rate that an API server can bind.

`python -m bench.soak MINUTES` runs for another time than an hour.
"""

import sys
import tempfile
from collections import deque
from pathlib import Path

import psutil

from bench._report import report
from bench._workloads import NOW, application, nodes, queue_file
from fairfill.model.durations import SECOND
from fairfill.model.events import Ended
from fairfill.model.records import Outcome
from fairfill.runtime.engine import tune_collector
from tests.support.api_site import Site

APPLICATIONS_PER_SECOND, TASKS_EACH, RUN_SECONDS = 130, 10, 20
READS = ("/ws/v1/metrics", "/ws/v1/apps", "/ws/v1/scheduler/healthcheck", "/ws/v1/events/batch")


def arrivals(second: int) -> list:
    """Users, queues and shapes never repeat, so anything kept for them would show."""
    size = 500 + second % 499
    return [
        application(f"app-{second}-{index}", f"q{second}", TASKS_EACH, size, user=f"u{second}-{index}")
        for index in range(APPLICATIONS_PER_SECOND)
    ]


def mebibytes_each_minute(site: Site, minutes: int) -> list[float]:
    site.send(*nodes(1000))
    running, sizes = deque(), []
    for second in range(60 * minutes):
        site.now += SECOND
        leaving = running.popleft() if len(running) == RUN_SECONDS else []
        running.append(arrivals(second))
        exits = (Ended(task.id, site.now, Outcome.SUCCEEDED) for app in leaving for task in app.tasks)
        site.send(*exits, *running[-1])
        assert site.scheduler.views.started_at(running[-1][-1].tasks[-1].id) == site.now
        if second % 5 == 4:  # As the ledger would keep up, in real time.
            site.wait(site.recorder.flush())
        if second % 60 == 59:
            site.wait(site.backend.survey())  # A chore that goes by the real clock.
            assert all(site.ask(path).is_success for path in READS)
            sizes.append(psutil.Process().memory_info().rss / 2**20)
    return sizes


if __name__ == "__main__":
    tune_collector()
    minutes = int(sys.argv[1]) if sys.argv[1:] else 60
    queues = queue_file(
        [],
        placementrules=[{"name": "provided", "create": True}],
        limits=[{"users": ["*"], "maxapplications": 100}],
    )
    with tempfile.TemporaryDirectory() as folder, Site(Path(folder), queues, now=NOW) as site:
        sizes = mebibytes_each_minute(site, minutes)
    third = len(sizes) // 3
    middle, last = max(sizes[third : 2 * third]), max(sizes[2 * third :])
    report("Memory every five minutes, MiB", " ".join(f"{size:.0f}" for size in sizes[4::5]))
    report(
        "Peak memory at 1,300 tasks a second: second and last third",
        f"{middle:.0f} and {last:.0f} MiB",
        "flat",
        last <= 1.05 * middle,
    )
