import asyncio
from functools import wraps

import pytest

from fairfill.kube.constraints.provisioning import VolumeError
from fairfill.kube.constraints.storage_objects import SELECTED_NODE
from fairfill.kubeclient.api import ApiError
from tests.support.constrained import watching
from tests.support.kube_objects import eventually, node, pod
from tests.support.random_clusters import (
    DRIVER,
    HOST,
    STORAGE,
    claim,
    mounting,
    on_nodes,
    storage_class,
    volume,
)

CLAIMS, VOLUMES = "/api/v1/namespaces/default/persistentvolumeclaims", "/api/v1/persistentvolumes"
NODES = node("n1"), node("n2")


def in_a_loop(test):
    return wraps(test)(lambda **fixtures: asyncio.run(test(**fixtures)))


async def until(check):
    return await asyncio.to_thread(eventually, check)


def add_local_volume(cluster, name, gibibytes, host):
    cluster.create(
        VOLUMES, volume(name, gibibytes, storageClassName="local", nodeAffinity=on_nodes(HOST, host))
    )
    cluster.patch(f"{VOLUMES}/{name}/status", {"status": {"phase": "Available"}})


@pytest.fixture
def cluster(cluster):
    cluster.create(f"{STORAGE}/storageclasses", storage_class("local", "kubernetes.io/no-provisioner"))
    cluster.create(f"{STORAGE}/storageclasses", storage_class("cloud", DRIVER))
    return cluster


@in_a_loop
async def test_a_pod_is_held_back_until_its_claim_can_be_used(cluster):
    waiting = pod("db", volumes=mounting("data"))
    async with watching(cluster, *NODES) as scene:
        assert scene.task(waiting).held_back == "its volume claim default/data does not exist"

        cluster.create(CLAIMS, claim("data", storageClassName="late"))
        await until(lambda: "db" in scene.woken)
        assert scene.task(waiting).held_back == "its volume claim default/data is not bound yet"

        scene.woken.clear()
        cluster.create(f"{STORAGE}/storageclasses", storage_class("late", DRIVER))
        await until(lambda: "db" in scene.woken)
        assert scene.accepting(scene.task(waiting)) == {"n1", "n2"}

        scene.woken.clear()
        cluster.delete(f"{CLAIMS}/data")
        await until(lambda: "db" in scene.woken)
        assert scene.task(waiting).held_back == "its volume claim default/data is being deleted"


@in_a_loop
async def test_an_ephemeral_volume_must_belong_to_its_pod(cluster):
    body = claim("job-scratch", storageClassName="cloud")
    owner = {"apiVersion": "v1", "kind": "Pod", "name": "job", "uid": "job", "controller": True}
    body["metadata"]["ownerReferences"] = [owner]
    cluster.create(CLAIMS, body)
    job = pod("job", volumes=[{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {}}}])

    async with watching(cluster, *NODES) as scene:
        assert scene.task(job).held_back == ""
        job["metadata"]["uid"] = "a-namesake"
        assert "does not own" in scene.task(job).held_back


@in_a_loop
async def test_the_smallest_local_volume_is_promised_once_and_bound_before_the_pod(cluster):
    for name, size, host in (("tiny", 1, "n2"), ("right", 5, "n1"), ("huge", 50, "n1")):
        add_local_volume(cluster, name, size, host)
    for name, size in (("first", 2), ("second", 20), ("third", 2)):
        cluster.create(CLAIMS, claim(name, size, storageClassName="local"))

    async with watching(cluster, *NODES) as scene:
        first, second = (scene.place(pod(name, volumes=mounting(name)), "n1") for name in ("first", "second"))
        third = scene.task(pod("third", volumes=mounting("third")))
        assert scene.accepting(third) == set()
        scene.constraints.remove(second, "n1")
        assert scene.accepting(third) == {"n1"}

        with cluster.controller_manager("persistentvolume-binder"):
            await scene.constraints.prepare(first, "n1")

    assert cluster.get(f"{CLAIMS}/first")["spec"]["volumeName"] == "right"


@in_a_loop
async def test_a_volume_that_another_scheduler_has_just_taken_is_not_overwritten(cluster):
    add_local_volume(cluster, "only", 1, "n1")
    cluster.create(CLAIMS, claim("data", storageClassName="local"))

    async with watching(cluster, *NODES) as scene:
        task = scene.place(pod("db", volumes=mounting("data")), "n1")
        cluster.patch(f"{VOLUMES}/only", {"spec": {"claimRef": {"namespace": "default", "name": "theirs"}}})
        with pytest.raises(ApiError, match="409"):
            await scene.constraints.prepare(task, "n1")

    assert cluster.get(f"{VOLUMES}/only")["spec"]["claimRef"]["name"] == "theirs"


@pytest.mark.parametrize("provisioned_on", ["n1", "n2", None])
@in_a_loop
async def test_pods_that_share_a_new_volume_wait_for_the_provisioner(cluster, provisioned_on):
    cluster.create(CLAIMS, claim("data", storageClassName="cloud"))

    async with watching(cluster, *NODES) as scene:
        tasks = [scene.place(pod(name, volumes=mounting("data")), "n1") for name in "ab"]
        assert scene.accepting(tasks[0]) == {"n1"}
        waits = asyncio.gather(
            *(scene.constraints.prepare(task, "n1") for task in tasks), return_exceptions=True
        )
        await until(
            lambda: cluster.get(f"{CLAIMS}/data")["metadata"].get("annotations") == {SELECTED_NODE: "n1"}
        )
        assert not waits.done()

        if provisioned_on:
            cluster.create(VOLUMES, volume("new", nodeAffinity=on_nodes(HOST, provisioned_on)))
            bound = claim("data", volumeName="new")
            cluster.patch(f"{CLAIMS}/data", {"metadata": bound["metadata"], "spec": {"volumeName": "new"}})
        else:
            cluster.patch(f"{CLAIMS}/data", {"metadata": {"annotations": None}})
        outcomes = [type(outcome) for outcome in await waits]

        assert outcomes == [type(None) if provisioned_on == "n1" else VolumeError] * 2
        assert scene.accepting(tasks[0]) == ({provisioned_on} if provisioned_on else {"n1", "n2"})


@in_a_loop
async def test_a_budget_covers_its_namespaces_pods_except_those_it_has_counted(cluster):
    budgets = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
    for name, spec in {
        "web": {"selector": {"matchLabels": {"app": "web"}}},
        "all": {"selector": {}},
        "none": {},
    }.items():
        cluster.create(budgets, {"metadata": {"name": name}, "spec": spec})
    status = {"disruptionsAllowed": 2, "disruptedPods": {"going": "2027-01-01T00:00:00Z"}}
    cluster.patch(f"{budgets}/web/status", {"status": status})

    async with watching(cluster) as scene:

        def covering(name, namespace="default"):
            return dict(
                scene.constraints.disruption_budgets(scene.task(pod(name, labels={"app": "web"}), namespace))
            )

        assert covering("web") == {"default/web": 2, "default/all": 0}
        assert covering("going") == {"default/all": 0}
        assert covering("web", "elsewhere") == {}
