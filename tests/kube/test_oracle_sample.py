"""Some of YuniKorn's recorded outcomes, through a real API server. The core's own tests replay them all."""

import json
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.control_plane import Refused
from tests.support.kube_objects import eventually, member, node
from tests.support.kube_server import KubeServer, Workloads, waiting_condition

SAMPLE = (
    "hierarchy/nested-guarantees",
    "limits/group-shared",
    "placement/tag-under-tag",
    "priority/offsets-add-up",
)


def quantities(resources):
    rest = {name: str(amount) for name, amount in resources.items()}
    cpu = rest.pop("vcore", None)
    return {"cpu": cpu and f"{cpu}m", "memory": rest.pop("memory", None), "extra": rest}


def submit(cluster, app):
    parent = app["tags"].get("namespace.parentqueue")
    terms = {"yunikorn.apache.org/parentqueue": parent} if parent else {}
    work = Workloads(cluster, app["tags"].get("namespace", "default"), terms)
    priority_class = f"priority{app['priority']}"
    with suppress(Refused):
        body = {"metadata": {"name": priority_class}, "value": app["priority"]}
        cluster.create("/apis/scheduling.k8s.io/v1/priorityclasses", body)
    annotations = {
        "yunikorn.apache.org/user.info": json.dumps({"user": app["user"], "groups": app["groups"]}),
        "yunikorn.apache.org/queue": app["queue"],
    }
    sizes = [quantities(ask["resources"]) for ask in app["asks"] for _ in range(ask["count"])]
    for i, size in enumerate(sizes):
        fields = {"annotations": annotations, "priorityClassName": priority_class, **size}
        work.create(member(app["id"], f"{app['id']}-{i}", **fields))


def until_settled(cluster):
    def settled():
        pods = cluster.list("/api/v1/pods")
        return all("nodeName" in each["spec"] or waiting_condition(each) for each in pods) and pods

    return eventually(settled)


@pytest.mark.parametrize("name", SAMPLE)
def test_the_outcome_is_yunikorns(name, work, tmp_path):
    cases = json.loads((Path(__file__).parents[1] / "core" / "scenarios.json").read_text())
    (case,) = (each for each in cases if each["name"] == name)
    work.add_nodes(*(node(each["name"], **quantities(each["resources"])) for each in case["nodes"]))
    for app in case["apps"]:
        submit(work.cluster, app)

    with KubeServer(tmp_path, work.cluster.kubeconfig, queues=case["config"]) as server:
        pods = until_settled(work.cluster)
        bound = Counter(
            each["metadata"]["labels"]["applicationId"] for each in pods if "nodeName" in each["spec"]
        )
        for app_id, expected in case["expected"].items():
            app = server.app(app_id)
            queue = None if app["applicationState"] == "Rejected" else app["queueName"]
            assert (app_id, queue, bound[app_id]) == (app_id, expected["queue"], expected["allocated"])
