"""What a server finds when it starts: its own past, or YuniKorn's."""

import json
import time

import pytest

from fairfill.model.durations import SECOND
from tests.support.kube_objects import eventually, member, node
from tests.support.kube_server import KubeServer, Workloads
from tests.support.queue_files import queue_file
from tests.support.server import Server

Y = "yunikorn.apache.org/"
LEASE = "/apis/coordination.k8s.io/v1/namespaces/default/leases/fairfill"
MAPS = "/api/v1/namespaces/default/configmaps"


def config_map(name, queues):
    return {"metadata": {"name": name}, "data": {"queues.yaml": queue_file(queues)}}


def spans(server, app_id):
    return {task["name"].removeprefix("default/"): task for task in server.app(app_id)["tasks"]}


def test_after_kill_9_every_pod_is_billed_once_from_its_binding_to_its_end(work, tmp_path):
    work.add_nodes(node("n", cpu=16))
    queues = queue_file("- {name: a}\n- {name: gone}")
    with KubeServer(tmp_path, work.cluster.kubeconfig, queues=queues) as server:
        names = ["ended-before", "goes-on", "ends-unseen", "deleted-unseen"]
        work.create(
            *(member("app", name, "root.a", cpu=2) for name in names), member("old", "old", "root.gone")
        )
        work.until_bound(*names, "old")
        work.finish("ended-before")
        eventually(lambda: spans(server, "app")["ended-before"].get("end"))
        before, submitted = spans(server, "app"), server.app("app")["submissionTime"]
        server.kill()

        work.create(member("app", "ran-unseen"), member("app", "waits"))
        work.bind("ran-unseen", "n")
        end = int(time.time()) + 1
        eventually(lambda: time.time() > end)
        work.finish("ends-unseen", exit_code=3, at=end)
        work.finish("ran-unseen", at=end)
        work.delete("ran-unseen")
        work.delete("deleted-unseen")
        deleted_by = time.time_ns()
        eventually(lambda: time.time() > end + 1)
        server.queue_file.write_text(queue_file("- {name: a, resources: {max: {vcore: 1}}}"))
        server.start()

        after = spans(server, "app")
        assert len(server.app("app")["tasks"]) == 5
        assert server.app("app")["submissionTime"] == submitted
        assert all(after[name]["start"] == before[name]["start"] for name in names)
        assert after["ended-before"] == before["ended-before"]
        assert after["ends-unseen"]["end"] == after["ran-unseen"]["end"] == end * SECOND
        assert (after["ends-unseen"]["outcome"], after["ends-unseen"]["exitCode"]) == ("failed", 3)
        assert end * SECOND <= after["deleted-unseen"]["end"] <= deleted_by
        assert (after["ran-unseen"]["outcome"], after["deleted-unseen"]["outcome"]) == (
            "succeeded",
            "deleted",
        )
        assert not any(task.get("estimated") for task in after.values())
        # The lower maximum and the missing queue stop new work, and drop nothing that runs.
        assert scheduler_holds(server, "n") == {"default/goes-on", "default/old"}
        work.until_told("waits", "QueueMaximum")
        assert "Standing by" not in server.log


def test_when_the_history_is_gone_too_all_use_up_to_the_last_record_is_billed(work, tmp_path):
    def bound_at(name):
        work.create(member("app", name))
        while "nodeName" not in (pod := work.get(name))["spec"]:
            assert server.process.poll() is None
        return int(pod["metadata"]["annotations"]["fairfill.io/bound-at"])

    work.add_nodes(node("n", cpu=99))
    with KubeServer(tmp_path, work.cluster.kubeconfig) as server:
        starts = {"recorded": bound_at("recorded")}
        eventually(lambda: spans(server, "app"))
        starts |= {f"p{i}": bound_at(f"p{i}") for i in range(30)}
        server.kill()  # With the last few still unwritten.
        killed = time.time_ns()
        work.cluster.delete(work.path)
        work.cluster.patch(LEASE, {"metadata": {"annotations": {"fairfill.io/recorded-version": "x"}}})

        billed = spans(server.start(), "app")
        (last_record,) = {task["end"] for task in billed.values()}
        assert starts["recorded"] < last_record < killed
        assert all(task["estimated"] and task["start"] == starts[name] for name, task in billed.items())
        # The others would end before they began. Only the latest binding can have been unanswered then.
        assert billed.keys() >= set([name for name, start in starts.items() if start < last_record][:-1])
        assert "get estimated ends" in server.log


def test_forgetting_the_flag_for_kubernetes_does_not_end_a_clusters_applications(work, tmp_path):
    work.add_nodes(node("n"))
    work.create(member("runs", "runs"))
    with KubeServer(tmp_path, work.cluster.kubeconfig) as server:
        work.until_bound("runs")
        eventually(lambda: server.app("runs")["applicationState"] == "Running")
        run = server.app("runs")["run"]
        server.stop()

        local = Server(tmp_path)
        local.launch()
        assert local.process.wait(60) == 1
        assert "has unfinished applications of the Kubernetes cluster at" in server.log

        app = server.start().app("runs")
        assert (app["run"], app["applicationState"], len(app["tasks"])) == (run, "Running", 1)


def test_a_namespaces_quota_follows_its_annotation_even_through_a_restart(work, tmp_path):
    def annotate(quota):
        work.cluster.patch(
            "/api/v1/namespaces/edited", {"metadata": {"annotations": {Y + "namespace.quota": quota}}}
        )

    work.add_nodes(node("n", cpu=8))
    team = Workloads(work.cluster, "edited", {Y + "namespace.quota": '{"cpu": "1"}'})
    with KubeServer(tmp_path, work.cluster.kubeconfig) as server:
        team.create(*(member("one", name) for name in "abcd"))
        assert "maximum of 1," in team.until_told("d", "QueueMaximum")

        annotate('{"cpu": "2"}')
        eventually(lambda: len(team.bound()) == 2)
        annotate('{"cpu": "2"')
        eventually(lambda: "ignoring" in server.log)
        assert "maximum of 2," in server.app("one")["waiting"][0]["message"]

        server.stop()
        annotate('{"cpu": "3"}')
        server.start()
        eventually(lambda: len(team.bound()) == 3)
        assert "maximum of 3," in server.app("one")["waiting"][0]["message"]
        annotate(None)
        team.until_bound(*"abcd")


def test_quotas_outlive_their_configmap(work, tmp_path):
    def complaint():
        check = server.health()["Queue file"]
        return "" if check["Succeeded"] else check["DiagnosisMessage"]

    def write(queues):
        work.cluster.create(MAPS, config_map("yunikorn-configs", queues))
        eventually(lambda: not complaint() and "capped" in str(server.get("/ws/v1/partition/default/queues")))

    capped = "- {name: capped, resources: {max: {vcore: 1}}}"
    work.add_nodes(node("n"))
    with KubeServer(tmp_path, work.cluster.kubeconfig) as server:
        assert not complaint()
        write(capped)
        work.cluster.patch(f"{MAPS}/yunikorn-configs", {"data": {"queues.yaml": "# nothing"}})
        assert "default/yunikorn-configs: is gone or holds no queues" in eventually(complaint)
        work.cluster.delete(f"{MAPS}/yunikorn-configs")
        write(capped)
        work.cluster.delete(f"{MAPS}/yunikorn-configs")
        eventually(complaint)
        assert server.log.count("The queues stay as they were") == 2

        server.stop()
        for file in set(server.state.iterdir()) - set(server.state.glob("ledger.*")):
            file.unlink()  # As for a replica whose ledger is elsewhere.
        work.create(member("greedy", "greedy", "root.capped", cpu=2))
        server.start()
        work.until_told("greedy", "QueueMaximum")
        assert "holds no queues" in complaint()
        server.stop()
        with KubeServer(tmp_path, work.cluster.kubeconfig, "--namespace", "kube-system") as astray:
            assert "kube-system/yunikorn-configs" in astray.health()["Queue file"]["DiagnosisMessage"]
            assert astray.app("greedy")["waiting"]
            astray.stop()
        server.start()
        write("- {name: capped}")
        work.until_bound("greedy")


def scheduler_holds(server, node_name):
    running = {each["allocationKey"] for each in server.node(node_name)["allocations"]}
    apps = (server.app(app["applicationID"]) for app in server.get("/ws/v1/apps"))
    return {task["name"] for app in apps for task in app.get("tasks", ()) if task["taskId"] in running}


@pytest.mark.parametrize("after_shadowing", [False, True])
def test_taking_over_from_yunikorn_keeps_its_queues_pods_and_gangs(work, tmp_path, after_shadowing):
    work.cluster.create(MAPS, config_map("yunikorn-defaults", "- {name: ignored}"))
    work.cluster.create(
        MAPS, config_map("yunikorn-configs", "- {name: spark}\n- {name: b, maxapplications: 1}")
    )
    work.add_nodes(node("n", cpu=3))
    groups = [{"name": role, "minMember": 1, "minResource": {"cpu": 1}} for role in ("driver", "executor")]
    gang = {Y + "task-groups": json.dumps(groups)}
    theirs = {"queue": "root.spark", "schedulerName": "yunikorn"}
    marker = {"internal.yunikorn.apache.org/placeholder": "true", Y + "task-group-name": "executor"}
    work.create(
        member("pi", "driver", annotations={**gang, Y + "task-group-name": "driver"}, nodeName="n", **theirs),
        member("pi", "tg-pi-executor-x", annotations={**gang, **marker}, nodeName="n", **theirs),
        member("greedy", "greedy", "root.b", cpu=2, schedulerName="yunikorn"),
    )

    if after_shadowing:
        with KubeServer(tmp_path, work.cluster.kubeconfig, "--shadow") as shadow:
            eventually(lambda: shadow.node("n")["allocated"]["vcore"] == 2000)
            shadow.stop()

    with KubeServer(tmp_path, work.cluster.kubeconfig, "--scheduler-name", "yunikorn") as server:
        eventually(lambda: "greedy" in work.reasons())
        assert work.all().keys() == {"driver", "greedy"}
        work.create(member("pi", "executor", annotations={Y + "task-group-name": "executor"}, **theirs))
        work.until_bound("executor")

        work.create(member("first", "first", "root.b", cpu=None, schedulerName="yunikorn"))
        work.until_bound("first")
        work.create(member("second", "second", "root.b", cpu=None, schedulerName="yunikorn"))
        work.until_told("second", "ApplicationLimit")
        work.cluster.patch(f"{MAPS}/yunikorn-configs", config_map("yunikorn-configs", "- {name: b, max: 2}"))
        eventually(lambda: not server.health()["Queue file"]["Succeeded"])
        if not after_shadowing:  # A restart finds the same mistake, and goes back to the last good queues.
            server.kill()
            assert not server.start().health()["Queue file"]["Succeeded"]
            assert "root.b" in server.app("second")["waiting"][0]["message"]
        work.cluster.patch(f"{MAPS}/yunikorn-configs", config_map("yunikorn-configs", "- {name: b}"))
        work.until_bound("second")


def test_a_server_that_cannot_work_says_why_and_exits(cluster, tmp_path):
    def last_words(kubeconfig, *flags):
        server = KubeServer(tmp_path, kubeconfig, *flags).launch()
        assert server.process.wait(60) == 1
        assert "Traceback" not in server.log
        return server.log.rpartition("fairfill: ")[2]

    assert "yunikron: the cluster has no such namespace" in last_words(
        cluster.kubeconfig, "--namespace", "yunikron"
    )

    bad_queues = {
        "metadata": {"name": "yunikorn-configs"},
        "data": {"queues.yaml": queue_file("- {nmae: a}")},
    }
    cluster.create(MAPS, bad_queues)
    assert "nmae" in last_words(cluster.kubeconfig)

    cluster.create("/api/v1/namespaces/default/serviceaccounts", {"metadata": {"name": "powerless"}})
    assert "cannot list resource" in last_words(cluster.kubeconfig_for("default", "powerless"))
