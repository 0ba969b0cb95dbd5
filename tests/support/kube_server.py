"""A real `fairfill serve --kubernetes`, and what a kubelet would do for its pods."""

import json
import os
import subprocess
import urllib.error
import urllib.request
from contextlib import suppress
from datetime import UTC, datetime

from tests.support.control_plane import Refused
from tests.support.kube_objects import NODES, eventually
from tests.support.ports import free_port
from tests.support.server import FAIRFILL

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
OUTSIDE_THE_BOOKS = ("Queue file", "Ledger", "Cluster watches", "Scheduler names", "Lease")
_started = {}  # The latest server for each kubeconfig.


class KubeServer:
    """As a context manager it starts, waits until it schedules, and at the end must have sound books."""

    def __init__(self, folder, kubeconfig, *flags, queues=None, program=(FAIRFILL,)):
        folder.mkdir(parents=True, exist_ok=True)
        self.state = folder / "state"
        self.queue_file = folder / "queues.yaml"
        self.process = None
        self._log = folder / "server.log"
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("FAIRFILL_")}
        self._env = {**inherited, "KUBECONFIG": str(kubeconfig), "NAMESPACE": ""}
        self._command = [*program, "serve", "--kubernetes", "--state", self.state, *flags]
        if queues is not None:
            self.queue_file.write_text(queues)
            self._command += ["--queues", self.queue_file]

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, failure, *_):
        try:
            if failure is None and self.process.poll() is None and self._answers("/readyz"):
                audits = [check for check in self.health().values() if check["Name"] not in OUTSIDE_THE_BOOKS]
                assert all(check["Succeeded"] for check in audits), audits
        finally:
            self.kill()
            print(self.log)
        assert "Traceback" not in self.log

    @property
    def log(self):
        return self._log.read_text()

    def launch(self):
        address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{address}"
        with self._log.open("ab") as log:
            command = [*self._command, "--listen", address]
            self.process = subprocess.Popen(command, env=self._env, stdout=log, stderr=log)
        return self

    def start(self):
        return self.launch().until_ready()

    def until_ready(self):
        def ready():
            if self.process.poll() is not None:
                raise RuntimeError(f"the server has ended:\n{self.log}")
            return self._answers("/readyz")

        eventually(ready, 120)
        _started[self._env["KUBECONFIG"]] = self
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    def get(self, path):
        try:
            with DIRECT.open(self.url + path, timeout=60) as answer:
                return json.load(answer)
        except urllib.error.HTTPError as error:
            raise AssertionError(f"{path}: {error.code} {error.read()}") from None

    def app(self, app_id):
        """With its tasks, and why they wait."""
        return self.get(f"/ws/v1/partition/default/application/{app_id}")

    def node(self, name):
        return self.get(f"/ws/v1/partition/default/node/{name}")

    def health(self):
        return {check["Name"]: check for check in self.get("/ws/v1/scheduler/healthcheck")["HealthChecks"]}

    def _answers(self, path):
        with suppress(OSError), DIRECT.open(self.url + path, timeout=60):
            return True
        return False


def stamp(seconds=None):
    moment = datetime.now(UTC) if seconds is None else datetime.fromtimestamp(seconds, UTC)
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


class Workloads:
    """The pods of one namespace."""

    def __init__(self, cluster, namespace="default", annotations=None):
        self.cluster = cluster
        self.path = f"/api/v1/namespaces/{namespace}/pods"
        self._uids = {}
        if namespace != "default":
            metadata = {"name": namespace, "annotations": annotations or {}}
            try:
                cluster.create("/api/v1/namespaces", {"metadata": metadata})
            except Refused:
                cluster.request("PUT", f"/api/v1/namespaces/{namespace}", {"metadata": metadata})

    def add_nodes(self, *nodes):
        """A running server hears of nodes and pods by different watches, so this waits until it has heard."""
        for each in nodes:
            self.cluster.create(NODES, each)
        server = _started.get(str(self.cluster.kubeconfig))
        if server and server.process.poll() is None:
            eventually(lambda: server.node(nodes[-1]["metadata"]["name"]))

    def create(self, *pods):
        for each in pods:
            made = self.cluster.create(self.path, each)
            self._uids[made["metadata"]["name"]] = made["metadata"]["uid"]
        return made

    def get(self, name):
        return self.cluster.get(f"{self.path}/{name}")

    def all(self, **params):
        return {each["metadata"]["name"]: each for each in self.cluster.list(self.path, **params)}

    def bound(self):
        return {
            name: each["spec"]["nodeName"] for name, each in self.all().items() if "nodeName" in each["spec"]
        }

    def until_bound(self, *names):
        eventually(lambda: self.bound().keys() >= set(names))
        return self.bound()

    def reasons(self):
        """Why each pod waits, as its condition says."""
        return {
            name: found["reason"] for name, each in self.all().items() if (found := waiting_condition(each))
        }

    def until_reasons_are(self, expected):
        def they_are():
            assert (found := self.reasons()) == expected, found
            return True

        eventually(they_are)

    def until_told(self, name, reason):
        eventually(lambda: self.reasons().get(name) == reason)
        return waiting_condition(self.get(name))["message"]

    def events(self, name):
        """Those of a pod that we made, without late ones for its namesake in an earlier test."""
        about = f"uid={self._uids[name]}" if name in self._uids else f"name={name}"
        found = self.cluster.list(
            self.path.removesuffix("pods") + "events", fieldSelector=f"involvedObject.{about}"
        )
        return {each["reason"]: each["message"] for each in found}

    def bind(self, name, node):
        """As another scheduler would."""
        self.cluster.create(
            f"{self.path}/{name}/binding", {"metadata": {"name": name}, "target": {"name": node}}
        )

    def set_status(self, name, **status):
        return self.cluster.patch(f"{self.path}/{name}/status", {"status": status}, "strategic")

    def finish(self, name, exit_code=0, at=None):
        state = {"terminated": {"exitCode": exit_code, "finishedAt": stamp(at)}}
        main = {
            "name": "main",
            "state": state,
            "image": "pause",
            "imageID": "",
            "ready": False,
            "restartCount": 0,
        }
        return self.set_status(name, phase="Failed" if exit_code else "Succeeded", containerStatuses=[main])

    def delete(self, name):
        self.cluster.delete(f"{self.path}/{name}")


def waiting_condition(pod):
    conditions = pod["status"].get("conditions", ())
    return next(
        (each for each in conditions if (each["type"], each["status"]) == ("PodScheduled", "False")), None
    )
