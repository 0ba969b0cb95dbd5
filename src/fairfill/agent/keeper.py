"""One node's round of measuring, deciding and enforcing. Kubernetes and one machine both run it."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from fairfill.agent.capabilities import CGROUP_CONTROLS, capability
from fairfill.agent.enforcer import Enforcer
from fairfill.agent.tenants import Gauge, Rate, Tenant
from fairfill.colocation.eviction import Use, cache_to_reclaim
from fairfill.colocation.governor import NOTHING, Borrower, Eviction, Governor, History, Sample
from fairfill.colocation.policy import Control, Pace, Policy
from fairfill.colocation.workloads import Workload
from fairfill.linux.files import replace
from fairfill.linux.machine import Reading
from fairfill.model.colocation import ControlState, ControlStatus, NodeStatus
from fairfill.model.durations import MINUTE, SECOND
from fairfill.model.records import Measurement
from fairfill.model.resources import MEMORY, VCORE, Resources

log = logging.getLogger(__name__)

TICK_SECONDS = 1.0
# Tenants take turns to be read back, so a tick costs the same however many there are.
VISITS_PER_TICK = 4
MOST_STALLED = 2
# The runtime may still be writing to a new cgroup, so a change is looked at again on the next ticks.
LOOKS_AFTER_A_CHANGE = 2
STALE_AFTER = 10 * SECOND
BETWEEN_RECLAIMS = 5 * SECOND
BETWEEN_SAVES = 5 * MINUTE
_EPOCH = time.time_ns() - time.monotonic_ns()


def clock() -> int:
    """Near the time of day, but never stepping."""
    return _EPOCH + time.monotonic_ns()


class Keeper:
    """`meter` reads all work together. With `counts_cache`, cache in active use counts as used memory."""

    def __init__(
        self,
        state: Path,
        pace: Pace,
        meter: Callable[[], Sequence[int]],
        gauge: Gauge,
        enforcer: Enforcer | None,
        counts_cache: bool,
    ) -> None:
        self.policy = Policy()
        self.capacity: Resources = {}
        self.tenants: dict[str, Tenant] = {}
        self.sample: Sample | None = None
        self.ticked_at = clock()
        self._history = state / "peaks.json"
        self.governor = Governor(pace, _load(self._history))
        self._pace, self._meter, self._gauge, self._enforcer = pace, meter, gauge, enforcer
        self._counts_cache = counts_cache
        self._turns: deque[str] = deque()
        self._changed: set[str] = set()
        self._looks: dict[str, int] = {}
        self._regrouped = self._has_leftovers = True
        self._cpu = Rate()
        self._read_at = self._reclaimed_at = self._memory_credit = 0
        self._saved_at = clock()
        self._reclaimer = threading.Thread()
        self._last_words: deque[Measurement] = deque(maxlen=2000)

    def configure(self, policy: Policy, capacity: Resources) -> None:
        self._regrouped |= policy != self.policy
        self.policy, self.capacity = policy, capacity

    def update(self, workload: Workload, group: str) -> Tenant:
        tenant = self.tenants.get(workload.id)
        if tenant is None:
            tenant = self.tenants[workload.id] = Tenant(workload, group)
            self._turns.append(workload.id)
        elif (tenant.workload, tenant.group) == (workload, group):
            return tenant
        tenant.workload, tenant.group, self._regrouped = workload, group, True
        self.touch(workload.id)
        return tenant

    def touch(self, key: str) -> None:
        """Its cgroups have changed."""
        self._changed.add(key)
        self._looks[key] = LOOKS_AFTER_A_CHANGE

    def depart(self, key: str) -> None:
        if (tenant := self.tenants.get(key)) and not tenant.departed:
            self.update(msgspec.structs.replace(tenant.workload, leaving=True, evictable=False), tenant.group)
            tenant.departed = True

    def forget(self, key: str) -> None:
        if self.tenants.pop(key, None):
            self._turns.remove(key)
            self._regrouped = self._has_leftovers = True

    def settle(self, also: Sequence[str] = ()) -> None:
        """Bring whatever has changed into line."""
        due, self._changed = {*self._changed, *also}, set()
        if self._regrouped and self._enforcer:
            workloads = [tenant.workload for tenant in self.tenants.values()]
            due |= self.tenants.keys() if self._enforcer.replan(self.policy, workloads) else set()
        self._regrouped, now = False, clock()
        visited = [self.tenants[key] for key in due if key in self.tenants]
        for tenant in visited:
            if self._enforcer:
                tenant.find_groups(self._enforcer.layout.tree)
            tenant.read_cpu(self._gauge, now)
            tenant.read_memory(self._gauge)
        if self._enforcer:
            self._enforcer.hold(visited)
        for tenant in visited:
            if tenant.departed and tenant.housed is None:
                self._last_words.extend(filter(None, [tenant.measurement]))
                self.forget(tenant.workload.id)

    def tick(self) -> list[Eviction]:
        self._turns.rotate(-VISITS_PER_TICK)
        turn = [self._turns[index] for index in range(min(VISITS_PER_TICK, len(self._turns)))]
        looks, self._looks = self._looks, {key: left - 1 for key, left in self._looks.items() if left > 1}
        self.settle([*turn, *looks])
        if self._has_leftovers and self._enforcer:
            self._enforcer.release_all_but(self.tenants.values())
        self._has_leftovers = False
        now = self.ticked_at = clock()
        offline = [tenant for tenant in self.tenants.values() if tenant.workload.offline]
        evictions = []
        try:
            if sample := self._measure(now, offline, turn):
                self.sample, evictions = sample, self.governor.observe(now, sample, self.policy)
        except (OSError, ValueError) as error:
            self.sample, self._read_at, self._cpu = None, 0, Rate()
            self.governor.go_blind(self.policy, f"the node's use cannot be read: {error}")
        if self._enforcer and Control.CPU_THROTTLE in self.policy.controls:
            self._enforcer.squeeze(now, offline, self.governor.budget, self.policy.throttle.jitter)
        if now - self._saved_at > BETWEEN_SAVES:
            self._save(now)
        return evictions

    def stop(self) -> None:
        """Limits and priorities stay. A squeeze that nobody adjusts would starve offline work for good."""
        if self._enforcer:
            self._enforcer.squeeze(clock(), list(self.tenants.values()), None, 0)
        self._save(clock())

    def measurements(self) -> list[Measurement]:
        """Those of tenants that have gone are given once."""
        gone = list(self._last_words)
        self._last_words.clear()
        return [*gone, *filter(None, (tenant.measurement for tenant in self.tenants.values()))]

    def cgroup_controls(self) -> list[ControlStatus]:
        if self._enforcer is None:
            return []
        kernel, failures = self._enforcer.layout.kernel, self._enforcer.failures()
        failing = {failure.control for failure in failures}  # Also while it is being switched off.
        return [
            capability(control, kernel, failures)
            if control in self.policy.controls or control in failing
            else ControlStatus(control, ControlState.OFF)
            for control in CGROUP_CONTROLS
        ]

    def status(self, node: str, controls: Sequence[ControlStatus], held_back: str = "") -> NodeStatus:
        """`held_back` is the caller's reason, if any, to lend nothing."""
        now, sample = clock(), self.sample
        stale = "the agent's readings are stale" if now - self.ticked_at > STALE_AFTER else ""
        paused = held_back or stale or self.governor.paused
        if Control.LENDING not in self.policy.controls:
            paused = "oversubscription is off on this node"
        uses = {VCORE: sample.cpu, MEMORY: sample.memory} if sample else {}
        return NodeStatus(
            node=node,
            at=time.time_ns(),
            capacity={name: self.capacity.get(name, 0) for name in (VCORE, MEMORY)},
            online={name: use.online for name, use in uses.items()},
            offline={name: use.offline for name, use in uses.items()},
            lent=NOTHING if paused else self.governor.lent,
            watermarks=self.policy.watermarks,
            controls=controls,
            paused=paused,
        )

    def own_control(self, control: Control) -> ControlStatus:
        """Lending and eviction need nothing of the kernel but readings."""
        if control not in self.policy.controls:
            return ControlStatus(control, ControlState.OFF)
        if self.sample is None and not self._read_at and self.governor.budget is not None:
            fix = "check that the cpu, cpuacct and memory controllers are mounted and readable"
            return ControlStatus(control, ControlState.FAILED, self.governor.paused, fix)
        return ControlStatus(control, ControlState.ENFORCED)

    def _measure(self, now: int, offline: list[Tenant], turn: list[str]) -> Sample | None:
        reading = Reading(*self._meter())
        for tenant in offline:
            tenant.read_cpu(self._gauge, now)
        self._cpu.read(now, reading.cpu_time)
        elapsed, primed, self._read_at = now - self._read_at, self._read_at > 0, now
        if not primed:
            return None
        offline_cpu = min(self._cpu.value, sum(tenant.cpu.value for tenant in offline))
        memory = self._split_memory(reading, offline)
        active = sum(tenant.memory.active_file for tenant in offline) if self._counts_cache else 0
        self._reclaim(now, memory, reading.cached, active, offline)
        return Sample(
            elapsed=elapsed,
            cpu=Use(self.capacity[VCORE], self._cpu.value - offline_cpu, offline_cpu),
            memory=memory,
            available=min(reading.available, self.capacity[MEMORY] - reading.used + active),
            borrowers=[Borrower(t.workload, t.cpu.value, self._memory_of(t), t.cpu.total) for t in offline],
            stall=self._worst_stall(now, turn) if offline_cpu else 0,
            promised=self._promised(now),
            squeeze_works=not self._enforcer
            or all(failure.control is not Control.CPU_THROTTLE for failure in self._enforcer.failures()),
        )

    def _split_memory(self, reading: Reading, offline: list[Tenant]) -> Use:
        """Reading each tenant is dear, so while all is calm the last split stands for a few ticks."""
        capacity, used = self.capacity[MEMORY], reading.used
        self._memory_credit += VISITS_PER_TICK
        calm = used * 100 < capacity * min(self.policy.watermarks[MEMORY].high, 80)
        if self.sample and calm and reading.available > capacity // 5 and self._memory_credit < len(offline):
            online = min(used, self.sample.memory.online)
            return Use(capacity, online, used - online)
        self._memory_credit = 0
        for tenant in offline:
            tenant.read_memory(self._gauge, with_peak=False)
        if offline:  # What one of them freed meanwhile must not pass for an online peak.
            used = min(used, Reading(*self._meter()).used)
        borrowed = min(used, sum(map(self._memory_of, offline)))
        return Use(capacity, used - borrowed, borrowed)

    def _memory_of(self, tenant: Tenant) -> int:
        return max(0, tenant.memory.working_set - (0 if self._counts_cache else tenant.memory.active_file))

    def _worst_stall(self, now: int, turn: list[str]) -> float:
        if not self._enforcer or not self._enforcer.layout.kernel.has_pressure:
            return 0
        online = [tenant for tenant in self.tenants.values() if not tenant.workload.offline]
        worst = sorted((t for t in online if t.stall), key=lambda tenant: -tenant.stall)[:MOST_STALLED]
        watched = [tenant for tenant in online if tenant in worst or tenant.workload.id in turn]
        for tenant in watched:
            tenant.read_stall(self._enforcer.layout.tree, now)
        return max((tenant.stall for tenant in watched), default=0)

    def _promised(self, now: int) -> Resources:
        cpu = memory = 0
        for tenant in self.tenants.values():
            workload = tenant.workload
            young = now - workload.started < self._pace.youth
            if (young or tenant.pinned) and not workload.offline and not workload.leaving:
                cpu += max(0, workload.size.requests.get(VCORE, 0) - tenant.cpu.value)
                memory += max(0, workload.size.requests.get(MEMORY, 0) - self._memory_of(tenant)) * young
        return {VCORE: cpu, MEMORY: memory}

    def _reclaim(self, now: int, memory: Use, cached: int, active: int, offline: list[Tenant]) -> None:
        wanted = not self.policy.controls.isdisjoint({Control.MEMORY_QOS, Control.EVICTION})
        resting = now - self._reclaimed_at < BETWEEN_RECLAIMS or self._reclaimer.is_alive()
        if not self._enforcer or not wanted or resting:
            return
        inactive = sum(tenant.memory.inactive_file for tenant in offline)
        need = cache_to_reclaim(memory, self.policy.watermarks[MEMORY].high, cached, active, inactive)
        if need <= 0:
            return
        tree, caches = self._enforcer.layout.tree, {t.group: t.memory.cache for t in offline}

        def reclaim(need: int) -> None:
            for group in sorted(caches, key=caches.__getitem__, reverse=True):
                if need > 0 and caches[group]:
                    tree.reclaim(group, min(need, caches[group]))
                    need -= caches[group]

        self._reclaimed_at, self._reclaimer = now, threading.Thread(target=reclaim, args=[need], daemon=True)
        self._reclaimer.start()

    def _save(self, now: int) -> None:
        self._saved_at = now
        with suppress(OSError):  # Without its history the next agent only lends less at first.
            replace(self._history, msgspec.json.encode(self.governor.history))


def _load(path: Path) -> History:
    try:
        return msgspec.json.decode(path.read_bytes(), type=History)
    except (OSError, msgspec.DecodeError):
        return {}
