"""The real command, with a real API server and real cgroups."""

import json
import signal
import socket
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from tests.support.agent_process import AgentNode
from tests.support.cgroups import BATCH_CPU, BATCH_MEMORY, SPIN, sized_pod
from tests.support.kube_objects import NODES, PODS, eventually
from tests.support.needs import needs_root

pytestmark = needs_root

CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"
CONFIG_MAP = f"{CONFIG_MAPS}/volcano-agent-configuration"
BATCH = {BATCH_CPU: "50", BATCH_MEMORY: "64Mi"}


@pytest.fixture
def n1(cluster, tmp_path):
    cluster.create(CONFIG_MAPS, {"metadata": {"name": "volcano-agent-configuration"}, **config_map({})})
    with AgentNode(cluster, tmp_path, labels={}, cpu="300m") as node:
        yield node
    cluster.delete(CONFIG_MAP)


@pytest.fixture
def scheduler():
    """Keeps each report with its path and token."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.reports.append((self.path, self.headers["Authorization"], body))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.reports = []
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


def config_map(blocks, nodes=()):
    return {"data": {"colocation-config": json.dumps({"globalConfig": blocks, "nodesConfig": nodes})}}


def label(node, **labels):
    named = {name if name == "zone" else f"volcano.sh/{name}": value for name, value in labels.items()}
    node.cluster.patch(f"{NODES}/n1", {"metadata": {"labels": named}})


def borrower(name, **traits):
    return sized_pod(name, "BestEffort", offline=True, requests=BATCH, limits=BATCH, **traits)


def lent(node):
    status = node.node()["status"]
    assert status["capacity"].get(BATCH_CPU) == status["allocatable"].get(BATCH_CPU)
    return status["allocatable"].get(BATCH_CPU)


def condition(thing, kind):
    return next((each for each in thing["status"].get("conditions", ()) if each["type"] == kind), {})


def events(node, reason):
    found = node.cluster.list("/api/v1/namespaces/default/events", fieldSelector=f"reason={reason}")
    return {(event["involvedObject"]["name"], event["message"]) for event in found}


def test_a_node_is_labelled_reconfigured_killed_and_reset(n1):
    cluster, scratch = n1.cluster, n1.scratch
    early = n1.add(borrower("early"))
    untouched, version = scratch.snapshot(), n1.node()["metadata"]["resourceVersion"]
    n1.env |= {"KUBE_POD_NAME": "agent-1", "KUBE_POD_NAMESPACE": "default"}
    n1.start()
    eventually(lambda: n1.status()["online"])
    assert (scratch.snapshot(), n1.node()["metadata"]["resourceVersion"]) == (untouched, version)
    assert "pydantic" not in Path(f"/proc/{n1.process.pid}/maps").read_text()  # It would cost every node.
    assert Path(f"/proc/{n1.process.pid}/comm").read_text() == "fairfill\n"

    label(n1, oversubscription="true")
    eventually(lambda: lent(n1) == "162")  # 60% at first, of the node less a margin of a tenth.
    assert condition(n1.node(), "FairfillLending")["status"] == "True"
    assert 'volcano_agent_oversubscription_resource_quantity{node="n1",resource="cpu"} 162' in n1.get(
        "/metrics"
    )
    late = n1.add(borrower("late"))
    eventually(lambda: scratch.quota(early.main) == scratch.quota(late.main) == 50)
    with ExitStack() as idlers:
        address = "127.0.0.1", int(n1.url.rpartition(":")[2])
        first, *_ = (idlers.enter_context(socket.create_connection(address, 60)) for _ in range(70))
        # Neither they nor the node's unknown bandwidth are a reason for the kubelet to restart the agent.
        assert n1.get("/healthz").startswith("ok\n")
        assert first.recv(1) == b""
    assert "network-bandwidth-rate=1000" in n1.controls()["network-qos"]["fix"]

    mark = "volcano.sh/evicting-memory-high-watermark"
    cluster.patch(f"{NODES}/n1", {"metadata": {"annotations": {mark: "85%"}}})
    eventually(lambda: "the memory high one is '85%'" in n1.controls()["config"]["detail"])
    cluster.patch(f"{NODES}/n1", {"metadata": {"annotations": {mark: None}}})
    eventually(lambda: n1.controls()["config"]["state"] == "enforced")

    in_zone_a = {"selector": {"matchLabels": {"zone": "a"}}, "cpuQosConfig": {"enable": False}}
    cluster.patch(CONFIG_MAP, config_map({}, [in_zone_a]))
    cluster.patch(CONFIG_MAP, config_map({"evictingConfig": {"evictingCPULowWatermark": 90}}))
    eventually(lambda: "low watermark is higher" in n1.controls()["config"]["detail"])
    eventually(lambda: events(n1, "ConfigApplyFailed"))
    assert scratch.read(early.group, "cpu.idle") == "1"
    label(n1, zone="a")
    eventually(lambda: scratch.read(early.group, "cpu.idle") == "0")

    n1.process.kill()
    n1.process.wait()
    n1.kubelet.remove(late)
    reset = n1.reset()
    assert reset.returncode == 0, reset.stderr
    assert scratch.snapshot() == untouched
    assert (lent(n1), condition(n1.node(), "FairfillLending")) == (None, {})
    assert condition(n1.node(), "Ready")


def test_pressure_evicts_past_a_disruption_budget_and_switching_off_recalls_the_rest(n1, scheduler):
    cluster = n1.cluster
    budget = {
        "metadata": {"name": "keep"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"a": "b"}}},
    }
    cluster.create("/apis/policy/v1/namespaces/default/poddisruptionbudgets", budget)
    n1.add(borrower("guarded"))
    n1.scratch.start(
        n1.add(borrower("victim")).main, "true"
    ).wait()  # With more work to lose, it goes second.
    service = n1.add(sized_pod("service", "BestEffort"))
    cluster.patch(f"{PODS}/guarded", {"metadata": {"labels": {"a": "b"}}})
    for name in ("guarded", "victim"):
        cluster.patch(f"{PODS}/{name}/status", {"status": {"phase": "Running"}})
    label(n1, oversubscription="true")
    n1.scratch.set_weight("", 8000)
    n1.scratch.set_quota(service.group, 500)
    hog = n1.scratch.start(service.main, SPIN)
    (token := n1.folder / "token").write_text("secret\n")

    n1.start(
        "--evict-after=100ms",
        f"--scheduler=http://127.0.0.1:{scheduler.server_port}",
        f"--token-file={token}",
    )

    eventually(lambda: "deletionTimestamp" in cluster.get(f"{PODS}/victim")["metadata"])
    cause = condition(cluster.get(f"{PODS}/victim"), "FairfillEvicted")["message"]
    assert cause.startswith("Evict offline pod due to cpu resource pressure")
    eventually(lambda: ("victim", cause) in events(n1, "Evicted"))
    assert "cannot evict default/guarded" in n1.log()
    assert not condition(cluster.get(f"{PODS}/guarded"), "FairfillEvicted")
    eventually(lambda: condition(n1.node(), "FairfillLending")["status"] == "False")
    assert lent(n1) == "0"
    assert not n1.node()["spec"].get("taints"), "online pods are not blocked"
    assert 'fairfill_agent_evictions_total{resource="cpu"} 1.0' in n1.get("/metrics")
    path, authorization, report = eventually(lambda: scheduler.reports)[0]
    assert (path, authorization) == ("/ws/v1/agent/reports", "Bearer secret")
    cpu_times = {each["task_id"]: each["cpu_time"] for each in report["measurements"]}
    assert len(cpu_times) == 3
    assert 0 < cpu_times[service.pod["metadata"]["uid"]] <= n1.scratch.tree.cpu_time(service.group)

    hog.kill()
    eventually(lambda: condition(n1.node(), "FairfillLending")["status"] == "True")
    cluster.delete(f"{PODS}/guarded"), cluster.delete(f"{PODS}/victim")
    n1.add(borrower("recalled"))
    labels = n1.node()["metadata"]["labels"]
    cluster.patch(CONFIG_MAP, config_map({"overSubscriptionConfig": {"enable": False}}))
    recall = ("recalled", "Evict offline pod due to node overSubscription is turned off")
    eventually(lambda: recall in events(n1, "Evicted") and lent(n1) is None)

    cluster.patch(CONFIG_MAP, config_map({}))
    eventually(lambda: condition(n1.node(), "FairfillLending").get("status") == "True")
    assert n1.node()["metadata"]["labels"] == labels
    assert "deletionTimestamp" not in cluster.get(f"{PODS}/service")["metadata"]

    n1.process.send_signal(signal.SIGTERM)
    assert n1.process.wait() == 0
    assert (lent(n1), condition(n1.node(), "FairfillLending")["message"]) == ("0", "the agent has stopped")


def test_other_resource_names_are_lent_enforced_and_never_left_behind(n1):
    def on_offer():
        return {name for name in n1.node()["status"]["allocatable"] if "/" in name}

    def flags(domain):
        return [f"--extend-resource-{kind}-name={domain}/{kind}" for kind in ("cpu", "memory")]

    asked = {"a.example/cpu": "50", "a.example/memory": "64Mi"}
    pod = n1.add(sized_pod("render", "BestEffort", offline=True, requests=asked, limits=asked))
    label(n1, oversubscription="true")
    n1.start(*flags("a.example"), "--config-map=typo")
    eventually(lambda: on_offer() == set(asked) and n1.scratch.quota(pod.main) == 50)
    eventually(lambda: n1.node()["status"]["allocatable"]["a.example/cpu"] == "162")
    assert "there is no ConfigMap default/typo" in n1.controls()["config"]["detail"]

    n1.process.kill(), n1.process.wait()
    n1.start(*flags("b.example"))
    eventually(lambda: on_offer() == {"b.example/cpu", "b.example/memory"})

    n1.process.kill(), n1.process.wait()
    assert "as it was before" in n1.reset().stderr
    assert on_offer() == set()


@pytest.mark.parametrize(
    ("name", "cause"), [("cpu", "is not like example.com"), (BATCH_MEMORY, "must differ")]
)
def test_a_resource_name_that_would_overwrite_another_is_refused(n1, name, cause):
    n1.command.append(f"--extend-resource-cpu-name={name}")
    assert cause in n1.reset().stderr


def test_other_names_are_refused_for_our_scheduler_which_would_not_cap_or_bill_them(n1):
    n1.start("--extend-resource-cpu-name=a.example/cpu", "--scheduler=http://127.0.0.1:1", wait=False)
    assert n1.process.wait(60) == 1
    assert "caps and bills only kubernetes.io/batch-cpu" in n1.log()


def test_a_reset_with_the_wrong_state_folder_claims_nothing(n1):
    assert "No cgroup was restored" in n1.reset().stderr


def test_a_misspelt_node_is_named_in_the_log(cluster, tmp_path):
    with AgentNode(cluster, tmp_path) as n1:
        n1.start("--node=n11")
        eventually(lambda: "there is no node n11 yet; check --node" in n1.log())
