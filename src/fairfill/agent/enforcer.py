"""Holds every cgroup of a node to its plan."""

from collections.abc import Iterable, Mapping, Sequence, Set
from functools import partial
from pathlib import Path

from msgspec import Struct

from fairfill.agent.tenants import Tenant
from fairfill.colocation.knobs import Kernel, Knob
from fairfill.colocation.plans import Mix, Planner
from fairfill.colocation.policy import Control, Policy
from fairfill.colocation.squeeze import Demand, divide
from fairfill.colocation.workloads import Tier, Workload
from fairfill.linux.cgroups import Tree
from fairfill.linux.settings import Failure, Plans, Settings, nothing
from fairfill.model.resources import VCORE

JOURNAL = "settings.json"
_TIERS = "tiers"
_DEFAULT_WEIGHT = 100  # Millicores, for work that requests none.


class Layout(Struct, frozen=True):
    tree: Tree
    kernel: Kernel
    roots: Sequence[str]  # The groups that hold all online work.
    tiers: Mapping[Tier, str] = {}
    ranks_everyone: bool = True


class Enforcer:
    def __init__(self, layout: Layout, state: Path) -> None:
        self.layout = layout
        self.caps: dict[str, int] = {}
        self._settings = Settings(layout.tree, state / JOURNAL)
        self._planner = Planner(layout.kernel, frozenset(), Mix())
        self._workloads: Sequence[Workload] = ()

    def failures(self) -> list[Failure]:
        return [failure for each in self._settings.failures.values() for failure in each]

    def works(self, control: Control) -> bool:
        return all(failure.control is not control for failure in self.failures())

    def outranks_offline_work(self) -> bool:
        """Whether priorities alone give every online workload a CPU before any offline one."""
        planner = self._planner
        has_weights = Knob.WEIGHT in planner.kernel.knobs
        return has_weights and planner.ranks and planner.mix.can_be_ranked and self.works(Control.CPU_QOS)

    def replan(self, policy: Policy, workloads: Sequence[Workload]) -> bool:
        """Whether the plan of every workload may have changed."""
        before, self._workloads = self._planner, workloads
        self._planner = Planner(
            self.layout.kernel, policy.controls, Mix.of(workloads), self.layout.ranks_everyone
        )
        if Control.CPU_THROTTLE not in policy.controls:
            self.caps = {}
        return self._planner != before

    def hold(self, tenants: Iterable[Tenant]) -> None:
        layout = self.layout
        plans: Plans = {_TIERS: partial(self._planner.for_tiers, self._workloads, layout.roots, layout.tiers)}
        for tenant in tenants:
            housed = tenant.housed
            plans[tenant.group] = partial(self._planner.for_workload, housed) if housed else nothing
            plans |= self._bandwidth(tenant)
        self._settings.reconcile(plans)

    def release_all_but(self, tenants: Iterable[Tenant]) -> None:
        kept = {_TIERS, *(scope for each in tenants for scope in (each.group, _bandwidth_scope(each)))}
        self._settings.reconcile(dict.fromkeys(self._settings.scopes - kept, nothing))

    def squeeze(
        self,
        now: int,
        offline: Sequence[Tenant],
        budget: int | None,
        jitter: int,
        spared: Set[str] = frozenset(),
    ) -> None:
        """Divide the budget between the offline tenants that are not spared. With none, lift the squeeze."""
        parts = [(each, self._planner.squeezable(each.housed)) for each in offline if each.housed]
        demands = {}
        for tenant, groups in parts:
            weight = tenant.workload.size.requests.get(VCORE) or _DEFAULT_WEIGHT
            for group in () if tenant.workload.id in spared else groups:
                use = tenant.read_part(self.layout.tree, group, now)
                demands[group] = Demand(use, max(1, weight // len(groups)))
        before = self.caps
        self.caps = {} if budget is None else divide(budget, demands, before, jitter)
        if self.caps != before:
            plans: Plans = {}
            for tenant, groups in parts:
                if any(self.caps.get(group) != before.get(group) for group in groups):
                    plans |= self._bandwidth(tenant)
            self._settings.reconcile(plans)

    def _bandwidth(self, tenant: Tenant) -> Plans:
        caps = self.caps if tenant.workload.offline else {}
        plan = partial(self._planner.for_bandwidth, tenant.housed, caps) if tenant.housed else nothing
        return {_bandwidth_scope(tenant): plan}


def _bandwidth_scope(tenant: Tenant) -> str:
    return f"{tenant.group} bandwidth"
