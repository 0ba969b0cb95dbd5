"""Pods get nodes, or say why not."""

import time

from tests.support.kube_objects import NODES, container, eventually, member, node, pod
from tests.support.kube_server import Workloads, stamp

GPU = "nvidia.com/gpu"
BATCH_CPU = "kubernetes.io/batch-cpu"


def test_a_pod_is_bound_billed_to_its_user_and_told_by_an_event(scheduler, work):
    work.add_nodes(node("n", labels={"node.kubernetes.io/instance-type": "m5"}))
    starting = [container("sidecar", cpu=1, restartPolicy="Always"), container("init", cpu=2)]
    work.create(member("plain", "p", "root.borrower", user="ann", initContainers=starting))

    assert work.until_bound("p") == {"p": "n"}
    assert eventually(lambda: work.events("p")) == {"Scheduled": "Successfully assigned default/p to n"}
    app = scheduler.app("plain")
    assert (app["user"], app["queueName"], app["applicationState"]) == ("ann", "root.borrower", "Running")
    assert app["usedResource"] == {"vcore": 3000, "pods": 1}
    assert app["tasks"][0]["instanceType"] == "m5"


def test_best_effort_pods_count_against_a_gpu_quota(scheduler, work):
    work.add_nodes(node("n", extra={GPU: "8"}))
    work.create(*(member("gpus", f"p{i}", "root.two-gpus", cpu=None, extra={GPU: "1"}) for i in range(3)))

    assert GPU in work.until_told("p2", "QueueMaximum")
    assert work.until_bound("p0", "p1").keys() == {"p0", "p1"}
    assert scheduler.node("n")["allocated"][GPU] == scheduler.app("gpus")["usedResource"][GPU] == 2


def test_only_a_pod_that_lacks_nothing_but_a_node_is_unschedulable(scheduler, work):
    work.add_nodes(node("n", cpu=4))
    work.create(*(member("spark", f"p{i}", "root.two-cores") for i in range(6)), member("big", "big", cpu=8))

    expected = {"big": "Unschedulable", **{f"p{i}": "QueueMaximum" for i in range(2, 6)}}
    work.until_reasons_are(expected)
    assert "vcore" in eventually(lambda: work.events("big"))["FailedScheduling"]

    work.add_nodes(node("bought", cpu=8))
    assert work.until_bound("big")["big"] == "bought"


def test_another_schedulers_pod_holds_its_room_until_it_ends(scheduler, work):
    work.add_nodes(node("n", cpu=4))
    work.create(pod("theirs", cpu=3, schedulerName="default-scheduler", nodeName="n"))
    work.create(pod("their-next", schedulerName="default-scheduler"))
    work.create(member("large", "large", cpu=2), member("small", "small", cpu=1))

    work.until_told("large", "Unschedulable")
    assert work.until_bound("small").keys() == {"theirs", "small"}
    work.finish("theirs")
    assert "their-next" not in work.until_bound("large")


def test_cordons_taints_selectors_and_gates_are_honoured(scheduler, work):
    taint = {"key": "team", "value": "ml", "effect": "NoSchedule"}
    work.add_nodes(
        node("cordoned", unschedulable=True), node("tainted", taints=[taint], labels={"disk": "ssd"})
    )
    tolerant = {"tolerations": [{"key": "team", "operator": "Exists"}]}
    work.create(
        member("rules", "plain"),
        member("rules", "gated", schedulingGates=[{"name": "example.com/wait"}], **tolerant),
        member("rules", "picky", nodeSelector={"disk": "nvme"}, **tolerant),
        member("rules", "tolerant", nodeSelector={"disk": "ssd"}, **tolerant),
    )
    expected = {"plain": "Unschedulable", "picky": "Unschedulable", "gated": "SchedulingGated"}
    work.until_reasons_are(expected)
    assert work.bound() == {"tolerant": "tainted"}

    work.cluster.patch(f"{work.path}/gated", {"spec": {"schedulingGates": None}})
    assert work.until_bound("gated")["gated"] == "tainted"
    work.cluster.patch(f"{NODES}/cordoned", {"spec": {"unschedulable": False}})
    assert work.until_bound("plain")["plain"] == "cordoned"


def test_a_namespace_gives_its_queue_a_parent_and_a_quota(scheduler, work):
    work.add_nodes(node("n"))
    terms = {
        "yunikorn.apache.org/parentqueue": "teams",
        "yunikorn.apache.org/namespace.quota": '{"cpu": "1"}',
    }
    limited = Workloads(work.cluster, "limited", terms)
    limited.create(pod("first"), pod("second"))

    limited.until_told("second", "QueueMaximum")
    app = scheduler.app("yunikorn-limited-autogen")
    assert (app["queueName"], app["user"]) == ("root.teams.limited", "nobody")


def test_nobody_joins_another_namespaces_application(scheduler, work):
    work.add_nodes(node("n"))
    work.create(member("coveted", "p", "root.owner", user="ann"))
    work.until_bound("p")
    elsewhere = Workloads(work.cluster, "elsewhere")
    elsewhere.create(member("coveted", "p", "root.borrower", user="bob"))
    elsewhere.until_bound("p")

    bob = eventually(lambda: scheduler.app("coveted@elsewhere"))
    assert (bob["user"], bob["queueName"]) == ("bob", "root.borrower")
    assert len(scheduler.app("coveted")["tasks"]) == 1


def test_the_pods_of_a_rejected_application_fail_with_the_cause(scheduler, work):
    work.create(member("nowhere", "p", "root..typo"))

    eventually(lambda: work.get("p")["status"]["phase"] == "Failed")
    assert work.get("p")["status"]["reason"] == "ApplicationRejected"
    assert scheduler.app("nowhere")["applicationState"] == "Rejected"


def test_a_resized_pod_is_billed_at_each_size(scheduler, work):
    work.add_nodes(node("n", cpu=4))
    work.create(member("grows", "p", cpu=1))
    work.until_bound("p")
    bigger = {"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "3"}}}]}}
    work.cluster.patch(f"{work.path}/p/resize", bigger, "strategic")

    eventually(lambda: scheduler.node("n")["allocated"]["vcore"] == 3000)
    before, after = scheduler.app("grows")["tasks"]
    assert (before["resource"]["vcore"], before["outcome"], before["end"]) == (
        1000,
        "resized",
        after["start"],
    )


def test_nothing_is_lent_on_a_node_whose_agent_has_gone_quiet(scheduler, work):
    def heartbeat(age):
        return {"type": "FairfillLending", "status": "True", "lastHeartbeatTime": stamp(time.time() - age)}

    lending = node("n", extra={BATCH_CPU: "2000"})
    lending["status"]["conditions"].append(heartbeat(age=3600))
    work.add_nodes(lending)
    work.create(
        member("lent", "borrows", cpu=None, extra={BATCH_CPU: "1000"}),
        member("lent", "offline", annotations={"volcano.sh/qos-level": "BE"}),
        member("lent", "online"),
    )
    eventually(lambda: work.reasons().keys() == {"borrows", "offline"})
    assert work.bound() == {"online": "n"}

    work.cluster.patch(f"{NODES}/n/status", {"status": {"conditions": [heartbeat(age=0)]}}, "strategic")
    work.until_bound("borrows", "offline")


def test_a_condition_counts_lent_cpu_as_the_pod_does(scheduler, work):
    work.add_nodes(node("n", extra={BATCH_CPU: "200"}))
    work.create(member("millicores", "p", cpu=None, extra={BATCH_CPU: "500"}))

    message = work.until_told("p", "Unschedulable")
    assert f"take 500 {BATCH_CPU}" in message and f"at most 200 {BATCH_CPU}" in message
    assert "take 0.5 lent vcore" in scheduler.app("millicores")["waiting"][0]["message"]
