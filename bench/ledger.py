"""A million finished applications: pages and reports through HTTP, and scheduling beside a heavy report."""

import statistics
import threading
import time
from contextlib import contextmanager

import httpx

from bench._report import report
from bench._seeding import MILLION_MONTH, USERS, seed_million
from fairfill.model.durations import MILLISECOND
from fairfill.model.events import NodeChanged, Submitted
from fairfill.model.specs import AppSpec, NodeSpec, TaskSpec
from tests.support.api_site import Site, size
from tests.support.server import Server, shared_folder

PAGES = {
    "a rare user": {"user": f"user-{USERS - 1}"},
    "failed, in a subtree": {"applicationState": "failed", "queue": "root.org1"},
    "a group, in one day": {"group": "team7", "since": f"{MILLION_MONTH}-10", "until": f"{MILLION_MONTH}-11"},
    "a rare user, longest wait first": {"user": f"user-{USERS - 1}", "sort": "-waitTime"},
    "a namespace, longest first": {"namespace": "ns3", "sort": "-elapsedTime"},
    "an old hour, last finished first": {
        "since": f"{MILLION_MONTH}-02T10:00",
        "until": f"{MILLION_MONTH}-02T11:00",
        "sort": "-finishedTime",
    },
}
# It reads every task of the week.
HEAVY = {
    "since": f"{MILLION_MONTH}-01",
    "until": f"{MILLION_MONTH}-08",
    "by": "namespace,label:team",
    "step": "hour",
}
BURST_APPS, BURST_TASKS = 2000, 10


def timed(http, path, times, **query):
    """The median in milliseconds, and the answer."""
    took = []
    for _ in range(times):
        began = time.perf_counter()
        answer = http.get(path, params=query).raise_for_status()
        took.append((time.perf_counter() - began) * 1000)
    return statistics.median(took), answer.json()


def read(http):
    for name, query in PAGES.items():
        took, page = timed(http, "/ws/v1/apps", 9, limit=100, **query)
        assert len(page) == 100
        report(f"1,000,000 applications, a page of 100: {name}", f"{took:.0f} ms", "50 ms", took < 50)
    for text in "no such name", "zq":
        took, _ = timed(http, "/ws/v1/apps", 3, limit=100, search=text)
        report(
            f"1,000,000 applications, a search for {text!r}, in vain", f"{took:.0f} ms", "50 ms", took < 50
        )
    for zone in "UTC", "Asia/Kolkata":
        took, usage = timed(http, "/ws/v1/usage", 5, period=MILLION_MONTH, by="user", timeZone=zone)
        assert (len(usage["rows"]), usage["total"]["applications"] // 100_000) == (USERS, 9)
        report(f"A month by user ({USERS:,} of them), in {zone}", f"{took:.0f} ms", "500 ms", took < 500)
        took, usage = timed(http, "/ws/v1/usage", 5, period=MILLION_MONTH, by="label:project", timeZone=zone)
        assert (len(usage["rows"]), usage["total"]["applications"] // 100_000) == (20, 9)
        report(f"A month by a pod label, in {zone}", f"{took:.0f} ms", "500 ms", took < 500)
    for name, query in {
        "by queue and day": {"by": "queue", "step": "day"},
        "for the most wasteful": {"waste": 20},
        "by queue and a pod label": {"by": "queue,label:project"},
        "by two pod labels": {"by": "label:team,label:project"},
        "by user and a pod label": {"by": "user,label:project"},
        "by user and a pod label, in Asia/Kolkata": {"by": "user,label:project", "timeZone": "Asia/Kolkata"},
    }.items():
        took, usage = timed(http, "/ws/v1/usage", 3, period=MILLION_MONTH, **query)
        report(f"A month {name} ({len(usage['rows']):,} rows)", f"{took:,.0f} ms")
    took, _ = timed(http, "/ws/v1/usage", 1, **HEAVY)
    report("A week by the hour, namespace and a pod label, which reads every task", f"{took:,.0f} ms")


@contextmanager
def heavy_reports(url):
    done = threading.Event()

    def ask():
        while not done.is_set():
            httpx.get(f"{url}/ws/v1/usage", params=HEAVY, timeout=600, trust_env=False).raise_for_status()

    asker = threading.Thread(target=ask)
    asker.start()
    time.sleep(0.5)
    yield
    done.set()
    asker.join()


def start_delay(server):
    jobs = [server.wait_for(server.submit("true")) for _ in range(9)]
    return statistics.median(job["waitTime"] for job in jobs) / MILLISECOND


def burst(site, name):
    """Tasks a second, from their submission until all have started."""
    apps = [AppSpec(f"{name}-{index}", "ann", site.now, queue="root.ops") for index in range(BURST_APPS)]
    events = [
        Submitted(app, [TaskSpec(f"{app.id}-{index}", size(1), site.now) for index in range(BURST_TASKS)])
        for app in apps
    ]
    began = time.perf_counter()
    site.send(*events)
    took = time.perf_counter() - began
    assert site.scheduler.views.queue().waiting_tasks == 0
    site.wait(site.engine.flush())
    return BURST_APPS * BURST_TASKS / took


def main():
    with shared_folder() as folder:
        server = Server(folder)
        seed_million(server.state)
        server.start()
        try:
            with httpx.Client(base_url=server.url, timeout=600, trust_env=False) as http:
                read(http)
            alone = start_delay(server)
            with heavy_reports(server.url):
                beside = start_delay(server)
        finally:
            server.close()
        report(
            "A local job's wait to start, alone and beside that report", f"{alone:.0f} and {beside:.0f} ms"
        )

        with Site(server.state, now=time.time_ns()) as site:
            site.send(
                *(NodeChanged(NodeSpec(f"node-{index}", size(100) | {"pods": 110})) for index in range(500))
            )
            alone = burst(site, "alone")
            site.advance(1)
            with heavy_reports(site.url):
                beside = burst(site, "beside")
        report("Tasks started a second, alone and beside that report", f"{alone:,.0f} and {beside:,.0f}")


if __name__ == "__main__":
    main()
