"""Other tests count on this: the request after a write feels its effect, however busy the machine is."""

import pytest

from tests.support.caches import ADMISSION, PRIORITY_CLASSES, RBAC, RUNTIME_CLASSES, STORAGE_CLASSES
from tests.support.control_plane import Refused
from tests.support.kube_objects import PODS, pod
from tests.support.random_clusters import claim, storage_class

HERE = "/api/v1/namespaces/default"
NAMED = {"metadata": {"name": "sudden"}}


def test_classes_and_defaults_apply_from_their_creation_to_their_removal(cluster):
    def effects():
        made = cluster.create(PODS, pod("p", cpu=None), dryRun="All")["spec"]
        stored = cluster.create(f"{HERE}/persistentvolumeclaims", claim("c"), dryRun="All")["spec"]
        return made["priority"], made["containers"][0]["resources"], stored.get("storageClassName")

    default_class = storage_class("sudden", "example.com/disks")
    default_class["metadata"]["annotations"] = {"storageclass.kubernetes.io/is-default-class": "true"}
    limit = {"type": "Container", "defaultRequest": {"cpu": "3"}}
    objects = {
        PRIORITY_CLASSES: {**NAMED, "value": 7, "globalDefault": True},
        STORAGE_CLASSES: default_class,
        f"{HERE}/limitranges": {**NAMED, "spec": {"limits": [limit]}},
        RUNTIME_CLASSES: {**NAMED, "handler": "sudden"},
    }
    assert effects() == (0, {}, None)
    for path, body in objects.items():
        cluster.create(path, body)
    try:
        assert effects() == (7, {"requests": {"cpu": "3"}}, "sudden")
    finally:
        for path in objects:
            cluster.delete(f"{path}/sudden")
    assert effects() == (0, {}, None)
    with pytest.raises(Refused, match="RuntimeClass"):
        cluster.create(PODS, pod("p", runtimeClassName="sudden"), dryRun="All")


def test_rights_quotas_and_webhooks_apply_from_their_creation_to_their_removal(cluster):
    cluster.create(f"{HERE}/serviceaccounts", NAMED)
    token = cluster.token_for("default", "sudden")

    def is_refused(cause):
        with pytest.raises(Refused, match=cause):
            cluster.request("POST", PODS, pod("p"), token=token, dryRun="All")

    rule = {"apiGroups": [""], "resources": ["pods"]}
    cluster.create(f"{RBAC}/namespaces/default/roles", {**NAMED, "rules": [{**rule, "verbs": ["create"]}]})
    grant = ["--role=sudden", "--serviceaccount=default:sudden"]
    cluster.kubectl("create", "rolebinding", "sudden", *grant)
    cluster.create(f"{HERE}/resourcequotas", {**NAMED, "spec": {"hard": {"pods": "0"}}})
    status = {"hard": {"pods": "0"}, "used": {"pods": "0"}}
    cluster.patch(f"{HERE}/resourcequotas/sudden/status", {"status": status})
    is_refused("exceeded quota")

    hook = {
        "name": "sudden.example.test",
        "clientConfig": {"service": {"namespace": "default", "name": "absent"}},
        "rules": [{**rule, "apiVersions": ["v1"], "operations": ["CREATE"]}],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    cluster.create(f"{ADMISSION}/validatingwebhookconfigurations", {**NAMED, "webhooks": [hook]})
    try:
        is_refused("sudden.example.test")
    finally:
        cluster.delete(f"{ADMISSION}/validatingwebhookconfigurations/sudden")
    is_refused("exceeded quota")
    cluster.delete(f"{RBAC}/namespaces/default/rolebindings/sudden")
    is_refused("cannot create resource")
