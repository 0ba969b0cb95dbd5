"""Which value each knob of each cgroup should have."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from fairfill.colocation.knobs import IDLE, LEAST_QUOTA, UNLIMITED, USUAL_PERIOD, Baseline, Kernel, Knob, Plan
from fairfill.colocation.policy import Control
from fairfill.colocation.workloads import Container, Size, Tier, Workload
from fairfill.model.resources import MEMORY, VCORE

# Where offline work is not outranked, short turns keep anybody from waiting long behind it. Where it is,
# they only add to the moments at which it comes back to the CPU, and the usual period gives a lower p99.
SHORT_PERIOD = 10_000
# For offline work at its own limit, which then comes back a fifth as often. A probe's timeout is a second.
LONG_PERIOD = 500_000
LARGEST_QUOTA = 2**40
BOOST = 256
LEAST_CLASS_WEIGHT = 500  # Millicores: enough to outweigh `besteffort` on either scale.
FIRST_TO_DIE = 1000
SANDBOX_OOM_SCORE = -998


class Housed(Struct, frozen=True):
    """A workload with the cgroups that it has so far."""

    workload: Workload
    group: str
    containers: Sequence[tuple[str, Container]] = ()
    children: Sequence[str] = ()  # The containers' cgroups, the sandbox's, and any not yet identified.
    inhabited: bool = True  # False while its maker may still be writing its settings.
    throttled: bool = False  # It is offline work with a limit that we enforce, and has run out of quota.


class Mix(Struct, frozen=True):
    """The tiers in which the node has work of each kind."""

    online: frozenset[Tier] = frozenset()
    offline: frozenset[Tier] = frozenset()
    burstable_boost: int = 1  # The most that keeps the heaviest Burstable pod on the kernel's scale.

    @staticmethod
    def of(workloads: Sequence[Workload]) -> Mix:
        online, offline = (
            frozenset(w.tier for w in workloads if w.offline is kind) for kind in (False, True)
        )
        cores = -(-max(_burstable_requests(workloads), default=0) // 1000)
        return Mix(online, offline, max(1, BOOST >> max(0, cores - 1).bit_length()))

    @property
    def can_be_ranked(self) -> bool:
        """Beside Burstable services, no weight of `besteffort` suits both them and the services in it."""
        if not {Tier.BEST_EFFORT, Tier.BURSTABLE} <= self.online:
            return True
        return Tier.BURSTABLE not in self.offline and len(self.offline) < 2

    def boost(self, tier: Tier) -> int:
        """An idle cgroup still weighs 3, against a BestEffort pod's 2, so online siblings are scaled up.

        Offline pods also borrow the weight of quiet Burstable neighbours. Letting Guaranteed pods outweigh
        that whole class takes nothing from the neighbours, since a quota stops each at its request.
        """
        if tier is Tier.GUARANTEED:
            return BOOST if self.offline - {Tier.BEST_EFFORT} else 1
        if tier not in self.offline:
            return 1
        return self.burstable_boost if tier is Tier.BURSTABLE else BOOST


class Planner(Struct, frozen=True):
    kernel: Kernel
    controls: frozenset[Control]
    mix: Mix
    ranks_everyone: bool = True  # False where online work runs outside the cgroups that are planned.

    @property
    def ranks(self) -> bool:
        return self.ranks_everyone and Control.CPU_QOS in self.controls

    def for_tiers(
        self, workloads: Sequence[Workload], roots: Sequence[str], tiers: Mapping[Tier, str], was: Baseline
    ) -> Plan:
        """`roots` hold every workload, and `tiers` those of one class. None is ever made idle."""
        plan: Plan = {}
        if Control.CPU_QOS in self.controls and self.mix.offline:
            for each, millicores in self._tier_weights(workloads).items():
                # One more than the kubelet writes once the offline pods have gone, or that would pass for
                # our value, and be "restored" to an older one.
                weight = min(self.kernel.weight(millicores) + bool(millicores), self.kernel.most_weight)
                plan[tiers[each], Knob.WEIGHT] = weight, Control.CPU_QOS
        # The kernel protects no more of a cgroup's memory than its ancestors have protected.
        for knob in self._protections():
            shares = [(w.tier, self._protected(w, w.size, knob)) for w in workloads]
            for group, tier in [*((root, None) for root in roots), *((g, t) for t, g in tiers.items())]:
                amount = sum(share for its_tier, share in shares if tier in (None, its_tier))
                self._protect(plan, group, knob, amount, was)
        return plan

    def for_workload(self, housed: Housed, was: Baseline) -> Plan:
        """Everything but CPU bandwidth, which changes more often."""
        plan: Plan = {}
        workload = housed.workload
        if Control.LIMITS in self.controls:
            for group, size in _enforced_sizes(housed):
                if VCORE in size.requests:
                    plan[group, Knob.WEIGHT] = self.kernel.weight(size.requests[VCORE]), Control.LIMITS
                if MEMORY in size.limits:
                    plan[group, Knob.MEMORY_MAX] = self.kernel.pages(size.limits[MEMORY]), Control.LIMITS
        if Control.CPU_QOS in self.controls and (weight := self._rank(housed, was)) is not None:
            plan[housed.group, Knob.WEIGHT] = weight, Control.CPU_QOS
        for knob in self._protections():
            for group, size in [(housed.group, workload.size), *((g, c.size) for g, c in housed.containers)]:
                self._protect(plan, group, knob, self._protected(workload, size, knob), was)
        if Control.MEMORY_QOS in self.controls and self.mix.offline:
            self._order_for_memory(plan, housed, was)
        ratios = workload.memory_ratios
        if Control.MEMORY_RATIOS in self.controls and ratios and ratios.high < 100:
            for group, container in housed.containers:
                if limit := container.size.limits.get(MEMORY):
                    high = self.kernel.pages(limit * ratios.high // 100)
                    plan[group, Knob.MEMORY_HIGH] = high, Control.MEMORY_RATIOS
        return self._possible(plan)

    def for_bandwidth(self, housed: Housed, caps: Mapping[str, int], was: Baseline) -> Plan:
        """`caps` are the millicores to which some of `squeezable(housed)` are held."""
        plan: Plan = {}
        if Control.LIMITS in self.controls:
            stretch = housed.throttled and housed.workload.burst is None and Control.CPU_QOS in self.controls
            period = LONG_PERIOD if stretch else USUAL_PERIOD
            for group, size in _enforced_sizes(housed):
                if VCORE in size.limits:
                    _set_bandwidth(plan, group, size.limits[VCORE], period, Control.LIMITS)
        for group in self.squeezable(housed):
            if cap := caps.get(group):
                self._squeeze(plan, housed, group, cap, was)
        if Control.CPU_BURST in self.controls and housed.workload.burst is not None:
            _allow_burst(plan, housed, housed.workload.burst, was)
        return self._possible(plan)

    def squeezable(self, housed: Housed) -> list[str]:
        """On cgroup v1 a container cannot start in a pod whose quota is below the container's own."""
        containers = housed.workload.containers
        if not self.kernel.v2 and any(VCORE in c.size.limits.keys() - c.enforce.limits for c in containers):
            return [group for group, _ in housed.containers]
        return [housed.group]

    def _squeeze(self, plan: Plan, housed: Housed, group: str, cap: int, was: Baseline) -> None:
        if cap >= min(_millicores(plan, each, was) for each in {group, housed.group}):
            return
        period = USUAL_PERIOD if self.ranks or cap * SHORT_PERIOD < 2000 * LEAST_QUOTA else SHORT_PERIOD
        below = [g for g, _ in housed.containers if group == housed.group and not self.kernel.v2]
        for each in [group, *(g for g in below if cap < _millicores(plan, g, was) < UNLIMITED)]:
            _set_bandwidth(plan, each, cap, period, Control.CPU_THROTTLE)

    def _rank(self, housed: Housed, was: Baseline) -> int | None:
        workload = housed.workload
        if not housed.inhabited:
            return None
        if workload.offline:
            # An idle cgroup refuses the weight that the kubelet writes for a resize.
            return IDLE if self.kernel.has_idle and not workload.resizing else self.kernel.least_weight
        boost = self.mix.boost(workload.tier)
        weight = was(housed.group, Knob.WEIGHT) if boost > 1 else None
        return None if weight is None else min(weight * boost, self.kernel.most_weight)

    def _tier_weights(self, workloads: Sequence[Workload]) -> dict[Tier, int]:
        """In millicores. A class weighs what its online pods do, since idleness ranks only siblings."""
        mix, weights, burstable = self.mix, {}, 0
        if Tier.BURSTABLE in mix.online:
            burstable = max(sum(_burstable_requests(workloads)), LEAST_CLASS_WEIGHT)
        if Tier.BURSTABLE in mix.offline or burstable == LEAST_CLASS_WEIGHT:
            weights[Tier.BURSTABLE] = burstable
        if Tier.BEST_EFFORT in mix.online and mix.offline - {Tier.BEST_EFFORT}:
            if not burstable:
                weights[Tier.BEST_EFFORT] = 1000
            elif Tier.BEST_EFFORT not in mix.offline:
                weights[Tier.BEST_EFFORT] = min(burstable // 10, 1000)
        return weights

    def _order_for_memory(self, plan: Plan, housed: Housed, was: Baseline) -> None:
        offline = housed.workload.offline
        for group in housed.children or [housed.group]:
            score = was(group, Knob.OOM_SCORE)
            if score is not None and score > (SANDBOX_OOM_SCORE if offline else 0):
                # The kernel adds a process's size to its score, so a large service at 999 would die first.
                plan[group, Knob.OOM_SCORE] = FIRST_TO_DIE if offline else score // 20, Control.MEMORY_QOS

    def _protections(self) -> Iterable[Knob]:
        if Knob.MEMORY_LOW not in self.kernel.knobs:
            return ()
        if Control.MEMORY_RATIOS in self.controls:
            return Knob.MEMORY_LOW, Knob.MEMORY_MIN
        return (Knob.MEMORY_LOW,) if Control.MEMORY_QOS in self.controls else ()

    def _protected(self, workload: Workload, size: Size, knob: Knob) -> int:
        percent = 0
        if Control.MEMORY_RATIOS in self.controls and (ratios := workload.memory_ratios):
            percent = ratios.low if knob is Knob.MEMORY_LOW else ratios.min
        elif Control.MEMORY_QOS in self.controls and knob is Knob.MEMORY_LOW and not workload.offline:
            percent = 100
        return size.requests.get(MEMORY, 0) * percent // 100

    def _protect(self, plan: Plan, group: str, knob: Knob, amount: int, was: Baseline) -> None:
        """Only ever raises, since the kubelet or systemd may protect memory too."""
        if amount and amount > (was(group, knob) or 0):
            by_default = knob is Knob.MEMORY_LOW and Control.MEMORY_QOS in self.controls
            control = Control.MEMORY_QOS if by_default else Control.MEMORY_RATIOS
            plan[group, knob] = self.kernel.pages(amount), control

    def _possible(self, plan: Plan) -> Plan:
        return {key: wish for key, wish in plan.items() if key[1] in self.kernel.knobs}


def _burstable_requests(workloads: Sequence[Workload]) -> list[int]:
    return [w.size.requests.get(VCORE, 0) for w in workloads if w.tier is Tier.BURSTABLE and not w.offline]


def _enforced_sizes(housed: Housed) -> list[tuple[str, Size]]:
    return [(housed.group, housed.workload.enforce), *((g, c.enforce) for g, c in housed.containers)]


def _set_bandwidth(plan: Plan, group: str, millicores: int, period: int, control: Control) -> None:
    plan[group, Knob.QUOTA] = min(max(LEAST_QUOTA, millicores * period // 1000), LARGEST_QUOTA), control
    plan[group, Knob.PERIOD] = period, control


def _planned(plan: Plan, group: str, knob: Knob, was: Baseline) -> int:
    return plan[group, knob][0] if (group, knob) in plan else was(group, knob) or UNLIMITED


def _millicores(plan: Plan, group: str, was: Baseline) -> int:
    quota = _planned(plan, group, Knob.QUOTA, was)
    return quota if quota == UNLIMITED else quota * 1000 // _planned(plan, group, Knob.PERIOD, was)


def _allow_burst(plan: Plan, housed: Housed, most: int, was: Baseline) -> None:
    def allow(group: str, size: Size, wanted: int) -> int:
        quota = _planned(plan, group, Knob.QUOTA, was)
        squeezed = (group, Knob.QUOTA) in plan and plan[group, Knob.QUOTA][1] is Control.CPU_THROTTLE
        if quota == UNLIMITED or squeezed:
            return 0
        # The kernel refuses a quota below the burst, so the burst makes way for the limit in the spec.
        if VCORE in size.limits:
            quota = min(quota, size.limits[VCORE] * _planned(plan, group, Knob.PERIOD, was) // 1000)
        plan[group, Knob.BURST] = min(wanted, quota), Control.CPU_BURST
        return min(wanted, quota)

    together = sum(allow(group, container.size, most) for group, container in housed.containers)
    allow(housed.group, housed.workload.size, together or most)
