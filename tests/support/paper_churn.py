"""Churn for a paper cluster, in which no name, label, size or rule ever comes twice."""

import asyncio
import json
import time

from tests.support.kube_objects import container, member, node, owner
from tests.support.random_clusters import HOST, PREFERRED, REQUIRED, ZONE, expression

Y = "yunikorn.apache.org/"
GROUPS = json.dumps([{"name": "all", "minMember": 3, "minResource": {"cpu": 9999}}])
GANG = {Y + "task-groups": GROUPS, Y + "task-group-name": "all"}
RUN_SECONDS = 20


async def until(check):
    deadline = time.monotonic() + 3600
    while not check():
        assert time.monotonic() < deadline
        await asyncio.sleep(1)


def _rules(name, app, index):
    term = {"topologyKey": ZONE, "labelSelector": {"matchLabels": {"applicationId": app}}}
    stranger = {"topologyKey": HOST, "labelSelector": {"matchLabels": {name: app}}, "namespaceSelector": {}}
    here = {"nodeSelectorTerms": [{"matchExpressions": [expression(HOST, "In", name, app)]}]}
    spread = {**term, "maxSkew": 99, "whenUnsatisfiable": "DoNotSchedule"}
    return [
        {"affinity": {"podAntiAffinity": {REQUIRED: [stranger]}}},
        {"affinity": {"nodeAffinity": {REQUIRED: here}}, "topologySpreadConstraints": [spread]},
        {"affinity": {"podAffinity": {PREFERRED: [{"weight": 1, "podAffinityTerm": term}]}}},
        {"tolerations": [{"key": app, "operator": "Exists"}], "activeDeadlineSeconds": 600 + index},
        *[{}] * 6,
    ][index % 10]


async def one_round(api, number, pods=40):
    """A namespace and a node come, run some pods and leave others waiting for every reason, and go."""
    name = f"round-{number}"
    inside = {"name": name, "namespace": name}
    others = {
        "namespaces": {"metadata": {"name": name, "labels": {name: "x"}}},
        "nodes": node(name, cpu=pods, labels={ZONE: name}, extra={"pods": "999"}),
        "jobs": {"apiVersion": "batch/v1", "kind": "Job", "metadata": {**inside}},
        "podgroups": {"metadata": {**inside}, "spec": {"minMember": 2}},
        "poddisruptionbudgets": {"metadata": {**inside}, "spec": {"selector": {"matchLabels": {name: "x"}}}},
        "persistentvolumeclaims": {"metadata": {**inside}, "spec": {"storageClassName": name}},
    }
    for collection, body in others.items():
        api.put(collection, body)
    running = []
    for i in range(pods):
        app = f"{name}-{i // 4}"
        size = {"cpu": "100m", "memory": 2**20 + number * pods + i // 4}
        labels = {"pod": f"{name}-{i}", name: "x"}
        fields = {"owners": [owner(others["jobs"])], **size, **_rules(name, app, i // 4)}
        running.append(member(app, f"p{i}", user=app, labels=labels, **fields))
    claim = {"name": "data", "persistentVolumeClaim": {"claimName": name}}
    port = container(ports=[{"hostPort": 1 + number % 65535}])
    waiting = [
        member(f"{name}-gang", "gang", annotations=GANG),
        member(f"{name}-lonely", "lonely", labels={"scheduling.x-k8s.io/pod-group": name}),
        member(f"{name}-parked", "parked", labels={"scheduling.x-k8s.io/pod-group": "missing"}),
        member(f"{name}-storage", "storage", volumes=[claim]),
        member(f"{name}-picky", "picky", nodeSelector={name: "x"}, annotations={Y + name: "x"}),
    ]
    bystanders = [
        member(f"{name}-gated", "gated", schedulingGates=[{"name": "gate"}]),
        member(f"{name}-foreign", "foreign", schedulerName="other", nodeName=name, containers=[port]),
    ]
    for each in running + waiting + bystanders:
        each["metadata"]["namespace"] = name
        api.put("pods", each)
    await until(lambda: all("nodeName" in each["spec"] for each in running))
    await until(lambda: all("status" in each for each in waiting))
    await asyncio.sleep(RUN_SECONDS)
    for i, each in enumerate(running[::2]):
        api.put("pods", {**each, "status": {"phase": "Succeeded" if i % 2 else "Failed"}})
    for each in running + waiting + bystanders:
        api.remove("pods", each)
    await asyncio.sleep(1)
    for collection, body in others.items():
        api.remove(collection, body)
