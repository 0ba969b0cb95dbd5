"""A node with pods, a peer outside it and SNAT between them, all in network namespaces of our own."""

import asyncio
import ctypes
import json
import os
import re
import subprocess
import threading
import uuid
from contextlib import ExitStack, suppress

from fairfill.agent.network import NetworkQos
from fairfill.colocation.workloads import Workload

PEER = "192.0.2.2"
PEER_V6 = "fd00:2::2"

# `online` and `bridged` share a bridge, as with Flannel; `routed` has its own route, as with Calico.
WIRING = """
for name in node peer online bridged routed; do ip netns add $p-$name; done
ip -n $p-node -batch - <<END
link add uplink type veth peer name eth0 netns $p-peer
link add to-online type veth peer name eth0 netns $p-online
link add to-bridged type veth peer name eth0 netns $p-bridged
link add to-routed type veth peer name eth0 netns $p-routed
link add pods up type bridge
link set to-online up master pods
link set to-bridged up master pods
link set to-routed up
link set uplink up
address add 192.0.2.1/24 dev uplink
address add fd00:2::1/64 dev uplink nodad
address add 10.1.0.1/24 dev pods
address add 10.2.0.1/24 dev to-routed
address add fd00:1::1/64 dev to-routed nodad
route add default via 192.0.2.2
END
plug() { ip -n $p-$1 -batch - <<< "link set eth0 up"$'\\n'"$2"; }
plug peer $'address add 192.0.2.2/24 dev eth0\\naddress add fd00:2::2/64 dev eth0 nodad'
plug online $'address add 10.1.0.2/24 dev eth0\\nroute add default via 10.1.0.1'
plug bridged $'address add 10.1.0.3/24 dev eth0\\nroute add default via 10.1.0.1'
plug routed $'address add 10.2.0.2/24 dev eth0\\nroute add default via 10.2.0.1
address add fd00:1::2/64 dev eth0 nodad\\nroute add default via fd00:1::1'
ip netns exec $p-node sh -c 'cd /proc/sys/net; echo 1 | tee ipv4/ip_forward ipv6/conf/all/forwarding'
ip netns exec $p-node nft 'add table inet nat
add chain inet nat out { type nat hook postrouting priority srcnat; }
add rule inet nat out oifname uplink masquerade'
"""

ONLINE = Workload("1", "shop/online", offline=False, addresses=("10.1.0.2",))
BRIDGED = Workload("2", "batch/bridged", offline=True, addresses=("10.1.0.3",))
ROUTED = Workload("3", "batch/routed", offline=True, addresses=("fd00:1::2", "10.2.0.2"))


class Network(ExitStack):
    def __init__(self):
        super().__init__()
        self.prefix = f"ff{uuid.uuid4().hex[:8]}"
        self._port = 5200

    def wire(self):
        self.callback(self._bash, "for name in $(ls /run/netns | grep ^$p-); do ip netns delete $name; done")
        self._bash(WIRING)

    def node(self, command):
        return self._bash(f"ip netns exec $p-node {command}")

    def settings(self):
        """All that the agent could change on the node."""
        links = [link["ifname"] for link in json.loads(self.node("ip -json link"))]
        hooks = [f"filter show dev {link} {hook}" for link in links for hook in ("ingress", "egress")]
        return links, self.node("tc -batch - <<< '{}'".format("\n".join(["qdisc show", *hooks])))

    def flow(self, pod, *options, to=PEER):
        """Start iperf3 between the pod and the peer, for two minutes at most."""
        self._port += 1
        common = ("iperf3", f"--port={self._port}", "--forceflush", "--interval=0.5", "--format=m")
        server = self._start("peer", *common, "--server", "--one-off")
        assert any("listening" in line for line in server.stdout)
        client = self._start(pod, *common, "--client", to, "--time=120", "--bitrate=80M", "-Ccubic", *options)
        return Flow(*((client, server) if "--reverse" in options else (server, client)))

    def enter_node(self):
        """Move the calling thread there."""
        with open(f"/run/netns/{self.prefix}-node") as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0

    def _start(self, name, *command):
        command = ["ip", "netns", "exec", f"{self.prefix}-{name}", *command]
        process = self.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        self.callback(process.kill)
        return process

    def _bash(self, script):
        result = subprocess.run(["bash", "-ec", f"p={self.prefix}\n{script}"], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout


class Flow:
    def __init__(self, receiver, sender):
        self.stop = sender.kill
        self._output = receiver.stdout.fileno()
        self._rates = []
        os.set_blocking(self._output, False)

    def megabits(self):
        """The rate at which data arrived over the latest second, or zero before one has passed."""
        with suppress(BlockingIOError):
            self._rates += re.findall(rb"([\d.]+) Mbits/sec", os.read(self._output, 65536))
        return sum(map(float, self._rates[1:][-2:])) / 2 if len(self._rates) > 2 else 0


class NodeAgent:
    """The real control, on a thread inside the node's namespace."""

    def __init__(self, network):
        self.control = NetworkQos()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=lambda: (network.enter_node(), self._loop.run_forever()))
        self._thread.start()
        self._task = self._call(self._begin())
        network.callback(self.close)

    def want(self, policy, bandwidth, workloads):
        """Return once the control has acted on it."""

        async def wish():
            self.control.want(policy, bandwidth, workloads)
            while self.control._changed.is_set() and not self._task.done():  # It acts as it clears this.
                await asyncio.sleep(0.01)

        self._call(wish())

    def crash(self):
        async def cancel():
            assert self._task.cancelling() or not self._task.done(), self._task.exception()
            self._task.cancel()
            await asyncio.wait([self._task])

        self._call(cancel())

    def reset(self):
        async def reset():
            self.control.reset()

        self._call(reset())

    def close(self):
        try:
            self.crash()
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    async def _begin(self):
        return asyncio.create_task(self.control.run())

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()
