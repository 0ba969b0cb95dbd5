"""Real cgroups and processes, laid out as a kubelet would, beneath the cgroup that the tests start in."""

import hashlib
import os
import secrets
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from fairfill.linux.cgroups import Tree
from fairfill.model.resources import parse_amount

SPIN = "while :; do :; done"
QOS_CLASSES = ("burstable", "besteffort")


class Scratch:
    """Given `SYS_FS_PATH=scratch.sys_fs`, an agent takes the scratch cgroup for the machine's root."""

    def __init__(self, folder):
        own, name = Tree.own(), f"/fairfill-test-{secrets.token_hex(4)}"
        self.v2 = own.v2
        self.sys_fs = Path(folder) / "sys-fs"
        links = {"cgroup": own.cpu}
        if not own.v2:
            links = {f"cgroup/{kind}": getattr(own, kind) for kind in ("cpu", "cpuacct", "memory", "unified")}
        self.roots = set()
        for link, parent in links.items():
            if os.path.isdir(parent):
                root = Path(os.path.realpath(parent) + name)
                root.mkdir(exist_ok=True)
                self.roots.add(root)
                (self.sys_fs / link).parent.mkdir(parents=True, exist_ok=True)
                (self.sys_fs / link).symlink_to(root)
        self.tree = Tree.mounted(f"{self.sys_fs}/cgroup")
        self._processes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.remove("")
        for process in self._processes:
            with process:  # Closes its pipes, and waits for it.
                pass

    def make(self, group):
        parent = group.rpartition("/")[0]
        if parent and not self.tree.exists(parent):
            self.make(parent)
        if self.v2:
            self.write(parent, "cgroup.subtree_control", "+cpu +memory")
        for root in self.roots:
            Path(f"{root}{group}").mkdir(exist_ok=True)
        return group

    def remove(self, group):
        deadline = time.monotonic() + 60
        for root in self.roots:
            for folder, _, _ in os.walk(f"{root}{group}", topdown=False):
                while os.path.isdir(folder):
                    assert time.monotonic() < deadline, f"{folder} will not empty"
                    for pid in Path(folder, "cgroup.procs").read_text().split():
                        with suppress(ProcessLookupError):
                            os.kill(int(pid), signal.SIGKILL)
                    try:
                        os.rmdir(folder)
                    except OSError:
                        time.sleep(0.01)

    def file(self, group, name):
        return Path(f"{self.tree.memory if name.startswith('memory') else self.tree.cpu}{group}/{name}")

    def read(self, group, name):
        return self.file(group, name).read_text().strip()

    def write(self, group, name, value):
        self.file(group, name).write_text(str(value))

    def stat(self, group, name="cpu.stat"):
        return {key: int(value) for key, value in map(str.split, self.read(group, name).splitlines())}

    def start(self, group, script, oom_score=None, **options):
        """Runs a shell script in the group, and returns once it is there."""
        join = "".join(f"echo 0 > '{root}{group}/cgroup.procs'\n" for root in self.roots)
        if oom_score is not None:  # First, or a running agent could take the inherited one for the original.
            join = f"echo {oom_score} > /proc/self/oom_score_adj\n{join}"
        process = subprocess.Popen(
            ["sh", "-ec", f"{join}echo\n{script}"], stdout=subprocess.PIPE, text=True, **options
        )
        self._processes.append(process)
        assert process.stdout.readline() == "\n"
        return process

    def weight_of(self, millicores):
        shares = max(2, millicores * 1024 // 1000)
        return 1 + (shares - 2) * 9999 // 262142 if self.v2 else shares

    def weight(self, group):
        return int(self.read(group, "cpu.weight" if self.v2 else "cpu.shares"))

    def set_weight(self, group, millicores):
        self.write(group, "cpu.weight" if self.v2 else "cpu.shares", self.weight_of(millicores))

    def set_quota(self, group, millicores):
        if self.v2:
            self.write(group, "cpu.max", f"{millicores * 100} 100000")
        else:
            self.write(group, "cpu.cfs_period_us", 100000)
            self.write(group, "cpu.cfs_quota_us", millicores * 100)

    def quota(self, group):
        """In millicores; None if there is none."""
        names = ["cpu.max"] if self.v2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        quota, period = " ".join(self.read(group, name) for name in names).split()
        return None if quota in ("max", "-1") else int(quota) * 1000 // int(period)

    def period(self, group):
        return int(self.read(group, "cpu.max" if self.v2 else "cpu.cfs_period_us").split()[-1])

    def set_memory_limit(self, group, size):
        self.write(group, "memory.max" if self.v2 else "memory.limit_in_bytes", size)

    def snapshot(self):
        """Every setting that an agent might change, in every group."""
        names = ["cpu.shares", "cpu.cfs_quota_us", "cpu.cfs_period_us", "cpu.cfs_burst_us"]
        names += ["cpu.idle", "memory.limit_in_bytes", "cpu.weight", "cpu.max", "cpu.max.burst"]
        names += ["memory.max", "memory.high", "memory.low", "memory.min"]
        found = {}
        for folder, _, _ in os.walk(f"{self.tree.cpu}/"):
            group = folder.removeprefix(self.tree.cpu).rstrip("/")
            found |= {(group, n): self.read(group, n) for n in names if self.file(group, n).exists()}
            for pid in self.tree.pids(group):
                found[group, pid] = Path(f"/proc/{pid}/oom_score_adj").read_text().strip()
        return found


class PodGroups:
    def __init__(self, pod, group, containers):
        self.pod = pod
        self.group = group
        self.containers = containers
        self.main = containers[-1]


class Kubelet:
    """Makes a pod's cgroups with the names and settings that the real one and its runtime give them."""

    def __init__(self, scratch, systemd=False, root=None, runtime="cri-containerd"):
        self.scratch = scratch
        self._systemd, self._runtime = systemd, runtime
        self._names = [root, "kubepods"] if root else ["kubepods"]
        self._burstable_millicores = 0
        self.top = scratch.make(self._group())
        self.burstable, self.besteffort = (scratch.make(self._group(name)) for name in QOS_CLASSES)
        scratch.set_weight(self.top, 1000 * len(os.sched_getaffinity(0)))
        self.update_classes()

    def update_classes(self):
        self.scratch.set_weight(self.burstable, self._burstable_millicores)
        self.scratch.set_weight(self.besteffort, 0)

    def admit(self, pod):
        """Adds the containers' statuses to `pod`, whose status must have its class."""
        scratch, uid, kind = self.scratch, pod["metadata"]["uid"], pod["status"]["qosClass"].lower()
        group = scratch.make(self._group(*[kind] * (kind in QOS_CLASSES), f"pod{uid}"))
        specs = pod["spec"]["containers"]
        self._size(group, specs)
        if kind == "burstable":
            self._burstable_millicores += sum(_amounts(specs, "requests", "cpu"))
            self.update_classes()
        containers, pod["status"]["containerStatuses"] = [], []
        for spec in specs:
            name = hashlib.sha256(f"{uid}/{spec['name']}".encode()).hexdigest()
            leaf = f"{self._runtime}-{name}.scope" if self._systemd else name
            containers.append(scratch.make(f"{group}/{leaf}"))
            self._size(containers[-1], [spec])
            status = {"name": spec["name"], "containerID": f"containerd://{name}", "ready": False}
            pod["status"]["containerStatuses"].append(
                {**status, "image": "x", "imageID": "", "restartCount": 0}
            )
        return PodGroups(pod, group, containers)

    def remove(self, groups):
        self.scratch.remove(groups.group)
        if groups.pod["status"]["qosClass"] == "Burstable":
            self._burstable_millicores -= sum(_amounts(groups.pod["spec"]["containers"], "requests", "cpu"))
            self.update_classes()

    def _size(self, group, specs):
        self.scratch.set_weight(group, sum(_amounts(specs, "requests", "cpu")))
        if all(limits := _amounts(specs, "limits", "cpu")):
            self.scratch.set_quota(group, sum(limits))
        if all(limits := _amounts(specs, "limits", "memory")):
            self.scratch.set_memory_limit(group, sum(limits))

    def _group(self, *below):
        names = [*self._names, *below]
        if not self._systemd:
            return "/" + "/".join(names)
        names = [name.replace("-", "_") for name in names]
        return "".join(f"/{'-'.join(names[:depth])}.slice" for depth in range(1, len(names) + 1))


def _amounts(specs, kind, name):
    texts = [spec.get("resources", {}).get(kind, {}).get(name, "0") for spec in specs]
    return [parse_amount("vcore" if name == "cpu" else name, text) for text in texts]


BATCH_CPU, BATCH_MEMORY = "kubernetes.io/batch-cpu", "kubernetes.io/batch-memory"
SIZES = {
    "Guaranteed": {"requests": {"cpu": "2", "memory": "1Gi"}, "limits": {"cpu": "2", "memory": "1Gi"}},
    "Burstable": {"requests": {"cpu": "1"}},
    "BestEffort": {},
}


def sized_pod(name, qos_class, offline=False, annotations=None, priority=None, **resources):
    """A pod on the node `n1`, of the usual size for its class unless `requests` or `limits` are given."""
    annotations = {**({"volcano.sh/qos-level": "BE"} if offline else {}), **(annotations or {})}
    container = {"name": "main", "image": "x", "resources": resources or SIZES[qos_class]}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default", "uid": f"uid-{name}", "annotations": annotations},
        "spec": {"nodeName": "n1", "containers": [container], **({"priority": priority} if priority else {})},
        "status": {"qosClass": qos_class},
    }
