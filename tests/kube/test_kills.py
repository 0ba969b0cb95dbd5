"""kill -9 at random points. `FAIRFILL_TEST_KILLS=200` and `--timeout 0` make it a long run."""

import json
import os
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from itertools import count

from fairfill.model.durations import SECOND
from tests.support.control_plane import Refused
from tests.support.kube_objects import eventually, member, node
from tests.support.kube_server import KubeServer
from tests.support.queue_files import queue_file

KILLS = int(os.environ.get("FAIRFILL_TEST_KILLS", 2))
SEED = int(os.environ.get("FAIRFILL_TEST_SEED", KILLS))
NODES, CORES, LIVE_PODS = 3, 4, 16
Y = "yunikorn.apache.org/"
QUEUES = """
- {name: borrower}
- {name: owner, resources: {guaranteed: {vcore: 6}}, properties: {preemption.delay: 1ms}}
"""


class Users:
    """They submit without pause, and play the kubelet too, whether or not there is a scheduler."""

    def __init__(self, work):
        self.work, self.chance = work, random.Random(SEED)
        self.feeding = self.running = True
        self.numbers = count()

    def run(self):
        while self.running:
            pods = self.work.all(fieldSelector="status.phase=Pending")
            forming = {app_of(each) for each in pods.values() if not node_of(each) and in_gang(each)}
            for name, each in pods.items():
                with suppress(Refused):  # It has just been evicted.
                    if "deletionTimestamp" in each["metadata"]:
                        self.work.finish(name, self.chance.choice([0, 143]))
                        self.work.delete(name)
                    elif node_of(each) and app_of(each) not in forming and self.is_due(each):
                        self.end(name)
            if self.feeding and len(pods) < LIVE_PODS:
                self.submit(f"app-{next(self.numbers)}")
            time.sleep(0.02)

    def is_due(self, pod):
        borrows = self.feeding and pod["metadata"]["labels"]["queue"] == "root.borrower"
        return self.chance.random() < (0.05 if borrows else 0.4)

    def end(self, name):
        if self.chance.random() < 0.3:
            self.work.cluster.delete(f"{self.work.path}/{name}", grace=self.chance.choice([0, 600]))
            return
        self.work.finish(name, self.chance.choice([0, 3]))
        if self.chance.random() < 0.7:
            self.work.delete(name)

    def submit(self, app_id):
        choice = self.chance.choice
        size, cpu, queue = choice([1, 2, 3]), choice([1, 1, 2]), choice(["root.borrower", "root.owner"])
        groups = [{"name": "all", "minMember": size, "minResource": {"cpu": cpu}}]
        gang = choice([{}, {Y + "task-groups": json.dumps(groups), Y + "task-group-name": "all"}])
        fields = {"cpu": cpu, "annotations": gang, "terminationGracePeriodSeconds": choice([0, 600])}
        self.work.create(*(member(app_id, f"{app_id}-{i}", queue, **fields) for i in range(size)))


class Witness:
    """The API server's own history of the pods, in order: the record that the ledger must agree with."""

    def __init__(self, work):
        self.work, self.version = work, work.cluster.get(work.path)["metadata"]["resourceVersion"]
        self.running = True
        self.holding, self.ended = {}, {}  # By uid. For an ended pod: how it looked then, and its outcome.
        self.overbooked = []

    def run(self):
        while self.running:
            for event in self.work.cluster.watch(self.work.path, self.version):
                self.version = event["object"]["metadata"]["resourceVersion"]
                if node_of(pod := event["object"]) and pod["metadata"]["uid"] not in self.ended:
                    self.note(pod["metadata"]["uid"], pod, event["type"] == "DELETED")

    def note(self, uid, pod, is_gone):
        if not is_gone and pod["status"]["phase"] == "Pending":
            self.holding[uid] = pod
            if sum(cores_of(each) for each in self.holding.values() if node_of(each) == node_of(pod)) > CORES:
                self.overbooked.append(pod["metadata"]["name"])
            return
        was_stopped = "deletionTimestamp" in self.holding.pop(uid)["metadata"] or is_gone
        evicted = any(each["type"] == "DisruptionTarget" for each in pod["status"]["conditions"])
        stopped = "preempted" if evicted else "deleted"
        self.ended[uid] = (pod, stopped if was_stopped else pod["status"]["phase"].lower())


def app_of(pod):
    return pod["metadata"]["labels"].get("applicationId")


def node_of(pod):
    return pod["spec"].get("nodeName")


def in_gang(pod):
    return Y + "task-groups" in pod["metadata"].get("annotations", ())


def cores_of(pod):
    return int(pod["spec"]["containers"][0]["resources"]["requests"]["cpu"])


def moment(stamp):
    return int(datetime.fromisoformat(stamp).timestamp()) * SECOND


def kill_at_random(server, witness):
    """Returns the time of each kill."""
    chance, kills, start_up = random.Random(SEED), [], None

    def kill():
        server.kill()
        kills.append(time.time_ns())

    while len(kills) < KILLS:
        goal = len(witness.ended) + chance.randrange(12)
        eventually(lambda goal=goal: len(witness.ended) >= goal)
        time.sleep(0.2 * chance.random())
        if start_up and chance.random() < 0.25:  # Again, about when the next one is recovering.
            kill()
            server.launch()
            time.sleep(start_up * chance.uniform(0.6, 1.05))
        kill()
        began = time.monotonic()
        server.start()
        start_up = time.monotonic() - began
    return kills


def check_the_bill(run, pod, outcome, kills):
    meta = pod["metadata"]
    start = int(meta["annotations"]["fairfill.io/bound-at"])
    assert (run["nodeId"], run["start"]) == (node_of(pod), start)
    assert run["resource"]["vcore"] == 1000 * cores_of(pod)
    assert not run.get("estimated")
    # A victim may fail, or be deleted, between being chosen and being evicted.
    raced = outcome in ("failed", "deleted") and meta["labels"]["queue"] == "root.borrower"
    assert run["outcome"] == outcome or (raced and run["outcome"] == "preempted")
    if statuses := pod["status"].get("containerStatuses"):
        ending = statuses[0]["state"]["terminated"]
        assert run.get("exitCode", 0) == ending["exitCode"]
        assert 0 <= run["end"] - moment(ending["finishedAt"]) < SECOND
    else:
        gone = moment(meta["deletionTimestamp"])
        next_kill = next((at for at in kills if at > gone), time.time_ns())
        assert gone <= run["end"] < max(gone + 2 * SECOND, next_kill) or any(
            0 < at - gone < SECOND for at in kills
        )


def test_no_pod_is_left_waiting_no_node_overbooked_and_no_usage_lost_or_doubled(work, tmp_path):
    work.add_nodes(*(node(f"n{i}", cpu=CORES) for i in range(NODES)))
    users, witness = Users(work), Witness(work)
    with (
        KubeServer(tmp_path, work.cluster.kubeconfig, queues=queue_file(QUEUES)) as server,
        ThreadPoolExecutor() as threads,
    ):
        running = [threads.submit(users.run), threads.submit(witness.run)]
        try:
            kills = kill_at_random(server, witness)
            users.feeding = False
            eventually(lambda: not work.all(fieldSelector="status.phase=Pending"))
        finally:
            users.running = False
            running[0].result()
            last = int(
                work.create(member("last", "last", schedulerName="none"))["metadata"]["resourceVersion"]
            )
            try:
                eventually(lambda: running[1].done() or int(witness.version) >= last)
            finally:
                witness.running = False
            running[1].result()

        def closed_runs():
            apps = [server.app(app_id) for app_id in {app_of(pod) for pod, _ in witness.ended.values()}]
            runs = [run for app in apps for run in app.get("tasks", ()) if not run.get("placeholder")]
            assert all("end" in run for run in runs)
            return runs

        runs = eventually(closed_runs)
        listed = Counter(app["applicationID"] for app in server.get("/ws/v1/apps?limit=10000"))

    assert not witness.overbooked and not witness.holding
    assert set(listed.values()) == {1}
    assert Counter(run["taskId"] for run in runs) == Counter(witness.ended.keys())
    for run in runs:
        check_the_bill(run, *witness.ended[run["taskId"]], kills)
    raced = sum(run["outcome"] != witness.ended[run["taskId"]][1] for run in runs)
    print(f"{len(kills)} kills: {dict(Counter(run['outcome'] for run in runs))}, {raced} raced")
