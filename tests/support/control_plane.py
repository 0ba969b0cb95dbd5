"""A real Kubernetes control plane on free loopback ports. It needs no root, and runs no kubelet."""

import http.client
import json
import secrets
import ssl
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlencode

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.caches import NAMESPACE, Caches
from tests.support.kube_objects import eventually
from tests.support.ports import free_port
from tests.support.tools import tool

PACKAGES = ("kubernetes-server=1.34.3", "kubernetes-client=1.34.3", "etcd")
PATCH_TYPES = {"merge": "merge-patch", "strategic": "strategic-merge-patch", "json": "json-patch"}
# What `empty` removes: each collection's prefix, name, and whether it lives in namespaces.
EMPTIED = [
    *(("/apis/batch/v1", kind, True) for kind in ("cronjobs", "jobs")),
    *(("/apis/apps/v1", kind, True) for kind in ("deployments", "replicasets", "statefulsets", "daemonsets")),
    *(("/api/v1", kind, True) for kind in ("pods", "persistentvolumeclaims", "configmaps", "events")),
    *(("/api/v1", kind, True) for kind in ("resourcequotas", "limitranges")),
    ("/apis/policy/v1", "poddisruptionbudgets", True),
    ("/apis/coordination.k8s.io/v1", "leases", True),
    ("/apis/storage.k8s.io/v1", "csistoragecapacities", True),
    *(("/api/v1", kind, False) for kind in ("nodes", "persistentvolumes")),
    *(("/apis/storage.k8s.io/v1", kind, False) for kind in ("storageclasses", "csinodes", "csidrivers")),
    ("/apis/storage.k8s.io/v1", "volumeattachments", False),
]
SPARED = {"kube-system", NAMESPACE}


class Refused(Exception):
    def __init__(self, status, body):
        super().__init__(f"{status}: {body}")
        self.status = status


def kubernetes_program(name):
    return tool(name, *PACKAGES)


class ControlPlane:
    def __init__(self, folder, apiserver_flags=()):
        self.folder = Path(folder)
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.token = secrets.token_hex(16)
        self.ca_file = self.folder / "certs" / "apiserver.crt"
        self._flags = apiserver_flags
        self._etcd_url = f"http://127.0.0.1:{free_port()}"
        self._local = threading.local()
        self.caches = Caches(self._send)

    def __enter__(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        key = ec.generate_private_key(ec.SECP256R1())
        (self.folder / "accounts.key").write_bytes(
            key.private_bytes(
                serialization.Encoding.PEM,
                serialization.PrivateFormat.TraditionalOpenSSL,
                serialization.NoEncryption(),
            )
        )
        peer = f"http://127.0.0.1:{free_port()}"
        with ExitStack() as stack:
            self.etcd = stack.enter_context(
                self._running(
                    "etcd",
                    f"--data-dir={self.folder / 'etcd'}",
                    f"--listen-client-urls={self._etcd_url}",
                    f"--advertise-client-urls={self._etcd_url}",
                    f"--listen-peer-urls={peer}",
                    f"--initial-advertise-peer-urls={peer}",
                    f"--initial-cluster=default={peer}",
                    "--unsafe-no-fsync",
                )
            )
            self._apiserver_stack = stack.enter_context(ExitStack())
            self._start_apiserver()
            self.kubeconfig = self.write_kubeconfig("admin", {"token": self.token})
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def restart_apiserver(self):
        self._apiserver_stack.close()
        self._start_apiserver()

    def request(self, method, path, body=None, content_type="application/json", token=None, **params):
        """A write returns once the API server's own caches have it, so the next request feels its effect."""
        status, answer = self._send(method, path, body, content_type, token, **params)
        if status >= 300:
            raise Refused(status, json.dumps(answer, ensure_ascii=False))
        if method != "GET" and "dryRun" not in params:
            self.caches.after_write(path)
            if path.endswith("/token") and not body["spec"].get("audiences"):
                self._until_accepted(answer["status"]["token"])
        return answer

    def _until_accepted(self, token):
        """The cache may still hold an earlier account, pod or node of the same name."""
        review = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
        eventually(lambda: self._send("POST", review, {"kind": "SelfSubjectReview"}, token=token)[0] < 300)

    def _send(self, method, path, body=None, content_type="application/json", token=None, **params):
        headers = {"Authorization": f"Bearer {token or self.token}", "Content-Type": content_type}
        target = f"{path}?{urlencode(params)}" if params else path
        for last_try in (False, True):
            if getattr(self._local, "connection", None) is None:
                context = ssl.create_default_context(cafile=self.ca_file)
                context.verify_flags &= ~ssl.VERIFY_X509_STRICT
                self._local.connection = http.client.HTTPSConnection(
                    "127.0.0.1", self.port, context=context, timeout=90
                )
            try:
                self._local.connection.request(method, target, body and json.dumps(body).encode(), headers)
                response = self._local.connection.getresponse()
                text = response.read().decode()
                break
            except OSError, http.client.HTTPException:  # The server closes idle connections.
                self._local.connection.close()
                self._local.connection = None
                if last_try:
                    raise
        is_json = text.startswith("{") and "watch" not in params
        return response.status, json.loads(text) if is_json else text

    def get(self, path, **params):
        return self.request("GET", path, **params)

    def list(self, path, **params):
        return self.get(path, **params)["items"]

    def watch(self, path, version):
        """The events since `version`, and those of the next second."""
        found = self.get(path, watch="true", resourceVersion=version, timeoutSeconds=1)
        return [json.loads(line) for line in found.split("\n")[:-1]]

    def create(self, path, body, **params):
        return self.request("POST", path, body, **params)

    def patch(self, path, body, kind="merge"):
        return self.request("PATCH", path, body, f"application/{PATCH_TYPES[kind]}+json")

    def delete(self, path, grace=0, **params):
        return self.request("DELETE", path, gracePeriodSeconds=grace, **params)

    def kubectl(self, *arguments, stdin=None):
        command = [kubernetes_program("kubectl"), f"--kubeconfig={self.kubeconfig}"]
        command += [f"--cache-dir={self.folder / 'kubectl'}", *arguments]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        self.caches.catch_up()
        return done.stdout

    def token_for(self, namespace, service_account):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{service_account}/token"
        return self.create(path, {"spec": {}})["status"]["token"]

    def kubeconfig_for(self, namespace, service_account):
        user = {"token": self.token_for(namespace, service_account)}
        return self.write_kubeconfig(f"{namespace}-{service_account}", user, namespace=namespace)

    def write_kubeconfig(self, name, user, server=None, namespace="default"):
        cluster = {"server": server or self.url, "certificate-authority": str(self.ca_file)}
        context = {"cluster": "test", "user": "test", "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": user}],
            "contexts": [{"name": "test", "context": context}],
        }
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(json.dumps(config))
        return path

    def kube_scheduler(self, env=None, **settings):
        """Runs kube-scheduler for a `with` block. `settings` go into its KubeSchedulerConfiguration."""
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(self.kubeconfig), "qps": 5000, "burst": 5000},
            "leaderElection": {"leaderElect": False},
            **settings,
        }
        path = self.folder / "kube-scheduler.json"
        path.write_text(json.dumps(config))
        return self._running("kube-scheduler", f"--config={path}", "--secure-port=0", env=env)

    def controller_manager(self, controllers="job,deployment,replicaset,garbagecollector"):
        """The node controllers are off by default: with no kubelet they would taint every node."""
        return self._running(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={controllers}",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=500",
            "--kube-api-burst=500",
        )

    def empty(self):
        """Removes workloads, nodes and storage. Namespaces stay: nothing here could finish deleting one."""
        for prefix, kind, namespaced in EMPTIED:
            items = self.list(f"{prefix}/{kind}")
            for namespace in {item["metadata"].get("namespace") for item in items} - SPARED:
                path = f"{prefix}/namespaces/{namespace}/{kind}" if namespaced else f"{prefix}/{kind}"
                self.delete(path, propagationPolicy="Background")
                for item in self.list(path):
                    with suppress(Refused):
                        self.patch(f"{path}/{item['metadata']['name']}", {"metadata": {"finalizers": None}})
        with suppress(Refused):
            self.delete("/api/v1/namespaces/kube-system/pods")

    def _start_apiserver(self):
        key = self.folder / "accounts.key"
        self.apiserver = self._apiserver_stack.enter_context(
            self._running(
                "kube-apiserver",
                f"--etcd-servers={self._etcd_url}",
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                f"--secure-port={self.port}",
                f"--cert-dir={self.ca_file.parent}",
                "--endpoint-reconciler-type=none",
                "--service-cluster-ip-range=10.96.0.0/16",
                f"--token-auth-file={self.folder / 'tokens.csv'}",
                "--authorization-mode=RBAC",
                "--allow-privileged",
                "--service-account-issuer=https://kubernetes.default.svc",
                f"--service-account-key-file={key}",
                f"--service-account-signing-key-file={key}",
                "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
                *self._flags,
            )
        )
        deadline = time.monotonic() + 120
        while self.apiserver.poll() is None and time.monotonic() < deadline:
            with suppress(OSError, Refused):
                self.get("/readyz")
                for name in ("default", NAMESPACE):
                    self.get(f"/api/v1/namespaces/{name}")
                return
            time.sleep(0.1)
        log = (self.folder / "kube-apiserver.log").read_text()
        raise RuntimeError(f"kube-apiserver did not start:\n{log[-3000:]}")

    @contextmanager
    def _running(self, name, *flags, env=None):
        with open(self.folder / f"{name}.log", "ab") as log:
            process = subprocess.Popen([kubernetes_program(name), *flags], stdout=log, stderr=log, env=env)
        try:
            yield process
        finally:
            process.kill()
            process.wait()
