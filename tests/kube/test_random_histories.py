"""Seeded histories of a whole cluster, with late watches, lost answers and kills, checked from outside."""

import asyncio
import json
import logging
from collections import Counter
from random import Random

import pytest

from fairfill.config.loading import parse_config
from fairfill.ledger.store import Ledger
from fairfill.model.durations import SECOND
from fairfill.model.events import Reconfigured
from tests.core.test_random_histories import HISTORIES, LEAVES, random_queues
from tests.kube.test_memory import remembered
from tests.support.kube_objects import member, node, owner
from tests.support.kube_server import waiting_condition
from tests.support.paper_cluster import run_without_waiting
from tests.support.paper_server import FaultyApi, MortalServer, is_live
from tests.support.random_clusters import HOST, REQUIRED
from tests.support.simulated import queue_file

Y = "yunikorn.apache.org/"
NAMESPACES, NODES, CORES = ("red", "blue"), ("n0", "n1", "n2"), 4
STAND_IN = "fairfill.io/stand-in"
LONER = {
    "podAntiAffinity": {REQUIRED: [{"topologyKey": HOST, "labelSelector": {"matchLabels": {"db": "x"}}}]}
}


def cores(pod):
    return int(pod["spec"]["containers"][0]["resources"]["requests"]["cpu"])


class History:
    def __init__(self, seed, ledger):
        self.random = random = Random(seed)
        self.api = api = FaultyApi(random, self.check_binding)
        self.server = MortalServer(api, ledger, self.config())
        self.leanings = [random.choice([0.1, 1, 1, 4]) for _ in range(20)]
        self.made, self.faults = [], []
        api.lag, api.error_rate = random.choice([0, 0, 0.5]), random.choice([0, 0, 0.2])
        for name in NAMESPACES:
            api.put("namespaces", {"metadata": {"name": name}})
        for name in NODES:
            api.put("nodes", node(name, CORES))

    def config(self):
        rules = [{"name": "provided"}, {"name": "tag", "value": "namespace", "create": True}]
        return parse_config(queue_file(random_queues(self.random), placementrules=rules)).partition

    def pods(self):
        return [pod for pod in self.api.objects["pods"].values() if STAND_IN not in pod["metadata"]["labels"]]

    def running(self):
        return [pod for pod in self.pods() if "nodeName" in pod["spec"] and is_live(pod)]

    def check_binding(self, pod, name):
        there = [pod, *(each for each in self.running() if each["spec"]["nodeName"] == name)]
        loners = Counter(each["metadata"]["namespace"] for each in there if "affinity" in each["spec"])
        if sum(map(cores, there)) > CORES or max(loners.values(), default=0) > 1:
            self.faults.append(f"{pod['metadata']['name']} does not fit on {name}")
        if STAND_IN in pod["metadata"]["labels"] or pod["spec"].get("schedulingGates"):
            self.faults.append(f"{pod['metadata']['name']} must not be bound")

    async def step(self):
        actions = {
            self.arrive: 5, self.arrive_as_gang: 3, self.arrive_as_pod_group: 1, self.finish: 6,
            self.delete: 2, self.withdraw: 2, self.ungate: 1, self.toggle_node: 0.5, self.set_quota: 0.5,
            self.reload: 0.5, self.toggle_job: 0.5, self.wait: 8, self.kill: 1, self.start: 3,
        }  # fmt: skip
        weights = [weight * lean for weight, lean in zip(actions.values(), self.leanings, strict=False)]
        if waited := self.random.choices(list(actions), weights)[0]():
            await waited

    def create(self, count, **fields):
        random = self.random
        app, namespace = f"app{random.randrange(6)}", random.choice(NAMESPACES)
        queue, user = random.choice([*LEAVES, None]), random.choice(["ann", "ann", "bob"])
        owners = [owner(job) for job in self.api.objects["jobs"].values() if random.random() < 0.5]
        fields = {
            "cpu": random.randint(1, 3),
            "priority": random.choice([0, 0, 1]),
            "owners": owners,
            **fields,
        }
        for _ in range(count):
            # A name comes again once its pod has gone, as in a StatefulSet.
            name = next(f"p{n}" for n in range(999) if f"p{n}" not in self.api.objects["pods"])
            pod = member(app, name, queue, user, **fields)
            pod["metadata"]["namespace"] = namespace
            self.made.append(self.api.put("pods", pod))

    def arrive(self):
        kinds = [{}, {}, {}, {"affinity": LONER, "labels": {"db": "x"}}, {"schedulingGates": [{"name": "g"}]}]
        self.create(self.random.randint(1, 3), **self.random.choice(kinds))

    def arrive_as_gang(self):
        random, size = self.random, self.random.randint(1, 2)
        groups = [{"name": "all", "minMember": random.randint(2, 4), "minResource": {"cpu": size}}]
        style = f"placeholderTimeoutInSeconds=60 gangSchedulingStyle={random.choice(['Hard', 'Soft'])}"
        gang = {
            "task-groups": json.dumps(groups),
            "task-group-name": "all",
            "schedulingPolicyParameters": style,
        }
        self.create(random.randint(1, 4), cpu=size, annotations={Y + key: text for key, text in gang.items()})

    def arrive_as_pod_group(self):
        self.create(self.random.randint(1, 3), cpu=1, labels={"scheduling.x-k8s.io/pod-group": "pair"})
        if "pair" not in self.api.objects["podgroups"] and self.random.random() < 0.5:
            self.api.put(
                "podgroups", {"metadata": {"name": "pair", "namespace": "red"}, "spec": {"minMember": 2}}
            )

    def finish(self):
        if running := self.running():
            self.api.finish(self.random.choice(running), self.random.choice([0, 0, 1]))

    def delete(self):
        if pods := list(self.api.objects["pods"].values()):
            self.api.delete_gracefully(self.random.choice(pods))

    def withdraw(self):
        app = f"app{self.random.randrange(6)}"
        for pod in self.pods():
            if pod["metadata"]["labels"]["applicationId"] == app:
                self.api.delete_gracefully(pod)

    def ungate(self):
        for pod in self.pods():
            if pod["spec"].pop("schedulingGates", None):
                self.api.put("pods", pod)

    def toggle_node(self):
        name = self.random.choice(NODES)
        if found := self.api.objects["nodes"].get(name):
            self.api.remove("nodes", found)
        else:
            self.api.put("nodes", node(name, CORES))

    def set_quota(self):
        namespace = self.api.objects["namespaces"][self.random.choice(NAMESPACES)]
        quota = {Y + "namespace.quota": json.dumps({"cpu": self.random.randint(4, 8)})}
        namespace["metadata"]["annotations"] = self.random.choice([{}, quota])
        self.api.put("namespaces", namespace)

    def toggle_job(self):
        if job := self.api.objects["jobs"].get("job"):
            self.api.remove("jobs", job)
        else:
            self.api.put("jobs", {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "job"}})

    def reload(self):
        self.server.config = self.config()
        self.server.engine.send(Reconfigured(self.server.config))

    def wait(self):
        return asyncio.sleep(self.random.choice([0.001, 0.007, 0.3, 3, 25, 70]))

    def kill(self):
        return self.server.task and self.server.kill()

    def start(self):
        return not self.server.task and self.server.start()

    def audit(self):
        if task := self.server.task:
            assert not task.done(), task.result()
            assert [fault for step in self.server.engine.scheduler.audit() for fault in step] == []
        assert self.faults == []


@pytest.mark.parametrize("seed", range(HISTORIES // 3))
def test_no_history_misplaces_forgets_or_misbills_a_pod(seed, tmp_path, caplog, monkeypatch):
    for module in "api", "watch":  # Their jitter is part of the history.
        monkeypatch.setattr(f"fairfill.kubeclient.{module}.random", Random(seed))

    async def story(ledger):
        history = History(seed, ledger)
        api, server = history.api, history.server
        await server.start()
        empty = remembered(server.driver)
        for _ in range(200):
            await history.step()
            history.audit()

        api.error_rate = 0
        if not server.task:
            await server.start()
        await asyncio.sleep(200)
        history.audit()
        views = server.engine.scheduler.views
        for pod in filter(is_live, history.pods()):
            if "nodeName" in pod["spec"]:
                assert views.started_at(pod["metadata"]["uid"]), f"{pod} is not in the books"
            elif not pod["spec"].get("schedulingGates"):
                assert waiting_condition(pod), f"{pod} is not told why it waits"

        for collection in "jobs", "podgroups":
            for each in list(api.objects[collection].values()):
                api.remove(collection, each)
        for pod in history.pods():
            api.remove("pods", pod)
        await asyncio.sleep(100)
        history.audit()
        assert (views.apps(), api.objects["pods"]) == ([], {})
        left = remembered(server.driver) - empty
        assert not [
            name for name in left if name.startswith(("Books", "Applications", "Binder", "StandIns._ex"))
        ]
        await server.flush()
        await server.kill()
        return {pod["metadata"]["uid"] for pod in history.made}, api.spans

    with Ledger.open(tmp_path) as ledger:
        made, spans = run_without_waiting(story(ledger))
        billed = [
            each for _, intervals in ledger.history() for each in intervals if not each.task.placeholder
        ]

    assert Counter(each.task.id for each in billed) == Counter(spans.keys() & made)
    for each in billed:
        assert [each.start / SECOND, each.end / SECOND] == pytest.approx(spans[each.task.id], abs=2), each
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]
