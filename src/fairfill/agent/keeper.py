"""One node's round of measuring, deciding and enforcing. Kubernetes and one machine both run it."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import msgspec

from fairfill.agent.capabilities import CGROUP_CONTROLS, capability
from fairfill.agent.enforcer import Enforcer
from fairfill.agent.reclaimer import Reclaimer
from fairfill.agent.sampler import Sampler
from fairfill.agent.tenants import Gauge, Tenant
from fairfill.colocation.governor import NOTHING, Eviction, Governor, History, Sample
from fairfill.colocation.policy import Control, Pace, Policy
from fairfill.colocation.workloads import Workload
from fairfill.linux.files import UNREADABLE, replace
from fairfill.model.colocation import ControlState, ControlStatus, NodeStatus
from fairfill.model.durations import MINUTE, SECOND
from fairfill.model.records import Measurement
from fairfill.model.resources import MEMORY, VCORE, Resources

TICK_SECONDS = 1.0
FIRST_TICK_SECONDS = 0.3  # A rate needs two readings.
# Tenants take turns to be read back, so a tick costs the same however many there are.
VISITS_PER_TICK = 4
# A start or a new policy changes every tenant, and the loop must still answer probes meanwhile.
CHANGES_PER_STEP = 50
# The runtime may still be writing to a new cgroup, so a change is looked at again on the next ticks.
LOOKS_AFTER_A_CHANGE = 2
STALE_AFTER = 10 * SECOND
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
        self._gauge, self._enforcer = gauge, enforcer
        self._sampler = Sampler(meter, gauge, enforcer.layout if enforcer else None, counts_cache, pace.youth)
        self._reclaimer = Reclaimer(enforcer.layout.tree) if enforcer else None
        self._blind = False
        self._turns: deque[str] = deque()
        self._changed: dict[str, None] = {}  # In the order of their changes.
        self._looks: dict[str, int] = {}
        self._regrouped = self._has_leftovers = True
        self._saved_at = clock()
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
        self._changed[key] = None
        self._looks[key] = LOOKS_AFTER_A_CHANGE

    def depart(self, key: str) -> None:
        if (tenant := self.tenants.get(key)) and not tenant.departed:
            self.update(msgspec.structs.replace(tenant.workload, leaving=True, evictable=False), tenant.group)
            tenant.departed = True

    def forget(self, key: str) -> None:
        if self.tenants.pop(key, None):
            self._turns.remove(key)
            self._changed.pop(key, None)
            self._looks.pop(key, None)
            self.governor.forget(key)
            self._regrouped = self._has_leftovers = True

    @property
    def is_settled(self) -> bool:
        return not self._changed

    def settle(self, also: Sequence[str] = ()) -> None:
        """Bring one step's worth of what has changed into line. `is_settled` tells if that was all."""
        if self._regrouped and self._enforcer:
            workloads = [tenant.workload for tenant in self.tenants.values()]
            if self._enforcer.replan(self.policy, workloads):
                self._changed |= dict.fromkeys(self.tenants)
        self._regrouped, now = False, clock()
        due = {*islice(self._changed, CHANGES_PER_STEP), *also}
        for key in due:
            self._changed.pop(key, None)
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
        self._changed |= dict.fromkeys(looks)
        self.settle(turn)
        if self._has_leftovers and self._enforcer:
            self._enforcer.release_all_but(self.tenants.values())
        self._has_leftovers = False
        now = self.ticked_at = clock()
        offline = [tenant for tenant in self.tenants.values() if tenant.workload.offline]
        evictions = self._decide(now, offline, turn)
        if self._enforcer and Control.CPU_THROTTLE in self.policy.controls:
            self._squeeze(now, self._enforcer, offline)
        if now - self._saved_at > BETWEEN_SAVES:
            self._save(now)
        return evictions

    def stop(self) -> None:
        """Limits and priorities stay. A squeeze that nobody adjusts would starve offline work for good."""
        if self._enforcer:
            self._enforcer.squeeze(clock(), list(self.tenants.values()), None, 0)
            self.settle(list(self.tenants))  # A predecessor's squeeze may not have been looked at yet.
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
        if self._blind:
            fix = "check that the cpu, cpuacct and memory controllers are mounted and readable"
            return ControlStatus(control, ControlState.FAILED, self.governor.paused, fix)
        return ControlStatus(control, ControlState.ENFORCED)

    def _decide(self, now: int, offline: list[Tenant], turn: list[str]) -> list[Eviction]:
        online = [tenant for tenant in self.tenants.values() if not tenant.workload.offline]
        high = self.policy.watermarks[MEMORY].high
        try:
            self.sample = self._sampler.take(now, self.capacity, high, online, offline, turn)
            self._blind = False
        except UNREADABLE as error:
            self.sample, self._blind = None, True
            self.governor.go_blind(self.policy, f"the node's use cannot be read: {error}")
        if self.sample is None:
            return []
        if self._reclaimer and not self.policy.controls.isdisjoint({Control.MEMORY_QOS, Control.EVICTION}):
            self._reclaimer.consider(now, self.sample, high, offline)
        squeeze_works = self._enforcer is None or self._enforcer.works(Control.CPU_THROTTLE)
        return self.governor.observe(now, self.sample, self.policy, squeeze_works)

    def _squeeze(self, now: int, enforcer: Enforcer, offline: list[Tenant]) -> None:
        governor, throttle = self.governor, self.policy.throttle
        # Idle-class work yields because it is in debt to the kernel's scheduler, and throttling cancels the
        # debt: at each return it takes a tick from a service. So a quota is for when priorities fall short.
        needed = throttle.always or governor.strained or not enforcer.outranks_offline_work()
        # It takes CPU to shut down, and even to give back memory.
        leaving = {each.workload.id for each in offline if governor.is_leaving(each.workload)}
        enforcer.squeeze(now, offline, governor.budget if needed else None, throttle.jitter, leaving)

    def _save(self, now: int) -> None:
        self._saved_at = now
        with suppress(OSError):  # Without its history the next agent only lends less at first.
            replace(self._history, msgspec.json.encode(self.governor.history))


def _load(path: Path) -> History:
    try:
        return msgspec.json.decode(path.read_bytes(), type=History)
    except OSError, msgspec.DecodeError:
        return {}
