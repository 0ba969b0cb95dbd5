"""The driver remembers nothing of what has gone. `ROUNDS=2000` makes it a soak, which prints its memory."""

import asyncio
import gc
import json
import os
import time
from collections import deque

import psutil

from fairfill.core import applications
from fairfill.kube import applications as kube_applications
from tests.support.kube_objects import member, node, owner
from tests.support.paper_cluster import paper_cluster

ROUNDS = int(os.environ.get("ROUNDS", 30))
Y = "yunikorn.apache.org/"
GROUPS = json.dumps([{"name": "all", "minMember": 3, "minResource": {"cpu": 99}}])


def remembered(root):
    """The size of every collection that the driver's own objects hold."""
    sizes, seen, due = {}, set(), [root]
    while due:
        holder = due.pop()
        for name, value in getattr(holder, "__dict__", {}).items():
            if isinstance(value, dict | set | list | deque):
                key = f"{type(holder).__name__}.{name}"
                sizes[key] = sizes.get(key, 0) + len(value)
            for each in value if isinstance(value, list) else [value]:
                if type(each).__module__.startswith("fairfill.kube") and id(each) not in seen:
                    seen.add(id(each))
                    due.append(each)
    return sizes


async def until(check):
    deadline = time.monotonic() + 60
    while not check():
        assert time.monotonic() < deadline
        await asyncio.sleep(0.001)


async def one_round(api, number, linger=False):
    """Everything in it has a new name: namespace, node, Job, users, applications and pods."""
    name = f"round-{number}"
    others = {
        "namespaces": {"metadata": {"name": name}},
        "nodes": node(name, cpu=50),
        "jobs": {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name, "namespace": name}},
    }
    for collection, body in others.items():
        api.put(collection, body)
    running = [
        member(f"{name}-{i % 10}", f"p{i}", user=f"{name}-{i % 3}", owners=[owner(others["jobs"])])
        for i in range(40)
    ]
    claim = {"name": "data", "persistentVolumeClaim": {"claimName": name}}
    waiting = [
        member(f"{name}-gang", "gang", annotations={Y + "task-groups": GROUPS, Y + "task-group-name": "all"}),
        member(f"{name}-parked", "parked", labels={"scheduling.x-k8s.io/pod-group": name}),
        member(f"{name}-storage", "storage", volumes=[claim]),
        member(f"{name}-gated", "gated", schedulingGates=[{"name": "gate"}]),
        member(f"{name}-foreign", "foreign", schedulerName="other", nodeName=name),
    ]
    for each in running + waiting:
        each["metadata"]["namespace"] = name
        api.put("pods", each)
    await until(lambda: all("nodeName" in each["spec"] for each in running))
    if linger:
        await until(lambda: api.writes["pods"] and all("status" in each for each in waiting[:3]))
    for each in running[::2]:
        api.put("pods", {**each, "status": {"phase": "Failed"}})
    for each in running + waiting:
        api.remove("pods", each)
    await asyncio.sleep(0.001)
    for collection, body in others.items():
        api.remove(collection, body)


def test_churn_leaves_nothing_behind(monkeypatch):
    monkeypatch.setattr(applications, "COMPLETING_FOR", 0)

    async def story():
        async with paper_cluster() as (api, driver):
            before = remembered(driver)
            assert {"Books.entries", "ClusterView.pods", "Conditions._written"} <= before.keys()
            for number in range(ROUNDS):
                await one_round(api, number, linger=not number)
                if ROUNDS >= 1000 and not (number + 1) % (ROUNDS // 10):
                    gc.collect()
                    mebibytes = psutil.Process().memory_info().rss >> 20
                    print(f"{45 * (number + 1):,} pods: {mebibytes} MiB, {time.process_time():.0f} s of CPU")

            def grown():
                return {name: size for name, size in remembered(driver).items() if size > before.get(name, 0)}

            try:
                await until(lambda: not grown())
            finally:
                assert not grown()

    asyncio.run(story())


def test_a_namespaces_gangs_wait_their_turn_once_they_declare_too_many_members(monkeypatch):
    monkeypatch.setattr(applications, "COMPLETING_FOR", 0)
    monkeypatch.setattr(kube_applications, "MOST_DECLARED", 5)
    gang = {Y + "task-groups": GROUPS, Y + "task-group-name": "all"}

    async def story():
        async with paper_cluster() as (api, driver):
            api.put("namespaces", {"metadata": {"name": "default"}})
            api.put("nodes", node("n", cpu=999))
            first, second = (api.put("pods", member(name, name, annotations=gang)) for name in "ab")
            plain = api.put("pods", member("plain", "plain"))
            await until(lambda: "nodeName" in first["spec"] and "nodeName" in plain["spec"])
            assert [each.reason for each in driver.books.parked.values()] == ["GangLimit"]

            api.remove("pods", first)
            await until(lambda: "nodeName" in second["spec"])

    asyncio.run(story())
