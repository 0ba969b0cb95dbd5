"""A guest that is a real node, with containerd, a kubelet and the agent, of a cluster on the host."""

import io
import json
import tarfile
from hashlib import sha256
from string import Template

from tests.support.control_plane import kubernetes_program
from tests.support.guest import GUEST_ADDRESS, HOST_ADDRESS, Guest
from tests.support.guest_image import unpacked
from tests.support.server import FAIRFILL

NODE = "guest"
IMAGE = "example.test/shell:1"
ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"

CONTAINERD = f"""
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{IMAGE}"
disable_apparmor = true
restrict_oom_score_adj = false
"""
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "cgroupDriver": "cgroupfs",
    "failSwapOn": False,
    "enableServer": False,
    "authentication": {"webhook": {"enabled": False}, "anonymous": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "makeIPTablesUtilChains": False,
    "localStorageCapacityIsolation": False,
    "evictionHard": {"memory.available": "20Mi"},
    "imageGCHighThresholdPercent": 100,
    "nodeStatusUpdateFrequency": "2s",
    "resolvConf": "",
}
# The host's servers are relayed to the guest's own loopback, for which their certificates are made.
SET_UP = Template("""
hostname $node
for folder in /var/lib/containerd /var/lib/kubelet /var/lib/fairfill-agent /var/log /etc/cni/net.d; do
    mkdir -p $$folder && mount -t tmpfs scratch $$folder
done
mount --make-rshared /
mkdir /run/bin && ln -s $programs /run/bin
echo '{"cniVersion": "1.0.0", "name": "none", "plugins": [{"type": "loopback"}]}' > /etc/cni/net.d/lo.conflist
echo 1 > /proc/sys/net/ipv4/conf/all/route_localnet
nft 'add table relay
add chain relay out { type nat hook output priority -100; }
add chain relay back { type nat hook postrouting priority 100; }
add rule relay out ip daddr 127.0.0.1 tcp dport { $ports } dnat to $host
add rule relay back oifname eth0 masquerade'
""")


class GuestNode(Guest):
    def __init__(self, folder, plane):
        folder.mkdir()
        self._plane = plane
        self._programs = [
            *(
                unpacked("containerd") / "usr/bin" / name
                for name in ("containerd", "containerd-shim-runc-v2", "ctr")
            ),
            unpacked("runc") / "usr/sbin/runc",
            kubernetes_program("kubelet"),
        ]
        _write_image(folder / "image.tar")
        (folder / "containerd.toml").write_text(CONTAINERD)
        (folder / "kubelet.json").write_text(json.dumps(KUBELET))
        super().__init__(folder, network=True)

    def __exit__(self, *_):
        self.stop()
        for log in sorted(self.folder.glob("*.log")):
            print(f"--- {log.name}\n{log.read_text(errors='replace')[-6000:]}")

    def set_up(self, *other_ports):
        """The API server's port and these will lead to the host's loopback."""
        ports = ", ".join(map(str, (self._plane.port, *other_ports)))
        programs = " ".join(map(str, self._programs))
        self.run(SET_UP.substitute(node=NODE, programs=programs, ports=ports, host=HOST_ADDRESS))

    def start_containerd(self):
        self._start("containerd", f"containerd --config {self.folder}/containerd.toml")
        self.run(f"/run/bin/ctr --connect-timeout 120s -n k8s.io images import {self.folder}/image.tar")

    def start_kubelet(self):
        flags = f"--config {self.folder}/kubelet.json --kubeconfig {self._plane.kubeconfig}"
        self._start("kubelet", f"kubelet {flags} --node-ip {GUEST_ADDRESS}")

    def start_agent(self, token, capabilities, *flags):
        """With a service account's files where a pod would find them."""
        self.run(f"""
            mkdir -p {ACCOUNT} && cd {ACCOUNT}
            cp {self._plane.ca_file} ca.crt && printf {token} > token && printf fairfill > namespace
        """)
        server = f"KUBERNETES_SERVICE_HOST=127.0.0.1 KUBERNETES_SERVICE_PORT={self._plane.port}"
        confined = f"setpriv --bounding-set=-all,{','.join(f'+{name.lower()}' for name in capabilities)}"
        self._start("agent", f"env {server} {confined} {FAIRFILL} agent --node {NODE} {' '.join(flags)}")

    def end(self, name):
        self.run(f"pid=$(cat /run/{name}.pid); kill $pid; while {_ALIVE.format('$pid')}; do sleep 0.1; done")

    def is_running(self, name):
        return self.run(f"{_ALIVE.format(f'$(cat /run/{name}.pid)')} && echo yes || true") == "yes\n"

    def log(self, name):
        return (self.folder / f"{name}.log").read_text(errors="replace")

    def cgroup(self, path):
        """The text of a file under `kubepods`."""
        return self.run(f"cat /sys/fs/cgroup/kubepods/{path}").strip()

    def _start(self, name, command):
        self.run(
            f"PATH=/run/bin:$PATH {command} >> {self.folder}/{name}.log 2>&1 & echo $! > /run/{name}.pid"
        )


_ALIVE = "[ -e /proc/{}/exe ]"


def _write_image(path):
    """Debian's static BusyBox, as `docker save` would write it. Its shell runs the other commands itself."""
    layer = _archive({"sh": (unpacked("busybox-static") / "bin/busybox").read_bytes()})
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Cmd": ["/sh", "-c", "exec sleep 86400"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]
    documents = {"config.json": json.dumps(config).encode(), "manifest.json": json.dumps(manifest).encode()}
    path.write_bytes(_archive({"layer.tar": layer, **documents}))


def _archive(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()
