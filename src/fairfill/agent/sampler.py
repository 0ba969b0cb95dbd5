"""Measures a node, and splits its use between online and offline work."""

from collections.abc import Callable, Sequence

from fairfill.agent.enforcer import Layout
from fairfill.agent.tenants import Gauge, Rate, Tenant
from fairfill.colocation.eviction import Use
from fairfill.colocation.governor import Borrower, Sample
from fairfill.linux.machine import Reading
from fairfill.model.resources import MEMORY, VCORE, Resources

MEMORY_READS_PER_TICK = 10
MOST_STALLED = 2


class Sampler:
    def __init__(
        self,
        meter: Callable[[], Sequence[int]],
        gauge: Gauge,
        layout: Layout | None,
        counts_cache: bool,
        youth: int,
    ) -> None:
        self._meter, self._gauge, self._layout = meter, gauge, layout
        self._counts_cache, self._youth = counts_cache, youth
        self._cpu = Rate()
        self._read_at = self._memory_credit = 0
        self._online_memory: int | None = None

    def take(
        self,
        now: int,
        capacity: Resources,
        high: int,
        online: Sequence[Tenant],
        offline: Sequence[Tenant],
        turn: Sequence[str],
    ) -> Sample | None:
        """None the first time, and after a failure, since a rate needs two readings."""
        before, self._read_at = self._read_at, 0
        if not (capacity[VCORE] and capacity[MEMORY]):
            raise ValueError("its allocatable CPU and memory are not known")
        reading = Reading(*self._meter())
        pinned = [tenant for tenant in online if tenant.pinned and not tenant.workload.leaving]
        for tenant in (*offline, *pinned):
            tenant.read_cpu(self._gauge, now, with_the_node=True)
        self._cpu.read(now, reading.cpu_time)
        memory = self._split_memory(reading, capacity[MEMORY], high, offline)
        self._read_at = now
        if not before:
            return None
        offline_cpu = min(self._cpu.value, sum(tenant.cpu.value for tenant in offline))
        active = sum(tenant.memory.active_file for tenant in offline) if self._counts_cache else 0
        return Sample(
            elapsed=now - before,
            cpu=Use(capacity[VCORE], self._cpu.value - offline_cpu, offline_cpu),
            memory=memory,
            available=min(reading.available, capacity[MEMORY] - reading.used + reading.outside + active),
            borrowers=[Borrower(t.workload, t.cpu.value, self._memory_of(t), t.cpu.total) for t in offline],
            stall=self._worst_stall(now, online, turn) if offline_cpu else 0,
            promised=self._promised(now, online),
            pinned_idle=sum(map(_unused_cpu, pinned)),
            cached=reading.cached,
            offline_active=active,
        )

    def _split_memory(self, reading: Reading, capacity: int, high: int, offline: Sequence[Tenant]) -> Use:
        """Reading each tenant is dear, so while all is calm the last split stands for a few ticks."""
        used = reading.used
        self._memory_credit += MEMORY_READS_PER_TICK
        calm = used * 100 < capacity * min(high, 80) and reading.available > capacity // 5
        if self._online_memory is None or not calm or self._memory_credit >= len(offline):
            self._memory_credit = 0
            for tenant in offline:
                tenant.read_memory(self._gauge, with_peak=False)
            if offline:  # What one of them freed meanwhile must not pass for an online peak.
                used = min(used, Reading(*self._meter()).used)
            self._online_memory = max(0, used - sum(map(self._memory_of, offline)))
        online = min(used, self._online_memory)
        return Use(capacity, online, used - online)

    def _memory_of(self, tenant: Tenant) -> int:
        return max(0, tenant.memory.working_set - (0 if self._counts_cache else tenant.memory.active_file))

    def _worst_stall(self, now: int, online: Sequence[Tenant], turn: Sequence[str]) -> float:
        """Those that were last seen to wait most are read every time, and the others in turn."""
        if self._layout is None or not self._layout.kernel.has_pressure:
            return 0
        worst = sorted((t for t in online if t.stall), key=lambda tenant: -tenant.stall)[:MOST_STALLED]
        watched = [tenant for tenant in online if tenant in worst or tenant.workload.id in turn]
        for tenant in watched:
            tenant.read_stall(self._layout.tree, now)
        return max((tenant.stall for tenant in watched), default=0)

    def _promised(self, now: int, online: Sequence[Tenant]) -> Resources:
        cpu = memory = 0
        for tenant in online:
            workload = tenant.workload
            if now - workload.started < self._youth and not workload.leaving:
                cpu += 0 if tenant.pinned else _unused_cpu(tenant)
                memory += max(0, workload.size.requests.get(MEMORY, 0) - self._memory_of(tenant))
        return {VCORE: cpu, MEMORY: memory}


def _unused_cpu(tenant: Tenant) -> int:
    return max(0, tenant.workload.size.requests.get(VCORE, 0) - tenant.cpu.value)
