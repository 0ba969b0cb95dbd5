"""Gangs as Spark, KubeRay and the scheduler-plugins write them, and preemption."""

import json

import pytest

from fairfill.model.durations import SECOND
from tests.support.kube_objects import NODES, eventually, member, node, owner, pod

Y = "yunikorn.apache.org/"
STAND_INS = {"labelSelector": "fairfill.io/stand-in"}
GARBAGE_COLLECTED = {"type": "DisruptionTarget", "status": "True", "reason": "DeletionByPodGC"}
DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
POD_GROUPS = "/apis/scheduling.x-k8s.io/v1alpha1/namespaces/default/podgroups"


def group(name, members, cpu="1", **more):
    return {"name": name, "minMember": members, "minResource": {"cpu": cpu}, **more}


def in_gang(name, groups=None, parameters=None):
    written = {"task-groups": groups and json.dumps(groups), "schedulingPolicyParameters": parameters}
    return {Y + key: value for key, value in {"task-group-name": name, **written}.items() if value}


def spark(app_id, name, role, groups=None, **fields):
    labels = {"spark-app-selector": app_id, "spark-role": role, "queue": "root.borrower"}
    return pod(name, labels=labels, annotations=in_gang(f"spark-{role}", groups), **fields)


def test_spark_brings_nodes_for_executors_that_do_not_exist_and_keeps_their_room(scheduler, work):
    work.add_nodes(node("small", cpu=1))
    groups = [group("spark-driver", 1), group("spark-executor", 2, nodeSelector={"pool": "spark"})]
    driver = work.create(spark("pi", "driver", "driver", groups))

    eventually(lambda: list(work.reasons().values()) == ["Unschedulable"] * 3)
    for stand_in in work.all(**STAND_INS).values():
        assert stand_in["spec"]["nodeSelector"] == {"pool": "spark"}
        assert stand_in["spec"]["containers"][0]["resources"]["requests"] == {"cpu": "1"}
    assert work.bound() == {}

    work.add_nodes(node("bought", cpu=2, labels={"pool": "spark"}))
    work.until_bound("driver")
    eventually(lambda: work.all().keys() == {"driver"})
    work.create(member("intruder", "intruder"))
    eventually(lambda: "intruder" in work.reasons())

    fields = {"owners": [owner(driver)], "nodeSelector": {"pool": "spark"}}
    work.create(*(spark("pi", name, "executor", **fields) for name in ("one", "two")))
    assert work.until_bound("one", "two") == {"driver": "small", "one": "bought", "two": "bought"}


def test_a_gang_that_its_quota_holds_back_gets_no_stand_ins(scheduler, work):
    work.add_nodes(node("n", cpu=1))
    work.create(member("first", "first", "root.two-cores"))
    work.until_bound("first")
    work.create(member("over", "over", "root.two-cores", annotations=in_gang("all", [group("all", 2)])))

    work.until_told("over", "QueueMaximum")
    assert not work.all(**STAND_INS)


def test_a_ray_cluster_starts_whole_although_one_of_its_groups_is_empty(scheduler, work):
    work.add_nodes(node("a", cpu=2))
    groups = [group("headgroup", 1), group("workers", 2), group("elastic", 0)]
    roles = {"head": "headgroup", "worker-1": "workers", "worker-2": "workers"}
    work.create(*(member("ray", name, annotations=in_gang(role, groups)) for name, role in roles.items()))

    work.until_reasons_are(dict.fromkeys(roles, "Unschedulable"))
    assert work.bound() == {}
    work.add_nodes(node("b", cpu=1))
    work.until_bound(*roles)


def test_at_the_timeout_a_hard_gang_fails_and_a_soft_one_starts_singly(scheduler, work):
    work.add_nodes(node("n", cpu=2))
    for style in ("Hard", "Soft"):
        parameters = f"placeholderTimeoutInSeconds=1 gangSchedulingStyle={style}"
        work.create(member(style, style.lower(), annotations=in_gang("all", [group("all", 3)], parameters)))

    eventually(lambda: work.get("hard")["status"].get("reason") == "ResourceReservationTimeout")
    assert work.until_bound("soft").keys() == {"soft"}
    eventually(lambda: not work.all(**STAND_INS))


def test_unreadable_task_groups_draw_a_warning_and_ordinary_scheduling(scheduler, work):
    work.add_nodes(node("n"))
    work.create(member("typo", "p", annotations=in_gang("all", [group("all", 9, cpu="lots")])))

    work.until_bound("p")
    assert "'lots' is not a quantity" in eventually(lambda: work.events("p").get("TaskGroupsError"))


@pytest.fixture(scope="module", autouse=True)
def pod_group_kind(control_plane):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "scheduling.x-k8s.io",
        "scope": "Namespaced",
        "names": {"plural": "podgroups", "kind": "PodGroup"},
        "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
    }
    control_plane.create(DEFINITIONS, {"metadata": {"name": "podgroups.scheduling.x-k8s.io"}, "spec": spec})


def test_a_pod_group_waits_for_its_object_and_then_for_all_its_members(scheduler, work):
    work.add_nodes(node("n"))
    labels = {"scheduling.x-k8s.io/pod-group": "mpi"}
    work.create(pod("one", labels=labels))
    work.until_told("one", "PodGroupMissing")

    kind = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup"}
    work.cluster.create(POD_GROUPS, {**kind, "metadata": {"name": "mpi"}, "spec": {"minMember": 2}})
    work.until_told("one", "WaitingForGangMembers")
    work.create(pod("two", labels=labels))
    work.until_bound("one", "two")


def test_a_victim_is_evicted_with_its_grace_period_and_billed_once_as_preempted(scheduler, work):
    work.add_nodes(node("n", cpu=2))
    graceful = {"queue": "root.borrower", "terminationGracePeriodSeconds": 600}
    work.create(member("sweep", "victim", **graceful))
    work.create(member("sweep", "opted-out", annotations={Y + "allow-preemption": "false"}, **graceful))
    work.until_bound("victim", "opted-out")
    work.create(member("training", "asker", "root.owner"))

    work.until_told("asker", "Preempting")

    def conditions():
        found = work.get("victim")["status"]["conditions"]
        return {(each["type"], each["status"], each.get("reason")) for each in found}

    eventually(lambda: ("DisruptionTarget", "True", "PreemptionByScheduler") in conditions())
    assert "training" in eventually(lambda: work.events("victim").get("Preempted"))
    assert "asker" not in work.bound()

    work.finish("victim", exit_code=0)  # It handles SIGTERM.
    work.delete("victim")
    assert work.until_bound("asker").keys() == {"asker", "opted-out"}
    outcomes = sorted((task["name"], task.get("outcome")) for task in scheduler.app("sweep")["tasks"])
    assert outcomes == [("default/opted-out", None), ("default/victim", "preempted")]


def test_a_disruption_budget_shields_its_pod_until_it_allows_an_eviction(scheduler, work):
    budgets = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"applicationId": "guarded"}}}
    work.cluster.create(budgets, {"metadata": {"name": "guard"}, "spec": spec})
    work.add_nodes(node("n", cpu=1))
    work.create(member("guarded", "guarded", "root.borrower"))
    work.until_bound("guarded")
    work.set_status("guarded", phase="Running", conditions=[{"type": "Ready", "status": "True"}])
    work.create(member("patient", "patient", "root.owner"))

    eventually(lambda: scheduler.app("patient")["waitTime"] > SECOND)  # Ten times its preemption delay.
    assert work.bound() == {"guarded": "n"}
    allowing = {"observedGeneration": 1, "disruptionsAllowed": 1, "currentHealthy": 2, "desiredHealthy": 1}
    work.cluster.patch(f"{budgets}/guard/status", {"status": allowing})
    assert work.until_bound("patient") == {"patient": "n"}


def test_a_gang_member_lost_with_its_node_is_replaced_before_older_work(scheduler, work):
    work.add_nodes(node("a", cpu=1), node("b", cpu=1))
    in_pair = {"annotations": in_gang("all", [group("all", 2)])}
    work.create(member("pair", "one", **in_pair), member("pair", "two", **in_pair))
    lost = work.until_bound("one", "two")["two"]
    work.create(member("rival", "rival", "root.borrower"))
    work.until_told("rival", "Unschedulable")

    work.cluster.delete(f"{NODES}/{lost}")
    eventually(lambda: len(scheduler.get("/ws/v1/partition/default/nodes")) == 1)
    work.set_status("two", phase="Failed", conditions=[GARBAGE_COLLECTED])
    work.create(member("pair", "three", **in_pair))
    work.until_told("three", "Unschedulable")
    work.add_nodes(node("c", cpu=1))

    assert "rival" not in work.until_bound("three")
    assert [task["name"] for task in scheduler.app("pair")["tasks"] if task.get("outcome") == "lost"] == [
        "default/two"
    ]


def test_a_daemon_set_pod_clears_its_own_node(scheduler, work):
    work.add_nodes(node("n", cpu=1))
    work.create(member("filler", "filler", "root.borrower"))
    work.until_bound("filler")
    pinned = {
        "nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n"]}]}]
    }
    daemon_set = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "logs", "uid": "1"}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": pinned}}
    work.create(member("daemon", "daemon", owners=[daemon_set], affinity=affinity))

    assert work.until_bound("daemon") == {"daemon": "n"}
