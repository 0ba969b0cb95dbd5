"""A service's p99 beside offline hogs, and the agent's cost: `python -m bench.colocation [latency] [cost]`.

Both run the real agent against a real API server, on cgroups laid out as the kubelet's are. Needs root.
ROUNDS and PODS in the environment change how many there are.
"""

import json
import os
import shlex
import ssl
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import psutil

from bench._report import report
from fairfill.colocation.plans import LONG_PERIOD
from tests.support.agent_process import AgentNode
from tests.support.cgroups import BATCH_CPU, BATCH_MEMORY, SPIN, sized_pod
from tests.support.control_plane import ControlPlane
from tests.support.kube_objects import NODES, eventually

CPUS = len(os.sched_getaffinity(0))
ROUNDS = int(os.environ.get("ROUNDS", 5))
SECONDS = 2
COST_SECONDS = 45
POD_COUNT = int(os.environ.get("PODS", 110))
ONE_CORE = {"cpu": "1", "memory": "256Mi"}
ALL_CORES = {"cpu": str(CPUS), "memory": "256Mi"}
SERVICES = {"Guaranteed": {"requests": ONE_CORE, "limits": ONE_CORE}, "Burstable": {"requests": ONE_CORE}}
HOGS = {
    "BestEffort": {},  # One that borrowed would be recalled while the agent is switched off.
    "Burstable": {"requests": ONE_CORE},
    "Guaranteed": {"requests": ALL_CORES, "limits": ALL_CORES},
}
# The service's class, the hogs' class, and how many quiet online Burstable pods there are.
CASES = [
    ("Guaranteed", "BestEffort", 0),
    ("Guaranteed", "Burstable", 0),
    ("Guaranteed", "Burstable", 4),
    ("Burstable", "Burstable", 0),
    ("Burstable", "Guaranteed", 0),
]
DEFAULTS = "the agent"


def latency(plane, folder):
    with AgentNode(plane, folder, cpu=CPUS) as node:
        node.scratch.set_weight("", 1000 * CPUS)
        node.start()
        runs = {case: defaultdict(list) for case in CASES}
        for seed in range(ROUNDS):
            for case in CASES:
                for setup, result in one_round(node, seed, *case):
                    runs[case][setup].append(result)
    for (service, hogs, quiet), setups in runs.items():
        print(f"{service} service, {hogs} hogs" + f", {quiet} quiet online Burstable pods" * bool(quiet))
        # A machine's noise drifts, so each run is compared with the service alone just before it.
        alone = [p99 for p99, _ in setups.pop("alone")]
        report(f"  alone: p99 {min(alone):.1f} to {max(alone):.1f} ms", "")
        for setup, results in setups.items():
            p99s, busy = zip(*results, strict=True)
            ratio = statistics.median(p99 / base for p99, base in zip(p99s, alone, strict=True))
            work = f"  {setup}: p99 {min(p99s):.1f} to {max(p99s):.1f} ms, {statistics.median(busy):.0%} busy"
            met = ratio <= 1.5 and statistics.median(busy) >= 0.95 if setup == DEFAULTS else None
            report(work, f"{ratio:.2f}x alone", "1.5x at 95% busy", met)


def one_round(node, seed, service_class, hog_class, quiet):
    scratch = node.scratch
    switch(node, on=False)
    pods = [node.add(sized_pod("service", service_class, **SERVICES[service_class]))]
    command = f"exec {shlex.quote(sys.executable)} -m bench._service"
    service = scratch.start(pods[0].main, command, stdin=subprocess.PIPE)
    yield "alone", measure(service, seed)
    for index in range(quiet):
        pods.append(node.add(sized_pod(f"quiet-{index}", "Burstable")))
        scratch.start(pods[-1].main, "exec sleep 1000")
    pods.append(node.add(sized_pod("hogs", hog_class, offline=True, **HOGS[hog_class])))
    for _ in range(2 * CPUS):
        scratch.start(pods[-1].main, SPIN)
    # This comes first, as an agent that has just seen the service suffer squeezes for some seconds.
    switch(node, on=True)
    time.sleep(1)  # For its first tick, and the API server's work on the node's new status.
    yield DEFAULTS, measure(service, seed)
    switch(node, on=False)
    yield "Kubernetes' own weights", measure(service, seed)
    if hog_class == "BestEffort":
        switch(node, on=True, watermark="80")
        eventually(lambda: scratch.quota(pods[-1].group))
        yield "CPU watermark set to 80", measure(service, seed)
        switch(node, on=True)
        node.remove(pods.pop())
        limited = node.add(sized_pod("limited", hog_class, offline=True, limits={BATCH_CPU: str(400 * CPUS)}))
        for _ in range(2 * CPUS):
            scratch.start(limited.main, SPIN)
        eventually(lambda: scratch.period(limited.group) == LONG_PERIOD)
        yield "hogs at their own limit", measure(service, seed)
        node.remove(limited)
    for pod in pods:
        node.remove(pod)


def switch(node, on, watermark=None):
    labels = {"volcano.sh/oversubscription": str(on)}
    annotations = {"volcano.sh/evicting-cpu-high-watermark": watermark}
    node.cluster.patch(f"{NODES}/n1", {"metadata": {"labels": labels, "annotations": annotations}})
    eventually(lambda: node.controls()["cpu-qos"]["state"] == ("enforced" if on else "off"))
    time.sleep(0.1)


def measure(service, seed):
    """The p99 in ms, and how busy the machine was."""
    psutil.cpu_percent()
    print(SECONDS, seed, file=service.stdin, flush=True)
    latencies = json.loads(service.stdout.readline())
    return statistics.quantiles(latencies, n=100)[98], psutil.cpu_percent() / 100


def cost(plane, folder):
    """With all that the chart turns on, a squeeze throughout, and a pod replaced every 15 seconds."""
    with AgentNode(plane, folder, cpu=CPUS, memory="16Gi") as node, scheduler(plane) as server:
        node.isolate(server.server_port)
        pods = [start_pod(node, index) for index in range(POD_COUNT)]
        for pod in pods[: 10 * 4 : 4]:
            node.scratch.start(pod.main, SPIN)
        as_in_a_pod(node, folder)
        node.start(f"--scheduler=https://127.0.0.1:{server.server_port}", f"--scheduler-ca={plane.ca_file}")
        switch(node, on=True)
        time.sleep(10)
        agent, start = psutil.Process(node.process.pid), time.monotonic()
        before = sum(agent.cpu_times()[:2])
        for index in range(POD_COUNT, POD_COUNT + COST_SECONDS // 15):
            node.remove(pods.pop(-4))
            pods.append(start_pod(node, index))
            for path in ("/metrics", "/healthz", "/healthz", "/healthz"):
                node.get(path)
            time.sleep(15)
        share = (sum(agent.cpu_times()[:2]) - before) / (time.monotonic() - start)
        status = Path(f"/proc/{agent.pid}/status").read_text()
        peak = int(status.split("VmHWM:")[1].split()[0]) / 1024
        idle = {name for name, each in node.controls().items() if each["state"] != "enforced"}
        assert idle == {"memory-ratios"}, node.controls()
    work, has_target = f"Agent with {POD_COUNT:,} pods", POD_COUNT == 110 or None
    report(f"{work}, CPU", f"{share:.2%} of a core", "1%", has_target and share <= 0.01)
    report(f"{work}, peak resident memory", f"{peak:.0f} MiB", "64 MiB", has_target and peak <= 64)


def start_pod(node, index):
    """One in four is offline."""
    if index % 4 == 0:
        size = {BATCH_CPU: "500", BATCH_MEMORY: "128Mi"}
        pod = sized_pod(f"batch-{index}", "BestEffort", offline=True, requests=size, limits=size)
    else:
        kind = "Guaranteed" if index % 4 == 1 else "Burstable"
        limits = {"cpu": "10m" if kind == "Guaranteed" else "1", "memory": "64Mi"}
        burst = {"volcano.sh/enable-quota-burst": "true"}
        requests = {"cpu": "10m", "memory": "64Mi"}
        pod = sized_pod(f"web-{index}", kind, annotations=burst, requests=requests, limits=limits)
    groups = node.add(pod)
    for group, score in ((node.scratch.make(f"{groups.group}/sandbox"), None), (groups.main, 900)):
        node.scratch.start(group, "exec sleep 1000", oom_score=score).stdout.close()
    return groups


@contextmanager
def scheduler(plane):
    """Takes reports over TLS, with the API server's certificate."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response_only(204)
            self.end_headers()

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(plane.ca_file, plane.ca_file.with_suffix(".key"))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server


def as_in_a_pod(node, folder):
    """A kubeconfig needs a large library, which an agent with a service account never loads."""
    account = folder / "run/secrets/kubernetes.io/serviceaccount"
    account.mkdir(parents=True)
    (account / "token").write_text(node.cluster.token)
    (account / "namespace").write_text("default")
    (account / "ca.crt").write_bytes(node.cluster.ca_file.read_bytes())
    del node.env["KUBECONFIG"]
    node.env |= {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(node.cluster.port)}
    script = 'mount --bind "$0" /var/run && exec "$@"'
    node.command = ["unshare", "--mount", "sh", "-c", script, folder / "run", *node.command]


if __name__ == "__main__":
    if os.geteuid():
        sys.exit("this benchmark makes cgroups, so it needs root")
    with tempfile.TemporaryDirectory() as top, ControlPlane(Path(top, "plane")) as plane:
        for part in (latency, cost):
            if part.__name__ in (sys.argv[1:] or [part.__name__]):
                plane.empty()
                Path(top, part.__name__).mkdir()
                part(plane, Path(top, part.__name__))
