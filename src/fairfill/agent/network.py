"""Network QoS: all offline pods share one rate in each direction, which follows what online work leaves."""

import asyncio
import ctypes
import errno
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

from msgspec import Struct

from fairfill.colocation.policy import Control, NetworkPolicy
from fairfill.colocation.workloads import Workload
from fairfill.linux.network_links import Link, ensure_link, find_uplinks, find_veth, read_bytes, read_links
from fairfill.linux.network_netlink import Netlink
from fairfill.linux.network_shaper import Direction, ForeignQdisc, Shaper, Tap
from fairfill.model.colocation import ControlState, ControlStatus
from fairfill.model.durations import MILLISECOND, SECOND

BANDWIDTH_ANNOTATION = "volcano.sh/network-bandwidth-rate"
SHORTEST_INTERVAL = 100 * MILLISECOND  # Waking every 10 ms would use up the agent's 1% of a core.
READ_BACK_INTERVAL = 30 * SECOND
MEGABIT = 125_000  # Bytes.
LARGEST_BANDWIDTH = 10_000_000
_TELLING_TRAFFIC = 1_000_000  # Bytes; enough to show whether packets pass a tap.
_CLONE_NEWNET = 0x40000000


class Rates(Struct, frozen=True):
    """Bytes a second."""

    watermark: int
    low: int
    high: int
    link: int

    @classmethod
    def of(cls, policy: NetworkPolicy, megabits: int) -> Rates:
        percents = (policy.online_watermark, policy.offline_low, policy.offline_high, 100)
        return cls(*(megabits * MEGABIT * percent // 100 for percent in percents))

    def offline(self, online: int) -> int:
        """The high rate, the low one from the watermark on, and steps between them as the link fills.

        Without the steps, offline work at its high rate could keep online work from reaching the watermark.
        """
        if online >= self.watermark:
            return self.low
        room = max(self.link * 9 // 10, self.watermark + self.low, self.high) - online
        step = max(1, (self.high - self.low) // 8)
        return max(self.low, self.high - max(0, self.high - room + step // 2) // step * step)


class Wish(Struct, frozen=True):
    policy: NetworkPolicy | None
    bandwidth: str | None
    pods: dict[str, tuple[str, ...]]  # The addresses of each offline pod to shape, by its name.
    left_out: int  # Offline pods that have their own limit, or no network of their own.
    leaving: frozenset[str]  # Those whose veth may be gone already.


class NetworkQos:
    def __init__(self) -> None:
        self.status = _status(ControlState.OFF)
        self._wish: Wish | None = None
        self._changed = asyncio.Event()
        self._rates: dict[Direction, int] = {}
        self._uplinks: list[Link] = []
        self._seen: dict[int, tuple[Link, dict[Direction, Tap]]] = {}
        self._bypassed: set[int] = set()
        self._online: dict[Direction, int] = {}  # Bytes so far, as of `_measured_at`.
        self._measured_at = 0
        self._is_clear = False  # Nothing of ours, or of an earlier agent's, is in the kernel.

    def want(
        self, policy: NetworkPolicy | None, bandwidth: str | None, workloads: Sequence[Workload]
    ) -> None:
        offline = [pod for pod in workloads if pod.offline and policy]
        pods = {pod.name: pod.addresses for pod in offline if pod.addresses and not pod.own_bandwidth_limit}
        leaving = frozenset(pod.name for pod in offline if pod.leaving)
        wish = Wish(policy, bandwidth, pods, len(offline) - len(pods), leaving)
        if wish != self._wish:
            self._wish = wish
            self._changed.set()

    async def run(self) -> None:
        await self._changed.wait()
        with closing(Netlink()) as netlink:
            shaper, pause = Shaper(netlink), SECOND
            while wish := self._wish:
                if self._changed.is_set():
                    self._changed.clear()
                    pause = SECOND
                else:  # Look again soon after a change or a fault, and then less often.
                    pause = min(4 * pause, READ_BACK_INTERVAL)
                try:
                    rates = self._reconcile(netlink, shaper, wish)
                    if rates and wish.policy and self._seen:
                        await self._follow(netlink, shaper, rates, wish.policy.check_interval, pause)
                        continue
                except OSError as error:
                    self.status = _trouble(error)
                    if self._seen:
                        self._seen, self._online, pause = {}, {}, SHORTEST_INTERVAL
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause / SECOND):
                        await self._changed.wait()

    def reset(self) -> None:
        with closing(Netlink()) as netlink:
            Shaper(netlink).take_down()
        self.status = _status(ControlState.OFF)

    def _reconcile(self, netlink: Netlink, shaper: Shaper, wish: Wish) -> Rates | None:
        megabits = _megabits(wish.bandwidth)
        if wish.policy is None or megabits is None:
            if not self._is_clear:
                shaper.take_down()
            self._seen, self._rates, self._online, self._is_clear = {}, {}, {}, True
            self.status = _without_bandwidth(wish.bandwidth) if wish.policy else _status(ControlState.OFF)
            return None
        rates, self._is_clear = Rates.of(wish.policy, megabits), False
        self._rates = {way: min(max(self._rates.get(way, 0), rates.low), rates.high) for way in Direction}
        links = shaper.set_up(self._rates)
        self._uplinks = find_uplinks(netlink, links)
        found_rates, qdiscs = shaper.read_back()
        faults = [] if found_rates == self._rates else ["the kernel did not keep the rates that it was given"]
        if not self._uplinks:
            faults.append("the node has no network card or default route on which to measure online traffic")
        before, self._seen = self._seen, {}
        for name, addresses in wish.pods.items():
            veth = next(filter(None, (find_veth(netlink, links, address) for address in addresses)), None)
            if veth is None or veth in self._uplinks:
                faults += [] if name in wish.leaving else [f"no veth leads to {name}"]
            elif fault := self._tap(shaper, veth, qdiscs.get(veth.index), before.get(veth.index)):
                faults.append(f"{name} {fault}")
        shaper.untap(qdiscs.keys() - self._seen.keys())
        self._bypassed &= self._seen.keys()
        self.status = _summary(wish, rates, faults)
        return rates

    def _tap(
        self, shaper: Shaper, veth: Link, qdisc: str | None, before: tuple[Link, dict[Direction, Tap]] | None
    ) -> str | None:
        """Shape one pod, or say why it is not shaped."""
        if veth.index in self._seen:  # A new pod has the address of one that is leaving.
            return None
        try:
            taps = shaper.tap(veth.index, qdisc)
        except ForeignQdisc:
            return f"has someone else's {qdisc} qdisc on {veth.name}, which is left alone"
        except OSError as error:
            if error.errno != errno.ENODEV:
                raise
            return "has lost its veth"
        self._seen[veth.index] = veth, taps
        if before and taps.keys() == before[1].keys():
            moved = veth.received + veth.sent - before[0].received - before[0].sent
            tapped = sum(tap.carried - before[1][way].carried for way, tap in taps.items())
            if moved >= _TELLING_TRAFFIC:
                (self._bypassed.add if 0 <= tapped < moved // 2 else self._bypassed.discard)(veth.index)
        if veth.index in self._bypassed:
            return f"has another filter or eBPF program on {veth.name} that takes its packets first"
        return None if len(taps) == len(Direction) else f"did not keep its filters on {veth.name}"

    async def _follow(self, netlink: Netlink, shaper: Shaper, rates: Rates, interval: int, span: int) -> None:
        """Adjust the rates for `span`, or until the wish changes."""
        interval = max(interval, SHORTEST_INTERVAL)
        end = time.monotonic_ns() + span
        while not self._changed.is_set() and (now := time.monotonic_ns()) < end:
            if now - self._measured_at >= interval - SHORTEST_INTERVAL // 2:  # A timer may be early.
                self._adjust(netlink, shaper, rates, now)
            await asyncio.sleep(SHORTEST_INTERVAL / SECOND)

    def _adjust(self, netlink: Netlink, shaper: Shaper, rates: Rates, now: int) -> None:
        totals = dict.fromkeys(Direction, 0)
        for link in self._uplinks:
            received, sent = read_bytes(netlink, link.index)
            totals[Direction.INGRESS] += received
            totals[Direction.EGRESS] += sent
        for direction, device in shaper.devices.items():
            online = totals[direction] - read_bytes(netlink, device)[1]
            if direction in self._online:
                rate = rates.offline((online - self._online[direction]) * SECOND // (now - self._measured_at))
                if self._uplinks and rate != self._rates[direction]:
                    shaper.set_rate(direction, rate)
                    self._rates[direction] = rate
            self._online[direction] = online
        self._measured_at = now


def probe() -> ControlStatus:
    """Try every step in a network namespace that lasts only as long as one thread."""

    def attempt() -> bool:
        if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNET):
            return False
        with closing(Netlink()) as netlink:
            shaper = Shaper(netlink)
            shaper.set_up(dict.fromkeys(Direction, MEGABIT))
            ensure_link(netlink, "pod", "ifb")
            shaper.tap(next(link.index for link in read_links(netlink).values() if link.name == "pod"), None)
        return True

    try:
        with ThreadPoolExecutor(1) as thread:
            was_tried = thread.submit(attempt).result()
    except OSError as error:
        return _trouble(error)
    if was_tried:
        return _status(ControlState.ENFORCED, f"on a node with the annotation {BANDWIDTH_ANNOTATION}")
    if os.geteuid():
        return _trouble(PermissionError(errno.EPERM, "an ordinary user cannot shape traffic"))
    # The agent's own pod is such a place, and shapes traffic all the same.
    return _status(ControlState.OFF, "not tried, since that takes CAP_SYS_ADMIN", "see the agent's /healthz")


def _megabits(bandwidth: str | None) -> int | None:
    digits = (bandwidth or "").strip()
    is_number = digits.isascii() and digits.isdigit() and len(digits) < 20
    return int(digits) if is_number and 0 < int(digits) <= LARGEST_BANDWIDTH else None


def _status(state: ControlState, detail: str = "", fix: str = "") -> ControlStatus:
    return ControlStatus(Control.NETWORK_QOS, state, detail, fix)


def _summary(wish: Wish, rates: Rates, faults: list[str]) -> ControlStatus:
    if faults:
        detail = "; ".join(faults[:3]) + (f"; and {len(faults) - 3} more" if len(faults) > 3 else "")
        fix = (
            "use a CNI plugin that passes pod traffic through a veth, or set networkQosConfig.enable to false"
        )
        return _status(ControlState.FAILED, detail, fix)
    detail = (
        f"offline pods ({len(wish.pods)}) share {rates.low / MEGABIT:g} to {rates.high / MEGABIT:g} Mbit/s"
    )
    if wish.left_out:
        detail += f"; not shaped: {wish.left_out} with a bandwidth annotation or no address of their own"
    return _status(ControlState.ENFORCED, detail)


def _without_bandwidth(bandwidth: str | None) -> ControlStatus:
    fix = f"annotate the node with its bandwidth in whole Mbit/s, such as {BANDWIDTH_ANNOTATION}=1000"
    if bandwidth is None:
        return _status(ControlState.UNSUPPORTED, "the node's bandwidth is not known", fix)
    detail = f"{BANDWIDTH_ANNOTATION}: {bandwidth[:40]!r} is not a whole number from 1 to {LARGEST_BANDWIDTH}"
    return _status(ControlState.FAILED, detail, fix)


def _trouble(error: OSError) -> ControlStatus:
    match error.errno:
        case errno.EPERM:
            return _status(
                ControlState.UNSUPPORTED, error.strerror or "", "run as root, on the host's network"
            )
        case errno.ENOENT | errno.EOPNOTSUPP:
            fix = "load the kernel modules ifb, sch_tbf, sch_ingress, cls_u32 and act_mirred"
            return _status(ControlState.UNSUPPORTED, error.strerror or "", fix)
    return _status(ControlState.FAILED, error.strerror or "", "the agent keeps trying; see the kernel's log")
