import json
from functools import partial

import pytest

from fairfill.kube.names import USER_INFO
from tests.support.chart import HERE
from tests.support.control_plane import Refused
from tests.support.kube_objects import PODS, container, eventually, pod

ANN, BOB = "system:serviceaccount:default:ann", "system:serviceaccount:default:bob"
CLAIMING_ANN = {USER_INFO: json.dumps({"user": ANN, "groups": ["admins"]})}
DEVICES = [{"name": "gpu", "resourceClaimName": "gpu"}]
PATHS = {
    "Deployment": "/apis/apps/v1/namespaces/{}/deployments",
    "ReplicaSet": "/apis/apps/v1/namespaces/{}/replicasets",
    "StatefulSet": "/apis/apps/v1/namespaces/{}/statefulsets",
    "DaemonSet": "/apis/apps/v1/namespaces/{}/daemonsets",
    "ReplicationController": "/api/v1/namespaces/{}/replicationcontrollers",
    "Job": "/apis/batch/v1/namespaces/{}/jobs",
    "CronJob": "/apis/batch/v1/namespaces/{}/cronjobs",
}
DEPLOYMENTS = PATHS["Deployment"].format("default")


class Person:
    def __init__(self, plane, name):
        self.request = partial(plane.request, token=plane.token_for("default", name))
        self.create = partial(self.request, "POST")
        self.tries = partial(self.create, dryRun="All")

    def patch(self, path, body):
        return self.request("PATCH", path, body, "application/merge-patch+json")


@pytest.fixture
def ann(installed):
    return Person(installed.plane, "ann")


@pytest.fixture
def bob(installed):
    return Person(installed.plane, "bob")


def workload(kind, name, annotations=None, scheduler="fairfill"):
    spec = {"schedulerName": scheduler, "containers": [container()]}
    template = {"metadata": {"labels": {"app": name}, "annotations": annotations or {}}, "spec": spec}
    body = {"template": template}
    if "Job" in kind:
        spec["restartPolicy"] = "Never"
        if not annotations:
            del template["metadata"]
    else:
        body["selector"] = {"app": name} if "Controller" in kind else {"matchLabels": {"app": name}}
    if kind == "CronJob":
        body = {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": body}}
    return {"metadata": {"name": name}, "spec": body}


def stamp(thing):
    thing = thing["spec"].get("jobTemplate", thing)
    thing = thing["spec"].get("template", thing)
    return json.loads(thing["metadata"].get("annotations", {}).get(USER_INFO, "null"))


def in_template(**changes):
    return {"spec": {"template": changes}}


def test_a_pod_is_stamped_with_its_maker_and_keeps_its_other_annotations(ann):
    made = ann.tries(PODS, pod("mine", annotations={"note": "kept"}))

    assert stamp(made)["user"] == ANN
    assert "system:serviceaccounts:default" in stamp(made)["groups"]
    assert made["metadata"]["annotations"]["note"] == "kept"


def test_nobody_takes_another_name_or_adds_to_their_own_groups(ann, bob):
    with pytest.raises(Refused, match="may not act as"):
        bob.tries(PODS, pod("forged", labels={"app": "yunikorn"}, annotations=CLAIMING_ANN))

    assert "admins" not in stamp(ann.tries(PODS, pod("copy", annotations=CLAIMING_ANN)))["groups"]


def test_a_trusted_hub_makes_pods_for_others_if_the_annotation_is_readable(installed):
    hub = Person(installed.plane, "hub")

    assert stamp(hub.tries(PODS, pod("anns", annotations=CLAIMING_ANN))) == {
        "user": ANN,
        "groups": ["admins"],
    }
    with pytest.raises(Refused, match="must look like"):
        hub.tries(PODS, pod("typo", annotations={USER_INFO: "ann"}))


@pytest.mark.parametrize("part", ["", "/status"])
def test_a_pods_stamp_can_be_neither_changed_nor_removed(bob, part):
    name = f"fixed{len(part)}"
    bob.create(PODS, pod(name))

    with pytest.raises(Refused, match="cannot be changed"):
        bob.patch(f"{PODS}/{name}{part}", {"metadata": {"annotations": CLAIMING_ANN}})
    assert stamp(bob.patch(f"{PODS}/{name}{part}", {"metadata": {"annotations": None}}))["user"] == BOB


@pytest.mark.parametrize("kind", PATHS)
def test_every_kind_of_template_is_stamped_and_checked(bob, kind):
    path = PATHS[kind].format("default")

    assert stamp(bob.tries(path, workload(kind, "plain")))["user"] == BOB
    assert stamp(bob.tries(path, workload(kind, "other", scheduler="volcano"))) is None
    for scheduler in ("fairfill", "default-scheduler"):
        with pytest.raises(Refused, match="may not act as"):
            bob.tries(path, workload(kind, "forged", CLAIMING_ANN, scheduler))


def test_whoever_changes_what_a_workload_runs_answers_for_it(ann, bob):
    path = f"{DEPLOYMENTS}/edited"
    ann.create(DEPLOYMENTS, workload("Deployment", "edited"))
    restart = in_template(metadata={"annotations": {"kubectl.kubernetes.io/restartedAt": "now"}})

    assert bob.request("PUT", path, workload("Deployment", "edited"))["metadata"]["generation"] == 1
    assert stamp(bob.patch(path, {"spec": {"replicas": 0}}))["user"] == ANN
    assert stamp(bob.patch(path, restart))["user"] == ANN
    assert stamp(bob.patch(path, in_template(spec={"containers": [container("miner")]})))["user"] == BOB
    assert stamp(bob.patch(path, in_template(metadata={"annotations": CLAIMING_ANN})))["user"] == BOB


def test_the_controllers_pass_the_makers_name_on_to_pods(installed, ann, monkeypatch):
    plane = installed.plane
    for kind in ("Deployment", "Job"):
        ann.create(PATHS[kind].format("team-b"), workload(kind, kind.lower(), scheduler="default-scheduler"))
    plane.create("/api/v1/namespaces/kube-system/serviceaccounts", {"metadata": {"name": "controllers"}})
    plane.kubectl(
        *("create", "clusterrolebinding", "controllers", "--clusterrole=cluster-admin"),
        "--serviceaccount=kube-system:controllers",
    )
    monkeypatch.setattr(plane, "kubeconfig", plane.kubeconfig_for("kube-system", "controllers"))

    with plane.controller_manager():
        eventually(lambda: len(plane.list("/api/v1/namespaces/team-b/pods")) == 2)

    pods = plane.list("/api/v1/namespaces/team-b/pods")
    assert [(stamp(each)["user"], each["spec"]["schedulerName"]) for each in pods] == [(ANN, "fairfill")] * 2
    assert len(plane.list(PATHS["ReplicaSet"].format("team-b"))) == 1


NOT_OURS = {
    "another namespace": ("default", {}),
    "our own namespace": ("fairfill", {}),
    "another scheduler": ("team-a", {"schedulerName": "volcano"}),
    "device claims": ("team-a", {"resourceClaims": DEVICES}),
    "already has a node": ("team-a", {"nodeName": "n1"}),
    "a daemon": (
        "team-a",
        {"owners": [{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "1"}]},
    ),
}


def make_unnamed(person, namespace, spec):
    body = pod("unnamed", **{"schedulerName": "default-scheduler", **spec})
    return person.tries(f"/api/v1/namespaces/{namespace}/pods", body)


def test_a_chosen_namespace_is_routed(ann):
    made = make_unnamed(ann, "team-a", {})

    assert (made["spec"]["schedulerName"], stamp(made)["user"]) == ("fairfill", ANN)


@pytest.mark.parametrize("case", NOT_OURS)
def test_other_pods_are_left_alone(ann, case):
    made = make_unnamed(ann, *NOT_OURS[case])

    assert made["spec"]["schedulerName"] != "fairfill"
    assert stamp(made) is None


def test_while_the_webhook_is_down_only_our_pods_are_refused(installed, ann):
    ann.create(PODS, pod("earlier"))
    ann.create(DEPLOYMENTS, workload("Deployment", "earlier"))
    installed.webhook_process.terminate()
    assert installed.webhook_process.wait() == 0
    try:
        for ours in (
            lambda: ann.tries(PODS, pod("named")),
            lambda: make_unnamed(ann, "team-a", {}),
            lambda: ann.tries(DEPLOYMENTS, workload("Deployment", "named")),
            lambda: ann.tries(
                DEPLOYMENTS, workload("Deployment", "stamped", CLAIMING_ANN, "default-scheduler")
            ),
        ):
            with pytest.raises(Refused, match="failed calling webhook"):
                ours()
        for namespace, spec in NOT_OURS.values():
            make_unnamed(ann, namespace, spec)
        ann.tries(DEPLOYMENTS, workload("Deployment", "other", scheduler="default-scheduler"))
        ann.patch(f"{DEPLOYMENTS}/earlier", {"spec": {"replicas": 0}})
        ann.patch(f"{PODS}/earlier/status", {"status": {"phase": "Failed"}})
        ann.request("DELETE", f"{PODS}/earlier")
    finally:
        installed.start_webhook()


def test_yunikorns_settings_apply_at_once_and_bad_ones_are_refused(installed, bob):
    def settings(data):
        return {"metadata": {"name": "yunikorn-configs"}, "data": data}

    def bob_is_trusted():
        try:
            return bool(bob.tries(PODS, pod("anns", annotations=CLAIMING_ANN)))
        except Refused:
            return False

    create, key = partial(installed.plane.create, f"{HERE}/configmaps"), "admissionController.accessControl"
    with pytest.raises(Refused, match=r"externalUsers: .* is not a regular expression"):
        create(settings({f"{key}.externalUsers": "(bob"}))
    with pytest.raises(Refused, match="two words"):
        create(settings({"queues.yaml": "partitions: [{name: default, queues: [{name: two words}]}]"}))

    create(settings({f"{key}.externalUsers": "^nobody$, :bob$"}))
    eventually(bob_is_trusted)
    installed.plane.delete(f"{HERE}/configmaps/yunikorn-configs")
    eventually(lambda: not bob_is_trusted())
