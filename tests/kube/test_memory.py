"""The driver remembers nothing of what has gone. `python -m bench.soak kubernetes` is the long version."""

import asyncio
import subprocess
import sys
from collections import Counter, deque

from fairfill.kube import applications
from fairfill.kube.constraints import census
from fairfill.kube.jobs import LONGEST_RETRY
from fairfill.model.durations import SECOND
from tests.support.kube_objects import member, node, pod
from tests.support.paper_churn import GANG, Y, one_round, until
from tests.support.paper_cluster import paper_cluster, run_without_waiting


def remembered(root):
    """The size of every collection that the driver's own objects hold, with those inside it."""
    sizes, seen, due = Counter(), set(), [("", root)]
    for where, value in due:
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, dict | set | list | deque):
            sizes[where] += len(value)
            due += ((where, each) for each in (value.values() if isinstance(value, dict) else value))
        elif type(value).__module__.startswith("fairfill.kube"):
            fields = getattr(value, "__dict__", {})
            due += ((f"{type(value).__name__}.{name}", each) for name, each in fields.items())
    return sizes


def test_churn_leaves_nothing_behind(monkeypatch):
    monkeypatch.setattr(census, "READS_BETWEEN_SWEEPS", 50)

    async def story():
        async with paper_cluster() as (api, driver):
            before = remembered(driver)
            rounds = asyncio.gather(*(one_round(api, number) for number in range(8)))
            used = set()
            while not rounds.done():
                used |= (remembered(driver) - before).keys()
                await asyncio.sleep(3)
            await rounds
            assert {"Books.parked", "Census.holders", "Conditions._written", "StandIns._existing"} <= used

            await asyncio.sleep(2 * LONGEST_RETRY / SECOND)
            for _ in range(500):  # Counts expire as pods are read.
                api.remove("pods", api.put("pods", pod("passer", schedulerName="other")))
            await asyncio.sleep(60)
            assert not remembered(driver) - before
            assert not driver._engine.scheduler.views.apps()

    run_without_waiting(story())


def test_a_rejected_application_is_forgotten_though_its_pod_goes_before_the_refusal():
    async def story():
        async with paper_cluster() as (api, driver):
            too_small = {Y + "namespace.quota": '{"pods": 1}'}
            api.put("namespaces", {"metadata": {"name": "default", "annotations": too_small}})
            await asyncio.sleep(1)
            for attempt in "first", "second":  # Only the first rejection is recorded.
                api.remove("pods", api.put("pods", member("app", attempt, annotations=GANG)))
                await asyncio.sleep(1)
                assert not driver.books.applications.live

    run_without_waiting(story())


def test_a_namespaces_gangs_wait_their_turn_once_they_declare_too_many_members(monkeypatch):
    monkeypatch.setattr(applications, "MOST_DECLARED", 5)

    async def story():
        async with paper_cluster() as (api, driver):
            api.put("namespaces", {"metadata": {"name": "default"}})
            api.put("nodes", node("n", cpu=99999))
            first, second = (api.put("pods", member(name, name, annotations=GANG)) for name in "ab")
            plain = api.put("pods", member("plain", "plain"))
            await until(lambda: "nodeName" in first["spec"] and "nodeName" in plain["spec"])
            assert [each.reason for each in driver.books.parked.values()] == ["GangLimit"]

            api.remove("pods", first)
            await until(lambda: "nodeName" in second["spec"])

    run_without_waiting(story())


def test_old_objects_are_walked_again_only_once_memory_has_grown():
    program = """
import gc, sys
from fairfill.runtime.collector import tune_collector

def full_collections_while(work):
    before = gc.get_stats()[2]["collections"]
    work()
    return gc.get_stats()[2]["collections"] - before

def churn():
    for number in range(300_000):
        books[number % len(books)] = [number]
        if not number % 1000:
            review = [[] for _ in range(1000)]
            del review

def leave_cycles():
    for _ in range(300):
        cycle = [[] for _ in range(1000)]
        cycle.append(cycle)

tune_collector(young=100)
books = [[number] for number in range(50_000)]
gc.collect()
blocks = sys.getallocatedblocks()
assert not full_collections_while(churn)
leave_cycles()
assert sys.getallocatedblocks() < 2 * blocks
"""
    subprocess.run([sys.executable, "-c", program], check=True)
