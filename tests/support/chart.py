"""Installs the Helm chart, and plays the kubelet: runs a container's own arguments under its account."""

import base64
import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support.ports import free_port
from tests.support.tools import tool

CHART = Path(__file__).resolve().parents[2] / "deploy" / "helm" / "fairfill"
FAIRFILL = Path(sys.executable).with_name("fairfill")
HERE = "/api/v1/namespaces/fairfill"
APPS = "/apis/apps/v1/namespaces/fairfill"
REGISTRATION = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/zz-fairfill"


def helm_command(folder, *arguments, values=None):
    homes = [
        f"--{name}={folder / name}" for name in ("registry-config", "repository-config", "repository-cache")
    ]
    if values is not None:
        (folder / "values.json").write_text(json.dumps(values))
        arguments = (*arguments, f"--values={folder / 'values.json'}")
    return [tool("helm", "kubernetes-helm"), *arguments, "--namespace=fairfill", *homes]


def scheduler_kubeconfig(plane):
    """For running the scheduler alone, so pods need no webhook."""
    installation = Installation(plane).install()
    plane.delete(REGISTRATION)
    return installation.plane.kubeconfig_for("fairfill", "fairfill-scheduler")


class Installation:
    def __init__(self, plane):
        self.plane = plane
        self.ports = {name: free_port() for name in ("api", "webhook", "agent")}
        self.folder = plane.folder / "installation"
        self.folder.mkdir(exist_ok=True)

    def helm(self, *arguments, values=None):
        command = helm_command(self.folder, *arguments, values=values)
        env = {**os.environ, "KUBECONFIG": str(self.plane.kubeconfig), "KUBECACHEDIR": str(self.folder)}
        return subprocess.Popen(command, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)

    def install(self, **values):
        for name, port in self.ports.items():
            values[name] = {**values.get(name, {}), "port": port}
        helm = self.helm("upgrade", "--install", "--create-namespace", "fairfill", CHART, values=values)
        output, _ = helm.communicate()
        assert helm.returncode == 0, output
        self.plane.caches.catch_up()
        return self

    def lead_webhook_service_here(self):
        """With no cluster network, only an external name can lead the API server to loopback."""
        spec = {"type": "ExternalName", "externalName": "localhost", "clusterIP": None, "clusterIPs": None}
        self.plane.patch(f"{HERE}/services/fairfill-webhook", {"spec": spec})

    def template(self, path):
        return self.plane.get(path)["spec"]["template"]["spec"]

    def log(self, container):
        return (self.folder / f"{container}.log").read_text()

    @contextmanager
    def running(self, pod_spec, *more_arguments, container=None, fields=None, token=None, mounts=None):
        """`fields` answers the downward API. `mounts` maps mount paths to the test's own folders."""
        container = container or pod_spec["containers"][0]
        account = pod_spec["serviceAccountName"]
        self.plane.caches.catch_up()  # A hook's account gets its rights while Helm runs.
        user = {"token": token or self.plane.token_for("fairfill", account)}
        env = {
            each["name"]: each.get("value") or fields[each["valueFrom"]["fieldRef"]["fieldPath"]]
            for each in container.get("env", ())
        }
        volumes = {volume["name"]: volume for volume in pod_spec.get("volumes", ())}
        mounts = {
            mount["mountPath"]: self._mount(account, volumes[mount["name"]])
            for mount in container.get("volumeMounts", ())
        } | (mounts or {})

        def outside(text):
            text = re.sub(r"\$\((\w+)\)", lambda name: env[name[1]], text)
            flag, equals, value = text.rpartition("=")
            for inner in sorted(mounts, key=len, reverse=True):
                if (value + "/").startswith(inner + "/"):
                    return f"{flag}{equals}{mounts[inner]}{value.removeprefix(inner)}"
            return text

        env = {name: outside(value) for name, value in env.items()}
        env["KUBECONFIG"] = str(self.plane.write_kubeconfig(account, user, namespace="fairfill"))
        command = [FAIRFILL, *map(outside, container["args"]), *more_arguments]
        if granted := container["securityContext"]["capabilities"].get("add"):
            kept = ",".join(f"+{name.lower()}" for name in granted)
            command = [
                "setpriv",
                f"--bounding-set=-all,{kept}",
                "--inh-caps=-all",
                "--no-new-privs",
                *command,
            ]
        with open(self.folder / f"{container['name']}.log", "ab") as log:
            process = subprocess.Popen(command, env={**os.environ, **env}, stdout=log, stderr=log)
        try:
            yield process
        finally:
            process.kill()
            process.wait()
            print(self.log(container["name"])[-3000:])

    def _mount(self, account, volume):
        folder = self.folder / account / volume["name"]
        folder.mkdir(parents=True, exist_ok=True)
        if source := volume.get("secret"):
            data = self.plane.get(f"{HERE}/secrets/{source['secretName']}")["data"]
            for item in source["items"]:
                (folder / item["path"]).write_bytes(base64.b64decode(data[item["key"]]))
        if source := volume.get("configMap"):
            data = self.plane.get(f"{HERE}/configmaps/{source['name']}")["data"]
            for item in source["items"]:
                (folder / item["path"]).write_text(data[item["key"]])
        return folder
