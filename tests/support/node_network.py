"""A network namespace for a node's agent, with an uplink and a veth for each pod. No packet leaves it."""

import ctypes
import itertools
import json
import select
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from ipaddress import ip_address

from tests.support.ports import reusable


class NodeNetwork(ExitStack):
    def __enter__(self):
        # It ends with its input, so the namespace cannot outlive the tests.
        script = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
        holder = self.enter_context(subprocess.Popen(script, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert holder.stdout.readline()
        self._path = f"/proc/{holder.pid}/ns/net"
        self.enter = ["nsenter", f"--net={self._path}"]
        self._numbers = itertools.count(1)
        self._batch("ip", "link set lo up", *_veth("uplink"), "route add default dev uplink")
        return self

    def plug(self, name):
        """Returns the pod's address."""
        address = str(ip_address("10.9.0.0") + next(self._numbers))
        self._batch("ip", *_veth(name), f"route add {address} dev {name}")
        return address

    def unplug(self, name):
        self._batch("ip", f"link delete {name}")

    def shaping(self):
        """The buckets, and for each interface that can hold filters, the buckets that they lead to."""
        links = json.loads(self._batch("ip", "link show", flags=["-json"]))
        qdiscs = json.loads(self._batch("tc", "qdisc show", flags=["-json"]))
        buckets = {link["ifname"] for link in links if link["ifname"].startswith("fairfill")}

        def targets(veth):
            filters = self._batch("tc", *(f"filter show dev {veth} {hook}" for hook in ("ingress", "egress")))
            return [each.partition(")")[0] for each in filters.split("Redirect to device ")[1:]]

        return buckets, {each["dev"]: targets(each["dev"]) for each in qdiscs if each["kind"] == "clsact"}

    def let_out(self, port):
        self._relay(port, self._socket_inside(), socket.socket)

    def let_in(self, port):
        self.enter_context(reusable(self._socket_inside(), port))  # As `free_port` holds it outside.
        self._relay(port, socket.socket(), self._socket_inside)

    def _relay(self, port, listener, make_socket):
        def carry(near):
            with near, make_socket() as far, suppress(OSError):
                far.connect(("127.0.0.1", port))
                while data := (ready := select.select([near, far], [], [])[0][0]).recv(65536):
                    (far if ready is near else near).sendall(data)

        def accept():
            with listener, suppress(OSError):
                while True:
                    threading.Thread(target=carry, args=[listener.accept()[0]], daemon=True).start()

        reusable(listener, port).listen()
        threading.Thread(target=accept, daemon=True).start()
        self.callback(listener.shutdown, socket.SHUT_RDWR)

    def _socket_inside(self):
        def make():
            with open(self._path) as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
            return socket.socket()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(make).result()

    def _batch(self, program, *lines, flags=()):
        command = [*self.enter, program, *flags, "-batch", "-"]
        done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout


def _veth(name):
    return f"link add {name} up type veth peer name {name}-in", f"link set {name}-in up"
