"""Waits for the API server's own caches, through which admission and authorization see writes late.

A cache takes the changes to its kind in order. So once it shows a mark that was written after a change, it
has that change too, be it a creation, an update or a removal. Each function in `MARKERS` writes a numbered
mark and returns a check that the mark has taken effect. Marks affect only `kube-public`.
"""

import itertools
import re
import threading
from collections import defaultdict

from tests.support.kube_objects import eventually, pod

MARK, NAMESPACE = "cache-mark", "kube-public"
HERE = f"/api/v1/namespaces/{NAMESPACE}"
RBAC, ADMISSION = "/apis/rbac.authorization.k8s.io/v1", "/apis/admissionregistration.k8s.io/v1"
PRIORITY_CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"
RUNTIME_CLASSES = "/apis/node.k8s.io/v1/runtimeclasses"
STORAGE_CLASSES = "/apis/storage.k8s.io/v1/storageclasses"
DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
TEMPLATES = {
    "apiGroups": [""],
    "apiVersions": ["v1"],
    "operations": ["CREATE"],
    "resources": ["podtemplates"],
}


class Caches:
    def __init__(self, send):
        self.send = send  # Makes a request, and gives the answer's status and body.
        self._numbers = itertools.count(900_001, 2)  # Odd, as a quantity of 1000 would come back as 1k.
        self._seen = defaultdict(set)
        self._lock = threading.Lock()

    def after_write(self, path):
        if collection := collection_of(path):
            self._wait_for(MARKERS[collection])

    def catch_up(self):
        """After writes by another program, to whatever kinds."""
        versions = {path: self._versions(path) for path in MARKERS}
        for marker in {MARKERS[path] for path in MARKERS if versions[path] != self._seen[path]}:
            self._wait_for(marker)
        self._seen.update(versions)

    def list(self, path):
        return self.must("GET", path)["items"]

    def must(self, *request, **params):
        status, answer = self.send(*request, **params)
        assert status < 300, answer
        return answer

    def put(self, collection, kind, name=MARK, part="", **fields):
        version = re.match(r"/apis?/(.*?v1)/", collection)[1]
        body = {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **fields}
        path = f"{collection}/{name}{part}"
        self.must("PATCH", path, body, "application/apply-patch+yaml", fieldManager=MARK, force="true")

    def dry_run(self, kind, body):
        """The object as it would be stored, or the refusal, as text."""
        return str(self.send("POST", f"{HERE}/{kind}", body, dryRun="All")[1])

    def try_pod(self, **spec):
        return self.dry_run("pods", pod(MARK, cpu=None, schedulerName="default-scheduler", **spec))

    def try_claim(self, size):
        spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
        return self.dry_run("persistentvolumeclaims", {"metadata": {"name": MARK}, "spec": spec})

    def try_template(self, number):
        metadata = {"name": MARK, "labels": {MARK: str(number)}}
        return self.dry_run("podtemplates", {"metadata": metadata, "template": {"spec": pod(MARK)["spec"]}})

    def _wait_for(self, marker):
        with self._lock:
            # While their cache is empty these ask the database, so only a second mark proves anything.
            for _ in range(2 if marker in (runtime_classes, limit_ranges, quotas) else 1):
                eventually(marker(self, next(self._numbers)))

    def _versions(self, path):
        found = (each["metadata"] for each in self.list(path))
        return {meta["resourceVersion"] for meta in found if meta["name"] not in (MARK, NAMESPACE)}


def collection_of(path):
    """Which of `MARKERS` a request's path lies in, if any."""
    everywhere = re.sub(r"/namespaces/[^/]+/", "/", path, count=1)
    return next((each for each in MARKERS if f"{everywhere}/".startswith(f"{each}/")), None)


def priority_classes(caches, number):
    caches.send("DELETE", f"{PRIORITY_CLASSES}/{MARK}")  # Its value cannot be changed.
    caches.put(PRIORITY_CLASSES, "PriorityClass", value=number)
    return lambda: f"'priority': {number}" in caches.try_pod(priorityClassName=MARK)


def runtime_classes(caches, number):
    caches.put(
        RUNTIME_CLASSES, "RuntimeClass", handler=MARK, scheduling={"nodeSelector": {MARK: f"n{number}"}}
    )
    return lambda: f"n{number}" in caches.try_pod(runtimeClassName=MARK)


def namespaces(caches, number):
    enforce = "pod-security.kubernetes.io/enforce"
    metadata = {"name": NAMESPACE, "labels": {enforce: "baseline", f"{enforce}-version": f"v1.{number}"}}
    caches.put("/api/v1/namespaces", "Namespace", NAMESPACE, metadata=metadata)
    return lambda: f"baseline:v1.{number}" in caches.try_pod(hostPID=True)


def limit_ranges(caches, number):
    limit = {"type": "Container", "defaultRequest": {"cpu": f"{number}m"}}
    caches.put(f"{HERE}/limitranges", "LimitRange", spec={"limits": [limit]})
    return lambda: f"{number}m" in caches.try_pod()


def quotas(caches, number):
    hard, used = {"requests.storage": str(number)}, {"requests.storage": "0"}
    caches.put(f"{HERE}/resourcequotas", "ResourceQuota", spec={"hard": hard})
    caches.put(f"{HERE}/resourcequotas", "ResourceQuota", part="/status", status={"hard": hard, "used": used})
    return lambda: f"limited: requests.storage={number}" in caches.try_claim("1Ti")


def rights(caches, number):
    user, checks = f"{MARK}-{number}", []
    for kind, where, verb in (("ClusterRole", RBAC, "a"), ("Role", f"{RBAC}/namespaces/{NAMESPACE}", "b")):
        rule = {"apiGroups": [""], "resources": [user], "verbs": [verb]}
        caches.put(f"{where}/{kind.lower()}s", kind, rules=[rule])
        binding = {"roleRef": {"kind": kind, "name": MARK}, "subjects": [{"kind": "User", "name": user}]}
        caches.put(f"{where}/{kind.lower()}bindings", f"{kind}Binding", **binding)
        action = {"namespace": NAMESPACE, "resource": user, "verb": verb}
        checks.append({"spec": {"user": user, "resourceAttributes": action}})
    reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    return lambda: all(caches.must("POST", reviews, check)["status"]["allowed"] for check in checks)


def webhooks(kind):
    def marker(caches, number):
        hook = {
            "name": f"n{number}.{MARK}.test",
            "clientConfig": {"service": {"namespace": NAMESPACE, "name": MARK}},  # There is none to call.
            "rules": [TEMPLATES],
            "objectSelector": {"matchLabels": {MARK: str(number)}},
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        caches.put(f"{ADMISSION}/{kind.lower()}s", kind, webhooks=[hook])
        return lambda: hook["name"] in caches.try_template(number)

    return marker


def policies(caches, number):
    marked = {"objectSelector": {"matchLabels": {MARK: str(number)}}}
    policy = {
        "matchConstraints": {"resourceRules": [TEMPLATES], **marked},
        "validations": [{"expression": "false", "message": f"n{number}"}],
    }
    binding = {"policyName": MARK, "validationActions": ["Deny"], "matchResources": marked}
    for kind, name, spec in (("Policy", "policies", policy), ("PolicyBinding", "policybindings", binding)):
        caches.put(f"{ADMISSION}/validatingadmission{name}", f"ValidatingAdmission{kind}", spec=spec)
    return lambda: f"n{number}" in caches.try_template(number)


def storage_classes(caches, _):
    """A mark would be everybody's default, so this looks for the real one."""
    defaults = [
        f"'storageClassName': '{meta['name']}'"
        for meta in (each["metadata"] for each in caches.list(STORAGE_CLASSES))
        if meta.get("annotations", {}).get("storageclass.kubernetes.io/is-default-class") == "true"
    ]
    if not defaults:
        return lambda: "storageClassName'" not in caches.try_claim("1").partition("'spec'")[2]
    return lambda: any(each in caches.try_claim("1") for each in defaults)


def definitions(caches, _):
    """These need no mark: each kind must be served, and be in its group's list of kinds."""
    served = [
        (f"/apis/{each['spec']['group']}/{version['name']}", each["spec"]["names"]["plural"])
        for each in caches.list(DEFINITIONS)
        for version in each["spec"]["versions"]
        if version["served"] and "deletionTimestamp" not in each["metadata"]
    ]
    return lambda: all(
        caches.must("GET", f"{group}/{kind}") and f"'{kind}'" in str(caches.must("GET", group))
        for group, kind in served
    )


MARKERS = {
    PRIORITY_CLASSES: priority_classes,
    RUNTIME_CLASSES: runtime_classes,
    STORAGE_CLASSES: storage_classes,
    DEFINITIONS: definitions,
    "/api/v1/namespaces": namespaces,
    "/api/v1/limitranges": limit_ranges,
    "/api/v1/resourcequotas": quotas,
    **{f"{RBAC}/{scope}role{kind}s": rights for scope in ("", "cluster") for kind in ("", "binding")},
    **{f"{ADMISSION}/validatingadmission{kind}": policies for kind in ("policies", "policybindings")},
    f"{ADMISSION}/mutatingwebhookconfigurations": webhooks("MutatingWebhookConfiguration"),
    f"{ADMISSION}/validatingwebhookconfigurations": webhooks("ValidatingWebhookConfiguration"),
}
