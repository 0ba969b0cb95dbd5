"""Holds chosen veths, together, to one rate in each direction.

A filter on each veth, its tap, turns packets aside through a token bucket on an ifb device. That is before
any SNAT or tunnel, and no other traffic or qdisc is touched. The kernel holds the only record of what was
added, in the devices' names and the filters' priorities, so nothing is forgotten in a crash.
"""

import errno
import socket
import struct
from collections.abc import Collection, Mapping
from enum import Enum

from msgspec import Struct

from fairfill.linux.network_links import Link, delete_link, ensure_link, read_links
from fairfill.linux.network_netlink import (
    CREATE,
    DUMP,
    EXCLUSIVE,
    Attributes,
    Change,
    Netlink,
    Request,
    nested,
    text,
    unpack,
)

_CONTROL = struct.Struct("BxxxiIII")  # family, index, handle, parent, priority and protocol
_BUCKET = struct.Struct("xB6xI12xI8x")  # link layer, bytes a second, bytes that may wait
_REDIRECT = struct.Struct("8xi8xiI")  # verdict, direction, index of the target
_MATCH_ALL = struct.pack("BxB13x16x", 1, 1)  # A final u32 selector, whose one key has an empty mask.

_TCA_KIND, _TCA_OPTIONS = 1, 2
_TCA_TBF_PARMS, _TCA_TBF_RATE64, _TCA_TBF_BURST = 1, 4, 6
_TCA_U32_SEL, _TCA_U32_ACT = 5, 7
_TCA_ACT_KIND, _TCA_ACT_OPTIONS, _TCA_ACT_STATS, _TCA_MIRRED_PARMS, _TCA_STATS_BASIC = 1, 2, 4, 2, 1
_ETHERNET, _STOLEN, _EGRESS_REDIRECT, _ETH_P_ALL = 1, 4, 1, 3
_ROOT, _HOOKS, _HOOKS_HANDLE = 0xFFFFFFFF, 0xFFFFFFF1, 0xFFFF0000
_LARGEST_U32 = 2**32 - 1
_LARGEST_PACKET = 70_000  # A smaller burst would make the bucket cut up every offloaded packet.


class Direction(Enum):
    """As the pod sees it, so its egress is the veth's ingress.

    Taps have the last priorities, because a packet that is turned aside skips the filters behind it, which
    may be a network policy. The second priority marks a tap that found the clsact qdisc already there.
    """

    EGRESS = "fairfill-out", 0xFFFFFFF2, 0xFFFA, 0xFFFB
    INGRESS = "fairfill-in", 0xFFFFFFF3, 0xFFFC, 0xFFFD

    def __init__(self, device: str, hook: int, *priorities: int) -> None:
        self.device, self.hook, self.priorities = device, hook, priorities


class Tap(Struct, frozen=True, gc=False):
    priority: int
    target: int  # The ifb's index; zero once that is deleted, and then the tap drops every packet.
    carried: int  # Bytes.


class Hooks(Struct):
    """The filters on one veth."""

    taps: dict[Direction, Tap] = {}
    is_shared: bool = False  # Someone else has a filter here.
    is_ours: bool = False  # We added the qdisc.


class ForeignQdisc(Exception):
    pass


class Shaper:
    def __init__(self, netlink: Netlink) -> None:
        self._netlink = netlink
        self.devices: dict[Direction, int] = {}

    def set_up(self, rates: Mapping[Direction, int]) -> dict[int, Link]:
        """Make or mend the buckets, and return the interfaces as they then are."""
        for direction in Direction:
            ensure_link(self._netlink, direction.device, "ifb")
        links = read_links(self._netlink)
        indexes = {link.name: link.index for link in links.values()}
        self.devices = {direction: indexes[direction.device] for direction in Direction}
        for direction, rate in rates.items():
            self.set_rate(direction, rate)
        return links

    def set_rate(self, direction: Direction, rate: int) -> None:
        """In bytes a second. Packets wait for up to 50 ms, or four large ones, before any is dropped."""
        waiting = min(max(rate // 20, 4 * _LARGEST_PACKET), _LARGEST_U32)
        options: Attributes = {
            _TCA_TBF_PARMS: _BUCKET.pack(_ETHERNET, min(rate, _LARGEST_U32), waiting),
            _TCA_TBF_RATE64: struct.pack("Q", rate),
            _TCA_TBF_BURST: min(max(rate // 250, _LARGEST_PACKET), _LARGEST_U32),
        }
        header = _CONTROL.pack(0, self.devices[direction], 0x10000, _ROOT, 0)
        self._netlink.ask(Request.NEW_QDISC, header, {_TCA_KIND: "tbf", _TCA_OPTIONS: options}, CREATE)

    def read_back(self) -> tuple[dict[Direction, int], dict[int, str]]:
        """The rate of each bucket, and the kind of each interface's filter-holding qdisc, if it has one."""
        rates, kinds = {}, {}
        directions = {index: direction for direction, index in self.devices.items()}
        for body in self._netlink.ask(Request.GET_QDISC, bytes(_CONTROL.size), flags=DUMP):
            _, index, _, parent, _ = _CONTROL.unpack_from(body)
            found = unpack(body, _CONTROL.size)
            if parent == _HOOKS:
                kinds[index] = text(found[_TCA_KIND])
            elif index in directions and text(found[_TCA_KIND]) == "tbf":
                options = unpack(found[_TCA_OPTIONS])
                rates[directions[index]] = _BUCKET.unpack(options[_TCA_TBF_PARMS])[1]
                if _TCA_TBF_RATE64 in options:
                    (rates[directions[index]],) = struct.unpack("Q", options[_TCA_TBF_RATE64])
        return rates, kinds

    def tap(self, veth: int, qdisc: str | None) -> dict[Direction, Tap]:
        """Send the veth's traffic through the buckets. `qdisc` is its kind as `read_back` gave it."""
        if qdisc not in (None, "clsact"):
            raise ForeignQdisc(qdisc)
        changes: list[Change] = []
        if qdisc is None:
            header = _CONTROL.pack(0, veth, _HOOKS_HANDLE, _HOOKS, 0)
            changes.append((Request.NEW_QDISC, header, {_TCA_KIND: "clsact"}, CREATE | EXCLUSIVE))
        hooks = self._read_hooks(veth) if qdisc else Hooks(is_ours=True)
        for direction, device in self.devices.items():
            if old := hooks.taps.get(direction):
                if old.target == device:
                    continue
                changes.append((Request.DELETE_FILTER, _filter(veth, direction, old.priority), {}, 0))
            redirect = _REDIRECT.pack(_STOLEN, _EGRESS_REDIRECT, device)
            action: Attributes = {_TCA_ACT_KIND: "mirred", _TCA_ACT_OPTIONS: {_TCA_MIRRED_PARMS: redirect}}
            options: Attributes = {_TCA_U32_SEL: _MATCH_ALL, _TCA_U32_ACT: {1: action}}
            header = _filter(veth, direction, direction.priorities[0 if hooks.is_ours else 1])
            changes.append((Request.NEW_FILTER, header, {_TCA_KIND: "u32", _TCA_OPTIONS: options}, CREATE))
        if not changes:
            return hooks.taps
        # Only a tap shows that the qdisc is ours, so a crash must not leave one without the other.
        self._netlink.ask_together(*changes)
        return self._read_hooks(veth).taps

    def untap(self, indexes: Collection[int]) -> None:
        for veth in indexes:
            try:
                hooks = self._read_hooks(veth)
                if hooks.is_ours and not hooks.is_shared:
                    self._netlink.ask(Request.DELETE_QDISC, _CONTROL.pack(0, veth, _HOOKS_HANDLE, _HOOKS, 0))
                    continue
                for direction, tap in hooks.taps.items():
                    self._netlink.ask(Request.DELETE_FILTER, _filter(veth, direction, tap.priority))
            except OSError as error:
                if error.errno != errno.ENODEV:  # Its pod has just gone.
                    raise

    def take_down(self) -> None:
        """Taps go first, since one without its bucket cuts the pod off."""
        self.untap(self.read_back()[1])
        names = {direction.device for direction in Direction}
        for link in read_links(self._netlink).values():
            if link.kind == "ifb" and link.name in names:
                delete_link(self._netlink, link.index)
        self.devices = {}

    def _read_hooks(self, veth: int) -> Hooks:
        hooks = Hooks()
        for direction in Direction:
            header = _CONTROL.pack(0, veth, 0, direction.hook, 0)
            for body in self._netlink.ask(Request.GET_FILTER, header, flags=DUMP):
                priority = _CONTROL.unpack_from(body)[4] >> 16
                if priority not in direction.priorities:
                    hooks.is_shared = True
                elif action := nested(body[_CONTROL.size :], _TCA_OPTIONS, _TCA_U32_ACT, 1):
                    *_, target = _REDIRECT.unpack(nested(action, _TCA_ACT_OPTIONS, _TCA_MIRRED_PARMS))
                    (carried,) = struct.unpack_from("Q", nested(action, _TCA_ACT_STATS, _TCA_STATS_BASIC))
                    hooks.taps[direction] = Tap(priority, target, carried)
                    hooks.is_ours |= priority == direction.priorities[0]
        return hooks


def _filter(veth: int, direction: Direction, priority: int) -> bytes:
    return _CONTROL.pack(0, veth, 0, direction.hook, priority << 16 | socket.htons(_ETH_P_ALL))
