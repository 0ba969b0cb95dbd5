"""Follows what each workload really uses."""

from contextlib import suppress
from typing import Protocol

from fairfill.colocation.plans import Housed
from fairfill.colocation.workloads import Container, Tier, Workload
from fairfill.linux.cgroups import Memory, Tree
from fairfill.linux.files import UNREADABLE
from fairfill.linux.kubepods import container_id
from fairfill.model.durations import NEVER, SECOND
from fairfill.model.records import Measurement
from fairfill.model.resources import VCORE


class Gauge(Protocol):
    """Raises one of `UNREADABLE`."""

    def cpu_time(self, group: str, /) -> int: ...

    def memory_use(self, group: str, /) -> Memory: ...

    def memory_peak(self, group: str, /) -> int: ...


class Rate:
    """How fast a counter of nanoseconds grows, in thousandths: for CPU time, millicores."""

    __slots__ = ("_at", "_base", "total", "value")

    def __init__(self) -> None:
        self.value = self.total = self._base = self._at = 0

    def read(self, now: int, total: int, shortest: int = 1) -> None:
        """The rate stands as it was until `shortest` has passed."""
        self.total = total
        if self._at:
            if now - self._at < shortest:
                return
            self.value = max(0, total - self._base) * 1000 // (now - self._at)
        self._base, self._at = total, now


class Tenant:
    def __init__(self, workload: Workload, group: str) -> None:
        self.workload = workload
        self.group = group
        self.housed: Housed | None = None
        self.departed = False  # It is followed until its cgroup has gone, so that it is not taken for online.
        self.pinned = False  # The kubelet gave it whole cores, which nobody else can use.
        self.cpu = Rate()
        self.memory = Memory()
        self.stall = 0.0
        self._parts: dict[str, Rate] = {}
        self._stalled, self._throttled = Rate(), Rate()
        self._peak = self._kernel_peak = self._measured_at = 0

    @property
    def measurement(self) -> Measurement | None:
        if not self._measured_at:
            return None
        return Measurement(self.workload.id, self._measured_at, self.cpu.total, self._peak)

    def find_groups(self, tree: Tree) -> None:
        try:
            children = tree.children(self.group)
            inhabited = bool(children or tree.pids(self.group))
        except UNREADABLE:
            self.housed = None
            return
        by_id = {container_id(child): child for child in children}
        containers = [
            (by_id[each.id], each) for each in self.workload.containers if each.id and each.id in by_id
        ]
        throttled = self.workload.offline and self._has_been_throttled(tree, containers)
        self.housed = Housed(self.workload, self.group, containers, children, inhabited, throttled)
        if self.workload.tier is Tier.GUARANTEED and not self.workload.offline:
            with suppress(*UNREADABLE):
                self.pinned = any(
                    (request := each.size.requests.get(VCORE, 1)) % 1000 == 0
                    and tree.cpu_count(group) * 1000 == request
                    for group, each in containers
                )

    def _has_been_throttled(self, tree: Tree, containers: list[tuple[str, Container]]) -> bool:
        sizes = [(self.group, self.workload.enforce), *((group, each.enforce) for group, each in containers)]
        with suppress(*UNREADABLE):
            return any(VCORE in size.limits and tree.throttled_time(group) for group, size in sizes)
        return False

    def read_cpu(self, gauge: Gauge, now: int, with_the_node: bool = False) -> None:
        """Offline and pinned use are set against the node's, so the rates must cover the very same time."""
        shortest = 1 if with_the_node else NEVER if self.workload.offline or self.pinned else SECOND // 2
        try:
            self.cpu.read(now, max(self.cpu.total, gauge.cpu_time(self.group)), shortest)
            self._measured_at = now
        except UNREADABLE:
            self.cpu.value = 0

    def read_part(self, gauge: Gauge, group: str, now: int) -> int:
        """The millicores that the whole, or one of its containers, is using."""
        if group == self.group:
            return self.cpu.value
        rate = self._parts.get(group) or self._parts.setdefault(group, Rate())
        with suppress(*UNREADABLE):
            rate.read(now, gauge.cpu_time(group))
        return rate.value

    def read_memory(self, gauge: Gauge, with_peak: bool = True) -> None:
        before = self.memory
        try:
            self.memory = gauge.memory_use(self.group)
            kernel_peak = gauge.memory_peak(self.group) if with_peak else 0
        except UNREADABLE:
            self.memory = Memory()
            return
        self._peak = max(self._peak, self.memory.working_set)
        if kernel_peak > self._kernel_peak:
            # The kernel saw a spike between our readings, but its figure counts cold cache too.
            self._kernel_peak = kernel_peak
            self._peak = max(self._peak, kernel_peak - max(before.inactive_file, self.memory.inactive_file))

    def read_stall(self, tree: Tree, now: int) -> None:
        """Waiting that its own quota causes is not the neighbours' doing."""
        try:
            self._stalled.read(now, tree.stalled_time(self.group))
            groups = [self.group, *(group for group, _ in self.housed.containers)] if self.housed else []
            self._throttled.read(now, sum(map(tree.throttled_time, groups)))
            self.stall = max(0, self._stalled.value - self._throttled.value) / 1000
        except UNREADABLE:
            self.stall = 0
