"""Memory through an hour of simulated churn: `python -m bench.soak [kubernetes | ledger] [MINUTES]`.

`kubernetes` feeds watch events to the driver and the core. `ledger` runs the core, the ledger and the API, at
about the rate that an API server can bind.
"""

import asyncio
import logging
import sys
import tempfile
import time
from collections import deque
from pathlib import Path

import psutil

from bench._report import report
from bench._workloads import NOW, application, nodes, queue_file
from fairfill.model.durations import SECOND
from fairfill.model.events import Ended
from fairfill.model.records import Outcome
from fairfill.runtime.collector import tune_collector
from tests.support.api_site import Site
from tests.support.paper_churn import one_round
from tests.support.paper_cluster import paper_cluster, run_without_waiting

APPLICATIONS_PER_SECOND, TASKS_EACH, RUN_SECONDS = 130, 10, 20
PODS_PER_SECOND = 100
READS = ("/ws/v1/metrics", "/ws/v1/apps", "/ws/v1/scheduler/healthcheck", "/ws/v1/events/batch")


def mebibytes() -> float:
    return psutil.Process().memory_info().rss / 2**20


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
            sizes.append(mebibytes())
    return sizes


def through_the_ledger(minutes: int) -> None:
    queues = queue_file(
        [],
        placementrules=[{"name": "provided", "create": True}],
        limits=[{"users": ["*"], "maxapplications": 100}],
    )
    with tempfile.TemporaryDirectory() as folder, Site(Path(folder), queues, now=NOW) as site:
        judge("Core, ledger and API at 1,300 tasks a second", mebibytes_each_minute(site, minutes))


def through_the_driver(minutes: int) -> None:
    async def story() -> None:
        sizes = []
        async with paper_cluster() as (api, _), asyncio.TaskGroup() as rounds:
            began = time.monotonic()
            for second in range(60 * minutes):
                rounds.create_task(one_round(api, second, PODS_PER_SECOND))
                await asyncio.sleep(began + second + 1 - time.monotonic())
                if second % 60 == 59:
                    sizes.append(mebibytes())
        judge(f"Kubernetes driver and core, {api.writes['binding']:,} pods bound", sizes)

    run_without_waiting(story())


def judge(work: str, sizes: list[float]) -> None:
    third = len(sizes) // 3
    middle, last = max(sizes[third : 2 * third]), max(sizes[2 * third :])
    report(f"{work}: MiB every five minutes", " ".join(f"{size:.0f}" for size in sizes[4::5]))
    report(
        "  peak in the second and last third",
        f"{middle:.0f} and {last:.0f} MiB",
        "flat",
        last <= 1.05 * middle,
    )


# The smaller goes first, since a process seldom gives memory back.
ROWS = {"kubernetes": through_the_driver, "ledger": through_the_ledger}

if __name__ == "__main__":
    logging.disable(logging.WARNING)  # Nodes leave all the time, and each pod on one is reported.
    tune_collector()
    minutes = next((int(word) for word in sys.argv[1:] if word.isdecimal()), 60)
    for row in [word for word in sys.argv[1:] if not word.isdecimal()] or ROWS:
        ROWS[row](minutes)
