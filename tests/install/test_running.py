"""The scheduler and the agent at work, with the chart's own arguments and no rights but the chart's."""

import json
from contextlib import contextmanager

import pytest

from fairfill.client.api import ApiError, Client
from fairfill.kube import names
from fairfill.kube.constraints.storage_objects import SELECTED_NODE
from tests.support.cgroups import BATCH_CPU, Kubelet, Scratch, sized_pod
from tests.support.chart import APPS, HERE, REGISTRATION
from tests.support.control_plane import Refused
from tests.support.kube_objects import NODES, PODS, eventually, node, pod
from tests.support.kube_server import Workloads
from tests.support.needs import needs_root
from tests.support.random_clusters import DRIVER, STORAGE, claim, mounting, storage_class, volume

AGENTS = f"{APPS}/daemonsets/fairfill-agent"


class Served:
    def __init__(self, installed):
        self.plane = installed.plane
        self.url = f"https://localhost:{installed.ports['api']}"
        self.ca = installed.folder / "ca.crt"
        self.ca.write_text(self.plane.get(f"{HERE}/configmaps/fairfill-ca")["data"]["ca.crt"])

    def holding(self, token):
        return Client(self.url, token, self.ca)

    def of(self, person):
        return self.holding(self.plane.token_for("default", person))

    def is_ready(self):
        try:
            return self.of("auditor").queues()
        except ApiError:
            return False


@pytest.fixture(scope="module")
def api(installed):
    with installed.running(installed.template(f"{APPS}/deployments/fairfill-scheduler")) as process:
        api = Served(installed)
        eventually(lambda: process.poll() is not None or api.is_ready())
        assert process.poll() is None
        yield api


def submit(plane, person, name, queue, host, namespace="default", app=None, **more):
    labels = {names.APP_ID: app or name, names.QUEUE: f"root.{queue}"}
    body = pod(name, labels=labels, nodeSelector={"kubernetes.io/hostname": host}, **more)
    path = f"/api/v1/namespaces/{namespace}/pods"
    return plane.request("POST", path, body, token=plane.token_for("default", person))


def test_people_see_their_own_work_and_a_viewer_sees_all(installed, api):
    plane = installed.plane
    plane.create(NODES, node("shared"))
    submit(plane, "ann", "hers", "research", "shared")
    Workloads(plane).until_bound("hers")
    submit(plane, "bob", "intruder", "spare", "shared", namespace="team-a", app="hers")

    def seen_by(person):
        apps = api.of(person).get("/ws/v1/apps", list[dict])
        return {
            (app["applicationID"], app["user"].rpartition(":")[2], app["queueName"])
            for app in apps
            if app["applicationID"].startswith("hers")
        }

    eventually(lambda: len(seen_by("auditor")) == 2)
    assert seen_by("ann") == {("hers", "ann", "root.research")}
    assert seen_by("bob") == {("hers@team-a", "bob", "root.spare")}
    for token in ("", "made-up"):
        with pytest.raises(ApiError) as refusal:
            api.holding(token).apps()
        assert refusal.value.status == 401


def test_the_scheduler_may_do_all_its_kinds_of_writing(installed, api):
    plane, work = installed.plane, Workloads(installed.plane)
    claims = "/api/v1/namespaces/default/persistentvolumeclaims"
    work.add_nodes(node("small", cpu=1), node("storing"))

    submit(plane, "bob", "victim", "spare", "small")
    work.until_bound("victim")
    submit(plane, "ann", "owner", "research", "small")
    assert "victim" not in work.until_bound("owner")
    eventually(lambda: work.events("owner").get("Scheduled"))

    group = {"name": "all", "minMember": 2, "minResource": {"cpu": "1"}, "nodeSelector": {"not": "yet"}}
    gang = {names.TASK_GROUPS: json.dumps([group]), names.TASK_GROUP_NAME: "all"}
    submit(plane, "ann", "gang", "research", "absent", annotations=gang)
    work.until_told("gang", "Unschedulable")
    eventually(lambda: work.all(labelSelector=names.STAND_IN))
    work.delete("gang")
    eventually(lambda: not work.all(labelSelector=names.STAND_IN))

    submit(plane, "ann", "database", "research", "storing", volumes=mounting("new", "old"))
    plane.create(f"{STORAGE}/storageclasses", storage_class("cloud", DRIVER))
    plane.create(f"{STORAGE}/storageclasses", storage_class("local", "kubernetes.io/no-provisioner"))
    plane.create("/api/v1/persistentvolumes", volume("old", 5, storageClassName="local"))
    plane.patch("/api/v1/persistentvolumes/old/status", {"status": {"phase": "Available"}})
    eventually(lambda: "does not exist" in work.events("database").get("FailedScheduling", ""))
    for name, size, kind in (("old", 5, "local"), ("new", 50, "cloud")):
        plane.create(claims, claim(name, size, storageClassName=kind))
    eventually(lambda: SELECTED_NODE in plane.get(f"{claims}/new")["metadata"].get("annotations", ()))
    assert "database" not in work.bound()
    reserved = eventually(lambda: plane.get("/api/v1/persistentvolumes/old")["spec"].get("claimRef"))
    assert reserved["name"] == "old"
    plane.create("/api/v1/persistentvolumes", volume("new", 50, storageClassName="cloud"))
    for name in ("old", "new"):
        bound = claim(name, volumeName=name)
        plane.patch(f"{claims}/{name}", {"metadata": bound["metadata"], "spec": {"volumeName": name}})
    work.until_bound("database")

    assert "forbidden" not in installed.log("scheduler").lower()


class AgentsNode:
    def __init__(self, installed, api, scratch):
        self.installed, self.plane, self.api, self.scratch = installed, installed.plane, api, scratch

    def agent_pod(self):
        """The DaemonSet's pod for n1, once the controller has made it."""
        found = self.plane.list(f"{HERE}/pods", labelSelector="app.kubernetes.io/component=agent")
        return next((each for each in found if '"n1"' in json.dumps(each["spec"]["affinity"])), None)

    def start_pod(self):
        name = eventually(self.agent_pod)["metadata"]["name"]
        self.plane.create(
            f"{HERE}/pods/{name}/binding", {"metadata": {"name": name}, "target": {"name": "n1"}}
        )
        request = {"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": name}}}
        self.token = self.plane.create(f"{HERE}/serviceaccounts/fairfill-agent/token", request)["status"][
            "token"
        ]
        (self.installed.folder / "token").write_text(self.token)
        return name

    @contextmanager
    def running(self, which):
        made = self.agent_pod()
        fields = {"spec.nodeName": "n1", "status.hostIP": "127.0.0.1"}
        fields |= {f"metadata.{key}": made["metadata"][key] for key in ("name", "namespace")}
        with self.installed.running(
            made["spec"],
            f"--scheduler={self.api.url}",  # There is no cluster DNS here, and no mounted token.
            f"--token-file={self.installed.folder / 'token'}",
            container=made["spec"][which][0],
            fields=fields,
            token=self.token,
            mounts={"/host/sys/fs": self.scratch.sys_fs},
        ) as process:
            yield process

    def patch(self, path, body):
        self.plane.request("PATCH", path, body, "application/merge-patch+json", self.token)

    def lent(self):
        return self.plane.get(f"{NODES}/n1")["status"]["allocatable"].get(BATCH_CPU)


@needs_root
def test_the_agent_keeps_to_its_own_node_and_uninstalling_leaves_the_node_as_it_was(installed, api, tmp_path):
    plane = installed.plane
    plane.delete(NODES)
    plane.create(
        NODES, node("n1", 64, "8Gi", {"volcano.sh/oversubscription": "true", "kubernetes.io/os": "linux"})
    )
    plane.create(NODES, node("n2"))
    plane.create(PODS, pod("elsewhere", nodeName="n2", schedulerName="default-scheduler"))
    with Scratch(tmp_path) as scratch, plane.controller_manager("daemonset,job"):
        Kubelet(scratch).admit(plane.create(PODS, sized_pod("batch", "Burstable", offline=True)))
        before = scratch.snapshot(), plane.get(f"{NODES}/n1")["status"]
        n1 = AgentsNode(installed, api, scratch)
        first = n1.start_pod()

        with n1.running("containers") as agent:
            eventually(lambda: n1.lent() is not None and scratch.snapshot() != before[0])
            eventually(lambda: api.of("auditor").node("n1").agent)
            assert api.holding(n1.token).get("/ws/v1/apps", list) == []
            n1.patch(f"{PODS}/batch/status", {"status": {"message": "seen"}})
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "batch"}}
            plane.request("POST", f"{PODS}/batch/eviction", eviction, token=n1.token, dryRun="All")
            for name, answer in (("elsewhere", "only the pods on its own node"), ("gone", "^404")):
                eviction["metadata"]["name"] = name
                with pytest.raises(Refused, match=answer):
                    plane.request("POST", f"{PODS}/{name}/eviction", eviction, token=n1.token, dryRun="All")
            with pytest.raises(Refused, match="no labels"):
                n1.patch(f"{NODES}/n1/status", {"metadata": {"labels": {"pool": "payments"}}})
            for path in (f"{NODES}/n2", f"{PODS}/elsewhere"):
                with pytest.raises(Refused, match="only its own node"):
                    n1.patch(f"{path}/status", {"status": {"phase": "Running"}})

            helm = installed.helm("uninstall", "fairfill")
            (job,) = eventually(lambda: plane.list(f"{HERE}/pods", labelSelector="job-name=fairfill-reset"))
            with installed.running(job["spec"]) as reset_agents:
                eventually(lambda: "deletionTimestamp" in n1.agent_pod()["metadata"])
                agent.terminate()
                agent.wait()
                plane.delete(f"{HERE}/pods/{first}")
                second = n1.start_pod()
                with n1.running("initContainers") as reset:
                    assert reset.wait() == 0
                assert reset_agents.poll() is None
                ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
                plane.patch(f"{HERE}/pods/{second}/status", {"status": ready})
                assert reset_agents.wait() == 0
            plane.patch(f"{HERE}/pods/{job['metadata']['name']}/status", {"status": {"phase": "Succeeded"}})
            output, _ = helm.communicate()

        try:
            assert helm.returncode == 0, output
            assert (scratch.snapshot(), plane.get(f"{NODES}/n1")["status"]) == before
            for gone in (REGISTRATION, AGENTS, f"{HERE}/serviceaccounts/fairfill-reset"):
                with pytest.raises(Refused, match="404"):
                    plane.get(gone)
            assert plane.get(f"{HERE}/persistentvolumeclaims/fairfill-ledger")
        finally:
            installed.set_up()
