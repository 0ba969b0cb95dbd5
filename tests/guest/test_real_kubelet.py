"""The scheduler and the agent, with the chart's permissions, beside a real kubelet and containerd."""

import json

import pytest

from tests.support.chart import Installation, scheduler_kubeconfig
from tests.support.control_plane import ControlPlane
from tests.support.guest import NEEDS
from tests.support.guest_kubelet import IMAGE, NODE, GuestNode
from tests.support.kube_objects import NODES, eventually, member
from tests.support.kube_server import KubeServer, Workloads
from tests.support.needs import needs_programs

pytestmark = [*NEEDS, needs_programs("nft"), pytest.mark.timeout(900)]

PATIENCE = 240
MIB = 2**20
CONFIG = {
    "globalConfig": {"evictingConfig": {"evictingMemoryHighWatermark": 20, "evictingMemoryLowWatermark": 10}}
}
OFFLINE = {"volcano.sh/qos-level": "BE"}
BORROWED = {"kubernetes.io/batch-cpu": "300", "kubernetes.io/batch-memory": "64Mi"}


def shell_pod(name, script, **fields):
    pod = member(name, name, hostNetwork=True, restartPolicy="Never", **fields)
    pod["spec"]["containers"][0] |= {
        "image": IMAGE,
        "imagePullPolicy": "Never",
        "command": ["/sh", "-c", script],
    }
    return pod


def hold(mebibytes):
    return f"dd if=/dev/zero bs={mebibytes}M count=1 | sleep 3600"


def soon(check):
    return eventually(check, PATIENCE)


@pytest.fixture
def plane(tmp_path):
    with ControlPlane(tmp_path / "plane") as plane:
        yield plane


@pytest.fixture
def guest(tmp_path, plane):
    with GuestNode(tmp_path / "guest", plane) as guest:
        yield guest


@pytest.fixture
def server(tmp_path, plane, guest):
    """With the guest as its one node. The agent starts before the kubelet has made any cgroup."""
    with KubeServer(tmp_path / "server", scheduler_kubeconfig(plane)) as server:
        guest.set_up(server.url.rpartition(":")[2])
        plane.create(NODES, {"metadata": {"name": NODE, "labels": {"volcano.sh/oversubscription": "true"}}})
        agent = Installation(plane).template("/apis/apps/v1/namespaces/fairfill/daemonsets/fairfill-agent")
        binding = {"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Node", "name": NODE}}}
        account = f"/api/v1/namespaces/fairfill/serviceaccounts/{agent['serviceAccountName']}"
        (guest.folder / "agent.json").write_text(json.dumps(CONFIG))
        guest.start_agent(
            plane.create(f"{account}/token", binding)["status"]["token"],
            agent["containers"][0]["securityContext"]["capabilities"]["add"],
            f"--config={guest.folder}/agent.json --scheduler={server.url} --evict-after=3s",
        )
        guest.start_containerd()
        guest.start_kubelet()
        yield server


def test_an_offline_pod_borrows_is_limited_outlives_a_kubelet_restart_and_is_evicted(plane, guest, server):
    pods = Workloads(plane)

    def start(pod):
        uid = pods.create(pod)["metadata"]["uid"]
        return f"pod{uid}"

    def until_running(*names):
        soon(lambda: all(pods.get(name)["status"]["phase"] == "Running" for name in names))

    # Lent capacity is all that the first pod asks for, so it can start only once the agent has spoken.
    spinner = start(
        shell_pod(
            "spinner", f"{hold(8)} & while :; do :; done", cpu=None, extra=BORROWED, annotations=OFFLINE
        )
    )
    sleeper = start(shell_pod("sleeper", "sleep 3600", cpu="100m", annotations=OFFLINE))
    until_running("spinner", "sleeper")

    soon(lambda: guest.cgroup(f"besteffort/{spinner}/memory.max") == str(64 * MIB))
    soon(lambda: guest.cgroup(f"burstable/{sleeper}/cpu.idle") == "1")
    soon(lambda: guest.cgroup(f"besteffort/{spinner}/cpu.max") in ("30000 100000", "150000 500000"))
    soon(lambda: "nr_throttled 0" not in guest.cgroup(f"besteffort/{spinner}/cpu.stat"))

    guest.end("kubelet")
    guest.start_kubelet()
    soon(lambda: guest.log("kubelet").count("Starting kubelet main sync loop") == 2)

    # That it starts this pod shows that the new kubelet works.
    pods.create(shell_pod("service", hold(450), cpu="100m"))
    until_running("service")
    soon(lambda: "spinner" not in pods.all())

    def evicted_and_measured():
        app = server.app("spinner")
        return app if "outcome" in app["tasks"][0] and "measured" in app else None

    app = soon(evicted_and_measured)
    (task,) = app["tasks"]
    assert (task["nodeId"], task["outcome"]) == (NODE, "evicted")
    assert "memory" in task["detail"]
    assert task["resource"]["kubernetes.io/batch-cpu"] == 300
    assert 0 < app["measured"]["cpuTime"] < 3 * app["measured"]["requestedCpuTime"]
    assert "kubernetes.io/batch-cpu" in next(iter(app["resourceHistory"]["preemptedResource"].values()))

    def enforced():
        controls = server.node(NODE)["agent"]["status"]["controls"]
        assert not [control for control in controls if control["state"] == "failed"]
        return {control["name"] for control in controls if control["state"] == "enforced"}

    soon(lambda: enforced() >= {"cpu-qos", "memory-qos", "limits", "eviction"})
    assert pods.get("service")["status"]["phase"] == "Running"
    assert guest.is_running("kubelet")
    assert "Failed to start ContainerManager" not in guest.log("kubelet")
    assert "Failed to update QoS cgroup configuration" not in guest.log("kubelet")
    assert "Traceback" not in guest.log("agent")
