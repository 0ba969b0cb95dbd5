"""Only our filters show that a qdisc is ours, so no crash may leave one without them."""

import itertools
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from fairfill.linux.network_netlink import Netlink
from fairfill.linux.network_shaper import Direction, Shaper
from tests.support.guest_network import Network
from tests.support.needs import needs_programs, needs_root

pytestmark = [needs_root, needs_programs("ip", "tc", "nft")]


class Killed(BaseException):
    pass


class Doomed:
    """A real socket, whose process dies after so many system calls that send."""

    def __init__(self, real, sends):
        self._real, self._sends = real, sends
        self.recv, self.close = real.recv, real.close

    def send(self, data):
        self._real.send(data)
        self._sends -= 1
        if not self._sends:
            raise Killed


def tap_until_killed(sends):
    """Whether it got to the end."""
    with closing(Netlink()) as netlink:
        shaper, veth = Shaper(netlink), socket.if_nametoindex("to-routed")
        shaper.set_up(dict.fromkeys(Direction, 10**6))
        qdisc = shaper.read_back()[1].get(veth)
        netlink._socket = Doomed(netlink._socket, sends)
        try:
            return shaper.tap(veth, qdisc).keys() == set(Direction)
        except Killed:
            return False


def reset():
    with closing(Netlink()) as netlink:
        Shaper(netlink).take_down()


@pytest.mark.parametrize("qdisc", ["ours", "foreign"])
def test_after_a_crash_at_any_step_a_reset_removes_our_qdisc_and_keeps_a_foreign_one(qdisc):
    with Network() as network, ThreadPoolExecutor(1, initializer=network.enter_node) as on_the_node:
        network.wire()
        if qdisc == "foreign":
            network.node("tc qdisc add dev to-routed clsact")
        before = network.settings()
        for sends in itertools.count(1):
            finished = on_the_node.submit(tap_until_killed, sends).result()
            on_the_node.submit(reset).result()
            assert network.settings() == before, f"killed after {sends} messages"
            if finished:
                break
            assert sends < 20
        assert sends > 1
