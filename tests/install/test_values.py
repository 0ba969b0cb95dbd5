import json
import subprocess
from functools import partial

import pytest

from fairfill.client.api import ApiError, Client
from fairfill.kube.names import STAND_IN
from tests.support.chart import APPS, CHART, HERE, REGISTRATION, helm_command
from tests.support.control_plane import Refused
from tests.support.kube_objects import PODS, container, eventually, pod

ENABLE = "yunikorn.apache.org/namespace.enableYuniKorn"


def render(folder, **values):
    command = helm_command(folder, "template", "other", CHART, values=values)
    return subprocess.run(command, capture_output=True, text=True)


def may(plane, component, verb, resource, namespace="default", name=""):
    resource, _, part = resource.partition("/")
    resource, _, group = resource.partition(".")
    action = {"verb": verb, "group": group, "resource": resource, "subresource": part}
    spec = {"user": f"system:serviceaccount:fairfill:fairfill-{component}"}
    spec["resourceAttributes"] = {**action, "namespace": namespace, "name": name}
    return plane.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})["status"][
        "allowed"
    ]


@pytest.fixture
def changeable(installed):
    yield installed
    installed.set_up()


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"scheduler": {"replicas": 2}}, "must share PostgreSQL"),
        ({"webhook": {"routeNamespace": ["a"]}}, "routeNamespace"),
        *(({"webhook": {"routeNamespaces": [bad]}}, "routeNamespaces") for bad in ("*", "team-(", "a, b")),
        ({"image": {"tag": 1.10}}, "tag"),  # As a number it would name the image 1.1.
        ({"schedulerNames": "yunikorn"}, "schedulerNames"),
        ({"configNamespace": "yunikorn", "yunikornDefaults": {"a": "b"}}, "would never be read"),
    ],
)
def test_mistaken_values_are_refused_by_name(tmp_path, values, complaint):
    rendered = render(tmp_path, **values)

    assert rendered.returncode != 0
    assert complaint in rendered.stderr


def test_the_agents_config_may_be_a_files_text(tmp_path):
    rendered = render(tmp_path, agent={"config": "globalConfig: {}"})

    assert ('colocation-config: "globalConfig: {}"' in rendered.stdout, rendered.stderr) == (True, "")


def test_the_api_server_accepts_replicas_on_postgresql_with_a_certificate_of_their_own(installed, tmp_path):
    scheduler = {"replicas": 3, "database": {"secretName": "ledger"}}
    manifests = render(tmp_path, scheduler=scheduler, api={"tlsSecret": "own"}).stdout

    output = installed.plane.kubectl("apply", "--dry-run=server", "-f-", "-ojson", stdin=manifests)

    objects = {(each["kind"], each["metadata"]["name"]): each for each in json.loads(output)["items"]}
    (container,) = objects["Deployment", "other-scheduler"]["spec"]["template"]["spec"]["containers"]
    assert container["env"][0]["valueFrom"] == {"secretKeyRef": {"name": "ledger", "key": "url"}}
    assert ("PersistentVolumeClaim", "other-ledger") not in objects


def test_no_account_may_do_more_than_its_work(installed):
    plane = installed.plane
    assert may(plane, "webhook", "get", "secrets", "fairfill", "fairfill-api")
    for component in ("scheduler", "webhook", "agent"):
        assert not may(plane, component, "get", "secrets", "fairfill", "ledger")
        assert not may(plane, component, "get", "configmaps", "default", "yunikorn-configs")
        assert not may(plane, component, "patch", "daemonsets.apps", "fairfill", "fairfill-agent")
        assert not may(plane, component, "patch", "nodes", "")
        assert not may(plane, component, "patch", "pods")
        assert not may(plane, component, "update", "leases.coordination.k8s.io", "kube-system")
        assert may(plane, component, "create", "pods/binding") == (component == "scheduler")


def stand_in(**spec):
    return pod("stand-in", labels={STAND_IN: "true"}, **{"automountServiceAccountToken": False, **spec})


def projecting(**source):
    return [{"name": "v", "projected": {"sources": [source]}}]


def test_the_scheduler_may_create_a_stand_in_with_a_mesh_sidecar_but_no_pod_with_powers(installed):
    token = installed.plane.token_for("fairfill", "fairfill-scheduler")
    create = partial(installed.plane.request, "POST", PODS, token=token, dryRun="All")
    sidecar = container("mesh", securityContext={"capabilities": {"add": ["NET_ADMIN"]}})
    secret = {"secretKeyRef": {"name": "s", "key": "k"}}

    create(
        stand_in(
            serviceAccountName="default",
            initContainers=[sidecar],
            volumes=projecting(serviceAccountToken={"path": "t", "audience": "mesh"}),
        )
    )
    for body in (
        pod("plain", automountServiceAccountToken=False),
        stand_in(nodeName="n1"),
        stand_in(schedulerName="default-scheduler"),
        stand_in(serviceAccountName="ann"),
        stand_in(automountServiceAccountToken=True),
        stand_in(hostPID=True),
        stand_in(volumes=[{"name": "v", "hostPath": {"path": "/data"}}]),
        stand_in(volumes=[{"name": "v", "secret": {"secretName": "s"}}]),
        stand_in(volumes=projecting(secret={"name": "s"})),
        stand_in(containers=[container(env=[{"name": "A", "valueFrom": secret}])]),
        stand_in(initContainers=[container("init", securityContext={"privileged": True})]),
    ):
        with pytest.raises(Refused, match=r"ValidatingAdmissionPolicy 'fairfill-scheduler'.*stand-in"):
            create(body)


def test_the_webhook_cannot_widen_its_own_registration(installed):
    token = installed.plane.token_for("fairfill", "fairfill-webhook")
    for path, value in (
        ("rules/0/resources", ["secrets"]),
        ("matchConditions", []),
        ("clientConfig/service/name", "x"),
    ):
        change = [{"op": "replace", "path": f"/webhooks/0/{path}", "value": value}]
        with pytest.raises(Refused, match="only the certificates"):
            installed.plane.request(
                "PATCH", REGISTRATION, change, "application/json-patch+json", token, dryRun="All"
            )


def test_taking_yunikorns_name_takes_its_namespaces_and_an_upgrade_keeps_the_certificates(changeable):
    plane = changeable.plane
    authority = plane.get(f"{HERE}/configmaps/fairfill-ca")["data"]
    for name, annotations in {
        "opted-in": {ENABLE: "true"},
        "team-out": {ENABLE: "false"},
        "listed": {},
    }.items():
        plane.create("/api/v1/namespaces", {"metadata": {"name": name, "annotations": annotations}})

    def routed():
        body = pod("unnamed", schedulerName="default-scheduler")
        return {
            name
            for name in ("default", "kube-system", "listed", "opted-in", "team-a", "team-out")
            if plane.create(f"/api/v1/namespaces/{name}/pods", body, dryRun="All")["spec"]["schedulerName"]
            == "fairfill"
        }

    assert routed() == {"team-a", "team-out"}
    settings = {"admissionController.filtering.processNamespaces": "^listed$,system"}
    changeable.set_up(schedulerNames=["fairfill", "yunikorn"], yunikornDefaults=settings)
    eventually(lambda: routed() == {"listed", "opted-in", "team-a"})
    assert plane.get(f"{HERE}/configmaps/fairfill-ca")["data"] == authority

    changeable.webhook.close()
    plane.create(PODS, pod("unnamed", schedulerName="default-scheduler"), dryRun="All")
    with pytest.raises(Refused, match="failed calling webhook"):
        plane.create(PODS, pod("named", schedulerName="yunikorn"), dryRun="All")


def test_a_shadow_keeps_the_ledger_with_no_right_to_write(changeable):
    plane = changeable.plane
    changeable.webhook.close()
    viewers = [{"kind": "ServiceAccount", "name": "auditor", "namespace": "default"}]
    changeable.install(
        shadow=True, schedulerNames=["yunikorn"], configNamespace="team-a", api={"viewers": viewers}
    )
    with pytest.raises(Refused, match="404"):
        plane.get(REGISTRATION)
    assert plane.list(f"{APPS}/daemonsets") == []
    eventually(lambda: not may(plane, "scheduler", "create", "pods/binding"))
    assert not may(plane, "scheduler", "create", "leases.coordination.k8s.io", "fairfill")

    (ca := changeable.folder / "ca.crt").write_text(
        plane.get(f"{HERE}/configmaps/fairfill-ca")["data"]["ca.crt"]
    )
    client = Client(f"https://localhost:{changeable.ports['api']}", plane.token_for("default", "auditor"), ca)

    def is_recorded():
        try:
            return client.app("theirs")
        except ApiError:
            return False

    with changeable.running(changeable.template(f"{APPS}/deployments/fairfill-scheduler")):
        labels = {"applicationId": "theirs"}
        eventually(
            lambda: plane.create(PODS, pod("theirs", labels=labels, schedulerName="yunikorn", nodeName="n"))
        )
        eventually(is_recorded)
