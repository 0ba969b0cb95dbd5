"""One installation for all these tests, on its own control plane: its webhook would stop others' pods."""

from contextlib import ExitStack

import pytest

from tests.support.chart import APPS, Installation
from tests.support.control_plane import ControlPlane, Refused
from tests.support.kube_objects import PODS, eventually, pod

QUEUES = """
partitions:
  - name: default
    placementrules: [{name: provided}]
    queues:
      - name: root
        submitacl: "*"
        queues:
          - {name: research, resources: {guaranteed: {vcore: 8}}, properties: {preemption.delay: 100ms}}
          - {name: spare}
"""
VALUES = {
    "yunikornDefaults": {"queues.yaml": QUEUES, "admissionController.accessControl.trustControllers": True},
    "api": {"viewers": [{"kind": "ServiceAccount", "name": "auditor", "namespace": "default"}]},
    "webhook": {
        "routeNamespaces": ["^team-", "^fairfill$"],
        "trustedUsers": ["system:serviceaccount:default:hub"],
    },
    "agent": {"config": {"globalConfig": {"cpuQosConfig": {"enable": True}}}},
}


class Installed(Installation):
    def __init__(self, plane):
        super().__init__(plane)
        self.webhook = ExitStack()

    def set_up(self, **changes):
        self.webhook.close()
        self.install(**VALUES | changes).lead_webhook_service_here()
        self.start_webhook()

    def start_webhook(self):
        self.webhook_process = self.webhook.enter_context(
            self.running(self.template(f"{APPS}/deployments/fairfill-webhook"))
        )
        eventually(self.admits_pods)

    def admits_pods(self):
        assert self.webhook_process.poll() is None, self.log("webhook")
        try:
            made = self.plane.create(PODS, pod("probe"), dryRun="All")
        except Refused as refusal:
            raise AssertionError(refusal) from None
        return "annotations" in made["metadata"]


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("installed")) as plane:
        installation = Installed(plane)
        for name in ("team-a", "team-b"):
            plane.create("/api/v1/namespaces", {"metadata": {"name": name}})
        for name in ("ann", "bob", "hub", "auditor"):
            plane.create("/api/v1/namespaces/default/serviceaccounts", {"metadata": {"name": name}})
        rbac = "/apis/rbac.authorization.k8s.io/v1"
        rule = {"apiGroups": ["", "apps", "batch"], "resources": ["*"], "verbs": ["*"]}
        plane.create(f"{rbac}/clusterroles", {"metadata": {"name": "workloads"}, "rules": [rule]})
        binding = {
            "metadata": {"name": "workloads"},
            "roleRef": {"kind": "ClusterRole", "name": "workloads"},
            "subjects": [
                {"kind": "User", "name": f"system:serviceaccount:default:{name}"}
                for name in ("ann", "bob", "hub")
            ],
        }
        plane.create(f"{rbac}/clusterrolebindings", binding)
        with installation.webhook:
            installation.set_up()
            yield installation
