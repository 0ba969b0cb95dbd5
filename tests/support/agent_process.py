"""A real `fairfill agent` for the node `n1` of a real API server. It can touch only scratch cgroups."""

import json
import os
import subprocess
import sys
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.support.cgroups import Kubelet, Scratch
from tests.support.control_plane import Refused
from tests.support.kube_objects import NODES, PODS, eventually, node
from tests.support.node_network import NodeNetwork
from tests.support.ports import free_port

LENDING = {"volcano.sh/oversubscription": "true"}


class AgentNode:
    """`with AgentNode(cluster, folder) as n1: n1.start("--flag")`; then `n1.url` serves /metrics."""

    def __init__(self, cluster, folder, labels=LENDING, cpu="64", memory="8Gi", **layout):
        self.cluster, self.folder = cluster, folder
        self.url = f"http://127.0.0.1:{free_port()}"
        self.process = self.network = None
        self._stack = ExitStack()
        cluster.create(NODES, node("n1", cpu, memory, labels))
        self.scratch = self._stack.enter_context(Scratch(folder))
        self.kubelet = Kubelet(self.scratch, **layout)
        self.env = {
            **os.environ,
            "KUBECONFIG": str(cluster.kubeconfig),
            "SYS_FS_PATH": str(self.scratch.sys_fs),
        }
        self.command = [
            Path(sys.executable).with_name("fairfill"),
            "agent",
            "--node=n1",
            f"--state={folder / 'state'}",
        ]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process:
            self.process.kill()
            self.process.wait()
        self._stack.close()

    def isolate(self, *ports):
        """Gives the agent a network to shape, from which it reaches the API server and `ports`."""
        self.network = self._stack.enter_context(NodeNetwork())
        for port in (self.cluster.port, *ports):
            self.network.let_out(port)
        self.network.let_in(int(self.url.rpartition(":")[2]))
        self.command = [*self.network.enter, *self.command]
        bandwidth = {"volcano.sh/network-bandwidth-rate": "1000"}
        self.cluster.patch(f"{NODES}/n1", {"metadata": {"annotations": bandwidth}})

    def start(self, *flags, wait=True):
        command = [*self.command, f"--healthz-port={self.url.rpartition(':')[2]}", *flags]
        with (self.folder / "agent.log").open("a") as log:
            self.process = subprocess.Popen(command, env=self.env, stderr=log)
        if wait:
            eventually(lambda: self._is_up() and self.controls()["api-server"]["state"] != "off")

    def reset(self):
        return subprocess.run([*self.command, "--reset"], env=self.env, capture_output=True, text=True)

    def add(self, pod):
        """Creates the pod, and its cgroups."""
        created = self.cluster.create(PODS, {**pod, "metadata": {**pod["metadata"], "uid": None}})
        groups = self.kubelet.admit(created)
        if self.network:
            created["status"]["podIPs"] = [{"ip": self.network.plug(pod["metadata"]["name"])}]
        self.cluster.patch(f"{PODS}/{pod['metadata']['name']}/status", {"status": created["status"]})
        return groups

    def remove(self, groups):
        name = groups.pod["metadata"]["name"]
        self.kubelet.remove(groups)
        if self.network:
            self.network.unplug(name)
        with suppress(Refused):  # The agent may have evicted it.
            self.cluster.delete(f"{PODS}/{name}")

    def get(self, path, accept="*/*"):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(urllib.request.Request(self.url + path, headers={"Accept": accept})) as response:
            return response.read().decode()

    def status(self):
        return json.loads(self.get("/healthz", "application/json"))

    def controls(self):
        return {control["name"]: control for control in self.status()["controls"]}

    def node(self):
        return self.cluster.get(f"{NODES}/n1")

    def log(self):
        return (self.folder / "agent.log").read_text()

    def _is_up(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"the agent exited:\n{self.log()}")
        try:
            return self.get("/healthz")
        except OSError:
            return False
